package soak

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// doer is a proxy, or something that restarts one as needed.
type doer interface {
	Do(chtest.Request) chtest.Reply
}

func get(path string) chtest.Request { return chtest.Request{Method: http.MethodGet, Path: path} }

// entries lists the quarantine, without the torn writes that nobody had an ack for.
func entries(t *testing.T, proxy doer) []report.Entry {
	t.Helper()
	all := chtest.Decode[report.Quarantine](t, proxy.Do(get("/v1/quarantine"))).Entries
	return slices.DeleteFunc(all, func(e report.Entry) bool { return e.Kind == report.Torn })
}

func replayAll(t *testing.T, proxy doer) {
	t.Helper()
	for _, entry := range entries(t, proxy) {
		proxy.Do(chtest.Request{Path: "/v1/quarantine/" + entry.ID + "/replay"}).MustOK(t)
	}
}

// drain flushes for as long as the backlog shrinks: a slow machine is no fault, a stuck queue is.
func drain(t *testing.T, proxy *chtest.Proxy) {
	t.Helper()
	for before := int64(math.MaxInt64); ; {
		reply := proxy.Do(chtest.Request{Path: "/v1/flush", Params: chtest.Params("timeout", "45s")})
		if reply.Status != http.StatusGatewayTimeout {
			reply.MustOK(t)
			return
		}
		status, pending := proxy.Status(), int64(0)
		for _, table := range status.Tables {
			pending += table.PendingRows
		}
		if pending >= before {
			t.Fatalf("shipping is stuck: %+v", status)
		}
		before = pending
	}
}

// rules say what an audit may excuse.
type rules struct {
	// pardoned means that the constraints are gone, and the quarantine has been replayed since.
	pardoned bool
	// sends are by batch. Without them no duplicate is excused.
	sends map[int]sends
}

// findings are what an audit saw. Its counts are of batches.
type findings struct {
	stored, quarantined, refused, doubled, lost int
	problems                                    []string
}

func (f *findings) fault(text string, args ...any) {
	f.problems = append(f.problems, fmt.Sprintf(text, args...))
}

func (f *findings) String() string {
	return fmt.Sprintf("batches: %d stored, %d in quarantine, %d refused, %d doubled, %d lost", f.stored, f.quarantined, f.refused, f.doubled, f.lost)
}

func (f *findings) mustBeClean(t *testing.T) *findings {
	t.Helper()
	if n := len(f.problems); n > 0 {
		t.Fatalf("%d problems; %s\n%s", n, f, strings.Join(f.problems[:min(n, 10)], "\n"))
	}
	return f
}

// census counts the copies of each row in one place.
type census map[rowID]int

// span returns the fewest and the most copies among a batch's rows.
func (c census) span(b *batch) (fewest, most int) {
	fewest = c[rowID{b.number, 0}]
	for row := range b.rows {
		n := c[rowID{b.number, row}]
		fewest, most = min(fewest, n), max(most, n)
	}
	return fewest, most
}

// audit compares the ledger with the tables and the quarantine. Nothing may be on its way.
func (l *ledger) audit(t *testing.T, proxy doer, r rules) *findings {
	t.Helper()
	f, stored, held, holders := &findings{}, census{}, census{}, map[int]report.Entry{}
	for _, table := range l.tables {
		l.readTable(f, table, stored)
	}
	for _, entry := range entries(t, proxy) {
		if entry.Kind != report.Rejected {
			f.fault("the quarantine holds %+v", entry)
			continue
		}
		for _, id := range marksIn(proxy.Do(get("/v1/quarantine/" + entry.ID + "/export")).MustOK(t).Body) {
			if l.owner(id) == nil || l.owner(id).table.String() != entry.Table {
				f.fault("entry %s holds the row %v, which nobody sent there", entry.ID, id)
			}
			held[id]++
			holders[id.batch] = entry
		}
	}
	for _, b := range l.batches {
		f.judge(b, stored, held, holders[b.number], r)
	}
	return f
}

