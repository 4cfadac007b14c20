package format

import (
	"encoding/json"
	"hash/maphash"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"
)

// objectChecker vets the text of a JSON column. The server parses that text only when the row is
// shipped, long after the ack, so whatever it might refuse then must be Unsure now.
type objectChecker struct {
	scanner Scanner
	path    []byte
	paths   []uint64 // a hash of each path met; a collision only makes the outcome Unsure
	arrays  uint64   // numbers the elements of arrays, each of which has paths of its own
}

var pathSeed = maphash.MakeSeed()

// AppendObject appends the text of a JSON object as a value of the JSON type e. The outcome is
// Unsure for a path that occurs twice, a number out of range, or a type that has typed paths.
func (w *RowWriter) AppendObject(e *Encoder, text []byte, limits Limits) Outcome {
	if len(text) == 0 || text[0] != '{' {
		return Invalid
	}
	c := &w.objects
	c.scanner.Reset(text, limits)
	c.path, c.paths = c.path[:0], c.paths[:0]
	if !e.untyped || !utf8.Valid(text) || !json.Valid(text) || !c.value(0, 0) {
		return Unsure
	}
	if slices.Sort(c.paths); len(slices.Compact(c.paths)) < len(c.paths) {
		return Unsure
	}
	w.Out = appendString(w.Out, text)
	return Exact
}

// value checks the next value of a text that is known to be valid JSON.
func (c *objectChecker) value(scope uint64, depth int) bool {
	s := &c.scanner
	switch opening := s.SkipSpace(); opening {
	case '"':
		text, err := s.JSONString()
		return err == nil && utf8.Valid(text)
	case '[', '{':
		s.Pos++
		parent := len(c.path)
		for s.SkipSpace() != opening+2 {
			if opening == '[' {
				c.arrays++
				scope = c.arrays
			} else if !c.key(scope) {
				return false
			}
			if depth >= s.maxDepth || !c.value(scope, depth+1) {
				return false
			}
			c.path = c.path[:parent]
			s.SkipSpace()
			s.Take(',')
		}
		s.Pos++
		return true
	}
	word := s.Word()
	if isLetter(word[0]) || len(word) <= 18 && indexAny(word, 0, 'e', 'E', 'E') == len(word) {
		return true
	}
	if digits, negative := cutSign(word); isDigits(digits) {
		var room [8]byte
		_, outcome := appendInteger(room[:0], word, 8, negative)
		return outcome == Exact
	}
	v, err := strconv.ParseFloat(string(word), 64)
	return err == nil && !math.IsInf(v, 0)
}

func (c *objectChecker) key(scope uint64) bool {
	const longestPath = 1024 // keeps the hashing linear
	key, err := c.scanner.JSONKey()
	c.path = append(append(c.path, '.'), key...)
	c.paths = append(c.paths, maphash.Bytes(pathSeed, c.path)+scope)
	return err == nil && len(key) > 0 && utf8.Valid(key) && len(c.path) <= longestPath
}
