package listen

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
)

const (
	// entryCost is added to a head's length for each header and parameter: its entries in maps
	// take about budget.HeadCopies times as much.
	entryCost = 24
	// maxLines is ClickHouse's own limit.
	maxLines = 1000

	headsAreBusy = "Other requests with long heads hold their part of limits.max_in_flight"

	// streamPath starts the paths of requests that may never end.
	streamPath = "/v1/stream/"
)

// probes are answered on any connection.
var probes = []string{"/ping", "/healthz", "/readyz", "/metrics"}

// httpListener takes the connections of a Limiter, with or without TLS around them.
type httpListener struct {
	net.Listener
	server *Server
}

func (l httpListener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &httpConn{Conn: inner, server: l.server, inHead: true}
	c.share = l.server.memory.Heads.Share(&c.sender)
	if secure, ok := inner.(*tls.Conn); ok {
		c.limited, _ = secure.NetConn().(*Conn)
		return &httpsConn{c, secure}, nil
	}
	c.limited, _ = inner.(*Conn)
	return c, nil
}

// httpConn charges a long request head to the budget. net/http has read a head whole before a
// handler sees it, so only the connection can do that in time.
type httpConn struct {
	net.Conn
	limited *Conn
	server  *Server
	// bufferSize is that of net/http's reader. A shorter read means that it holds bytes already.
	bufferSize int

	// length and lines count what has been read while inHead.
	inHead        bool
	length, lines int64
	// share is held from when a head proves long to the end of its request. Reads then go through sender.
	share  budget.Share
	sender budget.Sender
	isLong bool

	// These are what net/http gives the connection's requests.
	ctx        context.Context
	remoteAddr string
	tlsState   *tls.ConnectionState

	// mu guards the fields below, and the deadline of a wait for a request.
	mu            sync.Mutex
	waitingSince  time.Time
	deadlineMoved bool
	// serving is set during a small request.
	serving bool
}

func (c *httpConn) hasTLS() bool { return c.Conn != net.Conn(c.limited) }

func (c *httpConn) Read(p []byte) (n int, err error) {
	// net/http reads one byte to notice a caller who leaves. That is no wait for the sender.
	if len(p) == 1 {
		return c.Conn.Read(p)
	}
	// What was read last is charged only now: if it had ended the head, the rest would have been body.
	if c.inHead {
		if err := c.chargeHead(); err != nil {
			return 0, &net.OpError{Op: "read", Err: err} // for which net/http adds no reply of its own
		}
	}
	switch c.bufferSize = cmp.Or(c.bufferSize, len(p)); {
	case c.isLong:
		n, err = c.sender.Read(p)
	case c.inHead && c.length == 0 && len(p) == c.bufferSize:
		n, err = c.awaitRequest(p)
	default:
		n, err = c.Conn.Read(p)
	}
	if c.inHead && c.length == 0 && opensNative(p[:n]) {
		_, _ = c.Write(wrongPort(c.server.opened)) // fails only if the caller has left
		return 0, io.EOF
	}
	if c.inHead {
		c.length, c.lines = c.length+int64(n), c.lines+int64(bytes.Count(p[:n], []byte("\n")))
	}
	return n, err
}

