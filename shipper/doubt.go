package shipper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const (
	// transitGrace lets a request that was still on its way reach the server before we conclude
	// that it never did.
	transitGrace = 500 * time.Millisecond
	lookAgain    = 250 * time.Millisecond
	// maxFailedLooks keeps a server that will not show its records from holding a queue for ever.
	maxFailedLooks = 5
	// maxRounds bounds how often a piece that the server keeps confirming in part gets a new token.
	maxRounds = 3
)

// doubt is what we have learnt about the flight in doubt since it ended.
type doubt struct {
	// short means that the server confirmed fewer rows than were sent. Its token may be spent on those.
	short bool
	// needsRecords means that resending cannot settle it.
	needsRecords bool
	// quiet is when we first saw that the server is not running it.
	quiet       time.Time
	failedLooks int
}

// resolve takes a flight in doubt one move further. It reports true if the piece is to be taken as
// unsent, and has then ended the flight.
func (w *worker) resolve(ctx context.Context, l leg, flight wal.Flight) (unsent bool, err error) {
	if l.digest == flight.Digest {
		if settles, err := w.tokenSettles(ctx, l, flight); err != nil {
			return false, err
		} else if settles {
			return false, w.send(ctx, l, &flight)
		}
	}
	return w.settle(ctx, l, flight)
}

// tokenSettles reports whether sending the load again is harmless whether or not it has landed.
func (w *worker) tokenSettles(ctx context.Context, l leg, flight wal.Flight) (bool, error) {
	d := w.trip.doubt
	same := l.unfit == nil && l.piece.To == flight.To && sameRows(l.digest, flight.Digest)
	known := flight.Window != "" && flight.Window == windowOf(l.table) && (flight.Window != localWindow || flight.Endpoint == l.endpoint.ID())
	if !same || !known || d.short || d.needsRecords {
		return false, nil
	}
	for _, sink := range l.table.Sinks {
		if !sink.MergeTree() {
			continue
		}
		if alive, err := remembers(ctx, l.endpoint, sink, flight.Since); !alive {
			return false, w.failedLook(ctx, l, err)
		}
	}
	return true, nil
}

// failedLook returns the error of a question about a flight, so that it is asked again. When a
// server that is up keeps failing them, it returns nil, and no answer has to do.
func (w *worker) failedLook(ctx context.Context, l leg, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() == nil && l.endpoint.Ping(ctx) == nil {
		if w.trip.doubt.failedLooks++; w.trip.doubt.failedLooks >= maxFailedLooks {
			return nil
		}
	}
	return fmt.Errorf("asking whether an insert landed: %w", err)
}

