package shipper

import (
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

const (
	// idleAfter is how long after its last rows left an empty queue still counts as flowing.
	idleAfter = 15 * time.Second
	// lateMargin is added to the time for which a segment may gather rows, to allow for its INSERT.
	lateMargin = 2 * time.Second
)

// progress is how a table's rows have been leaving, for its status.
type progress struct {
	mu sync.Mutex
	// tryingSince is when the worker began on the piece in hand. It is zero between attempts.
	tryingSince time.Time
	// failingSince is the first failure since a piece last left, which was at lastLeft.
	failingSince, lastLeft time.Time
	// behindSince is when the worker began on a backlog of rowsThen, with no failure since.
	behindSince time.Time
	rowsThen    int64
}

// observation is progress at one moment. A duration is 0 where it does not apply.
type observation struct {
	err                                  error
	unansweredFor, failingFor, behindFor time.Duration
	// shrunkBy is how many rows the backlog has lost within behindFor.
	shrunkBy   int64
	leftLately bool
}

// longestWait is the age beyond which pending rows are a backlog.
func (w *worker) longestWait() time.Duration {
	return w.interval.get() + longestStretch*w.config.Shipping.Interval.Std() + lateMargin
}

func isBehind(t report.Table, longestWait time.Duration) bool {
	return t.OldestSeconds > longestWait.Seconds()
}

func (p *progress) begin(t report.Table, longestWait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tryingSince = time.Now(); !isBehind(t, longestWait) {
		p.behindSince = time.Time{}
	} else if p.behindSince.IsZero() {
		p.behindSince, p.rowsThen = p.tryingSince, t.PendingRows
	}
}

func (p *progress) pieceLeft() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastLeft, p.failingSince = time.Now(), time.Time{}
	if !p.tryingSince.IsZero() {
		p.tryingSince = p.lastLeft
	}
}

// end takes whether the attempt failed although a server was up, and whether the next follows at once.
func (p *progress) end(failed, goesOn bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !failed {
		p.failingSince = time.Time{}
	} else if p.failingSince.IsZero() {
		p.failingSince = p.tryingSince
	}
	if p.tryingSince = (time.Time{}); !goesOn {
		p.behindSince = time.Time{}
	}
}

func (p *progress) observe(err error, t report.Table, longestWait time.Duration) observation {
	p.mu.Lock()
	defer p.mu.Unlock()
	since := func(then time.Time) time.Duration {
		if then.IsZero() {
			return 0
		}
		return time.Since(then)
	}
	seen := observation{err: err, unansweredFor: since(p.tryingSince), failingFor: since(p.failingSince), leftLately: time.Since(p.lastLeft) < idleAfter}
	if isBehind(t, longestWait) && !p.behindSince.IsZero() {
		seen.behindFor, seen.shrunkBy = max(since(p.behindSince), 1), p.rowsThen-t.PendingRows
	}
	return seen
}

func deliveryOf(t report.Table, seen observation, reachable bool) report.Delivery {
	switch {
	case t.PendingSegments == 0 && !seen.leftLately:
		return report.Delivery{Activity: report.Idle}
	case t.PendingSegments > 0 && (t.Paused || !reachable || seen.err != nil || seen.unansweredFor >= unansweredAfter):
		return report.Delivery{Activity: report.Held}
	case seen.behindFor == 0:
		return report.Delivery{Activity: report.Flowing}
	case seen.shrunkBy <= 0:
		return report.Delivery{Activity: report.CatchingUp}
	}
	return report.Delivery{Activity: report.CatchingUp, CatchUpSeconds: seen.behindFor.Seconds() * float64(t.PendingRows) / float64(seen.shrunkBy)}
}
