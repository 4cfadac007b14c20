package shipper_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// twin makes the rig's table on another server too.
func (r *rig) twin(server *chtest.Server, definition string) *chtest.Database {
	db := &chtest.Database{Server: server.For(r.T), Name: r.db.Name}
	db.Server.SQL("CREATE DATABASE " + db.Name)
	db.SQL("CREATE TABLE t " + definition)
	return db
}

// sendOnlyInsertsTo plays a balancer that has one server describe the table, and another take its rows.
func (r *rig) sendOnlyInsertsTo(other *chtest.Database) {
	r.link.OnRequest(func(s chtest.Seen) chtest.Fate {
		r.link.Redirect(map[bool]string{true: other.URL, false: r.db.URL}[s.IsInsert()])
		return chtest.Fate{}
	})
}

func (r *rig) expectGuarantee(want, risk string) {
	r.Helper()
	if s := r.status(); s.Guarantee != want || !strings.Contains(fmt.Sprint(s.Risks), risk) {
		r.Fatalf("got %s with %v", s.Guarantee, s.Risks)
	}
}

func TestOneAddressForTwoServers(t *testing.T) {
	t.Parallel()
	stranger := chtest.Private(t, "")

	t.Run("a token settles nothing on another server", func(t *testing.T) {
		r := newRig(t, dedup, "")
		other := r.twin(stranger, dedup)
		r.postIDs(1)
		r.landInDoubt(1)
		r.link.Redirect(other.URL)
		r.proxy.Start()
		r.expectIDs("[1]")
		r.expectCounts(0, 1)
		r.expectGuarantee(report.AtLeastOnce, "")
	})
	t.Run("nor where the insert may have gone to either", func(t *testing.T) {
		r := newRig(t, dedup, "")
		other := r.twin(stranger, dedup)
		r.link.OnRequest(func(s chtest.Seen) chtest.Fate {
			r.link.Redirect(map[bool]string{true: other.URL, false: r.db.URL}[s.IsInsert()])
			return chtest.Fate{LoseReply: s.IsInsert() && len(r.link.Inserts()) == 2}
		})
		for id := range 2 {
			r.postIDs(id)
			r.proxy.Flush()
		}
		r.expectCounts(0, 1)
		r.expectGuarantee(report.AtLeastOnce, "several servers")
	})
	for name, alter := range map[string]string{"column": "ADD COLUMN n UInt64", "type": "MODIFY COLUMN n UInt64"} {
		t.Run("a server that lags by a "+name+" is waited for", func(t *testing.T) {
			r := newRig(t, "(id UInt64, n UInt64) ENGINE = MergeTree ORDER BY id", "")
			behind := r.twin(stranger, map[string]string{"column": "(id UInt64)", "type": "(id UInt64, n UInt8)"}[name]+" ENGINE = MergeTree ORDER BY id")
			r.post(`{"id":1,"n":1000}`)
			r.link.Redirect(behind.URL)
			r.proxy.Restart()
			r.awaitError("not seen to lose")
			behind.SQL("ALTER TABLE t " + alter)
			if r.proxy.Flush(); behind.SQL("SELECT n FROM t") != "1000" {
				t.Fatal("the value is gone")
			}
		})
	}
	const timed = "(id UInt64, n %s, label String, at DateTime DEFAULT now() + id) ENGINE = MergeTree ORDER BY id"
	for name, c := range map[string]struct{ definition, format, body string }{
		"a typed header":    {timed, "JSONEachRow", `{"n":1000,"at":1}`},
		"a computed time":   {timed, "JSONEachRow", `{"n":1000}`},
		"many labels":       {"(n %s, label LowCardinality(String)) ENGINE = MergeTree ORDER BY ()", "JSONEachRow", strings.Repeat(`{"n":1000}`, 5000)},
		"verbatim requests": {timed, "Values", "(1, 999 + 1, '', 1)"},
	} {
		t.Run("a lagging server that was not the one described narrows no value, with "+name, func(t *testing.T) {
			r := newRig(t, fmt.Sprintf(c.definition, "UInt64"), "")
			behind := r.twin(stranger, fmt.Sprintf(c.definition, "UInt8"))
			r.sendOnlyInsertsTo(behind)
			for range 2 {
				r.proxy.Insert(r.table, c.format, c.body).MustOK(t)
			}
			chtest.Eventually(t, "an INSERT ends", func() bool { r.ship(); return r.status().LastError != "" || r.status().PendingRows == 0 })
			behind.SQL("ALTER TABLE t MODIFY COLUMN n UInt64")
			if r.proxy.Flush(); behind.SQL("SELECT groupUniqArray(n) FROM t") != "[1000]" {
				t.Fatalf("got %s", behind.SQL("SELECT groupUniqArray(n) FROM t"))
			}
			r.expectCounts(0, 0)
		})
	}
	t.Run("nor does it narrow a lone verbatim batch that follows an ALTER", func(t *testing.T) {
		const definition = "(n %s, s String) ENGINE = MergeTree ORDER BY ()"
		r := newRig(t, fmt.Sprintf(definition, "UInt16"), "")
		behind := r.twin(stranger, fmt.Sprintf(definition, "UInt8"))
		r.link.Down()
		r.proxy.Insert(r.table, "Values", "(999 + 1, '"+strings.Repeat("x", 100_000)+"')").MustOK(t)
		r.db.SQL("ALTER TABLE t MODIFY COLUMN n UInt64")
		r.sendOnlyInsertsTo(behind)
		r.link.Up()
		r.proxy.Restart()
		chtest.Eventually(t, "an INSERT ends", func() bool {
			r.ship()
			return strings.Contains(r.status().LastError, "another type") || r.status().PendingRows == 0
		})
		behind.SQL("ALTER TABLE t MODIFY COLUMN n UInt64")
		if r.proxy.Flush(); behind.SQL("SELECT n FROM t") != "1000" {
			t.Fatalf("got %s", behind.SQL("SELECT n FROM t"))
		}
	})
	t.Run("but only for the stated time", func(t *testing.T) {
		r := newRig(t, dedup, "column_wait = '300ms'\n")
		behind := r.twin(stranger, "(id UInt64) ENGINE = MergeTree ORDER BY id")
		r.post(`{"id":1,"s":"kept"}`)
		r.link.Redirect(behind.URL)
		r.proxy.Flush()
		r.expectCounts(1, 0)
		r.replay(r.quarantine()[0], "rename", "s:")
		if r.proxy.Flush(); behind.SQL("SELECT id FROM t") != "1" {
			t.Fatal("the replay did not land")
		}
	})
}

