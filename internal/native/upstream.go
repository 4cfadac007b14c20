package native

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
)

const (
	// connectTimeout is how long a server gets for a handshake or a ping.
	connectTimeout = 5 * time.Second
	// quietFor is how long a server may say nothing to a query before we look whether it is alive.
	quietFor = 10 * time.Second
)

var errNoReply error = ingest.Unreachable.Errorf("There is no reply from ClickHouse. Inserts are queued meanwhile, and other queries work again when it is back")

// upstream is a connection to ClickHouse.
type upstream struct {
	address *address
	socket  net.Conn
	in      *wire
	hello   proto.ServerHello
	// isAlive is asked when the server has been quiet for long. It is nil until the handshake is done.
	isAlive func() bool
	// greeted means that the handshake's last part has been sent, and the session restored.
	greeted bool
	// interrupted ends reading, until it is cleared.
	interrupted atomic.Bool
	// broken means that a read has failed.
	broken bool
	// release undoes the tie to the server's context.
	release func() bool
}

// dial fails with errNoReply, or with the server's refusal of the login.
func (s *Server) dial(ctx context.Context, a *address, login proto.ClientHello) (*upstream, error) {
	limited, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	up, err := s.handshakeWith(limited, a, login)
	if code := clickhouse.Code(err); err == nil || code != 0 && !clickhouse.Has(code, clickhouse.Overload) {
		s.noteHealth(a, nil)
		if err == nil {
			up.isAlive = func() bool { return s.probe(a, login) }
		}
		return up, err
	}
	if !errors.Is(ctx.Err(), context.Canceled) {
		s.noteHealth(a, err)
		// The HTTP side finds out whether the whole server is down, which spares later callers the wait.
		if endpoint := s.cluster.Pick(); endpoint != nil {
			endpoint.Suspect()
		}
	}
	return nil, errNoReply
}

func (s *Server) handshakeWith(ctx context.Context, a *address, login proto.ClientHello) (_ *upstream, err error) {
	up := &upstream{address: a}
	if a.Secure {
		up.socket, err = (&tls.Dialer{Config: a.tls}).DialContext(ctx, "tcp", a.Host)
	} else {
		up.socket, err = new(net.Dialer).DialContext(ctx, "tcp", a.Host)
	}
	if err != nil {
		return nil, err
	}
	up.release = context.AfterFunc(s.ctx, func() { _ = up.socket.Close() })
	up.in = newWire(readerFunc(up.receive))
	var b proto.Buffer
	login.Encode(&b)
	if err = up.exchange(ctx, b.Buf, up.readHello); err != nil {
		up.close()
		return nil, err
	}
	return up, nil
}

func (up *upstream) readHello() error {
	w, h := up.in, &up.hello
	w.allow(maxFields)
	switch code := proto.ServerCode(w.byte()); {
	case w.err != nil:
	case code == proto.ServerCodeException:
		return readException(w)
	case code != proto.ServerCodeHello:
		return errors.New("what answers there does not speak the native protocol, or wants TLS")
	}
	h.Name, h.Major, h.Minor, h.Revision = w.text(), int(w.number()), int(w.number()), int(min(w.number(), newestRevision))
	if w.err == nil && h.Revision < oldestRevision {
		return fmt.Errorf("the server speaks revision %d of the native protocol, and the proxy needs %d", h.Revision, oldestRevision)
	}
	h.Timezone, h.DisplayName, h.Patch = w.text(), w.text(), int(w.number())
	return w.err
}

// exchange sends a request and reads its reply. The end of ctx closes the connection.
func (up *upstream) exchange(ctx context.Context, request []byte, read func() error) error {
	stop := context.AfterFunc(ctx, up.close)
	_, err := up.Write(request)
	if err == nil {
		err = read()
	}
	if !stop() {
		return ctx.Err()
	}
	return err
}

// ping finds a connection that has died, before a query is sent that could not be repeated.
func (up *upstream) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	return up.exchange(ctx, []byte{byte(proto.ClientCodePing)}, func() error {
		if proto.ServerCode(up.in.byte()) != proto.ServerCodePong {
			return errNoReply
		}
		return nil
	})
}

