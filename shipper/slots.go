package shipper

import (
	"context"
	"sync"
	"time"
)

// After an outage every table is due at once. So a worker needs a slot to talk to the server. One
// that takes long moves to a slot for slow tables, which frees its first: hung tables then hold up
// no other until there are more of them than all the slots.
const (
	quickSlots = 16
	slowSlots  = 48
	slowAfter  = 3 * time.Second
)

type slots struct{ quick, slow chan struct{} }

func newSlots() slots {
	return slots{quick: make(chan struct{}, quickSlots), slow: make(chan struct{}, slowSlots)}
}

// take waits for a slot, or for ctx to end. A table that is known to be slow never takes a quick one.
func (s slots) take(ctx context.Context, slow bool) (free func()) {
	held := s.quick
	if slow {
		held = s.slow
	}
	select {
	case held <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	if slow {
		return func() { <-s.slow }
	}

	done := make(chan struct{})
	var mover sync.WaitGroup
	mover.Go(func() {
		select {
		case <-time.After(slowAfter):
		case <-done:
			return
		}
		select {
		case s.slow <- struct{}{}:
			held = s.slow
			<-s.quick
		case <-done:
		}
	})
	return func() {
		close(done)
		mover.Wait()
		<-held
	}
}
