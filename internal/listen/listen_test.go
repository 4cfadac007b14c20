package listen

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

type rig struct {
	t       *testing.T
	server  *Server
	address string
	memory  *budget.Memory
	served  atomic.Int32
}

// newRig serves a handler that reads each body to its end.
func newRig(t *testing.T, connections int) *rig {
	return newRigWith(t, connections, http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { _, _ = io.Copy(io.Discard, req.Body) }))
}

func newRigWith(t *testing.T, connections int, handler http.Handler) *rig {
	t.Parallel()
	r, cfg := &rig{t: t, memory: budget.NewMemory(int64(64 * config.MiB))}, config.Default()
	cfg.Server.Listen, cfg.Limits.HeaderTimeout = "127.0.0.1:0", config.Duration(time.Minute)
	var err error
	r.server, err = Serve(Options{Config: cfg, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.served.Add(1)
		handler.ServeHTTP(w, req)
	}), Limiter: NewLimiter(connections, nil), Memory: r.memory, LackedRoom: func(string) {}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.server.Shutdown(t.Context()) })
	r.address = r.server.Addresses()[0]
	return r
}

func (r *rig) send(text string) net.Conn {
	r.t.Helper()
	conn, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", r.address)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	go func() { _, _ = io.WriteString(conn, text) }()
	return conn
}

// status is 0 if the connection is closed without a reply.
func status(conn net.Conn) int {
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	defer reply.Body.Close()
	return reply.StatusCode
}

func post(target, rest string) string { return "POST " + target + " HTTP/1.1\r\nHost: x\r\n" + rest }

const (
	whole      = "Content-Length: 1\r\n\r\nx"
	unfinished = "Content-Length: 1\r\n\r\n"
)

func TestAtTheLimitAnIdleConnectionGivesWay(t *testing.T) {
	for name, text := range map[string]string{"silent": "", "half a head": post("/", ""), "kept alive": post("/", whole)} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 2)
			busy := r.send(post("/", unfinished))
			chtest.Eventually(t, "one request is under way", func() bool { return r.served.Load() == 1 })
			idle := r.send(text)
			if strings.HasSuffix(text, whole) {
				status(idle)
			}
			chtest.Eventually(t, "a newcomer is served", func() bool { return status(r.send(post("/", whole))) == 200 })
			_, _ = io.WriteString(busy, "x")
			if idle, busy := status(idle), status(busy); idle != 0 || busy != 200 {
				t.Errorf("the idle one got %d and the busy one %d", idle, busy)
			}
		})
	}
}

func TestWithAllConnectionsBusyProbesAreAnsweredAndTheRestRefused(t *testing.T) {
	r := newRig(t, 2)
	r.send(post("/", unfinished))
	r.send(post("/", unfinished))
	chtest.Eventually(t, "both are under way", func() bool { return r.served.Load() == 2 })
	for range 2 * spareConnections {
		r.send("")
	}
	if got := status(r.send(post("/", whole))); got != 503 || r.served.Load() != 2 {
		t.Errorf("an insert got %d, and %d requests were served", got, r.served.Load())
	}
	for _, path := range probes {
		if got := status(r.send("GET " + path + " HTTP/1.1\r\nHost: x\r\n\r\n")); got != 200 {
			t.Errorf("%s got %d", path, got)
		}
	}
}

func TestALongHeadIsChargedAndGivesWayWhenItStalls(t *testing.T) {
	long := "/?x=" + strings.Repeat("x", 500_000)
	for name, text := range map[string]string{
		"in the head":     post(long, ""),
		"before the body": post(long, unfinished),
		"many headers":    post("/", strings.Repeat("a: b\r\n", 900)),
		"many parameters": post("/?"+strings.Repeat("a&", 1500), unfinished),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 100)
			stalled := r.send(text)
			chtest.Eventually(t, "the head is charged", func() bool { return r.memory.Heads.Used() > 0 })
			if name == "many parameters" {
				_ = stalled.Close() // its share is too small to be in the way
			}
			if short, long := status(r.send(post("/", whole))), status(r.send(post(long, whole))); short != 200 || long != 200 {
				t.Errorf("a short request got %d and a long one %d", short, long)
			}
			chtest.Eventually(t, "all is given back", func() bool { return r.memory.Heads.Used() == 0 })
		})
	}
}

func TestAHeadPastTheLimitsIsRefused(t *testing.T) {
	r := newRig(t, 100)
	for _, text := range []string{post("/", strings.Repeat("a: b\r\n", 5000)+whole), post("/?"+strings.Repeat("x", 2<<20), whole)} {
		if got := status(r.send(text)); got != 431 {
			t.Errorf("%.30q got %d", text, got)
		}
	}
	// Lines of the body that came with the head are no headers.
	if got := status(r.send(post("/", "Content-Length: 9000\r\n\r\n"+strings.Repeat("\n", 9000)))); got != 200 {
		t.Errorf("short rows got %d", got)
	}
}
