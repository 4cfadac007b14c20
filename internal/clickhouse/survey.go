package clickhouse

import (
	"context"
	"fmt"
	"regexp"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// MayReadTable matches, among others, the expressions in a table's definition that read another table.
var MayReadTable = regexp.MustCompile(`(?i)\b(dict[a-z]\w*|joinGet\w*|(global)?(not)?(null)?in)\(|\b(IN|SELECT)\b`)

// inOwnDatabases is a condition on system.tables. Listing a database of another engine would have
// the server ask a third one.
const inOwnDatabases = "database IN (SELECT name FROM system.databases WHERE lower(name) NOT IN ('system', 'information_schema')" +
	" AND engine IN ('Atomic', 'Ordinary', 'Replicated', 'Shared', 'Memory', 'Lazy', 'Overlay'))"

// Surveyor is a Server that can tell how its tables depend on each other, and what has become of
// one. Delivery does not need that, so a Server may lack it.
type Surveyor interface {
	// Objects returns the tables, views and dictionaries that our account can see.
	Objects(ctx context.Context) ([]Object, error)
	// Functions returns the CREATE statements of the functions that users have defined, by name.
	Functions(ctx context.Context) (map[string]string, error)
	// ShowsAll reports whether Objects surely leaves out nothing for lack of rights.
	ShowsAll(ctx context.Context) bool
	// Identity says which table has the name at this moment.
	Identity(ctx context.Context, table segment.Table) (Identity, error)
}

// Object is a row of system.tables.
type Object struct {
	segment.Table
	UUID   string `json:"uuid"`
	Engine string `json:"engine"`
	// Create is left out for a table that stores its rows and surely refers to no other.
	Create string `json:"create"`
	// KeepsOrder means that what the table ends up with depends on the order of its inserts.
	KeepsOrder bool `json:"keeps_order"`
	// ViewDatabases and ViewNames are the materialized views that it feeds, visible or not.
	ViewDatabases []string `json:"dependencies_database"`
	ViewNames     []string `json:"dependencies_table"`
}

// Identity is what one node has under a table's name.
type Identity struct {
	Node string `json:"node"`
	// UUID is empty if there is no such table, and all zeros in a database that gives none.
	UUID string `json:"id"`
	// Empty and HasRows are both false unless the table is a MergeTree.
	Empty   bool `json:"is_empty"`
	HasRows bool `json:"has_rows"`
}

func (h overHTTP) Objects(ctx context.Context) ([]Object, error) {
	const (
		// A ReplacingMergeTree with a version column does not go by the order.
		ordered = `^(Join|EmbeddedRocksDB|KeeperMap|(Replicated|Shared)?(Collapsing|Coalescing)MergeTree|` +
			`ReplacingMergeTree(\(\))? |(Replicated|Shared)ReplacingMergeTree\('[^']*', '[^']*'\))`
	)
	return Select[Object](ctx, h.Endpoint, fmt.Sprintf(
		"SELECT database, name, uuid, engine, dependencies_database, dependencies_table, toBool(match(engine_full, %s)) AS keeps_order,"+
			" if(engine LIKE '%%MergeTree' AND NOT match(create_table_query, %s), '', create_table_query) AS `create` FROM system.tables"+
			" WHERE "+inOwnDatabases,
		QuoteString(ordered), QuoteString(MayReadTable.String())))
}

func (h overHTTP) Functions(ctx context.Context) (map[string]string, error) {
	type row struct {
		Name   string `json:"name"`
		Create string `json:"create_query"`
	}
	rows, err := Select[row](ctx, h.Endpoint, "SELECT name, create_query FROM system.functions WHERE create_query != ''")
	functions := map[string]string{}
	for _, r := range rows {
		functions[r.Name] = r.Create
	}
	return functions, err
}

func (h overHTTP) ShowsAll(ctx context.Context) bool {
	// Before 24.12 this is a syntax error.
	reply, err := h.Query(ctx, Query{SQL: "CHECK GRANT SHOW TABLES, SHOW DICTIONARIES ON *.*"})
	return err == nil && string(reply) == "1\n"
}

func (h overHTTP) Identity(ctx context.Context, table segment.Table) (Identity, error) {
	return SelectOne[Identity](ctx, h.Endpoint, fmt.Sprintf(
		"SELECT %s AS node, max(toString(uuid)) AS id,"+
			" toBool(countIf(engine LIKE '%%MergeTree' AND total_rows = 0)) AS is_empty,"+
			" toBool(countIf(engine LIKE '%%MergeTree' AND total_rows > 0)) AS has_rows"+
			" FROM system.tables WHERE database = %s AND name = %s", nodeSQL, QuoteString(table.Database), QuoteString(table.Name)))
}
