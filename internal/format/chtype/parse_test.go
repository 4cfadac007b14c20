package chtype

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
)

// sketch spells out everything Parse found but the names.
func sketch(t *Type) string {
	kinds := strings.Fields("other int uint float bool decimal string fixed uuid ipv4 ipv6 enum date date32 " +
		"datetime datetime64 json nullable lc array map tuple time time64 qbit variant dynamic")
	s := kinds[t.Kind]
	if t.Width > 0 {
		s += fmt.Sprint(":", t.Width)
	}
	if t.Precision+t.Scale > 0 {
		s += fmt.Sprint(" ", t.Precision, ".", t.Scale)
	}
	if t.Zone != "" {
		s += " " + t.Zone
	}
	for _, m := range t.Members {
		s += fmt.Sprintf(" %q=%d", m.Name, m.Value)
	}
	if t.Fields != nil {
		s += fmt.Sprintf("%q", t.Fields)
	}
	for _, path := range t.Paths {
		s += " " + path.Name + "<" + sketch(path.Type) + ">"
	}
	for _, elem := range t.Elems {
		s += "<" + sketch(elem) + ">"
	}
	return s
}

var spellings = map[string]string{
	"UInt256":                               "uint:32",
	"Decimal":                               "decimal:8 10.0",
	"Decimal(9)":                            "decimal:4 9.0",
	"Decimal(39, 39)":                       "decimal:32 39.39",
	"Decimal128(4)":                         "decimal:16 38.4",
	"LowCardinality(FixedString(3))":        "lc:3<fixed:3>",
	"LowCardinality(Nullable(String))":      "lc<nullable<string>>",
	"DateTime('Asia/Tokyo')":                "datetime:4 Asia/Tokyo",
	"DateTime64":                            "datetime64:8 0.3",
	"DateTime64(9, 'UTC')":                  "datetime64:8 0.9 UTC",
	`Enum8('a\',)' = 5, '\n''\x41\d' = -3)`: `enum:1 "\n'A\\d"=-3 "a',)"=5`,
	"Enum16('' = 1000, 'b')":                `enum:2 ""=1000 "b"=1001`,
	"JSON(a.b UInt8, SKIP REGEXP '\\\\)')":  "json a.b<uint:1>",
	"Map(String, Array(IPv6))":              "map<string><array<ipv6:16>>",
	"Tuple(Date, FixedString (2))":          "tuple<date:2><fixed:2>",
	"Tuple(\n    Int8 Int8,\n    `a\\`, b` Tuple(\n        c UUID))": "tuple[\"Int8\" \"a`, b\"]<int:1><tuple[\"c\"]<uuid:16>>",
	"Nested(a Bool, b Date32)":                                       `array<tuple["a" "b"]<bool:1><date32:4>>`,
	"SimpleAggregateFunction(groupUniqArrayArray(3), Array(IPv4))":   "array<ipv4:4>",
	"Polygon":                             "array<array<tuple<float:8><float:8>>>",
	"Array(Variant(String, UInt8))":       "array<variant<string><uint:1>>",
	"AggregateFunction(f([1, 2]), UInt8)": "other",
	"Tuple()":                             "other",
	"BFloat16":                            "float:2",
	"Time64(6)":                           "time64:8 0.6",
	"QBit(Float32, 16, 8)":                "qbit<float:4>",
	"Variant(UInt8, Array(Time))":         "variant<array<time:4>><uint:1>",
	"Dynamic(max_types=3)":                "dynamic",
}

func TestParseReadsTheServersSpellings(t *testing.T) {
	for name, want := range spellings {
		got, err := Parse(name)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if sketch(got) != want || got.Name != name {
			t.Errorf("%s: got %s named %s, want %s", name, sketch(got), got.Name, want)
		}
	}
}

