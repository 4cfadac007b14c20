package ingest

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/answers"
)

// TokenSetting is the setting by which ClickHouse recognises a repeated insert.
const TokenSetting = "insert_deduplication_token"

// urlOnly matches the names that are not settings when they stand in a URL.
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
	// DDL, backups, caches, and the planning of reads.
	`(?:database_|create_|alter_|mutations_|backup_|restore_|describe_|show_|explain_|default_(?:table|temporary|view|normal|materialized)|lightweight_|` +
	`query_plan_|optimize_|merge_tree_|parallel_replica|filesystem_|page_cache_|read_|remote_f|local_filesystem_|text_index_|vector_search_|` +
	`force_(?:index|primary|data|optimize)|join_runtime_|grace_hash_|group_by_two_level|jemalloc_|metrics_perf|trace_profile|os_thread|` +
	`connect|keeper_|distributed_ddl_|preferred_|use_(?:skip|statistics|page_cache|text_index|query_condition|hedged|concurrency)).*|` +
	`allow_(?:drop_detached|nondeterministic_mutations|experimental_(?:parallel_reading_from_replicas|lightweight_\w+|\w+_index|database_\w+))|` +
	`enable_(?:parallel_replicas|filesystem_cache|lightweight_\w+|\w+_query_cache)|calculate_text_stack_trace|interactive_delay|` +
	`print_pretty_type_names|replication_alter_partitions_sync|data_type_default_nullable|flatten_nested|skip_unavailable_shards|` +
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

// The rows of every caller are shipped with the proxy's rights. So for any caller but the proxy's
// own account, only the settings below are passed on: none of them holds SQL, names a file to write
// or an address, opens a function or an engine, or bears on rights. An insert with any other setting
// runs on the server under its caller's credentials, and is not queued.
var (
	// safeText matches the parse settings that hold text. One with a plain value is safe whatever
	// its name. A schema or a template is a file in a directory that every account may read from.
	// compatibility only restores old defaults; the one among them that would run data as SQL,
	// allow_settings_after_format_in_insert, acts before a statement's own settings do.
	safeText = regexp.MustCompile(`^(?:format_(?:csv|tsv|custom|regexp|template|capn_proto|json_object)\w*|format_schema(?:_message_name)?|` +
		`input_format_(?:hive_text_\w+|orc_reader_time_zone_name|mysql_dump_table_name|column_name_matching_mode|geojson_\w+)|` +
		`bool_(?:true|false)_representation|date_time_(?:input_format|overflow_behavior)|cast_string_to_date_time_mode|` +
		`max_dynamic_subcolumns_in_json_type_parsing|schema_inference_make_columns_nullable|session_timezone|compatibility)$`)
	// safeOther matches the settings that change how values are computed or stored, given a word for a value.
	safeOther = regexp.MustCompile(`^(?:(?:cast_|compile_|short_circuit_|formatdatetime_|parsedatetime_|materialize_|low_cardinality_|` +
		`allow_suspicious_|function_(?:date_trunc|json_value|locate|visible_width)|validate_|splitby_|dynamic_throw|variant_throw)\w*|` +
		`(?:allow_experimental|enable)_\w+_types?|decimal_check_overflow|check_conversion_from_numbers_to_enum|transform_null_in|` +
		`aggregate_function_input_format|aggregate_functions_null_for_empty|enable_extended_results_for_datetime_functions|` +
		`enable_named_columns_in_function_tuple|enable_positional_arguments|prefer_column_name_to_alias|use_variant_as_common_type|` +
		`use_legacy_to_time|least_greatest_legacy_null_behavior|allow_simdjson|count_distinct_implementation|group_by_use_nulls|` +
		`join_(?:algorithm|default_strictness|any_take_last_row)|throw_on_max_partitions_per_insert_block|throw_if_no_data_to_insert|` +
		`ignore_materialized_views_with_dropped_target_table|use_structure_from_insertion_table_in_table_functions|use_client_time_zone)$`)
	word = regexp.MustCompile(`^[\w.,-]{1,64}$`)
)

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
		// A SETTINGS clause may name anything, also what the shipper would send as a URL parameter.
		case valid != nil, unqueueable.MatchString(name), answers.IsSecretName(name), urlOnly.MatchString(name):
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

// unsafeFor names a setting that must not run under our account for this kind of caller. The server
// checks what a user may set, but nobody checks a producer, who therefore gets only parse settings.
func (s settings) unsafeFor(kind callerKind) string {
	if kind == account {
		return ""
	}
	for name, value := range s.parse {
		if !isSafeToParse(name, value) {
			return name
		}
	}
	for name, value := range s.other {
		if kind == producer || !safeOther.MatchString(name) || !word.MatchString(value) {
			return name
		}
	}
	return ""
}

// namesPlace matches the settings whose value is a place, even if it looks like a number.
var namesPlace = regexp.MustCompile(`_(?:path|file|source|url|uri)$`)

func isSafeToParse(name, value string) bool {
	return safeText.MatchString(name) || plain.MatchString(value) && !namesPlace.MatchString(name)
}

// dropDefaults removes the settings that have the value that shipping gives them anyway, so that
// spelling one out costs nothing. The transcoder does the same for parse settings.
func (s settings) dropDefaults(account, operators map[string]string) {
	if s.parse["compatibility"] != "" {
		return
	}
	number := strings.NewReplacer("true", "1", "false", "0")
	isDefault := func(name, value string) bool {
		standard, known := account[name]
		_, overridden := operators[name]
		return known && !overridden && (value == standard || number.Replace(strings.ToLower(value)) == standard)
	}
	maps.DeleteFunc(s.insert, isDefault)
	maps.DeleteFunc(s.other, isDefault)
	maps.DeleteFunc(s.casts, isDefault)
}

// flatten lists names and values in turn, in an order that does not depend on the map's.
func flatten(settings map[string]string) []string {
	list := make([]string, 0, 2*len(settings))
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		list = append(list, name, settings[name])
	}
	return list
}
