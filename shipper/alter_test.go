package shipper_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/chtest"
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
	r.db.SQL("ALTER TABLE t MODIFY COLUMN s UInt8")
	r.expectIDs("[1,3]")
	r.expectCounts(1, 0)
}

func TestAnAlterAfterALostReplyDoublesNothing(t *testing.T) {
	r := newRig(t, dedup, "")
	r.link.OnRequest(closeRecords(relay))
	r.post(`{"id":1,"s":"10"}`)
	r.landInDoubt(1)
	r.db.SQL("ALTER TABLE t MODIFY COLUMN s UInt8")
	r.proxy.Start()
	r.expectIDs("[1]")
	r.expectCounts(0, 0)
	r.expectSteadyTokens()
}

func TestAVerbatimBatchIsNotReinterpretedAfterAnAlter(t *testing.T) {
	r := newRig(t, "(id UInt64, n UInt64) ENGINE = MergeTree ORDER BY id", "")
	r.control("/v1/tables/" + r.table + "/pause").MustOK(t)
	r.proxy.Insert(r.table, "Values", "(1, 6 * 7)").MustOK(t)
	r.proxy.Insert(r.table, "RowBinary", "\x02\x00\x00\x00\x00\x00\x00\x00\x2a\x00\x00\x00\x00\x00\x00\x00", "compile_expressions", "0").MustOK(t)
	r.db.SQL("ALTER TABLE t MODIFY COLUMN n Float64, ADD COLUMN first UInt64 FIRST")
	r.control("/v1/tables/" + r.table + "/resume").MustOK(t)
	r.proxy.Flush()
	r.expectQuery("SELECT * FROM t", "0\t1\t42")
	r.expectCounts(1, 0)
}
