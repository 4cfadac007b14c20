package body

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

const (
	lz4Magic = 0x184D2204
	// skippableMagic, with any low four bits, opens a frame that zstd and lz4 decoders pass over.
	skippableMagic = 0x184D2A50
	xzMagic        = "\xfd7zXZ\x00"
	// maxDictionaries bounds the sum of a body's xz dictionaries, since each is allocated anew.
	maxDictionaries = 8 << 30
)

// frames hands a zstd, lz4 or xz stream to its decoder unchanged, but reads each header first.
// The libraries allocate what a header claims, and some take a stream that stops between two
// blocks for a whole one.
type frames struct {
	in *bufio.Reader
	budget
	// step looks at the next header, picks the step after it, and returns how many bytes to pass.
	step func(*frames) (int64, error)
	left int64
	err  error

	// blockTrailer and frameTrailer are the sizes of the current frame's checksums.
	blockTrailer, frameTrailer int64
	// passed counts bytes for xz's padding; numbers counts what is left of its index.
	passed, dictionaries int64
	numbers              uint64
}

func (f *frames) Read(p []byte) (int, error) {
	for f.left == 0 && f.err == nil {
		f.left, f.err = f.step(f)
	}
	if f.err != nil {
		return 0, f.err
	}
	n, err := f.in.Read(p[:min(int64(len(p)), f.left)])
	f.left -= int64(n)
	f.passed += int64(n)
	f.err = cutOff(err)
	return n, f.err
}

func cutOff(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrCutOff
	}
	return err
}

func (f *frames) peek(n int) ([]byte, error) {
	b, err := f.in.Peek(n)
	return b, cutOff(err)
}

// peekFirst is peek where a stream may end.
func (f *frames) peekFirst(n int) ([]byte, error) {
	if _, err := f.in.Peek(1); err != nil {
		return nil, err
	}
	return f.peek(n)
}

func (f *frames) zstdFrame() (int64, error) {
	if _, err := f.peekFirst(1); err != nil {
		return 0, err
	}
	b, short := f.peek(zstd.HeaderMaxSize + 4)
	var header zstd.Header
	switch err := header.Decode(b); {
	case errors.Is(err, io.ErrUnexpectedEOF) && short != nil:
		return 0, short
	case err != nil:
		return 0, fmt.Errorf("%w: zstd: %w", ErrCorrupt, err)
	case header.Skippable:
		return int64(header.HeaderSize) + int64(header.SkippableSize), nil
	case header.SingleSegment:
		header.WindowSize = header.FrameContentSize
	}
	f.step, f.frameTrailer = (*frames).zstdBlock, 0
	if header.HasCheckSum {
		f.frameTrailer = 4
	}
	// The decoder holds four blocks: two beside the window, one as it was sent, and its literals.
	return int64(header.HeaderSize), f.claim("a zstd window", header.WindowSize, 4*int64(min(header.WindowSize, 128<<10)))
}

func (f *frames) zstdBlock() (int64, error) {
	b, err := f.peek(3)
	if err != nil {
		return 0, err
	}
	size := int64(b[0])>>3 | int64(b[1])<<5 | int64(b[2])<<13
	if repeated := b[0]>>1&3 == 1; repeated {
		size = 1
	}
	if last := b[0]&1 == 1; last {
		f.step = (*frames).zstdFrame
		size += f.frameTrailer
	}
	return 3 + size, nil
}

func (f *frames) lz4Frame() (int64, error) {
	b, err := f.peekFirst(8)
	if err != nil {
		return 0, err
	}
	magic := binary.LittleEndian.Uint32(b)
	if magic&^0xF == skippableMagic {
		return 8 + int64(binary.LittleEndian.Uint32(b[4:])), nil
	}
	if magic != lz4Magic {
		return 0, fmt.Errorf("%w: not an LZ4 frame", ErrCorrupt)
	}
	flag := func(bit int) int64 { return int64(b[4] >> bit & 1) }
	f.step, f.blockTrailer, f.frameTrailer = (*frames).lz4Block, 4*flag(4), 4*flag(2)
	// The decoder holds a block of 64 KiB to 4 MiB in both its forms.
	return 7 + 8*flag(3) + 4*flag(0), f.hold(2 << (8 + 2*(b[5]>>4&7)))
}

