package format_test

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// binaryQuirk is a body and what must become of it. The server judges the rows.
type binaryQuirk struct {
	columns, format, body, want string
	settings                    []string
}

func checkBinaryQuirks(t *testing.T, quirks []binaryQuirk) {
	t.Helper()
	db := chtest.NewDatabase(t)
	var table binaryTable
	for _, c := range quirks {
		if c.columns != table.definition {
			table = newBinaryTable(t, db, c.columns)
		}
		if got := table.compare(c.format, nil, []byte(c.body), c.settings...); got != c.want {
			t.Errorf("%s %v %q into (%s): %s, want %s", c.format, c.settings, c.body, c.columns, got, c.want)
		}
	}
}

func TestRowBinaryQuirksMatchTheServer(t *testing.T) {
	const (
		plain, names, types = "RowBinary", "RowBinaryWithNames", "RowBinaryWithNamesAndTypes"
		defaults, all       = "RowBinaryWithDefaults", "RowBinaryWithNamesAndTypesAndDefaults"

		two    = "a Int8, b Int8 DEFAULT 7"
		enum   = "a Int8, e Enum8('x' = 3), t Tuple(Enum8('x' = 3))"
		nested = "n Nested(x Int8, y Int8)"
	)
	off := func(setting string) []string { return []string{"input_format_" + setting, "0"} }
	jsonText := []string{"input_format_binary_read_json_as_string", "1"}
	checkBinaryQuirks(t, []binaryQuirk{
		{"s String", plain, "\x81\x80\x00a", binaryStored, nil},
		{"s String", plain, "\xef\xbb\xbf\x00", binaryRefused, nil},
		{"s String", plain, "\x81\x80\x80\x80\x04a", binaryRefused, nil},
		{"s String", plain, "\x81\x80\x80\x80\x80\x80\x80\x80\x80\x02a", binaryUnsure, nil},
		{"s String", plain, "\x01a", binaryUnsure, []string{"format_binary_max_string_size", "5"}},
		{"a Array(String)", plain, "\x81\x80\x80\x80\x04\x00", binaryRefused, nil},
		{"b Bool, n Nullable(Int8) DEFAULT 4", defaults, "\x00\x02\x00\x02" + "\x02\x01", binaryStored, nil},
		{two, defaults, "\x01\x01", binaryStored, off("defaults_for_omitted_fields")},
		{two, names, "\x01\x01a\x01", binaryStored, off("defaults_for_omitted_fields")},
		{two, names, "", binaryRefused, nil},
		{two, names, "\x01\x01A\x01", binaryStored, nil},
		{two, names, "\x02\x01a\x01A\x01\x02", binaryRefused, nil},
		{two, names, "\x02\x01a\x01z", binaryStored, nil},
		{two, names, "\x02\x01a\x01z\x01\x02", binaryRefused, nil},
		{two, names, "\x02\x01b\x01a\x01\x02", binaryUnsure, off("with_names_use_header")},
		{two, types, "\x01\x01a\x07TINYINT\x01", binaryRefused, nil},
		{two, types, "\x01\x01a\x05Int16\x01", binaryUnsure, off("with_types_use_header")},
		{two, types, "\x01\x01z\x04Int8\x01", binaryStored, nil},
		{two, types, "\x01\x01z\x04Int8\x01", binaryRefused, off("skip_unknown_fields")},
		{two, types, "\x01\x01z\x07Dynamic\x00", binaryUnsure, nil},
		{two, all, "\x02\x01z\x01a\x04Int8\x04Int8" + "\x01\x00\x02" + "\x00\x05\x01", binaryStored, nil},
		{enum, defaults, "\x00\x01\x01\x01", binaryStored, nil},
		{enum, names, "\x01\x01a\x01", binaryStored, nil},
		{nested, plain, "\x01a\x01b", binaryStored, nil},
		{nested, plain, "\x01a\x00", binaryRefused, nil},
		{nested, defaults, "\x00\x01a\x01", binaryRefused, nil},
		{nested, names, "\x01\x03n.x\x01a", binaryRefused, nil},
		{"j JSON", plain, "\x07{\"a\":1}", binaryStored, jsonText},
		{"j JSON", plain, "\x02{]", binaryUnsure, jsonText},
		{"j JSON", plain, "\x00", binaryStored, nil},
		{"a Int8, v Dynamic DEFAULT 1", defaults, "\x00\x01\x01", binaryStored, nil},
		{"a Int8, v Dynamic DEFAULT 1", defaults, "\x00\x01\x01", binaryStored, off("defaults_for_omitted_fields")},
		{"a Int8, v Dynamic DEFAULT 1", plain, "\x01\x00", binaryStored, nil},
		{"v Dynamic", plain, "\x23\x01\x00\x01", binaryUnsure, nil},
		{"v Dynamic", plain, "\x1e\x23\x1e\x01\x00", binaryUnsure, nil},
		{"v Dynamic", plain, strings.Repeat("\x1e\x2b\x20\x01", 100) + "\x00", binaryUnsure, nil},
		{"v Variant(String, UInt8)", plain, "\x02", binaryRefused, nil},
		{"v QBit(Int8, 2)", plain, "\x01a", binaryUnsure, nil},
		{"a Int8, v AggregateFunction(count)", plain, "\x01\x00", binaryUnsure, nil},
	})
}

