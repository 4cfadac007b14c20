package format

import (
	"encoding/binary"
	"fmt"
	"slices"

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
// A value longer than a number needs a call of Room first, and so does each element of a list.
type RowWriter struct {
	Out []byte

	cells           []Cell
	nested          [][]int
	request         Request
	account         *Memory
	rowBytes, depth int    // the limits
	spareRoom       int    // see Schema.slack
	outHeld         int    // the largest Out so far, since a caller may bring a new one to each Reset
	inStatement     []bool // by cell; nil means all
	zeroOmitted     bool   // the statement's columns take their type's zero instead of their DEFAULT
	absentIsNull    bool   // the statement's columns, if a row lacks them, are as after Default
	defersIdentity  bool   // a row is Unsure if the server would compute a DEFAULT from its user or query id

	row      uint64 // numbers the rows, so that given needs no clearing
	given    []givenCell
	rowStart int
	current  int    // the open cell, or unknownCell
	next     int    // the first cell not yet in Out; past the last once the order is broken
	spare    []byte // for putting a row or a tuple in order
	spans    []span // a stack of the elements of named tuples
	objects  objectChecker
	held     heldTypes
}

type span struct{ start, end int }

type givenCell struct {
	row uint64
	span
}

// Reset prepares to append rows of s to dst, for a request whose Reserve m stands for.
func (w *RowWriter) Reset(s *Schema, dst []byte, r Request, limits Limits, m *Memory) {
	w.Out, w.cells, w.nested, w.request = dst, s.cells, s.nested, r
	w.account, w.rowBytes, w.depth, w.spareRoom = m, limits.RowBytes, limits.Depth, s.slack()
	if w.objects.objectRules = s.rules; w.held.zone != s.zoneName {
		w.held = heldTypes{zone: s.zoneName, counted: w.held.counted}
	}
	w.given = slices.Grow(w.given[:0], len(s.cells))[:len(s.cells)]
}

// BeginRow starts a row at the end of Out.
func (w *RowWriter) BeginRow() {
	w.row++
	w.rowStart, w.next, w.spans = len(w.Out), 0, w.spans[:0]
	w.Room(0)
}

// Room reports whether n more bytes may be appended to Out. If not, the Memory has the error.
func (w *RowWriter) Room(n int) bool {
	return n+w.spareRoom <= cap(w.Out)-len(w.Out) || w.grow(n)
}

func (w *RowWriter) grow(n int) bool {
	if !w.fits(n) {
		return false
	}
	size := min(max(len(w.Out)+n+w.spareRoom, cap(w.Out)+cap(w.Out)/2), w.rowStart+w.rowBytes+w.spareRoom)
	if !w.account.Hold(&w.outHeld, size) {
		return false
	}
	w.Out = append(make([]byte, 0, size), w.Out...)
	return true
}

func (w *RowWriter) fits(n int) bool {
	if len(w.Out)-w.rowStart+n > w.rowBytes && w.account.err == nil {
		w.account.err = fmt.Errorf("%w: a row would be stored as more than %d bytes", ErrLimit, w.rowBytes)
	}
	return w.account.err == nil
}

// Put appends the value that a whole text stands for, as Encoder.Append does.
func (w *RowWriter) Put(e *Encoder, text []byte) (outcome Outcome) {
	if !w.Room(e.sizeOf(text)) {
		return Unsure
	}
	w.Out, outcome = e.Append(w.Out, text)
	return outcome
}

func (w *RowWriter) putBlank(e *Encoder, b blank) {
	if e.hasEnumPath && b != lowestMember && w.account.err == nil {
		w.account.err = unsure(ReasonType, "the zero value of "+e.Name) // no text gives the Enum its 0
	}
	if w.Room(e.zeroSize) {
		w.Out = e.appendBlank(w.Out, b)
	}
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
		w.putOmitted(w.next)
	}
}

// Default makes the open cell stand for its column's default, as NULL does in a column that is not
// Nullable. Unlike omitting the cell, this gives an Enum with no DEFAULT the number 0.
func (w *RowWriter) Default() {
	w.Out = w.Out[:w.given[w.current].start]
	w.putDefault(w.current)
}

// EndCell closes the open cell.
func (w *RowWriter) EndCell() {
	w.given[w.current].end = len(w.Out)
	w.current = unknownCell
}

// EndRow fills in the omitted cells and puts all in order. It fails as Plan.Transcode does if the
// row is too long or the arrays of a Nested structure differ in size.
func (w *RowWriter) EndRow() error {
	for _, structure := range w.nested {
		if err := w.matchArrays(structure); err != nil {
			return err
		}
	}
	for ; w.next < len(w.cells); w.next++ {
		w.putOmitted(w.next)
	}
	if w.next > len(w.cells) && w.setAside(w.rowStart) {
		for cell, given := range w.given {
			if given.row == w.row {
				w.putBack(given.span, w.rowStart)
			} else {
				w.putOmitted(cell)
			}
		}
	}
	if len(w.Out)-w.rowStart > w.rowBytes {
		w.fits(0)
	}
	return w.account.err
}

