package careful_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/careful"
)

func TestBuffersGrowOnlyWithTheCallersLeave(t *testing.T) {
	errFull := errors.New("no memory")
	for _, c := range []struct{ column, format, body string }{
		{"s Array(FixedString(256))", "json", `{"s":[` + strings.Repeat(`"",`, 15_000) + `""]}`},
		{"s FixedString(4000000)", "csv", "s\na\n"},
		{"s Tuple(a FixedString(4000000))", "json", `{"s":{}}`},
		{"s String", "csv", "s\n\"" + strings.Repeat(`""`, 1<<20) + "\"\n"},
		{"s String", "csv", "s\na" + strings.Repeat(",", 60_000) + "\n"},
		{"s String", "csv", "s" + strings.Repeat(",", 60_000) + "\na\n"},
		{"s UInt8", "json", strings.Repeat("not a row ", 100_000)},
	} {
		r := newReader(t, table(t, c.column), careful.Options{Format: c.format, Reserve: func(int) error { return errFull }})
		if all, err := feed(r, c.body, len(c.body)); !errors.Is(err, errFull) || len(all.Data)+len(all.Bad) > 0 || cap(all.Data) > format.FreeMemory {
			t.Errorf("%.30q into %s: %v, with %d bytes of room", c.body, c.column, err, cap(all.Data))
		}
	}
}

func TestAStreamsReservationStopsGrowing(t *testing.T) {
	granted := 0
	r := newReader(t, table(t, "s FixedString(1000000)"), careful.Options{Format: "json", Reserve: func(n int) error { granted += n; return nil }})
	for range 20 {
		if chunk, err := r.Decode(nil, []byte(`{"s":"a"}`), false, time.Time{}); err != nil || chunk.Rows != 1 {
			t.Fatal(chunk.Rows, err)
		}
	}
	if granted < 1_000_000-format.FreeMemory || granted > 2_000_000 {
		t.Errorf("%d bytes were reserved for rows of a million", granted)
	}
}

func TestARunOfCarriageReturnsIsPassedAtOnce(t *testing.T) {
	body := strings.Repeat("\r", 1<<20) + "s\ra\r" // one at a time, this would take minutes
	if all, err := feed(newReader(t, table(t, "s String"), careful.Options{Format: "csv"}), body, len(body)); err != nil || all.Rows != 1 {
		t.Error(all.Rows, err)
	}
}
