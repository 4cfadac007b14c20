package careful

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// frame is how far the search for a row's end has come, so that a long row arriving in small
// chunks is searched only once.
type frame struct {
	scanned int
	state   state
	depth   int  // JSON: open brackets
	last    byte // JSON: the last bracket, quote, comma or colon outside strings
	prior   byte // JSON: the one before that
}

type state uint8

const (
	between      state = iota // at the start of a field, or outside JSON strings
	inField                   // in a field without quotes
	inQuotes                  // in a quoted field or a JSON string
	afterQuote                // CSV: at a closing quote, or halfway through a doubled one
	afterEscape               // JSON: after a backslash
	afterNewline              // JSON: at the start of a line inside an object
)

// nextLine finds the first line end that is not inside quotes.
func (r *Reader) nextLine(src []byte, final bool) (piece, error) {
	f, h := &r.frame, r.header
	for ; f.scanned < len(src); f.scanned++ {
		switch c := src[f.scanned]; {
		case f.state == inQuotes:
			if c == '"' {
				f.state = afterQuote
			}
		case c == '\n' || c == h.lineEnd:
			return piece{f.scanned + 1, src[:len(bytes.TrimRight(src[:f.scanned], "\r"))]}, nil
		case c == h.delimiter:
			f.state = between
		case f.state == inField:
		case c == '"':
			f.state = inQuotes
		case f.state == afterQuote || c != ' ' && c != '\t':
			f.state = inField
		}
	}
	if !final || len(src) == 0 {
		return piece{}, nil
	}
	if f.state == inQuotes {
		return piece{}, &Error{Line: r.line, Cause: "the body ends inside quotes: it was cut off, or a quote in this row is never closed"}
	}
	return piece{len(src), src[:len(bytes.TrimRight(src, "\r"))]}, nil
}

// field is one field of a line.
type field struct {
	text   []byte
	quoted bool
	raw    []byte // with its quotes
}

// split cuts a line into r.fields.
func (r *Reader) split(line []byte, h *header) error {
	s := &r.scanner
	s.Reset(line, r.options.Limits, r.memory)
	r.fields, r.arena = r.fields[:0], r.arena[:0]
	skipBlanks := func() {
		for c := s.Peek(); c == ' ' || c == '\t' && h.delimiter != '\t'; c = s.Peek() {
			s.Pos++
		}
	}
	for more := true; more; more = s.Take(h.delimiter) {
		if len(r.fields) > len(r.columns.cells)+1<<16 {
			return refuse(line, "the row has far more fields than the table has columns")
		}
		var ok bool
		if r.fields, ok = format.Grow(r.memory, r.fields, 1); !ok {
			return r.memory.Err()
		}
		start := s.Pos
		if skipBlanks(); s.Peek() == '"' {
			text, closed := s.CSVQuoted()
			if skipBlanks(); closed && (s.AtEnd() || s.Peek() == h.delimiter) {
				if bytes.IndexByte(text, '"') >= 0 { // it lies in the scanner's buffer
					if r.arena, ok = format.Grow(r.memory, r.arena, max(len(line)-len(r.arena), 0)); !ok {
						return r.memory.Err()
					}
					r.arena = append(r.arena, text...)
					text = r.arena[len(r.arena)-len(text):]
				}
				r.fields = append(r.fields, field{text, true, line[start:s.Pos]})
				continue
			}
			if !h.escapes || bytes.ContainsAny(text, "\t\r\n") {
				return refuse(line[start:], "text follows a closing quote; a quote inside quotes must be doubled")
			}
			s.Pos = start
		}
		if !h.escapes {
			r.fields = append(r.fields, field{text: s.CSVBare(h.delimiter)})
			continue
		}
		text, _, _ := bytes.Cut(line[start:], []byte{'\t'})
		r.fields, s.Pos = append(r.fields, field{text: text}), start+len(text)
	}
	return nil
}

// encodeFields makes a stored row of r.fields.
func (r *Reader) encodeFields() error {
	h := r.header
	for i := min(len(r.fields), len(h.names)); i < max(len(r.fields), len(h.names)); i++ {
		if i < len(h.names) && h.names[i] != "" {
			return inColumn(h.names[i], refuse(r.scanner.In, "the row has %d fields, but %s has %d", len(r.fields), r.headerName(), len(h.names)))
		} else if i < len(r.fields) && len(bytes.TrimSpace(r.fields[i].text)) > 0 {
			return refuse(r.scanner.In, "the row has %d fields, but %s has %d; a value that holds %q needs quotes",
				len(r.fields), r.headerName(), len(h.names), h.delimiter)
		}
	}
	r.rows.BeginRow()
	r.allQuoted = r.quotesEverything()
	for i, f := range r.fields[:min(len(r.fields), len(h.names))] {
		var err error
		switch cell := h.cells[i]; {
		case cell >= 0 && r.rows.Has(cell):
			err = refuse(f.text, "another name in the header stands for the same column")
		case cell >= 0:
			err = r.encodeField(cell, f)
		case len(bytes.TrimSpace(f.text)) == 0:
		case h.names[i] != "":
			if cause := r.noCellFor(cell); cause != "" {
				err = refuse(f.text, "%s", cause)
			}
		case !r.options.SkipUnknown:
			err = refuse(f.text, "field %d has no name in %s; name it or set skip_unknown=1", i+1, r.headerName())
		}
		if err != nil {
			return inColumn(h.names[i], err)
		}
	}
	return r.rows.EndRow()
}

