package insert

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

const (
	// typedFormat starts with the names and types, so the server refuses rows of a table that has changed.
	typedFormat = "RowBinaryWithNamesAndTypesAndDefaults"
	// untypedFormat is the same rows without that header. Under changed types it would store garbage.
	untypedFormat = "RowBinaryWithDefaults"
)

// storedRows are rows with a default marker per cell, and the table's columns when they were accepted.
type storedRows struct {
	columns      []chtype.Column
	data, frames func(io.Writer) error
}

// buildRows writes the statement for stored rows.
//
// Rows of an unchanged table go straight in under a typed header. All others go through input(),
// which reads them by the old structure whatever the table is by then, and casts as an ALTER does.
func (r *Request) buildRows(rows storedRows, rename map[string]string) (err error) {
	layout := chtype.Layout(rows.columns)
	change := compare(layout, rows.columns, r.table.Columns, rename)
	r.Altered, r.frames = change.matters, rows.frames
	typed := r.table.Server.Reads(typedFormat) && r.options.Avoid&TypedFormat == 0

	var flagged []int
	source := ""
	if r.Altered || !typed && r.options.Avoid&InputFunction == 0 {
		r.Uses |= InputFunction
		var cells []cellUse
		if slices.Contains(change.targets, "") || slices.ContainsFunc(layout, HasExpression) {
			if cells, err = survey(layout, rows.data); err != nil {
				return err
			}
		}
		if r.Dropped, r.Unsendable = change.vanished(layout, cells, rename); r.Unsendable != nil {
			return nil
		}
		for i, column := range layout {
			if HasExpression(column) && cells[i].marked {
				flagged = append(flagged, i)
			}
		}
		if len(flagged) > 0 {
			r.frames = compressed(withFlags(layout, flagged, rows.data))
			r.flags = fmt.Sprintf("%s%08x", flagsMark, crc32.ChecksumIEEE(fmt.Append(nil, flagged)))
		}
		source, layout = fromInput(layout, rows.columns, change.targets, flagged)
	}

	formatName := untypedFormat
	if typed {
		r.Uses |= TypedFormat
		formatName, r.header = typedFormat, typedHeader(layout)
	}
	r.statement = statement(r.table, change.targets, source, formatName)
	return nil
}

// statement writes an INSERT into those of the columns that are not "".
func statement(table *catalog.Table, columns []string, source, formatName string) string {
	list := ""
	if columns = slices.DeleteFunc(slices.Clone(columns), func(name string) bool { return name == "" }); len(columns) > 0 {
		list = " (" + clickhouse.QuoteNames(columns) + ")"
	}
	return fmt.Sprintf("INSERT INTO %s%s%s FORMAT %s", clickhouse.QuoteTable(table.Name.Database, table.Name.Name), list, source, formatName)
}

// HasExpression reports whether the server computes a value for a cell that is left out.
func HasExpression(column chtype.Column) bool { return column.Expression != "" }

func typedHeader(layout []chtype.Column) []byte {
	header := binary.AppendUvarint(nil, uint64(len(layout)))
	add := func(text string) { header = append(binary.AppendUvarint(header, uint64(len(text))), text...) }
	for _, column := range layout {
		add(column.Name)
	}
	for _, column := range layout {
		add(column.Type)
	}
	return header
}

// fromInput returns the SELECT that reads stored rows, and the columns that it expects.
//
// input() gives a marked cell its type's zero and ignores DEFAULT expressions. So each column
// that needs its expression has a flag at the row's end, and the SELECT computes the old one.
func fromInput(layout, columns []chtype.Column, targets []string, flagged []int) (string, []chtype.Column) {
	read := slices.Clone(layout)
	var computed, inner, outer, structure []string
	evaluate := func(c chtype.Column) string {
		return fmt.Sprintf("CAST(%s, %s)", c.Expression, clickhouse.QuoteString(c.Type))
	}
	for i, column := range layout {
		name := clickhouse.QuoteName(column.Name)
		if targets[i] != "" {
			outer = append(outer, name)
		}
		if !slices.Contains(flagged, i) {
			inner = append(inner, name)
			continue
		}
		value, flag := fmt.Sprintf("chproxy_wal_value_%d", i), fmt.Sprintf("chproxy_wal_omitted_%d", i)
		read[i].Name = value
		read = append(read, chtype.Column{Name: flag, Type: "UInt8"})
		inner = append(inner, fmt.Sprintf("if(%s, %s, %s) AS %s", flag, evaluate(column), value, name))
	}
	for _, column := range columns {
		if !column.Insertable() && len(flagged) > 0 {
			computed = append(computed, evaluate(column)+" AS "+clickhouse.QuoteName(column.Name))
		}
	}
	for _, column := range read {
		structure = append(structure, clickhouse.QuoteName(column.Name)+" "+column.Type)
	}
	from := "input(" + clickhouse.QuoteString(strings.Join(structure, ", ")) + ")"
	if len(flagged) > 0 {
		with := ""
		if len(computed) > 0 {
			with = "WITH " + strings.Join(computed, ", ") + " "
		}
		from = fmt.Sprintf("(%sSELECT %s FROM %s)", with, strings.Join(inner, ", "), from)
	}
	return fmt.Sprintf(" SELECT %s FROM %s", strings.Join(outer, ", "), from), read
}
