package check

import (
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const maxDiscovered = 200

var neededGrant = regexp.MustCompile(`have the grant (.+?) ON (\S+?)\.?(?:\s|:|$)`)

// Engines that write elsewhere are left out: there even an insert of no rows can leave a trace.
const listTables = `SELECT database, name FROM system.tables
	WHERE database != 'system' AND NOT startsWith(name, '.inner') AND match(engine, 'MergeTree$|Log$|^(Distributed|Buffer|Null|Memory)$')
	ORDER BY database, name`

func (c *checker) tables(ctx context.Context, cluster *clickhouse.Cluster, endpoint *clickhouse.Endpoint, names []string, prove bool) {
	const subject = "tables"
	// A catalog of our own, since the data directory's belongs to the proxy.
	scratch, err := os.MkdirTemp(nearestExisting(c.cfg.Storage.Dir), ".check-")
	if err != nil {
		c.add(Fail, subject, "mend the disk first", "not checked: %v", err)
		return
	}
	defer os.RemoveAll(scratch)
	known, err := catalog.New(cluster, catalog.Options{Dir: scratch, Database: c.cfg.ClickHouse.Database, MaxTables: maxDiscovered, Log: zerolog.Nop()})
	if err != nil {
		c.add(Fail, subject, "mend the disk first", "not checked: %v", err)
		return
	}

	var tables []segment.Table
	for _, name := range names {
		if table, err := segment.ParseTable(name, known.Database()); err != nil {
			c.add(Fail, name, "write it as t or db.t", "%v", err)
		} else {
			tables = append(tables, table)
		}
	}
	if len(names) == 0 {
		tables = c.discover(ctx, endpoint, known.Database())
	}
	for _, table := range tables {
		c.table(ctx, known, endpoint, table)
	}
	if prove {
		c.prove(ctx, known, endpoint)
	}
}

func (c *checker) discover(ctx context.Context, endpoint *clickhouse.Endpoint, database string) []segment.Table {
	const subject, fix = "tables", "name the tables: chproxy-wal check db.t"
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	tables, err := clickhouse.Select[segment.Table](ctx, endpoint, listTables)
	tables = slices.DeleteFunc(tables, func(t segment.Table) bool {
		allowed := slices.ContainsFunc(c.cfg.Producers, func(p config.Producer) bool { return p.Allows(t.String()) })
		return t.Database != database && c.cfg.Table(t.String()).Match == "" && !allowed
	})
	switch {
	case err != nil:
		c.add(Warn, subject, fix, "they cannot be listed: %v", err)
	case len(tables) == 0:
		c.add(Warn, subject, fix, "the account sees none in the database %s", database)
	case len(tables) > maxDiscovered:
		c.add(Warn, subject, fix, "only the first %d of %d are checked", maxDiscovered, len(tables))
	}
	return tables[:min(len(tables), maxDiscovered)]
}

func (c *checker) table(ctx context.Context, known *catalog.Catalog, endpoint *clickhouse.Endpoint, name segment.Table) {
	subject, quoted := name.String(), clickhouse.QuoteTable(name.Database, name.Name)
	table, err := known.Since(ctx, endpoint, name, time.Time{})
	if err == nil {
		err = c.probe(ctx, endpoint, table)
	}
	switch code := clickhouse.Code(err); {
	case clickhouse.Has(code, clickhouse.MissingTable):
		c.add(Fail, subject, "create it; until then its rows are refused, or wait on disk", "does not exist")
	case code == proto.ErrAccessDenied:
		if needed := neededGrant.FindStringSubmatch(err.Error()); needed != nil && !strings.HasPrefix(needed[1], "SHOW") && strings.ReplaceAll(needed[2], "`", "") != subject {
			c.add(Fail, subject, c.grant(needed[1], needed[2]), "its views or expressions need a grant that the account lacks")
		} else {
			c.add(Fail, subject, c.grant("INSERT, SHOW TABLES, SHOW COLUMNS", quoted), "the account may not describe it or insert into it")
		}
	case err != nil:
		c.add(Fail, subject, "mend what the error names; until then its rows wait on disk", "%v", err)
	case len(table.Risks()) == 0:
		c.add(OK, subject, "", "%s", table.Guarantee())
	default:
		for _, risk := range table.Risks() {
			c.add(Warn, subject, risk.Fix, "%s: %s", table.Guarantee(), risk.Problem)
		}
	}
}

// probe sends the shipper's own statements with no rows, and names the grants that only some tables need.
func (c *checker) probe(ctx context.Context, endpoint *clickhouse.Endpoint, table *catalog.Table) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	subject := table.Name.String()
	try := func(avoid insert.Feature) error {
		request := insert.Empty(table, insert.Options{Settings: c.cfg.Table(subject).Settings, Avoid: avoid})
		if request.Reason != nil {
			return request.Reason
		}
		_, err := endpoint.Server().Insert(ctx, request.Probe())
		return err
	}
	err := try(insert.TypedFormat)
	if insert.DeniesInput(err) {
		c.add(Warn, subject, c.grant("CREATE TEMPORARY TABLE", "*.*"), "the account may not use input() or format(), so queued rows cannot follow an ALTER, and requests that only the server can parse do not merge")
		err = try(insert.InputFunction)
	} else if err == nil {
		err = try(0)
	}

	c.fastPath(table)

	lacks := func(is func(catalog.Sink) bool) bool { return slices.ContainsFunc(table.Sinks, is) }
	if lacks(func(s catalog.Sink) bool { return s.Replicated() && !s.KeeperPathReadable }) {
		c.add(Warn, subject, c.grant("SELECT", "system.replicas"), "the account cannot tell replicas apart, so an insert in doubt waits for its own server")
	}
	if !table.Server.KnowsPlainWindow() && lacks(func(s catalog.Sink) bool { return s.MergeTree() && !s.Replicated() && s.Window == 0 }) {
		c.add(Warn, subject, c.grant("SELECT", "system.merge_tree_settings"), "the server's default deduplication window cannot be read, and is taken for 0")
	}
	for _, sink := range table.Sinks {
		if !c.cfg.Shipping.EnableDeduplication || !sink.MergeTree() || sink.Window > 0 || sink.WindowUnread {
			continue
		}
		// An older server cannot be asked this, and gives an error.
		quoted := clickhouse.QuoteTable(sink.Name.Database, sink.Name.Name)
		if granted, _ := endpoint.Query(ctx, clickhouse.Query{SQL: "CHECK GRANT ALTER SETTINGS ON " + quoted}); string(granted) == "0\n" {
			c.add(Warn, subject, c.grant("ALTER SETTINGS", quoted), "shipping.enable_deduplication is on, but the account may not give %s a window", sink.Name)
		}
	}
	return err
}

// fastPath names what makes the server parse a table's requests. The status counts those that it has had to.
func (c *checker) fastPath(table *catalog.Table) {
	subject := table.Name.String()
	limits := format.Limits{Depth: c.cfg.Limits.MaxDepth, RowBytes: int(c.cfg.Limits.MaxRow)}
	var formats []string
	var why error
	for _, name := range []string{"JSONEachRow", "CSV", "TabSeparated", "Values", "RowBinary", "Native"} {
		if _, err := format.NewPlan(table.Schema, name, nil, nil, limits); errors.Is(err, format.ErrUnsure) {
			formats, why = append(formats, name), err
		}
	}
	if why != nil {
		c.add(OK, subject, "", "slower path: all requests in %s are %v", strings.Join(formats, ", "), why)
	}
	for _, column := range chtype.Layout(table.Columns) {
		if parsed, err := chtype.Parse(column.Type); err != nil || !parsed.Known() {
			c.add(OK, subject, "", "slower path: requests with a value for %s are left for ClickHouse to parse, since its type %s is not transcoded", column.Name, column.Type)
		}
	}
}
