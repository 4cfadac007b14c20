package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Location is a table on one node, at one moment.
type Location struct {
	segment.Table
	// Shard counts from 1, and is 0 for the node that was asked.
	Shard int `json:"shard"`
	// Node is up to eight hex digits that stand for the server. DisplayName is what its replies call it.
	Node        string `json:"node"`
	DisplayName string `json:"display_name"`
	// Uptime is in seconds, rounded down.
	Uptime int64 `json:"uptime"`
	// ID is the table's UUID, or where it has none, its directory.
	ID string `json:"id"`
	// KeeperPath is the same on all replicas of a table.
	KeeperPath string `json:"keeper_path"`
}

// Locate uses one query, so that one node gives the whole answer.
func (h overHTTP) Locate(ctx context.Context, cluster string, tables []segment.Table, paths bool) ([]Location, error) {
	var databases, names []string
	for _, t := range tables {
		databases, names = append(databases, t.Database), append(names, t.Name)
	}
	from := func(systemTable, name, id, path string) string {
		return fmt.Sprintf("SELECT database, %s AS name, shardNum() AS shard, %s AS node, displayName() AS display_name, uptime() AS uptime,"+
			" %s AS id, %s AS keeper_path FROM %s WHERE database IN (%s) AND %[1]s IN (%[7]s)",
			name, nodeSQL, id, path, system(cluster, systemTable), QuoteStrings(databases), QuoteStrings(names))
	}
	sql := from("tables", "name", "if(toUInt128(uuid) = 0, data_paths[1], toString(uuid))", "''")
	if paths {
		sql = strings.Join([]string{sql, from("replicas", "table", "''", "zookeeper_path")}, " UNION ALL ")
	}
	var settings []Setting
	if cluster != "" {
		settings = []Setting{{"skip_unavailable_shards", "0"}}
	}
	rows, err := Select[Location](ctx, h.Endpoint, sql, settings...)

	var found []Location
	for _, row := range rows {
		switch i := slices.IndexFunc(found, func(l Location) bool { return l.Table == row.Table && l.Shard == row.Shard }); {
		case !slices.Contains(tables, row.Table):
		case i < 0:
			found = append(found, row)
		default:
			// One of the two rows has the id, and the other the path.
			found[i].ID += row.ID
			found[i].KeeperPath += row.KeeperPath
		}
	}
	return found, err
}
