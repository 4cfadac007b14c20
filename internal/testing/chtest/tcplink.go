package chtest

import (
	"crypto/tls"
	"io"
	"net"
	"sync"
	"testing"
)

// TCPLink relays connections to ClickHouse's native port, and can fail as a server does.
type TCPLink struct {
	Address string

	upstream string
	secure   *tls.Config

	mu     sync.Mutex
	down   bool
	answer []byte
	// thawed is closed unless the link is frozen.
	thawed   chan struct{}
	open     map[net.Conn]struct{}
	accepted int
}

// NewTCPLink starts a link to the address upstream, until the test ends. With secure, which may be
// nil, its clients must speak TLS.
func NewTCPLink(t testing.TB, upstream string, secure *tls.Config) *TCPLink {
	t.Helper()
	l := &TCPLink{Address: FreeAddress(t), upstream: upstream, secure: secure, thawed: make(chan struct{}), open: map[net.Conn]struct{}{}}
	close(l.thawed)
	listener, err := net.Listen("tcp", l.Address)
	Must(t, err)
	t.Cleanup(func() {
		_ = listener.Close() // nothing more is to come in either way
		l.Up()
		l.Down()
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go l.relay(client)
		}
	}()
	return l
}

func (l *TCPLink) relay(client net.Conn) {
	defer client.Close()
	l.mu.Lock()
	down, answer := l.down, l.answer
	if !down {
		l.open[client] = struct{}{}
		l.accepted++
	}
	l.mu.Unlock()
	if down {
		return
	}
	if l.secure != nil {
		client = tls.Server(client, l.secure)
	}
	// The server is spared clients that leave before they have said anything.
	first := make([]byte, 4096)
	n, err := client.Read(first)
	if err != nil {
		return
	}
	if answer != nil {
		_, _ = client.Write(answer) // fails only if the client has left
		return
	}
	server, err := net.Dial("tcp", l.upstream)
	if err != nil {
		return
	}
	defer server.Close()
	_, _ = server.Write(first[:n]) // if that fails, so does the copy
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(thawedWriter{l, client}, server)
}

type thawedWriter struct {
	link *TCPLink
	dst  io.Writer
}

func (w thawedWriter) Write(p []byte) (int, error) {
	w.link.mu.Lock()
	thawed := w.link.thawed
	w.link.mu.Unlock()
	<-thawed
	return w.dst.Write(p)
}

// Down closes every connection, and each new one at once.
func (l *TCPLink) Down() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = true
	for client := range l.open {
		_ = client.Close() // it may have ended by itself
	}
	clear(l.open)
}

// Answer gives each new connection these bytes in the server's place.
func (l *TCPLink) Answer(packets []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answer = packets
}

// Freeze holds back all that the server says.
func (l *TCPLink) Freeze() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.thawed = make(chan struct{})
}

// Up ends an outage or a freeze.
func (l *TCPLink) Up() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = false
	select {
	case <-l.thawed:
	default:
		close(l.thawed)
	}
}

// Accepted counts the connections that it has relayed.
func (l *TCPLink) Accepted() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.accepted
}
