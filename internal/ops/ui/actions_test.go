//go:build citools

package ui

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// rig is a signed-in page on a proxy that ships only when it is flushed.
type rig struct {
	*browser
	db    *chtest.Database
	proxy *chtest.Proxy
}

const smallIDs = "id UInt64, s String, CONSTRAINT small CHECK id < 100"

// One browser serves all of these, since it takes longer to start than most of them take.
func TestThePageAsAnOperatorUsesIt(t *testing.T) {
	page := openBrowser(t)
	for name, test := range map[string]func(*testing.T, *rig){
		"search": testSearch, "dropped table": testDroppedTable, "double click": testDoubleClick, "much quarantine": testMuchQuarantine, "phone": testPhone,
	} {
		t.Run(name, func(t *testing.T) {
			parent := page.t
			defer func() { page.t = parent }()
			page.t = t
			r := &rig{browser: page, db: chtest.NewDatabase(t)}
			r.proxy = chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: r.db.URL, Config: "shipping.interval = '1h'\nserver.admin_token = 'the-admin-token-of-this-test'"})
			r.resize(1280, 900)
			r.call("Page.navigate", `{"url": %q}`, r.proxy.URL+"/ui/")
			r.waitFor("h1", "chproxy-wal")
			r.eval(`sessionStorage.setItem('chproxy-wal-authorization', 'Bearer the-admin-token-of-this-test')`)
			r.waitFor("#verdict", "Idle")
			test(t, r)
		})
	}
}

// insert returns the ack's batch.
func (r *rig) insert(table string, id int, s string) string {
	reply := r.proxy.Insert(table, "TSV", fmt.Sprintf("%d\t%s\n", id, s))
	reply.MustOK(r.t)
	return reply.Header.Get("X-Chproxy-Batch")
}

func (r *rig) awaitCount(selector string, want int) {
	r.t.Helper()
	chtest.Eventually(r.t, fmt.Sprint("there are ", want, " of ", selector), func() bool {
		return r.eval(`document.querySelectorAll(%q).length`, selector) == fmt.Sprint(want)
	})
}

func (r *rig) entries() []report.Entry {
	return chtest.Decode[report.Quarantine](r.t, r.proxy.Get("/v1/quarantine")).Entries
}

// strand leaves a row queued for a table that is gone.
func (r *rig) strand(name string) string {
	table := r.db.Create(name, smallIDs)
	r.insert(table, 1, "")
	r.db.SQL("DROP TABLE " + table)
	r.proxy.Do(chtest.Request{Path: "/v1/flush", Params: chtest.Params("timeout", "1ms")})
	r.waitFor("#verdict", "does not exist")
	return table
}

func testSearch(_ *testing.T, r *rig) {
	early, busy := r.db.Create("early", smallIDs), r.db.Create("busy", smallIDs)
	r.insert(early, 1, "")
	var acks []string
	for id := range 40 {
		acks = append(acks, r.insert(busy, id+100*(id%2), ""))
	}
	r.fill("#segment", acks[0])
	r.waitFor("#shipments", "still queued for "+busy)
	r.proxy.Flush()
	for id, ack := range acks {
		r.fill("#segment", "X-Chproxy-Batch: "+ack)
		r.waitFor("#shipments", []string{"confirmed", "quarantined"}[id%2])
		r.awaitCount("#shipments tbody tr", 1)
	}

	for range 70 {
		r.insert(busy, 1, "")
		r.proxy.Flush()
	}
	r.fill("#segment", "")
	r.fill("#filter", "EARL")
	r.waitFor("#shipments", early)
}

