package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"time"
)

func (b *bench) idle(ctx context.Context) error { return b.rest(ctx, 1) }

func (b *bench) idleTables(ctx context.Context) error { return b.rest(ctx, b.IdleTables) }

// rest delivers a row to each table, and then watches the proxy do nothing.
func (b *bench) rest(ctx context.Context, tableCount int) error {
	tables, err := b.server.createTables(ctx, webLogs, tableCount)
	if err != nil {
		return err
	}
	var requests atomic.Int64
	upstream, closeRelay := b.server.relay(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		requests.Add(1)
		forward.ServeHTTP(w, r)
	})
	defer closeRelay()
	proxy, err := b.startProxy(ctx, upstream, "")
	if err != nil {
		return err
	}
	defer proxy.kill()
	row := webLogs.bodies(1, 0)[0]
	for _, table := range tables {
		if err := proxy.post(ctx, webLogs.insertPath(table, synchronous), row); err != nil {
			return err
		}
	}
	if err := proxy.flush(ctx); err != nil {
		return err
	}
	if err := b.server.awaitRows(ctx, int64(tableCount)); err != nil {
		return err
	}

	before, err := proxy.usage()
	if err != nil {
		return err
	}
	requests.Store(0)
	select {
	case <-time.After(b.Duration):
	case <-ctx.Done():
		return ctx.Err()
	}
	after, err := proxy.usage()
	if err != nil {
		return err
	}
	fmt.Printf("  tables written once: %d; then in %s: %d requests upstream, %s of CPU; %d open files, RSS %.0f MiB (peak %.0f)\n",
		tableCount, b.Duration, requests.Load(), after.cpu-before.cpu, after.files, after.rssMiB, after.peakMiB)
	return nil
}

// relay stands on loopback in front of the server, and lets handle decide what reaches it.
func (s *server) relay(handle func(w http.ResponseWriter, r *http.Request, forward http.Handler)) (address *url.URL, stop func()) {
	forward := &httputil.ReverseProxy{Transport: client.Transport, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(s.url) }}
	relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, forward) }))
	return &url.URL{Scheme: "http", Host: relay.Listener.Addr().String()}, relay.Close
}
