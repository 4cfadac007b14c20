package format

import (
	"errors"
	"fmt"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

const (
	// mostNativeBlock is the largest block that is turned into rows, which needs all of it in memory.
	mostNativeBlock = 32 << 20
	// mostNativeOutput stops a small dictionary of long values from growing without end.
	mostNativeOutput = 1 << 30
)

// nativeReader reads the Native format, a run of blocks:
//
//	| columns | rows | name | type | values | name | type | values | ...
//
// It passes over a block twice: scan finds and checks every column's values, then emit walks them
// side by side. Past either limit above the server reads the data.
type nativeReader struct {
	fields  []nativeField   // of this block, and kept so that the next one need not parse its types
	byCell  []*nativeColumn // nil where the block lacks the column
	rows    uint64
	written int
}

type nativeField struct {
	name, typ string
	cell      int
	column    *nativeColumn
}

func readNative(d *decoder) error {
	d.absentIsNull = true
	r := nativeReader{byCell: make([]*nativeColumn, len(d.cells))}
	for d.partial || !d.AtEnd() {
		start, result := d.Pos, d.result
		d.inHeader = true
		err := r.scan(d)
		switch {
		case d.memory.err != nil:
			return d.memory.err
		case err == nil:
			d.inHeader = false
			err = r.emit(d)
		case !errors.Is(err, errShort):
		case len(d.In)-start >= mostNativeBlock:
			err = unsure(ReasonSize, fmt.Sprintf("a Native block of more than %d bytes", mostNativeBlock))
		default:
			d.Pos, d.result = start, result
			err = d.more(mostNativeBlock)
		}
		if err != nil {
			return d.locate(err)
		}
	}
	return nil
}

func (r *nativeReader) scan(d *decoder) error {
	d.current = unknownCell
	count, err := d.binaryNumber()
	if err == nil {
		r.rows, err = d.binaryNumber()
	}
	switch {
	case err != nil:
		return err
	case count == 0 && r.rows == 0 && d.AtEnd() && d.partial:
		return errShort
	case count == 0 && r.rows == 0 && d.AtEnd():
		return nil
	case count == 0 || count > mostBinaryColumns:
		return unsure(ReasonSize, "a Native block with no columns or very many")
	}
	clear(r.byCell)
	d.typeBytes = 0
	for i := range int(count) {
		if err := r.scanField(d, i); err != nil {
			return err
		}
	}
	r.fields = r.fields[:count]
	return nil
}

func (r *nativeReader) scanField(d *decoder, i int) error {
	d.current = unknownCell
	name, err := d.binaryString()
	if err != nil {
		return err
	}
	typ, err := d.binaryString()
	if err != nil {
		return err
	}
	d.typeBytes += len(name)
	if i == len(r.fields) || r.fields[i].name != string(name) || r.fields[i].typ != string(typ) {
		r.fields = append(r.fields[:i], newNativeField(d, name, d.sentType(typ)))
	} else {
		d.typeBytes += typeCost(typ)
	}
	switch f := &r.fields[i]; {
	case f.column == nil || d.typeBytes > mostTypeBytes:
		return unsure(ReasonType, "column "+excerpt(name)+" sent as "+excerpt(typ))
	case f.cell == unknownCell:
		err = d.skipName(name, f.cell)
	case r.byCell[f.cell] != nil:
		err = unsure(ReasonColumns, "a Native block that has a column twice")
	default:
		d.current, r.byCell[f.cell] = f.cell, f.column
	}
	if err != nil || r.rows == 0 {
		return err
	}
	if err := r.fields[i].column.readPrefix(d, 0); err != nil {
		return err
	}
	if err := r.fields[i].column.encodeTypes(d); err != nil {
		return err
	}
	return r.fields[i].column.scan(d, r.rows)
}

// newNativeField leaves the column nil if its values need a cast. Names match in exact case only.
func newNativeField(d *decoder, name []byte, sent *chtype.Type) nativeField {
	if sent == nil {
		return nativeField{}
	}
	f := nativeField{name: string(name), typ: sent.Name, cell: unknownCell, column: newNativeColumn(sent)}
	cell, known := d.exact[f.name]
	if !known || f.column == nil {
		return f
	}
	f.cell = cell
	c := &d.cells[cell]
	cast := nativeCast{exact: sent.Name == c.Type, dropsNull: d.nullAsDefault}
	if !cast.exact && !d.convertTypes || !f.column.bind(c.Encoder, cast) {
		f.column = nil
	}
	return f
}

func (r *nativeReader) emit(d *decoder) error {
	for range r.rows {
		start := len(d.Out)
		d.BeginRow()
		for cell, column := range r.byCell {
			if column == nil {
				continue
			}
			d.BeginCell(cell)
			if err := column.emit(d); err != nil {
				return err
			}
			d.EndCell()
		}
		if err := d.finishRow(); err != nil {
			return err
		}
		if r.written += len(d.Out) - start; r.written > mostNativeOutput {
			return unsure(ReasonSize, fmt.Sprintf("Native blocks that make more than %d bytes of rows", mostNativeOutput))
		}
		if err := d.spill(); err != nil {
			return err
		}
	}
	return nil
}
