package format

import (
	"math/rand/v2"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

var oneColumnBodies = map[string][]string{
	"LineAsString": {"a\r\n\nb\\t\tc", byteOrderMark + "a\n", "\n", "a\n\n"},
	"JSONAsString": {`{"a":"}\""} , {b}` + "\n{}", `[{"a":[1]},{}] ;`, byteOrderMark + "{};", "[]", "[{},]", "{},", "{};{}"},
	"JSONAsObject": {`{"n":1}{"n":2,"a":{"b":[]}}`, `[{"n":1},{"m":"2024-05-17"}]`, `{"n":300}`, `{"n":1,"n":2}`, "null", "{},;"},
}

var oneColumnTables = map[string][]string{
	"LineAsString": {"v String, m UInt8 MATERIALIZED length(v)"},
	"JSONAsString": {"v String", "v LowCardinality(Nullable(String))"},
	"JSONAsObject": {"v JSON(n UInt8)"},
}

func TestFormatsOfOneColumnLeaveTheServersRows(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	for format, bodies := range oneColumnBodies {
		d := &dice{Rand: rand.New(rand.NewPCG(*textSeed, 7))}
		var inserts []insert
		for _, body := range bodies {
			inserts = append(inserts, insert{format: format, body: body})
			for range *textTables / 8 {
				inserts = append(inserts, insert{format: format, body: d.damage(body)})
			}
		}
		for _, table := range oneColumnTables[format] {
			c.try(table, inserts...)
		}
	}
	c.require(0.8, 0.3)
}

func TestNamesInTSKV(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	var inserts []insert
	for _, body := range []string{"tskv\tid=1\te=b\n\n", "ID=1\n", "x=\\t\tid=1\n", "id=1", "id\n", "id=1\tid=2\n", "id=1\t\n", "i\\x64=1\n", byteOrderMark + "d=\\N\n"} {
		inserts = append(inserts, insert{format: "TSKV", body: body})
	}
	c.try("id UInt8, e Enum8('a' = 1, 'b' = 2), d UInt8 DEFAULT 7", inserts...)
	c.require(0.6, 1)
}

func TestAJSONValueThatARowLeavesOut(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	for _, typ := range []string{"JSON(e Enum8('a' = 1), d Date32)", "Tuple(p JSON(e Enum8('a' = 1)), q UInt8)"} {
		c.try("id UInt8, v "+typ, insert{format: "JSONEachRow", body: `{"id":1}`}, insert{format: "JSONEachRow", body: `{"v":null}`},
			insert{format: "JSONEachRow", body: `{"v":{}}`}, insert{format: "CSV", columns: []string{"id"}, body: "1"},
			insert{format: "CSVWithNames", body: "id\n1"}, insert{format: "Values", body: "(1, NULL)"}, insert{format: "TSV", body: "1\t\\N\n"})
	}
	c.require(0.8, 0)
}

func FuzzOneColumn(f *testing.F) {
	var plans []*Plan
	for _, c := range [][2]string{{"LineAsString", "v String"}, {"JSONAsString", "v Nullable(String)"}, {"JSONAsObject", "v JSON(n UInt8, a.b Array(Date))"}} {
		plan, err := NewPlan(tableOf(f, c[1]), c[0], nil, nil, Limits{})
		if err != nil {
			f.Fatal(err)
		}
		for _, body := range oneColumnBodies[c[0]] {
			f.Add(uint8(len(plans)), uint8(0), body)
		}
		plans = append(plans, plan)
	}
	f.Fuzz(func(t *testing.T, which, window uint8, body string) {
		checkAnyWindow(t, plans[int(which)%len(plans)], body, 8+int(window))
	})
}

// FuzzFlexible reaches Variant, Dynamic, typed paths, clocks and parameters in every text format.
func FuzzFlexible(f *testing.F) {
	schema := tableOf(f, "d Dynamic", "v Variant(Array(Dynamic), Bool, Date, Int8, String, Time64(3))",
		"j JSON(a Map(String, Tuple(p Variant(Date, UInt8))))", "t Nullable(DateTime)", "q QBit(BFloat16, 2)")
	var plans []*Plan
	for _, c := range [][2]string{
		{"JSONEachRow", `{"d":[{"a":[1,null]},{"a":[2.5]}],"v":[1,"a"],"j":{"a":{"k":{"p":1}}},"q":[1,2]}`},
		{"Values", "({'a':(1,[2.5])},'12:00:00','{}',now() - INTERVAL 1 DAY,[1,2]),(1,true,NULL,{p:DateTime},NULL)"},
		{"CSV", "\"['2024-05-17']\",\"[300]\",{},,[1,2]\n"}, {"TSV", "2024-05-17 10:20:30.5\t[1]\t{}\t\\N\t[1,2]\n"},
	} {
		plan, err := NewPlan(schema, c[0], nil, nil, Limits{})
		if err != nil {
			f.Fatal(err)
		}
		if _, _, err := through(plan, c[1], 256); err != nil {
			f.Fatal(c[0], err)
		}
		f.Add(uint8(len(plans)), uint8(0), c[1])
		plans = append(plans, plan)
	}
	f.Fuzz(func(t *testing.T, which, window uint8, body string) {
		checkAnyWindow(t, plans[int(which)%len(plans)], body, 8+int(window))
	})
}
