package shipper

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const (
	// schemaTrust is how old a schema may be for a segment that ships on time. The server checks
	// the types in any case.
	schemaTrust = 20 * time.Second
	// defaultsTrust is how old a segment may be before its table's DEFAULTs are looked at again.
	defaultsTrust = 2 * time.Second
	// justArrived is the age up to which a waiting caller's batch counts as racing with an ALTER.
	justArrived  = 250 * time.Millisecond
	queryTimeout = 30 * time.Second
)

// delivery is what a worker remembers about the segment at the front. A crash may lose all of it.
type delivery struct {
	sequence uint64
	// maxBatches is the most to try at once. It halves on a rejection and doubles on success.
	maxBatches int
	rejections int
	// schemaSince is how recent the table's description must be.
	schemaSince time.Time
	// refusing is the endpoint that last answered with an error to wait out. The next one is tried first.
	refusing *clickhouse.Endpoint

	// The rest is about the segment's first piece.
	stage    stage
	attempts int
	// quietSince is when we first saw that the server is not running the INSERT in doubt.
	quietSince      time.Time
	failedQuestions int
}

func newDelivery(head *wal.Head) delivery {
	return delivery{sequence: head.Sequence, maxBatches: math.MaxInt32}
}

// attempt is a piece that has been made ready for one endpoint, and what that has said about it.
type attempt struct {
	worker   *worker
	delivery *delivery
	head     *wal.Head
	endpoint *clickhouse.Endpoint
	table    *catalog.Table
	request  *insert.Request

	evidence evidence
	// err is the error of the latest INSERT or probe, and took the time of the INSERT.
	err  error
	took time.Duration
}

// prepare chooses an endpoint, and makes the front of the segment ready for it.
func (w *worker) prepare(ctx context.Context, head *wal.Head) (a *attempt, err error) {
	d, progress := &w.delivery, head.Progress()
	a = &attempt{worker: w, delivery: d, head: head}
	if a.endpoint, a.table, err = w.route(ctx, progress.Flight, w.schemaSince(head)); err != nil {
		return a, err
	}
	to := min(progress.End, progress.From+d.maxBatches)
	if progress.Flight != nil {
		to = progress.Flight.To
	} else if w.enableDeduplication(ctx, a.endpoint, a.table) {
		d.schemaSince = time.Now()
		return w.prepare(ctx, head)
	}
	// The disk knows whether there is a doubt; memory only adds of which kind.
	if progress.Flight == nil {
		d.stage = unsent
	} else if d.stage != repeatRefused && d.stage != cutShort {
		d.stage = inDoubt
	}

	w.reading <- struct{}{}
	defer func() { <-w.reading }()
	a.request, err = insert.Build(head.Piece(progress.From, to), a.table, insert.Options{
		// The operator's settings are read now and not at the ack, so that mending them frees a queue.
		Settings: w.config.Table(w.queue.Table().String()).Settings,
		Limits:   w.limits, Avoid: w.avoid, Rename: head.Rename, Round: progress.Round,
		JustArrived: head.Awaited(progress.From) && head.Age() < justArrived,
	})
	if err == nil && progress.Flight != nil {
		a.evidence.sameBytes = a.request.Digest == progress.Flight.Digest
	}
	return a, err
}

// schemaSince asks for a fresh description wherever a stale one could change the rows.
func (w *worker) schemaSince(head *wal.Head) time.Time {
	now, d, layout := time.Now(), &w.delivery, head.Header.Layout
	waited := w.stalled || head.Replayed || head.Age() > (longestStretch+1)*w.config.Shipping.Interval.Std()
	// The server refuses rows whose types have changed, but would apply a changed DEFAULT to them.
	unchecked := !layout.HasRows() || head.Age() > defaultsTrust && slices.ContainsFunc(layout.Columns, insert.HasExpression)
	if d.schemaSince.IsZero() && (waited || unchecked) {
		d.schemaSince = now
	}
	if trusted := now.Add(-schemaTrust); trusted.After(d.schemaSince) {
		return trusted
	}
	return d.schemaSince
}

