package listen

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func withBody(target, body string) string {
	return post(target, fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body))
}

// echo replies with the way that the request came, and its body. Its query may ask it to decline a
// small one, or to wait until release is closed or the caller leaves.
type echo struct {
	waiting, left chan struct{}
	release       chan struct{}
}

func newEcho(t *testing.T) (*rig, echo) {
	e := echo{make(chan struct{}, 2), make(chan struct{}, 2), make(chan struct{})}
	return newRigWith(t, 10, e), e
}

func (e echo) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if r.URL.Query().Has("wait") {
		done := r.Context().Done()
		e.waiting <- struct{}{}
		select {
		case <-e.release:
		case <-done:
			e.left <- struct{}{}
		}
	}
	way := "net/http"
	if small, ok := w.(*smallExchange); ok && r.URL.Query().Has("decline") {
		small.Decline()
		return
	} else if ok {
		way = "small"
	}
	w.Header().Set("Echo", string(body))
	w.WriteHeader(http.StatusAccepted)
	_, _ = io.WriteString(w, way)
}

func expectEcho(t *testing.T, replies *bufio.Reader, way, body string) (closes bool) {
	t.Helper()
	reply, err := http.ReadResponse(replies, nil)
	chtest.Must(t, err)
	defer reply.Body.Close()
	if got, _ := io.ReadAll(reply.Body); reply.StatusCode != http.StatusAccepted || string(got) != way || reply.Header.Get("Echo") != body {
		t.Fatalf("want %q by way of %s, got %q in %+v", body, way, got, reply)
	}
	return reply.Close
}

func write(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	chtest.Must(t, err)
}

// awaitIdle returns when every connection waits for a request. Until just after a reply of its own,
// net/http still reads to notice a caller who leaves, and so would take a small request too.
func (r *rig) awaitIdle(t *testing.T) {
	t.Helper()
	chtest.Eventually(t, "the connections are idle", func() bool {
		return !slices.ContainsFunc(r.server.connections(), func(c *httpConn) bool {
			c.mu.Lock()
			defer c.mu.Unlock()
			return c.waitingSince.IsZero()
		})
	})
}

func TestSmallRequestsAndOthersShareAConnection(t *testing.T) {
	r, _ := newEcho(t)
	conn := r.send("")
	replies := bufio.NewReader(conn)
	long := strings.Repeat("x", 5000)
	for _, step := range []struct{ request, way, body string }{
		{withBody("/?a", "one"), "small", "one"},
		{withBody("/", "a\r\nInjected: b"), "small", "a  Injected: b"},
		{"\r\n" + withBody("/?"+strings.Repeat("a&", 1500), ""), "small", ""},
		{"\r\n" + withBody("/?decline", "two"), "net/http", "two"},
		{withBody("/", "three"), "small", "three"},
		{withBody("/", long), "net/http", long},
		{post("/", "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"), "net/http", "x"},
		{withBody("/", "first") + withBody("/", "second"), "net/http", "first"},
	} {
		r.awaitIdle(t)
		write(t, conn, step.request)
		expectEcho(t, replies, step.way, step.body)
	}
	expectEcho(t, replies, "net/http", "second")
	r.awaitIdle(t)
	if used := r.memory.Heads.Used(); used != 0 {
		t.Errorf("%d bytes are still charged", used)
	}
}

func TestTheEmptyLineOfAPipelinedHeadIsKept(t *testing.T) {
	r, _ := newEcho(t)
	conn := r.send(withBody("/", "first") + post("/", "Content-Length: 6\r\n"))
	replies := bufio.NewReader(conn)
	expectEcho(t, replies, "net/http", "first")
	r.awaitIdle(t)
	write(t, conn, "\r\nsecond")
	expectEcho(t, replies, "net/http", "second")
}

func TestLineEndsAloneKeepNoConnectionOpen(t *testing.T) {
	r, _ := newEcho(t)
	conn := r.send(withBody("/", "one"))
	replies := bufio.NewReader(conn)
	expectEcho(t, replies, "small", "one")
	// The first read is dropped. What follows is net/http's, which refuses it.
	go func() {
		for err := error(nil); err == nil; time.Sleep(10 * time.Millisecond) {
			_, err = io.WriteString(conn, "\r\n")
		}
	}()
	if line, err := replies.ReadString('\n'); !strings.Contains(line, "400") {
		t.Fatalf("got %q, %v", line, err)
	}
}