// settle is resolve by the server's records.
func (w *worker) settle(ctx context.Context, l leg, flight wal.Flight) (unsent bool, err error) {
	d := &w.trip.doubt
	piece := l.piece.Piece(l.piece.From, flight.To)
	rows := l.rows
	if l.piece.To != flight.To {
		rows = 0
	}
	r, err := readRecords(ctx, l.endpoint, l.table.Name, l.queryID(piece), flight)
	if err := w.failedLook(ctx, l, err); err != nil {
		return false, err
	}
	if r.running {
		d.quiet = time.Time{}
		return false, pause{"waiting for an earlier attempt that the server is still running", 2 * lookAgain}
	}
	source := l.table.Sinks[0]
	// An insert is one block, so a table without partitions has all of it or nothing.
	whole := r.parts > 0 && (rows > 0 && r.partRows >= rows || source.PartitionKey == "" && !d.short && !r.Finished)

	switch {
	case r.Finished && r.Written >= rows, whole && len(l.table.Sinks) == 1:
		w.log.Info().Str("query_id", l.queryID(piece)).Msg("the server's records show that an insert in doubt has landed")
		return false, w.confirm(l, piece, r.Written, 0)
	case r.Finished:
		return false, w.spend(l, piece, r.Written)
	case r.Unstarted || r.failedCleanly() && storesParts(l.table):
		return true, l.cargo.Return()
	}

	if d.quiet.IsZero() {
		d.quiet = time.Now()
	}
	patience := transitGrace
	if r.readable && !r.flushed {
		patience = w.config.Shipping.LogFlushDelay.Std()
	}
	if left := patience - time.Since(d.quiet); left > 0 {
		return false, pause{"waiting for the server's records to show whether an insert landed", min(left, 4*lookAgain)}
	}

	switch {
	case whole && source.Window == 0 && !l.cargo.Replayed:
		// Sending it again would feed the views, but double the table's own rows. They are kept
		// for an operator, who can export them for the views.
		l.piece = piece
		return false, w.reject(l, *unfit(proto.ErrUnknownStatusOfInsert, "UNKNOWN_STATUS_OF_INSERT",
			"the table has these rows, but their insert did not finish, so its views may lack them"))
	case whole && source.Window == 0:
		w.log.Error().Str("query_id", l.queryID(piece)).Msg("an insert landed in the table but did not finish, so its views may lack the rows")
		return false, w.confirm(l, piece, 0, 0)
	case d.short && !r.readable:
		return false, w.spend(l, piece, 0)
	case l.unfit != nil:
		// Its flight goes with it, so that a replay is in the same doubt.
		l.piece = piece
		return false, w.reject(l, *l.unfit)
	}
	if settles, err := w.tokenSettles(ctx, l, flight); err != nil {
		return false, err
	} else if settles {
		// An ALTER has made us add flags to the rows. Other bytes would get another token, but
		// here that would double them, and the rows are the same.
		l.digest = flight.Digest
		return false, w.send(ctx, l, &flight)
	}
	w.possibleDuplicate(l, piece, "neither its token nor the server's records can tell whether it landed")
	return true, l.cargo.Return()
}

// spend handles an insert that the server finished with only its first rows, as it does when
// something on the way cuts the body between two frames. Under the same token the rest would be
// dropped as a repeat.
func (w *worker) spend(l leg, piece segment.Piece, written int64) error {
	if l.cargo.Progress().Round >= maxRounds {
		l.piece = piece
		return w.reject(l, *unfit(proto.ErrIncorrectData, "INCORRECT_DATA", "the server keeps confirming fewer rows than it is sent"))
	}
	landed, left := piece.From, written
	// Views add to the count, and verbatim batches have none of their own.
	if len(l.table.Sinks) == 1 && l.cargo.Header.Layout.HasRows() {
		err := piece.Each(func(number int, batch segment.Meta, _ io.Reader) error {
			if int64(batch.Rows) > left {
				return errEndOfRun
			}
			landed, left = number+1, left-int64(batch.Rows)
			return nil
		})
		if err != nil && !errors.Is(err, errEndOfRun) {
			return err
		}
	}
	if left > 0 || written == 0 {
		w.possibleDuplicate(l, piece, "the server stored a part of it")
	}
	return w.settled(l.cargo.Spend(landed))
}

func (w *worker) possibleDuplicate(l leg, piece segment.Piece, why string) {
	w.trouble.duplicate()
	w.log.Warn().Str("query_id", l.queryID(piece)).Msg("possible duplicate: an insert is sent again, though " + why)
}

// wroteNothing reports whether the server's records show that the attempt which has just failed
// in a view left no part anywhere, as when the table itself has the engine Null.
func (w *worker) wroteNothing(ctx context.Context, l leg) bool {
	if !storesParts(l.table) {
		return false
	}
	r, err := readRecords(ctx, l.endpoint, l.table.Name, l.queryID(l.piece), *l.cargo.Progress().Flight)
	return err == nil && r.failedCleanly()
}

// storesParts reports whether the part log would show all that an insert into the table stores.
func storesParts(table *catalog.Table) bool {
	return !slices.ContainsFunc(table.Sinks, func(s catalog.Sink) bool { return !s.MergeTree() && !s.PassesOn() })
}
