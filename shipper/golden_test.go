package shipper_test

import (
	"errors"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// A golden directory is written once, by the release that brings its format, and never again.
var newGolden = flag.String("golden", "", "write a data directory of the current format to this path")

const (
	goldenTable = "golden.t"
	// Keys and retained segments must not age out of a directory that is kept for years.
	goldenConfig = "[storage]\nretain = '1000000h'\n[idempotency]\nmax_age = '1000000h'\n"
)

func goldenRig(t *testing.T) *rig {
	// Another server's records may show that the piece in doubt has landed there.
	server := chtest.Private(t, "")
	server.SQL("CREATE DATABASE golden")
	r := &rig{T: t, db: &chtest.Database{Server: server, Name: "golden"}, link: chtest.NewLink(t, server.URL), table: goldenTable}
	r.db.SQL("CREATE TABLE t (id UInt64, s String DEFAULT 'none', tags Array(String)) ENGINE = MergeTree ORDER BY id " + chtest.Dedup)
	r.proxy = chtest.NewProxy(t, chtest.ProxyOptions{ClickHouse: r.link.URL, Config: onFlush + goldenConfig, Tags: raceChecked})
	return r
}

// writeGolden leaves one of everything that a directory can hold.
func writeGolden(t *testing.T, path string) {
	r := goldenRig(t)
	r.proxy.Start()
	r.post(`{"id":1,"s":"retained"}`, "insert_deduplication_token", "delivered")
	r.proxy.Flush()
	r.db.SQL(noSevens)
	r.post(`{"id":7,"s":"rejected"}`)
	r.proxy.Flush()
	r.proxy.Do(chtest.Request{Path: "/v1/insert/" + r.table, Params: chtest.Params("on_error", "quarantine"), Body: `{"id":8,"later":1}`}).MustOK(t)
	r.proxy.Do(chtest.Request{Header: chtest.Writer.Header(), Body: "SELECT 1"}).MustOK(t)
	r.proxy.Do(chtest.Request{Header: chtest.Writer.Header(), Body: "INSERT INTO golden.t FORMAT CSV\n"}).MustOK(t)
	r.post(`{"id":2,"s":"in doubt","tags":["a"]}`)
	r.landInDoubt(2)

	r.link.Down()
	r.proxy.Start()
	r.control("/v1/tables/" + r.table + "/pause").MustOK(t)
	r.proxy.Insert(r.table, "Values", "(3, concat('verb', 'atim'), [])").MustOK(t)
	r.proxy.Insert("golden.unseen", "CSV", "9").MustOK(t)
	r.post(`{"id":4}`, "insert_deduplication_token", "pending")
	r.proxy.Do(chtest.Request{Path: "/v1/stream/" + r.table, Params: chtest.Params("stream", "named"), Body: `{"id":5,"s":"streamed"}` + "\n"}).MustOK(t)
	r.proxy.Kill()
	if err := errors.Join(os.CopyFS(path, os.DirFS(r.proxy.DataDir)), os.Truncate(filepath.Join(path, "RESERVE"), 0)); err != nil {
		t.Fatal(err)
	}
}

func TestEveryGoldenDirectoryOpensWhole(t *testing.T) {
	t.Parallel()
	if *newGolden != "" {
		writeGolden(t, *newGolden)
	}
	dirs, _ := filepath.Glob("testdata/format-*")
	if len(dirs) == 0 {
		t.Fatal("no golden directory")
	}
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			r := goldenRig(t)
			r.db.SQL("CREATE TABLE unseen (id UInt64) ENGINE = MergeTree ORDER BY id")
			if err := os.CopyFS(r.proxy.DataDir, os.DirFS(dir)); err != nil {
				t.Fatal(err)
			}
			r.link.Down()
			r.proxy.Start()
			if s := r.status(); !s.Paused || s.PendingRows != 4 || s.QuarantinedRows != 2 || s.DamagedBytes != 0 {
				t.Fatalf("got %+v", s)
			}
			for _, key := range []string{"delivered", "pending"} {
				reply := r.proxy.Insert(r.table, "JSONEachRow", `{"id":99}`, "insert_deduplication_token", key)
				if reply.Header.Get("X-Chproxy-Duplicate") == "" || reply.Header.Get("X-Chproxy-Path") != "transcoded" {
					t.Fatalf("the key %q or the schema is gone: %v", key, reply.Header)
				}
			}
			position := r.proxy.Do(chtest.Request{Method: http.MethodGet, Path: "/v1/stream/" + r.table, Params: chtest.Params("stream", "named")})
			if position.Text() != `{"rows":1}` {
				t.Fatal(position)
			}

			r.db.SQL("ALTER TABLE t ADD COLUMN later UInt8")
			r.link.Up()
			r.control("/v1/tables/" + r.table + "/resume").MustOK(t)
			r.control("/v1/tables/" + r.table + "/resend").MustOK(t)
			for _, entry := range r.quarantine() {
				r.replay(entry)
			}
			r.proxy.Flush()
			r.expectQuery("SELECT * FROM t ORDER BY id FORMAT Values",
				"(1,'retained',[],0),(2,'in doubt',['a'],0),(3,'verbatim',[],0),(4,'none',[],0),(5,'streamed',[],0),(7,'rejected',[],0),(8,'none',[],1)")
			r.expectQuery("SELECT id FROM unseen", "9")
		})
	}
}
