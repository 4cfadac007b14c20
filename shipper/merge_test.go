package shipper_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// request is one row, with $n for its number.
type request struct {
	target, format, body string
	params               []string
}

func (q request) send(n int, insert func(table, format, body string, params ...string) chtest.Reply, table string) chtest.Reply {
	number := strings.NewReplacer("$n", fmt.Sprint(n))
	params := make([]string, len(q.params))
	for i, text := range q.params {
		params[i] = number.Replace(text)
	}
	return insert(table+q.target, q.format, number.Replace(q.body), params...)
}

func TestSmallRequestsOfAllKindsShareInsertsInTheirOrder(t *testing.T) {
	const definition = `(id UInt64, s String DEFAULT concat('d', toString(next)), m Map(String, UInt64), next UInt64 MATERIALIZED id + 1,
		hidden String EPHEMERAL 'h', shown String DEFAULT hidden, j JSON, a AggregateFunction(sum, UInt8)) ENGINE = MergeTree ORDER BY tuple() ` + chtest.Dedup
	requests := []request{
		{"", "JSONEachRow", `{"id":$n,"j":{"a":[$n]}}`, nil},
		{" (id, m)", "Values", "($n, map('a''\\n', $n))", nil},
		{" (m, id, hidden)", "Values", "(map({k:String}, 1), {n:UInt64} + 0, upper('x'))", []string{"param_n", "$n", "param_k", "it's", "param_unused", "1"}},
		{"", "JSONColumns", `{"id":[$n],"j":[{"b":1.5}]}`, nil},
		{" (id, s)", "CustomSeparated", `$n|"x"` + "\n", []string{"format_custom_field_delimiter", "|", "format_custom_escaping_rule", "JSON"}},
		{" (id, s)", "CustomSeparated", `$n;"y|z"` + "\n", []string{"format_custom_field_delimiter", ";", "format_custom_escaping_rule", "JSON"}},
		{"", "JSONEachRow", `{"id":$n}`, []string{"max_partitions_per_insert_block", "100", "compile_aggregate_expressions", "true", "database_replicated_enforce_synchronous_settings", "1"}},
	}
	for _, outage := range []bool{false, true} {
		t.Run(fmt.Sprint("outage ", outage), func(t *testing.T) {
			r := newRig(t, definition, "", "CREATE TABLE direct AS t")
			if outage {
				r.link.Down()
			}
			for n := range 35 {
				q := requests[n%len(requests)]
				q.send(n, r.db.Insert, "direct").MustOK(t)
				q.send(n, r.proxy.Insert, r.table).MustOK(t)
			}
			if s := r.status(); s.AcceptedRequests != 35 || len(s.Verbatim) != 2 || s.PendingUncounted != map[bool]int64{true: 25}[outage] {
				t.Fatalf("got %+v", s)
			}
			r.link.OnRequest(closeRecords(relay))
			r.link.Next(chtest.Fate{LoseReply: true})
			r.link.Up()
			r.proxy.Flush()
			const all = "SELECT * EXCEPT a, next, finalizeAggregation(a) FROM "
			r.expectQuery(all+"t ORDER BY _part_offset", r.db.SQL(all+"direct ORDER BY id"))
			if r.expectCounts(0, 0); r.expectSteadyTokens() != 1 {
				t.Fatalf("%d INSERTs", r.expectSteadyTokens())
			}
		})
	}
}

