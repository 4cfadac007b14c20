package insert

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	// typedFormat starts with the names and types, so the server refuses rows of a table that has changed.
	typedFormat = "RowBinaryWithNamesAndTypesAndDefaults"
	// untypedFormat is the same rows without that header. Under changed types it would store garbage.
	untypedFormat = "RowBinaryWithDefaults"
)

// storedRows are rows with a default marker per cell, and the table's columns when they were accepted.
type storedRows struct {
	columns []chtype.Column
	each    func(batchVisitor) error
	frames  func(io.Writer) error
}

// batchVisitor is given the time at which a batch was accepted, and a writer of its rows.
type batchVisitor func(accepted time.Time, write func(io.Writer) error) error

// rowsOf returns a piece's stored rows. Its frames also hold the verbatim batches, if there are any.
func rowsOf(piece segment.Piece, columns []chtype.Column) storedRows {
	return storedRows{columns: columns, frames: piece.WriteFrames, each: func(visit batchVisitor) error {
		return piece.Each(func(_ int, batch segment.Meta, data io.Reader) error {
			if batch.Statement != nil {
				return nil
			}
			return visit(batch.Accepted, func(dst io.Writer) error {
				_, err := io.Copy(dst, data)
				return err
			})
		})
	}}
}

func (s storedRows) data(dst io.Writer) error {
	return s.each(func(_ time.Time, write func(io.Writer) error) error { return write(dst) })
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
	// Without a typed header only a SELECT checks the types. If the profile cuts that short, finish holds the rows back.
	viaInput = viaInput || !typed && server.CutsSelects

	var cells []cellUse
	surveyCells := func() {
		if cells == nil && err == nil {
			cells, err = survey(layout, rows.data)
		}
	}
	// Only in input() can a DEFAULT that the server computes be given the time of its request.
	timed := mayUseInput && r.table.Schema.LeavesTimeToServer() && (r.callers[zoneSetting] == "" || !readsServerZone(rows.columns))
	if len(r.table.VolatileKey) > 0 || timed {
		surveyCells()
	}
	viaInput = viaInput || timed && asksForTime(layout, flaggedCells(layout, cells))
	filter := r.chooseShards(r.spread(layout, cells), mayUseInput && !r.Altered && !jsonAsText)
	if viaInput = viaInput || filter != ""; viaInput && (r.Altered || slices.ContainsFunc(layout, HasExpression)) {
		surveyCells()
	}
	if err != nil {
		return err
	}
	// input() ignores DEFAULT expressions, and looking for the rows that need one would cost what it saves.
	if (viaInput || !slices.ContainsFunc(layout, HasExpression)) && r.wantsPlainStrings(layout) {
		viaInput, r.Uses = true, r.Uses|PlainStrings
	}
	if r.Altered {
		r.followChange(change, layout, cells, rename)
	}

	if viaInput {
		r.Uses |= InputFunction
		r.insert.Select, layout = r.throughInput(rows, cells, change.targets)
		if r.insert.Select += " WHERE " + r.typeCheck(); filter != "" {
			r.insert.Select += " AND " + filter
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
	flagged := flaggedCells(layout, cells)
	if r.insert.Frames = rows.frames; len(flagged) > 0 {
		r.insert.Frames = compressed(withFlags(layout, flagged, rows))
		r.flags = fmt.Sprintf("%08x", crc32.ChecksumIEEE(fmt.Append(nil, flagged)))
	}
	read := slices.Clone(layout)
	jsonAsText := r.needsJSONAsText(layout)
	for i := range read {
		if r.Uses&PlainStrings != 0 {
			read[i].Type = withPlainStrings(read[i].Type)
		}
		if jsonAsText {
			read[i].Type = withoutJSON(read[i].Type)
		}
	}
	return fromInput(layout, read, rows.columns, targets, flagged)
}

// flaggedCells returns the columns whose expression some row needs.
func flaggedCells(layout []chtype.Column, cells []cellUse) (flagged []int) {
	for i, cell := range cells {
		if cell.marked && HasExpression(layout[i]) {
			flagged = append(flagged, i)
		}
	}
	return flagged
}

func asksForTime(layout []chtype.Column, flagged []int) bool {
	return slices.ContainsFunc(flagged, func(i int) bool { return statement.AsksOf(layout[i].Expression).Time })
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
		add(clickhouse.RestoreBytes(column.Type))
	}
	return header
}

// fromInput returns the SELECT that reads stored rows, and the columns that it expects. read is
// layout with the types by which the data is to be read.
//
// input() gives a marked cell its type's zero and ignores DEFAULT expressions. So each column
// that needs its expression has a flag at the row's end, and the SELECT computes the old one. If one
// of those asks for the time, that of the row's request comes last.
func fromInput(layout, read, columns []chtype.Column, targets []string, flagged []int) (string, []chtype.Column) {
	read = slices.Clone(read)
	var computed, inner, outer, structure []string
	const timeColumn = "chproxy_wal_time"
	evaluate := func(c chtype.Column) string {
		if c.Insertable() {
			c.Expression = statement.Request{TimeColumn: timeColumn}.PinExpression(c.Expression)
		}
		return fmt.Sprintf("CAST(%s, %s)", c.Expression, clickhouse.QuoteString(c.Type))
	}
	for i, column := range layout {
		name := clickhouse.QuoteName(column.Name)
		restored := func(value string) string {
			if read[i].Type == column.Type {
				return value
			}
			return fmt.Sprintf("CAST(%s, %s)", value, clickhouse.QuoteString(column.Type))
		}
		switch {
		case targets[i] == "":
		case hasJSON(column):
			outer = append(outer, name)
		default:
			// Left to the INSERT, some versions would turn a NULL into the default.
			outer = append(outer, restored(name))
		}
		if !slices.Contains(flagged, i) {
			inner = append(inner, name)
			continue
		}
		value, flag := fmt.Sprintf("chproxy_wal_value_%d", i), fmt.Sprintf("chproxy_wal_omitted_%d", i)
		read[i].Name = value
		read = append(read, chtype.Column{Name: flag, Type: "UInt8"})
		inner = append(inner, fmt.Sprintf("if(%s, %s, %s) AS %s", flag, evaluate(column), restored(value), name))
	}
	if asksForTime(layout, flagged) {
		read = append(read, chtype.Column{Name: timeColumn, Type: "DateTime64(9)"})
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
