package shipper

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	// nodeMemory is how long a node that has answered at an address counts as being behind it.
	nodeMemory = 10 * time.Minute
	maxNodes   = 256
	// balancerSamples is how often we ask where an address leads, when one answer may not tell all.
	balancerSamples = 4
)

// site is where an INSERT into a table would land at this moment.
type site struct {
	// node answered, and calls itself displayName.
	node, displayName string
	// tables stands for all the tables that would remember its token, each by its Keeper path or
	// else by its node and UUID. It is empty unless the table's guarantee is exactly-once.
	tables string
	// portable means that it is the same from other nodes.
	portable bool
	// uptime is the shortest of the nodes whose tables lose their tokens in a crash.
	uptime time.Duration
}

// locate asks the endpoint for the site of a table.
func (w *worker) locate(ctx context.Context, endpoint *clickhouse.Endpoint, table *catalog.Table) (site, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	s := site{portable: true, uptime: math.MaxInt64}
	complete := table.Guarantee() == report.ExactlyOnce
	clusters := map[string][]catalog.Sink{}
	for i, sink := range table.Sinks {
		if i == 0 || complete && sink.MergeTree() {
			clusters[sink.Cluster] = append(clusters[sink.Cluster], sink)
		}
	}

	var holders []string
	for _, cluster := range slices.Sorted(maps.Keys(clusters)) {
		sinks := clusters[cluster]
		var names []segment.Table
		for _, sink := range sinks {
			names = append(names, sink.Name)
		}
		paths := slices.ContainsFunc(sinks, func(s catalog.Sink) bool { return s.KeeperPathReadable })
		found, err := endpoint.Server().Locate(ctx, cluster, names, paths)
		if err != nil && !clickhouse.ClosedToUs(err) {
			return site{}, err
		}
		for _, name := range names {
			complete = complete && slices.ContainsFunc(found, func(l clickhouse.Location) bool { return l.Table == name })
		}
		for _, l := range found {
			if cluster == "" {
				s.node, s.displayName = l.Node, l.DisplayName
			}
			if holder := s.add(sinks[slices.Index(names, l.Table)], l); holder != "" {
				holders = append(holders, holder)
			}
		}
	}
	if slices.Sort(holders); complete {
		s.tables = fmt.Sprintf("%.4x", sha256.Sum256(fmt.Append(nil, holders)))
	}

	w.nodes.note(endpoint, s.node, s.displayName)
	if len(w.sites) >= maxNodes {
		clear(w.sites)
	}
	w.sites[s.node] = s
	return s, nil
}

// add returns who remembers the sink's tokens, or "" if it has none.
func (s *site) add(sink catalog.Sink, l clickhouse.Location) (holder string) {
	switch {
	case !sink.MergeTree():
		return ""
	case sink.Replicated() && l.KeeperPath != "":
		return fmt.Sprintf("%d %q", l.Shard, l.KeeperPath)
	case !sink.Replicated():
		// A plain table does not sync its tokens.
		s.uptime = min(s.uptime, time.Duration(l.Uptime)*time.Second)
	}
	s.portable = s.portable && sink.Cluster != ""
	return fmt.Sprintf("%d %s %q", l.Shard, l.Node, l.ID)
}

// sharesTokens reports whether every node behind the endpoint leads to the same tables as this
// site does. If not, nobody can tell which tables an INSERT without a reply has reached.
func (w *worker) sharesTokens(endpoint *clickhouse.Endpoint, s site) bool {
	nodes, names := w.nodes.behind(endpoint)
	for _, node := range nodes {
		if w.sites[node].tables != s.tables {
			return false
		}
		names = slices.DeleteFunc(names, func(name string) bool { return name == w.sites[node].displayName })
	}
	return len(names) == 0
}

// nodeLog remembers which nodes have lately answered at each endpoint, for any table.
type nodeLog struct {
	mu   sync.Mutex
	seen map[sighting]time.Time
}

// sighting has a node or a display name, since the reply to an INSERT gives only the name.
type sighting struct{ endpoint, node, displayName string }

func (l *nodeLog) note(endpoint *clickhouse.Endpoint, node, displayName string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.seen, func(_ sighting, at time.Time) bool { return time.Since(at) > nodeMemory })
	for _, s := range []sighting{{endpoint.ID(), node, ""}, {endpoint.ID(), "", displayName}} {
		if _, known := l.seen[s]; s.node+s.displayName != "" && (known || len(l.seen) < 2*maxNodes) {
			l.seen[s] = time.Now()
		}
	}
}

func (l *nodeLog) behind(endpoint *clickhouse.Endpoint) (nodes, displayNames []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for s := range l.seen {
		switch {
		case s.endpoint != endpoint.ID():
		case s.node != "":
			nodes = append(nodes, s.node)
		default:
			displayNames = append(displayNames, s.displayName)
		}
	}
	return nodes, displayNames
}

// isBalanced reports whether the endpoint has lately led to more than one node.
func (l *nodeLog) isBalanced(endpoint *clickhouse.Endpoint) bool {
	nodes, names := l.behind(endpoint)
	return len(nodes) > 1 || len(names) > 1
}
