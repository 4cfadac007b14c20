package memdisk

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
)

// file is an open file.
type file struct {
	process *process
	node    *node
	path    string
	flag    int
	// offset is where Write goes on.
	offset        int64
	locks, closed bool
}

func (f *file) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.process.do(Read, f.path, func() error {
		if f.closed || f.flag&os.O_WRONLY != 0 {
			return fs.ErrInvalid
		}
		n = copy(p, f.node.cached[min(offset, int64(len(f.node.cached))):])
		return nil
	}, nil)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(p []byte, offset int64) (n int, err error) {
	write := func() (err error) {
		if f.closed || f.flag&(os.O_WRONLY|os.O_RDWR) == 0 {
			return fs.ErrInvalid
		}
		n, err = f.process.write(f.node, p, int(offset))
		return err
	}
	err = f.process.do(Write, f.path, write, func() {
		p = p[:f.process.dice.IntN(len(p)+1)]
		_ = write() // it fails in any case
	})
	return n, err
}

func (f *file) Write(p []byte) (int, error) {
	n, err := f.WriteAt(p, f.offset)
	f.offset += int64(n)
	return n, err
}

func (f *file) Stat() (info fs.FileInfo, err error) {
	err = f.process.do(Read, f.path, func() error {
		info = f.node.info(filepath.Base(f.path))
		return nil
	}, nil)
	return info, err
}

func (f *file) Sync() error {
	return f.process.do(Sync, f.path, func() error {
		f.node.flush(len(f.node.cached), func() bool { return true })
		return nil
	}, func() { f.node.flushPart(f.process.dice) })
}

// Truncate only shortens.
func (f *file) Truncate(size int64) error {
	return f.process.do(Truncate, f.path, func() error {
		f.process.resize(f.node, min(int(size), len(f.node.cached)))
		return nil
	}, nil)
}

func (f *file) Close() error {
	p := f.process
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !p.alive():
		return ErrCrashed
	case f.closed:
		return fs.ErrClosed
	case f.locks:
		delete(p.locked, f.node)
	}
	f.closed = true
	f.node.handles--
	p.release(f.node)
	return nil
}

// log writes what tidwall/wal writes, with the same system calls.
type log struct{ *file }

func (p *process) CreateLog(dir string) (vfs.Log, error) {
	f, err := p.open(filepath.Join(dir, vfs.LogFile), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	return &log{file: f}, nil
}

func (l *log) Append(record []byte) error {
	entry := append(binary.AppendUvarint(nil, uint64(len(record))), record...)
	_, err := l.Write(entry)
	return err
}

func (l *log) Close() error { return errors.Join(l.Sync(), l.file.Close()) }
