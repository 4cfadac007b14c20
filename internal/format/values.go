package format

import (
	"bytes"
	"errors"
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// The server reads a value of Values with its column's own parser. If that fails it evaluates the
// text as SQL and casts the result, and from then on may do so for the column's later literals of
// the same kind, although the two ways can differ. literalKind is a set of such kinds.
type literalKind uint8

const (
	numberLiteral literalKind = 1 << iota
	stringLiteral
	otherLiteral
)

func kindOfLiteral(first byte) literalKind {
	switch {
	case first == '\'':
		return stringLiteral
	case isDigit(first) || first == '-' || first == '+' || first == '.':
		return numberLiteral
	}
	return otherLiteral
}

func readValues(d *decoder) error {
	d.wasCast = slices.Grow(d.wasCast[:0], len(d.cells))[:len(d.cells)]
	clear(d.wasCast)
	d.TakeText(byteOrderMark)
	return d.each((*decoder).valuesRow)
}

func (d *decoder) valuesRow() error {
	// What follows a semicolon is ignored, even another statement.
	if c := d.SkipSpace(); d.AtEnd() || c == ';' {
		d.done = true
		return nil
	} else if c == '-' || c == '/' || c == '#' || c >= 0x80 {
		return d.doubt("text between rows:", d.ahead())
	}
	if err := d.expect('('); err != nil {
		return err
	}
	d.BeginRow()
	for i, cell := range d.order {
		d.SkipSpace()
		if err := d.valuesCell(cell); err != nil {
			return err
		}
		if d.Take(',') == (i < len(d.order)-1) {
			continue
		}
		if i < len(d.order)-1 {
			return d.refuse(syntaxError, "the row has too few values before", d.ahead())
		}
		if c := d.SkipSpace(); c != ')' && kindOfLiteral(c) == otherLiteral && !isLetter(c) || c == '-' {
			return d.doubt("text after a row's last value:", d.ahead())
		} else if c != ')' {
			return d.refuse(syntaxError, "the row has too many values:", d.ahead())
		}
	}
	d.Pos++
	d.SkipSpace()
	d.Take(',')
	return d.finishRow()
}

// valuesCell reads a value, up to the comma or the bracket that follows it.
func (d *decoder) valuesCell(cell int) error {
	e := d.cells[cell].Encoder
	d.BeginCell(cell)
	start, written, kind := d.Pos, len(d.Out), kindOfLiteral(d.Peek())
	var err error
	switch {
	case d.takeKeyword("default"):
		if d.Default(); d.zeroOmitted || d.wasCast[cell] != 0 || e.blanks&lowestMember != 0 && d.cells[cell].Expression == "" {
			return d.doubt("DEFAULT for a column of type "+e.Name+" before", d.ahead())
		}
	case e.Kind != chtype.Nullable && e.known && d.nullAsDefault && d.takeKeyword("null"):
		if d.Default(); e.Kind == chtype.Enum {
			d.Out = d.Out[:written-1]
			d.putOmitted(cell)
		}
		if d.wasCast[cell] != 0 && e.blanks&lowestDay != 0 {
			return d.doubt("NULL after a cast to "+e.Name+" before", d.ahead())
		}
	case kind != otherLiteral && d.wasCast[cell]&kind != 0:
		err = d.castLiteral(e)
	default:
		if err = d.quotedValue(e); err == nil || d.memory.err != nil || errors.Is(err, ErrLimit) || d.nearEnd() {
			break
		}
		if !e.known || e.Kind == chtype.Dynamic {
			return err // the server may keep any text as a string
		}
		if outOfBound.isRefusal(err) && kind == numberLiteral {
			break // not an error of parsing, so the server does not try again
		}
		d.Pos, d.Out = start, d.Out[:written]
		if err = d.castLiteral(e); err == nil && !d.nearEnd() {
			d.wasCast[cell] |= kind
		}
	}
	if err != nil && !errors.As(err, new(*Error)) {
		return err
	}
	// An operator after the literal could yet make something else of it.
	if c := d.SkipSpace(); c != ',' && c != ')' && !d.AtEnd() {
		return d.doubtAs(ReasonExpression, "an expression:", d.In[start:min(d.Pos+16, len(d.In))])
	}
	if err == nil && d.AtEnd() {
		err = syntaxError.reword(d.expected("')'"))
	}
	if err == nil {
		d.EndCell()
	}
	return err
}

// castLiteral reads a literal as SQL, and casts it to e's type. It refuses only after a whole
// literal, or at the end of the data.
func (d *decoder) castLiteral(e *Encoder) error {
	if err := d.met(onExpression); err != nil {
		return err
	}
	if d.Peek() == '{' {
		return d.parameter(e)
	}
	start, nullable := d.Pos, e.Kind == chtype.Nullable
	if nullable {
		d.Out, e = append(d.Out, 0), e.Elems[0]
	}
	outcome := Unsure
	switch c := d.Peek(); {
	case d.AtEnd():
		return syntaxError.reword(d.expected("a value"))
	case c == '\'':
		text, err := d.SQLString()
		if err != nil {
			return syntaxError.reword(err)
		}
		if !d.Room(e.sizeOf(text)) {
			return d.memory.err
		}
		if !bytes.Contains(d.In[start:d.Pos], []byte(`\`)) {
			d.Out, outcome = e.castString(d.Out, text, &d.options)
		}
		if nullable && outcome > Lossy {
			outcome = Unsure // a failed cast to Nullable may give NULL
		}
	case c == '"':
		if name, closed := d.CSVQuoted(); closed && !mayNameConstant(name) {
			return d.refuse(unknownIdentifier, "strings take single quotes; this is the name of a column:", name)
		}
	case d.TakeText("toDateTime"):
		outcome = d.timeCall(e)
	case isLetter(c) && d.clockValue(e):
		outcome = Exact
	default:
		word := d.Word()
		if isLetter(c) && !bytes.ContainsAny(word, "+-") && !mayNameConstant(word) {
			return d.refuse(unknownIdentifier, "strings take single quotes; this is the name of a column:", word)
		}
		if d.Out, outcome = e.castWord(d.Out, word); nullable && outcome > Lossy {
			outcome = Unsure
		}
	}
	if d.Pos == start {
		return d.doubtAs(ReasonExpression, "an expression:", d.ahead())
	}
	if outcome == Unsure && (d.Peek() == '(' || d.In[d.Pos-1] == ')') {
		return d.doubtAs(ReasonExpression, "a call of", d.In[start:d.Pos])
	}
	return e.castRefusal(d.judge(e, d.In[start:d.Pos], outcome))
}

// clockValue consumes a call of now() or its kin and appends the request's time, or does nothing.
func (d *decoder) clockValue(e *Encoder) bool {
	start := d.Pos
	if c, ok := d.clock(d.schema.zone); ok && (c.plain || c.suits(e)) {
		if out, ok := c.append(d.Out, e, d.request.Time); ok {
			d.Out = out
			return true
		}
	}
	if !d.nearEnd() {
		d.Pos = start
	}
	return false
}

// mayNameConstant reports whether an identifier may be a function that needs no brackets.
func mayNameConstant(name []byte) bool {
	escaped := bytes.ContainsRune(name, '\\')
	name = bytes.ToLower(name[:min(len(name), 16)])
	return escaped || slices.ContainsFunc(
		[]string{"cur", "now", "today", "local", "utc", "user", "session", "schema", "database", "true", "false", "null", "inf", "nan", "default"},
		func(prefix string) bool { return bytes.HasPrefix(name, []byte(prefix)) })
}
