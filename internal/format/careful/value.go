package careful

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// encodeLiteral reads a field of CSV or TSV that holds an Array, a Map or a Tuple.
func (r *Reader) encodeLiteral(e *format.Encoder, text []byte) error {
	r.scanner.Reset(text, r.options.Limits, r.memory)
	if err := r.value(e, true); err != nil {
		return err
	}
	if r.scanner.SkipSpace(); !r.scanner.AtEnd() {
		return refuse(text, "text follows the end of the %s", e.Name)
	}
	return nil
}

// value reads the scanner's next value, which is JSON or, if sql is set, may be spelt as in SQL.
func (r *Reader) value(e *format.Encoder, sql bool) error {
	s := &r.scanner
	if !r.rows.Room(0) {
		return r.memory.Err()
	}
	if s.TakeText("null") || sql && (s.TakeText("NULL") || s.TakeText("None")) {
		null, nullable := nullByte(e)
		if r.rows.Out = append(r.rows.Out, null); !nullable {
			return refuse([]byte("null"), "%s cannot hold null", e.Name)
		}
		return nil
	}
	e, nullable := withoutNullable(e)
	if nullable {
		r.rows.Out = append(r.rows.Out, 0)
	}
	switch e.Kind {
	case chtype.Variant, chtype.Dynamic:
		return r.flexibleValue(e, sql)
	case chtype.Array, chtype.Map, chtype.QBit:
		return r.list(e, sql)
	case chtype.Tuple:
		return r.tuple(e, sql)
	default:
	}
	if r.options.Binary && r.options.Format == "json" {
		if taken, err := r.binaryValue(e); taken {
			return err
		}
	}
	start := s.Pos
	text, quoted, err := r.token(sql)
	switch {
	case err != nil:
		return err
	case !quoted && (text[0] == '[' || text[0] == '{') && e.Kind != chtype.String && e.Kind != chtype.JSON && e.Kind != chtype.Other:
		return refuse(text, "expected a single value of type %s", e.Name)
	case !quoted && (e.Kind == chtype.String || e.Kind == chtype.FixedString):
		// It is kept as it is written, but must be JSON.
		if s.Pos = start; s.SkipJSON(0) != nil {
			return refuse(text, "a string needs quotes")
		}
	}
	return r.scalar(e, text, false)
}

// token consumes a string and returns what it stands for, or any other value as it is written.
func (r *Reader) token(sql bool) (text []byte, quoted bool, err error) {
	s := &r.scanner
	start := s.Pos
	switch c := s.Peek(); {
	case c == '\'' && sql:
		text, err = s.SQLString()
		return text, true, err
	case c == '"':
		if text, err = s.JSONString(); err == nil && len(text) != s.Pos-start-2 {
			err = checkEscapes(s.In[start:s.Pos], text)
		}
		return text, true, err
	case c == '[' || c == '{':
		err = s.SkipJSON(0)
	case len(s.Word()) == 0:
		err = refuse(s.In[start:], "expected a value")
	}
	return s.In[start:s.Pos], false, err
}

// checkEscapes refuses what the scanner lets through as ClickHouse does: "\d" would lose its backslash.
func checkEscapes(raw, text []byte) error {
	for i := 0; i < len(raw); i++ {
		if raw[i] == '\\' {
			if i++; strings.IndexByte(`"\/bfnrtu`, raw[i]) < 0 {
				return refuse(raw, "a backslash in a JSON string must be doubled")
			}
		}
	}
	if !utf8.Valid(text) {
		return refuse(raw, "the string has half of a surrogate pair")
	}
	return nil
}

// nextMember moves to the next member of an array or an object, or past its closing bracket.
func (r *Reader) nextMember(closing byte, first bool) (more bool, err error) {
	s := &r.scanner
	s.SkipSpace()
	separated := first || s.Take(',')
	switch s.SkipSpace(); {
	case s.Take(closing):
		return false, nil
	case s.AtEnd():
		return false, refuse(s.In, "the closing %c is missing", closing)
	case !separated:
		return false, refuse(s.In[s.Pos:], "expected a comma or %c", closing)
	}
	return true, nil
}

func (r *Reader) colon() error {
	if r.scanner.SkipSpace(); !r.scanner.Take(':') {
		return refuse(r.scanner.In[r.scanner.Pos:], "expected a colon")
	}
	r.scanner.SkipSpace()
	return nil
}

// notComposite refuses the scanner's next value for not starting with a bracket.
func (r *Reader) notComposite(e *format.Encoder, brackets string) error {
	s := &r.scanner
	start := s.Pos
	if s.SkipJSON(0) != nil {
		s.Pos = len(s.In)
	}
	return refuse(s.In[start:s.Pos], "a value of type %s is written in %s", e.Name, brackets)
}

