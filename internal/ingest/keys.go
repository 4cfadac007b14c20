package ingest

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/depends"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/keyscope"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// This file forgets a table's keys where ClickHouse forgets its tokens. It learns of that from the
// statements that pass, and for those that bypass the proxy, by asking the server.

const (
	// maxKeyLife covers streams, which outlive idempotency keys unless those are configured otherwise.
	maxKeyLife = 30 * 24 * time.Hour
	// identityTrust is how often a table that gets new keys is checked for being the same one.
	identityTrust = 5 * time.Second
	// A repeat waits longer for that check than a new key does, since its rows depend on the answer.
	identityTimeout, repeatTimeout = 500 * time.Millisecond, 2 * time.Second
	// maxPassedToken bounds a token that the shipper writes into its statement.
	maxPassedToken = 4 << 10
)

// tableWatch is what the core remembers of a table, in memory.
type tableWatch struct {
	// schema is the latest that noteSchema has seen.
	schema atomic.Pointer[catalog.Table]
	// asked is when the server was last asked for the table's identity, in Unix nanoseconds.
	asked atomic.Int64
	// asking is held across that question. It guards repeatsChecked, the time of the last one for a repeat.
	asking         chan struct{}
	repeatsChecked time.Time
	// mutated means that a statement may have deleted all rows, after which the server still knows their tokens.
	mutated atomic.Bool
}

func (c *Core) watch(table segment.Table) *tableWatch {
	if w, ok := c.watches.Get(table); ok {
		return w
	}
	w := &tableWatch{asking: make(chan struct{}, 1)}
	if earlier, found, _ := c.watches.PeekOrAdd(table, w); found {
		return earlier
	}
	return w
}

// setToken gives a batch the key for its caller's token.
func (c *Core) setToken(ctx context.Context, queue *wal.Queue, batch *segment.Batch, token string, passed bool) (err error) {
	if passed && len(token) > maxPassedToken {
		return TooLarge.Errorf("The token has %d bytes, and a table with pass_tokens takes at most %d", len(token), maxPassedToken)
	} else if passed {
		batch.Token = token
	}
	batch.Key, err = c.scopedKey(ctx, queue, segment.NewKey("given", token))
	return err
}

// setContentKey is for a table that recognises repeats by content. The key covers the data as sent,
// since stored rows differ by the time that fills a DEFAULT now().
func (c *Core) setContentKey(ctx context.Context, queue *wal.Queue, b *Body, dataAt int, s *segment.Statement) error {
	sum, err := b.hash(dataAt)
	if err == nil {
		key := segment.NewKey("content", fmt.Sprintf("%q %q %q", s.Format, s.Columns, flatten(s.Settings)), string(sum))
		b.batch.Key, err = c.scopedKey(ctx, queue, key)
	}
	return err
}

