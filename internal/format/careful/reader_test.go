package careful_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/careful"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/format/render"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// table builds a schema from "name Type" or "name Type DEFAULT expression".
func table(t testing.TB, definitions ...string) *format.Schema {
	t.Helper()
	var columns []chtype.Column
	for _, definition := range definitions {
		var c chtype.Column
		definition, c.Expression, _ = strings.Cut(definition, " DEFAULT ")
		if c.Name, c.Type, _ = strings.Cut(definition, " "); c.Expression != "" {
			c.DefaultKind = chtype.Default
		}
		columns = append(columns, c)
	}
	schema, err := format.NewSchema(columns, "UTC", nil)
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

func newReader(t testing.TB, s *format.Schema, o careful.Options) *careful.Reader {
	t.Helper()
	r, err := careful.NewReader(s, o)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// feed presents a body in chunks of the given size, and adds up what comes back.
func feed(r *careful.Reader, body string, size int) (all careful.Chunk, err error) {
	src := []byte(body)
	for end := min(size, len(src)); ; {
		chunk, err := r.Decode(all.Data, src[all.Used:end], end == len(src), time.Unix(1e9, 0))
		all = careful.Chunk{Data: chunk.Data, Used: all.Used + chunk.Used, Rows: all.Rows + chunk.Rows,
			Bad: append(all.Bad, chunk.Bad...), Unknown: all.Unknown || chunk.Unknown}
		if err != nil || chunk.Used == 0 && end == len(src) {
			return all, err
		} else if chunk.Used == 0 {
			end = min(end+size, len(src))
		}
	}
}

// outcome words what was read: good rows as JSON lines, then bad ones, then the error.
func outcome(t testing.TB, s *format.Schema, all careful.Chunk, err error) string {
	t.Helper()
	renderer, renderErr := render.New(s.Columns)
	var text strings.Builder
	if renderErr == nil {
		renderErr = renderer.JSONLines(&text, bytes.NewReader(all.Data))
	}
	if renderErr != nil || strings.Count(text.String(), "\n") != all.Rows {
		t.Fatalf("%x are not %d stored rows: %v", all.Data, all.Rows, renderErr)
	}
	for _, bad := range all.Bad {
		fmt.Fprintf(&text, "bad %d|%s|%s|%s\n", bad.Line, bad.Column, bad.Value, bad.Cause)
	}
	if err != nil {
		if !errors.As(err, new(*careful.Error)) {
			t.Fatalf("%v is no *careful.Error", err)
		}
		fmt.Fprintf(&text, "error %v\n", err)
	}
	return strings.TrimSpace(text.String())
}

// read returns the outcome of a body, which must not depend on the size of its chunks.
func read(t testing.TB, s *format.Schema, o careful.Options, body string) string {
	t.Helper()
	var whole string
	for i, size := range []int{len(body) + 1, 1, 7} {
		all, err := feed(newReader(t, s, o), body, size)
		if got := outcome(t, s, all, err); i == 0 {
			whole = got
		} else if got != whole {
			t.Fatalf("%q in chunks of %d:\n%s\nbut whole:\n%s", body, size, got, whole)
		}
	}
	return whole
}

var (
	orderColumns = []string{"order_id UInt32", "name String", "day Date", "amount Decimal(9, 2)", "paid Bool", "note Nullable(String)"}
	orderRows    = `{"order_id":1,"name":"Zoë, Jo","day":"2024-05-17","amount":1234.50,"paid":true,"note":"a \"b\"\nc"}` + "\n" +
		`{"order_id":2,"name":"Kim","day":"2024-12-25","amount":-7.00,"paid":false}`
)

const (
	csvHeader = "order_id,name,day,amount,paid,note\n"
	csvRow1   = "1,\"Zoë, Jo\",2024-05-17,1234.50,true,\"a \"\"b\"\"\nc\"\n"
	csvRow2   = "2,Kim,2024-12-25,-7,false,\n"
	jsonRow1  = `{"order_id":1,"name":"Zoë, Jo","day":"2024-05-17","amount":1234.5,"paid":true,"note":"a \"b\"\nc"}`
	jsonRow2  = `{"order_id":2,"name":"Kim","day":"2024-12-25","amount":-7,"paid":false}`
)

// savedFiles all hold orderRows. Each name starts with the format that the sender claims.
var savedFiles = map[string]string{
	"csv clean":              csvHeader + csvRow1 + csvRow2,
	"csv without last break": csvHeader + csvRow1 + strings.TrimSpace(csvRow2),
	"csv BOM and CRLF":       "\ufeff" + strings.NewReplacer("\"\nc", "\"\nc", "\n", "\r\n").Replace(csvHeader+csvRow1+csvRow2),
	"csv CR":                 strings.NewReplacer("\"\nc", "\"\nc", "\n", "\r").Replace(csvHeader + csvRow1 + csvRow2),
	"csv blank rows":         "\n,,,,,\n" + csvHeader + "\n" + csvRow1 + ",,,,,\n  \n" + csvRow2 + "\n\n",
	"csv title":              "Orders of \"May,,,,,\nExported by,Kim\n\n" + csvHeader + csvRow1 + csvRow2,
	"csv title like a name":  "Name\n" + csvHeader + csvRow1 + csvRow2,
	"csv files joined":       "\ufeff" + csvHeader + csvRow1 + "\ufeff" + csvHeader + csvRow2,
	"csv reordered and padded": " PAID , Order ID , Name , Note , Day , Amount ,\n" +
		"Yes , 1.0 , \"Zoë, Jo\" , \"a \"\"b\"\"\nc\" , 17 May 2024 , \"1,234.50\" ,\n FALSE , 02 , Kim , , 12/25/2024 , -7.000e0 ,\n",
	"csv all quoted": `"order_id","name","day","amount","paid","note"` + "\n" +
		`"1","Zoë, Jo","2024-05-17","1234.50","true","a ""b""` + "\nc\"\n" + `"2","Kim","2024-12-25","-7","false",""`,
	"csv semicolons": "sep=;\norder_id;name;day;amount;paid;note\n" +
		"1;Zoë, Jo;17.05.2024;1.234,5;1;\"a \"\"b\"\"\nc\"\n2;Kim;25.12.2024 00:00;\u22127,00;0;\n",
	"csv tabs": "order_id\tname\tday\tamount\tpaid\tnote\n" +
		"1\tZoë, Jo\t2024/5/17\t1\u00a0234,50\ttrue\t\"a \"\"b\"\"\nc\"\n2\tKim\tDec 25, 2024\t-7\tfalse\t\n",
	"tsv from a database": "order_id\tname\tday\tamount\tpaid\tnote\n" +
		"1\tZoë, Jo\t2024-05-17\t1234.5\tt\ta \"b\"\\nc\n2\tKim\t2024-12-25\t-7\tf\t\n",
	"tsv from a spreadsheet": "order_id\tname\tday\tamount\tpaid\tnote\r\n" +
		"1\t\"Zoë, Jo\"\t17-May-2024\t1234,5\tTRUE\t\"a \"\"b\"\"\nc\"\r\n2\tKim\t20241225\t-7\tFALSE\t\r\n",
	"tsv that has commas": csvHeader + csvRow1 + csvRow2,
	"json lines":          jsonRow1 + "\n" + jsonRow2 + "\n",
	"json lines, Windows": "\ufeff\r\n" + jsonRow1 + "\r\n\r\n" + jsonRow2,
	"json array":          "[" + jsonRow1 + "," + jsonRow2 + "]",
	"json arrays joined":  "[]\n[\n" + jsonRow1 + "\n]\n[" + jsonRow2 + ",]\n",
	"json laid out":       strings.NewReplacer("{", "{\n  ", `,"`, ",\n  \"", `":`, `" : `, "}", "\n}\n").Replace(jsonRow1 + jsonRow2),
	"json of strings": `{"NOTE":"a \"b\"\u000ac","Order ID":"1","name":"Zo\u00eb, Jo","day":"2024-05-17T00:00:00Z","amount":"1234.5","paid":"true"}` +
		`{"order_id":2.0,"name":"Kim","day":1735084800,"amount":"-7","paid":0}`,
}

func formatOf(name string) careful.Options {
	return careful.Options{Format: strings.Fields(name)[0]}
}

func TestFilesAsPeopleSaveThemGiveTheCleanRows(t *testing.T) {
	schema := table(t, orderColumns...)
	for name, body := range savedFiles {
		if got := read(t, schema, formatOf(name), body); got != orderRows {
			t.Errorf("%s:\n%s", name, got)
		}
	}
}

func TestTheServerStoresWhatWasRead(t *testing.T) {
	db := chtest.NewDatabase(t)
	columns := append(orderColumns[:6:6], "n UInt64 DEFAULT order_id * 2", "at DateTime DEFAULT now()", "level Enum8('low' = 3)")
	name := db.Create("t", strings.Join(columns, ", "))
	all, err := feed(newReader(t, table(t, columns...), formatOf("csv")), savedFiles["csv semicolons"], 1000)
	if err != nil {
		t.Fatal(err)
	}
	db.Insert(name, "RowBinaryWithDefaults", string(all.Data)).MustOK(t)
	want := `(1,'Zoë, Jo','2024-05-17',1234.5,true,'a "b"\nc',2,1000000000,'low'),(2,'Kim','2024-12-25',-7,false,NULL,4,1000000000,'low')`
	if got := db.SQL("SELECT * REPLACE toUInt32(at) AS at FROM t ORDER BY order_id FORMAT Values"); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestFaultsAreNamed(t *testing.T) {
	schema := table(t, "id UInt8", "s String")
	for _, c := range []struct{ options, body, want string }{
		{"csv", "id,s\n1,\"a\nb\"\n300,c\n2,d", `{"id":1,"s":"a\nb"}` + "\n" + `{"id":2,"s":"d"}` + "\nbad 4|id|300|out of range for UInt8"},
		{"csv", "id,s\r\r300,c\r", "bad 3|id|300|"},
		{"csv", "id,s\n1,a\n2,\"b", `{"id":1,"s":"a"}` + "\nerror line 3: the body ends inside quotes"},
		{"csv", "id,s\n1\n", "bad 2|s|1|the row has 1 fields, but the header has 2"},
		{"csv", "id,s\n1,a,b\n", "bad 2||1,a,b|the row has 3 fields"},
		{"csv", "id,s\n1,\"a\"b\n", `bad 2||"a"b|text follows a closing quote`},
		{"csv", "1,a\n2,b\n", "error line 1: no header"},
		{"csv skip", "1,a\n2,id\n3,b\n", `error line 1: "1,a" looks like a row`},
		{"csv", "Title\nid,s,x\n1,a,b\n", `error line 2: "x" in the header: unknown field`},
		{"csv skip", "id,x,s\n1,b,a\n", `{"id":1,"s":"a"}`},
		{"csv", "id,s,ID\n1,a,1\n", `error line 1: "ID" in the header: another name`},
		{"csv", ",id,s\n0,1,a\n", "bad 2||0|field 1 has no name"},
		{"csv", "id,s\n1,a\n2,Zo\xeb\n", `{"id":1,"s":"a"}` + "\nerror line 3: the text is not UTF-8"},
		{"csv log", "id,s\n2,Zo\xeb\n1,a\n", `{"id":1,"s":"a"}` + "\nbad 2||2,Zo\ufffd|the text is not UTF-8"},
		{"json log", "{\"s\":\"\xeb\n{\"id\":1}", `{"id":1}` + "\nbad 1|"},
		{"json log", "\xff\xfe{\x00}\x00\n\x00", "error line 1: the text is not UTF-8"},
		{"csv", "\xff\xfei\x00d\x00\n\x00", "error line 1: the text is not UTF-8"},
		{"csv", "i\x00d\x00\n\x001\x00", "error line 1: the text is not UTF-8"},
		{"csv", "s\n\"\"\n\na\n", `{"s":""}` + "\n" + `{"s":"a"}`},
		{"tsv", "id\ts\n1\tC:\\new\n2\t\"q\"\n3\t\"a\" b\n4\t\\d+\\t", `{"id":1,"s":"C:\\new"}` + "\n" + `{"id":2,"s":"\"q\""}` + "\n" +
			`{"id":3,"s":"\"a\" b"}` + "\n" + `{"id":4,"s":"\\d+\\t"}`},
		{"json", "{\x00\"\x00i\x00d\x00\"\x00:\x001\x00}\x00", "error line 1: the text is not UTF-8"},
		{"json", "{\n \"s\": \"a\",\n \"id\": -1\n}", "bad 3|id|-1|out of range"},
		{"json", `{"id":1,"x":[2]}`, "bad 1|x|[2]|unknown field"},
		{"json skip", `{"id":1,"x":[2]}`, `{"id":1}`},
		{"json skip", `{"data":[{"id":1}]}`, `bad 1||{"data":[{"id":1}]}|none of the object's fields`},
		{"json", `{"id":1,"ID":2}`, `bad 1|id|"ID":2}|the object gives the column twice`},
		{"json", `{"id":1 "s":"a"}`, `bad 1||"s":"a"}|expected a comma`},
		{"json", "{\"s\":\"cut\n{\"id\":1,\n[INFO] text\n{\"id\":2}\n{\"id\":\n", `{"id":2}` + "\nbad 1|s||the data ends inside"},
		{"json", "[INFO] text\n{\"id\":2}", `{"id":2}` + "\nbad 1||[INFO] text|expected a JSON object"},
		{"json", `{"id":1}{"s":"a`, `{"id":1}` + "\nerror line 1: the body ends inside quotes"},
		{"json", "[{\"id\":1},\n", `{"id":1}` + "\nerror line 2: the body ends before the array's closing ]"},
		{"json", "[{\"id\":1},\n2]", `{"id":1}` + "\nerror line 2: expected an object"},
	} {
		o := formatOf(c.options)
		o.SkipUnknown, o.NonUTF8IsBad = strings.HasSuffix(c.options, "skip"), strings.HasSuffix(c.options, "log")
		got := read(t, schema, o, c.body)
		if faulty := strings.Contains(c.want, "bad ") || strings.Contains(c.want, "error "); !strings.HasPrefix(got, c.want) || !faulty && got != c.want {
			t.Errorf("%s %q:\n%s\nwant\n%s", c.options, c.body, got, c.want)
		}
	}
}

func TestAWholeLineIsConsumedAtOnceAndAHalfNever(t *testing.T) {
	schema := table(t, orderColumns...)
	for name, parts := range map[string][2]string{
		"csv":        {csvHeader + csvRow2, csvRow1[:len(csvRow1)-3]},
		"csv narrow": {"name\nKim\n", "Jo"},
		"json":       {jsonRow1 + "\n", jsonRow2[:len(jsonRow2)-1]},
		"json array": {"[" + jsonRow1, ""},
	} {
		chunk, err := newReader(t, schema, formatOf(name)).Decode(nil, []byte(parts[0]+parts[1]), false, time.Now())
		if err != nil || chunk.Rows != 1 || chunk.Used != len(parts[0]) {
			t.Errorf("%s: %d rows, %d of %d bytes, %v", name, chunk.Rows, chunk.Used, len(parts[0]), err)
		}
	}
}

func TestSkipCountsGoodAndBadRowsOnly(t *testing.T) {
	schema := table(t, "id UInt8", "v Float64")
	for name, body := range map[string]string{
		"csv":  "Title\nid;v\n1;0.5\n;\nid;v\nx;\n3;1.125\n",
		"json": "{\"id\":1}\n\nnoise\n{\"id\":3,\"v\":1.125}\n",
	} {
		r := newReader(t, schema, formatOf(name))
		r.Skip(2)
		all, err := feed(r, body, 3)
		if got := outcome(t, schema, all, err); got != `{"id":3,"v":1.125}` {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestBadRowsCanBeReplayedUnderAMendedSchema(t *testing.T) {
	narrow, wide := table(t, "id UInt8", "v Float64"), table(t, "id UInt16", "v Float64")
	for name, body := range map[string]string{
		"csv":  "Title\r\n V ; Id\r\n0.5;1\r\n1.125;300\r\n\"2\";400",
		"json": "[{\"id\":1},\n{\n\"id\":300,\"v\":1.125\n},{\"id\":400,\"v\":2}]",
	} {
		r := newReader(t, narrow, formatOf(name))
		all, err := feed(r, body, 5)
		if err != nil || all.Rows != 1 {
			t.Fatal(name, all.Rows, err)
		}
		replay := r.Header()
		for _, bad := range all.Bad {
			replay = append(replay, bad.Raw...)
		}
		if got := read(t, wide, formatOf(name), string(replay)); got != `{"id":300,"v":1.125}`+"\n"+`{"id":400,"v":2}` {
			t.Errorf("%s: %q gives %s", name, replay, got)
		}
	}
}

func TestAColumnAddedMeanwhileGetsItsValues(t *testing.T) {
	old, fresh := table(t, "id UInt8", "s String"), table(t, "x UInt8", "id UInt8", "s String")
	for name, body := range map[string]string{"csv": "id,s,x\n1,,2\n300,,2\n", "json": "{\"id\":1,\"x\":2}\n\n{\"id\":300}"} {
		for _, skip := range []bool{false, true} {
			r := newReader(t, old, careful.Options{Format: name, SkipUnknown: skip})
			if chunk, _ := r.Decode(nil, []byte(body), true, time.Now()); !chunk.Unknown {
				t.Fatalf("%s: the field is not reported", name)
			}
			r.Rewind()
			r.SetSchema(fresh)
			all, err := feed(r, body, len(body))
			if got := outcome(t, fresh, all, err); all.Unknown || !strings.HasPrefix(got, `{"x":2,"id":1}`+"\nbad 3|id|") {
				t.Errorf("%s: %s", name, got)
			}
		}
	}
}

func TestDecodeReturnsEarly(t *testing.T) {
	schema := table(t, "s FixedString(1000)")
	for name, c := range map[string]struct {
		stopAtBad bool
		body      string
		most      int
	}{
		"many rows":     {false, strings.Repeat("{\"s\":\"\"}\n", 5000), 3000},
		"many bad rows": {false, strings.Repeat("x\n", 50000), 5000},
		"a bad row":     {true, "{}\nx\n{}\n", len("{}\nx\n")},
	} {
		chunk, err := newReader(t, schema, careful.Options{Format: "json", StopAtBad: c.stopAtBad}).Decode(nil, []byte(c.body), true, time.Now())
		if err != nil || chunk.Used == 0 || chunk.Used > c.most {
			t.Errorf("%s: used %d bytes, %v", name, chunk.Used, err)
		}
	}
}

func TestLimitsStopTheBody(t *testing.T) {
	schema := table(t, "s String", "a Array(FixedString(60))")
	for name, body := range map[string]string{
		"csv open quote":   "s,a\n\"" + strings.Repeat("x\n", 100),
		"json endless":     `{"s":"` + strings.Repeat("x", 200),
		"json deep":        `{"s":[[[[]]]]}`,
		"json when stored": `{"a":["","",""]}`,
	} {
		o := formatOf(name)
		o.Limits = format.Limits{Depth: 3, RowBytes: 100}
		if _, err := newReader(t, schema, o).Decode(nil, []byte(body), false, time.Now()); !errors.Is(err, format.ErrLimit) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for _, o := range []careful.Options{{Format: "xml"}, {Format: "csv", DateOrder: "ymd"}, {Format: "csv", DecimalMark: "."}} {
		if _, err := careful.NewReader(table(t, "id UInt8"), o); err == nil {
			t.Errorf("%+v is taken", o)
		}
	}
}
