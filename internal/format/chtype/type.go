// Package chtype describes ClickHouse's column types and their RowBinary form.
//
// A Type is immutable once parsed and may be shared between goroutines.
package chtype

// Kind is a family of types.
type Kind uint8

// The families. Other stands for any type whose values only the server can read.
const (
	Other Kind = iota
	Int
	UInt
	Float
	Bool
	Decimal
	String
	FixedString
	UUID
	IPv4
	IPv6
	Enum
	Date
	Date32
	DateTime
	DateTime64
	// JSON values are stored as a String that holds the object's text.
	JSON
	Nullable
	LowCardinality
	Array
	Map
	Tuple
)

// Type is a parsed column type. Names that only alias a structure (SimpleAggregateFunction,
// Nested, the geo types) have the Kind and Elems of that structure.
type Type struct {
	// Name is the type as the server spells it.
	Name string
	Kind Kind
	// Width is a value's size in bytes, or 0 where it varies.
	Width int
	// Precision is a Decimal's number of digits.
	Precision int
	// Scale is the number of fractional digits of a Decimal or a DateTime64.
	Scale int
	// Zone is a time type's own zone; empty means the server's.
	Zone string
	// Members are an Enum's values, lowest first.
	Members []Member
	// Elems are the inner types: one, a Map's key and value, or a Tuple's elements.
	Elems []*Type
	// Fields are a named Tuple's element names.
	Fields []string
}

// Member is one value of an Enum.
type Member struct {
	Name  string
	Value int16
}

// Known reports whether t and every type inside it has a Kind other than Other.
func (t *Type) Known() bool {
	for _, elem := range t.Elems {
		if !elem.Known() {
			return false
		}
	}
	return t.Kind != Other
}
