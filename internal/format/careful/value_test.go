package careful_test

import (
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/format/careful"
)

// checkValues reads each "input → want" as the value of column v. want is the stored value as JSON,
// nothing for a value left to its default, or "!" and a part of the cause.
func checkValues(t *testing.T, o careful.Options, layout string, byType map[string][]string) {
	t.Helper()
	for columnType, cases := range byType {
		schema := table(t, "id UInt8", "v "+columnType)
		for _, c := range cases {
			input, want, _ := strings.Cut(c, " →")
			want = strings.TrimSpace(want)
			lines := strings.Split(read(t, schema, o, strings.Replace(layout, "@", input, 1)), "\n")
			got := lines[len(lines)-1]
			cause, refused := strings.CutPrefix(want, "!")
			if want != "" {
				want = `,"v":` + want
			}
			if refused && (!strings.Contains(got, "|v|") || !strings.Contains(got, cause)) || !refused && got != `{"id":1`+want+`}` {
				t.Errorf("%s: %s; got %s", columnType, c, got)
			}
		}
	}
}

func TestJSONValuesAreStoredUnchangedOrRefused(t *testing.T) {
	checkValues(t, careful.Options{Format: "json"}, `{"id":1,"v":@}`, map[string][]string{
		"UInt8": {`255 → 255`, `256 → !out of range`, `-1 → !out of range`, `-0 → 0`, `3.0 → 3`, `3.5 → !fraction`, `1e2 → 100`, `"+07 " → 7`,
			`1e999 → !out of range`, `1e-999 → !fraction`, `true → 1`, `"" → !not a number`, `null → !cannot hold null`, `[1] → !single value`},
		"Int64":            {`-9223372036854775808 → -9223372036854775808`, `9223372036854775808 → !out of range`, `18446744073709551617 → !out of range`},
		"Int128":           {`170141183460469231731687303715884105728 → !out of range`, `-1e30 → -1000000000000000000000000000000`},
		"UInt8 DEFAULT 5":  {`null →`, `"" →`, `0 → 0`},
		"Nullable(UInt8)":  {`null → null`, `1 → 1`},
		"Decimal(5, 2)":    {`1.990 → 1.99`, `1.999 → !lose digits`, `1000 → !out of range`, `0.001e5 → 100.00`, `-5e-2 → -0.05`, `"1,5" → !not a number`},
		"Float32":          {`0.1 → 0.1`, `16777216 → 16777216`, `16777217 → !lose digits`, `1e39 → !out of range`, `1e-60 → !out of range`, `"x" → !not a number`},
		"Float64":          {`9007199254740993 → !lose digits`, `"-2.5" → -2.5`},
		"Bool":             {`"true" → true`, `"No" → false`, `1 → true`, `2 → !not true or false`},
		"String":           {`1.50 → "1.50"`, `{"a": [1]} → "{\"a\": [1]}"`, `"C:\data" → !backslash`, `"\udc00" → !surrogate`, `"\ud83d" → !surrogate`, `abc → !quotes`},
		"FixedString(2)":   {`"ab" → "ab"`, `"aé" → !too long`},
		"Enum8('a' = 4)":   {`"a" → "a"`, `4 → "a"`, `260 → !not a member`, `"A" → !not a member`},
		"IPv4":             {`"10.0.0.1" → "10.0.0.1"`, `"10.0.0.256" → !not a valid IPv4`},
		"Array(UInt8)":     {`[1, "2", 3.0] → [1,2,3]`, `[1,300] → !|300|`, `[null] → !cannot hold null`, `null →`, `1 → !written in []`},
		"Map(UInt8, Bool)": {`{"1":true} → {"1":true}`, `{"x":true} → !not a number`},
		"Tuple(a UInt8, b String)": {`{"b":"x","a":1} → {"a":1,"b":"x"}`, `[1,"x"] → {"a":1,"b":"x"}`, `[1] → !2 elements`, `{"a":1} → {"a":1,"b":""}`,
			`{"c":1} → !unknown field`},
		"JSON": {`{"a":1} → {"a":1}`, `{"a.b":1,"a":{"b":2}} → !distinct paths`, `[1] → !not a valid JSON object`},
		"Date": {`"2024-02-29" → "2024-02-29"`, `"2023-02-29" → !impossible`, `"1969-12-31" → !out of range`, `"2149-06-07" → !out of range`,
			`"2024-05-17 10:00:00" → !time of day`, `"03/04/2024" → !ambiguous`, `"04/04/2024" → "2024-04-04"`, `"13/04/2024" → "2024-04-13"`,
			`"4/13/2024" → "2024-04-13"`, `"03.04.2024" → "2024-04-03"`, `"13/13/2024" → !impossible`, `"17/05/24" → !four digits`,
			`"Friday, May 17th, 2024" → "2024-05-17"`, `"17 Mai 2024" → !known spelling`, `45429 → !ambiguous`, `"0000-00-00" → !impossible`},
		"DateTime('Europe/Berlin')": {`"2024-05-17 12:20:30" → "2024-05-17T10:20:30Z"`, `"2024-05-17T10:20:30.000Z" → "2024-05-17T10:20:30Z"`,
			`"2024-05-17T10:20:30.5Z" → !lose digits`, `1715941230000 → "2024-05-17T10:20:30Z"`, `"2024-03-31 02:30:00" → !skip it`,
			`"2024-10-27 02:30:00" → "2024-10-27T00:30:00Z"`, `"5/17/2024 12:20 AM" → "2024-05-16T22:20:00Z"`, `"2024-05-17 24:00:00" → !impossible`,
			`"17/May/2024:10:20:30 -0130" → "2024-05-17T11:50:30Z"`, `"Fri, 17 May 2024 10:20:30 GMT" → "2024-05-17T10:20:30Z"`,
			`"Fri May 17 10:20:30 UTC 2024" → "2024-05-17T10:20:30Z"`, `"2024-05-17 10:20:30 CST" → !known spelling`,
			`"2200-01-01" → !out of range`, `"1960-01-01" → !out of range`, `202405171020 → !ambiguous`, `0 → "1970-01-01T00:00:00Z"`},
		"DateTime64(3)": {`1715941230 → "2024-05-17T10:20:30.000Z"`, `1715941230.12 → "2024-05-17T10:20:30.120Z"`, `"1715941230123" → "2024-05-17T10:20:30.123Z"`,
			`1715941230123000000 → "2024-05-17T10:20:30.123Z"`, `999999999123 → "2001-09-09T01:46:39.123Z"`, `1715941230123456 → !lose digits`,
			`17159412301 → !ambiguous`, `"2024-05-17 10:20:30,5" → "2024-05-17T10:20:30.500Z"`, `"0001-01-01T00:00:00Z" → !out of range`},
	})
}

