package format

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestOmittedTimeDefaultsTakeTheTimeOfTheAck(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	c.db.SQL(`CREATE TABLE t (a DateTime DEFAULT now(), b DateTime64(6) DEFAULT now64(), c DateTime64(3) DEFAULT now64(9, 'UTC'),
		d Date DEFAULT today(), e Nullable(Date32) DEFAULT now('Asia/Tokyo'), f DateTime64(3) DEFAULT NOW(), g UInt64 DEFAULT now(),
		h DateTime DEFAULT a + 1, last UInt8) ENGINE = Memory`)
	schema := c.describe("t")
	for format, body := range map[string]string{"JSONEachRow": `{"a":null}`, "CSV": ",,,,,,,\n", "Values": "(DEFAULT" + strings.Repeat(",DEFAULT", 7) + ")"} {
		plan, err := NewPlan(schema, format, nil, nil, Limits{})
		if err != nil {
			t.Fatal(err)
		}
		var rows bytes.Buffer
		if _, err := plan.Transcode(&rows, strings.NewReader(body), Request{Time: time.Date(2021, 2, 3, 20, 5, 6, 123456789, time.UTC)}); err != nil {
			t.Fatal(format, err)
		}
		c.send("t", shipment(schema, rows.Bytes()), "").MustOK(t)
	}
	const want = "2021-02-03 20:05:06\t2021-02-03 20:05:06.123000\t2021-02-03 20:05:06.123\t2021-02-03\t2021-02-04\t" +
		"2021-02-03 20:05:06.000\t1612382706\t2021-02-03 20:05:07"
	if got := c.db.SQL("SELECT DISTINCT * EXCEPT last FROM t"); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestColumnsThatARowLeavesOut(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	nested := map[string]string{"input_format_import_nested_json": "1"}
	c.try("id UInt8, n Nested(k String, e Enum8('a' = 4), d Date32)",
		insert{format: "JSONEachRow", columns: []string{"n.k"}, body: `{"n.k":["a","b"]} {}`},
		insert{format: "CSV", columns: []string{"n.e", "id"}, body: `['a'],1`},
		insert{format: "CSVWithNames", body: "n.k\n['a']"},
		insert{format: "JSONEachRow", settings: nested, body: `{"n":{"d":["2024-05-17"],"x":1,"k":[""]},"n.e":["a"],"id":1} {"n":{}}`},
		insert{format: "JSONEachRow", settings: nested, body: `{"n":[]}`},
		insert{format: "JSONEachRow", body: `{"n":{"k":["a"]}}`})
	c.try("id UInt8, n Nullable(UInt8) DEFAULT 9, d UInt64 DEFAULT id * 2, raw String EPHEMERAL 'abc', size UInt8 MATERIALIZED length(raw), v Dynamic",
		insert{format: "JSONEachRow", body: `{"id":1} {"id":2,"n":null} {"id":3,"n":0,"d":0,"raw":"x"}`},
		insert{format: "JSONEachRow", columns: []string{"id", "raw"}, body: `{"id":1,"raw":"x"}`},
		insert{format: "TSVWithNames", body: "d\tid\n\\N\t4\n"})
	c.try("id UInt8, c UInt8 DEFAULT b + 1, a UInt8 DEFAULT 5, m UInt8 MATERIALIZED a * 2, b UInt8 DEFAULT m + id",
		insert{format: "JSONEachRow", body: `{"id":1} {"a":1} {"b":1} {"c":1,"a":null}`},
		insert{format: "CSV", columns: []string{"id"}, body: "1\n2"},
		insert{format: "Values", columns: []string{"c", "id"}, body: "(DEFAULT, 1), (NULL, 2), (3, 3)"})
	c.require(1, 1)
}

func TestACastInValuesBearsOnTheColumnsLaterRows(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	for table, bodies := range map[string][]string{
		"v UInt8 DEFAULT 7": {"(-1),(300),(NULL),(2.5),('3'),(true)", "(DEFAULT),(-1)", "(-1),(DEFAULT)"},
		"v DateTime64(3)":   {"(1715941230123),(1715941230.5)", "(1715941230.5),(1715941230)", "(toDateTime(5)),(5),('2024-05-17')"},
		"v Date32":          {"(NULL),('2024-05-17 10:20:30'),('2024-05-18')", "('2024-05-17 10:20:30'),(NULL)"},
	} {
		for _, body := range bodies {
			c.try(table, insert{format: "Values", body: body})
		}
	}
	c.require(0.7, 0)
}

func TestAByteOrderMarkIsDroppedWhereTheServerDropsIt(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	for _, column := range []string{"v UInt8", "v String"} {
		var inserts []insert
		for format, body := range map[string]string{
			"JSONEachRow": `{"v":1}`, "JSONCompactEachRow": "[1]", "JSONCompactEachRowWithNames": `["v"][1]`,
			"CSV": "1", "CSVWithNames": "v\n1", "TSV": "1", "Values": "(1)",
		} {
			inserts = append(inserts, insert{format: format, body: byteOrderMark + body})
		}
		c.try(column, inserts...)
	}
	c.require(1, 1)
}

func TestWhatSurroundsAValue(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	for columnType, value := range map[string]string{
		"UUID": "3f2b8c1e9a474d05b6e371c0d5a98e24", "IPv4": "1.2.3.4", "IPv6": "::1", "Date": "2024-05-17", "DateTime": "2024-05-17 10:20:30",
		"Bool": "true", "String": "a", "FixedString(2)": "a", "Enum8('a' = 1)": "a",
	} {
		var inserts []insert
		for _, text := range []string{value, value + " ", value + "abcd", value + "\r", value + " \r"} {
			inserts = append(inserts, insert{format: "CSV", columns: []string{"v"}, body: text},
				insert{format: "TSV", columns: []string{"a"}, body: "['" + text + "']"})
		}
		inserts = append(inserts, insert{format: "Values", body: "(NULL, NULL, NULL)"})
		c.try(strings.ReplaceAll("v @, a Array(@), t Tuple(@)", "@", columnType), inserts...)
	}
	c.try("t Tuple(p UInt8)", insert{format: "JSONEachRow", body: `{"t":{"\u0070":1}}`}, insert{format: "JSONEachRow", body: `{"t":{"\Np":1}}`})
	c.require(0.6, 0.5)
}

func TestSettingsAreHonouredOrLeftToTheServer(t *testing.T) {
	t.Parallel()
	type values = map[string]string
	for name, c := range map[string]struct {
		profile, request values
		want             string
	}{
		"defaults":                       {want: "0001"},
		"profile":                        {profile: values{"input_format_skip_unknown_fields": "0"}, want: "unknown field"},
		"request beats profile":          {values{"input_format_skip_unknown_fields": "0"}, values{"input_format_skip_unknown_fields": "True"}, "0001"},
		"not implemented":                {request: values{"input_format_record_errors_file_path": "f"}, want: "left for ClickHouse"},
		"not for this data":              {request: values{"input_format_allow_errors_num": "5", "input_format_json_empty_as_default": "1"}, want: "0001"},
		"not for these columns":          {request: values{"input_format_json_map_as_array_of_tuples": "1", "input_format_try_infer_dates": "0"}, want: "0001"},
		"for this data":                  {request: values{"input_format_allow_errors_num": "5", "input_format_skip_unknown_fields": "0"}, want: "left for ClickHouse"},
		"the profile's compatibility":    {values{"compatibility": "24.8"}, values{"compatibility": "24.8"}, "0001"},
		"another compatibility":          {request: values{"compatibility": "24.8"}, want: "left for ClickHouse"},
		"not implemented, in a profile":  {profile: values{"input_format_json_max_depth": "1"}, want: "left for ClickHouse"},
		"not implemented, but unchanged": {request: values{"input_format_json_empty_as_default": "false"}, want: "0001"},
		"never heard of":                 {request: values{"input_format_json_of_the_future": "1"}, want: "left for ClickHouse"},
		"of another format":              {request: values{"input_format_csv_trim_whitespaces": "0"}, want: "0001"},
		"a bad value":                    {request: values{"input_format_null_as_default": "maybe"}, want: "left for ClickHouse"},
		"a server that matches case":     {profile: values{"date_time_input_format": "basic"}, want: "01"},
	} {
		schema, err := NewSchema([]chtype.Column{{Name: "id", Type: "UInt8"}}, "UTC", c.profile)
		if err != nil {
			t.Fatal(err)
		}
		rows, _, err := insert{format: "JSONEachRow", settings: c.request, body: `{"x":2,"ID":1}`}.transcode(schema)
		if err == nil && hex.EncodeToString(rows) != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %x, %v; want %s", name, rows, err, c.want)
		}
	}
}

