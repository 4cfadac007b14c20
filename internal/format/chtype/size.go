package chtype

import "encoding/binary"

// Size returns the length of the RowBinary value at the start of b. ok is false if b ends before
// the value does, or if the value holds a part of Kind Other. It measures and does not validate.
func (t *Type) Size(b []byte) (n int, ok bool) { return t.size(b, 0) }

// size counts in depth the Dynamic values around b, which unlike types can nest without end.
func (t *Type) size(b []byte, depth int) (n int, ok bool) {
	if t.Width > 0 {
		return t.Width, t.Width <= len(b)
	}
	if len(b) == 0 {
		return 0, false
	}
	switch t.Kind {
	case String, JSON:
		return sizeOfRun(b, 1)
	case Nullable:
		if b[0] != 0 {
			return 1, true
		}
		return sizeOfEach(t.Elems, b, 1, 1, depth)
	case Variant:
		if int(b[0]) >= len(t.Elems) {
			return 1, b[0] == NullVariant
		}
		return sizeOfEach(t.Elems[b[0]:][:1], b, 1, 1, depth)
	case Dynamic:
		if b[0] == NullCode {
			return 1, true
		}
		held, n, err := Decode(b)
		if err != nil || depth >= MaxDepth {
			return 0, false
		}
		return sizeOfEach([]*Type{held}, b, n, 1, depth+1)
	case LowCardinality, Tuple:
		return sizeOfEach(t.Elems, b, 0, 1, depth)
	case Array, Map, QBit:
		if t.Kind != Map && t.Elems[0].Width > 0 {
			return sizeOfRun(b, t.Elems[0].Width)
		}
		count, n := binary.Uvarint(b)
		if n <= 0 {
			return 0, false
		}
		return sizeOfEach(t.Elems, b, n, count, depth)
	default:
		return 0, false
	}
}

// sizeOfRun measures a count followed by that many items of one width.
func sizeOfRun(b []byte, width int) (int, bool) {
	count, n := binary.Uvarint(b)
	if n <= 0 || count > uint64(len(b)) || count*uint64(width) > uint64(len(b)-n) {
		return 0, false
	}
	return n + int(count)*width, true
}

// sizeOfEach skips count rounds of types from b[at:]. Each round takes a byte or fails, so a
// false count costs no more than the bytes present.
func sizeOfEach(types []*Type, b []byte, at int, count uint64, depth int) (int, bool) {
	for range count {
		for _, t := range types {
			n, ok := t.size(b[at:], depth)
			if !ok {
				return 0, false
			}
			at += n
		}
	}
	return at, true
}
