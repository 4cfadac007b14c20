package wal

import (
	"context"
	"errors"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Mode says how long Append waits.
type Mode uint8

const (
	// Durable waits for the fsync.
	Durable Mode = iota
	// Answered then waits for the server's answer, until the context ends or shipping halts.
	Answered
	// Delivered then waits for the server's answer until the context ends.
	Delivered
)

// Receipt says what became of a batch.
type Receipt struct {
	// Segment and Batch locate the batch. Segment is empty for a duplicate.
	Segment string
	Batch   int
	// Duplicate means that an earlier batch had the key, so this one was not stored.
	Duplicate bool
	// Delivered means that ClickHouse has confirmed the batch.
	Delivered bool
	// Written is the server's count of rows, if it confirmed a verbatim batch alone.
	Written int64
}

// batchOverhead covers a batch's share of a record until its true size is known.
const batchOverhead = 96

// Append stores a batch. A nil error means that the batch is on
// disk, however the context ended. A *Rejection is the server's. The caller still releases the batch.
func (q *Queue) Append(ctx context.Context, layout *segment.Layout, b *segment.Batch, mode Mode) (Receipt, error) {
	b.Finish()
	q, err := q.enter()
	if err != nil {
		return Receipt{}, err
	}
	defer q.leave()

	t := tickets.Get().(*ticket)
	defer t.release()
	t.layout, t.batch = layout, b
	if mode != Durable {
		t.waiter = &waiter{done: make(chan outcome, 1)}
	}
	duplicate, err := q.storeOnce(ctx, t)
	switch {
	case err != nil:
		return Receipt{}, err
	case duplicate:
		return q.awaitOriginal(ctx, q.scoped(b.Key), mode)
	case mode == Durable:
		return t.receipt, nil
	}
	return q.await(ctx, t.waiter, t.receipt, mode)
}

// storeOnce commits the ticket unless its key is taken or its stream has moved on.
func (q *Queue) storeOnce(ctx context.Context, t *ticket) (duplicate bool, err error) {
	b := t.batch
	if (b.Key != segment.Key{} || b.Stream != segment.Key{}) && q.unread.Load() > 0 {
		return false, errors.New("a segment of the table cannot be read, so a repeat of its rows could not be recognised")
	}
	if b.Key != (segment.Key{}) {
		key := q.scoped(b.Key)
		defer q.claim(key)()
		if q.repeat(key) {
			return true, nil
		}
	}
	if b.Stream != (segment.Key{}) {
		defer q.claim(q.scoped(b.Stream))()
		if q.Position(b.Stream) != b.Position {
			return false, ErrPosition
		}
	}
	t.reserved = int64(b.Held() + batchOverhead)
	if err := q.reserve(ctx, t.reserved); err != nil {
		return false, err
	}
	q.commit(t)
	return false, t.err
}

// claim waits until no other batch with the key is being written. A repeat thus learns the
// outcome of the fsync, and takes the original's place if that failed.
func (q *Queue) claim(key segment.Key) (release func()) {
	mine := make(chan struct{})
	q.mu.Lock()
	for other := q.claims[key]; other != nil; other = q.claims[key] {
		q.mu.Unlock()
		<-other
		q.mu.Lock()
	}
	q.claims[key] = mine
	q.mu.Unlock()
	return func() {
		q.mu.Lock()
		delete(q.claims, key)
		q.mu.Unlock()
		close(mine)
	}
}

// repeat reports whether a scoped key is taken. The repeat is about to get an ack, so from now on
// the original may not be discarded, even if its own caller is told of a rejection.
func (q *Queue) repeat(key segment.Key) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w := q.awaited[key]; w != nil {
		w.repeated = true
	}
	value, _ := q.store.keys.get(key)
	return value != keyRefused
}

// Holds reports whether a batch with this key has been stored.
func (q *Queue) Holds(key segment.Key) bool { return q.repeat(q.scoped(key)) }

// Position returns how many rows of a stream are stored.
func (q *Queue) Position(stream segment.Key) int64 {
	position, _ := q.store.streams.get(q.scoped(stream))
	return position
}
