package insert

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// A small verbatim batch is given to the server as a string, to be parsed by a format() of its own.
// Many of those can share one statement, and no request's bytes can change how another's are read.
// Each call costs the server a millisecond or two, so Values of one shape that follow each other share one.
const (
	// MaxBodyBytes is the size up to which a verbatim batch can share an INSERT.
	MaxBodyBytes = 64 << 10
	// maxPinnedBytes is the size up to which it goes through format() for the sake of its defaults,
	// which only there can be given the request's values.
	maxPinnedBytes = 2 << 20
	// maxBodies and maxStatementBytes keep a statement within the server's default limits.
	maxBodies         = 500
	maxStatementBytes = 200 << 10

	parameterPrefix = "param_"
)

// Body is a verbatim batch as format() takes it.
type Body struct {
	format, structure string
	data              []byte
	// columns is the select list that gives a stored row's columns.
	columns string
	// settings are the caller's, with the parameters that are not written into the data.
	settings map[string]string
	// volatile means that the data may give other values each time it is read.
	volatile bool
	// shape and rows are from statement.ValuesShape.
	shape string
	rows  int
}

// joins reports whether the next body can be appended to this one's data.
func (b *Body) joins(next *Body) bool {
	return b.shape != "" && b.shape == next.shape && b.structure == next.structure && b.columns == next.columns && maps.Equal(b.settings, next.settings)
}

func requestOf(s *segment.Statement, accepted time.Time) statement.Request {
	request := statement.Request{Time: accepted, User: s.User, QueryID: s.QueryID, Parameters: map[string]string{}}
	for name, value := range s.Settings {
		if parameter, ok := strings.CutPrefix(name, parameterPrefix); ok {
			request.Parameters[parameter] = value
		}
	}
	return request
}

func isValues(s *segment.Statement) bool { return strings.EqualFold(s.Format, "Values") }

// NewBody returns nil for a batch that needs an INSERT of its own. columns are all of the table's
// when the batch was accepted.
func NewBody(server *catalog.Server, columns []chtype.Column, batch segment.Meta, data io.Reader) (*Body, error) {
	s := batch.Statement
	listed, ok := columnsOf(s, columns)
	mostData, mostText := MaxBodyBytes, maxStatementBytes
	if batch.Size > mostData && slices.ContainsFunc(columns, asksForRequest) {
		mostData, mostText = maxPinnedBytes, 3*maxPinnedBytes
	}
	if !ok || !server.ParsesBodies || batch.Size > mostData || s.Careful || isOn(s.Settings["insert_allow_materialized_columns"]) ||
		s.Settings[zoneSetting] != "" && readsServerZone(columns) {
		return nil, nil
	}
	request := requestOf(s, batch.Accepted)
	b := &Body{format: s.Format, settings: map[string]string{}, columns: "*"}
	maps.Copy(b.settings, s.Settings)
	maps.DeleteFunc(b.settings, func(name, _ string) bool { return strings.HasPrefix(name, parameterPrefix) })

	const defaultsSetting = "input_format_defaults_for_omitted_fields"
	useDefaults := b.settings[defaultsSetting]
	if useDefaults == "" {
		useDefaults = server.Steering[defaultsSetting].Value
	}
	if b.structure, ok = structureOf(listed, columns, request, isOn(useDefaults)); !ok {
		return nil, nil
	}
	if layout := chtype.Layout(columns); !slices.Equal(listed, layout) {
		b.columns = clickhouse.QuoteNames(namesOf(layout))
	}

	var text bytes.Buffer
	var left map[string]string
	var err error
	if isValues(s) {
		_, left, err = request.PinValues(&text, data)
	} else {
		_, err = text.ReadFrom(data)
	}
	for name, value := range left {
		b.settings[parameterPrefix+name] = value
	}
	if b.data = text.Bytes(); b.size()+len(b.structure) > mostText {
		return nil, err
	}
	b.volatile = isValues(s) && hasVolatileValue(b.data)
	// A default such as randConstant() would be shared by all the rows of a call.
	if isValues(s) && !b.volatile && !catalog.IsVolatile(b.structure) {
		types := make([]string, len(listed))
		for i, column := range listed {
			types[i] = column.Type
		}
		rows := bytes.TrimRight(b.data, "; \t\r\n")
		if b.shape, b.rows = statement.ValuesShape(rows, types); b.shape != "" {
			b.data = rows
		}
	}
	return b, err
}

