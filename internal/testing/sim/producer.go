package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/sim/model"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// The first producer of each table has no keys.
const producersPerTable = 3

var errNoAnswer = errors.New("the proxy is down")

// produce writes batches until ctx ends. With keys it repeats each until it has an answer; without,
// it tries once.
func (r *run) produce(ctx context.Context, table model.Table, keyed bool) {
	for sleep(ctx, r.dice.duration(3*time.Second)) {
		b := &batch{
			table: table.Name, rows: 1 + r.dice.below(maxRows), keyed: keyed, poison: -1,
			verbatim: r.verbatim && r.dice.oneIn(4), waits: r.dice.oneIn(10),
		}
		if r.poison && r.dice.oneIn(20) {
			b.poison = r.dice.below(b.rows)
		}
		if column, ok := r.extra.Load(table.Name); ok {
			b.extra = column.(string)
		}
		r.history.begin(b)
		for !r.send(b) && keyed && sleep(ctx, r.dice.duration(time.Second)) {
		}
	}
}

// send reports whether the batch got a final answer.
func (r *run) send(b *batch) (answered bool) {
	receipt, err := ingest.Receipt{}, errNoAnswer
	r.withProxy(func(p *proxy) {
		if receipt, err = p.insert(b); !p.alive() {
			err = errNoAnswer
		}
	})
	if err == nil && b.keyed && r.traps.loseAck() {
		// The producer may not rely on an ack that it never got, but the judge may.
		r.history.ack(b, receipt)
		return false
	}
	rejection, rejected := errors.AsType[*wal.Rejection](err)
	if err == nil || rejected && rejection.Quarantined {
		r.history.ack(b, receipt)
		return true
	}
	r.history.note("%s gets: %v", b, err)
	return rejected || !errors.Is(err, errNoAnswer) && ingest.AsError(err).Kind == ingest.BadData
}

func (p *proxy) insert(b *batch) (ingest.Receipt, error) {
	caller, err := p.core.Identify(ingest.Claim{Credentials: auth.Credentials{User: p.run.config.ClickHouse.User}})
	must(err)
	head, text := b.request()
	insert, err := p.core.Prepare(p.ctx, caller, head)
	if err != nil {
		return ingest.Receipt{}, err
	}
	body, err := p.core.OpenBody(p.ctx, ingest.Source{Reader: strings.NewReader(text), Size: int64(len(text))})
	if err != nil {
		return ingest.Receipt{}, err
	}
	defer body.Close()
	var options ingest.WriteOptions
	if b.keyed {
		options.Token = fmt.Sprint("batch ", b.number)
	}
	if b.waits {
		options.Wait = 3 * time.Second
	}
	return insert.Write(p.ctx, body, options)
}

// request names its columns. ClickHouse itself would skip an unknown field that it does not name.
func (b *batch) request() (statement.Statement, string) {
	head := statement.Statement{Table: b.table, Format: model.JSONFormat, Columns: model.BaseColumns}
	if b.extra != "" {
		head.Columns = append(slices.Clip(head.Columns), b.extra)
	}
	open, end := "{", "}\n"
	if b.verbatim {
		head.Format, open, end = model.ValuesFormat, "(", ")\n"
	}
	var text strings.Builder
	for i := range b.rows {
		row := b.row(i)
		var cells []string
		for _, column := range head.Columns {
			if b.verbatim {
				// Only the server evaluates a function.
				cells = append(cells, fmt.Sprintf("abs(%d)", row[column]))
			} else {
				cells = append(cells, fmt.Sprintf("%q:%d", column, row[column]))
			}
		}
		text.WriteString(open + strings.Join(cells, ",") + end)
	}
	return head, text.String()
}

// resendKeyed is what the runbook advises after damage. Where nothing was damaged it must store nothing.
func (r *run) resendKeyed() {
	for _, b := range r.history.batches {
		// A dropped column would have the request refused.
		if !b.keyed || b.acked == 0 || r.history.dropped[b.extra] {
			continue
		}
		again := *b
		again.waits = false
		r.withProxy(func(p *proxy) {
			receipt, err := p.insert(&again)
			if _, rejected := errors.AsType[*wal.Rejection](err); err != nil && !rejected {
				r.history.violate(notDrained, "%s is refused with no fault about: %v", b, err)
			} else if b.resent = err == nil; !receipt.Duplicate {
				r.history.note("%s is stored again: %+v, %v", b, receipt, err)
			}
		})
	}
}

// replayQuarantine shows each entry to the judge first, since a replay takes it away.
func (r *run) replayQuarantine() {
	r.withProxy(func(p *proxy) {
		for _, e := range p.quarantine() {
			r.history.sawQuarantined(e)
			moved, err := p.shipper.Replay(e.ID, nil)
			r.history.note("the operator replays %s: %+v, %v", e.ID, moved, err)
		}
	})
}
