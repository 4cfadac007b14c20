package listen

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// For each request, net/http's server starts a goroutine that watches for a caller who leaves, sets
// several deadlines and prepares for a streamed reply. That costs as much as storing a row. So a
// small request, which is a POST to / that came whole in one read, is served here, inside the read
// in which the server waits for its next request. Its handler is the same.
//
// The reply is gathered in memory. A handler that would stream one calls the writer's Decline
// instead, and is called again by net/http, which then gets the bytes as if they had just arrived.

// smallExchange is the buffers of one small request. It is the request's body and its reply's writer.
type smallExchange struct {
	head    smallHead
	headers http.Header
	bytes.Reader

	// The rest is the reply.
	status   int
	header   http.Header
	body     bytes.Buffer
	wire     []byte
	deadline time.Time
	declined bool
}

var idleExchanges = sync.Pool{New: func() any { return &smallExchange{headers: http.Header{}, header: http.Header{}} }}

func (x *smallExchange) Close() error                { return nil }
func (x *smallExchange) Header() http.Header         { return x.header }
func (x *smallExchange) WriteHeader(status int)      { x.status = cmp.Or(x.status, status) }
func (x *smallExchange) Write(p []byte) (int, error) { return x.body.Write(p) }

// SetReadDeadline has nothing to do, since the body is in memory. Without it, each call would make an error.
func (x *smallExchange) SetReadDeadline(time.Time) error { return nil }

// SetWriteDeadline is for the reply, which is written when the handler has returned.
func (x *smallExchange) SetWriteDeadline(deadline time.Time) error {
	x.deadline = deadline
	return nil
}

// Decline gives the request to net/http's server. The handler must have stored and counted nothing.
func (x *smallExchange) Decline() { x.declined = true }

// request returns nil unless text is a small request.
func (x *smallExchange) request(ctx context.Context, text []byte) *http.Request {
	var ok bool
	if x.head, ok = parseSmall(text, x.headers); !ok {
		return nil
	}
	x.Reset(text[len(text)-x.head.length:])
	r := http.Request{
		Method: http.MethodPost, URL: &x.head.url, RequestURI: x.head.target, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Host: x.head.host, Header: x.headers, Body: x, ContentLength: int64(x.head.length),
	}
	return r.WithContext(ctx)
}

// reply returns what the handler has written, as it is sent.
func (x *smallExchange) reply() []byte {
	status := cmp.Or(x.status, http.StatusOK)
	wire := strconv.AppendInt(append(x.wire[:0], "HTTP/1.1 "...), int64(status), 10)
	wire = append(append(append(wire, ' '), http.StatusText(status)...), "\r\nContent-Length: "...)
	wire = strconv.AppendInt(wire, int64(x.body.Len()), 10)
	delete(x.header, "Content-Length")
	for name, values := range x.header {
		for _, value := range values {
			// As in net/http, no value can start a line.
			value = strings.ReplaceAll(strings.ReplaceAll(value, "\r", " "), "\n", " ")
			wire = append(append(append(append(wire, "\r\n"...), name...), ": "...), value...)
		}
	}
	x.wire = append(append(wire, "\r\n\r\n"...), x.body.Bytes()...)
	return x.wire
}

func (x *smallExchange) release() {
	clear(x.headers)
	clear(x.header)
	x.Reset(nil)
	x.body.Reset()
	x.head, x.status, x.deadline, x.declined = smallHead{}, 0, time.Time{}, false
	idleExchanges.Put(x)
}

// serveSmall answers the request in p[:n], if it is small. It returns how many bytes at the start of
// p are left for net/http, and io.EOF if the connection is to be closed.
func (c *httpConn) serveSmall(p []byte, n int) (left int, err error) {
	if n == len(p) {
		return n, nil // there would be no room for a byte that callerContext reads
	}
	x, _ := idleExchanges.Get().(*smallExchange)
	defer x.release()
	ctx := newCallerContext(c)
	r := x.request(ctx, p[:n])
	if r == nil {
		return n, nil
	}
	c.setServing(true)
	defer c.setServing(false)
	if c.server.stopping.Load() {
		return 0, io.EOF // Close may have come just before, and the reply would be lost
	}
	r.RemoteAddr, r.TLS = c.remoteAddr, c.tlsState
	c.server.http.Handler.ServeHTTP(x, r)
	next := ctx.end()
	c.endRequest()
	if x.declined {
		// If Shutdown has begun, net/http closes the connection, as on any request that comes that late.
		return n + copy(p[n:], next), nil
	}
	if c.server.stopping.Load() {
		x.header.Set("Connection", "close")
	}
	_ = c.SetWriteDeadline(x.deadline) // the write fails too
	if _, err := c.Write(x.reply()); err != nil || x.header["Connection"] != nil {
		return 0, io.EOF
	}
	_ = c.SetWriteDeadline(time.Time{})
	return dropLineEnds(p, next), nil
}

// dropLineEnds copies text to p without the empty line that some clients send after a POST. net/http
// skips that only after a POST that it has served itself. So this is for after a small request
// alone: at any other time, an empty line may end the head of a pipelined request.
func dropLineEnds(p, text []byte) int { return copy(p, bytes.TrimLeft(text, "\r\n")) }

func (c *httpConn) setServing(serving bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.serving = serving
}

// Close spares a small request that is under way, which net/http's Shutdown takes for an idle
// connection. Its reply closes the connection.
func (c *httpConn) Close() error {
	c.mu.Lock()
	serving := c.serving
	c.mu.Unlock()
	if serving {
		return nil
	}
	return c.Conn.Close()
}
