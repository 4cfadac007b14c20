package depends

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// maxScans bounds the names in one set for which every table has to be looked at.
const maxScans = 256

var (
	// showsRows matches the system tables whose rows follow from those of users' tables.
	showsRows = regexp.MustCompile(`part|^query_.*log|indices|projections|dictionaries|mutations|merges|replica|distribution|disks|remote_data|insert|rocksdb`)
	// showsSizes matches those of which some columns do.
	showsSizes = regexp.MustCompile(`(?i)^(tables|columns)$`)
)

// Exact returns the one table that a name stands for, if it is one.
func Exact(name statement.Name, database string) (segment.Table, bool) {
	table := segment.Table{Database: cmp.Or(name.Database, database), Name: name.Table}
	return table, table.Database != "" && table.Name != "" && !name.AnyDatabase && !name.Pattern
}

// Matcher returns a test for the tables that a name may stand for. An empty database is not known.
func Matcher(name statement.Name, database string) func(segment.Table) bool {
	if database = cmp.Or(name.Database, database); name.AnyDatabase {
		database = ""
	}
	isTable := func(table string) bool { return name.Table == "" || name.Table == table }
	if name.Pattern {
		isTable = func(string) bool { return true }
		if pattern, err := regexp.Compile(name.Table); err == nil {
			isTable = pattern.MatchString
		}
	}
	return func(t segment.Table) bool { return (database == "" || database == t.Database) && isTable(t.Name) }
}

// Names reports whether the statement's own text may name the table, which takes no graph to tell.
func Names(e *statement.Effects, database string, table segment.Table) bool {
	names := func(name statement.Name) bool { return !name.Pattern && Matcher(name, database)(table) }
	return slices.ContainsFunc(e.Targets, names) || !e.DefinesView && slices.ContainsFunc(e.Sources, names)
}

// set is some tables, or all.
type set struct {
	graph *Graph
	all   bool
	// missing means that a name was not found.
	missing bool
	tables  map[segment.Table]bool
	// scanned and called are the inexact names and the functions that have been followed.
	scanned map[statement.Name]bool
	called  map[string]bool
}

func (g *Graph) newSet() *set {
	return &set{graph: g, tables: map[segment.Table]bool{}, scanned: map[statement.Name]bool{}, called: map[string]bool{}}
}

// add takes in the tables that the names stand for, and visits those that are new to the set.
func (s *set) add(names []statement.Name, database string, visit func(*node)) {
	include := func(table segment.Table) {
		if !s.tables[table] {
			if s.tables[table] = true; s.graph.nodes[table] != nil {
				visit(s.graph.nodes[table])
			}
		}
	}
	for _, name := range names {
		name.Database = cmp.Or(name.Database, database)
		table, exact := Exact(name, database)
		found := exact && s.graph.nodes[table] != nil
		switch {
		case exact:
			include(table)
		case s.scanned[name]:
			continue
		case len(s.scanned) >= maxScans:
			s.all = true
		default:
			s.scanned[name] = true
			matches := Matcher(name, database)
			for table := range s.graph.nodes {
				if matches(table) {
					include(table)
					found = true
				}
			}
		}
		if !found && !name.Optional {
			s.all, s.missing = s.all || name.Called || !s.graph.showsAll, true
		}
	}
}

// read takes in all that a statement or a definition reads, directly or not.
func (s *set) read(e *statement.Effects, database string) {
	s.all = s.all || e.UnknownSources
	var visit func(*node)
	visit = func(n *node) {
		// A materialized view has run its query already.
		if s.add(n.holders, "", visit); !n.isFedView() {
			s.read(&n.reads, "")
		}
	}
	for i, name := range e.Sources {
		if in := cmp.Or(name.Database, database); in == "system" || strings.EqualFold(in, "information_schema") {
			s.all = s.all || name.Pattern || showsRows.MatchString(name.Table) || e.Sizes && showsSizes.MatchString(name.Table)
		} else {
			s.add(e.Sources[i:i+1], database, visit)
		}
	}
	for name := range e.Calls {
		if function, ok := s.graph.functions[name]; ok && !s.called[name] {
			s.called[name] = true
			s.read(&function, database)
		}
	}
}

func (s *set) isEmpty() bool { return !s.all && len(s.tables) == 0 }

// meets reports whether the sets may share a table, and shares whether they are known to.
func (s *set) meets(other *set) bool {
	return (s.all || other.all) && !s.isEmpty() && !other.isEmpty() || s.shares(other)
}

func (s *set) shares(other *set) bool {
	for table := range s.tables {
		if other.tables[table] {
			return true
		}
	}
	return false
}
