package httpapi_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// rig is the built proxy in front of a link to a database of its own, which has a table t.
type rig struct {
	*chtest.Proxy
	t     *testing.T
	db    *chtest.Database
	link  *chtest.Link
	table string
}

// newRig makes the test parallel. Segments ship only on a flush or for a caller who waits.
func newRig(t *testing.T, config string) *rig {
	t.Helper()
	t.Parallel()
	return rigOn(t, chtest.NewDatabase(t), config)
}

func rigOn(t *testing.T, db *chtest.Database, config string, env ...string) *rig {
	t.Helper()
	r := &rig{t: t, db: db, link: chtest.NewLink(t, db.URL), table: db.Create("t", "id UInt64, s String")}
	r.Proxy = chtest.StartProxy(t, chtest.ProxyOptions{
		ClickHouse: r.link.URL,
		Config:     strings.ReplaceAll(config, "$db", db.Name),
		Env:        append(env, "CHPROXY_WAL_SHIPPING_INTERVAL=1h", "CHPROXY_WAL_CLICKHOUSE_DATABASE="+db.Name),
	})
	return r
}

// post sends a body with parameters, given as names and values in turn.
func (r *rig) post(body string, params ...string) chtest.Reply {
	return r.Do(chtest.Request{Params: chtest.Params(params...), Body: body})
}

// insert posts JSON rows to t with headers, given as names and values in turn.
func (r *rig) insert(body string, headers ...string) chtest.Reply {
	return r.Do(chtest.Request{Params: chtest.Params("query", "INSERT INTO t FORMAT JSONEachRow"), Header: header(headers...), Body: body})
}

func header(pairs ...string) http.Header {
	h := http.Header{}
	for i := 0; i < len(pairs); i += 2 {
		h.Set(pairs[i], pairs[i+1])
	}
	return h
}

// holds flushes and compares a query's result, as Values.
func (r *rig) holds(query, want string) {
	r.t.Helper()
	r.Flush()
	if got := r.db.SQL(query + " FORMAT Values"); got != want {
		r.t.Errorf("%s\n got %s\nwant %s", query, got, want)
	}
}

// hasIDs flushes and compares the ids in t.
func (r *rig) hasIDs(ids ...int) {
	r.t.Helper()
	r.holds("SELECT arraySort(groupArray(id)) FROM t", "("+strings.ReplaceAll(fmt.Sprint(ids), " ", ",")+")")
}

// up ends an outage, and returns when the proxy knows.
func (r *rig) up() {
	r.t.Helper()
	r.link.Up()
	chtest.Eventually(r.t, "the endpoint is up", func() bool {
		return chtest.Decode[report.Status](r.t, r.Get("/v1/status")).Endpoints[0].Up
	})
}

func (r *rig) metric(name string) float64 {
	r.t.Helper()
	match := regexp.MustCompile(`(?m)^chproxy_wal_` + regexp.QuoteMeta(name) + ` (\S+)$`).FindStringSubmatch(r.Get("/metrics").Text())
	if match == nil {
		r.t.Fatalf("there is no metric %s", name)
	}
	value, _ := strconv.ParseFloat(match[1], 64)
	return value
}

// went fails the test unless the reply is a 200 that took this path.
func went(t *testing.T, reply chtest.Reply, path string) chtest.Reply {
	t.Helper()
	if got := reply.Header.Get("X-Chproxy-Path"); !reply.OK() || got != path {
		t.Errorf("want 200 by the path %s, got the path %q and %s", path, got, reply)
	}
	return reply
}

// refused fails the test unless the reply is this exception, in ClickHouse's form, with these words.
func refused(t *testing.T, reply chtest.Reply, status, code int, words ...string) {
	t.Helper()
	ok := reply.Status == status && reply.Code() == code && strings.HasPrefix(reply.Text(), fmt.Sprintf("Code: %d. DB::", code))
	for _, word := range words {
		ok = ok && strings.Contains(reply.Text(), word)
	}
	if !ok || status == http.StatusServiceUnavailable && reply.Header.Get("Retry-After") == "" {
		t.Errorf("want %d with code %d and %q, got %s", status, code, words, reply)
	}
}

// socket is a connection on which a test writes HTTP by hand.
type socket struct {
	*net.TCPConn
	t       *testing.T
	replies *bufio.Reader
}

// open sends the head of a query's POST with the given header lines.
func (r *rig) open(query string, lines ...string) *socket {
	r.t.Helper()
	return r.openTarget("/?query="+url.QueryEscape(query), lines...)
}

func (r *rig) openTarget(target string, lines ...string) *socket {
	r.t.Helper()
	conn, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", r.Address)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	tcp, _ := conn.(*net.TCPConn)
	s := &socket{tcp, r.t, bufio.NewReader(conn)}
	lines = append(lines, "Host: proxy", "Authorization: "+r.Account.Header().Get("Authorization"))
	s.send("POST " + target + " HTTP/1.1\r\n" + strings.Join(lines, "\r\n") + "\r\n\r\n")
	return s
}

func (s *socket) send(text string) {
	s.t.Helper()
	if _, err := io.WriteString(s, text); err != nil {
		s.t.Fatal(err)
	}
}

// reply has the status 0 if none comes.
func (s *socket) reply() chtest.Reply {
	reply, err := http.ReadResponse(s.replies, nil)
	if err != nil {
		return chtest.Reply{Body: []byte(err.Error())}
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return chtest.Reply{Status: reply.StatusCode, Header: reply.Header, Body: body}
}
