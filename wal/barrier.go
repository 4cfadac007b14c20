package wal

import (
	"context"
	"errors"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// ErrPaused ends the wait at a Barrier whose table an operator has paused.
var ErrPaused = errors.New("shipping is paused")

// Barrier stands behind the batches that a queue held at one moment.
type Barrier struct {
	queue *Queue
	last  *segmentDir
}

// Barriers returns one for each queue that is not empty. Taking them hurries nothing.
func (s *Store) Barriers() (barriers []Barrier) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		if b, ok := q.barrier(); ok {
			barriers = append(barriers, b)
		}
	}
	return barriers
}

// Barrier returns that of one table, and reports false if nothing is queued for it.
func (s *Store) Barrier(table segment.Table) (Barrier, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if q := s.queues[table]; q != nil {
		return q.barrier()
	}
	return Barrier{}, false
}

func (q *Queue) barrier() (Barrier, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.segments) == 0 {
		return Barrier{}, false
	}
	return Barrier{q, q.segments[len(q.segments)-1]}, true
}

// Table returns the table whose batches the barrier stands behind.
func (b Barrier) Table() segment.Table { return b.queue.table }

// Hurry makes the batches due. It does not seal their segment, which goes on gathering batches
// while an earlier one is delivered, so that the barriers of that time share one INSERT.
func (b Barrier) Hurry() {
	q := b.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if b.last.dueBecause == "" && !q.paused {
		b.last.dueBecause = sealedByBarrier
		signal(q.wake)
	}
}

// Retry has a queue that is waiting out an error tried again now. It counts as stuck no longer, unless that fails too.
func (b Barrier) Retry() {
	q := b.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stalled || q.barriers.stuck != nil {
		q.barriers.setStuck(nil)
		signal(q.barriers.retry)
	}
}

// Wait returns nil once the batches have left the queue. It gives up with ErrPaused, with what
// the queue is stuck on, or with the context's error.
func (b Barrier) Wait(ctx context.Context) error {
	for q := b.queue; ; {
		q.mu.Lock()
		left, paused, stuck, changed := b.hasLeft(), q.paused, q.barriers.stuck, q.barriers.changed
		q.mu.Unlock()
		switch {
		case left:
			return nil
		case paused:
			return ErrPaused
		case stuck != nil:
			return stuck
		case ctx.Err() != nil:
			return ctx.Err()
		}
		select {
		case <-b.last.gone:
			return nil
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// GiveUp marks the queue as stuck if the batches are still in it, which spares the next barrier
// the same wait. The shipper's next success ends that.
func (b Barrier) GiveUp(cause error) {
	q := b.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if !b.hasLeft() && q.barriers.stuck == nil {
		q.barriers.setStuck(cause)
	}
}

func (b Barrier) hasLeft() bool {
	return len(b.queue.segments) == 0 || b.queue.segments[0].sequence > b.last.sequence
}

// SetStuck says why the queue's batches cannot be expected to leave soon, or with nil that they can.
func (q *Queue) SetStuck(cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// A failure says nothing if a retry has been asked for since its attempt began.
	if cause != nil && len(q.barriers.retry) == 0 || cause == nil && q.barriers.stuck != nil {
		q.barriers.setStuck(cause)
	}
}

// Retries signals one receiver that Barrier.Retry was called. It must be emptied before each attempt.
func (q *Queue) Retries() <-chan struct{} { return q.barriers.retry }

// barrierState is what a queue keeps for its barriers, under its mutex.
type barrierState struct {
	stuck error
	// changed is closed and replaced when stuck changes, or the queue is paused.
	changed chan struct{}
	retry   chan struct{}
}

func newBarrierState() barrierState {
	return barrierState{changed: make(chan struct{}), retry: make(chan struct{}, 1)}
}

func (s *barrierState) setStuck(cause error) {
	s.stuck = cause
	s.announce()
}

func (s *barrierState) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}
