package sim

import (
	"context"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/sim/model"
)

const (
	overtakenOrDropped rule = "a TRUNCATE does not find the rows that were acknowledged since the last one"
	forgottenEarly     rule = "a key is forgotten though its table was not emptied"
)

// reloader loads one batch again and again under one key, and truncates its table in between. The
// model keeps all rows, so a TRUNCATE is only a place in the list of those that it has stored.
type reloader struct {
	*run
	batch *batch
	// emptiedAt is that place, for the last TRUNCATE.
	emptiedAt int
}

func (r *run) reload(ctx context.Context) {
	table := model.Table{Name: "reloaded", Window: 10000, Seconds: 3600, Replicated: r.tables[0].Replicated}
	r.cluster.Create(table)
	l := reloader{run: r, batch: &batch{table: table.Name, rows: 1, keyed: true, poison: -1}}
	r.history.begin(l.batch)
	for sleep(ctx, r.dice.duration(time.Second)) {
		if r.send(l.batch) && sleep(ctx, r.dice.duration(time.Second)) {
			r.withProxy(l.truncate)
		}
	}
}

func (l *reloader) truncate(p *proxy) {
	caller, err := p.core.Identify(ingest.Claim{Credentials: auth.Credentials{User: l.config.ClickHouse.User}})
	must(err)
	statement, err := p.core.BeginStatement(p.ctx, caller, ingest.Query{Text: []byte("TRUNCATE " + l.batch.table)})
	if err != nil || !p.alive() {
		l.history.note("the TRUNCATE is not sent: %v", err)
		return
	}
	if l.dice.oneIn(4) {
		statement.End(clickhouse.NewException(proto.ErrAccessDenied, "Not enough privileges"))
		if receipt, err := p.insert(l.batch); err == nil && p.alive() && !receipt.Duplicate && !l.anyDamage() {
			l.history.violate(forgottenEarly, "%s is stored again: %+v", l.batch, receipt)
		}
		return
	}

	stored := l.cluster.Stored(l.batch.table)
	l.history.note("%s is truncated, with %d rows", l.batch.table, len(stored)-l.emptiedAt)
	if len(stored) == l.emptiedAt && !l.anyDamage() && !slices.ContainsFunc(p.quarantine(), func(e entry) bool { return slices.Contains(e.rows, l.batch.id(0)) }) {
		l.history.violate(overtakenOrDropped, "%s", l.batch)
	}
	l.emptiedAt = len(stored)
	// The proxy may crash before the reply, and the reply may be lost.
	time.Sleep(l.dice.duration(2 * time.Second))
	statement.End(pick(l.dice, nil, nil, model.ErrReset))
}

// anyDamage excuses a lost row and a freed key. The other producers' batches show how damage is dealt with.
func (l *reloader) anyDamage() (found bool) {
	l.history.record(func() { found = len(l.history.damaged) > 0 })
	return found
}
