package shipper_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestALockedAndOldProfile(t *testing.T) {
	t.Parallel()
	server := chtest.WithProfile(t, `<compatibility>24.8</compatibility><async_insert>1</async_insert><max_memory_usage>300000000</max_memory_usage>
		<max_insert_block_size>1000</max_insert_block_size><log_queries_probability>0</log_queries_probability><optimize_on_insert>1</optimize_on_insert>
		<constraints><optimize_on_insert><readonly/></optimize_on_insert>
		<async_insert><readonly/></async_insert><max_insert_block_size><readonly/></max_insert_block_size>
		<output_format_json_array_of_rows><readonly/></output_format_json_array_of_rows>
		<min_insert_block_size_bytes><max>300000000</max></min_insert_block_size_bytes></constraints>`)
	start := func(t *testing.T, definition string) *rig {
		t.Parallel()
		r := coldRig(t, server.For(t).NewDatabase(), definition, "")
		r.post("")
		return r
	}

	t.Run("keeps exactly-once, in blocks that it allows", func(t *testing.T) {
		r := start(t, dedup)
		for batch := range 4 {
			r.proxy.Insert(r.table, "RowBinary", r.db.SQL(fmt.Sprintf("SELECT number, 'x' FROM numbers(%d, 600) FORMAT RowBinary", batch*600))).MustOK(t)
		}
		r.link.OnRequest(closeRecords(relay))
		r.link.Next(chtest.Fate{LoseReply: true})
		r.proxy.Flush()
		r.expectQuery("SELECT count(), uniqExact(id), uniqExact(_block_number) <= 4 FROM t", "2400\t2400\t1")
		r.expectCounts(0, 0)
		r.expectGuarantee(report.ExactlyOnce, "locks async_insert")
	})
	t.Run("a refused verbatim batch of several blocks may have landed", func(t *testing.T) {
		r := start(t, "(id UInt64, CONSTRAINT c CHECK id < 1500) ENGINE = MergeTree ORDER BY id")
		var values strings.Builder
		for id := range 1501 {
			fmt.Fprintf(&values, "(abs(%d))", id)
		}
		r.link.Down()
		r.proxy.Insert(r.table, "Values", values.String()).MustOK(t)
		r.link.Up()
		chtest.Eventually(t, "it is refused", func() bool { r.ship(); return len(r.quarantine()) > 0 })
		if entry := r.quarantine()[0]; !entry.MayHaveLanded {
			t.Fatalf("got %+v", entry)
		}
	})
	t.Run("lets input() have the table's types", func(t *testing.T) {
		r := start(t, "(id UInt64, j JSON, t Time64(3)) ENGINE = MergeTree ORDER BY id SETTINGS enable_json_type = 1, enable_time_time64_type = 1")
		r.proxy.Do(chtest.Request{Path: "/v1/insert/" + r.table, Body: `{"id":1,"j":{"a":1}}`}).MustOK(t)
		r.expectIDs("[1]")
	})
	t.Run("a caller's setting that it forbids blocks nobody", func(t *testing.T) {
		r := start(t, dedup)
		r.link.Down()
		r.post(`{"id":1}`, "optimize_on_insert", "0")
		r.postIDs(2)
		r.link.Up()
		r.expectIDs("[2]")
		r.expectCounts(1, 0)
	})
	t.Run("without input() the status admits that there is no token", func(t *testing.T) {
		r := start(t, dedup)
		r.link.OnInsert(denyInput)
		r.postIDs(1)
		r.expectIDs("[1]")
		r.expectGuarantee(report.AtLeastOnce, "asynchronous")
	})
	t.Run("a body that claims too much memory blocks nobody", func(t *testing.T) {
		r := start(t, dedup)
		const claimsTooMuch = "\x01\x80\x80\x80\x80\x80\x02\x02id\x06UInt32xxxxxxxx"
		if reply := r.proxy.Insert(r.table, "Native", claimsTooMuch); reply.OK() {
			t.Fatal("the caller did not get the error")
		}
		r.link.Down()
		r.proxy.Insert(r.table, "Native", claimsTooMuch)
		r.proxy.Insert(r.table, "ORC", "ORC"+strings.Repeat("x", 40)).MustOK(t)
		r.postIDs(1)
		r.link.Up()
		r.expectIDs("[1]")
	})
}

func denyInput(s chtest.Seen) chtest.Fate {
	if strings.Contains(s.Query, "input(") {
		return chtest.Fate{Reply: chtest.Exception(403, 497, "CREATE TEMPORARY TABLE")}
	}
	return chtest.Fate{}
}

func TestAProfileThatCutsQueriesShortLosesNothing(t *testing.T) {
	t.Parallel()
	server := chtest.WithProfile(t, `<timeout_overflow_mode>break</timeout_overflow_mode><max_result_rows>20</max_result_rows><limit>10</limit>`)
	r := coldRig(t, server.NewDatabase(), "(id UInt64, slow UInt8 MATERIALIZED sleepEachRow(0.3)) ENGINE = MergeTree ORDER BY id",
		"[[tables]]\nmatch = '*'\nsettings = { max_execution_time = '0.1' }\n")
	r.postIDs(1)
	r.ship()
	chtest.Eventually(t, "the insert ends", func() bool {
		return r.status().PendingRows == 0 || strings.Contains(r.status().LastError, "TIMEOUT_EXCEEDED")
	})
	r.proxy.Config = onFlush
	r.proxy.Restart()
	r.proxy.Flush()
	r.expectQuery("SELECT uniqExact(id) FROM t", "1")
}

