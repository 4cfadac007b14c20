package wal

import (
	"errors"
	"sync"
	"syscall"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
)

// tidyDisk finishes the removals that failed for want of a file descriptor. Making a directory
// needs none and removing one does, so each refused request would otherwise leave one behind.
type tidyDisk struct {
	vfs.FS

	mu    sync.Mutex
	stale []string
}

func (d *tidyDisk) RemoveAll(path string) error {
	err := d.FS.RemoveAll(path)
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.stale = append(d.stale, path)
	}
	return err
}

// tidy returns the error of a removal that has failed again.
func (d *tidyDisk) tidy() (err error) {
	d.mu.Lock()
	stale := d.stale
	d.stale = nil
	d.mu.Unlock()
	for _, path := range stale {
		err = errors.Join(err, d.RemoveAll(path))
	}
	return err
}

// Mkdir makes no directory while others are stale.
func (d *tidyDisk) Mkdir(path string) error {
	if err := d.tidy(); err != nil {
		return err
	}
	return d.FS.Mkdir(path)
}

// OpenFile tidies after each sign that descriptors are to be had again.
func (d *tidyDisk) OpenFile(path string, flag int) (vfs.File, error) {
	file, err := d.FS.OpenFile(path, flag)
	if err == nil {
		_ = d.tidy() // what fails is remembered
	}
	return file, err
}
