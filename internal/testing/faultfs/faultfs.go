// Package faultfs wraps a disk so that a test can watch, hold, fail or crash each step on which
// the log's durability rests. It tells the steps apart by their paths in the data directory.
package faultfs

import (
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
)

// Point names a kind of step.
type Point string

// The steps. The name of each fsync starts with "sync-".
const (
	CreateSegment Point = "create-segment"
	SyncNewDir    Point = "sync-new-dir"
	WriteJournal  Point = "write-journal"
	SyncJournal   Point = "sync-journal"
	WriteLog      Point = "write-log"
	SyncLog       Point = "sync-log"
	SaveKeys      Point = "save-keys"
	SyncFile      Point = "sync-file"
	RenameMarker  Point = "rename-marker"
	SyncMarker    Point = "sync-marker"
	WriteAside    Point = "write-aside"
	MoveEntry     Point = "move-entry"
	SyncMove      Point = "sync-move"
	RemoveLog     Point = "remove-log"
)

// Points lists every step.
var Points = []Point{
	CreateSegment, SyncNewDir, WriteJournal, SyncJournal, WriteLog, SyncLog, SaveKeys, SyncFile, RenameMarker, SyncMarker,
	WriteAside, MoveEntry, SyncMove, RemoveLog,
}

// Hook runs in place of a step, and decides whether and when to call it. The path is the file or
// directory acted on.
type Hook func(point Point, path string, step func() error) error

// FS is a disk whose steps pass through a hook. It is safe for concurrent use.
type FS struct {
	vfs.FS
	hook atomic.Pointer[Hook]
	// nextSync maps a directory to the Point of its next sync, which is named for the change before it.
	nextSync sync.Map
}

// Wrap returns the disk with no hook yet.
func Wrap(disk vfs.FS) *FS { return &FS{FS: disk} }

// Set installs a hook in place of any other, and returns the function that removes it.
func (f *FS) Set(hook Hook) (remove func()) {
	f.hook.Store(&hook)
	return func() { f.hook.Store(nil) }
}

func (f *FS) do(point Point, path string, step func() error) error {
	if hook := f.hook.Load(); hook != nil {
		return (*hook)(point, path, step)
	}
	return step()
}

func parentName(path string) string { return filepath.Base(filepath.Dir(path)) }

func inJournal(log string) bool { return parentName(filepath.Dir(log)) == "journal" }

func (f *FS) Mkdir(path string) error {
	step := func() error { return f.FS.Mkdir(path) }
	switch parentName(path) {
	case "queues":
		return f.do(CreateSegment, path, step)
	case "tmp":
		return f.do(WriteAside, path, step)
	}
	return step()
}

func (f *FS) Rename(from, to string) error {
	step := func() error { return f.FS.Rename(from, to) }
	switch {
	case filepath.Dir(from) != filepath.Dir(to):
		f.nextSync.Store(filepath.Dir(from), SyncMove)
		f.nextSync.Store(filepath.Dir(to), SyncMove)
		return f.do(MoveEntry, to, step)
	case filepath.Base(from) == vfs.LogFile:
		f.nextSync.Store(filepath.Dir(from), SyncMarker)
		return f.do(RemoveLog, from, step)
	case strings.HasPrefix(filepath.Base(to), "sealed="):
		f.nextSync.Store(filepath.Dir(to), SyncMarker)
		return f.do(RenameMarker, to, step)
	}
	return step()
}

func (f *FS) Remove(path string) error {
	if filepath.Base(path) == vfs.LogFile {
		return f.do(RemoveLog, path, func() error { return f.FS.Remove(path) })
	}
	return f.FS.Remove(path)
}

func (f *FS) SyncDir(path string) error {
	point := SyncNewDir
	if next, ok := f.nextSync.LoadAndDelete(path); ok {
		point = next.(Point)
	}
	return f.do(point, path, func() error { return f.FS.SyncDir(path) })
}

func (f *FS) OpenFile(path string, flag int) (vfs.File, error) {
	opened, err := f.FS.OpenFile(path, flag)
	if err != nil {
		return nil, err
	}
	return &file{opened, f, path}, nil
}

type file struct {
	vfs.File
	disk *FS
	path string
}

func (f *file) WriteAt(p []byte, offset int64) (n int, err error) {
	step := func() (err error) {
		n, err = f.File.WriteAt(p, offset)
		return err
	}
	switch dir := parentName(f.path); {
	case dir == "keys" || dir == "streams":
		err = f.disk.do(SaveKeys, f.path, step)
	case inJournal(f.path):
		err = f.disk.do(WriteJournal, f.path, step)
	case filepath.Base(f.path) == vfs.LogFile:
		err = f.disk.do(WriteLog, f.path, step)
	default:
		err = step()
	}
	return n, err
}

func (f *file) Sync() error {
	if inJournal(f.path) {
		return f.disk.do(SyncJournal, f.path, f.File.Sync)
	}
	// A scratch file is synced only to learn whether a log could be.
	if filepath.Base(f.path) == vfs.LogFile || parentName(f.path) == "tmp" {
		return f.disk.do(SyncLog, f.path, f.File.Sync)
	}
	return f.disk.do(SyncFile, f.path, f.File.Sync)
}

func (f *FS) CreateLog(dir string) (vfs.Log, error) {
	created, err := f.FS.CreateLog(dir)
	if err != nil {
		return nil, err
	}
	return &log{created, f, filepath.Join(dir, vfs.LogFile)}, nil
}

type log struct {
	vfs.Log
	disk *FS
	path string
}

func (l *log) Append(record []byte) error {
	return l.disk.do(WriteJournal, l.path, func() error { return l.Log.Append(record) })
}

func (l *log) Sync() error { return l.disk.do(SyncJournal, l.path, l.Log.Sync) }