func TestDefaultsOfSettingsAreTheServers(t *testing.T) {
	t.Parallel()
	db := chtest.NewDatabase(t)
	server := db.SQL("SELECT name || '=' || value || ';' FROM system.settings FORMAT TSVRaw")
	for _, name := range ProfileSettings() {
		if !IsParseSetting(name) || !strings.Contains(server, name+"="+settings[name].standard+";") {
			t.Errorf("the server has no setting %s that defaults to %q", name, settings[name].standard)
		}
	}
	if IsParseSetting("insert_quorum") {
		t.Error("insert_quorum steers no parser")
	}
}

func TestARefusalNamesItsPlace(t *testing.T) {
	t.Parallel()
	_, result, err := insert{format: "JSONEachRow", body: `{"id":1,"x":1} {"day":"soon"}`}.transcode(tableOf(t, "id UInt8", "day Date"))
	want := Error{Code: proto.ErrCannotParseDate, Phrase: "Cannot parse date", Row: 2, Column: "day", Type: "Date", Cause: `not a value of type Date: "soon"`}
	if got, ok := errors.AsType[*Error](err); !ok || *got != want || result.SkippedFields != 1 {
		t.Errorf("got %#v, %+v", err, result)
	}
}

func TestANarrowedValueIsReported(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ column, fits, narrowed string }{
		{"UInt8", "255", "256"},
		{"Int8", "127", "128"},
		{"UInt64", "18446744073709551615", "18446744073709551616"},
		{"Array(Int16)", "[-32768]", "[1,32768]"},
		{"Decimal(5, 2)", "1.250", "1.251"},
		{"Float32", "0.1", "1e39"},
		{"Date", "'2149-06-06'", "'2149-06-07'"},
		{"DateTime", "'2024-05-17T10:20:30.000Z'", "'2024-05-17T10:20:30.001Z'"},
		{"Nullable(DateTime64(3))", "'2024-05-17 10:20:30.123'", "'2024-05-17 10:20:30.1234'"},
	} {
		for _, value := range []string{c.fits, c.narrowed} {
			for format, body := range map[string]string{
				"JSONEachRow": `{"v":` + strings.ReplaceAll(value, "'", `"`) + "}          ",
				"CSV":         `"` + strings.Trim(value, "'") + `"`,
				"TSV":         strings.Trim(value, "'"),
				"Values":      "(" + value + ")",
			} {
				_, result, err := insert{format: format, body: body}.transcode(tableOf(t, "v "+c.column))
				if err != nil || result.Lossy != (value == c.narrowed) {
					t.Errorf("%s %s into %s: %+v, %v", format, body, c.column, result, err)
				}
			}
		}
	}
}

