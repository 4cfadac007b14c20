// Package depends knows how tables depend on each other, and so which queued rows a statement must
// wait for.
//
// Queued rows have two sets of tables. They write to their own, and to all that its views, shards
// and buffers pass them on to. And on the way they use those that the views and DEFAULTs read. A
// statement waits for the rows if it reads or changes a table that they write, or changes one that
// they use.
//
// Whatever is not known counts as depending on everything, and a nil *Graph knows nothing. All
// here is safe for concurrent use.
package depends

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Graph is a server's tables at one moment.
type Graph struct {
	nodes     map[segment.Table]*node
	functions map[string]statement.Effects
	// showsAll means that a table which is not among the nodes does not exist, or is a session's own.
	showsAll bool
	// passers are the nodes whose inserts may write or use another table.
	passers []segment.Table

	// These hold what has been worked out for the tables that were asked about.
	mu        sync.RWMutex
	flows     map[segment.Table]*flow
	conflicts map[segment.Table][]segment.Table
}

type node struct {
	engine     string
	keepsOrder bool
	// holders have the rows that are read from the node or written to it, if it has none of its own.
	holders []statement.Name
	// reads is what else its definition reads.
	reads statement.Effects
	// views are the materialized views that it feeds.
	views []segment.Table
}

// passesOn matches the engines whose arguments name the table that holds their rows.
var passesOn = regexp.MustCompile(`^(Distributed|Buffer|Alias|Proxy|Remote\w*)$`)

// NewGraph reads the definitions of objects and functions.
func NewGraph(objects []clickhouse.Object, functions map[string]string, showsAll bool) *Graph {
	g := &Graph{
		nodes: map[segment.Table]*node{}, functions: map[string]statement.Effects{}, showsAll: showsAll,
		flows: map[segment.Table]*flow{}, conflicts: map[segment.Table][]segment.Table{},
	}
	for name, create := range functions {
		g.functions[name] = statement.Survey([]byte(create), true, nil)
	}
	for _, o := range objects {
		g.nodes[o.Table] = newNode(o)
	}
	for table, source := range g.nodes {
		if len(source.views)+len(source.holders)+len(source.reads.Sources) > 0 {
			g.passers = append(g.passers, table)
		}
		for _, name := range source.views {
			// A view's FROM stands for the inserted rows. Only a second mention reads the table.
			if view := g.nodes[name]; view != nil {
				if at := slices.Index(view.reads.Sources, nameOf(table)); at >= 0 {
					view.reads.Sources = slices.Delete(view.reads.Sources, at, at+1)
				}
			}
		}
	}
	return g
}

func newNode(o clickhouse.Object) *node {
	n := &node{engine: o.Engine, keepsOrder: o.KeepsOrder}
	for i := range min(len(o.ViewDatabases), len(o.ViewNames)) {
		n.views = append(n.views, segment.Table{Database: o.ViewDatabases[i], Name: o.ViewNames[i]})
	}
	if o.Create != "" {
		n.reads = statement.Survey([]byte(o.Create), true, nil)
	}
	switch {
	case n.isFedView() && len(n.reads.Targets) > 1:
		n.holders = n.reads.Targets[1:]
	case n.isFedView() && strings.Trim(o.UUID, "0-") == "":
		n.holders = []statement.Name{{Database: o.Database, Table: ".inner." + o.Name}}
	case n.isFedView():
		n.holders = []statement.Name{{Database: o.Database, Table: ".inner_id." + o.UUID}}
	case passesOn.MatchString(o.Engine):
		isHolder := func(name statement.Name) bool { return name.Optional }
		n.holders = slices.DeleteFunc(slices.Clone(n.reads.Sources), func(name statement.Name) bool { return !isHolder(name) })
		n.reads.Sources = slices.DeleteFunc(n.reads.Sources, isHolder)
	}
	return n
}

func (n *node) isFedView() bool { return n.engine == "MaterializedView" || n.engine == "WindowView" }

func nameOf(table segment.Table) statement.Name {
	return statement.Name{Database: table.Database, Table: table.Name}
}

// flow is where an insert's rows go, and what is read on their way.
type flow struct {
	writes, uses *set
}

func (g *Graph) flowOf(table segment.Table) *flow {
	return remember(&g.mu, g.flows, table, func() *flow {
		name := nameOf(table)
		name.Optional = true
		return g.follow([]statement.Name{name}, "")
	})
}

func remember[V any](mu *sync.RWMutex, known map[segment.Table]V, table segment.Table, find func() V) V {
	mu.RLock()
	value, ok := known[table]
	mu.RUnlock()
	if !ok {
		value = find()
		mu.Lock()
		defer mu.Unlock()
		known[table] = value
	}
	return value
}

