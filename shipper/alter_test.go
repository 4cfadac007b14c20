package shipper_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

const typedFormat = "RowBinaryWithNamesAndTypesAndDefaults"

// servers are the two kinds: one that has the typed format, and a link that plays one without.
var servers = map[string]func(chtest.Seen) chtest.Fate{
	"typed": relay,
	"untyped": func(s chtest.Seen) chtest.Fate {
		if s.IsInsert() && strings.Contains(s.Query, typedFormat) {
			return chtest.Fate{Reply: chtest.Exception(404, 73, "UNKNOWN_FORMAT")}
		}
		return rewriting(`"`+typedFormat+`",`, "")(s)
	},
}

func alterRig(t *testing.T, server, definition string) *rig {
	t.Parallel()
	r := coldRig(t, chtest.NewDatabase(t), definition, "", "CREATE TABLE direct "+definition)
	r.link.OnRequest(servers[server])
	r.post("")
	return r
}

func TestABacklogArrivesAsIfInsertedBeforeTheAlter(t *testing.T) {
	const definition = `(id UInt64, n UInt32, s String, e Enum8('a' = 1, 'b' = 2), twice UInt64 DEFAULT id * 2, next UInt64 MATERIALIZED id + 1,
		chained String DEFAULT concat(s, toString(twice + next)), tags Array(LowCardinality(String)) DEFAULT ['x'], maybe Nullable(UInt8) DEFAULT 9,
		pairs Nested(k String, v UInt8), point Tuple(x Float32, y Float32), doc JSON, hidden String EPHEMERAL 'h', shown String DEFAULT hidden
		) ENGINE = MergeTree ORDER BY id`
	const rows = `{"id":1,"n":7,"s":"it's","e":"b","twice":0,"maybe":null,"pairs.k":["k"],"pairs.v":[1],"point":{"x":1,"y":2},"doc":{"a":1}} {"id":2,"tags":[]}`
	alters := map[string]string{
		"none":    "MODIFY COMMENT 'nothing'",
		"add":     "ADD COLUMN added String DEFAULT concat('n', toString(n)) FIRST",
		"retype":  "MODIFY COLUMN n Float32, MODIFY COLUMN maybe Nullable(Int64), MODIFY COLUMN e Enum8('z' = 0, 'a' = 1, 'b' = 2)",
		"default": "MODIFY COLUMN maybe DEFAULT 3",
		"drop":    "DROP COLUMN n",
	}
	for server := range servers {
		t.Run(server, func(t *testing.T) {
			r := alterRig(t, server, definition)
			for name, alter := range alters {
				for _, table := range []string{"t", "direct"} {
					r.proxy.Do(chtest.Request{Body: "CREATE OR REPLACE TABLE " + r.db.Name + "." + table + " " + definition}).MustOK(t)
				}
				r.control("/v1/tables/" + r.table + "/pause").MustOK(t)
				r.post(rows)
				r.db.Insert("direct", "JSONEachRow", rows).MustOK(t)
				r.db.SQL("ALTER TABLE t " + alter)
				r.db.SQL("ALTER TABLE direct " + alter)
				r.control("/v1/tables/" + r.table + "/resume").MustOK(t)
				r.proxy.Flush()
				r.expectQuery("SELECT *, next FROM t ORDER BY id /* "+name+" */", r.db.SQL("SELECT *, next FROM direct ORDER BY id"))
			}
			r.expectCounts(0, 0)
			if r.expectSteadyTokens(); !strings.Contains(r.proxy.Log(), `"columns":["n"]`) {
				t.Fatal("the dropped column was not logged")
			}
		})
	}
}

