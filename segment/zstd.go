package segment

import (
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/chproxy-wal/chproxy-wal/internal/zframe"
)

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
	_, err := c.dst.Write(zframe.Append(c.batch.frames, c.batch.tail))
	return err
}
