package careful

import (
	"strings"
	"unicode"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
)

// columns finds a table's cells by the names that people give them.
type columns struct {
	schema *format.Schema
	cells  []format.Cell
	exact  map[string]int
	loose  map[string]int // by looseName
}

// What columns.find returns in place of a cell number.
const (
	noCell = -1 - iota
	severalCells
	computedColumn
)

func newColumns(s *format.Schema) columns {
	c := columns{schema: s, cells: s.Cells(), exact: map[string]int{}, loose: map[string]int{}}
	for _, column := range s.Columns {
		if !column.Insertable() {
			c.exact[column.Name] = computedColumn
		}
	}
	for i, cell := range c.cells {
		c.exact[cell.Name] = i
		name := looseName(cell.Name)
		if _, taken := c.loose[name]; taken {
			c.loose[name] = severalCells
		} else {
			c.loose[name] = i
		}
	}
	return c
}

// longestLooseName bounds the copies that looseName makes of input.
const longestLooseName = 4096

// looseName drops case and padding, and takes spaces and hyphens for underscores.
func looseName(name string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(name), func(c rune) bool {
		return unicode.IsSpace(c) || c == '-' || c == '\ufeff'
	}), "_")
}

func (c *columns) find(name []byte) int {
	if cell, ok := c.exact[string(name)]; ok {
		return cell
	}
	if len(name) > longestLooseName {
		return noCell
	}
	if cell, ok := c.loose[looseName(string(name))]; ok {
		return cell
	}
	return noCell
}

// noCellFor says why a value cannot be stored under a name for which find had no cell. It returns
// "" if the value is to be skipped.
func (r *Reader) noCellFor(found int) string {
	r.unknown = r.unknown || found == noCell
	switch {
	case found == severalCells:
		return "the name matches several columns; spell it as the table does"
	case r.options.SkipUnknown:
		return ""
	case found == computedColumn:
		return "the server computes this column; leave it out or set skip_unknown=1"
	}
	return "unknown field: the table has no such column; leave it out or set skip_unknown=1"
}

// list names the first columns, for a message.
func (c *columns) list() string {
	var names []string
	for _, cell := range c.cells {
		if len(names) == 12 {
			return strings.Join(names, ", ") + ", …"
		}
		names = append(names, cell.Name)
	}
	return strings.Join(names, ", ")
}
