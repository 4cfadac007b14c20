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
	// smallCost is the cost below which a piece counts as small.
	smallCost = 1 << 20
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

	front
}

// front is what a worker remembers about the segment's first piece.
type front struct {
	stage    stage
	attempts int
	// counted is state.counted. damagedInDoubt is how many damaged batches have been counted.
	counted        bool
	damagedInDoubt int
	// gradual, alone and shardDone are for insert.Options.
	gradual, alone, shardDone bool
	// ended means that the server which got the INSERT in doubt has shown that it no longer runs it.
	ended bool
	// quietSince is when we first saw that the server is not running the INSERT in doubt.
	quietSince      time.Time
	failedQuestions int
	// failures are those in a row that the piece may have caused, the first at failingSince.
	failures     int
	failingSince time.Time
}

func newDelivery(head *wal.Head) delivery {
	return delivery{sequence: head.Sequence, maxBatches: math.MaxInt32, front: front{stage: inDoubt}}
}

// attempt is a piece that has been made ready for one endpoint, and what that has said about it.
type attempt struct {
	worker   *worker
	delivery *delivery
	head     *wal.Head
	destination
	request *insert.Request

	evidence evidence
	// err is the error of the latest INSERT or probe, and took the time of the INSERT.
	err  error
	took time.Duration
}

// prepare chooses an endpoint, and makes the front of the segment ready for it.
func (w *worker) prepare(ctx context.Context, head *wal.Head) (a *attempt, err error) {
	d, progress := &w.delivery, head.Progress()
	a = &attempt{worker: w, delivery: d, head: head}
	if a.destination, err = w.route(ctx, progress.Flight, w.schemaSince(head)); err != nil {
		d.schemaSince = time.Now()
		return a, err
	}
	if progress.Flight == nil && w.enableDeduplication(ctx, a.endpoint, a.table) {
		d.schemaSince = time.Now()
		return w.prepare(ctx, head)
	}
	options := insert.Options{
		// The operator's settings are read now and not at the ack, so that mending them frees a queue.
		Settings: w.config.Table(w.queue.Table().String()).Settings,
		Limits:   w.limits, Avoid: w.avoided(), MaxCost: w.maxCost, Gradual: d.gradual, Alone: d.alone, Rename: head.Rename, Round: progress.Round,
		JustArrived: head.Awaited(progress.From) && head.Age() < justArrived,
	}
	to := min(progress.End, progress.From+d.maxBatches)
	if progress.Flight != nil {
		to, options.Earlier, options.EarlierDone = progress.Flight.To, progress.Flight.Digest, d.shardDone
	}
	w.reading <- struct{}{}
	a.request, err = insert.Build(head.Piece(progress.From, to), a.table, options)
	<-w.reading
	if err != nil {
		return a, err
	}

	// The disk knows whether there is a doubt, and memory only adds of which kind. But between two
	// shards the flight stays on disk, to say which have their rows.
	switch betweenShards := (d.stage == unsent || d.stage == refused) && a.request.Shard > 1; {
	case progress.Flight == nil || betweenShards:
		d.stage = unsent
	case d.stage != repeatRefused && d.stage != cutShort:
		d.stage = inDoubt
	}
	return a, nil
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
	w, d, r, source, progress := a.worker, a.delivery, a.request, a.table.Sinks[0], a.head.Progress()
	anySink := func(is func(catalog.Sink) bool) bool { return slices.ContainsFunc(a.table.Sinks, is) }
	s := state{
		stage: d.stage, attempts: d.attempts, rejections: d.rejections, round: progress.Round, counted: d.counted,
		failures: d.failures, failingFor: time.Since(d.failingSince), blamed: w.blamed,
		columnWaitOver: !w.columnMissingSince.IsZero() && time.Since(w.columnMissingSince) >= w.config.Shipping.ColumnWait.Std(),
		logDelay:       w.config.Shipping.LogFlushDelay.Std(),
		piece: piece{
			batches: r.Totals.Batches, rows: r.Rows, verbatim: r.Verbatim, merged: r.Merged, awaited: r.Totals.Batches == 1 && a.head.Awaited(r.Piece.From),
			altered: r.Altered, obstacle: r.Obstacle, hasSettings: r.HasSettings(), uses: r.Uses &^ w.avoid,
			hasGaps: r.Totals.Batches < r.Piece.To-r.Piece.From, callersSettings: r.CallersSettings(), small: !r.Verbatim && r.Cost < smallCost,
			replayed: a.head.Replayed, retained: progress.SealedBy == wal.SealedByResend, markerLost: progress.SealedBy == wal.SealedByLostMarker,
			atomic: r.Atomic, canBeGradual: r.CanBeGradual, manyShards: r.ManyShards, earlierShards: r.Shard > 1, moreShards: r.MoreShards,
		},
		table: table{
			replicated: anySink(catalog.Sink.Replicated), partitioned: anySink(func(s catalog.Sink) bool { return s.PartitionKey != "" }),
			passesOn: len(a.table.Sinks) > 1, hasWindow: r.Deduplicated && (source.Window > 0 || source.WindowUnread), exactlyOnce: a.site.tables != "" && r.Deduplicated,
			logsAllParts: !r.Async && !anySink(func(s catalog.Sink) bool { return s.Sharding != nil || !s.MergeTree() && !s.PassesOn() }),
		},
	}
	if flight := progress.Flight; flight != nil {
		s.repeated = flight.Repeated
		s.piece.shardsChanged = insert.ShardOf(flight.Digest) > 0 && !insert.SameRows(flight.Digest, r.Digest)
		s.piece.otherRows = flight.To != r.Piece.To || !insert.SameRows(flight.Digest, r.Digest)
		s.piece.keepsToken = !s.piece.otherRows && r.Deduplicated && anySink(func(s catalog.Sink) bool { return s.Window > 0 || s.WindowUnread })
		if flight.To != r.Piece.To {
			// The request covers only some of the batches in doubt, so its count is not theirs.
			s.piece.rows = 0
		}
	}
	return s
}

