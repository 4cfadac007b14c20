package ingest

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// memoryStep is the unit in which a request reserves memory. Most take one.
	memoryStep = 32 << 10
	// memoryTimeout is how long a request waits for memory. It waits because many clients do not
	// retry a refusal.
	memoryTimeout = 2 * time.Second
)

// budget is the memory of limits.max_in_flight.
type budget struct {
	capacity int64
	free     *semaphore.Weighted
}

func newBudget(capacity int64) *budget {
	return &budget{capacity: capacity, free: semaphore.NewWeighted(capacity)}
}

// share is one request's part of the budget. All memory is reserved through one.
type share struct {
	budget *budget
	// ctx is the request's. It is kept here because memory is reserved inside Read and Write.
	ctx      context.Context
	reserved int64
}

// cover grows the share to at least need bytes, waiting for other requests if it must.
func (s *share) cover(need int64) error {
	if need < s.reserved {
		return nil
	}
	capacity := s.budget.capacity
	if need > capacity {
		return TooLarge.Errorf("The request needs more memory than the %d bytes of limits.max_in_flight", capacity)
	}
	more := min((need/memoryStep+1)*memoryStep, capacity) - s.reserved
	if !s.budget.free.TryAcquire(more) {
		ctx, cancel := context.WithTimeout(s.ctx, memoryTimeout)
		defer cancel()
		if s.budget.free.Acquire(ctx, more) != nil {
			return Busy.Errorf("Other requests hold all the memory that limits.max_in_flight allows")
		}
	}
	s.reserved += more
	return nil
}

// shrink gives back all but keep bytes.
func (s *share) shrink(keep int64) {
	if s.reserved > keep {
		s.budget.free.Release(s.reserved - keep)
		s.reserved = keep
	}
}