func asksForRequest(c chtype.Column) bool {
	return c.Insertable() && statement.AsksOf(c.Expression) != statement.Asks{}
}

const zoneSetting = "session_timezone"

var zonelessTime = regexp.MustCompile(`DateTime(64\(\d\)|[,)]|$)`)

// readsServerZone reports whether a default that we may have to compute reads a time that names no
// zone. In the table such a column has the server's zone, but in format() and input() the session's.
func readsServerZone(columns []chtype.Column) bool {
	return slices.ContainsFunc(columns, func(c chtype.Column) bool {
		return zonelessTime.MatchString(c.Type) && isReadByDefault(c, columns, 3)
	})
}

// isReadByDefault looks through at most depth computed columns for a DEFAULT that reads c.
func isReadByDefault(c chtype.Column, columns []chtype.Column, depth int) bool {
	return depth > 0 && slices.ContainsFunc(columns, func(other chtype.Column) bool {
		return reads(other, c) && (other.Insertable() || isReadByDefault(other, columns, depth-1))
	})
}

func reads(reader, c chtype.Column) bool {
	return slices.Contains(catalog.Names(reader.Expression), c.Name)
}

func namesOf(columns []chtype.Column) []string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = column.Name
	}
	return names
}

// structureOf declares the listed columns as the data has them, and every other as an ALIAS of the
// value that an INSERT would give it. It reports false where the two could differ.
func structureOf(listed, columns []chtype.Column, request statement.Request, useDefaults bool) (string, bool) {
	var declarations []string
	declare := func(c chtype.Column, rest string) {
		declarations = append(declarations, clickhouse.QuoteName(c.Name)+" "+c.Type+rest)
	}
	// siblings holds one listed array of each Nested structure.
	siblings := map[string]string{}
	for _, c := range listed {
		if prefix, _, isNested := strings.Cut(c.Name, "."); isNested && strings.HasPrefix(c.Type, "Array(") {
			siblings[prefix] = c.Name
		}
		if HasExpression(c) && useDefaults {
			declare(c, " DEFAULT "+request.PinExpression(c.Expression))
		} else {
			declare(c, "")
		}
	}
	for _, c := range columns {
		prefix, _, isNested := strings.Cut(c.Name, ".")
		expression := request.PinExpression(c.Expression)
		usedBy := func(other chtype.Column) bool { return reads(other, c) }
		switch {
		case slices.Contains(listed, c):
		case isNested && siblings[prefix] != "" && expression == "" && strings.HasPrefix(c.Type, "Array("):
			// An INSERT gives it as many elements as its siblings have.
			element := c.Type[len("Array(") : len(c.Type)-1]
			declare(c, fmt.Sprintf(" ALIAS arrayWithConstant(length(%s), defaultValueOfTypeName(%s))",
				clickhouse.QuoteName(siblings[prefix]), clickhouse.QuoteString(element)))
		case catalog.IsVolatile(expression) && slices.ContainsFunc(columns, usedBy):
			// Each use of an ALIAS would draw another value.
			return "", false
		case expression == "":
			declare(c, " ALIAS defaultValueOfTypeName("+clickhouse.QuoteString(c.Type)+")")
		default:
			declare(c, " ALIAS "+expression)
		}
	}
	return strings.Join(declarations, ", "), true
}

// size is about what the body adds to a statement.
func (b *Body) size() int {
	size := 200 + len(b.columns) + len(b.data)
	for _, escaped := range clickhouse.EscapedBytes {
		size += bytes.Count(b.data, []byte{byte(escaped)})
	}
	for name, value := range b.settings {
		size += len(name) + 2*len(value) + 10
	}
	return size
}

