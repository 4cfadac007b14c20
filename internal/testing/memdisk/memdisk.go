// Package memdisk is a disk in memory that crashes, fills up and fails. It keeps no more than it
// has promised, which is less than most filesystems keep:
//
//   - A power cut keeps a file's synced bytes. Each other sector is kept or not, and the size is
//     anywhere between the synced one and the last.
//   - It keeps a change to a directory once that directory has been synced. Syncing a file does not
//     keep its name. A rename is atomic, and sure only once both its directories have been synced.
//     Other changes survive in any combination, except that those to one name keep their order.
//   - A killed process loses nothing that it wrote, but what it did not sync is still unsynced.
//   - A failed write may have written any part. After a failed fsync the bytes still read well, but
//     some are not on the disk, and no later fsync puts them there unless they are written again.
//   - Creating and growing files needs free space. Renaming, removing and overwriting do not.
//
// Every choice comes from the seed. A Disk is safe for concurrent use, has no goroutine, channel or
// timer, and takes no time.
package memdisk

import (
	"errors"
	"io/fs"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
)

// ErrCrashed is the error of every call by a process that has crashed.
var ErrCrashed = errors.New("the process has crashed")

// Crash is a way for a process to end.
type Crash int

const (
	// Kill ends the process. The page cache survives.
	Kill Crash = iota
	// PowerCut also loses the page cache.
	PowerCut
	// PowerCutKeepingNothing is the PowerCut in which nothing unsynced survives.
	PowerCutKeepingNothing
)

// Kind is a kind of operation.
type Kind string

// The operations. All but Read change the disk.
const (
	Read     Kind = "read"
	Create   Kind = "create"
	Write    Kind = "write"
	Truncate Kind = "truncate"
	Sync     Kind = "sync"
	SyncDir  Kind = "sync-dir"
	Rename   Kind = "rename"
	Remove   Kind = "remove"
)

// Op is an operation that is about to run. Path is the new name of a Rename, and the name under
// which a file was opened.
type Op struct {
	Kind Kind
	Path string
}

// Disk is a filesystem that starts with an empty root directory.
type Disk struct {
	mu   sync.Mutex
	dice *rand.Rand
	root *node
	// unsynced are the changes to directories that a power cut may undo, oldest first.
	unsynced []*change

	// crashes tells a live process from a dead one.
	crashes        int
	locked         map[*node]bool
	used, capacity int64
	hook           func(Op) error

	ops, crashAtOp int
	crashAs        Crash
}

// New returns an empty disk with no limit on space.
func New(seed uint64) *Disk {
	return &Disk{dice: rand.New(rand.NewPCG(seed, 0)), root: newDir(), locked: map[*node]bool{}, capacity: math.MaxInt64}
}

// Process returns the disk as one process sees it. After the next crash, it and its files change
// nothing and return ErrCrashed. Paths are taken from the root.
func (d *Disk) Process() vfs.FS {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &process{d, d.crashes}
}

// Crash ends every process now, and cancels CrashAt.
func (d *Disk) Crash(how Crash) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.crash(how)
}

func (d *Disk) crash(how Crash) {
	d.crashes++
	d.crashAtOp = 0
	clear(d.locked)
	if how == PowerCut {
		d.storeSomeChanges()
	}
	if how != Kill {
		d.unsynced = nil
	}
	d.used = 0
	d.root.walk("", func(_ string, n *node) {
		if how == PowerCut && !n.isDir() {
			n.flushPart(d.dice)
		}
		if how != Kill {
			n.losePageCache()
		}
		n.handles, n.unlinked = 0, false
		d.used += n.space()
	})
}

// CrashAt crashes at the nth operation from now that changes the disk, counting from 1. That
// operation does not happen, except for a part of a write.
func (d *Disk) CrashAt(n int, how Crash) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.crashAtOp, d.crashAs = d.ops+n, how
}

// Crashes counts the crashes so far.
func (d *Disk) Crashes() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.crashes
}

// Ops counts the operations so far that change the disk, failed ones included.
func (d *Disk) Ops() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ops
}

// SetHook has hook called before each operation of a live process, on its goroutine and with no
// lock held. It may sleep or call the Disk's methods. An error fails the operation. Nil removes it.
func (d *Disk) SetHook(hook func(Op) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hook = hook
}

// SetFree leaves so many bytes free, as if another program had taken the rest. Space goes in
// blocks of 4 KiB. A negative number lifts the limit.
func (d *Disk) SetFree(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.capacity = d.used + bytes; bytes < 0 {
		d.capacity = math.MaxInt64
	}
}

// Files returns the path of every file, sorted.
func (d *Disk) Files() (paths []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.root.walk("", func(path string, n *node) {
		if !n.isDir() {
			paths = append(paths, path)
		}
	})
	slices.Sort(paths)
	return paths
}

// Damage overwrites a range of a file with zeros or with noise, on the disk and in the page cache.
// It does not change the file's size.
func (d *Disk) Damage(path string, offset, length int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	n, err := d.find(path)
	if err != nil {
		return &fs.PathError{Op: "damage", Path: path, Err: err}
	}
	mask := byte(0xff * d.dice.IntN(2))
	for at := offset; at < min(offset+length, int64(len(n.cached))); at++ {
		if n.cached[at] = mask & byte(d.dice.Uint32()); at < int64(len(n.stored)) {
			n.stored[at] = n.cached[at]
		}
	}
	return nil
}

// survival returns a coin for what a power cut keeps. It is often all or nothing, which would be
// rare if each thing were decided alone.
func survival(dice *rand.Rand) (keeps func() bool) {
	chance := dice.IntN(3)
	return func() bool { return dice.IntN(2) < chance }
}
