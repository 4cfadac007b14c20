package render

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// AppendValue appends one whole RowBinary value as JSON.
func AppendValue(dst []byte, t *chtype.Type, value []byte) []byte {
	dst, _ = appendValue(dst, t, value)
	return dst
}

// appendValue renders the value that opens b, which must be whole, and returns what follows it.
func appendValue(dst []byte, t *chtype.Type, b []byte) (out, rest []byte) {
	switch t.Kind {
	case chtype.Nullable:
		if b[0] != 0 {
			return append(dst, "null"...), b[1:]
		}
		return appendValue(dst, t.Elems[0], b[1:])
	case chtype.LowCardinality:
		return appendValue(dst, t.Elems[0], b)
	case chtype.String, chtype.JSON:
		size, n := binary.Uvarint(b)
		text, rest := b[n:][:size], b[n:][size:]
		if t.Kind == chtype.JSON {
			return appendObject(dst, text), rest
		}
		return AppendString(dst, text), rest
	case chtype.Variant:
		if b[0] == chtype.NullVariant {
			return append(dst, "null"...), b[1:]
		}
		return appendValue(dst, t.Elems[b[0]], b[1:])
	case chtype.Dynamic:
		held, n, err := chtype.Decode(b)
		if err != nil { // of a whole value, only NULL has no type
			return append(dst, "null"...), b[1:]
		}
		return appendValue(dst, held, b[n:])
	case chtype.Array, chtype.Map, chtype.QBit:
		return appendList(dst, t, b)
	case chtype.Tuple:
		return appendTuple(dst, t, b)
	default:
		return appendScalar(dst, t, b[:t.Width]), b[t.Width:]
	}
}

func brackets(object bool) string {
	if object {
		return "{}"
	}
	return "[]"
}

func appendList(dst []byte, t *chtype.Type, b []byte) (out, rest []byte) {
	count, n := binary.Uvarint(b)
	pair := brackets(t.Kind == chtype.Map)
	dst, b = append(dst, pair[0]), b[n:]
	for i := range count {
		if i > 0 {
			dst = append(dst, ',')
		}
		if t.Kind == chtype.Map {
			dst, b = appendKey(dst, t.Elems[0], b)
		}
		dst, b = appendValue(dst, t.Elems[len(t.Elems)-1], b)
	}
	return append(dst, pair[1]), b
}

// appendKey quotes numbers. The server reads a key like any value, so others must stay bare.
func appendKey(dst []byte, t *chtype.Type, b []byte) (out, rest []byte) {
	start := len(dst)
	dst, b = appendValue(dst, t, b)
	if c := dst[start]; c == '-' || '0' <= c && c <= '9' {
		dst = append(slices.Insert(dst, start, '"'), '"')
	}
	return append(dst, ':'), b
}

func appendTuple(dst []byte, t *chtype.Type, b []byte) (out, rest []byte) {
	pair := brackets(t.Fields != nil)
	dst = append(dst, pair[0])
	for i, elem := range t.Elems {
		if i > 0 {
			dst = append(dst, ',')
		}
		if t.Fields != nil {
			dst = append(AppendString(dst, []byte(t.Fields[i])), ':')
		}
		dst, b = appendValue(dst, elem, b)
	}
	return append(dst, pair[1]), b
}

// appendObject puts a JSON column's text on one line, or in a string if it is not JSON.
func appendObject(dst, text []byte) []byte {
	buffer := bytes.NewBuffer(dst)
	if json.Compact(buffer, text) != nil {
		return AppendString(dst, text)
	}
	return buffer.Bytes()
}

// AppendString appends a JSON string. It keeps bytes that are not UTF-8, which encoding/json would replace.
func AppendString(dst, text []byte) []byte {
	const digits = "0123456789abcdef"
	dst = append(dst, '"')
	for _, c := range text {
		switch {
		case c == '"', c == '\\':
			dst = append(dst, '\\', c)
		case c == '\n':
			dst = append(dst, `\n`...)
		case c == '\t':
			dst = append(dst, `\t`...)
		case c < ' ', c == 0x7F:
			dst = append(dst, '\\', 'u', '0', '0', digits[c>>4], digits[c&0xF])
		default:
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}
