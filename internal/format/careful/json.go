package careful

import (
	"bytes"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

const jsonSpace = " \t\r\n"

// nextJSON finds the next object, or consumes what lies before it.
func (r *Reader) nextJSON(src []byte, final bool) (piece, error) {
	if len(src) == 0 {
		if final && r.inArray {
			return piece{}, &Error{Line: r.line, Cause: "the body ends before the array's closing ]: it was cut off"}
		}
		return piece{}, nil
	}
	switch c := src[0]; {
	case c == '{':
		return r.nextObject(src, final)
	case c == ' ' || c == '\n' || c == '\r' || c == '\t' || c == ',':
		return piece{size: len(src) - len(bytes.TrimLeft(src, jsonSpace+","))}, nil
	case c == ']' && r.inArray:
		r.inArray = false
		return piece{size: 1}, nil
	case c == '[' && !r.inArray && r.frame.state == between:
		rest := bytes.TrimLeft(src[max(r.frame.scanned, 1):], jsonSpace)
		if len(rest) == 0 && !final {
			r.frame.scanned = len(src)
			return piece{}, nil
		}
		if len(rest) == 0 || rest[0] == '{' || rest[0] == ']' {
			r.inArray = true
			return piece{size: 1}, nil
		}
		r.frame = frame{state: inField}
	}
	// Anything else is a line of other text, such as a log's stack trace.
	size := len(src)
	if n := bytes.IndexByte(src[r.frame.scanned:], '\n'); n >= 0 {
		size = r.frame.scanned + n + 1
	} else if r.frame.scanned = len(src); !final {
		return piece{}, nil
	}
	line := bytes.TrimRight(src[:size], "\r\n")
	if !r.inArray {
		return piece{size, line}, nil
	}
	if err := r.checkText(line); err != nil {
		return piece{}, err
	}
	return piece{}, &Error{Line: r.line, Cause: "expected an object or ] in the array, found " + shorten(line)}
}

// nextObject finds the end of the object at the start of src. So that one broken line does not take
// the following ones with it, a line break ends it too: in a string, or before another row's {.
func (r *Reader) nextObject(src []byte, final bool) (piece, error) {
	f := &r.frame
	for ; f.scanned < len(src); f.scanned++ {
		c := src[f.scanned]
		switch f.state {
		case inQuotes, afterEscape:
			switch {
			case c == '\n':
				return r.brokenObject(src[:f.scanned+1])
			case f.state == afterEscape:
				f.state = inQuotes
			case c == '"':
				f.state = between
			case c == '\\':
				f.state = afterEscape
			}
			continue
		case afterNewline:
			continuesList := f.last == '[' || f.last == ',' && f.prior == '}' && f.depth > 1
			if c == '{' && !r.inArray && !continuesList && (f.last != ':' || !spansLines(src)) {
				return r.brokenObject(src[:f.scanned])
			}
			f.state = between
		default:
		}
		switch c {
		case '\n':
			f.state = afterNewline
			continue
		case '"':
			f.state = inQuotes
		case '{', '[':
			f.depth++
		case '}', ']':
			if f.depth--; f.depth == 0 {
				return piece{f.scanned + 1, src[:f.scanned+1]}, nil
			}
		case ',', ':':
		default:
			continue
		}
		f.prior, f.last = f.last, c
	}
	switch {
	case !final:
		return piece{}, nil
	case f.state == afterNewline && !r.inArray && !spansLines(src):
		return r.brokenObject(src)
	}
	if err := r.checkText(src[:min(len(src), 2)]); err != nil && src[1] == 0 {
		return piece{}, err
	}
	if f.state == inQuotes || f.state == afterEscape {
		return piece{}, &Error{Line: r.line, Cause: "the body ends inside quotes: it was cut off"}
	}
	return piece{}, &Error{Line: r.line, Cause: "the body ends inside an object: it was cut off"}
}

// spansLines reports whether an object is laid out over lines, with its { alone on the first.
func spansLines(object []byte) bool {
	return len(object) > 1 && (object[1] == '\n' || object[1] == '\r')
}

func (r *Reader) brokenObject(text []byte) (piece, error) {
	row := bytes.TrimRight(text, "\r\n")
	if r.inArray || spansLines(text) {
		if err := r.checkText(row); err != nil {
			return piece{}, err
		}
		// No later line can be told to start a row.
		return piece{}, &Error{Line: r.line + r.countLines(row), Cause: "a string or an object is not closed at the end of the line"}
	}
	return piece{len(text), row}, nil
}

// encodeObject makes a stored row of a JSON object.
func (r *Reader) encodeObject(row []byte) error {
	s := &r.scanner
	s.Reset(row, r.options.Limits, r.memory)
	if !s.Take('{') {
		return refuse(row, "expected a JSON object; other formats need a Content-Type or ?format=")
	}
	r.rows.BeginRow()
	r.objects++
	known, skipped, next := 0, 0, 0
	for first := true; ; first = false {
		if more, err := r.nextMember('}', first); err != nil {
			return err
		} else if !more {
			break
		}
		start := s.Pos
		key, err := s.JSONKey()
		if err != nil {
			return err
		}
		cell := next // keys mostly come in the table's order
		if next >= len(r.columns.cells) || r.columns.cells[next].Name != string(key) {
			cell = r.columns.find(key)
		}
		if cell < 0 {
			name := shorten(key)
			start, skipped = s.Pos, skipped+1
			err = s.SkipJSON(0)
			if cause := r.noCellFor(cell); cause != "" && err == nil {
				err = refuse(row[start:s.Pos], "%s", cause)
			}
			if err != nil {
				return inColumn(name, err)
			}
			continue
		}
		if r.keyed[cell] == r.objects {
			err = refuse(row[start:], "the object gives the column twice")
		} else {
			err = r.encodeMember(cell)
		}
		if err != nil {
			return inColumn(r.columns.cells[cell].Name, err)
		}
		r.keyed[cell], known, next = r.objects, known+1, cell+1
	}
	if known == 0 && skipped > 0 {
		return refuse(row, "none of the object's fields is a column of the table (%s)", r.columns.list())
	}
	return r.rows.EndRow()
}

func (r *Reader) encodeMember(cell int) error {
	s, column := &r.scanner, &r.columns.cells[cell]
	e, nullable := withoutNullable(column.Encoder)
	switch c := s.Peek(); {
	case c == 'n' && s.TakeText("null"):
		return r.null(cell, s.In[s.Pos-len("null"):s.Pos])
	case c == '"' && e.Kind != chtype.String && e.Kind != chtype.FixedString && e.Kind != chtype.Enum &&
		e.Kind != chtype.Variant && e.Kind != chtype.Dynamic && (nullable || column.Expression != "") && s.TakeText(`""`):
		return nil
	}
	r.rows.BeginCell(cell)
	err := r.value(column.Encoder, false)
	r.rows.EndCell()
	return err
}
