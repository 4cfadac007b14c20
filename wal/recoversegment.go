package wal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// recoverSegment puts a segment in its queue, which it returns, unless the segment is finished.
// The version is 0 if the header is lost.
func (s *Store) recoverSegment(seg *segmentDir, rejected []*entry) (q *Queue, version int, err error) {
	if seg.state.finished() && !seg.state.unsavedKeys {
		return nil, 0, nil
	}
	seg.created = time.Now()
	header, err := seg.header()
	if header != nil {
		seg.created, version = header.Created, header.Version
	}
	table, noteErr := seg.table(header)
	q, err = s.queue(table), cmp.Or(err, noteErr)
	if err == nil && (seg.state.SealedBy == "" || seg.state.unsavedKeys) {
		err = q.reread(seg)
	}
	if errors.Is(err, segment.ErrVersion) {
		return nil, 0, err
	}
	if seg.unread = err != nil; seg.unread {
		q.unread.Add(1)
		// The fault may pass, so the bytes are not written off as damage. Only this table waits.
		s.log.Error().Err(err).Stringer("table", table).Msg("a segment cannot be read; its table waits until it can be, or its log is moved away")
	}
	if err := q.skipRejected(seg, rejected); err != nil {
		return nil, 0, err
	}
	if seg.state.finished() && !seg.state.unsavedKeys {
		return nil, 0, nil
	}
	if q.push(seg); seg.state.unsavedKeys && !seg.unread {
		q.saveKeysLater(seg)
	}
	return q, version, nil
}

// skipRejected moves a marker past the segment's entries in quarantine, durably. A crash may have
// come between making an entry and that. Batches leave in order, so all before an entry have left too.
func (q *Queue) skipRejected(seg *segmentDir, rejected []*entry) error {
	rejected = slices.DeleteFunc(slices.Clone(rejected), func(e *entry) bool { return e.To < seg.state.From || e.To > seg.state.End })
	if len(rejected) == 0 {
		return nil
	}
	s, before := &seg.state, seg.state.From
	for _, e := range rejected {
		if e.To > before {
			s.From, s.Flight = max(s.From, e.To), nil
			s.remove(e.Rows, e.Uncounted)
		}
	}
	// If the log cannot be read, only the count of rows and the state of some keys stay out of date.
	if s.From > before && !seg.unread {
		if log, index, err := seg.scan(*s); err == nil {
			defer log.close()
			for _, e := range rejected {
				_, _ = q.setKeys(index.Piece(e.From, e.To), keyQuarantined)
			}
			_ = q.store.saveKeys() // the next save takes them
			if totals, err := index.Piece(s.From, s.End).Totals(); err == nil && len(index.Damage) == 0 {
				s.rows, s.uncounted = totals.Rows, totals.Uncounted
			}
		}
	}
	return seg.markDurably()
}

// retryUnread does for a segment what start-up could not.
func (q *Queue) retryUnread(seg *segmentDir) error {
	// A copy, since others read the state meanwhile.
	read := newSegmentDir(seg.disk, seg.dir, seg.id)
	read.store, read.state, read.keyedBatches, read.journaledSize = seg.store, seg.state, seg.keyedBatches, seg.journaledSize
	// Behind the copy's back, no checkpoint may drop a file of the journal, and no save of keys may make the directory.
	q.store.upkeep.running.Lock()
	defer q.store.upkeep.running.Unlock()
	seg.changing.Lock()
	defer seg.changing.Unlock()
	read.marker, read.unmade, read.madeAs, read.heldBy = seg.marker, seg.unmade, seg.madeAs, q.store.journal.holders(seg)
	if header, err := read.header(); err == nil && header != nil {
		if table, err := seg.table(header); err == nil && table != q.table {
			return fmt.Errorf("%s can be read again, and belongs to %s: restart the proxy", seg.dir, table)
		}
	}
	err := q.reread(read)
	seg.marker, seg.unmade, seg.madeAs = read.marker, read.unmade, read.madeAs
	seg.failedSyncs.Add(read.failedSyncs.Load())
	if err != nil {
		return err
	}
	q.store.space.add(&q.quota, read.state.size-seg.state.size)
	q.mu.Lock()
	defer q.mu.Unlock()
	seg.unread, seg.state = false, read.state
	q.unread.Add(-1)
	return nil
}

