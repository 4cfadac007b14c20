package httpapi

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	// memoryStep is the unit in which a request reserves memory. Most take one.
	memoryStep = 32 << 10
	// memoryPatience is how long a request waits for memory. Many clients do not retry a refusal.
	memoryPatience = 2 * time.Second
	// discarded is the size up to which net/http reads a refused body by itself.
	discarded = 256 << 10
	// linger is how long a caller whose body we will not read gets to notice the reply.
	linger = time.Second
)

// call is one request that has a body: its readers, its batch and its share of the memory.
// Reading from it gives the decoded text, and writing to it fills the batch.
type call struct {
	*Server
	st    *state
	w     http.ResponseWriter
	r     *http.Request
	start time.Time

	// query is used on ClickHouse's interface only.
	query query

	wire    wire
	decoded body.Reader
	text    joined
	spool   body.Spool
	batch   *segment.Batch

	// reserved is taken from Server.memory. It covers the spool and the batch, what the decoders
	// asked for, and unwritten: what has been read and not yet turned into rows.
	reserved, decoders, unwritten int64

	// The rest outlives the request, since making it anew would allocate.
	scratch        []byte
	reserveDecoder func(int64) error
	scratchFile    func() (*os.File, error)
}

var calls = sync.Pool{New: func() any {
	c := &call{scratch: make([]byte, 0, 4<<10)}
	c.reserveDecoder = func(bytes int64) error {
		c.decoders += bytes
		return c.reserve()
	}
	c.scratchFile = func() (*os.File, error) { return c.store.Spool() }
	return c
}}

// begin returns a call that the caller must end.
func (s *Server) begin(w http.ResponseWriter, r *http.Request) *call {
	c, _ := calls.Get().(*call)
	c.Server, c.st, c.w, c.r, c.start = s, s.state.Load(), w, r, time.Now()
	c.wire = wire{w: w, body: r.Body, patience: c.st.Limits.ReadTimeout.Std()}
	if r.ContentLength == 0 {
		c.wire.err = io.EOF
	}
	return c
}

func (c *call) end() {
	c.closeBody()
	c.dropBatch()
	c.release(0)
	*c = call{scratch: c.scratch[:0], reserveDecoder: c.reserveDecoder, scratchFile: c.scratchFile}
	if cap(c.scratch) <= 64<<10 {
		calls.Put(c)
	}
}

