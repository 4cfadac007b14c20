package catalog

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	plainWindow       = "non_replicated_deduplication_window"
	replicatedWindow  = "replicated_deduplication_window"
	replicatedSeconds = "replicated_deduplication_window_seconds"

	// maxSinks bounds the walk through the views; past it the guarantee is unknown.
	maxSinks = 200
)

// Sink is a table that an insert's rows reach.
type Sink struct {
	Name segment.Table `json:"table"`
	// Engine is empty if our account cannot see the table.
	Engine       string `json:"engine"`
	PartitionKey string `json:"partition_key,omitempty"`
	// Window is how many blocks the table remembers, and Seconds for how long, if that is bounded.
	Window  int `json:"window,omitempty"`
	Seconds int `json:"seconds,omitempty"`
	// KeeperPath is the same on the replicas of one shard. It is empty if it cannot be read.
	KeeperPath string `json:"keeper_path,omitempty"`
}

// MergeTree reports whether the sink stores parts.
func (s Sink) MergeTree() bool { return strings.HasSuffix(s.Engine, "MergeTree") }

// Replicated reports whether other servers share the sink's rows and tokens.
func (s Sink) Replicated() bool {
	return s.MergeTree() && (strings.HasPrefix(s.Engine, "Replicated") || strings.HasPrefix(s.Engine, "Shared"))
}

// PassesOn reports whether the sink keeps nothing itself.
func (s Sink) PassesOn() bool { return s.Engine == "Null" || s.Engine == "MaterializedView" }

// SetWindow returns the statement that gives the sink a deduplication window of so many blocks.
func (s Sink) SetWindow(blocks int) string {
	name := plainWindow
	if s.Replicated() {
		name = replicatedWindow
	}
	return fmt.Sprintf("ALTER TABLE %s MODIFY SETTING %s = %d", clickhouse.QuoteTable(s.Name.Database, s.Name.Name), name, blocks)
}

type tableRow struct {
	UUID          string   `json:"uuid"`
	Engine        string   `json:"engine"`
	EngineFull    string   `json:"engine_full"`
	PartitionKey  string   `json:"partition_key"`
	Create        string   `json:"create"`
	ViewDatabases []string `json:"dependencies_database"`
	ViewNames     []string `json:"dependencies_table"`
}

func readSinks(ctx context.Context, endpoint *clickhouse.Endpoint, name segment.Table, server *Server) ([]Sink, error) {
	sinks := []Sink{{Name: name}}
	for i := 0; i < min(len(sinks), maxSinks); i++ {
		next, err := sinks[i].read(ctx, endpoint, server)
		if err != nil && clickhouse.Code(err) != proto.ErrAccessDenied {
			return nil, err
		}
		// The server lists views in no fixed order, which must not look like a change.
		slices.SortFunc(next, func(a, b segment.Table) int { return strings.Compare(a.String(), b.String()) })
		for _, table := range next {
			if !slices.ContainsFunc(sinks, func(s Sink) bool { return s.Name == table }) {
				sinks = append(sinks, Sink{Name: table})
			}
		}
	}
	return sinks, nil
}

// read fills in the sink and returns the tables that it passes rows on to.
func (s *Sink) read(ctx context.Context, endpoint *clickhouse.Endpoint, server *Server) (next []segment.Table, err error) {
	database, name := clickhouse.QuoteString(s.Name.Database), clickhouse.QuoteString(s.Name.Name)
	rows, err := clickhouse.Select[tableRow](ctx, endpoint,
		"SELECT uuid, engine, engine_full, partition_key, if(engine = 'MaterializedView', create_table_query, '') AS `create`,"+
			" dependencies_database, dependencies_table FROM system.tables WHERE database = "+database+" AND name = "+name)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	row := rows[0]
	s.Engine, s.PartitionKey = row.Engine, strings.TrimPrefix(row.PartitionKey, "tuple()")
	for i := range min(len(row.ViewNames), len(row.ViewDatabases)) {
		next = append(next, segment.Table{Database: row.ViewDatabases[i], Name: row.ViewNames[i]})
	}
	switch {
	case s.Engine == "MaterializedView":
		next = append(next, row.target(s.Name))
	case s.Replicated():
		s.Window, s.Seconds = row.setting(replicatedWindow, server), row.setting(replicatedSeconds, server)
		type replica struct {
			Path string `json:"zookeeper_path"`
		}
		replicas, err := clickhouse.Select[replica](ctx, endpoint, "SELECT zookeeper_path FROM system.replicas WHERE database = "+database+" AND table = "+name)
		if len(replicas) > 0 {
			s.KeeperPath = replicas[0].Path
		}
		return next, err
	case s.MergeTree():
		s.Window = row.setting(plainWindow, server)
	}
	return next, nil
}

var engineSetting = regexp.MustCompile(`\b(\w+) = '?(\d+)`)

func (row tableRow) setting(name string, server *Server) int {
	value := server.Windows[name]
	if at := strings.LastIndex(row.EngineFull, " SETTINGS "); at >= 0 {
		for _, match := range engineSetting.FindAllStringSubmatch(row.EngineFull[at:], -1) {
			if match[1] == name {
				value, _ = strconv.Atoi(match[2]) // past the range it gives the largest
			}
		}
	}
	return value
}

const identifier = "(\\w+|`(?:[^`\\\\]|\\\\.)*`)"

var viewTarget = regexp.MustCompile(`^CREATE MATERIALIZED VIEW ` + identifier + `\.` + identifier + ` TO ` + identifier + `\.` + identifier)

// target returns the table that a view writes to. Only recent servers have a column for it.
func (row tableRow) target(view segment.Table) segment.Table {
	unquote := func(name string) string {
		if name[0] == '`' {
			name, _, _ = chtype.Unquote(name) // the pattern has matched a whole quoted name
		}
		return name
	}
	if match := viewTarget.FindStringSubmatch(row.Create); match != nil {
		return segment.Table{Database: unquote(match[3]), Name: unquote(match[4])}
	}
	if strings.Trim(row.UUID, "0-") == "" {
		return segment.Table{Database: view.Database, Name: ".inner." + view.Name}
	}
	return segment.Table{Database: view.Database, Name: ".inner_id." + row.UUID}
}
