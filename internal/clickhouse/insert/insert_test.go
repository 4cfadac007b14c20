package insert

import (
	"cmp"
	"fmt"
	"testing"
)

func TestPiecesAreSpreadOverShardsByWeight(t *testing.T) {
	counts := map[int]int{}
	for piece := range 4000 {
		counts[pickShard(fmt.Sprintf("%032x-0-1", piece), []int{1, 0, 3})]++
	}
	if counts[1] < 900 || counts[1] > 1100 || counts[1]+counts[3] != 4000 {
		t.Fatalf("got %v", counts)
	}
}

func TestJSONIsReadAsTextWhereverItIsInAType(t *testing.T) {
	for name, want := range map[string]string{
		"JSON": "String",
		"JSON(a.b Array(Nullable(UInt8)), SKIP c)": "String",
		"Array(JSON)":                         "Array(String)",
		"Tuple(a JSON(x UInt8), JSON String)": "Tuple(a String, JSON String)",
		"Map(String, JSON(x UInt8))":          "Map(String, String)",
		"Enum8('JSON,' = 1)":                  "Enum8('JSON,' = 1)",
	} {
		if got := withoutJSON(name); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestAVolatileValueIsFoundWhereverTheDataIsCut(t *testing.T) {
	for values, want := range map[string]bool{
		"(1, abs(2)), (3, 'a selection')":        false,
		"(1, 2), (3, generateUUIDv4())":          true,
		"(1, 2), (3, (select max(id) from t)+1)": true,
	} {
		for cut := range len(values) {
			var search volatileSearch
			_, _ = search.Write([]byte(values[:cut]))
			if _, _ = search.Write([]byte(values[cut:])); search.found != want {
				t.Errorf("%s, cut at %d: got %t", values, cut, search.found)
			}
		}
	}
}

func FuzzDigest(f *testing.F) {
	for _, seed := range []string{"6e340b9cffb37a98", "6e340b9cffb37a98x0badf00d", "6e340b9cffb37a98gs12x0badf00d"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if written := parseDigest(text).String(); parseDigest(written).shard != max(0, parseDigest(text).shard) {
			t.Fatalf("%q is read back as another shard from %q", text, written)
		}
	})
}

func TestLowCardinalityIsDroppedOnlyWhereTheBytesStayTheSame(t *testing.T) {
	for name, want := range map[string]string{
		"LowCardinality(Nullable(String))":                           "Nullable(String)",
		"Map(LowCardinality(String), Array(LowCardinality(String)))": "Map(String, Array(String))",
		"LowCardinality(UInt16)":                                     "",
		"Variant(LowCardinality(String), Map(String, UInt8))":        "",
		"Array(Enum8('LowCardinality(String)' = 1))":                 "",
		"SimpleAggregateFunction(any, LowCardinality(String))":       "",
	} {
		if got := withPlainStrings(name); got != cmp.Or(want, name) {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