// actsOnParsing matches the settings that only the format reads, so that each body can have its own.
var actsOnParsing = regexp.MustCompile(`^(input_format_|format_|type_json_|json_type_|date_time_input_format$|bool_(true|false)_representation$|precise_float_parsing$)`)

// call is one format(): a body, and those after it that have been joined to it.
type call struct {
	*Body
	// first is that body's number in the statement, and joined has the data of all.
	first  int
	joined []byte
}

// bodies gathers the calls of format() for one statement.
type bodies struct {
	// structures are written once each, as aliases.
	structures []string
	calls      []*call
	written    map[string]bool
	count      int
	size       int
}

// fits reports whether the statement has room for the body.
func (s *bodies) fits(b *Body) bool {
	size := s.size + b.size()
	if !slices.Contains(s.structures, b.structure) {
		size += len(b.structure)
	}
	return s.count == 0 || s.count < maxBodies && size <= maxStatementBytes
}

// add reports whether the body has got a new call. With adjacent set, it may join the last one.
func (s *bodies) add(b *Body, adjacent bool) (isNew bool) {
	if !slices.Contains(s.structures, b.structure) {
		s.structures, s.size = append(s.structures, b.structure), s.size+len(b.structure)
	}
	s.count, s.size = s.count+1, s.size+b.size()
	if n := len(s.calls); adjacent && n > 0 && s.calls[n-1].joins(b) {
		s.calls[n-1].joined = append(append(s.calls[n-1].joined, ','), b.data...)
		return false
	}
	s.calls = append(s.calls, &call{b, s.count - 1, slices.Clip(b.data)})
	return true
}

// write returns the table expression of a call.
func (s *bodies) write(c *call) string {
	structure, data := fmt.Sprintf("chproxy_wal_structure_%d", slices.Index(s.structures, c.structure)), clickhouse.QuoteString(string(c.joined))
	if s.written[data] {
		// The server runs equal calls once, and equal requests would then share their random defaults.
		structure = fmt.Sprintf("concat(%s, ' /* %d */')", structure, c.first+1)
	}
	if s.written == nil {
		s.written = map[string]bool{}
	}
	s.written[data] = true
	return fmt.Sprintf("format(%s, %s, %s)", clickhouse.QuoteString(c.format), structure, data)
}

// with returns the clause that names the structures.
func (s *bodies) with() string {
	aliases := make([]string, len(s.structures))
	for i, structure := range s.structures {
		aliases[i] = fmt.Sprintf("%s AS chproxy_wal_structure_%d", clickhouse.QuoteString(structure), i)
	}
	return "WITH " + strings.Join(aliases, ", ") + " "
}

// CountQuery returns a query that parses the first n bodies, at least one, and stores nothing. Its
// result has two little-endian UInt64 for each that has rows: its index and its number of rows.
// operators are the operator's settings for the table.
func CountQuery(table *catalog.Table, operators map[string]string, all []*Body) (query clickhouse.Query, n int) {
	var s bodies
	var branches []string
	for _, b := range all {
		if !s.fits(b) || !maps.Equal(b.settings, all[0].settings) {
			break
		}
		s.add(b, true)
	}
	for _, c := range s.calls {
		body := fmt.Sprint(c.first)
		if len(c.joined) > len(c.data) {
			body += fmt.Sprintf(" + intDiv(rowNumberInAllBlocks(), %d)", c.rows)
		}
		branches = append(branches, fmt.Sprintf("SELECT %s AS body FROM %s", body, s.write(c)))
	}
	r := newRequest(table, Options{Settings: operators})
	r.Verbatim, r.Merged, r.Uses = true, true, InputFunction
	r.pins["log_queries"], r.pins["query_plan_enable_optimizations"] = "0", "0"
	settings, params := r.settings(all[0].settings, nil)
	params.Set("wait_end_of_query", "1")
	// A count() in each branch would double the server's work.
	sql := s.with() + "SELECT toUInt64(body), count() FROM (" + strings.Join(branches, " UNION ALL ") + ") GROUP BY body" +
		clickhouse.SettingsClause(settings) + " FORMAT RowBinary"
	return clickhouse.Query{SQL: sql, Params: params, ForCaller: true}, s.count
}
