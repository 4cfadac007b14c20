// Package listen opens the configured sockets. It serves a handler on those for HTTP, and hands
// that of the native protocol to its own server.
//
// Its Limiter bounds the connections of any protocol. The methods of both are safe for concurrent use.
package listen

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
)

const idleTimeout = 2 * time.Minute

// Options are what a Server works with.
type Options struct {
	Config  *config.Config
	Handler http.Handler
	// Native is nil without server.native_listen.
	Native Native
	// Inherited may be nil.
	Inherited Sockets
	Limiter   *Limiter
	Memory    *budget.Memory
	// LackedRoom is told why a request was refused.
	LackedRoom func(text string)
	Log        zerolog.Logger
}

// Server is the open listeners.
type Server struct {
	http       *http.Server
	native     Native
	limiter    *Limiter
	memory     *budget.Memory
	lackedRoom func(string)
	opened     config.Server
	sockets    map[string]*socket
	// listeners are the sockets for HTTP, with their limit and TLS.
	listeners []net.Listener
	tls       atomic.Pointer[tls.Config]
	failed    chan error
	serving   sync.WaitGroup
	// closesTLS is the first stage of a restart in place, and leaving the second. Shutdown sets
	// leaving and stopping.
	closesTLS, leaving, stopping atomic.Bool

	mu    sync.Mutex
	conns map[*httpConn]struct{}
}

// Serve starts serving. TLS applies to the TCP addresses only.
func Serve(o Options) (*Server, error) {
	s := &Server{
		native: o.Native, limiter: o.Limiter, memory: o.Memory, lackedRoom: o.LackedRoom, opened: o.Config.Server,
		failed: make(chan error, 2), conns: map[*httpConn]struct{}{},
	}
	s.http = &http.Server{
		Handler: s.withinLimits(o.Handler), ConnContext: withConn, ConnState: s.noteState,
		ReadHeaderTimeout: o.Config.Limits.HeaderTimeout.Std(), IdleTimeout: idleTimeout, MaxHeaderBytes: budget.LongestHead,
		ErrorLog: slog.NewLogLogger(zerolog.NewSlogHandler(o.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute})), slog.LevelWarn),
	}
	secure, err := s.opened.TLS()
	if err != nil {
		return nil, err
	}
	s.tls.Store(secure)
	if s.sockets, err = openSockets(addresses(s.opened), o.Inherited); err != nil {
		return nil, err
	}
	if s.native != nil {
		s.native.Start(s.sockets[nativeKey])
	}
	for _, key := range []string{httpKey, unixKey} {
		if s.sockets[key] == nil {
			continue
		}
		listener := s.limiter.Listener(s.sockets[key])
		if secure != nil && key == httpKey {
			current := func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.tls.Load(), nil }
			listener = tls.NewListener(listener, &tls.Config{GetConfigForClient: current})
		}
		s.listeners = append(s.listeners, listener)
		s.serving.Go(func() {
			if err := s.http.Serve(httpListener{listener, s}); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
				s.failed <- err
			}
		})
	}
	return s, nil
}

// Addresses returns where the server listens.
func (s *Server) Addresses() (addresses []string) {
	for _, listener := range s.listeners {
		addresses = append(addresses, listener.Addr().String())
	}
	if s.native != nil {
		addresses = append(addresses, s.sockets[nativeKey].Addr().String()+" (native)")
	}
	return addresses
}

// Failed delivers the error of a listener that has stopped by itself.
func (s *Server) Failed() <-chan error { return s.failed }

// Reload reads the certificate again, for the connections that open from now on. It refuses a
// configuration that was checked for other listeners than those that are open.
func (s *Server) Reload(cfg *config.Config) error {
	secure, err := cfg.Server.TLS()
	if err != nil {
		return err
	}
	if cfg.Server.Listen != s.opened.Listen || cfg.Server.NativeListen != s.opened.NativeListen ||
		cfg.Server.UnixSocket != s.opened.UnixSocket || (secure == nil) != (s.tls.Load() == nil) {
		return errors.New("changing server.listen, server.native_listen or server.unix_socket, or turning TLS on or off, takes a restart: send SIGUSR2")
	}
	if s.native != nil {
		if err := s.native.Reload(cfg); err != nil {
			return err
		}
	}
	s.tls.Store(secure)
	return nil
}

// Shutdown stops accepting, lets requests finish until ctx ends, and then closes their connections.
func (s *Server) Shutdown(ctx context.Context) {
	if s.native != nil {
		s.serving.Go(func() { s.native.Shutdown(ctx) })
	}
	s.stopping.Store(true)
	// net/http would wait for a connection that has had only small requests, as for a new one.
	s.leave()
	_ = s.http.Shutdown(ctx) // it fails only when ctx ends
	s.closeConnections(ctx)
	s.serving.Wait()
}

// closeConnections waits until ctx ends for the connections to close, and then closes the rest.
func (s *Server) closeConnections(ctx context.Context) {
	for ctx.Err() == nil && len(s.connections()) > 0 {
		time.Sleep(time.Millisecond)
	}
	_ = s.http.Close() // the listeners are closed already
	for _, c := range s.connections() {
		c.Interrupt()
	}
}

func (s *Server) connections() []*httpConn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}
