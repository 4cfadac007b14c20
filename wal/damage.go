package wal

import (
	"encoding/binary"
	"fmt"
	"io"
	"path/filepath"

	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// damagedFile holds the bytes of an entry that is not a segment.
const damagedFile = "bytes"

// quarantineDamage copies each damaged range to quarantine. The log itself is never changed.
func (h *Head) quarantineDamage() error {
	if len(h.Damage) == 0 {
		return nil
	}
	seg := h.segment
	intact, err := h.Piece(seg.state.From, seg.state.End).Totals()
	if err != nil {
		return err
	}
	lost := max(0, seg.state.rows-intact.Rows)
	for _, r := range h.Damage {
		if err := h.queue.store.quarantineRange(h.queue.table, seg, h.log, r, report.Damaged, lost); err != nil {
			return fmt.Errorf("setting damaged bytes aside: %w", err)
		}
		lost = 0
	}
	h.update(func(s *state) { s.rows, s.uncounted = intact.Rows, intact.Uncounted })
	return nil
}

const tornReason = "are an unfinished write from before a crash; unless the file was cut later, they were never acknowledged"

func (s *Store) quarantineRange(table segment.Table, seg *segmentDir, log *logReader, r segment.Range, kind string, rows int64) error {
	where := fmt.Sprintf("%d bytes at offset %d of %s", r.Length, r.Offset, filepath.Join(queuesDir, seg.name(), vfs.LogFile))
	reason := "are missing or fail their checksum; the rows in them were not delivered"
	if kind == report.Torn {
		reason = tornReason
	}
	return s.quarantineBytes(note{Table: table, Kind: kind, Rows: rows, Reason: where + " " + reason, Segment: seg.id.String()}, log, r)
}

// quarantineBytes copies a range of a log to an entry, unless that has been done before.
func (s *Store) quarantineBytes(n note, log *logReader, r segment.Range) error {
	e := &entry{id: fmt.Sprintf("%s-at%d", n.Segment, r.Offset), note: n}
	if s.quarantine.has(e.id) {
		return nil
	}
	level := zerolog.ErrorLevel
	if n.Kind == report.Torn {
		level = zerolog.WarnLevel
	}
	err := s.writeEntry(e, func(dir string) (int64, error) {
		size := max(0, min(r.Length, log.size-r.Offset))
		return size, writeSynced(s.disk, filepath.Join(dir, damagedFile), io.NewSectionReader(log, r.Offset, size))
	})
	s.log.WithLevel(level).Stringer("table", n.Table).Str("entry", e.id).AnErr("not_kept", err).Msg(n.Reason)
	if err == nil {
		s.list(e, true)
	}
	return err
}

// forgetLost comes before any batch of the segment leaves, since afterwards a lost batch's key
// could not be told from a delivered one's.
func (h *Head) forgetLost() error {
	q, piece := h.queue, h.Piece(h.segment.state.From, h.segment.state.End)
	// Without damage it does not wait for a repeat that is reading the backlog.
	if totals, err := piece.Totals(); err != nil || totals.Batches == piece.To-piece.From {
		return err
	}
	q.verifying.Lock()
	defer q.verifying.Unlock()
	return q.forgetLost(h.segment, piece)
}

// torn tells an unfinished write from damage: the file ends before the entry does, or the entry
// was never begun and reads as zeros.
func torn(log *logReader, r segment.Range) bool {
	if r.Offset+r.Length < log.size {
		return false
	}
	var prefix [binary.MaxVarintLen64]byte
	n, _ := log.ReadAt(prefix[:], r.Offset) // a short read is what is being looked for
	length, width := binary.Uvarint(prefix[:n])
	return width <= 0 || length == 0 || length > uint64(r.Length-int64(width))
}
