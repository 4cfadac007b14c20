package format

import (
	"fmt"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// nativeSource is what a column's prefix is read from: the decoder's window, or a stream.
type nativeSource interface {
	nativeWord() (uint64, error)
	binaryNumber() (uint64, error)
	// binaryString's result is good until the next call.
	binaryString() ([]byte, error)
	// countType reports whether there is memory for a type, or a path, of this name.
	countType(name []byte) bool
}

// The versions that open the prefix of a Dynamic or a JSON column.
const (
	dynamicWithLimit, dynamicPlain, dynamicFlat          = 1, 2, 3
	objectWithLimit, objectText, objectPlain, objectFlat = 0, 1, 2, 3
)

// sharedTypes is the alternative of a Dynamic that holds the types past its limit, each value as a
// string of RowBinary. sharedPaths holds the paths of a JSON value past its limit in the same way.
var (
	sharedTypes = &chtype.Type{Name: "SharedVariant", Kind: chtype.String}
	sharedPaths = chtype.MustParse("Map(String, String)")
)

// readPrefix reads what comes before all of a column's values: a version for each dictionary and
// Variant, the types of each Dynamic, and the paths of each JSON. Those differ from block to block.
func (c *nativeColumn) readPrefix(src nativeSource, depth int) error {
	if depth > 4*chtype.MaxDepth {
		return unsure(ReasonSize, "a column that is nested deeply")
	}
	if c.dictionary || c.Kind == chtype.Variant || c.Kind == chtype.Dynamic || c.Kind == chtype.JSON {
		version, err := src.nativeWord()
		switch {
		case err != nil:
		case c.Kind == chtype.Dynamic && version >= dynamicWithLimit && version <= dynamicFlat:
			err = c.readTypes(src, version)
		case c.Kind == chtype.JSON && version <= objectFlat:
			err = c.readPaths(src, version)
		case c.Kind == chtype.Variant && version == 0, c.dictionary && version == 1:
		default:
			err = unsure(ReasonType, fmt.Sprintf("serialization %d of %.100s", version, c.Name))
		}
		if err != nil {
			return err
		}
	}
	for _, elem := range c.elems {
		if err := elem.readPrefix(src, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// readNames reads the list in the prefix of a Dynamic or a JSON, which an old version opens with
// a limit that means nothing here.
func readNames(src nativeSource, withLimit bool) (names []string, err error) {
	count, err := src.binaryNumber()
	if err == nil && withLimit {
		count, err = src.binaryNumber()
	}
	for ; err == nil && count > 0; count-- {
		var name []byte
		if name, err = src.binaryString(); err == nil && !src.countType(name) {
			err = errManyTypes
		} else if err == nil {
			names = append(names, string(name))
		}
	}
	return names, err
}

var errManyTypes = unsure(ReasonSize, "a Native block with very many types or paths")

func (c *nativeColumn) addPart(t *chtype.Type) error {
	part := newNativeColumn(t)
	if part == nil {
		return unsure(ReasonType, "type "+excerpt([]byte(t.Name)))
	}
	c.elems = append(c.elems, part)
	return nil
}

func (c *nativeColumn) readTypes(src nativeSource, version uint64) error {
	names, err := readNames(src, version == dynamicWithLimit)
	if err != nil {
		return err
	}
	c.elems, c.indexWidth, c.nullIndex = nil, 1, uint64(len(names))
	if version != dynamicFlat {
		// The values are a Variant of these types and one more.
		if mode, err := src.nativeWord(); err != nil {
			return err
		} else if mode != 0 || len(names) >= chtype.NullVariant {
			return unsure(ReasonType, fmt.Sprintf("serialization %d of a Dynamic's %d types", mode, len(names)))
		}
		names, c.nullIndex = append(names, sharedTypes.Name), chtype.NullVariant
		slices.Sort(names)
	}
	for c.nullIndex>>(8*c.indexWidth) > 0 {
		c.indexWidth *= 2
	}
	for _, name := range names {
		t := sharedTypes
		if name != t.Name || version == dynamicFlat {
			if t, err = chtype.Parse(name); err != nil {
				t = &chtype.Type{Name: name}
			}
		}
		if err := c.addPart(t); err != nil {
			return err
		}
	}
	return nil
}

func (c *nativeColumn) readPaths(src nativeSource, version uint64) error {
	if c.elems, c.paths, c.asText = nil, nil, version == objectText; c.asText {
		return nil
	}
	names, err := readNames(src, version == objectWithLimit)
	if err != nil {
		return err
	}
	if version != objectFlat && !slices.IsSortedFunc(names, strings.Compare) {
		return unsure(ReasonValue, "JSON paths that are out of order")
	}
	if !src.countType([]byte(c.Name)) {
		return errManyTypes
	}
	for _, path := range c.Paths {
		if c.paths = append(c.paths, path.Name); err == nil {
			err = c.addPart(path.Type)
		}
	}
	for _, name := range names {
		c.paths, c.elems = append(c.paths, name), append(c.elems, newNativeColumn(dynamicType))
	}
	if version != objectFlat {
		c.elems = append(c.elems, newNativeColumn(sharedPaths))
	}
	return err
}
