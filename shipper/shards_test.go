package shipper_test

import (
	"fmt"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// shardedRig has a Distributed table t over a table l on two real shards.
type shardedRig struct {
	*rig
	first, second *chtest.Database
}

// secondRefuses makes the second shard answer "too many parts", given that it has one.
func (r shardedRig) secondRefuses(refuses bool) {
	limit := map[bool]string{true: "1", false: "3000"}[refuses]
	r.second.SQL("ALTER TABLE l MODIFY SETTING parts_to_throw_insert = " + limit)
}

func (r shardedRig) postRange(from, to int, params ...string) {
	r.Helper()
	r.post(r.db.SQL(fmt.Sprintf("SELECT toInt16(number) - 50 AS id FROM numbers(%d, %d) FORMAT JSONEachRow", from, to-from)), params...)
}

// throughARefusal ships ten pieces of 20 rows, while the second shard refuses at least three INSERTs.
func (r shardedRig) throughARefusal() {
	r.Helper()
	r.second.SQL("INSERT INTO l (id, s) VALUES (9999, 'there before')")
	r.secondRefuses(true)
	for piece := range 10 {
		// Another setting starts another segment.
		r.postRange(piece*20, piece*20+20, "optimize_on_insert", fmt.Sprint(piece%2))
	}
	chtest.Eventually(r, "the shard has refused three times", func() bool {
		r.ship()
		errors := r.status().Errors
		return len(errors) > 0 && errors[0].Count >= 3
	})
	r.secondRefuses(false)
	r.proxy.Flush()
}

const countRows = "SELECT count(), uniqExact(id) FROM t WHERE s = ''"

func TestDistributedTables(t *testing.T) {
	t.Parallel()
	// A profile that skips shards must not make us lose their rows.
	servers := chtest.Shards(t, "<skip_unavailable_shards>1</skip_unavailable_shards>", 1, 2)
	const local = "(id Int16, s String, dice UInt32 DEFAULT rand(), u UUID DEFAULT generateUUIDv4()) ENGINE = MergeTree ORDER BY id "
	run := func(name, key, settings string, test func(shardedRig)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first := servers[0].For(t).NewDatabase()
			second := &chtest.Database{Server: servers[1].For(t), Name: first.Name}
			servers[1].For(t).SQL("CREATE DATABASE " + first.Name)
			for _, shard := range []*chtest.Database{first, second} {
				shard.SQL("CREATE TABLE l " + local + settings)
			}
			r := coldRig(t, first, "AS l ENGINE = Distributed(dev, "+first.Name+", l, "+key+")", "column_wait = '1h'\n")
			r.post("")
			test(shardedRig{r, first, second})
		})
	}

	run("a random key sends each piece to one shard", "rand()", chtest.Dedup, func(r shardedRig) {
		r.link.OnRequest(closeRecords(relay))
		r.link.Next(chtest.Fate{LoseReply: true})
		r.throughARefusal()
		r.expectQuery(countRows, "200\t200")
		r.expectQuery("SELECT uniqExact(_shard_num, intDiv(id + 50, 20)) FROM t WHERE s = ''", "10")
		r.expectCounts(0, 0)
		r.expectGuarantee(report.ExactlyOnce, "")
	})
	run("so does any other key that is no function of the row", "cityHash64(id, now64(9))", chtest.Dedup, func(r shardedRig) {
		r.throughARefusal()
		r.expectQuery(countRows, "200\t200")
		r.expectCounts(0, 0)
	})
	run("so does a key with a random default", "dice", chtest.Dedup, func(r shardedRig) {
		r.throughARefusal()
		r.expectQuery(countRows, "200\t200")
	})
	run("a key of the row rests on the shards' windows", "cityHash64(id)", chtest.Dedup, func(r shardedRig) {
		r.throughARefusal()
		r.expectQuery(countRows, "200\t200")
		r.expectCounts(0, 0)
		r.expectGuarantee(report.ExactlyOnce, "")
	})
	run("without windows each shard gets its own insert", "id", "", func(r shardedRig) {
		r.throughARefusal()
		r.expectQuery(countRows, "200\t200")
		r.expectCounts(0, 0)
		r.expectGuarantee(report.AtLeastOnce, "ON CLUSTER")
		// The filter must agree with the server, also for negative keys: no INSERT reaches both shards.
		r.second.SQL("SYSTEM FLUSH LOGS")
		got := r.second.SQL("SELECT groupUniqArray(right(log_comment, 3)) FROM system.query_log WHERE query_kind = 'Insert' AND log_comment != '' AND has(databases, '" + r.db.Name + "')")
		if got != "['-s2']" {
			r.Fatalf("the second shard got the INSERTs %s", got)
		}
	})
	run("a restart between two shards goes on with the second", "id", "", func(r shardedRig) {
		r.postRange(0, 100)
		r.link.Next(chtest.Fate{HangAfter: true})
		r.ship()
		r.awaitRows(1)
		r.proxy.Restart()
		r.proxy.Flush()
		r.expectQuery(countRows, "100\t100")
		r.expectCounts(0, 0)
	})
	run("a key that the server makes up gets no token", "cityHash64(u)", chtest.Dedup, func(r shardedRig) {
		r.throughARefusal()
		r.expectQuery("SELECT uniqExact(id), countIf(cityHash64(u) % 3 = 0 != (_shard_num = 1)) FROM t WHERE s = ''", "200\t0")
		if r.expectGuarantee(report.AtLeastOnce, "sharded by u"); r.status().PossibleDuplicates == 0 {
			r.Fatal("the resends were not counted")
		}
	})
	run("a shard that lacks the table is waited for", "id", chtest.Dedup, func(r shardedRig) {
		r.second.SQL("DROP TABLE l SYNC")
		r.postRange(0, 100)
		r.ship()
		r.awaitError("lack the table")
		r.second.SQL("CREATE TABLE l " + local + chtest.Dedup)
		r.proxy.Flush()
		r.expectQuery(countRows, "100\t100")
	})
	run("a shard that lacks a column is waited for", "id", chtest.Dedup, func(r shardedRig) {
		r.second.SQL("ALTER TABLE l DROP COLUMN s")
		r.post(`{"id":0,"s":"a"} {"id":1,"s":"b"}`)
		r.ship()
		r.awaitError("NO_SUCH_COLUMN")
		r.second.SQL("ALTER TABLE l ADD COLUMN s String")
		r.proxy.Flush()
		r.expectQuery("SELECT s FROM t ORDER BY s FORMAT Values", "('a'),('b')")
	})
	run("a view into a random table loses nothing", "rand()", chtest.Dedup, func(r shardedRig) {
		r.db.SQL("CREATE TABLE source (id Int16, s String) ENGINE = Null")
		r.db.SQL("CREATE MATERIALIZED VIEW v TO t AS SELECT * FROM source")
		r.table = r.db.Name + ".source"
		r.throughARefusal()
		r.expectQuery(countRows, "200\t200")
		r.expectCounts(0, 0)
	})
}
