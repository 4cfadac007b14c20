package ingest

import (
	"context"
	"crypto/sha256"
	"io"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Source is a request's data as it is sent.
type Source struct {
	Reader io.Reader
	// Size is the number of bytes that Reader will give, or 0 if that is not known.
	Size int64
	// Prefix is plain text that comes before the decoded data.
	Prefix string
	// Encoding, Blocks and SkipChecksums say how the data is compressed. See body.Options.
	Encoding              string
	Blocks, SkipChecksums bool
	// Arrived is when the request began; the zero time means now. It fills a DEFAULT now().
	Arrived time.Time
}

// Body is a request's decoded text, and the memory that the request holds. It keeps what has been
// read, so a front end can read the statement from it before it calls Write.
type Body struct {
	core    *Core
	arrived time.Time
	// plainSize is the length of the text if that is known before it is read, or else 0.
	plainSize int64
	maxRow    int64

	decoded body.Reader
	text    prefixed
	spool   body.Spool
	// batch is what has been made of the text.
	batch *segment.Batch

	// memory covers the spool, the batch and the three counts below.
	memory share
	// decoderBytes are the decompressors' windows, unparsedBytes what has been read since the
	// batch last grew, and sorterBytes what a careful insert holds beside the batch.
	decoderBytes, unparsedBytes, sorterBytes int64

	reusable
}

// reusable is the part of a Body that outlives a request, because making it would allocate.
type reusable struct {
	reserveDecoder func(int64) error
	scratchFile    func() (body.File, error)
	copyBuffer     []byte
}

func newBody(c *Core) *Body {
	b := &Body{core: c}
	b.reserveDecoder = func(bytes int64) error {
		b.decoderBytes += bytes
		return b.reserve()
	}
	b.scratchFile = func() (body.File, error) { return c.store.Scratch() }
	b.copyBuffer = make([]byte, 4<<10)
	return b
}

// OpenBody prepares to read src within the limits. The caller must close the body.
func (c *Core) OpenBody(ctx context.Context, src Source) (*Body, error) {
	limits := &c.state.Load().Limits
	if src.Size > int64(limits.MaxBody) {
		return nil, TooLarge.Errorf("The body has %d bytes, and limits.max_body is %s", src.Size, limits.MaxBody)
	}
	b, _ := c.idleBodies.Get().(*Body)
	b.arrived, b.maxRow, b.memory = src.Arrived, int64(limits.MaxRow), share{budget: c.memory, ctx: ctx}
	if b.arrived.IsZero() {
		b.arrived = time.Now()
	}
	if src.Encoding == "" && !src.Blocks && src.Size > 0 {
		b.plainSize = int64(len(src.Prefix)) + src.Size
	}
	err := b.decoded.Reset(src.Reader, body.Options{
		Encoding: src.Encoding, Blocks: src.Blocks, SkipChecksums: src.SkipChecksums,
		MaxSent: int64(limits.MaxBody), MaxExpanded: int64(limits.MaxExpandedBody), Reserve: b.reserveDecoder,
	})
	if err == nil {
		b.text = prefixed{src.Prefix, &b.decoded}
		b.spool.Reset(&b.text, b.scratchFile)
		err = b.reserve()
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// Read reads the text.
func (b *Body) Read(p []byte) (int, error) {
	n, err := b.spool.Read(p)
	b.unparsedBytes += int64(n)
	if refused := b.reserve(); refused != nil {
		return 0, refused
	}
	return n, err
}

// PassOn returns the text from an offset that has been read, for a request that is not queued.
// The body keeps nothing more, and can only be closed afterwards.
func (b *Body) PassOn(offset int) io.Reader {
	b.dropBatch()
	b.spool.Rewind(int64(offset))
	b.spool.Forget()
	return &b.spool
}

// Progress returns the rows parsed and the bytes taken from the source so far.
func (b *Body) Progress() (rows int, sent int64) {
	if b.batch != nil {
		rows = b.batch.Rows
	}
	return rows, b.decoded.Sent()
}

// Close frees the body's memory. The body must not be used again, not even to close it.
func (b *Body) Close() {
	b.closeText()
	b.dropBatch()
	b.memory.shrink(0)
	*b = Body{core: b.core, reusable: b.reusable}
	b.core.idleBodies.Put(b)
}

// closeText frees all that was needed for reading.
func (b *Body) closeText() {
	_ = b.spool.Close() // the file was only scratch
	_ = b.decoded.Close()
	b.decoderBytes = 0
}

// restart goes back to an offset in the text, and starts an empty batch.
func (b *Body) restart(offset int) {
	b.spool.Rewind(int64(offset))
	b.dropBatch()
	b.batch, b.unparsedBytes = segment.NewBatch(), 0
}

func (b *Body) dropBatch() {
	if b.batch != nil {
		b.batch.Release()
		b.batch = nil
	}
}

// again reads the text once more, from an offset on.
func (b *Body) again(offset int) io.Reader {
	b.spool.Rewind(int64(offset))
	return &b.spool
}

// hash returns the SHA-256 of the text from an offset on.
func (b *Body) hash(offset int) ([]byte, error) {
	hash := sha256.New()
	_, err := io.CopyBuffer(hash, b.again(offset), b.copyBuffer)
	return hash.Sum(nil), err
}

// reserve makes the body's share of the memory cover what it holds.
func (b *Body) reserve() error {
	need := b.decoderBytes + min(b.unparsedBytes, b.maxRow) + b.sorterBytes + int64(b.spool.Held())
	if b.batch != nil {
		need += int64(b.batch.Held())
	}
	return b.memory.cover(need)
}

// batchWriter fills a body's batch, within the body's share of the memory.
type batchWriter struct{ body *Body }

func (w batchWriter) Write(p []byte) (int, error) {
	n, err := w.body.batch.Write(p)
	if w.body.unparsedBytes = 0; err == nil {
		err = w.body.reserve()
	}
	return n, err
}

// prefixed is io.MultiReader for a string and a reader, without the allocations.
type prefixed struct {
	prefix string
	rest   io.Reader
}

func (r *prefixed) Read(p []byte) (int, error) {
	if r.prefix == "" {
		return r.rest.Read(p)
	}
	n := copy(p, r.prefix)
	r.prefix = r.prefix[n:]
	return n, nil
}
