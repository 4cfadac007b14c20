package catalog

import (
	"context"
	"maps"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Facts are what a server said about a table. They are stored as they are.
type Facts struct {
	Name    segment.Table   `json:"table"`
	Columns []chtype.Column `json:"columns"`
	// Sinks are the table and then every table that its views and shards write to.
	Sinks  []Sink  `json:"sinks"`
	Server *Server `json:"server"`
	// Retired is for WasRetired. It is stored with the table's history.
	Retired []string `json:"-"`
}

// Table is the facts and what follows from them.
type Table struct {
	Facts
	Schema *format.Schema
	// RowWidth is about the least memory that the server needs for a row, however little of it is stored.
	RowWidth int64

	Spread Spread
	// Sharding is set if the rows pass exactly one Distributed table.
	Sharding *Sharding
	// VolatileKey are the columns of the table's own sharding key that have a volatile default.
	// Spread holds only for rows that bring a value for each.
	VolatileKey []chtype.Column

	guarantee string
	risks     []report.Risk
}

func newTable(facts Facts) (*Table, error) {
	profile := map[string]string{format.InputFormats: strings.Join(facts.Server.Formats, ",")}
	maps.Copy(profile, facts.Server.Profile)
	schema, err := format.NewSchema(facts.Columns, facts.Server.Zone, profile)
	if err != nil {
		return nil, err
	}
	t := &Table{Facts: facts, Schema: schema}
	for _, column := range facts.Columns {
		parsed, _ := chtype.Parse(column.Type) // nil for a type that we do not know
		t.RowWidth += cellWidth(parsed)
	}
	t.judge()
	return t, nil
}

// cellWidth is the memory of an empty cell in one of the server's blocks.
func cellWidth(t *chtype.Type) (width int64) {
	const offset = 8
	switch {
	case t == nil:
		return offset
	case t.Width > 0:
		return int64(t.Width)
	case t.Kind == chtype.Nullable || t.Kind == chtype.Tuple:
		for _, elem := range t.Elems {
			width += cellWidth(elem)
		}
		return width + 1
	}
	return offset
}

// readFacts also returns what one node said of the table itself.
func (c *Catalog) readFacts(ctx context.Context, endpoint *clickhouse.Endpoint, name segment.Table) (facts Facts, source clickhouse.TableInfo, err error) {
	facts.Name = name
	if facts.Columns, err = endpoint.Server().Columns(ctx, name); err != nil {
		return facts, source, err
	}
	if facts.Server, err = c.readServer(ctx, endpoint); err != nil {
		return facts, source, err
	}
	walk, err := readSinks(ctx, endpoint.Server(), name, facts.Server.Windows)
	if err != nil {
		return facts, source, err
	}
	facts.Sinks = walk.sinks
	return facts, walk.source, nil
}
