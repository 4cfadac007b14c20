package chtype

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// MaxDepth is how deep Parse follows nested types. What lies deeper is Other.
const MaxDepth = 64

// maxFixedString is ClickHouse's limit on a FixedString's width.
const maxFixedString = 1<<24 - 1

var errArguments = errors.New("wrong arguments")

// plain holds the families that take no arguments.
var plain = map[string]Type{
	"Int8": {Kind: Int, Width: 1}, "UInt8": {Kind: UInt, Width: 1},
	"Int16": {Kind: Int, Width: 2}, "UInt16": {Kind: UInt, Width: 2},
	"Int32": {Kind: Int, Width: 4}, "UInt32": {Kind: UInt, Width: 4},
	"Int64": {Kind: Int, Width: 8}, "UInt64": {Kind: UInt, Width: 8},
	"Int128": {Kind: Int, Width: 16}, "UInt128": {Kind: UInt, Width: 16},
	"Int256": {Kind: Int, Width: 32}, "UInt256": {Kind: UInt, Width: 32},
	"Float32": {Kind: Float, Width: 4}, "Float64": {Kind: Float, Width: 8},
	"BFloat16": {Kind: Float, Width: 2}, "Time": {Kind: Time, Width: 4},
	"Bool": {Kind: Bool, Width: 1}, "String": {Kind: String}, "UUID": {Kind: UUID, Width: 16},
	"IPv4": {Kind: IPv4, Width: 4}, "IPv6": {Kind: IPv6, Width: 16},
	"Date": {Kind: Date, Width: 2}, "Date32": {Kind: Date32, Width: 4},
}

// geo holds the structure behind each geometric type.
var geo = map[string]string{
	"Point":           "Tuple(Float64, Float64)",
	"Ring":            "Array(Point)",
	"LineString":      "Array(Point)",
	"MultiLineString": "Array(LineString)",
	"Polygon":         "Array(Ring)",
	"MultiPolygon":    "Array(Polygon)",
}

var decimalDigits = map[string]string{"Decimal32": "9", "Decimal64": "18", "Decimal128": "38", "Decimal256": "76"}

// Parse reads a type as the server spells it, on one line or indented over several. A family it
// does not know, SQL aliases such as VARCHAR among them, is Other. It fails on unbalanced quotes
// or brackets and on a known family with the wrong arguments.
func Parse(name string) (*Type, error) {
	t, err := parse(name, 0)
	if err != nil {
		return nil, fmt.Errorf("type %.200q: %w", name, err)
	}
	return t, nil
}

// MustParse is Parse for a name that is written in the program.
func MustParse(name string) *Type {
	t, err := Parse(name)
	if err != nil {
		panic(err)
	}
	return t
}

// Aggregate returns the function, without its parameters, and the argument types of an
// AggregateFunction. For any other type, or one that it cannot read, the function is "".
func (t *Type) Aggregate() (function string, args []*Type) {
	family, parts, err := split(t.Name)
	if err != nil || family != "AggregateFunction" || len(parts) == 0 {
		return "", nil
	}
	for _, part := range parts[1:] {
		arg, err := Parse(part)
		if err != nil {
			return "", nil
		}
		args = append(args, arg)
	}
	function, _, _ = strings.Cut(parts[0], "(")
	return function, args
}

func parse(name string, depth int) (*Type, error) {
	name = strings.TrimSpace(name)
	family, args, err := split(name)
	if err != nil {
		return nil, err
	}
	t := &Type{}
	if depth < MaxDepth {
		err = t.build(family, args, depth+1)
	}
	t.Name = name
	return t, err
}

// split cuts "Family(a, b)" at its outermost commas.
func split(name string) (family string, args []string, err error) {
	family, rest, found := strings.Cut(name, "(")
	if family = strings.TrimSpace(family); family == "" || strings.ContainsAny(family, "),'\"`") {
		return "", nil, errors.New("no type name")
	}
	if !found {
		return family, nil, nil
	}
	for i, start, open := 0, 0, 1; i < len(rest); i++ {
		switch rest[i] {
		case '\'', '"', '`':
			_, n, ok := Unquote(rest[i:])
			if !ok {
				return "", nil, errors.New("broken quotes")
			}
			i += n - 1
		case '(', '[':
			open++
		case ',':
			if open == 1 {
				args = append(args, strings.TrimSpace(rest[start:i]))
				start = i + 1
			}
		case ')', ']':
			if open--; open > 0 {
				continue
			}
			if rest[i:] != ")" {
				return "", nil, errors.New("text after the closing bracket")
			}
			if last := strings.TrimSpace(rest[start:i]); last != "" || args != nil {
				args = append(args, last)
			}
			return family, args, nil
		}
	}
	return "", nil, errors.New("no closing bracket")
}

