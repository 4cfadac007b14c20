package clickhouse

import (
	"context"
	"fmt"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Send names an INSERT and its repeats in the server's logs.
type Send struct {
	Table   segment.Table
	QueryID string
	// Since is when the first attempt began.
	Since time.Time
}

// LogComment tells the send's attempts from earlier sends of the same piece, and the first from its repeats.
func (s Send) LogComment(repeat bool) string {
	if repeat {
		return s.LogComment(false) + "again"
	}
	return fmt.Sprintf("%d.", s.Since.UnixMilli())
}

// Records are what a server's system tables say about a send. Any of them may be off or closed
// to us, and the logs are written on a timer, so what they do not show proves nothing.
type Records struct {
	Running bool
	// Flushed means that the logs were brought up to date first; Readable that one could be read.
	Flushed, Readable bool

	// Finished means that an attempt succeeded, and wrote so many rows.
	Finished bool  `json:"finished"`
	Written  int64 `json:"written"`
	// Failed means that the first attempt ended with an exception.
	Failed bool `json:"failed"`
	// Unstarted means that every attempt was refused before it began.
	Unstarted bool `json:"unstarted"`

	// PartsKnown means that the part log was read after it was flushed.
	PartsKnown bool
	// Parts and PartRows are what the attempts stored in the table itself, ViewParts in others.
	Parts, PartRows, ViewParts int64
}

// ServerTime is SQL for a time of ours on the server's clock, early enough to cover rounding and delay.
func ServerTime(t time.Time) string {
	return fmt.Sprintf("(now() - %d)", max(0, int64(time.Since(t).Seconds()))+2)
}

// ClosedToUs reports whether a query about a table met a lasting refusal and not a passing fault.
func ClosedToUs(err error) bool {
	code := Code(err)
	return code == proto.ErrAccessDenied || code == proto.ErrUnknownTable || code == proto.ErrUnknownDatabase
}

type count struct {
	N int `json:"n"`
}

func (h overHTTP) Records(ctx context.Context, send Send) (r Records, err error) {
	id, since := QuoteString(send.QueryID), ServerTime(send.Since)

	// In this order: a query writes its last log entry before it leaves the process list.
	running, err := SelectOne[count](ctx, h.Endpoint, "SELECT count() AS n FROM system.processes WHERE query_id = "+id)
	if err != nil && !ClosedToUs(err) || running.N > 0 {
		return Records{Running: running.N > 0}, err
	}
	flushed := h.Exec(ctx, "SYSTEM FLUSH LOGS") == nil

	// The comment finds the send's own entries; the date only spares the server a long scan.
	r, err = SelectOne[Records](ctx, h.Endpoint, fmt.Sprintf(`SELECT
		toBool(countIf(type = 'QueryFinish')) AS finished,
		argMinIf(written_rows, event_time_microseconds, type = 'QueryFinish') AS written,
		toBool(countIf(type > 'QueryFinish' AND log_comment = %[1]s)) AS failed,
		toBool(failed AND countIf(type != 'ExceptionBeforeStart' OR exception_code = %[2]d) = 0) AS unstarted
		FROM system.query_log WHERE event_date >= toDate(%[3]s) - 1 AND query_id = %[4]s AND startsWith(log_comment, %[1]s)`,
		QuoteString(send.LogComment(false)), proto.ErrQueryWithSameIDIsAlreadyRunning, since, id))
	if err != nil && !ClosedToUs(err) {
		return Records{}, err
	}
	r.Flushed, r.Readable = flushed, err == nil
	// Without a flush, later attempts and the parts may be missing still.
	r.Unstarted = r.Unstarted && flushed
	if r.Finished {
		return r, nil
	}

	type parts struct {
		Own    int64 `json:"own"`
		Rows   int64 `json:"own_rows"`
		Others int64 `json:"others"`
	}
	p, err := SelectOne[parts](ctx, h.Endpoint, fmt.Sprintf(`WITH database = %s AND table = %s AS ours
		SELECT countIf(ours) AS own, sumIf(rows, ours AND error = 0) AS own_rows, countIf(NOT ours) AS others FROM system.part_log
		WHERE event_date >= toDate(%[3]s) AND event_time >= %[3]s AND query_id = %s AND event_type = 'NewPart' AND error IN (0, %d)`,
		QuoteString(send.Table.Database), QuoteString(send.Table.Name), ServerTime(send.Since), id, proto.ErrInsertWasDeduplicated))
	if err != nil && !ClosedToUs(err) {
		return Records{}, err
	}
	r.Parts, r.PartRows, r.ViewParts = p.Own, p.Rows, p.Others
	r.Readable, r.PartsKnown = r.Readable || err == nil, flushed && err == nil
	return r, nil
}

// BlocksSince goes by block numbers, which merges keep.
func (h overHTTP) BlocksSince(ctx context.Context, table segment.Table, replicated bool, since time.Time) (int, error) {
	// A replicated table numbers each partition's blocks apart, any other all of them together.
	counter := "1"
	if replicated {
		counter = "partition_id"
	}
	later, err := SelectOne[count](ctx, h.Endpoint, fmt.Sprintf(`SELECT sum(later) AS n FROM (
		SELECT %s AS counter, max(max_block_number) - maxIf(max_block_number, modification_time < %s) AS later
		FROM system.parts WHERE database = %s AND table = %s GROUP BY counter)`,
		counter, ServerTime(since), QuoteString(table.Database), QuoteString(table.Name)))
	return later.N, err
}
