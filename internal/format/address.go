package format

import (
	"bytes"
	"encoding/binary"
	"net/netip"
)

// hexValues maps a hexadecimal digit to its value, and any other byte to 0xff.
var hexValues = func() (values [256]byte) {
	for c := range values {
		switch lower := c | 0x20; {
		case isDigit(byte(c)):
			values[c] = byte(c - '0')
		case 'a' <= lower && lower <= 'f':
			values[c] = byte(lower - 'a' + 10)
		default:
			values[c] = 0xff
		}
	}
	return values
}()

// hex4 reads four hexadecimal digits; the result is negative if they are not.
func hex4(text []byte) int64 {
	digit := func(c byte) int64 { return int64(int8(hexValues[c])) }
	return digit(text[3]) | digit(text[2])<<4 | digit(text[1])<<8 | digit(text[0])<<12
}

// appendUUID reads 32 digits, with or without dashes, as two little-endian halves.
func appendUUID(dst, text []byte) ([]byte, Outcome) {
	places := &[8]uint8{0, 4, 9, 14, 19, 24, 28, 32}
	if len(text) == 32 {
		places = &[8]uint8{0, 4, 8, 12, 16, 20, 24, 28}
	} else if len(text) != 36 || text[8] != '-' || text[13] != '-' || text[18] != '-' || text[23] != '-' {
		return dst, Invalid
	}
	var halves [2]uint64
	for i, place := range places {
		group := hex4(text[place:])
		if group < 0 {
			return dst, Invalid
		}
		halves[i/4] = halves[i/4]<<16 | uint64(group)
	}
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(dst, halves[0]), halves[1]), Exact
}

// parseIPv4 reads a dotted quad. Unlike netip it takes leading zeros, as decimal.
func parseIPv4(text []byte) (address uint32, outcome Outcome) {
	var octet, digits, dots uint32
	for _, c := range text {
		switch {
		case isDigit(c):
			octet, digits = octet*10+uint32(c-'0'), digits+1
			if digits > 3 {
				return 0, Unsure
			}
		case c == '.' && digits > 0 && octet <= 255:
			address, octet, digits, dots = address<<8|octet, 0, 0, dots+1
		default:
			return 0, Invalid
		}
	}
	if dots != 3 || digits == 0 || octet > 255 {
		return 0, Invalid
	}
	return address<<8 | octet, Exact
}

func appendIPv4(dst, text []byte) ([]byte, Outcome) {
	address, outcome := parseIPv4(text)
	return binary.LittleEndian.AppendUint32(dst, address), outcome
}

func appendIPv6(dst, text []byte) ([]byte, Outcome) {
	for _, c := range text {
		if hexValues[c] == 0xff && c != ':' && c != '.' {
			return dst, Invalid
		}
	}
	if bytes.IndexByte(text, ':') < 0 {
		address, outcome := parseIPv4(text)
		return binary.BigEndian.AppendUint32(append(appendZeros(dst, 10), 0xff, 0xff), address),
			max(outcome, unsureIf(len(text) > 1 && text[0] == '0' && text[1] != '.'))
	}
	address, err := netip.ParseAddr(borrowString(text))
	if err == nil {
		raw := address.As16()
		return append(dst, raw[:]...), Exact
	}
	// The server is more lenient than netip about leading zeros and a "::" that stands for nothing.
	colons, gaps := bytes.Count(text, []byte(":")), bytes.Count(text, []byte("::"))
	if bytes.IndexByte(text, '.') < 0 && (gaps > 1 || gaps == 0 && colons != 7) {
		return dst, Invalid
	}
	return dst, Unsure
}
