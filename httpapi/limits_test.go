package httpapi_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestEachLimitGivesAClearRefusal(t *testing.T) {
	r := newRig(t, "[limits]\nmax_body = '1MiB'\nmax_expanded_body = '2MiB'\nmax_row = '256KiB'\nmax_depth = 8\nmax_tables = 2")
	rows := strings.Repeat(`{"id":9}`, 1<<19)
	refused(t, r.open("INSERT INTO t FORMAT CSV", "Content-Length: 1000000000000").reply(), 413, 307, "max_body")
	s := r.open("INSERT INTO t FORMAT JSONEachRow", "Transfer-Encoding: chunked")
	s.send(fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(rows), rows))
	refused(t, s.reply(), 413, 307)
	for _, encoding := range []string{"gzip", "zstd"} {
		bomb := compressed(encoding, rows)
		refused(t, r.insert(bomb, "Content-Encoding", encoding), 413, 307, "expanded")
		refused(t, r.Do(chtest.Request{Params: chtest.Params("query", "INSERT INTO t FORMAT Parquet"), Header: header("Content-Encoding", encoding), Body: bomb}), 413, 307)
	}
	refused(t, r.insert(`{"s":"`+strings.Repeat("x", 512<<10)+`"}`), 413, 307, "row")
	refused(t, r.insert(`{"s":`+strings.Repeat("[", 100)+strings.Repeat("]", 100)+`}`), 413, 307)
	if claim := r.Insert("t (s)", "RowBinary", "\xff\xff\xff\xff\x03x"); claim.Status != 400 && claim.Status != 413 {
		t.Errorf("a claimed length of 1 GiB: %s", claim)
	}
	if claim := r.post(strings.Repeat("\x00", 16)+"\x82\x10\x00\x00\x00\xff\xff\xff\x3f1234567", "decompress", "1"); claim.Status != 400 && claim.Status != 413 {
		t.Errorf("a block that claims 1 GiB: %s", claim)
	}

	r.insert(`{"id":1}`).MustOK(t)
	r.link.Down()
	r.Insert(r.db.Create("second", "id UInt8"), "CSV", "1").MustOK(t)
	refused(t, r.Insert("third", "CSV", "1"), 503, 252, "max_tables")
	r.link.Up()
	r.hasIDs(1)
}

func TestAFullLogRefusesNewRowsAndKeepsTheOld(t *testing.T) {
	r := newRig(t, "[storage]\nmax_disk = '256KiB'")
	r.insert("").MustOK(t)
	r.link.Down()
	var acked []int
	for id := 0; ; id++ {
		var noise strings.Builder
		for range 600 {
			noise.WriteString(rand.Text())
		}
		reply := r.Insert("t", "CSV", fmt.Sprint(id, ",", noise.String()))
		if !reply.OK() || id == 100 {
			refused(t, reply, 503, 252)
			break
		}
		acked = append(acked, id)
	}
	if reply := r.Get("/readyz"); reply.Status != 503 || len(acked) < 10 {
		t.Errorf("/readyz after %d acks: %s", len(acked), reply)
	}
	r.link.Up()
	r.hasIDs(acked...)
	r.insert(`{"id":1}`).MustOK(t)
}

func TestOnlyTheClientsOwnSilenceTimesOut(t *testing.T) {
	r := newRig(t, "[limits]\nread_timeout = '500ms'")
	silent := r.open("INSERT INTO t FORMAT CSV", "Content-Length: 100")
	silent.send("9,a\n")
	refused(t, silent.reply(), 408, 209, "read_timeout")

	// Waiting for the server is not the client's silence.
	went(t, r.post("SELECT sleep(0.8)"), "direct")
	r.link.Next(chtest.Fate{Delay: 800 * time.Millisecond})
	r.insert(`{"id":1}`, "X-Chproxy-Wait", "1m").MustOK(t)
	r.hasIDs(1)
}

// noise returns n rows of JSON, each with 1 KB that does not compress.
func noise(n int) string {
	var rows strings.Builder
	for range n {
		rows.WriteString(`{"id":1,"s":"`)
		for range 40 {
			rows.WriteString(rand.Text())
		}
		rows.WriteString("\"}\n")
	}
	return rows.String()
}

func TestBytesInFlightAreBoundedAndGivenBack(t *testing.T) {
	r := newRig(t, "[limits]\nmax_in_flight = '2MiB'")
	refused(t, r.insert(noise(1000)), 413, 307, "max_in_flight")

	// The rows of either would take all the memory, but neither ever ends.
	fits := noise(400)
	for range 2 {
		r.open("INSERT INTO t FORMAT JSONEachRow", "Content-Length: 10000000").send(fits)
	}
	r.insert(fits).MustOK(t)
	r.holds("SELECT count() FROM t", "(400)")
}
