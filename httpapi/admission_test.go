package httpapi_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// zstdWindow opens a zstd frame that claims a window of 2^exponent bytes, and never ends its first block.
func zstdWindow(exponent byte) string {
	return "\x28\xb5\x2f\xfd\x00" + string([]byte{(exponent - 10) << 3}) + "\xf8\xff\x00" + strings.Repeat("x", 20)
}

func TestAStrangersBodyIsNotRead(t *testing.T) {
	r := newRig(t, "[limits]\nread_timeout = '1s'")
	const stranger = "/?user=nobody&password=wrong" // these come before the Authorization header
	// No body ever comes, so only a refusal that needs none can answer these.
	for _, lines := range [][]string{
		{"Content-Encoding: zstd", "Content-Length: 300000"},
		{"Content-Type: multipart/form-data; boundary=b", "Content-Length: 300000"},
		{"Transfer-Encoding: chunked"},
	} {
		for _, query := range []string{"", "&query=SELECT+1", "&query=INSERT+INTO+t+FORMAT+CSV", "&readonly=1&query=INSERT+INTO+t+FORMAT+CSV"} {
			refused(t, r.openTarget(stranger+query, lines...).reply(), 403, 516)
		}
	}

	// A small one is read, in a fixed time however it trickles.
	s := r.openTarget(stranger, "Content-Length: 5000")
	go func() {
		for t.Context().Err() == nil {
			_, _ = s.Write([]byte(" "))
			time.Sleep(100 * time.Millisecond)
		}
	}()
	refused(t, s.reply(), 408, 209)
}

func TestAKnownUsersCompressedRequestNeedsNoServer(t *testing.T) {
	r := newRig(t, "")
	insert := func() chtest.Reply {
		h := chtest.Writer.Header()
		h.Set("Content-Encoding", "gzip")
		return r.Do(chtest.Request{Header: h, Body: compressed("gzip", "INSERT INTO "+r.table+" (id) VALUES (1)")})
	}
	went(t, insert(), "transcoded")
	r.link.Down()
	r.Restart()
	went(t, insert(), "transcoded")
}

func TestBodiesThatEachFitTakeTurns(t *testing.T) {
	r := newRig(t, "[limits]\nmax_in_flight = '4MiB'\n[storage]\nmax_disk = '12MiB'")
	r.db.SQL("CREATE TABLE sink (id UInt64, s String) ENGINE = Null")
	rows := noise(800)
	packed, statement := compressed("zstd", rows), "INSERT INTO sink FORMAT JSONEachRow"
	requests := []chtest.Request{
		{Params: chtest.Params("query", statement), Body: rows},
		{Params: chtest.Params("query", statement, "chproxy_wait", "1m"), Body: rows},
		{Header: header("Content-Encoding", "zstd"), Body: compressed("zstd", statement+"\n"+rows)},
		{Path: "/v1/insert/sink", Header: header("Content-Encoding", "zstd"), Body: packed},
		{Params: chtest.Params("query", "INSERT INTO t FORMAT CSV"), Body: "1,small"},
	}
	var senders sync.WaitGroup
	for n := range 2 * len(requests) {
		senders.Go(func() {
			if reply := r.Do(requests[n%len(requests)]); !reply.OK() {
				t.Errorf("request %d: %s", n, reply)
			}
		})
	}
	senders.Wait()
	// An attempt that ran out of memory has stored nothing.
	if accepted := r.Table(r.db.Name + ".sink").AcceptedRows; accepted != 8*800 {
		t.Errorf("%d rows were accepted", accepted)
	}
}

func TestIdleSendersKeepNothingFromOthers(t *testing.T) {
	r := newRig(t, "[limits]\nmax_in_flight = '4MiB'")
	for range 3 {
		r.open("INSERT INTO t FORMAT CSV", "Content-Encoding: zstd", "Content-Length: 99999").send(zstdWindow(21))
		r.openTarget("/", "Content-Encoding: zstd", "Content-Length: 99999").send(zstdWindow(21))
	}
	// Only a stream is decoded as it comes. Its ack shows that it holds its window.
	idle := r.stream("t", "Content-Encoding: zstd")
	row := `{"id":1}` + "\n"
	idle.chunks("\x28\xb5\x2f\xfd\x00\x58" + string([]byte{byte(len(row) << 3), 0, 0}) + row + "\xf8\xff\x00")
	idle.acked(1)
	r.insert(noise(800)).MustOK(t)
	if last := idle.ends(1, 503); !strings.Contains(last.Error, "slowly") {
		t.Errorf("the stream ended with %q", last.Error)
	}
}

func TestAWaitForDeliveryHoldsNoMemory(t *testing.T) {
	r := newRig(t, "[limits]\nmax_in_flight = '2MiB'")
	r.insert("").MustOK(t)
	r.link.Down()
	rows := noise(400)
	for _, key := range []string{"a", "a", "b"} {
		r.open("INSERT INTO t FORMAT JSONEachRow", "X-Chproxy-Wait: 1h", "Idempotency-Key: "+key, fmt.Sprint("Content-Length: ", len(rows))).send(rows)
	}
	chtest.Eventually(t, "both batches are stored", func() bool { return r.Table(r.db.Name+".t").PendingRows == 800 })
	r.insert(rows).MustOK(t)
}

