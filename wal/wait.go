package wal

import (
	"context"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Rejection is the server's refusal of a batch, or ours in its place.
type Rejection struct {
	// Code and Message are kept with the rows in quarantine. This package does not interpret them.
	Code    int
	Message string
	// Cause is the error behind the refusal: whatever was given to Head.Reject, or else ErrDamaged
	// or ErrOriginalQuarantined.
	Cause error
	// Status is passed on from Head.Reject as it was given.
	//
	// Deprecated: Find the HTTP status from Cause.
	Status int
	// Quarantined means that the rows were kept. Otherwise nothing of them remains, their key included.
	Quarantined bool
}

func (r *Rejection) Error() string { return r.Message }

// Unwrap returns the Cause.
func (r *Rejection) Unwrap() error { return r.Cause }

func ownRejection(cause error) *Rejection {
	return &Rejection{Message: cause.Error(), Cause: cause, Quarantined: true}
}

// waiter is a caller whose batch is stored but who has had no ack. All but done is guarded by the
// queue's mutex.
type waiter struct {
	segment *segmentDir
	number  int
	// key is scoped, or zero.
	key segment.Key
	// repeated means that another caller has had an ack for this batch.
	repeated bool
	done     chan outcome
}

// outcome is the server's answer to a batch.
type outcome struct {
	written   int64
	rejection *Rejection
}

func (q *Queue) addWaiter(w *waiter, seg *segmentDir, number int, key segment.Key) {
	w.segment, w.number = seg, number
	if seg.waiters == nil {
		seg.waiters = map[int]*waiter{}
	}
	seg.waiters[number] = w
	if key != (segment.Key{}) {
		w.key = q.scoped(key)
		q.awaited[w.key] = w
	}
	if seg.dueBecause == "" {
		seg.dueBecause = sealedByWaiter
		signal(q.wake)
	}
}

// removeWaiter reports whether the waiter was still there. Whoever removes another caller's waiter
// must send it an outcome.
func (q *Queue) removeWaiter(w *waiter) bool {
	if w.segment.waiters[w.number] != w {
		return false
	}
	delete(w.segment.waiters, w.number)
	// After damage, a resend may have taken the key.
	if q.awaited[w.key] == w {
		delete(q.awaited, w.key)
	}
	return true
}

// answer gives an outcome to those who wait for the batches before the number to.
func (q *Queue) answer(seg *segmentDir, to int, result outcome) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for number, w := range seg.waiters {
		if number < to {
			q.removeWaiter(w)
			w.done <- result
		}
	}
}

// stopWaiting returns a channel that closes when a caller in that mode should get a plain ack.
func (q *Queue) stopWaiting(mode Mode) <-chan struct{} {
	if mode == Answered {
		return q.whenHalted()
	}
	return nil
}

func (q *Queue) await(ctx context.Context, w *waiter, receipt Receipt, mode Mode) (Receipt, error) {
	select {
	case result := <-w.done:
		return result.of(receipt)
	case <-ctx.Done():
	case <-q.stopWaiting(mode):
	}
	q.mu.Lock()
	acked := q.removeWaiter(w)
	q.mu.Unlock()
	if acked {
		return receipt, nil
	}
	return (<-w.done).of(receipt)
}

func (o outcome) of(receipt Receipt) (Receipt, error) {
	if o.rejection != nil {
		return receipt, o.rejection
	}
	receipt.Delivered, receipt.Written = true, o.written
	return receipt, nil
}

// awaitOriginal waits for the batch that first had a key, by waiting for all that is queued now. It
// returns ErrDamaged if that batch has been lost meanwhile.
func (q *Queue) awaitOriginal(ctx context.Context, key segment.Key, original keyValue, mode Mode) (Receipt, error) {
	receipt := Receipt{Duplicate: true}
	if mode == Durable {
		return receipt, nil
	}
	left := true
	if gone := q.makeDue(sealedByWaiter); gone != nil {
		select {
		case <-gone:
		case <-ctx.Done():
			left = false
		case <-q.stopWaiting(mode):
			left = false
		}
	}
	switch value, known := q.store.keyOf(key); {
	case known && (value.state() == keyFree || value.freed() != original.freed()):
		return receipt, ErrDamaged
	case left && value.state() == keyQuarantined:
		return receipt, ownRejection(ErrOriginalQuarantined)
	default:
		// A key that has left the window meanwhile says nothing about its batch.
		receipt.Delivered = left && known
		return receipt, nil
	}
}
