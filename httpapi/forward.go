package httpapi

import (
	"bytes"
	"cmp"
	"io"
	stdlog "log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
)

// maxHeld is the size up to which a forwarded body is held whole, so that it can be sent again.
const maxHeld = 64 << 10

// silent takes ReverseProxy's messages about broken replies, which the caller sees for itself.
var silent = stdlog.New(io.Discard, "", 0)

// forward streams a query to ClickHouse under the caller's own credentials, and the reply back.
func (c *call) forward(q *query) error {
	switch {
	case q.who.role == producer:
		return denied.because("A producer's token allows only INSERT ... FORMAT and INSERT ... VALUES")
	case q.Kind == statement.Use:
		return notOffered.because("USE is not supported, since queued inserts do not run in a session: " +
			"name the database in the statement, the database parameter or the X-ClickHouse-Database header")
	}
	params, err := c.forwardedParams(q)
	if err != nil {
		return err
	}
	c.dropBatch()
	c.spool.Rewind(int64(q.bodyAt))
	c.spool.Forget()
	held, err := io.ReadAll(io.LimitReader(&c.spool, maxHeld+1))
	if err != nil {
		return err
	}
	// With none up, the first may have come back since it was last probed.
	endpoint := cmp.Or(c.cluster.Pick(), c.cluster.Endpoints()[0])
	transport := endpoint.Transport()
	var rest *lentReader
	if len(held) > maxHeld {
		rest = &lentReader{src: &c.spool}
		defer func() { _ = rest.takeBack() }() // its error matters only where there is no reply
		// If the server answered early, net/http would otherwise read the body's rest from under us.
		c.w.Header().Set("Connection", "close")
	} else if request := c.keptRequest(q, params, held); request != nil {
		transport = &keeper{
			Server: c.Server, endpoint: endpoint, credentials: q.who.Credentials, request: request,
			queryID: q.queryID, creates: q.Kind == statement.CreateIfNotExists,
		}
	}

	ddl := q.Kind == statement.DDL || q.Kind == statement.CreateIfNotExists
	proxy := httputil.ReverseProxy{
		Transport: transport, ErrorLog: silent,
		Rewrite: func(p *httputil.ProxyRequest) {
			aim(p.Out, endpoint, params)
			setBody(p.Out, held, rest, q.Kind == statement.Read || q.Kind == statement.Metadata)
		},
		ModifyResponse: func(reply *http.Response) error {
			if ddl = c.noteReply(q, reply) && ddl; ddl {
				c.catalog.Invalidate()
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
	}
	out := &replyWriter{ResponseWriter: c.w, patience: c.st.Limits.ReadTimeout.Std()}
	defer func() {
		// Once more, since a statement may outlast its reply's header, or run with no reply at all.
		if ddl {
			c.catalog.Invalidate()
		}
	}()
	proxy.ServeHTTP(out, c.r)
	if err == nil {
		return nil
	}
	if rest != nil {
		if own := rest.takeBack(); own != nil {
			return own
		}
	}
	endpoint.Suspect()
	return unreachable.because("There is no reply from ClickHouse")
}

// noteReply does what must be done before the caller learns the outcome of its statement. It
// reports whether the statement may have run.
func (c *call) noteReply(q *query, reply *http.Response) bool {
	if reply.Header.Get(pathHeader) == pathReplayed[0] {
		c.metrics.Replayed.Inc()
		return false
	}
	c.metrics.Forwarded.Inc()
	reply.Header[pathHeader] = pathDirect
	if (q.Kind == statement.Set || q.Temporary) && reply.StatusCode == http.StatusOK {
		c.noteSessionState(q)
	}
	return !isWrongCredentials(exceptionCode(reply))
}

func (c *call) forwardedParams(q *query) (url.Values, error) {
	params, err := parseParams(c.r.URL.RawQuery)
	if err != nil {
		return nil, err
	}
	params.Del(waitParam)
	params.Del("decompress")
	// A DESCRIBE must mean the table that the insert after it means.
	if database := c.st.ClickHouse.Database; database != "" && q.database == "" && q.who.role == account {
		params.Set("database", database)
	}
	if key := c.header("Idempotency-Key"); key != "" && q.Kind == statement.Insert && !params.Has(tokenSetting) {
		params.Set(tokenSetting, key)
	}
	return params, nil
}

func aim(out *http.Request, endpoint *clickhouse.Endpoint, params url.Values) {
	out.URL, out.Host = endpoint.URL(), ""
	out.URL.Path += "/"
	out.URL.RawQuery = params.Encode()
	// The body goes decoded. With an idempotency key, net/http would repeat any statement.
	for _, name := range []string{"Content-Encoding", "Expect", "Upgrade", "Connection", "Idempotency-Key", "X-Idempotency-Key"} {
		out.Header.Del(name)
	}
}

// setBody makes held and then rest, which may be nil, the body.
func setBody(out *http.Request, held []byte, rest *lentReader, repeatable bool) {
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

// lentReader lets the transport, whose goroutine may outlive the request, read pooled buffers.
type lentReader struct {
	mu  sync.Mutex
	src io.Reader
	err error
}

func (l *lentReader) Read(p []byte) (int, error) {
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

// takeBack ends the loan, and returns the source's error if it had one.
func (l *lentReader) takeBack() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.src = nil
	return l.err
}

// replyWriter writes a reply of any length to a caller who may stop reading only for so long.
type replyWriter struct {
	http.ResponseWriter
	patience time.Duration
	started  bool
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
	_ = control.SetWriteDeadline(time.Now().Add(w.patience)) // the write fails too
	n, err := w.ResponseWriter.Write(p)
	if err == nil {
		// Flushed under the deadline, which must not run on while the source is quiet.
		err = control.Flush()
		_ = control.SetWriteDeadline(time.Time{})
	}
	return n, err
}
