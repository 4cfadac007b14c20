// Package vfs is the interface through which the data directory is reached, so that tests can put
// a disk that fails or crashes in place of the real one.
//
// Nothing is durable until it is synced: a file's bytes by a sync of the file, and its name by a
// sync of its directory. An FS is safe for concurrent use. A File or a Log is not, except for ReadAt.
package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// FS is a filesystem. Its methods and errors are those of package os, except where noted. What it
// creates is private to the user.
type FS interface {
	OpenFile(path string, flag int) (File, error)
	// CreateLog starts a log in a directory that has none, as the file LogFile.
	CreateLog(dir string) (Log, error)
	Mkdir(path string) error
	Rename(from, to string) error
	Remove(path string) error
	RemoveAll(path string) error
	ReadDir(path string) ([]fs.DirEntry, error)
	Stat(path string) (fs.FileInfo, error)
	// SyncDir makes a directory's entries durable.
	SyncDir(path string) error
	// Lock creates a file if need be and locks it until Close or the end of the process. It returns
	// ErrLocked if someone else holds the lock.
	Lock(path string) (io.Closer, error)
	// FreeBytes returns the space left on the path's filesystem, or 0 if that is unknown.
	FreeBytes(path string) int64
}

// File is an open file. *os.File is one.
type File interface {
	io.Writer
	io.ReaderAt
	io.WriterAt
	io.Closer
	Stat() (fs.FileInfo, error)
	Sync() error
	Truncate(size int64) error
}

// Log appends entries to a file: each is a uvarint length, then the record. After any error it
// must only be closed.
type Log interface {
	Append(record []byte) error
	Sync() error
	// Close syncs the file and closes it.
	Close() error
}

// LogFile is the name that tidwall/wal gives a log's first file. The journal's logs never get a
// second, and a segment's log has the same name and framing.
const LogFile = "00000000000000000001"

// ErrLocked is the error of FS.Lock when the lock is taken.
var ErrLocked = errors.New("locked by another process")

// ReadFile returns a file's content.
func ReadFile(disk FS, path string) ([]byte, error) {
	file, err := disk.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	content := make([]byte, info.Size())
	_, err = io.ReadFull(io.NewSectionReader(file, 0, info.Size()), content)
	return content, err
}

// WriteFile replaces a file durably. A crash leaves the old content or the new, and perhaps a
// temporary file beside it.
func WriteFile(disk FS, path string, content []byte) error {
	file, temporary, err := CreateTemp(disk, path)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = disk.Rename(temporary, path)
	}
	if err != nil {
		return errors.Join(err, disk.Remove(temporary))
	}
	return disk.SyncDir(filepath.Dir(path))
}

// CreateTemp creates a file for reading and writing, under the first free name that starts with prefix.
func CreateTemp(disk FS, prefix string) (file File, path string, err error) {
	for i := 0; ; i++ {
		path = fmt.Sprintf("%s.tmp%d", prefix, i)
		if file, err = disk.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL); !errors.Is(err, fs.ErrExist) {
			return file, path, err
		}
	}
}

// MkdirAll creates a directory and any missing ones above it. It syncs nothing.
func MkdirAll(disk FS, dir string) error {
	if _, err := disk.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := MkdirAll(disk, parent); err != nil {
		return err
	}
	if err := disk.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