func TestADropIsRememberedAcrossARestart(t *testing.T) {
	r := newRig(t, dedup, "column_wait = '1h'\n")
	r.post(`{"id":1,"s":"dropped"}`)
	r.proxy.Kill()
	r.db.SQL("ALTER TABLE t DROP COLUMN s")
	r.proxy.Start()
	r.expectIDs("[1]")
}

func TestATokenSettlesNothingInAnotherTable(t *testing.T) {
	r := newRig(t, dedup, "", "CREATE TABLE u "+dedup)
	r.link.OnRequest(closeRecords(relay))
	r.postIDs(1)
	r.landInDoubt(1)
	r.db.SQL("EXCHANGE TABLES t AND u")
	r.proxy.Start()
	r.expectIDs("[1]")
	r.expectCounts(0, 1)
}

func TestATokenSettlesNothingAcrossARestartOfAPlainServer(t *testing.T) {
	t.Parallel()
	server := chtest.Private(t, "")
	r := coldRig(t, server.NewDatabase(), dedup, "")
	r.postIDs(1)
	r.landInDoubt(1)
	server.Kill()
	logs, _ := filepath.Glob(server.Dir() + "/db/store/*/*/deduplication_logs/*")
	for _, log := range logs {
		if err := os.Truncate(log, 0); err != nil {
			t.Fatal(err)
		}
	}
	server.Restart()
	r.proxy.Start()
	r.expectIDs("[1,1]")
	r.expectCounts(0, 1)
	r.expectGuarantee(report.AtLeastOnce, "sent again")
}

func TestARefusalThatStoredNothingIsNoPossibleDuplicate(t *testing.T) {
	r := newRig(t, plain, "")
	chtest.Eventually(t, "the server's uptime shows", func() bool { return r.db.Int("SELECT uptime()") > 1 })
	for _, reply := range []*chtest.Reply{
		chtest.Exception(500, 241, "MEMORY_LIMIT_EXCEEDED"), chtest.Exception(500, 452, "SETTING_CONSTRAINT_VIOLATION"),
		chtest.Exception(500, 439, "CANNOT_SCHEDULE_TASK"), {Status: http.StatusTooManyRequests}, {Status: http.StatusForbidden},
	} {
		r.link.Next(chtest.Fate{Reply: reply})
		r.postIDs(reply.Status + reply.Code())
		r.proxy.Flush()
	}
	r.expectIDs("[403,429,741,939,952]")
	r.expectCounts(0, 0)
}

