// Package native is the proxy's front end for ClickHouse's native protocol.
//
// It turns packets into calls of package ingest, and receipts and errors into packets. A queued
// insert gets its EndOfStream only after the fsync of all its blocks. Every other query is passed
// on, over a connection to ClickHouse that has the caller's own credentials and belongs to that
// one client.
//
// A connection starts in hello.go and takes one request at a time in conn.go. query.go reads a
// query, insert.go queues its rows, and relay.go passes on what is not queued.
//
// A Server is safe for concurrent use. Shutdown waits for all its goroutines.
package native

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/listen"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/metrics"
)

// ownName is what the proxy calls itself in packets.
const ownName = "chproxy-wal"

// acceptPause follows a failure to accept, which is mostly a lack of file descriptors.
const acceptPause = 50 * time.Millisecond

// Options are what a Server works with. All are required.
type Options struct {
	Config  *config.Config
	Core    *ingest.Core
	Catalog *catalog.Catalog
	Cluster *clickhouse.Cluster
	Limiter *listen.Limiter
	Metrics *metrics.Metrics
	Log     zerolog.Logger
}

// Server serves the native protocol.
type Server struct {
	core    *ingest.Core
	catalog *catalog.Catalog
	cluster *clickhouse.Cluster
	limiter *listen.Limiter
	metrics *metrics.Metrics
	log     zerolog.Logger
	state   atomic.Pointer[state]

	// ctx ends when Shutdown stops waiting.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup

	// mu is taken before that of a conn.
	mu        sync.Mutex
	closing   bool
	listeners []net.Listener
	conns     map[*conn]struct{}
}

// state is a configuration, and what follows from it.
type state struct {
	*config.Config
	// tls is for clients. It is nil if they speak in the clear.
	tls       *tls.Config
	addresses []*address
}

// New returns a server that does not listen yet.
func New(o Options) (*Server, error) {
	s := &Server{core: o.Core, catalog: o.Catalog, cluster: o.Cluster, limiter: o.Limiter, metrics: o.Metrics, log: o.Log, conns: map[*conn]struct{}{}}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	if err := s.Reload(o.Config); err != nil {
		return nil, err
	}
	s.metrics.Native.WatchEndpoints(s.endpoints)
	return s, nil
}

// Reload reads the certificates again, and applies cfg to the requests that start from now on.
func (s *Server) Reload(cfg *config.Config) error {
	forClients, err := cfg.Server.TLS()
	if err != nil {
		return err
	}
	addresses, err := newAddresses(cfg.ClickHouse)
	if err != nil {
		return err
	}
	s.state.Store(&state{Config: cfg, tls: forClients, addresses: addresses})
	return nil
}

// Start serves a listener until Shutdown, which closes it. The server adds TLS and the limit on connections.
func (s *Server) Start(listener net.Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	listener = s.limiter.Listener(listener)
	s.listeners = append(s.listeners, listener)
	s.running.Go(func() {
		for {
			socket, err := listener.Accept()
			switch {
			case err == nil:
				s.open(socket.(*listen.Conn))
			case errors.Is(err, net.ErrClosed):
				return
			default:
				s.log.Debug().Err(err).Msg("cannot accept a native connection")
				time.Sleep(acceptPause)
			}
		}
	})
}

func (s *Server) open(socket *listen.Conn) {
	c := newConn(s, socket)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns[c], c.closing = struct{}{}, s.closing
	s.running.Go(func() {
		c.serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
	})
}

// Shutdown stops accepting, and closes each connection as soon as it is between two queries. When
// ctx ends it closes the rest; an insert that has not been acknowledged then may or may not be stored.
func (s *Server) Shutdown(ctx context.Context) {
	s.mu.Lock()
	s.closing = true
	for _, listener := range s.listeners {
		_ = listener.Close() // it is of no more use either way
	}
	for c := range s.conns {
		c.closeWhenIdle()
	}
	s.mu.Unlock()
	stop := func() { s.cancel(ingest.ErrShuttingDown) }
	defer context.AfterFunc(ctx, stop)()
	s.running.Wait()
	stop()
}
