package format

import (
	"bytes"
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// jsonCell reads the value of one cell.
func (d *decoder) jsonCell(cell int) error {
	e := d.cells[cell].Encoder
	d.BeginCell(cell)
	if out, end := e.appendPlainJSON(d.Out, d.In, d.Pos, &d.options); end != notPlain {
		d.Out, d.Pos = out, end
	} else if d.Peek() == 'n' && e.Kind != chtype.Nullable && e.known && d.nullAsDefault && d.TakeText("null") {
		d.Default()
	} else if err := d.jsonValue(e); err != nil {
		return err
	}
	d.EndCell()
	return nil
}

// jsonElement reads a value inside another.
func (d *decoder) jsonElement(e *Encoder) error {
	if d.SkipSpace() == 'n' && e.known && d.nullAsDefault && d.TakeText("null") {
		d.Out = e.appendZero(d.Out)
	} else if err := d.jsonValue(e); err != nil {
		return err
	}
	return d.checkGrowth()
}

func (d *decoder) jsonValue(e *Encoder) error {
	switch e.Kind {
	case chtype.Nullable:
		if d.TakeText("null") {
			d.Out = append(d.Out, 1)
			return nil
		}
		d.Out = append(d.Out, 0)
		return d.jsonValue(e.Elems[0])
	case chtype.Array, chtype.Map:
		return d.list(e, (*decoder).jsonElement)
	case chtype.Tuple:
		if len(e.Fields) > 0 {
			return d.jsonNamedTuple(e)
		}
		return d.jsonTuple(e)
	case chtype.JSON:
		return d.jsonObject(e)
	case chtype.Other:
		return unsure("type " + e.Name)
	default:
	}
	if d.Peek() != '"' {
		return d.jsonBare(e)
	}
	start := d.Pos
	text, err := d.JSONString()
	switch {
	case err != nil:
		return err
	case e.Kind == chtype.String:
		d.Out = appendString(d.Out, text)
		return nil
	case e.Kind == chtype.FixedString || e.Kind == chtype.Enum:
	case d.Pos-start-2 != len(text):
		return d.doubt("escapes in a value of type "+e.Name+":", d.In[start:d.Pos])
	case e.Kind == chtype.Bool:
		return d.judge(e, d.In[start:d.Pos], Invalid)
	case e.Kind == chtype.Int || e.Kind == chtype.UInt || e.Kind == chtype.Float:
		return d.jsonNumber(e, text)
	}
	return d.scalar(e, text)
}

func (d *decoder) jsonNumber(e *Encoder, text []byte) error {
	if len(text) > 3 && d.boolsAsNumbers {
		if string(text) == "true" {
			text = []byte("1")
		} else if string(text) == "false" {
			text = []byte("0")
		}
	}
	return d.scalar(e, text)
}

// jsonBare reads a value of a scalar type that is not in quotes.
func (d *decoder) jsonBare(e *Encoder) error {
	if c := d.Peek(); e.Kind == chtype.String && (c == '{' && d.objectsAsStrings || c == '[' && d.arraysAsStrings) {
		text, err := d.balanced()
		d.Out = appendString(d.Out, text)
		return err
	}
	word := d.Word()
	if len(word) == 0 && d.AtEnd() {
		return d.expected("a value")
	}
	if string(word) == "null" && (e.Kind == chtype.Int || e.Kind == chtype.UInt) {
		word = nil // zero, even where NULL does not stand for the default
	} else if len(word) > 0 && word[0] == 'n' && e.Kind != chtype.String { // even "nan" may be taken for null
		return d.doubt("a value of type "+e.Name+" spelt", word)
	}
	isBool := string(word) == "true" || string(word) == "false"
	outcome := Invalid
	switch e.Kind {
	case chtype.Int, chtype.UInt, chtype.Float:
		return d.jsonNumber(e, word)
	case chtype.Decimal:
		return d.scalar(e, word)
	case chtype.Bool:
		if isBool || string(word) == "0" || string(word) == "1" {
			return d.scalar(e, word)
		}
	case chtype.String:
		if isBool && !d.boolsAsStrings || !isBool && !d.numbersAsStrings {
			return d.refuse(badQuoting, "expected a string in double quotes, found", word)
		}
		d.Out = appendString(d.Out, word)
		if isBool {
			return nil
		}
		return d.checkNumber(word)
	case chtype.Enum:
		d.Out, outcome = e.appendMemberNumber(d.Out, word)
	case chtype.Date, chtype.Date32, chtype.DateTime, chtype.DateTime64:
		d.Out, outcome = e.appendTicks(d.Out, word)
		if isBool && e.Kind <= chtype.Date32 {
			outcome = Unsure
		} else if c := d.Peek(); len(word) == 0 && (c == '{' || c == '[') {
			outcome = Invalid
		}
	default:
	}
	if len(word) == 0 {
		word = d.ahead()
	}
	return d.judge(e, word, outcome)
}

func (d *decoder) jsonTuple(e *Encoder) error {
	if !d.Take('[') {
		return d.notComposite(e, '[')
	}
	if err := d.elements(e, (*decoder).jsonElement); err != nil {
		return err
	}
	return d.expect(']')
}

// jsonNamedTuple reads an object's members as they come, and then puts them in the tuple's order.
func (d *decoder) jsonNamedTuple(e *Encoder) error {
	if !e.known {
		return unsure("type " + e.Name)
	}
	if !d.Take('{') {
		return d.notComposite(e, '{')
	}
	start, base := len(d.Out), len(d.spans)
	d.spans = append(d.spans, make([]span, len(e.Elems))...)
	defer func() { d.spans = d.spans[:base] }()
	for first := true; d.SkipSpace() != '}'; first = false {
		if !first && !d.Take(',') {
			return d.expected("',' or '}'")
		}
		d.SkipSpace()
		before := d.Pos
		key, err := d.JSONKey()
		if err != nil {
			return err
		}
		if bytes.IndexByte(d.In[before:d.Pos], '\\') >= 0 { // here the server reads SQL's escapes, not JSON's
			return d.doubt("escapes in the name of a tuple's element:", d.In[before:d.Pos])
		}
		i := slices.IndexFunc(e.Fields, func(field string) bool { return field == string(key) })
		switch {
		case i < 0:
			err = d.SkipJSON(0)
		case d.spans[base+i].end > 0:
			err = d.refuse(incorrectData, "a tuple's element is given twice:", key)
		default:
			from := len(d.Out)
			err = d.jsonElement(e.Elems[i])
			d.spans[base+i] = span{from, len(d.Out)}
		}
		if err != nil {
			return err
		}
	}
	d.Pos++
	end := len(d.Out)
	for i, given := range d.spans[base:] {
		if given.end > 0 {
			d.Out = append(d.Out, d.Out[given.start:given.end]...)
		} else {
			d.Out = e.Elems[i].appendZero(d.Out)
		}
	}
	d.Out = append(d.Out[:start], d.Out[end:]...)
	return nil
}

func (d *decoder) jsonObject(e *Encoder) error {
	if c := d.Peek(); c == '"' || c == 'n' {
		return d.doubt("a value of type "+e.Name+" spelt", d.ahead())
	} else if c != '{' {
		return d.refuse(incorrectData, "expected a JSON object before", d.ahead())
	}
	text, err := d.balanced()
	if err != nil {
		return err
	}
	return d.object(e, text)
}

// object appends the text of a JSON column.
func (d *decoder) object(e *Encoder, text []byte) error {
	if d.ownSettings || d.AppendObject(e, text, d.limits) != Exact {
		return d.doubt("a value of type "+e.Name+" spelt", text)
	}
	return nil
}
