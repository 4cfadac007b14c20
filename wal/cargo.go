package wal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/failpoint"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Cargo is a queue's oldest segment, sealed, verified and open for reading. It is delivered in
// pieces, from its front; usually one piece is all of it.
type Cargo struct {
	// Index has no Header if nothing of the segment could be read.
	*segment.Index
	// Sequence is the segment's place in the queue. Unlike its ID, it is new after a replay.
	Sequence uint64
	// Replayed is set for a segment that came back from quarantine.
	Replayed bool
	// Rename maps stored columns to the table's, or to "" to leave one out. An operator sets it on replay.
	Rename map[string]string

	queue   *Queue
	segment *stored
	log     *logReader
}

// Take returns the oldest segment, sealing it if it is open and setting any damage aside. It
// returns nil if there is none.
func (q *Queue) Take() (*Cargo, error) {
	q.mu.Lock()
	if len(q.segments) == 0 {
		q.mu.Unlock()
		return nil, nil
	}
	seg := q.segments[0]
	open, reason := seg.state.SealedBy == "" && !seg.unread, cmp.Or(seg.urgent, sealedByInterval)
	q.mu.Unlock()
	if open {
		q.writing.Lock()
		if q.open != nil && q.open.stored == seg {
			q.sealOpen(reason)
		}
		q.writing.Unlock()
	}

	if seg.unread {
		if err := q.retryUnread(seg); err != nil {
			return nil, err
		}
	}

	c := &Cargo{Sequence: seg.sequence, queue: q, segment: seg}
	if seg.state.finished() {
		return nil, c.finish()
	}
	note, err := readNote(seg.dir)
	if err != nil {
		return nil, err
	}
	if note != nil {
		c.Rename, c.Replayed = note.Rename, true
	}
	if c.log, c.Index, err = seg.scan(seg.state); err != nil {
		return nil, err
	}
	if err := c.keepDamage(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close releases the file. The segment stays in its queue unless it is Done.
func (c *Cargo) Close() { c.log.close() }

// Progress returns what is left to deliver.
func (c *Cargo) Progress() Progress { return c.segment.state.Progress }

// Done reports whether no batch is left.
func (c *Cargo) Done() bool { return c.segment.state.finished() }

// Awaited reports whether a batch's caller still waits for the server's answer.
func (c *Cargo) Awaited(number int) bool {
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	return c.segment.waiters[number] != nil
}

func (c *Cargo) update(change func(*state)) {
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	change(&c.segment.state)
}

// persist makes the state in memory the state on disk. Memory may run ahead of the disk, since
// a restart then only repeats a question; but nothing is sent before the disk has caught up.
func (c *Cargo) persist() error {
	seg := c.segment
	if s := c.queue.store; seg.state.unsavedKeys && s.withReserve(s.saveKeys) == nil {
		c.update(func(s *state) { s.unsavedKeys = false })
	}
	if err := seg.mark(seg.state); err != nil {
		return err
	}
	if err := syncPath(failpoint.SyncMarker, seg.dir); err != nil {
		return err
	}
	c.list()
	return nil
}

// list shows the entries that the disk now agrees have left the segment. Sooner, an operator
// could replay one that a restart would then also find in the queue.
func (c *Cargo) list() {
	for _, e := range c.segment.unlisted {
		c.queue.store.list(e, true)
	}
	c.segment.unlisted = nil
}

// Depart records, durably, that a piece is about to be sent. From here on a crash leaves it in doubt.
func (c *Cargo) Depart(flight Flight) error {
	before := c.segment.state.Flight
	c.update(func(s *state) { s.Flight = &flight })
	err := c.persist()
	if err != nil {
		c.update(func(s *state) { s.Flight = before })
	}
	return err
}

// Return records that the piece in flight has not landed.
func (c *Cargo) Return() error {
	c.update(func(s *state) { s.Flight = nil })
	return c.persist()
}

// Spend records that the token in flight was spent on the batches before landed, and perhaps on a
// part of the next. What is left gets new tokens.
func (c *Cargo) Spend(landed int) error {
	c.update(func(s *state) { s.Round++ })
	return c.Confirm(landed, 0)
}

// Confirm records that ClickHouse has the batches before the number to. Even after an error they
// are not sent again.
func (c *Cargo) Confirm(to int, written int64) error {
	q := c.queue
	piece := c.Piece(c.segment.state.From, to)
	totals, err := piece.Totals()
	if err != nil {
		return err
	}
	if c.Replayed {
		if err := c.setKeys(piece, keyStored); err != nil {
			return err
		}
	}
	q.mu.Lock()
	q.totals.DeliveredRows += totals.Rows
	q.totals.DeliveredBytes += totals.Size
	q.mu.Unlock()
	defer q.answer(c.segment, to, outcome{written: written})

	whole := piece.From == 0 && to == c.segment.state.End && c.Header != nil
	retain := q.store.options.Retain > 0 && totals.Batches > 0
	if retain && !whole {
		q.store.retainCopy(q, piece, c.segment.state.Round, c.Rename)
	}
	return c.advance(to, totals.Rows, retain && whole)
}

// Reject takes the batches before the number to out of the queue, since the server will not have
// them. They go to quarantine, and it reports true, unless the only one who could miss them is a
// caller who gets the rejection in place of an ack. A piece in flight is noted as perhaps landed.
func (c *Cargo) Reject(to int, rejection Rejection) (quarantined bool, err error) {
	q, before := c.queue, c.segment.state
	piece := c.Piece(before.From, to)
	totals, err := piece.Totals()
	if err != nil {
		return false, err
	}
	if w := c.claimUnacked(piece); w != nil {
		defer func() { w.done <- outcome{rejection: &rejection} }()
		return false, c.advance(to, totals.Rows, false)
	}
	// A crash after this finds the entry at start-up, and takes the piece out of the segment then.
	e, err := q.store.quarantinePiece(piece, before, rejection)
	if err != nil {
		return false, fmt.Errorf("moving rows to quarantine: %w", err)
	}
	c.segment.unlisted = append(c.segment.unlisted, e)
	rejection.Quarantined = true
	defer q.answer(c.segment, to, outcome{rejection: &rejection})
	return true, errors.Join(c.setKeys(piece, keyQuarantined), c.advance(to, totals.Rows, false))
}

// claimUnacked returns the waiter of a piece of one batch that nobody has had an ack for, and
// frees its key in the same step, so that no repeat can get one afterwards.
func (c *Cargo) claimUnacked(piece segment.Piece) *waiter {
	q, seg := c.queue, c.segment
	q.mu.Lock()
	defer q.mu.Unlock()
	w := seg.waiters[piece.From]
	if w == nil || w.repeated || piece.To != piece.From+1 || seg.state.Flight != nil {
		return nil
	}
	q.delist(w)
	if w.key != (segment.Key{}) {
		q.store.keys.set(w.key, keyRefused)
		seg.state.unsavedKeys = true
	}
	return w
}

func (c *Cargo) setKeys(piece segment.Piece, value int64) error {
	return piece.Each(func(_ int, b segment.Meta, _ io.Reader) error {
		if b.Key != (segment.Key{}) {
			c.queue.store.keys.set(c.queue.scoped(b.Key), value)
			c.update(func(s *state) { s.unsavedKeys = true })
		}
		return nil
	})
}

func (c *Cargo) advance(to int, rows int64, retain bool) error {
	before := c.segment.state
	c.update(func(s *state) { s.From, s.rows, s.Flight = to, max(0, s.rows-rows), nil })
	if !c.Done() {
		return c.persist()
	}
	if retain && c.retain(before) {
		return nil
	}
	return c.finish()
}

// retain moves a whole confirmed segment out of the queue. A crash before the move leaves it in flight.
func (c *Cargo) retain(before state) bool {
	s, seg := c.queue.store, c.segment
	if before.unsavedKeys && s.saveKeys() != nil || !s.retainWhole(c.queue.table, seg, before) {
		return false
	}
	c.leaveQueue()
	return true
}

// finish removes a segment that has no batch left.
func (c *Cargo) finish() error {
	s, seg := c.queue.store, c.segment
	// The log is the keys' only copy until they are saved. If even the reserve has no room for
	// them it must go first all the same, since that is what makes room.
	unsaved := seg.state.unsavedKeys && s.withReserve(s.saveKeys) != nil
	// The marker only tells start-up that the missing log is no damage.
	if err := seg.mark(seg.state); err != nil {
		s.log.Debug().Err(err).Str("segment", seg.dir).Msg("could not mark a segment as delivered before removing it")
	}
	if err := removeSegment(seg.dir); err != nil {
		return err
	}
	if unsaved {
		if err := s.saveKeys(); err != nil {
			s.log.Warn().Err(err).Msg("idempotency keys are held in memory only until the disk has room")
		}
	}
	c.leaveQueue()
	return nil
}

func (c *Cargo) leaveQueue() {
	q, seg := c.queue, c.segment
	c.list()
	q.store.space.free(&q.share, charge(seg.state.size))
	q.store.dropReserveIfEmpty()
	q.mu.Lock()
	q.segments[0] = nil
	q.segments = q.segments[1:]
	q.mu.Unlock()
	close(seg.gone)
}

// Age returns the time since the segment's first batch.
func (c *Cargo) Age() time.Duration { return time.Since(c.segment.created) }
