package statement

import (
	"io"
	"strings"
	"testing"
)

// longStrings have each kind of escape at the places where a reader's buffer ends.
func longStrings() (all []string) {
	for _, unit := range []string{"a", `\\`, `\'`, "''"} {
		for _, start := range []string{"'", "'a"} {
			all = append(all, start+strings.Repeat(unit, (longestToken+1024)/len(unit))+" {unused:String} IN t'")
		}
	}
	return all
}

// readSizes notes the largest buffer that it is asked to fill.
type readSizes struct {
	io.Reader
	largest int
}

func (r *readSizes) Read(p []byte) (int, error) {
	r.largest = max(r.largest, len(p))
	return r.Reader.Read(p)
}

func TestValuesAreSearchedPastALongString(t *testing.T) {
	none := func(string) bool { return false }
	for i, long := range longStrings() {
		for rest, want := range map[string]bool{", 1)": false, ", 1 IN t)": true} {
			if got, err := ValuesRead(strings.NewReader("("+long+rest), none); got != want || err != nil {
				t.Errorf("string %d, then %q: %t, %v", i, rest, got, err)
			}
		}
	}
	for _, opening := range []string{"('", "(/*"} {
		src := &readSizes{Reader: strings.NewReader(opening + strings.Repeat("a", 4*longestToken))}
		if reads, _ := ValuesRead(src, none); src.largest > longestToken || reads != (opening == "(/*") {
			t.Errorf("after %s: reads is %t, with a buffer of %d bytes", opening, reads, src.largest)
		}
	}
}

func TestAParameterAfterALongStringIsFound(t *testing.T) {
	request := Request{Parameters: map[string]string{"x": "1", "unused": "2"}}
	for i, long := range longStrings() {
		var out strings.Builder
		used, _, err := request.PinValues(&out, strings.NewReader("("+long+", {x:UInt8})"))
		if same := out.String() == "("+long+", CAST('1', 'UInt8'))"; !same || len(used) != 1 || used["x"] == "" || err != nil {
			t.Errorf("string %d: the text is right: %t, used %v, %v", i, same, used, err)
		}
	}
}
