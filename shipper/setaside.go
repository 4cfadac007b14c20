package shipper

import (
	"context"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// SetAside moves a table's oldest segment to quarantine, for an error that will never pass.
func (s *Shipper) SetAside(ctx context.Context, table segment.Table) (report.Moved, error) {
	return s.setAside(ctx, table, false, nil)
}

// SetAsideQueue is SetAside for every segment that the queue holds now.
func (s *Shipper) SetAsideQueue(ctx context.Context, table segment.Table) (report.Moved, error) {
	return s.setAside(ctx, table, true, nil)
}

// MoveQueue moves all that a table's queue holds now to the end of another's, in order. That table
// must exist. Each segment is set aside and then replayed, so a crash or an error leaves it in one
// of the two queues or in quarantine.
func (s *Shipper) MoveQueue(ctx context.Context, table, into segment.Table, rename map[string]string) (report.Moved, error) {
	if err := s.checkExists(ctx, into); err != nil {
		return report.Moved{}, err
	}
	return s.setAside(ctx, table, true, func(e newEntry) error {
		if len(rename) > 0 {
			e.rename = rename
		}
		_, err := s.store.ReplayInto(e.id, into, e.rename)
		return err
	})
}

// newEntry is a segment that has just been set aside.
type newEntry struct {
	id     string
	totals segment.Totals
	// rename is what an earlier replay had given it.
	rename map[string]string
}

// setAside calls then, unless that is nil, for each entry that it makes.
func (s *Shipper) setAside(ctx context.Context, table segment.Table, all bool, then func(newEntry) error) (moved report.Moved, err error) {
	w, err := s.workerOf(table)
	if err != nil {
		return moved, err
	}
	if err := w.acquire(ctx); err != nil {
		return moved, err
	}
	defer w.retryNow()
	defer w.release()
	state := w.queue.Report()
	reason := "an operator set these rows aside"
	if last := w.trouble.fill(&state); last != nil {
		reason += "; the last error was: " + last.Error()
	}
	segments := state.PendingSegments
	if !all {
		segments = min(segments, 1)
	}
	for ; segments > 0 && err == nil; segments-- {
		var e *newEntry
		if err = ctx.Err(); err == nil {
			e, err = w.setAsideOldest(reason)
		}
		if e == nil {
			continue
		}
		moved.Entries++
		moved.Rows += e.totals.Rows
		moved.Uncounted += e.totals.Uncounted
		if then != nil {
			err = then(*e)
		}
	}
	if moved.Entries > 0 {
		w.log.Warn().Int64("rows", moved.Rows).AnErr("stopped_by", err).Msg("an operator took rows out of the queue")
		w.progress.end(false, false)
		w.succeeded()
	}
	return moved, err
}

// setAsideOldest returns nil if the oldest segment had no rows to keep.
func (w *worker) setAsideOldest(reason string) (*newEntry, error) {
	head, err := w.queue.Take()
	if head == nil {
		return nil, err
	}
	defer head.Close()
	progress := head.Progress()
	piece := head.Piece(progress.From, progress.End)
	totals, err := piece.Totals()
	if err != nil {
		return nil, err
	}
	if totals.Batches == 0 {
		return nil, head.Confirm(progress.End, 0)
	}
	start := time.Now()
	quarantined, err := head.Reject(progress.End, rejectionOf(clickhouse.NewException(proto.ErrAborted, reason)))
	if err != nil || !quarantined {
		return nil, err
	}
	// So that the rows' acks still lead somewhere.
	w.record(report.Shipment{
		Table: w.queue.Table().String(), Segment: piece.ID.String(), FirstBatch: piece.From, Batches: piece.To - piece.From,
		Seconds: time.Since(start).Seconds(), Rows: totals.Rows, Uncounted: totals.Uncounted, Bytes: totals.Stored, SealedBy: progress.SealedBy,
	}, report.Quarantined)
	return &newEntry{piece.Name(), totals, head.Rename}, nil
}
