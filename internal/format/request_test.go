package format

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// stores transcodes a body for a request, ships it into a new table, and returns what that holds.
func (c *court) stores(columns string, in insert, r Request) string {
	c.t.Helper()
	c.db.SQL("CREATE OR REPLACE TABLE t (" + columns + ", last UInt8 MATERIALIZED 0) ENGINE = Memory")
	schema := c.describe("t")
	plan, err := NewPlan(schema, in.format, in.columns, in.settings, Limits{})
	var rows bytes.Buffer
	if err == nil {
		_, err = plan.Transcode(&rows, strings.NewReader(in.body), r)
	}
	if err != nil {
		return err.Error()
	}
	c.send("t", in.shipment(schema, rows.Bytes()), "").MustOK(c.t)
	return c.db.SQL("SELECT * FROM t")
}

var clockCalls = []string{
	"now()", "NOW( )", "now", "now('Asia/Tokyo')", "now64()", "now64(6)", "now64(0, 'UTC')", "today()", "yesterday()", "UTCTimestamp()", "utc_timestamp()",
	"CURRENT_TIMESTAMP", "current_timestamp()", "CURRENT_DATE", "curdate()", "localtimestamp", "nowInBlock()", "now() - 90", "today() + 3",
	"now() - INTERVAL 2 HOUR", "now64() + interval 200 day", "now() + toIntervalMinute(5)", "today() - INTERVAL 1 WEEK",
}

// The server's clock cannot be set, so each call is compared with the server's own value of it a
// moment before and a moment after.
func TestTheClocksOfValuesAgreeWithTheServers(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	zone := map[string]string{"session_timezone": "America/New_York"}
	for _, typ := range []string{"DateTime", "Nullable(DateTime64(6, 'Asia/Kolkata'))", "Date", "Date32", "UInt32", "String"} {
		c.db.SQL("CREATE OR REPLACE TABLE t (v " + typ + ", _by String MATERIALIZED getSetting('log_comment')) ENGINE = Memory")
		schema, taken := c.describe("t"), 0
		for i, call := range clockCalls {
			in := insert{format: "Values", settings: zone, body: "(" + call + ")"}
			if _, _, err := in.transcode(schema); errors.Is(err, ErrUnsure) {
				continue
			}
			c.send("t", in, fmt.Sprint(i, " a")).MustOK(t)
			rows, _, err := in.transcode(schema)
			if err != nil {
				t.Fatal(call, err)
			}
			c.send("t", in, fmt.Sprint(i, " c")).MustOK(t)
			c.send("t", shipment(schema, rows), fmt.Sprint(i, " b")).MustOK(t)
			taken++
		}
		if wrong := c.db.SQL(`SELECT splitByChar(' ', _by)[1] AS call, arraySort(groupArray((_by, v))).2 AS v3 FROM t GROUP BY call
			HAVING v3 != arraySort(v3) OR length(toString(v3[1])) != length(toString(v3[2]))`); wrong != "" || taken < 10 {
			t.Errorf("%s: %d calls are taken, and these give other values: %s", typ, taken, wrong)
		}
	}
}

func TestValuesThatBelongToTheRequest(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	r := Request{Time: time.Date(2021, 2, 3, 20, 5, 6, 123456789, time.UTC), User: "ada", QueryID: "q-1"}
	tokyo := map[string]string{"session_timezone": "Asia/Tokyo"}
	for _, test := range []struct {
		columns string
		in      insert
		want    string
	}{
		{"a DateTime, b DateTime64(6), c Date, d String", insert{format: "Values", body: "(now(), now64(4), yesterday(), today())"},
			"2021-02-03 20:05:06\t2021-02-03 20:05:06.123400\t2021-02-02\t2021-02-03"},
		{"a Date, b Date DEFAULT today(), c String DEFAULT toString(toDateTime(0))",
			insert{format: "Values", columns: []string{"a"}, settings: tokyo, body: "(today())"}, "2021-02-04\t2021-02-04\t1970-01-01 09:00:00"},
		{"a DateTime DEFAULT CURRENT_TIMESTAMP, b DateTime DEFAULT now() + INTERVAL 1 DAY, now UInt32 DEFAULT 7, c UInt32 DEFAULT now",
			insert{format: "JSONEachRow", body: "{}"}, "2021-02-03 20:05:06\t2021-02-04 20:05:06\t7\t7"},
		{"a String DEFAULT currentUser(), b LowCardinality(String) DEFAULT user(), c Nullable(String) DEFAULT query_id(), " +
			"d String DEFAULT initialQueryID(), e String DEFAULT current_user, f String DEFAULT currentUser()",
			insert{format: "JSONEachRow", body: `{"f":"given"}`}, "ada\tada\tq-1\tq-1\tada\tgiven"},
	} {
		if got := c.stores(test.columns, test.in, r); got != test.want {
			t.Errorf("%s:\n got %s\nwant %s", test.columns, got, test.want)
		}
	}
}

