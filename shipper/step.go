package shipper

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/failpoint"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const (
	// schemaTrust is how old a schema may be for a segment that ships on time. The server checks
	// the types in any case.
	schemaTrust = 20 * time.Second
	// defaultsTrust is how old a segment may be before its table's DEFAULTs are looked at again.
	defaultsTrust = 2 * time.Second
	// maxRejections bounds the splitting of one segment. Past it, what the server refuses goes to
	// quarantine unsplit, and a replay goes on from there.
	maxRejections = 1000
	queryTimeout  = 30 * time.Second
)

// trip is what a worker remembers about the segment that it is delivering. A crash may lose all of it.
type trip struct {
	sequence uint64
	// span is the most batches to try at once. It halves on a rejection and doubles on success.
	span       int
	rejections int
	attempts   int
	// schemaSince is how recent the table's description must be.
	schemaSince time.Time
	doubt       doubt
	// refusing is the endpoint that last answered with an error to wait out. The next one is tried first.
	refusing *clickhouse.Endpoint
}

func (t *trip) begin(cargo *wal.Cargo) {
	if t.sequence != cargo.Sequence {
		*t = trip{sequence: cargo.Sequence, span: math.MaxInt32}
	}
}

// leg is one step's piece and destination.
type leg struct {
	cargo    *wal.Cargo
	endpoint *clickhouse.Endpoint
	table    *catalog.Table
	*load
}

// step takes the front of the cargo one move further. A nil error means progress of some kind: a
// piece has left, or the next step will try something else.
func (w *worker) step(ctx context.Context, cargo *wal.Cargo) (err error) {
	progress := cargo.Progress()
	if totals, err := cargo.Piece(progress.From, progress.End).Totals(); err == nil && totals.Batches == 0 {
		// All that was left was damaged, and is in quarantine.
		return w.settled(cargo.Confirm(progress.End, 0))
	}
	l := leg{cargo: cargo}
	defer func() {
		if clickhouse.Code(err) != 0 {
			w.trip.refusing = l.endpoint
		}
	}()
	if l.endpoint, l.table, err = w.route(ctx, progress.Flight, w.schemaSince(cargo)); err != nil {
		return err
	}
	to := min(progress.End, progress.From+w.trip.span)
	if progress.Flight != nil {
		to = progress.Flight.To
	} else if w.enableDeduplication(ctx, l.endpoint, l.table) {
		w.trip.schemaSince = time.Now()
		return nil
	}
	w.reading <- struct{}{}
	l.load, err = w.prepare(cargo, l.table, cargo.Piece(progress.From, to))
	<-w.reading
	if err != nil {
		return err
	}

	if progress.Flight != nil {
		if unsent, err := w.resolve(ctx, l, *progress.Flight); !unsent || err != nil {
			return err
		}
	}
	switch {
	case l.totals.Batches == 0:
		return w.settled(cargo.Confirm(l.piece.To, 0))
	case l.unfit != nil:
		return w.reject(l, *l.unfit)
	case progress.SealedBy == wal.SealedByResend && w.trip.attempts == 0 && (l.altered || windowOf(l.table) == ""):
		w.possibleDuplicate(l, l.piece, "the table may not know its token")
	}
	return w.send(ctx, l, nil)
}

// schemaSince asks for a fresh description wherever a stale one could change the rows.
func (w *worker) schemaSince(cargo *wal.Cargo) time.Time {
	now := time.Now()
	layout := cargo.Header.Layout
	waited := w.troubled || cargo.Replayed || cargo.Age() > (longestStretch+1)*w.config.Shipping.Interval.Std()
	// The server refuses rows whose types have changed, but would apply a changed DEFAULT to them.
	unchecked := !layout.HasRows() || cargo.Age() > defaultsTrust && slices.ContainsFunc(layout.Columns, hasExpression)
	if w.trip.schemaSince.IsZero() && (waited || unchecked) {
		w.trip.schemaSince = now
	}
	if trusted := now.Add(-schemaTrust); trusted.After(w.trip.schemaSince) {
		return trusted
	}
	return w.trip.schemaSince
}

// send makes one attempt. earlier is the flight that it repeats under the same token, if any.
func (w *worker) send(ctx context.Context, l leg, earlier *wal.Flight) error {
	flight := wal.Flight{To: l.piece.To, Endpoint: l.endpoint.ID(), Digest: l.digest, Window: windowOf(l.table), Since: time.Now()}
	if earlier != nil {
		flight = *earlier
	}
	if err := l.cargo.Depart(flight); err != nil {
		return fmt.Errorf("recording a send on disk: %w", err)
	}
	w.trip.attempts++
	w.trip.doubt = doubt{}

	insert := w.insertOf(l, flight, earlier != nil)
	sending, cancel := context.WithTimeout(ctx, w.config.Shipping.Timeout.Std())
	defer cancel()
	start := time.Now()
	var written int64
	err := failpoint.Do(failpoint.Send, l.piece.Token(l.digest), func() (err error) {
		written, err = l.endpoint.Insert(sending, insert)
		return err
	})
	switch {
	case err != nil:
		// Whatever went wrong, the table may have changed meanwhile.
		w.trip.schemaSince = time.Now()
		return w.afterFailure(ctx, l, earlier != nil, err)
	case written < l.rows:
		w.trip.doubt.short = true
		return fmt.Errorf("%s confirmed %d rows of %d", l.endpoint, written, l.rows)
	}
	return w.confirm(l, l.piece, written, time.Since(start))
}

