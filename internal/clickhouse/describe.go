package clickhouse

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Account is what a server says of itself to one account.
type Account struct {
	Version  string `json:"version"`
	Zone     string `json:"zone"`
	Database string `json:"database"`
	// Formats are those that it reads.
	Formats []string `json:"formats"`
	// ParsesBodies means that the account may use format(). SettingsPerBody means that the settings
	// of a subquery reach the format() in it, which depends on the version and the profile.
	ParsesBodies    bool `json:"parses_bodies"`
	SettingsPerBody bool `json:"settings_per_body"`
	// CutsSelects means that the profile can make an INSERT … SELECT leave rows out, and still succeed.
	CutsSelects bool             `json:"cuts_selects,omitempty"`
	Settings    []ProfileSetting `json:"-"`
}

// ProfileSetting is a row of system.settings.
type ProfileSetting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Changed means that it is not the server's built-in default.
	Changed bool `json:"is_changed,omitempty"`
	// Fixed, Min and Max are the profile's constraints.
	Fixed bool   `json:"fixed,omitempty"`
	Min   string `json:"min,omitempty"`
	Max   string `json:"max,omitempty"`
}

// SteersInserts matches the names of the settings on which delivery can depend.
const SteersInserts = `insert|dedup|^input_format_(binary|max_block|allow_errors|with_|defaults_|skip_unknown)|` +
	`^log_(queries|comment)|^(limit|offset|max_threads|input_format_parallel_parsing|asterisk_include_alias_columns|query_plan_enable_optimizations)$|` +
	`^(timeout|read|sort)_overflow_mode$|^max_(execution_time|streams_for_union_step)$|_external_sort|` +
	`^max_dynamic_subcolumns|^skip_unavailable_shards$|^http_write_exception|^flatten_nested$|^(allow|enable)_\w+_types?$`

// TableInfo is one node's row of system.tables.
type TableInfo struct {
	Node string `json:"node"`
	// Shard counts from 1, and is 0 for the node that was asked.
	Shard        int    `json:"shard"`
	UUID         string `json:"uuid"`
	Engine       string `json:"engine"`
	EngineFull   string `json:"engine_full"`
	PartitionKey string `json:"partition_key"`
	// Create is the statement of a materialized view.
	Create string `json:"create"`
	// ViewDatabases and ViewNames are the views that read the table.
	ViewDatabases []string `json:"dependencies_database"`
	ViewNames     []string `json:"dependencies_table"`
	// Columns are as this very node has them. They are left out for a cluster's shards.
	Columns []chtype.Column `json:"-"`
}

// Shard is one shard of a cluster.
type Shard struct {
	Weight   int `json:"weight"`
	Replicas int `json:"replicas"`
	// InternalReplication means that an insert goes to one replica, and not to each.
	InternalReplication bool `json:"internal_replication,omitempty"`
}

// nodeSQL tells apart all servers that one address may lead to, and outlasts a restart.
const nodeSQL = "lower(hex(toUInt32(cityHash64(displayName(), hostName(), toString(serverUUID())))))"

// system names a system table, of the node or of each shard of a cluster.
func system(cluster, table string) string {
	if cluster == "" {
		return "system." + table
	}
	return fmt.Sprintf("cluster(%s, system.%s)", QuoteString(cluster), table)
}

func (h overHTTP) Account(ctx context.Context) (Account, error) {
	cutsSelects, err := h.tryLimit(ctx)
	if err != nil {
		return Account{}, err
	}
	account, err := SelectOne[Account](ctx, h.Endpoint,
		"SELECT version() AS version, timezone() AS zone, currentDatabase() AS database,"+
			" (SELECT arraySort(groupArray(name)) FROM system.formats WHERE is_input) AS formats")
	if err != nil {
		return account, err
	}
	account.CutsSelects = cutsSelects
	if account.ParsesBodies, account.SettingsPerBody, err = h.tryFormat(ctx); err != nil {
		return account, err
	}
	account.Settings, err = Select[ProfileSetting](ctx, h.Endpoint,
		"SELECT name, value, toBool(changed) AS is_changed, toBool(readonly) AS fixed, min, max FROM system.settings ORDER BY name")
	for i, s := range account.Settings {
		switch s.Name {
		case "limit", "offset":
			// The nearest value is of no use here, and tryLimit has shown whether 0 is allowed.
			account.Settings[i].Min = ""
		case "additional_table_filters":
			account.CutsSelects = account.CutsSelects || strings.Contains(s.Value, "_table_function")
		}
	}
	return account, err
}

// tryLimit finds out whether the profile forces a limit or an offset on every SELECT. system.settings
// cannot tell, since the server moves both into the query and then shows them as 0.
func (h overHTTP) tryLimit(ctx context.Context) (forced bool, err error) {
	_, err = h.Query(ctx, Query{SQL: "SELECT 1 SETTINGS limit = 0, offset = 0"})
	if Code(err) != proto.ErrSettingConstraintViolation {
		return false, err
	}
	// The list of settings is the longest answer that we need.
	rows, err := Select[struct{ Total int }](ctx, h.Endpoint, "SELECT toUInt32(count() OVER ()) AS Total FROM system.settings")
	if err == nil && (len(rows) == 0 || len(rows) < rows[0].Total) {
		err = NewException(proto.ErrSettingConstraintViolation, "the account's profile cuts the proxy's own queries short; let the account change the settings limit and offset")
	}
	return true, err
}

