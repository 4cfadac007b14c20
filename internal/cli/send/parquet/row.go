package parquet

import (
	"fmt"
	"strconv"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

// field is a node of a file's schema. Parquet stores only the leaves. A value's definition level
// says how many of the optional and repeated fields above it are present, and its repetition level
// which of the repeated ones it adds an element to.
type field struct {
	// key is the name as a JSON string.
	key                    []byte
	optional, repeated     bool
	definition, repetition int
	// The field's leaves are the columns from first to before end.
	first, end int

	// A leaf has scalar, and a group has children.
	scalar   scalar
	children []*field
	// A group is written between the brackets, if it has any, and a repeated field between listBrackets.
	brackets, listBrackets string
	separator              byte
	named                  bool
}

// newField takes the file's own words for its leaves, since the library's types leave out FLOAT16.
func newField(c *parquet.Column, leaves []format.SchemaElement) (f *field, err error) {
	f = &field{
		key: appendText(nil, []byte(c.Name())), definition: c.MaxDefinitionLevel(), repetition: c.MaxRepetitionLevel(),
		brackets: "{}", listBrackets: "[]", separator: ',', named: true,
	}
	if c.Depth() > 0 {
		f.optional, f.repeated = c.Optional(), c.Repeated()
	}
	if c.Leaf() {
		f.first, f.end, f.scalar = c.Index(), c.Index()+1, scalarOf(c.Type())
		if _, half := leaves[c.Index()].LogicalType.Value.(*format.Float16Type); half {
			f.scalar = appendFloat16
		}
		return f, nil
	}
	numbered := c.Depth() > 0
	for i, column := range c.Columns() {
		child, err := newField(column, leaves)
		if err != nil {
			return nil, err
		}
		f.children, numbered = append(f.children, child), numbered && column.Name() == strconv.Itoa(i+1)
	}
	if len(f.children) == 0 {
		return nil, fmt.Errorf("the group %q has no fields", c.Name())
	}
	f.first, f.end = f.children[0].first, f.children[len(f.children)-1].end
	if numbered { // as ClickHouse writes a Tuple without names
		f.brackets, f.named = "[]", false
	}
	if len(f.children) == 1 && f.children[0].repeated {
		f.unwrap(c)
	}
	return f, nil
}

// unwrap hides the groups that Parquet puts around the elements of a list or a map.
func (f *field) unwrap(c *parquet.Column) {
	inner, innerName := f.children[0], c.Columns()[0].Name()
	switch logicalType(c.Type()).(type) {
	case *format.ListType:
		f.brackets, f.named = "", false
		// Old writers repeat the element itself, and the specification tells those by these signs.
		if len(inner.children) == 1 && !inner.children[0].repeated && innerName != "array" && innerName != c.Name()+"_tuple" {
			inner.brackets, inner.named = "", false
		}
	case *format.MapType:
		if len(inner.children) == 2 {
			f.brackets, f.named = "", false
			inner.brackets, inner.named, inner.listBrackets, inner.separator = "", false, "{}", ':'
		}
	}
}

// line writes rows as text. columns holds the values of the current row that are not written yet.
type line struct {
	text    []byte
	columns [][]parquet.Value
}

func (l *line) appendRow(root *field, row parquet.Row) {
	clear(l.columns)
	row.Range(func(column int, values []parquet.Value) bool {
		l.columns[column] = values
		return true
	})
	l.appendOne(root)
	l.text = append(l.text, '\n')
}

func (l *line) appendField(f *field) {
	present := l.columns[f.first][0].DefinitionLevel() >= f.definition
	switch {
	case f.repeated && present:
		l.text = append(l.text, f.listBrackets[0])
		for l.appendOne(f); len(l.columns[f.first]) > 0 && l.columns[f.first][0].RepetitionLevel() == f.repetition; l.appendOne(f) {
			l.text = append(l.text, ',')
		}
		l.text = append(l.text, f.listBrackets[1])
	case f.repeated:
		l.appendAbsent(f, f.listBrackets)
	case f.optional && !present:
		l.appendAbsent(f, "null")
	default:
		l.appendOne(f)
	}
}

// appendAbsent takes the one value that each leaf has for a field that is null or empty.
func (l *line) appendAbsent(f *field, text string) {
	l.text = append(l.text, text...)
	for i := f.first; i < f.end; i++ {
		l.columns[i] = l.columns[i][1:]
	}
}

// appendOne writes a field that is present, or one element of a repeated field.
func (l *line) appendOne(f *field) {
	if f.scalar != nil {
		l.text, l.columns[f.first] = f.scalar(l.text, l.columns[f.first][0]), l.columns[f.first][1:]
		return
	}
	half := len(f.brackets) / 2
	l.text = append(l.text, f.brackets[:half]...)
	for i, child := range f.children {
		if i > 0 {
			l.text = append(l.text, f.separator)
		}
		if f.named {
			l.text = append(append(l.text, child.key...), ':')
		}
		l.appendField(child)
	}
	l.text = append(l.text, f.brackets[half:]...)
}
