package native

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

// freeBlockMemory is part of a connection's fixed cost.
const freeBlockMemory = 16 << 10

// blockMemory is what it takes to walk one block: a frame of it if it is compressed, and a
// column's type. It is given back after each block.
type blockMemory struct {
	ctx   context.Context
	share *budget.Share
	used  int64
}

// blockMemory takes the side of the client that may keep a block waiting, or nil.
func (c *conn) blockMemory(client *budget.Sender) blockMemory {
	return blockMemory{ctx: c.ctx, share: new(c.core.Memory().Work.Share(client))}
}

func (m *blockMemory) add(bytes int64) error {
	m.used += bytes
	return m.cover(m.used)
}

func (m *blockMemory) cover(bytes int64) error {
	if bytes <= freeBlockMemory {
		return nil
	}
	return ingest.Reserve(m.ctx, m.share, bytes)
}

var idleReaders = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, bufferSize) }}

// copyBlock passes a block, and writes it to dst in the Native format. It leaves w.err alone,
// although w cannot be read further after an error.
func copyBlock(dst io.Writer, w *wire, revision int, compressed bool, memory blockMemory) (format.Block, error) {
	defer memory.share.Shrink(0)
	reserve := func(bytes int) error { return memory.add(int64(bytes)) }
	if !compressed {
		return format.CopyBlock(dst, w.Reader, revision, reserve)
	}
	// Go's clients make one frame of a whole block. Its memory is taken at once, so as not to hold
	// some while waiting for more. See package body for the layout.
	const sizesAt, headerSize = 17, 25
	header, err := w.Peek(headerSize)
	if err != nil {
		return format.Block{}, err
	}
	size, expanded := binary.LittleEndian.Uint32(header[sizesAt:]), binary.LittleEndian.Uint32(header[sizesAt+4:])
	if max(size, expanded) <= body.MaxWindow {
		if err := memory.cover(int64(size) + int64(expanded) + sizesAt); err != nil {
			return format.Block{}, err
		}
	}
	frames, err := body.NewReader(w.Reader, body.Options{Blocks: true, Reserve: memory.add})
	if err != nil {
		return format.Block{}, err
	}
	defer frames.Close()
	src, _ := idleReaders.Get().(*bufio.Reader)
	defer idleReaders.Put(src)
	src.Reset(frames)
	block, err := format.CopyBlock(dst, src, revision, reserve)
	if err == nil && src.Buffered() > 0 {
		err = fmt.Errorf("%w: a compressed frame goes on after its block", body.ErrCorrupt)
	}
	return block, err
}

// readData reads a client's Data packet, and writes its block to dst.
func (c *conn) readData(dst io.Writer) (format.Block, error) {
	c.in.allow(budget.FreeHead)
	c.in.skip(1)
	if c.in.skipTexts(1); c.in.err != nil {
		return format.Block{}, c.in.err
	}
	return copyBlock(dst, c.in, c.revision, c.compressed, c.blockMemory(&c.sender))
}

// blockError words the one failure of readData that package ingest does not know.
func blockError(err error) error {
	if errors.Is(err, format.ErrUnsure) {
		return exception(proto.ErrNotImplemented, "The proxy cannot find the end of a block (%v): send it over HTTP", err)
	}
	return err
}

// passPacket reads a packet that follows a query, and gives it to r unless that is nil.
func (c *conn) passPacket(r *relay) (err error) {
	if r != nil {
		c.in.startCopy(r)
		defer c.in.endCopy() //nolint:errcheck // a relay takes all
	}
	if r.isRunning() && r.unparsed {
		c.in.skip(c.in.Buffered())
		return nil
	}
	switch code, _ := c.peekCode(); code {
	case proto.ClientCodeData, clientScalar:
		if _, err = c.readData(io.Discard); errors.Is(err, format.ErrUnsure) && r.isRunning() {
			r.unparsed = true
			return nil
		}
		return blockError(err)
	case proto.ClientCodeCancel, proto.ClientCodePing, clientKeepAlive:
		c.in.skip(1)
	case clientIgnoredParts:
		c.in.skip(1)
		skipUUIDs(c.in)
	default:
		return unexpected(code)
	}
	return c.in.err
}

func unexpected(code proto.ClientCode) error {
	if code == proto.ClientCodeHello {
		return exception(proto.ErrUnexpectedPacketFromClient, "Unexpected packet Hello received from client")
	}
	return exception(proto.ErrUnknownPacketFromClient, "Unknown or unexpected packet %d from client", code)
}
