package catalog

import (
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

const (
	maxNodes   = 16
	maxRetired = 4096
)

// history tells a column that was dropped from one that a lagging replica has yet to get. Both are
// absent from a description; but only a dropped one was there before, on the same node.
type history struct {
	// Nodes are what each node last showed, the latest first.
	Nodes []nodeColumns `json:"nodes"`
	// Retired are the columns that a node has lost, and that none has gained since.
	Retired []string `json:"retired,omitempty"`
}

type nodeColumns struct {
	Node    string   `json:"node"`
	Columns []string `json:"columns"`
}

// signature makes a column with another type count as another column.
func signature(c chtype.Column) string { return c.Name + "\x00" + c.Type }

// after returns the history once a node has shown its columns, and whether that told anything new.
func (h history) after(seen clickhouse.TableInfo) (next history, changed bool) {
	if len(seen.Columns) == 0 {
		return h, false
	}
	now := nodeColumns{Node: seen.Node}
	for _, column := range chtype.Layout(seen.Columns) {
		now.Columns = append(now.Columns, signature(column))
	}
	var before []string
	next.Nodes = []nodeColumns{now}
	for _, node := range h.Nodes {
		if node.Node == seen.Node {
			before = node.Columns
		} else if len(next.Nodes) < maxNodes {
			next.Nodes = append(next.Nodes, node)
		}
	}
	if slices.Equal(before, now.Columns) {
		return h, false
	}
	next.Retired = slices.DeleteFunc(slices.Clone(h.Retired), func(c string) bool { return slices.Contains(now.Columns, c) != slices.Contains(before, c) })
	for _, column := range before {
		if !slices.Contains(now.Columns, column) {
			next.Retired = append(next.Retired, column)
		}
	}
	next.Retired = next.Retired[max(0, len(next.Retired)-maxRetired):]
	return next, true
}

// WasRetired reports whether a server that was seen to have the column, under this type, has since
// dropped it or changed its type.
func (t *Table) WasRetired(column chtype.Column) bool {
	return slices.Contains(t.Retired, signature(column))
}
