package shipper

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// pinned are settings that the guarantees rest on, so neither a profile nor a caller decides them.
var pinned = map[string]string{
	// A confirmation must mean stored.
	"async_insert":                  "0",
	"distributed_foreground_insert": "1",
	// A token must count, in the table and in its views.
	"insert_deduplicate": "1",
	"deduplicate_blocks_in_dependent_materialized_views": "1",
	// An insert is one block, which lands whole or not at all, and alike on every retry.
	"max_insert_block_size":                              "1048449",
	"min_insert_block_size_rows":                         "1000000000000",
	"min_insert_block_size_bytes":                        "1000000000000",
	"min_insert_block_size_rows_for_materialized_views":  "1048449",
	"min_insert_block_size_bytes_for_materialized_views": "268402944",
	"max_insert_threads":                                 "1",
	"optimize_trivial_insert_select":                     "0",
	// A lost reply is settled from the query log.
	"log_queries": "1",
	// Under an old compatibility, data that starts with SETTINGS would run as SQL with our rights.
	"allow_settings_after_format_in_insert": "0",
}

// pinnedWherePresent are those that older servers lack and would refuse.
var pinnedWherePresent = map[string]string{
	"deduplicate_insert":             "enable",
	"deduplicate_insert_select":      "enable_when_possible",
	"use_strict_insert_block_limits": "0",
	"input_format_max_block_wait_ms": "0",
	// No partition is committed before all are written. Otherwise a key or an index that throws
	// in a later one would leave the earlier ones stored, and splitting would double them.
	"max_insert_delayed_streams_for_parallel_write": "1000000",
}

// pinnedForInput lets input() have any structure that the table has had.
var pinnedForInput = map[string]string{
	"flatten_nested":                         "0",
	"allow_suspicious_low_cardinality_types": "1",
	"allow_suspicious_fixed_string_types":    "1",
	"allow_suspicious_variant_types":         "1",
}

// pinnedForRows make the server read stored rows as we wrote them, and refuse what it cannot place.
var pinnedForRows = map[string]string{
	"input_format_defaults_for_omitted_fields": "1",
	"input_format_skip_unknown_fields":         "0",
	"input_format_with_names_use_header":       "1",
	"input_format_with_types_use_header":       "1",
	"input_format_allow_errors_num":            "0",
	"input_format_allow_errors_ratio":          "0",
}

var pinnedForRowsWherePresent = map[string]string{
	"input_format_binary_read_json_as_string":           "1",
	"input_format_binary_decode_types_in_binary_format": "0",
}

// queryID is the same for every attempt at a piece: the server then refuses to run two at once,
// and its records can be found after a crash.
func (l leg) queryID(piece segment.Piece) string {
	if round := l.cargo.Progress().Round; round > 0 {
		return fmt.Sprintf("chproxy-wal-%s-r%d", piece.Name(), round)
	}
	return "chproxy-wal-" + piece.Name()
}

// stamp goes into the query log, and tells a flight's attempts from earlier ones at the same piece.
func stamp(flight wal.Flight) string { return strconv.FormatInt(flight.Since.UnixMilli(), 10) + "." }

// settingsOf returns the operator's and the caller's settings. The operator's are read now and not
// at the ack, so that mending the configuration frees a queue.
func (w *worker) settingsOf(l leg) map[string]string {
	settings := map[string]string{}
	maps.Copy(settings, w.config.Table(w.queue.Table().String()).Settings)
	maps.Copy(settings, l.settings)
	return settings
}

func (w *worker) paramsOf(l leg) url.Values {
	params := url.Values{}
	set := func(settings map[string]string, onlyIfPresent bool) {
		for name, value := range settings {
			if !onlyIfPresent || slices.Contains(l.table.Server.Settings, name) {
				params.Set(name, value)
			}
		}
	}
	set(w.settingsOf(l), false)
	// These are other names of pinned settings, and the server would apply them in any order.
	params.Del("insert_distributed_sync")
	params.Del("max_insert_block_size_rows")
	set(pinned, false)
	set(pinnedWherePresent, true)
	if !l.verbatim {
		set(pinnedForRows, false)
		set(pinnedForRowsWherePresent, true)
	}
	if l.viaInput {
		set(pinnedForInput, false)
	}
	return params
}

func (w *worker) insertOf(l leg, flight wal.Flight, repeat bool) clickhouse.Insert {
	params := w.paramsOf(l)
	params.Set("insert_deduplication_token", l.piece.Token(l.digest))
	params.Set("query_id", l.queryID(l.piece))
	params.Set("log_comment", stamp(flight))
	if repeat {
		params.Set("log_comment", stamp(flight)+"again")
	}
	return clickhouse.Insert{Statement: l.statement, Params: params, Frames: func(dst io.Writer) error {
		if err := l.writeHeader(dst); err != nil {
			return err
		}
		return l.frames(dst)
	}}
}

// probe sends the piece's statement with no rows.
func (w *worker) probe(ctx context.Context, l leg) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	_, err := l.endpoint.Insert(ctx, clickhouse.Insert{Statement: l.statement, Params: w.paramsOf(l), Frames: l.writeHeader})
	return err
}
