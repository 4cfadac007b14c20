package format

import (
	"bytes"
	"strconv"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// This file reads the formats whose rows are one value each.

// oneColumn returns a check that the statement has one column, of a type that the format fills.
func oneColumn(x exception, fills func(c *Cell) bool) func(*Plan) error {
	return func(p *Plan) error {
		if len(p.order) != 1 {
			return x.because("the statement has " + strconv.Itoa(len(p.order)) + " columns")
		}
		if c := &p.schema.cells[p.order[0]]; !fills(c) {
			return c.Encoder.unsure()
		}
		return nil
	}
}

func takesLines(c *Cell) bool   { return c.Type == "String" }
func takesObjects(c *Cell) bool { return c.Encoder.Kind == chtype.JSON }

func takesText(c *Cell) bool {
	e := c.Encoder
	return e.Kind == chtype.String || e.Kind == chtype.Nullable && e.Elems[0].Kind == chtype.String
}

// wholeRow makes a row of one text.
func (d *decoder) wholeRow(text []byte) (err error) {
	d.BeginRow()
	d.BeginCell(d.order[0])
	e := d.cells[d.order[0]].Encoder
	if e.Kind == chtype.Nullable {
		d.Out = append(d.Out, 0)
	}
	if e.Kind == chtype.JSON {
		err = d.object(e, text)
	} else {
		err = d.putString(text)
	}
	if err != nil {
		return err
	}
	d.EndCell()
	return d.finishRow()
}

func readLines(d *decoder) error { return d.each((*decoder).lineRow) }

func (d *decoder) lineRow() error {
	if d.done = d.AtEnd(); d.done {
		return nil
	}
	line, _, _ := bytes.Cut(d.In[d.Pos:], []byte("\n"))
	d.Pos += len(line)
	if d.Take('\n'); d.nearEnd() {
		return errShort
	}
	return d.wholeRow(line)
}

// readWholeObjects reads JSONAsString and JSONAsObject.
func readWholeObjects(d *decoder) error {
	if err := d.header((*decoder).jsonPrefix); err != nil {
		return err
	}
	return d.each((*decoder).wholeObjectRow)
}

func (d *decoder) wholeObjectRow() error {
	switch c := d.SkipSpace(); {
	case c == byteOrderMark[0], d.AtEnd() && d.result.Rows == 0 && !d.inArray:
		return d.doubt("a byte order mark, or no row, before", d.ahead())
	case d.AtEnd(), c == ';' && !d.inArray, c == ']' && d.inArray:
		return d.jsonSuffix()
	case c != '{' && !takesText(&d.cells[d.order[0]]):
		return d.doubt("a row that is no object:", d.ahead())
	case c != '{':
		return d.refuse(notAnObject, "found", d.ahead())
	}
	text, err := d.balanced()
	if unclosedObject.isRefusal(err) {
		return d.doubt("an object that is not closed:", d.ahead()) // only braces count for the server
	} else if err != nil {
		return err
	}
	d.SkipSpace()
	d.Take(',')
	return d.wholeRow(text)
}
