package model_test

import (
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/sim/model"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	viewTokens     = "deduplicate_blocks_in_dependent_materialized_views"
	delayedStreams = "max_insert_delayed_streams_for_parallel_write"
	fromInput      = "SELECT `id`, `p`, `v` FROM input('`id` UInt64, `p` UInt64, `v` UInt64')"
)

func blocksOf(rows string) []string {
	return []string{"max_insert_block_size", rows, "min_insert_block_size_rows", rows}
}

// rules are the contract. Each is tried on the model and on two real shards.
var rules = []struct {
	name  string
	table model.Table
	check func(trial)
}{
	{"a token drops whatever comes under it, and the rows count as written", model.Table{Window: 100}, func(t trial) {
		t.insert("a", rows(1))
		if written := t.insert("a", rows(2, 3)); written != 2 {
			t.Errorf("%d rows written", written)
		}
		t.insert("b", rows(1))
		t.holds(1, 1)
	}},
	{"without a token equal blocks are dropped", model.Table{Window: 100}, func(t trial) {
		t.insert("", rows(1))
		t.insert("", rows(1))
		t.insert("", rows(2))
		t.holds(1, 2)
	}},
	{"settings turn tokens off", model.Table{Window: 100}, func(t trial) {
		t.insert("a", rows(1))
		t.insert("a", rows(1), "insert_deduplicate", "0")
		t.insert("a", rows(2), "deduplicate_insert", "disable")
		t.insert("a", rows(3), "deduplicate_insert", "backward_compatible_choice", "insert_deduplicate", "0")
		t.holds(1, 2, 3)
	}},
	{"without a window a token does nothing", model.Table{}, func(t trial) {
		t.insert("a", rows(1))
		t.insert("a", rows(1))
		t.holds(1, 1)
	}},
	{"a window counts parts, and so does BlocksSince", model.Table{Window: 3, Partitioned: true}, func(t trial) {
		since := time.Now()
		t.insert("a", rows(1))
		t.insert("b", rows(10, 20))
		t.insert("a", rows(1))
		t.holds(1, 10, 20)
		t.insert("c", rows(30))
		t.insert("a", rows(1))
		t.holds(1, 1, 10, 20, 30)
		if n, err := t.server.BlocksSince(t.Context(), "", t.name, false, since); err != nil || n < 5 || n > 6 {
			t.Error(n, err)
		}
	}},
	{"a token covers each partition apart", model.Table{Window: 100, Partitioned: true}, func(t trial) {
		t.insert("a", rows(1))
		t.insert("a", rows(1, 10))
		t.holds(1, 10)
	}},
	{"a token covers each block by its number, so other blocks lose rows", model.Table{Window: 100, Refuses: model.ByConstraint}, func(t trial) {
		t.insert("a", rows(1, 2), blocksOf("2")...)
		t.insert("a", rows(1, 2, 3, 4), blocksOf("3")...)
		t.holds(1, 2, 4)
	}},
	{"small blocks are joined, and then have other ids", model.Table{Window: 100}, func(t trial) {
		t.insert("a", rows(1))
		t.insert("a", rows(1, 2, 3, 4, 5), "max_insert_block_size", "2", "min_insert_block_size_rows", "4")
		t.holds(1, 1, 2, 3, 4, 5)
		if n, err := t.server.BlocksSince(t.Context(), "", t.name, false, time.Now().Add(-time.Hour)); err != nil || n != 3 {
			t.Error(n, err)
		}
	}},
	{"a constraint refuses the whole block", model.Table{Partitioned: true, Refuses: model.ByConstraint}, func(t trial) {
		send := t.newSend()
		t.run(logged(t.statement("a", rows(1, 20, 30, 13)), send, false), proto.ErrViolatedConstraint)
		t.holds()
		t.records(send, clickhouse.Records{FailedWith: proto.ErrViolatedConstraint})
	}},
	{"a key that throws leaves earlier partitions, unless their commits are delayed", model.Table{Partitioned: true, Refuses: model.BySortingKey}, func(t trial) {
		t.run(t.statement("a", rows(1, 20, 30, 13), delayedStreams, "100"), proto.ErrIllegalDivision, "while executing 'FUNCTION")
		t.holds()
		t.run(t.statement("a", rows(1, 20, 30, 13)), proto.ErrIllegalDivision)
		t.holds(1, 20)
	}},
	{"the records count a partition once, however many attempts stored it", model.Table{Partitioned: true, Refuses: model.BySortingKey}, func(t trial) {
		send := t.newSend()
		for range 2 {
			t.run(logged(t.statement("a", rows(1, 2, 20, 30, 13)), send, false), proto.ErrIllegalDivision)
		}
		t.records(send, clickhouse.Records{FailedWith: proto.ErrIllegalDivision, Parts: 4, PartRows: 3})
	}},
	{"too many partitions store nothing", model.Table{Partitioned: true}, func(t trial) {
		t.run(t.statement("a", rows(1, 10, 20), "max_partitions_per_insert_block", "2"), proto.ErrTooManyParts, "Too many partitions")
		t.holds()
	}},
	{"a view's rows count as written, and its target needs a window of its own", model.Table{Window: 100, HasView: true}, func(t trial) {
		if written := t.insert("a", rows(1)); written != 2 {
			t.Errorf("%d rows written", written)
		}
		t.insert("a", rows(1), viewTokens, "1")
		t.holds(1)
		t.has(t.spec.Target(), 1, 1)
	}},
	{"a view's target honours the token", model.Table{HasView: true, ViewWindow: 100}, func(t trial) {
		t.insert("a", rows(1), viewTokens, "1")
		t.insert("a", rows(1), viewTokens, "1")
		t.holds(1, 1)
		t.has(t.spec.Target(), 1)
		t.insert("a", rows(1), viewTokens, "0")
		t.has(t.spec.Target(), 1, 1)
	}},
	{"a view throws after its table has the rows", model.Table{HasView: true, Refuses: model.ByView}, func(t trial) {
		send := t.newSend()
		t.run(logged(t.statement("a", rows(1, 13)), send, false), proto.ErrFunctionThrowIfValueIsNonZero, "while pushing to view")
		t.holds(1, 13)
		t.has(t.spec.Target())
		t.records(send, clickhouse.Records{FailedWith: proto.ErrFunctionThrowIfValueIsNonZero, Parts: 1, PartRows: 2})
	}},
	{"the records tell a send from its repeats and from a later send", model.Table{Window: 100}, func(t trial) {
		send := t.newSend()
		t.insert("earlier", rows(9))
		t.run(logged(t.statement("a", rows(1, 2)), send, false), 0)
		t.run(logged(t.statement("a", rows(1, 2)), send, true), 0)
		t.records(send, clickhouse.Records{Finished: true, Written: 2, Repeated: true})
		// The parts have only the query id, so those of a moment ago show.
		t.records(t.newSend(), clickhouse.Records{Parts: 2, PartRows: 2})
	}},
	{"a missing column is refused before the start", model.Table{}, func(t trial) {
		send := t.newSend()
		t.setColumn(0, t.spec.Name, "v", false)
		t.run(logged(t.statement("a", rows(1)), send, false), proto.ErrNoSuchColumnInTable)
		t.records(send, clickhouse.Records{FailedWith: proto.ErrNoSuchColumnInTable, Unstarted: true})
	}},
	{"an exchanged table has another id and no tokens", model.Table{Window: 100}, func(t trial) {
		t.insert("a", rows(1))
		before := t.locate("")[0]
		t.exchange(t.spec)
		t.insert("a", rows(1))
		t.holds(1, 1)
		if after := t.locate("")[0]; after.ID == before.ID || after.Node != before.Node || after.KeeperPath != "" || after.Shard != 0 {
			t.Errorf("%+v, then %+v", before, after)
		}
	}},
	{"rows through input() share the token of rows that came directly", model.Table{Window: 100}, func(t trial) {
		t.insert("a", rows(1))
		in := t.statement("a", rows(1), "deduplicate_insert_select", "enable_even_for_bad_queries")
		in.Select = fromInput
		t.run(in, 0)
		t.holds(1)
	}},

	{"a key of the row takes the token to each shard", model.Table{ShardKey: model.ByID, Window: 100}, func(t trial) {
		t.insert("a", rows(1))
		// The rows of the server's own shard count twice.
		if written := t.insert("a", rows(1, 2, 3)); written != 4 {
			t.Errorf("%d rows written", written)
		}
		// The second shard has the ids 1 and 2, and knows the token.
		t.holds(1, 3)
	}},
	{"a random key divides a repeat anew", model.Table{ShardKey: model.AtRandom, Window: 100}, func(t trial) {
		for range 60 {
			if t.insert("a", rows(1)); len(t.ids(t.spec.Local())) == 2 {
				return
			}
		}
		t.Error("the row has never reached the other shard")
	}},
	{"insert_shard_id keeps a repeat on its shard", model.Table{ShardKey: model.AtRandom, Window: 100}, func(t trial) {
		t.insert("a", rows(1, 2, 3, 4, 5, 6), "insert_shard_id", "2")
		t.insert("a", rows(1, 2, 3, 4, 5, 6), "insert_shard_id", "2")
		t.insert("a", rows(7), "insert_shard_id", "1")
		t.holds(1, 2, 3, 4, 5, 6, 7)
	}},
	{"a filter leaves the rows of one shard", model.Table{ShardKey: model.ByID}, func(t trial) {
		in := t.statement("a", rows(1, 2, 3))
		in.Select = fromInput + " WHERE toUInt64(id) % 3 BETWEEN 1 AND 2"
		t.run(in, 0)
		t.holds(1, 2)
	}},
	{"a shard's refusal names it, unless it is the server itself", model.Table{ShardKey: model.ByID, Refuses: model.ByConstraint}, func(t trial) {
		t.run(t.statement("a", rows(13)), proto.ErrViolatedConstraint, "Received from")
		_, err := t.server.Insert(t.Context(), t.statement("b", rows(13), "insert_shard_id", "1"))
		if clickhouse.Code(err) != proto.ErrViolatedConstraint || strings.Contains(err.Error(), "Received from") {
			t.Error(err)
		}
	}},
	{"a shard that lacks a column of the statement refuses it", model.Table{ShardKey: model.ByID}, func(t trial) {
		for node, id := range []uint64{3, 1} {
			t.setColumn(node, t.spec.Local(), "v", false)
			t.run(t.statement("a", rows(id)), proto.ErrNoSuchColumnInTable)
		}
		t.holds()
	}},
	{"shards are described one by one", model.Table{ShardKey: model.ByID, Window: 7, Partitioned: true, HasView: true}, func(t trial) {
		own, err := t.server.Table(t.Context(), "", t.name)
		if err != nil || own[0].EngineFull != "Distributed('dev', '"+t.name.Database+"', '"+t.spec.Local()+"', id)" || len(own[0].Columns) != 3 {
			t.Errorf("%+v, %v", own, err)
		}
		shards, err := t.server.Table(t.Context(), model.Name, segment.Table{Database: t.name.Database, Name: t.spec.Local()})
		if err != nil || len(shards) != 2 || shards[1].Shard != 2 || shards[1].PartitionKey != "p" ||
			!strings.Contains(shards[1].EngineFull, "non_replicated_deduplication_window = 7") || !slices.Equal(shards[1].ViewNames, []string{t.spec.View()}) {
			t.Errorf("%+v, %v", shards, err)
		}
		if found := t.locate(model.Name); len(found) != 2 || found[0].Node == found[1].Node || found[0].Shard+found[1].Shard != 3 {
			t.Errorf("%+v", found)
		}
		if listed, err := t.server.Shards(t.Context(), model.Name); err != nil || len(listed) != 2 || listed[1].Weight != 2 {
			t.Errorf("%+v, %v", listed, err)
		}
	}},
}