func (h overHTTP) tryFormat(ctx context.Context) (allowed, heedsSettings bool, err error) {
	row, err := SelectOne[struct{ Text string }](ctx, h.Endpoint,
		"SELECT * FROM ((SELECT '' AS Text WHERE 0) UNION ALL (SELECT * FROM ("+
			"SELECT * FROM format('TabSeparated', 'Text String', 'first\\nsecond') SETTINGS input_format_tsv_skip_first_lines = 1))) LIMIT 1")
	if code := Code(err); code != 0 && !Has(code, Overload|Transient) {
		return false, false, nil
	}
	return err == nil, row.Text == "second", err
}

func (h overHTTP) Columns(ctx context.Context, table segment.Table) ([]chtype.Column, error) {
	columns, err := Select[chtype.Column](ctx, h.Endpoint, "DESCRIBE TABLE "+QuoteTable(table.Database, table.Name),
		Setting{"print_pretty_type_names", "0"}, Setting{"describe_include_subcolumns", "0"}, Setting{"describe_compact_output", "0"})
	// A typed header must spell each type exactly as the server does inside, also if a profile locks the pretty names.
	for i := range columns {
		columns[i].Type = chtype.OneLine(columns[i].Type)
	}
	return columns, err
}

func (h overHTTP) Table(ctx context.Context, cluster string, table segment.Table) ([]TableInfo, error) {
	database, name := QuoteString(table.Database), QuoteString(table.Name)
	columns, settings := "[]", []Setting{{"skip_unavailable_shards", "1"}}
	if cluster == "" {
		columns = "(SELECT groupArray([name, type, default_kind, default_expression]) FROM system.columns WHERE database = " + database + " AND table = " + name + ")"
		settings = nil
	}
	type row struct {
		TableInfo
		Columns [][4]string `json:"column_list"`
	}
	rows, err := Select[row](ctx, h.Endpoint, fmt.Sprintf(
		"SELECT %s AS node, shardNum() AS shard, uuid, engine, engine_full, partition_key,"+
			" if(engine = 'MaterializedView', create_table_query, '') AS `create`, dependencies_database, dependencies_table, %s AS column_list"+
			" FROM %s WHERE database = %s AND name = %s ORDER BY shard", nodeSQL, columns, system(cluster, "tables"), database, name), settings...)
	var infos []TableInfo
	for _, r := range rows {
		for _, c := range r.Columns {
			r.TableInfo.Columns = append(r.TableInfo.Columns, chtype.Column{Name: c[0], Type: c[1], DefaultKind: c[2], Expression: c[3]})
		}
		infos = append(infos, r.TableInfo)
	}
	return infos, err
}

func (h overHTTP) WindowDefaults(ctx context.Context, cluster string, replicated bool) (map[string]int, error) {
	table, settings := "merge_tree_settings", []Setting(nil)
	if replicated {
		// The section <replicated_merge_tree> of a server's configuration shows only here.
		table = "replicated_merge_tree_settings"
	}
	if cluster != "" {
		settings = []Setting{{"skip_unavailable_shards", "1"}}
	}
	rows, err := Select[ProfileSetting](ctx, h.Endpoint, "SELECT name, value FROM "+system(cluster, table)+" WHERE name LIKE '%deduplication_window%'", settings...)
	if err != nil {
		return nil, err
	}
	lowest := map[string]int{}
	for _, row := range rows {
		value, _ := strconv.Atoi(row.Value) // anything else counts as no window
		if other, seen := lowest[row.Name]; !seen || value < other {
			lowest[row.Name] = value
		}
	}
	return lowest, nil
}

func (h overHTTP) Shards(ctx context.Context, cluster string) ([]Shard, error) {
	type replica struct {
		Shard    int `json:"shard_num"`
		Weight   int `json:"shard_weight"`
		Internal int `json:"internal_replication"`
	}
	// The engine of a Distributed table keeps macros such as {cluster} as they were written.
	name := QuoteString(cluster)
	if before, rest, found := strings.Cut(cluster, "{"); found {
		macro, after, _ := strings.Cut(rest, "}")
		name = fmt.Sprintf("concat(%s, getMacro(%s), %s)", QuoteString(before), QuoteString(macro), QuoteString(after))
	}
	replicas, err := Select[replica](ctx, h.Endpoint, "SELECT * FROM system.clusters WHERE cluster = "+name+" ORDER BY shard_num")
	var shards []Shard
	for i, r := range replicas {
		if i == 0 || r.Shard != replicas[i-1].Shard {
			shards = append(shards, Shard{Weight: r.Weight, InternalReplication: r.Internal != 0})
		}
		shards[len(shards)-1].Replicas++
	}
	return shards, err
}
