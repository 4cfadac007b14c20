package shipper

import (
	"cmp"
	"errors"
	"io"
	"math"
	"net/http"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// The actions in this file take batches out of the queue.

// piece returns the batches that the attempt is about: those in doubt, if any are.
func (a *attempt) piece() segment.Piece {
	piece := a.request.Piece
	if flight := a.head.Progress().Flight; flight != nil {
		piece.To = flight.To
	}
	return piece
}

func (a *attempt) confirm() error {
	w, to, written := a.worker, a.piece().To, a.evidence.reply.written
	if a.delivery.stage == unsent {
		// All its batches were damaged, and are in quarantine.
		return a.head.Confirm(to, 0)
	}
	if records := a.evidence.records; records != nil {
		written = records.Written
		w.log.Info().Str("query_id", a.queryID()).Msg("the server's records show that an insert in doubt has landed")
	}
	if len(a.request.Dropped) > 0 {
		w.log.Warn().Strs("columns", a.request.Dropped).Int64("rows", a.request.Rows).Msg("left out the values of columns that the table no longer has")
	}
	w.metrics.DeliverySeconds.Observe(a.head.Age().Seconds())
	shipment := a.shipment()
	if shipment.Uncounted > 0 && len(a.table.Sinks) == 1 && written > 0 {
		// With views or shards, the server's count is of more than these rows.
		shipment.Rows, shipment.Uncounted = written, 0
	}
	w.record(shipment, report.Confirmed)
	w.trouble.recount(shipment.Rows-a.request.Totals.Rows, shipment.Uncounted)
	if a.request.Totals.Batches > 1 {
		// It is no one caller's count.
		written = 0
	}
	a.delivery.maxBatches = min(2*a.delivery.maxBatches, math.MaxInt32)
	w.blamed, w.columnMissingSince = 0, time.Time{}
	// Only a piece that came near the bound shows that the server takes as much.
	if a.request.Cost > w.maxCost/2 && w.maxCost > 0 && w.maxCost < insert.MaxCost {
		w.maxCost += w.maxCost/8 + 1
	}
	return a.head.Confirm(to, written)
}

// uncounted returns how many of the piece's batches have rows that nobody has counted. Those that
// were accepted without a schema are counted as they are transcoded.
func (a *attempt) uncounted() int64 {
	if a.request.Verbatim || a.request.Rows == 0 {
		return a.request.Totals.Uncounted
	}
	return 0
}

var errPastWritten = errors.New("past the rows that were written")

// confirmPart confirms the batches that the records show as written whole.
func (a *attempt) confirmPart() error {
	piece, written := a.piece(), a.evidence.records.Written
	landed, rest := piece.From, written
	// Views add to the count, and verbatim batches have none of their own.
	if len(a.table.Sinks) == 1 && piece.Header.Layout.HasRows() && !a.request.Verbatim {
		err := piece.Each(func(number int, batch segment.Meta, _ io.Reader) error {
			if int64(batch.Rows) > rest {
				return errPastWritten
			}
			landed, rest = number+1, rest-int64(batch.Rows)
			return nil
		})
		if err != nil && !errors.Is(err, errPastWritten) {
			return err
		}
	}
	if rest > 0 || written == 0 {
		a.countDuplicate("the server stored a part of it")
	}
	if shipment := a.shipment(); landed > piece.From {
		shipment.Batches, shipment.Rows = landed-piece.From, written-rest
		a.worker.record(shipment, report.Confirmed)
	}
	return a.head.ConfirmPart(landed)
}

func (a *attempt) reject(reason *clickhouse.Exception) error {
	w, piece := a.worker, a.piece()
	if a.evidence.reply.failure != nil {
		a.countRejection()
		reason = exceptionOf(a.err)
	}
	reason = cmp.Or(reason, a.request.Reason)
	progress, shipment := a.head.Progress(), a.shipment()
	if end := progress.End; piece.To < end && progress.Flight == nil && !a.head.Awaited(piece.From) && a.head.Overdrawn() {
		grouped := *reason
		grouped.Message += " The proxy's disk quota is used up, so the rest of the segment went to quarantine with these rows, untried. A replay sorts them."
		piece.To, reason = end, &grouped
	}
	quarantined, err := a.head.Reject(piece.To, rejectionOf(reason))
	switch {
	case quarantined:
		if a.delivery.failures >= failuresToBlame && !a.request.Verbatim {
			w.blamed++
		}
		w.record(shipment, report.Quarantined)
		if w.trouble.worthLogging("quarantine", reason.Code) {
			w.log.Error().Str("entry", piece.Name()).Int64("rows", a.request.Totals.Rows).Bool("may_have_landed", progress.MayHaveLanded()).
				Str("reason", reason.Message).Msg("rows went to quarantine")
		}
	case err == nil:
		w.record(shipment, report.Refused)
	}
	return err
}

// exceptionOf words a gateway's refusal of a size as the server would.
func exceptionOf(err error) *clickhouse.Exception {
	if e, ok := errors.AsType[*clickhouse.Exception](err); ok {
		return e
	}
	e := clickhouse.NewException(proto.ErrTooManyBytes, err.Error())
	e.Status = http.StatusRequestEntityTooLarge
	return e
}

func rejectionOf(e *clickhouse.Exception) wal.Rejection {
	return wal.Rejection{Code: int(e.Code), Status: e.Status, Message: e.Message, Cause: e}
}

func (a *attempt) countRejection() {
	a.delivery.rejections++
	a.worker.trouble.count(a.err)
	if a.evidence.reply.failure.cause == tooLarge && a.request.Totals.Batches > 1 {
		a.worker.maxCost = a.request.Cost/2 + 1
	}
}

func (a *attempt) countDuplicate(why string) {
	a.delivery.counted = true
	a.worker.countDuplicate(a.queryID(), "an insert is sent again, though "+why)
}

func (w *worker) countDuplicate(queryID, why string) {
	w.trouble.duplicate(queryID)
	w.log.Warn().Str("query_id", queryID).Msg("possible duplicate: " + why)
}

// countDamagedDoubt is for batches that were damaged when they may have landed already. Their keys
// are free again, so their producers' resend would store them a second time.
func (w *worker) countDamagedDoubt(head *wal.Head) error {
	progress := head.Progress()
	to := progress.From
	if progress.SealedBy == wal.SealedByLostMarker {
		to = progress.End
	} else if progress.Flight != nil {
		to = progress.Flight.To
	}
	piece := head.Piece(progress.From, to)
	totals, err := piece.Totals()
	lost := to - progress.From - totals.Batches
	if progress.SealedBy == wal.SealedByLostMarker && len(head.Damage) > 0 {
		// Only the marker knew how many batches there were, so the damaged ones may lie past End.
		lost, piece.To = max(lost, 1), math.MaxInt32
	}
	if err == nil && lost > w.delivery.damagedInDoubt {
		w.delivery.damagedInDoubt = lost
		w.countDuplicate(queryIDPrefix+piece.Name(), "rows that may have landed are damaged, and a resend of them will be stored")
	}
	return err
}