// header is Header.Get for a name that is already canonical.
func (c *call) header(name string) string {
	if values := c.r.Header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// open prepares to read prefix and then the decoded body, within the limits.
func (c *call) open(prefix string, options body.Options) error {
	limits := &c.st.Limits
	if c.r.ContentLength > int64(limits.MaxBody) {
		return tooLarge.because("The body has %d bytes, and limits.max_body is %s", c.r.ContentLength, limits.MaxBody)
	}
	options.Encoding, options.Reserve = c.header("Content-Encoding"), c.reserveDecoder
	options.MaxSent, options.MaxExpanded = int64(limits.MaxBody), int64(limits.MaxExpandedBody)
	if err := c.decoded.Reset(&c.wire, options); err != nil {
		return err
	}
	c.text = joined{prefix, &c.decoded}
	c.spool.Reset(&c.text, c.scratchFile)
	return c.reserve()
}

func (c *call) closeBody() {
	_ = c.spool.Close() // the file was only scratch
	_ = c.decoded.Close()
	c.decoders = 0
}

// rewind goes back to an offset in the text, and starts an empty batch.
func (c *call) rewind(offset int) {
	c.spool.Rewind(int64(offset))
	c.dropBatch()
	c.batch, c.unwritten = segment.NewBatch(), 0
}

func (c *call) dropBatch() {
	if c.batch != nil {
		c.batch.Release()
		c.batch = nil
	}
}

func (c *call) Read(p []byte) (int, error) {
	n, err := c.spool.Read(p)
	c.unwritten += int64(n)
	if refused := c.reserve(); refused != nil {
		return 0, refused
	}
	return n, err
}

func (c *call) Write(p []byte) (int, error) {
	n, err := c.batch.Write(p)
	if c.unwritten = 0; err == nil {
		err = c.reserve()
	}
	return n, err
}

// reserve makes the call's share of the memory cover what it holds.
func (c *call) reserve() error {
	need := c.decoders + min(c.unwritten, int64(c.st.Limits.MaxRow)) + int64(c.spool.Held())
	if c.batch != nil {
		need += int64(c.batch.Held())
	}
	if need < c.reserved {
		return nil
	}
	if need > c.capacity {
		return tooLarge.because("The request needs more memory than the %d bytes of limits.max_in_flight", c.capacity)
	}
	more := min((need/memoryStep+1)*memoryStep, c.capacity) - c.reserved
	if !c.memory.TryAcquire(more) {
		ctx, cancel := context.WithTimeout(c.r.Context(), memoryPatience)
		defer cancel()
		if c.memory.Acquire(ctx, more) != nil {
			return busy.because("Other requests hold all the memory that limits.max_in_flight allows")
		}
	}
	c.reserved += more
	return nil
}

// release gives back all of the call's share of the memory but keep.
func (c *call) release(keep int64) {
	if c.reserved > keep {
		c.memory.Release(c.reserved - keep)
		c.reserved = keep
	}
}

// refuse counts err and sends it with write, so that a caller who is still sending gets to read it.
func (c *call) refuse(err error, write func(http.ResponseWriter, *refusal)) {
	r := refusalOf(err)
	if r.reason != "" {
		rows, size := 0, max(c.r.ContentLength, c.decoded.Sent())
		if c.batch != nil {
			rows = c.batch.Rows
		}
		c.metrics.Refused(r.reason, rows, size)
		// Not the text, which may quote the caller's data.
		c.log.Debug().Int("status", r.status).Int("code", r.code).Str("reason", string(r.reason)).Msg("request refused")
	}
	c.closeBody()
	c.dropBatch()
	c.release(0)

	switch {
	case c.wire.ended(), c.wire.w == nil:
		write(c.w, r)
	case c.wire.err == nil && 0 < c.r.ContentLength && c.r.ContentLength < discarded:
		setReadDeadline(c.w, time.Now().Add(c.wire.patience))
		write(c.w, r)
	default:
		// Many clients read only after they have sent everything. Closing on them would turn a
		// clear refusal into a broken pipe, which they retry.
		c.w.Header().Set("Connection", "close")
		write(c.w, r)
		_ = http.NewResponseController(c.w).Flush() // fails only if the caller has left
		if r.fault != tooLarge {
			_, _ = io.CopyN(io.Discard, &c.wire, int64(c.st.Limits.MaxBody))
		}
		if !c.wire.ended() {
			setReadDeadline(c.w, time.Now().Add(linger))
			_, _ = io.Copy(io.Discard, c.wire.body)
		}
	}
}

// wire is a request's body as sent, which may fall silent only for so long.
type wire struct {
	// w is nil for a body that has arrived already.
	w        http.ResponseWriter
	body     io.Reader
	patience time.Duration
	err      error
}

func (w *wire) ended() bool { return w.err == io.EOF } //nolint:errorlint // only a bare EOF is the end

func (w *wire) Read(p []byte) (n int, _ error) {
	// After the end, net/http watches the connection itself, and a deadline would end the request.
	if w.err != nil {
		return 0, w.err
	}
	if w.w != nil {
		setReadDeadline(w.w, time.Now().Add(w.patience))
	}
	switch n, w.err = w.body.Read(p); {
	case w.err == nil, w.ended():
	case errors.Is(w.err, os.ErrDeadlineExceeded):
		w.err = tooSlow.because("The body stalled for the %s of limits.read_timeout", w.patience)
	default:
		w.err = cutOff.because("The body is cut off: %v", w.err)
	}
	return n, w.err
}

func setReadDeadline(w http.ResponseWriter, deadline time.Time) {
	_ = http.NewResponseController(w).SetReadDeadline(deadline) // the read that follows fails too
}

// joined is a text that starts in the URL and goes on in the body.
type joined struct {
	prefix string
	rest   io.Reader
}

func (j *joined) Read(p []byte) (int, error) {
	if j.prefix == "" {
		return j.rest.Read(p)
	}
	n := copy(p, j.prefix)
	j.prefix = j.prefix[n:]
	return n, nil
}

// appendField adds text to the input of a digest, so that it cannot run into its neighbour.
func appendField(dst []byte, text string) []byte {
	return append(append(strconv.AppendInt(dst, int64(len(text)), 10), ':'), text...)
}
