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
	for {
		original, err := q.storeOnce(ctx, p)
		if err == nil && mode != Durable && b.OnStored != nil {
			b.OnStored()
		}
		switch {
		case err != nil:
			return Receipt{}, err
		case original.state() == keyFree && mode == Durable:
			return p.receipt, nil
		case original.state() == keyFree:
			return q.await(ctx, p.waiter, p.receipt, mode)
		}
		// If the original turns out to be damaged while this repeat waits, the repeat takes its place.
		if receipt, err := q.awaitOriginal(ctx, q.scoped(b.Key), original, mode); !errors.Is(err, ErrDamaged) {
			return receipt, err
		} else if b.Held() == 0 && b.Size > 0 {
			return Receipt{}, errors.New("the first request with this key was damaged; send this one again")
		}
	}
}

// storeOnce commits the batch unless its stream has moved on or its key is taken. In the last case
// it returns the key's value.
func (q *Queue) storeOnce(ctx context.Context, p *pendingBatch) (original keyValue, err error) {
	b := p.batch
	if (b.Key != segment.Key{} || b.Stream != segment.Key{}) && q.unread.Load() > 0 {
		return 0, errors.New("a segment of the table cannot be read, so a repeat of its rows could not be recognised")
	}
	if b.Key != (segment.Key{}) {
		key := q.scoped(b.Key)
		defer q.lockKey(key)()
		if original, err := q.findOriginal(key); err != nil || original.state() != keyFree {
			return original, err
		}
	}
	if b.Stream != (segment.Key{}) {
		stream := q.scoped(b.Stream)
		defer q.lockKey(stream)()
		if start, _ := q.store.streams.missing(stream, b.Position); start != b.Position {
			return 0, ErrPosition
		}
	}
	p.reserved = int64(b.Held() + batchOverhead)
	if err := q.takeQuota(ctx, p.reserved); err != nil {
		return 0, err
	}
	q.commit(p)
	return 0, p.err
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

// findOriginal returns the value of a scoped key, whose state is keyFree unless an intact batch has
// it. If one has, a repeat is about to get an ack, so from now on the original may not be
// discarded, even if its own caller is told of a rejection.
func (q *Queue) findOriginal(key segment.Key) (keyValue, error) {
	value, _ := q.store.keyOf(key)
	if value.state() == keyFree {
		return value, nil
	}
	if err := q.verifyKey(value); err != nil {
		return 0, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if w := q.awaited[key]; w != nil {
		w.repeated = true
	}
	value, _ = q.store.keyOf(key)
	return value, nil
}

// Holds reports whether a batch with this key has been stored. It is false if the disk cannot show that.
func (q *Queue) Holds(key segment.Key) bool {
	value, _ := q.findOriginal(q.scoped(key)) // Append reports the error
	return value.state() != keyFree
}