func (up *upstream) receive(p []byte) (int, error) {
	for {
		_ = up.socket.SetReadDeadline(time.Now().Add(quietFor)) // the read fails too
		if up.interrupted.Load() {
			return 0, os.ErrDeadlineExceeded
		}
		n, err := up.socket.Read(p)
		if err == nil || n > 0 {
			return n, nil
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) || up.interrupted.Load() || up.isAlive == nil || !up.isAlive() {
			up.broken = !up.interrupted.Load()
			// Not io.EOF, which would pass for the end of a compressed block.
			return 0, fmt.Errorf("reading from ClickHouse: %v", err)
		}
	}
}

func (up *upstream) interrupt() {
	up.interrupted.Store(true)
	_ = up.socket.SetReadDeadline(time.Now()) // fails only if reading has ended anyway
}

func (up *upstream) Write(p []byte) (int, error) {
	_ = up.socket.SetWriteDeadline(time.Now().Add(pauseTimeout)) // the write fails too
	n, err := up.socket.Write(p)
	if err != nil {
		return n, errNoReply
	}
	return n, nil
}

func (up *upstream) close() {
	up.release()
	_ = up.socket.Close()
}

// login is the client's own Hello, as the session and the revision now stand.
func (c *conn) login() proto.ClientHello {
	login := c.hello
	login.ProtocolVersion = c.revision
	if who, err := c.identify(nil); err == nil && login.Database == "" {
		login.Database = who.ImpliedDatabase()
	}
	return login
}

func (c *conn) dialAny(ctx context.Context) (up *upstream, err error) {
	for _, a := range c.byPreference() {
		if up, err = c.dial(ctx, a, c.login()); !errors.Is(err, errNoReply) || ctx.Err() != nil {
			break
		}
	}
	if err == nil {
		// Kept answers are filed under the login.
		c.core.Logins().Confirm(auth.Credentials{User: c.hello.User, Password: c.hello.Password})
	} else if who, unknown := c.identify(nil); unknown == nil {
		c.core.NoteRefusal(who, &statement.Statement{}, clickhouse.Code(err))
	}
	return up, err
}

// insertsDespite reports whether err refuses a login that the caller can insert without, as a
// producer that has no token can.
func (c *conn) insertsDespite(err error) bool {
	if !clickhouse.Has(clickhouse.Code(err), clickhouse.WrongCredentials) {
		return false
	}
	who, err := c.identify(nil)
	return err == nil && c.core.Authenticate(who) == nil
}

func (c *conn) dropUpstream() {
	if c.upstream != nil {
		c.upstream.close()
		c.upstream = nil
	}
}

// connect returns a connection that has just answered, and has the client's session. It moves to a
// preferred server that is back, as shipping does.
func (c *conn) connect(ctx context.Context) (_ *upstream, err error) {
	bound := c.session.isBoundToServer()
	if up := c.upstream; up != nil && (!bound && up.address != c.byPreference()[0] || c.greet(ctx, up) != nil || up.ping(ctx) != nil) {
		c.dropUpstream()
	}
	switch {
	case c.upstream != nil:
		return c.upstream, nil
	case bound:
		c.ending = true
		return nil, ingest.Unreachable.Errorf("The connection to ClickHouse was lost, and with it this session's temporary tables or transaction")
	}
	if c.upstream, err = c.dialAny(ctx); err == nil {
		err = c.greet(ctx, c.upstream)
	}
	if err != nil {
		c.dropUpstream()
		c.ending = !errors.Is(err, errNoReply) && !c.insertsDespite(err)
	}
	return c.upstream, err
}

// greet ends the handshake, which must wait for the client's own, and repeats the session's SET and USE.
func (c *conn) greet(ctx context.Context, up *upstream) error {
	if up.greeted {
		return nil
	}
	if up.hello.Revision < c.revision {
		return ingest.Unreachable.Errorf("ClickHouse is older than it was when this connection opened: connect again")
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var b proto.Buffer
	if proto.FeatureAddendum.In(c.revision) {
		b.PutString(c.quotaKey)
	}
	err := up.exchange(ctx, b.Buf, func() error { return nil })
	for _, s := range c.session.statements {
		if err == nil {
			err = up.exchange(ctx, s.packets, func() error { return c.skipReply(up.in, s.compressed) })
		}
	}
	if up.greeted = err == nil; err != nil && clickhouse.Code(err) == 0 {
		return errNoReply
	}
	return err
}
