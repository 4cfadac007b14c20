package shipper_test

import (
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestPartsThatPileUpBehindAViewDelayAllButWaitingCallers(t *testing.T) {
	t.Parallel()
	db := chtest.NewDatabase(t)
	r := &rig{T: t, db: db, table: db.Create("t", "id UInt64")}
	db.SQL("CREATE TABLE crowded (id UInt64) ENGINE = MergeTree ORDER BY id SETTINGS inactive_parts_to_throw_insert = 9000, parts_to_delay_insert = 3")
	db.SQL("CREATE MATERIALIZED VIEW v TO crowded AS SELECT id FROM t")
	db.SQL("SYSTEM STOP MERGES crowded")
	r.proxy = chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: db.URL, Config: "[shipping]\ninterval = '10ms'\nmax_interval = '1h'\n", Tags: raceChecked})
	for _, id := range []string{"1", "2"} {
		db.SQL("INSERT INTO crowded VALUES (" + id + ")")
	}
	r.post(`{"id":3}`)
	chtest.Eventually(t, "the parts are counted", func() bool { return strings.Contains(r.proxy.Log(), `"parts":3,"limit":3`) })

	r.post(`{"id":4}`)
	if time.Sleep(300 * time.Millisecond); db.Int("SELECT count() FROM t") != 1 {
		t.Fatal("the interval is no longer")
	}
	if rows := r.proxy.Do(chtest.Request{Body: "SELECT count() FROM " + r.table}).MustOK(t).Text(); rows != "2" {
		t.Fatalf("a read saw %s rows", rows)
	}
}
