package insert

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

const tokenSetting = "insert_deduplication_token"

// pinned are the settings that the guarantees rest on, so no caller decides them. Like all of ours
// they are sent only if the server has them, and as near to this value as the account's profile
// allows. They are sent even where the profile has the same value: behind a balancer, or a moment
// later, it may have another.
var pinned = map[string]string{
	// A confirmation must mean stored, on every shard. A table's own async_insert overrides ours.
	"async_insert":                  "0",
	"wait_for_async_insert":         "1",
	"distributed_foreground_insert": "1",
	"skip_unavailable_shards":       "0",
	// Under "break", an insert that runs out of time stores nothing, and yet is confirmed with all its rows counted.
	"timeout_overflow_mode": "throw",
	// A token must count, in the table and in its views. On 26.1 and 26.2 the default of
	// deduplicate_insert_select ignores the token of rows that go through input().
	"insert_deduplicate":                                 "1",
	"deduplicate_insert":                                 "enable",
	"deduplicate_insert_select":                          "enable_even_for_bad_queries",
	"deduplicate_blocks_in_dependent_materialized_views": "1",
	"throw_if_deduplication_in_dependent_materialized_views_enabled_with_async_insert": "0",
	// An insert is one block, and alike on every retry.
	"max_insert_block_size":                              strconv.Itoa(maxRows),
	"max_insert_block_size_bytes":                        "0",
	"min_insert_block_size_rows":                         unlimited,
	"min_insert_block_size_bytes":                        unlimited,
	"min_insert_block_size_rows_for_materialized_views":  strconv.Itoa(maxRows),
	"min_insert_block_size_bytes_for_materialized_views": "268402944",
	"max_insert_threads":                                 "1",
	"optimize_trivial_insert_select":                     "0",
	"use_strict_insert_block_limits":                     "0",
	"input_format_max_block_wait_ms":                     "0",
	"input_format_max_block_size_bytes":                  "0",
	// A lost reply is settled from the query log.
	"log_queries":                           "1",
	"log_queries_probability":               "1",
	"log_queries_min_type":                  "QUERY_START",
	"log_queries_min_query_duration_ms":     "0",
	"http_write_exception_in_output_format": "0",
}

// withoutToken keeps the server from dropping a block just because it has seen an equal one.
var withoutToken = map[string]string{"insert_deduplicate": "0", "deduplicate_insert": "disable", "deduplicate_insert_select": "disable"}

// preferred are ours unless the operator has chosen otherwise.
var preferred = map[string]string{
	// By default a read-only replica retries for over two minutes before it says so, and failover waits that long.
	"insert_keeper_max_retries": "3",
}

// pinnedForRows make the server read stored rows as we wrote them.
var pinnedForRows = map[string]string{
	"input_format_defaults_for_omitted_fields":          "1",
	"input_format_with_names_use_header":                "1",
	"input_format_with_types_use_header":                "1",
	"input_format_binary_decode_types_in_binary_format": "0",
}

// strictForRows make it refuse what it cannot place. A profile that locks them costs nothing: the
// statement names every column, and RowBinary cannot skip a row.
var strictForRows = map[string]string{
	"input_format_skip_unknown_fields": "0",
	"input_format_allow_errors_num":    "0",
	"input_format_allow_errors_ratio":  "0",
	jsonAsString:                       "1",
}

// pinnedForSelect keep a profile from changing what an INSERT … SELECT stores.
var pinnedForSelect = map[string]string{"flatten_nested": "0", "limit": "0", "offset": "0"}

var pinnedForMerged = map[string]string{
	"asterisk_include_alias_columns": "0",
	// Rows keep their order, and a small body costs no threads.
	"max_threads":                   "1",
	"input_format_parallel_parsing": "0",
	// The statement holds the rows, which do not belong in the server's logs.
	"log_queries_cut_to_length": "500",
	// A profile's limit on reading or sorting must not cut the rows short in silence.
	"read_overflow_mode": "throw",
	"sort_overflow_mode": "throw",
}

