package format

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// through transcodes a body through a window that starts at the given size, a byte at a time.
func through(plan *Plan, body string, window int) ([]byte, Result, error) {
	d := &decoder{Scanner: Scanner{In: make([]byte, 0, window)}}
	var rows bytes.Buffer
	result, err := d.run(plan, &rows, iotest.OneByteReader(strings.NewReader(body)), Request{Time: time.Unix(1e9, 0), Params: map[string]string{"p": "1715941230"}})
	return rows.Bytes(), result, err
}

// checkAnyWindow requires that the outcome is of a promised kind, that stored rows are whole, and
// that neither depends on where the window falls.
func checkAnyWindow(t *testing.T, plan *Plan, body string, windows ...int) {
	t.Helper()
	want, wantResult, wantErr := through(plan, body, len(body)+1)
	if wantErr != nil && !errors.Is(wantErr, ErrUnsure) && !errors.Is(wantErr, ErrLimit) && !errors.As(wantErr, new(*Error)) {
		t.Fatalf("%q: an error of no promised kind: %v", body, wantErr)
	}
	for _, window := range windows {
		got, result, err := through(plan, body, window)
		if fmt.Sprint(err) != fmt.Sprint(wantErr) || err == nil && (result != wantResult || !bytes.Equal(got, want)) {
			t.Fatalf("%q through %d bytes:\n got %x %v %v\nwant %x %v %v", body, window, got, result, err, want, wantResult, wantErr)
		}
	}
	if wantErr != nil {
		return
	}
	for range wantResult.Rows {
		for _, cell := range plan.schema.cells {
			n, ok := 0, len(want) > 0 && want[0] <= useDefault
			if ok && want[0] == valueFollows {
				n, ok = cell.Encoder.Size(want[1:])
			}
			if !ok {
				t.Fatalf("%q: column %s is malformed in %x", body, cell.Name, want)
			}
			want = want[1+n:]
		}
	}
	if len(want) > 0 {
		t.Fatalf("%q: %x follows the last row", body, want)
	}
}

// randomPlan makes a table, an insert into it and its plan from a seed; the plan may be nil.
func randomPlan(t testing.TB, seed uint64, formats ...string) (*Plan, insert, *dice) {
	d := &dice{Rand: rand.New(rand.NewPCG(seed, 3)), odd: seed%2 == 0, newer: seed%3 == 0}
	types, _ := d.table(5)
	var columns []chtype.Column
	for i, column := range types {
		columns = append(columns, chtype.Column{Name: fmt.Sprint(d.pick("c", "c", "c", "c", "c", "c", "c", "c0."), i), Type: column.Name})
	}
	schema, err := NewSchema(columns, "Europe/Berlin", nil)
	if err != nil {
		t.Fatal(err)
	}
	in := d.insert(types, 6)
	for len(formats) > 0 && !strings.HasPrefix(in.format, formats[0]) {
		in = d.insert(types, 2)
	}
	plan, _ := NewPlan(schema, in.format, in.columns, in.settings, Limits{})
	return plan, in, d
}

func TestAnyChunkingGivesTheSameOutcome(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*textTables * 40) {
		plan, in, d := randomPlan(t, seed)
		if plan == nil {
			continue
		}
		if d.oneIn(3) {
			in.body = d.damage(in.body)
		}
		checkAnyWindow(t, plan, in.body, 8, 65+d.IntN(64), 8+d.IntN(len(in.body)+1))
	}
}

func fuzzText(f *testing.F, format string) {
	plans := map[uint8]*Plan{}
	for seed := range uint8(128) {
		if plan, in, _ := randomPlan(f, uint64(seed), format); plan != nil {
			plans[seed] = plan
			f.Add(seed, seed, in.body)
		}
	}
	if format == "Values" {
		f.Add(uint8(1), uint8(0), "(toDateTime64('2024-05-17 10:20:30.5', 3, 'Asia/Tokyo'), toDateTime(0), DEFAULT, true, \"a\");")
	}
	f.Fuzz(func(t *testing.T, seed, window uint8, body string) {
		if plan := plans[seed%128]; plan != nil {
			checkAnyWindow(t, plan, body, 8+int(window))
		}
	})
}

func FuzzJSONEachRow(f *testing.F)        { fuzzText(f, "JSONEachRow") }
func FuzzJSONCompactEachRow(f *testing.F) { fuzzText(f, "JSONCompactEachRow") }
func FuzzCSV(f *testing.F)                { fuzzText(f, "CSV") }
func FuzzTabSeparated(f *testing.F)       { fuzzText(f, "TSV") }
func FuzzValues(f *testing.F)             { fuzzText(f, "Values") }
func FuzzTSKV(f *testing.F)               { fuzzText(f, "TSKV") }
