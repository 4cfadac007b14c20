// Package model is a ClickHouse cluster in memory, behind clickhouse.Server. It has what delivery
// depends on: tokens and their windows, blocks, partitions, views, shards, replicas, the server's
// logs, and the settings that steer them. Every column is a UInt64.
//
// It answers from what it is sent, and knows nothing of the shipper. rules_test.go holds it to
// a real server, and docs/guarantees.md lists the rules that no test server can show.
//
// Everything is safe for concurrent use. Time passes by time.Sleep, never under a lock, so it suits
// testing/synctest.
package model

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

const (
	// Name is the cluster's name in system.clusters.
	Name = "dev"
	// logFlushEvery is how often a server writes its logs by itself.
	logFlushEvery = 7500 * time.Millisecond
)

// Grant is a set of things that an account may be denied.
type Grant uint8

// The grants.
const (
	// ReadLogs is for system.processes, system.query_log and system.part_log.
	ReadLogs Grant = 1 << iota
	FlushLogs
	ReadParts
	ReadReplicas
	// UseInput is for input() and format().
	UseInput
)

// Options describe a cluster. Its hooks may be nil.
type Options struct {
	Seed     uint64
	Database string
	// Shards gives the number of nodes. Tables that are not replicated are apart on each.
	Shards []clickhouse.Shard
	// Old is a version without the typed format, and without the settings deduplicate_insert*.
	Old bool
	// Profile overrides the defaults of the account's settings.
	Profile []clickhouse.ProfileSetting
	Denied  Grant

	// Link decides what the network does with a request. It may sleep, and call the cluster.
	Link func(isInsert bool) Fate
	// Trouble is asked at each point of an insert. It runs under the cluster's lock.
	Trouble func(at Point, replicated bool) Trouble
	// Log gets a line for each thing that happens. It may run under the cluster's lock.
	Log func(format string, args ...any)
}

// Cluster is all the servers.
type Cluster struct {
	options Options
	decoder *zstd.Decoder
	nodes   []*node
	shards  [][]*node
	// requests are the inserts that have left their client and not ended.
	requests sync.WaitGroup

	mu       sync.Mutex
	dice     *rand.Rand
	underWay int
	// lastID numbers tables and their storages.
	lastID int
	stored map[string][]Copy
	limits Limits
}

// Limits bound the rows of an insert. Zero is no limit.
type Limits struct {
	// Memory is for one block, and stands for max_memory_usage.
	Memory int
	// Body is for a request, and stands for a gateway's limit.
	Body int
}

// node is one server.
type node struct {
	cluster *Cluster
	name    string
	tables  map[string]*table
	// started is in the future while it is down. restarts tells a request that it has been cut off.
	started  time.Time
	restarts int

	running map[string]bool
	queries []queryEntry
	parts   []partEntry
	// flushedQueries and flushedParts count the entries that can be read, and that outlive a crash.
	flushedQueries, flushedParts int
}

// New returns a cluster without tables, whose nodes have been up for a day.
func New(options Options) *Cluster {
	if options.Link == nil {
		options.Link = func(bool) Fate { return Fate{} }
	}
	if options.Trouble == nil {
		options.Trouble = func(Point, bool) Trouble { return Trouble{} }
	}
	if options.Log == nil {
		options.Log = func(string, ...any) {}
	}
	c := &Cluster{options: options, dice: rand.New(rand.NewPCG(options.Seed, 1)), stored: map[string][]Copy{}}
	c.decoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1)) // fails only for a bad option
	for _, shard := range options.Shards {
		for range shard.Replicas {
			c.nodes = append(c.nodes, &node{
				cluster: c, name: fmt.Sprintf("a%d", len(c.nodes)), started: time.Now().Add(-24 * time.Hour),
				tables: map[string]*table{}, running: map[string]bool{},
			})
		}
		c.shards = append(c.shards, slices.Clone(c.nodes[len(c.nodes)-shard.Replicas:]))
	}
	return c
}

// Nodes returns their number. They are numbered from 0, shard after shard.
func (c *Cluster) Nodes() int { return len(c.nodes) }

// Wait returns when no insert is under way.
func (c *Cluster) Wait() { c.requests.Wait() }

// SetLimits applies to the inserts that come from now on.
func (c *Cluster) SetLimits(limits Limits) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limits = limits
}

// Allow gives the account a grant that it was denied.
func (c *Cluster) Allow(grant Grant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.options.Denied &^= grant
}

// Outage is the end of a server's process. It loses the logs that it has not flushed.
type Outage struct {
	Length time.Duration
	// LosesTokens empties the windows of its plain tables, which are never synced.
	LosesTokens bool
}

// Stop takes a node down.
func (c *Cluster) Stop(node int, outage Outage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes[node].stop(outage)
}

func (n *node) stop(outage Outage) {
	n.cluster.options.Log("%s stops: %+v", n.name, outage)
	n.flushOnTimer()
	n.queries, n.parts = n.queries[:n.flushedQueries], n.parts[:n.flushedParts]
	n.started = time.Now().Add(outage.Length)
	n.restarts++
	clear(n.running)
	for _, t := range n.tables {
		if outage.LosesTokens && t.storage != nil && !t.Replicated {
			t.storage.window = nil
		}
	}
}

func (n *node) isUp() bool { return !time.Now().Before(n.started) }

// uptime is rounded down, as uptime() is.
func (n *node) uptime() int64 { return int64(time.Since(n.started).Seconds()) }

// anyUp returns one of the nodes that are up, or nil.
func (c *Cluster) anyUp(nodes []*node) *node {
	first := c.dice.IntN(len(nodes))
	for i := range nodes {
		if n := nodes[(first+i)%len(nodes)]; n.isUp() {
			return n
		}
	}
	return nil
}

// replicaOf returns the node that n would talk to for a shard, or nil. It prefers itself.
func (n *node) replicaOf(shard int) *node {
	if slices.Contains(n.cluster.shards[shard], n) {
		return n
	}
	return n.cluster.anyUp(n.cluster.shards[shard])
}

func (c *Cluster) denies(grant Grant) bool { return c.options.Denied&grant != 0 }
