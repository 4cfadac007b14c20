package native

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

const (
	// bufferSize is what each connection reads ahead.
	bufferSize = 16 << 10
	// textCost is counted for each string beside its bytes, so that a list of empty ones is bounded too.
	textCost = 64
)

// wire reads the fields of packets, and can copy the bytes that they took to a writer.
//
// Packets have no lengths, so nothing can be read after a fault. The first one stays in err, and
// every later field reads as zero. ch-go's reader is not used because it allocates what a length
// claims before the bytes have come.
type wire struct {
	*bufio.Reader
	src io.Reader
	err error
	// room is how many more bytes of strings the packet may have, out of limit.
	room, limit int
	// onLong, if set, is called once before the strings take more than a connection has for free.
	onLong   func() error
	received int64

	copyTo io.Writer
	// uncopied is what has been received and not yet written to copyTo.
	uncopied []byte
}

func newWire(src io.Reader) *wire {
	w := &wire{src: src}
	w.Reader = bufio.NewReaderSize(readerFunc(w.receive), bufferSize)
	return w
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// receive copies before it waits, so nothing is delayed but the bytes that were read last.
func (w *wire) receive(p []byte) (int, error) {
	if w.copyTo != nil {
		if err := w.copyRead(); err != nil {
			return 0, err
		}
		p = p[:min(len(p), bufferSize)]
	}
	n, err := w.src.Read(p)
	if w.received += int64(n); w.copyTo != nil {
		w.uncopied = append(w.uncopied, p[:n]...)
	}
	return n, err
}

// offset is the number of bytes that have been read.
func (w *wire) offset() int64 { return w.received - int64(w.Buffered()) }

// startCopy has all that is read from now on written to dst.
func (w *wire) startCopy(dst io.Writer) {
	ahead, _ := w.Peek(w.Buffered()) // it is there
	w.copyTo, w.uncopied = dst, append(w.uncopied[:0], ahead...)
}

// copyRead writes what has been read, and not what lies ahead in the buffer.
func (w *wire) copyRead() (err error) {
	if n := len(w.uncopied) - w.Buffered(); n > 0 {
		_, err = w.copyTo.Write(w.uncopied[:n])
		w.uncopied = slices.Delete(w.uncopied, 0, n)
	}
	return err
}

func (w *wire) endCopy() error {
	err := w.copyRead()
	w.copyTo = nil
	return err
}

// fail notes err, which may be nil, and returns the first fault.
func (w *wire) fail(err error) error {
	if w.err == nil {
		w.err = err
	}
	return w.err
}

// allow sets the limit for the strings that follow.
func (w *wire) allow(bytes int) { w.room, w.limit = bytes, bytes }

func (w *wire) byte() byte {
	if w.err != nil {
		return 0
	}
	var b byte
	b, w.err = w.ReadByte()
	return b
}

func (w *wire) number() (n uint64) {
	for i := range binary.MaxVarintLen64 {
		b := w.byte()
		if n |= uint64(b&0x7f) << (7 * i); b < 0x80 {
			return n
		}
	}
	_ = w.fail(exception(proto.ErrIncorrectData, "A number in a packet has more than 64 bits"))
	return 0
}

func (w *wire) skipNumbers(n int) {
	for range n {
		w.number()
	}
}

func (w *wire) skip(bytes int) {
	if w.err == nil {
		_, w.err = w.Discard(bytes)
	}
}

// size reads the length of a string, and takes it from the packet's room.
func (w *wire) size() int {
	n := w.number()
	if n > uint64(w.room) || int(n)+textCost > w.room {
		_ = w.fail(ingest.TooLarge.Errorf("The names and values in a packet take more than the limit of %d bytes", w.limit))
	}
	if w.err != nil {
		return 0
	}
	if w.room -= int(n) + textCost; w.onLong != nil && w.limit-w.room > budget.FreeHead {
		w.err, w.onLong = w.onLong(), nil
	}
	return int(n)
}

func (w *wire) text() string { return string(w.bytes(w.size())) }

func (w *wire) skipTexts(n int) {
	for range n {
		w.skip(w.size())
	}
}

// bytes returns the next n bytes, which are good until the next read. Its memory grows only as they come.
func (w *wire) bytes(n int) (all []byte) {
	for len(all) < n && w.err == nil {
		var part []byte
		part, w.err = w.Peek(min(n-len(all), bufferSize))
		if w.skip(len(part)); len(part) == n {
			return part
		}
		all = append(all, part...)
	}
	return all
}

// exception returns a refusal that only this front end makes.
func exception(code proto.Error, text string, args ...any) *ingest.Error {
	e := ingest.BadArgument.Errorf(text, args...)
	e.Code, e.Name = code, code.String()
	return e
}

func isKind(err error, kind ingest.Kind) bool {
	e, ok := errors.AsType[*ingest.Error](err)
	return ok && e.Kind == kind
}
