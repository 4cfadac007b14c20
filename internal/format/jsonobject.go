package format

import (
	"encoding/json"
	"hash/maphash"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// objectRules are the settings under which the server will parse the text of a JSON column: those
// of the account that ships it.
type objectRules struct {
	times         timeSyntax
	nullAsDefault bool
	needsTypes    bool // an array that does not show its elements' type may be refused
	// These are set where the request has other settings, under which a time or a null might
	// have been read otherwise.
	noTimes, noNulls bool
	// canDefer is set where an Unsure text goes to the server, and is not refused.
	canDefer bool
}

// objectChecker vets the text of a JSON column. The server parses that text only when the row is
// shipped, long after the ack, so whatever it might refuse then must be Unsure now.
type objectChecker struct {
	objectRules
	scanner Scanner
	path    []byte
	paths   []uint64 // a hash of each path met; a collision only makes the outcome Unsure
	scopes  uint64   // numbers the elements of arrays, each of which has paths of its own
	lossy   bool
	value   []byte // where a typed path's value is tried
}

func (c *objectChecker) buffered() int { return cap(c.scanner.scratch) + 8*cap(c.paths) }

var pathSeed = maphash.MakeSeed()

// AppendObject appends the text of a JSON object as a value of the JSON type e. The outcome is
// Lossy if the server will cut a typed path's value. It is Unsure for a path that occurs twice, a
// number out of range, or a value that does not plainly fit its path's type.
func (w *RowWriter) AppendObject(e *Encoder, text []byte) Outcome {
	if len(text) == 0 || text[0] != '{' {
		return Invalid
	}
	c := &w.objects
	c.scanner.Reset(text, Limits{Depth: w.depth}, w.account)
	c.path, c.paths, c.lossy = c.path[:0], c.paths[:0], false
	if !utf8.Valid(text) || !json.Valid(text) || !c.object(place{typed: e.paths}) {
		return Unsure
	}
	if slices.Sort(c.paths); len(slices.Compact(c.paths)) < len(c.paths) || !w.Room(len(text)) {
		return Unsure
	}
	w.Out = appendString(w.Out, text)
	return lossyIf(c.lossy)
}

// place says where a value lies in the text, which is known to be valid JSON.
type place struct {
	scope uint64
	depth int
	typed map[string]*Encoder // the typed paths of the nearest JSON value around it
	root  int                 // where that value's paths start in objectChecker.path
}

// inner returns the place of an array's element, or of a value that has a type of its own.
func (c *objectChecker) inner(at place) place {
	c.scopes++
	return place{scope: c.scopes, depth: at.depth}
}

// members calls check for each member of the array or the object that comes next.
func (c *objectChecker) members(at place, check func(at place) bool) bool {
	s := &c.scanner
	closing := s.Peek() + 2
	s.Pos++
	for at.depth++; s.SkipSpace() != closing; s.Take(',') {
		if at.depth > s.maxDepth || !check(at) {
			return false
		}
		s.SkipSpace()
	}
	s.Pos++
	return true
}

// key consumes a key, and adds it to the path.
func (c *objectChecker) key(at place) (ok bool) {
	const longestPath = 1024 // keeps the hashing linear
	key, err := c.scanner.JSONKey()
	if err != nil || len(key) == 0 || len(c.path)+len(key) >= longestPath || !utf8.Valid(key) {
		return false
	}
	if c.paths, ok = Grow(c.scanner.budget, c.paths, 1); ok {
		c.path = append(append(c.path, '.'), key...)
		c.paths = append(c.paths, maphash.Bytes(pathSeed, c.path)+at.scope)
	}
	return ok
}

func (c *objectChecker) object(at place) bool {
	parent := len(c.path)
	return c.members(at, func(at place) (ok bool) {
		if !c.key(at) {
			return false
		}
		if e := at.typed[string(c.path[at.root+1:])]; e != nil {
			ok = c.typed(e, c.inner(at))
		} else {
			ok = c.any(at)
		}
		c.path = c.path[:parent]
		return ok
	})
}

// any checks a value whose type the server infers.
func (c *objectChecker) any(at place) bool {
	s := &c.scanner
	switch s.SkipSpace() {
	case '"':
		text, err := s.JSONString()
		return err == nil && utf8.Valid(text) && (!c.noTimes || !mayBeTime(text))
	case '{':
		return c.object(at)
	case '[':
		empty := true
		return c.members(at, func(at place) bool {
			empty = false
			return (!c.needsTypes || s.Peek() != 'n') && c.any(c.inner(at))
		}) && (!c.needsTypes || !empty)
	}
	word := s.Word()
	if isLetter(word[0]) {
		return word[0] != 'n' || !c.noNulls
	}
	return fitsJSONParser(word)
}

// fitsJSONParser reports whether a number is within 64 bits.
func fitsJSONParser(word []byte) bool {
	if len(word) <= 18 && indexAny(word, 0, 'e', 'E', 'E') == len(word) {
		return true
	}
	if digits, negative := cutSign(word); isDigits(digits) {
		var room [8]byte
		_, outcome := appendInteger(room[:0], word, 8, negative)
		return outcome == Exact
	}
	v, err := strconv.ParseFloat(borrowString(word), 64)
	return err == nil && !math.IsInf(v, 0)
}

// typed checks the value of a typed path.
func (c *objectChecker) typed(e *Encoder, at place) bool {
	s := &c.scanner
	first := s.SkipSpace()
	switch {
	case first == 'n':
		s.Word()
		return e.Kind == chtype.Nullable || e.Kind == chtype.Dynamic || e.Kind == chtype.Variant || c.nullAsDefault && !c.noNulls
	case e.Kind == chtype.Nullable:
		return c.typed(e.Elems[0], at)
	case e.Kind == chtype.String && first == '"':
		text, err := s.JSONString()
		return err == nil && utf8.Valid(text)
	case e.Kind == chtype.Dynamic && c.canDefer && first == '"':
		// The server tries the types of the block's earlier rows first, and those may be another request's.
		text, err := s.JSONString()
		return err == nil && utf8.Valid(text) && !mayBeTime(text)
	case e.Kind == chtype.Dynamic && c.canDefer && (first == '[' || first == '{'):
		return false
	case e.Kind == chtype.String, e.Kind == chtype.Dynamic:
		return c.any(at)
	case e.Kind == chtype.Variant:
		start, paths := s.Pos, len(c.paths)
		return slices.ContainsFunc(e.Elems, func(alternative *Encoder) bool {
			s.Pos, c.paths = start, c.paths[:paths]
			return (first != '{' || alternative.Kind == chtype.String) && c.typed(alternative, at)
		})
	case first == '[' || first == '{':
		return c.composite(e, at)
	case first == '"':
		text, err := s.JSONString()
		return err == nil && utf8.Valid(text) && c.quoted(e, text)
	}
	return c.bare(e, s.Word())
}

func (c *objectChecker) composite(e *Encoder, at place) bool {
	parent, n := len(c.path), 0
	switch isArray := c.scanner.Peek() == '['; {
	case isArray && e.Kind == chtype.Array:
		return c.members(at, func(at place) bool { return c.typed(e.Elems[0], c.inner(at)) })
	case isArray && e.Kind == chtype.Tuple:
		return c.members(at, func(at place) bool {
			n++
			return n <= len(e.Elems) && c.typed(e.Elems[n-1], c.inner(at))
		}) && n == len(e.Elems)
	case !isArray && e.Kind == chtype.JSON:
		at.typed, at.root = e.paths, parent
		return c.object(at)
	case !isArray && (e.Kind == chtype.Map || e.Fields != nil):
		return c.members(at, func(at place) bool {
			i, ok := 1, c.key(at)
			if n++; ok && e.Kind == chtype.Tuple {
				i = slices.Index(e.Fields, string(c.path[parent+1:]))
			}
			ok = ok && i >= 0 && c.typed(e.Elems[i], c.inner(at))
			c.path = c.path[:parent]
			return ok
		}) && (e.Kind == chtype.Map || n == len(e.Elems) || n > 0 && c.nullAsDefault && !c.noNulls)
	}
	return false
}

func (c *objectChecker) quoted(e *Encoder, text []byte) bool {
	switch e.Kind {
	case chtype.FixedString:
		return len(text) <= e.Width
	case chtype.Enum:
		_, isMember := e.members[string(text)]
		return isMember
	case chtype.Int, chtype.UInt:
		return isPlainInteger(text) && c.fits(e, text)
	case chtype.Decimal:
		return isPlainNumber(text) && c.fits(e, text)
	case chtype.DateTime, chtype.DateTime64, chtype.Date, chtype.Date32:
		m, standard := StandardMoment(text)
		if isDate := e.Kind <= chtype.Date32; !standard || !m.ValidDate() || c.noTimes && !isDate || isDate != (len(text) == len("2024-05-17")) {
			return false
		}
		if c.fits(e, text) {
			return true
		}
		// A fraction that is too long is cut.
		var outcome Outcome
		m.Nanos, c.lossy = 0, true
		c.value, outcome = e.AppendMoment(c.value[:0], &m)
		return outcome == Exact && c.times != basicTimes
	case chtype.UUID, chtype.IPv4, chtype.IPv6, chtype.Time, chtype.Time64:
		return c.fits(e, text)
	default:
		return false
	}
}

func (c *objectChecker) bare(e *Encoder, word []byte) bool {
	switch e.Kind {
	case chtype.Bool:
		return isBoolWord(word) || string(word) == "0" || string(word) == "1"
	case chtype.Int, chtype.UInt:
		return isPlainInteger(word) && fitsJSONParser(word) && c.fits(e, word)
	case chtype.Float, chtype.Decimal:
		// A Decimal goes by way of a Float64.
		c.lossy = c.lossy || e.Kind == chtype.Decimal && len(word) > 15 && !isPlainInteger(word)
		return !isLetter(word[0]) && fitsJSONParser(word) && c.fits(e, word)
	case chtype.DateTime, chtype.DateTime64:
		return isDigits(word) && len(word) <= 10 && atoi(word) <= math.MaxUint32
	default:
		return false
	}
}

func (c *objectChecker) fits(e *Encoder, text []byte) bool {
	var outcome Outcome
	c.value, outcome = e.append(c.value[:0], text, &options{times: c.times, preciseFloats: true})
	if outcome == Lossy && (e.Kind == chtype.Decimal || e.Kind == chtype.Time64) {
		c.lossy = true
		return true
	}
	return outcome == Exact
}
