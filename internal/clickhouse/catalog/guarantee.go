package catalog

import (
	"fmt"
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

const (
	// advisedWindow is what replicated tables have by default.
	advisedWindow = 10000
	// smallWindow is the most partitions, and so blocks, that one insert has by default.
	smallWindow = 100

	fillItIn = "send the value with each row, or make it a plain DEFAULT now(), now64() or today(), which the proxy fills in"
)

// Guarantee returns report.ExactlyOnce if every table that the rows reach drops a repeated
// insert. A nil table has report.Unknown.
func (t *Table) Guarantee() string {
	if t == nil {
		return report.Unknown
	}
	return t.guarantee
}

// Risks returns what weakens the guarantee, each with its fix.
func (t *Table) Risks() []report.Risk {
	if t == nil {
		return []report.Risk{}
	}
	return t.risks
}

func (t *Table) judge() {
	t.guarantee, t.risks = report.ExactlyOnce, []report.Risk{}
	for i := range t.Sinks {
		t.judgeSink(i)
	}
	if cause := t.findSpread(); cause != "" {
		t.risk(report.AtLeastOnce, cause+", so inserts go without a token",
			"shard by a value that each row brings; for a key of rand(), GRANT SELECT ON system.clusters and write to one Distributed table only")
	}
	for _, column := range t.VolatileKey {
		if !isFilledByUs(column) {
			t.risk(report.AtLeastOnce, fmt.Sprintf("%s is sharded by %s, which the server computes anew for a retry of rows that leave it out", t.Name, column.Name), fillItIn)
		}
	}
	for _, column := range volatileColumns(t.Sinks[0].PartitionKey, t.Columns) {
		if !isFilledByUs(column) {
			t.risk(report.AtLeastOnce, fmt.Sprintf("%s is partitioned by %s, which the server computes anew for a retry, so that it can fall into another partition", t.Name, column.Name), fillItIn)
		}
	}
	t.judgeProfile()
}

func (t *Table) judgeSink(i int) {
	sink := t.Sinks[i]
	subject := sink.Name.String()
	switch {
	case sink.Cluster != "":
		subject += " on the shards of " + sink.Cluster
	case i > 0:
		subject += ", which a view writes to,"
	}
	switch s := sink.Sharding; {
	case s == nil && sink.Engine == "Distributed", s != nil && len(s.Shards) == 0:
		t.risk(report.Unknown, subject+" is a Distributed table whose shards are not known", "GRANT SELECT ON system.clusters")
	case s != nil && len(s.Missing) > 0:
		t.risk(report.Unknown, fmt.Sprintf("the shards %v of %s are down, or lack %s", s.Missing, sink.Name, s.Target), "start them, or create the table there")
	case sink.PassesOn():
	case sink.Engine == "" && sink.Cluster != "":
		t.risk(report.Unknown, subject+" is not visible to the proxy's account", "GRANT REMOTE, CREATE TEMPORARY TABLE ON *.* and SELECT ON system.tables, and name the database in the Distributed engine")
	case sink.Engine == "":
		t.risk(report.Unknown, subject+" is not visible to the proxy's account", "GRANT SHOW TABLES on it and on its views")
	case sink.Engine == "Buffer":
		t.risk(report.AtLeastOnce, subject+" is a Buffer table: it confirms rows that are only in the server's memory, and ignores tokens",
			"insert into its destination table instead")
	case !sink.MergeTree():
		t.risk(report.AtLeastOnce, fmt.Sprintf("%s has the engine %s, which does not deduplicate", subject, sink.Engine),
			"use a MergeTree engine with a deduplication window")
	case sink.WindowUnread:
		t.risk(report.Unknown, subject+" has the server's default window, which the proxy's account may not read", "GRANT SELECT ON system.replicated_merge_tree_settings")
	case sink.Window == 0:
		t.risk(report.AtLeastOnce, subject+" has no deduplication window", sink.SetWindow(advisedWindow))
	case !sink.Replicated() && t.hasReplicas(sink.Cluster):
		t.risk(report.AtLeastOnce, subject+" is not replicated, but a shard has several servers, and a retry may reach another", "use a Replicated engine")
	case sink.Window < smallWindow && sink.PartitionKey != "":
		t.risk(report.AtLeastOnce, fmt.Sprintf("%s remembers %d blocks, fewer than one insert can have partitions", subject, sink.Window), sink.SetWindow(advisedWindow))
	case sink.Window < smallWindow:
		t.risk(report.ExactlyOnce, fmt.Sprintf("%s remembers only %d blocks, so a late retry rests on the server's logs", subject, sink.Window), sink.SetWindow(advisedWindow))
	}
}

func (t *Table) hasReplicas(cluster string) bool {
	return slices.ContainsFunc(t.Sinks, func(s Sink) bool {
		return s.Sharding != nil && s.Sharding.Cluster == cluster && slices.ContainsFunc(s.Sharding.Shards, func(s clickhouse.Shard) bool { return s.Replicas > 1 })
	})
}

// judgeProfile says what each setting costs that the account's profile keeps us from pinning.
func (t *Table) judgeProfile() {
	hasViews := slices.ContainsFunc(t.Sinks, func(s Sink) bool { return s.Engine == "MaterializedView" })
	hasShards := slices.ContainsFunc(t.Sinks, func(s Sink) bool { return s.Sharding != nil })
	const noTokens = "so the server does not recognise a retry"
	for _, need := range []struct {
		name, value string
		applies     bool
		atBest      string
		cost        string
	}{
		{"insert_deduplication_token", "a token", true, report.AtLeastOnce, noTokens},
		{"insert_deduplicate", "1", true, report.AtLeastOnce, noTokens},
		{"deduplicate_insert", "enable", true, report.AtLeastOnce, noTokens},
		{"deduplicate_insert_select", "enable_even_for_bad_queries", true, report.AtLeastOnce, "so the server may not recognise a retry of rows that go through input()"},
		{"deduplicate_blocks_in_dependent_materialized_views", "1", hasViews, report.AtLeastOnce, "so views do not recognise a retry"},
		{"distributed_foreground_insert", "1", hasShards, report.AtLeastOnce, "so the server confirms rows that are only in its own spool, and no shard has taken yet"},
		{"skip_unavailable_shards", "0", hasShards, report.Unknown, "so rows for a shard that fails between our look at it and the insert are lost"},
		{"async_insert", "0", true, report.ExactlyOnce, "so rows go through input(), and a retry of a verbatim batch rests on the server's logs"},
		{"max_streams_for_union_step", "1", true, report.ExactlyOnce, "so a retry of merged verbatim batches rests on the server's logs"},
		{"log_queries", "1", true, report.ExactlyOnce, "so a lost reply cannot be settled from the server's logs"},
	} {
		if need.applies && t.Server.Forbids(need.name, need.value) {
			t.risk(need.atBest, fmt.Sprintf("the account's profile locks %s, %s", need.name, need.cost), "let the proxy's account change "+need.name)
		}
	}
	if t.Server.CutsSelects {
		t.risk(report.ExactlyOnce, "the account's profile can leave rows out of a SELECT, so input() is not used, and rows that cannot do without it wait",
			"let the proxy's account change limit, and keep table functions out of its additional_table_filters")
	}
}

// risk notes a problem that allows no better guarantee than the given one.
func (t *Table) risk(atBest, problem, fix string) {
	t.risks = append(t.risks, report.Risk{Problem: problem, Fix: fix})
	if atBest == report.AtLeastOnce || t.guarantee == report.ExactlyOnce {
		t.guarantee = atBest
	}
}
