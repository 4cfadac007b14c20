package insert

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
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
// It also keeps an insert synchronous, and computes defaults, whatever the account's profile locks.
func (r *Request) buildRows(rows storedRows, rename map[string]string) (err error) {
	server, layout := r.table.Server, chtype.Layout(rows.columns)
	change := compare(layout, rows.columns, r.table.Columns, rename)
	r.Altered, r.insert.Frames, r.insert.Columns = change.matters, rows.frames, change.columns()

	jsonAsText := r.needsJSONAsText(layout)
	locked := r.forbidsAny(pinnedForRows)
	typed := server.Reads(typedFormat) && r.options.Avoid&TypedFormat == 0 && !locked
	mayUseInput := r.options.Avoid&InputFunction == 0
	viaInput := r.Altered || jsonAsText || locked || mayUseInput && (!typed || r.isAsync())

	var cells []cellUse
	surveyCells := func() {
		if cells == nil && err == nil {
			cells, err = survey(layout, rows.data)
		}
	}
	if len(r.table.VolatileKey) > 0 {
		surveyCells()
	}
	filter := r.chooseShards(r.spread(layout, cells), mayUseInput && !r.Altered && !jsonAsText)
	if viaInput = viaInput || filter != ""; viaInput && (r.Altered || slices.ContainsFunc(layout, HasExpression)) {
		surveyCells()
	}
	if err != nil {
		return err
	}
	if r.Altered {
		r.followChange(change, layout, cells, rename)
	}

	if viaInput {
		r.Uses |= InputFunction
		if r.insert.Select, layout = r.throughInput(rows, cells, change.targets); filter != "" {
			r.insert.Select += " WHERE " + filter
		}
	}
	if r.insert.Format = untypedFormat; typed {
		r.Uses |= TypedFormat
		r.insert.Format, r.insert.Header = typedFormat, typedHeader(layout)
	}
	return nil
}

// throughInput returns the SELECT that reads stored rows, and the columns that it expects, and sets
// the frames to match. cells may be nil if no column has an expression.
func (r *Request) throughInput(rows storedRows, cells []cellUse, targets []string) (string, []chtype.Column) {
	layout := chtype.Layout(rows.columns)
	var flagged []int
	for i, column := range layout {
		if HasExpression(column) && cells[i].marked {
			flagged = append(flagged, i)
		}
	}
	if r.insert.Frames = rows.frames; len(flagged) > 0 {
		r.insert.Frames = compressed(withFlags(layout, flagged, rows.data))
		r.flags = fmt.Sprintf("%08x", crc32.ChecksumIEEE(fmt.Append(nil, flagged)))
	}
	return fromInput(layout, rows.columns, targets, flagged, r.needsJSONAsText(layout))
}

func (r *Request) needsJSONAsText(layout []chtype.Column) bool {
	_, readsJSON := r.table.Server.Steering[jsonAsString]
	return (!readsJSON || r.table.Server.Forbids(jsonAsString, "1")) && slices.ContainsFunc(layout, hasJSON)
}

// jsonType matches a quoted text, or the type JSON with its parameters, which may nest a few levels.
var jsonType = regexp.MustCompile(`'(?:[^'\\]|\\.)*'|\bJSON(?:\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))?(?:$|[,)])`)

// withoutJSON returns the type that a stored value has for a server that reads no JSON from RowBinary.
func withoutJSON(name string) string {
	return jsonType.ReplaceAllStringFunc(name, func(match string) string {
		if match[0] == '\'' {
			return match
		}
		if last := match[len(match)-1:]; last == "," || strings.Count(match, ")") > strings.Count(match, "(") {
			return "String" + last
		}
		return "String"
	})
}

func hasJSON(column chtype.Column) bool { return withoutJSON(column.Type) != column.Type }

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
func fromInput(layout, columns []chtype.Column, targets []string, flagged []int, jsonAsText bool) (string, []chtype.Column) {
	read := slices.Clone(layout)
	var computed, inner, outer, structure []string
	evaluate := func(c chtype.Column) string {
		return fmt.Sprintf("CAST(%s, %s)", c.Expression, clickhouse.QuoteString(c.Type))
	}
	for i, column := range layout {
		name := clickhouse.QuoteName(column.Name)
		if jsonAsText {
			read[i].Type = withoutJSON(column.Type)
		}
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
		if read[i].Type != column.Type {
			value = fmt.Sprintf("CAST(%s, %s)", value, clickhouse.QuoteString(column.Type))
		}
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
	return fmt.Sprintf("SELECT %s FROM %s", strings.Join(outer, ", "), from), read
}
