package native

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/listen"
)

const (
	// idleTimeout and pauseTimeout are ClickHouse's own, which drivers count on. The first applies
	// between queries, and the second between the blocks of an insert and to a client that does not read.
	idleTimeout  = time.Hour
	pauseTimeout = 5 * time.Minute
	// lingerTimeout is how long a client that is still sending gets to read its last exception.
	lingerTimeout = 2 * time.Second
	// closeGrace lets a request that is already on its way be served in a shutdown.
	closeGrace = 50 * time.Millisecond
	// maxKeptBuffer keeps the buffer of a long reply from being held for ever.
	maxKeptBuffer = 16 << 10
)

// conn is one client. It belongs to the goroutine of serve, but for its reading side, which that
// lends to one helper at a time: see relay and watch.
type conn struct {
	*Server
	// raw is the socket beneath TLS.
	raw    *listen.Conn
	socket net.Conn
	in     *wire
	// sender and receiver time the reads within a packet and the writes, so that a slow client can
	// be cut off when others need the memory that it holds.
	sender, receiver budget.Sender
	interrupted      atomic.Bool
	// readTimeout is how long one read may take. At 0, reads leave the deadline alone.
	readTimeout time.Duration
	// out holds packets until flush.
	out proto.Buffer
	// ending means that the connection is closed after what is in out.
	ending bool

	hello    proto.ClientHello
	revision int
	quotaKey string
	session  session
	// upstream is nil while there is no connection to ClickHouse.
	upstream *upstream
	// nextRequest is set while a relay's helper reads on. It gives the result of awaitRequest.
	nextRequest chan error
	// compressed is whether the blocks of the latest query are.
	compressed bool

	// Most clients repeat one insert, so what was worked out for the last is kept.
	claim      ingest.Claim
	caller     *ingest.Caller
	headerForm headerForm
	header     proto.Buffer

	// idleMu guards these two, and the deadline of a wait for a request.
	idleMu        sync.Mutex
	idle, closing bool
}

func newConn(s *Server, socket *listen.Conn) *conn {
	c := &conn{Server: s, raw: socket, socket: socket}
	c.in = newWire(readerFunc(c.receive))
	c.sender.Reset(readerFunc(func(p []byte) (int, error) { return c.socket.Read(p) }), c)
	c.receiver.Reset(readerFunc(func(p []byte) (int, error) { return c.socket.Write(p) }), c)
	return c
}

func (c *conn) serve() {
	defer context.AfterFunc(c.ctx, func() { _ = c.raw.Close() })()
	defer c.close()
	defer func() {
		// As in net/http, a bug ends one connection and not the proxy.
		if bug := recover(); bug != nil {
			c.log.Error().Interface("panic", bug).Bytes("stack", debug.Stack()).Msg("a native connection failed")
		}
	}()
	if err := c.begin(); err != nil {
		c.ending = true
		c.refuse(err, nil)
	}
	for c.flush() == nil && !c.ending && (c.nextRequest != nil || c.in.err == nil) {
		if err := c.serveRequest(); err != nil {
			c.refuse(err, nil)
		}
	}
}

func (c *conn) serveRequest() (err error) {
	c.raw.End()
	if c.setIdle(true); c.nextRequest != nil {
		err, c.nextRequest = <-c.nextRequest, nil
	} else {
		err = c.awaitRequest(nil)
	}
	if c.setIdle(false); errors.Is(err, errIdle) {
		c.handOver()
		err = errGone
	}
	if err != nil {
		return c.in.fail(err)
	}
	if !c.raw.Begin() {
		return c.in.fail(errNoConnection)
	}
	switch code, _ := c.peekCode(); code {
	case proto.ClientCodeQuery:
		c.serveQuery()
	case proto.ClientTablesStatusRequest:
		return c.serveTablesStatus()
	default:
		c.in.skip(1)
		proto.ServerCodePong.Encode(&c.out)
	}
	return nil
}

// awaitRequest returns when the next packet is a request. Those before it belong to the last query.
// They go to r if it is not nil, and are else dropped: a client may send on after a refusal.
func (c *conn) awaitRequest(r *relay) error {
	for {
		c.idleMu.Lock()
		c.setIdleDeadline()
		c.idleMu.Unlock()
		code, err := c.peekCode()
		switch {
		case isKind(err, ingest.TooSlow):
			return errIdle
		case err != nil:
			return err
		case r.isRunning() && (r.unparsed || code == proto.ClientCodePing):
		case r != nil && r.unparsed && !r.succeeded.Load():
			return errGone // what comes may be the rest of a block
		case code == proto.ClientCodeQuery, code == proto.ClientCodePing, code == proto.ClientTablesStatusRequest:
			return nil
		}
		if err := c.passPacket(r); err != nil {
			return err
		}
	}
}

