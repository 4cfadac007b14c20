package ingest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"strings"
	"sync"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/depends"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	// reasonUnseen is why a batch for a table whose schema is not known is verbatim.
	reasonUnseen = "unseen table"
	// countMemory covers a small body's text, and its escaped copies in a query.
	countMemory = 6
)

// writeVerbatim stores the data as it came, for the server to parse. why is what kept us from parsing it.
func (in *Insert) writeVerbatim(ctx context.Context, b *Body, o WriteOptions, why error) (Receipt, error) {
	rt := in.route
	s, err := in.readVerbatim(ctx, b, o.Parameters)
	if err != nil {
		return Receipt{}, err
	} else if b.batch.Size == 0 {
		return Receipt{Empty: true}, in.checkEmpty(ctx)
	}
	b.batch.Rows, b.batch.Statement = 1, s
	s.Reason, s.Detail = reasonUnseen, "ClickHouse could not be asked for the table's columns"

	s.User = in.who.userName(rt.kind)
	if rt.schema == nil || strings.EqualFold(s.Format, "Values") {
		s.QueryID = o.QueryID
	}

	var layout *segment.Layout
	if rt.schema != nil {
		s.Reason, s.Detail = string(format.ReasonOf(why)), strings.TrimPrefix(why.Error(), format.ErrUnsure.Error()+": ")
		if rt.schema.Schema.UsesQueryID() {
			o.QueryID = queryIDFor(rt.schema.Schema, o.QueryID)
			s.QueryID = o.QueryID
		}
		// With that setting, the data has other columns than the shipper would take it to have.
		if !IsOn(s.Settings["insert_allow_materialized_columns"]) {
			layout = rt.layout
		}
		if err := in.count(b); err != nil {
			return Receipt{}, err
		}
	}
	queue, err := in.core.store.Queue(rt.table)
	if err != nil {
		return Receipt{}, err
	}
	receipt, err := in.store(ctx, b, queue, layout, o)
	rows := receipt.Written
	if s.Counted {
		rows = int64(b.batch.Rows)
	}
	return Receipt{Receipt: receipt, Rows: rows, Bytes: b.batch.Size, Verbatim: true, QueryID: o.QueryID}, err
}

// readVerbatim fills a new batch with the data, and returns all that says what it means.
func (in *Insert) readVerbatim(ctx context.Context, b *Body, parameters map[string]string) (*segment.Statement, error) {
	values := strings.EqualFold(in.head.Format, "Values")
	if err := b.restart(in.head.Data); err != nil {
		return nil, err
	}
	if values && in.route.kind != account {
		if harmless, err := statement.HarmlessValues(io.TeeReader(&b.text, batchWriter{b})); err != nil {
			return nil, err
		} else if !harmless {
			return nil, in.who.notQueued("an expression that could read with the proxy's rights")
		}
	} else if values {
		graph := sync.OnceValue(func() *depends.Graph { return in.core.graph.ForInsert(ctx) })
		isReader := func(function string) bool { return graph().FunctionReads(function) }
		if reads, err := statement.ValuesRead(io.TeeReader(&b.text, batchWriter{b}), isReader); err != nil {
			return nil, err
		} else if reads {
			// At delivery the table might have changed.
			return nil, in.who.notQueued("an expression that reads a table")
		}
	}
	_, err := io.Copy(batchWriter{b}, &b.text)
	if err == nil && values && len(parameters) > 0 {
		// One that the data does not use may be a secret that was meant for another query.
		parameters, _, err = statement.Request{Parameters: parameters}.PinValues(io.Discard, b.again(in.head.Data))
	}
	return in.statementWith(parameters), err
}

func (in *Insert) statementWith(parameters map[string]string) *segment.Statement {
	s := *in.route.verbatim
	if strings.EqualFold(in.head.Format, "Values") {
		s.Settings = maps.Clone(s.Settings)
		for name, value := range parameters {
			s.Settings["param_"+name] = value
		}
	}
	return &s
}

// count has the server parse a small batch without storing it. Its caller then hears of bad data
// at once, and need not wait for an INSERT, so that the batch can share one. If the server gives no
// clear answer, the batch stays uncounted.
func (in *Insert) count(b *Body) error {
	rt := in.route
	if b.batch.Size > insert.MaxBodyBytes || !rt.schema.Server.ParsesBodies || !in.core.cluster.Reachable() {
		return nil
	}
	if err := b.reserveParser(countMemory * b.batch.Size); err != nil {
		return err
	}
	data, err := io.ReadAll(b.again(in.head.Data))
	if err != nil {
		return err
	}
	meta := b.batch.Meta
	meta.Accepted = b.arrived
	body, err := insert.NewBody(rt.schema.Server, rt.schema.Columns, meta, bytes.NewReader(data))
	if body == nil {
		return err
	}
	rows, err := rt.counter.count(body)
	if rows > 0 {
		b.batch.Rows, b.batch.Statement.Counted = rows, true
	}
	return err
}

// checkEmpty has the server judge the statement of a verbatim insert without data, since nothing
// will be shipped that it could refuse. If the server does not answer, the insert succeeds.
func (in *Insert) checkEmpty(ctx context.Context) error {
	rt := in.route
	if rt.kind == producer || rt.schema == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, in.who.state.Shipping.VerdictTimeout.Std())
	defer cancel()
	err := in.core.insertNothing(ctx, in.who, insertScope{rt.table, in.head.Columns, rt.verbatim.Settings}, in.head.Format)
	if errors.Is(err, auth.ErrNoAnswer) {
		return nil
	}
	return err
}
