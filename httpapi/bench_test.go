package httpapi_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/httpapi"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/metrics"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// newHandler returns a front end with a real log and no shipper.
func newHandler(b *testing.B, db *chtest.Database) http.Handler {
	b.Helper()
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	cfg, counts, log := config.Default(), metrics.New(), zerolog.Nop()
	cfg.Storage.Dir, cfg.ClickHouse.User, cfg.ClickHouse.Password = b.TempDir(), db.User, config.Secret(db.Password)
	upstream, err := url.Parse(db.URL)
	check(err)
	cluster := clickhouse.NewCluster(clickhouse.Options{URLs: []*url.URL{upstream}, Account: clickhouse.Credentials(db.Account)}, log)
	store, err := wal.Open(cfg.Storage.Dir, wal.Options{Log: log, FsyncSeconds: counts.FsyncSeconds})
	check(err)
	b.Cleanup(func() { check(store.Close()) })
	tables, err := catalog.New(cluster, catalog.Options{Dir: filepath.Join(cfg.Storage.Dir, "catalog"), MaxTables: 10, Log: log})
	check(err)
	handler, err := httpapi.New(httpapi.Options{Config: cfg, Store: store, Catalog: tables, Cluster: cluster, Metrics: counts, Log: log})
	check(err)
	return handler
}

// statusWriter costs next to nothing, so that the figures are the handler's own.
type statusWriter struct {
	header http.Header
	status int
}

func (w *statusWriter) Header() http.Header             { return w.header }
func (w *statusWriter) Write(p []byte) (int, error)     { return len(p), nil }
func (w *statusWriter) WriteHeader(status int)          { w.status = status }
func (w *statusWriter) SetReadDeadline(time.Time) error { return nil }

// BenchmarkOneRowInsert takes 256 callers from the handler's entry to the fsync and the ack.
func BenchmarkOneRowInsert(b *testing.B) {
	db := chtest.NewDatabase(b)
	table := db.Create("t", "ts DateTime64(3), service LowCardinality(String), path String, status UInt16, latency Float64")
	const row = `{"ts":"2026-05-17 10:00:00.123","service":"orders","path":"/api/v2/orders/123456","status":200,"latency":0.04217}`
	statement := "INSERT INTO " + table + " FORMAT JSONEachRow"
	inURL, handler := "query="+url.QueryEscape(statement), newHandler(b, db)
	for _, c := range []struct {
		name, query, body string
		who               chtest.Account
		numbered          bool
	}{
		{"url", inURL, row, db.Account, false},
		{"query_id", inURL + "&query_id=", row, db.Account, true},
		{"token", inURL + "&insert_deduplication_token=", row, db.Account, true},
		{"body", "", statement + "\n" + row, db.Account, false},
		{"other_user", inURL, row, chtest.Writer, false},
	} {
		var serial atomic.Int64
		caller := func() (insert func()) {
			body, w := strings.NewReader(c.body), &statusWriter{header: http.Header{}}
			r := httptest.NewRequestWithContext(b.Context(), http.MethodPost, "/?"+c.query, body)
			r.Header, r.Body = c.who.Header(), io.NopCloser(body)
			return func() {
				if c.numbered {
					r.URL.RawQuery = c.query + strconv.FormatInt(serial.Add(1), 10)
				}
				body.Reset(c.body)
				clear(w.header)
				if handler.ServeHTTP(w, r); w.status != http.StatusOK {
					b.Errorf("status %d", w.status)
				}
			}
		}
		caller()()
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetParallelism(max(1, 256/runtime.GOMAXPROCS(0)))
			b.RunParallel(func(pb *testing.PB) {
				for insert := caller(); pb.Next(); {
					insert()
				}
			})
		})
	}
}