func (r *Reader) encodeField(cell int, f field) error {
	column := r.columns.cells[cell].Encoder
	e, nullable := withoutNullable(column)
	isFlexible := e.Kind == chtype.Variant || e.Kind == chtype.Dynamic
	isString := e.Kind == chtype.String || e.Kind == chtype.FixedString || isFlexible
	text := f.text
	if !isString || r.header.padded && !f.quoted {
		text = bytes.TrimSpace(text)
	}
	switch {
	case len(text) == 0 && (!isString || !f.quoted || r.allQuoted):
		return nil
	case string(text) == `\N` && !f.quoted, nullable && !isString && e.Kind != chtype.Enum && isNullWord(text):
		return r.null(cell, text)
	case r.header.escapes && !f.quoted && len(e.Elems) == 0 && !isFlexible && bytes.IndexByte(text, '\\') >= 0:
		text = r.unescape(text)
	case r.header.escapes && !f.quoted && isFlexible && shapeOf(text) == textShape:
		text = r.unescape(text)
	case r.header.escapes && f.quoted && isString && !r.header.quoted && !bytes.ContainsAny(text, "\t\r\n\",;"):
		text = f.raw // nothing in it called for quotes, so they are part of it
	}
	r.rows.BeginCell(cell)
	if nullable {
		r.rows.Out = append(r.rows.Out, 0)
	}
	err := r.fieldValue(e, text)
	r.rows.EndCell()
	return err
}

func (r *Reader) fieldValue(e *format.Encoder, text []byte) error {
	switch {
	case e.Kind == chtype.Variant || e.Kind == chtype.Dynamic:
		return r.flexibleField(e, text)
	case len(e.Elems) > 0:
		return r.encodeLiteral(e, text)
	}
	return r.scalar(e, text, true)
}

func withoutNullable(e *format.Encoder) (inner *format.Encoder, nullable bool) {
	if e.Kind == chtype.Nullable {
		return e.Elems[0], true
	}
	return e, false
}

// quotesEverything reports whether the line has quotes even around numbers, so that "" is no more
// than an empty cell.
func (r *Reader) quotesEverything() bool {
	number := false
	for i, f := range r.fields[:min(len(r.fields), len(r.header.cells))] {
		if !f.quoted {
			return false
		}
		if cell := r.header.cells[i]; cell >= 0 {
			e, _ := withoutNullable(r.columns.cells[cell].Encoder)
			number = number || slices.Contains([]chtype.Kind{chtype.Int, chtype.UInt, chtype.Float, chtype.Decimal, chtype.Bool}, e.Kind)
		}
	}
	return number
}

// null stores NULL. Where a column cannot hold it, a DEFAULT or an empty list may stand in, but not a zero.
func (r *Reader) null(cell int, written []byte) error {
	c := &r.columns.cells[cell]
	switch null, nullable := nullByte(c.Encoder); {
	case nullable:
		r.rows.BeginCell(cell)
		r.rows.Out = append(r.rows.Out, null)
		r.rows.EndCell()
	case c.Expression == "" && !slices.Contains([]chtype.Kind{chtype.Array, chtype.Map, chtype.JSON, chtype.Other}, c.Encoder.Kind):
		return refuse(written, "%s cannot hold null; leave the value out, or make the column Nullable or give it a DEFAULT", c.Type)
	}
	return nil
}

func isNullWord(text []byte) bool {
	switch string(text) {
	case "null", "NULL", "Null", "None", "NA", "N/A", "n/a", "#N/A":
		return true
	}
	return false
}

// Databases write TSV with backslash escapes, spreadsheets without. A field is taken as escaped if
// a database could have written it and it does not start like a Windows path.
var (
	escaped     = regexp.MustCompile(`^(?:[^\\]|\\[\\tnrbf0'])*$`)
	windowsPath = regexp.MustCompile(`^[A-Za-z]:\\[^\\]`)
)

func (r *Reader) unescape(text []byte) []byte {
	if !escaped.Match(text) || windowsPath.Match(text) {
		return text
	}
	r.scanner.Reset(text, r.options.Limits, r.memory)
	if plain, err := r.scanner.Unescape('\t', '\t'); err == nil {
		return plain
	}
	return text
}
