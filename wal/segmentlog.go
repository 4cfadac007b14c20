package wal

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

func (seg *segmentDir) logPath() string { return filepath.Join(seg.dir, vfs.LogFile) }

// logReader is a log opened for reading. A missing file reads as an empty one, so that its loss
// is handled as damage.
type logReader struct {
	file io.ReaderAt
	size int64
	// patches are chunks of the journal, in the order of their offsets. They are read in place of the file.
	patches []chunk
}

func (seg *segmentDir) openLog() (*logReader, error) {
	file, err := seg.disk.OpenFile(seg.logPath(), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return &logReader{file: bytes.NewReader(nil)}, nil
	}
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &logReader{file: file, size: info.Size()}, nil
}

func (r *logReader) ReadAt(p []byte, offset int64) (int, error) {
	n, err := r.file.ReadAt(p, offset)
	if len(r.patches) == 0 || err != nil && !errors.Is(err, io.EOF) {
		return n, err
	}
	clear(p[n:])
	first, _ := slices.BinarySearchFunc(r.patches, offset, func(c chunk, offset int64) int { return int(min(max(c.end()-offset, -1), 1)) })
	for _, c := range r.patches[first:] {
		if c.offset >= offset+int64(len(p)) {
			break
		}
		copy(p[max(0, c.offset-offset):], c.data[max(0, offset-c.offset):])
	}
	if n = int(min(int64(len(p)), max(0, r.size-offset))); n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (r *logReader) close() {
	if file, ok := r.file.(io.Closer); ok {
		_ = file.Close() // it was only read
	}
}

const toEnd = -1

// extent is how much of the log to read: up to what its marker says, or all if it is not sealed.
func (s state) extent() int64 {
	if s.SealedBy == "" {
		return toEnd
	}
	return s.size
}

// scan verifies the segment up to its extent.
func (seg *segmentDir) scan(s state) (*logReader, *segment.Index, error) {
	return seg.scanTo(s.extent())
}

// scanTo verifies the first size bytes of the segment. What its log lacks is read from the journal,
// so a segment that could not be written, or restored after a power cut, still ships.
func (seg *segmentDir) scanTo(size int64) (*logReader, *segment.Index, error) {
	// Asked first, since a checkpoint during the scan may mend the log and drop the files.
	var holders []*journalFile
	if seg.store != nil {
		holders = seg.store.journal.holders(seg)
	}
	log, index, err := seg.scanPatched(size, nil)
	if err != nil || len(index.Damage) == 0 || len(holders) == 0 {
		return log, index, err
	}
	log.close()
	patches, err := seg.store.journal.chunksOf(seg, holders)
	if err != nil {
		return nil, nil, fmt.Errorf("segment %s: %w", seg.dir, err)
	}
	return seg.scanPatched(size, patches)
}

func (seg *segmentDir) scanPatched(size int64, patches []chunk) (*logReader, *segment.Index, error) {
	log, err := seg.openLog()
	if err != nil {
		return nil, nil, err
	}
	if log.patches = patches; len(patches) > 0 {
		log.size = max(log.size, patches[len(patches)-1].end())
	}
	if size == toEnd {
		size = max(log.size, seg.journaledSize)
	}
	index, err := segment.Scan(log, size, seg.id)
	if err != nil {
		log.close()
		return nil, nil, fmt.Errorf("segment %s: %w", seg.dir, err)
	}
	return log, index, nil
}

// header reads as little of the segment as it can, so that start-up does not grow with the backlog.
func (seg *segmentDir) header() (*segment.Header, error) {
	log, index, err := seg.scanPatched(16<<10, nil)
	if err == nil && index.Header == nil {
		log.close()
		log, index, err = seg.scan(seg.state)
	}
	if err != nil {
		return nil, err
	}
	log.close()
	return index.Header, nil
}

// restore writes chunks of the journal to the log, unsynced.
func (seg *segmentDir) restore(chunks []chunk) error {
	seg.changing.Lock()
	defer seg.changing.Unlock()
	if seg.discarded.Load() {
		return nil
	}
	if err := seg.remake(); err != nil {
		return err
	}
	file, err := seg.disk.OpenFile(seg.logPath(), os.O_WRONLY)
	if errors.Is(err, fs.ErrNotExist) {
		seg.named.Store(false)
		file, err = seg.disk.OpenFile(seg.logPath(), os.O_WRONLY|os.O_CREATE)
	}
	if err != nil {
		return err
	}
	for len(chunks) > 0 && err == nil {
		run := chunks[0]
		for chunks = chunks[1:]; len(chunks) > 0 && chunks[0].offset == run.end(); chunks = chunks[1:] {
			run.data = append(run.data, chunks[0].data...)
		}
		_, err = file.WriteAt(run.data, run.offset)
	}
	return errors.Join(err, file.Close())
}

// syncRestored makes the segment durable, unless an fsync has failed since failedSyncs was read.
func (seg *segmentDir) syncRestored(failedSyncs int64) error {
	seg.changing.Lock()
	defer seg.changing.Unlock()
	if seg.discarded.Load() {
		return nil
	}
	if seg.failedSyncs.Load() != failedSyncs {
		return fmt.Errorf("an fsync of %s has failed", seg.logPath())
	}
	file, err := seg.disk.OpenFile(seg.logPath(), os.O_WRONLY)
	if err != nil {
		return err
	}
	return errors.Join(seg.syncLog(file), file.Close())
}

// syncLog makes the log and the names that lead to it durable. The caller holds changing.
func (seg *segmentDir) syncLog(file vfs.File) error {
	if err := file.Sync(); err != nil {
		seg.failedSyncs.Add(1)
		return err
	}
	if seg.named.Load() {
		return nil
	}
	// After the file's own fsync a journalling filesystem has little left to do for these.
	return seg.syncNames()
}

// resync makes a log that an earlier process left open durable. An fsync alone would not: if one
// has failed before, the pages count as clean and the next one succeeds without writing them. So
// the last commit is written again, in place.
func (seg *segmentDir) resync(size int64) error {
	log, index, err := seg.scanPatched(size, nil)
	if err != nil {
		return err
	}
	log.close()
	seg.changing.Lock()
	defer seg.changing.Unlock()
	file, err := seg.disk.OpenFile(seg.logPath(), os.O_RDWR)
	if err == nil {
		err = errors.Join(rewrite(file, index.LastCommit(), log.size), seg.syncLog(file), file.Close())
	}
	err = ignoreMissing(err)
	seg.resynced = err == nil
	return err
}

// cut shortens the log durably.
func (seg *segmentDir) cut(size int64) error {
	seg.changing.Lock()
	defer seg.changing.Unlock()
	file, err := seg.disk.OpenFile(seg.logPath(), os.O_WRONLY)
	if err != nil {
		return ignoreMissing(err)
	}
	return errors.Join(file.Truncate(size), seg.syncLog(file), file.Close())
}
