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

	"github.com/ClickHouse/ch-go/proto"
	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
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
func (s *Server) keptRequest(q *query, params url.Values, text []byte) []string {
	switch {
	case s.hasSessionState(q),
		q.head.Kind != statement.Metadata && q.head.Kind != statement.CreateIfNotExists,
		q.head.Kind == statement.CreateIfNotExists && answers.MayHoldSecret(append([]byte(q.target.prefix), text...)),
		strings.HasPrefix(header(q.r, "Content-Type"), "multipart/"):
		return nil
	}
	request := []string{q.r.Method, string(text), header(q.r, "Accept-Encoding"), header(q.r, "X-Clickhouse-Database"), header(q.r, "X-Clickhouse-Format")}
	for _, name := range slices.Sorted(maps.Keys(params)) {
		switch name {
		case "user", "password", "quota_key", "query_id", "session_id", "log_comment", "max_execution_time", ingest.TokenSetting:
			// max_execution_time is here since clickhouse-go sends what is left of its deadline.
		default:
			if answers.IsSecretName(name) {
				return nil
			}
			request = append(append(request, name, strconv.Itoa(len(params[name]))), params[name]...)
		}
	}
	return request
}

// replayTransport sends one query. It keeps the server's answer, and gives the kept one when
// the server gives none.
type replayTransport struct {
	endpoint *clickhouse.Endpoint
	logins   *auth.Logins
	answers  *answers.Store
	log      zerolog.Logger

	statement   *ingest.Statement
	credentials auth.Credentials
	// request is the result of keptRequest.
	request []string
	queryID string
	// learnt stands in where no answer is kept.
	learnt func() (answers.Answer, bool)
	// creates marks a CREATE. A server that is merely slow may be running it, so it is waited for.
	creates bool
	// These cover the server's answer and the kept one, which two goroutines read.
	fetchedMemory, keptMemory budget.Share
}

func (t *replayTransport) release() {
	t.fetchedMemory.Shrink(0)
	t.keptMemory.Shrink(0)
}

// covers reports whether there is memory to spare for an answer of this length.
func covers(share *budget.Share, length int) bool {
	return length <= budget.FreeHead || share.Grow(2*int64(length))
}

// fetched is a reply with the start of its body, or the error in its place.
type fetched struct {
	reply *http.Response
	start []byte
	// whole means that start is all of the body, and short enough to keep.
	whole bool
	err   error
}

func (t *replayTransport) RoundTrip(out *http.Request) (*http.Response, error) {
	if t.endpoint.Err() != nil {
		if reply := t.kept(out); reply != nil {
			return reply, nil
		}
	}
	// The end of the caller's request cancels ctx at the latest.
	ctx, cancel := context.WithCancel(out.Context())
	context.AfterFunc(out.Context(), cancel)
	done := make(chan fetched, 1)
	go func() { done <- t.fetch(out.WithContext(ctx)) }()

	var f fetched
	select {
	case f = <-done:
	case <-time.After(replayAfter):
		if reply := t.kept(out); reply != nil && (!t.creates || t.endpoint.Ping(ctx) != nil) {
			cancel()
			if f = <-done; f.err == nil {
				_ = f.reply.Body.Close()
			}
			t.endpoint.Suspect()
			return reply, nil
		}
		f = <-done
	}

	if f.err != nil || isOutage(f.reply) {
		t.endpoint.Suspect()
		if reply := t.kept(out); reply != nil {
			if f.err == nil {
				_ = f.reply.Body.Close()
			}
			return reply, nil
		}
		return f.reply, f.err
	}
	t.learn(f)
	return f.reply, nil
}

func (t *replayTransport) fetch(out *http.Request) fetched {
	reply, err := t.endpoint.Transport().RoundTrip(out)
	if err != nil {
		return fetched{err: err}
	}
	var start bytes.Buffer
	for err == nil && start.Len() <= answers.MaxBody && covers(&t.fetchedMemory, start.Len()) {
		_, err = io.CopyN(&start, reply.Body, budget.FreeHead)
	}
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped EOF is a reply that was cut off
		_ = reply.Body.Close()
		return fetched{err: err}
	}
	reply.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start.Bytes()), reply.Body), reply.Body}
	return fetched{reply: reply, start: start.Bytes(), whole: err != nil}
}

func exceptionCode(reply *http.Response) proto.Error {
	code, _ := strconv.Atoi(reply.Header.Get("X-Clickhouse-Exception-Code"))
	return proto.Error(code)
}

// isOutage reports whether a reply comes from a gateway, or from a server too busy to answer.
func isOutage(reply *http.Response) bool {
	code := exceptionCode(reply)
	return code == 0 && reply.StatusCode >= http.StatusInternalServerError || clickhouse.Has(code, clickhouse.Overload)
}

// learn keeps a good answer, and forgets what the server now refuses.
func (t *replayTransport) learn(f fetched) {
	switch code := exceptionCode(f.reply); {
	case clickhouse.Has(code, clickhouse.WrongCredentials):
		t.logins.Revoke(t.credentials)
	case code != 0 || f.reply.StatusCode != http.StatusOK:
		if login := t.logins.Recall(t.credentials); login != "" {
			t.answers.Forget(answers.NewKey(login, t.request...))
		}
	case f.whole && !bytes.Contains(f.start, []byte("DB::Exception")):
		answer := answers.Answer{Header: map[string]string{}, Body: f.start}
		for _, name := range keptHeaders {
			if value := f.reply.Header.Get(name); value != "" {
				answer.Header[name] = value
			}
		}
		if err := t.statement.Keep(answers.NewKey(t.logins.Confirm(t.credentials), t.request...), answer); err != nil {
			t.log.Debug().Err(err).Msg("cannot keep an answer for an outage")
		}
	}
}

// kept returns the kept answer as a reply, or nil.
func (t *replayTransport) kept(out *http.Request) *http.Response {
	answer, ok := answers.Answer{}, false
	if login := t.logins.Recall(t.credentials); login != "" {
		answer, ok = t.answers.Get(answers.NewKey(login, t.request...))
	}
	if !ok {
		answer, ok = t.learnt()
	}
	if !ok || !covers(&t.keptMemory, len(answer.Body)) {
		return nil
	}
	h := http.Header{pathHeader: pathReplayed}
	for name, value := range answer.Header {
		h.Set(name, value)
	}
	h.Set("Content-Length", strconv.Itoa(len(answer.Body)))
	h.Set("X-Clickhouse-Query-Id", cmp.Or(printable(t.queryID), rand.Text()))
	h.Set("X-Clickhouse-Summary", string(appendSummary(nil, 0, 0)))
	return &http.Response{
		StatusCode: http.StatusOK, Header: h, Request: out,
		Body: io.NopCloser(bytes.NewReader(answer.Body)), ContentLength: int64(len(answer.Body)),
	}
}
