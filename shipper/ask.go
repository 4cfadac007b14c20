package shipper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// The actions in this file talk to the server, and add what it says to the attempt's evidence.

// maxFailedQuestions keeps a server that will not show its records from holding a queue for ever.
const maxFailedQuestions = 5

const queryIDPrefix = "chproxy-wal-"

func (a *attempt) send(ctx context.Context) error {
	flight := wal.Flight{To: a.request.Piece.To, Endpoint: a.endpoint.ID(), Digest: a.request.Digest, Since: time.Now(), Node: a.site.node}
	if a.request.Deduplicated && a.site.tables != "" && a.worker.sharesTokens(a.endpoint, a.site) {
		flight.Tables, flight.Window = a.site.tables, localWindow
		if a.site.portable {
			flight.Window = sharedWindow
		}
	}
	if !a.request.Verbatim {
		a.worker.trouble.setAsync(a.request.Async)
	}
	a.delivery.counted = false
	return a.sendAs(ctx, flight, sent)
}

// repeat keeps the digest of the first attempt even where an ALTER has made us add flags to the
// rows. Other bytes would get another token, but here that would double them, and the rows are the same.
func (a *attempt) repeat(ctx context.Context) error {
	flight := *a.head.Progress().Flight
	flight.Repeated = true
	if flight.Node != a.site.node {
		// No one node's records tell all from now on.
		flight.Node = ""
	}
	return a.sendAs(ctx, flight, repeated)
}

func (a *attempt) sendAs(ctx context.Context, flight wal.Flight, next stage) error {
	w, d := a.worker, a.delivery
	if err := a.head.MarkSending(flight); err != nil {
		return fmt.Errorf("recording a send on disk: %w", err)
	}
	d.stage, d.shardDone, d.quietSince, d.failedQuestions = next, false, time.Time{}, 0
	d.attempts++

	ctx, cancel := context.WithTimeout(ctx, w.config.Shipping.Timeout.Std())
	defer cancel()
	start, send := time.Now(), a.inLogs()
	a.evidence, a.err = evidence{}, nil
	a.evidence.reply = a.insert(ctx, a.request.Insert(flight.Digest, send.QueryID, send.LogComment(next == repeated)))
	a.took, w.hung = time.Since(start), errors.Is(ctx.Err(), context.DeadlineExceeded)
	// The answer to a repeat says nothing of the attempts before it.
	d.ended = (d.ended || next == sent) && (a.err == nil || clickhouse.Code(a.err) != 0)
	if failure := a.evidence.reply.failure; failure == nil || failure.cause != tooLarge {
		w.interval.noteInsert(!a.request.Verbatim && a.request.Cost < smallCost, a.took, a.err)
	}
	if a.err != nil {
		// Whatever went wrong, the table may have changed meanwhile.
		d.schemaSince = time.Now()
	}
	// Too many parts are the table's trouble, and come just when the server needs the time saved.
	if code := clickhouse.Code(a.err); code != 0 && code != proto.ErrTooManyParts && a.request.Uses&insert.PlainStrings != 0 {
		w.plainStringsRefused = time.Now()
	}
	return nil
}

func (a *attempt) sendProbe(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	a.evidence.probe = new(a.insert(ctx, a.request.Probe()))
}

func (a *attempt) insert(ctx context.Context, statement clickhouse.Insert) reply {
	confirmation, err := a.endpoint.Server().Insert(ctx, statement)
	if err == nil {
		a.worker.nodes.note(a.endpoint, "", confirmation.DisplayName)
		return reply{written: confirmation.Written}
	}
	if refusal, ok := errors.AsType[*clickhouse.Exception](err); ok {
		// Else another node's records could pass for those of the one that has failed.
		a.worker.nodes.note(a.endpoint, "", refusal.DisplayName)
	}
	a.err = err
	s := a.state()
	return reply{failure: new(classify(err, s.piece, s.table))}
}

// queryID is the same for every attempt at a piece: the server then refuses to run two at once,
// and its records can be found after a crash.
func (a *attempt) queryID() string {
	id, progress := queryIDPrefix+a.piece().Name(), a.head.Progress()
	if progress.Round > 0 {
		id += fmt.Sprintf("-r%d", progress.Round)
	}
	if progress.Flight != nil && insert.ShardOf(progress.Flight.Digest) > 0 {
		id += fmt.Sprintf("-s%d", insert.ShardOf(progress.Flight.Digest))
	}
	return id
}

