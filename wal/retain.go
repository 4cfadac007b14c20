package wal

import (
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// retention keeps confirmed pieces for a time, in case ClickHouse loses them. It is a convenience:
// no failure here may hold up delivery or intake.
type retention struct {
	// resending keeps two resends from interleaving a table's pieces.
	resending ioMutex

	mu ioMutex
	// pieces are in the order confirmed.
	pieces  []retained
	timer   *time.Timer
	stopped bool
}

type retained struct {
	*segmentDir
	table     segment.Table
	confirmed time.Time
}

func (r *retention) bytes() (total int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, piece := range r.pieces {
		total += quotaCost(piece.state.size)
	}
	return total
}

func (r *retention) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = true
	if r.timer != nil {
		r.timer.Stop()
	}
}

func (s *Store) retainedDir(table segment.Table, id segment.ID) string {
	return s.path(retainedDir, dirName(s.sequence.Add(1), table, id))
}

// retainWhole moves a segment whose one piece was confirmed, and reports whether it did.
func (s *Store) retainWhole(table segment.Table, seg *segmentDir, sent state) bool {
	kept := newSegmentDir(s.disk, s.retainedDir(table, seg.id), seg.id)
	kept.marker, kept.state = seg.marker, sent
	// A move that a power cut undoes leaves the piece in flight, which is safe.
	if moved, _ := moveDir(s.disk, seg.dir, kept.dir); !moved {
		return false
	}
	s.addRetained(retained{kept, table, time.Now()})
	return true
}

// retainCopy keeps a piece as a segment of its own, so that it is resent under its token. If the
// piece is a whole segment, its log is copied as it is.
func (h *Head) retainCopy(piece segment.Piece, whole bool) {
	q, s, round, rename := h.queue, h.queue.store, h.segment.state.Round, h.Rename
	kept := newSegmentDir(s.disk, s.retainedDir(q.table, piece.ID), piece.ID)
	err := s.buildDir(kept.dir, func(dir string) (err error) {
		if kept.state, err = pieceState(piece, round); err != nil {
			return err
		}
		if whole {
			kept.state.size = h.segment.state.size
			log := io.NewSectionReader(h.log, 0, kept.state.size)
			err = errors.Join(writeSynced(s.disk, filepath.Join(dir, vfs.LogFile), log), setMarker(s.disk, dir, "", kept.state.marker()))
		} else {
			kept.state.size, err = writeSegment(s.disk, dir, kept.state, piece.Copy)
		}
		if err != nil || rename == nil && h.Header.Table == q.table {
			return err
		}
		return writeSynced(s.disk, filepath.Join(dir, noteFile), bytes.NewReader(note{Table: q.table, Rename: rename}.text()))
	})
	if err != nil {
		s.log.Warn().Err(err).Stringer("table", q.table).Msg("a confirmed piece was not retained")
		return
	}
	kept.marker = kept.state.marker()
	s.addRetained(retained{kept, q.table, time.Now()})
}

func (s *Store) addRetained(piece retained) {
	s.space.add(nil, quotaCost(piece.state.size))
	r := &s.retention
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pieces = append(r.pieces, piece)
	if r.timer == nil && !r.stopped {
		r.timer = time.AfterFunc(s.options.Retain-time.Since(piece.confirmed), s.expireRetained)
	}
}

func (s *Store) expireRetained() {
	r := &s.retention
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer = nil
	for len(r.pieces) > 0 && !r.stopped {
		if left := s.options.Retain - time.Since(r.pieces[0].confirmed); left > 0 {
			r.timer = time.AfterFunc(left, s.expireRetained)
			return
		}
		s.removeOldestRetained()
	}
}

// evictRetained removes the oldest retained piece, and reports whether there was one.
func (s *Store) evictRetained() bool {
	s.retention.mu.Lock()
	defer s.retention.mu.Unlock()
	if len(s.retention.pieces) == 0 {
		return false
	}
	s.removeOldestRetained()
	return true
}

func (s *Store) removeOldestRetained() {
	r := &s.retention
	oldest := r.pieces[0]
	r.pieces = r.pieces[1:]
	if err := s.disk.RemoveAll(oldest.dir); err != nil {
		s.log.Warn().Err(err).Msg("could not remove a retained segment")
	}
	s.space.free(nil, quotaCost(oldest.state.size))
}

// Resend moves a table's pieces that were confirmed within the last period, or all if that is 0,
// back to its queue. They go under the tokens that they had.
func (s *Store) Resend(table segment.Table, period time.Duration) (moved report.Moved, err error) {
	r := &s.retention
	r.resending.Lock()
	defer r.resending.Unlock()
	var chosen []retained
	r.mu.Lock()
	r.pieces = slices.DeleteFunc(r.pieces, func(piece retained) bool {
		wanted := piece.table == table && (period == 0 || time.Since(piece.confirmed) <= period)
		if wanted {
			chosen = append(chosen, piece)
		}
		return wanted
	})
	r.mu.Unlock()
	if len(chosen) == 0 {
		return moved, nil
	}

	q := s.pinQueue(table)
	defer q.unpin()
	for _, piece := range chosen {
		// The flight is dropped: the server's records would say that it landed, but the rows were lost since.
		piece.state.Flight, piece.state.unsavedKeys, piece.state.SealedBy = nil, false, SealedByResend
		left := false
		if err == nil {
			if err = errors.Join(piece.mark(piece.state), s.disk.SyncDir(piece.dir)); err == nil {
				err = q.moveToEnd(piece.segmentDir, func() { left = true })
			}
		}
		s.space.add(nil, -quotaCost(piece.state.size))
		if left {
			moved.Entries++
			moved.Rows += piece.state.rows
			moved.Uncounted += piece.state.uncounted
		} else {
			s.addRetained(piece)
		}
	}
	return moved, err
}