func TestAnAlterInTheInstantBeforeTheInsertStoresNoGarbage(t *testing.T) {
	for server, play := range servers {
		t.Run(server, func(t *testing.T) {
			r := alterRig(t, server, "(id UInt64, n UInt64) ENGINE = MergeTree ORDER BY id")
			var once sync.Once
			r.link.OnRequest(func(s chtest.Seen) chtest.Fate {
				if s.IsInsert() {
					once.Do(func() { r.db.Do(chtest.Request{Body: "ALTER TABLE t MODIFY COLUMN n Float64"}) })
				}
				return play(s)
			})
			r.post(`{"id":1,"n":42}`)
			r.proxy.Flush()
			r.expectQuery("SELECT n, toTypeName(n) FROM t", "42\tFloat64")
			r.expectCounts(0, 0)
		})
	}
}

func TestAPossibleRenameWaitsForTheOperator(t *testing.T) {
	for server := range servers {
		t.Run(server, func(t *testing.T) {
			r := alterRig(t, server, dedup)
			r.post(`{"id":1,"s":"kept"}`)
			r.db.SQL("ALTER TABLE t RENAME COLUMN s TO text")
			for _, rename := range [][]string{nil, {"rename", "s:typo"}, {"rename", "s:text"}} {
				r.expectIDs("[]")
				r.expectCounts(1, 0)
				r.replay(r.quarantine()[0], rename...)
			}
			r.expectIDs("[1]")
			r.expectQuery("SELECT text FROM t", "kept")
		})
	}
}

func TestAValueThatTheNewTypeCannotHoldIsQuarantinedAlone(t *testing.T) {
	r := newRig(t, dedup, "")
	r.post(`{"id":1,"s":"10"}`)
	r.post(`{"id":2,"s":"ten"}`)
	r.post(`{"id":3,"s":"30"}`)
	r.post(`{"id":4,"s":""}`)
	r.db.SQL("ALTER TABLE t MODIFY COLUMN s UInt8")
	r.expectIDs("[1,3]")
	r.expectCounts(2, 0)
}

func TestAnAlterAfterALostReplyDoublesNothing(t *testing.T) {
	r := newRig(t, "(id UInt64, s String, twice UInt64 DEFAULT id * 2) ENGINE = MergeTree ORDER BY id "+chtest.Dedup, "")
	r.link.OnRequest(closeRecords(relay))
	r.post(`{"id":1,"s":"10","twice":2}`)
	r.landInDoubt(1)
	r.db.SQL("ALTER TABLE t MODIFY COLUMN s UInt8")
	r.proxy.Start()
	r.expectIDs("[1]")
	r.expectSteadyTokens()

	// An omitted DEFAULT makes the rows go with flags after the ALTER.
	r.postIDs(2)
	r.landInDoubt(2)
	r.db.SQL("ALTER TABLE t MODIFY COLUMN s UInt16")
	r.proxy.Start()
	r.expectIDs("[1,2]")
	r.expectCounts(0, 0)
}

func TestVerbatimBatchesFollowAnAlterToo(t *testing.T) {
	r := newRig(t, "(id UInt64, n UInt64) ENGINE = MergeTree ORDER BY id", "")
	steps := []struct{ format, data, alter, want string }{
		{"RowBinary", "\x01\x00\x00\x00\x00\x00\x00\x00\x2a\x00\x00\x00\x00\x00\x00\x00", "MODIFY COLUMN n Float64", "1\t42"},
		{"Values", "(2, 6 * 7)", "ADD COLUMN first String FIRST", "\t2\t42"},
		{"Values", "('gone', 3, 6 * 7)", "DROP COLUMN first", "3\t42"},
		{"JSONColumns", `{"id":[4],"n":[42]}`, "RENAME COLUMN n TO m", "4\t42"},
	}
	for _, step := range steps {
		r.proxy.Do(chtest.Request{Body: "TRUNCATE TABLE " + r.table}).MustOK(t)
		r.control("/v1/tables/" + r.table + "/pause").MustOK(t)
		if reply := r.proxy.Insert(r.table, step.format, step.data, "compile_expressions", "0"); reply.Header.Get("X-Chproxy-Path") != "verbatim" {
			t.Fatal(reply)
		}
		r.db.SQL("ALTER TABLE t " + step.alter)
		r.control("/v1/tables/" + r.table + "/resume").MustOK(t)
		r.proxy.Flush()
		if strings.HasPrefix(step.alter, "RENAME") {
			r.replay(r.quarantine()[0], "rename", "n:m")
			r.proxy.Flush()
		}
		r.expectQuery("SELECT * FROM t", step.want)
	}
	r.expectCounts(0, 0)
}