func TestValuesOfOneShapeShareACallAndKeepTheirOwnVerdicts(t *testing.T) {
	r := newRig(t, "(id UInt64, s String, n Int8, at DateTime64(3)) ENGINE = MergeTree ORDER BY tuple() "+chtest.Dedup, "", "CREATE TABLE direct AS t")
	body := func(n int) string {
		return fmt.Sprintf(`(%d, concat('it\'s),(', toString(%[1]d)), toInt8('%s'), toDateTime64(%[1]d.25, %[3]d)), (%[1]d + 1000, '', -%[1]d, 5);`,
			n, map[bool]string{true: "bad", false: "7"}[n%10 == 3], n%4)
	}
	var callers sync.WaitGroup
	for n := range 40 {
		callers.Go(func() {
			want, got := r.db.Insert("direct", "Values", body(n)), r.proxy.Insert(r.table, "Values", body(n))
			// A verdict that is slow to come is not waited for.
			if summary := got.Header.Get("X-ClickHouse-Summary"); got.OK() && strings.Contains(summary, `"written_rows":"0"`) {
				return
			} else if got.Code() != want.Code() || got.OK() && !strings.Contains(summary, `"written_rows":"2"`) {
				t.Errorf("%s got %s with %s, want %s", body(n), got, summary, want)
			}
		})
	}
	callers.Wait()
	r.proxy.Flush()
	r.expectQuery("SELECT * FROM t ORDER BY id", r.db.SQL("SELECT * FROM direct ORDER BY id"))

	// Stored rows between them keep their place.
	r.db.SQL("TRUNCATE TABLE t")
	for n := range 6 {
		if n == 3 {
			r.postIDs(n)
		} else {
			r.proxy.Insert(r.table+" (id)", "Values", fmt.Sprintf("(%d + 0)", n)).MustOK(t)
		}
	}
	r.proxy.Flush()
	r.expectQuery("SELECT groupArray(id) FROM t", "[0,1,2,3,4,5]")
	if inserts := r.link.Inserts(); strings.Count(inserts[len(inserts)-1].Query, "format(") != 2 {
		t.Errorf("want two calls in %s", inserts[len(inserts)-1].Query)
	}
}

func TestOneRequestsBytesNeverChangeAnothers(t *testing.T) {
	r := newRig(t, "(id UInt64, j JSON, u UUID DEFAULT generateUUIDv4()) ENGINE = MergeTree ORDER BY id", "")
	r.post(`{"id":1,"j":{"at":"2024-05-17 10:20:30"}}`)
	r.post(`{"id":2,"j":{"at":"2024-05-17 10:20:30.5"}}`)
	r.proxy.Flush()
	r.link.Down()
	for _, body := range []string{`{"id":[3]}`, `{"id":[4`, `]}`, ` `, `{"id":[3]}`} {
		r.proxy.Insert(r.table, "JSONColumns", body).MustOK(t)
	}
	r.link.Up()
	r.expectIDs("[1,2,3,3]")
	r.expectQuery("SELECT uniqExact(u), countIf(position(toString(j), '30.5') > 0) FROM t", "4\t1")
	if entries := r.quarantine(); len(entries) != 2 || entries[0].Uncounted != 1 {
		t.Fatalf("got %+v", entries)
	}
}

func TestEachCallerHearsOfItsOwnBodyWithoutAnInsert(t *testing.T) {
	r := newRig(t, dedup, "")
	var callers sync.WaitGroup
	for n := range 24 {
		callers.Go(func() {
			body, rows := fmt.Sprintf("(%d + 0, 'a')%s", n, strings.Repeat(", (100 + 0, 'b')", n)), n+1
			if n%8 == 0 {
				body = "(1 +, 'bad')"
			}
			reply := r.proxy.Insert(r.table, "Values", body)
			if summary := reply.Header.Get("X-ClickHouse-Summary"); n%8 == 0 && reply.Code() != 62 || n%8 != 0 && !strings.Contains(summary, fmt.Sprintf(`"written_rows":"%d"`, rows)) {
				t.Errorf("%d: %s %s", n, reply, summary)
			}
		})
	}
	if callers.Wait(); len(r.link.Inserts()) != 0 || r.status().PendingRows != 273 {
		t.Fatalf("%d INSERTs, and %+v", len(r.link.Inserts()), r.status())
	}
}

