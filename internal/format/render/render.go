// Package render writes stored rows (see chtype.Layout) as JSON lines, for people to read and mend.
//
// ClickHouse reads the lines back to the same values as JSONEachRow, given
// date_time_input_format=best_effort: times are written in UTC with a Z, since a local time can
// stand for two instants. Like ClickHouse's own output, a line is not strict JSON where a string
// is not UTF-8 or a Map's key is a Bool or a composite. Values that only binary formats can carry
// (a NaN's payload, a number that is no member of its Enum, a date out of range) do not come back.
// The value of a Variant or a Dynamic is written without its type, which is inferred anew.
//
// A Renderer is immutable and may be shared between goroutines.
package render

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

const (
	// chunk is about how much is read and written at a time.
	chunk = 64 << 10
	// maxRow stops a damaged length from drawing an endless input into memory.
	maxRow = 1 << 30
)

// ErrDamaged means that the input is not whole rows of the Renderer's columns.
var ErrDamaged = errors.New("not stored rows of these columns")

// Renderer renders the rows of one layout.
type Renderer struct {
	cells []cell
}

type cell struct {
	key []byte // with its quotes and colon
	typ *chtype.Type
}

// New takes a table's columns, with or without those that a stored row does not hold.
func New(columns []chtype.Column) (*Renderer, error) {
	r := &Renderer{}
	for _, column := range chtype.Layout(columns) {
		typ, err := chtype.Parse(column.Type)
		if err != nil {
			// Rows hold no value of a type that cannot be parsed, only its marker.
			typ = &chtype.Type{Name: column.Type}
		}
		r.cells = append(r.cells, cell{append(AppendString(nil, []byte(column.Name)), ':'), typ})
	}
	if len(r.cells) == 0 {
		return nil, errors.New("no column to render")
	}
	return r, nil
}

// JSONLines writes one line for each row, leaving out cells marked "use the default". It holds
// about one row at a time. If the input is damaged or fails, the rows before that are written.
func (r *Renderer) JSONLines(dst io.Writer, storedRows io.Reader) error {
	var in, out []byte
	for rows := 0; ; {
		// Doubling keeps the measuring of a long row linear.
		var readErr error
		in, readErr = fill(slices.Grow(in, max(len(in), chunk)), storedRows)
		rest := in
		for size, ok := r.size(rest); ok; size, ok = r.size(rest) {
			out, rest = r.appendRow(out, rest[:size]), rest[size:]
			rows++
		}
		if len(out) > 0 {
			if _, err := dst.Write(out); err != nil {
				return err
			}
		}
		in, out = append(in[:0], rest...), out[:0]
		switch ended := readErr == io.EOF; { //nolint:errorlint // a wrapped EOF is input that was cut off
		case ended && len(in) > 0, len(in) > maxRow:
			return fmt.Errorf("row %d: %w", rows+1, ErrDamaged)
		case ended:
			return nil
		case readErr != nil:
			return fmt.Errorf("read row %d: %w", rows+1, readErr)
		}
	}
}

// fill reads into the spare capacity of b. Unlike io.ReadFull it keeps the reader's own error.
func fill(b []byte, src io.Reader) (_ []byte, err error) {
	for len(b) < cap(b) && err == nil {
		var n int
		n, err = src.Read(b[len(b):cap(b)])
		b = b[:len(b)+n]
	}
	return b, err
}

// size measures the row at the start of b, so that rendering it needs no checks.
func (r *Renderer) size(b []byte) (size int, ok bool) {
	for _, c := range r.cells {
		if size >= len(b) || b[size] > 1 {
			return 0, false
		}
		if size++; b[size-1] == 0 {
			n, ok := c.typ.Size(b[size:])
			if !ok {
				return 0, false
			}
			size += n
		}
	}
	return size, true
}

func (r *Renderer) appendRow(dst, row []byte) []byte {
	dst = append(dst, '{')
	first := len(dst)
	for _, c := range r.cells {
		marked := row[0] == 1
		if row = row[1:]; marked {
			continue
		}
		if len(dst) > first {
			dst = append(dst, ',')
		}
		dst, row = appendValue(append(dst, c.key...), c.typ, row)
	}
	return append(dst, '}', '\n')
}
