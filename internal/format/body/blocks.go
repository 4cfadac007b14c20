package body

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/go-faster/city"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// A block, with numbers in little-endian order:
//
//	| CityHash128 of the rest (16) | method (1) | size of the rest (4) | expanded size (4) | data |
const (
	methodAt   = 16
	sizeAt     = 17
	expandedAt = 21
	dataAt     = 25

	methodNone = 0x02
	methodLZ4  = 0x82
	methodZSTD = 0x90
)

// maxRatio is how far each method can expand a byte. A block that claims more is corrupt.
var maxRatio = map[byte]int64{methodNone: 1, methodLZ4: 255, methodZSTD: 32 << 10}

var (
	idleBlocks = sync.Pool{New: func() any { return new(blocks) }}
	// The decoder may be shared, and never writes beyond the capacity that it is given.
	blockDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
	})
)

// blocks undoes ClickHouse's own compression. ch-go's reader is not used because it allocates what
// a header claims before the data has come, and takes some cut-off bodies for whole ones.
type blocks struct {
	src io.Reader
	budget
	verify           bool
	block, expansion []byte
	unread           []byte
}

func newBlocks(src io.Reader, options Options) *blocks {
	b, _ := idleBlocks.Get().(*blocks)
	b.src, b.budget, b.verify = src, budget{reserve: options.Reserve}, !options.SkipChecksums
	return b
}

func (b *blocks) release() {
	if cap(b.block)+cap(b.expansion) <= maxPooled {
		*b = blocks{block: b.block, expansion: b.expansion}
		idleBlocks.Put(b)
	}
}

func (b *blocks) Read(p []byte) (int, error) {
	for len(b.unread) == 0 {
		if err := b.next(); err != nil {
			return 0, err
		}
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}

func (b *blocks) next() error {
	b.block = slices.Grow(b.block[:0], dataAt)[:dataAt]
	if _, err := io.ReadFull(b.src, b.block); err != nil {
		return err
	}
	method := b.block[methodAt]
	size := methodAt + int64(binary.LittleEndian.Uint32(b.block[sizeAt:]))
	expanded := int64(binary.LittleEndian.Uint32(b.block[expandedAt:]))
	switch ratio := maxRatio[method]; {
	case ratio == 0:
		return fmt.Errorf("%w: block method 0x%02x; with decompress=1 send LZ4 or ZSTD blocks", ErrUnsupported, method)
	case size < dataAt || expanded > (size-dataAt)*ratio:
		return fmt.Errorf("%w: a block's sizes are impossible", ErrCorrupt)
	case max(size-dataAt, expanded) > MaxWindow:
		return b.claim("a block", uint64(max(size-dataAt, expanded)), 0)
	}
	if b.peak == 0 {
		if err := b.reuse(size + expanded); err != nil {
			return err
		}
	}
	if err := b.fill(size); err != nil {
		return err
	}
	sum := city.U128{Low: binary.LittleEndian.Uint64(b.block), High: binary.LittleEndian.Uint64(b.block[8:])}
	if b.verify && sum != city.CH128(b.block[methodAt:]) {
		return fmt.Errorf("%w: a block's checksum does not match", ErrCorrupt)
	}
	if err := b.hold(size + expanded); err != nil {
		return err
	}
	data, err := b.expand(method, b.block[dataAt:], int(expanded))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	if int64(len(data)) != expanded {
		return fmt.Errorf("%w: a block of %d bytes claims %d", ErrCorrupt, len(data), expanded)
	}
	b.unread = data
	return nil
}

// reuse keeps an earlier body's buffers, unless they are far larger than the first block needs.
func (b *blocks) reuse(need int64) error {
	kept := int64(cap(b.block) + cap(b.expansion))
	if !worthKeeping(kept, need) {
		b.block, b.expansion = slices.Clone(b.block), nil
		return nil
	}
	return b.hold(kept)
}

// fill reads the rest of a block, into memory that grows only as the bytes come.
func (b *blocks) fill(size int64) error {
	for have := len(b.block); int64(have) < size; have = len(b.block) {
		want := int(min(size, int64(max(2*have, 64<<10))))
		if err := b.hold(int64(want)); err != nil {
			return err
		}
		b.block = slices.Grow(b.block, want-have)[:want]
		if _, err := io.ReadFull(b.src, b.block[have:]); err != nil {
			return cutOff(err)
		}
	}
	return nil
}

func (b *blocks) expand(method byte, data []byte, size int) ([]byte, error) {
	if method == methodNone {
		return data, nil
	}
	b.expansion = slices.Grow(b.expansion[:0], size)
	if method == methodLZ4 {
		n, err := lz4.UncompressBlock(data, b.expansion[:size])
		return b.expansion[:max(n, 0)], err
	}
	decoder, err := blockDecoder()
	if err != nil {
		return nil, err
	}
	return decoder.DecodeAll(data, b.expansion[:0:size])
}
