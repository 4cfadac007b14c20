package format

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
)

// Each body makes one of the parser's buffers grow to megabytes.
var hungryBodies = []struct{ name, column, format, body string }{
	{"short elements", "s Array(FixedString(256))", "JSONEachRow", `{"s":[` + strings.Repeat(`"",`, 15_000) + `""]}`},
	{"plain elements", "s Array(Array(Array(Decimal(76, 0))))", "JSONEachRow",
		`{"s":[` + strings.Repeat("["+strings.Repeat("["+strings.Repeat("1,", 99)+"1],", 99)+"[1]],", 2) + `[[1]]]}`},
	{"one wide value", "s FixedString(4000000)", "CSV", "a\n"},
	{"a wide cast", "s Nullable(FixedString(4000000))", "Values", "('a')"},
	{"missing elements", "s Tuple(a FixedString(4000000), b UInt8)", "JSONEachRow", `{"s":{}}`},
	{"null elements", "s Array(FixedString(1000000))", "TSV", "[NULL,NULL,NULL,NULL]\n"},
	{"an omitted cell", "s Tuple(Enum8('a' = 1), FixedString(4000000))", "JSONEachRow", "{}"},
	{"escapes", "s String", "TSV", strings.Repeat(`\t`, 1<<20)},
	{"doubled quotes", "s String", "CSV", `"` + strings.Repeat(`""`, 1<<20) + `"`},
	{"a long string", "s String", "RowBinary", "\x80\x80\x80\x01" + strings.Repeat("x", 1<<21)},
	{"a dictionary", "s Array(LowCardinality(String))", "Native", "\x01\x01\x01s\x1dArray(LowCardinality(String))" +
		words(1, 200, 0x600, 1) + "\x80\x80\x01" + strings.Repeat("x", 1<<14) + words(200) + strings.Repeat("\x00", 200)},
}

func words(values ...uint64) string {
	var b []byte
	for _, v := range values {
		b = appendFixed(b, v, 8)
	}
	return string(b)
}

// allocatedBy counts the whole process's allocations, so its caller must not be parallel.
func allocatedBy(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestBuffersGrowOnlyWithTheCallersLeave(t *testing.T) {
	errFull := errors.New("no memory")
	for _, c := range hungryBodies {
		plan, err := NewPlan(tableOf(t, c.column), c.format, nil, nil, Limits{})
		if err != nil {
			t.Fatal(err)
		}
		allocated := allocatedBy(func() {
			_, err = plan.Transcode(io.Discard, strings.NewReader(c.body), Request{Reserve: func(int) error { return errFull }})
		})
		if !errors.Is(err, errFull) || allocated > 3*FreeMemory {
			t.Errorf("%s, refused: %v after allocating %d bytes", c.name, err, allocated)
		}

		d, granted := &decoder{Scanner: Scanner{In: make([]byte, 0, windowSize)}}, 0
		_, err = d.run(plan, io.Discard, strings.NewReader(c.body), Request{Reserve: func(n int) error { granted += n; return nil }})
		if held := d.buffered() + d.typesHeld; err != nil || held > granted+FreeMemory+64 || held < granted {
			t.Errorf("%s, granted: %v, with %d bytes held and %d granted", c.name, err, held, granted)
		}
	}
}

func TestARowStopsGrowingAtItsLimit(t *testing.T) {
	for _, c := range hungryBodies {
		plan, err := NewPlan(tableOf(t, c.column), c.format, nil, nil, Limits{RowBytes: 100_000})
		if err != nil {
			t.Fatal(err)
		}
		allocated := allocatedBy(func() { _, err = plan.Transcode(io.Discard, strings.NewReader(c.body), Request{}) })
		if !errors.Is(err, ErrLimit) || allocated > 3*FreeMemory {
			t.Errorf("%s: %v after allocating %d bytes", c.name, err, allocated)
		}
	}
}

func TestTheTypesOfABlockCostNoMoreThanWasGranted(t *testing.T) {
	for _, typ := range []string{
		"Tuple(" + strings.Repeat("Geometry,", 1000) + "UInt8)", "Tuple(" + strings.Repeat("UInt8,", 20_000) + "UInt8)",
		strings.Repeat("Nested(a ", 30) + "Enum8('" + strings.Repeat("x", 100_000) + "' = 1)" + strings.Repeat(")", 30),
	} {
		src, granted := bufio.NewReader(bytes.NewReader(appendString([]byte("\x01\x01\x01v"), []byte(typ)))), 0
		allocated := allocatedBy(func() {
			if _, err := CopyBlock(io.Discard, src, 0, func(n int) error { granted += n; return nil }); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Error(err)
			}
		})
		if allocated > 2*granted+FreeMemory { // some of it is garbage
			t.Errorf("%.20s: %d bytes were allocated and %d granted", typ, allocated, granted)
		}
	}
}

func TestAnInferredTypeStaysSmall(t *testing.T) {
	// Each short element fills in another branch of one tree of tuples.
	var branches []string
	for n := range 1 << 10 {
		branch := "[]"
		for level := range 10 {
			branch = fmt.Sprintf([]string{`[{"a":%s,"b":[]}]`, `[{"a":[],"b":%s}]`}[n>>level&1], branch)
		}
		branches = append(branches, branch)
	}
	var s Scanner
	s.Reset([]byte("["+strings.Join(branches, ",")+"]"), Limits{}.OrDefault(), NewMemory(nil))
	if inferred := s.Infer(); inferred != nil {
		t.Errorf("a type of %d parts", countParts(inferred))
	}
}
