package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/metrics"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/memdisk"
	"github.com/chproxy-wal/chproxy-wal/shipper"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// proxy is one process, wired as cmd/chproxy-wal wires it. From the moment of a crash its goroutines
// run on, but nothing that they write, send, log or acknowledge counts.
type proxy struct {
	run *run
	// crashes is the disk's count when it started.
	crashes int
	store   *wal.Store
	core    *ingest.Core
	shipper *shipper.Shipper

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	// terminated is a SIGTERM.
	terminated atomic.Bool
	// mu keeps callers from joining running once ctx has ended.
	mu sync.Mutex
}

func (p *proxy) alive() bool { return p.run.disk.Crashes() == p.crashes }

// supervise keeps a process running until ctx ends.
func (r *run) supervise(ctx context.Context) {
	for ctx.Err() == nil {
		r.traps.betweenProcesses()
		if p, err := r.start(); err != nil {
			r.history.note("the proxy fails to start: %v", err)
		} else {
			r.history.note("the proxy has started")
			r.proxy.Store(p)
			for sleep(ctx, 250*time.Millisecond) && p.alive() && !p.terminated.Load() {
				p.checkStatus()
			}
			r.proxy.Store(nil)
			p.stop()
		}
		r.history.note("the proxy has ended")
		r.traps.crashPending.Store(false)
		r.disk.Crash(memdisk.Kill)
		sleep(ctx, r.dice.duration(time.Second))
	}
}

func (r *run) start() (_ *proxy, err error) {
	p, cfg, counts := &proxy{run: r, crashes: r.disk.Crashes()}, r.config, metrics.New()
	disk, log := r.disk.Process(), zerolog.New(p)
	p.store, err = wal.Open(cfg.Storage.Dir, wal.Options{
		SegmentBytes: int64(cfg.Storage.SegmentSize), Retain: cfg.Storage.Retain.Std(), MaxKeys: 10000,
		Log: log, FsyncSeconds: counts.FsyncSeconds, FS: disk, Random: r.ids,
	})
	if err != nil {
		return nil, err
	}
	upstream := clickhouse.Options{Account: clickhouse.Credentials{User: cfg.ClickHouse.User}, Connect: p.connect}
	for i := range r.endpoints {
		upstream.URLs = append(upstream.URLs, &url.URL{Scheme: "model", Host: strconv.Itoa(i)})
	}
	cluster := clickhouse.NewCluster(upstream, log)
	tables, err := catalog.New(cluster, catalog.Options{
		Dir: filepath.Join(cfg.Storage.Dir, "schemas"), FS: disk, Database: cfg.ClickHouse.Database, MaxTables: cfg.Limits.MaxTables, Log: log,
	})
	must(err)
	p.core = ingest.New(ingest.Options{Config: cfg, Store: p.store, Catalog: tables, Cluster: cluster, Metrics: counts})
	p.shipper = shipper.New(shipper.Options{Config: cfg, Store: p.store, Catalog: tables, Cluster: cluster, Metrics: counts, Log: log})
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.running.Go(func() { cluster.Run(p.ctx) })
	p.running.Go(func() { p.shipper.Run(p.ctx) })
	return p, nil
}

func (p *proxy) connect(address *url.URL) clickhouse.Server {
	i, _ := strconv.Atoi(address.Host) // start has written it
	server := p.run.endpoints[i].Connect(p.alive)
	if p.run.wrap != nil {
		return p.run.wrap(server)
	}
	return server
}

func (p *proxy) stop() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.running.Wait()
	_ = p.store.Close() // after a crash it can only fail
}

// withProxy calls use, unless no process is running.
func (r *run) withProxy(use func(*proxy)) {
	p := r.proxy.Load()
	if p == nil {
		return
	}
	p.mu.Lock()
	if p.ctx.Err() != nil || !p.alive() {
		p.mu.Unlock()
		return
	}
	p.running.Add(1)
	p.mu.Unlock()
	defer p.running.Done()
	use(p)
}

// Write takes a line of the process's log. The counters start anew with each process, so the log
// is what an operator has after a crash.
func (p *proxy) Write(line []byte) (int, error) {
	if !p.alive() {
		return len(line), nil
	}
	var event struct {
		Message string
		QueryID string `json:"query_id"`
	}
	must(json.Unmarshal(line, &event))
	h := p.run.history
	h.note("log: %s", string(bytes.TrimSpace(line)))
	switch {
	case strings.HasPrefix(event.Message, "possible duplicate"):
		h.record(func() { h.counted = append(h.counted, parsePiece(event.QueryID)) })
	case strings.Contains(event.Message, "views may lack the rows"):
		h.record(func() { h.viewsWarned = append(h.viewsWarned, parsePiece(event.QueryID)) })
	}
	return len(line), nil
}

func (p *proxy) checkStatus() {
	h := p.run.history
	for _, table := range p.shipper.Status().Tables {
		if table.Guarantee != report.ExactlyOnce {
			continue
		}
		h.record(func() { h.promised[strings.TrimPrefix(table.Table, database+".")] = true })
		if table.PossibleDuplicates > 0 {
			h.violate(falseStatus, "%s is said to be exactly-once, with %d possible duplicates", table.Table, table.PossibleDuplicates)
		}
	}
}

// backlog describes what is queued, or is empty.
func (p *proxy) backlog() string {
	for _, table := range p.shipper.Status().Tables {
		if table.PendingSegments > 0 {
			return fmt.Sprintf("%s has %d segments: %s", table.Table, table.PendingSegments, table.LastError)
		}
	}
	return ""
}

// blamesEverSlower reports whether three batches have gone to quarantine for the memory limit. After
// three in a row the wait doubles with each, so no deadline holds until an operator lifts the limit.
func (p *proxy) blamesEverSlower() bool {
	return len(slices.DeleteFunc(p.store.Quarantine(), func(e report.Entry) bool { return e.Code != int(proto.ErrMemoryLimitExceeded) })) >= 3
}

// firstNumber finds a row's id in an export, whatever its format.
var firstNumber = regexp.MustCompile(`(?m)^\D*(\d+)`)

// quarantine returns the entries that can be read now.
func (p *proxy) quarantine() (entries []entry) {
	for _, listed := range p.store.Quarantine() {
		e := entry{Entry: listed}
		if listed.Kind == report.Rejected {
			var text strings.Builder
			if p.shipper.Export(&text, listed.ID) != nil {
				continue
			}
			for _, match := range firstNumber.FindAllStringSubmatch(text.String(), -1) {
				id, _ := strconv.ParseUint(match[1], 10, 64) // the pattern has matched digits
				e.rows = append(e.rows, id)
			}
		}
		entries = append(entries, e)
	}
	return entries
}