// afterFailure decides by the exception what may have landed, and whether to wait or to split.
func (w *worker) afterFailure(ctx context.Context, l leg, inDoubt bool, err error) error {
	exception, _ := errors.AsType[*clickhouse.Exception](err)
	verdict := classify(err, l, l.verbatim && l.cargo.Awaited(l.piece.From))
	if verdict == unknown {
		return err
	}
	if verdict == rejectedLate && (inDoubt || !w.wroteNothing(ctx, l)) {
		w.trouble.count(err)
		return w.reject(l, rejectionOf(exception))
	}

	// This attempt stored nothing. An earlier one still may have.
	if !inDoubt {
		if err := l.cargo.Return(); err != nil {
			return err
		}
	}
	if exception != nil && w.adapt(l, exception) {
		return nil
	}
	if verdict == untouched {
		return err
	}
	if !l.verbatim && concernsColumns(exception) {
		fresh, stale := w.catalog.Since(ctx, l.endpoint, w.queue.Table(), w.trip.schemaSince)
		if fresh != l.table {
			return stale
		}
	}
	if inDoubt {
		// The token cannot answer for data that the server no longer takes.
		w.trip.doubt.needsRecords = true
		return nil
	}
	return w.isolate(ctx, l, exception)
}

// adapt reports whether the exception shows that the server lacks something we can do without.
func (w *worker) adapt(l leg, exception *clickhouse.Exception) bool {
	switch {
	case exception.Code == proto.ErrUnknownFormat && l.typed:
		w.untyped = true
		return true
	case exception.Code == proto.ErrAccessDenied && l.viaInput && !w.direct && mentionsTemporaryTables(exception):
		w.log.Warn().Err(exception).Msg("without GRANT CREATE TEMPORARY TABLE, an ALTER that changes a type in the instant before an insert is not noticed")
		w.direct = true
		return true
	}
	return false
}

// isolate narrows a rejection, of which nothing has landed, down to the guilty batch.
func (w *worker) isolate(ctx context.Context, l leg, exception *clickhouse.Exception) error {
	whole := l.totals.Batches == 1 || w.trip.rejections >= maxRejections
	if w.trip.rejections == 0 && !l.verbatim && (l.altered || len(w.settingsOf(l)) > 0) {
		// If the statement fails without rows too, no batch is to blame.
		if err := w.probe(ctx, l); err != nil {
			if !l.altered || classify(err, l, false) != rejected {
				return err
			}
			whole = true
		}
	}
	w.trip.rejections++
	w.trouble.count(exception)
	if whole {
		return w.reject(l, rejectionOf(exception))
	}
	w.trip.span = max(1, (l.piece.To-l.piece.From)/2)
	return nil
}

func rejectionOf(exception *clickhouse.Exception) wal.Rejection {
	status := exception.Status
	if status < http.StatusBadRequest {
		status = http.StatusInternalServerError
	}
	return wal.Rejection{Code: int(exception.Code), Status: status, Message: exception.Message}
}

func (w *worker) confirm(l leg, piece segment.Piece, written int64, took time.Duration) error {
	if len(l.dropped) > 0 {
		w.log.Warn().Strs("columns", l.dropped).Int64("rows", l.rows).Msg("left out the values of columns that the table no longer has")
	}
	w.metrics.DeliverySeconds.Observe(l.cargo.Age().Seconds())
	w.record(l, piece, report.Confirmed, took)
	w.trip.span = min(2*w.trip.span, math.MaxInt32)
	return w.settled(l.cargo.Confirm(piece.To, written))
}

func (w *worker) reject(l leg, rejection wal.Rejection) error {
	mayHaveLanded := l.cargo.Progress().Flight != nil
	quarantined, err := l.cargo.Reject(l.piece.To, rejection)
	switch {
	case quarantined:
		w.record(l, l.piece, report.Quarantined, 0)
		if w.trouble.worthLogging("quarantine", rejection.Code) {
			w.log.Error().Str("entry", l.piece.Name()).Int64("rows", l.totals.Rows).Bool("may_have_landed", mayHaveLanded).
				Str("reason", rejection.Message).Msg("rows went to quarantine")
		}
	case err == nil:
		w.record(l, l.piece, report.Refused, 0)
	}
	return w.settled(err)
}

// settled ends a piece, whatever became of it.
func (w *worker) settled(err error) error {
	w.trip.attempts, w.trip.doubt = 0, doubt{}
	if err == nil {
		w.succeeded()
	}
	return err
}
