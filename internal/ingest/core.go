// Package ingest takes inserts into the log, for every front end. It checks the caller's rights,
// sorts the settings, looks up the schema, parses the data, derives the batch's key and keeps
// requests within the memory budget. It knows no protocol.
//
// An insert takes four calls:
//
//	caller, err := core.Identify(claim)                // who is calling, with which settings
//	insert, err := core.Prepare(ctx, caller, head)     // whether they may, and how the data is read
//	body, err := core.OpenBody(ctx, source)            // the data, not read yet
//	receipt, err := insert.Write(ctx, body, options)   // returns after the fsync
//
// A front end that must read more than a small request to find the statement calls Authenticate first.
//
// PrepareCareful is Prepare for the careful reader, whose inserts can also be streams. AsError
// gives any error of this package a kind and a ClickHouse code, from which a front end makes its reply.
//
// Every other statement is passed on between BeginStatement and Statement.End. These put it behind
// the rows that were queued before it, and forget the keys and answers that it outdates.
//
// A Write that returns no error has stored the whole body on disk, or found it stored already. The
// rows are shipped under the proxy's account, so nothing is queued that the caller's own
// credentials would not allow.
//
// A Core and a Caller are safe for concurrent use. Everything else belongs to one request.
package ingest

import (
	"context"
	"crypto/sha256"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/answers"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/depends"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/keyscope"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/learn"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/metrics"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// cachedRouteBytes holds a route to each of 2,000 tables of 50 columns.
const cachedRouteBytes = 32 << 20

// Catalog knows the tables' schemas. See catalog.Catalog.
type Catalog interface {
	learn.Catalog
	Confirmed(name segment.Table) bool
	Lookup(ctx context.Context, name segment.Table) (*catalog.Table, error)
	Refresh(ctx context.Context, name segment.Table) (*catalog.Table, error)
	Invalidate()
}

// Cluster is the servers that are asked about a caller's rights. See clickhouse.Cluster.
type Cluster interface {
	learn.Cluster
	Reachable() bool
	Probe(ctx context.Context)
}

// Options are what a Core works with.
type Options struct {
	Config  *config.Config
	Store   *wal.Store
	Catalog Catalog
	Cluster Cluster
	// Logins may be nil if only the proxy's own account and producers call.
	Logins *auth.Logins
	// Answers may be nil if no front end keeps any.
	Answers *answers.Store
	Metrics *metrics.Metrics
	// Memory is shared with the listeners. If it is nil, the core makes its own.
	Memory *budget.Memory
	Log    zerolog.Logger
}

// Core is the state that all front ends share.
type Core struct {
	store   *wal.Store
	catalog Catalog
	cluster Cluster
	logins  *auth.Logins
	answers *answers.Store
	metrics *metrics.Metrics
	log     zerolog.Logger

	graph   *depends.Cache
	learner *learn.Learner
	scopes  *keyscope.Scopes
	watches *lru.Cache[segment.Table, *tableWatch]
	// passesRowsOn is set once a table has been seen whose inserts may write or read another.
	passesRowsOn atomic.Bool

	memory *budget.Memory
	// scratch is the part of the disk quota that bodies may take while they are received.
	scratch    *budget.Budget
	idleBodies sync.Pool
	state      atomic.Pointer[state]
}

// digest is the key of a cache: it has one size and holds no secret.
type digest = [sha256.Size]byte

// state is a configuration, and the routes that were decided under it.
type state struct {
	*config.Config
	routes *budget.Cache[digest, *route]
}

// New returns a core. It opens no file and starts no goroutine.
func New(o Options) *Core {
	c := &Core{
		store: o.Store, catalog: o.Catalog, cluster: o.Cluster, logins: o.Logins, metrics: o.Metrics,
		memory: o.Memory, scratch: budget.New(int64(o.Config.Storage.MaxDisk) / 2),
	}
	if c.memory == nil {
		c.memory = budget.NewMemory(int64(o.Config.Limits.MaxInFlight))
	}
	c.answers, c.log, c.graph = o.Answers, o.Log, depends.NewCache(o.Cluster.Pick)
	c.watches, _ = lru.New[segment.Table, *tableWatch](2 * o.Config.Limits.MaxTables) // fails only for a size below 1
	c.scopes = keyscope.Open(keyscope.Options{
		Disk: o.Store, Log: o.Log, MaxAge: max(maxKeyLife, o.Config.Idempotency.MaxAge.Std()), MaxTables: 4 * o.Config.Limits.MaxTables,
	})
	c.learner = learn.New(learn.Options{
		Config: func() *config.Config { return c.state.Load().Config }, Cluster: o.Cluster, Catalog: o.Catalog, Answers: o.Answers, Log: o.Log,
	})
	c.idleBodies.New = func() any { return newBody(c) }
	c.Reload(o.Config)
	return c
}

// Reload applies cfg to the inserts that start from now on. limits.max_in_flight stays as it was.
func (c *Core) Reload(cfg *config.Config) {
	c.state.Store(&state{Config: cfg, routes: budget.NewCache[digest, *route](cachedRouteBytes)})
}

// Memory is for a front end's own buffers.
func (c *Core) Memory() *budget.Memory { return c.memory }

// Ready returns why rows cannot be stored now, or nil. That does not depend on ClickHouse.
func (c *Core) Ready() error { return c.store.Ready() }

// DefaultDatabase returns the database that the proxy's own account means when it names none.
func (c *Core) DefaultDatabase() string { return c.catalog.Database() }

// Logins returns the credentials that ClickHouse has accepted.
func (c *Core) Logins() *auth.Logins { return c.logins }

// Answers returns the answers that are kept for an outage. Statement.Keep adds to them.
func (c *Core) Answers() *answers.Store { return c.answers }

func (st *state) formatLimits() format.Limits {
	return format.Limits{Depth: st.Limits.MaxDepth, RowBytes: int(st.Limits.MaxRow)}
}