func TestAGatewayThatStripsURLsCostsNothing(t *testing.T) {
	for name, definition := range map[string]string{"window": dedup, "no window": plain} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := coldRig(t, chtest.NewDatabase(t), strings.Replace(definition, "s String", "s Tuple(a UInt8, b String)", 1), "")
			r.link.OnRequest(func(s chtest.Seen) chtest.Fate {
				return chtest.Fate{StripURL: true, LoseReply: s.IsInsert() && len(r.link.Inserts()) == 2}
			})
			for range 3 {
				r.postIDs(1)
				r.proxy.Flush()
			}
			r.expectIDs("[1,1,1]")
			r.expectCounts(0, 0)
		})
	}
}

func TestAGatewaysLimitSplitsPiecesAndIsRemembered(t *testing.T) {
	onBothPaths(t, func(t *testing.T, newRig rigMaker) {
		r := newRig(t, dedup, "")
		var refusals atomic.Int32
		r.link.OnRequest(func(s chtest.Seen) chtest.Fate {
			if len(s.Body) > 100_000 || len(s.Params.Encode()) > 500 {
				refusals.Add(1)
				return chtest.Fate{Reply: &chtest.Reply{Status: http.StatusRequestEntityTooLarge}}
			}
			return chtest.Fate{}
		})
		post := func(id, size int) {
			r.post(r.db.SQL(fmt.Sprintf("SELECT %d AS id, base64Encode(randomString(%d)) AS s FORMAT JSONEachRow", id, size)))
		}
		for id := range 60 {
			post(id, 10_000)
		}
		post(60, 200_000)
		post(61, 10)
		r.proxy.Flush()
		r.expectQuery("SELECT count(), uniqExact(id) FROM t", "61\t61")
		if r.expectCounts(1, 0); refusals.Load() > 12 || !strings.Contains(r.quarantine()[0].Reason, "413") {
			t.Fatalf("%d refusals, and %+v", refusals.Load(), r.quarantine())
		}
	})
}

func TestAGatewayThatRefusesEveryInsertAsksForAttention(t *testing.T) {
	r := newRig(t, dedup, "")
	r.link.OnInsert(func(chtest.Seen) chtest.Fate {
		return chtest.Fate{Reply: &chtest.Reply{Status: http.StatusRequestEntityTooLarge}}
	})
	r.postIDs(1)
	r.ship()
	chtest.Eventually(t, "several tries", func() bool { return len(r.link.Inserts()) > 6 })
	if s := r.status(); s.Verdict != report.Attention || s.PendingRows != 1 {
		t.Fatalf("got %+v", s)
	}
}

func TestAMemoryErrorAfterTheCommitDoublesNothing(t *testing.T) {
	r := newRig(t, dedup, "")
	r.link.Next(chtest.Fate{Rewrite: func(reply *chtest.Reply) { *reply = *chtest.Exception(500, 241, "MEMORY_LIMIT_EXCEEDED") }})
	r.postIDs(1, 2)
	r.expectIDs("[1,2]")
	r.expectCounts(0, 0)
}

func TestAGatewayThatHidesConfirmationsGetsNoEndlessResends(t *testing.T) {
	r := newRig(t, plain, "")
	r.link.OnRequest(closeRecords(func(chtest.Seen) chtest.Fate {
		return chtest.Fate{Rewrite: func(reply *chtest.Reply) { reply.Header.Del("X-ClickHouse-Summary") }}
	}))
	r.postIDs(1)
	r.ship()
	chtest.Eventually(t, "several tries", func() bool { return len(r.link.Inserts()) > 4 })
	r.expectQuery("SELECT count() FROM t", "2")
	if s := r.status(); s.Verdict != report.Attention || s.PendingRows != 1 {
		t.Fatalf("got %+v", s)
	}
}

func TestAGatewayThatAnswersOnlyPingsIsPassedOver(t *testing.T) {
	r := newRig(t, dedup, "")
	r.link.OnRequest(func(s chtest.Seen) chtest.Fate {
		if s.Path == "/ping" {
			return chtest.Fate{}
		}
		return chtest.Fate{Reply: &chtest.Reply{Status: http.StatusBadGateway}}
	})
	r.proxy.ClickHouse += "," + r.db.URL
	r.proxy.Restart()
	r.postIDs(1)
	r.expectIDs("[1]")
}

