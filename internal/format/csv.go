package format

import (
	"bytes"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

func readCSV(d *decoder) error {
	if err := d.header((*decoder).csvPrefix); err != nil {
		return err
	}
	return d.each((*decoder).csvRow)
}

func (d *decoder) csvPrefix() error { return d.linePrefix((*decoder).csvLine) }

// CSVQuoted consumes a field that starts with a quote, in which a doubled quote stands for one.
// closed is false if the input ends inside it. The text survives the calls of other methods.
func (s *Scanner) CSVQuoted() (text []byte, closed bool) {
	quote := s.In[s.Pos]
	s.Pos++
	s.field = s.field[:0]
	for {
		start, end := s.Pos, indexAny(s.In, s.Pos, quote, quote, quote)
		s.Pos = end
		closed = s.Take(quote)
		doubled := s.Take(quote)
		switch {
		case !doubled && len(s.field) == 0:
			return s.In[start:end], closed
		case !s.collect(&s.field, s.In[start:end]):
			return nil, false
		case !doubled:
			return s.field, closed
		}
		s.field = append(s.field, quote)
	}
}

// CSVBare consumes a field without quotes, and returns it without the blanks at its end.
func (s *Scanner) CSVBare(delimiter byte) []byte {
	start := s.Pos
	s.Pos = indexAny(s.In, start, delimiter, '\n', '\n')
	if s.Pos > start && s.In[s.Pos-1] == '\r' && s.Peek() != delimiter {
		s.Pos--
	}
	end := s.Pos
	for end > start && isBlank(s.In[end-1]) {
		end--
	}
	return s.In[start:end]
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

func (s *Scanner) skipBlanks() {
	for isBlank(s.Peek()) {
		s.Pos++
	}
}

func (s *Scanner) atLineEnd() bool { return s.AtEnd() || s.Peek() == '\n' || s.Peek() == '\r' }

// csvString reads a field as text. The server takes the end of the data for a closing quote.
func (d *decoder) csvString() []byte {
	if c := d.Peek(); c == '"' || c == '\'' && d.singleQuotes {
		text, _ := d.CSVQuoted()
		return text
	}
	start := d.Pos
	if text := d.CSVBare(d.delimiter); !d.AtEnd() {
		return text
	}
	return d.In[start:] // it trims only a field that something ends
}

func (d *decoder) csvLine(visit func(*decoder, int, []byte) error) (int, error) {
	for i := 0; ; i++ {
		d.skipBlanks()
		if err := visit(d, i, d.csvString()); err != nil {
			return 0, err
		}
		if d.skipBlanks(); !d.Take(d.delimiter) {
			return i + 1, d.csvLineEnd()
		}
	}
}

func (d *decoder) csvLineEnd() error {
	switch {
	case d.Take('\n'):
		d.Take('\r')
	case d.AtEnd() || d.TakeText("\r\n"):
	case d.Peek() == '\r':
		return d.doubt("a lone carriage return:", d.ahead())
	default:
		return d.refuse(badLineEnd, "the row goes on with", d.ahead())
	}
	return nil
}

func (d *decoder) csvRow() (err error) {
	if d.done, err = d.atLastLine("\r\n"); d.done || err != nil {
		return err
	}
	d.BeginRow()
	for i, cell := range d.fields {
		if i > 0 && !d.Take(d.delimiter) {
			if d.variableWidth && d.atLineEnd() {
				break
			}
			return d.expected("'" + string(rune(d.delimiter)) + "' and another field")
		}
		if i == 0 && d.variableWidth && d.atLineEnd() {
			break
		}
		if d.skipBlanks(); cell < 0 {
			d.csvString()
		} else if err := d.csvCell(cell, i == len(d.fields)-1); err != nil && i == len(d.fields)-1 {
			return badLineEnd.enclose(err)
		} else if err != nil {
			return err
		}
		d.skipBlanks()
	}
	for d.Take(d.delimiter) {
		if d.skipBlanks(); !d.variableWidth {
			break // one delimiter too many is forgiven
		}
		d.csvString()
		d.skipBlanks()
	}
	if err := d.csvLineEnd(); err != nil {
		return err
	}
	return d.finishRow()
}

func (d *decoder) csvCell(cell int, last bool) (err error) {
	e := d.cells[cell].Encoder
	d.BeginCell(cell)
	switch {
	case !e.known:
		return e.unsure()
	case d.emptyAsDefault && (d.Peek() == d.delimiter || last && d.atLineEnd()),
		e.Kind != chtype.Nullable && d.nullAsDefault && d.csvNull():
		d.Default()
	default:
		err = d.csvValue(e)
	}
	if err == nil {
		d.EndCell()
	}
	return err
}

func (d *decoder) csvNull() bool {
	start := d.Pos
	if (d.nullText == "" || d.Peek() == d.nullText[0]) && d.TakeText(d.nullText) && (d.Peek() == d.delimiter || d.atLineEnd()) {
		return true
	}
	d.Pos = start
	return false
}

func (d *decoder) csvValue(e *Encoder) error {
	switch e.Kind {
	case chtype.Nullable:
		if d.csvNull() {
			d.Out = append(d.Out, 1)
			return nil
		}
		d.Out = append(d.Out, 0)
		return d.csvValue(e.Elems[0])
	case chtype.Variant:
		return d.variant(inCSV, e)
	case chtype.Dynamic:
		return d.dynamic(inCSV)
	case chtype.QBit:
		return d.vector(e)
	case chtype.Tuple:
		return d.csvTuple(e)
	case chtype.Array, chtype.Map, chtype.JSON, chtype.String, chtype.FixedString, chtype.Enum:
		if d.AtEnd() {
			return d.doubt("a missing last field of type "+e.Name, nil)
		}
		text := d.csvString()
		switch {
		case len(text) > 0 && text[len(text)-1] == '\r' && isBlank(d.In[d.Pos-1]):
			return d.doubt("blanks after a carriage return:", text)
		case e.Kind == chtype.JSON:
			return d.object(e, text)
		case len(e.Elems) > 0:
			return d.quotedField(e, text)
		}
		return d.scalar(e, text)
	default:
	}
	// The other types are parsed in place, where either kind of quote counts.
	start, least := d.Pos, Exact
	var text []byte
	if c := d.Peek(); c == '"' || c == '\'' {
		var closed bool
		if text, closed = d.CSVQuoted(); !closed || e.Kind == chtype.Bool {
			least = max(Invalid, unsureIf(e.Kind == chtype.IPv4 || e.Kind == chtype.IPv6))
		}
	} else {
		text = d.CSVBare(d.delimiter)
		padded := len(text) < d.Pos-start
		least = unsureIf(padded && !e.isNumber() && e.Kind != chtype.Date || d.AtEnd() && len(text) == 0 || e.isShortDate(text))
	}
	var outcome Outcome
	d.Out, outcome = e.append(d.Out, text, &d.options)
	if outcome == Lossy && e.Kind == chtype.Date32 {
		outcome = Unsure // CSV mends an impossible date in its own way
	}
	switch {
	case least != Exact:
		return d.judge(e, d.In[start:d.Pos], max(least, outcome))
	case len(text) < d.Pos-start && (d.In[start] == '"' || d.In[start] == '\''):
		return badInput.enclose(d.judge(e, text, outcome))
	}
	return d.judge(e, text, outcome)
}

// csvTuple reads a tuple, each of whose elements is a field of its own. Around them the server skips
// any white space, line breaks too.
func (d *decoder) csvTuple(e *Encoder) error {
	for i, elem := range e.Elems {
		if d.skipBlanks(); i > 0 && !d.Take(d.delimiter) {
			if d.SkipSpace() == d.delimiter || d.variableWidth {
				return d.doubt("a tuple that a line's end cuts short, of type "+e.Name, nil)
			}
			return d.expected("'" + string(rune(d.delimiter)) + "' and the tuple's next element")
		}
		d.skipBlanks()
		start := d.Pos
		if d.SkipSpace(); d.Pos > start || d.AtEnd() {
			return d.doubt("a tuple that a line's end cuts short, of type "+e.Name, nil)
		}
		if d.nullAsDefault && d.csvNull() {
			d.putBlank(elem, 0)
		} else if err := d.csvValue(elem); err != nil {
			if bytes.ContainsAny(d.In[start:d.Pos], "\r\f\v") {
				return d.doubt("white space in a tuple's element:", d.In[start:d.Pos])
			}
			if i < len(e.Elems)-1 {
				return badInput.enclose(err)
			}
			return err
		}
		d.Room(0)
	}
	return nil
}
