package model

import (
	"fmt"
	"slices"
	"time"
)

// Poison is the value of the column v that a table can be made to refuse.
const Poison = 13

// BaseColumns are those that every table starts with. A partitioned table has a partition for each p.
var BaseColumns = []string{"id", "p", "v"}

// Row has the values that an insert gave. A column that got its default is absent.
type Row map[string]uint64

// Refusal is where a table throws on Poison.
type Refusal uint8

// The refusals.
const (
	NoRefusal Refusal = iota
	// ByConstraint comes before anything of a block is written.
	ByConstraint
	// BySortingKey comes when the row's partition is written.
	BySortingKey
	// ByView comes after the table has taken the block.
	ByView
)

// The sharding keys.
const (
	ByID     = "id"
	AtRandom = "rand()"
)

// Table describes what is behind a name.
type Table struct {
	Name string
	// ShardKey makes Name a Distributed table. The other fields are then about the table on its shards.
	ShardKey   string
	Replicated bool
	// Window is how many blocks it remembers, and Seconds for how long, if it is replicated.
	Window, Seconds int
	Partitioned     bool
	Refuses         Refusal
	// HasView adds a materialized view, whose target has the window ViewWindow.
	HasView    bool
	ViewWindow int
}

// Local returns the name of the table that stores the rows.
func (t Table) Local() string {
	if t.ShardKey != "" {
		return t.Name + "_local"
	}
	return t.Name
}

// View returns the name of the materialized view.
func (t Table) View() string { return t.Name + "_view" }

// Target returns the name of the table that the view writes to.
func (t Table) Target() string { return t.Name + "_target" }

// table is one entry of a node's system.tables.
type table struct {
	Table
	name, engine, uuid string
	columns            []string
	// storage is nil for a Distributed table and for a view.
	storage *storage
}

// storage is the parts and the window of a table. Replicas share one.
type storage struct {
	path   string
	window []block
	// written has the time of every block.
	written []time.Time
}

type block struct {
	id   string
	time time.Time
}

// Copy is a row that a table has stored.
type Copy struct {
	Row Row
	// Place names the storage and the partition. Only within one do rows have an order.
	Place   string
	QueryID string
	// Abandoned means that the client had stopped waiting for the insert when it stored the row.
	Abandoned bool
	// Blind means that it was sent before the client had heard of every node behind its endpoint.
	Blind bool
}

// Stored returns what the tables of that name have stored, on all nodes, oldest first. It includes
// the rows of tables that were exchanged, and the values of columns that were dropped.
func (c *Cluster) Stored(name string) []Copy {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.stored[name])
}

// Create makes the table on every node.
func (c *Cluster) Create(spec Table) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.createMergeTree(spec.Local(), spec)
	if spec.HasView {
		c.createMergeTree(spec.Target(), Table{Replicated: spec.Replicated, Window: spec.ViewWindow, Seconds: spec.Seconds})
	}
	for _, n := range c.nodes {
		if spec.HasView {
			n.add(spec.View(), "MaterializedView", spec, nil)
		}
		if spec.ShardKey != "" {
			n.add(spec.Name, "Distributed", spec, nil)
		}
	}
}

// Exchange puts an empty table with the same columns in the place of the one that stores the rows.
func (c *Cluster) Exchange(spec Table) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.createMergeTree(spec.Local(), c.nodes[0].tables[spec.Local()].Table)
}

func (c *Cluster) createMergeTree(name string, spec Table) {
	engine := "MergeTree"
	if spec.Replicated {
		engine = "ReplicatedMergeTree"
	}
	for _, replicas := range c.shards {
		var s *storage
		for _, n := range replicas {
			if s == nil || !spec.Replicated {
				c.lastID++
				s = &storage{path: fmt.Sprintf("/%s/%d", name, c.lastID)}
			}
			n.add(name, engine, spec, s)
		}
	}
}

func (n *node) add(name, engine string, spec Table, s *storage) {
	n.cluster.lastID++
	t := &table{Table: spec, name: name, engine: engine, uuid: fmt.Sprintf("00000000-0000-4000-8000-%012d", n.cluster.lastID), columns: BaseColumns, storage: s}
	if old := n.tables[name]; old != nil {
		t.columns = old.columns
	}
	n.tables[name] = t
}

// SetColumn adds a column to one node's table, or drops it.
func (c *Cluster) SetColumn(node int, name, column string, present bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.nodes[node].tables[name]
	t.columns = slices.DeleteFunc(slices.Clone(t.columns), func(other string) bool { return other == column })
	if present {
		t.columns = append(t.columns, column)
	}
	c.options.Log("%s: %s has the columns %v", c.nodes[node].name, name, t.columns)
}

// SetRefusal changes where the table throws on Poison, on every node.
func (c *Cluster) SetRefusal(spec Table, refusal Refusal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		n.tables[spec.Local()].Refuses = refusal
	}
}

// Flood has other writers store so many blocks on every node. It does nothing, and reports false,
// while an insert is under way: no client can guard against a request that outlasts a whole window.
func (c *Cluster) Flood(name string, blocks int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.underWay > 0 {
		return false
	}
	for _, n := range c.nodes {
		for range blocks {
			c.lastID++
			n.tables[name].remember(fmt.Sprint("another writer's ", c.lastID))
		}
	}
	return true
}

// knows reports whether the table's window has the block.
func (t *table) knows(id string) bool {
	return slices.ContainsFunc(t.storage.window, func(b block) bool {
		return b.id == id && (!t.Replicated || time.Since(b.time) < time.Duration(t.Seconds)*time.Second)
	})
}

// remember notes a new block. One without an id takes no place in the window.
func (t *table) remember(id string) {
	s := t.storage
	s.written = append(s.written, time.Now())
	if id != "" {
		s.window = append(s.window, block{id, time.Now()})
		s.window = s.window[max(0, len(s.window)-t.Window):]
	}
}