func (t *Type) build(family string, args []string, depth int) error {
	if known, ok := plain[family]; ok && args == nil {
		*t = known
		return nil
	}
	if structure, ok := geo[family]; ok && args == nil {
		return t.alias(structure, depth)
	}
	switch family {
	case "FixedString":
		return t.fixedString(args)
	case "Decimal":
		return t.decimal(args)
	case "Decimal32", "Decimal64", "Decimal128", "Decimal256":
		return t.decimal(append([]string{decimalDigits[family]}, args...))
	case "Enum8":
		return t.enum(args, 1)
	case "Enum16":
		return t.enum(args, 2)
	case "DateTime", "DateTime32":
		t.Kind, t.Width = DateTime, 4
		return t.zone(args)
	case "DateTime64":
		return t.dateTime64(args)
	case "Time64":
		if err := t.dateTime64(args); err != nil || t.Zone != "" {
			return errArguments
		}
		t.Kind = Time64
	case "JSON":
		return t.json(args, depth)
	case "Variant":
		return t.variant(args, depth)
	case "Geometry":
		return t.variant(slices.Collect(maps.Keys(geo)), depth)
	case "Dynamic":
		return t.dynamic(args)
	case "QBit":
		return t.qbit(args, depth)
	case "Nullable":
		return t.wrap(Nullable, 1, args, depth)
	case "LowCardinality":
		return t.wrap(LowCardinality, 1, args, depth)
	case "Array":
		return t.wrap(Array, 1, args, depth)
	case "Map":
		return t.wrap(Map, 2, args, depth)
	case "Tuple":
		return t.tuple(args, depth)
	case "Nested":
		row := &Type{Name: "Tuple(" + strings.Join(args, ", ") + ")"}
		t.Kind, t.Elems = Array, []*Type{row}
		return row.tuple(args, depth)
	case "SimpleAggregateFunction":
		if len(args) < 2 {
			return errArguments
		}
		return t.alias(args[1], depth)
	}
	return nil
}

func (t *Type) alias(structure string, depth int) error {
	inner, err := parse(structure, depth)
	if err != nil {
		return err
	}
	*t = *inner
	return nil
}

func (t *Type) wrap(kind Kind, count int, args []string, depth int) error {
	if len(args) != count {
		return errArguments
	}
	t.Kind = kind
	for _, arg := range args {
		elem, err := parse(arg, depth)
		if err != nil {
			return err
		}
		t.Elems = append(t.Elems, elem)
	}
	if kind == LowCardinality {
		t.Width = t.Elems[0].Width
	}
	return nil
}

func (t *Type) tuple(args []string, depth int) error {
	// The empty Tuple stays Other, so that every value of a known type takes at least one byte
	// and no claimed element count can outrun the input.
	if len(args) == 0 {
		return nil
	}
	types := make([]string, len(args))
	for i, arg := range args {
		field, rest, named := cutField(arg)
		if types[i] = rest; named {
			t.Fields = append(t.Fields, field)
		}
	}
	if t.Fields != nil && len(t.Fields) != len(args) {
		return errors.New("only some elements have names")
	}
	return t.wrap(Tuple, len(types), types, depth)
}

var bareName = regexp.MustCompile(`^[A-Za-z_][\w.$]*$`)

// cutField separates "name Type" and leaves a bare type as it is.
func cutField(arg string) (field, rest string, named bool) {
	if strings.HasPrefix(arg, "`") || strings.HasPrefix(arg, `"`) {
		field, n, ok := Unquote(arg)
		return field, arg[n:], ok
	}
	end := strings.IndexAny(arg, " \t\r\n(")
	if end < 0 || strings.HasPrefix(strings.TrimSpace(arg[end:]), "(") || !bareName.MatchString(arg[:end]) {
		return "", arg, false
	}
	return arg[:end], arg[end:], true
}

func (t *Type) fixedString(args []string) (err error) {
	if len(args) != 1 {
		return errArguments
	}
	t.Kind = FixedString
	t.Width, err = number(args[0], 1, maxFixedString)
	return err
}

func (t *Type) decimal(args []string) (err error) {
	if len(args) > 2 {
		return errArguments
	}
	args = append(args, []string{"10", "0"}[len(args):]...)
	if t.Precision, err = number(args[0], 1, 76); err != nil {
		return err
	}
	t.Kind, t.Width = Decimal, decimalWidth(t.Precision)
	t.Scale, err = number(args[1], 0, t.Precision)
	return err
}

func decimalWidth(precision int) int {
	switch {
	case precision <= 9:
		return 4
	case precision <= 18:
		return 8
	case precision <= 38:
		return 16
	}
	return 32
}

func (t *Type) dateTime64(args []string) (err error) {
	t.Kind, t.Width, t.Scale = DateTime64, 8, 3
	if len(args) == 0 {
		return nil
	}
	if t.Scale, err = number(args[0], 0, 9); err != nil {
		return err
	}
	return t.zone(args[1:])
}

func (t *Type) zone(args []string) error {
	if len(args) == 0 {
		return nil
	}
	zone, n, ok := Unquote(args[0])
	if len(args) > 1 || !ok || n != len(args[0]) || args[0][0] != '\'' {
		return errArguments
	}
	t.Zone = zone
	return nil
}

func (t *Type) enum(args []string, width int) error {
	if len(args) == 0 {
		return errArguments
	}
	t.Kind, t.Width = Enum, width
	limit, value := 1<<(8*width-1), 0
	for _, arg := range args {
		name, n, ok := Unquote(arg)
		if !ok || arg[0] != '\'' {
			return errArguments
		}
		digits, numbered := strings.CutPrefix(strings.TrimSpace(arg[n:]), "=")
		if !numbered && digits == "" {
			digits = strconv.Itoa(value + 1)
		}
		var err error
		if value, err = number(strings.TrimSpace(digits), -limit, limit-1); err != nil {
			return err
		}
		t.Members = append(t.Members, Member{Name: name, Value: int16(value)})
	}
	slices.SortStableFunc(t.Members, func(a, b Member) int { return cmp.Compare(a.Value, b.Value) })
	return nil
}

func number(text string, lowest, highest int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < lowest || n > highest {
		return 0, fmt.Errorf("%.40q is not a number from %d to %d", text, lowest, highest)
	}
	return n, nil
}
