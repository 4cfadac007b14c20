package shipper

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/cenkalti/backoff/v5"
	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const (
	firstBackoff = 100 * time.Millisecond
	// stuckAfter is how long errors that may pass must go on before statements stop waiting for the table.
	stuckAfter = 2 * time.Second
)

// worker ships one queue.
type worker struct {
	*shared
	queue *wal.Queue
	log   zerolog.Logger
	retry chan struct{}
	// busy is held while a wal.Head is out.
	busy chan struct{}
	// started belongs to Shipper.Run.
	started  bool
	trouble  trouble
	progress progress
	interval *interval

	// The rest belongs to the holder of busy, and only the worker's own goroutine changes hung.
	backoff     *backoff.ExponentialBackOff
	delivery    delivery
	lastShipped time.Time
	// stalled is set from an error until the next success. stalledSince is the time of that error.
	stalled      bool
	stalledSince time.Time
	// avoid are the features that a server has refused us.
	avoid insert.Feature
	// plainStringsRefused is when the server last refused an INSERT that used insert.PlainStrings.
	plainStringsRefused time.Time
	// maxCost is insert.Options.MaxCost. It halves when a piece is too large, and grows slowly.
	maxCost int64
	// blamed is state.blamed.
	blamed int
	// columnMissingSince is when the wait for a column began. All segments share one wait.
	columnMissingSince time.Time
	// sites are where each node last said that the table's rows land.
	sites map[string]site
	// hung means that the last INSERT got no reply in its time.
	hung bool
	// windowsAdded is when we last tried to turn deduplication on.
	windowsAdded time.Time
}

func newWorker(s *shared, q *wal.Queue) *worker {
	w := &worker{
		shared: s, queue: q, log: s.log.With().Stringer("table", q.Table()).Logger(),
		retry: make(chan struct{}, 1), busy: make(chan struct{}, 1), backoff: backoff.NewExponentialBackOff(), sites: map[string]site{},
		interval: newInterval(s.config.Shipping),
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
	for ctx.Err() == nil && !w.queue.Retired() && !w.stopping.Load() {
		wait, pending := w.queue.Due(w.interval.get())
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

		// Only a segment that is due by its age alone could have waited longer.
		couldWait, _ := w.queue.Due(math.MaxInt64)
		endTurn := w.awaitTurn(ctx)
		// Taken before the attempt, so that a recovery during it is not missed.
		recovered := w.cluster.Recovered()
		select {
		case <-w.retry:
		default:
		}
		select {
		case <-w.queue.Retries():
		default:
		}
		w.progress.begin(w.queue.Report(), w.longestWait())
		freeSlot := w.slots.take(ctx, w.hung)
		delay, err := w.shipOldest(ctx)
		freeSlot()
		_, down := errors.AsType[outage](err)
		_, more := w.queue.Due(0)
		w.progress.end(err != nil && !down, err == nil && more)
		endTurn()
		w.noteShipment(couldWait > 0)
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
			w.queue.SetStuck(nil)
		case <-w.retry:
		case <-w.queue.Retries():
		case <-ctx.Done():
		}
	}
}

// shipOldest delivers the oldest segment. After an error it says how long to wait; 0 means until an
// endpoint recovers, which the cluster finds out with /ping for all tables at once.
func (w *worker) shipOldest(ctx context.Context) (time.Duration, error) {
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
	w.stall(err)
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

// stall tells those who wait for the queue that an attempt has failed.
func (w *worker) stall(err error) {
	if !w.stalled {
		w.stalled, w.stalledSince = true, time.Now()
	}
	w.queue.SetStalled(true)
	_, paused := errors.AsType[pause](err)
	_, down := errors.AsType[outage](err)
	if down || remedyOf(err) != noRemedy || !paused && time.Since(w.stalledSince) >= stuckAfter {
		w.queue.SetStuck(err)
	}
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
	head, err := w.queue.Take()
	<-w.reading
	if head == nil {
		return err
	}
	defer head.Close()
	if w.delivery.sequence != head.Sequence {
		w.delivery = newDelivery(head)
	}
	for !head.Done() {
		if _, shipping := w.queue.Due(0); !shipping || w.stopping.Load() {
			return nil
		}
		result, err := w.deliverPiece(ctx, head)
		if result == left {
			w.delivery.front = front{stage: inDoubt}
		}
		if err != nil {
			return err
		}
		if result == left {
			w.progress.pieceLeft()
			w.succeeded()
		}
	}
	return nil
}

// deliverPiece makes one attempt at the front of the segment.
func (w *worker) deliverPiece(ctx context.Context, head *wal.Head) (result outcome, err error) {
	if err := w.countDamagedDoubt(head); err != nil {
		return unfinished, err
	}
	progress := head.Progress()
	if totals, err := head.Piece(progress.From, progress.End).Totals(); err == nil && totals.Batches == 0 {
		// All that was left was damaged, and is in quarantine.
		return left, head.Confirm(progress.End, 0)
	}
	a, err := w.prepare(ctx, head)
	if err == nil {
		result, err = a.run(ctx)
	}
	// After a lost reply the same endpoint comes first, since only its records can tell what landed.
	if err != nil && a.mayStillRun(err) {
		w.delivery.refusing = nil
	} else if clickhouse.Code(err) != 0 || err != nil && a.endpoint != nil && (a.request == nil || head.Progress().Flight == nil) {
		w.delivery.refusing = a.endpoint
	}
	return result, err
}

// mayStillRun reports whether the endpoint that has failed an attempt may still be running the INSERT
// in doubt. A replica must not take the repeat then: the backlog would follow it, and could push its
// token out of the window before the first INSERT commits.
func (a *attempt) mayStillRun(err error) bool {
	flight := a.head.Progress().Flight
	if flight == nil || a.endpoint == nil || a.endpoint.ID() != flight.Endpoint {
		return false
	}
	return clickhouse.Code(err) == proto.ErrQueryWithSameIDIsAlreadyRunning ||
		!a.delivery.ended && time.Since(flight.Since) < a.worker.config.Shipping.Timeout.Std()
}

// plainStringsPause is how long a table does without insert.PlainStrings after a refusal. Its cause
// is not asked, since a profile has many limits that apply to a SELECT alone.
const plainStringsPause = 10 * time.Minute

func (w *worker) avoided() insert.Feature {
	if time.Since(w.plainStringsRefused) < plainStringsPause {
		return w.avoid | insert.PlainStrings
	}
	return w.avoid
}

func (w *worker) avoidFeature(feature insert.Feature, refusal error) {
	w.avoid |= feature
	if feature == insert.InputFunction {
		w.log.Warn().Err(refusal).Msg("without GRANT CREATE TEMPORARY TABLE, an ALTER that changes a type in the instant before an insert is not noticed")
	}
}
