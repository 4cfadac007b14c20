package format

import (
	"encoding/binary"
	"errors"
	"hash/maphash"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/format/render"
)

// A stored row holds a JSON value as text. RowBinary and Native may bring it in binary form:
//
//	| number of paths | path | value | path | value | ...
//
// where a path without a declared type has a Dynamic value. This file writes such an object as text,
// if the server will read that text back to the same values and the same types.

// mostPaths is the server's limit on the paths of one object in RowBinary.
const mostPaths = 100_000

// objectFromBinary consumes an object in binary form, and appends it as text.
func (d *decoder) objectFromBinary(e *Encoder) error {
	count, err := d.binaryNumber()
	if err != nil {
		return err
	}
	if count > mostPaths || d.oddInference {
		return unsure(ReasonSetting, "a JSON value in binary form")
	}
	d.name = append(d.name[:0], '{')
	for range count {
		path, err := d.binaryString()
		if err == nil {
			err = d.memberFromBinary(e, path)
		}
		if err != nil {
			return err
		}
	}
	d.name = append(d.name, '}')
	return d.binaryObject(e, d.name)
}

func (d *decoder) memberFromBinary(e *Encoder, path []byte) error {
	typed := e.paths[string(path)]
	inner := typed
	if typed == nil {
		held, n, err := d.heldType(d.In[d.Pos:])
		if errors.Is(err, io.ErrUnexpectedEOF) && d.partial {
			return errShort
		}
		inner, d.Pos = held, d.Pos+n
	}
	skipped := slices.ContainsFunc(e.Skipped, func(prefix string) bool { return strings.HasPrefix(borrowString(path), prefix) })
	if inner != nil && !skipped && inner.kinds&flexibleKinds == 0 && inner.known {
		size, whole := inner.Size(d.In[d.Pos:])
		if !whole && d.partial {
			return errShort
		}
		if whole && d.roomForText(path) {
			if len(d.name) > 1 {
				d.name = append(d.name, ',')
			}
			d.name = append(render.AppendString(d.name, path), ':')
			value := d.In[d.Pos:][:size]
			if d.Pos += size; d.spell(inner, value, typed == nil) && (typed != nil || isInferredBack(inner, value) && d.isOnlyType(path, inner)) {
				return nil
			}
		}
	}
	return unsure(ReasonType, "the value of the JSON path "+excerpt(path))
}

// roomForText makes room in d.name for a value, each byte of which may need an escape.
func (d *decoder) roomForText(value []byte) (ok bool) {
	d.name, ok = Grow(&d.memory, d.name, 6*len(value)+64)
	return ok && len(d.name) <= d.limits.RowBytes
}

// isInferredBack reports whether a path without a declared type gets e's again from its text.
func isInferredBack(e *Encoder, value []byte) bool {
	if e.Kind != chtype.Array {
		return true
	}
	inner := e.Type.Elems[0]
	if inner.Kind != chtype.Nullable || inner.Elems[0].Kind == chtype.UInt {
		return false
	}
	count, n := binary.Uvarint(value)
	allNull := uint64(len(value)-n) == count
	return !allNull || inner.Elems[0].Kind == chtype.String && count == 0
}

// isOnlyType reports whether a path has had no other type of array in this body, or no other type
// that is spelt as a string. The server would read the text as the type that came first.
func (d *decoder) isOnlyType(path []byte, e *Encoder) bool {
	if e.isNumber() || e.Kind == chtype.Bool {
		return true
	}
	key := maphash.Bytes(pathSeed, path)
	if e.Kind == chtype.Array {
		key++
	}
	if first, seen := d.pathTypes[key]; seen {
		return first == e.Name
	}
	if d.pathTypes == nil {
		d.pathTypes = map[uint64]string{}
	}
	d.pathTypes[key] = e.Name
	return d.memory.Hold(&d.pathsHeld, 128*len(d.pathTypes)) && len(d.pathTypes) <= mostPaths
}

// spell appends a whole value to d.name as JSON. If its type is to be inferred, it must be one of
// the few that text can stand for.
func (d *decoder) spell(e *Encoder, value []byte, inferred bool) bool {
	if !d.roomForText(nil) {
		return false
	}
	switch e.Kind {
	case chtype.Nullable:
		if value[0] == 0 {
			return d.spell(e.Elems[0], value[1:], inferred)
		}
		d.name = append(d.name, "null"...)
		return true
	case chtype.Array, chtype.Map:
		return (!inferred || e.Kind == chtype.Array) && d.spellList(e, value, inferred)
	case chtype.Tuple, chtype.QBit:
		return false
	case chtype.Float:
		var v float64
		switch {
		case e.Width == 8:
			v = math.Float64frombits(binary.LittleEndian.Uint64(value))
		case e.Width == 4 && !inferred:
			v = float64(math.Float32frombits(binary.LittleEndian.Uint32(value)))
		default:
			return false
		}
		d.name = strconv.AppendFloat(d.name, v, 'e', -1, 64) // the exponent keeps 1.0 a float
		return true
	default:
	}
	if !d.roomForText(value) || e.Kind == chtype.Enum && !d.roomForText([]byte(e.Name)) || e.Kind == chtype.Bool && value[0] > 1 {
		return false
	}
	start := len(d.name)
	if d.name = render.AppendValue(d.name, &e.Type, value); e.Kind == chtype.Decimal {
		d.name = append(slices.Insert(d.name, start, '"'), '"')
	}
	spelt := d.name[start:]
	if !inferred {
		return spelt[0] == '"' || e.isNumber() || e.Kind == chtype.Bool
	}
	in := inference{times: d.objects.times, json: true}
	var t *chtype.Type
	if e.Kind == chtype.String {
		_, n := binary.Uvarint(value)
		t = in.text(value[n:])
	} else if spelt[0] == '"' {
		t = in.text(spelt[1 : len(spelt)-1])
	} else {
		t = in.word(spelt)
	}
	return t != nil && t.Name == e.Name
}

func (d *decoder) spellList(e *Encoder, value []byte, inferred bool) bool {
	opening := byte('[')
	if e.Kind == chtype.Map {
		opening = '{'
	}
	count, n := binary.Uvarint(value)
	d.name, value = append(d.name, opening), value[n:]
	for i := range count {
		for j, elem := range e.Elems {
			if j > 0 {
				d.name = append(d.name, ':')
			} else if i > 0 {
				d.name = append(d.name, ',')
			}
			size, _ := elem.Size(value)
			if !d.spell(elem, value[:size], inferred) {
				return false
			}
			value = value[size:]
		}
	}
	d.name = append(d.name, opening+2)
	return true
}
