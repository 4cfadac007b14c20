package httpapi

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// maxCachedRoute bounds the text behind a cached route. It fits a list of a thousand columns.
const maxCachedRoute = 32 << 10

// route is all that is decided about an insert before its data is read. It never changes: a new
// schema or an expired admission makes a new one.
type route struct {
	admission
	// direct says why such inserts cannot be queued.
	direct string
	// known is nil while the table's schema has never been seen.
	known *catalog.Table
	// plan is nil if the statement alone settles the matter; noPlan then says how.
	plan   *format.Plan
	noPlan error
	layout *segment.Layout
	queue  *wal.Queue
	// verbatim describes a batch that the server must parse.
	verbatim  *segment.Statement
	byContent bool
}

// findRoute returns the query's route, from a cache unless renew is set.
func (c *call) findRoute(q *query, renew bool) (*route, error) {
	if rt := q.route.Load(); !renew && rt != nil && c.isCurrent(rt) {
		return rt, nil
	}
	key := append(c.scratch[:0], q.scope[:]...)
	key = appendField(appendField(appendField(key, q.Database), q.Table), q.Format)
	for _, name := range q.Columns {
		key = appendField(key, name)
	}
	own := maps.Clone(q.Settings)
	maps.DeleteFunc(own, func(name, _ string) bool { return name == tokenSetting || isIgnored(name) })
	for _, field := range flatten(own) {
		key = appendField(append(key, '='), field)
	}
	sum := sha256.Sum256(key)

	rt, ok := c.st.routes.Get(sum)
	if renew || !ok || !c.isCurrent(rt) {
		all := maps.Clone(q.settings)
		maps.Copy(all, own)
		var err error
		if rt, err = c.newRoute(q, sortSettings(all, q.Format)); err != nil {
			return nil, err
		}
		if rt.direct != "" || len(key)+len(c.r.URL.RawQuery) > maxCachedRoute {
			return rt, nil
		}
		c.st.routes.Add(sum, rt)
	}
	if q.head != nil {
		q.route.Store(rt)
	}
	return rt, nil
}

func (c *call) isCurrent(rt *route) bool {
	if !rt.until.IsZero() && c.start.After(rt.until) {
		return false
	}
	known, err := c.catalog.Lookup(c.r.Context(), rt.table)
	return known == rt.known && (err == nil || errors.Is(err, catalog.ErrUnavailable))
}

func (c *call) newRoute(q *query, set settings) (*route, error) {
	if name := cmp.Or(set.direct, set.unsafeFor(q.who.role)); name != "" {
		return &route{direct: "the setting " + strconv.Quote(name)}, nil
	}
	table := segment.Table{Database: cmp.Or(q.Database, q.database), Name: q.Table}
	admitted, err := c.admit(c.st, q.who, wish{table, q.Columns, set.kept()})
	if err != nil {
		return nil, err
	}
	rt := &route{admission: admitted}
	if name := set.unsafeFor(rt.role); name != "" {
		return &route{direct: "the setting " + strconv.Quote(name)}, nil
	}
	for name, value := range rt.profile {
		if _, given := set.parse[name]; !given {
			set.parse[name] = value
		}
	}
	options := c.st.Table(rt.table.String())
	rt.byContent = options.KeyByContent && !set.undeduplicated
	rt.verbatim = &segment.Statement{Columns: q.Columns, Format: q.Format, Settings: set.kept()}

	rt.known, err = c.catalog.Lookup(c.r.Context(), rt.table)
	switch {
	case errors.Is(err, catalog.ErrUnavailable):
		rt.noPlan = format.ErrUnsure
	case err != nil && rt.role == user:
		// The server has admitted the caller, so it is our account that cannot see the table.
		return &route{direct: "a table that the proxy's account cannot see"}, nil
	case err != nil:
		return nil, lookupRefusal(err, rt.admission)
	case len(set.other) > 0:
		rt.noPlan = format.ErrUnsure
	default:
		rt.plan, rt.noPlan = format.NewPlan(rt.known.Schema, q.Format, q.Columns, set.parse, c.st.formatLimits())
		rt.layout = segment.NewLayout(rt.known.Schema.Columns, set.insert)
	}
	if quorum := set.insert["insert_quorum"]; quorum != options.Settings["insert_quorum"] && !isReachableQuorum(quorum, rt.known) {
		return &route{direct: "an insert_quorum that the table may never reach"}, nil
	}
	if rt.known != nil {
		rt.queue, err = c.store.Queue(rt.table)
		return rt, err
	}
	return rt, nil
}

// isReachableQuorum reports whether a healthy table can surely gather the quorum. If it had too
// few replicas, the whole queue would wait behind one request for ever.
func isReachableQuorum(quorum string, table *catalog.Table) bool {
	if n, _ := strconv.Atoi(quorum); n <= 1 {
		return true
	}
	return table != nil && !slices.ContainsFunc(table.Sinks, func(s catalog.Sink) bool { return !s.MergeTree() || s.Replicated() })
}

// lookupRefusal is the reply to a table whose schema the server will not give to our account.
func lookupRefusal(err error, a admission) error {
	switch {
	case a.role == account:
		return err
	case clickhouse.Code(err) == proto.ErrAccessDenied:
		return denied.because("The proxy's account has no access to %s", a.table)
	default:
		// The server's own text suggests other tables.
		return unknownTable.because("Table %s does not exist", a.table)
	}
}

func (st *state) formatLimits() format.Limits {
	return format.Limits{Depth: st.Limits.MaxDepth, RowBytes: int(st.Limits.MaxRow)}
}
