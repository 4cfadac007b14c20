package ingest

import (
	"context"
	"crypto/sha256"
	"io"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Source is a request's data as it is sent.
type Source struct {
	Reader io.Reader
	// Interrupter ends a read of Reader, when the sender is slow and others need what it holds. It
	// may be nil if Reader waits for nobody.
	Interrupter budget.Interrupter
	// Size is the number of bytes that Reader will give, or 0 if that is not known.
	Size int64
	// Prefix is plain text that comes before the decoded data.
	Prefix string
	// Encoding, Blocks and SkipChecksums say how the data is compressed. See body.Options.
	Encoding              string
	Blocks, SkipChecksums bool
	// Expanded means that the front end has decompressed the data, so that limits.max_body does not apply.
	Expanded bool
	// Arrived is when the request began; the zero time means now. It fills a DEFAULT now().
	Arrived time.Time
}

// Body is a request's text, and the memory and scratch space that the request holds.
//
// A body is received whole, as it was sent, before any of it is decompressed or parsed as rows. So
// the memory for that work is never held for a slow sender, and work that runs out of it can give
// it all back, wait for its turn, and start again.
type Body struct {
	core *Core
	// ctx is the request's. It is kept here because room is reserved inside Read and Write.
	ctx     context.Context
	limits  *config.Limits
	arrived time.Time
	// size is Source.Size.
	size int64
	// batch is what has been made of the text.
	batch *segment.Batch

	// statement, pages and scratch cover what Peek's caller keeps, and the body as it was sent.
	statement, pages, scratch budget.Share
	work                      workMemory

	*reusable
}

// reusable is the part of a Body that outlives a request, because making it would allocate.
type reusable struct {
	sender         budget.Sender
	text           body.Text
	reserveDecoder func(int64) error
	reserveParser  func(int) error
	copyBuffer     []byte
}

func newBody(c *Core) *Body {
	b := &Body{core: c, reusable: &reusable{copyBuffer: make([]byte, 4<<10)}}
	b.reserveDecoder = func(bytes int64) error {
		b.work.decoder += bytes
		return b.reserve()
	}
	b.reserveParser = func(bytes int) error {
		b.work.parser += int64(bytes)
		return b.reserve()
	}
	return b
}

// OpenBody prepares to read src within the limits. It reads and reserves nothing yet. The caller
// must close the body.
func (c *Core) OpenBody(ctx context.Context, src Source) (*Body, error) {
	b, _ := c.idleBodies.Get().(*Body)
	b.ctx, b.limits = ctx, &c.state.Load().Limits
	b.statement, b.scratch = c.memory.Statements.Share(&b.sender), c.scratch.Share(&b.sender)
	b.pages, b.work.share = c.memory.Bodies.Share(nil), c.memory.Work.Share(nil)
	if err := b.open(src); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// Replace goes on with another source: one that Peek has found inside the first, and whose memory
// is therefore counted already.
func (b *Body) Replace(src Source) error {
	b.closeText()
	b.dropWork()
	return b.open(src)
}

func (b *Body) open(src Source) error {
	maxSent := int64(b.limits.MaxBody)
	if src.Expanded {
		maxSent = 0
	} else if src.Size > maxSent {
		return TooLarge.Errorf("The body has %d bytes, and limits.max_body is %s", src.Size, b.limits.MaxBody)
	}
	if b.arrived, b.size = src.Arrived, src.Size; b.arrived.IsZero() {
		b.arrived = time.Now()
	}
	b.sender.Reset(src.Reader, src.Interrupter)
	return b.text.Reset(src.Prefix, &b.sender, body.Options{
		Encoding: src.Encoding, Blocks: src.Blocks, SkipChecksums: src.SkipChecksums,
		MaxSent: maxSent, MaxExpanded: int64(b.limits.MaxExpandedBody), Reserve: b.reserveDecoder,
	}, storage{b})
}

// Receive takes all of the body from its source, for a front end that has more to read after it.
func (b *Body) Receive() error { return b.text.Receive() }

// Progress returns the rows parsed and the bytes taken from the source so far.
func (b *Body) Progress() (rows int, sent int64) {
	if b.batch != nil {
		rows = b.batch.Rows
	}
	return rows, b.text.Sent()
}

// Close frees all that the body holds. The body must not be used again, not even to close it.
func (b *Body) Close() {
	b.closeText()
	b.dropWork()
	b.statement.Shrink(0)
	b.sender.Reset(nil, nil)
	*b = Body{core: b.core, reusable: b.reusable}
	b.core.idleBodies.Put(b)
}

// closeText frees all that was needed for reading.
func (b *Body) closeText() {
	_ = b.text.Close() // the file was only scratch
	b.work.decoder = 0
	b.pages.Shrink(0)
	b.scratch.Shrink(0)
}

func (b *Body) rewind(offset int) {
	if !b.text.KeepsDecoder() {
		b.work.decoder = 0
	}
	b.text.Rewind(int64(offset))
}

// restart goes back to an offset in the text, and starts an empty batch.
func (b *Body) restart(offset int) error {
	b.rewind(offset)
	b.dropBatch()
	b.batch, b.work.parser = segment.NewBatch(), 0
	return b.reserve()
}

func (b *Body) dropBatch() {
	if b.batch != nil {
		b.batch.Release()
		b.batch = nil
	}
}

// again reads the text once more, from an offset on.
func (b *Body) again(offset int) io.Reader {
	b.rewind(offset)
	return &b.text
}

// hash returns the SHA-256 of the text from an offset on.
func (b *Body) hash(offset int) ([]byte, error) {
	hash := sha256.New()
	_, err := io.CopyBuffer(hash, b.again(offset), b.copyBuffer)
	return hash.Sum(nil), err
}

// checkRowBytes limits what a body becomes: a short value can fill a wide column.
func (b *Body) checkRowBytes(size int) error {
	if int64(size) > int64(b.limits.MaxExpandedBody) {
		return TooLarge.Errorf("The rows take more than the %s of limits.max_expanded_body in the table's types; send fewer at a time", b.limits.MaxExpandedBody)
	}
	return nil
}

// batchWriter fills a body's batch, within the limits.
type batchWriter struct{ body *Body }

func (w batchWriter) Write(p []byte) (int, error) {
	b := w.body
	if err := b.checkRowBytes(b.batch.Size + len(p)); err != nil {
		return 0, err
	}
	for rest := p; len(rest) > 0; {
		n, _ := b.batch.Write(rest[:min(len(rest), writeStep)]) // never fails
		if err := b.reserve(); err != nil {
			return 0, err
		}
		rest = rest[n:]
	}
	return len(p), nil
}
