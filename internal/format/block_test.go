package format_test

import (
	"bufio"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

const (
	anyDynamic = `[n::Dynamic, toString(n)::Dynamic, NULL, range(n % 3)::Dynamic, toDateTime64(n, 3, 'Asia/Tokyo')::Dynamic, (n, 'a')::Tuple(x UInt8, y String)::Dynamic,
		map('k', [n, NULL])::Dynamic, toLowCardinality('l')::Dynamic, toDecimal64(n, 2)::Dynamic, 'a'::Enum8('a' = -1)::Dynamic, (n, 1)::Point::Dynamic,
		[n::Dynamic]::Dynamic, toTime64(n, 2)::Dynamic][n % 13 + 1]`
	anyObject = `concat('{"t":{"id":', n, ',"tags":["a"],"at":"2024-05-17 10:20:30.5","m":{"k":0.1},"d":1.25},"k', n % 11, '":',
		['1', '"é\\n"', '1.0', 'true', '[1,null]', '"2024-05-17"', '"2024-05-17 10:20:30"', '18446744073709551615', '["a"]', '[]', 'null'][n % 11 + 1], '}')`
	typedPaths = "`t.id` UInt32, `t.tags` Array(LowCardinality(String)), `t.at` DateTime64(3), `t.m` Map(String, Float32), `t.d` Nullable(Decimal(9, 2))"
)

// newerColumns holds types, each with an expression of n for its values.
var newerColumns = [][2]string{
	{"Time", "toInt32(n * 1000 - 5000)"}, {"Nullable(Time64(6))", "if(n % 2, NULL, toTime64(n * 77, 6))"}, {"Array(BFloat16)", "[n / 3, -n]"},
	{"QBit(Float32, 3)", "[n / 3, -n, 1]"}, {"Array(QBit(BFloat16, 9))", "[range(n, n + 9)::QBit(BFloat16, 9)]"}, {"QBit(Int8, 16, 8)", "range(n % 99, n % 99 + 16)"},
	{"Nullable(QBit(Float64, 1))", "if(n % 2, NULL, [n]::QBit(Float64, 1))"},
	{"Variant(Array(UInt64), LowCardinality(String), UInt64)", "['1', 'a', '[1,2]', NULL][n % 4 + 1]"},
	{"Map(String, Tuple(v Variant(Date, String)))", "map('k', tuple(['2024-05-17', 'a'][n % 2 + 1]))"},
	{"Geometry", "(n, 1)::Point"},
	{"Dynamic", anyDynamic}, {"Dynamic(max_types=2)", anyDynamic}, {"Array(Tuple(Dynamic, UInt8))", "arrayMap(i -> (" + anyDynamic + ", i), range(n % 3))"},
	{"JSON", "'{}'"}, {"JSON(" + typedPaths + ")", anyObject}, {"Array(JSON(max_dynamic_paths=1, " + typedPaths + "))", "[" + anyObject + "]"},
}

func selectRows(t *testing.T, db *chtest.Database, what string, rows int, name string, settings ...string) []byte {
	t.Helper()
	return db.Do(chtest.Request{
		Params: chtest.Params(append([]string{"max_block_size", "17"}, settings...)...),
		Body:   fmt.Sprintf("WITH number AS n SELECT %s FROM numbers(%d) FORMAT %s", what, rows, name),
	}).MustOK(t).Body
}

var damages = flag.Int("binary.damages", 2, "how many damaged copies of each binary body of a newer type are tried")

const flattened = "output_format_native_use_flattened_dynamic_and_json_serialization"

func TestBinaryRowsOfTheNewerTypesAreStoredAsADirectInsertStoresThem(t *testing.T) {
	t.Parallel()
	db := chtest.NewDatabase(t)
	r := rand.New(rand.NewPCG(1, 1))
	for _, column := range newerColumns {
		table := newBinaryTable(t, db, "v "+column[0])
		what := "CAST(" + column[1] + " AS " + column[0] + ") AS v"
		for _, c := range [][]string{{"RowBinary"}, {"Native"}, {"Native", flattened, "1"}, {"Native", "output_format_native_write_json_as_string", "1"}} {
			if len(c) > 1 && !strings.Contains(column[0], "JSON") && (c[1] != flattened || !strings.Contains(column[0], "Dynamic")) {
				continue
			}
			body := selectRows(t, db, what, 40, c[0], c[1:]...)
			if got := table.compare(c[0], nil, body); got != binaryStored {
				_, _, err := transcodeBinary(table.schema, c[0], nil, body)
				t.Errorf("%v into %s: %s: %v", c, column[0], got, err)
			}
			if _, _, err := transcodeBinary(table.schema, c[0], nil, body[:len(body)-1-r.IntN(2)]); err == nil && column[0] != "JSON" && c[0] == "Native" {
				t.Errorf("%v into %s is taken without its end", c, column[0])
			}
			short := selectRows(t, db, what, 12, c[0], c[1:]...)
			for range *damages {
				damaged := bytes.Clone(short)
				damaged[r.IntN(len(damaged))] = byte(r.IntN(1 + r.IntN(64)))
				// What is taken must be what the server takes, since one bad row fails a whole INSERT.
				if _, _, err := transcodeBinary(table.schema, c[0], nil, damaged); err == nil {
					table.compare(c[0], nil, damaged)
				}
			}
		}
	}
}

func TestBinaryJSONWhoseTypesTextWouldChangeIsLeftToTheServer(t *testing.T) {
	t.Parallel()
	table := newBinaryTable(t, chtest.NewDatabase(t), "v JSON(SKIP s)")
	for _, member := range []string{
		"a\x09\x01\x00\x00\x00", "a\x04\x01\x00\x00\x00\x00\x00\x00\x00", "a\x15\x0a2024-05-17", "a\x15\x01\xff", "a\x1e\x15\x01\x01x", "a\x1e\x23\x0a\x00",
		"a\x1e\x23\x0a\x01\x01", "a\x0e\x00\x00\x00\x00\x00\x00\xf8\x7f", "a\x1d" + strings.Repeat("u", 16), "s\x2d\x01",
	} {
		if got := table.compare("RowBinary", nil, []byte("\x01\x01"+member)); got != binaryUnsure {
			t.Errorf("%q: %s", member, got)
		}
	}
	if got := table.compare("RowBinary", nil, []byte("\x01\x01a\x15\x01x\x01\x01a\x0f\x00\x40")); got != binaryUnsure {
		t.Errorf("a Date after a String: %s", got)
	}
}

// copyBlocks walks a stream to its end, through the smallest buffer.
func copyBlocks(stream []byte, revision int) (native []byte, rows uint64, err error) {
	var out bytes.Buffer
	src := bufio.NewReaderSize(iotest.HalfReader(bytes.NewReader(stream)), 16)
	for {
		if _, err := src.Peek(1); err != nil {
			return out.Bytes(), rows, nil //nolint:nilerr // the stream ends between blocks
		}
		block, err := format.CopyBlock(&out, src, revision, nil)
		if rows += block.Rows; err != nil {
			return nil, rows, err
		}
	}
}

func TestABlockOfAnyTypesIsWalkedToItsEnd(t *testing.T) {
	t.Parallel()
	db := chtest.NewDatabase(t)
	columns := []string{
		"NULL", "[]", "tuple()", "toIntervalDay(n)", "toLowCardinality(if(n % 2, NULL, toString(n)))", "[[[(n, n)]]]::MultiPolygon",
		"toIntervalDay(n)::Dynamic", `'{"a":[{"b":[{"c":1}]}],"d":[1,"x"]}'::JSON`, "[(n, 'a')]::Nested(a UInt8, b String)",
	}
	for _, column := range newerColumns {
		columns = append(columns, "CAST("+column[1]+" AS "+column[0]+")")
	}
	for _, call := range []string{
		"count n", "sum n", "sum toInt8(n)", "sum n / 3", "sum toDecimal32(n, 1)", "sum toInt256(n)", "sum nullIf(n, 1)", "sumIf n, n > 2", "avg n", "avg toDecimal64(n, 1)",
		"min toDate(n)", "max toString(n)", "maxIf toString(n), n > 2", "any toDateTime64(n, 3)", "anyLast nullIf(n, 1)", "argMax toString(n), n", "uniq n", "uniq n, 'a'",
		"uniqExact n", "uniqExact toString(n)", "groupArray n", "groupArray toString(n)", "groupUniqArray toString(n)", "groupBitmap toUInt32(n)", "groupBitOr n",
	} {
		function, args, _ := strings.Cut(call, " ")
		columns = append(columns, function+"State("+args+") OVER (ORDER BY n)")
	}
	r := rand.New(rand.NewPCG(1, 2))
	for range 10 {
		columns = append(columns, "defaultValueOfTypeName($$Array("+randomBinaryType(r, 3)+")$$)")
	}
	for _, column := range columns {
		for _, flat := range []string{"0", "1"} {
			if flat == "1" && !strings.Contains(column, "JSON") && !strings.Contains(column, "Dynamic") {
				continue
			}
			what, settings := column+" AS v, 'end' AS w", []string{flattened, flat, "allow_suspicious_low_cardinality_types", "1"}
			want := selectRows(t, db, what, 40, "Native", settings...)
			stream := selectRows(t, db, what, 40, "Native", append(settings, "client_protocol_version", fmt.Sprint(format.BlockRevision))...)
			if got, rows, err := copyBlocks(stream, format.BlockRevision); err != nil || rows != 40 || !bytes.Equal(got, want) {
				t.Errorf("%.80s: %d rows, %v, with %d bytes for %d", column, rows, err, len(got), len(want))
			}
			if _, _, err := copyBlocks(stream[:len(stream)-1-r.IntN(20)], format.BlockRevision); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%.80s, cut off: %v", column, err)
			}
		}
	}
}