func (l *ledger) owner(id rowID) *batch {
	if id.batch < 0 || id.batch >= len(l.batches) || id.row < 0 || id.row >= l.batches[id.batch].rows {
		return nil
	}
	return l.batches[id.batch]
}

// readTable counts a table's rows, and checks their values and its view.
func (l *ledger) readTable(f *findings, t *table, stored census) {
	lines := strings.Split(t.db.SQL("SELECT * FROM "+t.name+" FORMAT TSVWithNames"), "\n")
	columns := strings.Split(lines[0], "\t")
	for _, line := range lines[1:] {
		cells := strings.Split(line, "\t")
		id := rowID{atoi(cells[0]), atoi(cells[1])}
		b := l.owner(id)
		if b == nil || b.table != t {
			f.fault("%s holds a row that nobody sent there: %q", t.name, line)
			continue
		}
		stored[id]++
		for n, column := range columns {
			if want := b.value(id.row, column); cells[n] != want {
				f.fault("%s, row %d: %s is %q, want %q", b, id.row, column, cells[n], want)
			}
		}
	}
	if !t.view {
		return
	}
	differences := t.db.SQL(fmt.Sprintf(`SELECT b, sum(n) FROM (
		SELECT b, i, sum(n) AS n FROM (SELECT b, i, -1 AS n FROM %s UNION ALL SELECT b, i, 1 AS n FROM %s) GROUP BY b, i HAVING n != 0
	) GROUP BY b ORDER BY b LIMIT 10 FORMAT Values`, t.name, t.target()))
	if differences != "" {
		f.fault("the view of %s differs from it, as (batch, surplus rows): %s", t.name, differences)
	}
}

const (
	noSuchColumn       = 16
	violatedConstraint = 469
)

func (f *findings) judge(b *batch, stored, held census, entry report.Entry, r rules) {
	fewest, most := stored.span(b)
	fewestHeld, mostHeld := held.span(b)
	// A request that names a column which is gone is one that ClickHouse would refuse too.
	stale := !b.transcoded && b.table.hasDropped(b.columns)
	allowed := 1
	if !b.table.window {
		allowed += r.sends[b.number].announced()
	}
	switch {
	case most+mostHeld == 0 && b.kept:
		f.lost++
		f.fault("%s was acknowledged and is lost%s", b, r.sends[b.number])
	case most > 0 && fewest == 0, mostHeld != fewestHeld:
		f.fault("%s is not whole: %d to %d copies stored, %d to %d in quarantine", b, fewest, most, fewestHeld, mostHeld)
	// A stale batch in doubt cannot be sent again to find out, so its entry must own up to the doubt.
	case most > 0 && mostHeld > 0 && (!stale || !entry.MayHaveLanded), mostHeld > 1:
		f.fault("%s is stored %d times and in quarantine %d times: %+v%s", b, most, mostHeld, entry, r.sends[b.number])
	case most > allowed:
		f.fault("%s is stored %d times; window %t%s", b, most, b.table.window, r.sends[b.number])
	case most+mostHeld > 0 && !b.kept && !b.unsure:
		f.fault("%s was refused, yet kept: %v", b, b.refusal)
	case most > 0 && b.poison && !r.pardoned:
		f.fault("%s got past the constraint", b)
	case mostHeld > 0 && !stale && (!b.poison || r.pardoned):
		f.fault("%s is in quarantine though it is innocent: %+v", b, entry)
	}

	if b.refusal != nil {
		f.refused++
		// A column added just before an outage is unknown to the proxy until the outage ends.
		unknown := b.refusal.Code() == noSuchColumn && (stale || slices.ContainsFunc(b.columns, isAdded))
		if !unknown && (!b.poison || b.refusal.Code() != violatedConstraint) {
			f.fault("%s was refused for no fault of its own: %s", b, b.refusal)
		}
	}
	f.stored += min(most, 1)
	f.quarantined += min(mostHeld, 1)
	if most > 1 {
		f.doubled++
	}
}
