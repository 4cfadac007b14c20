package ingest

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/format/careful"
	"github.com/chproxy-wal/chproxy-wal/internal/format/verbatim"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// readSize is how much text the careful reader is given at a time.
const readSize = 32 << 10

// errSchemaChanged makes a body be read again from its start, since a batch has one layout.
var errSchemaChanged = errors.New("the table has changed")

// CarefulOptions say how the careful reader reads a request, and what becomes of the rows.
type CarefulOptions struct {
	// Reader's Limits, User, Reserve, StopAtBad and NonUTF8IsBad are set by this package.
	Reader careful.Options
	// Hint is added to a refusal that names rows.
	Hint string
	// Quarantine sets bad rows aside. Without it they refuse the request.
	Quarantine bool
	// DryRun checks the rows and stores none.
	DryRun bool
}

// CarefulInsert is an insert through the careful reader that its caller may make. It takes one
// body, by Write or by OpenStream.
type CarefulInsert struct {
	core *Core
	who  *Caller
	admission
	options CarefulOptions
	schema  *catalog.Table
	queue   *wal.Queue
}

// PrepareCareful checks the caller's right to insert into all of a table's columns, since a body
// may name any. A table without a database lies in the caller's default one.
func (c *Core) PrepareCareful(ctx context.Context, who *Caller, table segment.Table, o CarefulOptions) (_ *CarefulInsert, err error) {
	in := &CarefulInsert{core: c, who: who, options: o}
	if err := in.admit(table); err != nil {
		return nil, err
	}
	in.options.Reader.Limits, in.options.Reader.User = in.who.state.formatLimits(), in.who.userName(in.kind)
	if in.schema, err = in.lookUp(ctx); err != nil {
		return nil, err
	}
	if in.queue, err = c.store.Queue(in.table); err != nil {
		return nil, err
	}
	return in, nil
}

// DryRun reports whether the insert will store nothing.
func (in *CarefulInsert) DryRun() bool { return in.options.DryRun }

// admit checks the caller's rights under the present configuration.
func (in *CarefulInsert) admit(table segment.Table) error {
	who, err := in.core.current(in.who)
	if err != nil {
		return err
	}
	admitted, err := in.core.admit(who, insertScope{table: table})
	if err == nil {
		in.who, in.admission = who, admitted
	}
	return err
}

func (in *CarefulInsert) lookUp(ctx context.Context) (*catalog.Table, error) {
	schema, err := in.core.catalog.Lookup(ctx, in.table)
	switch {
	case errors.Is(err, catalog.ErrUnavailable):
		return nil, Unreachable.Errorf("the rows for %s cannot be checked: %v", in.table, err)
	case err != nil:
		return nil, lookupError(err, in.admission)
	}
	in.core.noteSchema(schema)
	return schema, nil
}

// newerSchema asks whether the table has changed. It returns nil if not, or if it cannot tell.
func (in *CarefulInsert) newerSchema(ctx context.Context) *catalog.Table {
	if fresh, err := in.core.catalog.Refresh(ctx, in.table); err == nil && fresh != in.schema {
		return fresh
	}
	return nil
}

func (in *CarefulInsert) tableOptions() *config.Table {
	return new(in.who.state.Table(in.table.String()))
}

func (in *CarefulInsert) layout() *segment.Layout {
	return segment.NewLayout(in.schema.Schema.Columns, nil)
}

// Write stores the body's good rows as one batch. A nil error means that they are on disk, even
// if the wait for their delivery ran out.
func (in *CarefulInsert) Write(ctx context.Context, b *Body, o WriteOptions) (ack report.Ack, err error) {
	if err := b.text.Receive(); err != nil {
		return ack, err
	}
	err = b.withMemory(func() (err error) {
		ack, err = in.write(ctx, b, o)
		return err
	})
	return ack, err
}

func (in *CarefulInsert) write(ctx context.Context, b *Body, o WriteOptions) (ack report.Ack, err error) {
	rows := &sorter{options: in.options}
	rows.reserve = func() error {
		b.work.parser = rows.held()
		return b.reserve()
	}
	defer rows.dropBad()
	if err = in.read(ctx, b, rows, true); errors.Is(err, errSchemaChanged) {
		err = in.read(ctx, b, rows, false)
	}
	if err := rows.refusal(err); err != nil {
		return ack, err
	}
	if table := in.tableOptions(); o.Token != "" {
		err = in.core.setToken(ctx, in.queue, b.batch, o.Token, table.PassTokens)
	} else if table.KeyByContent {
		err = in.core.setContentKey(ctx, in.queue, b, 0, verbatim.CarefulStatement(in.options.Reader))
	}
	if err != nil {
		return ack, err
	}
	var receipt wal.Receipt
	if !in.options.DryRun {
		if receipt, err = in.store(ctx, b, rows, o.Wait); err != nil {
			return ack, err
		}
	}
	return report.Ack{
		Rows: int64(b.batch.Rows), Quarantined: int64(rows.badCount), BadRows: rows.firstBad,
		Guarantee: in.schema.Guarantee(), DryRun: in.options.DryRun,
		Duplicate: receipt.Duplicate, Segment: receipt.Segment, Batch: receipt.Batch, Delivered: receipt.Delivered,
	}, nil
}

// read sorts the whole body into new batches. With mayRefresh, the first row that does not fit the
// schema has it checked, and a newer one ends the reading with errSchemaChanged.
func (in *CarefulInsert) read(ctx context.Context, b *Body, rows *sorter, mayRefresh bool) error {
	if err := b.restart(0); err != nil {
		return err
	}
	if err := rows.start(in.schema); err != nil {
		return err
	}
	step := readSize
	if !b.text.Compressed() && b.text.Sent() < readSize {
		step = int(b.text.Sent()) + 1 // one more, to see the end in the same read
	}
	rowBytes := 0
	for chunk, err := range rows.text.Chunks(&b.text, step, b.arrived) {
		if mayRefresh && misfits(chunk, err) {
			mayRefresh = false
			if fresh := in.newerSchema(ctx); fresh != nil {
				in.schema = fresh
				return errSchemaChanged
			}
		}
		rows.take(chunk, b.batch)
		rowBytes += len(chunk.Data)
		if refused := cmp.Or(b.checkRowBytes(rowBytes), rows.reserve()); refused != nil {
			return refused
		}
		if err != nil || rows.seenEnough() {
			return err
		}
	}
	return nil
}

// store puts the bad rows in quarantine and the good ones in the queue.
func (in *CarefulInsert) store(ctx context.Context, b *Body, rows *sorter, wait time.Duration) (_ wal.Receipt, err error) {
	origin, repeat := "", false
	if key := b.batch.Key; key != (segment.Key{}) {
		origin, repeat = string(key[:]), in.queue.Holds(key)
	}
	entry := ""
	if !repeat {
		if entry, err = rows.setAside(ctx, in.queue, origin); err != nil {
			return wal.Receipt{}, err
		}
	}
	rows.release()
	// A batch without rows is worth storing only for the key of those that were set aside.
	if b.batch.Rows == 0 && !repeat && (rows.badCount == 0 || origin == "") {
		return wal.Receipt{Delivered: wait > 0}, nil
	}
	receipt, err := in.core.appendBody(ctx, in.queue, in.layout(), b, wait, in.tableOptions())
	if err != nil && entry != "" && origin == "" {
		// Without a key, each retry would leave one more copy of the bad rows.
		_, _ = in.core.store.Drop(entry) // the refusal stands either way
	}
	return receipt, err
}
