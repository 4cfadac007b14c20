package format

import (
	"bytes"
	"regexp"
	"strconv"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// lineReader reads one row of a format that goes by position as plain texts, and hands each to
// visit. The text is good only during the call.
type lineReader func(d *decoder, visit func(d *decoder, i int, text []byte) error) (fields int, err error)

// inStatementOrder makes the fields of a row stand for the statement's columns.
func (d *decoder) inStatementOrder() {
	d.fields = append(d.fields[:0], d.order...)
	d.absentIsNull = true
}

// readNames reads a header row of names into d.fields.
func (d *decoder) readNames(line lineReader) error {
	if !d.useNames {
		_, err := line(d, ignoreField)
		return err
	}
	d.fields = d.fields[:0]
	d.BeginRow()
	_, err := line(d, (*decoder).addField)
	return err
}

func ignoreField(*decoder, int, []byte) error { return nil }

// addField appends the cell that a header's name stands for to d.fields. The header must have
// started with BeginRow, whose marks show a name that comes twice.
func (d *decoder) addField(_ int, name []byte) error {
	cell := d.find(name)
	var ok bool
	if d.fields, ok = Grow(&d.memory, d.fields, 1); !ok {
		return d.memory.err
	}
	d.fields = append(d.fields, cell)
	switch {
	case len(d.fields) > len(d.cells)+mostUnknownFields:
		return d.doubt("a header of very many names, such as", name)
	case cell < 0:
		return d.skipName(name, cell)
	case d.Has(cell):
		return d.refuse(duplicateField, "the header has two fields for column", name)
	}
	d.given[cell].row = d.row
	return nil
}

const mostUnknownFields = 1 << 16

// readTypes checks a header row of types against d.fields.
func (d *decoder) readTypes(line lineReader) error {
	if !d.useTypes {
		_, err := line(d, ignoreField)
		return err
	}
	n, err := line(d, (*decoder).checkType)
	if err == nil && n != len(d.fields) {
		return d.refuse(wrongHeaderWidth, "the header has "+strconv.Itoa(len(d.fields))+" names, but another number of types before", d.ahead())
	}
	return err
}

func (d *decoder) checkType(i int, name []byte) error {
	if i >= len(d.fields) || d.fields[i] < 0 || d.cells[d.fields[i]].Type == string(name) {
		return nil
	}
	d.current = d.fields[i]
	return d.refuse(typeOf(d.cells[d.current]), "the header gives", name)
}

func typeOf(c Cell) exception {
	return exception{wrongHeaderType.code, wrongHeaderType.phrase + " '" + c.Name + "' must be " + c.Type}
}

// readHeader reads the header rows that the format has or, in CSV and TabSeparated, seems to have.
func (d *decoder) readHeader(line lineReader) error {
	d.inStatementOrder()
	if !d.syntax.names {
		if d.detectHeader && !d.AtEnd() {
			return d.guessHeader(line)
		}
		return nil
	}
	if err := d.readNames(line); err != nil || !d.syntax.types {
		return err
	}
	return d.readTypes(line)
}

// guessHeader takes the first row for a header if it holds only column names, or all of them.
func (d *decoder) guessHeader(line lineReader) error {
	start := d.Pos
	d.fields = d.fields[:0]
	d.BeginRow()
	d.matched = 0
	n, err := line(d, (*decoder).countName)
	if err != nil || d.nearEnd() {
		return err
	}
	isHeader := d.matched == n || len(d.fields) == len(d.order)
	d.Pos = start
	if d.inStatementOrder(); !isHeader {
		return nil
	}
	if err := d.readNames(line); err != nil || d.AtEnd() {
		return err
	}

	// The second row is a header too if it holds nothing but names of types.
	start, d.matched = d.Pos, 0
	if n, err = line(d, (*decoder).countTypeName); err != nil || d.nearEnd() {
		return err
	}
	if d.Pos = start; d.matched < n {
		return nil
	}
	if _, err := line(d, (*decoder).checkType); err != nil || n != len(d.fields) || d.result.SkippedFields > 0 {
		return d.doubt("a row that may be a header of types:", d.In[start:d.Pos])
	}
	return nil
}

// countName counts the fields that are column names in d.matched, the distinct ones in d.fields.
func (d *decoder) countName(_ int, text []byte) error {
	if cell, ok := d.exact[string(text)]; ok {
		d.matched++
		if !d.Has(cell) {
			d.given[cell].row = d.row
			d.fields = append(d.fields, cell)
		}
	}
	return nil
}

// typeLike matches the start of every name of a type, SQL's aliases included, and some more.
var typeLike = regexp.MustCompile(`(?i)^\s*(?:[` + "`" + `"/#]|--|(?:u?int|b?float|decimal|date|time|enum|ipv|inet|fixed|` +
	`(?:tiny|small|medium|big|long)(?:int|text|blob)|n?(?:var)?char|(?:var)?binary|(?:multi)?(?:line|poly|point)|geo|bool)|` +
	`(?:string|uuid|json|array|map|tuple|nested|nullable|lowcardinality|(?:simple)?aggregatefunction|variant|dynamic|nothing|` +
	`object|ring|q?bit|blob|clob|bytea?|dec|double|national|numeric|real|set|(?:un)?signed|single|text|year)\b)`)

func (d *decoder) countTypeName(_ int, text []byte) error {
	if typeLike.Match(text) {
		d.matched++
	}
	return nil
}

// skipsMark reports whether the server drops a byte order mark before a value of e's type. It
// does unless the mark could be the start of a string.
func (e *Encoder) skipsMark() bool {
	for _, elem := range e.Elems {
		if !elem.skipsMark() {
			return false
		}
	}
	return e.Kind != chtype.String && e.Kind != chtype.FixedString
}

// skipMark consumes a byte order mark, where a format that goes by position drops one.
func (d *decoder) skipMark() error {
	first := d.cells[d.order[0]].Encoder
	unknown := !first.known || first.kinds&flexibleKinds != 0
	if (d.syntax.names || unknown || first.skipsMark()) && d.TakeText(byteOrderMark) {
		if d.AtEnd() || !d.syntax.names && unknown {
			return d.doubt("a byte order mark before", d.ahead())
		}
	}
	return nil
}

// linePrefix reads what precedes the data rows of CSV and TabSeparated.
func (d *decoder) linePrefix(line lineReader) error {
	if err := d.skipMark(); err != nil {
		return err
	}
	for i := 0; i < d.skipLines && !d.AtEnd(); i++ {
		if _, err := line(d, ignoreField); err != nil {
			return err
		}
	}
	if d.AtEnd() && d.syntax.names {
		d.done = true
		if d.syntax.types || !d.skipUnknown {
			return d.doubt("a missing header", nil)
		}
		return nil
	}
	return d.readHeader(line)
}

// atLastLine reports whether no row is left in CSV or TabSeparated; blank holds the bytes that
// trailing empty lines are made of.
func (d *decoder) atLastLine(blank string) (bool, error) {
	const mostBlank = 256 // keeps the search from being repeated for each of many empty rows
	if !d.skipTrailing {
		return d.AtEnd(), nil
	}
	rest := d.In[d.Pos:]
	n := len(rest) - len(bytes.TrimLeft(rest, blank))
	switch {
	case n > mostBlank:
		return false, unsure(ReasonSize, "a long run of empty lines")
	case n < len(rest):
		return false, nil
	}
	d.Pos = len(d.In)
	return true, nil
}