func (a *attempt) perform(ctx context.Context, act action) (outcome, error) {
	if act.duplicate != "" {
		a.countDuplicate(act.duplicate)
	}
	if act.warning != "" {
		a.worker.log.Error().Str("query_id", a.queryID()).Msg(act.warning)
	}
	switch act.verb {
	case askRecords:
		a.askRecords(ctx)
		return unfinished, nil
	case askToken:
		return unfinished, a.askToken(ctx)
	case askTable:
		return unfinished, a.askTable(ctx)
	case sendProbe:
		a.sendProbe(ctx)
		return unfinished, nil
	case send:
		return unfinished, a.send(ctx)
	case repeat:
		return unfinished, a.repeat(ctx)
	case moveOn:
		if a.delivery.stage = act.next; a.request.Shard > 1 {
			return unfinished, nil
		}
		return unfinished, a.head.MarkUnsent()
	case confirm:
		return left, a.confirm()
	case confirmPart:
		return left, a.confirmPart()
	case reject:
		return left, a.reject(act.reason)
	}
	a.delivery.stage = act.next
	return prepareAnew, a.end(act)
}

// end notes what the next attempt must do otherwise. It returns the error to wait out, if that should wait.
func (a *attempt) end(act action) error {
	w, d := a.worker, a.delivery
	if act.verb == retrySuspect {
		if d.failures++; d.failures == 1 {
			d.failingSince = time.Now()
		}
	} else if a.evidence.reply != (reply{}) {
		d.failures = 0
	}
	switch act.verb {
	case startOver:
		return nil
	case avoidFeature:
		latest := cmp.Or(a.evidence.probe, &a.evidence.reply)
		w.avoidFeature(latest.failure.feature, a.err)
		return nil
	case nextShard:
		d.shardDone = true
		return nil
	case split:
		a.countRejection()
		d.maxBatches = max(1, (a.request.Piece.To-a.request.Piece.From)/2)
		return nil
	case sendUnmerged:
		d.alone = true
		return nil
	case sendGradually:
		d.gradual = true
		return nil
	case awaitRecords:
		if a.evidence.records.Running {
			return pause{"waiting for an earlier attempt that the server is still running", act.wait}
		}
		return pause{"waiting for the server's records to show whether an insert landed", act.wait}
	case awaitColumn:
		w.columnMissingSince = cmp.Or(w.columnMissingSince, time.Now())
	}

	d.schemaSince = time.Now()
	switch {
	case a.err != nil:
		return a.err
	case a.request.Reason != nil:
		return a.request.Reason
	}
	return fmt.Errorf("%s confirmed fewer rows than the %d that it was sent", a.endpoint, a.request.Rows)
}
