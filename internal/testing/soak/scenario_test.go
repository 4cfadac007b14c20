package soak

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestTableRecoversFromAMinuteOfReadOnlyAndHoldsUpNoOther(t *testing.T) {
	onlyWhenLong(t)
	t.Parallel()
	db := chtest.NewDatabase(t)
	l, link := newLedger(db, shape{name: "frozen", window: true}, shape{name: "working", window: true}), chtest.NewLink(t, db.URL)
	frozen, working := l.tables[0], l.tables[1]
	proxy := chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: link.URL})
	link.OnInsert(func(seen chtest.Seen) chtest.Fate {
		if strings.Contains(seen.Query, frozen.name) {
			return chtest.Fate{Reply: chtest.Exception(http.StatusInternalServerError, 242, "TABLE_IS_READ_ONLY")}
		}
		return chtest.Fate{}
	})

	sent := 0
	holds := func(table *table) func() bool {
		return func() bool { return db.Int("SELECT count() FROM "+table.name) == sent }
	}
	for start := time.Now(); time.Since(start) < time.Minute; {
		for _, table := range l.tables {
			b := l.add(table, jsonRows, 1, false)
			b.note(proxy.Do(b.request()).MustOK(t))
		}
		sent++
		chtest.Eventually(t, "the working table gets its row", holds(working))
	}
	if status := proxy.Table(frozen.String()); status.PendingRows != int64(sent) || !strings.Contains(status.LastError, "TABLE_IS_READ_ONLY") {
		t.Errorf("want %d rows waiting for a stated cause, got %+v", sent, status)
	}
	link.OnInsert(nil)
	chtest.Eventually(t, "the frozen table catches up unaided", holds(frozen))
	l.audit(t, proxy, rules{}).mustBeClean(t)
}

func TestTwoHundredSegmentsSurviveTheKeepAliveRace(t *testing.T) {
	onlyWhenLong(t)
	t.Parallel()
	const segments, idleLimit = 200, 300 * time.Millisecond
	db, d := chtest.NewDatabase(t), newDice(firstSeed(), 1)
	l, link := newLedger(db, shape{name: "windowed", window: true}), chtest.NewLink(t, db.URL)
	link.CloseIdleAfter(idleLimit)
	proxy := chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: link.URL})
	l.introduce(t, proxy)
	before := proxy.Status().Endpoints[0]

	for range segments {
		b := l.add(l.tables[0], jsonRows, 1, false)
		request := b.request()
		request.Params.Set("chproxy_wait", "1m")
		b.note(proxy.Do(request).MustOK(t))
		time.Sleep(idleLimit - 10*time.Millisecond + d.upTo(20*time.Millisecond))
	}
	l.audit(t, proxy, rules{}).mustBeClean(t)
	if n := len(link.Inserts()); n < segments {
		t.Errorf("only %d inserts ran the race", n)
	}
	if after := proxy.Status().Endpoints[0]; !after.Up || !after.Since.Equal(before.Since) {
		t.Errorf("the server was taken for down: %+v, then %+v", before, after)
	}
}
