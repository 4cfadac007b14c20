package careful

import (
	"bytes"
	"encoding/json"
	"regexp"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// This file reads Variant and Dynamic, whose values choose their type by how they are written.

// shape is how a value is written.
type shape uint8

const (
	textShape shape = iota
	numberShape
	boolShape
	listShape
)

// jsonNumber leaves out a needless zero, as in a postal code, which makes a text.
var jsonNumber = regexp.MustCompile(`^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$`)

// shapeOf judges a value that is not in quotes.
func shapeOf(text []byte) shape {
	switch {
	case len(text) > 0 && (text[0] == '[' || text[0] == '{' || text[0] == '('):
		return listShape
	case string(text) == "true" || string(text) == "false":
		return boolShape
	case len(text) <= longestNumber && jsonNumber.Match(text):
		return numberShape
	}
	return textShape
}

// suits reports whether values of e's type are written in the given shape. Only the standard
// spelling of a time counts, since "20240517" may be anything.
func suits(e *format.Encoder, s shape, text []byte) bool {
	switch e.Kind {
	case chtype.Int, chtype.UInt, chtype.Float, chtype.Decimal:
		return s == numberShape
	case chtype.Bool:
		return s == boolShape
	case chtype.Array, chtype.Map, chtype.Tuple, chtype.QBit, chtype.JSON:
		return s == listShape
	case chtype.Date, chtype.Date32, chtype.DateTime, chtype.DateTime64:
		_, standard := format.StandardMoment(text)
		return standard
	default:
		return s == textShape
	}
}

// variant appends a value as the first of e's types that holds it unchanged: first of those that
// are written as it is, then of the others. read appends the value as one of the given type.
func (r *Reader) variant(e *format.Encoder, s shape, text []byte, read func(*format.Encoder) error) error {
	suited := make([]bool, len(e.Alternatives)) // read may overwrite text
	for i, a := range e.Alternatives {
		suited[i] = suits(a.Encoder, s, text)
	}
	fault := refuse(text, "none of the types of %s holds the value unchanged", shorten([]byte(e.Name)))
	start, before, unknown := r.rows.Mark(), r.marks, r.unknown
	for _, wanted := range []bool{true, false} {
		for i, a := range e.Alternatives {
			if suited[i] != wanted {
				continue
			}
			r.rows.Out = append(r.rows.Out, a.Number)
			if read(a.Encoder) == nil {
				return nil
			}
			r.rows.Undo(start)
			r.marks, r.unknown = before, unknown
		}
	}
	return fault
}

// flexibleValue reads the scanner's next value, which is not null, as a Variant or a Dynamic.
func (r *Reader) flexibleValue(e *format.Encoder, sql bool) error {
	s := &r.scanner
	start := s.Pos
	read := func(as *format.Encoder) error {
		s.Pos = start
		return r.value(as, sql)
	}
	text, quoted, err := r.token(sql)
	form := textShape
	if !quoted {
		form = shapeOf(s.In[start:max(s.Pos, min(start+1, len(s.In)))])
	}
	switch {
	case e.Kind == chtype.Variant && (err == nil || form == listShape && sql):
		return r.variant(e, form, text, read)
	case err != nil:
		return err
	case quoted:
		return r.dynamic(format.InferText(text), text, read)
	case !json.Valid(text):
		return refuse(text, "not a JSON value")
	}
	s.Pos = start
	return r.dynamic(s.Infer(), text, read)
}

// flexibleField reads a field of CSV or TSV as a Variant or a Dynamic.
func (r *Reader) flexibleField(e *format.Encoder, text []byte) error {
	read := func(as *format.Encoder) error { return r.fieldValue(as, text) }
	form := shapeOf(text)
	if e.Kind == chtype.Variant {
		return r.variant(e, form, text, read)
	}
	if form != textShape && json.Valid(text) {
		r.scanner.Reset(text, r.options.Limits, r.memory)
		if t := r.scanner.Infer(); t != nil {
			return r.dynamic(t, text, read)
		}
	}
	return r.dynamic(format.InferText(text), text, read)
}

func (r *Reader) dynamic(t *chtype.Type, text []byte, read func(*format.Encoder) error) error {
	if r.dynamicDepth >= format.MaxDynamicDepth {
		return refuse(text, "arrays of mixed types are nested more than %d deep", format.MaxDynamicDepth)
	}
	if t != nil {
		if e := r.rows.BeginDynamic(t); e != nil {
			r.dynamicDepth++
			defer func() { r.dynamicDepth-- }()
			return read(e)
		}
	}
	return refuse(bytes.TrimSpace(text), "no type holds the value unchanged: it has a number past 64 bits, "+
		"or an object that has very many, doubled or odd keys")
}

// nullByte returns all of a NULL of e's type, if that has one.
func nullByte(e *format.Encoder) (b byte, ok bool) {
	switch e.Kind {
	case chtype.Nullable:
		return 1, true
	case chtype.Variant:
		return chtype.NullVariant, true
	default:
		return chtype.NullCode, e.Kind == chtype.Dynamic
	}
}
