package insert

import (
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

var errHalfRow = errors.New("the stored rows end inside a row")

// cellUse says what a column's cells hold across a piece.
type cellUse struct{ marked, valued bool }

// survey finds which columns have values and which have default markers.
func survey(layout []chtype.Column, data func(io.Writer) error) ([]cellUse, error) {
	cells := make([]cellUse, len(layout))
	return cells, newRowWalker(layout, func(_, markers []byte) error {
		for i, marker := range markers {
			cells[i].marked = cells[i].marked || marker == 1
			cells[i].valued = cells[i].valued || marker == 0
		}
		return nil
	}).walk(data)
}

// withFlags appends to each row one UInt8 cell for each flagged column: 1 if its cell is marked. If
// one of them asks for the time, a DateTime64(9) with that of the row's batch follows.
func withFlags(layout []chtype.Column, flagged []int, rows storedRows) func(io.Writer) error {
	timed := asksForTime(layout, flagged)
	return func(dst io.Writer) error {
		var out, timeCell []byte
		w := newRowWalker(layout, func(row, markers []byte) error {
			out = append(out[:0], row...)
			for _, i := range flagged {
				out = append(out, 0, markers[i])
			}
			out = append(out, timeCell...)
			_, err := dst.Write(out)
			return err
		})
		return rows.each(func(accepted time.Time, write func(io.Writer) error) error {
			if timed {
				timeCell = binary.LittleEndian.AppendUint64(append(timeCell[:0], 0), uint64(accepted.UnixNano()))
			}
			return w.walk(write)
		})
	}
}

// newRowWalker returns a walker that visits each stored row with its cells' markers.
func newRowWalker(layout []chtype.Column, visit func(row, markers []byte) error) *rowWalker {
	w := &rowWalker{visit: visit, markers: make([]byte, len(layout))}
	for _, column := range layout {
		t, err := chtype.Parse(column.Type)
		if err != nil {
			// Such a column never gets a value, only a marker.
			t = &chtype.Type{}
		}
		w.types = append(w.types, t)
	}
	return w
}

// walk visits all the rows that data writes.
func (w *rowWalker) walk(data func(io.Writer) error) error {
	if err := data(w); err != nil {
		return err
	}
	if err := w.drain(); err != nil || len(w.pending) == 0 {
		return err
	}
	return errHalfRow
}

type rowWalker struct {
	types   []*chtype.Type
	visit   func(row, markers []byte) error
	markers []byte
	pending []byte
	// retryAt doubles while one row stays incomplete, which keeps a huge row linear.
	retryAt int
}

func (w *rowWalker) Write(p []byte) (int, error) {
	w.pending = append(w.pending, p...)
	if len(w.pending) < w.retryAt {
		return len(p), nil
	}
	return len(p), w.drain()
}

func (w *rowWalker) drain() error {
	rest := w.pending
	for n := w.rowLength(rest); n > 0; n = w.rowLength(rest) {
		if err := w.visit(rest[:n], w.markers); err != nil {
			return err
		}
		rest = rest[n:]
	}
	w.pending = append(w.pending[:0], rest...)
	w.retryAt = 2 * len(rest)
	return nil
}

// rowLength returns 0 unless b starts with a whole row.
func (w *rowWalker) rowLength(b []byte) int {
	at := 0
	for i, t := range w.types {
		if at == len(b) {
			return 0
		}
		w.markers[i] = b[at]
		at++
		if w.markers[i] == 0 {
			n, ok := t.Size(b[at:])
			if !ok {
				return 0
			}
			at += n
		}
	}
	return at
}
