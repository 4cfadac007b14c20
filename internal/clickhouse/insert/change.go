package insert

import (
	"fmt"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// change is how a table differs from what it was when rows were accepted.
type change struct {
	// targets has, for each stored column, the column that it goes to now, or "".
	targets []string
	// appeared are the columns that no stored one goes to.
	appeared []string
	// matters is false if columns were only added or moved.
	matters bool
}

// compare takes the columns that the data has values for, and all of the table's, then and now.
func compare(layout, old, current []chtype.Column, rename map[string]string) change {
	now := map[string]chtype.Column{}
	for _, column := range chtype.Layout(current) {
		now[column.Name] = column
	}
	var c change
	for _, column := range layout {
		name, renamed := rename[column.Name]
		if !renamed {
			name = column.Name
		}
		c.targets = append(c.targets, now[name].Name)
		c.matters = c.matters || now[name] != column
		delete(now, name)
	}
	for _, column := range old {
		delete(now, column.Name)
	}
	for _, column := range current {
		if _, unclaimed := now[column.Name]; unclaimed {
			c.appeared = append(c.appeared, column.Name)
		}
	}
	return c
}

// vanished returns the columns whose values have nowhere to go. If leaving them out might be
// wrong, it returns a refusal.
func (c change) vanished(layout []chtype.Column, cells []cellUse, rename map[string]string) (dropped []string, refusal *clickhouse.Exception) {
	var unexplained []string
	for i, column := range layout {
		target, mapped := rename[column.Name]
		switch {
		case c.targets[i] != "":
		case target != "":
			return nil, clickhouse.NewException(proto.ErrNoSuchColumnInTable,
				fmt.Sprintf("the replay maps column %q to %q, which the table lacks or another column goes to", column.Name, target))
		case cells[i].valued || HasExpression(column):
			dropped = append(dropped, column.Name)
			if !mapped {
				unexplained = append(unexplained, column.Name)
			}
		}
	}
	if len(unexplained) > 0 && len(c.appeared) > 0 {
		return nil, clickhouse.NewException(proto.ErrNoSuchColumnInTable, fmt.Sprintf(
			"since these rows were accepted, the columns %q have gone and %q have appeared, which may be a rename; "+
				"replay them with rename old:new, or old: to leave a column out", unexplained, c.appeared))
	}
	if !slices.ContainsFunc(c.targets, func(name string) bool { return name != "" }) {
		return nil, clickhouse.NewException(proto.ErrNoSuchColumnInTable, "the table has none of the columns that these rows were accepted for")
	}
	return dropped, nil
}
