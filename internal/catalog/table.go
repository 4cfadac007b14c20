package catalog

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/report"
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

var (
	positional = regexp.MustCompile(`(?i)^(Values|CSV|TSV|TabSeparated|TSVRaw|TabSeparatedRaw|Raw|CustomSeparated|JSONCompact(Strings)?EachRow|MsgPack|RowBinary(WithDefaults)?)$`)
	untyped    = regexp.MustCompile(`(?i)^RowBinary(WithNames|WithDefaults)?$`)
)

// Pin writes into a verbatim batch's statement what its data takes for granted about the table,
// so that an ALTER before delivery cannot shift or reinterpret its values.
func (t *Table) Pin(s *segment.Statement) {
	if len(s.Columns) == 0 && (positional.MatchString(s.Format) || untyped.MatchString(s.Format)) {
		for _, column := range chtype.Layout(t.Columns) {
			if column.DefaultKind != chtype.Ephemeral {
				s.Columns = append(s.Columns, column.Name)
			}
		}
	}
	if untyped.MatchString(s.Format) {
		s.Types = t.Types(s.Columns)
	}
}

// Types returns the type of each named column, or "" for one that the table lacks.
func (t *Table) Types(names []string) []string {
	types := make([]string, len(names))
	for i, name := range names {
		if at := slices.IndexFunc(t.Columns, func(c chtype.Column) bool { return c.Name == name }); at >= 0 {
			types[i] = t.Columns[at].Type
		}
	}
	return types
}
