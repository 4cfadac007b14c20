package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// backlog fills the log of a paused table, kills the proxy, restarts it and drains the log.
func (b *bench) backlog(ctx context.Context) error {
	tables, err := b.server.createTables(ctx, webLogs, 1)
	if err != nil {
		return err
	}
	table := tables[0]
	dir, err := b.newDataDir()
	if err != nil {
		return err
	}
	pending, err := b.fill(ctx, table, dir)
	if err != nil {
		return err
	}
	script, err := b.record(ctx, table, dir)
	if err != nil {
		return err
	}
	ours, err := b.drain(ctx, table, dir, pending.PendingRows)
	if err != nil {
		return err
	}

	if _, err := b.server.createTables(ctx, webLogs, 1); err != nil {
		return err
	}
	curl := exec.CommandContext(ctx, "curl", "--disable", "--fail-early", "--config", "-")
	curl.Stdin = strings.NewReader(script)
	began := time.Now()
	if output, err := curl.CombinedOutput(); err != nil {
		return fmt.Errorf("curl: %w\n%s", err, output)
	}
	theirs := time.Since(began)
	if err := b.server.awaitRows(ctx, pending.PendingRows); err != nil {
		return err
	}
	rate := func(d time.Duration) float64 { return float64(pending.PendingBytes) / 1e6 / d.Seconds() }
	fmt.Printf("  drained at %.1f MB/s, and curl sent the same inserts at %.1f MB/s: %.0f%%\n", rate(ours), rate(theirs), 100*rate(ours)/rate(theirs))
	return nil
}

func (b *bench) fill(ctx context.Context, table, dir string) (pending report.Table, err error) {
	proxy, err := b.startProxy(ctx, b.server.url, dir)
	if err != nil {
		return pending, err
	}
	defer proxy.kill()
	if err := proxy.post(ctx, "/v1/tables/"+table+"/pause", ""); err != nil {
		return pending, err
	}
	load, err := webLogs.newLoad(ctx, proxy.endpoint, []string{table}, synchronous, 10_000)
	if err != nil {
		return pending, err
	}
	began := time.Now()
	for pending.PendingBytes < b.BacklogMB*1e6 {
		if _, err := load.run(ctx, 500*time.Millisecond); err != nil {
			return pending, err
		}
		text, err := proxy.call(ctx, http.MethodGet, "/v1/status", "")
		if err != nil {
			return pending, err
		}
		var status report.Status
		if err := json.Unmarshal([]byte(text), &status); err != nil || len(status.Tables) != 1 {
			return pending, fmt.Errorf("want the status of one table, got %s", text)
		}
		pending = status.Tables[0]
	}
	used, err := proxy.usage()
	if err != nil {
		return pending, err
	}
	fmt.Printf("  filled %.0f MB with %d rows in %d segments in %.1f s: peak RSS %.0f MiB\n",
		float64(pending.PendingBytes)/1e6, pending.PendingRows, pending.PendingSegments, time.Since(began).Seconds(), used.peakMiB)
	return pending, nil
}

func (b *bench) drain(ctx context.Context, table, dir string, rows int64) (time.Duration, error) {
	row := webLogs.bodies(1, 0)[0]
	began := time.Now()
	proxy, err := b.startProxy(ctx, b.server.url, dir)
	if err != nil {
		return 0, err
	}
	defer proxy.kill()
	if err := proxy.post(ctx, webLogs.insertPath(table, synchronous), row); err != nil {
		return 0, err
	}
	fmt.Printf("  first ack %s after a restart from SIGKILL\n", milliseconds(time.Since(began)))

	began = time.Now()
	if err := resumeAndFlush(ctx, proxy, table); err != nil {
		return 0, err
	}
	took := time.Since(began)
	used, err := proxy.usage()
	if err != nil {
		return 0, err
	}
	fmt.Printf("  drained in %.1f s: peak RSS %.0f MiB\n", took.Seconds(), used.peakMiB)
	return took, b.server.awaitRows(ctx, rows+1)
}

func resumeAndFlush(ctx context.Context, proxy *process, table string) error {
	if err := proxy.post(ctx, "/v1/tables/"+table+"/resume", ""); err != nil {
		return err
	}
	return proxy.flush(ctx)
}

// record drains a copy of the directory into files, and returns a curl configuration that sends
// them to the server just as the proxy would, over one connection.
func (b *bench) record(ctx context.Context, table, dir string) (string, error) {
	copied, err := b.newDataDir()
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(copied)
	if err := os.CopyFS(copied, os.DirFS(dir)); err != nil {
		return "", err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var mu sync.Mutex
	var transfers []string
	upstream, closeRelay := b.server.relay(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if !strings.HasPrefix(r.URL.Query().Get("query_id"), "chproxy-wal-") {
			forward.ServeHTTP(w, r)
			return
		}
		transfer, err := b.saveInsert(r)
		if err != nil {
			fail(err)
			panic(http.ErrAbortHandler) // net/http's way to hang up
		}
		mu.Lock()
		defer mu.Unlock()
		transfers = append(transfers, transfer)
		w.Header().Set("X-ClickHouse-Summary", fmt.Sprintf(`{"written_rows":"%d"}`, math.MaxInt32))
	})
	defer closeRelay()
	proxy, err := b.startProxy(ctx, upstream, copied)
	if err != nil {
		return "", err
	}
	defer proxy.kill()
	if err := resumeAndFlush(ctx, proxy, table); err != nil {
		return "", err
	}
	mu.Lock()
	defer mu.Unlock()
	return strings.Join(transfers, "next\n"), nil
}

// saveInsert writes a request's body to a file, and returns curl's options for repeating it.
func (b *bench) saveInsert(r *http.Request) (string, error) {
	file, err := os.CreateTemp(b.data, "insert-")
	if err != nil {
		return "", err
	}
	// Synced, so that its write-back does not slow the drain that is timed next.
	_, err = io.Copy(file, r.Body)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return "", err
	}
	options := fmt.Sprintf("silent\nshow-error\nfail\ngloboff\nnoproxy = \"*\"\nheader = \"Expect:\"\nurl = %q\ndata-binary = %q\n",
		b.server.url.String()+r.URL.RequestURI(), "@"+file.Name())
	r.Header.Del("Content-Length")
	for name, values := range r.Header {
		options += fmt.Sprintf("header = %q\n", name+": "+values[0])
	}
	return options, nil
}
