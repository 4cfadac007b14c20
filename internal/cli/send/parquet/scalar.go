package parquet

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

const (
	secondsPerDay = 24 * 60 * 60
	// julianEpoch is the day number of 1970-01-01 in an INT96 timestamp.
	julianEpoch = 2440588
	// maxScale is above that of any ClickHouse Decimal.
	maxScale = 100
	// integerLimit is above any ClickHouse integer.
	integerLimit = 1 << 256
)

// scalar appends a leaf's value that is not null.
type scalar func(dst []byte, v parquet.Value) []byte

func logicalType(t parquet.Type) format.LogicalTypeValue {
	if logical := t.LogicalType(); logical != nil {
		return logical.Value
	}
	return nil
}

func scalarOf(t parquet.Type) scalar {
	switch logical := logicalType(t).(type) {
	case *format.DecimalType:
		scale := int(logical.Scale)
		return func(dst []byte, v parquet.Value) []byte { return appendDecimal(dst, v, scale) }
	case *format.DateType:
		return func(dst []byte, v parquet.Value) []byte {
			return appendTime(dst, time.Unix(int64(v.Int32())*secondsPerDay, 0), time.DateOnly)
		}
	case *format.TimestampType:
		// As in ClickHouse, one that is not marked as UTC counts as UTC too.
		unit := logical.Unit.Value.Duration()
		perSecond := int64(time.Second / unit)
		return func(dst []byte, v parquet.Value) []byte {
			return appendTime(dst, time.Unix(v.Int64()/perSecond, v.Int64()%perSecond*int64(unit)), time.RFC3339Nano)
		}
	case *format.TimeType:
		unit := logical.Unit.Value.Duration()
		return func(dst []byte, v parquet.Value) []byte { return appendTimeOfDay(dst, time.Duration(integer(v))*unit) }
	case *format.UUIDType:
		return func(dst []byte, v parquet.Value) []byte {
			return strconv.AppendQuote(dst, uuid.UUID(v.ByteArray()).String())
		}
	case *format.IntType:
		if !logical.IsSigned {
			return appendUnsigned
		}
	}
	return appendPlain
}

func integer(v parquet.Value) int64 {
	if v.Kind() == parquet.Int32 {
		return int64(v.Int32())
	}
	return v.Int64()
}

func appendUnsigned(dst []byte, v parquet.Value) []byte {
	if v.Kind() == parquet.Int32 {
		return strconv.AppendUint(dst, uint64(v.Uint32()), 10)
	}
	return strconv.AppendUint(dst, v.Uint64(), 10)
}

// appendPlain writes a value by its physical type.
func appendPlain(dst []byte, v parquet.Value) []byte {
	switch v.Kind() {
	case parquet.Boolean:
		return strconv.AppendBool(dst, v.Boolean())
	case parquet.Int32, parquet.Int64:
		return strconv.AppendInt(dst, integer(v), 10)
	case parquet.Int96:
		words := v.Int96()
		return appendTime(dst, time.Unix((int64(words[2])-julianEpoch)*secondsPerDay, int64(words[1])<<32|int64(words[0])), time.RFC3339Nano)
	case parquet.Float:
		return appendFloat(dst, float64(v.Float()))
	case parquet.Double:
		return appendFloat(dst, v.Double())
	case parquet.ByteArray:
		if utf8.Valid(v.ByteArray()) {
			return appendText(dst, v.ByteArray())
		}
	case parquet.FixedLenByteArray:
	default:
		return append(dst, "null"...)
	}
	return append(hex.AppendEncode(append(dst, `"\x`...), v.ByteArray()), '"')
}

func appendFloat16(dst []byte, v parquet.Value) []byte {
	return appendFloat(dst, float16(binary.LittleEndian.Uint16(v.ByteArray())))
}

// float16 reads a half-precision float: a sign, 5 bits of exponent and 10 of fraction.
func float16(bits uint16) float64 {
	sign, exponent, fraction := 1-2*float64(bits>>15), int(bits>>10&31), float64(bits&1023)
	switch {
	case exponent == 0:
		return sign * math.Ldexp(fraction, -24)
	case exponent < 31:
		return sign * math.Ldexp(1024+fraction, exponent-25)
	case fraction == 0:
		return math.Inf(int(sign))
	}
	return math.NaN()
}

// appendFloat writes in full what could be an integer, since the reader refuses one that its column
// would change. The largest floats have more digits than the reader takes.
func appendFloat(dst []byte, f float64) []byte {
	switch {
	case math.IsNaN(f) || math.IsInf(f, 0):
		return strconv.AppendQuote(dst, strings.ToLower(strconv.FormatFloat(f, 'g', -1, 64)))
	case f == math.Trunc(f) && math.Abs(f) < integerLimit:
		return strconv.AppendFloat(dst, f, 'f', 0, 64)
	}
	return strconv.AppendFloat(dst, f, 'g', -1, 64)
}

func appendText(dst, text []byte) []byte {
	dst = append(dst, '"')
	for _, c := range text {
		switch {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c < ' ':
			dst = hex.AppendEncode(append(dst, `\u00`...), []byte{c})
		default:
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}

func appendTime(dst []byte, t time.Time, layout string) []byte {
	return append(t.UTC().AppendFormat(append(dst, '"'), layout), '"')
}

func appendTimeOfDay(dst []byte, span time.Duration) []byte {
	sign := ""
	if span < 0 {
		sign, span = "-", -span
	}
	rest := time.Time{}.Add(span % time.Hour).Format("04:05.999999999")
	return fmt.Appendf(dst, `"%s%02d:%s"`, sign, int64(span/time.Hour), rest)
}

// appendDecimal takes an integer, or bytes in big-endian two's complement.
func appendDecimal(dst []byte, v parquet.Value, scale int) []byte {
	var n big.Int
	if v.Kind() == parquet.Int32 || v.Kind() == parquet.Int64 {
		n.SetInt64(integer(v))
	} else if raw := v.ByteArray(); n.SetBytes(raw).Sign() > 0 && raw[0] >= 0x80 {
		n.Sub(&n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(raw))))
	}
	if scale <= 0 || scale > maxScale {
		if dst = n.Append(dst, 10); scale != 0 {
			dst = fmt.Appendf(dst, "e%d", -scale)
		}
		return dst
	}
	if n.Sign() < 0 {
		dst = append(dst, '-')
	}
	digits := n.Abs(&n).String()
	digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
	return append(append(append(dst, digits[:len(digits)-scale]...), '.'), digits[len(digits)-scale:]...)
}