// sameChunks make a merged INSERT's sort give its rows in equally many chunks each time. The server
// adds that number to the token, so with another it would store a repeat again. By default it deals
// the branches of a UNION to several streams at random, and sorts on disk when memory is short.
var sameChunks = map[string]string{
	"max_streams_for_union_step":           "1",
	"max_bytes_before_external_sort":       "0",
	"max_bytes_ratio_before_external_sort": "0",
	"prefer_external_sort_block_bytes":     "0",
}

const jsonAsString = "input_format_binary_read_json_as_string"

var (
	// gatesType matches the settings against which the server checks the structure of input(). It
	// must be able to have any that the table has had.
	gatesType = regexp.MustCompile(`^(allow_experimental|allow_suspicious|enable)_\w+_types?$`)
	// inURL matches what can come with an insert's settings but is none.
	inURL = regexp.MustCompile(`^(param_.*|quota_key|role)$`)
	// aliases are other names of pinned settings.
	aliases = []string{"insert_distributed_sync", "max_insert_block_size_rows"}
)

// HasSettings reports whether a caller or the operator has added settings to ours.
func (r *Request) HasSettings() bool { return len(r.callers)+len(r.options.Settings) > 0 }

// CallersSettings returns the names of the settings that came with the rows.
func (r *Request) CallersSettings() []string { return slices.Collect(maps.Keys(r.callers)) }

// effective returns the value that a setting has unless we pin it.
func (r *Request) effective(name string) string {
	for _, settings := range []map[string]string{r.callers, r.options.Settings} {
		if value, ok := settings[name]; ok {
			return value
		}
	}
	return r.table.Server.Steering[name].Value
}

func isOn(value string) bool { return value == "1" || strings.EqualFold(value, "true") }

func (r *Request) isAsync() bool {
	return r.table.Sinks[0].Async || r.table.Server.Forbids("async_insert", "0")
}

func (r *Request) forbidsAny(settings map[string]string) bool {
	for name, value := range settings {
		if r.table.Server.Forbids(name, value) {
			return true
		}
	}
	return false
}

// settings returns the statement's settings, with ours last so that they win, and the URL's parameters.
func (r *Request) settings(callers, labels map[string]string) (list []clickhouse.Setting, params url.Values) {
	server := r.table.Server
	theirs := map[string]string{}
	maps.Copy(theirs, r.options.Settings)
	maps.Copy(theirs, callers)

	ours := maps.Clone(pinned)
	maps.Copy(ours, labels)
	for name, value := range preferred {
		if _, chosen := theirs[name]; !chosen {
			ours[name] = value
		}
	}
	if !r.Verbatim {
		maps.Copy(ours, pinnedForRows)
		maps.Copy(ours, strictForRows)
	}
	if r.Merged {
		maps.Copy(ours, pinnedForMerged)
		maps.Copy(ours, sameChunks)
	}
	if r.Uses&InputFunction != 0 {
		maps.Copy(ours, pinnedForSelect)
		for name, setting := range server.Steering {
			if setting.Value == "0" && gatesType.MatchString(name) {
				ours[name] = "1"
			}
		}
	}
	if !r.Deduplicated || server.Forbids(tokenSetting, "a token") {
		delete(ours, tokenSetting)
		maps.Copy(ours, withoutToken)
	}
	maps.Copy(ours, r.pins)

	params = url.Values{}
	for _, name := range slices.Sorted(maps.Keys(theirs)) {
		if _, overridden := ours[name]; inURL.MatchString(name) {
			params.Set(name, theirs[name])
		} else if !overridden && !slices.Contains(aliases, name) {
			list = append(list, clickhouse.Setting{Name: name, Value: theirs[name]})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(ours)) {
		if value, settable := server.Nearest(name, ours[name]); settable {
			list = append(list, clickhouse.Setting{Name: name, Value: value})
		}
	}
	// Under an old compatibility the server takes SETTINGS at the start of the data for SQL. This
	// acts on the parser, so it must be in the URL. If a gateway strips it, the server refuses such
	// data, since the statement has its SETTINGS already.
	if value, settable := server.Nearest("allow_settings_after_format_in_insert", "0"); settable {
		params.Set("allow_settings_after_format_in_insert", value)
	}
	return list, params
}
