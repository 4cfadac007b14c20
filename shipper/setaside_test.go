package shipper_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// The first segment has landed without a reply when the table is renamed, and the second has a column that goes with it.
func TestAStuckQueueMovesIntoTheRenamedTableOnce(t *testing.T) {
	r := newRig(t, dedup, "")
	r.link.Next(chtest.Fate{HangAfter: true})
	r.postIDs(1, 2)
	r.ship()
	r.awaitRows(2)
	r.post(`{"id":3,"s":"kept"}`)
	r.proxy.Kill()
	r.db.SQL("RENAME TABLE t TO u")
	r.db.SQL("ALTER TABLE u RENAME COLUMN s TO text")
	r.proxy.Start()
	r.awaitError("UNKNOWN_TABLE")

	path, into := "/v1/tables/"+r.table+"/set-aside", r.db.Name+".u"
	for _, c := range []struct {
		status int
		params []string
	}{
		{http.StatusNotFound, []string{"into", into + "_typo"}},
		{http.StatusBadRequest, []string{"into", r.table}},
		{http.StatusBadRequest, []string{"all", "yes"}},
		{http.StatusBadRequest, []string{"all", "1", "rename", "s:text"}},
	} {
		if reply := r.control(path, c.params...); reply.Status != c.status || r.status().PendingRows != 3 {
			t.Fatalf("%q: %s", c.params, reply)
		}
	}
	r.control("/v1/tables/" + into + "/pause").MustOK(t)
	if moved := chtest.Decode[report.Moved](t, r.control(path, "into", into, "rename", "s:text")); moved.Entries != 2 || moved.Rows != 3 {
		t.Fatalf("moved %+v", moved)
	}
	r.proxy.Restart()
	r.control("/v1/tables/" + into + "/resume").MustOK(t)
	r.proxy.Flush()
	r.expectQuery("SELECT arraySort(groupArray(id)), max(text) FROM u", "[1,2,3]\tkept")
	if s := r.proxy.Status(); s.Verdict != report.Healthy || len(r.quarantine()) > 0 {
		t.Fatalf("%+v", s)
	}
}

func TestAnAckLeadsToItsQueueAndThenToItsShipment(t *testing.T) {
	r := newRig(t, "(id UInt64, s String, CONSTRAINT even CHECK id % 2 = 0) ENGINE = MergeTree ORDER BY id", "")
	var acks []string
	for _, row := range []string{"0\t", "1\t" + strings.Repeat("x", 20_000), "2\t"} {
		acks = append(acks, r.proxy.Insert(r.table, "TSV", row).MustOK(t).Header.Get("X-Chproxy-Batch"))
	}
	find := func(params url.Values) report.Shipments {
		return chtest.Decode[report.Shipments](t, r.proxy.Get("/v1/shipments?"+params.Encode()))
	}
	if found := find(chtest.Params("segment", acks[1])); found.QueuedFor != r.table || len(found.Shipments) > 0 {
		t.Fatalf("before shipping: %+v", found)
	}
	r.proxy.Flush()
	for i, outcome := range []string{report.Confirmed, report.Quarantined, report.Confirmed} {
		found := find(chtest.Params("segment", "< X-Chproxy-Batch: "+acks[i]+"\r\n", "search", strings.ToUpper(r.db.Name)))
		if len(found.Shipments) != 1 || found.Shipments[0].Outcome != outcome || found.QueuedFor != "" {
			t.Errorf("ack %d: %+v", i, found)
		}
	}
	if found := find(chtest.Params("search", "no such name")); len(found.Shipments) > 0 {
		t.Errorf("another name finds %+v", found)
	}
	sample := chtest.Decode[report.EntryDetail](t, r.proxy.Get("/v1/quarantine/"+r.quarantine()[0].ID)).Sample
	if !strings.Contains(sample[0], "x… [cut here") {
		t.Errorf("the sample ends in %q", sample[0][len(sample[0])-60:])
	}
}
