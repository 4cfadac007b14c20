package format

import (
	"bytes"
	"encoding/binary"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// This file holds what the RowBinary and Native readers share.

func (d *decoder) binaryBytes(n uint64) ([]byte, error) {
	rest := d.In[d.Pos:]
	if n > uint64(len(rest)) {
		return nil, d.binaryShort(cannotReadAll)
	}
	d.Pos += int(n)
	return rest[:n], nil
}

// binaryFlag reads a NULL or default marker, for which the server takes any byte but 0.
func (d *decoder) binaryFlag() (bool, error) {
	if d.AtEnd() {
		return false, d.binaryShort(readAfterEnd)
	}
	d.Pos++
	return d.In[d.Pos-1] != 0, nil
}

func (d *decoder) binaryNumber() (uint64, error) {
	rest := d.In[d.Pos:]
	value, n := binary.Uvarint(rest)
	switch {
	case n > 0:
		d.Pos += n
		return value, nil
	case len(rest) < binary.MaxVarintLen64:
		return 0, d.binaryShort(readAfterEnd)
	}
	return 0, unsure(ReasonValue, "a size of more than 64 bits")
}

func (d *decoder) binaryString() ([]byte, error) {
	size, err := d.binaryNumber()
	if err != nil {
		return nil, err
	}
	return d.binaryBytes(size)
}

func (d *decoder) binaryShort(x exception) error {
	if d.partial {
		return errShort
	}
	return x.because("the data ends too soon: it is cut off, or was written for other column types")
}

// binaryObject appends the text of a JSON column.
func (d *decoder) binaryObject(e *Encoder, text []byte) error {
	outcome := d.AppendObject(e, text)
	if outcome > Lossy {
		return unsure(ReasonValue, "a value of type "+e.Name+" spelt "+excerpt(text))
	}
	d.result.Lossy = d.result.Lossy || outcome == Lossy
	return nil
}

// typeCost is about the memory that a type takes once it is parsed and has a nativeColumn.
func typeCost(name []byte) int {
	const perPart = 512
	count := func(text string) int { return bytes.Count(name, []byte(text)) }
	parts := 1 + count(",") + count("(")
	if bytes.ContainsAny(name, "GPRL") { // a geo type's name stands for many parts
		parts += 32*count("Geometry") + 6*(count("Polygon")+count("LineString")+count("Ring")+count("Point"))
	}
	copies := 2 + min(count("Nested")+count("Variant"), chtype.MaxDepth) // these respell what they hold
	return copies*len(name) + perPart*parts
}

// countType reports whether the types of one header or block, with this one, may be held.
func (d *decoder) countType(name []byte) bool {
	d.typeBytes += typeCost(name)
	return d.typeBytes <= mostTypeBytes && d.memory.Hold(&d.typesHeld, d.typeBytes)
}

// sentType returns nil unless the type is wholly known and countType allows it.
func (d *decoder) sentType(name []byte) *chtype.Type {
	if !d.countType(name) {
		return nil
	}
	t, err := chtype.Parse(string(name))
	if err != nil || !t.Known() {
		return nil
	}
	return t
}
