package chtype

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
)

// This file reads and writes the binary form of a type, which comes before each Dynamic value: a
// byte for the family, then its arguments.

// NullCode is all of a Dynamic value that is NULL, and NullVariant all of such a Variant.
const (
	NullCode    = 0x00
	NullVariant = 0xff
)

// The families that have arguments.
const (
	codeDateTimeIn   = 0x12
	codeDateTime64   = 0x13
	codeDateTime64In = 0x14
	codeFixedString  = 0x16
	codeEnum8        = 0x17
	codeEnum16       = 0x18
	codeDecimal32    = 0x19 // and the next three for wider ones
	codeArray        = 0x1e
	codeTuple        = 0x1f
	codeNamedTuple   = 0x20
	codeNullable     = 0x23
	codeDictionary   = 0x26
	codeMap          = 0x27
	codeDynamic      = 0x2b
	codeByName       = 0x2c
	codeTime64       = 0x34
)

// The most that an encoded type may have. The server takes 1,000 parts by default.
const (
	MaxEncodedParts = 256
	maxEncodedBytes = 16 << 10
)

// ErrNotDecoded means that an encoded type is malformed, too large, or one that only the server reads.
var ErrNotDecoded = errors.New("a type that is not read here")

// plainByCode holds the families without arguments.
var plainByCode = func() (types [256]*Type) {
	for code, name := range map[byte]string{
		0x01: "UInt8", 0x02: "UInt16", 0x03: "UInt32", 0x04: "UInt64", 0x05: "UInt128", 0x06: "UInt256",
		0x07: "Int8", 0x08: "Int16", 0x09: "Int32", 0x0a: "Int64", 0x0b: "Int128", 0x0c: "Int256",
		0x0d: "Float32", 0x0e: "Float64", 0x0f: "Date", 0x10: "Date32", 0x11: "DateTime", 0x15: "String",
		0x1d: "UUID", 0x28: "IPv4", 0x29: "IPv6", 0x2d: "Bool", 0x31: "BFloat16", 0x32: "Time",
	} {
		types[code] = MustParse(name)
	}
	return types
}()

var plainCodes = func() map[string]byte {
	codes := map[string]byte{}
	for code, t := range plainByCode {
		if t != nil {
			codes[t.Name] = byte(code)
		}
	}
	return codes
}()

// Decode reads the encoded type at the start of b, and returns it with its length. The type is
// Known. The error is io.ErrUnexpectedEOF or ErrNotDecoded.
func Decode(b []byte) (t *Type, n int, err error) {
	if len(b) > 0 && plainByCode[b[0]] != nil {
		return plainByCode[b[0]], 1, nil
	}
	d := typeDecoder{in: b[:min(len(b), maxEncodedBytes)]}
	d.spell()
	if d.err != nil {
		if len(b) >= maxEncodedBytes {
			d.err = ErrNotDecoded
		}
		return nil, 0, d.err
	}
	if t, err = Parse(d.name.String()); err != nil || !t.Known() {
		return nil, 0, ErrNotDecoded
	}
	return t, d.pos, nil
}

// typeDecoder spells an encoded type, so that Parse can check its arguments. After the first error
// it reads zeros.
type typeDecoder struct {
	in         []byte
	pos, parts int
	name       strings.Builder
	err        error
}

