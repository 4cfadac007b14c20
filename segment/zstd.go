package segment

import (
	"cmp"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
)

// frameEncoder compresses for one goroutine at a time.
type frameEncoder struct {
	sync.Mutex
	zstd *zstd.Encoder
	out  []byte
}

// There is one encoder for each processor, which bounds their memory as a sync.Pool would not. A
// shared zstd.Encoder does the same with a channel, which could not be used from more than one
// testing/synctest bubble.
var (
	frameEncoders = make([]frameEncoder, runtime.GOMAXPROCS(0))
	nextEncoder   atomic.Uint32
)

func lockEncoder() *frameEncoder {
	for i := range frameEncoders {
		if frameEncoders[i].TryLock() {
			return &frameEncoders[i]
		}
	}
	e := &frameEncoders[nextEncoder.Add(1)%uint32(len(frameEncoders))]
	e.Lock()
	return e
}

func (e *frameEncoder) Write(p []byte) (int, error) {
	e.out = append(e.out, p...)
	return len(p), nil
}

// compress appends data to dst as one frame.
func compress(dst, data []byte) []byte {
	if len(data) == 0 {
		return dst
	}
	e := lockEncoder()
	defer e.Unlock()
	if e.zstd == nil {
		// The default window would make each encoder hold ten times the memory for the same ratio.
		// The record has its own checksum, so the frame needs none.
		e.zstd, _ = zstd.NewWriter(nil, // fails only for a bad option
			zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithWindowSize(blockBytes),
			zstd.WithLowerEncoderMem(true),
			zstd.WithEncoderCRC(false),
			zstd.WithNoEntropyCompression(true),
			zstd.WithEncoderConcurrency(1))
	}
	e.out = dst
	e.zstd.Reset(e)
	_, err := e.zstd.Write(data)
	if err = cmp.Or(err, e.zstd.Close()); err != nil {
		panic("segment: bug: " + err.Error())
	}
	dst, e.out = e.out, nil
	return dst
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
