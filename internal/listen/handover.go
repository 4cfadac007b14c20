package listen

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// A restart in place replaces the program and keeps the process. The listening sockets stay open,
// so new connections wait in the kernel. Idle connections stay open too, since a client cannot be
// told in time that one is about to close. Those with TLS cannot, as their keys are in this program.

const (
	// maxHandedOver keeps the list of a socket's connections within the limit on one variable.
	maxHandedOver = 8000
	// tlsNotice is for how long replies over TLS say "Connection: close" before the idle connections are closed.
	tlsNotice = time.Second
	// tlsGrace lets a request that is on its way over TLS be served.
	tlsGrace = 250 * time.Millisecond
	// tlsQuiet is how long after its handshake or last reply a connection is still expected to bring
	// a request. The notice makes all callers reconnect at once, and a busy one is then slow to send.
	tlsQuiet = 2 * time.Second
)

// socket is a listener that can be inherited and handed over. Its connections are of the type *Conn.
type socket struct {
	net.Listener
	// waiting are the inherited connections that Accept has yet to return.
	waiting []*Conn

	// next is what the next program gets. Its FD is 0 until a restart begins.
	mu   sync.Mutex
	next Socket
}

// openSockets closes those that are inherited and no longer configured, before it opens others.
func openSockets(wanted map[string]string, inherited Sockets) (sockets map[string]*socket, err error) {
	sockets = map[string]*socket{}
	for key, old := range inherited {
		s, adoptErr := adopt(old)
		if adoptErr != nil {
			err = errors.Join(err, fmt.Errorf("server.%s: %w", key, adoptErr))
		} else if old.Address == wanted[key] {
			sockets[key] = s
		} else {
			for _, c := range s.waiting {
				_ = c.Conn.Close() // its client finds out by itself
			}
			err = errors.Join(err, s.Close())
		}
	}
	for key, address := range wanted {
		if sockets[key] == nil && err == nil {
			var listener net.Listener
			if listener, err = listenOn(key, address); err == nil {
				sockets[key] = &socket{Listener: listener, next: Socket{Address: address}}
			}
		}
	}
	if err != nil {
		for _, s := range sockets {
			err = errors.Join(err, s.Close())
		}
	}
	return sockets, err
}

func adopt(old Socket) (*socket, error) {
	file := os.NewFile(uintptr(old.FD), old.Address)
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	if unix, ok := listener.(*net.UnixListener); ok {
		unix.SetUnlinkOnClose(!old.Activated)
	}
	s := &socket{Listener: listener, next: Socket{Address: old.Address, Activated: old.Activated}}
	for i, fd := range old.Conns {
		c, file := &Conn{socket: s, inherited: true}, os.NewFile(uintptr(fd), "connection")
		if old.States[i] != 0 {
			pipe := os.NewFile(uintptr(old.States[i]), "state")
			c.state, _ = io.ReadAll(pipe) // its owner refuses a part of one
			_ = pipe.Close()
		}
		// One that fails has been reset by its client.
		if c.Conn, err = net.FileConn(file); err == nil {
			s.waiting = append(s.waiting, c)
		}
		_ = file.Close()
	}
	return s, nil
}

func (s *socket) Accept() (net.Conn, error) {
	if len(s.waiting) > 0 {
		c := s.waiting[0]
		s.waiting[0], s.waiting = nil, s.waiting[1:]
		return c, nil
	}
	inner, err := s.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &Conn{Conn: inner, socket: s}, nil
}

// keep makes the socket outlast its Close.
func (s *socket) keep() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if unix, ok := s.Listener.(*net.UnixListener); ok {
		unix.SetUnlinkOnClose(false)
	}
	s.next.FD, err = duplicate(s.Listener)
	return err
}

// HandOver keeps the connection and its state for the next program, if a restart in place is under
// way. Nothing of a request may have been read. The caller then closes the connection as usual.
func (c *Conn) HandOver(state []byte) {
	s := c.socket
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next.FD == 0 || len(s.next.Conns) == maxHandedOver {
		return
	}
	pipe, err := fillPipe(state)
	if err != nil {
		return
	}
	// After an error the pipe stays open and unused, which is rare and small.
	if fd, err := duplicate(c.Conn); err == nil {
		s.next.Conns, s.next.States = append(s.next.Conns, fd), append(s.next.States, pipe)
	}
}

// fillPipe returns a descriptor from which the state can be read, or 0 if there is none. It may
// hold a password, so neither a file nor the environment would do.
func fillPipe(state []byte) (int, error) {
	if state == nil {
		return 0, nil
	}
	out, in, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer out.Close()
	defer in.Close()
	if n, err := writeAtOnce(in, state); n < len(state) {
		return 0, errors.Join(io.ErrShortWrite, err)
	}
	return duplicate(out)
}

// writeAtOnce writes what fits. Nobody reads the pipe yet, so it would wait for ever.
func writeAtOnce(pipe *os.File, state []byte) (n int, err error) {
	raw, err := pipe.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) { n, err = syscall.Write(int(fd), state) })
	return n, errors.Join(controlErr, err)
}

// InheritedState returns what the last program gave HandOver, or nil for a new connection.
func (c *Conn) InheritedState() []byte { return c.state }

// Sockets returns the open sockets. They have no descriptors before HandOver.
func (s *Server) Sockets() Sockets {
	all := Sockets{}
	for key, socket := range s.sockets {
		socket.mu.Lock()
		all[key] = socket.next
		socket.mu.Unlock()
	}
	return all
}

// PrepareHandOver waits for the requests that are under way, or for ctx, while others are still
// served. Callers then wait only for requests that began later, which are likely to be short.
func (s *Server) PrepareHandOver(ctx context.Context) {
	s.closesTLS.Store(true)
	if s.tls.Load() != nil {
		select {
		case <-time.After(tlsNotice):
		case <-ctx.Done():
		}
	}
	s.limiter.awaitRequests(ctx)
}

// HandOver is Shutdown for a restart in place. It returns what the next program inherits.
func (s *Server) HandOver(ctx context.Context) (Sockets, error) {
	for _, socket := range s.sockets {
		if err := socket.keep(); err != nil {
			s.Shutdown(ctx)
			return nil, err
		}
	}
	var native sync.WaitGroup
	if s.native != nil {
		native.Go(func() { s.native.Shutdown(ctx) })
	}
	for _, listener := range s.listeners {
		_ = listener.Close() // the socket lives on in its duplicate
	}
	s.serving.Wait()
	s.leave()
	s.closeConnections(ctx)
	native.Wait()
	return s.Sockets(), nil
}

// leave ends every wait for a request, now and from now on.
func (s *Server) leave() {
	s.leaving.Store(true)
	for _, c := range s.connections() {
		c.hurry()
	}
}

// readFirst reads the first bytes of a request, or hands the connection over.
func (c *httpConn) readFirst(p []byte) (int, error) {
	c.mu.Lock()
	c.waitingSince = time.Now()
	c.mu.Unlock()
	if c.server.leaving.Load() {
		c.hurry()
	}
	n, err := c.Conn.Read(p)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.waitingSince = time.Time{}
	if n == 0 && c.deadlineMoved && errors.Is(err, os.ErrDeadlineExceeded) && !c.hasTLS() {
		c.limited.HandOver(nil)
	}
	return n, err
}

// hurry ends a wait for a request.
func (c *httpConn) hurry() {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.waitingSince.IsZero():
	case c.hasTLS() && !c.server.stopping.Load():
		c.moveDeadline(time.Now().Add(max(tlsGrace, tlsQuiet-time.Since(c.waitingSince))))
	default:
		c.moveDeadline(time.Now())
	}
}
