package wal

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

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

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// rewrite writes a range of a file again in place, so that the next fsync cannot take it for clean.
func rewrite(file vfs.File, from, to int64) error {
	_, err := io.Copy(io.NewOffsetWriter(file, from), io.NewSectionReader(file, from, to-from))
	return err
}

// syncsAtOnce bounds the threads and descriptors that overlapping fsyncs take.
const syncsAtOnce = 32

// together runs steps that wait for the disk side by side, and returns the first error.
func (s *Store) together(steps ...func() error) error {
	if len(steps) == 1 {
		return s.recoverPanic(steps[0])
	}
	var running errgroup.Group
	running.SetLimit(syncsAtOnce)
	for _, step := range steps {
		running.Go(func() error { return s.recoverPanic(step) })
	}
	return running.Wait()
}

// forEach is together with one step for each segment.
func (s *Store) forEach(segments []*segmentDir, step func(*segmentDir) error) error {
	var steps []func() error
	for _, seg := range segments {
		steps = append(steps, func() error { return step(seg) })
	}
	return s.together(steps...)
}

func (s *Store) dirSync(dir string) func() error {
	return func() error { return s.disk.SyncDir(dir) }
}

// syncQueueNames makes the directories of the first n segments that this process has made durable.
// One fsync serves all that were made before it.
func (s *Store) syncQueueNames(n uint64) error {
	if s.dirsSynced.Load() >= n {
		return nil
	}
	made := s.dirsMade.Load()
	err := s.disk.SyncDir(s.path(queuesDir))
	if err == nil {
		// Storing a lower number than another caller only costs an fsync.
		s.dirsSynced.Store(made)
	}
	return err
}

// The header is repeated so that no sector, and no aligned run of sectors up to the larger of
// these sizes, holds all its copies.
const (
	smallestSector = 512
	largestSectors = 64 << 10
)

// logFramer turns a segment's records, which start with the copies of the header, into the entries of its log.
type logFramer struct {
	size    int64
	records int
	// header is nil once it has been repeated for the last time.
	header []byte
	// lastHeader is the offset of its latest copy.
	lastHeader int64
}

// prefix appends to dst what goes into the log before a record. The record is left to the caller,
// so that a large one need not be copied.
func (f *logFramer) prefix(dst, record []byte) []byte {
	if f.records++; f.records <= segment.HeaderCopies {
		f.header, f.lastHeader = slices.Clone(record), f.size
	} else if f.header != nil {
		dst = f.repeatHeader(dst)
	}
	return f.appendLength(dst, record)
}

// repeatHeader adds a copy if the next record would start beyond a sector that all copies so far
// touch. Losing that sector then costs only the records in it. Padding would do the same, but would
// make every small segment a block larger.
func (f *logFramer) repeatHeader(dst []byte) []byte {
	firstEnd := segment.EntrySize(len(f.header))
	for sector := int64(smallestSector); sector <= largestSectors; sector *= 2 {
		boundary := (firstEnd + sector - 1) / sector * sector
		if boundary > f.size {
			return dst
		}
		if f.lastHeader < boundary {
			f.lastHeader = f.size
			dst = append(f.appendLength(dst, f.header), f.header...)
		}
	}
	f.header = nil
	return dst
}

func (f *logFramer) appendLength(dst, record []byte) []byte {
	f.size += segment.EntrySize(len(record))
	return binary.AppendUvarint(dst, uint64(len(record)))
}
