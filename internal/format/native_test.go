package format_test

import (
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
)

func nativeString(s string) string {
	return string(binary.AppendUvarint(nil, uint64(len(s)))) + s
}

func nativeWords(words ...uint64) (s string) {
	for _, word := range words {
		s += string(binary.LittleEndian.AppendUint64(nil, word))
	}
	return s
}

// nativeBlock takes each column's name, type and values in turn.
func nativeBlock(rows uint64, columns ...string) string {
	s := string(binary.AppendUvarint([]byte{byte(len(columns) / 3)}, rows))
	for i := 0; i < len(columns); i += 3 {
		s += nativeString(columns[i]) + nativeString(columns[i+1]) + columns[i+2]
	}
	return s
}

func nativeDictionary(indexes string, keys ...string) string {
	s := nativeWords(0x600, uint64(len(keys)))
	for _, key := range keys {
		s += nativeString(key)
	}
	return s + nativeWords(uint64(len(indexes))) + indexes
}

const (
	nativeLow     = "LowCardinality(String)"
	nativeLowNull = "LowCardinality(Nullable(String))"
)

// nativeCasts are two values of one type, sent for a column of another.
var nativeCasts = []struct{ column, sent, values, want string }{
	{nativeLow, "String", "\x01a\x81\x00b", binaryStored},
	{nativeLow, nativeLow, nativeWords(1) + nativeDictionary("\x00\x02", "a", "", "a"), binaryStored},
	{nativeLow, nativeLow, nativeWords(1, 0x203, 1) + "\x01a" + nativeWords(2, 0, 0), binaryStored},
	{nativeLow, nativeLow, nativeWords(1) + nativeDictionary("\x00\x01", "a"), binaryRefused},
	{nativeLow, nativeLow, nativeWords(1) + nativeDictionary("\x00", "a") + nativeDictionary("\x00", "b"), binaryUnsure},
	{nativeLowNull, nativeLowNull, nativeWords(1) + nativeDictionary("\x00\x01", "a", ""), binaryStored},
	{nativeLowNull, nativeLow, nativeWords(1) + nativeDictionary("\x00\x01", "a", ""), binaryStored},
	{"String DEFAULT 'd'", nativeLowNull, nativeWords(1) + nativeDictionary("\x00\x01", "", "b"), binaryStored},
	{"Array(String)", "Array(" + nativeLow + ")", nativeWords(1, 0, 0), binaryStored},
	{"Int8 DEFAULT 7", "Nullable(Int8)", "\x02\x00ab", binaryStored},
	{"Enum8('x' = 3)", "Nullable(Enum8('x' = 3))", "\x01\x00\x03\x03", binaryStored},
	{"Enum8('x' = 3)", "Enum8('y' = 3)", "\x03\x03", binaryUnsure},
	{"Nullable(Int8) DEFAULT 7", "Nullable(Int8)", "\x02\x00ab", binaryStored},
	{"Array(Nullable(Int8))", "Array(Int8)", nativeWords(0, 2) + "ab", binaryStored},
	{"Array(Int8)", "Array(Nullable(Int8))", nativeWords(0, 1) + "\x01a", binaryUnsure},
	{"Array(Int8)", "Array(Int8)", nativeWords(2, 1) + "a", binaryRefused},
	{"Array(UInt64)", "Array(UInt64)", nativeWords(0, 1<<61), binaryRefused},
	{"Nullable(Bool)", "Bool", "\x01\x02", binaryUnsure},
	{"Int16", "UInt16", "abcd", binaryUnsure},
	{"Decimal(9, 1)", "Decimal(9, 2)", "abcdefgh", binaryUnsure},
	{"DateTime", "DateTime('Asia/Tokyo')", "abcdefgh", binaryStored},
	{"DateTime", "DateTime('Nowhere')", "abcdefgh", binaryUnsure},
	{"DateTime64(3)", "DateTime64(6)", nativeWords(1, 2), binaryUnsure},
	{"SimpleAggregateFunction(max, Int8)", "Int8", "ab", binaryStored},
	{"Point", "Tuple(Float64, Float64)", nativeWords(1, 2, 3, 4), binaryStored},
	{"Tuple(a Int8, b Int8)", "Tuple(Int8, Int8)", "abcd", binaryStored},
	{"Tuple(a Int8, b Int8)", "Tuple(b Int8, a Int8)", "abcd", binaryUnsure},
	{"JSON", "JSON", nativeWords(1) + nativeString(`{"a":{"b":[1]}}`) + nativeString("{}"), binaryStored},
	{"JSON", "JSON", nativeWords(1) + nativeString("{}") + nativeString(""), binaryUnsure},
	{
		"Map(String, Tuple(String, JSON))", "Map(" + nativeLow + ", Tuple(" + nativeLow + ", JSON))",
		nativeWords(1, 1, 1, 0, 1) + nativeDictionary("\x00", "k") + nativeDictionary("\x00", "v") + nativeString("{}"), binaryStored,
	},
}