func TestAnOptionSettlesTheOrderOfDayAndMonth(t *testing.T) {
	checkValues(t, careful.Options{Format: "csv", DateOrder: "dmy"}, "id,v\n1,@", map[string][]string{
		"Date": {`03/04/2024 → "2024-04-03"`, `04/13/2024 → !impossible`}})
	checkValues(t, careful.Options{Format: "csv", DateOrder: "mdy"}, "id,v\n1,@", map[string][]string{
		"Date": {`03/04/2024 → "2024-03-04"`, `03.04.2024 → "2024-03-04"`, `2024-04-03 → "2024-04-03"`}})
}

func TestNumbersInAFileAreReadOnlyOneWay(t *testing.T) {
	csv := careful.Options{Format: "csv"}
	checkValues(t, csv, "id,v\n1,@", map[string][]string{
		"Float64":                     {`1.234 → 1.234`, `"1,234" → !ambiguous`, `"1,5" → 1.5`, `"1,234,567" → 1234567`, `"1,2,3" → !not a number`, ` →`, `5% → !not a number`},
		"Int64":                       {`3.000 → 3`, `"3,000" → !ambiguous`, `1'000 → 1000`, `1.23457E+15 → !spreadsheet`, `1e15 → 1000000000000000`},
		"Nullable(Int8)":              {`NULL → null`, `\N → null`, `N/A → null`},
		"Nullable(String)":            {`NULL → "NULL"`, `"" → ""`, `"\N" → "\\N"`, `" a " → " a "`},
		"Array(String)":               {`"[""a"", ""b""]" → ["a","b"]`, `"['a\'', 'b']" → ["a'","b"]`, `a → !written in []`, `[] x → !text follows`},
		"Map(String, Tuple(Float32))": {`{'a':(1.5)} → {"a":[1.5]}`},
	})
	checkValues(t, csv, "id;v\n1;@", map[string][]string{
		"Float64": {`1,234 → 1.234`, `1.234 → !ambiguous`, `0.234 → 0.234`, `1.234.567 → 1234567`, `-1 234,5 → -1234.5`, `1,5e3 → 1500`, `1.234.5 → !not a number`},
		"Int64":   {`1.000 → !ambiguous`, `1,000 → !ambiguous`, `3,0 → 3`},
	})
	checkValues(t, csv, "id;v\n1;2.0\n1;@", map[string][]string{"Float64": {`1.234 → 1.234`}, "Int64": {`1,000 → 1000`}})
	checkValues(t, csv, "id\tv\n1\t2,5\n1\t@", map[string][]string{"Float64": {`1,234 → 1.234`, `1.234 → !ambiguous`}})
	checkValues(t, careful.Options{Format: "csv", DecimalMark: "comma"}, "id;v\n1;@", map[string][]string{
		"Float64": {`1.234 → 1234`, `1,234 → 1.234`, `1.5 → !decimal comma`}})
}

