package format

import (
	"regexp"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // the host may have no zone files
)

const secondsPerDay = 86400

// The span of time that every version of ClickHouse has a calendar for.
const (
	firstYear, lastYear = 1900, 2299
	firstDay, lastDay   = -25567, 120529
)

// The Unix times at which years of four digits start and end.
const year1, year10000 = -62135596800, 253402300800

// zone turns wall-clock times into instants the way ClickHouse does. time.Date will not serve: it
// leaves open which instant a time in a gap or an overlap gets, and it is slower.
type zone struct {
	location *time.Location
	periods  []period // in order; the first has no start
}

// period is a stretch of time with one offset from UTC.
type period struct {
	// start is what the previous period's clock showed when this one began.
	start, offset int64
}

var zones sync.Map // zone name to *zone

// zoneName admits one spelling of each zone, which bounds zones although Values can name any.
var zoneName = regexp.MustCompile(`^[A-Z][\w+-]*(/[A-Z][\w+-]*){0,2}$`)

// loadZone returns nil for a zone that is unknown here.
func loadZone(name string) *zone {
	if cached, ok := zones.Load(name); ok {
		return cached.(*zone)
	}
	if len(name) > 64 || !zoneName.MatchString(name) || name == "Local" {
		return nil
	}
	name = strings.Clone(name) // it may be borrowed from the input
	location, err := time.LoadLocation(name)
	if err != nil {
		return nil
	}
	z := &zone{location: location}
	for at := time.Date(firstYear-1, 1, 1, 0, 0, 0, 0, location); at.Year() <= lastYear+1; {
		_, offset := at.Zone()
		if len(z.periods) == 0 {
			z.periods = append(z.periods, period{offset: int64(offset)})
		} else if before := z.periods[len(z.periods)-1].offset; before != int64(offset) {
			z.periods = append(z.periods, period{start: at.Unix() + before, offset: int64(offset)})
		}
		_, end := at.ZoneBounds()
		if end.IsZero() {
			break
		}
		if !end.After(at) {
			end = at.Add(time.Hour) // ZoneBounds stalls on the last day of a leap year
		}
		at = end
	}
	zones.Store(name, z)
	return z
}

// instant returns the Unix time at which the zone's clocks show wall, itself counted like Unix
// time. In a gap or an overlap that is the earlier candidate; for a gap the outcome is Lossy.
func (z *zone) instant(wall int64) (int64, Outcome) {
	if (wall < -secondsPerDay || wall >= lastDay*secondsPerDay) && z.location != time.UTC {
		return wall, Unsure // builds of the zone database disagree before 1970, and periods ends
	}
	low, high := 0, len(z.periods)
	if high == 1 {
		return wall - z.periods[0].offset, Exact
	}
	for high-low > 1 {
		if middle := (low + high) / 2; z.periods[middle].start <= wall {
			low = middle
		} else {
			high = middle
		}
	}
	current := z.periods[low]
	outcome := Exact
	if low > 0 && wall-current.start < current.offset-z.periods[low-1].offset {
		outcome = Lossy
	}
	if z.irregular(low, wall) || z.irregular(high, wall) {
		outcome = Unsure
	}
	return wall - current.offset, outcome
}

// irregular reports whether wall is near a change of offset that the server's calendar, which has
// one entry a day in quarters of an hour, does not hold as it is.
func (z *zone) irregular(i int, wall int64) bool {
	if i == 0 || i == len(z.periods) {
		return false
	}
	start, shift := z.periods[i].start, z.periods[i].offset-z.periods[i-1].offset
	if wall < start-2*secondsPerDay || wall > start+2*secondsPerDay {
		return false
	}
	if start%900 != 0 || shift%900 != 0 || max(shift, -shift) > 7200 {
		return true
	}
	timeOfDay := start - floorDiv(start, secondsPerDay)*secondsPerDay
	atMidnight := timeOfDay+min(shift, 0) <= 0 || timeOfDay+max(shift, 0) >= secondsPerDay
	return atMidnight && wall >= start-7200 && wall < start+7200
}

// day returns the number of the day that the zone's calendars show at t.
func (z *zone) day(t time.Time) int64 {
	_, offset := t.In(z.location).Zone()
	return floorDiv(t.Unix()+int64(offset), secondsPerDay)
}

func floorDiv(a, b int64) int64 {
	if a < 0 {
		a -= b - 1
	}
	return a / b
}