// awaitRequest returns the first bytes of the next request that is not small.
func (c *httpConn) awaitRequest(p []byte) (n int, err error) {
	// net/http takes an inherited connection for a new one, which has only limits.header_timeout.
	idle := c.limited.inherited
	c.limited.inherited = false
	for afterSmall := false; n == 0 && err == nil; idle = true {
		if idle {
			c.setDeadline(time.Now().Add(idleTimeout))
		}
		if n, err = c.readFirst(p); afterSmall {
			n = dropLineEnds(p, p[:n])
		}
		if n == 0 || err != nil {
			afterSmall = false
			continue
		}
		// If that leaves nothing for net/http, it has answered a small request.
		n, err = c.serveSmall(p, n)
		afterSmall = n == 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.deadlineMoved && n > 0 {
		c.moveDeadline(time.Now().Add(c.server.http.ReadHeaderTimeout))
	}
	c.deadlineMoved = false
	return n, err
}

func (c *httpConn) setDeadline(deadline time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.moveDeadline(deadline)
}

// moveDeadline replaces net/http's deadline for reading. The caller holds mu.
func (c *httpConn) moveDeadline(deadline time.Time) {
	c.deadlineMoved = true
	_ = c.SetReadDeadline(deadline) // the read fails too
}

// endRequest makes the connection ready for another head.
func (c *httpConn) endRequest() {
	c.share.Shrink(0)
	c.inHead, c.isLong, c.length, c.lines = true, false, 0, 0
}

func (c *httpConn) headSize() int64 { return c.length + entryCost*c.lines }

// chargeHead takes room for the longest head at once, so as not to hold some while waiting for more.
func (c *httpConn) chargeHead() error {
	if c.lines > maxLines {
		return c.refuse(http.StatusRequestHeaderFieldsTooLarge, proto.ErrBadArguments, fmt.Sprintf("The request has more than %d headers", maxLines))
	}
	if c.isLong || c.headSize() <= budget.FreeHead {
		return nil
	}
	if c.reserve(c.server.memory.HeadShare(budget.LongestHead)) != nil {
		return c.refuse(http.StatusServiceUnavailable, proto.ErrTooManySimultaneousQueries, headsAreBusy)
	}
	return nil
}

// chargeRequest makes the share fit a head that has been read whole.
func (c *httpConn) chargeRequest(r *http.Request) error {
	size := int64(len(r.RequestURI) + entryCost*(strings.Count(r.RequestURI, "&")+len(r.Header)))
	if !c.isLong && size <= budget.FreeHead {
		return nil
	}
	size = c.server.memory.HeadShare(size + c.headSize() - int64(len(r.RequestURI)))
	c.share.Shrink(size)
	return c.reserve(size)
}

func (c *httpConn) reserve(size int64) error {
	if !c.isLong {
		c.sender.Reset(c.Conn, c)
		c.isLong = true
	}
	return c.share.Wait(context.Background(), size, c.server.http.ReadHeaderTimeout/2)
}

// refuse answers a head that will not be read to its end.
func (c *httpConn) refuse(status int, code proto.Error, text string) error {
	reply := http.Response{StatusCode: status, ProtoMajor: 1, ProtoMinor: 1, Header: http.Header{}, Close: true}
	body := exception(reply.Header, code, text)
	reply.Body, reply.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	_ = c.SetDeadline(time.Now().Add(time.Second))
	if reply.Write(c.Conn) == nil {
		_, _ = io.Copy(io.Discard, c.Conn) // closing on a caller who is still sending would lose the reply
	}
	_ = c.Close()
	return errors.New(text)
}

// exception words a refusal as ClickHouse does, and sets its headers.
func exception(h http.Header, code proto.Error, text string) []byte {
	h.Set("Content-Type", "text/plain; charset=UTF-8")
	h["X-ClickHouse-Exception-Code"] = []string{fmt.Sprint(int(code))}
	if code == proto.ErrTooManySimultaneousQueries {
		h.Set("Retry-After", "1")
	}
	return fmt.Appendf(nil, "Code: %d. DB::Exception: %s. (%s)\n", code, text, code.String())
}

// Interrupt closes the connection, since net/http would move a deadline.
func (c *httpConn) Interrupt() { _ = c.limited.Close() }

// CloseWrite lets net/http end a reply cleanly while the caller is still sending.
func (c *httpConn) CloseWrite() error {
	if socket, ok := c.limited.Conn.(interface{ CloseWrite() error }); ok && !c.hasTLS() {
		return socket.CloseWrite()
	}
	return nil
}

// httpsConn does for net/http what it does by itself only for a bare *tls.Conn.
type httpsConn struct {
	*httpConn
	secure *tls.Conn
}

// ConnectionState is called once, before the first read. After a failed handshake that read fails.
func (c *httpsConn) ConnectionState() tls.ConnectionState {
	_ = c.SetDeadline(time.Now().Add(c.server.http.ReadHeaderTimeout))
	if plain, ok := errors.AsType[tls.RecordHeaderError](c.secure.Handshake()); ok && plain.Conn != nil {
		reply := []byte("HTTP/1.0 400 Bad Request\r\n\r\nClient sent an HTTP request to an HTTPS server.\n")
		if opensNative(plain.RecordHeader[:]) {
			reply = wrongPort(c.server.opened)
		}
		_, _ = plain.Conn.Write(reply) // fails only if the caller has left
	}
	_ = c.SetDeadline(time.Time{})
	c.tlsState = new(c.secure.ConnectionState())
	return *c.tlsState
}

func asHTTP(conn net.Conn) *httpConn {
	if secure, ok := conn.(*httpsConn); ok {
		return secure.httpConn
	}
	c, _ := conn.(*httpConn)
	return c
}

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	c := asHTTP(conn)
	ctx = context.WithValue(ctx, connKey{}, c)
	c.ctx, c.remoteAddr = context.WithValue(ctx, http.LocalAddrContextKey, c.LocalAddr()), c.RemoteAddr().String()
	return ctx
}

// noteState runs between the connection's reads.
func (s *Server) noteState(conn net.Conn, state http.ConnState) {
	c := asHTTP(conn)
	if state == http.StateIdle || state == http.StateClosed {
		c.endRequest()
	}
	if state == http.StateIdle || state == http.StateActive {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conns[c] = (struct{}{}); state != http.StateNew {
		delete(s.conns, c)
	}
}

// withinLimits refuses a request whose connection is over the limit, or for whose head there is no room.
func (s *Server) withinLimits(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, _ := r.Context().Value(connKey{}).(*httpConn)
		c.inHead = false
		// What net/http does after the handler waits only for the caller, so it counts as idle.
		defer c.limited.End()
		var refusal string
		if !c.limited.Begin() {
			refusal = "All connections that limits.max_connections allows are busy"
		} else if c.chargeRequest(r) != nil {
			refusal = headsAreBusy
		} else {
			if c.hasTLS() && s.closesTLS.Load() {
				w.Header().Set("Connection", "close")
			}
			if strings.HasPrefix(r.URL.Path, streamPath) {
				c.limited.markEndless()
			}
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Connection", "close")
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
		if slices.Contains(probes, r.URL.Path) {
			next.ServeHTTP(w, r)
			return
		}
		s.lackedRoom(refusal)
		_, _ = io.Copy(io.Discard, r.Body) // closing on a caller who is still sending would lose the reply
		body := exception(w.Header(), proto.ErrTooManySimultaneousQueries, refusal)
		w.WriteHeader(http.StatusServiceUnavailable)
		_, _ = w.Write(body) // fails only if the caller has left
	})
}
