package format

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// The revisions of the native protocol that bear on a block.
const (
	// BlockRevision is the newest whose blocks CopyBlock reads.
	BlockRevision = 54460
	// customRevision is the first to put a flag between a column's type and its values.
	customRevision = 54454
)

// longestName bounds the name of a column, a type or a path in a block.
const longestName = 1 << 20

// Block says what CopyBlock has passed. One of no columns and no rows ends a client's data.
type Block struct {
	Columns, Rows uint64
}

// CopyBlock consumes one block of the native protocol, which has no length and so must be walked
// column by column. It writes the block to dst in the Native format, which Transcode and the server
// both read, and of which any number can follow each other. For a block of no columns it writes
// nothing. Revision 0 reads that format itself.
//
// It never waits for a byte past the block's end, and holds only the column that it is in: its type,
// and none of its values. reserve, if set, is as in Request.
//
// The error is an *Error for a malformed block, or wraps ErrUnsure if the size of a column cannot be
// known here, or io.ErrUnexpectedEOF, or the error of src, dst or reserve. After one, the stream
// cannot be read further.
func CopyBlock(dst io.Writer, src *bufio.Reader, revision int, reserve func(bytes int) error) (Block, error) {
	w := blockWalker{src: src, dst: dst, memory: Memory{reserve: reserve}}
	block, err := w.block(revision)
	if err == nil {
		err = w.flush()
	}
	if w.memory.err != nil {
		err = w.memory.err
	}
	return block, err
}

// blockWalker looks at src's buffer, and writes what it has passed only when it needs more.
type blockWalker struct {
	src    *bufio.Reader
	dst    io.Writer
	window []byte // what src had buffered
	pos    int
	muted  bool // what is passed is no part of the Native format

	memory               Memory
	name                 []byte
	typeBytes, typesHeld int // as in decoder
}

func (w *blockWalker) flush() error {
	if w.pos > 0 && !w.muted {
		if _, err := w.dst.Write(w.window[:w.pos]); err != nil {
			return fmt.Errorf("write the block: %w", err)
		}
	}
	_, err := w.src.Discard(w.pos)
	w.window, w.pos = w.window[w.pos:], 0
	return err
}

// need makes at least n bytes follow pos. n is at most 16, the smallest buffer that src can have.
func (w *blockWalker) need(n int) error {
	if len(w.window)-w.pos >= n {
		return nil
	}
	err := w.flush()
	if err != nil {
		return err
	}
	if _, err = w.src.Peek(n); err == nil {
		w.window, err = w.src.Peek(w.src.Buffered())
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return fmt.Errorf("read the block: %w", err)
	}
	return nil
}

// each passes n values of one width, and shows them to visit a few at a time.
func (w *blockWalker) each(n uint64, width int, visit func(values []byte) error) error {
	for n > 0 {
		if err := w.need(width); err != nil {
			return err
		}
		count := min(n, uint64((len(w.window)-w.pos)/width))
		values := w.window[w.pos:][:int(count)*width]
		if w.pos, n = w.pos+len(values), n-count; visit != nil {
			if err := visit(values); err != nil {
				return err
			}
		}
	}
	return nil
}

// skip passes n values of one width.
func (w *blockWalker) skip(n uint64, width int) error {
	overflow, size := bits.Mul64(n, uint64(width))
	if overflow != 0 {
		return incorrectData.because("a column claims more than 2^64 bytes")
	}
	return w.each(size, 1, nil)
}

// fixed reads a number of up to 8 bytes.
func (w *blockWalker) fixed(width int) (uint64, error) {
	if err := w.need(width); err != nil {
		return 0, err
	}
	var word [8]byte
	w.pos += copy(word[:width], w.window[w.pos:])
	return binary.LittleEndian.Uint64(word[:]), nil
}

func (w *blockWalker) nativeWord() (uint64, error) { return w.fixed(8) }

func (w *blockWalker) binaryNumber() (n uint64, err error) {
	for shift := 0; shift < 64; shift += 7 {
		if err := w.need(1); err != nil {
			return 0, err
		}
		c := w.window[w.pos]
		w.pos++
		if n |= uint64(c&0x7f) << shift; c < 0x80 {
			return n, nil
		}
	}
	return 0, incorrectData.because("a size of more than 64 bits")
}

func (w *blockWalker) binaryString() ([]byte, error) {
	size, err := w.binaryNumber()
	if err != nil {
		return nil, err
	}
	if size > longestName {
		return nil, stringTooLarge.because(fmt.Sprintf("a name of %d bytes, where %d are the most", size, longestName))
	}
	w.name = w.name[:0]
	err = w.each(size, 1, func(b []byte) error {
		var ok bool
		if w.name, ok = Grow(&w.memory, w.name, len(b)); ok {
			w.name = append(w.name, b...)
		}
		return w.memory.err
	})
	return w.name, err
}

// skipCounted passes a count and as many values of one width. With a width of 1 that is a string.
func (w *blockWalker) skipCounted(width int) error {
	n, err := w.binaryNumber()
	if err != nil {
		return err
	}
	return w.skip(n, width)
}

func (w *blockWalker) countType(name []byte) bool {
	w.typeBytes += typeCost(name)
	return w.typeBytes <= mostTypeBytes && w.memory.Hold(&w.typesHeld, w.typeBytes)
}

// drop runs read without writing what it passes.
func (w *blockWalker) drop(read func() error) error {
	if err := w.flush(); err != nil {
		return err
	}
	w.muted = true
	err := read()
	if err == nil {
		err = w.flush()
	}
	w.muted = false
	return err
}

