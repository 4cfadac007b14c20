package ingest

import (
	"context"
	"fmt"
	"time"

	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// tokenKey is the key of a batch whose caller chose one.
func tokenKey(token string) segment.Key { return segment.NewKey("given", token) }

// contentKey is the key of a batch whose table recognises repeats by content. It covers the data as
// sent, since stored rows differ by the time that fills a DEFAULT now().
func contentKey(b *Body, dataAt int, s *segment.Statement) (segment.Key, error) {
	sum, err := b.hash(dataAt)
	return segment.NewKey("content", fmt.Sprintf("%q %q %q", s.Format, s.Columns, flatten(s.Settings)), string(sum)), err
}

// appendBody stores the batch that was made of a body, and waits as long as its ack requires. A
// nil error means that the batch is on disk, whether or not that wait ran out.
func (c *Core) appendBody(ctx context.Context, queue *wal.Queue, layout *segment.Layout, b *Body, wait time.Duration) (wal.Receipt, error) {
	b.closeText()
	mode := wal.Durable
	switch {
	case wait > 0:
		mode = wal.Delivered
	case !layout.HasRows() && c.cluster.Reachable():
		// Nobody has checked a verbatim batch, so its caller should hear if the server refuses it.
		mode, wait = wal.Answered, c.state.Load().Shipping.VerdictTimeout.Std()
	}
	if mode != wal.Durable {
		b.memory.shrink(int64(b.batch.Held())) // the wait may be long
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, wait)
		defer cancel()
	}
	receipt, err := queue.Append(ctx, layout, b.batch, mode)
	if err == nil {
		c.countAck(receipt, layout, mode, b.arrived)
	}
	return receipt, err
}

func (c *Core) countAck(receipt wal.Receipt, layout *segment.Layout, mode wal.Mode, arrived time.Time) {
	switch {
	case receipt.Duplicate:
		c.metrics.Duplicate.Inc()
	case !layout.HasRows():
		c.metrics.Verbatim.Inc()
	default:
		c.metrics.Transcoded.Inc()
	}
	if mode != wal.Delivered {
		c.metrics.AckSeconds.Observe(time.Since(arrived).Seconds())
	}
}
