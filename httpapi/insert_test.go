package httpapi_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestTheStatementMayBeAnywhere(t *testing.T) {
	r := newRig(t, "")
	for _, request := range []chtest.Request{
		{Params: chtest.Params("query", "INSERT INTO t FORMAT JSONEachRow"), Body: `{"id":1}`},
		{Body: "INSERT INTO t FORMAT JSONEachRow\n" + `{"id":2}`},
		{Params: chtest.Params("query", "INSERT INTO t"), Body: `FORMAT JSONEachRow {"id":3}`},
		{Params: chtest.Params("query", `INSERT INTO t FORMAT JSONEachRow {"id":4}`)},
		{Params: chtest.Params("query", "INSERT INTO t (id) VALUES (5),"), Body: "(6)"},
		{Path: "/query", Body: "insert into table " + r.table + " (id) values (7)"},
		{Params: chtest.Params("query", "INSERT INTO {d:Identifier}.{t:Identifier} FORMAT CSV", "param_d", r.db.Name, "param_t", "t"), Body: "8,"},
		{Params: chtest.Params("database", "system"), Header: header("X-ClickHouse-Database", r.db.Name), Body: "INSERT INTO t (id) VALUES (9)"},
		{Path: "/?query=INSERT+INTO+t+(id)+VALUES+(10);", Header: header("Content-Type", "application/x-www-form-urlencoded")},
		{Body: "/*" + strings.Repeat(" long ", 9000) + "*/ INSERT INTO t (id) VALUES (11)"},
	} {
		went(t, r.Do(request), "transcoded")
	}
	r.hasIDs(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)
}

func TestRequestsOfTheShapeThatLogShippersSend(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("logs", "id UInt64, ts DateTime64(3, 'UTC')")
	r.Get("/?query=SELECT%201").MustOK(t)
	for id := range 2 {
		vector := chtest.Request{
			Params: chtest.Params("query", "INSERT INTO {database:Identifier}.{table:Identifier} FORMAT JSONEachRow", "param_database", r.db.Name,
				"param_table", "logs", "input_format_import_nested_json", "1", "input_format_skip_unknown_fields", "1",
				"date_time_input_format", "best_effort", "insert_distributed_one_random_shard", "1", "async_insert", "1"),
			Header: header("Content-Encoding", "gzip", "Content-Type", "application/x-ndjson"),
			Body:   compressed("gzip", fmt.Sprintf(`{"id":%d,"ts":"2026-01-02T03:04:05.678901234Z","host":"h"}`, id)),
		}
		went(t, r.Do(vector), "transcoded")
		fluentBit := `{"ts":"2026-01-02T03:04:05.678901Z","id":2}{"ts":"2026-01-02T03:04:05.678901Z","id":2}`
		went(t, r.Do(chtest.Request{Path: "/?query=INSERT+INTO+logs+FORMAT+JSONEachRow", Body: fluentBit}), "transcoded")
		r.Get("/?query=SELECT%201").MustOK(t)
		r.link.Down()
	}
	r.link.Up()
	r.holds("SELECT toString(ts), count(), sum(id) FROM logs GROUP BY ts", "('2026-01-02 03:04:05.678',6,9)")
}

func TestAMultipartFormCarriesTheQueryAndItsParameters(t *testing.T) {
	r := newRig(t, "")
	form := func(file string, fields ...string) chtest.Reply {
		var body bytes.Buffer
		w := multipart.NewWriter(&body)
		for i := 0; i < len(fields); i += 2 {
			_ = w.WriteField(fields[i], fields[i+1])
		}
		if file != "" {
			part, _ := w.CreateFormFile("outside", "outside")
			_, _ = io.WriteString(part, file)
		}
		_ = w.Close()
		return r.Do(chtest.Request{Header: header("Content-Type", w.FormDataContentType()), Body: body.String()})
	}
	went(t, form("", "query", "INSERT INTO {t:Identifier} (id) VALUES (1)", "param_t", "t"), "transcoded")
	went(t, form("", "query", "INSERT INTO t (id) VALUES ({n:UInt8})", "param_n", "2"), "transcoded")
	went(t, form("3\n", "query", "INSERT INTO t (id) SELECT n FROM outside", "outside_structure", "n UInt8"), "direct")
	if got := went(t, form("", "query", "SELECT {n:UInt8}", "param_n", "7"), "direct").Text(); got != "7" {
		t.Errorf("a form's SELECT gave %q", got)
	}
	refused(t, r.Do(chtest.Request{Header: header("Content-Type", "multipart/form-data; boundary=b"), Body: "--b\r\nbroken"}), 400, 36)
	r.hasIDs(1, 2, 3)
}

