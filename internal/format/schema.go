package format

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// Schema is a table's columns, resolved for encoding, with what the server assumes about input.
type Schema struct {
	// Columns are all of the table's columns, insertable or not.
	Columns []chtype.Column

	zone    *zone // the server's
	cells   []Cell
	nested  [][]int // the cells of each Nested structure
	profile map[string]string
}

// Cell is one column of a stored row.
type Cell struct {
	chtype.Column
	Encoder *Encoder

	clock *clock // set if the column defaults to the current time
}

// DESCRIBE spreads a named tuple over lines; a header of types must name it on one.
var (
	indentation = regexp.MustCompile(`\n +`)
	oneLine     = strings.NewReplacer("(\n", "(", "\n", " ")
)

// NewSchema resolves columns, given as DESCRIBE lists them. profile holds the server's value of
// each of ProfileSettings and of every setting that the account changes. A type or a zone that is
// unknown here is no error: it makes a plan unsure once a row needs it.
func NewSchema(columns []chtype.Column, serverZone string, profile map[string]string) (*Schema, error) {
	s := &Schema{Columns: columns, zone: loadZone(serverZone), profile: profile}
	structures := map[string]int{}
	for i, column := range chtype.Layout(columns) {
		column.Type = oneLine.Replace(indentation.ReplaceAllString(column.Type, "\n"))
		t, err := chtype.Parse(column.Type)
		if err != nil {
			t = &chtype.Type{Name: column.Type}
		}
		encoder := newEncoder(t, serverZone)
		s.cells = append(s.cells, Cell{Column: column, Encoder: encoder, clock: newClock(column, encoder, serverZone)})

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