func testDroppedTable(t *testing.T, r *rig) {
	r.strand("old")
	renamed := r.db.Create("renamed", smallIDs)
	r.click("#verdict", "Move the queue…")
	r.waitFor("dialog", "It holds 1 row")
	r.fill("#into", renamed+"_mistyped")
	r.click("dialog", "Move")
	r.waitFor("#dialog-error", "renamed_mistyped")
	r.screenshot("move")
	r.fill("#into", renamed)
	r.click("dialog", "Move")
	r.waitFor("#toast", "moved to "+renamed)
	r.proxy.Flush()
	if got := r.db.Int("SELECT count() FROM renamed"); got != 1 {
		t.Errorf("the new table has %d rows", got)
	}

	r.click("#tables tr:has([data-subject$=renamed])", "Details")
	r.waitFor("dialog", "0 segments pending")
	r.insert(renamed, 2, "")
	r.waitFor("dialog", "1 segment pending")
}

func testDoubleClick(t *testing.T, r *rig) {
	for _, name := range []string{"a", "b", "c"} {
		r.insert(r.db.Create(name, smallIDs), 100, "")
	}
	r.proxy.Flush()
	r.awaitCount("#quarantine tbody tr", 3)
	r.doubleClick("#tables tr:has([data-subject$=c])", "Pause")
	for _, table := range r.proxy.Status().Tables {
		if table.Paused != strings.HasSuffix(table.Table, ".c") {
			t.Errorf("%s: paused is %v", table.Table, table.Paused)
		}
	}
	chtest.Eventually(t, "the focus is on the button that took Pause's place", func() bool {
		return r.eval(`document.activeElement.innerText`) == `"Resume"`
	})

	r.db.SQL("ALTER TABLE a DROP CONSTRAINT small")
	r.doubleClick("#quarantine", "Replay")
	r.waitFor("#toast", "queued again")
	if replays := strings.Count(r.proxy.Log(), "replayed from quarantine"); replays != 1 {
		t.Errorf("%d entries were replayed", replays)
	}
	// Where the second click lands depends on how the page has moved. This one is outside the list.
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		r.call("Input.dispatchMouseEvent", `{"type": %q, "x": 1, "y": 1, "button": "left", "clickCount": 2}`, kind)
	}
	chtest.Eventually(t, "the focus stays in the list", func() bool { return r.eval(`!!document.activeElement.closest('#quarantine-section')`) == "true" })
}

func testMuchQuarantine(t *testing.T, r *rig) {
	table := r.db.Create("t", smallIDs)
	r.insert(table, 100, strings.Repeat("long ", 5000))
	for range 104 {
		r.insert(table, 100, "")
	}
	r.proxy.Flush()
	r.waitFor("nav a[href='#quarantine-section']", "Quarantine (105)")
	r.click("#verdict", "Show quarantine")
	r.click("#quarantine", "Show more")
	r.awaitCount("#quarantine tbody tr", 105)
	r.screenshot("quarantine")
	r.click("#quarantine", "Inspect")
	r.waitFor("dialog", "cut short here")
	r.click("dialog", "Close")

	r.db.SQL("ALTER TABLE t DROP CONSTRAINT small")
	r.click("#quarantine-section", "Replay all…")
	r.waitFor("dialog", "105 rows again for "+table)
	r.click("dialog", "Replay all")
	r.waitFor("#toast", "105 rows queued again")
	r.proxy.Flush()
	if rows, left := r.db.Int("SELECT count() FROM t"), len(r.entries()); rows != 105 || left != 0 {
		t.Errorf("the table has %d rows, and %d entries are left", rows, left)
	}
}

func testPhone(t *testing.T, r *rig) {
	r.insert(r.db.Create("orders", smallIDs), 100, "")
	r.proxy.Flush()
	r.strand("a_table_with_a_name_so_long_that_it_fits_no_line_of_a_phone")
	r.screenshot("desktop")
	r.resize(375, 2200)
	r.waitFor("#tables td[data-label=Oldest]", "s")
	r.waitFor("#tables .advice", "UNKNOWN_TABLE")
	r.waitFor("#quarantine", "Constraint")
	r.screenshot("phone")
	outside := r.eval(`[...document.querySelectorAll('body *')].filter((e) => e.getBoundingClientRect().right > 375).map((e) => e.outerHTML.slice(0, 80))`)
	if outside != "[]" {
		t.Errorf("off the screen are %s", outside)
	}
}
