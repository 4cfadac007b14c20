package format

import (
	"regexp"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// clock is a call of now() or its kin, perhaps with an interval added. Left to the server, it would
// give the time of delivery, which an outage moves.
type clock struct {
	tick time.Duration // the precision of the function
	zone *zone         // in which a time has a date
	// The interval. A day is not always 24 hours.
	days, seconds int64

	givesDate, givesFraction bool
	// plain is set for a call with brackets and nothing else. In Values the server casts only those
	// to any type.
	plain bool
}

// clocks holds the functions by lower-case name.
var clocks = map[string]struct {
	clock
	// bare functions may go without their brackets, and zoned ones take a time zone.
	bare, zoned bool
	spelling    string // set if no other case will do
}{
	"now":               {bare: true, zoned: true},
	"current_timestamp": {bare: true, zoned: true},
	"localtimestamp":    {bare: true},
	"nowinblock":        {zoned: true, spelling: "nowInBlock"},
	"utctimestamp":      {},
	"utc_timestamp":     {},
	"now64":             {clock: clock{givesFraction: true}, zoned: true},
	"today":             {clock: clock{givesDate: true}, bare: true},
	"current_date":      {clock: clock{givesDate: true}, bare: true},
	"curdate":           {clock: clock{givesDate: true}},
	"yesterday":         {clock: clock{givesDate: true, days: -1}, spelling: "yesterday"},
}

// identifier consumes letters, digits and underscores.
func (s *Scanner) identifier() []byte {
	start := s.Pos
	for c := s.Peek(); isLetter(c) || isDigit(c) || c == '_'; c = s.Peek() {
		s.Pos++
	}
	return s.In[start:s.Pos]
}

// clock consumes such a call, to be read in the given zone. If it fails, Pos is of no use.
func (s *Scanner) clock(z *zone) (c clock, ok bool) {
	name := s.identifier()
	var room [24]byte
	lower := appendLower(room[:0], name[:min(len(name), len(room))])
	function, ok := clocks[string(lower)]
	if !ok || function.spelling != "" && function.spelling != string(name) {
		return c, false
	}
	c = function.clock
	if c.tick, c.zone = time.Second, z; c.givesFraction {
		c.tick = time.Millisecond
	} else if lower[0] == 'u' {
		c.zone = loadZone("UTC")
	}
	if s.SkipSpace(); s.Take('(') {
		c.plain = s.SkipSpace() == ')'
		if !c.plain && (!function.zoned || !s.clockArguments(&c)) || s.expect(')') != nil {
			return c, false
		}
	} else if !function.bare {
		return c, false
	}
	if sign := s.SkipSpace(); sign == '+' || sign == '-' {
		s.Pos++
		c.plain, ok = false, s.interval(&c, sign == '-')
	}
	return c, ok && c.zone != nil
}

func (s *Scanner) clockArguments(c *clock) bool {
	if c.givesFraction {
		if !isDigit(s.Peek()) {
			return false
		}
		c.tick = time.Second / time.Duration(powersOfTen[s.Peek()-'0'])
		s.Pos++
		if s.SkipSpace(); !s.Take(',') {
			return true
		}
		s.SkipSpace()
	}
	c.zone = loadZone(borrowString(s.plainString()))
	return true
}

// intervalUnits holds seconds, or days if negative.
var intervalUnits = map[string]int64{"second": 1, "minute": 60, "hour": 3600, "day": -1, "week": -7}

// interval reads 5, INTERVAL 5 MINUTE, or toIntervalMinute(5), which is how DESCRIBE shows that.
func (s *Scanner) interval(c *clock, negative bool) bool {
	s.SkipSpace()
	amount := s.identifier()
	unit := []byte("second")
	if c.givesDate {
		unit = []byte("day")
	}
	switch name, isCall := strings.CutPrefix(borrowString(amount), "toInterval"); {
	case isCall && s.Take('(') && name != "" && name[0] < 'a' && name[1:] == strings.ToLower(name[1:]):
		if unit, amount = []byte(name), s.identifier(); !s.Take(')') {
			return false
		}
	case strings.EqualFold(borrowString(amount), "interval"):
		s.SkipSpace()
		amount = s.identifier()
		s.SkipSpace()
		unit = s.identifier()
	case c.givesFraction:
		return false
	}
	var room [8]byte
	size := intervalUnits[string(appendLower(room[:0], unit[:min(len(unit), len(room))]))]
	if !isPlainInteger(amount) || len(amount) > 7 || size == 0 || size > 0 && c.givesDate {
		return false
	}
	n := int64(atoi(amount))
	if negative {
		n = -n
	}
	if size > 0 {
		c.seconds += n * size
	} else {
		c.days -= n * size
	}
	return true
}

// append appends the call's value at now as one of e's type, if that takes no cast of its own.
func (c *clock) append(dst []byte, e *Encoder, now time.Time) (_ []byte, ok bool) {
	if e.Kind == chtype.Nullable {
		dst, e = append(dst, 0), e.Elems[0]
	}
	now = now.Add(time.Duration(c.seconds) * time.Second)
	if c.days != 0 && !c.givesDate {
		_, before := now.In(c.zone.location).Zone()
		seconds, outcome := c.zone.instant(now.Unix() + int64(before) + c.days*secondsPerDay)
		if outcome != Exact {
			return dst, false
		}
		now = time.Unix(seconds, int64(now.Nanosecond()))
	}
	seconds, nanos, outcome := now.Unix(), now.Nanosecond()-now.Nanosecond()%int(c.tick), Unsure
	if seconds < 0 || seconds >= 1<<32 || max(c.seconds, -c.seconds) >= 1<<32 {
		return dst, false
	}
	if c.givesDate || e.Kind == chtype.Date || e.Kind == chtype.Date32 {
		return c.appendDay(dst, e, now)
	}
	switch e.Kind {
	case chtype.DateTime, chtype.DateTime64:
		dst, outcome = e.AppendUnix(dst, seconds, nanos-nanos%int(powersOfTen[9-e.Scale]))
	case chtype.Int, chtype.UInt:
		return appendFixed(dst, uint64(seconds), min(e.Width, 8)), e.Width == 4 || e.Width == 8
	case chtype.String:
		layout := time.DateTime
		if c.givesFraction {
			layout += ".000"
		}
		var room [32]byte
		return appendString(dst, now.In(c.zone.location).AppendFormat(room[:0], layout)), !c.givesFraction || c.tick == time.Millisecond
	default:
	}
	return dst, outcome == Exact
}

func (c *clock) appendDay(dst []byte, e *Encoder, now time.Time) (_ []byte, ok bool) {
	day, outcome := c.zone.day(now), Unsure
	if c.givesDate {
		day += c.days
	}
	if day < 1 || day >= 1<<16 {
		return dst, false
	}
	date := time.Unix(day*secondsPerDay, 0).UTC()
	switch e.Kind {
	case chtype.Date, chtype.Date32, chtype.DateTime, chtype.DateTime64:
		dst, outcome = e.AppendMoment(dst, &Moment{Year: date.Year(), Month: int(date.Month()), Day: date.Day()})
	case chtype.Int, chtype.UInt:
		return appendFixed(dst, uint64(day), min(e.Width, 8)), e.Width == 4 || e.Width == 8
	case chtype.String:
		var room [16]byte
		return appendString(dst, date.AppendFormat(room[:0], time.DateOnly)), true
	default:
	}
	return dst, outcome == Exact
}

// suits reports whether the call's value is of e's own family, so that Values needs no cast.
func (c *clock) suits(e *Encoder) bool {
	if c.givesDate {
		return e.Kind == chtype.Date || e.Kind == chtype.Date32
	}
	return e.Kind == chtype.DateTime64 || e.Kind == chtype.DateTime && !c.givesFraction
}

// requestValue is a DEFAULT that stands for something of the request's.
type requestValue struct {
	clock         *clock
	user, queryID bool
}

var (
	userCall    = regexp.MustCompile(`^(?i:(?:currentUser|authenticatedUser|authUser|user|current_user|session_user)\(\)|current_user)$`)
	queryIDCall = regexp.MustCompile(`^(?i:(?:initialQueryID|initial_query_id|queryID|query_id|currentQueryID|current_query_id)\(\))$`)
)

// newRequestValue returns nil for any other DEFAULT.
func newRequestValue(c *Cell, z *zone, isColumn func(name string) bool) *requestValue {
	if c.DefaultKind != chtype.Default {
		return nil
	}
	s := Scanner{In: []byte(c.Expression)}
	if isColumn(string(s.identifier())) && s.Peek() != '(' {
		return nil
	}
	s.Pos = 0
	if call, ok := s.clock(z); ok && s.AtEnd() {
		return &requestValue{clock: &call}
	}
	v := requestValue{user: userCall.MatchString(c.Expression), queryID: queryIDCall.MatchString(c.Expression)}
	if (v.user || v.queryID) && takesText(c) {
		return &v
	}
	return nil
}

// putRequestValue appends a cell's DEFAULT, marker included, or reports that the server must.
func (w *RowWriter) putRequestValue(c *Cell) bool {
	v, text := c.fromRequest, w.request.User
	if v.clock != nil {
		out, ok := v.clock.append(append(w.Out, valueFollows), c.Encoder, w.request.Time)
		if ok {
			w.Out = out
		}
		return ok
	}
	if v.queryID {
		text = w.request.QueryID
	}
	if text == "" || !w.Room(len(text)) {
		return false
	}
	if w.Out = append(w.Out, valueFollows); c.Encoder.Kind == chtype.Nullable {
		w.Out = append(w.Out, 0)
	}
	w.Out = appendString(w.Out, []byte(text))
	return true
}