// reread takes the keys from a segment, and seals it if it has no sealed marker.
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
	keyed, err := q.rememberAll(seg, index)
	if err != nil {
		return err
	}
	seg.state.unsavedKeys = keyed
	if err := seg.mark(seg.state); err != nil {
		q.store.log.Warn().Err(err).Str("segment", seg.dir).Msg("sealed a segment in memory only; its acknowledged rows are safe")
	}
	return nil
}

func (q *Queue) rememberAll(seg *segmentDir, index *segment.Index) (keyed bool, err error) {
	q = q.keeperOfKeys(index)
	err = index.Piece(0, index.End()).Each(func(number int, b segment.Meta, _ io.Reader) error {
		// The key of a batch that has left may since have been freed or quarantined.
		if _, known := q.store.keyOf(q.scoped(b.Key)); known && number < seg.state.From {
			b.Key = segment.Key{}
		}
		keyed = q.remember(seg.id, number, b) || keyed
		return nil
	})
	return keyed, err
}

// sealRecovered ends a segment that has no sealed marker at its last intact record. That may take in
// a record that was written but never acknowledged: it is whole, and its key comes with it.
func (q *Queue) sealRecovered(seg *segmentDir, log *logReader, index *segment.Index) error {
	if seg.marker == "" && log.size == 0 {
		// A crash left the directory when it was being removed, or just after it was made.
		seg.state.SealedBy = sealedByRestart
		return nil
	}
	totals, err := index.Piece(0, index.End()).Totals()
	if err != nil {
		return err
	}
	// A replayed piece shares its id with the rest of its segment, whose keys point past its end.
	if n, _, err := readNote(seg.disk, seg.dir); err != nil {
		return err
	} else if n != nil {
		seg.keyedBatches = min(seg.keyedBatches, n.To)
	}
	s := q.store
	next := state{Progress: Progress{SealedBy: sealedByRestart, End: max(index.End(), seg.keyedBatches)}, size: log.size, rows: totals.Rows, uncounted: totals.Uncounted}
	// With no marker at all and no sign of a batch, a crash has only cut the first write short.
	markerLost := !isOpenMarker(seg.marker) && !seg.unmade && (seg.marker != "" || totals.Batches > 0 || seg.keyedBatches > 0)
	for _, r := range index.Damage {
		// A write whose key was saved had been finished. One whose marker is lost may even have been delivered.
		if torn(log, r) && seg.keyedBatches <= index.End() && !markerLost {
			// A full disk must be able to start, so the copy may fail; quarantineRange logs that.
			_ = s.quarantineRange(q.table, seg, log, r, report.Torn, 0)
			next.size = r.Offset
		} else if s.quarantineRange(q.table, seg, log, r, report.Damaged, 0) != nil || markerLost {
			// A segment with no batch would be removed. This one must stay until Take has copied the
			// bytes, and the shipper has counted the rows that may have landed.
			next.End = max(next.End, 1)
		}
	}
	// The last record may be in the page cache only, and a repeat of its key is about to get an ack.
	if seg.marker != journaledMarker && !seg.unmade && !seg.resynced && totals.Batches > 0 {
		if err := seg.resync(toEnd); err != nil {
			next.SealedBy = sealedUnsynced
			s.log.Warn().Err(err).Str("segment", seg.dir).Msg("could not sync a recovered segment; repeats of its rows are refused until it is synced or delivered")
		}
	}
	if markerLost {
		next.SealedBy, next.Round = SealedByLostMarker, roundAfterLostMarker
		if len(index.Damage) == 0 {
			// A replayed piece need not start at 0, and has gaps where its batches were damaged before.
			gaps, err := lostBatches(index.Piece(0, index.End()))
			if err != nil {
				return err
			}
			if len(gaps) > 0 && gaps[0].from == 0 {
				next.From = gaps[0].to
			}
		}
		s.log.Error().Stringer("table", q.table).Str("segment", seg.dir).Int64("rows", next.rows).
			Msg("a segment's marker is missing or damaged; all its rows are sent, and any that were delivered before will be doubled")
	}
	seg.state = next
	return nil
}
