package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/sim/model"
)

const database = "db"

// deployment is all that is fixed for a run.
type deployment struct {
	servers model.Options
	tables  []model.Table
	// addresses has the nodes behind each endpoint.
	addresses [][]int
	sticky    bool
	// strangers means that an address leads to several servers that share nothing.
	strangers bool
	config    *config.Config

	faults     []fault
	faultEvery time.Duration
	// tokensIntact means that no fault, window or balancer can keep a token from working. A table
	// that is said to be exactly-once may then have no row twice, counted or not.
	tokensIntact bool

	// poison and verbatim mean that some batches are such.
	poison, verbatim bool
	// wrap may be nil. It stands between the proxy and the model.
	wrap func(clickhouse.Server) clickhouse.Server
}

// profiles are the accounts that a run may have.
var profiles = [][]clickhouse.ProfileSetting{
	nil,
	// Each of these loses or doubles rows unless the shipper pins the setting.
	{
		{Name: "wait_for_async_insert", Value: "0"}, {Name: "skip_unavailable_shards", Value: "1"},
		{Name: "insert_deduplicate", Value: "0"}, {Name: "deduplicate_insert", Value: "disable"},
		{Name: "deduplicate_blocks_in_dependent_materialized_views", Value: "0"},
		{Name: "max_insert_block_size", Value: "2"}, {Name: "min_insert_block_size_rows", Value: "2"}, {Name: "log_queries", Value: "0"},
	},
	// These are locked.
	{{Name: "max_insert_block_size", Value: "4", Max: "4"}, {Name: "min_insert_block_size_rows", Value: "4", Max: "4"}},
	{{Name: "max_insert_delayed_streams_for_parallel_write", Value: "0", Fixed: true}, {Name: "async_insert", Value: "1", Fixed: true}},
	{{Name: "insert_deduplication_token", Fixed: true}},
	{{Name: "log_queries", Value: "0", Fixed: true}},
}

func newDeployment(d dice) deployment {
	dep := deployment{
		tokensIntact: d.oneIn(2), poison: d.oneIn(2), verbatim: d.oneIn(3), sticky: d.oneIn(2),
		faultEvery: pick(d, 400*time.Millisecond, time.Second, 3*time.Second), config: newConfig(d),
		servers: model.Options{Database: database, Old: d.oneIn(3), Profile: profiles[pick(d, 0, 1, 1, d.below(len(profiles)))]},
	}
	for _, grant := range []model.Grant{model.ReadLogs, model.ReadLogs, model.FlushLogs, model.ReadParts, model.ReadReplicas, model.UseInput} {
		if d.oneIn(6) {
			dep.servers.Denied |= grant
		}
	}

	shards, replicas := pick(d, 1, 2), pick(d, 1, 1, 2)
	// Two shards without a Distributed table are strangers: servers that share only a schema.
	strangers := shards > 1 && replicas == 1 && d.oneIn(3)
	var nodes []int
	for i := range shards {
		dep.servers.Shards = append(dep.servers.Shards, clickhouse.Shard{Weight: i + 1, Replicas: replicas, InternalReplication: true})
		for range replicas {
			nodes = append(nodes, len(nodes))
		}
	}
	last := len(nodes) - 1
	dep.addresses = pick(d, [][]int{{0}}, slices.CompactFunc([][]int{{0}, {last}}, slices.Equal), [][]int{nodes})
	if strangers && len(dep.addresses[0]) > 1 {
		dep.tokensIntact, dep.strangers = false, true
	}

	for i := range pick(d, 1, 1, 2) {
		table := dep.newTable(d, fmt.Sprint("t", i))
		table.Replicated = replicas > 1
		if shards > 1 && !strangers {
			table.ShardKey = pick(d, model.ByID, model.AtRandom)
		}
		dep.tables = append(dep.tables, table)
	}
	// A run has only some kinds of fault, so that each of them comes often and none hides another.
	for len(dep.faults) == 0 {
		for _, f := range faults {
			if d.oneIn(3) && (!f.spoilsTokens || !dep.tokensIntact) {
				dep.faults = append(dep.faults, f)
			}
		}
	}
	return dep
}

func (dep *deployment) newTable(d dice, name string) model.Table {
	table := model.Table{Name: name, Window: pick(d, 0, 10000, 10000), Seconds: 3600, Partitioned: d.oneIn(2), HasView: d.oneIn(3)}
	if !dep.tokensIntact && table.Window > 0 {
		table.Window, table.Seconds = pick(d, 20, 100, 100), pick(d, 30, 3600)
	}
	if table.HasView {
		table.ViewWindow = pick(d, 0, table.Window, table.Window)
	}
	if dep.poison {
		table.Refuses = pick(d, model.ByConstraint, model.BySortingKey)
		if table.HasView && d.oneIn(2) {
			table.Refuses = model.ByView
		}
	}
	return table
}

func newConfig(d dice) *config.Config {
	cfg := config.Default()
	cfg.Storage.Dir, cfg.ClickHouse.Database = "/data", database
	// The larger batches skip the journal if segments are tiny.
	cfg.Storage.SegmentSize = pick(d, cfg.Storage.SegmentSize, 2*config.KiB, 480)
	cfg.Storage.Retain = config.Duration(pick(d, 0, 0, 20*time.Second))
	cfg.Shipping.Timeout = config.Duration(5 * time.Second)
	cfg.Shipping.MaxBackoff = config.Duration(pick(d, time.Second, 10*time.Second))
	cfg.Shipping.ColumnWait = config.Duration(pick(d, 5*time.Second, time.Minute))
	return cfg
}

func (dep *deployment) String() string {
	var text strings.Builder
	s := dep.servers
	fmt.Fprintf(&text, "shards %+v, old=%t, denied=%05b, profile %+v\nendpoints %v, sticky=%t\n", s.Shards, s.Old, s.Denied, s.Profile, dep.addresses, dep.sticky)
	for _, table := range dep.tables {
		fmt.Fprintf(&text, "table %+v\n", table)
	}
	fmt.Fprintf(&text, "%+v\n%+v\ntokens intact=%t, a fault every %s:", dep.config.Storage, dep.config.Shipping, dep.tokensIntact, dep.faultEvery)
	for _, f := range dep.faults {
		fmt.Fprintf(&text, " %s;", f.name)
	}
	return text.String()
}
