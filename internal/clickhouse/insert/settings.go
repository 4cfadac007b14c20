package insert

import (
	"net/url"
	"slices"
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

var pinnedForInputWherePresent = map[string]string{"enable_time_time64_type": "1"}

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

// HasSettings reports whether a caller or the operator has added settings to ours.
func (r *Request) HasSettings() bool { return len(r.callers)+len(r.options.Settings) > 0 }

func (r *Request) params() url.Values {
	params := url.Values{}
	set := func(settings map[string]string, onlyIfPresent bool) {
		for name, value := range settings {
			if !onlyIfPresent || slices.Contains(r.table.Server.Settings, name) {
				params.Set(name, value)
			}
		}
	}
	set(r.options.Settings, false)
	set(r.callers, false)
	// These are other names of pinned settings, and the server would apply them in any order.
	params.Del("insert_distributed_sync")
	params.Del("max_insert_block_size_rows")
	set(pinned, false)
	set(pinnedWherePresent, true)
	if !r.Verbatim {
		set(pinnedForRows, false)
		set(pinnedForRowsWherePresent, true)
	}
	if r.Uses&InputFunction != 0 {
		set(pinnedForInput, false)
		set(pinnedForInputWherePresent, true)
	}
	return params
}
