package format

import (
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

func readTSV(d *decoder) error {
	if err := d.header((*decoder).tsvPrefix); err != nil {
		return err
	}
	return d.each((*decoder).tsvRow)
}

func (d *decoder) tsvPrefix() error {
	// The server looks for Windows line ends in the first line only.
	if _, err := d.tsvFields(ignoreField); err != nil || d.nearEnd() {
		return err
	}
	if !d.crlf && d.Peek() == '\n' && d.Pos > 0 && d.In[d.Pos-1] == '\r' {
		return windowsLineEnd.because(`the first line ends in \r\n: convert the line ends, or set input_format_tsv_crlf_end_of_line=1`)
	}
	d.Pos = 0
	return d.linePrefix((*decoder).tsvLine)
}

// tsvString reads a field as text.
func (d *decoder) tsvString() (text []byte, err error) {
	start := d.Pos
	if d.syntax.raw {
		d.Pos = indexAny(d.In, start, '\t', '\n', '\n')
		text = d.In[start:d.Pos]
	} else if text, err = d.Unescape('\t', '\n'); err != nil {
		return nil, err
	}
	if d.crlf && d.Pos > start && d.In[d.Pos-1] == '\r' {
		if d.Peek() != '\n' || d.syntax.raw || d.Pos-start > 1 && d.In[d.Pos-2] == '\\' {
			return nil, d.doubt("a carriage return at the end of", text)
		}
		text = text[:len(text)-1]
		d.Pos--
	}
	return text, nil
}

func (d *decoder) tsvFields(visit func(*decoder, int, []byte) error) (int, error) {
	for i := 0; ; i++ {
		text, err := d.tsvString()
		if err == nil {
			err = visit(d, i, text)
		}
		if err != nil || !d.Take('\t') {
			return i + 1, err
		}
	}
}

func (d *decoder) tsvLine(visit func(*decoder, int, []byte) error) (int, error) {
	n, err := d.tsvFields(visit)
	if err == nil {
		err = d.tsvLineEnd()
	}
	return n, err
}

func (d *decoder) tsvLineEnd() error {
	switch {
	case d.Take('\n') || d.AtEnd() || d.crlf && d.TakeText("\r\n"):
		return nil
	case d.crlf && d.Peek() == '\r':
		return d.doubt("a lone carriage return:", d.ahead())
	}
	return d.expected("the end of the row")
}

func (d *decoder) atFieldEnd() bool {
	c := d.Peek()
	return c == '\t' || c == '\n' || d.AtEnd() || d.crlf && c == '\r'
}

func (d *decoder) tsvRow() (err error) {
	if d.done, err = d.atLastLine("\n"); d.done || err != nil {
		return err
	}
	if d.Peek() == '\r' && (d.skipTrailing || d.variableWidth) {
		return d.doubt("a line that starts with", d.ahead())
	}
	d.BeginRow()
	for i, cell := range d.fields {
		if d.variableWidth && d.Peek() != '\t' && d.atFieldEnd() {
			break
		}
		if i > 0 && !d.Take('\t') {
			return d.expected("a tab and another field")
		}
		if cell < 0 {
			_, err = d.tsvString()
		} else {
			err = d.tsvCell(cell, i == len(d.fields)-1)
		}
		if err != nil {
			return err
		}
	}
	if d.variableWidth && d.Take('\t') {
		if _, err := d.tsvFields(ignoreField); err != nil {
			return err
		}
	}
	if err := d.tsvLineEnd(); err != nil {
		return err
	}
	return d.finishRow()
}

func (d *decoder) tsvCell(cell int, last bool) (err error) {
	e := d.cells[cell].Encoder
	d.BeginCell(cell)
	switch {
	case !e.known:
		return e.unsure()
	case d.emptyAsDefault && d.atFieldEnd():
		if d.Peek() == '\r' || last == (d.Peek() == '\t') {
			return d.doubt("an empty field before", d.ahead())
		}
		d.Default()
	case (e.Kind == chtype.Nullable || d.nullAsDefault) && d.tsvNull():
		if e.Kind == chtype.Nullable {
			d.Out = append(d.Out, 1)
		} else {
			d.Default()
		}
	case e.Kind == chtype.Nullable:
		d.Out = append(d.Out, 0)
		err = d.tsvValue(e.Elems[0])
	default:
		err = d.tsvValue(e)
	}
	if err == nil {
		d.EndCell()
	}
	return err
}

func (d *decoder) tsvNull() bool {
	start := d.Pos
	if (d.nullText == "" || d.Peek() == d.nullText[0]) && d.TakeText(d.nullText) && d.atFieldEnd() {
		return true
	}
	d.Pos = start
	return false
}

func (d *decoder) tsvValue(e *Encoder) error {
	switch {
	case e.Kind == chtype.Variant:
		return d.variant(inTSV, e)
	case e.Kind == chtype.Dynamic:
		return d.dynamic(inTSV)
	case len(e.Elems) > 0 && !d.syntax.raw:
		return d.quotedValue(e)
	}
	start := d.Pos
	text, err := d.tsvString()
	switch {
	case err != nil:
		return err
	case e.Kind == chtype.String || e.Kind == chtype.FixedString || e.Kind == chtype.Enum:
		return d.scalar(e, text)
	case len(e.Elems) > 0:
		return d.quotedField(e, text)
	case e.Kind == chtype.JSON:
		return d.object(e, text)
	case d.Pos-start != len(text):
		return d.judge(e, d.In[start:d.Pos], max(Invalid, unsureIf(!e.isNumber())))
	case len(text) == 0 && (d.AtEnd() || d.syntax.raw), e.isShortDate(text):
		return d.judge(e, text, Unsure)
	case e.isPaddedInteger(text):
		return d.judge(e, text, max(Invalid, unsureIf(d.attempting || d.syntax.raw || len(text) == 1 || e.Width > 8)))
	}
	err = d.scalar(e, text)
	if err != nil && badInteger.isRefusal(err) && e.Kind != chtype.Float { // this parser of integers never fails
		return d.stumble(e, text)
	}
	return err
}
