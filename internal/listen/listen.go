// Package listen opens the configured sockets. It serves a handler on those for HTTP, and hands
// that of the native protocol to its own server.
//
// Its Limiter bounds the connections of any protocol. The methods of both are safe for concurrent use.
package listen

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
)

const idleTimeout = 2 * time.Minute

// Server is the open listeners.
type Server struct {
	http      *http.Server
	listeners []net.Listener
	// native and nativeSocket are nil without server.native_listen.
	native       Native
	nativeSocket net.Listener
	opened       config.Server
	tls          atomic.Pointer[tls.Config]
	failed       chan error
	serving      sync.WaitGroup
}

// Serve starts serving. TLS applies to the TCP addresses only. native is nil without server.native_listen.
func Serve(cfg *config.Config, handler http.Handler, native Native, limiter *Limiter, memory *budget.Memory, log zerolog.Logger) (*Server, error) {
	s := &Server{native: native, opened: cfg.Server, failed: make(chan error, 2), http: &http.Server{
		Handler: withinLimits(handler), ConnContext: withConn, ConnState: noteState,
		ReadHeaderTimeout: cfg.Limits.HeaderTimeout.Std(), IdleTimeout: idleTimeout, MaxHeaderBytes: budget.LongestHead,
		ErrorLog: slog.NewLogLogger(zerolog.NewSlogHandler(log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute})), slog.LevelWarn),
	}}
	if err := s.open(cfg, limiter); err != nil {
		for _, listener := range s.listeners {
			err = errors.Join(err, listener.Close())
		}
		return nil, err
	}
	if native != nil {
		native.Start(s.nativeSocket)
	}
	for _, listener := range s.listeners {
		s.serving.Go(func() {
			if err := s.http.Serve(httpListener{listener, memory, cfg.Limits.HeaderTimeout.Std(), wrongPort(cfg.Server)}); !errors.Is(err, http.ErrServerClosed) {
				s.failed <- err
			}
		})
	}
	return s, nil
}

func (s *Server) open(cfg *config.Config, limiter *Limiter) error {
	secure, err := cfg.Server.TLS()
	if err != nil {
		return err
	}
	s.tls.Store(secure)
	if cfg.Server.Listen != "" {
		listener, err := net.Listen("tcp", cfg.Server.Listen)
		if err != nil {
			return fmt.Errorf("server.listen: %w", err)
		}
		listener = limiter.Listener(listener)
		if secure != nil {
			current := func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.tls.Load(), nil }
			listener = tls.NewListener(listener, &tls.Config{GetConfigForClient: current})
		}
		s.listeners = append(s.listeners, listener)
	}
	if path := cfg.Server.UnixSocket; path != "" {
		removeDeadSocket(path)
		listener, err := net.Listen("unix", path)
		if err != nil {
			return fmt.Errorf("server.unix_socket: %w", err)
		}
		s.listeners = append(s.listeners, limiter.Listener(listener))
	}
	if s.native != nil {
		if s.nativeSocket, err = net.Listen("tcp", cfg.Server.NativeListen); err != nil {
			return fmt.Errorf("server.native_listen: %w", err)
		}
	}
	return nil
}

// removeDeadSocket clears what a killed process left, and leaves any other file for Listen to report.
func removeDeadSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	if conn, err := net.DialTimeout("unix", path, time.Second); err == nil {
		_ = conn.Close()
		return
	}
	_ = os.Remove(path)
}

// Addresses returns where the server listens.
func (s *Server) Addresses() (addresses []string) {
	for _, listener := range s.listeners {
		addresses = append(addresses, listener.Addr().String())
	}
	if s.native != nil {
		addresses = append(addresses, s.nativeSocket.Addr().String()+" (native)")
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
		return errors.New("changing server.listen, server.native_listen or server.unix_socket, or turning TLS on or off, takes a restart")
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
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close() // the listeners are closed already
	}
	s.serving.Wait()
}
