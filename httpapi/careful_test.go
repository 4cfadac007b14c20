package httpapi_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// careful posts to /v1/insert/ and a target such as "t?format=csv". headers are names and values in turn.
func (r *rig) careful(target, body string, headers ...string) chtest.Reply {
	return r.Do(v1Request("/v1/insert/", target, body, headers...))
}

func v1Request(route, target, body string, headers ...string) chtest.Request {
	table, query, _ := strings.Cut(target, "?")
	params := chtest.Params()
	for pair := range strings.FieldsFuncSeq(query, func(c rune) bool { return c == '&' }) {
		name, value, _ := strings.Cut(pair, "=")
		params.Set(name, value)
	}
	return chtest.Request{Path: route + table, Params: params, Header: header(headers...), Body: body}
}

func ackOf(t *testing.T, reply chtest.Reply) report.Ack {
	t.Helper()
	return chtest.Decode[report.Ack](t, reply)
}

// failure fails the test unless the reply has this status and an error with these words.
func failure(t *testing.T, reply chtest.Reply, status int, words ...string) (f report.Failure) {
	t.Helper()
	ok := json.Unmarshal(reply.Body, &f) == nil && reply.Status == status && f.Error != ""
	for _, word := range words {
		ok = ok && strings.Contains(f.Error, word)
	}
	if !ok {
		t.Errorf("want %d with %q, got %s", status, words, reply)
	}
	return f
}

const orderColumns = "id UInt8, name String, price Decimal(9, 2), day Date, at DateTime('UTC'), paid Bool"

func TestSamplesAsPeopleSaveThemGiveTheCleanRows(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("orders", orderColumns)
	const (
		csv = "id,name,price,day,at,paid\n3,\"Zoë, \"\"Z\"\"\",1234.5,2024-03-17,2024-03-17 12:00:00,true\n4,Bo,0.25,2024-12-31,2024-03-17 12:00:01,false\n"
		tsv = "id\tname\tprice\tday\tat\tpaid\n3\tZoë, \"Z\"\t1234.5\t2024-03-17\t2024-03-17 12:00:00\ttrue\n4\tBo\t0.25\t2024-12-31\t2024-03-17 12:00:01\tfalse\n"
		one = `{"id":3,"name":"Zoë, \"Z\"","price":1234.5,"day":"2024-03-17","at":"2024-03-17 12:00:00","paid":true}`
		two = `{"id":4,"name":"Bo","price":0.25,"day":"2024-12-31","at":"2024-03-17 12:00:01","paid":false}`
	)
	swap := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	above := func(text string) func(string) string { return func(s string) string { return text + s } }
	everywhere := map[string]func(string) string{
		"clean": swap(), "BOM": above("\ufeff"), "CRLF": swap("\n", "\r\n"), "blank rows": swap("\n", "\n\n"),
		"no last line break": strings.TrimSpace,
		"spelled dates":      swap("2024-12-31", "31.12.2024", "2024-03-17 12:00:00", "2024-03-17T13:00:00+01:00"),
		"epochs":             swap("2024-03-17 12:00:00", "1710676800", "2024-03-17 12:00:01", "1710676801000"),
		"3.0":                swap("\n3", "\n3.0", `"id":3`, `"id":3.0`),
	}
	tables := map[string]func(string) string{
		"title": above("Orders of March\n\n"), "header's case and padding": swap("id", " ID ", "name", "Name", "paid", "PAID "),
	}
	type saved struct{ name, media, body string }
	samples := []saved{
		{"semicolons and decimal commas", "text/csv", "id;name;price;day;at;paid\n3;\"Zoë, \"\"Z\"\"\";1234,5;2024-03-17;1710676800;TRUE\n4;Bo;0,25;2024-12-31;1710676801;FALSE\n"},
		{"another order", "text/csv; charset=utf-8", "paid,at,day,price,name,id\n1,1710676800,2024-03-17,1234.50,\"Zoë, \"\"Z\"\"\",3\n0,1710676801,2024-12-31,0.25,Bo,4\n"},
		{"tabs called CSV", "text/csv", tsv},
		{"quoted values", "application/json", swap(":true", `:"true"`, ":3,", `:"3",`)(one + two)},
		{"curl's own type", "application/x-www-form-urlencoded", one + "\n" + two},
	}
	for media, clean := range map[string]string{
		"text/csv": csv, "text/tab-separated-values": tsv, "application/x-ndjson": one + "\n" + two + "\n", "application/json": "[\n" + one + ",\n" + two + "\n]\n",
	} {
		for name, change := range everywhere {
			samples = append(samples, saved{name, media, change(clean)})
		}
		for name, change := range tables {
			if strings.HasPrefix(media, "text/") {
				samples = append(samples, saved{name, media, change(clean)})
			}
		}
	}
	for _, s := range samples {
		for _, route := range []string{"/v1/insert/", "/v1/stream/"} {
			if reply := r.Do(v1Request(route, "orders", s.body, "Content-Type", s.media)); !reply.OK() || !strings.Contains(reply.Text(), `{"rows":2,`) {
				t.Errorf("%s as %s to %s: %s", s.name, s.media, route, reply)
			}
		}
	}
	r.holds("SELECT *, count() FROM orders GROUP BY ALL ORDER BY id", fmt.Sprintf(
		`(3,'Zoë, "Z"',1234.5,'2024-03-17','2024-03-17 12:00:00',true,%d),(4,'Bo',0.25,'2024-12-31','2024-03-17 12:00:01',false,%[1]d)`, 2*len(samples)))
}

