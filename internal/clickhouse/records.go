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

// stamp tells the send's attempts from earlier sends of the same piece.
func (s Send) stamp() string { return fmt.Sprintf("%d.", s.Since.UnixMilli()) }

const repeatMark = "again"

// LogComment names an attempt also where a gateway replaces its query id.
func (s Send) LogComment(repeat bool) string {
	if repeat {
		return s.stamp() + repeatMark + " " + s.QueryID
	}
	return s.stamp() + " " + s.QueryID
}

// Records are what a node's system tables say about a send. Any of them may be off or closed to
// us, and the logs are written on a timer, so what they do not show proves little.
type Records struct {
	// Node gave every answer, and has been up for Uptime seconds. It is empty if several nodes answered.
	Node   string `json:"node"`
	Uptime int64  `json:"uptime"`

	Running bool
	// Flushed means that the logs were brought up to date first; Readable that one could be read.
	Flushed, Readable bool

	// Finished means that an attempt succeeded. The first that did wrote so many rows.
	Finished bool  `json:"finished"`
	Written  int64 `json:"written"`
	// Repeated means that a repeat has got as far as to start.
	Repeated bool `json:"repeated"`
	// FailedWith is the exception with which the first attempt ended, or 0.
	FailedWith proto.Error `json:"failed_with"`
	// Unstarted means that every attempt was refused before it began.
	Unstarted bool `json:"unstarted"`

	// PartsKnown means that both logs were read after they were flushed.
	PartsKnown bool
	// Parts and PartRows are what the attempts stored in the table itself, ViewParts in others.
	// PartRows counts only each partition's largest part, since two attempts may have stored the same rows.
	Parts, PartRows, ViewParts int64
}

// ServerTime is SQL for a time of ours on the server's clock, early enough to cover rounding and delay.
func ServerTime(t time.Time) string {
	return fmt.Sprintf("(now() - %d)", max(0, int64(time.Since(t).Seconds()))+2)
}

// ClosedToUs reports whether a query about a table met a lasting refusal and not a passing fault.
func ClosedToUs(err error) bool {
	code := Code(err)
	return code == proto.ErrAccessDenied || Has(code, MissingTable)
}

func (h overHTTP) Records(ctx context.Context, send Send) (Records, error) {
	id, since := QuoteString(send.QueryID), ServerTime(send.Since)
	// The shards of a Distributed table log their parts of an insert under the same comment.
	isOurs := func(comment string) string {
		return fmt.Sprintf("is_initial_query AND (query_id = %s OR endsWith(%s, %[1]s))", id, comment)
	}

	// In this order: a query writes its last log entry before it leaves the process list.
	type processes struct {
		Node string `json:"node"`
		N    int    `json:"n"`
	}
	running, err := SelectOne[processes](ctx, h.Endpoint,
		"SELECT "+nodeSQL+" AS node, count() AS n FROM system.processes WHERE "+isOurs("Settings['log_comment']"))
	if err != nil && !ClosedToUs(err) || running.N > 0 {
		return Records{Running: running.N > 0}, err
	}
	flushed := h.Exec(ctx, "SYSTEM FLUSH LOGS") == nil

	type queries struct {
		Records
		IDs []string `json:"ids"`
	}
	// The comment finds the send's own entries; the date only spares the server a long scan.
	q, err := SelectOne[queries](ctx, h.Endpoint, fmt.Sprintf(`WITH startsWith(log_comment, %[1]s) AS again
		SELECT %[2]s AS node, uptime() AS uptime, groupUniqArray(query_id) AS ids,
		toBool(countIf(type = 'QueryFinish')) AS finished,
		argMinIf(written_rows, event_time_microseconds, type = 'QueryFinish') AS written,
		toBool(countIf(again AND type != 'ExceptionBeforeStart')) AS repeated,
		maxIf(exception_code, NOT again) AS failed_with,
		toBool(failed_with != 0 AND countIf(type != 'ExceptionBeforeStart' OR exception_code = %[3]d) = 0) AS unstarted
		FROM system.query_log WHERE event_date >= toDate(%[4]s) - 1 AND startsWith(log_comment, %[5]s) AND %[6]s`,
		QuoteString(send.stamp()+repeatMark), nodeSQL, proto.ErrQueryWithSameIDIsAlreadyRunning, since, QuoteString(send.stamp()), isOurs("log_comment")))
	if err != nil && !ClosedToUs(err) {
		return Records{}, err
	}
	r := q.Records
	r.Flushed, r.Readable = flushed, err == nil
	// Without a flush, later attempts and the parts may be missing still.
	r.Unstarted = r.Unstarted && flushed
	if r.Finished {
		return r, nil
	}

	type parts struct {
		Node   string `json:"node"`
		Own    int64  `json:"own"`
		Rows   int64  `json:"own_rows"`
		Others int64  `json:"others"`
	}
	p, err := SelectOne[parts](ctx, h.Endpoint, fmt.Sprintf(`WITH database = %[1]s AND table = %[2]s AS ours
		SELECT %[3]s AS node, countIf(ours) AS own, countIf(NOT ours) AS others,
		arraySum(maxMapIf([partition_id], [rows], ours AND error = 0).2) AS own_rows FROM system.part_log
		WHERE event_date >= toDate(%[4]s) AND event_time >= %[4]s AND query_id IN (%[5]s) AND event_type = 'NewPart' AND error IN (0, %[6]d)`,
		QuoteString(send.Table.Database), QuoteString(send.Table.Name), nodeSQL, ServerTime(send.Since),
		QuoteStrings(append(q.IDs, send.QueryID)), proto.ErrInsertWasDeduplicated))
	if err != nil && !ClosedToUs(err) {
		return Records{}, err
	}
	r.Parts, r.PartRows, r.ViewParts = p.Own, p.Rows, p.Others
	r.Readable, r.PartsKnown = r.Readable || err == nil, flushed && r.Readable && err == nil
	if running.Node != "" && running.Node != r.Node || p.Node != "" && p.Node != r.Node {
		r.Node = ""
	}
	return r, nil
}

// BlocksSince goes by block numbers, which merges keep.
func (h overHTTP) BlocksSince(ctx context.Context, cluster string, table segment.Table, replicated bool, since time.Time) (int, error) {
	// A replicated table numbers each partition's blocks apart, any other all of them together.
	counter := "''"
	if replicated {
		counter = "partition_id"
	}
	type blocks struct {
		N int `json:"n"`
	}
	most, err := SelectOne[blocks](ctx, h.Endpoint, fmt.Sprintf(`SELECT max(total) AS n FROM (SELECT sum(later) AS total FROM (
		SELECT shardNum() AS shard, %s AS counter, max(max_block_number) - maxIf(max_block_number, modification_time < %s) AS later
		FROM %s WHERE database = %s AND table = %s GROUP BY shard, counter) GROUP BY shard)`,
		counter, ServerTime(since), system(cluster, "parts"), QuoteString(table.Database), QuoteString(table.Name)))
	return most.N, err
}
