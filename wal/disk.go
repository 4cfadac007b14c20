package wal

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// writeSynced creates a file whose content is on disk when it returns.
func writeSynced(disk vfs.FS, path string, content io.Reader) error {
	file, err := disk.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}

// moveDir renames a directory. After an error with moved set, a power cut may yet undo it.
func moveDir(disk vfs.FS, from, to string) (moved bool, err error) {
	if err := disk.Rename(from, to); err != nil {
		return false, err
	}
	return true, errors.Join(disk.SyncDir(filepath.Dir(to)), disk.SyncDir(filepath.Dir(from)))
}

// remove deletes a segment's directory. The log goes first, durably: without its marker it would
// look unsent. A crash after that leaves a directory that start-up clears away.
func (seg *segmentDir) remove() error {
	if err := seg.disk.Remove(seg.logPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := seg.disk.SyncDir(seg.dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return seg.disk.RemoveAll(seg.dir)
}

// logWriter appends records to a new log. After any error it must only be closed.
type logWriter struct {
	log  vfs.Log
	size int64
}

func newLogWriter(disk vfs.FS, dir string) (*logWriter, error) {
	log, err := disk.CreateLog(dir)
	return &logWriter{log: log}, err
}

func (w *logWriter) write(record []byte) error {
	w.size += segment.EntrySize(len(record))
	return w.log.Append(record)
}
