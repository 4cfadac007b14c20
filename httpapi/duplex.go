package httpapi

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// feed reads an endless body on a goroutine of its own, with no limit on size or silence. TCP's
// keep-alive finds a sender that has vanished.
type feed struct {
	// call holds the decoder and its memory, apart from the stream's.
	call *call
	// pieces are valid until next is called.
	pieces        chan piece
	taken         chan struct{}
	stopped, done chan struct{}
}

type piece struct {
	text []byte
	err  error
}

func (c *call) startFeed() (*feed, error) {
	own := c.begin(c.w, c.r)
	own.wire.w = nil // no deadlines
	err := own.decoded.Reset(&own.wire, body.Options{Encoding: c.header("Content-Encoding"), Reserve: own.reserveDecoder})
	if err == nil {
		err = own.reserveDecoder(readSize)
	}
	if err != nil {
		own.end()
		return nil, err
	}
	_ = http.NewResponseController(c.w).EnableFullDuplex() // HTTP/2 has no other mode
	setReadDeadline(c.w, time.Time{})
	// net/http would leave this out if our reply came before its first read, and curl would then send nothing.
	if strings.EqualFold(c.header("Expect"), "100-continue") && c.r.ProtoAtLeast(1, 1) {
		c.w.WriteHeader(http.StatusContinue)
	}
	f := &feed{call: own, pieces: make(chan piece), taken: make(chan struct{}, 1), stopped: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(f.done)
		f.pump()
		<-f.stopped
		_, _ = io.Copy(io.Discard, &own.wire) // until the deadline that stop sets
	}()
	return f, nil
}

func (f *feed) pump() {
	buffer := make([]byte, readSize)
	for {
		n, err := f.call.decoded.Read(buffer)
		select {
		case f.pieces <- piece{buffer[:n], err}:
			<-f.taken
		case <-f.stopped:
			return
		}
		if err != nil {
			return
		}
	}
}

func (f *feed) next() { f.taken <- struct{}{} }

// stop discards the rest of the body for at most so long.
func (f *feed) stop(patience time.Duration) {
	setReadDeadline(f.call.w, time.Now().Add(patience))
	close(f.stopped)
	<-f.done
	f.call.end()
}

// ackWriter writes a stream's reply on a goroutine of its own. Many clients read nothing while
// they send. For them a newer line replaces the one that waits, and the stream goes on.
type ackWriter struct {
	w        http.ResponseWriter
	patience time.Duration
	// lines is nil until the status is sent.
	lines chan report.Progress
	done  chan struct{}
}

func newAckWriter(w http.ResponseWriter, patience time.Duration) *ackWriter {
	w.Header().Set("Connection", "close")
	return &ackWriter{w: w, patience: patience}
}

// start sends the 200, once, and with it lines that no later one may replace.
func (a *ackWriter) start(first ...report.Progress) {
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

// post never waits.
func (a *ackWriter) post(line report.Progress) {
	a.start()
	select {
	case unsent := <-a.lines:
		if line.Error == "" {
			line.BadRows = append(unsent.BadRows, line.BadRows...)
			line.BadRows = line.BadRows[:min(len(line.BadRows), maxBadRows)]
		}
	default:
	}
	a.lines <- line
}

// finish writes the last line. An error that comes before the 200 gets its own status.
func (a *ackWriter) finish(last report.Progress) {
	control := http.NewResponseController(a.w)
	_ = control.SetWriteDeadline(time.Now().Add(a.patience)) // the write fails too
	if a.lines == nil && last.Error != "" {
		if last.Status == http.StatusServiceUnavailable {
			a.w.Header().Set("Retry-After", "1")
		}
		writeJSON(a.w, last.Status, last)
		_ = control.Flush() // fails only if the caller has left
		return
	}
	a.post(last)
	close(a.lines)
	<-a.done
}
