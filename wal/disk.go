package wal

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/chproxy-wal/chproxy-wal/internal/failpoint"
)

const (
	dirPerm  = 0o700
	filePerm = 0o600
)

// syncPath fsyncs a file or a directory.
func syncPath(point failpoint.Point, path string) error {
	return failpoint.Do(point, path, func() error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(file.Sync(), file.Close())
	})
}

func syncNewDir(dir string) error { return syncPath(failpoint.SyncNewDir, dir) }

func syncLog(path string, sync func() error) error {
	return failpoint.Do(failpoint.SyncLog, path, sync)
}

// makeDir creates a directory and those above it, and syncs the entry of each that it creates.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, dirPerm); err != nil {
		return err
	}
	return syncNewDir(parent)
}

// writeSynced creates a file whose content is on disk when it returns.
func writeSynced(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, filePerm)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Sync(), file.Close())
}

// moveDir renames a directory. After an error with moved set, a power cut may yet undo it.
func moveDir(from, to string) (moved bool, err error) {
	if err := failpoint.Do(failpoint.MoveEntry, to, func() error { return os.Rename(from, to) }); err != nil {
		return false, err
	}
	return true, errors.Join(syncPath(failpoint.SyncMove, filepath.Dir(to)), syncPath(failpoint.SyncMove, filepath.Dir(from)))
}

// removeSegment deletes a segment's directory. The log goes first, durably: without its marker
// it would look unsent. A crash after that leaves a directory that start-up clears away.
func removeSegment(dir string) error {
	err := failpoint.Do(failpoint.RemoveLog, dir, func() error { return os.Remove(filepath.Join(dir, logFile)) })
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := syncPath(failpoint.SyncRemoval, dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(dir)
}
