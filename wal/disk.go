package wal

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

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

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// remove deletes the directory of a finished segment. Its log must never be found without a marker,
// which would ship it again, nor its marker unfinished without a log, which is damage. So the log
// is renamed over the finished marker, and a crash leaves what start-up clears away.
func (seg *segmentDir) remove() error {
	err := seg.mark(seg.state)
	if err == nil {
		err = seg.disk.Rename(seg.logPath(), filepath.Join(seg.dir, seg.marker))
	}
	if isDiskFull(err) {
		// Some filesystems need space even for a rename.
		err = seg.disk.Remove(seg.logPath())
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := seg.disk.SyncDir(seg.dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return seg.disk.RemoveAll(seg.dir)
}

// The header is repeated so that no sector, and no aligned run of sectors up to the larger of
// these sizes, holds all its copies.
const (
	smallestSector = 512
	largestSectors = 64 << 10
)

// logWriter appends records to a new log, which start with the copies of the header. After any
// error it must only be closed.
type logWriter struct {
	log     vfs.Log
	size    int64
	records int
	// header is nil once it has been repeated for the last time.
	header []byte
	// lastHeader is the offset of its latest copy.
	lastHeader int64
}

func newLogWriter(disk vfs.FS, dir string) (*logWriter, error) {
	log, err := disk.CreateLog(dir)
	return &logWriter{log: log}, err
}

func (w *logWriter) write(record []byte) error {
	if w.records++; w.records <= segment.HeaderCopies {
		w.header, w.lastHeader = slices.Clone(record), w.size
	} else if w.header != nil {
		if err := w.repeatHeader(); err != nil {
			return err
		}
	}
	return w.append(record)
}

// repeatHeader writes a copy if the next record would start beyond a sector that all copies so far
// touch. Losing that sector then costs only the records in it. Padding would do the same, but would
// make every small segment a block larger.
func (w *logWriter) repeatHeader() error {
	firstEnd := segment.EntrySize(len(w.header))
	for sector := int64(smallestSector); sector <= largestSectors; sector *= 2 {
		boundary := (firstEnd + sector - 1) / sector * sector
		if boundary > w.size {
			return nil
		}
		if w.lastHeader < boundary {
			w.lastHeader = w.size
			if err := w.append(w.header); err != nil {
				return err
			}
		}
	}
	w.header = nil
	return nil
}

func (w *logWriter) append(record []byte) error {
	w.size += segment.EntrySize(len(record))
	return w.log.Append(record)
}
