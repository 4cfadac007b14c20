package careful

import (
	"bytes"
	"encoding/binary"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// marks is a set of decimal marks.
type marks uint8

const (
	point marks = 1 << iota
	comma
)

// markLines are the titles with which Header passes on the marks that a file has shown.
var markLines = [...]string{point: "# decimal mark: point\n", comma: "# decimal mark: comma\n", point | comma: "# decimal mark: both\n"}

func markOf(c byte) marks {
	if c == ',' {
		return comma
	}
	return point
}

// number appends a number if its column can hold it unchanged. A float may round a fraction.
func (r *Reader) number(e *format.Encoder, written []byte, local bool) (err error) {
	isInteger := e.Kind == chtype.Int || e.Kind == chtype.UInt
	text := written
	if local {
		if text, err = r.delocalize(written, isInteger); err != nil {
			return err
		}
	}
	if isInteger && bytes.EqualFold(text, []byte("true")) {
		text = []byte("1")
	} else if isInteger && bytes.EqualFold(text, []byte("false")) {
		text = []byte("0")
	}
	n, outcome := format.SplitNumber(text)
	switch {
	case e.Kind == chtype.Float:
		return r.float(e, written, text, n)
	case outcome != format.Exact:
		return refuse(written, "not a number")
	case local && isInteger && n.Exponent > 10 && len(n.Fraction) > 0 && len(n.Fraction) < n.Exponent:
		return refuse(written, "a spreadsheet has rounded this integer; save it with all its digits")
	case n.Exponent != 0 || len(n.Fraction) > 0 || n.Negative || len(n.Whole) < len(text):
		text = r.plain(n)
	}
	if isInteger && bytes.IndexByte(text, '.') >= 0 {
		return refuse(written, "%s would lose the fraction", e.Name)
	}
	r.rows.Out, outcome = e.Append(r.rows.Out, text)
	if outcome == format.Lossy && e.Kind == chtype.Decimal {
		return refuse(written, "%s would lose digits: it keeps %d after the point", e.Name, e.Scale)
	} else if outcome != format.Exact {
		return refuse(written, "out of range for %s (overflow)", e.Name)
	}
	return nil
}

// plain writes a number with no exponent, no needless zero and no needless sign.
func (r *Reader) plain(n format.Number) []byte {
	const farthest = 100 // no type has this many digits, so moving the point further changes no verdict
	digits := append(append(r.digits[:0], n.Whole...), n.Fraction...)
	size := len(digits)
	significant := bytes.TrimLeft(digits, "0")
	whole := min(max(len(n.Whole)-(size-len(significant))+n.Exponent, -farthest), farthest)
	if significant = bytes.TrimRight(significant, "0"); len(significant) == 0 {
		return []byte("0")
	}
	if n.Negative {
		digits = append(digits, '-')
	}
	for i := min(whole-1, 0); i < max(whole, len(significant)); i++ {
		if i == whole {
			digits = append(digits, '.')
		}
		if i >= 0 && i < len(significant) {
			digits = append(digits, significant[i])
		} else {
			digits = append(digits, '0')
		}
	}
	r.digits = digits
	return digits[size:]
}

func (r *Reader) float(e *format.Encoder, written, text []byte, n format.Number) error {
	start := len(r.rows.Out)
	var outcome format.Outcome
	if r.rows.Out, outcome = e.Append(r.rows.Out, text); outcome == format.Lossy {
		return refuse(written, "out of range for %s (overflow)", e.Name)
	} else if outcome != format.Exact {
		return refuse(written, "not a number")
	}
	if len(n.Whole) < 2*e.Width && e.Width > 2 || len(n.Whole) < 3 || len(n.Fraction) > 0 || n.Exponent != 0 {
		return nil
	}
	// A long whole number is more likely a count or an id than a measurement: every digit matters.
	var stored float64
	switch value := r.rows.Out[start:]; e.Width {
	case 2:
		stored = float64(math.Float32frombits(uint32(binary.LittleEndian.Uint16(value)) << 16))
	case 4:
		stored = float64(math.Float32frombits(binary.LittleEndian.Uint32(value)))
	default:
		stored = math.Float64frombits(binary.LittleEndian.Uint64(value))
	}
	whole := strings.TrimLeft(string(n.Whole), "0")
	exact := strconv.FormatFloat(math.Abs(stored), 'f', 0, 64)
	if whole != "" && whole != exact && whole != strconv.FormatFloat(math.Abs(stored), 'f', -1, max(8*e.Width, 32)) {
		return refuse(written, "%s would lose digits: the nearest that it holds is %s", e.Name, exact)
	}
	return nil
}

var (
	typography = strings.NewReplacer("\u2212", "-", "\u00a0", " ", "\u202f", " ", "\u2009", " ", "\u2019", " ", "'", " ")
	// grouped matches a sign, digits in groups of three (or India's two) and an optional fraction.
	grouped = regexp.MustCompile(`^([+-]?)([1-9]\d{0,2}(?:(?: \d{3})+|(?:,\d{2})*(?:,\d{3})+|(?:\.\d{3})+))(?:([.,])(\d+))?$`)
)

// delocalize rewrites a number with a decimal comma or with groups of digits. What is no number
// it returns as it is.
func (r *Reader) delocalize(written []byte, isInteger bool) ([]byte, error) {
	at, others := -1, false
	for i, c := range written {
		if (c == '.' || c == ',') && at < 0 {
			at = i
		} else if c == '.' || c == ',' || c == ' ' || c == '\'' || c >= 0x80 {
			others = true
		}
	}
	if others {
		text := typography.Replace(string(written))
		parts := grouped.FindStringSubmatch(text)
		switch {
		case parts != nil && (parts[3] != "" || strings.Count(text, ".")+strings.Count(text, ",") != 1):
			return r.ungroup(written, parts)
		case text != string(written):
			return r.delocalize([]byte(text), isInteger)
		}
		return written, nil
	}
	if at < 0 {
		return written, nil
	}
	mark, text := markOf(written[at]), written
	if mark == comma {
		r.local = append(r.local[:0], written...)
		text, r.local[at] = r.local, '.'
	}
	n, outcome := format.SplitNumber(text)
	if outcome != format.Exact {
		return written, nil
	}
	if len(text)-at == 4 && len(n.Fraction) == 3 && len(n.Whole) >= 1 && len(n.Whole) <= 3 && n.Whole[0] != '0' {
		return r.settle(written, text, at, isInteger)
	}
	return text, r.noteMark(written, mark)
}

func (r *Reader) ungroup(written []byte, parts []string) ([]byte, error) {
	sign, whole, mark, fraction := parts[1], parts[2], parts[3], parts[4]
	text := sign + strings.NewReplacer(" ", "", ",", "", ".", "").Replace(whole)
	if mark == "" {
		return []byte(text), nil
	}
	if strings.Contains(whole, mark) {
		return written, nil
	}
	return []byte(text + "." + fraction), r.noteMark(written, markOf(mark[0]))
}

// noteMark records a mark that can only be a decimal one.
func (r *Reader) noteMark(written []byte, mark marks) error {
	if chosen := r.chosenMark(); chosen != 0 && chosen != mark {
		return refuse(written, "not a number with a decimal %s", r.options.DecimalMark)
	}
	r.marks |= mark
	return nil
}

func (r *Reader) chosenMark() marks {
	switch r.options.DecimalMark {
	case "point":
		return point
	case "comma":
		return comma
	}
	return 0
}

// settle reads a number such as 1,234 or 1.234, whose mark is written[at]. text has a point there.
func (r *Reader) settle(written, text []byte, at int, isInteger bool) ([]byte, error) {
	mark, known := markOf(written[at]), r.chosenMark()
	var usual marks
	switch delimiter := r.header.delimiter; {
	case isInteger && delimiter != ',':
	case delimiter == ';':
		usual = comma
	default:
		usual = point
	}
	switch {
	case known == mark, known == 0 && (r.marks == mark || r.marks == 0 && usual == mark):
		return text, nil
	case known != 0, isInteger && r.marks == (point|comma)&^mark:
		return append(bytes.Clone(text[:at]), text[at+1:]...), nil
	}
	return nil, refuse(written, "ambiguous number: %q may mark decimals or thousands; set decimal_mark=point or decimal_mark=comma", written[at])
}