const blockInfo = "\x01\x00\x02\xff\xff\xff\xff\x00"

func TestABlockIsNotReadPastItsEnd(t *testing.T) {
	t.Parallel()
	for stream, want := range map[string]string{
		blockInfo + "\x00\x00":                          "",
		blockInfo + "\x01\x01\x01v\x06String\x00\x02ab": "\x01\x01\x01v\x06String\x02ab",
	} {
		var out bytes.Buffer
		src := bufio.NewReader(io.MultiReader(strings.NewReader(stream), iotest.ErrReader(errors.New("this read would block"))))
		if _, err := format.CopyBlock(&out, src, format.BlockRevision, nil); err != nil || out.String() != want || src.Buffered() > 0 {
			t.Errorf("%q: got %q, %v", stream, out.String(), err)
		}
	}
}

func TestClaimedSizesInABlockCostNoMemory(t *testing.T) {
	t.Parallel()
	const huge, hugeWord = "\xff\xff\xff\xff\x0f", "\xff\xff\xff\xff\xff\x00\x00\x00"
	refuse := func(int) error { return errors.New("asked for memory") }
	for column, want := range map[string]error{
		"\x06String\x00" + huge: io.ErrUnexpectedEOF, "\x0dArray(String)\x00" + hugeWord: io.ErrUnexpectedEOF,
		"\x07Dynamic\x00\x03\x00\x00\x00\x00\x00\x00\x00" + huge: io.ErrUnexpectedEOF, "\x80\x80\x20": io.ErrUnexpectedEOF,
		"\x20AggregateFunction(median, UInt8)\x00": format.ErrUnsure,
	} {
		src := bufio.NewReader(strings.NewReader(blockInfo + "\x01\x01\x01v" + column))
		if _, err := format.CopyBlock(io.Discard, src, format.BlockRevision, refuse); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", column, err, want)
		}
	}
}

