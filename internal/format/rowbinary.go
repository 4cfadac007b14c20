package format

import (
	"encoding/binary"
	"fmt"
	"regexp"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

const (
	// mostBinarySize is the server's limit on a RowBinary string's bytes and an array's elements.
	mostBinarySize = 1 << 30
	// mostBinaryColumns and mostTypeBytes bound what a header or a Native block makes us build.
	// Past them the server reads the data.
	mostBinaryColumns = 1 << 15
	mostTypeBytes     = 32 << 20
)

// skipsUnsurely matches the types whose values can be malformed in ways that Size does not see.
var skipsUnsurely = regexp.MustCompile(`JSON|Dynamic|QBit`)

// rowBinaryReader reads the RowBinary formats. Each value is walked, not just copied, since one
// wrong length would shift the rows of every later request in the same INSERT.
type rowBinaryReader struct {
	order   []int          // each field's cell, or unknownCell
	skipped []*chtype.Type // by field: the type of an unknown one, if the header gives it
	held    int
}

func readRowBinary(d *decoder) error {
	r := rowBinaryReader{order: d.order}
	d.absentIsNull = true
	if d.syntax.names {
		if err := d.header(r.header); err != nil {
			return err
		}
	}
	return d.each(r.row)
}

func (r *rowBinaryReader) header(d *decoder) error {
	count, err := d.binaryNumber()
	if err != nil {
		return err
	}
	if count == 0 || count > mostBinaryColumns || !d.useNames {
		return unsure(ReasonColumns, "a header that is empty, huge or to be ignored")
	}
	given := make([]bool, len(d.cells))
	if !d.memory.Hold(&r.held, int(count)*16) {
		return d.memory.err
	}
	r.order = make([]int, 0, count)
	for range count {
		name, err := d.binaryString()
		if err != nil {
			return err
		}
		cell := d.find(name)
		switch {
		case cell < 0:
			err = d.skipName(name, cell)
		case given[cell]:
			err = duplicateField.about(string(name), "the header names the column twice")
		default:
			given[cell] = true
		}
		if err != nil {
			return err
		}
		r.order = append(r.order, cell)
	}
	if !d.syntax.types {
		return nil
	}
	return r.headerTypes(d)
}

func (r *rowBinaryReader) headerTypes(d *decoder) error {
	r.skipped = make([]*chtype.Type, len(r.order))
	d.typeBytes = 0
	for field, cell := range r.order {
		name, err := d.binaryString()
		switch {
		case err != nil:
			return err
		case cell >= 0 && string(name) == d.cells[cell].Type:
		case !d.useTypes:
			return unsure(ReasonSetting, "a type in a header that is to be ignored")
		case cell >= 0:
			d.current = cell
			return typeOf(d.cells[cell]).because("the header gives " + excerpt(name))
		default:
			if r.skipped[field] = d.sentType(name); r.skipped[field] == nil || skipsUnsurely.Match(name) {
				return unsure(ReasonType, "an unknown column of type "+excerpt(name))
			}
		}
	}
	return nil
}

func (r *rowBinaryReader) row(d *decoder) error {
	if d.AtEnd() {
		d.done = true
		return nil
	}
	d.BeginRow()
	for field, cell := range r.order {
		var err error
		if cell < 0 {
			err = r.skip(d, field)
		} else {
			err = d.rowBinaryCell(cell)
		}
		if err != nil {
			return err
		}
	}
	return d.finishRow()
}

func (r *rowBinaryReader) skip(d *decoder, field int) error {
	if r.skipped == nil {
		return cannotSkip.because("the header names an unknown column, which cannot be skipped without its type")
	}
	if d.syntax.defaults {
		if marked, err := d.binaryFlag(); marked || err != nil {
			return err
		}
	}
	n, ok := r.skipped[field].Size(d.In[d.Pos:])
	switch {
	case ok:
		d.Pos += n
		return nil
	case d.partial:
		return errShort
	}
	return unsure(ReasonColumns, "the value of an unknown column")
}

func (d *decoder) rowBinaryCell(cell int) (err error) {
	d.BeginCell(cell)
	marked := false
	if d.syntax.defaults {
		if marked, err = d.binaryFlag(); err != nil {
			return err
		}
	}
	if marked {
		d.Default()
	} else if err := d.rowBinaryValue(d.cells[cell].Encoder); err != nil {
		return err
	}
	d.EndCell()
	return nil
}

func (d *decoder) rowBinaryValue(e *Encoder) error {
	if e.Width > 0 {
		return d.copyBinary(uint64(e.Width))
	}
	switch e.Kind {
	case chtype.String:
		size, err := d.copySize(stringTooLarge)
		if err != nil {
			return err
		}
		return d.copyBinary(size)
	case chtype.Nullable:
		null, err := d.binaryFlag()
		if null || err != nil {
			d.Out = append(d.Out, 1)
			return err
		}
		d.Out = append(d.Out, 0)
		return d.rowBinaryValue(e.Elems[0])
	case chtype.Array, chtype.Map:
		count, err := d.copySize(arrayTooLarge)
		if err != nil {
			return err
		}
		if width := e.Elems[0].Width; width > 0 && e.Kind == chtype.Array {
			return d.copyBinary(count * uint64(width))
		}
		return d.rowBinaryValues(e.Elems, count)
	case chtype.Tuple:
		return d.rowBinaryValues(e.Elems, 1)
	case chtype.QBit:
		count, err := d.copySize(arrayTooLarge)
		if err != nil {
			return err
		}
		if count != uint64(e.Length) {
			return unsure(ReasonValue, "a vector of another length than "+e.Name+" has")
		}
		return d.copyBinary(count * uint64(e.Elems[0].Width))
	case chtype.Variant:
		return d.binaryVariant(e)
	case chtype.Dynamic:
		return d.binaryDynamic()
	case chtype.JSON:
		if !d.jsonAsString {
			return d.objectFromBinary(e)
		}
		text, err := d.binaryString()
		if err != nil {
			return err
		}
		return d.binaryObject(e, text)
	default:
		return e.unsure()
	}
}

// rowBinaryValues reads count rounds of elements. Each takes a byte or fails, so a false count
// costs no more than the bytes present.
func (d *decoder) rowBinaryValues(elems []*Encoder, count uint64) error {
	for range count {
		for _, e := range elems {
			if err := d.rowBinaryValue(e); err != nil {
				return err
			}
			if !d.Room(0) {
				return d.memory.err
			}
		}
	}
	return nil
}

// copySize copies the size of a string or a list in its shortest form.
func (d *decoder) copySize(tooLarge exception) (uint64, error) {
	size, err := d.binaryNumber()
	if err == nil && size > mostBinarySize {
		err = tooLarge.because(fmt.Sprintf("a size of %d, where ClickHouse takes up to %d", size, mostBinarySize))
	}
	d.Out = binary.AppendUvarint(d.Out, size)
	return size, err
}

func (d *decoder) copyBinary(n uint64) error {
	rest := d.In[d.Pos:]
	if n > uint64(len(rest)) {
		return d.binaryShort(cannotReadAll)
	}
	if !d.Room(int(n)) {
		return d.memory.err
	}
	d.Out, d.Pos = append(d.Out, rest[:n]...), d.Pos+int(n)
	return nil
}
