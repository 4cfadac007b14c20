package format

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// The word before a LowCardinality column's dictionary.
const (
	indexWidthBits   = 0x003 // an index takes 1, 2, 4 or 8 bytes
	dictionaryInline = 0x200
	dictionaryIsNew  = 0x400
)

// mostKeys bounds the memory for finding a dictionary's strings.
const mostKeys = 1 << 22

// nativeColumn is a cursor over the values of one column, or of one part of a composite, within
// a block. Numbers below take 8 bytes:
//
//	Nullable        a byte for each value, then all values, with stand-ins for the NULLs
//	Array, Map      for each value the number of elements up to its end, then all elements
//	Tuple           all first elements, then all second ones, and so on
//	LowCardinality  flags, number of keys, keys, number of values, an index for each value
//	Variant         for each value a byte that names its type, then all values of the first type, and so on
//	Dynamic         the same, for the types that the prefix lists
//	JSON            strings; or all values of the first path, and so on, then a Map of any other paths
type nativeColumn struct {
	// Type is the type as sent, without LowCardinality and Nullable.
	*chtype.Type
	nullable, dictionary bool
	elems                []*nativeColumn
	sent                 *chtype.Type // with them

	// These come from the block's prefix.
	paths     []string // of a JSON: one for each of elems, but for the last if that holds other paths
	asText    bool     // a JSON comes as strings
	nullIndex uint64   // of a Variant or a Dynamic
	// These belong to one of the types of a Variant or a Dynamic.
	count       uint64
	encodedType []byte

	target     *Encoder // without Nullable; nil for a column that is skipped
	toNullable bool

	// These lie in the decoder's window and shrink as emit goes on.
	nulls, values, indexes []byte
	indexWidth             int
	keyStarts              []uint32 // where each of a dictionary's strings starts in values
	emitted                uint64   // elements so far
}

// newNativeColumn returns nil for a nesting of types that the server does not allow.
func newNativeColumn(t *chtype.Type) *nativeColumn {
	c := &nativeColumn{sent: t, indexWidth: 1, nullIndex: chtype.NullVariant}
	if c.dictionary = t.Kind == chtype.LowCardinality; c.dictionary {
		t = t.Elems[0]
	}
	if c.nullable = t.Kind == chtype.Nullable; c.nullable {
		t = t.Elems[0]
	}
	c.Type, c.toNullable = t, c.nullable
	switch t.Kind {
	case chtype.Nullable, chtype.LowCardinality:
		return nil
	case chtype.Variant, chtype.Dynamic:
		if c.dictionary || c.nullable {
			return nil
		}
	case chtype.Other:
		if c.dictionary && strings.Contains(t.Name, "(") {
			return nil
		}
	case chtype.QBit:
		if c.dictionary {
			return nil
		}
		return c
	case chtype.Array, chtype.Map, chtype.Tuple, chtype.JSON, chtype.Decimal, chtype.DateTime64, chtype.Enum:
		if c.dictionary || c.nullable && (t.Kind == chtype.Array || t.Kind == chtype.Map) {
			return nil
		}
	default:
	}
	for _, elem := range t.Elems {
		inner := newNativeColumn(elem)
		if inner == nil {
			return nil
		}
		c.elems = append(c.elems, inner)
	}
	return c
}

// scan finds n values and checks all that emit relies on.
func (c *nativeColumn) scan(d *decoder, n uint64) (err error) {
	switch {
	case n == 0:
		return nil
	case c.dictionary && c.Kind != chtype.Other:
		return c.scanDictionary(d, n)
	case c.nullable:
		if c.nulls, err = d.nativeRun(n, 1); err != nil {
			return err
		}
	}
	switch c.Kind {
	case chtype.Other:
		return unsure(ReasonType, "type "+excerpt([]byte(c.Name)))
	case chtype.Variant, chtype.Dynamic:
		return c.scanAlternatives(d, n)
	case chtype.QBit:
		c.emitted = 0
		c.values, err = d.nativeRun(n, 8*c.Elems[0].Width*planeBytes(c.Type))
		return err
	case chtype.Array, chtype.Map:
		if n, err = c.scanOffsets(d, n); err != nil {
			return err
		}
	case chtype.Tuple:
	default:
		if c.Kind != chtype.JSON || c.asText {
			return c.scanPlain(d, n)
		}
		if len(c.elems) == 0 && n > mostKeys { // they take no bytes, so nothing else bounds them
			return unsure(ReasonSize, "very many JSON values without a path")
		}
	}
	for _, elem := range c.elems {
		if err := elem.scan(d, n); err != nil {
			return err
		}
	}
	return nil
}

func (c *nativeColumn) scanPlain(d *decoder, n uint64) (err error) {
	if c.Width > 0 {
		c.values, err = d.nativeRun(n, c.Width)
		for i := 0; c.Kind == chtype.Bool && i < len(c.values); i++ {
			if c.values[i] > 1 {
				return unsure(ReasonValue, "a Bool that is neither 0 nor 1") // some casts keep it and some do not
			}
		}
		return err
	}
	start := d.Pos
	c.keyStarts = c.keyStarts[:0]
	for range n {
		if c.dictionary {
			var ok bool
			if c.keyStarts, ok = Grow(&d.memory, c.keyStarts, 1); !ok {
				return d.memory.err
			}
			c.keyStarts = append(c.keyStarts, uint32(d.Pos-start))
		}
		if _, err := d.binaryString(); err != nil {
			return err
		}
	}
	c.values = d.In[start:d.Pos]
	return nil
}

