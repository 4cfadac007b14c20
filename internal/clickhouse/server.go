package clickhouse

import (
	"context"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Server is what answers at an endpoint: ClickHouse over HTTP, unless Options.Connect puts
// something else in its place. Behind a balancer, each call may reach another node.
//
// Where a method takes a cluster, "" asks the node itself, and a name asks one replica of each of
// that cluster's shards.
type Server interface {
	// Reach returns nil if the server is there.
	Reach(ctx context.Context) error
	Describer
	Receiver
}

// Describer is all that the catalog asks of a server.
type Describer interface {
	// Account returns what the server says of itself to our account, with all its settings.
	Account(ctx context.Context) (Account, error)
	// Columns fails if the table does not exist or is closed to us.
	Columns(ctx context.Context, table segment.Table) ([]chtype.Column, error)
	// Table has one entry for each shard that is up and shows us the table.
	Table(ctx context.Context, cluster string, table segment.Table) ([]TableInfo, error)
	// WindowDefaults returns the deduplication settings of plain, or of replicated, tables that set none.
	WindowDefaults(ctx context.Context, cluster string, replicated bool) (map[string]int, error)
	// Shards returns a cluster's shards in order.
	Shards(ctx context.Context, cluster string) ([]Shard, error)
}

// Receiver is all that delivery asks of a server.
type Receiver interface {
	// Insert succeeds only on a whole confirmation.
	Insert(ctx context.Context, insert Insert) (Confirmation, error)
	// Locate says who holds the tables at this moment. It fails if a shard is down. Keeper paths
	// are asked for only if paths is set.
	Locate(ctx context.Context, cluster string, tables []segment.Table, paths bool) ([]Location, error)
	// Records returns what the node's system tables say about a send.
	Records(ctx context.Context, send Send) (Records, error)
	// BlocksSince returns at least as many blocks as any one shard's table has taken since then, from anyone.
	BlocksSince(ctx context.Context, cluster string, table segment.Table, replicated bool, since time.Time) (int, error)
	// PartCounts has an entry for each of the tables that has parts, with the worst of its shards.
	PartCounts(ctx context.Context, cluster string, tables []segment.Table) ([]PartCount, error)
	// Exec runs a statement that has no result.
	Exec(ctx context.Context, sql string) error
}

// overHTTP is the real server behind an endpoint.
type overHTTP struct{ *Endpoint }

func (h overHTTP) Exec(ctx context.Context, sql string) error {
	_, err := h.Query(ctx, Query{SQL: sql})
	return err
}
