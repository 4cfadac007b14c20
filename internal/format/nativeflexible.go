package format

import (
	"encoding/binary"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// This file reads the Native columns of Variant, Dynamic and JSON.

// tally adds the indexes in b to the count of values of each alternative.
func (c *nativeColumn) tally(b []byte) error {
	for ; len(b) > 0; b = b[c.indexWidth:] {
		if index := c.index(b); index < uint64(len(c.elems)) {
			c.elems[index].count++
		} else if index != c.nullIndex {
			return badDiscriminator.because("a value names a type that its column does not have")
		}
	}
	return nil
}

func (c *nativeColumn) clearTally() {
	for _, elem := range c.elems {
		elem.count = 0
	}
}

// encodeTypes checks the types that the prefix lists for each Dynamic in c, used or not, and finds
// their form in RowBinary.
func (c *nativeColumn) encodeTypes(d *decoder) error {
	var seen map[string]bool
	if c.Kind == chtype.Dynamic {
		seen = make(map[string]bool, len(c.elems))
	}
	for _, elem := range c.elems {
		if c.Kind == chtype.Dynamic && elem.sent != sharedTypes {
			encoded, ok := elem.sent.Encode(nil)
			if _, _, err := d.heldType(encoded); !ok || err != nil || seen[string(encoded)] {
				return unsure(ReasonType, "a Dynamic value of type "+excerpt([]byte(elem.sent.Name)))
			}
			elem.encodedType, seen[string(encoded)] = encoded, true
		}
		if err := elem.encodeTypes(d); err != nil {
			return err
		}
	}
	return nil
}

func (c *nativeColumn) scanAlternatives(d *decoder, n uint64) (err error) {
	if c.indexes, err = d.nativeRun(n, c.indexWidth); err != nil {
		return err
	}
	c.clearTally()
	if c.tally(c.indexes) != nil {
		return unsure(ReasonValue, "a value that names a type that its column does not have")
	}
	for _, elem := range c.elems {
		if err := elem.scan(d, elem.count); err != nil {
			return err
		}
	}
	return nil
}

// emitAlternative appends the next value of a Variant or a Dynamic.
func (c *nativeColumn) emitAlternative(d *decoder) error {
	index := c.index(c.indexes)
	c.indexes = c.indexes[c.indexWidth:]
	if c.Kind == chtype.Variant {
		d.Out = append(d.Out, byte(index))
	} else if index == c.nullIndex {
		d.Out = append(d.Out, chtype.NullCode)
	}
	if index == c.nullIndex {
		return nil
	}
	elem := c.elems[index]
	if elem.sent == sharedTypes {
		return d.putEmbedded(elem.nextString())
	}
	if d.dynamicDepth >= MaxDynamicDepth {
		return unsure(ReasonSize, "Dynamic values that are nested deeply")
	}
	if err := d.put(elem.encodedType); err != nil {
		return err
	}
	d.dynamicDepth++
	err := elem.emit(d)
	d.dynamicDepth--
	return err
}

// putEmbedded appends a Dynamic that a block holds as a string of RowBinary.
func (d *decoder) putEmbedded(value []byte) error {
	if whole, err := d.within(value, d.binaryDynamic); err != nil || !whole {
		return unsure(ReasonType, "a Dynamic value past its column's limit of types or paths")
	}
	return nil
}

// emitObject appends the next value of a JSON column, by way of its form in RowBinary.
func (c *nativeColumn) emitObject(d *decoder) error {
	if c.target == nil {
		return unsure(ReasonType, "a JSON value inside another")
	}
	if c.asText {
		return d.binaryObject(c.target, c.nextString())
	}
	start, count := d.BeginList(), 0
	for i, path := range c.paths {
		elem := c.elems[i]
		if i >= len(c.Paths) && elem.index(elem.indexes) == elem.nullIndex {
			elem.indexes = elem.indexes[elem.indexWidth:]
			continue
		}
		if err := d.putString([]byte(path)); err != nil {
			return err
		}
		if err := elem.emit(d); err != nil {
			return err
		}
		count++
	}
	if len(c.elems) > len(c.paths) {
		shared := c.elems[len(c.paths)]
		for range shared.nextCount() {
			if err := d.putString(shared.elems[0].nextString()); err != nil {
				return err
			}
			if err := d.putEmbedded(shared.elems[1].nextString()); err != nil {
				return err
			}
			count++
		}
	}
	if d.EndList(start, count); !d.setAside(start) {
		return d.memory.err
	}
	_, err := d.within(d.spare, func() error { return d.objectFromBinary(c.target) })
	return err
}

func (c *nativeColumn) nextString() []byte {
	size, n := binary.Uvarint(c.values)
	return c.next(n + int(size))[n:]
}

// nextCount returns the size of the next Array or Map.
func (c *nativeColumn) nextCount() uint64 {
	before := c.emitted
	c.emitted = binary.LittleEndian.Uint64(c.next(8))
	return c.emitted - before
}
