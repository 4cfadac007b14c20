package model

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

type queryEvent uint8

const (
	exceptionBeforeStart queryEvent = iota
	queryStart
	// queryEnd is QueryFinish, or with a code ExceptionWhileProcessing.
	queryEnd
)

// queryEntry is a row of system.query_log.
type queryEntry struct {
	time    time.Time
	event   queryEvent
	comment string
	code    proto.Error
	written int64
}

// partEntry is a NewPart of system.part_log. One that was deduplicated has no rows.
type partEntry struct {
	time                      time.Time
	queryID, table, partition string
	rows                      int64
}

func (n *node) logQuery(r *request, event queryEvent, err error) {
	if event != queryStart {
		n.cluster.options.Log("%s: %q into %s ends with %d of %d rows written: %v", n.name, r.settings["log_comment"], r.Table.Name, r.written, len(r.rows), err)
	}
	if r.settings.isOn("log_queries") && !errors.Is(err, ErrReset) {
		n.queries = append(n.queries, queryEntry{time.Now(), event, r.settings["log_comment"], clickhouse.Code(err), r.written})
	}
}

// flushOnTimer catches up with the server's timers. Each log has its own.
func (n *node) flushOnTimer() {
	last := time.Now().Truncate(logFlushEvery)
	for n.flushedQueries < len(n.queries) && n.queries[n.flushedQueries].time.Before(last) {
		n.flushedQueries++
	}
	last = time.Now().Add(logFlushEvery / 2).Truncate(logFlushEvery).Add(-logFlushEvery / 2)
	for n.flushedParts < len(n.parts) && n.parts[n.flushedParts].time.Before(last) {
		n.flushedParts++
	}
}

// serverTime is what clickhouse.ServerTime comes to.
func serverTime(t time.Time) time.Time {
	return time.Now().Truncate(time.Second).Add(-time.Since(t).Truncate(time.Second) - 2*time.Second)
}

// Records takes as many queries as with a real server, so a balancer may give each to another node.
func (c *client) Records(ctx context.Context, send clickhouse.Send) (r clickhouse.Records, err error) {
	var nodes []string
	read := func(answer func(*node)) error {
		return c.query(ctx, func(n *node) error {
			if !c.cluster.denies(ReadLogs) {
				n.flushOnTimer()
				answer(n)
				nodes = append(nodes, n.name)
			}
			return nil
		})
	}
	defer func() { c.cluster.options.Log("the records of %s: %+v, %v", send.QueryID, r, err) }()

	if err := read(func(n *node) { r.Running = n.running[send.QueryID] }); err != nil || r.Running {
		return r, err
	}
	r.Flushed = c.query(ctx, (*node).flush) == nil
	if err := read(func(n *node) { n.readQueries(send, &r) }); err != nil {
		return clickhouse.Records{}, err
	}
	if r.Finished {
		return r, nil
	}
	if err := read(func(n *node) { n.readParts(send, &r) }); err != nil {
		return clickhouse.Records{}, err
	}
	if len(slices.Compact(nodes)) > 1 {
		r.Node = ""
	}
	return r, nil
}

func (n *node) flush() error {
	if n.cluster.denies(FlushLogs) {
		return denied("SYSTEM FLUSH LOGS ON *.*")
	}
	n.flushedQueries, n.flushedParts = len(n.queries), len(n.parts)
	return nil
}

func (n *node) readQueries(send clickhouse.Send, r *clickhouse.Records) {
	r.Node, r.Uptime, r.Readable = n.name, n.uptime(), true
	first, again, started := send.LogComment(false), send.LogComment(true), false
	for _, e := range n.queries[:n.flushedQueries] {
		if e.comment != first && e.comment != again {
			continue
		}
		if e.event == queryEnd && e.code == 0 && !r.Finished {
			r.Finished, r.Written = true, e.written
		}
		if e.comment == first {
			r.FailedWith = max(r.FailedWith, e.code)
		}
		r.Repeated = r.Repeated || e.comment == again && e.event != exceptionBeforeStart
		started = started || e.event != exceptionBeforeStart || e.code == proto.ErrQueryWithSameIDIsAlreadyRunning
	}
	r.Unstarted = r.FailedWith != 0 && !started && r.Flushed
}

func (n *node) readParts(send clickhouse.Send, r *clickhouse.Records) {
	r.PartsKnown = r.Flushed
	largest := map[string]int64{}
	for _, e := range n.parts[:n.flushedParts] {
		switch {
		case e.queryID != send.QueryID || e.time.Before(serverTime(send.Since)):
		case e.table == send.Table.Name:
			r.Parts++
			largest[e.partition] = max(largest[e.partition], e.rows)
		default:
			r.ViewParts++
		}
	}
	for _, rows := range largest {
		r.PartRows += rows
	}
}

func (c *client) BlocksSince(ctx context.Context, cluster string, name segment.Table, _ bool, since time.Time) (most int, err error) {
	err = c.query(ctx, func(asked *node) error {
		if c.cluster.denies(ReadParts) {
			return denied("SELECT ON system.parts")
		}
		return asked.eachShard(cluster, false, func(n *node, _ int) {
			written := n.tables[name.Name].storage.written
			before, _ := slices.BinarySearchFunc(written, serverTime(since), time.Time.Compare)
			most = max(most, len(written)-before)
		})
	})
	return most, err
}

// PartCounts pretends that merges take a minute, and that the server bears 100 parts.
func (c *client) PartCounts(ctx context.Context, cluster string, tables []segment.Table) (counts []clickhouse.PartCount, err error) {
	for _, table := range tables {
		parts, err := c.BlocksSince(ctx, cluster, table, false, time.Now().Add(-time.Minute))
		if err != nil {
			return nil, err
		}
		counts = append(counts, clickhouse.PartCount{Table: table, Parts: parts, Limit: 100})
	}
	return counts, nil
}