// scopedKey returns what to give the queue for a key or for the name of a stream.
func (c *Core) scopedKey(ctx context.Context, queue *wal.Queue, key segment.Key) (segment.Key, error) {
	table, arrived := queue.Table(), time.Now()
	scoped, err := c.scopes.Key(table, key)
	if err != nil {
		return key, err
	}
	w := c.watch(table)
	left, delivered := queue.KeyHasLeft(scoped)
	timeout := repeatTimeout
	if !left {
		asked := w.asked.Load()
		if arrived.Sub(time.Unix(0, asked)) < identityTrust || !w.asked.CompareAndSwap(asked, arrived.UnixNano()) {
			return scoped, nil
		}
		timeout = identityTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := c.checkIdentity(ctx, table, w, delivered); err != nil {
		return key, err
	}
	return c.scopes.Key(table, key)
}

// checkIdentity forgets the table's keys if another table has taken its name, or if it should have
// rows and has none. Without an answer the keys stand, since a retry in an outage relies on them.
func (c *Core) checkIdentity(ctx context.Context, table segment.Table, w *tableWatch, hadRows bool) error {
	endpoint := c.cluster.Pick()
	if endpoint == nil {
		return nil
	}
	server, ok := endpoint.Server().(clickhouse.Surveyor)
	if !ok {
		return nil
	}
	salt, arrived := c.scopes.Salt(table), time.Now()
	select {
	case w.asking <- struct{}{}:
		defer func() { <-w.asking }()
	case <-ctx.Done():
		return nil
	}
	if c.scopes.Salt(table) != salt || w.repeatsChecked.After(arrived) {
		// Those who waited together share one question.
		return nil
	}
	began := time.Now()
	identity, err := server.Identity(ctx, table)
	if err != nil {
		c.log.Debug().Err(err).Stringer("table", table).Msg("cannot check that a table is still the one that its keys are for")
		return nil
	}
	if hadRows {
		w.repeatsChecked = began
	}
	if identity.HasRows {
		w.mutated.Store(false)
	}
	return c.scopes.Observe(table, keyscope.Sighting{
		Salt: salt, Node: identity.Node, UUID: identity.UUID, Emptied: hadRows && identity.Empty && !w.mutated.Load(),
	})
}

// doubtKeys records, before the statement is sent, whose keys it may outdate.
func (s *Statement) doubtKeys(ctx context.Context) (err error) {
	e := &s.effects
	if !e.ForgetsTokens && !e.Deletes || s.core.scopes.IsEmpty() {
		return nil
	}
	// A caller who is not checked causes no write. Its statement can hardly run, and settleKeys covers the rest.
	if err := s.checkCaller(); err != nil || !s.checked {
		return err
	}
	if e.ForgetsTokens = e.ForgetsTokens || !s.serverKeepsTokens(ctx); !e.ForgetsTokens {
		return nil
	}
	graph, reach := s.reach(ctx)
	tables := s.targetTables()
	feeds := reach.ChangesRowsOf
	if graph == nil {
		feeds = s.lastFedTarget
	}
	if named := tables.Also; !graph.AreViews(e.Targets, s.database) {
		tables.Also = func(table segment.Table) bool { return named(table) || feeds(table) }
	}
	s.keys, err = s.core.scopes.Begin(tables)
	return err
}

// serverKeepsTokens reports whether the table of a DELETE surely has a deduplication window. Without
// one the server would store the deleted rows if they came again, so our keys must not drop them.
func (s *Statement) serverKeepsTokens(ctx context.Context) bool {
	table, exact := depends.Exact(s.effects.Targets[0], s.database)
	if !exact || s.effects.UnknownTargets {
		return false
	}
	schema, err := s.core.catalog.Lookup(ctx, table)
	return err == nil && len(schema.Sinks) > 0 && schema.Sinks[0].Window > 0
}

// lastFedTarget reports whether a table's rows went to one that the statement names, by its last
// known schema. To doubt all keys instead would double retries just when the server is in trouble.
func (s *Statement) lastFedTarget(table segment.Table) bool {
	w, ok := s.core.watches.Peek(table)
	if !ok || w.schema.Load() == nil {
		return false
	}
	targets := &statement.Effects{Targets: s.effects.Targets}
	return slices.ContainsFunc(w.schema.Load().Sinks, func(sink catalog.Sink) bool { return depends.Names(targets, s.database, sink.Name) })
}

// targetTables returns the tables that the statement's own text may be about.
func (s *Statement) targetTables() keyscope.Tables {
	var tables keyscope.Tables
	var inexact []func(segment.Table) bool
	for _, name := range s.effects.Targets {
		if table, _ := depends.Exact(name, s.database); table.Database != "" {
			tables.Named = append(tables.Named, table)
		} else {
			inexact = append(inexact, depends.Matcher(name, s.database))
		}
	}
	if s.effects.UnknownTargets {
		tables.Named = append(tables.Named, segment.Table{})
	}
	tables.Also = func(table segment.Table) bool {
		return slices.ContainsFunc(inexact, func(matches func(segment.Table) bool) bool { return matches(table) })
	}
	return tables
}

// settleKeys forgets or moves the keys that the statement has outdated, if it ran.
func (s *Statement) settleKeys(ran, succeeded bool) {
	c, e := s.core, &s.effects
	var err error
	switch {
	case !ran && s.keys != nil:
		err = s.keys.Cancel()
	case !ran:
	case e.ForgetsTokens:
		if s.keys == nil {
			s.keys, err = c.scopes.Begin(s.targetTables())
		}
		if err == nil {
			err = s.keys.Commit(s.moves(succeeded))
		}
	case succeeded && e.Deletes:
		for _, name := range e.Targets {
			if table, exact := depends.Exact(name, s.database); exact && c.scopes.Salt(table) != "" {
				c.watch(table).mutated.Store(true)
			}
		}
	}
	if err != nil {
		c.log.Warn().Err(err).Msg("keyed inserts are refused until the disk works again")
	}
}

// moves returns the renames whose keys surely go with their tables. Rows that are still queued will
// go to whichever table has the name by then.
func (s *Statement) moves(succeeded bool) (moves []keyscope.Move) {
	if !succeeded || s.query.HasSession || len(s.pending) > 0 {
		return nil
	}
	for _, m := range s.effects.Moves {
		from, fromExact := depends.Exact(m.From, s.database)
		to, toExact := depends.Exact(m.To, s.database)
		if !fromExact || !toExact {
			return nil
		}
		moves = append(moves, keyscope.Move{From: from, To: to, Swap: m.Swap})
	}
	return moves
}
