package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/answers"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
)

// replayAfter is how long a server may hang before a kept answer stands in for it. Some producers
// give a whole insert five seconds.
const replayAfter = 1500 * time.Millisecond

// keptHeaders are those of a reply that are the same each time.
var keptHeaders = []string{"Content-Type", "Content-Encoding", "X-Clickhouse-Format", "X-Clickhouse-Timezone", "X-Clickhouse-Server-Display-Name"}

// keptRequest lists all that the answer to a query depends on but the credentials. It returns nil
// if the answer is not to be kept.
func (c *call) keptRequest(q *query, params url.Values, text []byte) []string {
	switch {
	case c.hasSessionState(q),
		q.Kind != statement.Metadata && q.Kind != statement.CreateIfNotExists,
		q.Kind == statement.CreateIfNotExists && answers.MayHoldSecret(append([]byte(q.prefix), text...)),
		strings.HasPrefix(c.header("Content-Type"), "multipart/"):
		return nil
	}
	request := []string{c.r.Method, string(text), c.header("Accept-Encoding"), c.header("X-Clickhouse-Database"), c.header("X-Clickhouse-Format")}
	for _, name := range slices.Sorted(maps.Keys(params)) {
		switch name {
		case "user", "password", "quota_key", "query_id", "session_id", "log_comment", "max_execution_time", tokenSetting:
			// max_execution_time is here since clickhouse-go sends what is left of its deadline.
		default:
			if secretName.MatchString(name) {
				return nil
			}
			request = append(append(request, name, strconv.Itoa(len(params[name]))), params[name]...)
		}
	}
	return request
}

// keeper is a transport for one query. It keeps the server's answer, and gives the kept one when
// the server gives none.
type keeper struct {
	*Server
	endpoint    *clickhouse.Endpoint
	credentials auth.Credentials
	request     []string
	queryID     string
	// creates marks a CREATE. On a server that is merely slow it may have work to do.
	creates bool
}

// fetched is a reply with the start of its body, or the lack of one.
type fetched struct {
	reply *http.Response
	start []byte
	err   error
}

func (k *keeper) RoundTrip(out *http.Request) (*http.Response, error) {
	if k.endpoint.Err() != nil {
		if reply := k.kept(out); reply != nil {
			return reply, nil
		}
	}
	// The end of the caller's request cancels ctx at the latest.
	ctx, cancel := context.WithCancel(out.Context())
	context.AfterFunc(out.Context(), cancel)
	done := make(chan fetched, 1)
	go func() { done <- k.fetch(out.WithContext(ctx)) }()

	var f fetched
	select {
	case f = <-done:
	case <-time.After(replayAfter):
		if reply := k.kept(out); reply != nil && (!k.creates || k.endpoint.Ping(ctx) != nil) {
			cancel()
			if f = <-done; f.err == nil {
				_ = f.reply.Body.Close()
			}
			k.endpoint.Suspect()
			return reply, nil
		}
		f = <-done
	}

	if f.err != nil || isOutage(f.reply) {
		k.endpoint.Suspect()
		if reply := k.kept(out); reply != nil {
			if f.err == nil {
				_ = f.reply.Body.Close()
			}
			return reply, nil
		}
		return f.reply, f.err
	}
	k.learn(f)
	return f.reply, nil
}

func (k *keeper) fetch(out *http.Request) fetched {
	reply, err := k.endpoint.Transport().RoundTrip(out)
	if err != nil {
		return fetched{err: err}
	}
	start, err := io.ReadAll(io.LimitReader(reply.Body, answers.MaxBody+1))
	if err != nil {
		_ = reply.Body.Close()
		return fetched{err: err}
	}
	reply.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), reply.Body), reply.Body}
	return fetched{reply: reply, start: start}
}

func exceptionCode(reply *http.Response) int {
	code, _ := strconv.Atoi(reply.Header.Get("X-Clickhouse-Exception-Code"))
	return code
}

// isOutage reports whether a reply comes from a gateway, or from a server too busy to answer.
func isOutage(reply *http.Response) bool {
	code := exceptionCode(reply)
	return code == 0 && reply.StatusCode >= http.StatusInternalServerError || isOverload(code)
}

// learn keeps a good answer, and forgets what the server now refuses.
func (k *keeper) learn(f fetched) {
	switch code := exceptionCode(f.reply); {
	case isWrongCredentials(code):
		k.logins.Revoke(k.credentials)
	case code != 0 || f.reply.StatusCode != http.StatusOK:
		if login := k.logins.Recall(k.credentials); login != "" {
			k.answers.Forget(answers.NewKey(login, k.request...))
		}
	case len(f.start) <= answers.MaxBody && !bytes.Contains(f.start, []byte("DB::Exception")):
		answer := answers.Answer{Header: map[string]string{}, Body: f.start}
		for _, name := range keptHeaders {
			if value := f.reply.Header.Get(name); value != "" {
				answer.Header[name] = value
			}
		}
		if err := k.answers.Put(answers.NewKey(k.logins.Confirm(k.credentials), k.request...), answer); err != nil {
			k.log.Debug().Err(err).Msg("cannot keep an answer for an outage")
		}
	}
}

// kept returns the kept answer as a reply, or nil.
func (k *keeper) kept(out *http.Request) *http.Response {
	login := k.logins.Recall(k.credentials)
	if login == "" {
		return nil
	}
	answer, ok := k.answers.Get(answers.NewKey(login, k.request...))
	if !ok {
		return nil
	}
	h := http.Header{pathHeader: pathReplayed}
	for name, value := range answer.Header {
		h.Set(name, value)
	}
	h.Set("Content-Length", strconv.Itoa(len(answer.Body)))
	h.Set("X-Clickhouse-Query-Id", cmp.Or(printable(k.queryID), rand.Text()))
	h.Set("X-Clickhouse-Summary", string(appendSummary(nil, 0, 0)))
	return &http.Response{
		StatusCode: http.StatusOK, Header: h, Request: out,
		Body: io.NopCloser(bytes.NewReader(answer.Body)), ContentLength: int64(len(answer.Body)),
	}
}
