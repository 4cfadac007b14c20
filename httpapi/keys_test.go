package httpapi_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func duplicate(reply chtest.Reply) bool { return reply.Header.Get("X-Chproxy-Duplicate") == "1" }

func TestAKeyedRequestIsStoredOncePerTable(t *testing.T) {
	r := newRig(t, "")
	refused(t, r.insert(`{"id":"x"}`, "Idempotency-Key", "a b"), 400, 27)

	var firsts atomic.Int32
	var repeats sync.WaitGroup
	for range 16 {
		repeats.Go(func() {
			if reply := went(t, r.insert(`{"id":1}`, "Idempotency-Key", "a b"), "transcoded"); !duplicate(reply) {
				firsts.Add(1)
			}
		})
	}
	repeats.Wait()
	if firsts.Load() != 1 {
		t.Errorf("%d of the repeats counted as the first", firsts.Load())
	}

	r.Flush()
	r.Restart()
	for spelling, reply := range map[string]chtest.Reply{
		"parameter": r.Insert("t", "CSV", "9,", "insert_deduplication_token", "a b"),
		"escaped":   r.Do(chtest.Request{Path: "/?insert%5Fdeduplication_token=a+b", Body: "INSERT INTO t (id) VALUES (9)"}),
		"clause":    r.post("INSERT INTO t SETTINGS insert_deduplication_token = 'a b' VALUES (9, '')"),
		"verbatim":  r.Insert("t", "JSONColumns", `{"id":[9]}`, "insert_deduplication_token", "a b"),
	} {
		if !reply.OK() || !duplicate(reply) {
			t.Errorf("%s: %s with %v", spelling, reply, reply.Header)
		}
	}
	r.post("INSERT INTO t SETTINGS insert_deduplication_token = 'c' VALUES (2, '')").MustOK(t)
	r.Insert("t", "CSV", "3,", "insert_deduplication_token", "d").MustOK(t)
	r.Insert(r.db.Create("u", "id UInt64"), "CSV", "4", "insert_deduplication_token", "a b").MustOK(t)
	r.hasIDs(1, 2, 3)
	r.holds("SELECT * FROM u", "(4)")
}

func TestATableMayKeyRequestsByTheirContent(t *testing.T) {
	r := newRig(t, "[[tables]]\nmatch = '$db.t'\nkey_by_content = true")
	r.db.SQL("ALTER TABLE t ADD COLUMN at DateTime64(9) DEFAULT now64(9)")
	r.db.Create("u", "id UInt64")
	for range 2 {
		r.insert(`{"id":1}`).MustOK(t)
		r.insert(compressed("gzip", `{"id":1}`), "Content-Encoding", "gzip").MustOK(t)
		r.post(`INSERT INTO t FORMAT JSONEachRow {"id":1}`).MustOK(t)
		r.Insert("t (id)", "CSV", "2").MustOK(t)
		r.Insert("t (s)", "CSV", "2").MustOK(t)
		r.Insert("t", "JSONColumns", `{"id":[3]}`).MustOK(t)
		r.Insert("t", "JSONEachRow", `{"id":4}`, "insert_deduplicate", "0").MustOK(t)
		r.Insert("u", "CSV", "5").MustOK(t)
	}
	r.hasIDs(0, 1, 2, 3, 4, 4)
	r.holds("SELECT * FROM u", "(5),(5)")
}

func TestACallerMayWaitForDelivery(t *testing.T) {
	r := newRig(t, "")
	reply := r.insert(`{"id":1}`, "X-Chproxy-Wait", "1m").MustOK(t)
	if reply.Header.Get("X-Chproxy-Delivered") != "1" || r.db.Int("SELECT count() FROM t") != 1 {
		t.Errorf("the reply came early, with %v", reply.Header)
	}
	refused(t, r.insert(`{"id":9}`, "X-Chproxy-Wait", "soon"), 400, 36, "duration")
	r.db.SQL("ALTER TABLE t ADD CONSTRAINT small CHECK id < 9")
	refused(t, r.insert(`{"id":9}`, "X-Chproxy-Wait", "1m"), 400, 469)

	r.link.Down()
	late := r.Insert("t", "CSV", "2,", "chproxy_wait", "50ms", "insert_deduplication_token", "k")
	refused(t, late, 504, 159, "still queued")
	if late.Header.Get("X-Chproxy-Batch") == "" {
		t.Error("the 504 does not name the batch")
	}
	r.link.Up()
	again := r.Insert("t", "CSV", "2,", "chproxy_wait", "1m", "insert_deduplication_token", "k").MustOK(t)
	if !duplicate(again) || r.db.Int("SELECT count() FROM t") != 2 {
		t.Errorf("the repeat came back with %v", again.Header)
	}
	r.hasIDs(1, 2)
}
