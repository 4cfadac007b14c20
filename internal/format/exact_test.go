package format

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestFloatsMatchToTheLastBit(t *testing.T) {
	t.Parallel()
	d := &dice{Rand: rand.New(rand.NewPCG(*textSeed, 4))}
	var body strings.Builder
	for range *textTables * 200 {
		text := d.pick(d.digits(9)+"."+d.digits(9), "-0.00"+d.digits(25), d.digits(19), d.digits(2)+"."+d.digits(5),
			strconv.FormatFloat(math.Pow(10, d.Float64()*200-100), 'e', d.IntN(18), 64))
		fmt.Fprintf(&body, "%s,%s\n", text, text)
	}
	c := newCourt(t, chtest.Shared(t))
	inserts := []insert{{format: "CSV", body: body.String()}}
	if strings.Contains(c.db.SQL("SELECT value FROM system.build_options WHERE name = 'SYSTEM_PROCESSOR'"), "x86") {
		inserts = append(inserts, insert{format: "CSV", body: body.String(), settings: map[string]string{"precise_float_parsing": "0"}})
	}
	c.try("a Float32, b Float64", inserts...)
	c.require(1, 1)
}

func TestTimesAroundEachChangeOfOffset(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	for _, name := range []string{"Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kathmandu", "Pacific/Apia"} {
		c.try(fmt.Sprintf("v DateTime64(0, '%s')", name), insert{format: "TSV", body: aroundChanges(name)})
	}
	c.require(1, 1)
}

// aroundChanges lists the wall-clock times near a zone's changes of offset of which we are sure.
func aroundChanges(name string) string {
	var body strings.Builder
	z := loadZone(name)
	for _, p := range z.periods[1:min(len(z.periods), 200)] {
		for _, shift := range []int64{-200_000, -86400, -3601, -3600, -1, 0, 1799, 1800, 3599, 3600, 7200, 86400} {
			wall := time.Unix(p.start+shift, 0).UTC()
			if _, outcome := z.instant(wall.Unix()); outcome != Unsure && wall.Year() > firstYear {
				body.WriteString(wall.Format(time.DateTime + "\n"))
			}
		}
	}
	return body.String()
}
