package httpapi_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// remembers sends a keyed request and a named stream, and reports whether the table has had them before.
func (r *rig) remembers(table string) bool {
	r.t.Helper()
	path := "/v1/stream/" + table + "?stream=s"
	stream := chtest.Decode[report.Progress](r.t, r.Get(path)).Rows > 0
	key := duplicate(r.Insert(table, "CSV", "1,", "insert_deduplication_token", "k").MustOK(r.t))
	r.Do(chtest.Request{Path: path + "&from=0", Body: `{"id":2}`}).MustOK(r.t)
	if key != stream {
		r.t.Errorf("%s remembers its key: %t, and its stream: %t", table, key, stream)
	}
	return key
}

func TestKeysFollowTheirTable(t *testing.T) {
	r := newRig(t, "")
	// Without the server's word on a table, only the statements that pass can make the proxy forget.
	r.link.OnRequest(func(seen chtest.Seen) chtest.Fate {
		switch {
		case strings.Contains(seen.Query, "has_rows"):
			return chtest.Fate{Reply: chtest.Exception(403, 497, "ACCESS_DENIED")}
		case strings.Contains(seen.Query, "lost"):
			return chtest.Fate{LoseReply: true}
		}
		return chtest.Fate{}
	})
	r.db.Create("u", "id UInt64, s String")
	r.db.SQL("CREATE TABLE front AS t ENGINE = Null")
	r.db.SQL("CREATE MATERIALIZED VIEW v TO u AS SELECT * FROM front")
	r.remembers("t")
	for _, step := range []struct {
		text, table string
		remembers   bool
	}{
		{"DELETE FROM t WHERE 1", "t", true},
		{"TRUNCATE u", "t", true},
		{"RENAME TABLE t TO u", "t", true}, // refused
		{"TRUNCATE t", "t", false},
		{"TRUNCATE t /* lost */", "t", false},
		{"ALTER TABLE t DROP PARTITION tuple()", "t", false},
		{"RENAME TABLE t TO moved", "moved", true},
		{"CREATE TABLE t AS u", "t", false},
		{"DROP TABLE moved; CREATE TABLE moved AS u; EXCHANGE TABLES t AND moved", "moved", true},
		{"SELECT 1", "t", false},
		{"CREATE OR REPLACE TABLE t AS u", "t", false},
		{"SELECT 1", "front", false},
		{"TRUNCATE u", "front", false},
		{"TRUNCATE ALL TABLES FROM " + r.db.Name, "t", false},
	} {
		for text := range strings.SplitSeq(step.text, "; ") {
			r.post(text)
		}
		if got := r.remembers(step.table); got != step.remembers {
			t.Errorf("after %s, %s remembers: %t", step.text, step.table, got)
		}
	}
	refused(t, r.Do(chtest.Request{Header: chtest.Writer.Header(), Body: "TRUNCATE " + r.table}), 500, 392)
	r.Restart()
	if !r.remembers("t") {
		t.Error("a refused statement, or a restart, has made it forget")
	}

	// The proxy dies when the server has run the statement, and has not replied.
	r.link.OnRequest(func(seen chtest.Seen) chtest.Fate { return chtest.Fate{HangAfter: seen.Query == "TRUNCATE t"} })
	r.Flush()
	go r.post("TRUNCATE t")
	chtest.Eventually(t, "the table is empty", func() bool { return r.db.Int("SELECT count() FROM t") == 0 })
	r.Kill()
	r.link.Down()
	r.Start()
	if r.remembers("t") {
		t.Error("a crash has brought the keys back")
	}
}

func TestADeleteForgetsTheKeysOfATableThatHasNoWindow(t *testing.T) {
	r := newRig(t, "")
	r.db.SQL("CREATE TABLE plain (id UInt64, s String) ENGINE = MergeTree ORDER BY id")
	r.remembers("plain")
	for _, text := range []string{"DELETE FROM plain WHERE 1", "ALTER TABLE plain DELETE WHERE 1 SETTINGS mutations_sync = 1"} {
		r.post(text).MustOK(t)
		r.remembers("plain")
		r.holds("SELECT id FROM plain ORDER BY id", "(1),(2)")
	}
	if r.post("ALTER TABLE plain UPDATE s = 'x' WHERE 1").MustOK(t); !r.remembers("plain") {
		t.Error("an UPDATE has made it forget")
	}
}

func TestKeysDoNotOutliveDDLThatBypassesTheProxy(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("u", "id UInt64, s String")
	r.db.SQL("INSERT INTO u VALUES (9, '')")
	r.remembers("t")
	for i, text := range []string{"OPTIMIZE TABLE t", "TRUNCATE t", "EXCHANGE TABLES t AND u"} {
		// An UPDATE cannot explain an empty table.
		r.post("ALTER TABLE t UPDATE s = '' WHERE 0").MustOK(t)
		if r.db.SQL(text); r.remembers("t") != (i == 0) {
			t.Errorf("after %s it remembers: %t", text, i != 0)
		}
	}
	if r.post("ALTER TABLE t DELETE WHERE 1 SETTINGS mutations_sync = 1").MustOK(t); !r.remembers("t") {
		t.Error("a DELETE was taken for a TRUNCATE")
	}
}

func TestAPassedTokenIsRecognisedByTheServer(t *testing.T) {
	r := newRig(t, "[[tables]]\nmatch = '$db.t'\npass_tokens = true")
	const token = "it's \\ \n %d"
	inserts := [][2]string{{"CSV", "%d,"}, {"Values", "(abs(%d), '')"}, {"JSONColumns", `{"id":[%d]}`}}
	send := func(insert func(table, format, body string, params ...string) chtest.Reply, id int) {
		how := inserts[id%len(inserts)]
		insert("t", how[0], fmt.Sprintf(how[1], id), "insert_deduplication_token", fmt.Sprintf(token, id)).MustOK(t)
	}
	for id := 1; id <= 3; id++ {
		send(r.db.Insert, id)
	}
	for id := 1; id <= 6; id++ {
		send(r.Insert, id)
		r.Insert("t", "CSV", fmt.Sprintf("%d,", 10+id)).MustOK(t)
	}
	r.Restart()
	r.Flush()
	for id := 4; id <= 6; id++ {
		send(r.db.Insert, id)
	}
	r.hasIDs(1, 2, 3, 4, 5, 6, 11, 12, 13, 14, 15, 16)
	refused(t, r.insert(`{"id":9}`, "Idempotency-Key", strings.Repeat("k", 5000)), 413, 307, "pass_tokens")
}
