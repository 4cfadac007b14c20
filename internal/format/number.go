package format

import (
	"encoding/binary"
	"math"
	"math/bits"
)

func isDigit(c byte) bool { return c-'0' <= 9 }

// countDigits returns the length of the run of digits at the start of text.
func countDigits(text []byte) int {
	for i, c := range text {
		if !isDigit(c) {
			return i
		}
	}
	return len(text)
}

func isDigits(text []byte) bool { return len(text) > 0 && countDigits(text) == len(text) }

// atoi reads at most 18 digits, or 19 for a caller that takes the result as unsigned.
func atoi(digits []byte) int {
	n := 0
	for _, c := range digits {
		n = n*10 + int(c-'0')
	}
	return n
}

func cutSign(text []byte) (rest []byte, negative bool) {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		return text[1:], text[0] == '-'
	}
	return text, false
}

// appendInteger reads an integer that wraps around on overflow. No text at all is 0.
func appendInteger(dst, text []byte, width int, signed bool) ([]byte, Outcome) {
	digits, negative := cutSign(text)
	if len(digits) == 0 && len(text) > 0 || negative && !signed {
		return dst, Invalid
	}
	if len(digits) > 19 || width > 8 {
		if countDigits(digits) < len(digits) {
			return dst, Invalid
		}
		return appendWide(dst, digits, negative, width, signed)
	}
	var v uint64
	for _, c := range digits {
		if !isDigit(c) {
			return dst, Invalid
		}
		v = v*10 + uint64(c-'0')
	}
	most := uint64(math.MaxUint64) >> (64 - 8*width)
	if signed {
		most >>= 1
	}
	outcome := Exact
	if v > most && (!negative || v > most+1) {
		outcome = Lossy
	}
	if negative {
		v = -v
	}
	return appendFixed(dst, v, width), outcome
}

// appendWide is appendInteger for any number of digits and widths up to 256 bits.
func appendWide(dst, digits []byte, negative bool, width int, signed bool) ([]byte, Outcome) {
	var words [4]uint64
	outcome := Exact
	for len(digits) > 0 {
		n := min(len(digits), 18)
		carry := uint64(atoi(digits[:n]))
		for i, word := range words {
			high, low := bits.Mul64(word, uint64(powersOfTen[n]))
			words[i], carry = bits.Add64(low, carry, 0)
			carry += high
		}
		if carry != 0 {
			outcome = Lossy
		}
		digits = digits[n:]
	}
	negative = negative && words != [4]uint64{}
	var encoded [32]byte
	var borrow uint64
	for i, word := range words {
		if negative {
			word, borrow = bits.Sub64(0, word, borrow)
		}
		binary.LittleEndian.PutUint64(encoded[8*i:], word)
	}
	var extension byte
	if negative {
		extension = 0xff
	}
	for _, b := range encoded[width:] {
		if b != extension {
			outcome = Lossy
		}
	}
	if signed && encoded[width-1]>>7 != extension>>7 {
		outcome = Lossy
	}
	return append(dst, encoded[:width]...), outcome
}

var powersOfTen = [...]int64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18}

// Number is a decimal number taken apart: [sign] Whole [. Fraction] [e Exponent].
type Number struct {
	Negative        bool
	Whole, Fraction []byte
	Exponent        int
}

// SplitNumber takes a number apart. The outcome is Exact, Invalid, or Unsure for spellings that
// only some of ClickHouse's parsers take, such as "1e" and "-".
func SplitNumber(text []byte) (n Number, outcome Outcome) {
	text, n.Negative = cutSign(text)
	n.Whole = text[:countDigits(text)]
	text = text[len(n.Whole):]
	if len(text) > 0 && text[0] == '.' {
		n.Fraction = text[1 : 1+countDigits(text[1:])]
		text = text[1+len(n.Fraction):]
	}
	if len(n.Whole)+len(n.Fraction) == 0 {
		outcome = Unsure
	}
	if len(text) > 0 && text[0]|0x20 == 'e' {
		digits, negative := cutSign(text[1:])
		count := countDigits(digits)
		if count == 0 || count > 6 {
			outcome = Unsure
		} else if n.Exponent = atoi(digits[:count]); negative {
			n.Exponent = -n.Exponent
		}
		text = digits[count:]
	}
	for _, c := range text {
		if !isDigit(c) && c != '.' && c != '+' && c != '-' && c|0x20 != 'e' {
			return n, Invalid
		}
		outcome = Unsure
	}
	return n, outcome
}

func allZeros(runs ...[]byte) bool {
	for _, digits := range runs {
		for _, c := range digits {
			if c != '0' {
				return false
			}
		}
	}
	return true
}

// appendDecimal reads a Decimal, cutting off the digits past its scale.
func (e *Encoder) appendDecimal(dst, text []byte) ([]byte, Outcome) {
	n, outcome := SplitNumber(text)
	if len(text) == 0 {
		return appendZeros(dst, e.Width), Exact
	} else if outcome != Exact {
		return dst, outcome
	}
	for len(n.Whole) > 0 && n.Whole[0] == '0' {
		n.Whole = n.Whole[1:]
	}
	// The server counts zeros after the point as digits, so 0.001e5 overflows where 100 fits.
	if len(n.Whole) > e.Precision || len(n.Whole)+n.Exponent > e.Precision-e.Scale {
		return dst, TooLarge
	}
	var room [80]byte
	digits := append(room[:0], n.Whole...)
	kept := min(len(n.Fraction), e.Precision-len(digits))
	digits = append(digits, n.Fraction[:kept]...)
	want := max(len(n.Whole)+n.Exponent+e.Scale, 0)
	for len(digits) < want {
		digits = append(digits, '0')
	}
	if !allZeros(digits[want:], n.Fraction[kept:]) {
		outcome = Lossy
	}
	if e.Width > 8 {
		dst, _ = appendWide(dst, digits[:want], n.Negative, e.Width, true)
		return dst, outcome
	}
	v := atoi(digits[:want])
	if n.Negative {
		v = -v
	}
	return appendFixed(dst, uint64(v), e.Width), outcome
}
