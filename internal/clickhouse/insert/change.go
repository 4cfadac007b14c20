package insert

import (
	"fmt"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// change is how a table differs from what it was when rows were accepted.
type change struct {
	// targets has, for each stored column, the column that it goes to now, or "".
	targets []string
	// unchanged says of each stored column whether its target has its type.
	unchanged []bool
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
		c.unchanged = append(c.unchanged, now[name].Type == column.Type)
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

// followChange sets Dropped, and an obstacle where leaving a column out or casting it might be wrong.
func (r *Request) followChange(c change, layout []chtype.Column, cells []cellUse, rename map[string]string) {
	var unexplained []string
	for i, column := range layout {
		target, mapped := rename[column.Name]
		matters := cells[i].valued || HasExpression(column)
		if matters && !mapped && !c.unchanged[i] && !r.table.WasRetired(column) {
			r.obstruct(ColumnMissing, proto.ErrNoSuchColumnInTable, fmt.Sprintf(
				"these rows were accepted for a column %q of type %s, which the server lacks and was not seen to lose, so it may be a replica that lags; "+
					"if the change is meant, replay them from quarantine with rename %[1]s: to leave it out, or %[1]s:%[1]s to cast it", column.Name, column.Type))
			return
		}
		switch {
		case c.targets[i] != "":
		case target != "":
			r.obstruct(Unsendable, proto.ErrNoSuchColumnInTable,
				fmt.Sprintf("the replay maps column %q to %q, which the table lacks or another column goes to", column.Name, target))
		case matters:
			r.Dropped = append(r.Dropped, column.Name)
			if !mapped {
				unexplained = append(unexplained, column.Name)
			}
		}
	}
	if len(unexplained) > 0 && len(c.appeared) > 0 {
		r.obstruct(Unsendable, proto.ErrNoSuchColumnInTable, fmt.Sprintf(
			"since these rows were accepted, the columns %q have gone and %q have appeared, which may be a rename; "+
				"replay them with rename old:new, or old: to leave a column out", unexplained, c.appeared))
	}
	if len(c.columns()) == 0 {
		r.obstruct(Unsendable, proto.ErrNoSuchColumnInTable, "the table has none of the columns that these rows were accepted for")
	}
}

// columns returns the targets that exist.
func (c change) columns() []string {
	return slices.DeleteFunc(slices.Clone(c.targets), func(name string) bool { return name == "" })
}
