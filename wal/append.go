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
	// Answered then waits for the server's answer, until the context ends or shipping stalls or is paused.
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

// batchOverhead is what a batch is assumed to add to a record, beyond its data, until it is written.
const batchOverhead = 96

// Append stores a batch. A nil error means that the batch is on disk, however the context ended.
// An error that is a *Rejection came after it was stored. The caller still releases the batch.
func (q *Queue) Append(ctx context.Context, layout *segment.Layout, b *segment.Batch, mode Mode) (Receipt, error) {
	b.Finish()
	q, err := q.pin()
	if err != nil {
		return Receipt{}, err
	}
	defer q.unpin()

	p := q.store.newPending()
	defer q.store.releasePending(p)
	p.layout, p.batch = layout, b
	if mode != Durable {
		p.waiter = &waiter{done: make(chan outcome, 1)}
	}
	duplicate, err := q.storeOnce(ctx, p)
	switch {
	case err != nil:
		return Receipt{}, err
	case duplicate:
		return q.awaitOriginal(ctx, q.scoped(b.Key), mode)
	case mode == Durable:
		return p.receipt, nil
	}
	return q.await(ctx, p.waiter, p.receipt, mode)
}

// storeOnce commits the batch unless its key is taken or its stream has moved on.
func (q *Queue) storeOnce(ctx context.Context, p *pendingBatch) (duplicate bool, err error) {
	b := p.batch
	if (b.Key != segment.Key{} || b.Stream != segment.Key{}) && q.unread.Load() > 0 {
		return false, errors.New("a segment of the table cannot be read, so a repeat of its rows could not be recognised")
	}
	if b.Key != (segment.Key{}) {
		key := q.scoped(b.Key)
		defer q.lockKey(key)()
		if q.isRepeat(key) {
			return true, nil
		}
	}
	if b.Stream != (segment.Key{}) {
		defer q.lockKey(q.scoped(b.Stream))()
		if q.Position(b.Stream) != b.Position {
			return false, ErrPosition
		}
	}
	p.reserved = int64(b.Held() + batchOverhead)
	if err := q.takeQuota(ctx, p.reserved); err != nil {
		return false, err
	}
	q.commit(p)
	return false, p.err
}

// lockKey waits until no other batch with the key is being written. A repeat thus learns the
// outcome of the fsync, and takes the original's place if that failed.
func (q *Queue) lockKey(key segment.Key) (unlock func()) {
	mine := make(chan struct{})
	q.mu.Lock()
	for other := q.keyLocks[key]; other != nil; other = q.keyLocks[key] {
		q.mu.Unlock()
		<-other
		q.mu.Lock()
	}
	q.keyLocks[key] = mine
	q.mu.Unlock()
	return func() {
		q.mu.Lock()
		delete(q.keyLocks, key)
		q.mu.Unlock()
		close(mine)
	}
}

// isRepeat reports whether a scoped key is taken. The repeat is about to get an ack, so from now on
// the original may not be discarded, even if its own caller is told of a rejection.
func (q *Queue) isRepeat(key segment.Key) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w := q.awaited[key]; w != nil {
		w.repeated = true
	}
	value, _ := q.store.keys.get(key)
	return value != keyFree
}

// Holds reports whether a batch with this key has been stored.
func (q *Queue) Holds(key segment.Key) bool { return q.isRepeat(q.scoped(key)) }

// Position returns how many rows of a stream are stored.
func (q *Queue) Position(stream segment.Key) int64 {
	position, _ := q.store.streams.get(q.scoped(stream))
	return position
}
