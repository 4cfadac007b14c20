package chtest

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
)

// Seen is a request that reached a Link whole.
type Seen struct {
	Time   time.Time
	Path   string
	Params url.Values
	Header http.Header
	// Query is the query parameter, or the first line of a zstd body, or else the start of the body.
	Query string
	// Data is what follows that line, decompressed.
	Data []byte
	// Body is as it was sent, compressed or not.
	Body []byte
}

// IsInsert reports whether the request is an INSERT.
func (s Seen) IsInsert() bool {
	return strings.HasPrefix(strings.ToUpper(strings.TrimSpace(s.Query)), "INSERT")
}

// Setting returns a setting's value in a statement of the proxy's own, or "".
func (s Seen) Setting(name string) string {
	_, rest, _ := strings.Cut(s.Query, "`"+name+"` = '")
	value, _, _ := strings.Cut(rest, "'")
	return value
}

// Token returns the deduplication token of one of the proxy's INSERTs.
func (s Seen) Token() string { return s.Setting("insert_deduplication_token") }

func newSeen(r *http.Request, body []byte) Seen {
	s := Seen{Time: time.Now(), Path: r.URL.Path, Params: r.URL.Query(), Header: r.Header.Clone(), Body: body}
	s.Query = cmp.Or(s.Params.Get("query"), string(body[:min(len(body), 4096)]))
	if r.Header.Get("Content-Encoding") == "zstd" && !s.Params.Has("query") {
		text, _ := zstd.DecodeTo(nil, body) // a body that a test has spoilt shows as far as it decodes
		statement, data, _ := bytes.Cut(text, []byte("\n"))
		s.Query, s.Data = string(statement), data
	}
	return s
}

// Fate is what a Link does with a request, in the order of the fields. The zero Fate relays it.
type Fate struct {
	// Delay waits first. The request is relayed afterwards even if its sender has left.
	Delay time.Duration
	// Hang holds the request, unrelayed, until Release. It is dropped if its sender leaves.
	Hang bool
	// HangUp closes the connection without relaying.
	HangUp bool
	// Reply answers in ClickHouse's place.
	Reply *Reply
	// StripURL relays the request without its URL's parameters.
	StripURL bool
	// CutAt, if positive, sends ClickHouse only that many bytes of the body, then hangs up on both.
	CutAt int
	// HangAfter relays, then holds the reply until Release.
	HangAfter bool
	// LoseReply relays, then hangs up.
	LoseReply bool
	// Rewrite changes ClickHouse's reply.
	Rewrite func(*Reply)
}

// Link relays HTTP to ClickHouse, with the faults that a test asks for. Hooks run on the
// requests' goroutines, possibly several at once.
type Link struct {
	URL string

	t       testing.TB
	address string

	// relaying is read-locked while ClickHouse has a request of the link's.
	relaying sync.RWMutex

	mu        sync.Mutex
	upstream  string
	server    *http.Server // nil while down
	idle      map[net.Conn]*time.Timer
	idleLimit time.Duration
	next      []Fate
	hook      func(Seen) Fate
	rewrite   func(*Reply)
	release   chan struct{}
	seen      []Seen
}

// NewLink starts a link to the ClickHouse at the URL upstream, until the test ends.
func NewLink(t testing.TB, upstream string) *Link {
	t.Helper()
	address := FreeAddress(t)
	l := &Link{URL: "http://" + address, t: t, address: address, upstream: upstream,
		idle: map[net.Conn]*time.Timer{}, release: make(chan struct{})}
	l.Up()
	t.Cleanup(l.Down)
	return l
}

// Down closes every connection and refuses new ones, as a stopped server does.
func (l *Link) Down() {
	l.mu.Lock()
	server := l.server
	l.server = nil
	l.mu.Unlock()
	if server != nil {
		_ = server.Close() // the listener is closed whatever it returns
	}
}

// Up ends an outage.
func (l *Link) Up() {
	l.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.server != nil {
		return
	}
	var listener net.Listener
	// The last listener lingers until its goroutine, or a child being forked, lets go of it.
	Eventually(l.t, "the link's port is free", func() bool {
		var err error
		listener, err = net.Listen("tcp", l.address)
		return err == nil
	})
	server := &http.Server{Handler: http.HandlerFunc(l.relay), ConnState: l.track}
	l.server = server
	go func() { _ = server.Serve(listener) }() // ends with Down
}

// Redirect leads the link to another server from now on, as a balancer would.
func (l *Link) Redirect(upstream string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.upstream = upstream
}

func (l *Link) target() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.upstream
}

// Next queues fates for the coming inserts, one each. They go before any hook.
func (l *Link) Next(fates ...Fate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.next = append(l.next, fates...)
}

// OnRequest lets hook decide every request's fate, in place of any earlier hook. nil removes it.
func (l *Link) OnRequest(hook func(Seen) Fate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hook = hook
}

