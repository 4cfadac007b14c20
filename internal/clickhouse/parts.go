package clickhouse

import (
	"context"
	"fmt"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// PartCount says how near a table is to the number of parts at which the server slows or refuses inserts.
type PartCount struct {
	segment.Table
	// Parts are the active ones of its fullest partition.
	Parts int `json:"parts"`
	// Limit is the lower of parts_to_delay_insert and parts_to_throw_insert.
	Limit int `json:"parts_limit"`
}

// PartCounts takes the defaults of the two settings from ClickHouse's documentation if the server's
// own are closed to us.
func (h overHTTP) PartCounts(ctx context.Context, cluster string, tables []segment.Table) ([]PartCount, error) {
	var databases, names []string
	for _, t := range tables {
		databases, names = append(databases, t.Database), append(names, t.Name)
	}
	var settings []Setting
	if cluster != "" {
		settings = []Setting{{"skip_unavailable_shards", "1"}}
	}
	ask := func(fallback func(setting string, documented int) string) ([]PartCount, error) {
		limit := func(setting string, documented int) string {
			return fmt.Sprintf(`coalesce(toUInt64OrNull(extract(engine_full, '\\b%s = \'?(\\d+)')), %s)`, setting, fallback(setting, documented))
		}
		return Select[PartCount](ctx, h.Endpoint, fmt.Sprintf(`SELECT database, name, parts, parts_limit FROM (
			SELECT database, name, max(n) AS parts FROM (
				SELECT database, table AS name, shardNum() AS shard, partition_id, count() AS n FROM %s
				WHERE active AND database IN (%[3]s) AND table IN (%[4]s) GROUP BY database, name, shard, partition_id) GROUP BY database, name
			) AS counts INNER JOIN (
			SELECT database, name, min(arrayMin(arrayFilter(n -> n > 0, [assumeNotNull(%[5]s), assumeNotNull(%[6]s)]))) AS parts_limit FROM %[2]s
			WHERE database IN (%[3]s) AND name IN (%[4]s) GROUP BY database, name
			) AS limits USING (database, name)`,
			system(cluster, "parts"), system(cluster, "tables"), QuoteStrings(databases), QuoteStrings(names),
			limit("parts_to_delay_insert", 1000), limit("parts_to_throw_insert", 3000)), settings...)
	}
	counts, err := ask(func(setting string, _ int) string {
		return fmt.Sprintf("(SELECT toUInt64(value) FROM system.merge_tree_settings WHERE name = '%s')", setting)
	})
	if ClosedToUs(err) {
		return ask(func(_ string, documented int) string { return fmt.Sprint(documented) })
	}
	return counts, err
}