func TestValuesThatBelongToTheRequestDoNotMoveWithAnOutage(t *testing.T) {
	t.Parallel()
	r := coldRig(t, chtest.NewDatabase(t), `(id UInt8, at DateTime64(6), d DateTime64(6) DEFAULT now64(6), who String DEFAULT currentUser(),
		q String DEFAULT queryID(), pad String) ENGINE = MergeTree ORDER BY id`, "")
	insert := func(id int, pad string) {
		r.proxy.Do(chtest.Request{Header: chtest.Writer.Header(), Params: chtest.Params("query_id", fmt.Sprint("q", id)),
			Body: fmt.Sprintf("INSERT INTO %s (id, at, pad) VALUES (%d, least(now64(6), now() + 60), '%s')", r.table, id, pad)}).MustOK(t)
	}
	insert(1, "")
	r.link.Down()
	insert(2, "")
	insert(3, strings.Repeat("too large to merge", 5000))
	acked := r.db.SQL("SELECT now64(6)")
	r.link.Up()
	r.proxy.Flush()
	r.expectQuery("SELECT groupArray(id) FROM (SELECT id FROM t WHERE at < '"+acked+"' AND at > now() - 600 ORDER BY id)", "[1,2,3]")
	r.expectQuery("SELECT who, q, d < '"+acked+"' FROM t ORDER BY id FORMAT Values", "('writer','q1',1),('writer','q2',1),('writer','q3',1)")
}

func TestDefaultsComputedFromTheRequestDoNotMoveWithAnOutage(t *testing.T) {
	t.Parallel()
	r := coldRig(t, chtest.NewDatabase(t), `(id UInt8, at Int64 DEFAULT toUnixTimestamp64Micro(now64(6)),
		who String DEFAULT concat(currentUser(), '/', queryID())) ENGINE = MergeTree ORDER BY id`, "")
	insert := func(row string) (before string) {
		before = r.db.SQL("SELECT toUnixTimestamp64Micro(now64(6))")
		r.proxy.Do(chtest.Request{Header: chtest.Writer.Header(), Params: chtest.Params("query_id", "q"),
			Body: "INSERT INTO " + r.table + " FORMAT JSONEachRow " + row}).MustOK(t)
		return before
	}
	// The first round is all transcoded. In the second, the row without who is verbatim.
	for round, rows := range [][]string{{`{"id":1,"who":"x"}`, `{"id":2,"who":"x"}`}, {`{"id":3}`, `{"id":4,"who":"x"}`}} {
		insert("")
		r.link.Down()
		times := []string{insert(rows[0]), insert(rows[1]), insert("")}
		r.link.Up()
		r.proxy.Flush()
		r.expectQuery(fmt.Sprintf("SELECT count() FROM t WHERE id = %d AND at BETWEEN %[3]s AND %[4]s OR id = %[2]d AND at BETWEEN %[4]s AND %[5]s",
			2*round+1, 2*round+2, times[0], times[1], times[2]), "2")
	}
	r.expectQuery("SELECT who FROM t WHERE id = 3", "writer/q")
}

func TestALargeFileWithTheRequestsDefaultsIsStoredOnce(t *testing.T) {
	r := newRig(t, "(id UInt64, who String DEFAULT currentUser()) ENGINE = MergeTree ORDER BY id "+chtest.Dedup, "")
	file := r.db.Do(chtest.Request{Body: "SELECT number AS id FROM numbers(150000) SETTINGS output_format_parquet_row_group_size = 40000 FORMAT Parquet"}).Body
	insert := func(format, body string) {
		r.proxy.Do(chtest.Request{Header: chtest.Writer.Header(), Params: chtest.Params("query", "INSERT INTO "+r.table+" FORMAT "+format), Body: body}).MustOK(t)
	}
	insert("CSV", "")
	checks := len(r.link.Inserts())
	r.link.Down()
	insert("Parquet", string(file))
	r.link.OnRequest(closeRecords(relay))
	r.link.Next(chtest.Fate{LoseReply: true})
	r.link.Up()
	r.proxy.Flush()
	r.expectQuery("SELECT count(), groupUniqArray(who) FROM t", "150000\t['writer']")
	if n := len(r.link.Inserts()) - checks; n != 2 {
		t.Fatalf("%d INSERTs, so it was not repeated once", n)
	}
}

