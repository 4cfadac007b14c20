package chtype

// The ways a column gets a value that a row does not give, as DESCRIBE names them.
const (
	Default      = "DEFAULT"
	Materialized = "MATERIALIZED"
	Alias        = "ALIAS"
	Ephemeral    = "EPHEMERAL"
)

// Column is one row of DESCRIBE TABLE.
type Column struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// DefaultKind is empty or one of Default, Materialized, Alias and Ephemeral.
	DefaultKind string `json:"default_type,omitempty"`
	Expression  string `json:"default_expression,omitempty"`
}

// Insertable reports whether an INSERT may name the column.
func (c Column) Insertable() bool {
	return c.DefaultKind != Materialized && c.DefaultKind != Alias
}

// Layout returns the columns that a stored row holds, in order. A stored row has one cell for
// each: the byte 1 for "use the default", or the byte 0 and a RowBinary value.
func Layout(columns []Column) []Column {
	layout := make([]Column, 0, len(columns))
	for _, column := range columns {
		if column.Insertable() {
			layout = append(layout, column)
		}
	}
	return layout
}
