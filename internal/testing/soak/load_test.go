package soak

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// ledger is every batch that was ever sent, by number.
type ledger struct {
	tables []*table

	mu      sync.Mutex
	batches []*batch
}

func newLedger(db *chtest.Database, shapes ...shape) *ledger {
	l := &ledger{}
	for _, s := range shapes {
		l.tables = append(l.tables, newTable(db, s))
	}
	return l
}

// introduce has the proxy learn the schemas, so that an early outage does not make all verbatim.
func (l *ledger) introduce(t *testing.T, proxy *chtest.Proxy) {
	t.Helper()
	for _, table := range l.tables {
		proxy.Insert(table.String(), "JSONEachRow", "").MustOK(t)
	}
}

// add numbers a new batch. It carries the optional columns that its encoding can.
func (l *ledger) add(t *table, e *encoding, rows int, poison bool, optional ...string) *batch {
	// Without a list, a name that the proxy does not know yet is skipped, as ClickHouse skips it.
	optional = slices.DeleteFunc(optional, func(name string) bool { return e.fixed || e.unlisted && isAdded(name) })
	b := &batch{table: t, encoding: e, rows: rows, poison: poison, columns: append([]string{"b", "i", "s", "ok"}, optional...)}
	l.mu.Lock()
	defer l.mu.Unlock()
	b.number = len(l.batches)
	l.batches = append(l.batches, b)
	return b
}

func (l *ledger) keptRows() (rows int) {
	for _, b := range l.batches {
		if b.kept {
			rows += b.rows
		}
	}
	return rows
}

// traffic describes the producers. Its shares are percentages.
type traffic struct {
	producers        int
	pause            time.Duration
	verbatim, poison int
}

func (l *ledger) invent(d *dice, mix traffic) *batch {
	t, e, rows := pick(d, l.tables), pick(d, transcodedEncodings), 1+d.roll(8)
	if d.percent(mix.verbatim) {
		e = pick(d, verbatimEncodings)
	} else if d.percent(2) {
		rows = 100 + d.roll(900)
	}
	optional := slices.DeleteFunc(append(t.currentExtras(), "v", "d"), func(string) bool { return d.percent(40) })
	return l.add(t, e, rows, d.percent(mix.poison), optional...)
}

// produce starts producers that retry each batch under its key until it is taken or refused.
// stop lets each finish its batch, so the proxy must be running then.
func (l *ledger) produce(t *testing.T, proxy *chtest.Proxy, seed uint64, mix traffic) (stop func()) {
	inventing, enough := context.WithCancel(t.Context())
	var producers sync.WaitGroup
	for n := range mix.producers {
		producers.Go(func() {
			d := newDice(seed, uint64(100+n))
			var mine []*batch
			for inventing.Err() == nil {
				b := l.invent(d, mix)
				if !insist(t.Context(), proxy, b) && t.Context().Err() == nil {
					t.Errorf("%s was neither taken nor refused in %s", b, sendTimeout)
					return
				}
				if b.kept {
					mine = append(mine, b)
				}
				// A late repeat, perhaps after restarts and after its segment has gone. The audit would see it twice.
				if len(mine) > 0 && d.percent(5) {
					proxy.Do(pick(d, mine).request())
				}
				time.Sleep(d.upTo(mix.pause))
			}
		})
	}
	stop = func() {
		enough()
		producers.Wait()
	}
	t.Cleanup(stop)
	return stop
}

const sendTimeout = 3 * time.Minute

// insist retries a batch, and reports whether it got a final reply.
func insist(ctx context.Context, proxy *chtest.Proxy, b *batch) bool {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	for request := b.request(); !b.note(proxy.Do(request)); time.Sleep(30 * time.Millisecond) {
		if ctx.Err() != nil {
			return false
		}
	}
	return true
}
