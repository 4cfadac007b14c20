// Package httpapi is the proxy's HTTP front end: ClickHouse's own interface on "/", the /v1
// routes, health and metrics.
//
// It turns requests into calls of package ingest, and receipts and errors into replies. A queued
// insert gets its 200 only after the fsync of the whole request. Every other query is passed on
// under the caller's own credentials.
//
// An insert on "/" passes through target.go (the URL and the credentials), query.go (the statement
// and the calls of ingest) and ack.go. What is not queued goes to forward.go.
//
// A Server is safe for concurrent use. It starts no goroutine that outlives a request.
package httpapi

import (
	"context"
	"crypto/sha256"
	"io"
	"net/http"
	"net/http/pprof"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/answers"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/metrics"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/ui"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const (
	maxSessions = 4096
	// cachedTargetBytes holds some 4,000 ordinary targets.
	cachedTargetBytes = 12 << 20
)

// Shipper is the delivering side, as the control routes need it.
type Shipper interface {
	Status() report.Status
	Shipments(ctx context.Context, filter report.ShipmentFilter) report.Shipments
	Flush(ctx context.Context) error
	SetPaused(table segment.Table, paused bool) error
	Quarantine(table string) report.Quarantine
	Entry(id string) (report.EntryDetail, error)
	Export(w io.Writer, id string) error
	Replay(id string, rename map[string]string) (report.Moved, error)
	Drop(id string) (report.Moved, error)
	SetAside(ctx context.Context, table segment.Table) (report.Moved, error)
	Resend(table segment.Table, since time.Duration) (report.Moved, error)
}

// Options are what a Server works with. All but Memory are required.
type Options struct {
	Config  *config.Config
	Store   *wal.Store
	Catalog *catalog.Catalog
	Cluster *clickhouse.Cluster
	Shipper Shipper
	Metrics *metrics.Metrics
	Log     zerolog.Logger
	// Memory is limits.max_in_flight, if the listeners share it.
	Memory *budget.Memory
}

// Server is an http.Handler. It sets its own deadlines for reading bodies and writing replies.
type Server struct {
	core    *ingest.Core
	catalog *catalog.Catalog
	cluster *clickhouse.Cluster
	shipper Shipper
	metrics *metrics.Metrics
	log     zerolog.Logger

	// logins and answers let a known caller's handshake be answered in an outage.
	logins  *auth.Logins
	answers *answers.Store
	// sessions holds the last use of those that have settings or tables of their own.
	sessions *lru.Cache[segment.Key, time.Time]

	// streamsEnd is done once endStreams has been called.
	streamsEnd context.Context
	endStreams context.CancelFunc

	router      chi.Router
	idleQueries sync.Pool
	state       atomic.Pointer[state]
}

// state is a configuration, and the targets that were read under it. Their keys are digests, which
// have one size and hold no secret.
type state struct {
	*config.Config
	targets *budget.Cache[[sha256.Size]byte, *target]
}

// New returns a server. It keeps logins and answers in the data directory, which the Store must
// already have locked.
func New(o Options) (*Server, error) {
	s := &Server{
		catalog: o.Catalog, cluster: o.Cluster, shipper: o.Shipper, metrics: o.Metrics, log: o.Log,
	}
	s.sessions, _ = lru.New[segment.Key, time.Time](maxSessions) // fails only for a size below 1
	var err error
	if s.logins, err = auth.Open(filepath.Join(o.Config.Storage.Dir, "logins"), o.Log); err != nil {
		return nil, err
	}
	if s.answers, err = answers.Open(filepath.Join(o.Config.Storage.Dir, "answers")); err != nil {
		return nil, err
	}
	s.core = ingest.New(ingest.Options{
		Config: o.Config, Store: o.Store, Catalog: o.Catalog, Cluster: o.Cluster, Logins: s.logins, Answers: s.answers,
		Metrics: o.Metrics, Memory: o.Memory, Log: o.Log,
	})
	s.streamsEnd, s.endStreams = context.WithCancel(context.Background())
	s.idleQueries.New = func() any { return &query{scratch: make([]byte, 0, 4<<10)} }
	s.Reload(o.Config)
	s.router = s.newRouter()
	return s, nil
}

// Reload applies cfg to the requests that start from now on. limits.max_in_flight stays as it was.
func (s *Server) Reload(cfg *config.Config) {
	// The core comes first, so that no new target holds a caller identified under the old configuration.
	s.core.Reload(cfg)
	s.state.Store(&state{Config: cfg, targets: budget.NewCache[[sha256.Size]byte, *target](cachedTargetBytes)})
}

// Core is what another front end in this module must share with this one.
func (s *Server) Core() *ingest.Core { return s.core }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The router copies the request to give it a context, which would slow a one-row insert.
	if r.Method == http.MethodPost && r.URL.Path == "/" {
		s.serveQuery(w, r)
		return
	}
	if r.ContentLength != 0 {
		// net/http reads what a route leaves of the body, and would wait for it for ever.
		setReadDeadline(w, time.Now().Add(s.state.Load().Limits.ReadTimeout.Std()))
	}
	s.router.ServeHTTP(w, r)
}

func (s *Server) newRouter() chi.Router {
	r := chi.NewRouter()
	r.Use(middleware.GetHead)
	for _, path := range []string{"/", "/query"} {
		r.Post(path, s.serveQuery)
		r.Get(path, s.serveQuery)
		r.Options(path, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	}
	r.Get("/ping", serveOK)
	r.Get("/healthz", serveOK)
	r.Get("/readyz", s.serveReady)
	public := r.With(s.limitReply)
	public.Get("/metrics", s.metrics.Handler().ServeHTTP)
	public.Get("/ui", ui.Handler().ServeHTTP)
	public.Get("/ui/*", ui.Handler().ServeHTTP)
	s.carefulRoutes(r)
	r.Group(func(r chi.Router) {
		r.Use(s.adminOnly)
		s.controlRoutes(r)
		// Not pprof.Cmdline: a flag may hold a password.
		profiles := r.With(s.ifProfiling)
		profiles.Get("/debug/pprof/*", pprof.Index)
		profiles.Get("/debug/pprof/profile", pprof.Profile)
		profiles.Get("/debug/pprof/trace", pprof.Trace)
	})
	r.NotFound(serveNotFound)
	return r
}

func serveOK(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", plainText)
	_, _ = io.WriteString(w, "Ok.\n") // fails only if the caller has left
}

func serveNotFound(w http.ResponseWriter, _ *http.Request) {
	writeFailure(w, notFound.errorf("there is no such route: ClickHouse's interface is at / and the status page at /ui/"))
}

// serveReady says whether rows can be stored, which does not depend on ClickHouse.
func (s *Server) serveReady(w http.ResponseWriter, r *http.Request) {
	if err := s.core.Ready(); err != nil {
		http.Error(w, ingest.AsError(err).Text, http.StatusServiceUnavailable)
		return
	}
	serveOK(w, r)
}

// limitReply keeps a caller who needs no credentials from holding a connection by not reading.
func (s *Server) limitReply(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		setWriteDeadline(w, s.state.Load().Limits.ReadTimeout.Std())
		next.ServeHTTP(w, r)
	})
}

func (s *Server) ifProfiling(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.state.Load().Server.Pprof {
			serveNotFound(w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}
