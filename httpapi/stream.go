package httpapi

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

const maxStreamName = 1024

// EndStreams makes every stream store and acknowledge the whole rows that it has read, and end
// with a 503. It refuses new ones. Without it, http.Server.Shutdown would wait for them for ever.
func (s *Server) EndStreams() { s.endStreams() }

// servePosition is GET /v1/stream/{table}.
func servePosition(req *request, params url.Values, insert *ingest.CarefulInsert) error {
	name, err := streamName(params)
	if err != nil {
		return err
	} else if name == "" {
		return ingest.BadArgument.Errorf("name the stream: ?stream=NAME")
	}
	writeJSON(req.w, http.StatusOK, report.Progress{Rows: insert.Position(name)})
	return nil
}

// serveStream is POST /v1/stream/{table}. It returns only the errors that come before the stream
// is open. Later ones are the reply's last line.
func (s *Server) serveStream(req *request, params url.Values, insert *ingest.CarefulInsert) error {
	w, r := req.w, req.r
	switch {
	case s.streamsEnd.Err() != nil:
		return ingest.ErrShuttingDown
	case header(r, "Idempotency-Key") != "":
		return ingest.BadArgument.Errorf("a stream takes no Idempotency-Key; ?stream=NAME&from=0 makes a repeat of it safe")
	case header(r, "X-Chproxy-Wait") != "":
		return ingest.BadArgument.Errorf("a stream cannot wait for delivery; use /v1/insert")
	}
	name, err := streamName(params)
	if err != nil {
		return err
	}
	stream, err := insert.OpenStream(r.Context(), ingest.StreamOptions{
		Source: &req.wire, Interrupter: &req.wire, Encoding: header(r, "Content-Encoding"), Name: name, Stop: s.streamsEnd.Done(),
	})
	if err != nil {
		return err
	}
	timeout := req.state.Limits.ReadTimeout.Std()
	defer func() {
		// Closing on a sender who is still writing would reset the connection and lose the last line.
		// Some senders read only after their last byte, so wait longer for a body of known length.
		linger := lingerTimeout
		if r.ContentLength > 0 && s.streamsEnd.Err() == nil {
			linger = timeout
		}
		setReadDeadline(w, time.Now().Add(linger))
		stream.Close()
		_, _ = io.Copy(io.Discard, &req.wire)
	}()
	startDuplex(req)

	acks := newAckWriter(w, timeout)
	last := report.Progress{DryRun: insert.DryRun()}
	from, err := parseResume(params)
	if err == nil {
		last, err = stream.Run(r.Context(), from, acks)
	}
	if last.Done = err == nil; !last.Done {
		refused := refusalOf(err)
		s.countRefusal(refused, 0, 0)
		// Bytes is left out, since the text that was read may go beyond the stored rows.
		last.Error, last.Status, last.Bytes, last.BadRows = refused.Text, refused.status, 0, refused.BadRows
	}
	acks.finish(last)
	return nil
}

// startDuplex lets the reply begin while the body is being read, and lets the sender be silent for
// any time. TCP's keep-alive finds one that has vanished.
func startDuplex(req *request) {
	_ = http.NewResponseController(req.w).EnableFullDuplex() // HTTP/2 has no other mode
	req.wire.timeout = 0
	setReadDeadline(req.w, time.Time{})
	// net/http would leave this out if our reply came before its first read, and curl would then send nothing.
	if strings.EqualFold(header(req.r, "Expect"), "100-continue") && req.r.ProtoAtLeast(1, 1) {
		req.w.WriteHeader(http.StatusContinue)
	}
}

// streamName returns "" for a stream that has no name.
func streamName(params url.Values) (string, error) {
	name := params.Get("stream")
	if name == "" && (params.Has("stream") || params.Has("from") || params.Has("acked")) || len(name) > maxStreamName {
		return "", ingest.BadArgument.Errorf("to be resumed, a stream needs a name of 1 to %d bytes: ?stream=NAME", maxStreamName)
	}
	return name, nil
}

func parseResume(params url.Values) (ingest.Resume, error) {
	from, err1 := strconv.ParseUint(cmp.Or(params.Get("from"), "0"), 10, 62)
	acked, err2 := strconv.ParseUint(cmp.Or(params.Get("acked"), "0"), 10, 62)
	if err1 != nil || err2 != nil {
		return ingest.Resume{}, ingest.BadArgument.Errorf("from and acked must be numbers of rows")
	}
	return ingest.Resume{From: int64(from), HasFrom: params.Has("from"), Acked: int64(acked)}, nil
}

// ackWriter is an ingest.Reporter. It writes on a goroutine of its own, because many clients read
// nothing while they send, and the stream must go on for them.
type ackWriter struct {
	w       http.ResponseWriter
	timeout time.Duration
	// lines is nil until the status is sent.
	lines chan report.Progress
	done  chan struct{}
}

func newAckWriter(w http.ResponseWriter, timeout time.Duration) *ackWriter {
	w.Header().Set("Connection", "close")
	return &ackWriter{w: w, timeout: timeout}
}

// Start sends the 200, once, and with it lines that no later one may replace.
func (a *ackWriter) Start(first ...report.Progress) {
	if a.lines != nil {
		return
	}
	h := a.w.Header()
	h.Set("Content-Type", "application/x-ndjson")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	h.Set("X-Accel-Buffering", "no")
	a.w.WriteHeader(http.StatusOK)
	a.lines, a.done = make(chan report.Progress, 1), make(chan struct{})
	go func() {
		defer close(a.done)
		// A failed write ends the request's context.
		control, encoder := http.NewResponseController(a.w), json.NewEncoder(a.w)
		for _, line := range first {
			_ = encoder.Encode(line)
		}
		_ = control.Flush()
		for line := range a.lines {
			_ = encoder.Encode(line)
			_ = control.Flush()
		}
	}()
}

// Post sends a line, or replaces the one that waits to be sent.
func (a *ackWriter) Post(line report.Progress) {
	a.Start()
	select {
	case unsent := <-a.lines:
		if line.Error == "" {
			line.BadRows = append(unsent.BadRows, line.BadRows...)
			line.BadRows = line.BadRows[:min(len(line.BadRows), ingest.MaxBadRows)]
		}
	default:
	}
	a.lines <- line
}

// finish writes the last line. An error that comes before the 200 gets its own status.
func (a *ackWriter) finish(last report.Progress) {
	control := http.NewResponseController(a.w)
	_ = control.SetWriteDeadline(time.Now().Add(a.timeout)) // the write fails too
	if a.lines == nil && last.Error != "" {
		if last.Status == http.StatusServiceUnavailable {
			a.w.Header().Set("Retry-After", "1")
		}
		writeJSON(a.w, last.Status, last)
		_ = control.Flush() // fails only if the caller has left
		return
	}
	a.Post(last)
	close(a.lines)
	<-a.done
}