// outcome is how an attempt ended, if not with an error to wait out.
type outcome uint8

const (
	// unfinished means that the attempt goes on with its next decision.
	unfinished outcome = iota
	// left means that batches have left the queue.
	left
	// prepareAnew means that the same batches get another attempt at once.
	prepareAnew
)

// run decides and acts until the attempt has ended.
func (a *attempt) run(ctx context.Context) (result outcome, err error) {
	for result == unfinished && err == nil {
		result, err = a.perform(ctx, decide(a.state(), a.evidence))
	}
	return result, err
}

func (a *attempt) state() state {
	d, r, source, progress := a.delivery, a.request, a.table.Sinks[0], a.head.Progress()
	s := state{
		stage: d.stage, attempts: d.attempts, rejections: d.rejections, round: progress.Round,
		logDelay: a.worker.config.Shipping.LogFlushDelay.Std(),
		piece: piece{
			batches: r.Totals.Batches, rows: r.Rows, verbatim: r.Verbatim, awaited: r.Verbatim && a.head.Awaited(r.Piece.From),
			altered: r.Altered, unsendable: r.Unsendable != nil, hasSettings: r.HasSettings(), uses: r.Uses &^ a.worker.avoid,
			replayed: a.head.Replayed, retained: progress.SealedBy == wal.SealedByResend,
		},
		table: table{
			distributed: source.Engine == "Distributed", replicated: source.Replicated(), partitioned: source.PartitionKey != "",
			hasViews: len(a.table.Sinks) > 1, hasWindow: source.Window > 0, exactlyOnce: a.table.Guarantee() == report.ExactlyOnce,
			logsAllParts: !slices.ContainsFunc(a.table.Sinks, func(s catalog.Sink) bool { return !s.MergeTree() && !s.PassesOn() }),
		},
	}
	if progress.Flight != nil && progress.Flight.To != r.Piece.To {
		// The request covers only some of the batches in doubt, so its count is not theirs.
		s.piece.rows = 0
	}
	return s
}

func (a *attempt) perform(ctx context.Context, act action) (outcome, error) {
	w, d := a.worker, a.delivery
	if act.duplicate != "" {
		a.countDuplicate(act.duplicate)
	}
	if act.warning != "" {
		w.log.Error().Str("query_id", a.queryID()).Msg(act.warning)
	}
	switch act.verb {
	case askRecords:
		return unfinished, a.askRecords(ctx)
	case askToken:
		return unfinished, a.askToken(ctx)
	case askTable:
		return unfinished, a.askTable(ctx)
	case sendProbe:
		a.sendProbe(ctx)
		return unfinished, nil
	case send, repeat:
		return unfinished, a.send(ctx)
	case confirm:
		return left, a.confirm()
	case confirmPart:
		return left, a.confirmPart()
	case reject:
		return left, a.reject(act.reason)
	case split:
		a.countRejection()
		d.maxBatches = max(1, (a.request.Piece.To-a.request.Piece.From)/2)
		return prepareAnew, nil
	}

	d.stage = act.next
	switch act.verb {
	case moveOn:
		return unfinished, a.head.MarkUnsent()
	case avoidFeature:
		w.avoidFeature(a.evidence.reply.failure.feature, a.err)
	case retryLater:
		return prepareAnew, cmp.Or(a.err, fmt.Errorf("%s confirmed %d rows of %d", a.endpoint, a.evidence.reply.written, a.request.Rows))
	case awaitRecords:
		if a.evidence.records.Running {
			return prepareAnew, pause{"waiting for an earlier attempt that the server is still running", act.wait}
		}
		return prepareAnew, pause{"waiting for the server's records to show whether an insert landed", act.wait}
	}
	return prepareAnew, nil
}
