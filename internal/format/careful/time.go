package careful

import (
	"bytes"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// time appends a date or a time if it has one reading, exists, and fits its column unchanged.
func (r *Reader) time(e *format.Encoder, text []byte) (err error) {
	m, ok := format.StandardMoment(text)
	if !ok {
		if m, err = r.moment(text); err != nil {
			return err
		}
	}
	isDate := e.Kind == chtype.Date || e.Kind == chtype.Date32
	switch {
	case !m.ValidDate():
		return refuse(text, "impossible date: the calendar has no such day")
	case m.Hour > 23 || m.Minute > 59 || m.Second > 59 || max(m.Offset, -m.Offset) > 16*3600:
		return refuse(text, "impossible time of day or offset")
	case isDate && m.Hour+m.Minute+m.Second+m.Nanos > 0:
		return refuse(text, "%s would lose the time of day", e.Name)
	case m.Nanos > 0 && m.Nanos%int(math.Pow10(9-e.Scale)) != 0:
		return refuse(text, "%s would lose digits: it keeps %d of a second's fraction", e.Name, e.Scale)
	}
	out, outcome := e.AppendMoment(r.rows.Out, &m)
	if outcome != format.Exact && !isDate && !m.HasOffset {
		if e.Location() == nil {
			return refuse(text, "the column's time zone is unknown here; give the time an offset")
		}
		t := time.Date(m.Year, time.Month(m.Month), m.Day, m.Hour, m.Minute, m.Second, 0, e.Location())
		if t.Day() != m.Day || t.Hour() != m.Hour || t.Minute() != m.Minute {
			return refuse(text, "impossible time: the clocks of %s skip it", e.Location())
		}
		out, outcome = e.AppendUnix(r.rows.Out, t.Unix(), m.Nanos)
	}
	if outcome != format.Exact {
		return refuse(text, "out of range for %s", e.Name)
	}
	r.rows.Out = out
	return nil
}

const (
	weekday   = `(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?`
	monthName = `[a-z]{3,9}`
	ordinal   = `(?:st|nd|rd|th)?`
	clock     = `(?:(?:t|,? +(?:at +)?|[:_])(?P<h>\d{1,2}):(?P<min>\d\d)(?::(?P<s>\d\d)(?:[.,](?P<f>\d+))?)? *(?P<half>[ap]\.?m\.?)?` + zone + `)?`
	zone      = ` *(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<oh>\d\d?)(?::?(?P<om>\d\d))?(?: [a-z]{3,5}| \([a-z ]+\))?)?`
)

// spellings match a date in lower case. Where day and month could be either way round they are a and b.
var spellings = func() (all []*regexp.Regexp) {
	for _, spelling := range []string{
		`(?P<y>\d{4})[-/.](?P<m>\d\d?|` + monthName + `)[-/.](?P<d>\d\d?)` + clock,
		`(?P<a>\d\d?)(?P<separator>[-/]|\. ?)(?P<b>\d\d?)(?:[-/]|\. ?)(?P<y>\d{4}|\d\d)` + clock,
		`(?P<d>\d\d?)` + ordinal + `(?:\.? +|[-/.])?(?P<m>` + monthName + `)(?:\.?,? +|[-/.])?(?P<y>\d{4}|\d\d)` + clock,
		`(?P<m>` + monthName + `)(?:\.? +|[-/])(?P<d>\d\d?)` + ordinal + `(?:,? +|[-/])(?P<y>\d{4}|\d\d)` + clock,
		`(?P<m>` + monthName + `) +(?P<d>\d\d?) (?P<h>\d\d):(?P<min>\d\d):(?P<s>\d\d)` + zone + ` (?P<y>\d{4})`,
		`(?P<y>\d{4})(?P<m>\d\d)(?P<d>\d\d)(?:t?(?P<h>\d\d)(?P<min>\d\d)(?P<s>\d\d)(?:[.,](?P<f>\d+))?` + zone + `)?`,
	} {
		all = append(all, regexp.MustCompile(`^`+weekday+spelling+`$`))
	}
	return all
}()

var months = strings.Fields("january february march april may june july august september october november december")

// moment reads any spelling of a date or a time but the standard one.
func (r *Reader) moment(text []byte) (format.Moment, error) {
	if n, outcome := format.SplitNumber(text); outcome == format.Exact && (len(n.Whole) != 8 && len(n.Whole) != 14 || n.Negative) {
		return r.epoch(text, n)
	}
	// Some systems put a narrow space before AM and PM.
	lower := strings.Join(strings.Fields(strings.ToLower(string(text[:min(len(text), 100)]))), " ")
	for _, spelling := range spellings {
		if match := spelling.FindStringSubmatch(lower); match != nil && len(text) <= 100 {
			return r.assemble(text, func(name string) string {
				if i := spelling.SubexpIndex(name); i >= 0 {
					return match[i]
				}
				return ""
			})
		}
	}
	return format.Moment{}, notATime(text)
}

func notATime(text []byte) error {
	return refuse(text, "not a date or a time in a known spelling; write it as 2024-05-17 or 2024-05-17T10:20:30+02:00")
}

// assemble makes a moment of the parts that a spelling matched.
func (r *Reader) assemble(text []byte, part func(name string) string) (m format.Moment, err error) {
	number := func(name string) int {
		n, _ := strconv.Atoi(part(name))
		return n
	}
	m = format.Moment{Year: number("y"), Month: number("m"), Day: number("d"), Hour: number("h"), Minute: number("min"), Second: number("s")}
	if len(part("y")) == 2 {
		return m, refuse(text, "ambiguous date: the year needs four digits")
	}
	if name := part("m"); len(name) > 2 {
		if m.Month = 1 + slices.IndexFunc(months, func(month string) bool { return strings.HasPrefix(month, name) }); m.Month == 0 {
			return m, notATime(text)
		}
	}
	if part("a") != "" {
		m.Day, m.Month = number("a"), number("b")
		switch order := r.options.DateOrder; {
		case order == "mdy", order == "" && m.Month > 12:
			m.Day, m.Month = m.Month, m.Day
		case order == "" && m.Day <= 12 && m.Day != m.Month && part("separator")[0] != '.':
			return m, refuse(text, "ambiguous date: day or month may come first; set date_order=dmy or date_order=mdy, or write it as 2024-05-17")
		}
	}
	if half := part("half"); half != "" {
		if m.Hour < 1 || m.Hour > 12 {
			return m, refuse(text, "impossible time of day")
		}
		if m.Hour %= 12; half[0] == 'p' {
			m.Hour += 12
		}
	}
	m.HasOffset = part("utc") != "" || part("sign") != ""
	if m.Offset = number("oh")*3600 + number("om")*60; part("sign") == "-" {
		m.Offset = -m.Offset
	}
	if number("om") > 59 {
		return m, refuse(text, "impossible offset")
	}
	m.Nanos, err = nanoseconds(text, []byte(part("f")))
	return m, err
}

func nanoseconds(text, fraction []byte) (nanos int, err error) {
	if fraction = bytes.TrimRight(fraction, "0"); len(fraction) > 9 {
		return 0, refuse(text, "the time would lose digits: no type keeps more than 9 of a second's fraction")
	}
	for i := range 9 {
		if nanos *= 10; i < len(fraction) {
			nanos += int(fraction[i] - '0')
		}
	}
	return nanos, nil
}

// epoch reads Unix time in seconds, milliseconds, microseconds or nanoseconds. Its size tells which,
// from 1973 to 2286; outside those years it would be a guess.
func (r *Reader) epoch(text []byte, n format.Number) (m format.Moment, err error) {
	whole, _, _ := bytes.Cut(r.plain(n), []byte("."))
	digits := len(whole)
	compact := digits == 12 && (whole[0] == '2' && whole[1] == '0' || whole[0] == '1' && whole[1] == '9') // 202405171020
	if string(r.plain(n)) != "0" && (n.Negative || digits < 9 || digits > 19 || digits%3 == 2 || compact) {
		return m, refuse(text, "ambiguous time: the number is too small or too large to be read as Unix time; write it as 2024-05-17T10:20:30Z")
	}
	n.Exponent -= max(digits-9, 0) / 3 * 3
	whole, fraction, _ := bytes.Cut(r.plain(n), []byte("."))
	seconds, _ := strconv.ParseInt(string(whole), 10, 64)
	t := time.Unix(seconds, 0).UTC()
	m = format.Moment{Year: t.Year(), Month: int(t.Month()), Day: t.Day(), Hour: t.Hour(), Minute: t.Minute(), Second: t.Second(), HasOffset: true}
	m.Nanos, err = nanoseconds(text, fraction)
	return m, err
}

// withoutZeroFraction drops the zeros at the end of a time's fraction, which lose nothing.
func withoutZeroFraction(text []byte) []byte {
	if bytes.IndexByte(text, '.') < 0 {
		return text
	}
	return bytes.TrimSuffix(bytes.TrimRight(text, "0"), []byte("."))
}