func TestParseRefusesBrokenTypes(t *testing.T) {
	for _, name := range []string{
		"", "Array(", "Array()", "Array(Int8))", "Array(Int8]", "Map(String)", "FixedString(0)", "Decimal(77)",
		"Decimal(3, 4)", "DateTime64(10)", "DateTime(UTC)", "Enum8()", "Enum8('a' = 128)", "Enum8('a)",
		`Enum8('\x4' = 1)`, "Tuple(a Int8, Int8)", "Tuple(Int8,)", "Variant()", "Dynamic(3)", "QBit(Float32, 9, 4)", "JSON(a)", "Tuple(a Int8, - Int8)",
	} {
		if got, err := Parse(name); err == nil {
			t.Errorf("%q parsed as %s", name, sketch(got))
		}
	}
}

func TestTypesNestedTooDeepAreLeftToTheServer(t *testing.T) {
	for depth, known := range map[int]bool{MaxDepth - 1: true, MaxDepth: false, 10000: false} {
		got, err := Parse(strings.Repeat("Array(", depth) + "Int8" + strings.Repeat(")", depth))
		if err != nil || got.Known() != known {
			t.Errorf("depth %d: error %v, want known = %v", depth, err, known)
		}
	}
}

func TestSizeMeasuresWholeValuesAndFailsOnEveryPrefix(t *testing.T) {
	for name, value := range map[string]string{
		"UInt16":                           "ab",
		"JSON":                             "\x02{}",
		"String":                           "\x80\x01" + strings.Repeat("x", 128),
		"Nullable(Int64)":                  "\x01",
		"LowCardinality(Nullable(String))": "\x00\x01a",
		"Array(UInt16)":                    "\x02aabb",
		"Map(String, Array(String))":       "\x02\x01k\x00\x00\x01\x01v",
		"Tuple(Int8, String)":              "a\x01b",
		"Array(Variant(String, UInt8))":    "\x03\xff\x01a\x00\x01b",
		"Array(Dynamic)":                   "\x03\x00\x15\x01a\x20\x01\x01p\x1e\x2b\x20\x01\x01x",
		"QBit(BFloat16, 2)":                "\x02aabb",
	} {
		typ, err := Parse(name)
		if err != nil {
			t.Fatal(err)
		}
		if n, ok := typ.Size([]byte(value + "more")); !ok || n != len(value) {
			t.Errorf("%s: got %d, %v, want %d", name, n, ok, len(value))
		}
		for cut := range len(value) {
			if _, ok := typ.Size([]byte(value[:cut])); ok {
				t.Errorf("%s: %d of %d bytes passed for a value", name, cut, len(value))
			}
		}
	}
}

func TestAnEncodedTypeComesBack(t *testing.T) {
	for _, name := range []string{
		"Time", "Map(LowCardinality(String), Array(Nullable(Decimal(20, 3))))", "Tuple(`a \\` b` DateTime64(3, 'UTC'), c Enum16('\\'' = -300))",
		"Tuple(Ring, FixedString(300), DateTime('Asia/Tokyo'), Time64(1), Dynamic(max_types=3))",
	} {
		encoded, ok := MustParse(name).Encode(nil)
		if got, n, err := Decode(append(encoded, "more"...)); !ok || err != nil || n != len(encoded) || sketch(got) != sketch(MustParse(name)) {
			t.Errorf("%s: %x gives %v, %d, %v", name, encoded, got, n, err)
		}
		for cut := range len(encoded) {
			if _, _, err := Decode(encoded[:cut]); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%s, cut at %d: %v", name, cut, err)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for name := range spellings {
		f.Add(name, []byte("\xff\xff\xff\xff\xff\xff\xff\xff\x7f\x00"))
		f.Add(name, []byte("\x01\x01\x01a\x00"))
	}
	f.Fuzz(func(t *testing.T, name string, value []byte) {
		typ, err := Parse(name)
		if err != nil {
			return
		}
		if again, err := Parse(typ.Name); err != nil || sketch(again) != sketch(typ) {
			t.Fatalf("the name %q does not give the same type: %v", typ.Name, err)
		}
		if n, ok := typ.Size(value); ok && (n < 1 || n > len(value)) {
			t.Fatalf("a value of %d bytes within %d", n, len(value))
		}
	})
}
