package httpapi

import (
	"bytes"
	"cmp"
	"io"
	stdlog "log"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/answers"
)

// maxHeld is the size up to which a forwarded body is held whole, so that it can be sent again.
// That is as much of it as can be a statement.
const maxHeld = statement.MaxHead

// pendingHeader names the tables whose queued rows a statement has gone ahead of.
const pendingHeader = "X-Chproxy-Pending"

// silent takes ReverseProxy's messages about broken replies, which the caller sees for itself.
var silent = stdlog.New(io.Discard, "", 0)

var errNoReply error = ingest.Unreachable.Errorf("There is no reply from ClickHouse")

// forward streams a query to ClickHouse under the caller's own credentials, and the reply back.
func (s *Server) forward(q *query) error {
	if buffered, ok := q.w.(interface{ Decline() }); ok {
		// This writer cannot stream, so package listen brings the request again with one that can.
		buffered.Decline()
		return nil
	}
	if err := q.target.caller.MayForward(); err != nil {
		return err
	}
	if q.head.Kind == statement.Use {
		return notSupported.errorf("USE is not supported, since queued inserts do not run in a session: " +
			"name the database in the statement, the database parameter or the X-ClickHouse-Database header")
	}
	params, err := q.forwardedParams()
	if err != nil {
		return err
	}
	if err := s.authenticate(q); err != nil {
		return err
	}
	held, body, err := q.body.Split(q.bodyAt, maxHeld+1)
	if err != nil {
		return err
	}
	partial := len(held) > maxHeld
	var replay *replayTransport
	if request := s.keptRequest(q, params, held); request != nil && !partial {
		replay = &replayTransport{
			logins: s.logins, answers: s.answers, log: s.log, credentials: q.target.caller.Credentials(), request: request,
			queryID: q.labels.queryID, creates: q.head.Kind == statement.CreateIfNotExists,
			fetchedMemory: s.core.Memory().Statements.Share(nil), keptMemory: s.core.Memory().Statements.Share(nil),
		}
		replay.learnt = func() (answers.Answer, bool) { return s.learntAnswer(q, params, held) }
		defer replay.release()
	}
	passed, err := s.beginStatement(q, held, partial, replay)
	if err != nil {
		return err
	}

	// With none up, the first may have come back since it was last probed.
	endpoint := cmp.Or(s.cluster.Pick(), s.cluster.Endpoints()[0])
	transport := endpoint.Transport()
	ctx, watch := endpoint.Watch(q.r.Context())
	defer watch.Stop()
	var rest *detachableReader
	if partial {
		rest = &detachableReader{src: watch.Reader(body)}
		defer func() { _ = rest.detach() }() // its error matters only where there is no reply
		// If the server answered early, net/http would otherwise read the body's rest from under us.
		q.w.Header().Set("Connection", "close")
	} else if replay != nil {
		replay.endpoint, replay.statement, transport = endpoint, passed, replay
	}

	var connected atomic.Bool
	outcome := errNoReply
	proxy := httputil.ReverseProxy{
		Transport: transport, ErrorLog: silent,
		Rewrite: func(p *httputil.ProxyRequest) {
			address(p.Out, endpoint, params)
			if q.fromForm {
				p.Out.Header.Del("Content-Type")
			}
			setBody(p.Out, held, rest, q.head.Kind == statement.Read || q.head.Kind == statement.Metadata)
		},
		ModifyResponse: func(reply *http.Response) error {
			reply.Body = struct {
				io.Reader
				io.Closer
			}{watch.Reader(reply.Body), reply.Body}
			outcome = s.noteReply(q, reply)
			passed.End(outcome)
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
	}
	out := &replyWriter{ResponseWriter: q.w, timeout: q.state.Limits.ReadTimeout.Std()}
	defer func() {
		// Once more, since a statement may outlast its reply's header, or run with no reply at all.
		if !connected.Load() {
			outcome = clickhouse.ErrNotSent
		}
		passed.End(outcome)
	}()
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	proxy.ServeHTTP(out, q.r.WithContext(httptrace.WithClientTrace(ctx, trace)))
	if err == nil {
		return nil
	}
	if rest != nil {
		if own := rest.detach(); own != nil {
			return own
		}
	}
	endpoint.Suspect()
	return errNoReply
}

// beginStatement returns when the query may be sent. held is the start of its body. replay may be nil.
func (s *Server) beginStatement(q *query, held []byte, partial bool, replay *replayTransport) (*ingest.Statement, error) {
	wait, err := q.wait(q.target.wait)
	if err != nil {
		return nil, err
	}
	text := ingest.Query{
		Partial: partial, Parameters: q.target.parameters.lookUp, Wait: wait, HasSession: s.hasSessionState(q),
		Repeated: replay != nil && replay.creates && replay.kept(q.r) != nil, //nolint:bodyclose // it is in memory
	}
	if q.form != nil {
		// Without a text so far, the statement follows a file.
		text.Text, text.Partial, text.Parameters = []byte(q.form.text), q.form.text == "", q.form.parameters.lookUp
	} else {
		text.Text = append([]byte(q.target.prefix), held...)
	}
	passed, err := s.core.BeginStatement(q.r.Context(), q.target.caller, text)
	if err != nil {
		return nil, err
	}
	if names := passed.Pending(); len(names) > 0 {
		q.w.Header().Set(pendingHeader, printable(strings.Join(names, ", ")))
	}
	return passed, nil
}

// noteReply does what must be done before the caller learns the outcome of its statement. It
// returns that outcome as ingest.Statement.End takes it.
func (s *Server) noteReply(q *query, reply *http.Response) error {
	if reply.Header.Get(pathHeader) == pathReplayed[0] {
		s.metrics.HTTP.Replayed()
		return clickhouse.ErrNotSent
	}
	s.metrics.HTTP.Forwarded()
	s.core.NoteRefusal(q.target.caller, &q.head, exceptionCode(reply))
	reply.Header[pathHeader] = pathDirect
	if (q.head.Kind == statement.Set || q.head.Temporary) && reply.StatusCode == http.StatusOK {
		s.noteSessionState(q)
	}
	if code := exceptionCode(reply); code != 0 {
		return clickhouse.NewException(code, "")
	} else if reply.StatusCode != http.StatusOK {
		return errNoReply
	}
	return nil
}

func (q *query) forwardedParams() (url.Values, error) {
	params, err := parseParams(q.rawParams)
	if err != nil {
		return nil, err
	}
	params.Del(waitParam)
	params.Del("decompress")
	if database := q.target.caller.ImpliedDatabase(); database != "" {
		params.Set("database", database)
	}
	if key := header(q.r, "Idempotency-Key"); key != "" && q.head.Kind == statement.Insert && !params.Has(ingest.TokenSetting) {
		params.Set(ingest.TokenSetting, key)
	}
	return params, nil
}

// address points a request at an endpoint.
func address(out *http.Request, endpoint *clickhouse.Endpoint, params url.Values) {
	out.URL, out.Host = endpoint.URL(), ""
	out.URL.Path += "/"
	out.URL.RawQuery = params.Encode()
	// The body goes decoded. With an idempotency key, net/http would repeat any statement.
	for _, name := range []string{"Content-Encoding", "Expect", "Upgrade", "Connection", "Idempotency-Key", "X-Idempotency-Key"} {
		out.Header.Del(name)
	}
}

// setBody makes held and then rest, which may be nil, the body.
func setBody(out *http.Request, held []byte, rest *detachableReader, repeatable bool) {
	out.TransferEncoding, out.ContentLength = nil, int64(len(held))
	switch {
	case rest != nil:
		out.Body, out.ContentLength = io.NopCloser(io.MultiReader(bytes.NewReader(held), rest)), -1
		return
	case len(held) == 0:
		out.Body = nil
	default:
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(held)), nil }
		out.Body, _ = out.GetBody() // it cannot fail
	}
	if repeatable {
		// This header is not sent. It lets net/http try again if a kept connection was closed.
		out.Header["Idempotency-Key"] = nil
	}
}

