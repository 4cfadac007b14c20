package format_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// What became of a binary body.
const (
	binaryStored  = "stored"
	binaryRefused = "refused"
	binaryUnsure  = "unsure"
)

// binaryTable is the table t, with the server as the judge of what a body should leave in it.
type binaryTable struct {
	t          *testing.T
	db         *chtest.Database
	definition string
	schema     *format.Schema
}

func newBinaryTable(t *testing.T, db *chtest.Database, definition string) binaryTable {
	t.Helper()
	db.Do(chtest.Request{
		Params: chtest.Params("allow_suspicious_low_cardinality_types", "1", "allow_suspicious_variant_types", "1"),
		Body:   "CREATE OR REPLACE TABLE t (" + definition + ") ENGINE = Memory",
	}).MustOK(t)
	described := chtest.Decode[struct{ Data []chtype.Column }](t, db.Do(chtest.Request{Body: "DESCRIBE t FORMAT JSON"}))
	schema, err := format.NewSchema(described.Data, "UTC", nil)
	if err != nil {
		t.Fatal(err)
	}
	return binaryTable{t, db, definition, schema}
}

func transcodeBinary(s *format.Schema, name string, list []string, body []byte, settings ...string) ([]byte, format.Result, error) {
	named := map[string]string{}
	for i := 0; i < len(settings); i += 2 {
		named[settings[i]] = settings[i+1]
	}
	plan, err := format.NewPlan(s, name, list, named, format.Limits{})
	if err != nil {
		return nil, format.Result{}, err
	}
	var out bytes.Buffer
	result, err := plan.Transcode(&out, bytes.NewReader(body), format.Request{Time: time.Now()})
	return out.Bytes(), result, err
}

func (b binaryTable) insert(name string, list []string, body []byte, settings ...string) chtest.Reply {
	target := "t"
	if list != nil {
		target = "t (`" + strings.Join(list, "`, `") + "`)"
	}
	b.db.SQL("TRUNCATE TABLE t")
	return b.db.Insert(target, name, string(body), append([]string{"async_insert", "0", "max_memory_usage", "200000000"}, settings...)...)
}

func (b binaryTable) rows() string {
	return b.db.SQL("SELECT " + format.RowAsText(b.definition, "*") + " FROM t SETTINGS max_threads = 1, asterisk_include_materialized_columns = 1")
}

// compare fails the test if the transcoder and the server disagree about a body.
func (b binaryTable) compare(name string, list []string, body []byte, settings ...string) string {
	b.t.Helper()
	stored, result, err := transcodeBinary(b.schema, name, list, body, settings...)
	if errors.Is(err, format.ErrUnsure) {
		return binaryUnsure
	}
	about := fmt.Sprintf("%s %v %.300q into (%s)", name, settings, body, b.definition)
	direct := b.insert(name, list, body, settings...)
	if refusal := new(format.Error); errors.As(err, &refusal) && !direct.OK() {
		return binaryRefused
	} else if err != nil || !direct.OK() {
		b.t.Errorf("%s: got %v, but the server says %.300s", about, err, direct)
		return ""
	}
	want := b.rows()
	var layout []string
	for _, cell := range b.schema.Cells() {
		layout = append(layout, cell.Name)
	}
	shipped := b.insert("RowBinaryWithDefaults", layout, stored, "input_format_binary_read_json_as_string", "1")
	if got := b.rows(); !shipped.OK() || got != want || result.Rows != len(strings.Fields(want)) {
		b.t.Errorf("%s: %d rows, shipped with %.300s:\n got %.300s\nwant %.300s", about, result.Rows, shipped, got, want)
	}
	return binaryStored
}

type binaryRecord struct {
	Name, Tier, Columns, Query string
	Body                       []byte `json:"body_b64"`
	Params                     map[string]string
}

func (c binaryRecord) head() (name string, list []string) {
	head, name, _ := strings.Cut(c.Query, " FORMAT ")
	if _, names, ok := strings.Cut(head, "("); ok {
		list = strings.Split(strings.TrimSuffix(names, ")"), ", ")
	}
	return name, list
}

func TestRecordedBinaryBodiesAgreeWithTheServer(t *testing.T) {
	db := chtest.NewDatabase(t)
	data, err := os.ReadFile("testdata/binary.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(data) {
		var c binaryRecord
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		var settings []string
		for name, value := range c.Params {
			settings = append(settings, name, value)
		}
		name, list := c.head()
		unsure := newBinaryTable(t, db, c.Columns).compare(name, list, c.Body, settings...) == binaryUnsure
		if want := strings.HasPrefix(c.Name, "native/convert/"); unsure != want {
			t.Errorf("%s: unsure is %v", c.Name, unsure)
		}
	}
}

