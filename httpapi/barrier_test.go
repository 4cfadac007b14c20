package httpapi_test

import (
	"bytes"
	"fmt"
	"mime/multipart"
	"strings"
	"sync"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// patient keeps a slow machine from ending a wait.
const patient = "[barriers]\ntimeout = '1m'\nchange_timeout = '1m'"

func (r *rig) queued(table string) bool { return r.Table(r.db.Name+"."+table).PendingSegments > 0 }

// goesAhead fails the test unless the reply is a success that names these pending tables.
func goesAhead(t *testing.T, reply chtest.Reply, pending string) {
	t.Helper()
	if got := reply.Header.Get("X-Chproxy-Pending"); !reply.OK() || got != pending {
		t.Errorf("want a success with %q pending, got %q and %s", pending, got, reply)
	}
}

func TestAStatementWaitsForTheTablesThatItInvolvesAndNoOthers(t *testing.T) {
	r := newRig(t, patient)
	expand := strings.NewReplacer("$db", r.db.Name).Replace
	for _, name := range []string{"u", "other", "target"} {
		r.db.Create(name, "id UInt64, s String")
	}
	for _, text := range []string{
		"CREATE VIEW v AS SELECT * FROM t", "CREATE VIEW vv AS SELECT * FROM v WHERE id > {least:UInt8}",
		"CREATE MATERIALIZED VIEW feeds TO target AS SELECT * FROM t", "CREATE MATERIALIZED VIEW holds ENGINE = Memory AS SELECT id FROM target",
		"CREATE TABLE j (id UInt64, s String) ENGINE = Join(ANY, LEFT, id)", "CREATE MATERIALIZED VIEW toj TO j AS SELECT * FROM t",
		"CREATE TABLE m AS t ENGINE = Merge($db, '^t$')", "CREATE TABLE buffer AS t ENGINE = Buffer($db, t, 1, 1, 1, 1, 1, 1, 1)",
		"CREATE DICTIONARY d (id UInt64, s String) PRIMARY KEY id SOURCE(CLICKHOUSE(DB '$db' TABLE 'v')) LAYOUT(DIRECT())",
		"CREATE TABLE computed (id UInt64, s String DEFAULT dictGet('$db.d', 's', id)) ENGINE = MergeTree ORDER BY id",
		"CREATE TABLE alias (id UInt64, s String ALIAS joinGet('$db.j', 's', id)) ENGINE = MergeTree ORDER BY id",
		"CREATE FUNCTION $db_count AS () -> (SELECT count() FROM $db.t)",
	} {
		r.db.SQL(expand(text))
	}
	t.Cleanup(func() { r.db.SQL(expand("DROP FUNCTION $db_count")) })
	var form bytes.Buffer
	fields := multipart.NewWriter(&form)
	_ = fields.WriteField("query", "SELECT * FROM {x:Identifier}")
	_ = fields.WriteField("param_x", "t")
	_ = fields.Close()

	waits := []chtest.Request{
		{Method: "GET", Params: chtest.Params("query", "SELECT * FROM t")},
		{Params: chtest.Params("query", "SELECT * FROM"), Body: "t"},
		{Params: chtest.Params("param_x", "v"), Body: "SELECT * FROM {x:Identifier}"},
		{Header: header("Content-Encoding", "gzip"), Body: compressed("gzip", "SELECT * FROM t")},
		{Header: header("Content-Type", fields.FormDataContentType()), Body: form.String()},
		{Header: chtest.Writer.Header(), Params: chtest.Params("database", r.db.Name), Body: "SELECT * FROM v"},
		{Body: "SELECT 1 /*" + strings.Repeat(" ", 100<<10) + "*/ FROM t"},
	}
	for _, text := range []string{
		"SELECT * FROM vv(least = 0)", "SELECT * FROM holds", "SELECT * FROM m", "SELECT * FROM buffer", "SELECT * FROM merge('^t$')",
		"SELECT dictGet(d, 's', toUInt64(1))", "SELECT joinGet('j', 's', toUInt64(1))", "SELECT (1, '') IN t", "SELECT s FROM alias", "SELECT $db_count()",
		"SELECT * FROM remote('127.0.0.1', $db.t)", "EXPLAIN ESTIMATE SELECT * FROM t", "SELECT 1 FROM t LIMIT 1", "CHECK TABLE t",
		"INSERT INTO computed (id) SELECT 1", "INSERT INTO computed (id) VALUES (1)", "INSERT INTO u VALUES ((SELECT max(id) FROM t), '')",
		"INSERT INTO u VALUES ($db_count(), '')", "INSERT INTO u VALUES (1, dictGet('$db.d', 's', toUInt64(1)))",
		"OPTIMIZE TABLE target FINAL", "TRUNCATE j", "CREATE TABLE copy ENGINE = Log AS SELECT * FROM v", "DROP VIEW toj",
	} {
		waits = append(waits, chtest.Request{Body: expand(text)})
	}
	r.Insert("other", "CSV", "1,").MustOK(t)
	for _, request := range waits {
		r.Insert("t", "CSV", "1,").MustOK(t)
		// The test server has no native port for remote() to reach.
		if reply := r.Do(request); !reply.OK() && !strings.Contains(request.Body, "remote(") || r.queued("t") || !r.queued("other") {
			t.Fatalf("after %.100q %v, t is queued: %t, and other: %t. %s", request.Body, request.Params, r.queued("t"), r.queued("other"), reply)
		}
	}

	r.Insert("t", "CSV", "1,").MustOK(t)
	for _, text := range []string{
		"SELECT version()", "SELECT now(), 'FROM t'", "DESCRIBE t", "EXISTS t", "SHOW CREATE t", "SELECT * FROM t WHERE 1=0", "SELECT * FROM u AS t",
		"WITH c AS (SELECT * FROM numbers(1)) SELECT * FROM c", "SELECT name FROM system.tables LIMIT 1", "TRUNCATE u", "CREATE TABLE like AS t",
		"CREATE OR REPLACE VIEW v2 AS SELECT * FROM t", "CREATE MATERIALIZED VIEW IF NOT EXISTS feeds TO target AS SELECT * FROM t",
		"INSERT INTO u VALUES (bitAnd(1, 1), 'x')", "CREATE TEMPORARY TABLE own (id UInt8)", "INSERT INTO own VALUES (1)", "SELECT * FROM own",
	} {
		if reply := r.post(text, "session_id", r.db.Name); !reply.OK() || !r.queued("t") {
			t.Fatalf("%s has hurried t, or failed: %s", text, reply)
		}
	}
	stranger := chtest.Account{User: "writer", Password: "wrong"}
	refused(t, r.Do(chtest.Request{Header: stranger.Header(), Body: "SELECT * FROM " + r.table}), 403, 516)
	goesAhead(t, r.post("SELECT * FROM t", "chproxy_wait", "0"), r.table)
	goesAhead(t, r.post("SELECT * FROM t /* chproxy_wait=0 */"), r.table)
	if !r.queued("t") {
		t.Error("a stranger, or a request that declines to wait, has hurried t")
	}
	r.post("SELECT count() FROM system.parts").MustOK(t)
	if r.queued("t") || r.queued("other") {
		t.Error("a read that may depend on any table has not waited for all")
	}
}

func TestQueuedValuesCallAFunctionAsItWasAtTheirAck(t *testing.T) {
	r := newRig(t, patient)
	function := r.db.Name + "_f"
	t.Cleanup(func() { r.db.SQL("DROP FUNCTION IF EXISTS " + function) })
	for _, text := range []string{
		"CREATE FUNCTION $f AS x -> x + 1", "INSERT INTO t VALUES ($f(0), '')",
		"CREATE OR REPLACE FUNCTION $f AS x -> x + 2", "INSERT INTO t VALUES ($f(10), '')", "DROP FUNCTION $f",
	} {
		r.post(strings.ReplaceAll(text, "$f", function)).MustOK(t)
	}
	r.hasIDs(1, 12)
}

func TestConcurrentBarriersShareInserts(t *testing.T) {
	r := newRig(t, "")
	const clients = 8
	r.link.Next(chtest.Fate{Hang: true})
	var reads sync.WaitGroup
	for id := range clients {
		r.insert(fmt.Sprintf(`{"id":%d}`, id)).MustOK(t)
		reads.Go(func() {
			if reply := r.post(fmt.Sprint("SELECT count() FROM t WHERE id = ", id), "chproxy_wait", "1m"); reply.Text() != "1" {
				t.Errorf("client %d reads %s", id, reply)
			}
		})
		chtest.Eventually(t, "the first INSERT hangs", func() bool { return len(r.link.Inserts()) > 0 })
	}
	r.link.Release()
	if reads.Wait(); len(r.link.Inserts()) != 2 {
		t.Errorf("%d INSERTs", len(r.link.Inserts()))
	}
}

func TestBehindRowsThatCannotLeaveOnlyWhatWouldChangeThemIsRefused(t *testing.T) {
	r := newRig(t, patient)
	r.db.Create("u", "id UInt64, s String")
	r.insert(`{"id":1}`).MustOK(t)
	r.link.OnInsert(func(seen chtest.Seen) chtest.Fate {
		if seen.Token() == "" {
			return chtest.Fate{}
		}
		return chtest.Fate{Reply: chtest.Exception(403, 497, "ACCESS_DENIED")}
	})
	goesAhead(t, r.post("SELECT * FROM t"), r.table)
	goesAhead(t, r.post("ALTER TABLE t MODIFY SETTING parts_to_throw_insert = 9000"), r.table)
	goesAhead(t, r.post("TRUNCATE u"), "")
	for _, text := range []string{"TRUNCATE t", "DELETE FROM t WHERE 1", "INSERT INTO u SELECT * FROM t", "EXCHANGE TABLES u AND t", "DROP DATABASE " + r.db.Name} {
		refused(t, r.post(text), 503, 210, r.table, "ACCESS_DENIED", "set-aside", "pause")
	}
	// A user learns of no table that its statement does not lead to.
	goesAhead(t, r.Do(chtest.Request{Header: chtest.Writer.Header(), Body: "SELECT count() FROM system.parts"}), "*")
	goesAhead(t, r.as(chtest.Writer, "SELECT count() FROM merge('"+r.db.Name+"', '.')"), "*")
	goesAhead(t, r.as(chtest.Writer, "SELECT count() FROM "+r.table), r.table)
	refused(t, r.as(chtest.Writer, "DROP DATABASE "+r.db.Name), 503, 210, "a table that it may involve")

	r.Do(chtest.Request{Path: "/v1/tables/" + r.table + "/pause"}).MustOK(t)
	goesAhead(t, r.post("EXCHANGE TABLES u AND t"), r.table)
	r.link.OnInsert(func(chtest.Seen) chtest.Fate { return chtest.Fate{} })
	r.db.SQL("DROP TABLE t")
	r.Do(chtest.Request{Path: "/v1/tables/" + r.table + "/resume"}).MustOK(t)
	refused(t, r.post("DROP TABLE IF EXISTS t"), 503, 210, "UNKNOWN_TABLE")
	goesAhead(t, r.post("CREATE TABLE t ENGINE = MergeTree ORDER BY id AS SELECT * FROM u"), r.table)
	if got := r.post("SELECT id FROM t"); got.Text() != "1" {
		t.Errorf("the read after the mend gets %s", got)
	}

	r.link.Down()
	r.insert(`{"id":2}`).MustOK(t)
	refused(t, r.post("TRUNCATE t"), 503, 210, r.table, "unreachable")
	r.link.Up()
	chtest.Eventually(t, "a read sees the outage's backlog", func() bool { return r.post("SELECT count() FROM t").Text() == "2" })
}

func TestAWaitEndsAfterItsTimeAndReadsCanBeSparedIt(t *testing.T) {
	r := newRig(t, "[barriers]\nreads = false\nchange_timeout = '200ms'")
	r.insert(`{"id":1}`).MustOK(t)
	if r.post("SELECT * FROM t").MustOK(t); !r.queued("t") {
		t.Error("a read has hurried the table")
	}
	r.link.Next(chtest.Fate{Hang: true})
	goesAhead(t, r.post("SELECT * FROM t", "chproxy_wait", "50ms"), r.table)
	refused(t, r.post("TRUNCATE t"), 503, 210, r.table, "not confirmed them within")
	refused(t, r.post("TRUNCATE t", "chproxy_wait", "0"), 503, 210, r.table)
	chtest.Eventually(t, "the INSERT hangs", func() bool { return len(r.link.Inserts()) > 0 })
	r.link.Release()
	r.hasIDs(1)
}

func TestATableMayHoldItsAcksUntilDelivery(t *testing.T) {
	r := newRig(t, "[[tables]]\nmatch = '$db.t'\nwait_for_delivery = '1m'")
	for n, request := range []chtest.Request{
		{Body: "INSERT INTO t (id) VALUES (1)"}, {Path: "/v1/insert/t", Body: `{"id":2}`}, {Path: "/v1/stream/t", Body: `{"id":3}`},
	} {
		if r.Do(request).MustOK(t); r.db.Int("SELECT count() FROM t") != n+1 {
			t.Errorf("the ack of %v came early", request)
		}
	}
	r.link.Down()
	if reply := went(t, r.insert(`{"id":4}`), "transcoded"); reply.Header.Get("X-Chproxy-Delivered") != "" {
		t.Errorf("in an outage the ack has %v", reply.Header)
	}
	r.up()
	r.hasIDs(1, 2, 3, 4)
}

func TestDDLDropsTheKeptAnswersThatItOutdates(t *testing.T) {
	r := newRig(t, "")
	const create = "CREATE TABLE IF NOT EXISTS %s (id UInt64) ENGINE = Log"
	listing := "SELECT name FROM system.columns WHERE database = '" + r.db.Name + "' AND table = '%s'"
	questions := []string{create, "EXISTS %s", "DESCRIBE %s", listing}
	const view = "CREATE MATERIALIZED VIEW IF NOT EXISTS v ENGINE = Null AS SELECT id FROM t"
	for _, text := range []string{view, "EXISTS made", "SELECT version()"} {
		r.post(text).MustOK(t)
	}
	// Each table has the questions that its statement leaves standing.
	kept := map[string]int{"dropped": 0, "renamed": 0, "altered": 2, "left": 4}
	for table := range kept {
		for _, question := range questions {
			r.post(fmt.Sprintf(question, table)).MustOK(t)
		}
	}
	r.Restart()
	for _, text := range []string{"DROP TABLE dropped", "RENAME TABLE renamed TO made", "ALTER TABLE altered COMMENT COLUMN id 'x'", "TRUNCATE left"} {
		r.post(text).MustOK(t)
	}
	refused(t, r.Do(chtest.Request{Header: chtest.Writer.Header(), Body: "DROP DATABASE " + r.db.Name}), 500, 392)
	r.insert(`{"id":1}`).MustOK(t)
	r.link.Down()
	r.Restart()
	refused(t, r.post("DROP TABLE left"), 503, 210)
	for table, standing := range kept {
		for i, question := range questions {
			if reply := r.post(fmt.Sprintf(question, table)); reply.OK() != (i < standing) {
				t.Errorf("%s gets %s", fmt.Sprintf(question, table), reply)
			}
		}
	}
	refused(t, r.post("EXISTS made"), 503, 210)
	went(t, r.post("SELECT version()"), "replayed")
	went(t, r.post(view), "replayed")
}
