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
	// Sinks are the table and then every table that its views write to.
	Sinks  []Sink  `json:"sinks"`
	Server *Server `json:"server"`
}

// Table is the facts and what follows from them.
type Table struct {
	Facts
	Schema *format.Schema
	// Verbatim is the layout of the table's verbatim batches.
	Verbatim *segment.Layout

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
	t := &Table{Facts: facts, Schema: schema, Verbatim: &segment.Layout{Columns: facts.Columns, Verbatim: true}}
	t.judge()
	return t, nil
}

func (c *Catalog) readFacts(ctx context.Context, endpoint *clickhouse.Endpoint, name segment.Table) (facts Facts, err error) {
	facts.Name = name
	facts.Columns, err = clickhouse.Select[chtype.Column](ctx, endpoint, "DESCRIBE TABLE "+clickhouse.QuoteTable(name.Database, name.Name))
	if err != nil {
		return facts, err
	}
	if facts.Server, err = c.readServer(ctx, endpoint); err != nil {
		return facts, err
	}
	facts.Sinks, err = readSinks(ctx, endpoint, name, facts.Server)
	return facts, err
}
