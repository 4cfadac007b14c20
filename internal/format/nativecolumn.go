package format

import (
	"encoding/binary"
	"fmt"
	"math"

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
type nativeColumn struct {
	// Type is the type as sent, without LowCardinality and Nullable.
	*chtype.Type
	nullable, dictionary bool
	elems                []*nativeColumn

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
	c := &nativeColumn{}
	if c.dictionary = t.Kind == chtype.LowCardinality; c.dictionary {
		t = t.Elems[0]
	}
	if c.nullable = t.Kind == chtype.Nullable; c.nullable {
		t = t.Elems[0]
	}
	c.Type = t
	switch t.Kind {
	case chtype.Nullable, chtype.LowCardinality:
		return nil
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

// scanVersions reads the words that come before all of a column's values, one for each dictionary
// or JSON part. 1 is a dictionary's only version, and for JSON it means text.
func (c *nativeColumn) scanVersions(d *decoder) error {
	if c.dictionary || c.Kind == chtype.JSON {
		if version, err := d.nativeWord(); err != nil {
			return err
		} else if version != 1 {
			return unsure(fmt.Sprintf("serialization %d of %s", version, c.Name))
		}
	}
	for _, elem := range c.elems {
		if err := elem.scanVersions(d); err != nil {
			return err
		}
	}
	return nil
}

// scan finds n values and checks all that emit relies on.
func (c *nativeColumn) scan(d *decoder, n uint64) (err error) {
	switch {
	case n == 0:
		return nil
	case c.dictionary:
		return c.scanDictionary(d, n)
	case c.nullable:
		if c.nulls, err = d.nativeRun(n, 1); err != nil {
			return err
		}
	}
	if len(c.elems) == 0 {
		return c.scanPlain(d, n)
	}
	if c.Kind != chtype.Tuple {
		if n, err = c.scanOffsets(d, n); err != nil {
			return err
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
				return unsure("a Bool that is neither 0 nor 1") // some casts keep it and some do not
			}
		}
		return err
	}
	start := d.Pos
	c.keyStarts = c.keyStarts[:0]
	for range n {
		if c.dictionary {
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
	c.values, err = d.nativeRun(n, 8)
	c.emitted = 0
	for rest := c.values; len(rest) > 0; rest = rest[8:] {
		end := binary.LittleEndian.Uint64(rest)
		if end < elements {
			return 0, incorrectData.because("the offsets of an array's values decrease")
		}
		elements = end
	}
	return elements, err
}

func (c *nativeColumn) scanDictionary(d *decoder, n uint64) error {
	flags, err := d.nativeWord()
	if err != nil {
		return err
	}
	if flags&^(indexWidthBits|dictionaryIsNew) != dictionaryInline {
		return unsure("a dictionary that blocks share")
	}
	keys, err := d.nativeWord()
	if err != nil {
		return err
	}
	if keys > mostKeys {
		return unsure("a huge dictionary")
	}
	if err := c.scanPlain(d, keys); err != nil {
		return err
	}
	if count, err := d.nativeWord(); err != nil {
		return err
	} else if count != n {
		return unsure("a column with several dictionaries in one block")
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
			d.Out = append(d.Out, c.key(index)...)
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
		d.Out = append(d.Out, c.next(c.Width)...)
		return nil
	case len(c.elems) == 0:
		size, n := binary.Uvarint(c.values)
		value := c.next(n + int(size))
		if c.Kind == chtype.JSON {
			return d.binaryObject(c.target, value[n:])
		}
		d.Out = append(d.Out, value...)
		return nil
	case c.Kind != chtype.Tuple:
		end := binary.LittleEndian.Uint64(c.next(8))
		count, c.emitted = end-c.emitted, end
		d.Out = binary.AppendUvarint(d.Out, count)
	}
	if e := c.elems[0]; len(c.elems) == 1 && e.Width > 0 && !e.nullable && !e.toNullable && !e.dictionary {
		d.Out = append(d.Out, e.next(int(count)*e.Width)...)
		return nil
	}
	for range count {
		for _, elem := range c.elems {
			if err := elem.emit(d); err != nil {
				return err
			}
		}
		if err := d.checkGrowth(); err != nil {
			return err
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