func (f *frames) lz4Block() (int64, error) {
	b, err := f.peek(4)
	if err != nil {
		return 0, err
	}
	if size := binary.LittleEndian.Uint32(b); size != 0 {
		return 4 + int64(size&^(1<<31)) + f.blockTrailer, nil
	}
	f.step = (*frames).lz4Frame
	return 4 + f.frameTrailer, nil
}

func (f *frames) xzStream() (int64, error) {
	b, err := f.peekFirst(4)
	if err != nil || binary.LittleEndian.Uint32(b) == 0 {
		return 4, err // padding between streams
	}
	if b, err = f.peek(12); err != nil {
		return 0, err
	}
	if string(b[:len(xzMagic)]) != xzMagic {
		return 0, fmt.Errorf("%w: not an xz stream", ErrCorrupt)
	}
	f.step, f.blockTrailer = (*frames).xzBlock, 0
	if check := b[7] & 0xF; check > 0 {
		f.blockTrailer = 4 << ((check - 1) / 3)
	}
	return 12, nil
}

func (f *frames) xzBlock() (int64, error) {
	b, err := f.peek(11)
	if err != nil {
		return 0, err
	}
	if b[0] == 0 {
		records, n := binary.Uvarint(b[1:])
		f.step, f.numbers = (*frames).xzIndex, 2*records
		return 1 + int64(n), xzNumberError(n)
	}
	if b, err = f.peek(4 * (int(b[0]) + 1)); err != nil {
		return 0, err
	}
	filter := b[2:]
	for range b[1]>>7 + b[1]>>6&1 { // the block's two optional sizes
		_, n := binary.Uvarint(filter)
		if n <= 0 {
			return 0, xzNumberError(n)
		}
		filter = filter[n:]
	}
	if b[1]&3 != 0 || len(filter) < 3 || filter[0] != 0x21 || filter[1] != 1 || filter[2] > 40 {
		return 0, fmt.Errorf("%w: xz with a filter other than LZMA2", ErrUnsupported)
	}
	dictionary := uint64(2|filter[2]&1) << (filter[2]/2 + 11)
	if f.dictionaries += int64(dictionary); f.dictionaries > maxDictionaries {
		return 0, fmt.Errorf("%w: xz dictionaries of more than %d bytes in all", ErrTooLarge, int64(maxDictionaries))
	}
	f.step = (*frames).xzChunk
	return int64(len(b)), f.claim("an xz dictionary", dictionary, 0)
}

func (f *frames) xzChunk() (int64, error) {
	b, err := f.peek(5)
	switch {
	case err != nil:
		return 0, err
	case b[0] == 0:
		f.step = (*frames).xzBlock
		return 1 + -(f.passed+1)&3 + f.blockTrailer, nil
	case b[0] < 0x80: // stored
		return 3 + int64(binary.BigEndian.Uint16(b[1:])) + 1, nil
	default: // compressed, with one more header byte from 0xC0 on
		return 5 + int64(b[0]>>6&1) + int64(binary.BigEndian.Uint16(b[3:])) + 1, nil
	}
}

func (f *frames) xzIndex() (int64, error) {
	if f.numbers == 0 {
		f.step = (*frames).xzStream
		return -f.passed&3 + 4 + 12, nil // padding, checksum, footer
	}
	b, err := f.peek(binary.MaxVarintLen64)
	if err != nil {
		return 0, err
	}
	_, n := binary.Uvarint(b)
	f.numbers--
	return int64(n), xzNumberError(n)
}

func xzNumberError(n int) error {
	if n <= 0 {
		return fmt.Errorf("%w: xz: a number is too long", ErrCorrupt)
	}
	return nil
}