func TestLimitsStopARow(t *testing.T) {
	t.Parallel()
	plan, err := NewPlan(tableOf(t, "s String", "a Array(FixedString(1000))"), "JSONEachRow", nil, nil, Limits{Depth: 3, RowBytes: 200_000})
	if err != nil {
		t.Fatal(err)
	}
	endless := iotest.ErrReader(errors.New("read far past the limit"))
	for name, c := range map[string]struct {
		body io.Reader
		want error
	}{
		"long":             {strings.NewReader(`{"s":"` + strings.Repeat("x", 199_000) + `"}`), nil},
		"too long":         {strings.NewReader(`{"s":"` + strings.Repeat("x", 200_000) + `"}`), ErrLimit},
		"endless":          {io.MultiReader(strings.NewReader(`{"s":"`+strings.Repeat("x", 2<<20)), endless), ErrLimit},
		"too long, stored": {strings.NewReader(`{"a":[` + strings.Repeat(`"",`, 300) + `""]}`), ErrLimit},
		"deep":             {strings.NewReader(`{"s":[[[]]],"x":[[[]]]}`), nil},
		"too deep":         {strings.NewReader(`{"s":[[[[]]]]}`), ErrLimit},
		"too deep, unused": {strings.NewReader(`{"x":[[[[]]]]}`), ErrLimit},
	} {
		if _, err := plan.Transcode(io.Discard, c.body, Request{Time: time.Now()}); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestABodyThatBreaksOffIsNotTaken(t *testing.T) {
	t.Parallel()
	for format, body := range map[string]string{"CSV": "1\n2", "Values": "(1);" + strings.Repeat(" ", 2<<20)} {
		plan, err := NewPlan(tableOf(t, "id UInt8"), format, nil, nil, Limits{})
		if err != nil {
			t.Fatal(err)
		}
		src := io.MultiReader(strings.NewReader(body), iotest.ErrReader(io.ErrUnexpectedEOF))
		if _, err := plan.Transcode(io.Discard, src, Request{Time: time.Now()}); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%s: got %v", format, err)
		}
	}
}

func TestTextIsTranscodedWithoutAllocating(t *testing.T) {
	for format := range webLogLayouts {
		for _, rows := range []int{1, 1000} {
			plan, body := webLog(t, format, rows)
			// Not the pool's decoder: under the race detector the pool drops some on purpose.
			d, src := &decoder{Scanner: Scanner{In: make([]byte, 0, windowSize)}}, bytes.NewReader(nil)
			allocations := testing.AllocsPerRun(3, func() {
				src.Reset(body)
				if result, err := d.run(plan, io.Discard, src, Request{}); err != nil || result.Rows != rows {
					t.Fatal(result, err)
				}
			})
			if allocations > float64(rows/200) {
				t.Errorf("%s: %v allocations for %d rows", format, allocations, rows)
			}
		}
	}
}
