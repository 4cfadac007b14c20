// Package catalog knows the tables: their columns, how the server parses for them, and whether
// they deduplicate. What it has learnt is kept on disk, so that a restart in an outage still
// accepts rows.
//
// It asks the server only when it is asked itself: an idle table costs nothing. It is safe for
// concurrent use, and a *Table never changes.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/rs/zerolog"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	// trustFor is how long intake uses a schema unchecked. The shipper checks a busy table sooner,
	// so only the first request after a quiet spell waits for the server.
	trustFor = 30 * time.Second
	// recheckTimeout is how long a request waits for a check when it has a schema to fall back on.
	recheckTimeout = 2 * time.Second
	loadTimeout    = 10 * time.Second

	refreshEvery = 500 * time.Millisecond
	refreshBurst = 5
)

// ErrUnavailable means that the table has never been seen and the server cannot be asked now.
var ErrUnavailable = errors.New("the table's schema has not been seen yet, and ClickHouse cannot be asked for it now")

// Options configure a Catalog.
type Options struct {
	Dir string
	// FS is nil for the real disk.
	FS vfs.FS
	// Database replaces the account's default database.
	Database  string
	MaxTables int
	Log       zerolog.Logger
}

// Catalog is the known tables.
type Catalog struct {
	options Options
	cluster *clickhouse.Cluster
	disk    disk
	tables  *lru.Cache[segment.Table, *slot]
	loads   singleflight.Group
	// files keeps Learn from replacing the newer file of a table that has just come into use.
	files sync.RWMutex
	// invalidated is when DDL last passed, in Unix nanoseconds.
	invalidated atomic.Int64
	server      atomic.Pointer[serverSlot]
	home        atomic.Pointer[home]
}

type slot struct {
	current atomic.Pointer[check]
	// tried is when intake last set out to check the table, in Unix nanoseconds.
	tried     atomic.Int64
	refreshes *rate.Limiter
}

// check is one answer of a server. Its time is that of the question.
type check struct {
	table    *Table
	history  history
	endpoint string
	time     time.Time
}

// New returns a catalog that keeps its files in options.Dir.
func New(cluster *clickhouse.Cluster, options Options) (*Catalog, error) {
	c := &Catalog{options: options, cluster: cluster, disk: disk{vfs.OrOS(options.FS), options.Dir, options.Log}}
	c.disk.prune(2 * options.MaxTables) // those in use, and as many that were only learnt
	c.home.Store(c.disk.readHome())
	var err error
	c.tables, err = lru.NewWithEvict(options.MaxTables, func(name segment.Table, _ *slot) { c.disk.remove(name) })
	return c, err
}

// Invalidate has every table checked before its next use, as far as the server can be reached.
func (c *Catalog) Invalidate() { c.invalidated.Store(time.Now().UnixNano()) }

func (c *Catalog) slot(name segment.Table) *slot {
	if s, ok := c.tables.Get(name); ok {
		return s
	}
	if stored := c.disk.read(name); stored != nil {
		return c.add(stored)
	}
	return nil
}

func (c *Catalog) add(first *check) *slot {
	s := &slot{refreshes: rate.NewLimiter(rate.Every(refreshEvery), refreshBurst)}
	s.current.Store(first)
	if earlier, found, _ := c.tables.PeekOrAdd(first.table.Name, s); found {
		return earlier
	}
	return s
}

// Known returns what is known of a table without asking the server, or nil.
func (c *Catalog) Known(name segment.Table) *Table {
	if s := c.slot(name); s != nil {
		return s.current.Load().table
	}
	return nil
}

// Exists reports whether the table has been in use, and was there when a server was last asked.
func (c *Catalog) Exists(name segment.Table) bool { return c.tables.Contains(name) }

// Lookup returns a table for intake. The error is ErrUnavailable, or a *clickhouse.Exception that
// says that the table does not exist or is closed to us.
func (c *Catalog) Lookup(ctx context.Context, name segment.Table) (*Table, error) {
	s := c.slot(name)
	if s == nil {
		return c.recheck(ctx, name, nil, time.Unix(0, c.invalidated.Load()), 0)
	}
	current, now := s.current.Load(), time.Now()
	tried, invalidated := s.tried.Load(), c.invalidated.Load()
	if max(current.time.UnixNano(), tried) < invalidated {
		// Every request waits for this check, but only once: a server that hangs must not slow intake.
		defer func() { s.tried.Store(now.UnixNano()) }()
		// It waits longer than for a routine check, since the table has probably changed.
		return c.recheck(ctx, name, current.table, time.Unix(0, invalidated), loadTimeout)
	}
	if now.Sub(current.time) > trustFor && now.Sub(time.Unix(0, tried)) > trustFor/10 && s.tried.CompareAndSwap(tried, now.UnixNano()) {
		return c.recheck(ctx, name, current.table, now.Add(-trustFor), recheckTimeout)
	}
	return current.table, nil
}

