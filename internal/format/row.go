package format

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// The byte before each cell of a stored row.
const (
	valueFollows = 0
	useDefault   = 1
)

// RowWriter assembles stored rows from cells that come in any order, or not at all:
//
//	BeginRow; { BeginCell; append a value to Out, or call Default; EndCell }; EndRow
//
// Cells that come in the table's order are written in place. To give up a row, cut Out back.
type RowWriter struct {
	Out []byte

	cells        []Cell
	nested       [][]int
	now          time.Time
	inStatement  []bool // by cell; nil means all
	zeroOmitted  bool   // the statement's columns take their type's zero instead of their DEFAULT
	absentIsNull bool   // the statement's columns, if a row lacks them, are as after Default

	row      uint64 // numbers the rows, so that given needs no clearing
	given    []givenCell
	rowStart int
	current  int // the open cell, or unknownCell
	next     int // the first cell not yet in Out; past the last once the order is broken
	spare    []byte
	objects  objectChecker
}

type span struct{ start, end int }

type givenCell struct {
	row uint64
	span
}

// Reset prepares to append rows of s to dst. now fills omitted columns that default to the time.
func (w *RowWriter) Reset(s *Schema, dst []byte, now time.Time) {
	w.Out, w.cells, w.nested, w.now = dst, s.cells, s.nested, now
	w.given = slices.Grow(w.given[:0], len(s.cells))[:len(s.cells)]
}

// BeginRow starts a row at the end of Out.
func (w *RowWriter) BeginRow() {
	w.row++
	w.rowStart, w.next = len(w.Out), 0
}

// Has reports whether the row already has the cell.
func (w *RowWriter) Has(cell int) bool { return w.given[cell].row == w.row }

// BeginCell opens a cell that the row does not have yet.
func (w *RowWriter) BeginCell(cell int) {
	if cell != w.next {
		w.skipTo(cell)
	}
	w.next++
	w.current = cell
	w.given[cell] = givenCell{w.row, span{start: len(w.Out)}}
	w.Out = append(w.Out, valueFollows)
}

// skipTo fills in the cells before one that comes early, or notes that it comes late.
func (w *RowWriter) skipTo(cell int) {
	if cell < w.next {
		w.next = len(w.cells) + 1
		return
	}
	for ; w.next < cell; w.next++ {
		w.Out = w.appendOmitted(w.Out, w.next)
	}
}

// Default makes the open cell stand for its column's default, as NULL does in a column that is not
// Nullable. Unlike omitting the cell, this gives an Enum with no DEFAULT the number 0.
func (w *RowWriter) Default() {
	w.Out = w.appendDefault(w.Out[:w.given[w.current].start], w.current)
}

// EndCell closes the open cell.
func (w *RowWriter) EndCell() {
	w.given[w.current].end = len(w.Out)
	w.current = unknownCell
}

// EndRow fills in the omitted cells and puts all in order. It fails as Plan.Transcode does if
// the arrays of a Nested structure differ in size.
func (w *RowWriter) EndRow() error {
	for _, structure := range w.nested {
		if err := w.matchArrays(structure); err != nil {
			return err
		}
	}
	if w.next <= len(w.cells) {
		for ; w.next < len(w.cells); w.next++ {
			w.Out = w.appendOmitted(w.Out, w.next)
		}
		return nil
	}
	row := w.spare[:0]
	for cell, given := range w.given {
		if given.row == w.row {
			row = append(row, w.Out[given.start:given.end]...)
		} else {
			row = w.appendOmitted(row, cell)
		}
	}
	w.Out, w.spare = append(w.Out[:w.rowStart], row...), row
	return nil
}

// appendOmitted appends the cell, marker included, of a column that a row does not mention.
func (w *RowWriter) appendOmitted(dst []byte, cell int) []byte {
	if c := &w.cells[cell]; c.Encoder.blanks != 0 {
		// The marker would give all zeros.
		listed := w.inStatement == nil || w.inStatement[cell]
		switch {
		case !listed && c.Expression == "":
			return c.Encoder.appendBlank(append(dst, valueFollows), lowestMember|lowestDay)
		case listed && !w.absentIsNull && (c.Expression == "" || w.zeroOmitted):
			return c.Encoder.AppendEmpty(append(dst, valueFollows))
		}
	}
	return w.appendDefault(dst, cell)
}

func (w *RowWriter) appendDefault(dst []byte, cell int) []byte {
	c := &w.cells[cell]
	switch {
	case w.zeroOmitted && w.inStatement[cell] && c.Expression != "":
		return c.Encoder.appendZero(append(dst, valueFollows))
	case c.clock != nil:
		return c.clock.append(append(dst, valueFollows), w.now)
	}
	return append(dst, useDefault)
}

// matchArrays checks the sizes of one Nested structure's arrays. Those that the statement leaves
// out get as many zero elements as the others have, which the server would not do for a marker.
func (w *RowWriter) matchArrays(structure []int) error {
	size, first := uint64(0), unknownCell
	computed := false
	for _, cell := range structure {
		c, n := &w.cells[cell], uint64(0)
		switch {
		case c.DefaultKind == chtype.Ephemeral:
			continue
		case w.Has(cell) && w.Out[w.given[cell].start] == valueFollows:
			n, _ = binary.Uvarint(w.Out[w.given[cell].start+1:])
		case c.Expression != "":
			computed = true
			continue
		case w.inStatement != nil && !w.inStatement[cell]:
			continue
		}
		if first == unknownCell {
			size, first = n, cell
		} else if n != size {
			return unequalArrays.about(c.Name, fmt.Sprintf("the array has %d elements, but %q of the same Nested has %d",
				n, w.cells[first].Name, size))
		}
	}
	if computed && first != unknownCell && w.inStatement != nil {
		return unsure("the size of a Nested array that its DEFAULT computes")
	}
	for _, cell := range structure {
		c := &w.cells[cell]
		if size == 0 || w.inStatement == nil || w.inStatement[cell] || c.Expression != "" {
			continue
		}
		if !c.Encoder.known || size*uint64(c.Encoder.Elems[0].zeroSize) > mostPooled {
			return unsure("the elements of a Nested array that the statement leaves out")
		}
		w.BeginCell(cell)
		w.Out = binary.AppendUvarint(w.Out, size)
		for range size {
			w.Out = c.Encoder.Elems[0].appendBlank(w.Out, lowestMember|lowestDay)
		}
		w.EndCell()
	}
	return nil
}

// BeginList reserves room for the size of an Array or a Map, and returns its place for EndList.
func (w *RowWriter) BeginList() int {
	w.Out = append(w.Out, 0)
	return len(w.Out) - 1
}

// EndList records that the list begun at place has n elements.
func (w *RowWriter) EndList(place, n int) {
	if n < 0x80 {
		w.Out[place] = byte(n)
		return
	}
	var size [binary.MaxVarintLen64]byte
	w.Out = slices.Replace(w.Out, place, place+1, binary.AppendUvarint(size[:0], uint64(n))...)
}
