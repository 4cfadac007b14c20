package shipper

import (
	"context"
	"sync"
	"time"
)

// Many busy tables would each send a small INSERT every interval, and an INSERT costs the server
// as much as thousands of rows. So segments that are due only by their age take turns, one at a
// time, and go on gathering rows while they wait. The slower the server, the larger they get.
const (
	// turnLength ends the turn of an INSERT that hangs, so that the next table waits no longer than this.
	turnLength = 100 * time.Millisecond
	// longestStretch is the number of intervals after which a segment ships without a turn.
	longestStretch = 5
)

// awaitTurn returns when the oldest segment should ship, with the function that ends its turn.
func (w *worker) awaitTurn(ctx context.Context) (end func()) {
	for ctx.Err() == nil {
		left, _ := w.queue.Due(w.interval.get() + (longestStretch-1)*w.config.Shipping.Interval.Std())
		if left == 0 {
			break
		}
		select {
		case w.turn <- struct{}{}:
			release := sync.OnceFunc(func() { <-w.turn })
			timer := time.AfterFunc(turnLength, release)
			return func() {
				timer.Stop()
				release()
			}
		case <-time.After(left):
		case <-w.queue.Wake():
		case <-ctx.Done():
		}
	}
	return func() {}
}
