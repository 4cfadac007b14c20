package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/depends"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const (
	// probeTimeout is how long a statement waits to learn that an outage has just ended.
	probeTimeout = 250 * time.Millisecond
	// maxNamed bounds the tables that Pending lists.
	maxNamed = 20
)

var (
	errUnchecked = errors.New("ClickHouse cannot be asked to check these credentials")
	errNoWait    = errors.New("the request declines to wait")
)

// overtaken is a table that has rows from before a statement, and why they are still queued.
type overtaken struct {
	wal.Barrier
	// known means that the statement is known to involve the table. Otherwise it only may.
	known bool
	cause error
}

// awaitRows fills in pending, and refuses a statement that must not overtake those rows.
func (s *Statement) awaitRows(ctx context.Context) error {
	timeout, waits := s.timeout()
	if !waits {
		return nil
	}
	// Taken first, so that inserts which come later cannot prolong the wait.
	barriers := s.core.store.Barriers()
	if len(barriers) == 0 {
		return nil
	}
	s.core.noticeRecovery(ctx, barriers)
	if err := s.checkCaller(); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	order, chosen := s.choose(ctx, barriers, timeout)
	if order == statement.Mends && s.query.Wait == nil {
		waiting, cancel = context.WithTimeout(waiting, s.who.state.Barriers.Timeout.Std())
		defer cancel()
	}

	for _, o := range chosen {
		if s.checked && (timeout > 0 || order == statement.Changes) {
			o.Hurry()
		}
		if s.checked && timeout > 0 && order == statement.Changes {
			// The table may have been mended since the last attempt, and a refusal costs more than a wait.
			o.Retry()
		}
	}
	if !s.checked {
		cancel()
	}
	for _, o := range chosen {
		switch o.cause = o.Wait(waiting); {
		case ctx.Err() != nil:
			return CutOff.Errorf("The request ended while it waited for queued rows")
		case o.cause == nil:
			continue
		case !errors.Is(o.cause, waiting.Err()):
		case !s.checked:
			o.cause = errUnchecked
		case timeout == 0:
			o.cause = errNoWait
		default:
			o.cause = errTooSlow(s.began)
			if time.Since(s.began) >= s.who.state.Barriers.Timeout.Std() {
				o.GiveUp(o.cause)
			}
		}
		if order == statement.Changes && !errors.Is(o.cause, wal.ErrPaused) && !s.createsMissing(ctx, o) {
			return s.refusal(o)
		}
		s.pending = append(s.pending, o)
	}
	return nil
}

func errTooSlow(since time.Time) error {
	return fmt.Errorf("ClickHouse has not confirmed them within %s", time.Since(since).Round(100*time.Millisecond))
}

// timeout returns how long the statement may wait, or false if queued rows are nothing to it.
func (s *Statement) timeout() (time.Duration, bool) {
	switch limits, order := s.who.state.Barriers, s.effects.Order; {
	case order == statement.Independent:
		return 0, false
	case s.effects.NoWait:
		return 0, true
	case s.query.Wait != nil:
		return *s.query.Wait, true
	case order == statement.Changes:
		return limits.ChangeTimeout.Std(), true
	default:
		return limits.Timeout.Std(), limits.Reads || order != statement.Reads
	}
}

// noticeRecovery keeps a statement that finds the server back from overtaking the outage's backlog.
func (c *Core) noticeRecovery(ctx context.Context, barriers []wal.Barrier) {
	if c.cluster.Reachable() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if c.cluster.Probe(ctx); c.cluster.Reachable() {
		for _, b := range barriers {
			b.Retry()
		}
	}
}

