package format

import (
	"bytes"
	"math"
	"math/big"
	"math/bits"
	"strconv"
	"sync"
)

// appendFloat reads a float, correctly rounded if precise is set.
func appendFloat(dst, text []byte, width int, precise bool) ([]byte, Outcome) {
	if width == 2 { // a BFloat16 is the high half of a Float32
		out, outcome := appendFloat(dst, text, 4, precise)
		if outcome > Lossy {
			return dst, outcome
		}
		return append(out[:len(dst)], out[len(dst)+2:]...), outcome
	}
	n, outcome := SplitNumber(text)
	switch {
	case outcome != Exact:
		return appendFloatWord(dst, text, width, precise, outcome)
	case !precise:
		return appendRoughFloat(dst, n, width)
	case len(text) > 300:
		return dst, Unsure
	}
	// A mantissa and a power of ten that are both exact give a correctly rounded quotient.
	if len(n.Whole)+len(n.Fraction) <= 15 && n.Exponent == 0 {
		scale := powersOfTen[len(n.Fraction)]
		mantissa := int64(atoi(n.Whole))*scale + int64(atoi(n.Fraction))
		if width == 8 {
			return appendFloatValue(dst, float64(mantissa)/float64(scale), n.Negative, 8), Exact
		} else if mantissa < 1<<24 && scale <= 1e10 {
			return appendFloatValue(dst, float64(float32(mantissa)/float32(scale)), n.Negative, 4), Exact
		}
	}
	digits, _ := cutSign(text)
	v, err := strconv.ParseFloat(borrowString(digits), 8*width)
	if err != nil || v == 0 && !allZeros(n.Whole, n.Fraction) {
		outcome = Lossy
	}
	return appendFloatValue(dst, v, n.Negative, width), outcome
}

func appendFloatValue(dst []byte, v float64, negative bool, width int) []byte {
	if negative {
		v = -v
	}
	if width == 4 {
		return appendFixed(dst, uint64(math.Float32bits(float32(v))), 4)
	}
	return appendFixed(dst, math.Float64bits(v), 8)
}

// appendFloatWord reads the floats that are not numbers; otherwise is SplitNumber's outcome.
func appendFloatWord(dst, text []byte, width int, precise bool, otherwise Outcome) ([]byte, Outcome) {
	word, negative := cutSign(text)
	var room [len("infinity") + 1]byte
	var pattern uint64
	switch string(appendLower(room[:0], word[:min(len(word), len(room))])) {
	case "inf", "infinity":
		pattern = 0x7ff0 << 48
	case "nan":
		pattern = 0x7ff8 << 48
	default:
		switch {
		case len(word) > 0 && (word[0] == '+' || word[0] == '-'):
			return dst, Unsure
		case precise && (len(word) < 8 || !bytes.ContainsAny(word, "eE")): // not just a very long exponent
			return dst, Invalid
		}
		return dst, otherwise
	}
	if negative {
		pattern |= 1 << 63
	}
	if width == 4 {
		pattern = pattern>>63<<31 | 0x7f80<<16 | pattern>>51&1<<22
	}
	return appendFixed(dst, pattern, width), Exact
}

// appendRoughFloat computes what an x86 server does without precise_float_parsing, which older
// versions lack: it adds the scaled fraction to the whole part and scales the sum, rounding each time.
func appendRoughFloat(dst []byte, n Number, width int) ([]byte, Outcome) {
	const mostDigits = 19
	zeros := 0
	for zeros < len(n.Fraction) && n.Fraction[zeros] == '0' {
		zeros++
	}
	fraction := n.Fraction[zeros:min(len(n.Fraction), zeros+mostDigits)]
	if len(n.Whole) > mostDigits || zeros > 100 || max(n.Exponent, -n.Exponent) > mostPower {
		return dst, Unsure
	}
	round := func(v float64) float64 {
		if width == 4 {
			return float64(float32(v))
		}
		return v
	}
	whole := uint64(atoi(n.Whole))
	v := float64(whole)
	if width == 4 {
		v = float64(float32(whole))
	}
	v = round(v + round(scaleExtended(uint64(atoi(fraction)), -zeros-len(fraction))))
	if n.Exponent != 0 {
		v = round(v * round(roughPowers()[n.Exponent+mostPower].short))
	}
	return appendFloatValue(dst, v, n.Negative, width), Exact
}

// roughPower is a power of ten as a 64-bit float, and as the 80-bit one mantissa × 2^exponent.
type roughPower struct {
	short    float64
	mantissa uint64
	exponent int
}

const mostPower = 180

var roughPowers = sync.OnceValue(func() (powers []roughPower) {
	for power := -mostPower; power <= mostPower; power++ {
		text := "1e" + strconv.Itoa(power)
		short, _ := strconv.ParseFloat(text, 64)
		v, _, _ := big.ParseFloat(text, 10, 64, big.ToNearestEven)
		exponent := v.MantExp(v)
		mantissa, _ := v.SetMantExp(v, 64).Uint64()
		powers = append(powers, roughPower{short, mantissa, exponent - 64})
	}
	return powers
})

// scaleExtended multiplies an integer by 10^power in 80-bit floats.
func scaleExtended(mantissa uint64, power int) float64 {
	if mantissa == 0 {
		return 0
	}
	shift, factor := bits.LeadingZeros64(mantissa), roughPowers()[power+mostPower]
	high, low := bits.Mul64(mantissa<<shift, factor.mantissa)
	exponent := factor.exponent - shift + 64
	if high>>63 == 0 {
		high, low, exponent = high<<1|low>>63, low<<1, exponent-1
	}
	if roundUp := low > 1<<63 || low == 1<<63 && high&1 == 1; roundUp && high < math.MaxUint64 {
		high++
	}
	return math.Ldexp(float64(high), exponent)
}
