package format

import (
	"encoding/binary"
	"math"
	"strconv"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// The casts here cover only what the column's own parser would either refuse or read alike.

// castString appends a string literal as a value of e's type.
func (e *Encoder) castString(dst, text []byte, o *options) ([]byte, Outcome) {
	if (e.Kind == chtype.Date || e.Kind == chtype.Date32) && len(text) > 10 {
		var m Moment
		if c := cursor(text); !c.standardTime(&m) || len(c) > 0 || text[10] != ' ' {
			return dst, Unsure
		}
		dst, outcome := e.AppendMoment(dst, &m)
		return dst, max(lossyIf(m.Hour+m.Minute+m.Second > 0), unsureIf(outcome != Exact))
	}
	out, outcome := e.append(dst, text, o)
	switch e.Kind {
	case chtype.UUID: // the cast ignores what follows a UUID
		return out, max(outcome, unsureIf(outcome != Exact && len(text) > 32))
	case chtype.FixedString, chtype.IPv4, chtype.IPv6, chtype.Enum, chtype.Bool:
		return out, outcome
	case chtype.Int, chtype.UInt, chtype.Float, chtype.Decimal, chtype.Date, chtype.Date32:
		if len(text) == 0 {
			return dst, Invalid
		}
		if outcome == Exact || outcome == Invalid && text[0] != '-' && text[0] != '+' || outcome == Lossy && e.Kind == chtype.Decimal {
			return out, outcome
		}
	case chtype.DateTime, chtype.DateTime64:
		if outcome == Invalid && o.times != basicTimes && (o.castTimes == o.times || len(text) == 0 || isLetter(text[0])) {
			return dst, Invalid
		}
	default:
	}
	return dst, Unsure
}

// castWord appends a number, true or false as a value of e's type.
func (e *Encoder) castWord(dst, word []byte) ([]byte, Outcome) {
	if e.Kind == chtype.String && (string(word) == "true" || string(word) == "false") {
		return appendString(dst, word), Exact
	} else if e.isNumber() && string(word) == "true" {
		return e.Append(dst, []byte("1"))
	} else if e.isNumber() && string(word) == "false" {
		return e.Append(dst, []byte("0"))
	}
	n, outcome := SplitNumber(word)
	if outcome != Exact || len(n.Whole) > 18 || len(word) > 40 {
		return dst, Unsure
	}
	if digits, _ := cutSign(word); len(digits) == len(n.Whole) {
		v := int64(atoi(digits))
		if n.Negative {
			v = -v
		}
		return e.castInteger(dst, v)
	}
	v, err := strconv.ParseFloat(string(word), 64)
	if err != nil || math.Abs(v) >= 1e15 {
		return dst, Unsure
	}
	var room [48]byte
	switch e.Kind {
	case chtype.Int, chtype.UInt:
		out, outcome := e.Append(dst, strconv.AppendInt(room[:0], int64(v), 10))
		return out, max(lossyIf(v != math.Trunc(v)), unsureIf(outcome != Exact))
	case chtype.String:
		return appendString(dst, strconv.AppendFloat(room[:0], v, 'f', -1, 64)), unsureIf(math.Abs(v) < 1e-4)
	case chtype.DateTime:
		out, outcome := e.castInteger(dst, int64(v))
		return out, max(outcome, lossyIf(v != math.Trunc(v)))
	case chtype.DateTime64:
		// The server scales a Float64; be sure only where cutting and rounding that agree.
		ticks := v * float64(powersOfTen[e.Scale])
		if v < 0 || v > math.MaxUint32 || ticks > 1<<53 || math.Round(ticks) != math.Trunc(ticks) {
			return dst, Unsure
		}
		return appendFixed(dst, uint64(ticks), 8), lossyIf(ticks != math.Trunc(ticks))
	default:
		return dst, Unsure
	}
}

func (e *Encoder) castInteger(dst []byte, v int64) ([]byte, Outcome) {
	var room [24]byte
	text := strconv.AppendInt(room[:0], v, 10)
	var outcome Outcome
	switch e.Kind {
	case chtype.Int, chtype.UInt:
		if _, outcome = e.Append(dst, text); e.Width <= 8 {
			return appendFixed(dst, uint64(v), e.Width), lossyIf(outcome != Exact)
		}
		dst, outcome = e.Append(dst, text)
	case chtype.String, chtype.Bool:
		dst, outcome = e.Append(dst, text)
	case chtype.Enum:
		if dst, outcome = e.appendMemberNumber(dst, text); outcome == Invalid {
			return dst, Invalid
		}
	case chtype.UUID:
		return dst, Invalid
	case chtype.Date, chtype.DateTime:
		dst, outcome = e.appendTicks(dst, text)
	default:
		outcome = Unsure
	}
	return dst, unsureIf(outcome != Exact)
}

// timeCall reads the rest of toDateTime(literal[, zone]) or toDateTime64(literal, scale[, zone]),
// which is how clickhouse-go binds a time, and appends the result as a value of e's type.
func (d *decoder) timeCall(e *Encoder) Outcome {
	result := Encoder{Type: chtype.Type{Kind: chtype.DateTime, Width: 4}, zone: d.schema.zone}
	if d.TakeText("64") {
		result.Kind, result.Width = chtype.DateTime64, 8
	}
	if d.expect('(') != nil {
		return Unsure
	}
	quoted := d.SkipSpace() == '\''
	literal := d.Word()
	if quoted {
		literal = d.plainString()
	}
	if result.Kind == chtype.DateTime64 {
		if d.expect(',') != nil || !isDigit(d.SkipSpace()) {
			return Unsure
		}
		result.Scale = int(d.Peek() - '0')
		d.Pos++
	}
	if d.SkipSpace(); d.Take(',') {
		d.SkipSpace()
		result.zone = loadZone(borrowString(d.plainString()))
	}
	if d.expect(')') != nil || result.zone == nil {
		return Unsure
	}

	var room [8]byte
	outcome := Unsure
	if quoted {
		_, outcome = result.appendDateTime(room[:0], literal, d.castTimes)
	} else if isDigits(literal) && len(literal) <= 10 && atoi(literal) <= math.MaxUint32 {
		_, outcome = result.AppendUnix(room[:0], int64(atoi(literal)), 0)
	}
	ticks := int64(binary.LittleEndian.Uint64(room[:]))
	if outcome != Exact || ticks < 0 {
		return Unsure
	}
	seconds, nanos := ticks/powersOfTen[result.Scale], ticks%powersOfTen[result.Scale]*powersOfTen[9-result.Scale]
	switch e.Kind {
	case chtype.DateTime, chtype.DateTime64:
		lost := nanos % powersOfTen[9-e.Scale]
		d.Out, outcome = e.AppendUnix(d.Out, seconds, int(nanos-lost))
		return max(lossyIf(lost > 0), unsureIf(outcome != Exact))
	case chtype.Date, chtype.Date32:
		d.Out, outcome = e.appendDay(d.Out, result.zone.day(time.Unix(seconds, 0)))
		return max(Lossy, unsureIf(outcome != Exact))
	default:
		return Unsure
	}
}

// plainString consumes a string in single quotes that has no escapes; otherwise it returns nil.
func (s *Scanner) plainString() []byte {
	if !s.Take('\'') {
		return nil
	}
	start := s.Pos
	if s.Pos = indexAny(s.In, start, '\'', '\\', '\\'); !s.Take('\'') {
		return nil
	}
	return s.In[start : s.Pos-1]
}
