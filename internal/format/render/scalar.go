package render

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

const secondsPerDay = 24 * 60 * 60

// appendScalar renders a value of fixed width.
func appendScalar(dst []byte, t *chtype.Type, b []byte) []byte {
	switch t.Kind {
	case chtype.Int, chtype.UInt:
		return appendInteger(dst, b, t.Kind == chtype.Int)
	case chtype.Decimal:
		return appendDecimal(dst, b, t.Scale)
	case chtype.Float:
		return appendFloat(dst, b)
	case chtype.Bool:
		return strconv.AppendBool(dst, b[0] != 0)
	case chtype.Enum:
		return appendMember(dst, t.Members, int16(signed(b)))
	case chtype.UUID:
		high, low := unsigned(b[:8]), unsigned(b[8:])
		return fmt.Appendf(dst, `"%08x-%04x-%04x-%04x-%012x"`, high>>32, uint16(high>>16), uint16(high), low>>48, low&(1<<48-1))
	case chtype.IPv4:
		return append(netip.AddrFrom4([4]byte{b[3], b[2], b[1], b[0]}).AppendTo(append(dst, '"')), '"')
	case chtype.IPv6:
		return append(netip.AddrFrom16([16]byte(b)).AppendTo(append(dst, '"')), '"')
	case chtype.Date:
		return appendDate(dst, int64(unsigned(b)))
	case chtype.Date32:
		return appendDate(dst, signed(b))
	case chtype.DateTime:
		return appendTime(dst, int64(unsigned(b)), 0)
	case chtype.DateTime64:
		return appendTime(dst, signed(b), t.Scale)
	case chtype.Time, chtype.Time64:
		return appendSpan(dst, signed(b), t.Scale)
	default: // FixedString, which the server pads again
		return AppendString(dst, bytes.TrimRight(b, "\x00"))
	}
}

// unsigned reads up to 8 bytes.
func unsigned(b []byte) uint64 {
	var word [8]byte
	copy(word[:], b)
	return binary.LittleEndian.Uint64(word[:])
}

func signed(b []byte) int64 {
	unused := 64 - 8*len(b)
	return int64(unsigned(b)<<unused) >> unused
}

func appendInteger(dst, b []byte, hasSign bool) []byte {
	switch {
	case len(b) <= 8 && hasSign:
		return strconv.AppendInt(dst, signed(b), 10)
	case len(b) <= 8:
		return strconv.AppendUint(dst, unsigned(b), 10)
	}
	bigEndian := slices.Clone(b)
	slices.Reverse(bigEndian)
	n := new(big.Int).SetBytes(bigEndian)
	if hasSign && bigEndian[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
	}
	return n.Append(dst, 10)
}

func appendDecimal(dst, b []byte, scale int) []byte {
	start := len(dst)
	if dst = appendInteger(dst, b, true); scale == 0 {
		return dst
	}
	if dst[start] == '-' {
		start++
	}
	for len(dst)-start <= scale {
		dst = slices.Insert(dst, start, '0')
	}
	return slices.Insert(dst, len(dst)-scale, '.')
}

func appendFloat(dst, b []byte) []byte {
	f := math.Float64frombits(unsigned(b))
	size := max(8*len(b), 32)
	if len(b) <= 4 { // a BFloat16 is the high half of a Float32
		f = float64(math.Float32frombits(uint32(unsigned(b)) << (32 - 8*len(b))))
	}
	switch magnitude := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, `"nan"`...)
	case math.IsInf(f, 1):
		return append(dst, `"inf"`...)
	case math.IsInf(f, -1):
		return append(dst, `"-inf"`...)
	case magnitude == 0 || 1e-6 <= magnitude && magnitude < 1e15:
		return strconv.AppendFloat(dst, f, 'f', -1, size)
	default:
		return strconv.AppendFloat(dst, f, 'e', -1, size)
	}
}

func appendMember(dst []byte, members []chtype.Member, value int16) []byte {
	i, found := slices.BinarySearchFunc(members, value, func(m chtype.Member, v int16) int { return cmp.Compare(m.Value, v) })
	if !found {
		return strconv.AppendInt(dst, int64(value), 10)
	}
	return AppendString(dst, []byte(members[i].Name))
}

func appendDate(dst []byte, days int64) []byte {
	return time.Unix(days*secondsPerDay, 0).UTC().AppendFormat(dst, `"`+time.DateOnly+`"`)
}

// timeLayouts holds a layout for each scale.
var timeLayouts = func() (layouts [10]string) {
	for scale := range layouts {
		layouts[scale] = `"2006-01-02T15:04:05` + strings.TrimSuffix("."+strings.Repeat("0", scale), ".") + `Z"`
	}
	return layouts
}()

func appendTime(dst []byte, ticks int64, scale int) []byte {
	perSecond := int64(math.Pow10(scale))
	return time.Unix(ticks/perSecond, ticks%perSecond*(1e9/perSecond)).UTC().AppendFormat(dst, timeLayouts[scale])
}

// appendSpan writes a Time or a Time64. One past 999 hours has no text, and is written as its ticks.
func appendSpan(dst []byte, ticks int64, scale int) []byte {
	perSecond, sign := int64(math.Pow10(scale)), ""
	if seconds := ticks / perSecond; seconds <= -1000*3600 || seconds >= 1000*3600 {
		return strconv.AppendInt(dst, ticks, 10)
	}
	if ticks < 0 {
		ticks, sign = -ticks, "-"
	}
	seconds := ticks / perSecond
	if dst = fmt.Appendf(dst, `"%s%02d:%02d:%02d`, sign, seconds/3600, seconds/60%60, seconds%60); scale > 0 {
		dst = fmt.Appendf(dst, ".%0*d", scale, ticks%perSecond)
	}
	return append(dst, '"')
}
