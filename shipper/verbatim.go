package shipper

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const moment = 250 * time.Millisecond

var (
	// positional formats have no names in their data, so an added column would shift their values.
	positional = regexp.MustCompile(`(?i)^(Values|Regexp|Template.*|CSV|(TSV|TabSeparated)(Raw)?|Raw|CustomSeparated|JSONCompact(Strings|Columns)?(EachRow)?|MsgPack|RowBinary(WithDefaults)?)$`)
	// untyped formats would be read as garbage under other types.
	untyped = regexp.MustCompile(`(?i)^RowBinary(WithNames|WithDefaults)?$`)
)

// asItCame has the server parse a batch under its caller's own statement.
func asItCame(l *load, table *catalog.Table, s *segment.Statement) {
	l.verbatim, l.settings, l.frames = true, s.Settings, l.piece.WriteFrames
	l.statement = statement(table, s.Columns, "", clickhouse.QuoteName(s.Format))
}

// prepareVerbatim takes one batch that we left for the server to parse, and sees to it that an
// ALTER since its ack neither shifts, reinterprets nor silently drops its values.
func prepareVerbatim(l *load, table *catalog.Table, cargo *wal.Cargo) error {
	var s *segment.Statement
	err := l.piece.Each(func(number int, batch segment.Meta, _ io.Reader) error {
		s, l.piece.To = batch.Statement, number+1
		return errEndOfRun
	})
	if !errors.Is(err, errEndOfRun) {
		return err
	}
	asItCame(l, table, s)
	old := cargo.Header.Layout.Columns
	layout, ok := columnsOf(s, old)
	// A caller who has only just come races with the ALTER, as it would without us.
	if !ok || cargo.Awaited(l.piece.From) && cargo.Age() < moment || slices.Equal(old, table.Columns) {
		return nil
	}

	change, formatName := compare(layout, old, table.Columns, cargo.Rename), clickhouse.QuoteName(s.Format)
	cells := slices.Repeat([]cellUse{{valued: true}}, len(layout))
	l.dropped, l.unfit = change.vanished(layout, cells, cargo.Rename)
	sameNames := slices.EqualFunc(layout, change.targets, func(c chtype.Column, target string) bool { return c.Name == target })
	switch {
	case l.unfit != nil:
	case change.matters && !slices.ContainsFunc(layout, hasExpression):
		// With no DEFAULT to lose, input() reads the data just as the old table would have.
		source, _ := fromInput(layout, old, change.targets, nil)
		l.altered, l.viaInput = true, true
		l.statement = statement(table, change.targets, source, formatName)
	case !sameNames || change.matters && untyped.MatchString(s.Format):
		l.unfit = unfit(proto.ErrIncorrectData, "INCORRECT_DATA",
			"the table's columns have changed in a way that this verbatim batch cannot follow; export it and insert it by hand")
	case positional.MatchString(s.Format) || s.Settings["input_format_with_names_use_header"] != "":
		l.statement = statement(table, change.targets, "", formatName)
	}
	return nil
}

// columnsOf returns the columns that a statement's data stands for, or false if it names one that
// the table did not have.
func columnsOf(s *segment.Statement, table []chtype.Column) ([]chtype.Column, bool) {
	insertable := chtype.Layout(table)
	if len(s.Columns) == 0 {
		return slices.DeleteFunc(insertable, func(c chtype.Column) bool { return c.DefaultKind == chtype.Ephemeral }), true
	}
	var listed []chtype.Column
	for _, name := range s.Columns {
		at := slices.IndexFunc(insertable, func(c chtype.Column) bool { return c.Name == name })
		if at < 0 {
			return nil, false
		}
		listed = append(listed, insertable[at])
	}
	return listed, true
}
