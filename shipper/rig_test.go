package shipper_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

const (
	columns = "(id UInt64, s String)"
	plain   = columns + " ENGINE = MergeTree ORDER BY id"
	dedup   = plain + " " + chtest.Dedup
	// onFlush makes the test decide when a segment is sealed.
	onFlush = "[shipping]\ninterval = '1h'\nmax_backoff = '200ms'\nlog_flush_delay = '1s'\n"
)

var raceChecked = []string{chtest.Race}

// rig is the real binary, a link and a real server with a table t, whose schema the proxy has seen.
type rig struct {
	*testing.T
	db    *chtest.Database
	link  *chtest.Link
	proxy *chtest.Proxy
	table string
}

func newRig(t *testing.T, definition, config string, setup ...string) *rig {
	t.Parallel()
	r := coldRig(t, newDatabase(t), definition, config, setup...)
	r.post("")
	return r
}

// newDatabase waits out the server's first second, in which it cannot show that it has not restarted since an INSERT.
func newDatabase(t *testing.T) *chtest.Database {
	db := chtest.NewDatabase(t)
	chtest.Eventually(t, "the server's uptime shows", func() bool { return db.Int("SELECT uptime()") > 0 })
	return db
}

// rigMaker is newRig, or one that plays another version of ClickHouse.
type rigMaker func(t *testing.T, definition, config string, setup ...string) *rig

// onBothPaths runs a test with rows that go straight in, and again with rows that go through input().
func onBothPaths(t *testing.T, test func(t *testing.T, newRig rigMaker)) {
	t.Parallel()
	t.Run("typed", func(t *testing.T) { test(t, newRig) })
	t.Run("input", func(t *testing.T) { test(t, newInputRig) })
}

// newInputRig plays a server from before the typed format.
func newInputRig(t *testing.T, definition, config string, setup ...string) *rig {
	t.Parallel()
	r := coldRig(t, newDatabase(t), definition, config, setup...)
	r.link.RewriteAll(rewriting(`"`+typedFormat+`",`, "")(chtest.Seen{}).Rewrite)
	r.post("")
	t.Cleanup(func() {
		for _, insert := range r.link.Inserts() {
			if insert.Token() != "" && !strings.Contains(insert.Query, "input(") {
				t.Errorf("rows went in without input(): %s", insert.Query)
			}
		}
	})
	return r
}

func coldRig(t *testing.T, db *chtest.Database, definition, config string, setup ...string) *rig {
	r := &rig{T: t, db: db, link: chtest.NewLink(t, db.URL), table: db.Name + ".t"}
	for _, statement := range append([]string{"CREATE TABLE t " + definition}, setup...) {
		db.SQL(statement)
	}
	r.proxy = chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: r.link.URL, Config: onFlush + config, Tags: raceChecked})
	return r
}

func (r *rig) post(rows string, params ...string) {
	r.Helper()
	r.proxy.Insert(r.table, "JSONEachRow", rows, params...).MustOK(r)
}

// postIDs sends each id as a batch of its own.
func (r *rig) postIDs(ids ...int) {
	r.Helper()
	for _, id := range ids {
		r.post(fmt.Sprintf(`{"id":%d}`, id))
	}
}

// ship starts shipping without waiting for it.
func (r *rig) ship() { r.control("/v1/flush", "timeout", "1ms") }

func (r *rig) control(path string, params ...string) chtest.Reply {
	return r.proxy.Do(chtest.Request{Path: path, Params: chtest.Params(params...)})
}

func (r *rig) status() report.Table { return r.proxy.Table(r.table) }

func (r *rig) quarantine() []report.Entry {
	return chtest.Decode[report.Quarantine](r, r.proxy.Get("/v1/quarantine")).Entries
}

func (r *rig) replay(entry report.Entry, params ...string) report.Moved {
	return chtest.Decode[report.Moved](r, r.control("/v1/quarantine/"+entry.ID+"/replay", params...))
}

func (r *rig) awaitError(text string) {
	r.Helper()
	chtest.Eventually(r, "last_error has "+text, func() bool { return strings.Contains(r.status().LastError, text) })
}

func (r *rig) awaitRows(n int) {
	r.Helper()
	chtest.Eventually(r, "the rows land", func() bool { return r.db.Int("SELECT count() FROM t") >= n })
}

func (r *rig) expectQuery(query, want string) {
	r.Helper()
	if got := r.db.SQL(query); got != want {
		r.Fatalf("%s\n got %s\nwant %s", query, got, want)
	}
}

// expectIDs flushes, then compares the stored ids.
func (r *rig) expectIDs(want string) {
	r.Helper()
	r.proxy.Flush()
	r.expectQuery("SELECT arraySort(groupArray(id)) FROM t", want)
}

func (r *rig) expectCounts(quarantined, possibleDuplicates int64) {
	r.Helper()
	if s := r.status(); s.QuarantinedRows != quarantined || s.PossibleDuplicates != possibleDuplicates || s.PendingRows != 0 || s.LastError != "" {
		r.Fatalf("want %d quarantined rows and %d possible duplicates, got %+v", quarantined, possibleDuplicates, s)
	}
}

// expectSteadyTokens fails if a token was ever sent with two bodies, and returns how many there were.
func (r *rig) expectSteadyTokens() int {
	r.Helper()
	bodies := map[string]string{}
	for _, insert := range r.link.Inserts() {
		if token := insert.Token(); token != "" {
			if earlier, seen := bodies[token]; seen && earlier != string(insert.Data) {
				r.Fatalf("token %s was sent with two bodies", token)
			}
			bodies[token] = string(insert.Data)
		}
	}
	return len(bodies)
}

// closeRecords plays an account that may not see the server's logs. Other requests go to next.
func closeRecords(next func(chtest.Seen) chtest.Fate) func(chtest.Seen) chtest.Fate {
	return func(s chtest.Seen) chtest.Fate {
		if body := string(s.Body); !s.IsInsert() && (strings.Contains(body, "_log ") || strings.Contains(body, "_log\n") || strings.Contains(body, "FLUSH LOGS")) {
			return chtest.Fate{Reply: chtest.Exception(403, 497, "ACCESS_DENIED")}
		}
		return next(s)
	}
}

func relay(chtest.Seen) chtest.Fate { return chtest.Fate{} }

// rewriting changes a text in the replies to queries.
func rewriting(old, text string) func(chtest.Seen) chtest.Fate {
	return func(chtest.Seen) chtest.Fate {
		return chtest.Fate{Rewrite: func(r *chtest.Reply) { r.Body = []byte(strings.ReplaceAll(string(r.Body), old, text)) }}
	}
}