var binaryFormats = []string{
	"RowBinary", "RowBinaryWithNames", "RowBinaryWithNamesAndTypes", "RowBinaryWithDefaults",
	"RowBinaryWithNamesAndTypesAndDefaults", "Native",
}

func randomBinaryType(r *rand.Rand, depth int) string {
	keys := []string{"String", "String", "FixedString(3)", "UInt8", "Int16", "UInt32", "Int64", "Int128", "UInt256", "Date", "DateTime", "UUID"}
	scalars := append([]string{
		"Float32", "Float64", "Bool", "Decimal(9, 2)", "Decimal(38, 10)", "Decimal(76, 0)", "IPv4", "IPv6", "Date32",
		"DateTime('Asia/Tokyo')", "DateTime64(6, 'UTC')", "Enum8('a' = -1, 'b' = 5)", "Enum16('c' = 300)",
	}, keys...)
	key, scalar := keys[r.IntN(len(keys))], scalars[r.IntN(len(scalars))]
	switch r.IntN(5 + 5*min(depth, 1)) {
	case 0, 1:
		return scalar
	case 2:
		return "Nullable(" + scalar + ")"
	case 3:
		return "LowCardinality(" + key + ")"
	case 4:
		return "LowCardinality(Nullable(" + key + "))"
	case 5, 6:
		return "Array(" + randomBinaryType(r, depth-1) + ")"
	case 7:
		return "Map(" + []string{key, "LowCardinality(String)"}[r.IntN(2)] + ", " + randomBinaryType(r, depth-1) + ")"
	case 8:
		return "Tuple(" + randomBinaryType(r, depth-1) + ", " + randomBinaryType(r, depth-1) + ")"
	default:
		return "Tuple(a " + randomBinaryType(r, depth-1) + ", `b c` " + randomBinaryType(r, depth-1) + ")"
	}
}

// randomBinaryTable makes a table, and a source of bodies that hold some of its columns in any order.
func randomBinaryTable(t *testing.T, db *chtest.Database, r *rand.Rand) (binaryTable, func(name string, rows int) ([]string, []byte)) {
	t.Helper()
	columns := make([]string, 1+r.IntN(5))
	for i := range columns {
		columns[i] = fmt.Sprintf("c%d %s", i, randomBinaryType(r, 3))
	}
	structure := strings.Join(columns, ", ")
	return newBinaryTable(t, db, structure+", d UInt8 DEFAULT 7"), func(name string, rows int) (list []string, body []byte) {
		var terms []string
		for _, i := range r.Perm(len(columns))[:1+r.IntN(len(columns))] {
			list = append(list, fmt.Sprint("c", i))
			if strings.HasSuffix(name, "Defaults") {
				terms = append(terms, fmt.Sprintf("toUInt8(0) AS m%d", i))
			}
			terms = append(terms, fmt.Sprint("c", i))
		}
		fetch := func(terms []string, rows int, name string) []byte {
			return db.Do(chtest.Request{
				Params: chtest.Params("allow_suspicious_low_cardinality_types", "1", "max_block_size", fmt.Sprint(1+rows*2/3)),
				Body: fmt.Sprintf("SELECT %s FROM generateRandom($$%s$$, %d, 6, 3) LIMIT %d FORMAT %s",
					strings.Join(terms, ", "), structure, r.Uint32(), rows, name),
			}).MustOK(t).Body
		}
		switch name {
		case "RowBinary", "RowBinaryWithDefaults":
			return list, fetch(terms, rows, "RowBinary")
		case "RowBinaryWithNamesAndTypesAndDefaults":
			return nil, append(fetch(list, 0, "RowBinaryWithNamesAndTypes"), fetch(terms, rows, "RowBinary")...)
		}
		return nil, fetch(terms, rows, name)
	}
}

func TestRandomBinaryRowsAreStoredAsADirectInsertStoresThem(t *testing.T) {
	db := chtest.NewDatabase(t)
	for seed := range uint64(12) {
		r := rand.New(rand.NewPCG(seed, 1))
		table, generate := randomBinaryTable(t, db, r)
		for _, name := range append(binaryFormats, "Native", "Native") {
			// The larger bodies span several windows and need two-byte dictionary indexes.
			list, body := generate(name, []int{1, 20, 20, 4000}[r.IntN(4)])
			if got := table.compare(name, list, body); got != binaryStored {
				t.Errorf("seed %d, %s into (%s): %s", seed, name, table.definition, got)
			}
		}
	}
}

