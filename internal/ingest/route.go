package ingest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"strconv"
	"weak"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// maxCachedRoute bounds the text behind a cached route. It fits a list of a thousand columns.
const maxCachedRoute = 32 << 10

// route is all that is decided about an insert before its data is read. It never changes: a new
// schema or an expired admission makes a new one.
type route struct {
	// name is what the route was made for, beside the caller.
	name routeName
	// self does not keep the route in memory once the cache has dropped it.
	self *weak.Pointer[route]
	admission
	// schema is nil while the table has never been seen.
	schema *catalog.Table
	// plan is nil if the statement alone shows that we cannot transcode; planErr then says why.
	plan    *format.Plan
	planErr error
	layout  *segment.Layout
	queue   *wal.Queue
	// verbatim describes a batch that the server must parse.
	verbatim     *segment.Statement
	counter      *counter
	keyByContent bool
	header       routeHeader
	// options are the table's, from the configuration.
	options config.Table
}

// routeName is the part of a statement that its route depends on.
type routeName struct {
	database, table, format string
	columns                 []string
	settings                map[string]string
}

func routeNameOf(head *statement.Statement) routeName {
	settings := maps.Clone(head.Settings)
	maps.DeleteFunc(settings, func(name, _ string) bool { return isIgnored(name) })
	return routeName{head.Database, head.Table, head.Format, head.Columns, settings}
}

func (n *routeName) equal(other *routeName) bool {
	return n.database == other.database && n.table == other.table && n.format == other.format &&
		slices.Equal(n.columns, other.columns) && maps.Equal(n.settings, other.settings)
}

// cacheKey returns the key of a caller's route, and the length of the text behind it.
func (n *routeName) cacheKey(who *Caller) (key digest, length int) {
	text := append(make([]byte, 0, 512), who.claimDigest[:]...)
	text = AppendField(AppendField(AppendField(text, n.database), n.table), n.format)
	for _, column := range n.columns {
		text = AppendField(text, column)
	}
	for _, field := range flatten(n.settings) {
		text = AppendField(append(text, '='), field)
	}
	return sha256.Sum256(text), len(text) + who.claimSize
}

// AppendField adds text to the input of a cache's digest, so that it cannot run into its neighbour.
func AppendField(dst []byte, text string) []byte {
	return append(append(strconv.AppendInt(dst, int64(len(text)), 10), ':'), text...)
}

// findRoute returns a statement's route, from a cache if that has a current one.
func (c *Core) findRoute(ctx context.Context, who *Caller, head *statement.Statement) (*route, error) {
	name := routeNameOf(head)
	if last := who.lastRoute.Load(); last != nil {
		if rt := last.Value(); rt != nil && rt.name.equal(&name) && c.isCurrent(ctx, rt) {
			return rt, nil
		}
	}
	key, _ := name.cacheKey(who)
	if rt, ok := who.state.routes.Get(key); ok && c.isCurrent(ctx, rt) {
		who.lastRoute.Store(rt.self)
		return rt, nil
	}
	return c.renewRoute(ctx, who, head)
}

// renewRoute makes a statement's route and caches it.
func (c *Core) renewRoute(ctx context.Context, who *Caller, head *statement.Statement) (*route, error) {
	rt, err := c.newRoute(ctx, who, routeNameOf(head))
	if err != nil {
		return nil, err
	}
	if key, length := rt.name.cacheKey(who); length <= maxCachedRoute {
		rt.self = new(weak.Make(rt))
		who.state.routes.Add(key, rt, rt.memory(length))
		who.lastRoute.Store(rt.self)
	}
	return rt, nil
}

// withoutSchema returns the route as it would be for a table that has never been seen.
func (rt *route) withoutSchema() *route {
	return &route{name: rt.name, admission: rt.admission, verbatim: rt.verbatim, keyByContent: rt.keyByContent, options: rt.options}
}

// memory estimates what a route holds: its text in several forms, and a plan and a layout, which
// have entries for each column.
func (rt *route) memory(textLength int) int {
	bytes := 2<<10 + budget.HeadCopies*textLength
	if rt.schema != nil {
		bytes += 256 * len(rt.schema.Schema.Columns)
	}
	return bytes
}

func (c *Core) isCurrent(ctx context.Context, rt *route) bool {
	if c.expired(&rt.admission) {
		return false
	}
	schema, err := c.catalog.Lookup(ctx, rt.table)
	return schema == rt.schema && (err == nil || errors.Is(err, catalog.ErrUnavailable))
}

