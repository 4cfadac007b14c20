package body

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"
)

const (
	// maxPooled is the most claimed memory that an idle decoder may keep. It fits a window of 8 MiB.
	maxPooled = 9 << 20
	// codecBytes is what any decoder holds whatever the body claims, and brotliBytes the most that
	// brotli's tables of codes can take.
	codecBytes  = 96 << 10
	brotliBytes = 3 << 20
)

// worthKeeping reports whether a body should take on, and be charged for, an earlier body's buffers.
func worthKeeping(kept, need int64) bool { return kept <= 2*need+64<<10 }

// codec is one Content-Encoding.
type codec struct {
	// open points s.decoder, which is nil or left from an earlier body, at s.in.
	open func(s *stream) error
	// reopens marks a decoder that stops at the end of each of several concatenated streams.
	reopens bool
	idle    sync.Pool
}

var (
	gzipCodec   = &codec{open: openGzip}
	zlibCodec   = &codec{open: openZlib, reopens: true}
	zstdCodec   = &codec{open: openZstd}
	lz4Codec    = &codec{open: openLZ4}
	brotliCodec = &codec{open: openBrotli}
	xzCodec     = &codec{open: openXZ}
)

// codecs holds ClickHouse's names. Like ClickHouse, it lacks "identity".
var codecs = map[string]*codec{
	"": nil, "none": nil, "auto": nil,
	"gzip": gzipCodec, "gz": gzipCodec, "deflate": zlibCodec, "zstd": zstdCodec, "zst": zstdCodec,
	"lz4": lz4Codec, "br": brotliCodec, "brotli": brotliCodec, "xz": xzCodec, "lzma": xzCodec,
}

// stream undoes a Content-Encoding.
type stream struct {
	codec   *codec
	src     *meter
	in      *bufio.Reader
	frames  frames
	decoder io.Reader
	// charged means that codecBytes have been reserved.
	charged bool
	opened  bool
	ended   bool
	// kept is the memory that decoder had claimed when it was last released.
	kept int64
}

func newStream(c *codec, src *meter, reserve func(int64) error) *stream {
	s, ok := c.idle.Get().(*stream)
	if !ok {
		s = &stream{codec: c, in: bufio.NewReaderSize(nil, 16<<10)}
	}
	s.src, s.charged, s.opened, s.ended = src, false, false, false
	s.in.Reset(src)
	s.frames = frames{in: s.in, budget: budget{reserve: reserve}}
	return s
}

// release keeps only a decoder that ended well: a failed one may hold anything.
func (s *stream) release() {
	if !s.ended || s.frames.peak > maxPooled {
		return
	}
	if s.codec == xzCodec {
		s.decoder = nil
	}
	s.src, s.frames, s.kept = nil, frames{}, max(s.kept, s.frames.peak)
	s.in.Reset(nil)
	s.codec.idle.Put(s)
}

func (s *stream) Read(p []byte) (int, error) {
	for {
		if !s.opened {
			// ClickHouse takes an empty body under any encoding.
			if _, err := s.in.Peek(1); err != nil {
				return 0, s.explain(err)
			}
			if err := s.open(); err != nil {
				return 0, s.explain(noEOF(err))
			}
			s.opened = true
		}
		n, err := s.decoder.Read(p)
		if err == io.EOF && s.codec.reopens {
			s.opened, err = false, nil
		}
		if err != nil {
			return n, s.explain(err)
		}
		if n > 0 {
			return n, nil
		}
	}
}

func (s *stream) open() error {
	if reserve := s.frames.reserve; reserve != nil && !s.charged {
		if s.charged, s.frames.err = true, reserve(codecBytes); s.frames.err != nil {
			return s.frames.err
		}
	}
	return s.codec.open(s)
}

// reuse keeps an earlier body's decoder, unless its window is far larger than this body's.
func (s *stream) reuse() error {
	if !worthKeeping(s.kept, s.frames.peak) {
		s.decoder, s.kept = nil, 0
	}
	s.frames.err = s.frames.hold(s.kept)
	return s.frames.err
}

// explain finds the first cause of a decoder's error, since decoders hide or reword their source's.
func (s *stream) explain(err error) error {
	switch {
	case s.src.fault() != nil:
		return s.src.fault()
	case s.frames.err != nil && !isEnd(s.frames.err):
		return s.frames.err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return ErrCutOff
	case !isEnd(err):
		return fmt.Errorf("%w: %v", ErrCorrupt, err)
	}
	if _, err := s.in.Peek(1); err == nil || s.frames.step != nil && s.frames.err == nil {
		return fmt.Errorf("%w: bytes follow the end of the stream", ErrCorrupt)
	} else if err != io.EOF {
		return err
	}
	s.ended = true
	return io.EOF
}

func noEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func openGzip(s *stream) error {
	d, ok := s.decoder.(*gzip.Reader)
	if !ok {
		d = new(gzip.Reader)
		s.decoder = d
	}
	return d.Reset(s.in)
}

func openZlib(s *stream) (err error) {
	if d, ok := s.decoder.(zlib.Resetter); ok {
		return d.Reset(s.in, nil)
	}
	s.decoder, err = zlib.NewReader(s.in)
	return err
}

func openZstd(s *stream) (err error) {
	s.frames.step = (*frames).zstdFrame
	if s.frames.left, s.frames.err = s.frames.zstdFrame(); s.frames.err != nil {
		return s.frames.err
	} else if err := s.reuse(); err != nil {
		return err
	}
	if d, ok := s.decoder.(*zstd.Decoder); ok {
		return d.Reset(&s.frames)
	}
	// With a concurrency of 1 the decoder starts no goroutine, so it needs no Close.
	s.decoder, err = zstd.NewReader(&s.frames, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(MaxWindow))
	return err
}

func openLZ4(s *stream) error {
	s.frames.step = (*frames).lz4Frame
	if d, ok := s.decoder.(*lz4.Reader); ok {
		d.Reset(&s.frames)
	} else {
		s.decoder = lz4.NewReader(&s.frames)
	}
	return nil
}

func openBrotli(s *stream) error {
	// The low four bits of the first byte give a window of 2^18 to 2^24 bytes, or a smaller one.
	window := int64(1 << 16)
	if first, _ := s.in.Peek(1); first[0]&1 == 1 {
		window = 1 << (17 + first[0]>>1&7)
	}
	if s.frames.err = s.frames.hold(window + brotliBytes); s.frames.err != nil {
		return s.frames.err
	} else if err := s.reuse(); err != nil {
		return err
	}
	if d, ok := s.decoder.(*brotli.Reader); ok {
		return d.Reset(s.in)
	}
	s.decoder = brotli.NewReader(s.in)
	return nil
}

func openXZ(s *stream) (err error) {
	s.frames.step = (*frames).xzStream
	s.decoder, err = xz.ReaderConfig{DictCap: lzma.MinDictCap}.NewReader(&s.frames)
	return err
}
