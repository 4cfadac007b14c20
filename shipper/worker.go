package shipper

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/wal"
)

const firstBackoff = 100 * time.Millisecond

// worker ships one queue.
type worker struct {
	*Shipper
	queue *wal.Queue
	log   zerolog.Logger
	retry chan struct{}
	// busy is held while a Cargo is out.
	busy chan struct{}
	// started belongs to Shipper.Run.
	started bool
	trouble trouble

	// The rest belongs to the holder of busy.
	backoff     *backoff.ExponentialBackOff
	trip        trip
	lastShipped time.Time
	// troubled is set from an error until the next success.
	troubled bool
	// untyped is set once a server has refused the typed format despite listing it.
	untyped bool
	// direct is set once the server has refused us input().
	direct bool
	// altered is when we last tried to turn deduplication on.
	altered time.Time
}

func newWorker(s *Shipper, q *wal.Queue) *worker {
	w := &worker{
		Shipper: s, queue: q, log: s.log.With().Stringer("table", q.Table()).Logger(),
		retry: make(chan struct{}, 1), busy: make(chan struct{}, 1), backoff: backoff.NewExponentialBackOff(),
	}
	w.backoff.MaxInterval = s.config.Shipping.MaxBackoff.Std()
	w.backoff.InitialInterval = min(firstBackoff, w.backoff.MaxInterval)
	w.backoff.Reset()
	return w
}

func (w *worker) retryNow() {
	select {
	case w.retry <- struct{}{}:
	default:
	}
}

// outage is the error of a worker that has no endpoint to send to.
type outage struct{ error }

// pause is the error of a worker that has done nothing wrong, but must let time pass.
type pause struct {
	reason string
	length time.Duration
}

func (p pause) Error() string { return p.reason }

// run adds the timing to deliver. An idle worker has no timer.
func (w *worker) run(ctx context.Context) {
	for ctx.Err() == nil && !w.queue.Retired() {
		wait, pending := w.queue.Due(w.config.Shipping.Interval.Std())
		if !pending || wait > 0 {
			var due <-chan time.Time
			if pending {
				due = time.After(wait)
			}
			select {
			case <-w.queue.Wake():
			case <-due:
			case <-ctx.Done():
			}
			continue
		}

		endTurn := w.awaitTurn(ctx)
		// Taken before the attempt, so that a recovery during it is not missed.
		recovered := w.cluster.Recovered()
		select {
		case <-w.retry:
		default:
		}
		delay, err := w.attempt(ctx)
		endTurn()
		if err == nil || ctx.Err() != nil {
			continue
		}
		var again <-chan time.Time
		if delay > 0 {
			again = time.After(delay)
		}
		select {
		case <-again:
		case <-recovered:
		case <-w.retry:
		case <-ctx.Done():
		}
	}
}

// attempt delivers the oldest segment. After an error it says how long to wait; 0 means until an
// endpoint recovers, which the cluster finds out with /ping for all tables at once.
func (w *worker) attempt(ctx context.Context) (time.Duration, error) {
	if err := w.acquire(ctx); err != nil {
		return 0, err
	}
	defer w.release()
	err := w.deliver(ctx)
	if err == nil {
		w.succeeded()
	}
	if err == nil || ctx.Err() != nil {
		return 0, err
	}
	w.troubled = true
	w.queue.SetStalled(true)
	if p, ok := errors.AsType[pause](err); ok {
		w.trouble.waiting(p)
		return p.length, err
	}
	if _, ok := errors.AsType[outage](err); ok {
		w.trouble.waiting(err)
		return 0, err
	}
	w.failed(err)
	return min(w.backoff.NextBackOff(), w.backoff.MaxInterval), err
}

func (w *worker) acquire(ctx context.Context) error {
	select {
	case w.busy <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *worker) release() { <-w.busy }

// deliver sends the oldest segment, piece by piece, until it is gone or the table is paused.
func (w *worker) deliver(ctx context.Context) error {
	if _, shipping := w.queue.Due(0); !shipping {
		return nil
	}
	// Only now is the segment sealed, so an outage leaves few and large ones. The ping also keeps
	// doubt rare: a dead server or a stale connection costs it, and not an INSERT.
	if _, err := w.anyEndpoint(ctx); err != nil {
		return err
	}
	w.reading <- struct{}{}
	cargo, err := w.queue.Take()
	<-w.reading
	if cargo == nil {
		return err
	}
	defer cargo.Close()
	w.trip.begin(cargo)
	for !cargo.Done() {
		if _, shipping := w.queue.Due(0); !shipping {
			return nil
		}
		if err := w.step(ctx, cargo); err != nil {
			return err
		}
	}
	return nil
}