func TestWhatABodyBecomesIsLimited(t *testing.T) {
	r := newRig(t, "[limits]\nmax_in_flight = '4MiB'\nmax_expanded_body = '2MiB'")
	r.db.Create("wide", "s FixedString(250), a Array(FixedString(250))")
	many, long := "s\n"+strings.Repeat("a\n", 10_000), `{"a":[`+strings.Repeat(`"",`, 100_000)+`""]}`
	refused(t, r.Insert("wide (s)", "CSVWithNames", many), 413, 307, "max_expanded_body")
	refused(t, r.Insert("wide", "JSONEachRow", long), 413, 307, "max_in_flight")
	for _, c := range []struct{ route, params, body string }{
		{"insert", "format=csv", many}, {"insert", "format=csv&dry_run=1", many}, {"insert", "", long}, {"stream", "", long},
	} {
		params, _ := url.ParseQuery(c.params)
		if reply := r.Do(chtest.Request{Path: "/v1/" + c.route + "/wide", Params: params, Body: c.body}); !strings.Contains(reply.Text(), "limits.max_") {
			t.Errorf("%s?%s: %s", c.route, c.params, reply)
		}
	}
	r.holds("SELECT count() FROM wide", "(0)")
}

func TestBodiesBeingReceivedCountTowardTheQuota(t *testing.T) {
	r := newRig(t, "[limits]\nmax_in_flight = '4MiB'\n[storage]\nmax_disk = '2MiB'")
	rows := strings.Repeat(`{"id":1}`+strings.Repeat(" ", 992), 1000)
	refused(t, r.insert(rows+rows), 413, 307, "max_disk")

	// What a form expands to is not kept.
	form := "--b\r\nContent-Disposition: form-data; name=\"query\"\r\n\r\nINSERT INTO t (id) VALUES (1)\r\n--b--\r\n" + rows + rows + rows
	r.Do(chtest.Request{Header: header("Content-Type", "multipart/form-data; boundary=b", "Content-Encoding", "gzip"), Body: compressed("gzip", form)}).MustOK(t)

	stalled := r.open("INSERT INTO t FORMAT JSONEachRow", fmt.Sprint("Content-Length: ", len(rows)+1))
	stalled.send(rows)
	chtest.Eventually(t, "the scratch file is counted", func() bool { return r.Status().Disk.UsedBytes > 700_000 })
	r.insert(rows[:900_000]).MustOK(t)
	refused(t, stalled.reply(), 503, 202, "slowly")
	chtest.Eventually(t, "it is given back", func() bool { return r.Status().Disk.UsedBytes < 100_000 })
}

func TestLongStatementsAndFormsAreStillRead(t *testing.T) {
	r := newRig(t, "[limits]\nmax_in_flight = '4MiB'")
	comment := "/* " + strings.Repeat(rand.Text(), 4000) + " */"
	for id, encoding := range []string{"gzip", "zstd"} {
		for _, text := range []string{fmt.Sprint("INSERT INTO t ", comment, " (id) VALUES (", id, ")"), "SELECT " + comment + " 1"} {
			r.post(text).MustOK(t)
			r.Do(chtest.Request{Header: header("Content-Encoding", encoding), Body: compressed(encoding, text)}).MustOK(t)
			r.post("", "query", text).MustOK(t)
			r.Do(chtest.Request{
				Header: header("Content-Type", "multipart/form-data; boundary=b"),
				Body:   "--b\r\nContent-Disposition: form-data; name=\"query\"\r\n\r\n" + text + "\r\n--b--\r\n",
			}).MustOK(t)
		}
	}
	r.hasIDs(0, 0, 0, 0, 1, 1, 1, 1)
}

func TestARefusalCancelsEveryApprovalForTheTable(t *testing.T) {
	r := newRig(t, "")
	other := "INSERT INTO " + r.db.Create("u", "id UInt64") + " VALUES (1)"
	into := "INSERT INTO " + r.table
	approved := []string{into + " VALUES (1, '')", into + " (s) VALUES ('')", into + " SETTINGS input_format_null_as_default = 0 VALUES (1, '')"}
	// The first is refused when it is checked, and the second when it is passed on.
	for _, denied := range []string{into + " (id) VALUES (9)", into + " SETTINGS additional_result_filter = 'id' VALUES (9, '')"} {
		r.link.OnRequest(func(chtest.Seen) chtest.Fate { return chtest.Fate{} })
		r.up()
		for _, statement := range append(approved, other) {
			r.as(chtest.Writer, statement).MustOK(t)
		}
		r.link.OnRequest(func(seen chtest.Seen) chtest.Fate {
			if seen.Header.Get("Authorization") == chtest.Writer.Header().Get("Authorization") {
				return chtest.Fate{Reply: chtest.Exception(http.StatusInternalServerError, 497, "ACCESS_DENIED")}
			}
			return chtest.Fate{}
		})
		refused(t, r.as(chtest.Writer, denied), 500, 497)
		r.link.Down()
		for _, statement := range append(approved, into+" (id) VALUES (9)") {
			refused(t, r.as(chtest.Writer, statement), 503, 210)
		}
		r.as(chtest.Writer, other).MustOK(t)
	}
	r.Restart()
	refused(t, r.as(chtest.Writer, approved[0]), 503, 210)
}
