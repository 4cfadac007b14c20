package native

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"maps"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

const defaultsSetting = "input_format_defaults_for_omitted_fields"

// insert queues a query's rows and acknowledges them. It returns a *ingest.DirectError only while
// the query can still be passed on.
func (c *conn) insert(q *query) error {
	if uint64(q.head.Data) == q.textSize {
		return c.insertBlocks(q)
	}
	defer c.watch(q.cancel)()
	insert, err := c.core.Prepare(q.ctx, q.who, q.head)
	if err != nil {
		return err
	}
	if q.body == nil {
		src := ingest.Source{Reader: bytes.NewReader(q.text), Size: int64(len(q.text)), Arrived: q.arrived}
		if q.body, err = c.core.OpenBody(q.ctx, src); err != nil {
			return err
		}
	}
	if q.ctx.Err() != nil {
		return context.Cause(q.ctx)
	}
	receipt, err := insert.Write(q.ctx, q.body, q.writeOptions())
	if err != nil {
		return err
	}
	rows, size := uint64(receipt.Rows), uint64(receipt.Bytes)
	proto.ServerCodeProgress.Encode(&c.out)
	proto.Progress{Rows: rows, Bytes: size, WroteRows: rows, WroteBytes: size, ElapsedNs: uint64(time.Since(q.arrived))}.EncodeAware(&c.out, c.revision)
	return c.ack(q, receipt)
}

func (q *query) writeOptions() ingest.WriteOptions {
	o := ingest.WriteOptions{Token: q.allSettings[ingest.TokenSetting], Parameters: q.values, QueryID: q.id}
	if q.wait != nil {
		o.Wait = *q.wait
	}
	return o
}

// ack answers an insert that is on disk. It returns the refusal for a wait that ran out.
func (c *conn) ack(q *query, receipt ingest.Receipt) error {
	q.stored = true
	c.metrics.Native.Queued()
	if q.wait != nil && *q.wait > 0 && !receipt.Delivered && !receipt.Empty {
		return ingest.StillQueued(*q.wait)
	}
	putEvents(&c.out, c.revision, event{"InsertedRows", receipt.Rows}, event{"InsertedBytes", int64(receipt.Bytes)})
	proto.ServerCodeEndOfStream.Encode(&c.out)
	return nil
}

// insertBlocks tells the client the columns, and stores all the blocks that it then sends as one batch.
func (c *conn) insertBlocks(q *query) error {
	// Whatever format the statement names, the client has turned the data into blocks.
	head := q.head
	head.Format, head.Data = "Native", 0
	// The client fills in defaults, too: where a block lacks a value, the server takes the type's zero.
	head.Settings = map[string]string{}
	maps.Copy(head.Settings, q.head.Settings)
	head.Settings[defaultsSetting] = "0"
	if err := c.sendHeader(q, head); err != nil {
		return err
	}
	err := c.storeBlocks(q, head)
	if direct, ok := errors.AsType[*ingest.DirectError](err); ok {
		return ingest.Busy.Errorf("The table or the caller's rights changed while the rows were sent, and %v. Nothing was stored: send them again", direct)
	}
	return err
}

func (c *conn) sendHeader(q *query, head statement.Statement) error {
	defer c.watch(q.cancel)()
	insert, err := c.core.Prepare(q.ctx, q.who, head)
	if err != nil {
		return err
	}
	isOn := func(name string) bool {
		value, given := q.head.Settings[name]
		if !given {
			value, given = q.allSettings[name]
		}
		return !given || ingest.IsOn(value)
	}
	form := headerForm{
		defaults: isOn(defaultsSetting), noDictionaries: !isOn("low_cardinality_allow_in_native_format"),
		compressed: q.compressed,
	}
	if form.header, err = insert.Header(q.ctx); err != nil {
		return err
	}
	if form != c.headerForm {
		c.header.Reset()
		putHeader(&c.header, c.revision, form)
		c.headerForm = form
	}
	if c.out.PutRaw(c.header.Buf); len(c.header.Buf) > maxKeptBuffer {
		c.headerForm, c.header = headerForm{}, proto.Buffer{}
	}
	return nil
}

func (c *conn) storeBlocks(q *query, head statement.Statement) error {
	// A client may take minutes to fill its first block. Meanwhile it holds nothing, and its rights
	// or its table may change.
	q.closeBody()
	if err := c.awaitBlock(); err != nil {
		return err
	}
	insert, err := c.core.Prepare(q.ctx, q.who, head)
	if err != nil {
		return err
	}
	src := &blockSource{conn: c, query: q}
	defer src.close()
	if q.body, err = c.core.OpenBody(q.ctx, ingest.Source{Reader: src, Interrupter: c, Expanded: q.compressed}); err != nil {
		return err
	}
	receipt, err := insert.Write(q.ctx, q.body, q.writeOptions())
	if err != nil {
		return err
	}
	return c.ack(q, receipt)
}

// awaitBlock returns when the next packet is a block of the insert.
func (c *conn) awaitBlock() error {
	for {
		if c.in.Buffered() == 0 || len(c.out.Buf) > maxKeptBuffer {
			if err := c.flush(); err != nil {
				return err
			}
			c.setReadDeadline(time.Now().Add(c.pause()))
		}
		switch code, err := c.peekCode(); {
		case err != nil:
			return c.in.fail(err)
		case code == proto.ClientCodeData:
			return nil
		case code == proto.ClientCodeCancel:
			return errCancelled
		case code == proto.ClientCodePing:
			c.in.skip(1)
			proto.ServerCodePong.Encode(&c.out)
		default:
			return c.in.fail(unexpected(code))
		}
	}
}

// blockSource gives an insert's blocks as one body in the Native format. It ends with io.EOF only
// after the client's empty block, so an insert that is cancelled or cut off stores nothing.
type blockSource struct {
	conn  *conn
	query *query

	// A block is walked by a function that writes, so that runs as a coroutine.
	next   func() ([]byte, bool)
	stop   func()
	unread []byte
	err    error
	// stopWatch is set once the last block has been read.
	stopWatch func()
}

func (s *blockSource) Read(p []byte) (int, error) {
	if s.next == nil {
		s.next, s.stop = iter.Pull(func(yield func([]byte) bool) { s.err = s.copyBlocks(yield) })
	}
	for len(s.unread) == 0 {
		var more bool
		if s.unread, more = s.next(); !more {
			return 0, s.err
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *blockSource) copyBlocks(yield func([]byte) bool) error {
	c, wanted := s.conn, true
	limit, start := c.state.Load().Limits.MaxBody, c.in.offset()
	// After a refusal the block is read to its end within the same limit, so that the connection stays usable.
	dst := writerFunc(func(p []byte) (int, error) {
		if c.in.offset()-start > int64(limit) {
			return 0, ingest.TooLarge.Errorf("The insert's blocks take more than the %s of limits.max_body", limit)
		}
		wanted = wanted && yield(p)
		return len(p), nil
	})
	for wanted {
		if err := c.awaitBlock(); err != nil {
			return err
		}
		block, err := c.readData(dst)
		if err != nil {
			return c.in.fail(blockError(err))
		}
		if block.Columns == 0 {
			s.stopWatch = c.watch(s.query.cancel)
			if err := context.Cause(s.query.ctx); err != nil {
				return err
			}
			break
		}
		putEvents(&c.out, c.revision)
	}
	return io.EOF
}

func (s *blockSource) close() {
	if s.stop != nil {
		s.stop()
	}
	if s.stopWatch != nil {
		s.stopWatch()
	}
}
