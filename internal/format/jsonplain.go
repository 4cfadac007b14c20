package format

import (
	"encoding/binary"
	"math/bits"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// notPlain is what appendPlainJSON returns in place of a position.
const notPlain = -1

// shortString is one more than the longest string whose length is stored in one byte.
const shortString = 0x80

// jsonKey is a cell's name as a key, with quotes and colon. It is empty for a name that needs escapes.
type jsonKey struct {
	text string
	// start has the text's first bytes as words, and mask says which those are. Comparing them takes no call.
	start, mask [2]uint64
}

const keyStartBytes = 16

func newJSONKey(name string) jsonKey {
	k := jsonKey{text: `"` + name + `":`}
	for i := range min(len(k.text), keyStartBytes) {
		k.start[i/8] |= uint64(k.text[i]) << (i % 8 * 8)
		k.mask[i/8] |= 0xff << (i % 8 * 8)
	}
	return k
}

// plainMembers consumes a row's members, each with the comma after it, for as long as the key is
// the one that came after previous in the last row and the value is plain. It returns the last cell
// that it filled, and whether it consumed the closing brace.
func (d *decoder) plainMembers(previous int, given *int) (last int, closed bool) {
	for in := d.In; !closed; {
		cell, rest := d.follower[previous], in[d.Pos:]
		key := &d.keys[cell]
		if len(rest) < keyStartBytes || len(rest) <= len(key.text) || key.text == "" || d.Has(cell) ||
			binary.LittleEndian.Uint64(rest)&key.mask[0] != key.start[0] || binary.LittleEndian.Uint64(rest[8:])&key.mask[1] != key.start[1] ||
			len(key.text) > keyStartBytes && string(rest[:len(key.text)]) != key.text {
			break
		}
		at := d.Pos + len(key.text)
		if rest[len(key.text)] == ' ' {
			at++
		}
		if cell != d.next {
			d.skipTo(cell)
		}
		longer, end := d.cells[cell].Encoder.appendPlainJSON(append(d.Out, valueFollows), in, at, &d.options)
		if end == notPlain || end+1 >= len(in) || in[end] != ',' && in[end] != '}' {
			break
		}
		d.given[cell] = givenCell{d.row, span{len(d.Out), len(longer)}}
		d.next++
		*given++
		previous, d.Pos, d.Out, closed = cell, end+1, longer, in[end] == '}'
		if !closed && in[end+1] == ' ' {
			d.Pos++
		}
	}
	return previous, closed
}

// appendPlainJSON is a short cut past jsonValue for the values that nearly all input is made of:
// strings without escapes, numbers, and arrays of those. It appends the value at in[pos] and returns
// where it ends. It judges nothing: for any other value, or one that does not fit, it returns notPlain. What
// makes it quick is that its state stays in registers, where the decoder's is in memory.
func (e *Encoder) appendPlainJSON(dst, in []byte, pos int, o *options) ([]byte, int) {
	if uint(pos) >= uint(len(in)) {
		return dst, notPlain
	}
	first, end, outcome := in[pos], notPlain, Exact
	switch e.Kind {
	case chtype.String:
		// A short one is copied while its end is sought, in whole words.
		if first == '"' && len(in)-pos > shortString && shortString+1+o.slack <= cap(dst)-len(dst) {
			from, to := (*[shortString]byte)(in[pos+1:]), (*[shortString + 1]byte)(dst[len(dst):cap(dst)])
			for n := 0; n <= shortString-8; n += 8 {
				word := binary.LittleEndian.Uint64(from[n:])
				binary.LittleEndian.PutUint64(to[n+1:], word)
				if found := matches(word, '"') | matches(word, '\\'); found != 0 {
					n += bits.TrailingZeros64(found) / 8
					if to[0] = byte(n); from[n%shortString] != '"' {
						return dst, notPlain
					}
					return dst[:len(dst)+1+n], pos + n + 2
				}
			}
		}
		if end = plainStringEnd(in, pos); end == notPlain || end-pos+o.slack > cap(dst)-len(dst) {
			return dst, notPlain
		}
		dst = appendString(dst, in[pos+1:end-1])
	case chtype.Int, chtype.UInt:
		var v uint64
		for end = pos; uint(end) < uint(len(in)) && isDigit(in[end]); end++ {
			v = v*10 + uint64(in[end]-'0')
		}
		size := 8 * uint(e.Width)
		if e.Kind == chtype.Int {
			size--
		}
		if end == pos || end-pos > 19 || size > 64 || v>>size != 0 || end < len(in) && wordBytes[in[end]] {
			return dst, notPlain
		}
		dst = appendFixed(dst, v, e.Width)
	case chtype.Float, chtype.Decimal:
		for end = pos; uint(end) < uint(len(in)) && wordBytes[in[end]]; {
			end++
		}
		if !isDigit(first) && first != '-' {
			return dst, notPlain
		}
		dst, outcome = e.append(dst, in[pos:end], o)
	case chtype.UUID:
		// Its parser takes no quote and no backslash, so the end need not be sought.
		if end = pos + len(`"01234567-0123-0123-0123-0123456789ab"`); first != '"' || end > len(in) || in[end-1] != '"' {
			return dst, notPlain
		}
		dst, outcome = appendUUID(dst, in[pos+1:end-1])
	case chtype.IPv4, chtype.IPv6, chtype.Enum, chtype.Date, chtype.Date32, chtype.DateTime, chtype.DateTime64:
		if end = plainStringEnd(in, pos); end != notPlain {
			dst, outcome = e.append(dst, in[pos+1:end-1], o)
		}
	case chtype.Nullable:
		return e.Elems[0].appendPlainJSON(append(dst, 0), in, pos, o)
	case chtype.Array:
		if first == '[' {
			return e.Elems[0].appendPlainElements(dst, in, pos, o)
		}
	default:
	}
	if outcome != Exact {
		return dst, notPlain
	}
	return dst, end
}

// appendPlainElements reads an array, of elements of e's type, whose size fits in one byte.
func (e *Encoder) appendPlainElements(dst, in []byte, pos int, o *options) ([]byte, int) {
	place := len(dst)
	dst = append(dst, 0)
	for n := byte(1); n < 0x80 && o.slack <= cap(dst)-len(dst); n++ {
		if pos++; pos < len(in) && in[pos] == ' ' {
			pos++
		}
		if dst, pos = e.appendPlainJSON(dst, in, pos, o); uint(pos) >= uint(len(in)) {
			break
		}
		if in[pos] == ']' {
			dst[place] = n
			return dst, pos + 1
		} else if in[pos] != ',' {
			break
		}
	}
	return dst, notPlain
}

// plainStringEnd returns the position after a string that starts at in[pos] and has no escapes.
func plainStringEnd(in []byte, pos int) int {
	if in[pos] != '"' {
		return notPlain
	}
	for rest := in[pos+1:]; len(rest) >= 8; rest = rest[8:] {
		word := binary.LittleEndian.Uint64(rest)
		if found := matches(word, '"') | matches(word, '\\'); found != 0 {
			if n := bits.TrailingZeros64(found) / 8 % 8; rest[n] == '"' {
				return len(in) - len(rest) + n + 1
			}
			break
		}
	}
	return notPlain
}
