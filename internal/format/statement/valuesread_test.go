package statement

import (
	"strings"
	"testing"
)

var valuesThatRead = map[string]bool{
	"(1, 'FROM t', now(), extract(DAY FROM today()), (SELECT 9))": false,
	"(1 IN (1, 2), 1 NOT IN [1], bitAnd(1, 1), {x:UInt8})":        false,
	"((SELECT max(id) FROM t))":                                   true,
	"((FROM t SELECT 1))":                                         true,
	"(1, `dictGet` /* */ ('d', 'a', 1))":                          true,
	"(joinGet('j', 'a', 1))":                                      true,
	"(1 IN t)":                                                    true,
	"(1 NOT IN ((d.t)))":                                          true,
	"(1, in(1, t))":                                               true,
	"(notIn(1, t))":                                               true,
	"(mine(1))":                                                   true,
}

func readsAfter(t *testing.T, blanks int, text string) bool {
	reads, err := ValuesRead(strings.NewReader(strings.Repeat(" ", blanks)+text), func(name string) bool { return name == "mine" })
	if err != nil {
		t.Fatal(err)
	}
	return reads
}

func TestValuesThatReadATableAreFoundWhereverTheyAreCut(t *testing.T) {
	for text, want := range valuesThatRead {
		for cut := 0; cut < len(text); cut += 3 {
			if readsAfter(t, 32<<10-cut, text) != want {
				t.Errorf("%s, cut at %d, reads: %t", text, cut, !want)
			}
		}
	}
}

func FuzzValuesRead(f *testing.F) {
	for text := range valuesThatRead {
		f.Add(text, uint8(3))
	}
	f.Fuzz(func(t *testing.T, text string, cut uint8) {
		if readsAfter(t, 0, text) != readsAfter(t, 32<<10-int(cut), text) {
			t.Errorf("%q depends on the cut at %d", text, cut)
		}
	})
}