// peekCode waits for a packet under the deadline that is set. All codes take one byte.
func (c *conn) peekCode() (proto.ClientCode, error) {
	c.readTimeout = 0
	code, err := c.in.Peek(1)
	if c.readTimeout = c.state.Load().Limits.ReadTimeout.Std(); err != nil {
		return 0, err
	}
	return proto.ClientCode(code[0]), nil
}

func (c *conn) setIdle(idle bool) {
	c.idleMu.Lock()
	defer c.idleMu.Unlock()
	if c.idle = idle; idle && c.nextRequest != nil {
		c.setIdleDeadline() // the helper is waiting already
	}
}

// setIdleDeadline needs idleMu. While a query runs on the server, the server times its client.
func (c *conn) setIdleDeadline() {
	switch {
	case !c.idle:
		c.setReadDeadline(time.Time{})
	case c.closing:
		c.setReadDeadline(time.Now())
	default:
		c.setReadDeadline(time.Now().Add(idleTimeout))
	}
}

func (c *conn) closeWhenIdle() {
	c.idleMu.Lock()
	defer c.idleMu.Unlock()
	if c.closing = true; c.idle {
		c.setReadDeadline(time.Now().Add(closeGrace))
	}
}

func (c *conn) setReadDeadline(deadline time.Time) {
	_ = c.raw.SetReadDeadline(deadline) // the read that follows fails too
}

// errGone ends a connection without an exception.
var errGone error = ingest.CutOff.Errorf("The client has left")

// errIdle means that no request came in time, and nothing of one has been read.
var errIdle = errors.New("the client is idle")

var errNoConnection error = ingest.Busy.Errorf("All connections that limits.max_connections allows are busy")

// Interrupt ends the read or write that is under way, and all later reads.
func (c *conn) Interrupt() {
	c.interrupted.Store(true)
	_ = c.raw.SetDeadline(time.Now()) // fails only if they have ended anyway
}

// pause is how long a client may rest within a query.
func (c *conn) pause() time.Duration {
	return max(pauseTimeout, c.state.Load().Limits.ReadTimeout.Std())
}

func (c *conn) receive(p []byte) (n int, err error) {
	src := io.Reader(c.socket)
	if c.readTimeout > 0 {
		c.setReadDeadline(time.Now().Add(c.readTimeout))
		src = &c.sender
	}
	if !c.interrupted.Load() {
		n, err = src.Read(p)
	}
	switch {
	case c.interrupted.Load():
		return 0, budget.ErrSlowSender
	case err == nil || n > 0:
		return n, nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return 0, ingest.TooSlow.Errorf("The client stalled; see [limits] in the proxy's configuration")
	case c.readTimeout > 0:
		return 0, ingest.CutOff.Errorf("A packet is cut off")
	}
	return 0, errGone
}

func (c *conn) send(p []byte) (int, error) {
	_ = c.raw.SetWriteDeadline(time.Now().Add(c.pause())) // the write fails too
	n, err := c.receiver.Read(p)
	if err != nil {
		c.ending = true
		return n, errGone
	}
	return n, nil
}

func (c *conn) flush() (err error) {
	if len(c.out.Buf) > 0 {
		_, err = c.send(c.out.Buf)
	}
	if c.out.Reset(); cap(c.out.Buf) > maxKeptBuffer {
		c.out.Buf = nil
	}
	return err
}

// refuse counts err and sends it. body is nil if the request has none.
func (c *conn) refuse(err error, body *ingest.Body) {
	if c.ending = c.ending || errors.Is(err, errGone); errors.Is(err, errGone) || errors.Is(err, errHelperFailed) {
		return
	}
	e := ingest.AsError(err)
	if e.Shortage || errors.Is(err, errNoConnection) {
		c.metrics.LackedRoom(e.Text)
	}
	if e.Reason != "" {
		var rows int
		var sent int64
		if body != nil {
			rows, sent = body.Progress()
		}
		c.metrics.Native.Refused(e.Reason, rows, sent)
		// Not the text, which may quote the caller's data.
		c.log.Debug().Int("code", int(e.Code)).Str("reason", string(e.Reason)).Msg("native request refused")
	}
	putException(&c.out, e)
}

func (c *conn) close() {
	c.dropUpstream()
	if c.nextRequest != nil {
		// Not a deadline, which the helper might move.
		_ = c.socket.Close()
		<-c.nextRequest
	} else if !errors.Is(c.in.err, errGone) {
		c.linger()
	}
	_ = c.socket.Close()
}

// linger reads on for a while, since closing with bytes unread would discard what we wrote last.
func (c *conn) linger() {
	if half, ok := c.raw.Conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // the client may have left
	}
	c.raw.End()
	c.setReadDeadline(time.Now().Add(lingerTimeout))
	_, _ = io.Copy(io.Discard, c.raw)
}