func TestValuesOfTheNewerTypesAreStoredUnchangedOrRefused(t *testing.T) {
	const variant = "Variant(Array(UInt8), Bool, Date, String, UInt8)"
	checkValues(t, careful.Options{Format: "json"}, `{"id":1,"v":@}`, map[string][]string{
		variant: {`1 → 1`, `"1" → "1"`, `true → true`, `"true" → "true"`, `300 → "300"`, `[1,"2"] → [1,2]`, `[300] → "[300]"`, `null → null`,
			`"20240517" → "20240517"`, `"2024-05-17" → "2024-05-17"`, `"" → ""`},
		"Variant(Int8, IPv4)": {`"7" → 7`, `300 → !none of the types`, `1.5 → !none of the types`},
		"Array(Dynamic)": {`[1,"1",null,2.5,true] → [1,"1",null,2.5,true]`, `[{"b":[1,"x",[]],"a":{}}] → [{"a":"{}","b":[1,"x",[]]}]`,
			`["17 May 2024","2024-05-17T12:20:30+02:00"] → ["17 May 2024","2024-05-17T10:20:30Z"]`, `[18446744073709551616] → !past 64 bits`,
			strings.Repeat("[1,", 40) + "1" + strings.Repeat("]", 40) + " → !nested"},
		"JSON(a.b UInt8, t DateTime)": {`{"a":{"b":1},"c":"x"} → {"a":{"b":1},"c":"x"}`, `{"a":{"b":300}} → !fit`, `{"a.b":1.5} → !fit`,
			`{"t":"2024-05-17 10:20:30.5"} → !fit`},
		"Time":             {`"-1:02:03.00" → "-01:02:03"`, `"12:30" → !hours:minutes`, `"12:60:00" → !hours:minutes`, `45 → !hours:minutes`},
		"Time64(2)":        {`"12:30:45.500" → "12:30:45.50"`, `"12:30:45.123" → !fraction`},
		"BFloat16":         {`0.5 → 0.5`, `256 → 256`, `257 → !lose digits`, `1e39 → !out of range`},
		"QBit(Float32, 2)": {`[1,"2.5"] → [1,2.5]`, `[1] → !2 elements`},
	})
	checkValues(t, careful.Options{Format: "csv"}, "id,v\n1,@", map[string][]string{
		variant:   {`1 → 1`, `007 → "007"`, `"[1,2]" → [1,2]`, `a b → "a b"`, `\N → null`, ` →`},
		"Dynamic": {`1 → 1`, `007 → "007"`, `1.5 → 1.5`, `"[1,2]" → [1,2]`, `[a → "[a"`, `null → "null"`, `2024-05-17 → "2024-05-17"`},
	})
}
