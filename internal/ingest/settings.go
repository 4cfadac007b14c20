package ingest

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
)

// TokenSetting is the setting by which ClickHouse recognises a repeated insert.
const TokenSetting = "insert_deduplication_token"

// urlOnly matches the names that are not settings when they stand in a URL, which is where the
// shipper puts a batch's settings.
var urlOnly = regexp.MustCompile(`^(?:|query|database|user|password|role|quota_key|query_id|` +
	`session_id|session_timeout|session_check|close_session|compress|decompress|default_format|` +
	`stacktrace|buffer_size|wait_end_of_query|client_protocol_version|chproxy_wait|param_.*)$`)

// ignored matches the settings that cannot change which rows an insert leaves: they steer the
// transport, logging, the server's resources or queries of other kinds. Those about deduplication
// and Distributed tables are here since the shipper must decide them. Ignoring them all lets
// requests merge, and keeps one caller's tiny memory limit from stopping a table's queue.
var ignored = regexp.MustCompile(`^(?:` +
	`(?:async_insert|wait_for_async_insert|http_|output_format_|log_|network_|max_|min_|send_|insert_keeper_|` +
	`opentelemetry_|query_profiler_|memory_|deduplicate_|distributed_background_|timeout_|use_query_cache|query_cache_).*|` +
	`.*(?:_timeout|_timeout_ms|_timeout_sec|_overflow_mode|_to_delay_insert|_to_throw_insert)|` +
	`enable_http_compression|add_http_cors_header|cancel_http_readonly_queries_on_client_close|priority|workload|` +
	`insert_distributed_sync|distributed_foreground_insert|insert_null_as_default|` +
	`prefer_localhost_replica|load_balancing|parallel_view_processing|` +
	`low_cardinality_allow_in_native_format|date_time_output_format|` +
	`allow_experimental_(?:json|object|variant|dynamic|analyzer)(?:_type)?|enable_(?:json_type|analyzer)|` +
	`allow_suspicious_low_cardinality_types|select_sequential_consistency|mutations_sync|alter_sync|` +
	`join_use_nulls|final|describe_include_subcolumns|extremes|use_uncompressed_cache|replace_running_query)$`)

// isIgnored reports whether a setting has no bearing on an insert's route. The token has none: it
// becomes the batch's key.
func isIgnored(name string) bool {
	return name == TokenSetting || insertTime[name] == nil && !format.IsParseSetting(name) && ignored.MatchString(name)
}

var (
	boolean = regexp.MustCompile(`^(?i:0|1|true|false)$`)
	// plain matches values that can hold neither SQL nor an address.
	plain = regexp.MustCompile(`^(?i:-?[0-9.]+|true|false)$`)
)

// insertTime holds the settings that act when a segment is inserted, with the values that every
// supported server takes. Any other value could fail the INSERT and hold up other callers' rows.
var insertTime = map[string]*regexp.Regexp{
	"insert_quorum":                       regexp.MustCompile(`^(?:auto|[0-9]{1,3})$`),
	"insert_quorum_parallel":              boolean,
	"insert_distributed_one_random_shard": boolean,
	"materialized_views_ignore_errors":    boolean,
	"optimize_on_insert":                  boolean,
	"max_partitions_per_insert_block":     regexp.MustCompile(`^[0-9]{1,9}$`),
}

var secretName = regexp.MustCompile(`(?i)passw|secret|token|credential|api_?key|access_key|_url$|_uri$`)

// IsSecretName reports whether the value of a setting or parameter must never be written to disk.
func IsSecretName(name string) bool { return secretName.MatchString(name) }

// IsOn reports whether a value switches a setting on.
func IsOn(value string) bool {
	return value != "" && value != "0" && !strings.EqualFold(value, "false")
}

// unqueueable matches settings that could undo the shipper's own, or fail in a way that it would
// take for an outage and wait out.
var unqueueable = regexp.MustCompile(`^(?:readonly|profile|dialect|insert_shard_id|implicit_transaction)$`)

// casting matches settings that matter only where the server casts one of Values to a type that we
// do not transcode. The Python client always sends one.
var casting = regexp.MustCompile(`^cast_string_to_(?:dynamic|variant)_use_inference$`)

// hasSideEffects reports whether a parse setting makes the server run a query or write a file.
func hasSideEffects(name string) bool {
	return name == "format_schema_source" || name == "input_format_record_errors_file_path"
}

// settings are an insert's settings, sorted by what becomes of them.
type settings struct {
	// parse goes to the transcoder, insert to the segment's layout; any other makes the batch
	// verbatim.
	parse, insert, other map[string]string
	// casts go with a batch that is verbatim anyway.
	casts map[string]string
	// direct names a setting with which the request cannot be queued.
	direct string
	// undeduplicated is set when the caller wants equal batches stored again.
	undeduplicated bool
}

// sortSettings takes settings that are not ignored.
func sortSettings(all map[string]string, formatName string) settings {
	s := settings{parse: map[string]string{}, insert: map[string]string{}, other: map[string]string{}, casts: map[string]string{}}
	for name, value := range all {
		off := value == "0" || strings.EqualFold(value, "false")
		switch valid := insertTime[name]; {
		case name == "readonly" && off:
		case name == "insert_deduplicate":
			s.undeduplicated = off
		case valid != nil && valid.MatchString(value):
			s.insert[name] = strings.ToLower(value)
		case casting.MatchString(name) && boolean.MatchString(value):
			if strings.EqualFold(formatName, "Values") {
				s.casts[name] = value
			}
		// A SETTINGS clause may name anything, and the shipper would send it as a URL parameter.
		case valid != nil, unqueueable.MatchString(name), IsSecretName(name), urlOnly.MatchString(name):
			s.direct = name
		case format.IsParseSetting(name):
			s.parse[name] = value
		default:
			s.other[name] = value
		}
	}
	return s
}

// kept returns all that can change what the insert does.
func (s settings) kept() map[string]string {
	all := maps.Clone(s.parse)
	maps.Copy(all, s.insert)
	maps.Copy(all, s.other)
	maps.Copy(all, s.casts)
	return all
}

// unsafeFor names a setting that must not run under our account for another caller. Some settings
// hold SQL, which would run with our grants; and nobody checks what a producer may set.
func (s settings) unsafeFor(kind callerKind) string {
	if kind == account {
		return ""
	}
	for name := range s.parse {
		if hasSideEffects(name) {
			return name
		}
	}
	for name, value := range s.other {
		if kind == producer || !plain.MatchString(value) {
			return name
		}
	}
	return ""
}

// flatten lists names and values in turn, in an order that does not depend on the map's.
func flatten(settings map[string]string) []string {
	list := make([]string, 0, 2*len(settings))
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		list = append(list, name, settings[name])
	}
	return list
}