func (g *Graph) follow(names []statement.Name, database string) *flow {
	f := &flow{writes: g.newSet(), uses: g.newSet()}
	var visit func(*node)
	visit = func(n *node) {
		f.writes.add(n.holders, "", visit)
		for _, view := range n.views {
			f.writes.add([]statement.Name{nameOf(view)}, "", visit)
		}
		f.uses.read(&n.reads, "")
	}
	f.writes.add(names, database, visit)
	// A view that we cannot see may also read anything.
	f.uses.all = f.uses.all || f.writes.all
	return f
}

// Reach is the tables that a statement reads and changes.
type Reach struct {
	graph            *Graph
	reads, changes   *set
	touchesSomething bool
}

// Reach resolves a statement's names. database is its default one, or empty if that is not known.
func (g *Graph) Reach(e *statement.Effects, database string) Reach {
	r := Reach{graph: g, touchesSomething: len(e.Targets)+len(e.Sources)+len(e.Calls) > 0 || e.UnknownSources || e.UnknownTargets}
	if g == nil {
		return r
	}
	// A target that we cannot see matters only to rows that go where we cannot see.
	targets := slices.Clone(e.Targets)
	for i := range targets {
		targets[i].Optional = true
	}
	if e.Inserts {
		f := g.follow(targets, database)
		r.changes, r.reads = f.writes, f.uses
	} else {
		r.changes, r.reads = g.newSet(), g.newSet()
		var visit func(*node)
		visit = func(n *node) {
			if !e.Removes || n.isFedView() {
				r.changes.add(n.holders, "", visit)
			}
		}
		r.changes.add(targets, database, visit)
	}
	r.changes.all = r.changes.all || e.UnknownTargets
	if !e.DefinesView {
		r.reads.read(e, database)
	}
	return r
}

// Misses reports whether the statement reads a table that the graph lacks, and that a newer one may have.
func (r Reach) Misses() bool { return r.graph != nil && r.reads.missing }

// Awaits reports whether the statement must wait for the rows that are queued for a table, and
// whether that is known and not only possible.
func (r Reach) Awaits(table segment.Table) (awaits, known bool) {
	if r.graph == nil {
		return r.touchesSomething, false
	}
	f := r.graph.flowOf(table)
	known = f.writes.shares(r.reads) || f.writes.shares(r.changes) || f.uses.shares(r.changes)
	return known || f.writes.meets(r.reads) || f.writes.meets(r.changes) || f.uses.meets(r.changes), known
}

// ChangesRowsOf reports whether the statement is known to change a table that the rows of this one go
// to, as a shard of a Distributed table or the target of a view.
func (r Reach) ChangesRowsOf(table segment.Table) bool {
	return r.graph != nil && r.graph.flowOf(table).writes.shares(r.changes)
}

// Conflicts returns the other tables whose inserts can give another result if they change places
// with this one's. It goes by what is known, since a doubt would slow every insert.
func (g *Graph) Conflicts(table segment.Table) []segment.Table {
	if g == nil {
		return nil
	}
	return remember(&g.mu, g.conflicts, table, func() (found []segment.Table) {
		own := g.flowOf(table)
		// Any other table writes only to itself.
		candidates := maps.Clone(own.writes.tables)
		maps.Copy(candidates, own.uses.tables)
		for _, other := range g.passers {
			candidates[other] = true
		}
		for other := range candidates {
			if other != table && g.conflict(own, g.flowOf(other)) {
				found = append(found, other)
			}
		}
		return found
	})
}

func (g *Graph) conflict(a, b *flow) bool {
	for table := range a.writes.tables {
		if n := g.nodes[table]; n != nil && n.keepsOrder && b.writes.tables[table] {
			return true
		}
	}
	return a.writes.shares(b.uses) || a.uses.shares(b.writes)
}

// FunctionReads reports whether a user has defined the function, and it may read a table.
func (g *Graph) FunctionReads(name string) bool {
	if g == nil || !g.functions[name].DefinesFunction {
		return false
	}
	reads := g.newSet()
	reads.read(&statement.Effects{Calls: map[string]bool{name: true}}, "")
	return !reads.isEmpty() || reads.missing
}

// MissingFor returns the tables that an insert into this one would write to, and that are not there.
func (g *Graph) MissingFor(table segment.Table) []segment.Table {
	if g == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(g.flowOf(table).writes.tables)), func(t segment.Table) bool { return g.nodes[t] != nil })
}

// Has reports whether the name is surely that of a table, view or dictionary.
func (g *Graph) Has(name statement.Name, database string) bool {
	table, exact := Exact(name, database)
	return g != nil && exact && g.nodes[table] != nil
}

// AreViews reports whether all the names are of views or dictionaries.
func (g *Graph) AreViews(names []statement.Name, database string) bool {
	return !slices.ContainsFunc(names, func(name statement.Name) bool {
		table, _ := Exact(name, database)
		return !g.Has(name, database) || !strings.HasSuffix(g.nodes[table].engine, "View") && g.nodes[table].engine != "Dictionary"
	})
}
