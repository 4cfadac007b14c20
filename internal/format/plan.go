package format

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// Limits bound what one row may cost. A zero field takes its default.
type Limits struct {
	// Depth is how deeply JSON values may nest; 64 by default.
	Depth int
	// RowBytes is the size of one row, as sent and as stored; 64 MiB by default.
	RowBytes int
}

// OrDefault returns l with its zero fields filled in.
func (l Limits) OrDefault() Limits {
	return Limits{Depth: cmp.Or(l.Depth, 64), RowBytes: cmp.Or(l.RowBytes, 64<<20)}
}

// Request is what one body brings with it besides its statement.
type Request struct {
	// Time is the value of now() and its kin, in Values and in a DEFAULT.
	Time time.Time
	// User and QueryID are the values of currentUser() and queryID() in a DEFAULT. An empty one is
	// left for the server to fill at delivery.
	User, QueryID string
	// Params holds the text that {name:Type} stands for in Values, by name.
	Params map[string]string
	// Reserve, if set, is told of each growth of the parser's buffers past FreeMemory, before it
	// happens. Its error ends the parse. All that it granted is free again when Transcode returns.
	Reserve func(bytes int) error
}

// Result counts what Transcode read.
type Result struct {
	Rows int
	// SkippedFields counts the unknown fields and header names that were passed over.
	SkippedFields int
	// Lossy is set if a text's value was wrapped, clamped or cut to fit its column, as ClickHouse
	// would do. A column that has just been widened might have held it whole.
	Lossy bool
}

// Plan transcodes bodies of one format and column list for one table.
type Plan struct {
	schema *Schema
	syntax syntax
	limits Limits
	options

	order  []int          // the statement's columns, as cell numbers
	listed []bool         // by cell: whether it is in order
	exact  map[string]int // cell numbers of the statement's columns
	folded map[string]int // the same by lower-case name
	keys   []jsonKey      // by cell

	forParameters *Plan // for Values: how the value of a parameter is read
	longestName   int   // no longer name in the data is worth a copy

	structures map[string]string   // with importNested: "n" to "n." for each column "n.x"
	prefixes   map[string]struct{} // with importNested: every part of a name up to a dot, in lower case
}

// What Plan.find returns in place of a cell number.
const (
	unknownCell   = -1
	ambiguousCell = -2
)

// NewPlan prepares for an INSERT that names the given format and columns (none means all) and
// carries the given settings. Its errors are those of Transcode.
func NewPlan(s *Schema, formatName string, columns []string, settings map[string]string, limits Limits) (*Plan, error) {
	p := &Plan{limits: limits.OrDefault()}
	var ok bool
	if p.syntax, ok = syntaxes[strings.ToLower(formatName)]; !ok {
		return nil, s.otherFormat(formatName)
	}
	var err error
	if p.options, err = s.resolveOptions(p.syntax, settings); err != nil {
		return nil, err
	}
	if s, err = s.under(&p.options); err != nil {
		return nil, err
	}
	p.schema = s
	if p.order, err = s.resolveColumns(columns); err != nil {
		return nil, err
	}
	p.listed = make([]bool, len(s.cells))
	p.keys = make([]jsonKey, len(s.cells))
	p.exact = make(map[string]int, len(p.order))
	p.folded = make(map[string]int, len(p.order))
	for _, cell := range p.order {
		name := s.cells[cell].Name
		if !p.omittedDefaults && !s.cells[cell].Encoder.known {
			return nil, unsure(ReasonType, "the zero value of "+s.cells[cell].Type)
		}
		p.listed[cell] = true
		p.exact[name], p.longestName = cell, max(p.longestName, len(name))
		lower := string(appendLower(nil, []byte(name)))
		if _, taken := p.folded[lower]; taken {
			p.folded[lower] = ambiguousCell
		} else {
			p.folded[lower] = cell
		}
		if !strings.ContainsAny(name, `"\`) {
			p.keys[cell] = newJSONKey(name)
		}
	}
	if p.importNested {
		p.indexStructures()
	}
	if p.syntax.family == familyValues {
		p.forParameters = &Plan{schema: s, syntax: syntax{family: familyTSV}, limits: p.limits, options: parameterOptions}
	}
	if p.syntax.check != nil {
		if err := p.syntax.check(p); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// DeliverySettings returns those of the request's settings that must also be in force when its rows
// are delivered, or nil. goesFurther says that the rows reach other tables too, by a view or a
// Distributed table, whose expressions are not known here.
func (p *Plan) DeliverySettings(goesFurther bool) map[string]string {
	if p.sessionZone == "" || !goesFurther && !p.schema.computesAtDelivery() {
		return nil
	}
	return map[string]string{zoneSetting: p.sessionZone}
}

// InputFormats is the profile key under which a caller may list the formats that the server
// reads, separated by commas. Without it, a misspelt format cannot be told from a new one.
const InputFormats = "input formats"

func (s *Schema) otherFormat(name string) error {
	known := s.profile[InputFormats]
	same := func(other string) bool { return strings.EqualFold(name, other) }
	if known != "" && !slices.ContainsFunc(strings.Split(known, ","), same) {
		return unknownFormat.because("unknown input format " + strconv.Quote(name))
	}
	return unsure(ReasonFormat, "format "+strconv.Quote(name))
}

func (s *Schema) resolveColumns(names []string) ([]int, error) {
	var order []int
	cells := make(map[string]int, len(s.cells))
	for i, cell := range s.cells {
		cells[cell.Name] = i
		if len(names) == 0 && cell.DefaultKind != chtype.Ephemeral {
			order = append(order, i)
		}
	}
	given := make([]bool, len(s.cells))
	for _, name := range names {
		cell, ok := cells[name]
		if !ok {
			return nil, s.notInsertable(name)
		}
		if given[cell] {
			return nil, duplicateColumn.about(name, "the column is listed twice")
		}
		given[cell] = true
		order = append(order, cell)
	}
	if len(order) == 0 {
		return nil, unsure(ReasonColumns, "a table with no ordinary column")
	}
	return order, nil
}

func (s *Schema) notInsertable(name string) error {
	for _, column := range s.Columns {
		switch {
		case column.Name == name && column.DefaultKind == chtype.Materialized:
			return illegalColumn.about(name, "cannot insert into a MATERIALIZED column")
		case strings.HasPrefix(name, column.Name+"."), strings.HasPrefix(column.Name, name+"."):
			return unsure(ReasonColumns, "the column list names part of a column")
		}
	}
	return noSuchColumn.about(name, "the table has no such column to insert into")
}

// find returns the cell that a name in the data stands for, unknownCell or ambiguousCell.
func (p *Plan) find(name []byte) int {
	if cell, ok := p.exact[string(name)]; ok {
		return cell
	}
	if p.anyCase && len(name) <= p.longestName {
		var room [128]byte
		if cell, ok := p.folded[string(appendLower(room[:0], name))]; ok {
			return cell
		}
	}
	return unknownCell
}

// appendLower folds ASCII letters only, as the server does.
func appendLower(dst, text []byte) []byte {
	for _, c := range text {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		dst = append(dst, c)
	}
	return dst
}
