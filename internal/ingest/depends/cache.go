package depends

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

const (
	// A graph is trusted for trustFactor times as long as it took to read, so that a server with
	// many tables is asked seldom. That bounds how late DDL that bypasses the proxy is noticed.
	trustFactor = 50
	leastTrust  = 500 * time.Millisecond
	mostTrust   = time.Minute
	// insertTrust is added to that for queued inserts, which come often and never wait for a graph
	// that is merely old.
	insertTrust = 30 * time.Second
	// functionsTrust is longer, since the server takes a while to list its functions.
	functionsTrust = 30 * time.Second

	// waitForLoad is how long after its start a load holds anybody up, and insertWait how long an insert.
	waitForLoad = 15 * time.Second
	insertWait  = time.Second
	loadTimeout = 30 * time.Second
	// afterFailure is how long a server that did not answer is left alone.
	afterFailure = 2 * time.Second
)

var errCannotAsk = errors.New("no server can be asked")

// Cache reads the graph when it is asked for it, and never otherwise.
type Cache struct {
	pick func() *clickhouse.Endpoint
	// version counts the calls of Invalidate, and functionsVersion those that are about functions.
	version, functionsVersion atomic.Int64
	latest                    atomic.Pointer[load]

	mu      sync.Mutex
	running *load
}

// load is one reading of the graph. The fields after done are set when that closes.
type load struct {
	began   time.Time
	version int64
	done    chan struct{}

	// graph is that of an earlier load if this one failed and no DDL has passed since, or else nil.
	graph     *Graph
	failed    bool
	trusted   time.Time
	functions functions
}

// functions is the part of a graph that is read less often.
type functions struct {
	creates  map[string]string
	showsAll bool
	read     time.Time
	version  int64
}

// NewCache takes the function that picks a server that is up.
func NewCache(pick func() *clickhouse.Endpoint) *Cache {
	c := &Cache{pick: pick}
	c.latest.Store(&load{version: -1})
	return c
}

// Invalidate says that DDL has passed.
func (c *Cache) Invalidate(ofFunctions bool) {
	if ofFunctions {
		c.functionsVersion.Add(1)
	}
	c.version.Add(1)
}

// Graph returns a recent graph that was read at the given time or later. Failing that it returns
// one from after the last DDL, or nil.
func (c *Cache) Graph(ctx context.Context, since time.Time) *Graph {
	version := c.version.Load()
	serves := func(l *load) bool { return l.version >= version && (l.failed || !l.began.Before(since)) }
	// A load that was already under way may be too old. The one after it cannot be.
	for range 2 {
		if l := c.latest.Load(); serves(l) && time.Now().Before(l.trusted) {
			break
		}
		if l := c.start(); !l.await(ctx) || serves(l) {
			break
		}
	}
	if l := c.latest.Load(); l.version >= version {
		return l.graph
	}
	return nil
}

// ForInsert is Graph, but waits only after DDL. It has an old graph read again for a later call.
func (c *Cache) ForInsert(ctx context.Context) *Graph {
	l := c.latest.Load()
	if l.version != c.version.Load() {
		ctx, cancel := context.WithTimeout(ctx, insertWait)
		defer cancel()
		return c.Graph(ctx, time.Time{})
	}
	if old := time.Since(l.trusted); old > insertTrust || l.failed && old > afterFailure {
		c.start()
	}
	return l.graph
}

func (l *load) await(ctx context.Context) bool {
	ctx, cancel := context.WithDeadline(ctx, l.began.Add(waitForLoad))
	defer cancel()
	select {
	case <-l.done:
		return true
	case <-ctx.Done():
		return false
	}
}

// start returns the load that is under way, which serves all callers and so has its own deadline.
func (c *Cache) start() *load {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running == nil {
		l := &load{began: time.Now(), version: c.version.Load(), done: make(chan struct{})}
		c.running = l
		go func() {
			c.read(l, c.latest.Load())
			c.mu.Lock()
			defer c.mu.Unlock()
			c.latest.Store(l)
			c.running = nil
			close(l.done)
		}()
	}
	return c.running
}

func (c *Cache) read(l, before *load) {
	l.functions = before.functions
	objects, took, err := c.ask(&l.functions)
	if err == nil {
		l.graph, l.trusted = NewGraph(objects, l.functions.creates, l.functions.showsAll), time.Now().Add(min(max(leastTrust, trustFactor*took), mostTrust))
		return
	}
	if l.failed, l.trusted = true, time.Now().Add(afterFailure); errors.Is(err, errCannotAsk) {
		// It has cost nothing, and the server may be back at any moment.
		l.trusted = time.Now()
	}
	if before.version == l.version {
		l.graph = before.graph
	}
}

func (c *Cache) ask(f *functions) (objects []clickhouse.Object, took time.Duration, err error) {
	endpoint := c.pick()
	if endpoint == nil {
		return nil, 0, errCannotAsk
	}
	server, ok := endpoint.Server().(clickhouse.Surveyor)
	if !ok {
		return nil, 0, errCannotAsk
	}
	ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
	defer cancel()
	if version := c.functionsVersion.Load(); version != f.version || time.Since(f.read) > functionsTrust {
		creates, err := server.Functions(ctx)
		if err != nil && !clickhouse.ClosedToUs(err) {
			return nil, 0, err
		}
		*f = functions{creates, server.ShowsAll(ctx), time.Now(), version}
	}
	began := time.Now()
	objects, err = server.Objects(ctx)
	return objects, time.Since(began), err
}