func TestOddTypesAndImpossibleCastsDoNotBlockABacklog(t *testing.T) {
	r := newRig(t, "(id UInt64, n UInt8, u UUID, low LowCardinality(UInt16), long FixedString(300)) ENGINE = MergeTree ORDER BY id "+
		"SETTINGS allow_suspicious_low_cardinality_types = 1, allow_suspicious_fixed_string_types = 1", "")
	r.postIDs(1)
	r.db.SQL("ALTER TABLE t MODIFY COLUMN n UInt16")
	r.expectIDs("[1]")
	r.postIDs(2, 3)
	r.db.SQL("ALTER TABLE t DROP COLUMN u")
	r.db.SQL("ALTER TABLE t ADD COLUMN u UInt64")
	r.expectIDs("[1]")
	if entries := r.quarantine(); len(entries) != 1 || entries[0].Rows != 2 {
		t.Fatalf("got %+v", entries)
	}
}

func TestAnOldServerThatDeniesInputStillGetsItsRows(t *testing.T) {
	r := alterRig(t, "untyped", dedup)
	r.link.OnRequest(func(s chtest.Seen) chtest.Fate {
		if fate := denyInput(s); fate.Reply != nil {
			return fate
		}
		return servers["untyped"](s)
	})
	r.postIDs(1)
	r.expectIDs("[1]")
}

func TestAnAccountThatMayOnlyInsertShipsToEitherKindOfServer(t *testing.T) {
	t.Parallel()
	server := chtest.Private(t, "")
	server.SQL("CREATE DATABASE grants")
	for name, play := range servers {
		server.SQL("CREATE OR REPLACE TABLE grants.allowed " + dedup)
		link := chtest.NewLink(t, server.URL)
		link.OnRequest(play)
		proxy := chtest.NewProxy(t, chtest.ProxyOptions{
			ClickHouse: link.URL, Config: onFlush, Tags: raceChecked,
			Env: []string{"CHPROXY_WAL_CLICKHOUSE_USER=" + chtest.Inserter.User, "CHPROXY_WAL_CLICKHOUSE_PASSWORD=" + chtest.Inserter.Password},
		})
		proxy.Account = chtest.Inserter
		proxy.Start()
		proxy.Insert("grants.allowed", "CSV", "1,10").MustOK(t)
		proxy.Flush()
		link.Next(chtest.Fate{LoseReply: true})
		proxy.Insert("grants.allowed", "CSV", "2,20").MustOK(t)
		server.SQL("ALTER TABLE grants.allowed MODIFY COLUMN s UInt8")
		proxy.Flush()
		if got := server.SQL("SELECT count(), sum(s) FROM grants.allowed"); got != "2\t30" {
			t.Fatalf("%s: got %s", name, got)
		}
	}
}

func TestAValueForAColumnWidenedAMomentAgoIsNotNarrowed(t *testing.T) {
	r := newRig(t, "(id UInt8, price Decimal(9, 2), at DateTime('UTC')) ENGINE = MergeTree ORDER BY tuple()", "")
	r.db.SQL("ALTER TABLE t MODIFY COLUMN id UInt64, MODIFY COLUMN price Decimal(18, 6), MODIFY COLUMN at DateTime64(3, 'UTC')")
	r.post(`{"id":300,"price":1.234567,"at":"2024-03-01 12:00:00.250"}`)
	r.proxy.Flush()
	r.expectQuery("SELECT * FROM t", "300\t1.234567\t2024-03-01 12:00:00.250")
}
