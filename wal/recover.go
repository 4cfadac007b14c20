package wal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// recover rebuilds the store from its directory. It reads whole only the segments that were open;
// of the others it reads the marker and the header.
func (s *Store) recover() (err error) {
	if s.keys, err = loadKeyWindow(s.disk, s.path(keysDir), s.options.MaxKeys, s.options.MaxKeyAge); err != nil {
		return err
	}
	if s.streams, err = loadKeyWindow(s.disk, s.path(streamsDir), maxStreams, maxStreamAge); err != nil {
		return err
	}
	taken, err := s.recoverQuarantine()
	if err != nil {
		return err
	}
	if err := s.eachSegment(queuesDir, func(seg *segmentDir) error { return s.recoverSegment(seg, taken) }); err != nil {
		return err
	}
	if err := s.eachSegment(retainedDir, s.recoverRetained); err != nil {
		return err
	}
	s.dropReserveIfEmpty()
	return s.recoverPaused()
}

func (s *Store) eachSegment(area string, visit func(*segmentDir) error) error {
	return eachSegment(s.disk, s.path(area), func(seg *segmentDir) error {
		s.sequence.Store(max(s.sequence.Load(), seg.sequence))
		return visit(seg)
	})
}

// eachSegment visits the segments in a directory, oldest first.
func eachSegment(disk vfs.FS, dir string, visit func(*segmentDir) error) error {
	names, err := disk.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		seg, err := readSegmentDir(disk, filepath.Join(dir, name.Name()))
		if err == nil && seg != nil {
			err = visit(seg)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// origin is the first batch that an entry took out of a queue.
type origin struct {
	segment string
	from    int
}

func (s *Store) recoverQuarantine() (map[origin]*entry, error) {
	taken := map[origin]*entry{}
	err := eachEntry(s.disk, s.path(quarantineDir), func(e *entry) error {
		s.list(e, false)
		if e.Kind == report.Rejected {
			taken[origin{e.Segment, e.From}] = e
		}
		return nil
	})
	return taken, err
}

func eachEntry(disk vfs.FS, dir string, visit func(*entry) error) error {
	names, err := disk.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !name.IsDir() {
			continue
		}
		n, err := readNote(disk, filepath.Join(dir, name.Name()))
		if err == nil && n != nil {
			err = visit(&entry{id: name.Name(), note: *n})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) recoverSegment(seg *segmentDir, taken map[origin]*entry) error {
	table := seg.labelledTable()
	seg.created = time.Now()
	header, err := seg.header()
	if header != nil {
		table, seg.created = header.Table, header.Created
	}
	q := s.queue(table)
	if err == nil && (seg.state.SealedBy == "" || seg.state.unsavedKeys) {
		err = q.reread(seg)
	}
	if errors.Is(err, segment.ErrVersion) {
		return err
	}
	if seg.unread = err != nil; seg.unread {
		q.unread.Add(1)
		// The fault may pass, so the bytes are not written off as damage. Only this table waits.
		s.log.Error().Err(err).Stringer("table", table).Msg("a segment cannot be read; its table waits until it can be, or its log is moved away")
	}
	// A crash may have come between making an entry and moving the marker past its batches.
	before := seg.state.From
	for !seg.state.finished() {
		e := taken[origin{seg.id.String(), seg.state.From}]
		if e == nil || e.To <= e.From {
			break
		}
		seg.state.From, seg.state.rows, seg.state.Flight = e.To, max(0, seg.state.rows-e.Rows), nil
	}
	if seg.state.From != before {
		if err := errors.Join(seg.mark(seg.state), s.disk.SyncDir(seg.dir)); err != nil {
			return err
		}
	}
	if seg.state.finished() && !seg.state.unsavedKeys {
		return seg.remove()
	}
	q.push(seg)
	return nil
}

// retryUnread does for a segment what start-up could not.
func (q *Queue) retryUnread(seg *segmentDir) error {
	read := &segmentDir{disk: seg.disk, dir: seg.dir, id: seg.id, marker: seg.marker, state: seg.state}
	if header, err := read.header(); err == nil && header != nil && header.Table != q.table {
		return fmt.Errorf("%s can be read again, and belongs to %s: restart the proxy", seg.dir, header.Table)
	}
	if err := q.reread(read); err != nil {
		return err
	}
	q.unread.Add(-1)
	q.store.space.add(&q.quota, read.state.size-seg.state.size)
	q.mu.Lock()
	defer q.mu.Unlock()
	seg.unread, seg.marker, seg.state = false, read.marker, read.state
	return nil
}

// reread takes the keys from a segment, and seals it if it was open.
func (q *Queue) reread(seg *segmentDir) error {
	log, index, err := seg.scan(seg.state)
	if err != nil {
		return err
	}
	defer log.close()
	if seg.state.SealedBy == "" {
		if err := q.sealRecovered(seg, log, index); err != nil {
			return err
		}
	}
	keyed := false
	err = index.Piece(0, index.End()).Each(func(number int, b segment.Meta, _ io.Reader) error {
		// The key of a batch that has left may since have been refused or quarantined.
		if _, known := q.store.keys.get(q.scoped(b.Key)); known && number < seg.state.From {
			b.Key = segment.Key{}
		}
		keyed = q.remember(b) || keyed
		return nil
	})
	if err != nil {
		return err
	}
	seg.state.unsavedKeys = keyed && q.store.saveKeys() != nil
	if err := seg.mark(seg.state); err != nil {
		q.store.log.Warn().Err(err).Str("segment", seg.dir).Msg("sealed a segment in memory only; its acknowledged rows are safe")
	}
	return nil
}

// sealRecovered ends a segment that was open at its last intact record. That may take in a record
// that was written but never acknowledged: it is whole, and its key comes with it.
func (q *Queue) sealRecovered(seg *segmentDir, log *logReader, index *segment.Index) error {
	// Such a record may be in the page cache only, and a repeat of its key is about to get an ack.
	err := errors.Join(seg.syncLog(), seg.disk.SyncDir(seg.dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		q.store.log.Warn().Err(err).Str("segment", seg.dir).Msg("could not sync a recovered segment")
	}
	totals, err := index.Piece(0, index.End()).Totals()
	if err != nil {
		return err
	}
	seg.state = state{Progress: Progress{SealedBy: sealedByRestart, End: index.End()}, size: log.size, rows: totals.Rows}
	for _, r := range index.Damage {
		if torn(log, r) {
			// A full disk must be able to start, so the copy may fail; quarantineRange logs that.
			_ = q.store.quarantineRange(q.table, seg, log, r, report.Torn, 0)
			seg.state.size = r.Offset
		} else if q.store.quarantineRange(q.table, seg, log, r, report.Damaged, 0) != nil {
			// A segment with no batch would be removed. This one must stay until Take has copied the bytes.
			seg.state.End = max(seg.state.End, 1)
		}
	}
	return nil
}

func (s *Store) recoverRetained(seg *segmentDir) error {
	header, err := seg.header()
	if errors.Is(err, segment.ErrVersion) {
		return err
	}
	info, err := s.disk.Stat(seg.dir)
	if err != nil {
		return err
	}
	if header == nil || seg.state.SealedBy == "" {
		return s.disk.RemoveAll(seg.dir)
	}
	// Its marker last changed just before it was confirmed.
	s.addRetained(retained{seg, header.Table, time.Now().Add(-max(0, time.Since(info.ModTime())))})
	return nil
}

func (s *Store) recoverPaused() error {
	text, err := vfs.ReadFile(s.disk, s.path(pausedFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var tables []segment.Table
	if err := json.Unmarshal(text, &tables); err != nil {
		s.log.Error().Err(err).Str("file", s.path(pausedFile)).Msg("the list of paused tables is damaged; all tables ship")
	}
	for _, table := range tables {
		s.queue(table).setPaused(true)
	}
	return nil
}