// OnInsert is OnRequest for inserts alone.
func (l *Link) OnInsert(hook func(Seen) Fate) {
	l.OnRequest(func(s Seen) Fate {
		if hook == nil || !s.IsInsert() {
			return Fate{}
		}
		return hook(s)
	})
}

// RewriteAll changes every reply of ClickHouse, whatever the request's fate.
func (l *Link) RewriteAll(rewrite func(*Reply)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rewrite = rewrite
}

// Release lets go of every request seen so far that hangs or is about to.
func (l *Link) Release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.release)
	l.release = make(chan struct{})
}

// CloseIdleAfter makes the link silently close connections that stay idle that long.
func (l *Link) CloseIdleAfter(limit time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.idleLimit = limit
}

// Requests returns every request so far, in order of arrival and whatever its fate.
func (l *Link) Requests() []Seen {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.seen)
}

// Inserts returns the inserts among Requests.
func (l *Link) Inserts() []Seen {
	return slices.DeleteFunc(l.Requests(), func(s Seen) bool { return !s.IsInsert() })
}

func (l *Link) track(conn net.Conn, state http.ConnState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if timer := l.idle[conn]; timer != nil {
		timer.Stop()
		delete(l.idle, conn)
	}
	if state == http.StateIdle && l.idleLimit > 0 {
		l.idle[conn] = time.AfterFunc(l.idleLimit, func() { _ = conn.Close() })
	}
}

func (l *Link) decide(s Seen) (Fate, <-chan struct{}) {
	l.mu.Lock()
	l.seen = append(l.seen, s)
	hook, release := l.hook, l.release
	if s.IsInsert() && len(l.next) > 0 {
		fate := l.next[0]
		l.next = l.next[1:]
		hook = func(Seen) Fate { return fate }
	}
	l.mu.Unlock()
	if hook == nil {
		return Fate{}, release
	}
	return hook(s), release
}

// Between runs f at a time when ClickHouse has none of the link's requests.
func (l *Link) Between(f func()) {
	l.relaying.Lock()
	defer l.relaying.Unlock()
	f()
}

func (l *Link) relay(w http.ResponseWriter, r *http.Request) {
	reply := l.answer(r)
	if reply.Status == 0 {
		panic(http.ErrAbortHandler) // net/http's way to hang up
	}
	maps.Copy(w.Header(), endToEnd(reply.Header))
	w.Header().Set("Content-Length", strconv.Itoa(len(reply.Body)))
	w.WriteHeader(reply.Status)
	_, _ = w.Write(reply.Body) // senders that are killed mid-request are part of the tests
}

// answer returns the zero Reply to hang up.
func (l *Link) answer(r *http.Request) Reply {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return Reply{}
	}
	fate, release := l.decide(newSeen(r, body))
	released := func() bool {
		select {
		case <-release:
			return true
		case <-r.Context().Done():
			return false
		}
	}

	time.Sleep(fate.Delay)
	switch {
	case fate.Hang && !released(), fate.HangUp:
		return Reply{}
	case fate.Reply != nil:
		return *fate.Reply
	case fate.CutAt > 0:
		l.cut(r, body, fate.CutAt)
		return Reply{}
	}
	if fate.StripURL {
		r.URL.RawQuery = ""
	}
	l.relaying.RLock()
	reply := Do(l.target(), Request{Method: r.Method, Path: r.URL.RequestURI(), Header: endToEnd(r.Header), Body: string(body)})
	l.relaying.RUnlock()
	if fate.HangAfter && !released() || fate.LoseReply {
		return Reply{}
	}
	l.mu.Lock()
	always := l.rewrite
	l.mu.Unlock()
	for _, rewrite := range []func(*Reply){always, fate.Rewrite} {
		if rewrite != nil && reply.Status != 0 {
			rewrite(&reply)
		}
	}
	return reply
}

// cut promises ClickHouse the whole body and sends a part. It returns when the server is done with it.
func (l *Link) cut(r *http.Request, body []byte, at int) {
	l.relaying.RLock()
	defer l.relaying.RUnlock()
	host := strings.TrimPrefix(l.target(), "http://")
	conn, err := net.Dial("tcp", host)
	if err != nil {
		return
	}
	defer conn.Close()
	var out bytes.Buffer
	fmt.Fprintf(&out, "%s %s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\nContent-Length: %d\r\n", r.Method, r.URL.RequestURI(), host, len(body))
	_ = endToEnd(r.Header).Write(&out) // a Buffer takes every write
	out.WriteString("\r\n")
	out.Write(body[:max(0, min(at, len(body)-1))])
	_ = conn.SetDeadline(time.Now().Add(waitLimit))
	if _, err := conn.Write(out.Bytes()); err == nil && conn.(*net.TCPConn).CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
}

func endToEnd(header http.Header) http.Header {
	header = header.Clone()
	for _, name := range []string{"Connection", "Keep-Alive", "Transfer-Encoding", "Content-Length", "Expect"} {
		header.Del(name)
	}
	return header
}
