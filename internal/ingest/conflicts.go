package ingest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// This file has the barriers that a queued insert passes.

// noteSchema spares inserts the graph of tables until one is seen whose rows involve another.
func (c *Core) noteSchema(schema *catalog.Table) {
	passesOn := len(schema.Sinks) > 1 || slices.ContainsFunc(schema.Sinks, func(s catalog.Sink) bool { return s.Engine == "Buffer" || s.Engine == "Alias" }) ||
		slices.ContainsFunc(schema.Columns, func(column chtype.Column) bool { return clickhouse.MayReadTable.MatchString(column.Expression) })
	if passesOn && c.watch(schema.Name).schema.Swap(schema) != schema {
		c.graph.Invalidate(false)
		c.passesRowsOn.Store(true)
	}
}

// awaitConflicts lets the rows of other tables go first where the order matters: if a view of one
// table reads the other, or both write to a table that keeps the last row. It never refuses an insert.
func (c *Core) awaitConflicts(ctx context.Context, table segment.Table) {
	st := c.state.Load()
	if !c.passesRowsOn.Load() || !st.Barriers.Reads {
		return
	}
	var barriers []wal.Barrier
	for _, other := range c.graph.ForInsert(ctx).Conflicts(table) {
		if b, ok := c.store.Barrier(other); ok {
			barriers = append(barriers, b)
		}
	}
	if len(barriers) > 0 && c.cluster.Reachable() {
		pass(ctx, st.Barriers.Timeout.Std(), barriers...)
	}
}

// pass waits at the barriers for as long as there is hope.
func pass(ctx context.Context, timeout time.Duration, barriers ...wal.Barrier) {
	began := time.Now()
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, b := range barriers {
		b.Hurry()
	}
	for _, b := range barriers {
		if errors.Is(b.Wait(waiting), context.DeadlineExceeded) && ctx.Err() == nil {
			b.GiveUp(errTooSlow(began))
		}
	}
}