func TestRareRequestsLeaveTheRowsOfDirectInserts(t *testing.T) {
	const seconds, fraction = `"2024-05-17 10:20:30"`, `"2024-05-17 10:20:30.5"`
	const definition = `(id UInt8, s Nullable(String), j JSON(d Dynamic), n Nested(a UInt8, b Enum8('x' = 3)), at DateTime,
		day Date DEFAULT toDate(at)) ENGINE = MergeTree ORDER BY id`
	r := newRig(t, definition, "", "CREATE TABLE direct AS t")
	r.link.Down()
	for n, q := range []request{
		{"", "JSONEachRow", `{"id":$n,"j":{"u":` + seconds + `}}`, nil},
		{"", "JSONEachRow", `{"id":$n,"j":{"u":` + fraction + `}}`, nil},
		{"", "JSONEachRow", `{"id":$n,"j":{"d":` + seconds + `}}`, nil},
		{"", "JSONEachRow", `{"id":$n,"j":{"d":` + fraction + `}}`, nil},
		{"", "JSONEachRow", `{"id":$n,"j":{"k":1,"k":2}}`, []string{"type_json_skip_duplicated_paths", "1"}},
		{" (id, s)", "Values", "($n, $$ now() $$), (100 + $n, concat('now()', ‘today’))", nil},
		{" (id, s)", "Values", "($n + 0, {s:Nullable(String)})", []string{"param_s", `a\n'$n`}},
		{" (id, s)", "Values", "($n + 0, {s:Nullable(String)})", []string{"param_s", `\N`}},
		{" (id, n.a)", "Values", "($n + 0, [1, 2])", nil},
		{" (id, at)", "Values", "($n + 0, '2024-05-17 01:00:00')", []string{"session_timezone", "Asia/Tokyo"}},
	} {
		q.send(n, r.db.Insert, "direct").MustOK(t)
		q.send(n, r.proxy.Insert, r.table).MustOK(t)
	}
	r.link.Up()
	r.proxy.Flush()
	r.expectQuery("SELECT * FROM t ORDER BY id", r.db.SQL("SELECT * FROM direct ORDER BY id"))
	if n := len(r.link.Inserts()); n != 2 {
		t.Fatalf("%d INSERTs, where only the last request needs its own", n)
	}
}

func TestALargeFileIsCountedOnceDeliveredAndWaitsForNoBacklog(t *testing.T) {
	r := newRig(t, dedup, "")
	file := r.db.Do(chtest.Request{Body: "SELECT number AS id, randomString(40) AS s FROM numbers(5000) FORMAT Parquet"}).Body
	r.link.OnInsert(func(chtest.Seen) chtest.Fate { return chtest.Fate{Hang: true} })
	for n := range 3 {
		r.post(`{"id":1}`, "optimize_on_insert", fmt.Sprint(n%2))
	}
	chtest.Eventually(t, "an INSERT hangs", func() bool { return len(r.link.Inserts()) > 0 })
	r.proxy.Config += "verdict_timeout = '1h'\n"
	r.proxy.Restart()
	r.proxy.Insert(r.table, "Parquet", string(file)).MustOK(t)
	r.proxy.Kill()
	r.proxy.Start()
	if s := r.status(); s.PendingUncounted != 1 {
		t.Fatalf("got %+v", s)
	}
	r.link.OnInsert(nil)
	r.link.Release()
	if r.proxy.Flush(); r.status().DeliveredRows != 5003 || r.status().DeliveredUncounted != 0 {
		t.Fatalf("got %+v", r.status())
	}
}

func TestUnusedParametersAreNotStored(t *testing.T) {
	r := newRig(t, dedup, "")
	r.link.Down()
	r.proxy.Insert(r.table, "Values", "({id:UInt8} + 1, 'x')", "param_id", "1", "param_other", "NOT-FOR-THE-DISK").MustOK(t)
	for _, file := range queuedFiles(t, r.proxy.DataDir) {
		if log, _ := os.ReadFile(filepath.Join(r.proxy.DataDir, file)); !bytes.Contains(log, []byte("param_id")) || bytes.Contains(log, []byte("NOT-FOR")) {
			t.Fatalf("the log holds %q", log)
		}
	}
	r.link.Up()
	r.expectIDs("[2]")
}
