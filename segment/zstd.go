package segment

import (
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// The default window would make each encoder hold ten times the memory for the same ratio. The
// record has its own checksum, so the frame needs none.
var encoder = sync.OnceValue(func() *zstd.Encoder {
	e, err := zstd.NewWriter(nil,
		zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithWindowSize(frameBytes),
		zstd.WithLowerEncoderMem(true),
		zstd.WithEncoderCRC(false),
		zstd.WithNoEntropyCompression(true),
		zstd.WithEncoderConcurrency(runtime.GOMAXPROCS(0)))
	if err != nil {
		panic("segment: bug: " + err.Error())
	}
	return e
})

// compress appends data to dst as one frame.
func compress(dst, data []byte) []byte {
	if len(data) == 0 {
		return dst
	}
	return encoder().EncodeAll(data, dst)
}

// newDecoder decodes in the caller's goroutine, so it needs no closing.
func newDecoder(frames io.Reader) (*zstd.Decoder, error) {
	return zstd.NewReader(frames, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true))
}

// Compressor writes data as zstd frames in bounded memory.
type Compressor struct {
	dst   io.Writer
	batch *Batch
}

// NewCompressor returns a Compressor, which the caller closes.
func NewCompressor(dst io.Writer) *Compressor {
	return &Compressor{dst: dst, batch: NewBatch()}
}

func (c *Compressor) Write(p []byte) (int, error) {
	n, _ := c.batch.Write(p)
	if len(c.batch.frames) == 0 {
		return n, nil
	}
	_, err := c.dst.Write(c.batch.frames)
	c.batch.frames = c.batch.frames[:0]
	return n, err
}

// Close writes the last frame.
func (c *Compressor) Close() error {
	defer c.batch.Release()
	_, err := c.dst.Write(compress(c.batch.frames, c.batch.tail))
	return err
}