// The type would be parsed again for each of a column's dictionaries, however long its name.
func TestADictionaryOfAggregateStatesIsRefused(t *testing.T) {
	t.Parallel()
	const typ = "LowCardinality(AggregateFunction(count))"
	src := bufio.NewReader(strings.NewReader("\x01\x01\x01v" + string(rune(len(typ))) + typ))
	if _, err := format.CopyBlock(io.Discard, src, 0, nil); !errors.As(err, new(*format.Error)) {
		t.Errorf("got %v", err)
	}
}

// FuzzBlock requires that the walker and the transcoder agree on where a block ends.
func FuzzBlock(f *testing.F) {
	const one, three, zero = "\x01\x00\x00\x00\x00\x00\x00\x00", "\x03\x00\x00\x00\x00\x00\x00\x00", "\x00\x00\x00\x00\x00\x00\x00\x00"
	f.Add("Dynamic", one+"\x01\x01\x04Bool"+zero+"\x00\x01\x01\x05\x1e\x2b\x20\x01\x00")
	f.Add("JSON(t UInt8)", three+"\x01\x01a"+three+"\x01\x06String\x01\x02\x00\x01\x01x")
	f.Add("JSON", zero+"\x00\x00"+one+one+"\x01a\x02\x2d\x01")
	f.Add("Array(Variant(LowCardinality(String), Time))", zero+one+one+one+"\x01abcd")
	f.Add("QBit(Int8, 3)", "0123456701234567")
	f.Add("AggregateFunction(argMax, String, UInt8)", "\x01\x00\x00\x00\x00\x01\x02\xff\xff\xff\xff\x00")
	f.Fuzz(func(t *testing.T, typ, values string) {
		if len(typ) > 127 || strings.Contains(typ, "Fixed") {
			return
		}
		block := append(append([]byte("\x01\x02\x01v"), byte(len(typ))), typ+values...)
		copied, _, walkErr := copyBlocks(block, 0)
		schema, err := format.NewSchema([]chtype.Column{{Name: "v", Type: typ}}, "UTC", nil)
		if err != nil {
			t.Fatal(err)
		}
		_, _, _ = transcodeBinary(schema, "RowBinary", nil, []byte(values)) // it must only not panic
		rows, result, err := transcodeBinary(schema, "Native", nil, block)
		if err != nil {
			return
		}
		if again, _, _ := transcodeBinary(schema, "Native", nil, copied); walkErr != nil || !bytes.Equal(again, rows) {
			t.Fatalf("transcoded, but walked with %v to %q", walkErr, copied)
		}
		for range result.Rows {
			size, ok := 0, rows[0] == 1
			if !ok {
				size, ok = schema.Cells()[0].Encoder.Size(rows[1:])
			}
			if !ok {
				t.Fatalf("%x is no stored row", rows)
			}
			rows = rows[1+size:]
		}
	})
}