func (w *blockWalker) block(revision int) (b Block, err error) {
	err = w.drop(func() (err error) {
		if revision > 0 {
			err = w.blockInfo()
		}
		if err == nil {
			b.Columns, err = w.binaryNumber()
		}
		if err == nil {
			b.Rows, err = w.binaryNumber()
		}
		return err
	})
	switch {
	case err != nil || b == Block{}:
		return b, err
	case b.Columns == 0 || b.Columns > mostBinaryColumns || b.Rows > math.MaxInt32:
		return b, incorrectData.because(fmt.Sprintf("a block of %d columns and %d rows", b.Columns, b.Rows))
	}
	if _, err := w.dst.Write(binary.AppendUvarint(binary.AppendUvarint(nil, b.Columns), b.Rows)); err != nil {
		return b, fmt.Errorf("write the block: %w", err)
	}
	for range b.Columns {
		if err := w.column(revision, b.Rows); err != nil {
			return b, err
		}
	}
	return b, nil
}

// blockInfo passes numbered fields that only the results of aggregation use.
func (w *blockWalker) blockInfo() error {
	sizes := map[uint64]int{1: 1, 2: 4}
	for {
		field, err := w.binaryNumber()
		if err != nil || field == 0 {
			return err
		}
		if sizes[field] == 0 {
			return incorrectData.because(fmt.Sprintf("field %d before a block is unknown or comes twice", field))
		}
		if err := w.skip(1, sizes[field]); err != nil {
			return err
		}
		delete(sizes, field)
	}
}

func (w *blockWalker) column(revision int, rows uint64) error {
	name, err := w.binaryString()
	if err != nil {
		return err
	}
	about := string(name[:min(len(name), 256)])
	typ, err := w.binaryString()
	if err == nil && revision >= customRevision {
		err = w.drop(func() error {
			custom, err := w.fixed(1)
			if err == nil && custom != 0 {
				return incorrectData.about(about, "a sparse column, which this revision of the protocol does not have")
			}
			return err
		})
	}
	if err != nil || rows == 0 {
		return err
	}
	if w.typeBytes = 0; !w.countType(typ) {
		return errManyTypes
	}
	var c *nativeColumn
	if t, err := chtype.Parse(string(typ)); err == nil {
		c = newNativeColumn(t)
	}
	if c == nil {
		return incorrectData.about(about, "no such type: "+excerpt(typ))
	}
	if err = c.readPrefix(w, 0); err == nil {
		err = w.values(c, rows)
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		refusal.Column = about
	}
	return err
}

// values passes n values of c. Each takes a byte at least, except in a JSON without paths.
func (w *blockWalker) values(c *nativeColumn, n uint64) (err error) {
	switch {
	case n == 0:
		return nil
	case c.dictionary:
		return w.dictionary(c, n)
	case c.nullable:
		if err := w.skip(n, 1); err != nil {
			return err
		}
	}
	switch c.Kind {
	case chtype.Array, chtype.Map:
		n, err = w.offsets(n)
	case chtype.Variant, chtype.Dynamic:
		c.clearTally()
		err = w.each(n, c.indexWidth, c.tally)
	case chtype.Tuple:
	default:
		if c.Kind != chtype.JSON || c.asText {
			return w.plain(c.Type, n)
		}
	}
	for _, elem := range c.elems {
		if c.Kind == chtype.Variant || c.Kind == chtype.Dynamic {
			n = elem.count
		}
		if err == nil {
			err = w.values(elem, n)
		}
	}
	return err
}

func (w *blockWalker) offsets(n uint64) (elements uint64, err error) {
	err = w.each(n, 8, func(b []byte) (err error) {
		elements, err = lastOffset(b, elements)
		return err
	})
	return elements, err
}

// plain passes n values of a type without parts.
func (w *blockWalker) plain(t *chtype.Type, n uint64) error {
	one := func() error { return w.skipCounted(1) }
	switch {
	case t.Width > 0:
		return w.skip(n, t.Width)
	case t.Kind == chtype.QBit:
		return w.skip(n, 8*t.Elems[0].Width*planeBytes(t))
	case t.Name == "Nothing", t.Name == "Tuple()":
		return w.skip(n, 1)
	case strings.HasPrefix(t.Name, "Interval"):
		return w.skip(n, 8)
	case t.Kind == chtype.Other:
		if one = w.stateOf(t); one == nil {
			return unsure(ReasonType, "values of type "+excerpt([]byte(t.Name))+", whose size is not known")
		}
	}
	for range n {
		if err := one(); err != nil {
			return err
		}
	}
	return nil
}

func (w *blockWalker) dictionary(c *nativeColumn, n uint64) error {
	for n > 0 {
		flags, err := w.nativeWord()
		if err != nil {
			return err
		}
		if flags&^(indexWidthBits|dictionaryIsNew) != dictionaryInline {
			return incorrectData.because("a dictionary that blocks share")
		}
		keys, err := w.nativeWord()
		if err == nil {
			err = w.plain(c.Type, keys)
		}
		if err != nil {
			return err
		}
		count, err := w.nativeWord()
		if err != nil {
			return err
		}
		if count == 0 || count > n {
			return incorrectData.because(fmt.Sprintf("a dictionary for %d values where %d are left", count, n))
		}
		if err := w.skip(count, 1<<(flags&indexWidthBits)); err != nil {
			return err
		}
		n -= count
	}
	return nil
}
