package shipper

import (
	"context"
	"fmt"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// records are what a server's system tables say about a flight. Any of them may be off or closed
// to us, and the logs are written on a timer, so what they do not show proves nothing.
type records struct {
	running bool
	// flushed means that the logs were brought up to date first; readable that one could be read.
	flushed, readable bool

	// Finished means that an attempt succeeded, and wrote so many rows.
	Finished bool  `json:"finished"`
	Written  int64 `json:"written"`
	// Failed means that the flight's first attempt ended with an exception, Unstarted that every attempt
	// ended before it began.
	Failed    bool `json:"failed"`
	Unstarted bool `json:"unstarted"`

	// partsKnown means that the part log was read after it was flushed.
	partsKnown                 bool
	parts, partRows, viewParts int64
}

func (r records) failedCleanly() bool {
	return r.Failed && r.partsKnown && r.parts == 0 && r.viewParts == 0
}

// serverTime is a time of ours on the server's clock, early enough to cover rounding and delay.
func serverTime(t time.Time) string {
	return fmt.Sprintf("(now() - %d)", max(0, int64(time.Since(t).Seconds()))+2)
}

// closedToUs reports whether the error is a lasting refusal and not a passing fault.
func closedToUs(err error) bool {
	code := clickhouse.Code(err)
	return code == proto.ErrAccessDenied || code == proto.ErrUnknownTable || code == proto.ErrUnknownDatabase
}

func readRecords(ctx context.Context, endpoint *clickhouse.Endpoint, table segment.Table, id string, flight wal.Flight) (r records, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	id = clickhouse.QuoteString(id)

	// In this order: a query writes its last log entry before it leaves the process list.
	type count struct {
		N int `json:"n"`
	}
	running, err := clickhouse.SelectOne[count](ctx, endpoint, "SELECT count() AS n FROM system.processes WHERE query_id = "+id)
	if err != nil && !closedToUs(err) || running.N > 0 {
		return records{running: running.N > 0}, err
	}
	_, err = endpoint.Query(ctx, clickhouse.Query{SQL: "SYSTEM FLUSH LOGS"})
	flushed := err == nil

	// The stamp finds the flight's own entries; the date only spares the server a long scan.
	first := clickhouse.QuoteString(stamp(flight))
	r, err = clickhouse.SelectOne[records](ctx, endpoint, fmt.Sprintf(`SELECT
		toBool(countIf(type = 'QueryFinish')) AS finished,
		argMinIf(written_rows, event_time_microseconds, type = 'QueryFinish') AS written,
		toBool(countIf(type > 'QueryFinish' AND log_comment = %[1]s)) AS failed,
		toBool(failed AND countIf(type != 'ExceptionBeforeStart' OR exception_code = %[2]d) = 0) AS unstarted
		FROM system.query_log WHERE event_date >= toDate(%[3]s) - 1 AND query_id = %[4]s AND startsWith(log_comment, %[1]s)`,
		first, proto.ErrQueryWithSameIDIsAlreadyRunning, serverTime(flight.Since), id))
	if err != nil && !closedToUs(err) {
		return records{}, err
	}
	r.flushed, r.readable = flushed, err == nil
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
	const deduplicated = 389
	p, err := clickhouse.SelectOne[parts](ctx, endpoint, fmt.Sprintf(`WITH database = %s AND table = %s AS ours
		SELECT countIf(ours) AS own, sumIf(rows, ours AND error = 0) AS own_rows, countIf(NOT ours) AS others FROM system.part_log
		WHERE event_date >= toDate(%[3]s) AND event_time >= %[3]s AND query_id = %s AND event_type = 'NewPart' AND error IN (0, %d)`,
		clickhouse.QuoteString(table.Database), clickhouse.QuoteString(table.Name), serverTime(flight.Since), id, deduplicated))
	if err != nil && !closedToUs(err) {
		return records{}, err
	}
	r.parts, r.partRows, r.viewParts = p.Own, p.Rows, p.Others
	r.readable, r.partsKnown = r.readable || err == nil, flushed && err == nil
	return r, nil
}

// remembers reports whether a table would surely still know a token that it got at the given time.
// Its window counts blocks, ours and everyone else's, and block numbers bound how many have come since.
func remembers(ctx context.Context, endpoint *clickhouse.Endpoint, sink catalog.Sink, since time.Time) (bool, error) {
	// The margin is for the resend to get there.
	if sink.Seconds > 0 && time.Since(since) > time.Duration(sink.Seconds)*time.Second*9/10 {
		return false, nil
	}
	// A replicated table numbers each partition's blocks apart, any other all of them together.
	counter := "1"
	if sink.Replicated() {
		counter = "partition_id"
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	type blocks struct {
		N int `json:"n"`
	}
	later, err := clickhouse.SelectOne[blocks](ctx, endpoint, fmt.Sprintf(`SELECT sum(later) AS n FROM (
		SELECT %s AS counter, max(max_block_number) - maxIf(max_block_number, modification_time < %s) AS later
		FROM system.parts WHERE database = %s AND table = %s GROUP BY counter)`,
		counter, serverTime(since), clickhouse.QuoteString(sink.Name.Database), clickhouse.QuoteString(sink.Name.Name)))
	if closedToUs(err) {
		return false, nil
	}
	return err == nil && later.N < sink.Window, err
}
