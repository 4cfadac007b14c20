package wal

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// segmentDir is a segment's directory.
type segmentDir struct {
	disk     vfs.FS
	dir      string
	sequence uint64
	id       segment.ID
	created  time.Time
	// marker is the name on disk, which may lag behind state. It belongs to whoever may change
	// the segment: the appender while it is open, then the holder of the Head.
	marker string
	// unlisted are entries made from this segment that the marker does not account for yet.
	unlisted []*entry
	// unread means that start-up could not read the log, and Take must try again.
	unread bool
	// keyedBatches is one more than the last batch that a saved key or stream pointed to at start-up.
	keyedBatches int
	// gone closes when the segment has left its queue.
	gone chan struct{}

	// Guarded by Queue.verifying. The log is not read for a repeat before trustedUntil. resynced
	// overrides sealedUnsynced. forgotten are the lost batches whose keys are durably free.
	trustedUntil time.Time
	resynced     bool
	forgotten    []batchRange

	// Guarded by Queue.mu.
	state state
	// dueBecause is why the segment ships without waiting out the interval, or empty.
	dueBecause string
	// waiters are by the numbers of their batches.
	waiters map[int]*waiter
}

// dirName sorts by age and shows the table to whoever runs ls. The header is the authority.
func dirName(sequence uint64, table segment.Table, id segment.ID) string {
	label := url.PathEscape(table.String())
	return fmt.Sprintf("%012d.%s.%s", sequence, label[:min(len(label), 200)], id)
}

// readSegmentDir reads a directory that dirName named, or returns nil for any other.
func readSegmentDir(disk vfs.FS, dir string) (*segmentDir, error) {
	name := filepath.Base(dir)
	number, _, _ := strings.Cut(name, ".")
	sequence, badNumber := strconv.ParseUint(number, 10, 64)
	id, badID := segment.ParseID(name[strings.LastIndexByte(name, '.')+1:])
	if badNumber != nil || badID != nil {
		return nil, nil
	}
	seg := &segmentDir{disk: disk, dir: dir, sequence: sequence, id: id, gone: make(chan struct{})}
	return seg, seg.readMarker()
}

func (seg *segmentDir) readMarker() error {
	files, err := seg.disk.ReadDir(seg.dir)
	for _, file := range files {
		if s, ok := parseMarker(file.Name()); ok {
			// Only a copy made while we ran can hold two; the one that has got further is the later.
			if seg.state.SealedBy == "" || s.From > seg.state.From || s.From == seg.state.From && s.Flight != nil {
				seg.marker, seg.state = file.Name(), s
			}
		} else if name := file.Name(); seg.state.SealedBy == "" && (name == openMarker && seg.marker == "" || strings.HasPrefix(name, sealedPrefix)) {
			// A damaged marker is kept to be renamed, which needs no space.
			seg.marker = name
		}
	}
	if len(files) == 1 && seg.marker != "" && seg.state.SealedBy == "" {
		// Only remove puts bytes under a marker's name. The segment was finished, and its keys stand.
		if info, err := files[0].Info(); err == nil && info.Size() > 0 {
			seg.state.SealedBy = sealedByRestart
		}
	}
	return err
}

var unknownTable = segment.Table{Database: "unknown", Name: "unknown"}

// labelledTable guesses the table of a segment whose header is lost.
func (seg *segmentDir) labelledTable() segment.Table {
	_, label, _ := strings.Cut(strings.TrimSuffix(filepath.Base(seg.dir), "."+seg.id.String()), ".")
	if text, err := url.PathUnescape(label); err == nil {
		if table, err := segment.ParseTable(text, ""); err == nil {
			return table
		}
	}
	return unknownTable
}

// mark brings the marker up to date, not yet durably.
func (seg *segmentDir) mark(s state) error {
	name := s.marker()
	if name == seg.marker {
		return nil
	}
	if err := setMarker(seg.disk, seg.dir, seg.marker, name); err != nil {
		return err
	}
	seg.marker = name
	return nil
}

// logReader is a log opened for reading. A missing file reads as an empty one, so that its loss
// is handled as damage.
type logReader struct {
	io.ReaderAt
	size int64
}

func (seg *segmentDir) logPath() string { return filepath.Join(seg.dir, vfs.LogFile) }

// resync makes the first size bytes of a log that an earlier process left open durable. An fsync
// alone would not: if one has failed before, the pages count as clean and the next one succeeds
// without writing them. So the last commit is written again, in place.
func (seg *segmentDir) resync(index *segment.Index, size int64) error {
	file, err := seg.disk.OpenFile(seg.logPath(), os.O_RDWR)
	if err != nil {
		return err
	}
	start := index.LastCommit()
	_, err = io.Copy(io.NewOffsetWriter(file, start), io.NewSectionReader(file, start, size-start))
	return errors.Join(err, file.Sync(), file.Close(), seg.disk.SyncDir(seg.dir))
}

func (seg *segmentDir) openLog() (*logReader, error) {
	file, err := seg.disk.OpenFile(seg.logPath(), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return &logReader{ReaderAt: bytes.NewReader(nil)}, nil
	}
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &logReader{ReaderAt: file, size: info.Size()}, nil
}

func (r *logReader) close() {
	if file, ok := r.ReaderAt.(io.Closer); ok {
		_ = file.Close() // it was only read
	}
}

// scan verifies the segment up to its extent, or to the end of its file if it has none yet.
func (seg *segmentDir) scan(s state) (*logReader, *segment.Index, error) {
	if s.SealedBy == "" {
		return seg.scanTo(toEnd)
	}
	return seg.scanTo(s.size)
}

const toEnd = -1

func (seg *segmentDir) scanTo(size int64) (*logReader, *segment.Index, error) {
	log, err := seg.openLog()
	if err != nil {
		return nil, nil, err
	}
	if size == toEnd {
		size = log.size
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
	for size := int64(16 << 10); ; size *= 16 {
		s := seg.state
		s.size = min(s.size, size)
		log, index, err := seg.scan(s)
		if err != nil {
			return nil, err
		}
		log.close()
		if index.Header != nil || size >= seg.state.size {
			return index.Header, nil
		}
	}
}