func TestABinaryBodyCutInsideARowOrBlockIsRefused(t *testing.T) {
	db := chtest.NewDatabase(t)
	for seed := range uint64(6) {
		table, generate := randomBinaryTable(t, db, rand.New(rand.NewPCG(seed, 2)))
		for _, name := range binaryFormats {
			list, body := generate(name, 4)
			whole, _, _ := transcodeBinary(table.schema, name, list, body)
			// Rows may end after the header, after a row or after a block: each gives a new count.
			most := -1
			for cut := range len(body) + 1 {
				stored, result, err := transcodeBinary(table.schema, name, list, body[:cut])
				if refusal := new(format.Error); errors.As(err, &refusal) && (refusal.Code == 32 || refusal.Code == 33) {
					continue
				}
				if err != nil || result.Rows <= most || !bytes.HasPrefix(whole, stored) {
					t.Fatalf("%s into (%s) cut at %d of %d: %d rows and %v", name, table.definition, cut, len(body), result.Rows, err)
				}
				most = result.Rows
			}
			if most != 4 {
				t.Errorf("%s into (%s): %d rows", name, table.definition, most)
			}
		}
	}
}

func binarySchema(tb testing.TB, types ...string) *format.Schema {
	tb.Helper()
	var columns []chtype.Column
	for i, typ := range types {
		columns = append(columns, chtype.Column{Name: string(rune('a' + i)), Type: typ})
	}
	schema, err := format.NewSchema(columns, "UTC", nil)
	if err != nil {
		tb.Fatal(err)
	}
	return schema
}

// checkBinaryOutcome requires a known error, or rows that cannot shift those stored after them.
func checkBinaryOutcome(t *testing.T, types, name string, body []byte) {
	t.Helper()
	schema := binarySchema(t, strings.SplitN(types, ";", 8)...)
	stored, result, err := transcodeBinary(schema, name, nil, body, "input_format_binary_read_json_as_string", "1")
	if refusal := new(format.Error); errors.As(err, &refusal) || errors.Is(err, format.ErrUnsure) || errors.Is(err, format.ErrLimit) {
		return
	} else if err != nil {
		t.Fatal(err)
	}
	for row := range result.Rows {
		for _, cell := range schema.Cells() {
			size, ok := 0, len(stored) > 0 && stored[0] <= 1
			if ok && stored[0] == 0 {
				size, ok = cell.Encoder.Size(stored[1:])
			}
			if !ok {
				t.Fatalf("row %d of %d has no whole cell for %s", row+1, result.Rows, cell.Type)
			}
			stored = stored[1+size:]
		}
	}
	if len(stored) > 0 {
		t.Fatalf("%d bytes follow the last of %d rows", len(stored), result.Rows)
	}
}

// binaryEvents returns a plan and a body of typical rows.
func binaryEvents(tb testing.TB, name string, rows int) (*format.Plan, []byte) {
	tb.Helper()
	types := []string{"UInt64", "DateTime64(3)", "LowCardinality(String)", "String", "Nullable(Float64)", "Array(UInt16)", "Map(String, String)"}
	values := []string{"n", "n", "toString(n % 9)", "concat('/some/page/', toString(n))", "nullIf(n % 5, 0)", "range(n % 4)", "map('key', 'value')"}
	for i := range values {
		values[i] = fmt.Sprintf("CAST(%s AS %s) AS %c", values[i], types[i], 'a'+i)
	}
	query := fmt.Sprintf("WITH number AS n SELECT %s FROM numbers(%d) FORMAT %s", strings.Join(values, ", "), rows, name)
	plan, err := format.NewPlan(binarySchema(tb, types...), name, nil, nil, format.Limits{})
	if err != nil {
		tb.Fatal(err)
	}
	return plan, chtest.Shared(tb).Do(chtest.Request{Body: query}).MustOK(tb).Body
}

func TestBinaryFormatsDoNotAllocatePerRow(t *testing.T) {
	const rows = 20_000
	for _, name := range []string{"RowBinaryWithNamesAndTypes", "Native"} {
		plan, body := binaryEvents(t, name, rows)
		allocations := testing.AllocsPerRun(2, func() {
			if result, err := plan.Transcode(io.Discard, bytes.NewReader(body), format.Request{}); err != nil || result.Rows != rows {
				t.Fatalf("%s: %d rows and %v", name, result.Rows, err)
			}
		})
		if allocations > rows/100 {
			t.Errorf("%s: %v allocations for %d rows", name, allocations, rows)
		}
	}
}

func BenchmarkBinary(b *testing.B) {
	for _, name := range []string{"RowBinary", "Native"} {
		for _, rows := range []int{1, 10_000, 100_000} {
			plan, body := binaryEvents(b, name, rows)
			b.Run(fmt.Sprint(name, "/", rows), func(b *testing.B) {
				b.ReportAllocs()
				b.SetBytes(int64(len(body)))
				for b.Loop() {
					if _, err := plan.Transcode(io.Discard, bytes.NewReader(body), format.Request{}); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows), "ns/row")
			})
		}
	}
}
