package format

import (
	"regexp"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// clock computes a DEFAULT of now(), now64() or today(). Left to the server, it would give the
// time of delivery, which an outage moves.
type clock struct {
	encoder  *Encoder
	nullable bool
	tick     time.Duration // the precision of the function
	zone     *zone         // in which a time becomes a date
}

var clockCall = regexp.MustCompile(`^(?i:(now|now64|today|current_timestamp|current_date|curdate))\((\d)?(?:(?:, )?'([\w/+-]+)')?\)$`)

// newClock returns nil for any other DEFAULT, and for a type that would need a cast of its own.
func newClock(column chtype.Column, e *Encoder, serverZone string) *clock {
	call := clockCall.FindStringSubmatch(column.Expression)
	if call == nil || column.DefaultKind != chtype.Default {
		return nil
	}
	c := &clock{encoder: e, tick: time.Second}
	if e.Kind == chtype.Nullable {
		c.encoder, c.nullable = e.Elems[0], true
	}
	if call[3] != "" {
		serverZone = call[3]
	}
	c.zone = loadZone(serverZone)
	function := string(appendLower(nil, []byte(call[1])))
	if call[2] != "" {
		c.tick /= time.Duration(powersOfTen[call[2][0]-'0'])
	} else if function == "now64" {
		c.tick = time.Millisecond
	}
	givesDate := function == "today" || function == "current_date" || function == "curdate"
	switch c.encoder.Kind {
	case chtype.Date, chtype.Date32:
		if c.zone != nil {
			return c
		}
	case chtype.DateTime, chtype.DateTime64:
		if !givesDate {
			return c
		}
	case chtype.Int, chtype.UInt:
		if !givesDate && (c.encoder.Width == 4 || c.encoder.Width == 8) {
			return c
		}
	default:
	}
	return nil
}

func (c *clock) append(dst []byte, now time.Time) []byte {
	if c.nullable {
		dst = append(dst, 0)
	}
	value := now.Unix()
	switch e := c.encoder; e.Kind {
	case chtype.Date, chtype.Date32:
		value = c.zone.day(now)
	case chtype.DateTime64:
		nanos := int64(now.Nanosecond())
		value = value*powersOfTen[e.Scale] + (nanos-nanos%int64(c.tick))/powersOfTen[9-e.Scale]
	default:
	}
	return appendFixed(dst, uint64(value), c.encoder.Width)
}
