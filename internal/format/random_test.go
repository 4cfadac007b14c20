package format

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// dice makes random tables and bodies. With odd set, some values are misspelt or of another type.
type dice struct {
	*rand.Rand
	odd       bool
	newer     bool // most types are Variant, Dynamic, JSON with paths, Time, BFloat16 or QBit
	delimiter string
}

func (d *dice) pick(choices ...string) string { return choices[d.IntN(len(choices))] }
func (d *dice) oneIn(n int) bool              { return d.IntN(n) == 0 }

func (d *dice) scalarType() string {
	return d.pick("Int8", "UInt8", "Int16", "UInt16", "Int32", "UInt32", "Int64", "UInt64", "Int128", "UInt256", "Int256",
		"Float32", "Float64", "Float64", "Bool", "Decimal(5, 2)", "Decimal(18, 0)", "Decimal(38, 10)", "Decimal(76, 40)",
		"String", "String", "String", "FixedString(6)", "UUID", "IPv4", "IPv6", "Enum8('b' = -3, 'a' = 1, '2' = 3)", "Enum16('x y' = 1000)",
		"Date", "Date32", "DateTime", "DateTime('America/New_York')", "DateTime64(3)", "DateTime64(0, 'Australia/Lord_Howe')",
		"DateTime64(6, 'America/Sao_Paulo')", "DateTime64(9, 'Europe/Berlin')")
}

func (d *dice) columnType(depth int) string {
	if d.newer && !d.oneIn(3) {
		return d.newerType()
	}
	switch n := d.IntN(24 + 12*depth); {
	case depth > 2:
	case n < 2:
		return "Array(" + d.columnType(depth+1) + ")"
	case n == 2:
		return "Map(" + d.pick("String", "LowCardinality(String)", "Int32", "Date", "UUID") + ", " + d.columnType(depth+1) + ")"
	case n == 3:
		return "Tuple(" + d.columnType(depth+1) + ", " + d.columnType(depth+1) + ")"
	case n == 4:
		return "Tuple(p " + d.columnType(depth+1) + ", q " + d.columnType(depth+1) + ")"
	case n == 5 && depth == 0:
		return d.pick("Point", "Ring", "JSON", "JSON", "SimpleAggregateFunction(max, Int32)", "LowCardinality(String)", "LowCardinality(Nullable(String))",
			"Polygon", "LowCardinality(FixedString(6))", "SimpleAggregateFunction(any, "+d.scalarType()+")", "SimpleAggregateFunction(any, Nullable(Int8))")
	case n < 10:
		return "Nullable(" + d.scalarType() + ")"
	}
	return d.scalarType()
}

func (d *dice) digits(most int) string {
	text := strconv.Itoa(1 + d.IntN(9))
	for range d.IntN(most) {
		text += strconv.Itoa(d.IntN(10))
	}
	return text
}

func (d *dice) moment() time.Time {
	if d.oneIn(3) { // a Sunday night, when clocks change
		day := time.Date(1995+d.IntN(40), []time.Month{3, 4, 10, 11}[d.IntN(4)], 1+d.IntN(31), 0, 0, 0, 0, time.UTC)
		return day.AddDate(0, 0, -int(day.Weekday())).Add(time.Duration(75+d.IntN(180)) * time.Minute)
	}
	return time.Unix(1e8+d.Int64N(4e9), d.Int64N(1e9)).In(time.FixedZone("", 1800*(d.IntN(40)-20)))
}

var oddTexts = strings.Split(`|0|-0|+1|-|.|007|1.|.5|1.50|-3.7|1e3|1E-2|1e|300|-129|65536|4294967296|18446744073709551616|0x1F|1_000|1 |`+
	` 1|1,5|nan|-inf|Infinity|true|False|yes|T|null|NULL|\N|N/A|abc|hello world|today|a|2|19000|1715941230|1715941230.5|1715941230123|`+
	`17159412301|20240517|2024|2024-05|2024-5-7|2024/05/17|2024-02-30|2024-13-01|0000-00-00|0000-00-00 00:00:00|1969-12-31 23:59:59.250|`+
	`0001-01-01T00:00:00Z|9999-12-31 23:59:59|2290-01-01 00:00:00|1925-06-01 12:00:00|2024-05-17 24:60:60|2024-05-17 10:20|2024-05-17 10|`+
	`2024-13-45 10:20:30|2024-05-17T10:20:30 UTC|2024-05-17 10:20:30 PM|17/05/2024|05/17/2024 1:02:03|31.02.2024|17 May 2024|17/May/2024:10:20:30 +0000|`+
	`1969-12-31|2200-01-01|1899-12-31|9999-12-31|2024-02-32|-007|-129|0.1.2.3|`+
	`not a date|2024-05-17 10:20:30 CEST|2024-05-17T10:20:30+02:00[Europe/Berlin]|2024-05-17 10:20:30,123|1.5.5|1-2|2500-01-01 00:00:00|`+
	`10:20:30|1.2.3|1.2.3.256|01.2.3.4|::|::ffff:1.2.3.4|1::2::3|fe80::1%e|3f2b8c1e9a474d05b6e371c0d5a98e24|[]|[1]|{}|(1,2)|{"a":1,"a":2}`, "|")

