package chtest

import (
	"net/http"
	"strings"
	"testing"
)

func TestPrivateServerKeepsItsTablesZoneAndGrants(t *testing.T) {
	t.Parallel()
	server := Private(t, "Asia/Tokyo")
	server.SQL("CREATE DATABASE grants")
	for _, name := range []string{"allowed", "other"} {
		server.SQL("CREATE TABLE grants." + name + " (id UInt64) ENGINE = MergeTree ORDER BY id")
	}
	for _, c := range []struct {
		account Account
		query   string
		ok      bool
	}{
		{Inserter, "INSERT INTO grants.allowed VALUES (7)", true},
		{Inserter, "INSERT INTO grants.other VALUES (7)", false},
		{Inserter, "SELECT * FROM grants.allowed", false},
		{Reader, "SELECT * FROM grants.allowed", true},
		{Reader, "INSERT INTO grants.allowed VALUES (8)", false},
		{Tenant, "INSERT INTO allowed (id) FORMAT CSV", true},
		{Writer, "INSERT INTO grants.other VALUES (9)", true},
		{Writer, "DROP TABLE grants.other", false},
	} {
		if reply := server.Do(Request{Header: c.account.Header(), Body: c.query}); reply.OK() != c.ok {
			t.Errorf("%s as %s: %s", c.query, c.account.User, reply)
		}
	}
	server.Kill()
	if reply := server.Do(Request{Body: "SELECT 1"}); reply.Status != 0 {
		t.Fatalf("a killed server answered %s", reply)
	}
	server.Restart()
	if got := server.SQL("SELECT id, timezone() FROM grants.allowed"); got != "7\tAsia/Tokyo" {
		t.Errorf("after the restart: %q", got)
	}
}

func TestLinkFates(t *testing.T) {
	t.Parallel()
	db := NewDatabase(t)
	link := NewLink(t, db.URL)
	insert := func(table string) Reply {
		return Do(link.URL, db.sign(insertRequest(table, "TSV", "1\n2\n3\n", []string{"async_insert", "0"})))
	}
	for name, c := range map[string]struct {
		fate         Fate
		status, rows int
	}{
		"relayed":   {Fate{}, 200, 3},
		"hung_up":   {Fate{HangUp: true}, 0, 0},
		"lost":      {Fate{LoseReply: true}, 0, 3},
		"cut":       {Fate{CutAt: 4}, 0, 0},
		"injected":  {Fate{Reply: Exception(500, 242, "TABLE_IS_READ_ONLY")}, 500, 0},
		"rewritten": {Fate{Rewrite: func(r *Reply) { r.Status = http.StatusBadGateway }}, 502, 3},
	} {
		link.Next(c.fate)
		reply := insert(db.Create(name, "id UInt64"))
		if rows := db.Int("SELECT count() FROM " + name); reply.Status != c.status || rows != c.rows {
			t.Errorf("%s: got %s and %d rows, want %d and %d", name, reply, rows, c.status, c.rows)
		}
	}
	if seen := link.Inserts(); len(seen) != 6 || string(seen[0].Body) != "1\n2\n3\n" {
		t.Errorf("the link saw %v", seen)
	}

	table, replies := db.Create("held", "id UInt64"), make(chan Reply, 1)
	link.Next(Fate{HangAfter: true})
	go func() { replies <- insert(table) }()
	Eventually(t, "the rows land", func() bool { return db.Int("SELECT count() FROM held") == 3 })
	if len(replies) > 0 {
		t.Error("the reply was not held")
	}
	link.Release()
	(<-replies).MustOK(t)

	link.Down()
	client.CloseIdleConnections()
	if reply := insert(table); !strings.Contains(reply.Text(), "refused") {
		t.Errorf("a link that is down answered %s", reply)
	}
	link.Up()
	insert(table).MustOK(t)
}