func compressed(encoding, text string) string {
	var out bytes.Buffer
	var w io.WriteCloser
	switch encoding {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "deflate":
		w = zlib.NewWriter(&out)
	case "zstd":
		w, _ = zstd.NewWriter(&out, zstd.WithWindowSize(64<<10))
	case "lz4":
		w = lz4.NewWriter(&out)
	case "br":
		w = brotli.NewWriter(&out)
	case "xz":
		w, _ = xz.NewWriter(&out)
	}
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func TestEveryEncodingIsReadWholeOrRefused(t *testing.T) {
	r := newRig(t, "")
	for n, encoding := range []string{"gzip", "deflate", "zstd", "lz4", "br", "xz"} {
		body := compressed(encoding, fmt.Sprintf("INSERT INTO t FORMAT JSONEachRow\n{\"id\":%d}", n))
		went(t, r.Do(chtest.Request{Header: header("Content-Encoding", encoding), Body: body}), "transcoded")
		if cut := r.Do(chtest.Request{Header: header("Content-Encoding", encoding), Body: body[:len(body)-2]}); cut.Status != 400 {
			t.Errorf("%s, cut short: %s", encoding, cut)
		}
	}
	// The server writes its own blocks for us to send back.
	blocks := func(text string) string {
		return string(r.db.Do(chtest.Request{Params: chtest.Params("compress", "1"), Body: "SELECT '" + text + "' FORMAT RawBLOB"}).Body)
	}
	went(t, r.post(blocks("INSERT INTO t (id) VALUES (6)"), "decompress", "1"), "transcoded")
	if got := r.post(blocks("SELECT 41 + 1"), "decompress", "1").Text(); got != "42" {
		t.Errorf("a compressed SELECT gave %q", got)
	}
	// Under compress=1 a client reads errors as blocks too. The server does the unpacking here.
	framed := r.post("INSERT INTO t (id) FORMAT CSV seven", "compress", "1")
	r.db.Create("errors", "text String")
	r.db.Insert("errors", "RawBLOB", string(framed.Body), "decompress", "1").MustOK(t)
	framed.Body = []byte(r.db.SQL("SELECT text FROM errors FORMAT RawBLOB"))
	refused(t, framed, 400, 117, "row 1")
	refused(t, r.insert(`{"id":9}`, "Content-Encoding", "identity"), 501, 48)
	r.hasIDs(0, 1, 2, 3, 4, 5, 6)
}

func TestTheAckLooksLikeClickHousesAndNamesTheBatch(t *testing.T) {
	r := newRig(t, "")
	r.insert(`{"id":1}`).MustOK(t)
	reply := went(t, r.Insert("t", "JSONEachRow", `{"id":2}{"id":3}`, "query_id", "mine\x01"), "transcoded")
	var summary map[string]string
	if err := json.Unmarshal([]byte(reply.Header.Get("X-ClickHouse-Summary")), &summary); err != nil || summary["written_rows"] != "2" ||
		summary["result_rows"] != "2" || summary["result_bytes"] != summary["written_bytes"] {
		t.Errorf("summary %v: %v", summary, err)
	}
	if got := reply.Header.Get("Content-Type"); got != "text/plain; charset=UTF-8" {
		t.Errorf("the ack's Content-Type is %q", got)
	}
	if len(reply.Body) > 0 || reply.Header.Get("X-ClickHouse-Query-Id") != "mine" {
		t.Errorf("reply %s with %v", reply, reply.Header)
	}
	r.Flush()
	segment, batch, _ := strings.Cut(reply.Header.Get("X-Chproxy-Batch"), "/")
	found := chtest.Decode[report.Shipments](t, r.Get("/v1/shipments?segment="+segment)).Shipments
	if batch != "1" || len(found) != 1 || found[0].Rows != 3 {
		t.Errorf("batch %q of segment %q was shipped as %+v", batch, segment, found)
	}
}

func TestRequestsThatCarryNoRows(t *testing.T) {
	r := newRig(t, "")
	for _, path := range []string{"/", "/ping", "/healthz", "/readyz"} {
		if reply := r.Get(path); !reply.OK() || reply.Text() != "Ok." {
			t.Errorf("GET %s: %s", path, reply)
		}
	}
	refused(t, r.post(""), 400, 62)
	refused(t, r.post("INSERT INTO"), 400, 62)
	refused(t, r.Get("/?query=INSERT+INTO+t+(id)+VALUES+(1)"), 500, 164)
	refused(t, r.open("INSERT INTO t (id) VALUES (1)").reply(), 411, 381)
	refused(t, r.Do(chtest.Request{Path: "/?query=%zz"}), 400, 36)
	refused(t, r.Insert("missing", "JSONEachRow", `{"id":1}`), 404, 60)
	refused(t, r.Insert("missing.t", "JSONEachRow", `{"id":1}`), 404, 81)
	refused(t, r.Insert("t", "JSONEachRow", "", "no_such_setting", "1"), 404, 115)

	// An empty insert loads the schema, so that rows are checked in an outage.
	went(t, r.insert(""), "empty")
	r.link.Down()
	r.Restart()
	refused(t, r.insert(`{"id":"x"}`), 400, 27)
	if reply := r.Get("/readyz"); !reply.OK() || r.Table(r.table).PendingRows != 0 {
		t.Errorf("/readyz: %s; status: %+v", reply, r.Table(r.table))
	}
}

func TestABadRowRefusesTheWholeRequest(t *testing.T) {
	r := newRig(t, "")
	refused(t, r.insert(`{"id":1}`+"\n"+`{"id":"seven"}`+"\n"+`{"id":3}`), 400, 27, "row 2", `"id"`, "UInt64")

	// A client that reads only after it has sent everything still gets the reason.
	body := `{"id":"seven"}` + strings.Repeat(`{"id":1}`, 1<<20)
	s := r.open("INSERT INTO t FORMAT JSONEachRow", fmt.Sprint("Content-Length: ", len(body)))
	s.send(body)
	refused(t, s.reply(), 400, 27, "row 1")
	r.hasIDs()
	if n := r.metric(`refused_requests_total{reason="bad_data"}`); n != 2 {
		t.Errorf("%v refusals were counted", n)
	}
}

func TestACutOffUploadStoresNothing(t *testing.T) {
	r := newRig(t, "")
	rows := strings.Repeat(`{"id":1}`+"\n", 20_000)
	for _, query := range []string{"INSERT INTO t FORMAT JSONEachRow", "INSERT INTO t FORMAT JSONColumns"} {
		for framing, sent := range map[string]string{
			fmt.Sprint("Content-Length: ", 2*len(rows)): rows,
			"Transfer-Encoding: chunked":                fmt.Sprintf("%x\r\n%s\r\n", len(rows), rows),
		} {
			s := r.open(query, framing, "Idempotency-Key: k")
			s.send(sent)
			_ = s.CloseWrite()
			refused(t, s.reply(), 400, 33)
		}
	}
	r.insert(`{"id":2}`, "Idempotency-Key", "k").MustOK(t)
	r.hasIDs(2)
}

func TestExpectIsAnsweredAfterTheStatementIsChecked(t *testing.T) {
	r := newRig(t, "")
	refused(t, r.open("INSERT INTO missing FORMAT CSV", "Content-Length: 2000000", "Expect: 100-continue").reply(), 404, 60)
	s := r.open("INSERT INTO t FORMAT CSV", "Content-Length: 3", "Expect: 100-continue")
	if reply := s.reply(); reply.Status != http.StatusContinue {
		t.Fatalf("got %s", reply)
	}
	s.send("1,a")
	went(t, s.reply(), "transcoded")
	r.hasIDs(1)
}

func TestKeywordsQuotesHeadersAndNulls(t *testing.T) {
	r := newRig(t, "")
	went(t, r.post(`/* c */ insert into t values (1,'x FORMAT CSV'),(2,'it''s ),( VALUES');`), "transcoded")
	went(t, r.Insert("t", "CSVWithNames", "id,s\n3,a\n"), "transcoded")
	went(t, r.Insert("t", "CSVWithNames", "s,id\n\"b\nc\",4\n"), "transcoded")
	r.holds("SELECT * FROM t ORDER BY id", `(1,'x FORMAT CSV'),(2,'it\'s ),( VALUES'),(3,'a'),(4,'b\nc')`)

	r.db.SQL("CREATE TABLE `a.b (old)` (`size, kg` UInt8, n UInt8) ENGINE = MergeTree ORDER BY n")
	went(t, r.post("INSERT INTO `a.b (old)`(`size, kg`,\"n\") VALUES (5,6)"), "transcoded")
	went(t, r.post("INSERT INTO `a.b (old)`(`size, kg`,\"n\") VALUES (3+4,8)"), "verbatim")
	r.holds("SELECT * FROM `a.b (old)` ORDER BY n", "(5,6),(7,8)")

	r.db.Create("nulls", "id UInt64, n Nullable(UInt8) DEFAULT 9, d UInt64 DEFAULT id*2")
	went(t, r.Insert("nulls", "JSONEachRow", `{"id":1}{"id":2,"n":null}{"id":3,"n":0,"d":0}`), "transcoded")
	r.holds("SELECT n, d FROM nulls ORDER BY id", "(9,2),(NULL,4),(0,0)")
}

func TestTimesAreReadInTheServersZone(t *testing.T) {
	t.Parallel()
	r := rigOn(t, chtest.Private(t, "Europe/Berlin").NewDatabase(), "", "TZ=UTC")
	r.db.Create("iso", "v DateTime64(3)")
	iso := `{"v":"2024-03-01T12:00:00.250Z"}{"v":"2024-03-01T14:00:00.250+02:00"}`
	went(t, r.Insert("iso", "JSONEachRow", iso), "transcoded")
	if strict := r.Insert("iso", "JSONEachRow", iso, "date_time_input_format", "basic"); strict.Status != 400 {
		t.Errorf("strict parsing: %s", strict)
	}
	r.holds("SELECT toUnixTimestamp64Milli(v) FROM iso", "(1709294400250),(1709294400250)")

	r.db.Create("zones", "a DateTime, b DateTime64(6, 'Asia/Tokyo')")
	went(t, r.Insert("zones", "CSV", "2024-03-01 12:00:00,2024-03-01 12:00:00"), "transcoded")
	r.holds("SELECT toUInt32(a), toUnixTimestamp64Micro(b) FROM zones", "(1709290800,1709262000000000)")

	gapAndOverlap := "2024-03-31 02:30:00\n2024-10-27 02:30:00\n"
	r.db.Create("proxied", "v DateTime")
	r.db.Insert(r.db.Create("direct", "v DateTime"), "TSV", gapAndOverlap).MustOK(t)
	r.Insert("proxied", "TSV", gapAndOverlap).MustOK(t)
	r.holds("SELECT toUInt32(v) FROM proxied ORDER BY v", r.db.SQL("SELECT toUInt32(v) FROM direct ORDER BY v FORMAT Values"))
}

func TestFormatsColumnListsAndClientsMergeIntoOneInsert(t *testing.T) {
	r := newRig(t, "")
	native := string(r.db.Do(chtest.Request{Body: "SELECT toUInt64(5) AS id FORMAT Native"}).Body)
	for _, reply := range []chtest.Reply{
		r.Insert("t", "JSONEachRow", `{"id":1}`, "query_id", "a", "async_insert", "1", "wait_for_async_insert", "0", "log_comment", "x"),
		r.Insert("t (s, id)", "CSV", "b;2", "format_csv_delimiter", ";", "session_id", "s", "max_execution_time", "1", "max_memory_usage", "1"),
		r.Insert("t (id)", "RowBinary", "\x03\x00\x00\x00\x00\x00\x00\x00", "default_format", "Native", "client_protocol_version", "54460",
			"compress", "1", "network_compression_method", "ZSTD", "network_zstd_compression_level", "3"),
		r.post("INSERT INTO t SETTINGS async_insert = 1 VALUES (4, 'd')", "enable_http_compression", "1", "wait_end_of_query", "1"),
		r.Insert("t (id)", "Native", native, "date_time_input_format", "best_effort", "cast_string_to_dynamic_use_inference", "1",
			"cancel_http_readonly_queries_on_client_close", "1", "send_progress_in_http_headers", "1", "http_headers_progress_interval_ms", "120000"),
		r.Insert("t", "JSONEachRow", `{"id":6}`, "input_format_import_nested_json", "1", "input_format_skip_unknown_fields", "1"),
	} {
		went(t, reply, "transcoded")
	}
	r.hasIDs(1, 2, 3, 4, 5, 6)
	if inserts := r.link.Inserts(); len(inserts) != 1 {
		t.Errorf("%d inserts", len(inserts))
	}
}

func TestSettingsReachTheServerAndNoneStopsTheQueue(t *testing.T) {
	r := newRig(t, "")
	went(t, r.Insert("t", "CSV", "1,a", "insert_quorum", "2"), "transcoded")
	went(t, r.Insert("t", "CSV", "2,a", "materialize_skip_indexes_on_insert", "0", "session_id", "s", "query_id", "q"), "verbatim")
	r.Flush()
	var sent string
	for _, insert := range r.link.Inserts() {
		sent += insert.Params.Encode() + insert.Query
	}
	if !strings.Contains(sent, "`insert_quorum` = '2'") || !strings.Contains(sent, "materialize_skip_indexes_on_insert") || strings.Contains(sent, "session_id") {
		t.Errorf("the server got %s", sent)
	}

	for _, bad := range [][]string{
		{"insert_quorum", "many"}, {"no_such_setting", "1"}, {"readonly", "1"}, {"profile", "none"},
		{"materialize_skip_indexes_on_insert", "perhaps"}, {"format_csv_delimiter", "two"}, {"session_timezone", "Nowhere"},
	} {
		want, got := r.db.Insert("t", "CSV", "9,a", bad...), r.Insert("t", "CSV", "9,a", bad...)
		if want.OK() || got.Code() != want.Code() {
			t.Errorf("%v: the server says %s, the proxy %s", bad, want, got)
		}
	}
	for _, name := range []string{"decompress", "user", "query_id"} {
		refused(t, r.post("INSERT INTO t SETTINGS "+name+" = 1 VALUES (9, 'a')"), 404, 115)
	}

	// This setting is no reason to go verbatim, yet it decides what the server makes of a Dynamic.
	r.db.Create("dynamic", "v Dynamic")
	went(t, r.post("INSERT INTO dynamic VALUES (concat('4', '2'))", "cast_string_to_dynamic_use_inference", "1"), "verbatim")
	r.holds("SELECT dynamicType(v) FROM dynamic", "('Int64')")

	r.link.Down()
	r.Insert("t", "CSV", "9,a", "no_such_setting", "1").MustOK(t)
	refused(t, r.Insert("t", "CSV", "9,a", "insert_quorum", "many"), 503, 210, "insert_quorum")
	r.Insert("t", "CSV", "3,a").MustOK(t)
	r.link.Up()
	r.hasIDs(1, 2, 3)
}

func TestAVerbatimBatchGetsTheServersAnswerOrElseTheAck(t *testing.T) {
	r := newRig(t, "")
	reply := went(t, r.Insert("t", "JSONColumns", `{"id":[1,2]}`), "verbatim")
	if !strings.Contains(reply.Header.Get("X-ClickHouse-Summary"), `"written_rows":"2"`) {
		t.Errorf("the ack came with %v", reply.Header)
	}
	refused(t, r.post("INSERT INTO t VALUES (throwIf(1), 'x')"), 400, 395)

	// What turns out to be unsure lies beyond the part of the body that is kept in memory.
	went(t, r.post("INSERT INTO t VALUES (3, '"+strings.Repeat("x", 5<<20)+"'), (2 + 2, '')"), "verbatim")

	r.db.Create("unseen", "id UInt64")
	r.link.Down()
	went(t, r.Insert("t", "JSONColumns", `{"id":[5]}`), "verbatim")
	went(t, r.Insert("unseen", "JSONEachRow", `{"id":6}`), "verbatim")
	r.link.Up()
	r.hasIDs(1, 2, 3, 4, 5)
	r.holds("SELECT * FROM unseen", "(6)")
	went(t, r.Insert("unseen", "JSONEachRow", `{"id":7}`), "transcoded")
	if n, table := r.metric(`batches_total{path="verbatim"}`), r.Table(r.table); n != 4 || table.QuarantinedRows != 0 {
		t.Errorf("%v verbatim batches, and %+v", n, table)
	}
}

func TestASchemaChangeIsNoticedAtOnce(t *testing.T) {
	r := newRig(t, "")
	for n, c := range []struct{ alter, statement, body, want string }{
		{"ADD COLUMN x UInt8", "FORMAT JSONEachRow", `{"id":2,"x":7}`, "(0),(7)"},
		{"ADD COLUMN x UInt8", "(id, x) FORMAT CSV", "2,7", "(0),(7)"},
		{"ADD COLUMN x UInt8", "FORMAT TSV", "2\t0\t7\n", "(0),(7)"},
		{"RENAME COLUMN v TO x", "FORMAT JSONEachRow", `{"id":2,"x":7}`, "(1),(7)"},
		{"ADD COLUMN x UInt8, MODIFY COLUMN v String", "FORMAT JSONEachRow", `{"id":2,"v":"text","x":7}`, "(0),(7)"},
	} {
		table := fmt.Sprint("changed", n)
		r.db.SQL("CREATE TABLE " + table + " (id UInt64, v UInt8) ENGINE = MergeTree ORDER BY id")
		r.Insert(table, "CSV", "1,1").MustOK(t)
		r.Flush()
		r.db.SQL("ALTER TABLE " + table + " " + c.alter)
		went(t, r.post(c.body, "query", "INSERT INTO "+table+" "+c.statement), "transcoded")
		r.holds("SELECT x FROM "+table+" ORDER BY id", c.want)
	}

	// No row is refused here, so only the DDL's passing through can tell the proxy.
	r.post("DROP TABLE t").MustOK(t)
	r.post("CREATE TABLE t (id UInt8) ENGINE = MergeTree ORDER BY tuple()").MustOK(t)
	r.insert(`{"id":1}`).MustOK(t)
	r.Flush()
	r.post("ALTER TABLE t MODIFY COLUMN id UInt64").MustOK(t)
	r.insert(`{"id":300}`).MustOK(t)
	r.insert(`{"id":301,"unknown":1,"other":2}`).MustOK(t)
	r.hasIDs(1, 300, 301)
	if n := r.metric("skipped_fields_total"); n != 2 {
		t.Errorf("%v skipped fields were counted", n)
	}
}
