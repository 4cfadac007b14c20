package insert

import (
	"errors"
	"io"
	"regexp"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

var (
	// positional formats have no names in their data, so an added column would shift their values.
	positional = regexp.MustCompile(`(?i)^(Values|Regexp|Template.*|CSV|(TSV|TabSeparated)(Raw)?|Raw|CustomSeparated|JSONCompact(Strings|Columns)?(EachRow)?|MsgPack|RowBinary(WithDefaults)?)$`)
	// untyped formats would be read as garbage under other types.
	untyped = regexp.MustCompile(`(?i)^RowBinary(WithNames|WithDefaults)?$`)
)

// buildVerbatim has the server parse the piece's first batch under its caller's own statement. It
// sees to it that an ALTER since the table had the old columns neither shifts, reinterprets nor
// silently drops its values.
func (r *Request) buildVerbatim(old []chtype.Column) error {
	var first segment.Meta
	err := r.Piece.Each(func(number int, batch segment.Meta, _ io.Reader) error {
		first, r.Piece.To = batch, number+1
		return errEndOfRun
	})
	if !errors.Is(err, errEndOfRun) {
		return err
	}
	s := first.Statement
	r.Verbatim, r.callers = true, s.Settings
	r.insert.Columns, r.insert.Format, r.insert.Frames = s.Columns, clickhouse.QuoteName(s.Format), r.Piece.WriteFrames
	var search volatileSearch
	if isValues(s) {
		values := func(dst io.Writer) error {
			return r.Piece.Each(func(_ int, _ segment.Meta, data io.Reader) error {
				_, _, err := requestOf(s, first.Accepted).PinValues(dst, data)
				return err
			})
		}
		r.insert.Frames = compressed(values)
		if slices.ContainsFunc(r.table.Sinks, func(sink catalog.Sink) bool { return sink.Sharding != nil }) {
			if err := values(&search); err != nil {
				return err
			}
		}
	}
	r.chooseShards(r.spreadOfVerbatim(search.found), false)

	layout, ok := columnsOf(s, old)
	// A caller who has just arrived races with the ALTER, as it would without us.
	if !ok || r.options.JustArrived || slices.Equal(old, r.table.Columns) {
		return nil
	}

	change := compare(layout, old, r.table.Columns, r.options.Rename)
	r.followChange(change, layout, allValued(layout), r.options.Rename)
	sameNames := slices.EqualFunc(layout, change.targets, func(c chtype.Column, target string) bool { return c.Name == target })
	switch {
	case r.Obstacle >= ColumnMissing:
	case change.matters && !slices.ContainsFunc(layout, HasExpression):
		// With no DEFAULT to lose, input() reads the data just as the old table would have.
		r.Altered, r.Uses, r.insert.Columns = true, InputFunction, change.columns()
		r.insert.Select, _ = fromInput(layout, layout, old, change.targets, nil)
		r.insert.Select += " WHERE " + r.typeCheck()
	case !sameNames || change.matters && untyped.MatchString(s.Format):
		r.obstruct(Unsendable, proto.ErrIncorrectData,
			"the table's columns have changed in a way that this verbatim batch cannot follow; export it and insert it by hand")
	case positional.MatchString(s.Format) || s.Settings["input_format_with_names_use_header"] != "":
		r.insert.Columns = change.columns()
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