func (r *Reader) list(e *format.Encoder, sql bool) error {
	brackets := "[]"
	if e.Kind == chtype.Map {
		brackets = "{}"
	}
	if !r.scanner.Take(brackets[0]) {
		return r.notComposite(e, brackets)
	}
	place, start := r.rows.BeginList(), r.scanner.Pos-1
	for n := 0; ; n++ {
		more, err := r.nextMember(brackets[1], n == 0)
		if !more {
			if r.rows.EndList(place, n); err == nil && e.Kind == chtype.QBit && n != e.Length {
				return refuse(r.scanner.In[start:r.scanner.Pos], "%s has %d elements, not %d", e.Name, e.Length, n)
			}
			return err
		}
		if err = r.value(e.Elems[0], sql); err == nil && e.Kind == chtype.Map {
			if err = r.colon(); err == nil {
				err = r.value(e.Elems[1], sql)
			}
		}
		if err != nil {
			return err
		}
	}
}

// tuple reads a tuple's elements in order or, if they have names, from an object.
func (r *Reader) tuple(e *format.Encoder, sql bool) error {
	s, closing := &r.scanner, byte(']')
	start := s.Pos
	switch {
	case len(e.Fields) > 0 && s.Take('{'):
		return r.namedTuple(e, sql)
	case sql && s.Take('('):
		closing = ')'
	case !s.Take('['):
		return r.notComposite(e, "[]")
	}
	for n := 0; ; n++ {
		more, err := r.nextMember(closing, n == 0)
		if err == nil && more != (n < len(e.Elems)) {
			err = refuse(s.In[start:], "%s has %d elements", e.Name, len(e.Elems))
		}
		if err != nil || !more {
			return err
		}
		if err := r.value(e.Elems[n], sql); err != nil {
			return err
		}
	}
}

func (r *Reader) namedTuple(e *format.Encoder, sql bool) error {
	tuple := r.rows.BeginTuple(e)
	for first := true; ; first = false {
		if more, err := r.nextMember('}', first); err != nil {
			return err
		} else if !more {
			break
		}
		key, _, err := r.token(sql)
		if err == nil {
			err = r.colon()
		}
		switch i := slices.IndexFunc(e.Fields, func(field string) bool { return field == string(key) }); {
		case err != nil:
		case i < 0 && r.options.SkipUnknown:
			_, _, err = r.token(sql)
		case i < 0:
			r.unknown = true
			err = refuse(key, "unknown field: %s has no such element; leave it out or set skip_unknown=1", e.Name)
		case r.rows.HasElement(tuple, i):
			err = refuse(key, "the object gives the element twice")
		default:
			start := len(r.rows.Out)
			err = r.value(e.Elems[i], sql)
			r.rows.EndElement(tuple, i, start)
		}
		if err != nil {
			return err
		}
	}
	for i, elem := range e.Elems {
		if !r.rows.HasElement(tuple, i) && !elem.Known() {
			return r.scalar(elem, nil, false)
		}
	}
	r.rows.EndTuple(e, tuple)
	return nil
}

// longestNumber bounds the text of a number or a time, which is copied while it is read.
const longestNumber = 4096

// scalar appends the value of a whole text. local says that the text is a field of CSV or TSV, and
// so may write a number as its country does.
func (r *Reader) scalar(e *format.Encoder, text []byte, local bool) error {
	if e.Kind != chtype.String && e.Kind != chtype.FixedString && e.Kind != chtype.Enum {
		text = bytes.TrimSpace(text)
	}
	if e.Width > 0 && e.Kind != chtype.FixedString && e.Kind != chtype.Enum && len(text) > longestNumber {
		return refuse(text, "too long for a value of type %s", e.Name)
	}
	var outcome format.Outcome
	switch e.Kind {
	case chtype.Int, chtype.UInt, chtype.Float, chtype.Decimal:
		return r.number(e, text, local)
	case chtype.Date, chtype.Date32, chtype.DateTime, chtype.DateTime64:
		return r.time(e, text)
	case chtype.Time, chtype.Time64:
		outcome = r.rows.Put(e, withoutZeroFraction(text))
	case chtype.JSON:
		outcome = r.rows.AppendObject(e, text)
	default:
		outcome = r.rows.Put(e, text)
	}
	switch {
	case outcome == format.Exact:
		return nil
	case e.Kind == chtype.FixedString:
		return refuse(text, "%d bytes are too long for %s", len(text), e.Name)
	case e.Kind == chtype.Enum:
		return refuse(text, "not a member of %s", shorten([]byte(e.Name)))
	case e.Kind == chtype.Bool:
		return refuse(text, "not true or false")
	case e.Kind == chtype.Time || e.Kind == chtype.Time64:
		return refuse(text, "not hours:minutes:seconds, with a fraction that %s can keep", e.Name)
	case e.Kind == chtype.JSON && e.Paths != nil:
		return refuse(text, "not a valid JSON object with distinct paths whose values fit %s unchanged", shorten([]byte(e.Name)))
	case e.Kind == chtype.JSON:
		return refuse(text, "not a valid JSON object with distinct paths and numbers of up to 64 bits")
	case !e.Known():
		return refuse(text, "a value of type %s cannot be checked here; send it to the ClickHouse-compatible route", e.Name)
	}
	return refuse(text, "not a valid %s", e.Name)
}
