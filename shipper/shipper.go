// Package shipper delivers the queues to ClickHouse.
//
// Each table has one worker, which sends one INSERT at a time, in order, and waits for no other
// table. A piece leaves its queue only when the server has confirmed it, or its records prove that
// it landed, or it has gone to quarantine. A piece that may have landed is resent only under its
// token, to the same server or a replica. The one exception is counted as a possible duplicate:
// when neither the token nor the server's records can tell, we prefer a duplicate to a loss.
//
// A worker makes the front of its queue ready (attempt.go), and then loops: decide (decide.go) turns
// state and evidence (state.go) into one action, which either asks the server (ask.go) or takes
// batches out of the queue (finish.go).
//
// A Shipper's methods are safe for concurrent use. A worker's busy lock is taken before any lock of
// wal. Shipper.mu guards the map of workers, and may be held while a queue's lock is taken. The
// locks of trouble, progress, interval, history and nodeLog guard only their own fields, and nothing is taken under them.
package shipper

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/metrics"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// Options are a Shipper's dependencies.
type Options struct {
	Config  *config.Config
	Store   *wal.Store
	Catalog *catalog.Catalog
	Cluster *clickhouse.Cluster
	Metrics *metrics.Metrics
	Log     zerolog.Logger
	// Version is shown in the status.
	Version string
}

// Shipper runs the workers and answers for them.
type Shipper struct {
	shared
	store   *wal.Store
	version string
	started time.Time

	mu      sync.Mutex
	workers map[*wal.Queue]*worker
}

// shared is what all workers use.
type shared struct {
	config  *config.Config
	catalog *catalog.Catalog
	cluster *clickhouse.Cluster
	metrics *metrics.Metrics
	log     zerolog.Logger
	limits  format.Limits
	history history
	// reading bounds how many workers decompress or transcode at once, and so their memory. It is
	// never held while waiting for the server.
	reading chan struct{}
	turn    chan struct{}
	// shippedByAge wakes watchParts.
	shippedByAge chan struct{}
	slots        slots
	nodes        nodeLog
	// stopping is set by Settle.
	stopping atomic.Bool
}

// New returns a Shipper that does nothing until Run.
func New(o Options) *Shipper {
	return &Shipper{
		shared: shared{
			config: o.Config, catalog: o.Catalog, cluster: o.Cluster, metrics: o.Metrics, log: o.Log,
			limits:  format.Limits{Depth: o.Config.Limits.MaxDepth, RowBytes: int(o.Config.Limits.MaxRow)},
			reading: make(chan struct{}, 4),
			turn:    make(chan struct{}, 1), shippedByAge: make(chan struct{}, 1),
			slots: newSlots(), nodes: nodeLog{seen: map[sighting]time.Time{}},
		},
		store: o.Store, version: cmp.Or(o.Version, "unknown"), started: time.Now(), workers: map[*wal.Queue]*worker{},
	}
}

// Run ships until ctx ends. An INSERT that is under way then is left in doubt, as after a crash.
func (s *Shipper) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { s.watchParts(ctx) })
	for {
		for _, q := range s.store.Queues() {
			if w := s.worker(q); !w.started {
				w.started = true
				running.Go(func() {
					w.run(ctx)
					s.mu.Lock()
					defer s.mu.Unlock()
					if q.Retired() {
						delete(s.workers, q)
					}
				})
			}
		}
		select {
		case <-s.store.Added():
		case <-ctx.Done():
			return
		}
	}
}

// Settle starts no further INSERT, and returns when those under way have ended, or ctx has. Ending
// Run after that leaves none in doubt.
func (s *Shipper) Settle(ctx context.Context) {
	s.stopping.Store(true)
	for _, q := range s.store.Queues() {
		if w := s.worker(q); w.acquire(ctx) == nil {
			w.release()
		}
	}
}

func (s *Shipper) worker(q *wal.Queue) *worker {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.workers[q]
	if w == nil {
		w = newWorker(&s.shared, q)
		if !q.Retired() {
			s.workers[q] = w
		}
	}
	return w
}

func (s *Shipper) workerOf(table segment.Table) (*worker, error) {
	q, err := s.store.Queue(table)
	if err != nil {
		return nil, err
	}
	return s.worker(q), nil
}

// Flush seals everything and retries now. It returns nil once all that was acknowledged before
// the call is confirmed or in quarantine.
func (s *Shipper) Flush(ctx context.Context) error {
	return s.FlushSome(ctx, func(*wal.Queue) bool { return true })
}

// FlushSome is Flush for the queues that are wanted. It neither hurries nor waits for the others.
func (s *Shipper) FlushSome(ctx context.Context, wanted func(*wal.Queue) bool) error {
	queues := slices.DeleteFunc(slices.Clone(s.store.Queues()), func(q *wal.Queue) bool { return !wanted(q) })
	for _, q := range queues {
		s.worker(q).retryNow()
	}
	probing, stop := context.WithCancel(ctx)
	var probe sync.WaitGroup
	defer probe.Wait()
	defer stop()
	probe.Go(func() { s.cluster.Probe(probing) })
	return s.store.FlushQueues(ctx, queues)
}