// choose returns the barriers that the statement must pass, and its order in the light of what
// its names stand for. It hurries the tables that it names before it asks about others.
func (s *Statement) choose(ctx context.Context, barriers []wal.Barrier, timeout time.Duration) (statement.Order, []overtaken) {
	e := &s.effects
	var chosen []overtaken
	others := slices.DeleteFunc(barriers, func(b wal.Barrier) bool {
		named := depends.Names(e, s.database, b.Table())
		if named {
			chosen = append(chosen, overtaken{Barrier: b, known: true})
		}
		return named
	})
	order, ifAbsent := e.Order, s.kind == statement.CreateIfNotExists && !e.UnknownTargets && len(e.Targets) > 0
	if ifAbsent && s.query.Repeated {
		// Unless the object was dropped behind our back this does nothing, and an outage must not refuse it.
		order = min(order, statement.Mends)
	}
	if len(others) == 0 && !ifAbsent && !e.Removes || !s.checked {
		for _, b := range others {
			chosen = append(chosen, overtaken{Barrier: b})
		}
		return order, chosen
	}
	for _, o := range chosen {
		if timeout > 0 && !ifAbsent {
			o.Hurry()
		}
	}

	// Without an answer all tables are taken, and they need the rest of the time.
	ctx, cancel := context.WithTimeout(ctx, timeout/2)
	defer cancel()
	graph, reach := s.reach(ctx)
	if ifAbsent && graph.Has(e.Targets[0], s.database) {
		return statement.Independent, nil
	}
	if e.Removes && !e.UnknownTargets && graph.AreViews(e.Targets, s.database) {
		// A view that throws may be what the rows are stuck on.
		order = statement.Mends
	}
	for _, b := range others {
		if awaits, known := reach.Awaits(b.Table()); awaits {
			chosen = append(chosen, overtaken{Barrier: b, known: known})
		}
	}
	return order, chosen
}

// reach asks the server how tables depend on each other. Reads and inserts come often, and do with
// a recent answer if that knows all their tables.
func (s *Statement) reach(ctx context.Context) (*depends.Graph, depends.Reach) {
	if e := &s.effects; e.Order == statement.Reads || e.Inserts {
		graph := s.core.graph.Graph(ctx, time.Time{})
		if reach := graph.Reach(e, s.database); !reach.Misses() {
			return graph, reach
		}
	}
	graph := s.core.graph.Graph(ctx, s.began)
	return graph, graph.Reach(&s.effects, s.database)
}

// createsMissing reports whether the statement brings a table or database for lack of which the rows are stuck.
func (s *Statement) createsMissing(ctx context.Context, o overtaken) bool {
	if !s.effects.Creates || !clickhouse.Has(clickhouse.Code(o.cause), clickhouse.MissingTable) {
		return false
	}
	graph, _ := s.reach(ctx)
	return slices.ContainsFunc(s.effects.Targets, func(name statement.Name) bool {
		return slices.ContainsFunc(graph.MissingFor(o.Table()), depends.Matcher(name, s.database))
	})
}

// nameOf returns "*" for a table that the caller may not know of.
func (s *Statement) nameOf(o overtaken) string {
	// The graph is read with our rights, so a pattern would let any user list the tables that have rows queued.
	guesses := slices.ContainsFunc(s.effects.Targets, isWildcard) || slices.ContainsFunc(s.effects.Sources, isWildcard)
	if s.who.kind == account || s.checked && o.known && !guesses {
		return o.Table().String()
	}
	return "*"
}

func isWildcard(name statement.Name) bool {
	return name.Pattern || name.AnyDatabase || name.Table == ""
}

// Pending names the tables whose earlier rows are still queued, so that the statement goes ahead
// without them. "*" stands for tables that are not listed.
func (s *Statement) Pending() (names []string) {
	for i, o := range s.pending {
		if i == maxNamed {
			names = append(names, "*")
			break
		}
		names = append(names, s.nameOf(o))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s *Statement) refusal(o overtaken) error {
	if !s.checked {
		return Unreachable.Errorf("The statement was not run: rows are queued in the proxy, and %v", errUnchecked)
	}
	table, cause := s.nameOf(o), o.cause.Error()
	if exception, ok := errors.AsType[*clickhouse.Exception](o.cause); ok && s.who.kind != account {
		// Its text may quote other callers' rows.
		cause = "ClickHouse refuses them with " + cmp.Or(exception.Name(), exception.Code.String())
	}
	if table == "*" {
		table = "a table that it may involve"
	}
	return Unreachable.Errorf("The statement was not run, since it must come after rows that the proxy still holds for %s. Cause: %s. "+
		"Mend that and try again; or run `chproxy-wal set-aside` on the table to move the rows to quarantine; "+
		"or run `chproxy-wal pause` on it to let statements go first", table, cause)
}
