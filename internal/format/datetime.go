package format

import (
	"bytes"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// timeSyntax is a value of date_time_input_format.
type timeSyntax uint8

const (
	basicTimes timeSyntax = iota
	bestEffortTimes
	bestEffortUSTimes
)

// cursor is the unread rest of a date or a time. Its methods consume only what they match.
type cursor []byte

func (c *cursor) take(b byte) bool {
	if len(*c) == 0 || (*c)[0] != b {
		return false
	}
	*c = (*c)[1:]
	return true
}

// number reads a run of digits whose length is in the given range.
func (c *cursor) number(v *int, least, most int) bool {
	n := countDigits(*c)
	if n < least || n > most {
		return false
	}
	*v, *c = atoi((*c)[:n]), (*c)[n:]
	return true
}

// word reads one of the given names, or its first three letters, and returns its index or -1.
func (c *cursor) word(names []string) int {
	n := 0
	for n < len(*c) && isLetter((*c)[n]) {
		n++
	}
	i := slices.IndexFunc(names, func(name string) bool {
		return (n == 3 || n == len(name)) && strings.EqualFold(string((*c)[:n]), name[:n])
	})
	if i >= 0 {
		*c = (*c)[n:]
	}
	return i
}

// fraction reads the digits after a decimal point as nanoseconds, and returns how many there are.
func (c *cursor) fraction(nanos *int) int {
	n := countDigits(*c)
	kept := min(n, 9)
	*nanos, *c = atoi((*c)[:kept])*int(powersOfTen[9-kept]), (*c)[n:]
	return n
}

func isLetter(c byte) bool { return c|0x20-'a' < 26 }

var (
	monthNames = strings.Fields("january february march april may june july august september october november december")
	dayNames   = strings.Fields("monday tuesday wednesday thursday friday saturday sunday")
)

// appendDateTime reads a DateTime or a DateTime64. The server's best-effort parser takes far more
// spellings than the common ones here; the rest are Unsure.
func (e *Encoder) appendDateTime(dst, text []byte, syntax timeSyntax) ([]byte, Outcome) {
	var m Moment
	c := cursor(text)
	if !c.standardTime(&m) {
		if syntax == basicTimes {
			return e.appendBasic(dst, text)
		}
		if n := countDigits(text); n > 4 && n != 8 && n != 14 {
			return e.appendEpoch(dst, text, n)
		}
		if !c.bestEffortDate(&m, syntax) || !c.bestEffortTime(&m) {
			return dst, unknownTime(text)
		}
	}
	if (syntax != basicTimes || e.Kind == chtype.DateTime64) && c.take('.') {
		if n := c.fraction(&m.Nanos); n == 0 || n > 18 {
			return dst, Unsure
		}
	}
	switch {
	case syntax == basicTimes:
		if len(c) > 0 {
			return dst, Invalid
		}
		return e.appendBasicMoment(dst, &m)
	case m.Year == 0 || m.Month == 0 || m.Day == 0:
		return dst, Unsure
	case len(c) > 0 && !c.offset(&m):
		if rest := bytes.TrimLeft(c, " "); len(rest) > 0 && (rest[0] == ',' || rest[0] == '[') || isForeignWord(rest) {
			return dst, Invalid
		}
		return dst, Unsure
	case !m.ValidDate():
		return dst, Invalid
	}
	return e.AppendMoment(dst, &m)
}

// StandardMoment reads 2024-05-17, or 2024-05-17 10:20:30 with an optional T, up to nine digits of
// fraction and an offset. It does not check that such a time exists.
func StandardMoment(text []byte) (m Moment, ok bool) {
	c := cursor(text)
	if !c.standardTime(&m) {
		return m, c.standardDate(&m) && len(c) == 0
	}
	if c.take('.') {
		if n := c.fraction(&m.Nanos); n == 0 || n > 9 {
			return m, false
		}
	}
	return m, len(c) == 0 || c.offset(&m)
}

func (c *cursor) standardDate(m *Moment) bool {
	return c.number(&m.Year, 4, 4) && c.take('-') && c.number(&m.Month, 2, 2) && c.take('-') && c.number(&m.Day, 2, 2)
}

// standardTime reads YYYY-MM-DD hh:mm:ss, or the same with a T, which nearly all input is.
func (c *cursor) standardTime(m *Moment) bool {
	t := *c
	if len(t) < 19 || t[4] != '-' || t[7] != '-' || t[10] != ' ' && t[10] != 'T' || t[13] != ':' || t[16] != ':' ||
		len(t) > 19 && isDigit(t[19]) {
		return false
	}
	var highest byte
	pair := func(tens, ones byte) int {
		highest = max(highest, tens-'0', ones-'0')
		return int(tens-'0')*10 + int(ones-'0')
	}
	read := Moment{
		Year: pair(t[0], t[1])*100 + pair(t[2], t[3]), Month: pair(t[5], t[6]), Day: pair(t[8], t[9]),
		Hour: pair(t[11], t[12]), Minute: pair(t[14], t[15]), Second: pair(t[17], t[18]),
	}
	if highest > 9 {
		return false
	}
	*m, *c = read, t[19:]
	return true
}

// bestEffortDate reads 2024-05-17, 20240517, 20240517102030, 17/05/2024 or "Fri, 17 May 2024".
func (c *cursor) bestEffortDate(m *Moment, syntax timeSyntax) bool {
	t := *c
	n := countDigits(t)
	if n == 8 || n == 14 {
		m.Year, m.Month, m.Day = atoi(t[:4]), atoi(t[4:6]), atoi(t[6:8])
		if n == 14 {
			m.Hour, m.Minute, m.Second = atoi(t[8:10]), atoi(t[10:12]), atoi(t[12:14])
		}
		*c = t[n:]
		return n == 8 || len(*c) == 0
	}
	if c.word(dayNames) >= 0 && (!c.take(',') || !c.take(' ')) {
		return false
	}
	yearFirst := n == 4 && c.number(&m.Year, 4, 4)
	if !yearFirst && !c.number(&m.Day, 1, 2) || len(*c) == 0 {
		return false
	}
	separator := (*c)[0]
	if strings.IndexByte("-/. ", separator) < 0 {
		return false
	}
	c.take(separator)
	switch {
	case yearFirst:
		return separator != ' ' && c.number(&m.Month, 1, 2) && c.take(separator) && c.number(&m.Day, 1, 2)
	case separator != ' ' && c.number(&m.Month, 1, 2):
		if syntax == bestEffortUSTimes {
			m.Day, m.Month = m.Month, m.Day
		}
		if m.Month > 12 {
			m.Day, m.Month = m.Month, m.Day
		}
	default:
		if m.Month = c.word(monthNames) + 1; m.Month == 0 || separator != ' ' {
			return false
		}
	}
	return c.take(separator) && c.number(&m.Year, 4, 4)
}

// bestEffortTime reads what may follow a date: nothing, hh:mm or hh:mm:ss.
func (c *cursor) bestEffortTime(m *Moment) bool {
	if len(*c) == 0 {
		return true
	}
	if !c.take(' ') && !c.take('T') || !c.number(&m.Hour, 1, 2) || !c.take(':') || !c.number(&m.Minute, 2, 2) {
		return false
	}
	if c.take(':') {
		return c.number(&m.Second, 2, 2)
	}
	return len(*c) == 0 || (*c)[0] != '.'
}

// offset reads the rest of a time as Z, UTC, GMT, ±hh, ±hhmm or ±hh:mm.
func (c *cursor) offset(m *Moment) bool {
	c.take(' ')
	m.HasOffset = true
	switch string(*c) {
	case "Z", "UTC", "GMT", "+0000 UTC":
		return true
	}
	sign := 1
	if c.take('-') {
		sign = -1
	} else if !c.take('+') {
		return false
	}
	var hours, minutes int
	if c.number(&hours, 4, 4) {
		hours, minutes = hours/100, hours%100
	} else if !c.number(&hours, 2, 2) || c.take(':') && !c.number(&minutes, 2, 2) {
		return false
	}
	m.Offset = sign * (hours*3600 + minutes*60)
	return len(*c) == 0 && minutes < 60
}

// appendEpoch reads a text that starts with n digits as Unix time, in a unit told by n.
func (e *Encoder) appendEpoch(dst, text []byte, n int) ([]byte, Outcome) {
	var nanos int
	whole, c := min(n, 10), cursor(text[min(n, 10):])
	switch {
	case n == 6 || n > 19:
		return dst, Unsure
	case n == 13 || n == 16 || n == 19:
		c.fraction(&nanos)
	case n != 9 && n != 10:
		return dst, Invalid
	case e.Kind == chtype.DateTime64 && c.take('.'):
		if digits := c.fraction(&nanos); digits == 0 || digits > 18 {
			return dst, Unsure
		}
	}
	if len(c) > 0 {
		return dst, Invalid
	}
	return e.AppendUnix(dst, int64(atoi(text[:whole])), nanos)
}

// unknownTime judges a text that is none of the spellings above. It is surely no time if it has
// neither a digit nor the name of a month or a day, or starts with what no part of a time does.
func unknownTime(text []byte) Outcome {
	if isForeignWord(text) || countDigits(text) == 3 {
		return Invalid
	}
	for i, c := range text {
		if isDigit(c) || isLetter(c) && startsLikeName(text[i:]) {
			return Unsure
		}
	}
	return Invalid
}

// isForeignWord reports whether text starts with a word that the best-effort parser does not know.
func isForeignWord(text []byte) bool {
	return len(text) >= 3 && isLetter(text[0]) && isLetter(text[1]) && isLetter(text[2]) && !startsLikeName(text) &&
		!slices.Contains([]string{"utc", "gmt", "msk", "msd"}, strings.ToLower(string(text[:3])))
}

func startsLikeName(text []byte) bool {
	same := func(name string) bool { return len(text) >= 3 && bytes.EqualFold(text[:3], []byte(name[:3])) }
	return slices.ContainsFunc(monthNames, same) || slices.ContainsFunc(dayNames, same)
}

// appendBasic reads what the basic parser takes besides standardTime: a date or Unix time.
func (e *Encoder) appendBasic(dst, text []byte) ([]byte, Outcome) {
	var m Moment
	c := cursor(text)
	switch n := countDigits(text); {
	case len(text) == 0 || n == len(text) && n <= 4 || !bytes.ContainsAny(text, "0123456789"):
		// For a DateTime64 the server takes any bytes for digits, even those after the value.
		return dst, max(Invalid, unsureIf(e.Kind == chtype.DateTime64))
	case len(text) == 10 && c.standardDate(&m):
		return e.appendBasicMoment(dst, &m)
	case n < 5 || n > 18:
		return dst, Unsure
	case e.Kind == chtype.DateTime64 && n == len(text) && atoi(text) >= year10000:
		return appendInteger(dst, text, 8, true) // too late for seconds, so it is ticks
	default:
		c = text[n:]
		if e.Kind == chtype.DateTime64 && c.take('.') {
			c.fraction(&m.Nanos)
		}
		if len(c) > 0 {
			return dst, Invalid
		}
		return e.AppendUnix(dst, int64(atoi(text[:n])), m.Nanos)
	}
}

func (e *Encoder) appendBasicMoment(dst []byte, m *Moment) ([]byte, Outcome) {
	if m.Year == 0 || m.Month < 1 || m.Month > 12 || m.Day < 1 || m.Day > 31 {
		return dst, Unsure
	}
	return e.AppendMoment(dst, m)
}
