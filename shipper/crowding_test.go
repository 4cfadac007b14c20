package shipper

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
)

func TestAFleetSettlesBelowTheLimitOnPartsAndSpeedsUpAfterwards(t *testing.T) {
	for _, c := range []struct{ proxies, mergedASecond, limit int }{{20, 5, 150}, {20, 2, 100}, {100, 10, 1000}} {
		synctest.Test(t, func(t *testing.T) {
			const step = 100 * time.Millisecond
			fleet, shippedAt := make([]*interval, c.proxies), make([]time.Time, c.proxies)
			for i := range fleet {
				fleet[i] = newInterval(config.Default().Shipping)
			}
			var parts float64
			// run returns the most parts and the longest interval that it has seen.
			run := func(length time.Duration, mergedASecond int) (most float64, longest time.Duration) {
				for tick := range int(length / step) {
					for i, proxy := range fleet {
						if time.Since(shippedAt[i]) >= proxy.get() {
							parts, shippedAt[i] = parts+1, time.Now()
							proxy.nextSegment(true)
						}
						if (tick+i)%int(countEvery/step) == 0 && proxy.needsCount(true) {
							proxy.noteParts(parts / float64(c.limit))
						}
						longest = max(longest, proxy.get())
					}
					most, parts = max(most, parts), max(0, parts-float64(mergedASecond)*step.Seconds())
					time.Sleep(step)
				}
				return most, longest
			}
			run(time.Minute, c.mergedASecond)
			if most, longest := run(3*time.Minute, c.mergedASecond); most >= float64(c.limit) || longest > 30*time.Second {
				t.Errorf("%+v: up to %.0f parts, and intervals of up to %s", c, most, longest)
			}
			if fleet[0].get() == fleet[1].get() {
				t.Errorf("%+v: two proxies wait equally long", c)
			}
			run(80*time.Second, 1000)
			if _, longest := run(time.Second, 1000); longest != time.Second {
				t.Errorf("%+v: with no parts left, the interval is %s", c, longest)
			}
		})
	}
}

func TestOnlyAnInsertThatTheServerSlowsOrRefusesLengthensTheInterval(t *testing.T) {
	for _, c := range []struct {
		small     bool
		took      time.Duration
		err       error
		lengthens bool
	}{
		{true, 100 * time.Millisecond, nil, false},
		{true, time.Second, nil, true},
		{false, time.Second, nil, false},
		{true, time.Second, errors.New("connection reset"), false},
		{false, 0, clickhouse.NewException(proto.ErrTooManyParts, "Too many parts"), true},
	} {
		i := newInterval(config.Default().Shipping)
		i.noteInsert(true, 10*time.Millisecond, nil)
		for range 10 {
			i.noteInsert(c.small, c.took, c.err)
		}
		if got := i.get(); got > 30*time.Second || got > 15*time.Second != c.lengthens {
			t.Errorf("%+v: the interval is %s", c, got)
		}
	}
}
