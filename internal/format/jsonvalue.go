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
		d.putBlank(e, 0)
	} else if err := d.jsonValue(e); err != nil {
		return err
	}
	d.Room(0)
	return d.memory.err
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
	case chtype.Variant:
		return d.variant(inJSON, e)
	case chtype.Dynamic:
		return d.dynamic(inJSON)
	case chtype.QBit:
		return d.vector(e)
	case chtype.Other:
		return e.unsure()
	default:
	}
	if d.Peek() != '"' {
		return d.jsonBare(e)
	}
	start := d.Pos
	text, err := d.JSONString()
	switch {
	case err != nil && e.Width > 0 && e.Kind != chtype.FixedString && e.Kind != chtype.Enum:
		return badInput.reword(err)
	case err != nil:
		return err
	case e.Kind == chtype.String:
		return d.putString(text)
	case e.Kind == chtype.FixedString || e.Kind == chtype.Enum:
	case d.Pos-start-2 != len(text):
		return d.doubt("escapes in a value of type "+e.Name+":", d.In[start:d.Pos])
	case e.Kind == chtype.Bool:
		return d.misquoted(badJSONBool, e, d.In[start:d.Pos])
	case e.Kind == chtype.Int || e.Kind == chtype.UInt || e.Kind == chtype.Float:
		return badInput.enclose(d.jsonNumber(e, text))
	}
	return badInput.enclose(d.scalar(e, text))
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
		if err != nil {
			return err
		}
		return d.putString(text)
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
			d.Out, _ = appendBool(d.Out, word)
			return nil
		}
	case chtype.String:
		if isBool && !d.boolsAsStrings || !isBool && !d.numbersAsStrings {
			return d.refuse(badJSONString, "expected a string in double quotes, found", word)
		}
		if err := d.putString(word); isBool || err != nil {
			return err
		}
		return d.checkNumber(word)
	case chtype.Enum:
		d.Out, outcome = e.appendMemberNumber(d.Out, word)
	case chtype.Time, chtype.Time64:
		d.Out, outcome = e.appendTimeTicks(d.Out, word)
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
	switch {
	case outcome != Invalid:
		return d.judge(e, word, outcome)
	case e.Kind == chtype.Enum:
		return d.refuse(unknownNumber, "not a member of "+e.Name+":", word)
	case e.Kind == chtype.Bool:
		return d.misquoted(badJSONBool, e, word)
	case e.Kind == chtype.FixedString:
		return d.misquoted(badJSONString, e, word)
	case e.Kind == chtype.UUID || e.Kind == chtype.IPv4 || e.Kind == chtype.IPv6:
		return d.misquoted(badInput, e, word)
	}
	return d.stumble(e, word)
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
		return e.unsure()
	}
	if !d.Take('{') {
		return d.notComposite(e, '{')
	}
	tuple := d.BeginTuple(e)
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
		case d.HasElement(tuple, i):
			err = d.refuse(duplicateField, "a tuple's element is given twice:", key)
		default:
			from := len(d.Out)
			err = d.jsonElement(e.Elems[i])
			d.EndElement(tuple, i, from)
		}
		if err != nil {
			return badInput.enclose(err)
		}
	}
	d.Pos++
	d.endTuple(e, tuple, 0)
	return nil
}

func (d *decoder) jsonObject(e *Encoder) error {
	if c := d.Peek(); c == '"' || c == 'n' {
		return d.doubt("a value of type "+e.Name+" spelt", d.ahead())
	} else if c != '{' {
		return d.refuse(notAnObject, "expected one before", d.ahead())
	}
	text, err := d.balanced()
	if err != nil {
		return err
	}
	return d.object(e, text)
}

// object appends the text of a JSON column.
func (d *decoder) object(e *Encoder, text []byte) error {
	if err := d.binaryObject(e, text); err != nil && d.nearEnd() {
		return errShort
	} else if err != nil {
		return err
	}
	return nil
}
