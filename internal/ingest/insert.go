package ingest

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// Insert is an INSERT that its caller may make, ready for its data.
type Insert struct {
	core  *Core
	who   *Caller
	head  statement.Statement
	route *route
}

// WriteOptions are what may differ between two inserts with one statement.
type WriteOptions struct {
	// Token makes a repeat of the insert a duplicate. One in the statement's SETTINGS comes first.
	Token string
	// Wait is how long to wait for delivery, once the rows are on disk.
	Wait time.Duration
	// Parameters are what {name:Type} stands for in Values, by name.
	Parameters map[string]string
	// QueryID fills a DEFAULT queryID(). If that needs one and it is empty, the Receipt has a new one.
	QueryID string
}

// Receipt says what became of an insert.
type Receipt struct {
	wal.Receipt
	// Rows is the number of rows. For a verbatim batch it is the server's count, or 0 without one.
	Rows int64
	// Bytes is the size of the batch.
	Bytes int
	// Empty means that the insert had no rows, so nothing was stored.
	Empty bool
	// Verbatim means that the data was stored as it came, for the server to parse.
	Verbatim bool
	// QueryID is WriteOptions.QueryID, or the one that was made for the rows.
	QueryID string
}

// Prepare checks the caller's right to an insert and decides how its data will be read. It needs
// none of the data. The error may be a *DirectError.
func (c *Core) Prepare(ctx context.Context, who *Caller, head statement.Statement) (Insert, error) {
	who, err := c.current(who)
	if err != nil {
		return Insert{}, err
	}
	rt, err := c.findRoute(ctx, who, &head)
	return Insert{core: c, who: who, head: head, route: rt}, err
}

// Write stores the body's text, from the statement's Data offset on, as one batch. A nil error
// means that the batch is on disk, even if the wait for its delivery ran out. The error may be a
// *DirectError, after which the body can still be passed on.
func (in *Insert) Write(ctx context.Context, b *Body, o WriteOptions) (receipt Receipt, err error) {
	if err := b.text.Receive(); err != nil {
		return Receipt{}, err
	}
	err = b.withMemory(func() (err error) {
		receipt, err = in.write(ctx, b, o)
		return err
	})
	return receipt, err
}

func (in *Insert) write(ctx context.Context, b *Body, o WriteOptions) (Receipt, error) {
	result, err := in.transcode(b, &o)
	if in.route.schema != nil && in.suggestsNewSchema(result, err) {
		if fresh, failure := in.core.catalog.Refresh(ctx, in.route.table); failure == nil && fresh != in.route.schema {
			if in.route, err = in.core.renewRoute(ctx, in.who, &in.head); err != nil {
				return Receipt{}, err
			}
			result, err = in.transcode(b, &o)
		}
	}
	if err == nil && result.SkippedFields > 0 && !in.core.catalog.Confirmed(in.route.table) {
		// The table may have gained those columns since its schema was kept, so delivery must decide.
		unchecked := *in
		unchecked.route = in.route.withoutSchema()
		return unchecked.writeVerbatim(ctx, b, o, format.ErrUnsure)
	}
	switch {
	case errors.Is(err, format.ErrUnsure):
		return in.writeVerbatim(ctx, b, o, err)
	case err != nil:
		return Receipt{}, err
	case result.Rows == 0:
		return Receipt{Empty: true}, nil
	}
	receipt, err := in.store(ctx, b, in.route.queue, in.route.layout, o)
	if err == nil && result.SkippedFields > 0 {
		in.core.metrics.SkippedFields.Add(float64(result.SkippedFields))
	}
	return Receipt{Receipt: receipt, Rows: int64(result.Rows), Bytes: b.batch.Size, QueryID: o.QueryID}, err
}

// transcode fills a new batch with the body's rows.
func (in *Insert) transcode(b *Body, o *WriteOptions) (format.Result, error) {
	if in.route.plan == nil {
		return format.Result{}, in.route.planErr
	}
	if err := b.restart(in.head.Data); err != nil {
		return format.Result{}, err
	}
	o.QueryID = queryIDFor(in.route.schema.Schema, o.QueryID)
	result, err := in.route.plan.Transcode(batchWriter{b}, &b.text, format.Request{
		Time: b.arrived, User: in.who.userName(in.route.kind), QueryID: o.QueryID, Params: o.Parameters, Reserve: b.reserveParser,
	})
	b.batch.Rows, b.work.parser = result.Rows, 0
	return result, err
}

// suggestsNewSchema reports whether the outcome of a parse could be due to a column that was added
// or changed a moment ago. That includes a verbatim batch without a column list, because it is
// stored beside the columns that we believe the table to have.
func (in *Insert) suggestsNewSchema(result format.Result, err error) bool {
	if err == nil {
		return result.SkippedFields > 0 || result.Lossy
	}
	_, refused := errors.AsType[*format.Error](err)
	return refused || errors.Is(err, format.ErrUnsure) && len(in.head.Columns) == 0
}

// store gives the body's batch its key and appends it.
func (in *Insert) store(ctx context.Context, b *Body, queue *wal.Queue, layout *segment.Layout, o WriteOptions) (_ wal.Receipt, err error) {
	if token := cmp.Or(in.head.Settings[TokenSetting], o.Token); token != "" {
		err = in.core.setToken(ctx, queue, b.batch, token, in.route.options.PassTokens)
	} else if in.route.keyByContent {
		err = in.core.setContentKey(ctx, queue, b, in.head.Data, in.statementWith(o.Parameters))
	}
	if err != nil {
		return wal.Receipt{}, err
	}
	return in.core.appendBody(ctx, queue, layout, b, o.Wait, &in.route.options)
}
