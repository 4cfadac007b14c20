package native

import (
	"bytes"
	"encoding/gob"
	"net"

	"github.com/ClickHouse/ch-go/proto"
)

// savedConn is what the next program needs in order to go on with a connection after a restart in
// place. It holds the password, and travels only through a pipe. Other releases read it, so fields
// may be added but not changed.
type savedConn struct {
	Hello      proto.ClientHello
	Revision   int
	QuotaKey   string
	Compressed bool

	Database   string
	Roles      []string
	Settings   map[string]string
	Statements []savedStatement
	Unclear    bool
}

type savedStatement struct {
	Changes    string
	Packets    []byte
	Compressed bool
}

// handOver keeps an idle connection for the next program, if a restart in place is under way. That
// cannot take over the keys of TLS, or a connection to ClickHouse with a temporary table.
func (c *conn) handOver() {
	s := c.session
	if c.socket != net.Conn(c.raw) || s.isBoundToServer() {
		return
	}
	saved := savedConn{c.hello, c.revision, c.quotaKey, c.compressed, s.database, s.roles, s.settings, nil, s.unclear}
	for _, kept := range s.statements {
		saved.Statements = append(saved.Statements, savedStatement{kept.changes, kept.packets, kept.compressed})
	}
	var state bytes.Buffer
	_ = gob.NewEncoder(&state).Encode(saved) // plain data always encodes
	c.raw.HandOver(state.Bytes())
}

// begin greets a new client, or goes on with one that the last program handed over. Each of its
// queries is checked under its credentials in either case.
func (c *conn) begin() error {
	state := c.raw.InheritedState()
	if state == nil {
		return c.handshake()
	}
	var saved savedConn
	if gob.NewDecoder(bytes.NewReader(state)).Decode(&saved) != nil || c.state.Load().tls != nil {
		return errGone
	}
	c.hello, c.revision, c.quotaKey, c.compressed = saved.Hello, saved.Revision, saved.QuotaKey, saved.Compressed
	c.session = session{database: saved.Database, roles: saved.Roles, settings: saved.Settings, unclear: saved.Unclear}
	for _, s := range saved.Statements {
		c.session.statements = append(c.session.statements, keptStatement{s.Changes, s.Packets, s.Compressed})
	}
	return nil
}
