package format

import (
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// nativeCast describes how a column as sent relates to the table's.
type nativeCast struct {
	exact     bool // the two types have the same name
	dropsNull bool // a NULL sent for a type that is not Nullable stands for the column's default
}

// bind prepares c to emit values of e. The server casts between any two types; bind accepts only
// those whose values have the same bytes, LowCardinality, Nullable and time zones aside.
func (c *nativeColumn) bind(e *Encoder, cast nativeCast) bool {
	if c.toNullable = e.Kind == chtype.Nullable; c.toNullable {
		e = e.Elems[0]
	}
	c.target = e
	if c.nullable != c.toNullable && (len(e.Elems) > 0 || e.Kind == chtype.JSON || c.nullable && !cast.dropsNull) {
		return false
	}
	switch c.Kind {
	case chtype.Dynamic, chtype.JSON, chtype.QBit: // their parts are emitted as they are sent
		return c.Name == e.Name && e.Kind == c.Kind
	case chtype.Variant:
		if c.Name != e.Name { // other alternatives would have other numbers
			return false
		}
	default:
	}
	if c.Kind != e.Kind || c.Width != e.Width || len(c.elems) != len(e.Elems) {
		return false
	}
	cast.dropsNull = false // an element has no default of its own
	for i, elem := range c.elems {
		if !elem.bind(e.Elems[i], cast) {
			return false
		}
	}
	switch c.Kind {
	case chtype.Float:
		// The server's dictionaries do not tell 0 from -0.
		return cast.exact || !c.dictionary
	case chtype.Decimal:
		return c.Precision == e.Precision && c.Scale == e.Scale
	case chtype.DateTime, chtype.DateTime64:
		return c.Scale == e.Scale && (c.Zone == e.Zone || c.Zone == "" || loadZone(c.Zone) != nil)
	case chtype.Enum:
		return slices.Equal(c.Members, e.Members)
	case chtype.Tuple:
		// Two named tuples are matched by name, not by position.
		return c.Fields == nil || e.Fields == nil || slices.Equal(c.Fields, e.Fields)
	case chtype.Time64:
		return c.Scale == e.Scale
	default:
		return true
	}
}
