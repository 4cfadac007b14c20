package soak

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

var withDisks = flag.Bool("powercut", false, "run the tests that mount scratch filesystems; needs root, loop devices and mkfs.ext4")

// disk is a scratch filesystem that lasts until the test ends.
type disk struct {
	t *testing.T
	// image is empty for a tmpfs.
	dir, image string
	mounted    bool
}

func newDisk(t *testing.T) *disk {
	t.Helper()
	if !*withDisks {
		t.Skip("needs -powercut")
	}
	parent, err := filepath.EvalSymlinks(t.TempDir())
	chtest.Must(t, err)
	d := &disk{t: t, dir: filepath.Join(parent, "mnt")}
	chtest.Must(t, os.Mkdir(d.dir, 0o700))
	t.Cleanup(d.unmount)
	return d
}

func newTmpfs(t *testing.T, size int64) *disk {
	d := newDisk(t)
	d.mount("-t", "tmpfs", "-o", fmt.Sprint("size=", size), "tmpfs")
	return d
}

// newExt4 mounts a journalled image with no blocks reserved for root.
func newExt4(t *testing.T, size int64) *disk {
	d := newDisk(t)
	d.image = filepath.Join(filepath.Dir(d.dir), "disk.img")
	chtest.Must(t, os.WriteFile(d.image, nil, 0o600))
	chtest.Must(t, os.Truncate(d.image, size))
	d.run("mkfs.ext4", "-q", "-m", "0", "-b", "4096", d.image)
	d.boot()
	return d
}

func (d *disk) run(program string, args ...string) {
	d.t.Helper()
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		d.t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
}

func (d *disk) mount(args ...string) {
	d.run("mount", append(args, d.dir)...)
	d.mounted = true
}

func (d *disk) unmount() {
	if d.mounted {
		d.run("umount", d.dir)
		d.mounted = false
	}
}

// boot mounts the image. commit= holds off the journal's timer, which would save unsynced writes.
func (d *disk) boot() { d.mount("-o", "loop,commit=600", d.image) }

// cutPower drops all that is not durable, and mounts the filesystem again. Whatever uses it must
// have ended, since ext4 can report success for an fsync that races with the cut.
//
// It models neither torn sectors nor a disk that ignores flushes. And on ext4 any fsync commits
// earlier changes to directories too, so it cannot show that a directory's fsync is missing.
func (d *disk) cutPower() {
	const shutdown, withoutFlushingTheJournal = 0x8004587d, 2
	root, err := os.Open(d.dir)
	chtest.Must(d.t, err)
	defer root.Close()

	// The ioctl stops whichever filesystem holds the file, so make sure that it is ours.
	var stat unix.Stat_t
	chtest.Must(d.t, unix.Fstat(int(root.Fd()), &stat))
	backing, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/loop/backing_file", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	if err != nil || strings.TrimSpace(string(backing)) != d.image {
		d.t.Fatalf("%s is not a mount of %s, but of %q (%v)", d.dir, d.image, backing, err)
	}
	chtest.Must(d.t, unix.IoctlSetPointerInt(int(root.Fd()), shutdown, withoutFlushingTheJournal))
	chtest.Must(d.t, root.Close())
	d.unmount()
	d.boot()
}

func (d *disk) freeBytes() int64 {
	var stat unix.Statfs_t
	chtest.Must(d.t, unix.Statfs(d.dir, &stat))
	return int64(stat.Bavail) * stat.Bsize
}