// Refresh is Lookup after a sign that the table may have changed. It asks the server a few times
// in a row, then twice a second at most.
func (c *Catalog) Refresh(ctx context.Context, name segment.Table) (*Table, error) {
	s := c.slot(name)
	if s == nil || !c.cluster.Reachable() || !s.refreshes.Allow() {
		return c.Lookup(ctx, name)
	}
	return c.recheck(ctx, name, s.current.Load().table, time.Now(), recheckTimeout)
}

// recheck asks the server, and falls back on the known table if there is no clear answer in time.
func (c *Catalog) recheck(ctx context.Context, name segment.Table, known *Table, since time.Time, timeout time.Duration) (*Table, error) {
	if endpoint := c.cluster.Pick(); endpoint != nil {
		if known != nil {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		table, err := c.Since(ctx, endpoint, name, since)
		if err == nil || clickhouse.ClosedToUs(err) {
			return table, err
		}
	}
	if known == nil {
		return nil, ErrUnavailable
	}
	return known, nil
}

// Since returns the table as an endpoint described it at the given time or later. It returns the
// same *Table as before while nothing has changed.
func (c *Catalog) Since(ctx context.Context, endpoint *clickhouse.Endpoint, name segment.Table, since time.Time) (*Table, error) {
	good := func(k *check) bool {
		return k.endpoint == endpoint.ID() && !k.time.Before(since) && k.time.UnixNano() >= c.invalidated.Load()
	}
	if s := c.slot(name); s != nil && good(s.current.Load()) {
		return s.current.Load().table, nil
	}
	// A load that was already under way may be too old. The one after it cannot be.
	for joined := 0; ; joined++ {
		load := c.loads.DoChan(endpoint.ID()+name.String(), func() (any, error) { return c.load(endpoint, name) })
		select {
		case result := <-load:
			if result.Err != nil {
				return nil, result.Err
			}
			if k := result.Val.(*check); good(k) || joined > 0 {
				return k.table, nil
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// load has its own deadline, since it serves every caller who waits for it.
func (c *Catalog) load(endpoint *clickhouse.Endpoint, name segment.Table) (*check, error) {
	ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
	defer cancel()
	k := &check{endpoint: endpoint.ID(), time: time.Now()}
	facts, source, err := c.readFacts(ctx, endpoint, name)
	if err != nil {
		if clickhouse.ClosedToUs(err) {
			c.tables.Remove(name)
		}
		return nil, err
	}
	before, changed, err := c.store(k, facts, source)
	if err != nil {
		return nil, fmt.Errorf("reading the schema of %s: %w", name, err)
	}
	if changed {
		c.files.RLock()
		c.disk.write(k)
		c.files.RUnlock()
	}
	if before.endpoint == "" || before.table.Guarantee() != k.table.Guarantee() {
		c.logGuarantee(k.table)
	}
	return k, nil
}

// store completes k and makes it the table's current check. It returns the one that it replaces.
func (c *Catalog) store(k *check, facts Facts, source clickhouse.TableInfo) (before *check, changed bool, err error) {
	s := c.slot(facts.Name)
	// Two endpoints may answer at once, and the history needs what each has said.
	for {
		if before = new(check); s != nil {
			before = s.current.Load()
		}
		k.history, changed = before.history.after(source)
		facts.Retired = k.history.Retired
		if k.table = before.table; k.table == nil || !reflect.DeepEqual(k.table.Facts, facts) {
			if k.table, err = newTable(facts); err != nil {
				return nil, false, err
			}
			changed = true
		}
		if s == nil {
			if s = c.add(k); s.current.Load() == k {
				return before, changed, nil
			}
		} else if s.current.CompareAndSwap(before, k) {
			return before, changed, nil
		}
	}
}

func (c *Catalog) logGuarantee(table *Table) {
	event := c.options.Log.Info()
	if table.Guarantee() != report.ExactlyOnce {
		event = c.options.Log.Warn()
	}
	if risks := table.Risks(); len(risks) > 0 {
		event.Interface("risks", risks)
	}
	event.Stringer("table", table.Name).Str("guarantee", table.Guarantee()).Msg("delivery guarantee")
}
