package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	plainWindow       = "non_replicated_deduplication_window"
	replicatedWindow  = "replicated_deduplication_window"
	replicatedSeconds = "replicated_deduplication_window_seconds"

	// maxSinks bounds the walk through the views; past it the guarantee is unknown.
	maxSinks = 200
)

// Sink is a table that an insert's rows reach.
type Sink struct {
	Name segment.Table `json:"table"`
	// Cluster is set for a table on the shards of a Distributed table. The other fields then tell
	// the worst of its shards.
	Cluster string `json:"cluster,omitempty"`
	// Engine is empty if our account cannot see the table.
	Engine       string `json:"engine"`
	PartitionKey string `json:"partition_key,omitempty"`
	// Window is how many blocks the table remembers, and Seconds for how long, if that is bounded.
	Window  int `json:"window,omitempty"`
	Seconds int `json:"seconds,omitempty"`
	// WindowUnread means that it follows a default of the server that our account may not read.
	WindowUnread bool `json:"window_unread,omitempty"`
	// KeeperPathReadable means that our account can tell whether two servers are replicas of it.
	KeeperPathReadable bool `json:"keeper_path_readable,omitempty"`
	// Async means that the table's own setting makes inserts into it asynchronous.
	Async bool `json:"async,omitempty"`
	// FedTwice means that more than one table or view writes to it.
	FedTwice bool `json:"fed_twice,omitempty"`
	// Volatile are the columns, of a view or a Distributed table, that can get another value each time.
	Volatile []string `json:"volatile,omitempty"`
	// Sharding is set for a Distributed table.
	Sharding *Sharding `json:"sharding,omitempty"`
}

// MergeTree reports whether the sink stores parts.
func (s Sink) MergeTree() bool { return strings.HasSuffix(s.Engine, "MergeTree") }

// Replicated reports whether other servers share the sink's rows and tokens.
func (s Sink) Replicated() bool {
	return s.MergeTree() && (strings.HasPrefix(s.Engine, "Replicated") || strings.HasPrefix(s.Engine, "Shared"))
}

// PassesOn reports whether the sink keeps nothing itself.
func (s Sink) PassesOn() bool {
	return s.Engine == "Null" || s.Engine == "MaterializedView" || s.Sharding != nil
}

// SetWindow returns the statement that gives the sink a deduplication window of so many blocks.
func (s Sink) SetWindow(blocks int) string {
	name, onCluster := plainWindow, ""
	if s.Replicated() {
		name = replicatedWindow
	}
	if s.Cluster != "" {
		onCluster = " ON CLUSTER " + clickhouse.QuoteString(s.Cluster)
	}
	return fmt.Sprintf("ALTER TABLE %s%s MODIFY SETTING %s = %d", clickhouse.QuoteTable(s.Name.Database, s.Name.Name), onCluster, name, blocks)
}

// walk follows an insert's rows from its table through views and shards.
type walk struct {
	server clickhouse.Server
	sinks  []Sink
	// windows and shards are by cluster, with "" for the node itself.
	windows map[string]map[string]int
	shards  map[string]*Sharding
	// source is the row of the first table, if it is visible.
	source clickhouse.TableInfo
}

func readSinks(ctx context.Context, server clickhouse.Server, name segment.Table, windows map[string]int) (*walk, error) {
	w := &walk{server: server, sinks: []Sink{{Name: name}}, windows: map[string]map[string]int{"": windows}, shards: map[string]*Sharding{}}
	for i := 0; i < min(len(w.sinks), maxSinks); i++ {
		next, err := w.read(ctx, &w.sinks[i])
		// Trouble on the shards must not keep the table from being described: rows are accepted meanwhile.
		if err != nil && clickhouse.Code(err) != proto.ErrAccessDenied && (w.sinks[i].Cluster == "" || clickhouse.Code(err) == 0) {
			return nil, err
		}
		for _, sink := range next {
			if at := slices.IndexFunc(w.sinks, func(s Sink) bool { return s.Name == sink.Name && s.Cluster == sink.Cluster }); at >= 0 {
				w.sinks[at].FedTwice = true
			} else {
				w.sinks = append(w.sinks, sink)
			}
		}
	}
	return w, nil
}

// read fills in the sink and returns those that it passes rows on to.
func (w *walk) read(ctx context.Context, s *Sink) (next []Sink, err error) {
	if s.Name.Database == "" {
		// Each replica has a database of its own for it.
		return nil, nil
	}
	rows, err := w.server.Table(ctx, s.Cluster, s.Name)
	if sharding := w.shards[s.Cluster]; sharding != nil && s.Name == sharding.Target && (err == nil || clickhouse.Code(err) == proto.ErrAllConnectionTriesFailed) {
		sharding.noteMissing(rows)
	}
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	if s == &w.sinks[0] {
		w.source = rows[0]
	}
	if w.windows[s.Cluster] == nil {
		if w.windows[s.Cluster], err = readWindows(ctx, w.server, s.Cluster); err != nil {
			return nil, err
		}
	}

	var targets []segment.Table
	for i, row := range rows {
		shard := describe(*s, row, w.windows[s.Cluster])
		if i == 0 || shard.isWorseThan(*s) {
			*s = shard
		}
		for i := range min(len(row.ViewNames), len(row.ViewDatabases)) {
			targets = append(targets, segment.Table{Database: row.ViewDatabases[i], Name: row.ViewNames[i]})
		}
		if row.Engine == "MaterializedView" {
			targets = append(targets, viewTarget(row, s.Name))
		}
	}
	// The server lists views in no fixed order, which must not look like a change.
	slices.SortFunc(targets, func(a, b segment.Table) int { return strings.Compare(a.String(), b.String()) })
	for _, target := range slices.Compact(targets) {
		next = append(next, Sink{Name: target, Cluster: s.Cluster})
	}

	switch {
	case s.Replicated():
		found, err := w.server.Locate(ctx, s.Cluster, []segment.Table{s.Name}, true)
		s.KeeperPathReadable = len(found) > 0 && found[0].KeeperPath != ""
		return next, err
	case s.Sharding != nil && s.Cluster == "":
		w.shards[s.Sharding.Cluster] = s.Sharding
		s.Sharding.Shards, err = w.server.Shards(ctx, s.Sharding.Cluster)
		return append(next, Sink{Name: s.Sharding.Target, Cluster: s.Sharding.Cluster}), err
	}
	return next, nil
}

func (s Sink) isWorseThan(other Sink) bool {
	return other.MergeTree() && (!s.MergeTree() || s.Window < other.Window || s.Window == other.Window && !s.Replicated() && other.Replicated())
}
