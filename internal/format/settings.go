package format

import (
	"maps"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// setting describes one parse setting.
type setting struct {
	families family
	standard string
	// apply records a value, or reports that it is not implemented. If it is nil, only the
	// standard value is.
	apply func(o *options, value string) bool

	// A value that is not implemented leaves every body to the server, unless these say that it can
	// matter only to some tables or formats, to columns that hold some kinds of type, on an event, or
	// to a body that holds one of some texts.
	needs func(s *Schema, format syntax) bool
	kinds kindSet
	event event
	texts []string

	// infers marks a setting that steers the inference of types, and steersObjects any other that
	// bears on the text of a JSON column.
	infers, steersObjects bool
	// unknown is set for a name that the table lacks, whose standard value is not known.
	unknown bool
}

func (s setting) isStandard(value string) bool {
	return !s.unknown && (value == s.standard || isDigits([]byte(s.standard)) && canonical(value) == s.standard)
}

func fixed(families family, standard string) setting {
	return setting{families: families, standard: standard}
}

func custom(families family, standard string, apply func(*options, string) bool) setting {
	return setting{families: families, standard: standard, apply: apply}
}

func (s setting) only(kinds ...chtype.Kind) setting { s.kinds = kindsOf(kinds...); return s }
func (s setting) when(e event) setting              { s.event = e; return s }
func (s setting) onText(texts ...string) setting    { s.texts = texts; return s }
func (s setting) steering() setting                 { s.steersObjects = true; return s }

// inferring describes a setting that bears on the type that a Dynamic value, or a path of a JSON
// value, gets.
func inferring(families family, standard string) setting {
	return setting{families: families, standard: standard, kinds: kindsOf(chtype.Dynamic), infers: families&familyJSON != 0}
}

// atLeast describes a limit of the server's that is far past ours. Where 0 means none, it may be 0.
func atLeast(families family, standard string, zeroIsNone bool) setting {
	return custom(families, standard, func(_ *options, value string) bool {
		return value == "0" && zeroIsNone || isDigits([]byte(value)) && len(value) <= 18 && atoi([]byte(value)) >= atoi([]byte(standard))
	})
}

func toggle(families family, standard string, field func(*options) *bool) setting {
	return custom(families, standard, func(o *options, value string) bool {
		value = canonical(value)
		*field(o) = value == "1"
		return value == "0" || value == "1"
	})
}

var timeSyntaxes = map[string]timeSyntax{"basic": basicTimes, "best_effort": bestEffortTimes, "best_effort_us": bestEffortUSTimes}

func timeSetting(families family, field func(*options) *timeSyntax) setting {
	return custom(families, "best_effort", func(o *options, value string) (ok bool) {
		*field(o), ok = timeSyntaxes[value]
		return ok
	})
}

const (
	timesSetting       = "date_time_input_format"
	overflowSetting    = "date_time_overflow_behavior"
	zoneSetting        = "session_timezone"
	nullsSetting       = "input_format_null_as_default"
	nameMatching       = "input_format_column_name_matching_mode"
	castTimesSetting   = "cast_string_to_date_time_mode"
	incompleteSetting  = "input_format_json_infer_incomplete_types_as_strings"
	boolWordsSetting   = "allow_special_bool_values_inside_variant"
	mixedArraysSetting = "input_format_json_infer_array_of_dynamic_from_array_of_different_types"
)

// withoutSetting says what a server does that is too old to have a setting.
var withoutSetting = map[string]string{nameMatching: "match_case", castTimesSetting: "basic", boolWordsSetting: "1", mixedArraysSetting: "0"}

var settings = map[string]setting{
	"input_format_skip_unknown_fields":         toggle(familyAll, "1", func(o *options) *bool { return &o.skipUnknown }),
	nullsSetting:                               toggle(familyAll, "1", func(o *options) *bool { return &o.nullAsDefault }),
	"input_format_defaults_for_omitted_fields": toggle(familyAll, "1", func(o *options) *bool { return &o.omittedDefaults }),
	"input_format_with_names_use_header":       toggle(familyAll, "1", func(o *options) *bool { return &o.useNames }),
	"input_format_with_types_use_header":       toggle(familyAll, "1", func(o *options) *bool { return &o.useTypes }),
	"precise_float_parsing":                    toggle(familyText, "1", func(o *options) *bool { return &o.preciseFloats }),
	timesSetting:                               timeSetting(familyText, func(o *options) *timeSyntax { return &o.times }),
	castTimesSetting:                           timeSetting(familyValues|familyNative, func(o *options) *timeSyntax { return &o.castTimes }),
	nameMatching:                               custom(familyAll, "auto", setNameMatching),

	"input_format_import_nested_json":                            toggle(familyJSON, "0", func(o *options) *bool { return &o.importNested }),
	"input_format_json_read_bools_as_numbers":                    toggle(familyJSON, "1", func(o *options) *bool { return &o.boolsAsNumbers }).steering(),
	"input_format_json_read_bools_as_strings":                    toggle(familyJSON, "1", func(o *options) *bool { return &o.boolsAsStrings }).steering(),
	"input_format_json_read_numbers_as_strings":                  toggle(familyJSON, "1", func(o *options) *bool { return &o.numbersAsStrings }).steering(),
	"input_format_json_read_objects_as_strings":                  toggle(familyJSON, "1", func(o *options) *bool { return &o.objectsAsStrings }).steering(),
	"input_format_json_read_arrays_as_strings":                   toggle(familyJSON, "1", func(o *options) *bool { return &o.arraysAsStrings }).steering(),
	"input_format_json_compact_allow_variable_number_of_columns": toggle(familyJSON, "0", func(o *options) *bool { return &o.variableWidth }),

	"format_csv_delimiter":                              custom(familyCSV, ",", setDelimiter),
	"format_csv_null_representation":                    custom(familyCSV, `\N`, setNullText),
	"format_csv_allow_single_quotes":                    toggle(familyCSV, "0", func(o *options) *bool { return &o.singleQuotes }),
	"input_format_csv_detect_header":                    toggle(familyCSV, "1", func(o *options) *bool { return &o.detectHeader }),
	"input_format_csv_empty_as_default":                 toggle(familyCSV, "1", func(o *options) *bool { return &o.emptyAsDefault }),
	"input_format_csv_allow_variable_number_of_columns": toggle(familyCSV, "0", func(o *options) *bool { return &o.variableWidth }),
	"input_format_csv_skip_trailing_empty_lines":        toggle(familyCSV, "0", func(o *options) *bool { return &o.skipTrailing }),
	"input_format_csv_skip_first_lines":                 custom(familyCSV, "0", setSkipLines),

	"format_tsv_null_representation":                    custom(familyTSV, `\N`, setNullText),
	"input_format_tsv_detect_header":                    toggle(familyTSV, "1", func(o *options) *bool { return &o.detectHeader }),
	"input_format_tsv_empty_as_default":                 toggle(familyTSV, "0", func(o *options) *bool { return &o.emptyAsDefault }),
	"input_format_tsv_allow_variable_number_of_columns": toggle(familyTSV, "0", func(o *options) *bool { return &o.variableWidth }),
	"input_format_tsv_skip_trailing_empty_lines":        toggle(familyTSV, "0", func(o *options) *bool { return &o.skipTrailing }),
	"input_format_tsv_crlf_end_of_line":                 toggle(familyTSV, "0", func(o *options) *bool { return &o.crlf }),
	"input_format_tsv_skip_first_lines":                 custom(familyTSV, "0", setSkipLines),

	"input_format_binary_read_json_as_string":    toggle(familyRowBinary, "0", func(o *options) *bool { return &o.jsonAsString }),
	"input_format_native_allow_types_conversion": toggle(familyNative, "1", func(o *options) *bool { return &o.convertTypes }),

	boolWordsSetting:   toggle(familyText, "0", func(o *options) *bool { return &o.anyBoolWord }),
	mixedArraysSetting: toggle(familyJSON, "1", func(o *options) *bool { return &o.mixedArrays }).steering(),
	"input_format_json_ignore_unnecessary_fields": toggle(familyJSON, "1", func(o *options) *bool { return &o.stopsWhenFull }),

	// options.depart sees to these.
	"compatibility": fixed(0, ""),
	zoneSetting:     fixed(0, ""),

	"insert_allow_materialized_columns":                 {families: familyAll, standard: "0", needs: hasMaterialized},
	"input_format_binary_decode_types_in_binary_format": {families: familyRowBinary, standard: "0", needs: hasHeaderOfTypes},
	"input_format_native_decode_types_in_binary_format": fixed(familyNative, "0"),
	"input_format_record_errors_file_path":              fixed(familyAll, ""),

	"input_format_json_max_depth":             atLeast(familyJSON, "1000", false).steering(),
	"format_binary_max_string_size":           atLeast(familyRowBinary, "1073741824", true),
	"format_binary_max_array_size":            atLeast(familyRowBinary, "1073741824", true),
	"format_binary_max_object_size":           atLeast(familyRowBinary, "100000", true).only(chtype.JSON),
	"input_format_binary_max_type_complexity": atLeast(familyAll, "1000", true).only(chtype.Dynamic, chtype.JSON),

	"input_format_allow_errors_num":                  fixed(familyAll, "0").when(onRefusal),
	"input_format_allow_errors_ratio":                fixed(familyAll, "0").when(onRefusal),
	"input_format_ipv4_default_on_conversion_error":  fixed(familyText, "0").when(onRefusal),
	"input_format_ipv6_default_on_conversion_error":  fixed(familyText, "0").when(onRefusal),
	"cast_ipv4_ipv6_default_on_conversion_error":     fixed(familyValues, "0").when(onRefusal),
	"input_format_json_throw_on_bad_escape_sequence": fixed(familyJSON, "1").when(onRefusal),
	"input_format_csv_use_default_on_bad_values":     fixed(familyCSV, "0").when(onRefusal).only(chtype.Tuple, chtype.QBit),
	overflowSetting: fixed(familyText, "ignore").when(onLoss),
	"input_format_force_null_for_omitted_fields":          fixed(familyAll, "0").when(onOmission),
	"input_format_values_interpret_expressions":           fixed(familyValues, "1").when(onExpression),
	"input_format_values_accurate_types_of_literals":      fixed(familyValues, "1").when(onExpression),
	"input_format_values_deduce_templates_of_expressions": fixed(familyValues, "1").when(onExpression),

	"input_format_json_empty_as_default":                    fixed(familyJSON, "0").onText(`""`),
	"format_csv_allow_double_quotes":                        fixed(familyCSV, "1").onText(`"`),
	"input_format_csv_trim_whitespaces":                     fixed(familyCSV, "1").onText(" ", "\t"),
	"input_format_csv_allow_whitespace_or_tab_as_delimiter": fixed(familyCSV, "0").onText(" ", "\t"),
	"input_format_csv_allow_cr_end_of_line":                 fixed(familyCSV, "0").onText("\r"),

	"bool_true_representation":                                       fixed(familyText, "true").only(chtype.Bool),
	"bool_false_representation":                                      fixed(familyText, "false").only(chtype.Bool),
	"input_format_json_named_tuples_as_objects":                      fixed(familyJSON, "1").only(chtype.Tuple),
	"input_format_json_ignore_unknown_keys_in_named_tuple":           fixed(familyJSON, "1").only(chtype.Tuple),
	"input_format_json_defaults_for_missing_elements_in_named_tuple": fixed(familyJSON, "1").only(chtype.Tuple),
	"input_format_json_map_as_array_of_tuples":                       fixed(familyJSON, "0").only(chtype.Map),
	"input_format_csv_deserialize_separate_columns_into_tuple":       fixed(familyCSV, "1").only(chtype.Tuple),
	"input_format_csv_arrays_as_nested_csv":                          fixed(familyCSV, "0").only(chtype.Array),
	"input_format_csv_missing_nullable_as_empty_string":              fixed(familyCSV, "0").only(chtype.Nullable),
	"input_format_csv_enum_as_number":                                fixed(familyCSV, "0").only(chtype.Enum),
	"input_format_tsv_enum_as_number":                                fixed(familyTSV, "0").only(chtype.Enum),

	"input_format_try_infer_integers":                       inferring(familyText, "1"),
	"input_format_try_infer_dates":                          inferring(familyText, "1"),
	"input_format_try_infer_datetimes":                      inferring(familyText, "1"),
	"input_format_try_infer_datetimes_only_datetime64":      inferring(familyText, "0"),
	"input_format_try_infer_variants":                       inferring(familyText, "0"),
	"input_format_try_infer_exponent_floats":                inferring(familyText&^familyJSON, "0"),
	"schema_inference_make_columns_nullable":                inferring(familyText, "3"),
	"schema_inference_make_json_columns_nullable":           inferring(familyText, "0"),
	"input_format_json_try_infer_numbers_from_strings":      inferring(familyJSON, "0"),
	"input_format_json_try_infer_named_tuples_from_objects": inferring(familyJSON, "1"),
	incompleteSetting:                                       inferring(familyJSON, "1"),
	"input_format_json_use_string_type_for_ambiguous_paths_in_named_tuples_inference_from_objects": inferring(familyJSON, "0"),
	"input_format_csv_use_best_effort_in_schema_inference":                                         inferring(familyCSV, "1"),
	"input_format_csv_try_infer_numbers_from_strings":                                              inferring(familyCSV, "0"),
	"input_format_csv_try_infer_strings_from_quoted_tuples":                                        inferring(familyCSV, "1"),
	"input_format_tsv_use_best_effort_in_schema_inference":                                         inferring(familyTSV, "1"),

	"json_type_escape_dots_in_keys":                       {standard: "0", infers: true},
	"max_dynamic_subcolumns_in_json_type_parsing":         fixed(0, "auto").steering(),
	"type_json_use_partial_match_to_skip_paths_by_regexp": fixed(0, "1").steering(),
	// These bear only on objects that are left to the server anyway, or on other formats.
	"type_json_skip_duplicated_paths":                               fixed(0, "0"),
	"type_json_skip_invalid_typed_paths":                            fixed(0, "0"),
	"type_json_allow_duplicated_key_with_literal_and_nested_object": fixed(0, "1"),
	"input_format_json_validate_types_from_metadata":                fixed(0, "1"),
}

func hasMaterialized(s *Schema, _ syntax) bool {
	return slices.ContainsFunc(s.Columns, func(c chtype.Column) bool { return c.DefaultKind == chtype.Materialized })
}

func hasHeaderOfTypes(_ *Schema, format syntax) bool { return format.types }

// prefixes says which formats heed a setting that the table above lacks. The first match counts.
// Settings of no family steer other formats, schema inference or scheduling.
var prefixes = []struct {
	prefix   string
	families family
}{
	{"input_format_json_", familyJSON}, {"format_json_", 0},
	{"input_format_csv_", familyCSV}, {"format_csv_", familyCSV},
	{"input_format_tsv_", familyTSV}, {"format_tsv_", familyTSV},
	{"input_format_values_", familyValues},
	{"input_format_binary_", familyRowBinary}, {"format_binary_", familyRowBinary},
	{"input_format_native_", familyNative},
	{"input_format_parquet_", 0}, {"input_format_orc_", 0}, {"input_format_arrow_", 0},
	{"input_format_avro_", 0}, {"input_format_protobuf_", 0}, {"input_format_capn_", 0},
	{"input_format_msgpack_", 0}, {"input_format_bson_", 0}, {"input_format_mysql_", 0},
	{"input_format_hive_", 0}, {"input_format_custom_", 0}, {"input_format_geojson_", 0},
	{"input_format_max_", 0}, {"input_format_parallel_parsing", 0},
	{"input_format_allow_seeks", 0}, {"input_format_connection_handling", 0},
	{"input_format_", familyAll},
	{"format_", 0}, {"type_json_", 0}, {"json_type_", 0},
}

func findSetting(name string) (s setting, ok bool) {
	if s, ok := settings[name]; ok {
		return s, true
	}
	for _, p := range prefixes {
		if strings.HasPrefix(name, p.prefix) {
			s = setting{families: p.families, unknown: true}
			if p.families != 0 && strings.Contains(name, "infer") {
				s.kinds, s.infers = kindsOf(chtype.Dynamic), true
			}
			s.steersObjects = p.families&familyJSON != 0 || strings.HasPrefix(name, "type_json_") || strings.HasPrefix(name, "json_type_")
			return s, true
		}
	}
	return setting{}, false
}

// IsParseSetting reports whether a setting steers how input is parsed, implemented here or not.
func IsParseSetting(name string) bool {
	_, ok := findSetting(name)
	return ok
}

// ProfileSettings lists the settings that a profile must hold even if the account leaves them
// alone, because their defaults differ between versions of ClickHouse.
func ProfileSettings() []string {
	return slices.Sorted(maps.Keys(settings))
}

func setNameMatching(o *options, value string) bool {
	o.anyCase = value == "auto"
	return o.anyCase || value == "match_case"
}

// setDelimiter takes only delimiters that cannot be part of a number, a date or a quoted field.
func setDelimiter(o *options, value string) bool {
	if len(value) != 1 || !strings.Contains(",;|^~#@!$%&*\x01\x1f", value) {
		return false
	}
	o.delimiter = value[0]
	return true
}

func setNullText(o *options, value string) bool {
	o.nullText = value
	return value == `\N` || strings.TrimLeft(strings.ToLower(value), "abcdefghijklmnopqrstuvwxyz/") == ""
}

func setSkipLines(o *options, value string) bool {
	if len(value) > 6 || !isDigits([]byte(value)) {
		return false
	}
	o.skipLines = atoi([]byte(value))
	return true
}
