package ingest

import (
	"context"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// appendBody stores the batch that was made of a body, and waits as long as its ack requires. A
// nil error means that the batch is on disk, whether or not that wait ran out.
func (c *Core) appendBody(ctx context.Context, queue *wal.Queue, layout *segment.Layout, b *Body, wait time.Duration, table *config.Table) (wal.Receipt, error) {
	if b.work.lacks > 0 {
		return wal.Receipt{}, errNoMemory // or the next attempt would store the batch again
	}
	b.keepOnlyBatch()
	c.awaitConflicts(ctx, queue.Table())
	mode := wal.Durable
	switch {
	case wait > 0:
		mode = wal.Delivered
	case b.batch.Uncounted() && c.cluster.Reachable() && !isBehind(queue):
		// Nobody has checked this batch, so its caller should hear if the server refuses it.
		mode, wait = wal.Answered, max(c.state.Load().Shipping.VerdictTimeout, table.WaitForDelivery).Std()
	case table.WaitForDelivery > 0 && c.cluster.Reachable():
		mode, wait = wal.Answered, table.WaitForDelivery.Std()
	}
	if mode != wal.Durable {
		b.batch.OnStored = b.keepNothing
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, wait)
		defer cancel()
	}
	receipt, err := queue.Append(ctx, layout, b.batch, mode)
	if err == nil {
		c.countAck(receipt, b.batch, mode, b.arrived)
	}
	return receipt, err
}

// A queue is behind when it has a sealed segment this old, or this many segments, or this many bytes.
const (
	behindAge      = 2 * time.Second
	behindSegments = 3
	behindBytes    = 4 << 20
)

// isBehind reports whether a caller who waited for the server's answer would first wait for a
// backlog. Many would time out, and send their rows again.
func isBehind(queue *wal.Queue) bool {
	r := queue.Report()
	return r.PendingSegments >= behindSegments || r.PendingSegments > 1 && r.OldestSeconds > behindAge.Seconds() || r.PendingBytes > behindBytes
}

func (c *Core) countAck(receipt wal.Receipt, batch *segment.Batch, mode wal.Mode, arrived time.Time) {
	switch {
	case receipt.Duplicate:
		c.metrics.Duplicate.Inc()
	case batch.Statement != nil:
		c.metrics.Verbatim.Inc()
	default:
		c.metrics.Transcoded.Inc()
	}
	if mode != wal.Delivered {
		c.metrics.AckSeconds.Observe(time.Since(arrived).Seconds())
	}
}
