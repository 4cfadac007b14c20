package memdisk

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	sectorBytes = 512
	blockBytes  = 4096
)

// node is a file or a directory, both as processes see it and as it is on the disk.
type node struct {
	modified time.Time

	// A directory has these.
	entries, storedEntries map[string]*node

	// A file has these. dirty marks the sectors that the next fsync writes.
	cached, stored []byte
	dirty          []bool
	// An unlinked file keeps its space until its last handle is closed.
	handles  int
	unlinked bool
}

func newDir() *node {
	return &node{modified: time.Now(), entries: map[string]*node{}, storedEntries: map[string]*node{}}
}

func (n *node) isDir() bool { return n.entries != nil }

func (n *node) names() []string { return slices.Sorted(maps.Keys(n.entries)) }

func (n *node) space() int64 {
	if n.isDir() {
		return blockBytes
	}
	return wholeBlocks(int64(len(n.cached)))
}

func wholeBlocks(size int64) int64 { return (size + blockBytes - 1) / blockBytes * blockBytes }

// walk visits a directory before its entries, in an order that does not depend on chance.
func (n *node) walk(path string, visit func(path string, n *node)) {
	visit(path, n)
	for _, name := range n.names() {
		n.entries[name].walk(path+"/"+name, visit)
	}
}

func (d *Disk) find(path string) (*node, error) {
	n := d.root
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." {
			continue
		}
		if !n.isDir() {
			return nil, syscall.ENOTDIR
		}
		if n = n.entries[name]; n == nil {
			return nil, syscall.ENOENT
		}
	}
	return n, nil
}

func resized[T any](s []T, size int) []T {
	if size <= len(s) {
		return s[:size]
	}
	return append(s, make([]T, size-len(s))...)
}

func (d *Disk) resize(n *node, size int) {
	d.used -= n.space()
	n.cached = resized(n.cached, size)
	n.dirty = resized(n.dirty, (size+sectorBytes-1)/sectorBytes)
	d.used += n.space()
}

// write writes as much as there is space for.
func (d *Disk) write(n *node, p []byte, offset int) (written int, err error) {
	if free := max(0, d.capacity-d.used); wholeBlocks(int64(offset+len(p)))-n.space() > free {
		limit := int(n.space() + free/blockBytes*blockBytes)
		p, err = p[:max(0, limit-offset)], syscall.ENOSPC
	}
	if len(p) == 0 {
		return 0, err
	}
	first := min(offset, len(n.cached))
	d.resize(n, max(len(n.cached), offset+len(p)))
	copy(n.cached[offset:], p)
	for sector := first / sectorBytes; sector*sectorBytes < offset+len(p); sector++ {
		n.dirty[sector] = true
	}
	n.modified = time.Now()
	return len(p), err
}

// flush gives the file on the disk a size, and those dirty sectors that reach it. All count as
// clean afterwards, as they do in Linux when a write-back fails.
func (n *node) flush(size int, reaches func() bool) {
	n.stored = resized(n.stored, size)
	for sector, dirty := range n.dirty {
		if at := sector * sectorBytes; dirty && at < size && reaches() {
			copy(n.stored[at:], n.cached[at:min(at+sectorBytes, len(n.cached))])
		}
	}
	clear(n.dirty)
}

// flushPart is a write-back that is cut short or fails.
func (n *node) flushPart(dice *rand.Rand) {
	old, last := len(n.stored), len(n.cached)
	between := min(old, last) + dice.IntN(max(old, last)-min(old, last)+1)
	n.flush([]int{old, last, between}[dice.IntN(3)], survival(dice))
}

func (n *node) losePageCache() {
	if n.isDir() {
		n.entries = maps.Clone(n.storedEntries)
		return
	}
	clear(n.dirty)
	n.cached = append(n.cached[:0], n.stored...)
	n.dirty = resized(n.dirty, (len(n.cached)+sectorBytes-1)/sectorBytes)
}

// slot is a name in a directory.
type slot struct {
	dir  *node
	name string
}

func (s slot) node() *node { return s.dir.entries[s.name] }

// edit gives a slot a new node, or none.
type edit struct {
	slot
	old, new *node
	synced   bool
}

// change is an atomic change to directories: one edit, or two for a rename.
type change struct {
	edits  []edit
	stored bool
}

func (d *Disk) apply(edits ...edit) {
	for i := range edits {
		e := &edits[i]
		e.old, e.dir.modified = e.node(), time.Now()
		e.applyTo(e.dir.entries)
	}
	d.unsynced = append(d.unsynced, &change{edits: edits})
}

func (e edit) applyTo(entries map[string]*node) {
	if e.new == nil {
		delete(entries, e.name)
	} else {
		entries[e.name] = e.new
	}
}

// follows reports whether c cannot reach the disk without an earlier change: one to the same name,
// or one that emptied the directory which c removes.
func (c *change) follows(earlier *change) bool {
	for _, a := range c.edits {
		for _, b := range earlier.edits {
			if a.slot == b.slot || len(c.edits) == 1 && a.old == b.dir {
				return true
			}
		}
	}
	return false
}

// store puts the ith unsynced change on the disk, after those that it follows.
func (d *Disk) store(i int) {
	c := d.unsynced[i]
	if c.stored {
		return
	}
	for j, earlier := range d.unsynced[:i] {
		if !earlier.stored && c.follows(earlier) {
			d.store(j)
		}
	}
	for _, e := range c.edits {
		e.applyTo(e.dir.storedEntries)
	}
	c.stored = true
}

func (d *Disk) syncDir(dir *node) {
	for i, c := range d.unsynced {
		all := true
		for j := range c.edits {
			e := &c.edits[j]
			e.synced = e.synced || e.dir == dir
			all = all && e.synced
		}
		if all {
			d.store(i)
		}
	}
	d.unsynced = slices.DeleteFunc(d.unsynced, func(c *change) bool { return c.stored })
}

func (d *Disk) storeSomeChanges() {
	keeps := survival(d.dice)
	for i := range d.unsynced {
		if keeps() {
			d.store(i)
		}
	}
}
