package sim

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/sim/model"
)

type insertFunc func(context.Context, clickhouse.Insert) (clickhouse.Confirmation, error)

// tampered is a server whose inserts pass through a function, which stands for a bug in the proxy.
type tampered struct {
	clickhouse.Server
	insert insertFunc
}

func (s tampered) Insert(ctx context.Context, in clickhouse.Insert) (clickhouse.Confirmation, error) {
	return s.insert(ctx, in)
}

func unpinned(name string) func(insertFunc) insertFunc {
	return func(next insertFunc) insertFunc {
		return func(ctx context.Context, in clickhouse.Insert) (clickhouse.Confirmation, error) {
			in.Settings = slices.DeleteFunc(slices.Clone(in.Settings), func(s clickhouse.Setting) bool { return s.Name == name })
			return next(ctx, in)
		}
	}
}

func failing(err error) func(insertFunc) insertFunc {
	return func(insertFunc) insertFunc {
		return func(context.Context, clickhouse.Insert) (clickhouse.Confirmation, error) {
			return clickhouse.Confirmation{}, err
		}
	}
}

// overtaken confirms each insert at once, and takes longer over every other one.
func overtaken(next insertFunc) insertFunc {
	slow := false
	return func(ctx context.Context, in clickhouse.Insert) (clickhouse.Confirmation, error) {
		if slow = !slow; !slow {
			return next(ctx, in)
		}
		// The model keeps an insert whose reply it has sent early for a while.
		in.Settings = append(slices.Clone(in.Settings), clickhouse.Setting{Name: "async_insert", Value: "1"}, clickhouse.Setting{Name: "wait_for_async_insert", Value: "0"})
		return next(ctx, in)
	}
}

// withoutExtra sends the first three columns alone, as if the others had been dropped.
func withoutExtra(next insertFunc) insertFunc {
	return func(ctx context.Context, in clickhouse.Insert) (clickhouse.Confirmation, error) {
		if in.Select == "" && len(in.Columns) > len(model.BaseColumns) {
			in.Select, in.Columns = "SELECT `id`, `p`, `v` FROM input('`id` UInt64')", model.BaseColumns
		}
		return next(ctx, in)
	}
}

func TestTheJudgeNoticesABrokenProxy(t *testing.T) {
	plain := model.Table{Name: "t", Window: 10000, Partitioned: true}
	sharded := model.Table{Name: "t", Window: 10000, ShardKey: model.AtRandom}
	viewed := model.Table{Name: "t", Window: 10000, HasView: true, ViewWindow: 10000}
	for _, c := range []struct {
		name   string
		table  model.Table
		fault  string
		denied model.Grant
		bug    func(insertFunc) insertFunc
		want   rule
	}{
		{"no deduplication", plain, "lost reply", model.ReadLogs, unpinned("deduplicate_insert"), uncounted},
		{"no deduplication, though counted", plain, "lost reply", model.ReadLogs | model.ReadParts, unpinned("deduplicate_insert"), notExactlyOnce},
		{"no token for views", viewed, "timeout after a commit", 0, unpinned("deduplicate_blocks_in_dependent_materialized_views"), lost},
		{"no shard", sharded, "lost reply", model.ReadLogs, unpinned("insert_shard_id"), uncounted},
		{"no wait for the shards", sharded, "too many parts", 0, unpinned("distributed_foreground_insert"), lost},
		{"no wait for the table", plain, "failed queries", 0, overtaken, outOfOrder},
		{"a column left out", plain, "", 0, withoutExtra, wrongValue},
		{"good rows blamed", plain, "lost ack", 0, failing(clickhouse.NewException(proto.ErrViolatedConstraint, "")), wronglyAside},
		{"stuck", plain, "lost ack", 0, failing(clickhouse.ErrNotSent), notDrained},
	} {
		t.Run(c.name, func(t *testing.T) {
			tamper := func(d *deployment) {
				*d = deployment{
					servers: model.Options{Database: database, Shards: []clickhouse.Shard{{Weight: 1, Replicas: 1}, {Weight: 1, Replicas: 1}}, Profile: profiles[1], Denied: c.denied},
					tables:  []model.Table{c.table}, addresses: [][]int{{0}}, config: d.config, tokensIntact: true, faultEvery: 2 * time.Second,
					faults: slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.name != c.fault }),
					wrap:   func(s clickhouse.Server) clickhouse.Server { return tampered{s, c.bug(s.Insert)} },
				}
				if c.fault == "" {
					d.faults = []fault{{name: columnFault, inject: addColumnOnce}}
				}
			}
			for seed := range uint64(10) {
				if slices.ContainsFunc(play(t, seed, tamper).violations, func(v violation) bool { return v.rule == c.want }) {
					return
				}
			}
			t.Errorf("the judge never said that %s", c.want)
		})
	}
}

func addColumnOnce(r *run, name string) {
	if _, added := r.extra.Load("t"); !added {
		r.alterColumn(name)
	}
}
