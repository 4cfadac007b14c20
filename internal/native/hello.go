package native

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

// handshake checks the client's credentials and tells it about the server.
func (c *conn) handshake() (err error) {
	st := c.state.Load()
	c.setReadDeadline(time.Now().Add(st.Limits.HeaderTimeout.Std()))
	if err := c.checkProtocol(st); err != nil {
		return err
	}
	if c.hello, err = readHello(c.in); err != nil {
		return err
	}
	if !c.raw.Begin() {
		return errNoConnection
	}
	c.revision, c.session.database = c.hello.ProtocolVersion, c.hello.Database
	who, err := c.identify(nil)
	if err != nil {
		return err
	}
	if err := c.core.Authenticate(who); err != nil {
		return err
	}
	hello, err := c.serverHello(who)
	if err != nil {
		return err
	}
	c.revision = min(c.revision, hello.Revision)
	hello.Revision = c.revision
	hello.EncodeAware(&c.out, c.revision)
	if err := c.flush(); err != nil || !proto.FeatureAddendum.In(c.revision) {
		return err
	}
	c.raw.End()
	c.setReadDeadline(time.Now().Add(st.Limits.HeaderTimeout.Std()))
	c.quotaKey = c.in.text()
	return c.in.err
}

// checkProtocol starts TLS, and turns away a client that speaks something else than the port does.
func (c *conn) checkProtocol(st *state) error {
	const tlsHandshake = 0x16
	first, err := c.in.Peek(1)
	switch {
	case err != nil:
		return errGone // a probe of the port
	case first[0] == tlsHandshake && st.tls == nil:
		return exception(proto.ErrClientHasConnectedToWrongPort, "This port does not speak TLS")
	case first[0] == tlsHandshake:
		ahead, _ := c.in.Peek(c.in.Buffered())
		secure := tls.Server(&replayed{c.raw, string(ahead)}, st.tls)
		c.in.skip(len(ahead))
		_ = c.raw.SetWriteDeadline(time.Now().Add(st.Limits.HeaderTimeout.Std())) // the write fails too
		if c.socket = secure; secure.Handshake() != nil {
			return errGone
		}
		if first, err = c.in.Peek(1); err != nil {
			return errGone
		}
	}
	switch {
	case 'A' <= first[0] && first[0] <= 'Z':
		c.out.PutRaw(wrongPortForHTTP(st.Server))
		return errGone
	case st.tls != nil && c.socket == net.Conn(c.raw):
		return exception(proto.ErrClientHasConnectedToWrongPort, "This port speaks only TLS: tell the client to use a secure connection")
	}
	return nil
}

// wrongPortForHTTP is a whole HTTP reply.
func wrongPortForHTTP(cfg config.Server) []byte {
	text := "This port of chproxy-wal speaks ClickHouse's native protocol. For HTTP use "
	if _, port, err := net.SplitHostPort(cfg.Listen); err == nil {
		text += "port " + port + ".\n"
	} else {
		text += "its Unix socket.\n"
	}
	return fmt.Appendf(nil, "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain; charset=UTF-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", len(text), text)
}

// replayed is a connection whose first bytes have been read already.
type replayed struct {
	net.Conn
	ahead string
}

func (r *replayed) Read(p []byte) (int, error) {
	if r.ahead == "" {
		return r.Conn.Read(p)
	}
	n := copy(p, r.ahead)
	r.ahead = r.ahead[n:]
	return n, nil
}

// serverHello is ClickHouse's own if that can be had, so that an unknown database is refused at once.
func (c *conn) serverHello(who *ingest.Caller) (proto.ServerHello, error) {
	about, known := c.catalog.About()
	if who.MayForward() == nil && (!known || c.cluster.Reachable()) {
		ctx, cancel := hurryIf(c.ctx, known)
		defer cancel()
		up, err := c.dialAny(ctx)
		switch {
		case err == nil:
			c.upstream = up
			return up.hello, nil
		case !errors.Is(err, errNoReply) && !c.insertsDespite(err):
			return proto.ServerHello{}, err
		}
	}
	if !known {
		// Clients write times by the server's zone, so it cannot be made up.
		return proto.ServerHello{}, ingest.Unreachable.Errorf("ClickHouse has never answered this proxy, which therefore does not know its version and time zone")
	}
	hello := proto.ServerHello{Name: "ClickHouse", Revision: newestRevision, Timezone: about.Zone, DisplayName: ownName}
	_, _ = fmt.Sscanf(about.Version, "%d.%d.%d", &hello.Major, &hello.Minor, &hello.Patch) // a part that is missing is 0
	return hello, nil
}