// text spells a value of a scalar type.
func (d *dice) text(t *chtype.Type) string {
	if d.odd && d.oneIn(5) {
		return d.pick(oddTexts...)
	}
	switch t.Kind {
	case chtype.Int:
		return d.pick("", "-") + d.digits(t.Width*5/2)
	case chtype.UInt:
		return d.digits(t.Width*5/2 + 1)
	case chtype.Float:
		return d.pick(strconv.FormatFloat(math.Float64frombits(d.Uint64()>>2), 'g', -1, 64), d.digits(9)+"."+d.digits(9), "-0."+d.digits(25), d.digits(3)+".25")
	case chtype.Decimal:
		return d.pick("", "-") + d.pick("0", d.digits(t.Precision-t.Scale)) + d.pick("", "."+d.digits(t.Scale+3), ".00"+d.digits(3), "e-2")
	case chtype.Bool:
		return d.pick("true", "false")
	case chtype.UUID:
		return fmt.Sprintf("%08x-%04X-%04x-%04x-%012x", d.Uint32(), d.IntN(1<<16), d.IntN(1<<16), d.IntN(1<<16), d.Int64N(1<<48))
	case chtype.IPv4:
		return fmt.Sprintf("%d.%d.%d.%d", d.IntN(256), d.IntN(256), d.IntN(256), d.IntN(256))
	case chtype.IPv6:
		return fmt.Sprintf(d.pick("2001:db8::%x:%x", "%x:2:3:4:5:6:7:%X", "10.0.%d.%d"), d.IntN(256), d.IntN(256))
	case chtype.Enum:
		return t.Members[d.IntN(len(t.Members))].Name
	case chtype.Date, chtype.Date32:
		return d.moment().Format(time.DateOnly)
	case chtype.DateTime, chtype.DateTime64:
		if d.oneIn(8) {
			return strconv.FormatInt(d.moment().Unix(), 10)
		}
		return d.moment().Format(d.pick(time.DateTime, time.DateTime, time.RFC3339, time.RFC3339Nano, time.RFC1123Z, "2006-01-02 15:04:05.000", "02.01.2006 15:04"))
	case chtype.Time, chtype.Time64:
		return fmt.Sprintf("%s%02d:%02d:%02d", d.pick("", "", "-"), d.IntN(1+d.IntN(1000)), d.IntN(60), d.IntN(60)) +
			map[chtype.Kind]string{chtype.Time64: d.pick("", "."+d.digits(8))}[t.Kind]
	case chtype.JSON:
		if t.Paths != nil {
			return d.object(t)
		}
		return d.pick(`{}`, `{"a":1,"b":{"c":[1,"x",null,{"a":2}]}}`, `{"d":"2024-05-17","e.f":-1.5e3,"é":"\u00e9\n"}`)
	default:
		text := ""
		for range d.IntN(4) {
			text += d.pick("a", "b", "é", " ", "0", ",", ";", `"`, "'", `\`, "\t", "\n", "N", "]", "\x00")
		}
		return text
	}
}

var sqlEscapes = strings.NewReplacer(`\`, `\\`, "'", `\'`, "\t", `\t`, "\n", `\n`)

// value spells a value in the manner of a family; familyValues serves inside other values too.
func (d *dice) value(t *chtype.Type, f family) string {
	if t.Kind == chtype.Nullable && d.oneIn(4) || d.odd && d.oneIn(20) {
		return map[family]string{familyJSON: "null", familyValues: "NULL", familyCSV: `\N`, familyTSV: `\N`}[f]
	}
	switch t.Kind {
	case chtype.Nullable, chtype.LowCardinality:
		return d.value(t.Elems[0], f)
	case chtype.Variant:
		return d.value(t.Elems[d.IntN(len(t.Elems))], f)
	case chtype.Dynamic:
		return d.anyValue(f)
	case chtype.QBit:
		return "[" + d.value(t.Elems[0], familyValues) + strings.Repeat(", "+d.value(t.Elems[0], familyValues), t.Length-1) + "]"
	case chtype.Array, chtype.Map, chtype.Tuple:
		return d.composite(t, f)
	default:
	}
	text := d.text(t)
	bare := t.Kind >= chtype.Int && t.Kind <= chtype.Decimal || t.Kind == chtype.JSON && f == familyJSON
	if d.odd && d.oneIn(6) {
		bare = !bare
	}
	switch {
	case f == familyTSV:
		return sqlEscapes.Replace(text)
	case bare || f == familyCSV && !strings.ContainsAny(text, ",;\"\n") && d.oneIn(2):
		return text
	case f == familyCSV:
		return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
	case f == familyValues:
		return "'" + sqlEscapes.Replace(text) + "'"
	}
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

func (d *dice) composite(t *chtype.Type, f family) string {
	inner := f
	if f == familyTSV || f == familyCSV && t.Kind != chtype.Tuple {
		inner = familyValues
	}
	var parts []string
	brackets := "[]"
	if t.Kind == chtype.Tuple {
		for i, elem := range t.Elems {
			if parts = append(parts, d.value(elem, inner)); f == familyJSON && t.Fields != nil {
				parts[i], brackets = `"`+t.Fields[i]+`":`+parts[i], "{}"
			}
		}
		if inner == familyCSV {
			return strings.Join(parts, d.delimiter)
		} else if inner == familyValues {
			brackets = "()"
		} else if brackets == "{}" && d.oneIn(2) {
			parts = []string{parts[1], parts[0]}[:1+d.IntN(2)]
		}
	} else {
		for i := range d.IntN(3) {
			if parts = append(parts, d.value(t.Elems[0], inner)); t.Kind == chtype.Map {
				parts[i] += ":" + d.value(t.Elems[1], inner)
			}
		}
		if t.Kind == chtype.Map {
			brackets = "{}"
		}
	}
	text := brackets[:1] + strings.Join(parts, d.pick(",", ", ")) + brackets[1:]
	if f == familyCSV {
		return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
	}
	return text
}

// table returns the types of columns c0, c1 and so on, and their definition.
func (d *dice) table(most int) (types []*chtype.Type, definition string) {
	for i := range 1 + d.IntN(most) {
		t, err := chtype.Parse(d.columnType(0))
		if err != nil {
			panic(err)
		}
		types = append(types, t)
		definition += fmt.Sprintf(", c%d %s", i, t.Name)
		if (strings.Contains(t.Name, "Int") || strings.Contains(t.Name, "String")) && len(t.Elems) < 2 && !strings.ContainsAny(t.Name[1:], "AMT") &&
			t.Kind != chtype.Array && t.Kind != chtype.JSON && t.Kind < chtype.QBit && d.oneIn(2) {
			definition += " DEFAULT '42'"
		}
	}
	return types, definition[2:]
}

var textFormats = []string{
	"JSONEachRow", "JSONEachRow", "JSONEachRow", "JSONCompactEachRow", "JSONCompactEachRowWithNames", "JSONCompactEachRowWithNamesAndTypes",
	"CSV", "CSV", "CSVWithNames", "CSVWithNamesAndTypes", "TSV", "TSV", "TSVWithNames", "TSVWithNamesAndTypes", "Values", "Values", "Values", "TSKV",
}

var otherSettings = strings.Fields(`input_format_skip_unknown_fields=0 input_format_null_as_default=0 input_format_defaults_for_omitted_fields=0
	input_format_with_names_use_header=0 input_format_with_types_use_header=0 precise_float_parsing=0 date_time_input_format=basic
	date_time_input_format=best_effort_us cast_string_to_date_time_mode=basic input_format_column_name_matching_mode=match_case
	input_format_json_read_bools_as_numbers=0 input_format_json_read_bools_as_strings=0 input_format_json_read_numbers_as_strings=0
	input_format_json_read_objects_as_strings=0 input_format_json_read_arrays_as_strings=0 input_format_import_nested_json=1
	input_format_json_compact_allow_variable_number_of_columns=1 format_csv_delimiter=; format_csv_delimiter=| format_csv_allow_single_quotes=1
	format_csv_null_representation=NULL format_csv_null_representation= input_format_csv_detect_header=0 input_format_csv_empty_as_default=0
	input_format_csv_allow_variable_number_of_columns=1 input_format_csv_skip_trailing_empty_lines=1 input_format_csv_skip_first_lines=1
	format_tsv_null_representation=NULL format_tsv_null_representation= input_format_tsv_detect_header=0 input_format_tsv_empty_as_default=1
	input_format_tsv_allow_variable_number_of_columns=1 input_format_tsv_skip_trailing_empty_lines=1 input_format_tsv_skip_first_lines=1
	input_format_tsv_crlf_end_of_line=1`)

// insert makes a body of up to the given number of rows.
func (d *dice) insert(types []*chtype.Type, rows int) insert {
	in := insert{format: d.pick(textFormats...), settings: map[string]string{}}
	if d.odd && in.format == "TSV" && d.oneIn(3) {
		in.format = "TSVRaw"
	}
	s := syntaxes[strings.ToLower(in.format)]
	for d.odd && !d.oneIn(3) {
		if name, value, _ := strings.Cut(d.pick(otherSettings...), "="); settings[name].families&s.family != 0 {
			in.settings[name] = value
		}
	}
	d.delimiter = map[family]string{familyTSV: "\t", familyCSV: in.settings["format_csv_delimiter"]}[s.family]
	if d.delimiter == "" {
		d.delimiter = ","
	}
	order := d.Perm(len(types))[:1+d.IntN(len(types))]
	byName := in.format == "JSONEachRow" || in.format == "TSKV"
	guessed := s.family&(familyCSV|familyTSV) != 0 && !byName && d.oneIn(6)
	if (!s.names && !guessed && !byName) || d.oneIn(4) {
		for _, i := range order {
			in.columns = append(in.columns, fmt.Sprint("c", i))
		}
	}
	line := func(field func(i int) string) {
		var fields []string
		for _, i := range order {
			fields = append(fields, field(i))
		}
		layout := map[family]string{familyJSON: "[%s]\n", familyValues: "(%s),", familyCSV: d.pick("%s\n", "%s\r\n"), familyTSV: "%s\n"}[s.family]
		if in.format == "JSONEachRow" {
			layout = "{%s}\n"
		} else if in.settings["input_format_tsv_crlf_end_of_line"] != "" {
			layout = "%s\r\n"
		}
		in.body += fmt.Sprintf(layout, strings.Join(fields, d.delimiter))
	}
	quote := `"`
	if s.family == familyTSV {
		quote = ""
	}
	if s.names || guessed {
		line(func(i int) string { return fmt.Sprint(quote, "c", i, quote) })
	}
	if s.types {
		line(func(i int) string { return quote + types[i].Name + quote })
	}
	for range 1 + d.IntN(rows) {
		if !byName {
			line(func(i int) string { return d.value(types[i], s.family) })
			continue
		}
		if in.columns == nil && d.oneIn(2) {
			order = d.Perm(len(types))[:d.IntN(len(types)+1)]
		}
		member := map[family]string{familyJSON: `"c%d":%s`, familyTSV: "c%d=%s"}[s.family]
		line(func(i int) string { return fmt.Sprintf(member, i, d.value(types[i], s.family)) })
	}
	return in
}

// damage cuts, drops, repeats or adds a few bytes.
func (d *dice) damage(body string) string {
	at := d.IntN(len(body) + 1)
	end := min(at+1+d.IntN(2)*d.IntN(6), len(body))
	piece := d.pick(",", ";", `"`, "'", `\`, "\t", "\n", "\r", "\r\n", " ", "[", "]", "{", "}", "(", ")", ":", ".", "-", "+", "0", "9", "e", "x", "C",
		`\N`, "null", "DEFAULT", byteOrderMark, `\u00e9`, `\ud83d`, `"x":[1,{"y":2}],`, "\x00", "\xff")
	switch d.IntN(8) {
	case 0:
		return body[:at]
	case 1:
		return body[:at] + body[end:]
	case 2:
		return body[:end] + body[at:]
	case 3:
		return d.pick(piece+body, body+piece, strings.TrimSuffix(body, "\n")+piece)
	case 4:
		return body[:at] + piece + body[end:]
	}
	return body[:at] + piece + body[at:]
}
