package format

import (
	"bytes"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// Unescape consumes text with backslash escapes up to the first unescaped a or b, or to the end of
// the input, and returns what it stands for.
func (s *Scanner) Unescape(a, b byte) ([]byte, error) {
	start := s.Pos
	if s.Pos = indexAny(s.In, start, a, b, '\\'); s.Peek() != '\\' {
		return s.In[start:s.Pos], nil
	}
	s.Pos, s.scratch = start, s.scratch[:0]
	err := s.collectUnescaped(a, b)
	return s.scratch, err
}

func (s *Scanner) collectUnescaped(a, b byte) error {
	for {
		end := indexAny(s.In, s.Pos, a, b, '\\')
		if !s.collect(&s.scratch, s.In[s.Pos:end]) {
			return s.budget.err
		}
		if s.Pos = end; !s.Take('\\') {
			return nil
		}
		if s.AtEnd() {
			return s.refuse(badEscape, "the data ends in", s.In[end:])
		}
		c := s.In[s.Pos]
		s.Pos++
		switch {
		case c == 'x':
			digits := s.ahead()
			if len(digits) < 2 || hexValues[digits[0]]|hexValues[digits[1]] == 0xff {
				return s.doubt(`a \x escape before`, digits)
			}
			s.scratch = append(s.scratch, hexValues[digits[0]]<<4|hexValues[digits[1]])
			s.Pos += 2
		case c == 'N':
		case c == '0' || controlEscapes[c] != 0:
			s.scratch = append(s.scratch, controlEscapes[c])
		case c < ' ' || c == '\\' || c == '\'' || c == '"' || c == '`' || c == '/' || c == '=':
			s.scratch = append(s.scratch, c)
		default: // kept whole, for the sake of regular expressions and LIKE patterns
			s.scratch = append(s.scratch, '\\', c)
		}
	}
}

// SQLString consumes a string in single quotes and returns what it stands for.
func (s *Scanner) SQLString() ([]byte, error) {
	start := s.Pos
	if !s.Take('\'') {
		return nil, badSQLString.reword(s.expected("a string in single quotes"))
	}
	text, err := s.Unescape('\'', '\'')
	if err == nil && s.TakeText("''") {
		if s.scratch = s.scratch[:0]; !s.collect(&s.scratch, text) {
			return nil, s.budget.err
		}
		for again := true; again && err == nil; again = s.TakeText("''") {
			s.scratch = append(s.scratch, '\'')
			err = s.collectUnescaped('\'', '\'')
		}
		text = s.scratch
	}
	if err == nil && !s.Take('\'') {
		err = s.unclosed(badSQLString, start)
	}
	return text, err
}

// takeKeyword consumes a word, given in lower case, if it comes next in any case.
func (s *Scanner) takeKeyword(word string) bool {
	rest := s.In[s.Pos:]
	if len(rest) < len(word) || rest[0]|0x20 != word[0] || !bytes.EqualFold(rest[:len(word)], []byte(word)) {
		return false
	}
	s.Pos += len(word)
	return true
}

// quotedElement reads a value inside another.
func (d *decoder) quotedElement(e *Encoder) error {
	d.SkipSpace()
	if e.known && d.nullAsDefault && d.takeKeyword("null") {
		d.putBlank(e, 0)
	} else if err := d.quotedValue(e); err != nil {
		return err
	}
	d.Room(0)
	return d.memory.err
}

// quotedValue reads a value spelt as in SQL: the form of Values, and of the arrays, maps and
// tuples of CSV and TabSeparated.
func (d *decoder) quotedValue(e *Encoder) error {
	switch e.Kind {
	case chtype.Nullable:
		if d.takeKeyword("null") {
			d.Out = append(d.Out, 1)
			return nil
		}
		d.Out = append(d.Out, 0)
		return d.quotedValue(e.Elems[0])
	case chtype.Array, chtype.Map:
		return d.list(e, (*decoder).quotedElement)
	case chtype.Tuple:
		return d.quotedTuple(e)
	case chtype.Variant:
		return d.variant(inSQL, e)
	case chtype.Dynamic:
		return d.dynamic(inSQL)
	case chtype.QBit:
		return d.vector(e)
	case chtype.Other:
		return e.unsure()
	default:
	}
	if d.Peek() != '\'' {
		return d.quotedWord(e)
	}
	start := d.Pos
	text, err := d.SQLString()
	switch {
	case err != nil:
		return err
	case e.Kind == chtype.JSON:
		return d.object(e, text)
	case e.Kind == chtype.String || e.Kind == chtype.FixedString || e.Kind == chtype.Enum:
	case d.Pos-start-2 != len(text):
		return d.doubt("escapes in a value of type "+e.Name+":", d.In[start:d.Pos])
	case e.Kind == chtype.UUID && len(text) > 32 && len(text) != 36: // what follows a UUID may be ignored
		return d.judge(e, text, Unsure)
	case e.isNumber():
		return d.stumble(e, d.In[start:d.Pos])
	}
	return badInput.enclose(d.scalar(e, text))
}

func (e *Encoder) isNumber() bool {
	return e.Kind == chtype.Int || e.Kind == chtype.UInt || e.Kind == chtype.Float || e.Kind == chtype.Decimal
}

// isPaddedInteger reports whether text is an integer like "+1", "01" or "-". TabSeparated and the
// quoted form have an integer parser of their own, which treats those otherwise.
func (e *Encoder) isPaddedInteger(text []byte) bool {
	if e.Kind != chtype.Int && e.Kind != chtype.UInt || len(text) == 0 {
		return false
	}
	digits, _ := cutSign(text)
	return text[0] == '+' || len(digits) == 0 || digits[0] == '0' && len(digits) > 1
}

func (d *decoder) quotedWord(e *Encoder) error {
	word := d.Word()
	outcome := Invalid
	switch {
	case len(word) == 0:
		if word = d.ahead(); len(word) > 0 && bytes.IndexByte([]byte(",:)]}"), word[0]) >= 0 {
			outcome = Unsure
		}
	case e.isPaddedInteger(word):
		outcome = Unsure
	case e.isNumber():
		return d.scalar(e, word)
	case e.Kind == chtype.Bool:
		if outcome = Unsure; bytes.EqualFold(word, []byte("true")) || bytes.EqualFold(word, []byte("false")) {
			return d.scalar(e, word)
		}
	case e.isTime():
		d.Out, outcome = e.appendTimeTicks(d.Out, word)
	case e.Kind == chtype.DateTime || e.Kind == chtype.DateTime64:
		d.Out, outcome = e.appendTicks(d.Out, word)
	}
	switch {
	case outcome != Invalid:
		return d.judge(e, word, outcome)
	case e.Kind == chtype.String || e.Kind == chtype.FixedString || e.Kind == chtype.Enum || e.Kind == chtype.JSON:
		return d.misquoted(badSQLString, e, word)
	case e.isNumber() || e.Kind == chtype.DateTime || e.Kind == chtype.DateTime64:
		return d.stumble(e, word)
	}
	return d.misquoted(badInput, e, word)
}

func (d *decoder) quotedTuple(e *Encoder) error {
	if !d.Take('(') {
		return d.notComposite(e, '(')
	}
	if err := d.elements(e, (*decoder).quotedElement); err != nil {
		return err
	}
	if d.SkipSpace(); len(e.Elems) == 1 {
		d.Take(',')
	}
	return d.expect(')')
}

// elements reads a tuple's elements, with commas between them.
func (d *decoder) elements(e *Encoder, element func(*decoder, *Encoder) error) error {
	for i, elem := range e.Elems {
		if i > 0 {
			if err := d.expect(','); err != nil {
				return err
			}
		}
		if err := element(d, elem); err != nil {
			return badInput.enclose(err)
		}
	}
	return nil
}

// list reads an Array or a Map, in JSON or as in SQL. Either may end in a comma.
func (d *decoder) list(e *Encoder, element func(*decoder, *Encoder) error) error {
	opening, closing, malformed := byte('['), byte(']'), &badArray
	if e.Kind == chtype.Map {
		opening, closing, malformed = '{', '}', &badMap
	}
	if !d.Take(opening) {
		return d.notComposite(e, opening)
	}
	place, n := d.BeginList(), 0
	for ; d.SkipSpace() != closing; n++ {
		if err := element(d, e.Elems[0]); err != nil && e.Kind == chtype.Map {
			return badInput.enclose(err)
		} else if err != nil {
			return badArray.enclose(err)
		}
		if e.Kind == chtype.Map {
			if err := d.expect(':'); err != nil {
				return err
			}
			if err := element(d, e.Elems[1]); err != nil {
				return badMap.enclose(err)
			}
		}
		if d.SkipSpace() != closing && !d.Take(',') {
			return malformed.reword(d.expected("',' or '" + string(rune(closing)) + "'"))
		}
	}
	d.Pos++
	d.EndList(place, n)
	return nil
}

func (d *decoder) notComposite(e *Encoder, opening byte) error {
	if !e.known {
		return e.unsure()
	}
	err := d.expected("'" + string(rune(opening)) + "'")
	if e.Kind == chtype.Array {
		return notAnArray.reword(err)
	}
	return err
}

// quotedField reads a text that is one whole Array, Map or Tuple. It must not lie in d.scratch.
func (d *decoder) quotedField(e *Encoder, text []byte) error {
	whole, err := d.within(text, func() error {
		if e.Kind != chtype.Array || len(text) == 0 || text[0] == '[' || d.syntax.family != familyCSV {
			return d.quotedValue(e)
		}
		// CSV lets an array go without its brackets; that it starts badly is all that is sure.
		if err := d.quotedElement(e.Elems[0]); err != nil {
			return err
		}
		return d.doubt("an array without brackets:", text)
	})
	if err == nil && !whole {
		return unsure(ReasonValue, "text after the end of "+excerpt(text))
	}
	return err
}