func (c *nativeColumn) scanOffsets(d *decoder, n uint64) (elements uint64, err error) {
	if c.values, err = d.nativeRun(n, 8); err != nil {
		return 0, err
	}
	c.emitted = 0
	return lastOffset(c.values, 0)
}

// lastOffset checks offsets that follow one of the given number of elements.
func lastOffset(offsets []byte, elements uint64) (uint64, error) {
	for ; len(offsets) > 0; offsets = offsets[8:] {
		end := binary.LittleEndian.Uint64(offsets)
		if end < elements {
			return 0, incorrectData.because("the offsets of an array's values decrease")
		}
		elements = end
	}
	return elements, nil
}

func (c *nativeColumn) scanDictionary(d *decoder, n uint64) error {
	flags, err := d.nativeWord()
	if err != nil {
		return err
	}
	if flags&^(indexWidthBits|dictionaryIsNew) != dictionaryInline {
		return unsure(ReasonValue, "a dictionary that blocks share")
	}
	keys, err := d.nativeWord()
	if err != nil {
		return err
	}
	if keys > mostKeys {
		return unsure(ReasonSize, "a huge dictionary")
	}
	if err := c.scanPlain(d, keys); err != nil {
		return err
	}
	if count, err := d.nativeWord(); err != nil {
		return err
	} else if count != n {
		return unsure(ReasonValue, "a column with several dictionaries in one block")
	}
	c.indexWidth = 1 << (flags & indexWidthBits)
	c.indexes, err = d.nativeRun(n, c.indexWidth)
	for rest := c.indexes; len(rest) > 0; rest = rest[c.indexWidth:] {
		if index := c.index(rest); index >= keys {
			return incorrectData.because(fmt.Sprintf("index %d into a dictionary of %d values", index, keys))
		}
	}
	return err
}

func (c *nativeColumn) index(b []byte) uint64 {
	switch c.indexWidth {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(binary.LittleEndian.Uint16(b))
	case 4:
		return uint64(binary.LittleEndian.Uint32(b))
	default:
		return binary.LittleEndian.Uint64(b)
	}
}

// emit appends the next value as RowBinary.
func (c *nativeColumn) emit(d *decoder) (err error) {
	start, null := len(d.Out), false
	if c.toNullable {
		d.Out = append(d.Out, 0)
	}
	switch {
	case c.dictionary:
		index := c.index(c.indexes)
		c.indexes = c.indexes[c.indexWidth:]
		if null = c.nullable && index == 0; !null {
			err = d.put(c.key(index))
		}
	case c.nullable:
		null, c.nulls = c.nulls[0] != 0, c.nulls[1:]
		fallthrough
	default:
		err = c.emitValue(d)
	}
	switch {
	case null && c.toNullable:
		d.Out = append(d.Out[:start], 1)
	case null:
		d.Default()
	}
	return err
}

func (c *nativeColumn) key(index uint64) []byte {
	switch {
	case c.Width > 0:
		return c.values[int(index)*c.Width:][:c.Width]
	case int(index)+1 < len(c.keyStarts):
		return c.values[c.keyStarts[index]:c.keyStarts[index+1]]
	default:
		return c.values[c.keyStarts[index]:]
	}
}

func (c *nativeColumn) next(size int) []byte {
	value := c.values[:size]
	c.values = c.values[size:]
	return value
}

func (c *nativeColumn) emitValue(d *decoder) error {
	count := uint64(1)
	switch {
	case c.Width > 0:
		if d.Room(c.Width) {
			d.Out = append(d.Out, c.next(c.Width)...)
		}
		return nil // the row's end reports a lack of room
	case c.Kind == chtype.String:
		size, n := binary.Uvarint(c.values)
		if value := c.next(n + int(size)); d.Room(len(value)) {
			d.Out = append(d.Out, value...)
		}
		return nil
	case c.Kind == chtype.JSON:
		return c.emitObject(d)
	case c.Kind == chtype.Variant || c.Kind == chtype.Dynamic:
		return c.emitAlternative(d)
	case c.Kind == chtype.QBit:
		return c.emitVector(d)
	case c.Kind != chtype.Tuple:
		count = c.nextCount()
		d.Out = binary.AppendUvarint(d.Out, count)
	}
	if e := c.elems[0]; len(c.elems) == 1 && e.Width > 0 && !e.nullable && !e.toNullable && !e.dictionary {
		return d.put(e.next(int(count) * e.Width))
	}
	for range count {
		for _, elem := range c.elems {
			if err := elem.emit(d); err != nil {
				return err
			}
			if !d.Room(0) {
				return d.memory.err
			}
		}
	}
	return nil
}

func (d *decoder) nativeWord() (uint64, error) {
	b, err := d.binaryBytes(8)
	if err != nil {
		return 0, err
	}
	return binary.LittleEndian.Uint64(b), nil
}

// nativeRun reads n values of one width. No window holds 2^32, so the cap only prevents overflow.
func (d *decoder) nativeRun(n uint64, width int) ([]byte, error) {
	return d.binaryBytes(min(n, math.MaxUint32) * uint64(width))
}