func TestParametersInValuesLeaveTheServersRows(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	for column, parameters := range map[string][]string{
		"UInt8":                 {"UInt8=7", "UInt8=300", "UInt64=200", "Int8=-1", "String=12", "UInt8=x", "Nullable(UInt8)=\\N", "Float64=2"},
		"Int64":                 {"Int64=-9223372036854775808", "Int16=-5", "UInt32=4294967295", "Nullable(Int32)=1"},
		"Float64":               {"Float64=0.1", "Float64=63718106.170212345678", "Float64=1e300", "Int32=-3", "Float64=-0", "Float64=nan"},
		"Float32":               {"Float32=0.1", "Float32=63718106.1702", "Float32=3.4e38"},
		"Decimal(18, 4)":        {"Decimal(18, 4)=12345678901234.5678", "Decimal64(4)=-0.5"},
		"String":                {`String=a\tb\\'"é`, "String=", "String=a\tb", "String=\\N", "UInt8=1", "String=a\nb", "Identifier=x"},
		"Nullable(String)":      {"Nullable(String)=\\N", "String=a", "Nullable(String)=NULL"},
		"DateTime('UTC')":       {"DateTime=2024-05-17 10:20:30", "DateTime('Asia/Tokyo')=2024-10-27 02:30:00", "DateTime=1715941230", "DateTime=2024-05-17T10:20:30Z"},
		"DateTime64(3)":         {"DateTime64(3)=2024-05-17 10:20:30.123", "DateTime64(3, 'Asia/Tokyo')=1715941230.5", "DateTime64(6)=2024-05-17 10:20:30"},
		"Date":                  {"Date=2024-05-17", "String=2024-05-17"},
		"Bool":                  {"Bool=true", "Bool=0"},
		"UUID":                  {"UUID=3f2b8c1e-9a47-4d05-b6e3-71c0d5a98e24", "String=3f2b8c1e-9a47-4d05-b6e3-71c0d5a98e24"},
		"Enum8('a' = 1)":        {"Enum8('a' = 1)=a", "String=a", "String=b"},
		"Array(Nullable(Int8))": {"Array(Nullable(Int8))=[1, NULL]", "Array(Nullable(Int8))=[]"},
		"Map(String, Float64)":  {"Map(String, Float64)={'a':0.1}"},
		"Tuple(IPv4, Int256)":   {"Tuple(IPv4, Int256)=('1.2.3.4',-123456789012345678901234567890)"},
	} {
		inserts := []insert{{format: "Values", body: "({missing:UInt8})"}}
		for _, parameter := range parameters {
			at := strings.LastIndexByte(parameter, '=')
			body := strings.ReplaceAll("({p:@}), ( { p : @ } )", "@", parameter[:at])
			inserts = append(inserts, insert{format: "Values", body: body, params: map[string]string{"p": parameter[at+1:]}},
				insert{format: "Values", body: body, params: map[string]string{"p": parameter[at+1:]},
					settings: map[string]string{"session_timezone": "Europe/Berlin", "precise_float_parsing": "0"}})
		}
		c.try("v "+column, inserts...)
	}
	c.try("v DateTime64(3)", insert{format: "Values", body: "({p:DateTime64(3)}), (5), ('2024-05-17 10:20:30')", params: map[string]string{"p": "1715941230"}})
	c.require(0.8, 0.5)
}

func TestRefusalsOfAStatementHaveTheServersWords(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	c.try("a UInt8, m UInt8 MATERIALIZED 1, n Nested(x UInt8, y UInt8)",
		insert{format: "CSV", columns: []string{"b"}, body: "1"}, insert{format: "CSV", columns: []string{"a", "a"}, body: "1,1"},
		insert{format: "CSV", columns: []string{"m"}, body: "1"}, insert{format: "NoSuchFormat", body: "1"},
		insert{format: "LineAsString", body: "1"}, insert{format: "JSONAsString", body: "{}"},
		insert{format: "JSONEachRow", body: `{"a":"x"}`}, insert{format: "JSONEachRow", body: `{"n.x":[1]}`},
		insert{format: "JSONEachRow", settings: map[string]string{"input_format_skip_unknown_fields": "0"}, body: `{"b":1}`},
		insert{format: "Values", columns: []string{"a"}, body: "({p:UInt8})"}, insert{format: "Values", columns: []string{"a"}, body: "('x')"},
		insert{format: "RowBinary", body: "\x01"}, insert{format: "RowBinary", body: "\x01\x05\x01"},
		insert{format: "RowBinaryWithNames", body: "\x01\x01z\x01"}, insert{format: "RowBinaryWithNamesAndTypes", body: "\x01\x01a\x04Int8\x01"})
	if c.require(0, 1); c.worded < c.bad {
		t.Error("want them all in the server's words")
	}
}

func TestWhatIsLeftToTheServerHasAReason(t *testing.T) {
	t.Parallel()
	schema := tableOf(t, "a UInt8", "b AggregateFunction(sum, UInt8)", "c DateTime", "d Bool")
	yes := map[string]string{"bool_true_representation": "yes"}
	for _, c := range []struct {
		in   insert
		want Reason
	}{
		{insert{format: "Parquet"}, ReasonFormat},
		{insert{format: "JSONEachRow", body: `{"b":"x"}`}, ReasonType},
		{insert{format: "JSONEachRow", body: `{"c":"10:20 May 3"}`}, ReasonValue},
		{insert{format: "Values", columns: []string{"a"}, body: "(1 + 1)"}, ReasonExpression},
		{insert{format: "Values", columns: []string{"a"}, body: "(length('a'))"}, ReasonExpression},
		{insert{format: "CSV", columns: []string{"a.size0"}}, ReasonColumns},
		{insert{format: "TSKV", settings: yes, body: "d=yes\n"}, ReasonSetting},
		{insert{format: "TSKV", settings: yes, body: "a=1\n"}, ""},
	} {
		if _, _, err := c.in.transcode(schema); ReasonOf(err) != c.want || errors.Is(err, ErrUnsure) != (c.want != "") {
			t.Errorf("%v: %v has the reason %q, want %q", c.in, err, ReasonOf(err), c.want)
		}
	}
}