// setAside moves Out from start on to spare, from where putBack takes it in another order.
func (w *RowWriter) setAside(start int) (ok bool) {
	if w.spare, ok = Grow(w.account, w.spare[:0], len(w.Out)-start); ok {
		w.spare, w.Out = append(w.spare, w.Out[start:]...), w.Out[:start]
	}
	return ok
}

func (w *RowWriter) putBack(s span, start int) {
	if w.Room(s.end - s.start) {
		w.Out = append(w.Out, w.spare[s.start-start:s.end-start]...)
	}
}

// putOmitted appends the cell, marker included, of a column that a row does not mention.
func (w *RowWriter) putOmitted(cell int) {
	if c := &w.cells[cell]; c.Encoder.blanks != 0 {
		// The marker would give all zeros.
		listed := w.inStatement == nil || w.inStatement[cell]
		switch {
		case !listed && c.Expression == "" && c.Encoder.Kind != chtype.JSON:
			w.putBlankCell(c, lowestMember|lowestDay)
			return
		case listed && !w.absentIsNull && (c.Expression == "" || w.zeroOmitted):
			w.putBlankCell(c, lowestMember)
			return
		}
	}
	w.putDefault(cell)
}

func (w *RowWriter) putBlankCell(c *Cell, b blank) {
	w.Out = append(w.Out, valueFollows)
	w.putBlank(c.Encoder, b)
}

func (w *RowWriter) putDefault(cell int) {
	switch c := &w.cells[cell]; {
	case w.zeroOmitted && w.inStatement[cell] && c.Expression != "":
		w.putBlankCell(c, 0)
	case c.fromRequest != nil && w.putRequestValue(c):
	default:
		if c.asksIdentity && w.defersIdentity && w.account.err == nil {
			// Only a verbatim batch keeps them.
			w.account.err = unsure(ReasonExpression, "the DEFAULT of "+c.Name+", which asks for the request's user or query id")
		}
		w.Out = append(w.Out, useDefault)
	}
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
		return unsure(ReasonColumns, "the size of a Nested array that its DEFAULT computes")
	}
	for _, cell := range structure {
		c := &w.cells[cell]
		if size == 0 || w.inStatement == nil || w.inStatement[cell] || c.Expression != "" {
			continue
		}
		if !c.Encoder.known || size*uint64(c.Encoder.Elems[0].zeroSize) > 1<<20 {
			return unsure(ReasonColumns, "the elements of a Nested array that the statement leaves out")
		}
		w.BeginCell(cell)
		w.Out = binary.AppendUvarint(w.Out, size)
		for range size {
			w.putBlank(c.Encoder.Elems[0], lowestMember|lowestDay)
		}
		w.EndCell()
	}
	return nil
}

// Mark is a place in the open cell.
type Mark struct{ out, spans int }

// Mark returns the present place, for Undo.
func (w *RowWriter) Mark() Mark { return Mark{len(w.Out), len(w.spans)} }

// Undo takes back all that was appended since m, finished or not.
func (w *RowWriter) Undo(m Mark) { w.Out, w.spans = w.Out[:m.out], w.spans[:m.spans] }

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

// Tuple is a named tuple whose elements are being appended in any order:
//
//	BeginTuple; { append a value to Out; EndElement }; EndTuple
type Tuple struct{ start, firstSpan int }

// BeginTuple starts a value of the named tuple e.
func (w *RowWriter) BeginTuple(e *Encoder) Tuple {
	t := Tuple{len(w.Out), len(w.spans)}
	w.spans = append(w.spans, make([]span, len(e.Elems))...)
	return t
}

// HasElement reports whether t already has its element i.
func (w *RowWriter) HasElement(t Tuple, i int) bool { return w.spans[t.firstSpan+i].end > 0 }

// EndElement records that Out, from start on, is t's element i.
func (w *RowWriter) EndElement(t Tuple, i, start int) {
	w.spans[t.firstSpan+i] = span{start, len(w.Out)}
}

// EndTuple puts t's elements in order. A missing one, whose type must be Known, is zero, empty,
// NULL or an Enum's lowest member.
func (w *RowWriter) EndTuple(e *Encoder, t Tuple) { w.endTuple(e, t, lowestMember) }

func (w *RowWriter) endTuple(e *Encoder, t Tuple, missing blank) {
	if w.setAside(t.start) {
		for i, elem := range e.Elems {
			if w.HasElement(t, i) {
				w.putBack(w.spans[t.firstSpan+i], t.start)
			} else {
				w.putBlank(elem, missing)
			}
		}
	}
	w.spans = w.spans[:t.firstSpan]
}