func TestWhatWouldChangeSilentlyIsRefusedByName(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("orders", orderColumns)
	for _, c := range []struct{ format, body, where, cause string }{
		{"json", "{\"id\":1}\n{\"id\":300}", `line 2, column "id", value "300"`, "range"},
		{"json", `{"price":1.005}`, `column "price", value "1.005"`, "digit"},
		{"json", `{"day":"2023-02-30"}`, `column "day", value "2023-02-30"`, ""},
		{"json", `{"day":"1960-01-01"}`, `column "day"`, "range"},
		{"json", `{"id":1,"colour":"red"}`, `column "colour"`, "skip_unknown=1"},
		{"csv", "id,day\n\n1,03/04/2024\n", `line 3, column "day", value "03/04/2024"`, "ambiguous"},
		{"csv", "id,name\n1,a\n2,\"cut", "line 3", "quote"},
		{"csv", "id,name\n1,Zo\xeb\n", "line 2", "UTF-8"},
		{"tsv", "id\tcolour\n1\tred\n", `line 1, column "colour"`, "no such column"},
		{"", "id,name\n1,a\n", "line 1", "JSON was assumed"},
	} {
		if f := failure(t, r.careful("orders?format="+c.format, c.body), 400, c.where, c.cause); len(f.BadRows) == 0 {
			t.Errorf("%q: no bad_rows", c.body)
		}
	}
	f := failure(t, r.careful("orders", strings.Repeat("{\"id\":1}\n{\"id\":-1}\n", 50_000)), 400)
	if len(f.BadRows) != 10 || f.BadRows[9].Line != 20 || f.BadRows[9].Value != "-1" {
		t.Errorf("of many bad rows it names %+v", f.BadRows)
	}
	r.holds("SELECT count() FROM orders", "(0)")

	r.careful("orders?format=csv&date_order=dmy&skip_unknown=1&decimal_mark=comma", "day;colour;price\n03/04/2024;red;1.234\n").MustOK(t)
	r.holds("SELECT day, price FROM orders", "('2024-04-03',1234)")
}

func TestTheCarefulAckKeysWaitsAndDryRuns(t *testing.T) {
	r := newRig(t, "[[tables]]\nmatch = '$db.u'\nkey_by_content = true")
	if ack := ackOf(t, r.careful("t?dry_run", `[{"id":8},{"id":9}]`, "Idempotency-Key", "k")); ack.Rows != 2 || !ack.DryRun || ack.Segment != "" {
		t.Errorf("a dry run: %+v", ack)
	}
	ack := ackOf(t, r.careful(r.table, compressed("gzip", `{"id":1}`), "Idempotency-Key", "k", "Content-Encoding", "gzip"))
	if ack.Rows != 1 || ack.Duplicate || ack.Delivered || ack.Segment == "" || ack.Guarantee != report.ExactlyOnce {
		t.Errorf("the first ack: %+v", ack)
	}
	r.Restart()
	if ack := ackOf(t, r.careful("t?insert_deduplication_token=k", `{"id":1}`)); !ack.Duplicate {
		t.Errorf("a repeat: %+v", ack)
	}
	if ack := ackOf(t, r.careful("t", `{"id":2}`, "X-Chproxy-Wait", "1m")); !ack.Delivered || r.db.Int("SELECT count() FROM t") != 2 {
		t.Errorf("a wait: %+v", ack)
	}
	r.db.Create("u", "id UInt64")
	if ackOf(t, r.careful("u", `{"id":1}`)).Duplicate || !ackOf(t, r.careful("u", `{"id":1}`)).Duplicate || ackOf(t, r.careful("u", `{"id":2}`)).Duplicate {
		t.Error("a table that keys by content does not")
	}

	r.db.Create("unseen", "id UInt64")
	r.link.Down()
	failure(t, r.careful("t?chproxy_wait=50ms", `{"id":3}`), 504, "still queued")
	failure(t, r.careful("unseen", `{"id":1}`), 503, "cannot be checked", "schema has not been seen")
	r.up()
	r.hasIDs(1, 2, 3)
}

