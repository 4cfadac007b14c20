package render

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func lines(t *testing.T, columns []chtype.Column, stored io.Reader) (string, error) {
	t.Helper()
	r, err := New(columns)
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	err = r.JSONLines(&out, stored)
	return out.String(), err
}

func TestTheServerReadsRenderedRowsBackToTheSameValues(t *testing.T) {
	db := chtest.NewDatabase(t)
	// An expression gives the values; without one they are random.
	for typ, expression := range map[string]string{
		"Tuple(Int8, Int16, Int32, Int64, Int128, Int256, UInt8, UInt16, UInt32, UInt64, UInt128, UInt256)": "",
		"Tuple(Decimal(9, 0), Decimal(9, 9), Decimal(18, 4), Decimal(38, 37), Decimal(76, 20))":             "",
		"Tuple(`a \"b\"` UUID, c IPv4, d IPv6, e Bool, f Enum16('x\\'\\n' = -300, '1' = 2, '2' = 1))":       "",
		"Tuple(Date, Date32, DateTime, DateTime('Europe/Berlin'))":                                          "",
		"Map(String, Array(Nullable(FixedString(3))))":                                                      "",
		"Tuple(Map(Int64, Int8), Map(UInt256, Int8), Map(Bool, Int8), Map(Date, Int8), Map(UUID, Int8))":    "",
		"Map(Tuple(Int8, String), LowCardinality(Nullable(String)))":                                        "",

		"Float64":                              "if(isNaN(reinterpretAsFloat64(cityHash64(n)) AS f), nan, f)",
		"Float32":                              "if(isNaN(reinterpretAsFloat32(cityHash64(n)) AS f), nan, f)",
		"Array(Float64)":                       "[inf, -inf, nan, -0., 5e-324, n / 7, n * 1e12]",
		"String":                               "char(n, n + 1, 0)",
		"Decimal(18, 6)":                       "(n - 150) / 1000",
		"Array(DateTime)":                      "[0, 4294967295, n]",
		"DateTime64(0)":                        "toDateTime64((n - 100) * 20000003, 0)",
		"DateTime64(3, 'Asia/Tokyo')":          "fromUnixTimestamp64Milli((n - 100) * 20000000003)",
		"DateTime64(6)":                        "fromUnixTimestamp64Micro((n - 150) * 30001)",
		"DateTime64(9)":                        "fromUnixTimestamp64Nano((n - 100) * 20000000000000003)",
		"Time":                                 "toInt32((n - 100) * 20011)",
		"Time64(4)":                            "toTime64((n - 100) * 1000.0625, 4)",
		"BFloat16":                             "(n - 100) / 7",
		"QBit(Float32, 2)":                     "[n / 7, -n]",
		"Variant(Array(Int64), Int64, String)": "['1', 'a', '[1,2]', NULL][n % 4 + 1]",
		"Dynamic":                              "[n::Dynamic, 'a'::String::Dynamic, [n]::Dynamic, NULL][n % 4 + 1]",
		"Polygon":                              "[[(n, 0.5)], []]",
		"JSON":                                 `concat('{"a": {"b": ', toString(n), '}, "s": "<\\n>"}')`,
	} {
		source := "SELECT v FROM generateRandom($$v " + typ + "$$, 1, 5, 3) LIMIT 300"
		if expression != "" {
			source = "WITH toInt64(number) AS n SELECT " + expression + " FROM numbers(300)"
		}
		db.SQL("CREATE OR REPLACE TABLE t (v " + typ + ") ENGINE = Memory")
		db.SQL("INSERT INTO t " + source)
		stored := func() []byte {
			const query = "SELECT toUInt8(0), v FROM t SETTINGS output_format_binary_write_json_as_string = 1 FORMAT RowBinary"
			return db.Do(chtest.Request{Body: query}).MustOK(t).Body
		}
		want, columns := stored(), []chtype.Column{{Name: "v", Type: typ}}
		text, err := lines(t, columns, bytes.NewReader(want))
		if err != nil || strings.Count(text, "\n") != 300 {
			t.Fatalf("%s: %d lines and %v", typ, strings.Count(text, "\n"), err)
		}
		db.SQL("TRUNCATE TABLE t")
		if reply := db.Insert("t", "JSONEachRow", text, "async_insert", "0", "date_time_input_format", "best_effort"); !reply.OK() {
			t.Errorf("%s: %.400s", typ, reply)
		} else if got := stored(); !bytes.Equal(got, want) {
			again, _ := lines(t, columns, bytes.NewReader(got))
			t.Errorf("%s: %s", typ, firstDifference(text, again))
		}
	}
}

