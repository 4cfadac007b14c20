package format

import (
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// The dice for Variant, Dynamic, JSON with typed paths, Time, BFloat16 and QBit.

func (d *dice) newerType() string {
	switch d.IntN(8) {
	case 0, 1, 2:
		return d.variantType()
	case 3, 4:
		return d.pick("Dynamic", "Dynamic", "Dynamic(max_types=1)")
	case 5, 6:
		return "JSON(" + d.pick("", "max_dynamic_paths=1, ") + "a " + d.pathType() + ", `b.c` " + d.pathType() + d.pick("", ", SKIP x", ", SKIP REGEXP '^y'") + ")"
	}
	return d.pick("Time", "Time64(3)", "Nullable(Time64(9))", "Time64(0)", "BFloat16", "Nullable(BFloat16)",
		"QBit(Float32, 3)", "QBit(BFloat16, 9)", "QBit(Float64, 1)", "QBit(Int8, 2)")
}

// variantType lists its alternatives in the server's order, as a header of types must.
func (d *dice) variantType() string {
	var types []string
	for range 2 + d.IntN(3) {
		types = append(types, d.pick(d.scalarType(), d.scalarType(), "String", "Int64", "UInt64", "Float64", "Bool", d.pick("Decimal(5, 2)", "Array(Decimal(18, 4))", "Date"),
			d.pick("Array("+d.scalarType()+")", "Array(String)", "Array(Nullable(UInt8))", "Map(String, Int32)", "Tuple(p Int8, q String)"),
			d.pick("Time", "BFloat16", "JSON", "LowCardinality(String)", "Array(Dynamic)", "String", "String")))
	}
	slices.Sort(types)
	return "Variant(" + strings.Join(slices.Compact(types), ", ") + ")"
}

func (d *dice) pathType() string {
	scalar := d.scalarType()
	return d.pick(scalar, scalar, scalar, "Nullable("+scalar+")", "Array("+scalar+")", "Map(String, "+scalar+")", "Tuple(p "+scalar+", q String)",
		d.pick("LowCardinality(String)", "Dynamic", "Time", "Time64(3)", "JSON(a UInt8)", "Variant(Array(UInt8), Int32, String)", "Tuple(UInt8, Date)"))
}

// object spells a value of a JSON type with the paths of newerType.
func (d *dice) object(t *chtype.Type) string {
	members := []string{`"x":1`, `"y1":{"z":[]}`, `"free":` + d.anyValue(familyJSON)}[:d.IntN(4)]
	for _, path := range t.Paths {
		value := d.value(path.Type, familyJSON)
		if outer, inner, nested := strings.Cut(path.Name, "."); nested && d.oneIn(2) {
			members = append(members, `"`+outer+`":{"`+inner+`":`+value+"}")
		} else if !d.oneIn(4) {
			members = append(members, `"`+path.Name+`":`+value)
		}
	}
	return "{" + strings.Join(members, ",") + "}"
}

// anyValue spells a value for a Dynamic.
func (d *dice) anyValue(f family) string {
	scalar := d.pick("Int64", "Int16", "UInt64", "Float64", "Decimal(5, 2)", "Bool", "String", "String", "Date", "DateTime", "UUID", "IPv4")
	name := d.pick(scalar, scalar, scalar, "Nullable("+scalar+")", "Array("+scalar+")", "Array(Nullable("+scalar+"))",
		d.pick("Array(Array("+scalar+"))", "Array(Dynamic)", "Array(Variant(Int8, String, Float32))", "Map(String, "+scalar+")",
			"Array(Tuple(p Dynamic, q Int8))", "Array(Array(Dynamic))"))
	if f != familyCSV && d.oneIn(8) {
		name = "Tuple(q " + scalar + ", p Dynamic)"
	}
	return d.value(chtype.MustParse(name), f)
}