// detachableReader gives a request's body to the transport, whose goroutine may outlive the
// request and must not read the body's pooled buffers then.
type detachableReader struct {
	mu  sync.Mutex
	src io.Reader
	err error
}

func (l *detachableReader) Read(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.src == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := l.src.Read(p)
	if err != io.EOF {
		l.err = err
	}
	return n, err
}

// detach makes later reads fail, and returns the source's error if it had one.
func (l *detachableReader) detach() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.src = nil
	return l.err
}

// replyWriter writes a reply of any length, and fails if the caller reads nothing for timeout.
type replyWriter struct {
	http.ResponseWriter
	timeout time.Duration
	started bool
}

func (w *replyWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// WriteHeader gives ClickHouse's headers their own spelling back, which some clients insist on.
func (w *replyWriter) WriteHeader(status int) {
	h := w.Header()
	for name, values := range h {
		if rest, ok := strings.CutPrefix(name, "X-Clickhouse-"); ok {
			delete(h, name)
			h["X-ClickHouse-"+rest] = values
		}
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *replyWriter) Write(p []byte) (int, error) {
	w.started = true
	control := http.NewResponseController(w.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(w.timeout)) // the write fails too
	n, err := w.ResponseWriter.Write(p)
	if err == nil {
		// Flushed under the deadline, which must not run on while the source is quiet.
		err = control.Flush()
		_ = control.SetWriteDeadline(time.Time{})
	}
	return n, err
}
