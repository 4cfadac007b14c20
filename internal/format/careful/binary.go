package careful

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"strconv"

	"github.com/google/uuid"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// bytesStart opens a string of hexadecimal bytes. JSON has no such escape, so no text can be taken for one.
const bytesStart = `"\x`

// binaryValue reads the scanner's next value if it has one of the forms of Options.Binary.
func (r *Reader) binaryValue(e *format.Encoder) (taken bool, err error) {
	s := &r.scanner
	start := s.Pos
	// ClickHouse writes an IPv4 to Parquet as the integer that it stores, and older releases a Date too.
	if e.Kind == chtype.IPv4 || e.Kind == chtype.Date {
		if n, err := strconv.ParseUint(string(s.Word()), 10, 8*e.Width); err == nil {
			var stored [8]byte
			binary.LittleEndian.PutUint64(stored[:], n)
			r.rows.Out = append(r.rows.Out, stored[:e.Width]...)
			return true, nil
		}
		s.Pos = start
	}
	if !s.TakeText(bytesStart) {
		return false, nil
	}
	digits, _, closed := bytes.Cut(s.In[s.Pos:], []byte(`"`))
	var ok bool
	if r.arena, ok = format.Grow(r.memory, r.arena[:0], len(digits)/2); !ok {
		return true, r.memory.Err()
	}
	value, err := hex.AppendDecode(r.arena, digits)
	if err != nil || !closed {
		return true, refuse(s.In[start:], `expected pairs of hexadecimal digits after \x`)
	}
	s.Pos += len(digits) + 1
	switch isWide := len(value) == e.Width && e.Width >= 16; {
	case isWide && e.Kind == chtype.UUID:
		value = []byte(uuid.UUID(value).String())
	case isWide && (e.Kind == chtype.IPv6 || e.Kind == chtype.Int || e.Kind == chtype.UInt):
		r.rows.Out = append(r.rows.Out, value...)
		return true, nil
	}
	return true, r.scalar(e, value, false)
}
