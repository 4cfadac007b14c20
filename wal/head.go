package wal

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Head is a queue's oldest segment, sealed, verified and open for reading. It is delivered in
// pieces, from its front; usually one piece is all of it.
type Head struct {
	// Index has no Header if nothing of the segment could be read.
	*segment.Index
	// Sequence is the segment's place in the queue. Unlike its ID, it is new after a replay.
	Sequence uint64
	// Replayed is set for a segment that came back from quarantine.
	Replayed bool
	// Rename maps stored columns to the table's, or to "" to leave one out. An operator sets it on replay.
	Rename map[string]string

	queue   *Queue
	segment *segmentDir
	log     *logReader
}

// Take returns the oldest segment, sealing it if it is open and setting any damage aside. It
// returns nil if there is none.
func (q *Queue) Take() (*Head, error) {
	q.mu.Lock()
	if len(q.segments) == 0 {
		q.mu.Unlock()
		return nil, nil
	}
	seg := q.segments[0]
	open, reason := seg.state.SealedBy == "" && !seg.unread, cmp.Or(seg.dueBecause, sealedByInterval)
	q.mu.Unlock()
	if open {
		q.writing.Lock()
		if q.open != nil && q.open.segmentDir == seg {
			q.sealOpen(reason)
		}
		q.writing.Unlock()
	}

	// From here on the state and the marker are the Head's alone.
	seg.changing.Lock()
	seg.taken.Store(true)
	seg.changing.Unlock()
	if seg.unread {
		if err := q.retryUnread(seg); err != nil {
			return nil, err
		}
	}

	h := &Head{Sequence: seg.sequence, queue: q, segment: seg}
	if seg.state.finished() {
		return nil, h.finish()
	}
	note, _, err := readNote(seg.disk, seg.dir)
	if err != nil {
		return nil, err
	}
	if note != nil {
		h.Rename, h.Replayed = note.Rename, true
	}
	if h.log, h.Index, err = seg.scan(seg.state); err != nil {
		return nil, err
	}
	if err := errors.Join(h.forgetLost(), h.quarantineDamage()); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

// Close releases the file. The segment stays in its queue unless it is Done.
func (h *Head) Close() { h.log.close() }

// Progress returns what is left to deliver.
func (h *Head) Progress() Progress { return h.segment.state.Progress }

// Done reports whether no batch is left.
func (h *Head) Done() bool { return h.segment.state.finished() }

// Awaited reports whether a batch's caller still waits for the server's answer.
func (h *Head) Awaited(number int) bool {
	h.queue.mu.Lock()
	defer h.queue.mu.Unlock()
	return h.segment.waiters[number] != nil
}

func (h *Head) update(change func(*state)) {
	h.queue.mu.Lock()
	defer h.queue.mu.Unlock()
	change(&h.segment.state)
}

// persist makes the state in memory the state on disk. If it fails, the disk may still show a piece
// as in flight that has left, and after a restart the shipper asks ClickHouse again whether it
// landed. Nothing is sent until the disk has caught up.
func (h *Head) persist() error {
	_ = h.saveKeys() // the marker then says that they are unsaved
	if err := h.queue.store.withReserve(h.segment.markDurably); err != nil {
		return err
	}
	h.listEntries()
	return nil
}

func (h *Head) saveKeys() error {
	if !h.segment.state.unsavedKeys {
		return nil
	}
	err := h.queue.store.withReserve(h.queue.store.saveKeys)
	h.update(func(s *state) { s.unsavedKeys = err != nil })
	return err
}

// listEntries shows the segment's new quarantine entries, once its marker on disk has moved past
// them. If shown sooner, one could be replayed and after a restart also be found in the queue.
func (h *Head) listEntries() {
	for _, e := range h.segment.unlisted {
		h.queue.store.list(e, true)
	}
	h.segment.unlisted = nil
}

// MarkSending records, durably, that a piece is about to be sent. From here on a crash leaves it in doubt.
func (h *Head) MarkSending(flight Flight) error {
	next := h.segment.state
	next.Flight = &flight
	if _, ok := parseMarker(next.marker()); !ok {
		return fmt.Errorf("bug: %q would not read back as a marker", next.marker())
	}
	before := h.segment.state.Flight
	h.update(func(s *state) { s.Flight = &flight })
	err := h.persist()
	if err != nil {
		h.update(func(s *state) { s.Flight = before })
	}
	return err
}

// MarkUnsent records that the piece in flight has not landed.
func (h *Head) MarkUnsent() error {
	h.update(func(s *state) { s.Flight = nil })
	return h.persist()
}

// ConfirmPart records that the server stored only the batches before the number landed, and perhaps
// a part of the next. It would drop a resend under that token, so what is left gets new tokens.
func (h *Head) ConfirmPart(landed int) error {
	h.update(func(s *state) { s.Round++ })
	return h.Confirm(landed, 0)
}

// Confirm records that ClickHouse has the batches before the number to. Even after an error they
// are not sent again.
func (h *Head) Confirm(to int, written int64) error {
	q := h.queue
	piece := h.Piece(h.segment.state.From, to)
	totals, err := piece.Totals()
	if err != nil {
		return err
	}
	if h.Replayed {
		if err := h.setKeys(piece, keyStored); err != nil {
			return err
		}
	}
	q.mu.Lock()
	q.totals.DeliveredRows += totals.Rows
	q.totals.DeliveredBytes += totals.Size
	q.mu.Unlock()
	defer q.answer(h.segment, to, outcome{written: written})

	whole := piece.From == 0 && to == h.segment.state.End && h.Header != nil
	retain := q.store.options.Retain > 0 && totals.Batches > 0
	// The directory of a segment that the journal holds has to stay where it is.
	move := retain && whole && !q.store.journal.holds(h.segment)
	if retain && !move {
		h.retainCopy(piece, whole)
	}
	return h.advance(to, totals, move)
}

// Reject takes the batches before the number to out of the queue, since the server refuses
// them. A single batch that nobody has had an ack for is discarded, and its caller gets the
// rejection. Anything else goes to quarantine, where a piece in flight is noted as perhaps landed.
func (h *Head) Reject(to int, rejection Rejection) (quarantined bool, err error) {
	q, before := h.queue, h.segment.state
	piece := h.Piece(before.From, to)
	totals, err := piece.Totals()
	if err != nil {
		return false, err
	}
	if w := h.takeUnackedWaiter(piece); w != nil {
		defer func() { w.done <- outcome{rejection: &rejection} }()
		return false, h.advance(to, totals, false)
	}
	// After a lost marker both a segment and its replay can hold the piece, and the first has made the entry.
	if !q.store.quarantine.has(piece.Name()) {
		// A crash after this finds the entry at start-up, and takes the piece out of the segment then.
		e, err := q.store.quarantinePiece(q.table, piece, before, rejection)
		if err != nil {
			return false, fmt.Errorf("moving rows to quarantine: %w", err)
		}
		h.segment.unlisted = append(h.segment.unlisted, e)
	}
	rejection.Quarantined = true
	defer q.answer(h.segment, to, outcome{rejection: &rejection})
	return true, errors.Join(h.setKeys(piece, keyQuarantined), h.advance(to, totals, false))
}

// takeUnackedWaiter returns the waiter of a piece of one batch that nobody has had an ack for, and
// frees its key in the same step, so that no repeat can get one afterwards.
func (h *Head) takeUnackedWaiter(piece segment.Piece) *waiter {
	q, seg := h.queue, h.segment
	q.mu.Lock()
	defer q.mu.Unlock()
	w := seg.waiters[piece.From]
	if w == nil || w.repeated || piece.To != piece.From+1 || seg.state.Flight != nil {
		return nil
	}
	q.removeWaiter(w)
	if w.key != (segment.Key{}) {
		q.store.keys.set(w.key, keyFree)
		seg.state.unsavedKeys = true
	}
	return w
}

func (h *Head) setKeys(piece segment.Piece, keyState int) error {
	keyed, err := h.queue.setKeys(piece, keyState)
	h.update(func(s *state) { s.unsavedKeys = s.unsavedKeys || keyed })
	return err
}

func (h *Head) advance(to int, gone segment.Totals, retain bool) error {
	before := h.segment.state
	h.update(func(s *state) {
		s.From, s.Flight = to, nil
		s.remove(gone.Rows, gone.Uncounted)
	})
	if !h.Done() {
		return h.persist()
	}
	if retain && h.retain(before) {
		return nil
	}
	return h.finish()
}

// retain moves a whole confirmed segment out of the queue. A crash before the move leaves it in flight.
func (h *Head) retain(before state) bool {
	s, seg := h.queue.store, h.segment
	if before.unsavedKeys && s.saveKeys() != nil || !s.retainWhole(h.queue.table, seg, before) {
		return false
	}
	h.leaveQueue()
	return true
}

// finish removes a segment that has no batch left.
func (h *Head) finish() error {
	s, seg := h.queue.store, h.segment
	// The log and the journal are the keys' only copies until they are saved. If even the reserve
	// has no room for them, the log is removed first, since that makes room.
	unsaved := h.saveKeys()
	if unsaved != nil && !isDiskFull(unsaved) {
		// The segment stays, finished, and the next Take or start-up tries again.
		return errors.Join(fmt.Errorf("saving keys: %w", unsaved), h.persist())
	}
	if err := seg.discard(); err != nil {
		return err
	}
	if unsaved != nil {
		s.saveOwedKeys()
	}
	h.leaveQueue()
	return nil
}

func (h *Head) leaveQueue() {
	q, seg := h.queue, h.segment
	h.listEntries()
	q.store.space.free(&q.quota, quotaCost(seg.state.size))
	q.store.dropReserveIfEmpty()
	q.mu.Lock()
	q.segments[0] = nil
	q.segments = q.segments[1:]
	q.mu.Unlock()
	close(seg.gone)
}

// Age returns the time since the segment's first batch.
func (h *Head) Age() time.Duration { return time.Since(h.segment.created) }
