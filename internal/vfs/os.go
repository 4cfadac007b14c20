package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/gofrs/flock"
)

const (
	dirPerm  = 0o700
	filePerm = 0o600
)

// OS is the real disk.
type OS struct{}

// OrOS returns disk, or the real one if disk is nil.
func OrOS(disk FS) FS {
	if disk == nil {
		return OS{}
	}
	return disk
}

func (OS) OpenFile(path string, flag int) (File, error) {
	file, err := os.OpenFile(path, flag, filePerm)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (OS) Mkdir(path string) error                    { return os.Mkdir(path, dirPerm) }
func (OS) Rename(from, to string) error               { return os.Rename(from, to) }
func (OS) Remove(path string) error                   { return os.Remove(path) }
func (OS) RemoveAll(path string) error                { return os.RemoveAll(path) }
func (OS) ReadDir(path string) ([]fs.DirEntry, error) { return os.ReadDir(path) }
func (OS) Stat(path string) (fs.FileInfo, error)      { return os.Stat(path) }

func (OS) SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (OS) Lock(path string) (io.Closer, error) {
	lock := flock.New(path)
	locked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, ErrLocked
	}
	return lock, nil
}

func (OS) FreeBytes(path string) int64 {
	var stat syscall.Statfs_t
	if syscall.Statfs(path, &stat) != nil {
		return 0
	}
	return int64(stat.Bavail * uint64(stat.Bsize))
}