// inLogs names the flight as the server's logs do.
func (a *attempt) inLogs() clickhouse.Send {
	return clickhouse.Send{Table: a.table.Name, QueryID: a.queryID(), Since: a.head.Progress().Flight.Since}
}

func (a *attempt) askRecords(ctx context.Context) {
	asking, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	d, e, flight := a.delivery, &a.evidence, a.head.Progress().Flight
	records, err := a.endpoint.Server().Records(asking, a.inLogs())
	if err = a.unanswered(ctx, err); err != nil && a.err == nil {
		a.err = err
	}
	a.worker.nodes.note(a.endpoint, records.Node, "")
	e.records, e.recordsFailed = &records, err != nil
	e.fromSameNode = flight.Node != "" && records.Node == flight.Node && !a.worker.nodes.isBalanced(a.endpoint) &&
		// The uptime is rounded down, and the logs of a node that has restarted lack what it had not flushed.
		time.Duration(records.Uptime)*time.Second > time.Since(flight.Since)

	if err == nil && records.Node != "" && records.Node == flight.Node {
		d.ended = !records.Running
	}
	if records.Running {
		d.quietSince = time.Time{}
		return
	} else if d.quietSince.IsZero() {
		d.quietSince = time.Now()
	}
	e.quiet = time.Since(d.quietSince)
}

// askToken finds out whether sending the request again is harmless, whether or not it has landed.
func (a *attempt) askToken(ctx context.Context) error {
	holds, err := a.tokenHolds(ctx, a.head.Progress().Flight)
	if a.evidence.token = no; holds {
		a.evidence.token = yes
	}
	return a.unanswered(ctx, err)
}

func (a *attempt) tokenHolds(ctx context.Context, flight *wal.Flight) (bool, error) {
	r := a.request
	if flight.Tables == "" || !r.Deduplicated || r.Piece.To != flight.To || !insert.SameRows(r.Digest, flight.Digest) {
		return false, nil
	}
	for _, sink := range a.table.Sinks {
		if !sink.MergeTree() {
			continue
		}
		if remembers, err := a.remembers(ctx, sink, flight.Since); !remembers {
			return false, err
		}
	}
	for range balancerSamples {
		site, err := a.worker.locate(ctx, a.endpoint, a.table)
		if err != nil || site.tables != flight.Tables || site.uptime <= time.Since(flight.Since) {
			return false, err
		}
	}
	return a.worker.sharesTokens(a.endpoint, a.site), nil
}

// remembers reports whether a table would surely still know a token that it got at the given time.
// Its window counts blocks, ours and everyone else's.
func (a *attempt) remembers(ctx context.Context, sink catalog.Sink, since time.Time) (bool, error) {
	// The margin is for the repeat to get there.
	if sink.Seconds > 0 && time.Since(since) > time.Duration(sink.Seconds)*time.Second*9/10 {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	blocks, err := a.endpoint.Server().BlocksSince(ctx, sink.Cluster, sink.Name, sink.Replicated(), since)
	if clickhouse.ClosedToUs(err) {
		return false, nil
	}
	return err == nil && blocks < sink.Window, err
}

// unanswered returns the error of a question, so that it is asked again later. After five failed
// questions to a server that is up and not overloaded, it returns nil, and we go on without an answer.
func (a *attempt) unanswered(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() == nil && !clickhouse.Has(clickhouse.Code(err), clickhouse.Overload) && a.endpoint.Ping(ctx) == nil {
		if a.delivery.failedQuestions++; a.delivery.failedQuestions >= maxFailedQuestions {
			return nil
		}
	}
	return fmt.Errorf("asking whether an insert landed: %w", err)
}

func (a *attempt) askTable(ctx context.Context) error {
	fresh, err := a.worker.catalog.Since(ctx, a.endpoint, a.table.Name, a.delivery.schemaSince)
	a.evidence.tableChanged = no
	if fresh != a.table {
		a.evidence.tableChanged = yes
	}
	return err
}