// locking returns a profile in which the settings, given as names and values, cannot be changed.
func locking(settings ...string) string {
	var values, constraints string
	for i := 0; i < len(settings); i += 2 {
		values += fmt.Sprintf("<%s>%s</%[1]s>", settings[i], settings[i+1])
		constraints += fmt.Sprintf("<%s><readonly/></%[1]s>", settings[i])
	}
	return values + "<constraints>" + constraints + "</constraints>"
}

func TestAProfileCutsNoInsertShort(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		profile string
		// waiting is the number of rows that cannot follow an ALTER.
		waiting int64
	}{
		"a locked limit": {locking("limit", "2500"), 3000},
		"a least limit":  {"<constraints><limit><min>1</min></limit></constraints>", 0},
		"a filter":       {"<additional_table_filters>{'_table_function.input':'id % 2 = 0'}</additional_table_filters>", 3000},
	} {
		t.Run(name, func(t *testing.T) {
			// The view's rows would hide a shortfall.
			r := coldRig(t, chtest.WithProfile(t, c.profile).NewDatabase(), labelled, "", "CREATE TABLE direct "+labelled,
				"CREATE MATERIALIZED VIEW v ENGINE = MergeTree ORDER BY id AS SELECT id FROM t")
			r.postLabelled(0)
			r.expectSameAsDirect()

			r.postLabelled(3000)
			r.db.SQL("ALTER TABLE t MODIFY COLUMN maybe Nullable(String)")
			if r.proxy.Restart(); c.waiting > 0 {
				r.ship()
				r.awaitError("would cut short")
			} else {
				r.proxy.Flush()
			}
			r.expectQuery("SELECT count() FROM t", fmt.Sprint(6000-c.waiting))
			if s := r.status(); s.PendingRows != c.waiting {
				t.Fatalf("got %+v", s)
			}
		})
	}
}

func TestALockedLimitLetsNoUntypedRowsThrough(t *testing.T) {
	t.Parallel()
	r := coldRig(t, chtest.WithProfile(t, locking("limit", "2500")).NewDatabase(), "(n UInt32) ENGINE = MergeTree ORDER BY ()", "")
	r.link.RewriteAll(rewriting(`"`+typedFormat+`",`, "")(chtest.Seen{}).Rewrite)
	r.post(`{"n":1000}`)
	r.db.SQL("ALTER TABLE t MODIFY COLUMN n Float32")
	chtest.Eventually(t, "an attempt ends", func() bool { r.ship(); return r.status().LastError != "" || r.status().PendingRows == 0 })
	r.expectQuery("SELECT groupArray(n) FROM t", "[]")
}

func TestADefaultKeepsBytesThatAreNotUTF8(t *testing.T) {
	r := newInputRig(t, `(id UInt64, s String DEFAULT concat('\xe4', toString(id))) ENGINE = MergeTree ORDER BY id`, "")
	r.postIDs(1)
	r.proxy.Flush()
	r.expectQuery("SELECT hex(s) FROM t", "E431")
}

func TestAProfileThatCutsOurOwnQueriesShortIsNamed(t *testing.T) {
	for _, setting := range []string{"limit", "offset"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			r := coldRig(t, chtest.WithProfile(t, locking(setting, "100")).NewDatabase(), dedup, "")
			r.postIDs(1)
			r.ship()
			r.awaitError("change the settings limit and offset")
			if s := r.status(); s.PendingRows != 1 {
				t.Fatalf("got %+v", s)
			}
		})
	}
}

func TestLocksThatTouchOnlyASelect(t *testing.T) {
	t.Parallel()
	server := chtest.WithProfile(t, locking("deduplicate_insert_select", "disable", "print_pretty_type_names", "1"))

	t.Run("cost many labels no token", func(t *testing.T) {
		r := coldRig(t, server.For(t).NewDatabase(), labelled, "", "CREATE TABLE direct "+labelled)
		r.link.OnRequest(closeRecords(relay))
		r.postLabelled(0)
		r.link.Next(chtest.Fate{LoseReply: true})
		r.proxy.Flush()
		r.expectQuery("SELECT count() FROM t", "3000")
	})
	for name, c := range map[string]struct{ typ, value string }{
		"a named tuple":             {"Tuple(a UInt8, b String)", "(1, 'x')"},
		"an enum that is not UTF-8": {`Enum8('\\xE4' = 1, '\xe4' = 2, '\xf6' = 3)`, `'\xf6'`},
	} {
		t.Run("let "+name+" pass the checks of types", func(t *testing.T) {
			definition := "(id UInt64, odd " + c.typ + ") ENGINE = MergeTree ORDER BY id"
			r := coldRig(t, server.For(t).NewDatabase(), definition, "column_wait = '300ms'\n", "CREATE TABLE direct "+definition)
			for _, rows := range [][2]string{{"JSONEachRow", `{"id":1}`}, {"Values", "(2, " + c.value + ")"}, {"Values", "(abs(3), " + c.value + ")"}} {
				r.proxy.Insert(r.table, rows[0], rows[1]).MustOK(t)
				r.db.Insert("direct", rows[0], rows[1]).MustOK(t)
				r.proxy.Flush()
			}
			r.expectCounts(0, 0)
			r.expectQuery("SELECT * FROM t ORDER BY id", r.db.SQL("SELECT * FROM direct ORDER BY id"))
		})
	}
}