func TestPiecesAreBoundedByWhatTheyCostTheServer(t *testing.T) {
	t.Parallel()
	db := chtest.WithProfile(t, "<max_memory_usage>120000000</max_memory_usage>").NewDatabase()
	r := coldRig(t, db, "(id UInt64, a FixedString(256), b FixedString(256), c FixedString(256), d FixedString(256)) ENGINE = MergeTree ORDER BY id "+chtest.Dedup, "")
	rows := func(from, count int) string {
		return db.SQL(fmt.Sprintf("SELECT number AS id FROM numbers(%d, %d) FORMAT JSONEachRow", from, count))
	}
	// 200 MB on the server in small batches, and as much in one.
	for batch := range 20 {
		r.post(rows(batch*10_000, 10_000))
	}
	r.post(rows(200_000, 200_000))
	r.proxy.Flush()
	r.expectQuery("SELECT count(), uniqExact(id) FROM t", "400000\t400000")
	r.expectCounts(0, 0)
}

func TestAnUnexplainedErrorIsBlamedOnABatchOnlyWhileTheTableTakesOthers(t *testing.T) {
	r := newRig(t, plain, "")
	var overloaded atomic.Bool
	overloaded.Store(true)
	r.link.OnInsert(func(s chtest.Seen) chtest.Fate {
		if overloaded.Load() || strings.Contains(string(s.Data), "poison") {
			return chtest.Fate{Reply: chtest.Exception(500, 241, "MEMORY_LIMIT_EXCEEDED")}
		}
		return chtest.Fate{}
	})
	r.postIDs(1)
	r.post(`{"id":2,"s":"poison"}`)
	r.postIDs(3)
	r.ship()
	chtest.Eventually(t, "several tries", func() bool { return len(r.link.Inserts()) > 10 })
	if overloaded.Store(false); r.status().PendingRows != 3 {
		t.Fatalf("got %+v", r.status())
	}
	r.expectIDs("[1,3]")
	r.expectCounts(1, 0)
	if reply := r.proxy.Insert(r.table, "JSONEachRow", `{"s":"poison"}`, "chproxy_wait", "1m"); reply.Code() != 241 {
		t.Fatal(reply)
	}
}

func TestJSONShipsToAServerThatReadsNoneFromRowBinary(t *testing.T) {
	t.Parallel()
	r := coldRig(t, chtest.NewDatabase(t), `(id UInt64, j JSON, all Array(JSON), d JSON DEFAULT '{"d":1}') ENGINE = MergeTree ORDER BY id`, "")
	r.link.OnRequest(rewriting("input_format_binary_read_json_as_string", "input_format_binary_something_else"))
	r.post(`{"id":1,"j":{"a":1},"all":[{"b":"c"}]}`)
	r.proxy.Flush()
	r.expectQuery("SELECT j, all, d FROM t FORMAT JSONCompactEachRow", `[{"a":1}, [{"b":"c"}], {"d":1}]`)
}

func TestInsertsInFlightAreBoundedAndHungTablesHoldUpNoOther(t *testing.T) {
	r := newRig(t, dedup, "")
	var mu sync.Mutex
	var arrivals []time.Time
	r.link.OnInsert(func(s chtest.Seen) chtest.Fate {
		mu.Lock()
		defer mu.Unlock()
		arrivals = append(arrivals, s.Time)
		return chtest.Fate{Hang: strings.Contains(s.Query, "`hung")}
	})
	const hung, quickSlots = 20, 16
	for n := range hung {
		r.proxy.Insert(r.db.Create(fmt.Sprint("hung", n), "id UInt64"), "CSV", "1").MustOK(t)
	}
	start := time.Now()
	r.ship()
	chtest.Eventually(t, "all hang", func() bool { return len(r.link.Inserts()) == hung })
	r.post(`{"id":1}`, "chproxy_wait", "1m")
	mu.Lock()
	defer mu.Unlock()
	// A slot is never given up sooner, however slow the machine.
	if slices.SortFunc(arrivals, time.Time.Compare); arrivals[quickSlots].Sub(start) < 3*time.Second {
		t.Fatalf("more than %d INSERTs began at once", quickSlots)
	}
}
