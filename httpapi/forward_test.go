package httpapi_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestOtherQueriesRunUnderTheCallersCredentials(t *testing.T) {
	r := newRig(t, "")
	as := func(who chtest.Account, query string) chtest.Reply {
		return r.Do(chtest.Request{Header: who.Header(), Params: chtest.Params("database", r.db.Name), Body: query})
	}
	if got := went(t, as(chtest.Writer, "SELECT currentUser()"), "direct").Text(); got != "writer" {
		t.Errorf("ran as %q", got)
	}
	refused(t, as(chtest.Writer, "DROP TABLE t"), 500, 392)
	refused(t, as(chtest.Account{User: "writer", Password: "wrong"}, "SELECT 1"), 403, 516)
	went(t, as(chtest.Writer, "INSERT INTO t (id) SELECT 1"), "direct")
	if got := r.Get("/?query=SELECT+count()+FROM+t").Text(); got != "1" {
		t.Errorf("a GET gave %q", got)
	}

	rows := strings.Repeat("2\n", 1<<20)
	went(t, r.post(rows, "query", "INSERT INTO t (id) SELECT sum(n) FROM input('n UInt8') FORMAT TSV"), "direct")
	if reply := r.post("SELECT 2 FROM numbers(1048576)"); string(reply.Body) != rows {
		t.Errorf("a long reply has %d bytes", len(reply.Body))
	}
	s := r.open("INSERT INTO t (id) SELECT sum(n) FROM input('n UInt8') FORMAT TSV", fmt.Sprint("Content-Length: ", 2*len(rows)))
	s.send(rows)
	_ = s.CloseWrite()
	if reply := s.reply(); reply.OK() {
		t.Errorf("half a body got %s", reply)
	}
	r.hasIDs(1, 2<<20)
}

func TestASessionsStateIsHonouredOrRefused(t *testing.T) {
	r := newRig(t, "")
	one, two := r.db.Name+"1", r.db.Name+"2"
	refused(t, r.post("USE system", "session_id", one), 400, 344, "USE", "database parameter")
	went(t, r.Insert("t", "CSV", "1,a", "session_id", one), "transcoded")

	r.post("SET format_csv_delimiter = ';'", "session_id", one).MustOK(t)
	went(t, r.Insert("t", "CSV", "2;b", "session_id", one), "direct")

	r.post("CREATE TEMPORARY TABLE t (id UInt64)", "session_id", two).MustOK(t)
	went(t, r.Insert("t", "JSONEachRow", `{"id":9}`, "session_id", two), "direct")
	if got := r.post("SELECT id FROM t", "session_id", two).Text(); got != "9" {
		t.Errorf("the temporary table holds %q", got)
	}
	went(t, r.Insert("t", "CSV", "3,c", "session_id", "another"), "transcoded")
	r.hasIDs(1, 2, 3)
}

func TestHandshakesAreReplayedInAnOutageAndAfterARestart(t *testing.T) {
	r := newRig(t, "")
	ask := func(who chtest.Account, query, queryID string) chtest.Reply {
		return r.Do(chtest.Request{
			Header: header("Authorization", who.Header().Get("Authorization"), "Accept-Encoding", "gzip"), Body: query,
			Params: chtest.Params("database", r.db.Name, "enable_http_compression", "1", "query_id", r.db.Name+queryID),
		})
	}
	const create = "CREATE TABLE IF NOT EXISTS u (id UInt64) ENGINE = MergeTree ORDER BY id"
	queries := []string{"SELECT version(), timezone()", "DESCRIBE TABLE t FORMAT Native", "SELECT name, value FROM system.settings LIMIT 10000"}
	var live []chtest.Reply
	for _, query := range queries {
		live = append(live, went(t, ask(chtest.Writer, query, "live"), "direct"))
	}
	ask(chtest.Writer, "SELECT count() FROM t", "live").MustOK(t)
	r.post(create).MustOK(t)
	r.post("DESCRIBE u").MustOK(t)
	r.db.SQL("DROP TABLE u")
	refused(t, r.post("DESCRIBE u"), 404, 60)

	check := func() {
		t.Helper()
		for i, query := range queries {
			got := went(t, ask(chtest.Writer, query, "later"), "replayed")
			if !bytes.Equal(got.Body, live[i].Body) || got.Header.Get("Content-Encoding") != "gzip" {
				t.Errorf("%s: replayed with %v", query, got.Header)
			}
		}
		went(t, r.post(create), "replayed")
		refused(t, ask(chtest.Account{User: "writer", Password: "wrong"}, queries[0], ""), 503, 210)
		refused(t, ask(chtest.Reader, queries[0], ""), 503, 210)
		refused(t, ask(chtest.Writer, "SELECT count() FROM t", ""), 503, 210)
		refused(t, r.post("DESCRIBE u"), 503, 210)
	}
	r.link.Down()
	check()
	r.Restart()
	check()

	r.up()
	went(t, ask(chtest.Writer, queries[0], ""), "direct")
	for _, fate := range []chtest.Fate{{Reply: &chtest.Reply{Status: 502}}, {Hang: true}} {
		r.link.OnRequest(func(seen chtest.Seen) chtest.Fate {
			if seen.Query == queries[0] {
				return fate
			}
			return chtest.Fate{}
		})
		went(t, ask(chtest.Writer, queries[0], ""), "replayed")
	}
}
