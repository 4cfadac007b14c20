package format

import (
	"maps"
	"slices"
	"strings"
)

// options are the parse settings that are implemented.
type options struct {
	skipUnknown     bool
	nullAsDefault   bool
	omittedDefaults bool // an omitted field takes the column's DEFAULT, not the type's zero
	anyCase         bool // names in the data match columns in any letter case
	useNames        bool
	useTypes        bool
	importNested    bool
	times           timeSyntax
	castTimes       timeSyntax // for a string that is cast, not parsed as a column's value
	preciseFloats   bool

	boolsAsNumbers   bool
	boolsAsStrings   bool
	numbersAsStrings bool
	objectsAsStrings bool
	arraysAsStrings  bool

	delimiter      byte
	singleQuotes   bool
	nullText       string
	detectHeader   bool
	emptyAsDefault bool
	variableWidth  bool
	skipTrailing   bool
	skipLines      int
	crlf           bool

	jsonAsString bool // RowBinary holds a JSON value as its text
	convertTypes bool // Native may hold other types than the table's

	// ownSettings is set when the request departs from the profile in how values are read. The text
	// of a JSON column is parsed when it is shipped, under the profile alone.
	ownSettings bool
}

// setting describes one parse setting.
type setting struct {
	families family
	standard string
	// apply records a value, or reports that it is not implemented. If it is nil, only the
	// standard value is.
	apply func(o *options, value string) bool
}

func toggle(families family, standard string, field func(*options) *bool) setting {
	return setting{families, standard, func(o *options, value string) bool {
		value = canonical(value)
		*field(o) = value == "1"
		return value == "0" || value == "1"
	}}
}

func timeSetting(families family, field func(*options) *timeSyntax) setting {
	return setting{families, "best_effort", func(o *options, value string) (ok bool) {
		*field(o), ok = map[string]timeSyntax{"basic": basicTimes, "best_effort": bestEffortTimes, "best_effort_us": bestEffortUSTimes}[value]
		return ok
	}}
}

// Settings that older servers lack.
const (
	nameMatching     = "input_format_column_name_matching_mode"
	castTimesSetting = "cast_string_to_date_time_mode"
)

