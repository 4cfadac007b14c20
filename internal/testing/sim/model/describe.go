package model

import (
	"context"
	"fmt"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

var errShardDown = clickhouse.NewException(proto.ErrAllConnectionTriesFailed, "All connection tries failed")

func denied(grant string) error {
	return clickhouse.NewException(proto.ErrAccessDenied, "Not enough privileges. To execute this query, it's necessary to have the grant "+grant)
}

func unknownTable(name string) error {
	return clickhouse.NewException(proto.ErrUnknownTable, "Table "+name+" does not exist")
}

// eachShard visits the node itself as shard 0, or else one replica of each of a cluster's shards.
func (n *node) eachShard(cluster string, skipDown bool, visit func(n *node, shard int)) error {
	if cluster == "" {
		visit(n, 0)
		return nil
	}
	for shard := range n.cluster.shards {
		if replica := n.replicaOf(shard); replica != nil {
			visit(replica, shard+1)
		} else if !skipDown {
			return errShardDown
		}
	}
	return nil
}

func (c *client) Account(ctx context.Context) (clickhouse.Account, error) {
	account := clickhouse.Account{
		Version: "25.8.1.1", Zone: "UTC", Database: c.cluster.options.Database,
		Formats: []string{JSONFormat, UntypedFormat, ValuesFormat}, Settings: c.cluster.profile(),
	}
	if !c.cluster.options.Old {
		account.Version, account.Formats = "26.7.1.1", append(account.Formats, TypedFormat)
	}
	return account, c.query(ctx, func(*node) error { return nil })
}

func (c *client) Columns(ctx context.Context, name segment.Table) (columns []chtype.Column, err error) {
	err = c.query(ctx, func(n *node) error {
		if n.tables[name.Name] == nil {
			return unknownTable(name.Name)
		}
		columns = n.tables[name.Name].describeColumns()
		return nil
	})
	return columns, err
}

func (t *table) describeColumns() (columns []chtype.Column) {
	for _, name := range t.columns {
		columns = append(columns, chtype.Column{Name: name, Type: "UInt64"})
	}
	return columns
}

func (c *client) Table(ctx context.Context, cluster string, name segment.Table) (infos []clickhouse.TableInfo, err error) {
	err = c.query(ctx, func(asked *node) error {
		return asked.eachShard(cluster, true, func(n *node, shard int) {
			if t := n.tables[name.Name]; t != nil {
				info := t.describe(name.Database)
				if info.Node, info.Shard = n.name, shard; cluster == "" {
					info.Columns = t.describeColumns()
				}
				infos = append(infos, info)
			}
		})
	})
	return infos, err
}

func (t *table) describe(database string) clickhouse.TableInfo {
	info := clickhouse.TableInfo{UUID: t.uuid, Engine: t.engine}
	switch t.engine {
	case "Distributed":
		info.EngineFull = fmt.Sprintf("Distributed('%s', '%s', '%s', %s)", Name, database, t.Local(), t.ShardKey)
		return info
	case "MaterializedView":
		info.Create = fmt.Sprintf("CREATE MATERIALIZED VIEW %[1]s.%[2]s TO %[1]s.%[3]s AS SELECT id, p, v FROM %[1]s.%[4]s", database, t.name, t.Target(), t.Local())
		return info
	case "MergeTree":
		info.EngineFull = fmt.Sprintf("MergeTree ORDER BY id SETTINGS non_replicated_deduplication_window = %d", t.Window)
	default:
		info.EngineFull = fmt.Sprintf("ReplicatedMergeTree('%s', '{replica}') ORDER BY id SETTINGS replicated_deduplication_window = %d, replicated_deduplication_window_seconds = %d",
			t.storage.path, t.Window, t.Seconds)
	}
	if t.Partitioned {
		info.PartitionKey = "p"
	}
	if t.HasView {
		info.ViewDatabases, info.ViewNames = []string{database}, []string{t.View()}
	}
	return info
}

func (c *client) WindowDefaults(ctx context.Context, _ string, _ bool) (map[string]int, error) {
	windows := map[string]int{"non_replicated_deduplication_window": 0, "replicated_deduplication_window": 10000, "replicated_deduplication_window_seconds": 3600}
	return windows, c.query(ctx, func(*node) error { return nil })
}

func (c *client) Shards(ctx context.Context, _ string) ([]clickhouse.Shard, error) {
	return slices.Clone(c.cluster.options.Shards), c.query(ctx, func(*node) error { return nil })
}

func (c *client) Locate(ctx context.Context, cluster string, names []segment.Table, paths bool) (found []clickhouse.Location, err error) {
	err = c.query(ctx, func(asked *node) error {
		if paths && c.cluster.denies(ReadReplicas) {
			return denied("SELECT ON system.replicas")
		}
		c.named[asked] = c.named[asked] || cluster == ""
		return asked.eachShard(cluster, false, func(n *node, shard int) {
			for _, name := range names {
				if t := n.tables[name.Name]; t != nil {
					l := clickhouse.Location{Table: name, Shard: shard, Node: n.name, DisplayName: n.name, Uptime: n.uptime(), ID: t.uuid}
					if paths && t.storage != nil && t.Replicated {
						l.KeeperPath = t.storage.path
					}
					found = append(found, l)
				}
			}
		})
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}