func TestNativeQuirksMatchTheServer(t *testing.T) {
	const two = "a Int8, b Int8 DEFAULT a + 7"
	off := func(setting string) []string { return []string{"input_format_" + setting, "0"} }
	a, null := nativeBlock(1, "a", "Int8", "\x01"), nativeBlock(1, "b", "Nullable(Int8)", "\x01\x02")
	quirks := []binaryQuirk{
		{two, "Native", "", binaryStored, nil},
		{two, "Native", a + nativeBlock(1, "b", "Int8", "\x02", "a", "Int8", "\x03") + null + a, binaryStored, nil},
		{two, "Native", a + nativeBlock(0, "a", "Int8", "", "b", "Int8", "") + a + nativeBlock(0), binaryStored, nil},
		{two, "Native", a + nativeBlock(0) + a, binaryUnsure, nil},
		{two, "Native", nativeBlock(1 << 60), binaryUnsure, nil},
		{two, "Native", nativeBlock(1, "a", "Int8", "\x01", "a", "Int8", "\x02"), binaryUnsure, nil},
		{two, "Native", nativeBlock(1, "A", "Array(String)", nativeWords(1)+"\x01x"), binaryStored, nil},
		{two, "Native", nativeBlock(1, "z", "Int8", "\x01"), binaryRefused, off("skip_unknown_fields")},
		{two, "Native", a + null, binaryStored, off("defaults_for_omitted_fields")},
		{two, "Native", null, binaryUnsure, off("null_as_default")},
		{"a Int8, e Enum8('x' = 3), m Int8 MATERIALIZED a, p Int8 EPHEMERAL 2, d Int8 DEFAULT p", "Native",
			nativeBlock(1, "a", "Int8", "\x01", "m", "Int8", "\x05", "p", "Int8", "\x06"), binaryStored, nil},
		{"n Nested(x Int8, y Int8)", "Native", nativeBlock(1, "n.x", "Array(Int8)", nativeWords(1)+"a"), binaryRefused, nil},
	}
	for _, c := range nativeCasts {
		quirks = append(quirks, binaryQuirk{"a " + c.column, "Native", nativeBlock(2, "a", c.sent, c.values), c.want, nil})
	}
	checkBinaryQuirks(t, quirks)
}

func TestNativeBlocksThatWouldTakeTooMuchMemoryAreNotTranscoded(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	for _, c := range []struct {
		typ, body string
		want      error
	}{
		{"String", nativeBlock(40, "a", "String", strings.Repeat(nativeString(long), 40)), format.ErrUnsure},
		{nativeLow, nativeBlock(1100, "a", nativeLow, nativeWords(1)+nativeDictionary(strings.Repeat("\x00", 1100), long)), format.ErrUnsure},
		{"Array(String)", nativeBlock(1, "a", "Array("+nativeLow+")", nativeWords(1, 1<<20)+nativeDictionary(strings.Repeat("\x00", 1<<20), long)), format.ErrLimit},
	} {
		plan, err := format.NewPlan(binarySchema(t, c.typ), "Native", nil, nil, format.Limits{RowBytes: 2 << 20})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := plan.Transcode(io.Discard, strings.NewReader(c.body), format.Request{}); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", c.typ, err, c.want)
		}
	}
}

func FuzzNative(f *testing.F) {
	for _, c := range nativeCasts {
		typ, _, _ := strings.Cut(c.column, " DEFAULT")
		f.Add(typ, c.sent, uint8(2), []byte(c.values+nativeBlock(2, "a", c.sent, c.values)))
	}
	f.Fuzz(func(t *testing.T, typ, sent string, rows uint8, rest []byte) {
		checkBinaryOutcome(t, typ, "Native", append([]byte(nativeBlock(uint64(rows), "a", sent, "")), rest...))
		checkBinaryOutcome(t, sent, "Native", append([]byte(nativeBlock(uint64(rows), "a", sent, "")), rest...))
	})
}
