package httpapi

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

const (
	// autoDiscarded is the size up to which net/http reads a refused body by itself.
	autoDiscarded = 256 << 10
	// lingerTimeout is how long a caller whose body we will not read gets to notice the reply.
	lingerTimeout = time.Second
	waitParam     = "chproxy_wait"
)

// request is an HTTP request that may have a body. Its handler must call closeBody.
type request struct {
	w       http.ResponseWriter
	r       *http.Request
	state   *state
	arrived time.Time
	wire    wireReader
	// body is nil until it is opened.
	body *ingest.Body
}

func (s *Server) newRequest(w http.ResponseWriter, r *http.Request) request {
	st := s.state.Load()
	req := request{w: w, r: r, state: st, arrived: time.Now()}
	req.wire = wireReader{w: w, body: r.Body, timeout: st.Limits.ReadTimeout.Std()}
	req.wire.deadline = req.arrived.Add(req.wire.timeout)
	if r.ContentLength == 0 {
		req.wire.err = io.EOF
	}
	return req
}

// header is Header.Get for a name that is already canonical.
func header(r *http.Request, name string) string {
	if values := r.Header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// source describes the body as it is sent.
func (req *request) source() ingest.Source {
	return ingest.Source{
		Reader: &req.wire, Interrupter: &req.wire, Size: max(req.r.ContentLength, 0),
		Encoding: header(req.r, "Content-Encoding"), Arrived: req.arrived,
	}
}

// trust lets a caller whose credentials have been checked take any time over the body, while it keeps sending.
func (req *request) trust() { req.wire.deadline = time.Time{} }

func (req *request) closeBody() {
	if req.body != nil {
		req.body.Close()
		req.body = nil
	}
}

// writeOptions takes the token and the wait for delivery from their parameters, or else from
// their headers.
func (req *request) writeOptions(token, wait string) (o ingest.WriteOptions, err error) {
	o.Token = cmp.Or(token, header(req.r, "Idempotency-Key"))
	given, err := req.wait(wait)
	if given != nil {
		o.Wait = *given
	}
	return o, err
}

// wait is nil if neither the parameter nor the header is there.
func (req *request) wait(param string) (*time.Duration, error) {
	return ingest.ParseWait(cmp.Or(param, header(req.r, "X-Chproxy-Wait")))
}

// refuse counts err and sends it with write, so that a caller who is still sending gets to read it.
func (s *Server) refuse(req *request, err error, write func(http.ResponseWriter, *refusal)) {
	r, w, wire := refusalOf(err), req.w, &req.wire
	var rows int
	var sent int64
	if req.body != nil {
		rows, sent = req.body.Progress()
	}
	s.countRefusal(r, rows, max(req.r.ContentLength, sent))
	req.closeBody()
	setWriteDeadline(w, req.state.Limits.ReadTimeout.Std())
	if r.Quarantined {
		w.Header()["X-Chproxy-Quarantined"] = yes
	}

	switch {
	case wire.ended():
		write(w, r)
	case wire.err == nil && 0 < req.r.ContentLength && req.r.ContentLength < autoDiscarded:
		setReadDeadline(w, time.Now().Add(wire.timeout))
		write(w, r)
	default:
		// Many clients read only after they have sent everything. Closing on them would turn a
		// clear refusal into a broken pipe, which they retry.
		w.Header().Set("Connection", "close")
		write(w, r)
		_ = http.NewResponseController(w).Flush() // fails only if the caller has left
		if r.Kind != ingest.TooLarge {
			_, _ = io.CopyN(io.Discard, wire, int64(req.state.Limits.MaxBody))
		}
		if !wire.ended() {
			setReadDeadline(w, time.Now().Add(lingerTimeout))
			_, _ = io.Copy(io.Discard, wire.body)
		}
		setWriteDeadline(w, lingerTimeout) // for the end of a chunked reply
	}
}

func (s *Server) countRefusal(r *refusal, rows int, size int64) {
	if r.Shortage {
		s.metrics.LackedRoom(r.Text)
	}
	if r.Reason != "" {
		s.metrics.HTTP.Refused(r.Reason, rows, size)
		// Not the text, which may quote the caller's data.
		s.log.Debug().Int("status", r.status).Int("code", int(r.Code)).Str("reason", string(r.Reason)).Msg("request refused")
	}
}

// wireReader reads a request's body as it is sent, and repeats its first error.
type wireReader struct {
	w    http.ResponseWriter
	body io.Reader
	// timeout is how long one read may take. At 0, reads leave the connection's deadline alone.
	timeout time.Duration
	// deadline, unless it is zero, is when all reads must have ended.
	deadline time.Time
	err      error
}

func (w *wireReader) ended() bool { return w.err == io.EOF } //nolint:errorlint // only a bare EOF is the end

func (w *wireReader) Read(p []byte) (n int, _ error) {
	// After the end, net/http watches the connection itself, and a deadline would end the request.
	if w.err != nil {
		return 0, w.err
	}
	if !w.deadline.IsZero() {
		setReadDeadline(w.w, w.deadline)
	} else if w.timeout > 0 {
		setReadDeadline(w.w, time.Now().Add(w.timeout))
	}
	switch n, w.err = w.body.Read(p); {
	case w.err == nil, w.ended():
	case errors.Is(w.err, os.ErrDeadlineExceeded):
		w.err = ingest.TooSlow.Errorf("The body stalled for the %s of limits.read_timeout", w.timeout)
	default:
		w.err = ingest.CutOff.Errorf("The body is cut off: %v", w.err)
	}
	return n, w.err
}

// Interrupt ends the read that is under way.
func (w *wireReader) Interrupt() { setReadDeadline(w.w, time.Now()) }

func setWriteDeadline(w http.ResponseWriter, timeout time.Duration) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(timeout)) // the write that follows fails too
}

func setReadDeadline(w http.ResponseWriter, deadline time.Time) {
	_ = http.NewResponseController(w).SetReadDeadline(deadline) // the read that follows fails too
}
