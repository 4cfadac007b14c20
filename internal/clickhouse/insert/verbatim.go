package insert

import (
	"errors"
	"io"
	"regexp"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

var (
	// positional formats have no names in their data, so an added column would shift their values.
	positional = regexp.MustCompile(`(?i)^(Values|Regexp|Template.*|CSV|(TSV|TabSeparated)(Raw)?|Raw|CustomSeparated|JSONCompact(Strings|Columns)?(EachRow)?|MsgPack|RowBinary(WithDefaults)?)$`)
	// untyped formats would be read as garbage under other types.
	untyped = regexp.MustCompile(`(?i)^RowBinary(WithNames|WithDefaults)?$`)
)

// asItCame has the server parse a batch under its caller's own statement.
func (r *Request) asItCame(s *segment.Statement) {
	r.Verbatim, r.callers = true, s.Settings
	r.insert.Columns, r.insert.Format, r.insert.Frames = s.Columns, clickhouse.QuoteName(s.Format), r.Piece.WriteFrames
	r.chooseShards(r.spread(nil, nil), false)
}

// buildVerbatim takes one batch that we left for the server to parse, and sees to it that an
// ALTER since its ack neither shifts, reinterprets nor silently drops its values.
func (r *Request) buildVerbatim() error {
	var s *segment.Statement
	err := r.Piece.Each(func(number int, batch segment.Meta, _ io.Reader) error {
		s, r.Piece.To = batch.Statement, number+1
		return errEndOfRun
	})
	if !errors.Is(err, errEndOfRun) {
		return err
	}
	r.asItCame(s)
	old := r.Piece.Header.Layout.Columns
	layout, ok := columnsOf(s, old)
	// A caller who has just arrived races with the ALTER, as it would without us.
	if !ok || r.options.JustArrived || slices.Equal(old, r.table.Columns) {
		return nil
	}

	change := compare(layout, old, r.table.Columns, r.options.Rename)
	r.followChange(change, layout, slices.Repeat([]cellUse{{valued: true}}, len(layout)), r.options.Rename)
	sameNames := slices.EqualFunc(layout, change.targets, func(c chtype.Column, target string) bool { return c.Name == target })
	switch {
	case r.Obstacle >= ColumnMissing:
	case change.matters && !slices.ContainsFunc(layout, HasExpression):
		// With no DEFAULT to lose, input() reads the data just as the old table would have.
		r.insert.Select, _ = fromInput(layout, old, change.targets, nil, false)
		r.Altered, r.Uses, r.insert.Columns = true, InputFunction, change.columns()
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
