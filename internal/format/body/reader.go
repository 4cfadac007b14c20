// Package body decodes request bodies and keeps copies of them.
//
// A Reader ends with io.EOF only if every layer of the body was whole and passed its checks. A
// body cut exactly between two of its streams or blocks is whole as far as the bytes can tell;
// that cut is for HTTP's own framing to report. A Reader or Text belongs to one goroutine at a
// time, and must not be read after Close, which hands its buffers to other requests.
package body

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
)

// MaxWindow is the largest zstd window, xz dictionary or ClickHouse block that a body may claim.
// It admits every level of the zstd and xz tools.
const MaxWindow = 128 << 20

// The faults of a body, for errors.Is. Any other error is the source's or Options.Reserve's.
var (
	ErrTooLarge    = errors.New("body is too large")
	ErrUnsupported = errors.New("unsupported encoding")
	ErrCorrupt     = errors.New("body is corrupt")
	ErrCutOff      = errors.New("body is cut off")
)

// Options say how a body was sent and how large it may be.
type Options struct {
	// Encoding is the Content-Encoding header.
	Encoding string
	// Blocks is decompress=1: inside any Encoding lie ClickHouse's compressed blocks.
	Blocks bool
	// SkipChecksums is http_native_compression_disable_checksumming_on_decompress=1.
	SkipChecksums bool
	// MaxSent and MaxExpanded limit the bytes before and after decoding; 0 is no limit.
	MaxSent, MaxExpanded int64
	// Reserve, if set, is asked before a decoder takes that many more bytes of memory on the
	// body's word. They are held until Close. Its error ends the read.
	Reserve func(bytes int64) error
}

// Reader yields a body's decoded bytes.
type Reader struct {
	sent     meter
	decoded  meter
	expanded meter
	out      *meter
	stream   *stream
	blocks   *blocks
}

// NewReader reads nothing yet, and fails only with ErrUnsupported.
func NewReader(src io.Reader, options Options) (*Reader, error) {
	r := new(Reader)
	if err := r.Reset(src, options); err != nil {
		return nil, err
	}
	return r, nil
}

// Reset is NewReader for a zero or closed Reader, which must not be copied afterwards.
func (r *Reader) Reset(src io.Reader, options Options) error {
	codec, known := codecs[strings.ToLower(options.Encoding)]
	if !known {
		return fmt.Errorf("%w %.40q: use gzip, deflate, zstd, lz4, br or xz", ErrUnsupported, options.Encoding)
	}
	*r = Reader{sent: newMeter(src, options.MaxSent, "as sent")}
	r.out = &r.sent
	if codec != nil {
		r.stream = newStream(codec, r.out, options.Reserve)
		r.decoded = newMeter(r.stream, options.MaxExpanded, "when expanded")
		r.out = &r.decoded
	}
	if options.Blocks {
		r.blocks = newBlocks(r.out, options)
		r.expanded = newMeter(r.blocks, options.MaxExpanded, "when expanded")
		r.out = &r.expanded
	}
	if r.out == &r.sent && options.MaxExpanded > 0 {
		r.sent.limit = min(r.sent.limit, options.MaxExpanded)
	}
	return nil
}

// Read repeats its first error for ever.
func (r *Reader) Read(p []byte) (int, error) { return r.out.Read(p) }

// decodes reports whether the body is compressed.
func (r *Reader) decodes() bool { return r.stream != nil || r.blocks != nil }

// Sent is the number of bytes taken from the source so far.
func (r *Reader) Sent() int64 { return r.sent.count }

// Expanded is the number of bytes that Read has returned.
func (r *Reader) Expanded() int64 { return r.out.count }

// Close frees the decoders. It leaves the source open, and never fails, even on a zero Reader.
func (r *Reader) Close() error {
	if r.stream != nil {
		r.stream.release()
	}
	if r.blocks != nil {
		r.blocks.release()
	}
	if r.out != nil {
		r.out.err = io.ErrClosedPipe
	}
	r.stream, r.blocks = nil, nil
	return nil
}

// meter counts and limits one layer's bytes, and remembers its error.
type meter struct {
	src          io.Reader
	count, limit int64
	layer        string
	err          error
}

func newMeter(src io.Reader, limit int64, layer string) meter {
	if limit <= 0 {
		limit = math.MaxInt64
	}
	return meter{src: src, limit: limit, layer: layer}
}

func (m *meter) Read(p []byte) (int, error) {
	if m.err != nil || len(p) == 0 {
		return 0, m.err
	}
	n, err := m.src.Read(p)
	switch room := m.limit - m.count; {
	case int64(n) > room:
		n, err = int(room), fmt.Errorf("%w: more than %d bytes %s", ErrTooLarge, m.limit, m.layer)
	case !isEnd(err):
		err = cutOff(err)
	}
	m.count += int64(n)
	m.err = err
	return n, err
}

// fault returns the layer's error, unless that is its regular end.
func (m *meter) fault() error {
	if isEnd(m.err) {
		return nil
	}
	return m.err
}

func isEnd(err error) bool {
	return err == io.EOF //nolint:errorlint // a wrapped EOF is a body that was cut off
}

// budget tracks the most memory that one decoder has asked for.
type budget struct {
	reserve func(int64) error
	peak    int64
}

// claim asks for a size that the body states, and for what the decoder holds beside it.
func (b *budget) claim(what string, size uint64, beside int64) error {
	if size > MaxWindow {
		return fmt.Errorf("%w: %s of %d bytes, and the limit is %d", ErrTooLarge, what, size, MaxWindow)
	}
	return b.hold(int64(size) + beside)
}

func (b *budget) hold(size int64) error {
	more := size - b.peak
	if more <= 0 {
		return nil
	}
	if b.peak = size; b.reserve == nil {
		return nil
	}
	return b.reserve(more)
}