func (c *Core) newRoute(ctx context.Context, who *Caller, name routeName) (*route, error) {
	all := map[string]string{}
	maps.Copy(all, who.claim.Settings)
	maps.Copy(all, name.settings)
	set := sortSettings(all, name.format)
	if setting := cmp.Or(set.direct, set.unsafeFor(who.kind)); setting != "" {
		return nil, who.notQueued("the setting " + strconv.Quote(setting))
	}
	table := segment.Table{Database: cmp.Or(name.database, who.claim.Database), Name: name.table}
	admitted, err := c.admit(who, insertScope{table, name.columns, set.kept()})
	if err != nil {
		return nil, err
	}
	// A caller without credentials may have been admitted as a producer, who may set less.
	if setting := set.unsafeFor(admitted.kind); setting != "" {
		return nil, who.notQueued("the setting " + strconv.Quote(setting))
	}
	for setting, value := range admitted.profile {
		if _, given := set.parse[setting]; !given {
			set.parse[setting] = value
		}
	}
	options := who.state.Table(admitted.table.String())
	rt := &route{name: name, admission: admitted, options: options, keyByContent: options.KeyByContent && !set.undeduplicated}
	if rt.schema, err = c.catalog.Lookup(ctx, rt.table); rt.schema != nil {
		set.dropDefaults(rt.schema.Server.Values, options.Settings)
	}
	rt.verbatim = &segment.Statement{Columns: name.columns, Format: name.format, Settings: set.kept()}
	switch {
	case errors.Is(err, catalog.ErrUnavailable):
		rt.planErr = format.ErrUnsure
	case err != nil && rt.kind == user:
		// The server has admitted the caller, so it is our account that cannot see the table.
		return nil, who.notQueued("a table that the proxy's account cannot see")
	case err != nil:
		return nil, lookupError(err, admitted)
	case len(set.other) > 0:
		rt.planErr = format.UnsureOfSetting(slices.Min(slices.Collect(maps.Keys(set.other))))
	default:
		rt.plan, rt.planErr = format.NewPlan(rt.schema.Schema, name.format, name.columns, set.parse, who.state.formatLimits())
		if rt.plan != nil {
			alone := len(rt.schema.Sinks) == 1 && rt.schema.Sinks[0].MergeTree() && rt.schema.Sinks[0].Name == rt.table
			maps.Copy(set.insert, rt.plan.DeliverySettings(!alone))
		}
	}
	if quorum := set.insert["insert_quorum"]; quorum != options.Settings["insert_quorum"] && !isReachableQuorum(quorum, rt.schema) {
		return nil, who.notQueued("an insert_quorum that the table may never reach")
	}
	if rt.schema != nil {
		c.noteSchema(rt.schema)
		rt.layout = segment.NewLayout(rt.schema.Schema.Columns, set.insert)
		rt.counter = &counter{cluster: c.cluster, table: rt.schema, settings: options.Settings}
		rt.queue, err = c.store.Queue(rt.table)
		return rt, err
	}
	return rt, nil
}

// notQueued returns the error for an insert that must not be queued. A producer has no
// credentials under which the server could run it, and is refused.
func (who *Caller) notQueued(cause string) error {
	if who.kind == producer {
		return Denied.Errorf("A producer's token does not allow an insert with %s", cause)
	}
	return &DirectError{Cause: cause}
}

// isReachableQuorum reports whether a healthy table can surely gather the quorum. If it had too
// few replicas, the whole queue would wait behind one request for ever.
func isReachableQuorum(quorum string, table *catalog.Table) bool {
	if n, _ := strconv.Atoi(quorum); n <= 1 {
		return true
	}
	return table != nil && !slices.ContainsFunc(table.Sinks, func(s catalog.Sink) bool { return !s.MergeTree() || s.Replicated() })
}

// lookupError is the refusal for a table whose schema the server will not give to our account.
func lookupError(err error, a admission) error {
	switch {
	case a.kind == account:
		return err
	case clickhouse.Code(err) == proto.ErrAccessDenied:
		return Denied.Errorf("The proxy's account has no access to %s", a.table)
	default:
		// The server's own text suggests other tables, which this caller may not know of.
		return UnknownTable.Errorf("Table %s does not exist", a.table)
	}
}