var settings = map[string]setting{
	"input_format_skip_unknown_fields":         toggle(familyAll, "1", func(o *options) *bool { return &o.skipUnknown }),
	"input_format_null_as_default":             toggle(familyAll, "1", func(o *options) *bool { return &o.nullAsDefault }),
	"input_format_defaults_for_omitted_fields": toggle(familyAll, "1", func(o *options) *bool { return &o.omittedDefaults }),
	"input_format_with_names_use_header":       toggle(familyAll, "1", func(o *options) *bool { return &o.useNames }),
	"input_format_with_types_use_header":       toggle(familyAll, "1", func(o *options) *bool { return &o.useTypes }),
	"precise_float_parsing":                    toggle(familyText, "1", func(o *options) *bool { return &o.preciseFloats }),
	"date_time_input_format":                   timeSetting(familyText, func(o *options) *timeSyntax { return &o.times }),
	castTimesSetting:                           timeSetting(familyValues|familyNative, func(o *options) *timeSyntax { return &o.castTimes }),
	nameMatching:                               {familyAll, "auto", setNameMatching},

	"input_format_import_nested_json":                            toggle(familyJSON, "0", func(o *options) *bool { return &o.importNested }),
	"input_format_json_read_bools_as_numbers":                    toggle(familyJSON, "1", func(o *options) *bool { return &o.boolsAsNumbers }),
	"input_format_json_read_bools_as_strings":                    toggle(familyJSON, "1", func(o *options) *bool { return &o.boolsAsStrings }),
	"input_format_json_read_numbers_as_strings":                  toggle(familyJSON, "1", func(o *options) *bool { return &o.numbersAsStrings }),
	"input_format_json_read_objects_as_strings":                  toggle(familyJSON, "1", func(o *options) *bool { return &o.objectsAsStrings }),
	"input_format_json_read_arrays_as_strings":                   toggle(familyJSON, "1", func(o *options) *bool { return &o.arraysAsStrings }),
	"input_format_json_compact_allow_variable_number_of_columns": toggle(familyJSON, "0", func(o *options) *bool { return &o.variableWidth }),

	"format_csv_delimiter":                              {familyCSV, ",", setDelimiter},
	"format_csv_null_representation":                    {familyCSV, `\N`, setNullText},
	"format_csv_allow_single_quotes":                    toggle(familyCSV, "0", func(o *options) *bool { return &o.singleQuotes }),
	"input_format_csv_detect_header":                    toggle(familyCSV, "1", func(o *options) *bool { return &o.detectHeader }),
	"input_format_csv_empty_as_default":                 toggle(familyCSV, "1", func(o *options) *bool { return &o.emptyAsDefault }),
	"input_format_csv_allow_variable_number_of_columns": toggle(familyCSV, "0", func(o *options) *bool { return &o.variableWidth }),
	"input_format_csv_skip_trailing_empty_lines":        toggle(familyCSV, "0", func(o *options) *bool { return &o.skipTrailing }),
	"input_format_csv_skip_first_lines":                 {familyCSV, "0", setSkipLines},

	"format_tsv_null_representation":                    {familyTSV, `\N`, setNullText},
	"input_format_tsv_detect_header":                    toggle(familyTSV, "1", func(o *options) *bool { return &o.detectHeader }),
	"input_format_tsv_empty_as_default":                 toggle(familyTSV, "0", func(o *options) *bool { return &o.emptyAsDefault }),
	"input_format_tsv_allow_variable_number_of_columns": toggle(familyTSV, "0", func(o *options) *bool { return &o.variableWidth }),
	"input_format_tsv_skip_trailing_empty_lines":        toggle(familyTSV, "0", func(o *options) *bool { return &o.skipTrailing }),
	"input_format_tsv_crlf_end_of_line":                 toggle(familyTSV, "0", func(o *options) *bool { return &o.crlf }),
	"input_format_tsv_skip_first_lines":                 {familyTSV, "0", setSkipLines},

	"input_format_binary_read_json_as_string":    toggle(familyRowBinary, "0", func(o *options) *bool { return &o.jsonAsString }),
	"input_format_native_allow_types_conversion": toggle(familyNative, "1", func(o *options) *bool { return &o.convertTypes }),

	"compatibility":                                 {familyAll, "", nil},
	"session_timezone":                              {familyAll, "", nil},
	"insert_allow_materialized_columns":             {familyAll, "0", nil},
	"input_format_allow_errors_num":                 {familyAll, "0", nil},
	"input_format_allow_errors_ratio":               {familyAll, "0", nil},
	"input_format_record_errors_file_path":          {familyAll, "", nil},
	"date_time_overflow_behavior":                   {familyAll, "ignore", nil},
	"input_format_ipv4_default_on_conversion_error": {familyText, "0", nil},
	"input_format_ipv6_default_on_conversion_error": {familyText, "0", nil},
	"bool_true_representation":                      {familyText, "true", nil},
	"bool_false_representation":                     {familyText, "false", nil},
	"allow_special_bool_values_inside_variant":      {familyText, "0", nil},
	"cast_ipv4_ipv6_default_on_conversion_error":    {familyValues | familyNative, "0", nil},

	"input_format_json_named_tuples_as_objects":                      {familyJSON, "1", nil},
	"input_format_json_ignore_unknown_keys_in_named_tuple":           {familyJSON, "1", nil},
	"input_format_json_defaults_for_missing_elements_in_named_tuple": {familyJSON, "1", nil},
	"input_format_json_throw_on_bad_escape_sequence":                 {familyJSON, "1", nil},
	"input_format_json_ignore_unnecessary_fields":                    {familyJSON, "1", nil},
	"input_format_json_empty_as_default":                             {familyJSON, "0", nil},
	"input_format_json_map_as_array_of_tuples":                       {familyJSON, "0", nil},
	"input_format_json_max_depth":                                    {familyJSON, "1000", nil},
	"format_csv_allow_double_quotes":                                 {familyCSV, "1", nil},
	"input_format_csv_trim_whitespaces":                              {familyCSV, "1", nil},
	"input_format_csv_deserialize_separate_columns_into_tuple":       {familyCSV, "1", nil},
	"input_format_csv_allow_cr_end_of_line":                          {familyCSV, "0", nil},
	"input_format_csv_enum_as_number":                                {familyCSV, "0", nil},
	"input_format_csv_arrays_as_nested_csv":                          {familyCSV, "0", nil},
	"input_format_csv_missing_nullable_as_empty_string":              {familyCSV, "0", nil},
	"input_format_csv_allow_whitespace_or_tab_as_delimiter":          {familyCSV, "0", nil},
	"input_format_csv_use_default_on_bad_values":                     {familyCSV, "0", nil},
	"input_format_tsv_enum_as_number":                                {familyTSV, "0", nil},
	"input_format_values_interpret_expressions":                      {familyValues, "1", nil},
	"input_format_values_accurate_types_of_literals":                 {familyValues, "1", nil},
	"input_format_binary_decode_types_in_binary_format":              {familyRowBinary, "0", nil},
	"input_format_native_decode_types_in_binary_format":              {familyNative, "0", nil},
	"format_binary_max_string_size":                                  {familyRowBinary, "1073741824", nil},
	"format_binary_max_array_size":                                   {familyRowBinary, "1073741824", nil},
}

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
	{"format_", 0}, {"type_json_", 0}, {"json_type_", 0}, {"max_dynamic_subcolumns_in_json_type_parsing", 0},
}

func findSetting(name string) (s setting, ok bool) {
	if s, ok := settings[name]; ok {
		return s, true
	}
	for _, p := range prefixes {
		if strings.HasPrefix(name, p.prefix) {
			if strings.Contains(name, "infer") { // the table gives the types, so none is inferred
				p.families = 0
			}
			return setting{families: p.families, apply: func(*options, string) bool { return false }}, true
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

func resolveOptions(f family, profile, request map[string]string) (options, error) {
	values := map[string]string{}
	for name, s := range settings {
		values[name] = s.standard
	}
	if _, complete := profile["date_time_input_format"]; complete {
		values[nameMatching], values[castTimesSetting] = "match_case", "basic" // what a server without them does
	}
	maps.Copy(values, profile)
	// The profile's own level of compatibility already shows in its other settings.
	values["compatibility"] = ""

	var o options
	for name, value := range request {
		o.ownSettings = o.ownSettings || steersJSONType(name) && canonical(value) != canonical(values[name])
		values[name] = value
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		s, _ := findSetting(name)
		switch value := values[name]; {
		case s.families&f == 0:
		case s.apply != nil && s.apply(&o, value):
		case s.apply == nil && (value == s.standard || isDigits([]byte(s.standard)) && canonical(value) == s.standard):
		default:
			return o, unsure("setting " + name)
		}
	}
	return o, nil
}

func steersJSONType(name string) bool {
	return strings.Contains(name, "json") && name != "input_format_import_nested_json" && name != "input_format_binary_read_json_as_string" ||
		strings.Contains(name, "infer") || name == "date_time_input_format" || name == "input_format_null_as_default"
}

// canonical spells a boolean as 0 or 1.
func canonical(value string) string {
	switch {
	case strings.EqualFold(value, "true"):
		return "1"
	case strings.EqualFold(value, "false"):
		return "0"
	}
	return value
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
