package format

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
)

// Schema is a table's columns, resolved for encoding, with what the server assumes about input.
type Schema struct {
	// Columns are all of the table's columns, insertable or not.
	Columns []chtype.Column

	zoneName string // of times that name no zone
	zone     *zone
	cells    []Cell
	nested   [][]int // the cells of each Nested structure
	profile  map[string]string
	rules    objectRules

	usesQueryID, leavesTime bool
}

// Cell is one column of a stored row.
type Cell struct {
	chtype.Column
	Encoder *Encoder

	fromRequest  *requestValue // set if the column's DEFAULT is one
	asksIdentity bool          // its DEFAULT calls currentUser() or queryID()
}

// NewSchema resolves columns, given as DESCRIBE lists them. profile holds the server's value of
// each of ProfileSettings and of every setting that the account changes. A type or a zone that is
// unknown here is no error: it makes a plan unsure once a row needs it.
func NewSchema(columns []chtype.Column, serverZone string, profile map[string]string) (*Schema, error) {
	s := &Schema{Columns: columns, zoneName: serverZone, zone: loadZone(serverZone), profile: profile, rules: rulesOf(profile)}
	isColumn := func(name string) bool {
		return slices.ContainsFunc(columns, func(c chtype.Column) bool { return c.Name == name })
	}
	structures := map[string]int{}
	for i, column := range chtype.Layout(columns) {
		column.Type = chtype.OneLine(column.Type)
		t, err := chtype.Parse(column.Type)
		if err != nil {
			t = &chtype.Type{Name: column.Type}
		}
		cell := Cell{Column: column, Encoder: newEncoder(t, serverZone)}
		cell.fromRequest = newRequestValue(&cell, s.zone, isColumn)
		asks := statement.AsksOf(column.Expression)
		cell.asksIdentity = asks.User || asks.QueryID
		s.usesQueryID = s.usesQueryID || asks.QueryID
		s.leavesTime = s.leavesTime || asks.Time && !cell.isFilledFromClock()
		s.cells = append(s.cells, cell)

		// The server takes any arrays whose names share the part before the first dot for one Nested.
		if name, member, _ := strings.Cut(column.Name, "."); name != "" && member != "" && t.Kind == chtype.Array {
			if _, ok := structures[name]; !ok {
				structures[name] = len(s.nested)
				s.nested = append(s.nested, nil)
			}
			s.nested[structures[name]] = append(s.nested[structures[name]], i)
		}
	}
	if len(s.cells) == 0 {
		return nil, fmt.Errorf("none of the table's %d columns can be inserted into", len(columns))
	}
	return s, nil
}

// Cells returns the cells of a stored row, in order. The caller must not change them.
func (s *Schema) Cells() []Cell { return s.cells }

// LeavesTimeToServer reports whether a column's DEFAULT calls now() or its kin in a way that a stored
// row leaves for the server to compute.
func (s *Schema) LeavesTimeToServer() bool { return s.leavesTime }

func (c *Cell) isFilledFromClock() (ok bool) {
	if c.fromRequest != nil && c.fromRequest.clock != nil {
		_, ok = c.fromRequest.clock.append(nil, c.Encoder, time.Date(2025, 1, 15, 12, 0, 0, 0, time.UTC))
	}
	return ok
}

// UsesQueryID reports whether a column's DEFAULT asks for the query id, so that a Request should have one.
func (s *Schema) UsesQueryID() bool { return s.usesQueryID }

// slack is the room that a RowWriter keeps free, so that short values and the sizes of lists can be
// appended without asking for it.
func (s *Schema) slack() int { return 48*len(s.cells) + 16*chtype.MaxDepth }

// under returns s as a request with these options sees it: in its own time zone, and with the
// cells that an unimplemented setting bears on left to the server.
func (s *Schema) under(o *options) (_ *Schema, err error) {
	if o.sessionZone != "" {
		if s, err = NewSchema(s.Columns, o.sessionZone, s.profile); err != nil {
			return nil, err
		}
	}
	if len(o.distrusted) == 0 {
		return s, nil
	}
	own := *s
	own.cells = slices.Clone(s.cells)
	for i, cell := range s.cells {
		for _, d := range o.distrusted {
			if cell.Encoder.kinds&d.kinds == 0 {
				continue
			}
			own.cells[i].Encoder = &Encoder{Type: chtype.Type{Name: cell.Type}, setting: d.setting}
			if cell.Encoder.blanks != 0 { // even a row that omits it needs its encoder
				return nil, own.cells[i].Encoder.unsure()
			}
		}
	}
	return &own, nil
}

// computesAtDelivery reports whether the server evaluates or parses anything of a stored row.
func (s *Schema) computesAtDelivery() bool {
	return slices.ContainsFunc(s.Columns, func(c chtype.Column) bool { return c.DefaultKind == chtype.Materialized }) ||
		slices.ContainsFunc(s.cells, func(c Cell) bool {
			return c.Expression != "" && !c.isFilledWithAnInstant() || strings.Contains(c.Type, "JSON")
		})
}

func (c *Cell) isFilledWithAnInstant() bool {
	return c.fromRequest != nil && c.fromRequest.clock != nil && c.fromRequest.clock.plain && c.fromRequest.clock.suits(c.Encoder)
}