func TestARequestSentDuringASmallOnesWaitIsServedAfterIt(t *testing.T) {
	for target, way := range map[string]string{"/?wait": "small", "/?wait&decline": "net/http"} {
		t.Run(way, func(t *testing.T) {
			r, e := newEcho(t)
			conn := r.send(withBody(target, "first"))
			<-e.waiting
			write(t, conn, post("/other", whole))
			// By this reply the watching has most likely read its byte. The outcome is the same if not.
			status(r.send(post("/", whole)))
			close(e.release)
			replies := bufio.NewReader(conn)
			expectEcho(t, replies, way, "first")
			expectEcho(t, replies, "net/http", "x")
		})
	}
}

func TestTheReplyToASmallRequestKeepsItsDeadline(t *testing.T) {
	r := newRigWith(t, 10, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if err := http.NewResponseController(w).SetWriteDeadline(time.Now()); err != nil {
			t.Error(err)
		}
	}))
	if got := status(r.send(withBody("/", ""))); got != 0 {
		t.Errorf("got %d", got)
	}
}

func TestASmallRequestThatWaitsNoticesItsCallerLeave(t *testing.T) {
	r, e := newEcho(t)
	conn := r.send(withBody("/?wait", ""))
	<-e.waiting
	_ = conn.Close()
	chtest.Eventually(t, "the wait ends", func() bool { return len(e.left) == 1 })
}

func TestShutdownLetsASmallRequestFinish(t *testing.T) {
	r, e := newEcho(t)
	// After a request through net/http, that takes the connection for idle.
	busy, idle := r.send(post("/other", whole)), r.send(withBody("/", "idle"))
	replies := bufio.NewReader(busy)
	expectEcho(t, replies, "net/http", "x")
	expectEcho(t, bufio.NewReader(idle), "small", "idle")
	r.awaitIdle(t)
	write(t, busy, withBody("/?wait", "busy"))
	<-e.waiting

	stopped := make(chan struct{})
	go func() {
		r.server.Shutdown(t.Context())
		close(stopped)
	}()
	chtest.Eventually(t, "the idle connection closes", func() bool { return len(r.server.connections()) <= 1 })
	r.server.serving.Wait()
	chtest.Must(t, r.server.http.Shutdown(t.Context()))
	select {
	case <-stopped:
		t.Fatal("Shutdown did not wait")
	default:
	}
	close(e.release)
	if closes := expectEcho(t, replies, "small", "busy"); !closes {
		t.Error("the reply keeps the connection")
	}
	<-stopped
}

func TestShutdownCutsASmallRequestOffInTheEnd(t *testing.T) {
	r, e := newEcho(t)
	conn := r.send(withBody("/?wait", ""))
	<-e.waiting
	over, cancel := context.WithCancel(t.Context())
	cancel()
	r.server.Shutdown(over)
	chtest.Eventually(t, "the wait ends", func() bool { return len(e.left) == 1 })
	if got := status(conn); got != 0 {
		t.Errorf("got %d", got)
	}
}

// FuzzSmallRequest requires that net/http reads each small request alike.
func FuzzSmallRequest(f *testing.F) {
	for _, headers := range []string{
		"", "connection:  Keep-Alive \r\nX-ClickHouse-User: a_b\r\n", "Connection: close\r\n", "Content-Length: 1\r\n", "Content-Length : 0\r\n",
		"Transfer-Encoding: chunked\r\n", "Expect: 100-continue\r\n", "A: b\r\n c\r\n", "A: b\nContent-Length: 0\r\n", "Pragma: no-cache\r\n", "A:\r\n",
	} {
		f.Add([]byte(post("/?query=INSERT+INTO%20t#x", headers+whole)))
	}
	for _, target := range []string{"/", "/?", "/??", "//", "/?a b", "http://x/", "/?%"} {
		f.Add([]byte(post(target, whole)))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		got := (&smallExchange{headers: http.Header{}}).request(t.Context(), text)
		if got == nil {
			return
		}
		rest := bufio.NewReader(bytes.NewReader(text))
		want, err := http.ReadRequest(rest)
		chtest.Must(t, err)
		gotBody, _ := io.ReadAll(got.Body)
		wantBody, err := io.ReadAll(want.Body)
		want = want.WithContext(t.Context())
		got.Body, want.Body = nil, nil
		if _, after := rest.ReadByte(); err != nil || after == nil || !bytes.Equal(gotBody, wantBody) || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v with %q\nwant %+v with %q: %v", got, gotBody, want, wantBody, err)
		}
	})
}
