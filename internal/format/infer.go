package format

import (
	"bytes"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// This file finds the type that the server gives to the text of a Dynamic value. A nil type means
// that it is not sure.

var (
	int64Type      = chtype.MustParse("Int64")
	uint64Type     = chtype.MustParse("UInt64")
	float64Type    = chtype.MustParse("Float64")
	boolType       = chtype.MustParse("Bool")
	stringType     = chtype.MustParse("String")
	dateType       = chtype.MustParse("Date")
	dateTimeType   = chtype.MustParse("DateTime")
	dateTime64Type = chtype.MustParse("DateTime64(9)")
	dynamicType    = chtype.MustParse("Dynamic")

	// noType is that of the elements of an empty array.
	noType = &chtype.Type{Name: "Nothing"}
	// nullType is that of a NULL.
	nullType = wrapped(chtype.Nullable, noType)
)

func wrapped(kind chtype.Kind, elems ...*chtype.Type) *chtype.Type {
	return &chtype.Type{Kind: kind, Elems: elems}
}

// inference walks one value that is known to be well formed.
type inference struct {
	*Scanner
	times timeSyntax
	json  bool
	mixed bool // an array of numbers and strings is an Array(Dynamic)
	// chooses makes a choice that loses nothing where the server's is not known.
	chooses bool
	parts   int // of the type so far
}

// Infer consumes a well-formed JSON value other than null, and returns a type that holds it
// unchanged as a Dynamic: ClickHouse's own choice, where that is known. It may return nil.
func (s *Scanner) Infer() *chtype.Type {
	in := inference{Scanner: s, times: bestEffortTimes, json: true, mixed: true, chooses: true}
	return in.whole()
}

// InferText is Infer for a string that is free of quotes and escapes.
func InferText(text []byte) *chtype.Type {
	return (&inference{times: bestEffortTimes, chooses: true}).text(text)
}

// inferField consumes all the input, which is one value that cutValue returned.
func (d *decoder) inferField(how spelling) *chtype.Type {
	in := inference{Scanner: &d.Scanner, times: d.times, json: how == inJSON, mixed: d.mixedArrays}
	if how == inJSON || how == inSQL {
		return in.whole()
	}
	text, quoted := d.In, how == inCSV && d.Peek() == '"'
	if d.Pos = len(d.In); quoted {
		text = text[1 : len(text)-1] // a doubled quote changes no verdict
	}
	var t *chtype.Type
	if len(text) == 0 {
		return stringType
	}
	switch first := text[0]; {
	case first == '[' && (quoted || how == inTSV):
		whole, _ := d.within(text, func() error {
			if sure, err := d.skipLiteral(0); sure && err == nil && d.AtEnd() {
				d.Pos = 0
				t = in.whole()
			}
			return nil
		})
		if !whole {
			return nil
		}
	case first == '[' || first == '(' || first == '{' || first <= ' ':
	case quoted:
		t = in.text(text)
	case how == inTSV && isPlainNumber(text) && bytes.HasPrefix(text, []byte("0.")):
		t = stringType // the server keeps a leading zero, even that of 0.5
	case isPlainNumber(text) || isBoolWord(text):
		t = in.word(text)
	case !mayBeNumber(text):
		t = in.text(text)
	}
	return t
}

// mayBeNumber reports whether one of the server's parsers might take all of a field for a number,
// a Bool or NULL. They pass over what starts like such a word: "N0" is 0.
func mayBeNumber(text []byte) bool {
	rest := bytes.TrimLeft(text, "truefalsnTRUEFALSN")
	if _, outcome := SplitNumber(rest); len(rest) > 0 && outcome != Invalid {
		_, isTime := StandardMoment(text)
		return !isTime
	}
	const longest = len("trufalsnul-infinity")
	var room [longest]byte
	lower := appendLower(room[:0], text[:min(len(text), longest)])
	return len(text) <= longest && slices.ContainsFunc([]string{"inf", "infinity", "nan", "null", "true", "false"},
		func(word string) bool { return bytes.HasSuffix(lower, []byte(word)) })
}

func (in *inference) whole() *chtype.Type {
	t := in.value()
	if t == nil || t == nullType {
		return nil
	}
	return in.complete(t)
}

// complete puts String where nothing has shown a type, as the server does for JSON alone.
func (in *inference) complete(t *chtype.Type) *chtype.Type {
	switch {
	case t == noType && in.json:
		return stringType
	case t == noType:
		return nil
	case t == nullType:
		t = wrapped(chtype.Nullable, noType) // a copy, to be changed
	}
	for i, elem := range t.Elems {
		if t.Elems[i] = in.complete(elem); t.Elems[i] == nil {
			return nil
		}
	}
	return t
}

func (in *inference) value() *chtype.Type {
	read := in.SQLString
	switch c := in.SkipSpace(); c {
	case '[':
		return in.array()
	case '{', '(':
		if in.json {
			return in.object()
		}
		return in.tupleOrMap(c)
	case '"':
		read = in.JSONString
	case '\'':
	default:
		return in.word(in.Word())
	}
	text, err := read()
	if err != nil {
		return nil
	}
	return in.text(text)
}

func (in *inference) word(word []byte) *chtype.Type {
	switch {
	case string(word) == "null" || string(word) == "NULL":
		return nullType
	case isBoolWord(word):
		return boolType
	case isPlainInteger(word):
		var room [8]byte
		if _, outcome := appendInteger(room[:0], word, 8, true); outcome == Exact {
			return int64Type
		}
		if _, outcome := appendInteger(room[:0], word, 8, false); outcome == Exact {
			return uint64Type
		}
	case isPlainNumber(word) && (in.json || !bytes.ContainsAny(word, "eE")):
		return float64Type
	}
	return nil
}

// text gives a string the type of a date or a time if it is one.
func (in *inference) text(text []byte) *chtype.Type {
	if !mayBeTime(text) {
		return stringType
	}
	m, standard := StandardMoment(text)
	switch {
	case !standard || !m.ValidDate() || m.Year < 1971 || m.Year > 2105 || m.Hour > 23 || m.Minute > 59 || m.Second > 59:
	case len(text) == len("2024-05-17"):
		return dateType
	case m.HasOffset && in.times == basicTimes:
		return stringType
	case m.HasOffset && bytes.IndexByte(text[19:], ' ') >= 0:
	case len(text) > 19 && text[19] == '.':
		return dateTime64Type
	default:
		return dateTimeType
	}
	if in.chooses {
		return stringType
	}
	return nil
}

// mayBeTime reports false for a string that the server surely does not take for a date or a time
// when it infers a type.
func mayBeTime(text []byte) bool {
	if len(text) < len("1/1/1") || len(text) > 50 || !bytes.ContainsAny(text, "0123456789") || len(bytes.Trim(text, "0123456789.")) == 0 {
		return false
	}
	if n := countDigits(text); n == 4 && strings.IndexByte("-/:", text[4]) >= 0 {
		return true // the basic parser takes any byte between a date and a time
	}
	for rest := text; len(rest) > 0; {
		n := 0
		for n < len(rest) && isLetter(rest[n]) {
			n++
		}
		if n == 0 && !isDigit(rest[0]) && strings.IndexByte(" \t-/:.,+", rest[0]) < 0 || n > 0 && !isTimeWord(rest[:n]) {
			return false
		}
		rest = rest[max(n, 1):]
	}
	return true
}

// isTimeWord reports whether the best-effort parser might pass over a run of letters.
func isTimeWord(word []byte) bool {
	for len(word) > 0 && !startsLikeName(word) {
		if slices.ContainsFunc([]string{"utc", "gmt", "ms", "am", "pm", "th", "st", "nd", "rd", "of"},
			func(known string) bool {
				return len(word) >= len(known) && bytes.EqualFold(word[:len(known)], []byte(known)) && len(word) <= 4
			}) {
			return true
		}
		if word[0]|0x20 != 't' && word[0]|0x20 != 'z' {
			return false
		}
		word = word[1:]
	}
	return true
}

// next moves to the next member of a list, or past its end. It takes any separator.
func (in *inference) next(closing byte) bool {
	if in.SkipSpace(); !in.Take(',') {
		in.Take(':')
	}
	in.SkipSpace()
	return !in.Take(closing) && !in.AtEnd()
}

func (in *inference) array() *chtype.Type {
	in.Pos++
	elem, parts := noType, in.parts+1
	for in.next(']') {
		in.parts = parts // the elements share one type
		t := in.value()
		if t == nil {
			return nil
		}
		if common := commonType(elem, t); common != nil {
			elem = common
		} else if in.json && in.mixed && (in.chooses || isMixable(elem) && isMixable(t)) {
			elem = dynamicType
		} else {
			return nil
		}
		if elem == dynamicType && !in.chooses && !isMixable(t) {
			return nil
		}
		// Each element can fill in another part of the common type.
		size := countParts(elem)
		if in.parts = parts + size - 1; size > chtype.MaxEncodedParts {
			return nil
		}
	}
	return wrapped(chtype.Array, elem)
}

func countParts(t *chtype.Type) int {
	n := 1
	for _, elem := range t.Elems {
		n += countParts(elem)
	}
	return n
}

// isMixable reports whether t is a string, a number or NULL. The server would convert others.
func isMixable(t *chtype.Type) bool {
	if t.Kind == chtype.Nullable {
		t = t.Elems[0]
	}
	return t == stringType || t == int64Type || t == float64Type || t == noType || t == dynamicType
}

// commonType returns the type of an array that has elements of both types.
func commonType(a, b *chtype.Type) *chtype.Type {
	switch {
	case a == b || b == noType || a == dynamicType:
		return a
	case a == noType:
		return b
	case a == int64Type && b == float64Type, a == float64Type && b == int64Type:
		return float64Type
	case a.Kind == chtype.Nullable || b.Kind == chtype.Nullable:
		if a.Kind != chtype.Nullable {
			a, b = b, a
		}
		if b.Kind == chtype.Nullable {
			b = b.Elems[0]
		}
		inner := commonType(a.Elems[0], b)
		if inner == a.Elems[0] {
			return a
		} else if inner == nil || len(inner.Elems) > 0 || inner == dynamicType {
			return nil
		}
		return wrapped(chtype.Nullable, inner)
	case a.Kind != b.Kind || len(a.Elems) == 0 || len(a.Elems) != len(b.Elems) || !slices.Equal(a.Fields, b.Fields):
		return nil
	}
	for i, elem := range b.Elems {
		common := commonType(a.Elems[i], elem)
		// The server unifies an Array(Dynamic), or tuples, with others in ways of its own.
		if common == nil || common == dynamicType || a.Kind == chtype.Tuple && (a.Elems[i].Kind != elem.Kind) {
			return nil
		}
		b.Elems[i] = common // b is the newer one, which nothing else refers to
	}
	return b
}

// object gives a JSON object the type of a named tuple, with its keys in order.
func (in *inference) object() *chtype.Type {
	in.Pos++
	t := wrapped(chtype.Tuple)
	for in.next('}') {
		start := in.Pos
		key, err := in.JSONKey()
		if in.parts++; err != nil || in.parts > chtype.MaxEncodedParts || len(key) > 256 || bytes.ContainsAny(in.In[start:in.Pos], `\.`) {
			return nil
		}
		name := string(key)
		at, repeated := slices.BinarySearch(t.Fields, name)
		elem := in.value()
		if elem == nil || repeated {
			return nil
		}
		t.Fields, t.Elems = slices.Insert(t.Fields, at, name), slices.Insert(t.Elems, at, elem)
	}
	if t.Elems == nil && in.chooses {
		return stringType
	} else if t.Elems == nil {
		return nil
	}
	return t
}

func (in *inference) tupleOrMap(opening byte) *chtype.Type {
	in.Pos++
	if opening == '(' {
		t := wrapped(chtype.Tuple)
		for in.next(')') {
			elem := in.value()
			if in.parts++; elem == nil || in.parts > chtype.MaxEncodedParts {
				return nil
			}
			t.Elems = append(t.Elems, elem)
		}
		return t
	}
	t := wrapped(chtype.Map, noType, noType)
	for i := 0; in.next('}'); i = 1 - i {
		elem := in.value()
		if elem == nil {
			return nil
		}
		if t.Elems[i] = commonType(t.Elems[i], elem); t.Elems[i] == nil || t.Elems[0] != stringType && t.Elems[0] != int64Type {
			return nil
		}
	}
	return t
}
