package soak

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// shape is what sets a table apart.
type shape struct {
	name                      string
	window, partitioned, view bool
	// shrinks makes ALTERs drop columns in place of adding them. Both at once look like a rename,
	// for which innocent rows rightly go to quarantine.
	shrinks bool
}

// table is a table under test, and what its producers know of it.
//
// Its columns are the batch's number b, the row's number i, a text s that names both, a flag ok
// that a constraint guards, a number v whose type widens, a number d with a DEFAULT that depends
// on the row, and extras that come or go.
type table struct {
	shape
	db *chtest.Database

	mu      sync.Mutex
	extras  []string
	dropped []string
	width   int
}

var widths = []string{"UInt16", "UInt32", "UInt64", "Int128", "Int256"}

const (
	spareColumns = 6
	addedDefault = 7
)

func newTable(db *chtest.Database, s shape) *table {
	t := &table{shape: s, db: db}
	columns := "b UInt32, i UInt32, s String, ok UInt8, v " + widths[0] + ", d UInt64 DEFAULT b * 2 + i"
	for n := 0; s.shrinks && n < spareColumns; n++ {
		t.extras = append(t.extras, fmt.Sprint("spare", n))
		columns += ", " + t.extras[n] + " UInt32"
	}
	engine := "ENGINE = MergeTree ORDER BY (b, i)"
	if s.partitioned {
		engine += " PARTITION BY i % 3"
	}
	if s.window {
		engine += " " + chtest.Dedup
	}
	db.SQL(fmt.Sprintf("CREATE TABLE %s (%s, CONSTRAINT sound CHECK ok = 1) %s", s.name, columns, engine))
	if s.view {
		db.Create(t.target(), "b UInt32, i UInt32")
		db.SQL(fmt.Sprintf("CREATE MATERIALIZED VIEW %[1]s_view TO %[2]s AS SELECT b, i FROM %[1]s", s.name, t.target()))
	}
	return t
}

func (t *table) String() string { return t.db.Name + "." + t.name }

func (t *table) target() string { return t.name + "_target" }

func (t *table) currentExtras() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.extras)
}

func (t *table) hasDropped(columns []string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(columns, func(name string) bool { return slices.Contains(t.dropped, name) })
}

// alter changes the table behind the proxy's back, and returns what it did.
func (t *table) alter(widen bool) string {
	var change string
	extras := t.currentExtras()
	switch {
	case widen && t.width+1 < len(widths):
		t.width++
		change = "MODIFY COLUMN v " + widths[t.width]
	case !t.shrinks:
		extras = append(extras, fmt.Sprint("added", len(extras)))
		change = fmt.Sprintf("ADD COLUMN %s UInt32 DEFAULT %d AFTER s", extras[len(extras)-1], addedDefault)
	case len(extras) > 0:
		change = "DROP COLUMN " + extras[0]
		t.mu.Lock()
		t.dropped = append(t.dropped, extras[0])
		t.mu.Unlock()
		extras = extras[1:]
	default:
		return "nothing"
	}
	t.db.SQL("ALTER TABLE " + t.name + " " + change)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.extras = extras
	return change
}

func (t *table) dropConstraint() { t.db.SQL("ALTER TABLE " + t.name + " DROP CONSTRAINT sound") }

func isAdded(column string) bool { return strings.HasPrefix(column, "added") }