func firstDifference(want, got string) string {
	gotLines := strings.Split(got, "\n")
	for i, line := range strings.Split(want, "\n") {
		if line != gotLines[i] {
			return fmt.Sprintf("%s came back as %s", line, gotLines[i])
		}
	}
	return "other bytes came back"
}

var sampleColumns = []chtype.Column{
	{Name: "id", Type: "UInt8"},
	{Name: "m", Type: "UInt8", DefaultKind: chtype.Materialized},
	{Name: "v", Type: "Variant(String, UInt8)"},
	{Name: "n", Type: "Nullable(String)"},
	{Name: "j", Type: "JSON"},
}

func TestMarkedCellsAreLeftOutAndEveryCutIsReported(t *testing.T) {
	rows := []struct{ stored, line string }{
		{"\x00\x07\x01\x00\x00\x02a\n\x01", `{"id":7,"n":"a\n"}`},
		{"\x01\x01\x01\x01", `{}`},
		{"\x01\x01\x00\x01\x00\x09{\n\"a\": 1}", `{"n":null,"j":{"a":1}}`},
		{"\x01\x01\x01\x00\x01{", `{"j":"{"}`},
	}
	var stored, want string
	for _, row := range rows {
		for cut := 1; cut < len(row.stored); cut++ {
			if got, err := lines(t, sampleColumns, strings.NewReader(stored+row.stored[:cut])); got != want || !errors.Is(err, ErrDamaged) {
				t.Errorf("%q cut at %d: got %q, %v", row.stored, cut, got, err)
			}
		}
		stored, want = stored+row.stored, want+row.line+"\n"
	}
	if got, err := lines(t, sampleColumns, iotest.OneByteReader(strings.NewReader(stored))); got != want || err != nil {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
	failing := io.MultiReader(strings.NewReader(stored), iotest.ErrReader(io.ErrUnexpectedEOF))
	if got, err := lines(t, sampleColumns, failing); got != want || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("from a failing reader: got %q, %v", got, err)
	}
}

func TestRowsLongerThanTheBufferAreRendered(t *testing.T) {
	text := strings.Repeat("x", 5*chunk)
	row := string(binary.AppendUvarint([]byte("\x01\x01\x00\x00"), uint64(len(text)))) + text + "\x01"
	got, err := lines(t, sampleColumns, strings.NewReader(row+row))
	if err != nil || got != strings.Repeat(`{"n":"`+text+"\"}\n", 2) {
		t.Errorf("got %d bytes and %v", len(got), err)
	}
}

func FuzzJSONLines(f *testing.F) {
	f.Add("Map(Decimal(9, 2), Tuple(a Nullable(DateTime64(3)), b JSON))", []byte("\x00\x01abcd\x0012345678\x02{}"))
	f.Add("Array(Tuple(Enum8('a' = 1), Float32, Date32, IPv4, FixedString(1)))", []byte("\x00\x01\x01abcdabcdabcd\n"))
	f.Fuzz(func(t *testing.T, typ string, stored []byte) {
		text, err := lines(t, []chtype.Column{{Name: "v", Type: typ}}, bytes.NewReader(stored))
		if err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatal(err)
		}
		for line := range strings.Lines(text) {
			if line != "{}\n" && (!strings.HasPrefix(line, `{"v":`) || !strings.HasSuffix(line, "}\n")) {
				t.Fatalf("a broken line: %q", line)
			}
		}
	})
}
