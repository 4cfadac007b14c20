package result

import (
	"reflect"
	"testing"
)

// Package httpapi compares what is written here with the server's own replies.

var sample = &Table{Names: []string{"name", "n"}, Types: []string{"String", "UInt32"}, Rows: [][]string{{"a\xff", "70000"}, {"", "0"}}}

func TestOnlyWholeRowsAreRead(t *testing.T) {
	data, _ := sample.Write(Stored, 0)
	whole := 0
	for n := range len(data) + 1 {
		if got, err := Parse(data[:n]); err == nil {
			if want := sample.Rows[:whole]; len(got.Rows) != whole || whole > 0 && !reflect.DeepEqual(got.Rows, want) {
				t.Errorf("%d bytes give %q, want %q", n, got.Rows, want)
			}
			whole++
		}
	}
	if whole != len(sample.Rows)+1 {
		t.Errorf("%d prefixes were read", whole)
	}
}

func FuzzParse(f *testing.F) {
	data, _ := sample.Write(Stored, 0)
	f.Add(data)
	f.Add([]byte("\x01\x01a\x04UUID\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		table, err := Parse(data)
		if err != nil {
			return
		}
		written, _ := table.Write(Stored, 0)
		if again, err := Parse(written); err != nil || !reflect.DeepEqual(again, table) {
			t.Fatalf("%+v came back as %+v, %v", table, again, err)
		}
	})
}
