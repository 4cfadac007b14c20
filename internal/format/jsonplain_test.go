package format

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

func TestKeysAndStringsOfEveryShortLengthAreReadWhole(t *testing.T) {
	for nameLength := 1; nameLength < 24; nameLength++ {
		// The names differ only at their ends, and change places from row to row.
		stem := strings.Repeat("n", nameLength-1)
		plan, err := NewPlan(tableOf(t, stem+"a String", stem+"b String"), "JSONEachRow", nil, nil, Limits{})
		if err != nil {
			t.Fatal(err)
		}
		var body, want []byte
		for length := range 2 * shortString {
			text := strings.Repeat("x", length)
			members := []string{`"` + stem + `a":"` + text + `"`, `"` + stem + `b": "` + text + `\"y"`}
			first := length / 3 % 2
			body = fmt.Appendf(body, "{%s,%s}\n", members[first], members[1-first])
			want = appendString(append(want, valueFollows), []byte(text))
			want = appendString(append(want, valueFollows), []byte(text+`"y`))
		}
		var got bytes.Buffer
		if _, err := plan.Transcode(&got, bytes.NewReader(body), Request{}); err != nil || !bytes.Equal(got.Bytes(), want) {
			t.Fatalf("names of %d bytes: the rows differ, or %v", nameLength, err)
		}
	}
}
