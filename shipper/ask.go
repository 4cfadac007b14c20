package shipper

import (
	"context"
	"fmt"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// The actions in this file talk to the server, and add what it says to the attempt's evidence.

// maxFailedQuestions keeps a server that will not show its records from holding a queue for ever.
const maxFailedQuestions = 5

// send sends the piece, under the token of the INSERT in doubt if there is one.
func (a *attempt) send(ctx context.Context) error {
	d, next := a.delivery, repeated
	flight := a.head.Progress().Flight
	if flight == nil {
		next = sent
		flight = &wal.Flight{To: a.request.Piece.To, Endpoint: a.endpoint.ID(), Digest: a.request.Digest, Window: windowOf(a.table), Since: time.Now()}
	}
	if err := a.head.MarkSending(*flight); err != nil {
		return fmt.Errorf("recording a send on disk: %w", err)
	}
	d.stage, d.quietSince, d.failedQuestions = next, time.Time{}, 0
	d.attempts++

	ctx, cancel := context.WithTimeout(ctx, a.worker.config.Shipping.Timeout.Std())
	defer cancel()
	start, send := time.Now(), a.inLogs()
	a.evidence = evidence{reply: a.insert(ctx, a.request.Insert(flight.Digest, send.QueryID, send.LogComment(next == repeated)))}
	a.took = time.Since(start)
	if a.err != nil {
		// Whatever went wrong, the table may have changed meanwhile.
		d.schemaSince = time.Now()
	}
	return nil
}

func (a *attempt) sendProbe(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	a.evidence.probe = new(a.insert(ctx, a.request.Probe()))
}

func (a *attempt) insert(ctx context.Context, statement clickhouse.Insert) reply {
	written, err := a.endpoint.Server().Insert(ctx, statement)
	if err == nil {
		return reply{written: written}
	}
	a.err = err
	s := a.state()
	return reply{failure: new(classify(err, s.piece, s.table))}
}

// queryID is the same for every attempt at a piece: the server then refuses to run two at once,
// and its records can be found after a crash.
func (a *attempt) queryID() string {
	id := "chproxy-wal-" + a.piece().Name()
	if round := a.head.Progress().Round; round > 0 {
		return fmt.Sprintf("%s-r%d", id, round)
	}
	return id
}

// inLogs names the flight as the server's logs do.
func (a *attempt) inLogs() clickhouse.Send {
	return clickhouse.Send{Table: a.table.Name, QueryID: a.queryID(), Since: a.head.Progress().Flight.Since}
}

func (a *attempt) askRecords(ctx context.Context) error {
	asking, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	d := a.delivery
	records, err := a.endpoint.Server().Records(asking, a.inLogs())
	if records.Running || d.quietSince.IsZero() {
		d.quietSince = time.Now()
	}
	a.evidence.records, a.evidence.quiet = &records, time.Since(d.quietSince)
	if records.Running {
		d.quietSince = time.Time{}
	}
	if d.stage == sent {
		// The server has given its error already. The records could only make it less costly.
		return nil
	}
	return a.unanswered(ctx, err)
}

// askToken finds out whether sending the request again is harmless, whether or not it has landed.
func (a *attempt) askToken(ctx context.Context) error {
	a.evidence.token = no
	flight := a.head.Progress().Flight
	sameRows := a.request.Piece.To == flight.To && insert.SameRows(a.request.Digest, flight.Digest)
	sameWindow := flight.Window != "" && flight.Window == windowOf(a.table) && (flight.Window != localWindow || flight.Endpoint == a.endpoint.ID())
	if !sameRows || !sameWindow {
		return nil
	}
	for _, sink := range a.table.Sinks {
		if !sink.MergeTree() {
			continue
		}
		if remembers, err := a.remembers(ctx, sink, flight.Since); !remembers {
			return a.unanswered(ctx, err)
		}
	}
	a.evidence.token = yes
	return nil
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
	blocks, err := a.endpoint.Server().BlocksSince(ctx, sink.Name, sink.Replicated(), since)
	if clickhouse.ClosedToUs(err) {
		return false, nil
	}
	return err == nil && blocks < sink.Window, err
}

// unanswered returns the error of a question, so that it is asked again later. After five failed
// questions to a server that is up, it returns nil, and we go on without an answer.
func (a *attempt) unanswered(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() == nil && a.endpoint.Ping(ctx) == nil {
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
