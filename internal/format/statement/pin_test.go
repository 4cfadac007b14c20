package statement

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

var request = Request{
	Time: time.Unix(100, 5), User: "o'neil", QueryID: "q",
	Parameters: map[string]string{"id": "7", "text": "it's", "escaped": `a\x41`, "lines": `a\n\'b'`, "null": `\N`, "zoned": "2024-05-17T10:20:30Z", "unused": "secret"},
}

var pinned = map[string]string{
	"(NOW() - 5, now('UTC'), CURRENT_TIMESTAMP)":   "(toDateTime(100) - 5, toDateTime(100, 'UTC'), toDateTime(100))",
	"(now64 ( 6 ), today())":                       "(toDateTime64('100.000000005',  6 ), toDate(toDateTime(100)))",
	"('now()', /* now() */ snow(), 'it\\'s now')":  "('now()', /* now() */ snow(), 'it\\'s now')",
	"(currentUser(), queryID())":                   `('o\'neil', 'q')`,
	"({id:UInt8}, {text: String}, {'id':1})":       `(CAST('7', 'UInt8'), CAST('it\'s', 'String'), {'id':1})`,
	"({escaped:String}, {id:Nullable(UInt8)}, {x:": "({escaped:String}, CAST(CAST('7', 'UInt8'), 'Nullable(UInt8)'), {x:",
	"({lines:String}, {null:Nullable(Date)})":      `(CAST('a\n\'b\'', 'String'), CAST(NULL, 'Nullable(Date)'))`,
	"({zoned:DateTime}, current_user)":             `({zoned:DateTime}, 'o\'neil')`,
	"($$now()$$, $a$ it's $$ $a$, ‘today’, now())": "($$now()$$, $a$ it's $$ $a$, ‘today’, toDateTime(100))",
	"(now(), 'never closed":                        "(toDateTime(100), 'never closed",
}

func pin(t *testing.T, values string) (text string, used, left []string) {
	var out strings.Builder
	usedValues, leftValues, err := request.PinValues(&out, strings.NewReader(values))
	if err != nil {
		t.Fatal(err)
	}
	return out.String(), slices.Sorted(maps.Keys(usedValues)), slices.Sorted(maps.Keys(leftValues))
}

func TestValuesGetTheRequestsOwnValues(t *testing.T) {
	for values, want := range pinned {
		if got, _, _ := pin(t, values); got != want {
			t.Errorf("%s\n got %s\nwant %s", values, got, want)
		}
	}
	if _, used, left := pin(t, "({id:UInt8}, {escaped:String}, '{unused:String}')"); len(used) != 2 || !slices.Equal(left, []string{"escaped"}) {
		t.Errorf("used %q, left %q", used, left)
	}
	if got := request.PinExpression("if(now > 0, now(), today)"); got != "if(now > 0, toDateTime(100), today)" {
		t.Errorf("a column's name was taken for a function: %s", got)
	}
}

func TestALongParameterIsNotWrittenInWithoutEnd(t *testing.T) {
	long := strings.Repeat("x", 10<<10)
	r := Request{QueryID: long, Parameters: map[string]string{"p": long}}
	var out strings.Builder
	_, left, err := r.PinValues(&out, strings.NewReader(strings.Repeat("({p:String}, queryID())", 1000)))
	if err != nil || out.Len() > 2*mostInlined || left["p"] != long {
		t.Errorf("%d bytes, %d parameters left to the server, %v", out.Len(), len(left), err)
	}
}

// largestWrite shows how much PinValues holds at a time.
type largestWrite struct{ largest, total int }

func (w *largestWrite) Write(p []byte) (int, error) {
	w.largest, w.total = max(w.largest, len(p)), w.total+len(p)
	return len(p), nil
}

func TestAHugeStringIsCopiedAndNotHeld(t *testing.T) {
	values := "('" + strings.Repeat("x", 5*longestToken) + "')"
	var out largestWrite
	if _, _, err := request.PinValues(&out, iotest.HalfReader(strings.NewReader(values))); err != nil || out.total != len(values) || out.largest > 3*longestToken {
		t.Errorf("%+v of %d bytes, %v", out, len(values), err)
	}
}

// Where the text is cut into reads must not matter.
func FuzzPinValues(f *testing.F) {
	for values := range pinned {
		f.Add(values, uint8(5))
	}
	f.Fuzz(func(t *testing.T, values string, cut uint8) {
		padding := strings.Repeat(",", 32<<10-int(cut))
		whole, _, wholeLeft := pin(t, values)
		if got, _, left := pin(t, padding+values); got != padding+whole || !slices.Equal(left, wholeLeft) {
			t.Fatalf("cut at %d: got %q, want %q", cut, got[len(padding):], whole)
		}
	})
}
