package format

import (
	"math"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// Moment is a time taken apart.
type Moment struct {
	Year, Month, Day     int
	Hour, Minute, Second int
	Nanos                int
	// Offset is in seconds east of UTC. Without HasOffset, the column's zone applies.
	Offset    int
	HasOffset bool
}

// ValidDate reports whether the month has such a day.
func (m *Moment) ValidDate() bool {
	if m.Month < 1 || m.Month > 12 || m.Day < 1 {
		return false
	}
	return m.Day <= 28 || m.Day <= int(dayNumber(m.Year+m.Month/12, m.Month%12+1, 1)-dayNumber(m.Year, m.Month, 1))
}

// dayNumber counts days from 1970-01-01. A day past the end of its month runs into the next.
func dayNumber(year, month, day int) int64 {
	// Years that start in March have their leap day last. Adding 400 keeps year 0 positive.
	y, m := uint(year+400), uint(month)
	if m <= 2 {
		y, m = y-1, m+12
	}
	return int64(365*y+y/4-y/100+y/400+(153*(m-3)+2)/5) + int64(day) - 865566
}

// appendDate reads YYYYMMDD, or year, month and day with any one byte between them.
func (e *Encoder) appendDate(dst, text []byte) ([]byte, Outcome) {
	var m Moment
	if n := countDigits(text); n == 8 && len(text) == 8 {
		m.Year, m.Month, m.Day = atoi(text[:4]), atoi(text[4:6]), atoi(text[6:])
	} else if n != 4 || len(text) == 4 {
		return dst, Invalid
	} else {
		c := cursor(text[5:])
		m.Year = atoi(text[:4])
		if !c.number(&m.Month, 1, 2) || len(c) == 0 {
			return dst, Invalid
		}
		if c = c[1:]; !c.number(&m.Day, 1, 2) || len(c) > 0 {
			return dst, Invalid
		}
	}
	return e.AppendMoment(dst, &m)
}

// isShortDate reports whether a field without quotes is only the start of a date. The server takes
// any byte for a date's separator, and so may find the rest in the next fields.
func (e *Encoder) isShortDate(text []byte) bool {
	return len(text) < 8 && e.Kind >= chtype.Date && e.Kind <= chtype.DateTime64 && countDigits(text) == 4
}

// AppendMoment appends m as a Date, Date32, DateTime or DateTime64. The outcome is Lossy for a time
// that does not exist or that the type cannot hold whole; a date type ignores the time of day.
func (e *Encoder) AppendMoment(dst []byte, m *Moment) ([]byte, Outcome) {
	outcome := Exact
	if !m.ValidDate() || m.Hour > 23 || m.Minute > 59 || m.Second > 59 {
		outcome = Lossy
	}
	day := int64(firstDay)
	if m.Month >= 1 && m.Month <= 12 && m.Day >= 1 && m.Day <= 31 {
		day = dayNumber(m.Year, m.Month, m.Day)
	}
	if e.Kind == chtype.Date || e.Kind == chtype.Date32 {
		dst, clamped := e.appendDay(dst, day)
		return dst, max(outcome, clamped)
	}
	seconds := day*secondsPerDay + int64(m.Hour*3600+m.Minute*60+m.Second)
	switch {
	case m.HasOffset:
		seconds -= int64(m.Offset)
	case e.zone == nil:
		return dst, Unsure
	case e.Kind == chtype.DateTime && (seconds < -secondsPerDay || seconds > math.MaxUint32+secondsPerDay): // clamped in any zone
	default:
		var found Outcome
		seconds, found = e.zone.instant(seconds)
		outcome = max(outcome, found)
	}
	dst, fitted := e.AppendUnix(dst, seconds, m.Nanos)
	return dst, max(outcome, fitted)
}

func (e *Encoder) appendDay(dst []byte, day int64) ([]byte, Outcome) {
	if e.Kind == chtype.Date {
		return appendClamped(dst, day, 0, math.MaxUint16, 2)
	}
	return appendClamped(dst, day, firstDay, lastDay, 4)
}

func appendClamped(dst []byte, v, least, most int64, width int) ([]byte, Outcome) {
	if v < least || v > most {
		return appendFixed(dst, uint64(min(max(v, least), most)), width), Lossy
	}
	return appendFixed(dst, uint64(v), width), Exact
}

// AppendUnix appends an instant as a DateTime or a DateTime64, as AppendMoment does.
func (e *Encoder) AppendUnix(dst []byte, seconds int64, nanos int) ([]byte, Outcome) {
	tick, outcome := uint32(powersOfTen[9-e.Scale]), Exact
	if uint32(nanos)%tick != 0 {
		outcome = Lossy
	}
	if e.Kind == chtype.DateTime {
		dst, clamped := appendClamped(dst, seconds, 0, math.MaxUint32, 4)
		return dst, max(outcome, clamped)
	}
	if e.Scale == 9 && (seconds > math.MaxInt64/1_000_000_000 || seconds == math.MaxInt64/1_000_000_000 && nanos > math.MaxInt64%1_000_000_000) {
		return dst, TooLarge
	}
	if seconds < firstDay*secondsPerDay || seconds >= (lastDay+1)*secondsPerDay {
		if e.Scale > 7 || seconds < year1 || seconds >= year10000 {
			return dst, Unsure
		}
		outcome = Lossy // stored, but outside the range that the type promises to show
	}
	return appendFixed(dst, uint64(seconds*powersOfTen[e.Scale]+int64(uint32(nanos)/tick)), 8), outcome
}

// Location returns the zone of a DateTime or a DateTime64, or nil if it is unknown here.
func (e *Encoder) Location() *time.Location {
	if e.zone == nil {
		return nil
	}
	return e.zone.location
}

// appendTicks reads a bare integer: days for a date, seconds for a DateTime, ticks for a DateTime64.
func (e *Encoder) appendTicks(dst, text []byte) ([]byte, Outcome) {
	digits, negative := cutSign(text)
	switch {
	case countDigits(digits) < len(digits):
		return dst, Invalid
	case e.Kind == chtype.DateTime64 && len(digits) > 0:
		return appendInteger(dst, text, 8, true)
	case len(digits) == 0 || len(digits) > 18 || negative && e.Kind == chtype.Date:
		return dst, Unsure
	}
	v := int64(atoi(digits))
	if negative {
		v = -v
	}
	if e.Kind == chtype.DateTime {
		return e.AppendUnix(dst, v, 0)
	}
	dst, outcome := e.appendDay(dst, v)
	if outcome != Exact {
		outcome = Unsure
	}
	return dst, outcome
}