func TestAColumnLeftOutOfTheListDiffersFromOneLeftOutOfTheData(t *testing.T) {
	table := newBinaryTable(t, chtest.NewDatabase(t), "a Int8, d Date32, e Enum8('x' = 3), t Tuple(Date32, Enum8('x' = 3))")
	for name, body := range map[string]string{"RowBinaryWithNames": "\x01\x01a\x01", "Native": nativeBlock(1, "a", "Int8", "\x01")} {
		for _, list := range [][]string{nil, {"a"}} {
			if got := table.compare(name, list, []byte(body)); got != binaryStored {
				t.Errorf("%s with the list %v: %s", name, list, got)
			}
		}
	}
}

func TestARowBinaryRefusalNamesItsRowAndColumn(t *testing.T) {
	_, _, err := transcodeBinary(binarySchema(t, "Int8", "String"), "RowBinary", nil, []byte("\x01\x01a\x02\x05ab"))
	if refusal := new(format.Error); !errors.As(err, &refusal) || refusal.Code != 33 || refusal.Row != 2 || refusal.Column != "b" {
		t.Errorf("got %v", err)
	}
}

func TestAClaimedRowBinaryLengthEndsAtTheRowLimit(t *testing.T) {
	plan, err := format.NewPlan(binarySchema(t, "Array(String)"), "RowBinary", nil, nil, format.Limits{RowBytes: 100_000})
	if err != nil {
		t.Fatal(err)
	}
	src := strings.NewReader("\x80\x80\x80\x80\x04" + strings.Repeat("\x00", 2<<20))
	if _, err := plan.Transcode(io.Discard, src, format.Request{}); !errors.Is(err, format.ErrLimit) || src.Len() < 1<<19 {
		t.Errorf("got %v with %d bytes unread", err, src.Len())
	}
}

func FuzzRowBinary(f *testing.F) {
	f.Add("Int8;Array(Nullable(String))", uint8(0), []byte("\x01\x02\x01\x00\x01a"))
	f.Add("JSON;Enum8('x' = 3)", uint8(1), []byte("\x01\x01a\x07{\"a\":1}"))
	f.Add("Map(String, Array(UInt16))", uint8(2), []byte("\x02\x01z\x01a\x0dArray(String)\x1aMap(String, Array(UInt16))\x01\x00\x01\x01k\x01ab"))
	f.Add("Tuple(Bool, LowCardinality(String));Dynamic", uint8(3), []byte("\x00\x01\x01a\x01"))
	f.Add("Int8", uint8(4), []byte("\x02\x01z\x01a\x04Int8\x04Int8\x01\x00\x02"))
	f.Fuzz(func(t *testing.T, types string, variant uint8, body []byte) {
		checkBinaryOutcome(t, types, binaryFormats[variant%5], body)
	})
}
