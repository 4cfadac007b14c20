package memdisk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
)

// process is the disk between two crashes.
type process struct {
	*Disk
	startedAfter int
}

func (p *process) alive() bool { return p.startedAfter == p.crashes }

// do runs an operation under the disk's lock. If the hook fails it or the process crashes in it,
// partly runs in its place, unless that is nil.
func (p *process) do(kind Kind, path string, whole func() error, partly func()) (err error) {
	p.mu.Lock()
	if hook := p.hook; hook != nil && p.alive() {
		p.mu.Unlock()
		err = hook(Op{kind, path})
		p.mu.Lock()
	}
	defer p.mu.Unlock()
	if !p.alive() {
		return &fs.PathError{Op: string(kind), Path: path, Err: ErrCrashed}
	}
	if kind != Read {
		p.ops++
	}
	switch {
	case kind != Read && p.ops == p.crashAtOp:
		if kind == Write {
			partly()
		}
		p.crash(p.crashAs)
		err = ErrCrashed
	case err == nil:
		err = whole()
	case partly != nil:
		partly()
	}
	if err != nil {
		return &fs.PathError{Op: string(kind), Path: path, Err: err}
	}
	return nil
}

func (d *Disk) findDir(path string) (*node, error) {
	dir, err := d.find(path)
	if err == nil && !dir.isDir() {
		err = syscall.ENOTDIR
	}
	return dir, err
}

func (d *Disk) slot(path string) (slot, error) {
	dir, err := d.findDir(filepath.Dir(path))
	if len(filepath.Base(path)) > 255 {
		err = syscall.ENAMETOOLONG
	}
	return slot{dir, filepath.Base(path)}, err
}

func (d *Disk) create(path string, n *node) error {
	at, err := d.slot(path)
	switch {
	case err != nil:
		return err
	case at.node() != nil:
		return syscall.EEXIST
	case d.capacity-d.used < blockBytes:
		return syscall.ENOSPC
	}
	d.used += n.space()
	d.apply(edit{slot: at, new: n})
	return nil
}

// release frees a node's space once nothing refers to it.
func (d *Disk) release(n *node) {
	if n.unlinked && n.handles == 0 {
		d.used -= n.space()
	}
}

func (p *process) OpenFile(path string, flag int) (vfs.File, error) {
	f, err := p.open(path, flag)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (p *process) open(path string, flag int) (*file, error) {
	if flag&^(os.O_WRONLY|os.O_RDWR|os.O_CREATE|os.O_EXCL) != 0 {
		return nil, &fs.PathError{Op: "open", Path: path, Err: errors.ErrUnsupported}
	}
	kind := Read
	if flag&os.O_CREATE != 0 {
		kind = Create
	}
	f := &file{process: p, path: path, flag: flag}
	return f, p.do(kind, path, func() (err error) {
		f.node, err = p.find(path)
		if kind == Create && (err != nil || flag&os.O_EXCL != 0) {
			f.node = &node{modified: time.Now()}
			err = p.create(path, f.node)
		}
		if err == nil && f.node.isDir() {
			err = syscall.EISDIR
		}
		if err == nil {
			f.node.handles++
		}
		return err
	}, nil)
}

func (p *process) Mkdir(path string) error {
	return p.do(Create, path, func() error { return p.create(path, newDir()) }, nil)
}

func (p *process) Rename(from, to string) error {
	return p.do(Rename, to, func() error {
		n, err := p.find(from)
		if err != nil {
			return err
		}
		source, _ := p.slot(from) // it was just found
		target, err := p.slot(to)
		if err != nil || source == target {
			return err
		}
		if old := target.node(); old != nil {
			if old.isDir() || n.isDir() {
				return syscall.EEXIST
			}
			old.unlinked = true
			p.release(old)
		}
		p.apply(edit{slot: source}, edit{slot: target, new: n})
		return nil
	}, nil)
}

func (p *process) Remove(path string) error {
	return p.do(Remove, path, func() error {
		n, err := p.find(path)
		if err != nil {
			return err
		}
		if len(n.entries) > 0 {
			return syscall.ENOTEMPTY
		}
		at, _ := p.slot(path) // it was just found
		p.apply(edit{slot: at})
		n.unlinked = true
		p.release(n)
		return nil
	}, nil)
}

// RemoveAll takes one operation for each name, so a crash can come between them.
func (p *process) RemoveAll(path string) error {
	entries, err := p.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if err := p.RemoveAll(filepath.Join(path, entry.Name())); err != nil {
			return err
		}
	}
	return p.Remove(path)
}

func (p *process) ReadDir(path string) (entries []fs.DirEntry, err error) {
	err = p.do(Read, path, func() error {
		dir, err := p.findDir(path)
		if err != nil {
			return err
		}
		for _, name := range dir.names() {
			entries = append(entries, fs.FileInfoToDirEntry(dir.entries[name].info(name)))
		}
		return nil
	}, nil)
	return entries, err
}

func (p *process) Stat(path string) (info fs.FileInfo, err error) {
	err = p.do(Read, path, func() error {
		n, err := p.find(path)
		if err == nil {
			info = n.info(filepath.Base(path))
		}
		return err
	}, nil)
	return info, err
}

func (p *process) SyncDir(path string) error {
	return p.do(SyncDir, path, func() error {
		dir, err := p.findDir(path)
		if err == nil {
			p.syncDir(dir)
		}
		return err
	}, nil)
}

func (p *process) Lock(path string) (io.Closer, error) {
	f, err := p.open(path, os.O_CREATE)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	if f.locks = p.alive() && !p.locked[f.node]; f.locks {
		p.locked[f.node] = true
	}
	p.mu.Unlock()
	if !f.locks {
		return nil, errors.Join(vfs.ErrLocked, f.Close())
	}
	return f, nil
}

func (p *process) FreeBytes(string) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(0, p.capacity-p.used)
}

type fileInfo struct {
	name     string
	size     int64
	mode     fs.FileMode
	modified time.Time
}

func (n *node) info(name string) fileInfo {
	if n.isDir() {
		return fileInfo{name, blockBytes, fs.ModeDir | 0o700, n.modified}
	}
	return fileInfo{name, int64(len(n.cached)), 0o600, n.modified}
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return i.size }
func (i fileInfo) Mode() fs.FileMode  { return i.mode }
func (i fileInfo) ModTime() time.Time { return i.modified }
func (i fileInfo) IsDir() bool        { return i.mode.IsDir() }
func (i fileInfo) Sys() any           { return nil }