func (d *typeDecoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

func (d *typeDecoder) byte() byte {
	if d.err != nil || d.pos == len(d.in) {
		d.fail(io.ErrUnexpectedEOF)
		return 0
	}
	d.pos++
	return d.in[d.pos-1]
}

func (d *typeDecoder) number() int {
	n := 0
	for shift := 0; shift < 28; shift += 7 {
		c := d.byte()
		if n |= int(c&0x7f) << shift; c < 0x80 {
			return n
		}
	}
	d.fail(ErrNotDecoded)
	return 0
}

func (d *typeDecoder) text() string {
	n := d.number()
	if n > len(d.in)-d.pos {
		d.fail(io.ErrUnexpectedEOF)
		return ""
	}
	d.pos += n
	return string(d.in[d.pos-n : d.pos])
}

func (d *typeDecoder) printf(format string, args ...any) { fmt.Fprintf(&d.name, format, args...) }

// list spells a family and n arguments.
func (d *typeDecoder) list(family string, n int, argument func()) {
	d.name.WriteString(family + "(")
	for i := 0; i < n && d.err == nil; i++ {
		if i > 0 {
			d.name.WriteString(", ")
		}
		argument()
	}
	d.name.WriteByte(')')
}

func (d *typeDecoder) spell() {
	if d.parts++; d.parts > MaxEncodedParts {
		d.fail(ErrNotDecoded)
	}
	switch code := d.byte(); code {
	case codeDateTimeIn:
		d.printf("DateTime(%s)", d.zone())
	case codeDateTime64:
		d.printf("DateTime64(%d)", d.byte())
	case codeDateTime64In:
		d.printf("DateTime64(%d, %s)", d.byte(), d.zone())
	case codeTime64:
		d.printf("Time64(%d)", d.byte())
	case codeFixedString:
		d.printf("FixedString(%d)", d.number())
	case codeEnum8:
		d.list("Enum8", d.number(), func() { d.printf("%s = %d", quote(d.text(), '\''), int8(d.byte())) })
	case codeEnum16:
		d.list("Enum16", d.number(), func() { d.printf("%s = %d", quote(d.text(), '\''), int16(d.byte())|int16(d.byte())<<8) })
	case codeDecimal32, codeDecimal32 + 1, codeDecimal32 + 2, codeDecimal32 + 3:
		precision := int(d.byte())
		if d.printf("Decimal(%d, %d)", precision, d.byte()); decimalWidth(precision) != 4<<(code-codeDecimal32) {
			d.fail(ErrNotDecoded)
		}
	case codeArray:
		d.list("Array", 1, d.spell)
	case codeNullable:
		d.list("Nullable", 1, d.spell)
	case codeDictionary:
		d.list("LowCardinality", 1, d.spell)
	case codeMap:
		d.list("Map", 2, d.spell)
	case codeTuple:
		d.list("Tuple", d.number(), d.spell)
	case codeNamedTuple:
		d.list("Tuple", d.number(), func() {
			d.name.WriteString(quote(d.text(), '`') + " ")
			d.spell()
		})
	case codeDynamic:
		d.printf("Dynamic(max_types=%d)", d.byte())
	case codeByName:
		name := d.text()
		if d.name.WriteString(name); geo[name] == "" {
			d.fail(ErrNotDecoded)
		}
	default:
		if plainByCode[code] == nil {
			d.fail(ErrNotDecoded)
			return
		}
		d.name.WriteString(plainByCode[code].Name)
	}
}

func (d *typeDecoder) zone() string {
	name := d.text()
	if name == "" {
		d.fail(ErrNotDecoded)
	}
	return quote(name, '\'')
}

// Encode appends the binary form of t. It reports false for a family that Decode does not read.
func (t *Type) Encode(dst []byte) (_ []byte, ok bool) {
	if code, ok := plainCodes[t.Name]; ok {
		return append(dst, code), true
	}
	text := func(s string) { dst = append(binary.AppendUvarint(dst, uint64(len(s))), s...) }
	number := func(code byte, n int) { dst = binary.AppendUvarint(append(dst, code), uint64(n)) }
	switch {
	case geo[t.Name] != "":
		dst = append(dst, codeByName)
		text(t.Name)
		return dst, true
	case strings.HasPrefix(t.Name, "Nested"), strings.HasPrefix(t.Name, "SimpleAggregateFunction"):
		return dst, false
	case t.Kind == DateTime && t.Zone != "":
		dst = append(dst, codeDateTimeIn)
		text(t.Zone)
	case t.Kind == DateTime64 && t.Zone != "":
		number(codeDateTime64In, t.Scale)
		text(t.Zone)
	case t.Kind == DateTime64:
		number(codeDateTime64, t.Scale)
	case t.Kind == Time64:
		number(codeTime64, t.Scale)
	case t.Kind == FixedString:
		number(codeFixedString, t.Width)
	case t.Kind == Enum:
		number(codeEnum8+byte(t.Width-1), len(t.Members))
		for _, m := range t.Members {
			text(m.Name)
			dst = binary.LittleEndian.AppendUint16(dst, uint16(m.Value))[:len(dst)+t.Width]
		}
	case t.Kind == Decimal:
		dst = append(dst, codeDecimal32+map[int]byte{8: 1, 16: 2, 32: 3}[t.Width], byte(t.Precision), byte(t.Scale))
	case t.Kind == Dynamic:
		dst = append(dst, codeDynamic, byte(t.Length))
	case t.Kind == Tuple && t.Fields != nil:
		number(codeNamedTuple, len(t.Elems))
	case t.Kind == Tuple:
		number(codeTuple, len(t.Elems))
	case wrapperCodes[t.Kind] != 0:
		dst = append(dst, wrapperCodes[t.Kind])
	default:
		return dst, false
	}
	for i, elem := range t.Elems {
		if t.Fields != nil {
			text(t.Fields[i])
		}
		if dst, ok = elem.Encode(dst); !ok {
			return dst, false
		}
	}
	return dst, true
}

var wrapperCodes = map[Kind]byte{Array: codeArray, Nullable: codeNullable, LowCardinality: codeDictionary, Map: codeMap}
