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
	Float // BFloat16 too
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
	// Time and Time64 are signed spans of time.
	Time
	Time64
	// QBit is a vector of a fixed Length. In RowBinary it is an Array.
	QBit
	// A Variant value is the number of one of Elems, or NullVariant, and a value of that type.
	Variant
	// A Dynamic value is an encoded type (see Decode) and a value of it, or NullCode.
	Dynamic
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
	// Scale is the number of fractional digits of a Decimal, a DateTime64 or a Time64.
	Scale int
	// Zone is a time type's own zone; empty means the server's.
	Zone string
	// Members are an Enum's values, lowest first.
	Members []Member
	// Elems are the inner types: one, a Map's key and value, a Tuple's elements, or a Variant's
	// alternatives in the order of their numbers.
	Elems []*Type
	// Fields are a named Tuple's element names.
	Fields []string
	// Length is a QBit's number of elements, or the most types that a Dynamic keeps apart.
	Length int
	// Stride is how many of a QBit's elements a Native block keeps together.
	Stride int
	// Paths are the typed paths of a JSON, by name.
	Paths []Path
	// Skipped holds the start of each path that a JSON skips; "" stands for a regular expression.
	Skipped []string
}

// Path is a path of a JSON whose type is declared.
type Path struct {
	Name string
	Type *Type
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