func TestCarefulRequestsThatAreNotUnderstoodStoreNothing(t *testing.T) {
	r := newRig(t, "[limits]\nmax_row = '1KiB'\n[[producers]]\nname = 'app'\ntoken = 'token-of-the-app'\ntables = ['$db.t']")
	r.db.Create("closed", "id UInt64")
	for _, route := range []string{"/v1/insert/", "/v1/stream/"} {
		post := func(target string, headers ...string) chtest.Reply {
			return r.Do(v1Request(route, target, `{"id":9}`, headers...))
		}
		failure(t, post("t?dryrun=1"), 400, `"dryrun"`, "dry_run")
		failure(t, post("t?dry_run=maybe"), 400, "dry_run")
		failure(t, post("t?format=parquet"), 400, "parquet")
		failure(t, post("t?on_error=skip"), 400, "quarantine")
		failure(t, post("t?date_order=ymd"), 400, "dmy")
		failure(t, post("t", "Content-Type", "application/xml"), 415, "?format=")
		failure(t, post("t", "Content-Type", "multipart/form-data; boundary=b"), 415, "--data-binary")
		failure(t, post("t", "Content-Encoding", "gzip"), 400)
		failure(t, post("nothing"), 404, "nothing")
		failure(t, post("t", "Sec-Fetch-Site", "cross-site"), 403)
		failure(t, post("t", "Authorization", "Bearer another"), 403)
		failure(t, post("closed", "Authorization", "Bearer token-of-the-app"), 403, "closed")
		failure(t, r.Do(v1Request(route, "t", `{"s":"`+strings.Repeat("x", 2000)+`"}`)), 413, "limit")
		failure(t, r.Do(chtest.Request{Method: http.MethodPut, Path: route + "t", Body: `{"id":9}`}), 405, "POST")
		r.Do(v1Request(route, "t", `{"id":1}`, "Authorization", "Bearer token-of-the-app")).MustOK(t)
	}
	r.hasIDs(1, 1)
}

func TestACarefulInsertSeesAColumnAddedAMomentAgo(t *testing.T) {
	r := newRig(t, "")
	r.careful("t", `{"id":1}`).MustOK(t)
	r.db.SQL("ALTER TABLE t ADD COLUMN n UInt8 FIRST")
	// The new field comes long after the first rows were encoded, and would be skipped.
	r.careful("t?skip_unknown=1", strings.Repeat("{\"id\":2}\n", 10_000)+`{"id":3,"n":5}`).MustOK(t)
	r.holds("SELECT id, n, count() FROM t GROUP BY ALL ORDER BY id", "(1,0,1),(2,0,10000),(3,5,1)")
}

func TestBadRowsAreSetAsideOnceAndReplayedIntoAMendedTable(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("u", "id UInt64, n UInt8, day Date")
	const target, body = "u?format=csv&on_error=quarantine&date_order=dmy", "Title\n\nday;n;id\n01/02/2024;1;1\n03/04/2024;300;2\n05/06/2024;400;3"
	if ack := ackOf(t, r.careful(target+"&dry_run=1", body)); ack.Quarantined != 2 {
		t.Errorf("a dry run: %+v", ack)
	}
	for _, repeat := range []bool{false, true} {
		ack := ackOf(t, r.careful(target, body, "Idempotency-Key", "k"))
		if ack.Rows != 1 || ack.Quarantined != 2 || ack.Duplicate != repeat || len(ack.BadRows) != 2 || ack.BadRows[1].Line != 6 {
			t.Errorf("%+v", ack)
		}
	}
	// All of its rows are bad, and its key must still be taken.
	ackOf(t, r.careful("u?on_error=quarantine", `{"id":4,"n":500,"day":"2024-07-08"}`, "Idempotency-Key", "all bad"))
	r.holds("SELECT id FROM u", "(1)")

	r.db.SQL("ALTER TABLE u MODIFY COLUMN n UInt16")
	entries := chtest.Decode[report.Quarantine](t, r.Get("/v1/quarantine")).Entries
	if len(entries) != 2 || entries[0].Kind != report.Invalid || entries[0].Rows != 2 || !strings.Contains(entries[0].Reason, `line 5, column "n"`) {
		t.Fatalf("quarantine holds %+v", entries)
	}
	for _, entry := range entries {
		r.Do(chtest.Request{Path: "/v1/quarantine/" + entry.ID + "/replay"}).MustOK(t)
	}
	r.Flush()
	if !ackOf(t, r.careful("u?on_error=quarantine", `{"id":4,"n":500,"day":"2024-07-08"}`, "Idempotency-Key", "all bad")).Duplicate {
		t.Error("a repeat after the replay is stored")
	}
	r.holds("SELECT * FROM u ORDER BY id", "(1,1,'2024-02-01'),(2,300,'2024-04-03'),(3,400,'2024-06-05'),(4,500,'2024-07-08')")
}

func TestARefusedRequestLeavesNoBadRowsBehind(t *testing.T) {
	r := newRig(t, "[storage]\nmax_disk = '1MiB'\nsegment_size = '256KiB'\n")
	r.db.Create("u", "id UInt64, s String")
	body := r.db.SQL("SELECT 1 AS id, base64Encode(randomString(500000)) AS s FROM numbers(3) FORMAT JSONEachRow") + "\n" + `{"id":-1}`
	failure(t, r.careful("u?on_error=quarantine", body), 413)
	if entries := chtest.Decode[report.Quarantine](t, r.Get("/v1/quarantine")).Entries; len(entries) > 0 {
		t.Fatalf("quarantine holds %+v", entries)
	}
}
