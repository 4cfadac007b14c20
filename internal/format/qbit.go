package format

import (
	"encoding/binary"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// vector reads a QBit, which every text format spells alike: bare numbers in brackets.
func (d *decoder) vector(e *Encoder) error {
	elem := e.Elems[0]
	if !d.Room(e.Length * elem.Width) {
		return d.memory.err
	}
	d.Out = binary.AppendUvarint(d.Out, uint64(e.Length))
	if !d.Take('[') {
		return d.expected("'['")
	}
	for i := range e.Length {
		if i > 0 {
			if err := d.expect(','); err != nil {
				return err
			}
		}
		d.SkipSpace()
		word := d.Word()
		if _, outcome := SplitNumber(word); outcome != Exact || word[0] == '+' || elem.Kind == chtype.Int && !isPlainInteger(word) {
			return d.doubt("an element of a "+e.Name+" before", d.ahead())
		}
		var outcome Outcome
		d.Out, outcome = elem.Append(d.Out, word) // no setting bears on it
		if err := d.judge(elem, word, outcome); err != nil {
			return err
		}
	}
	return d.expect(']')
}

// planeBytes is what one bit of each of a QBit's elements takes in a Native block.
func planeBytes(t *chtype.Type) int { return (t.Length + 7) / 8 }

// emitVector appends the next QBit of a Native column. The block holds the elements in groups of
// Stride, and for each group one plane for each bit, highest first. A plane has, for each row, that
// bit of the group's elements as one big-endian number.
func (c *nativeColumn) emitVector(d *decoder) error {
	width := c.Elems[0].Width
	if !d.Room(c.Length * width) {
		return d.memory.err
	}
	d.Out = binary.AppendUvarint(d.Out, uint64(c.Length))
	d.Out = appendZeros(d.Out, c.Length*width)
	elements := d.Out[len(d.Out)-c.Length*width:]
	size, groups := (c.Stride+7)/8, c.Length/c.Stride
	planeSize := len(c.values) / (groups * 8 * width)
	at := int(c.emitted) * size
	for group := range groups {
		for bit := 8*width - 1; bit >= 0; bit-- {
			plane := c.values[at:][:size]
			for i := range c.Stride {
				elements[(group*c.Stride+i)*width+bit/8] |= plane[size-1-i/8] >> (i % 8) & 1 << (bit % 8)
			}
			at += planeSize
		}
	}
	c.emitted++
	return nil
}
