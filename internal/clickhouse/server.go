package clickhouse

import (
	"context"
	"time"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Receiver is all that delivery asks of a server. An Endpoint does it over HTTP, unless
// Options.Connect puts something else in its place.
type Receiver interface {
	// Reach returns nil if the server is there.
	Reach(ctx context.Context) error
	// Insert returns the rows that the server says it wrote, those of views and deduplicated ones
	// included. It succeeds only on a whole confirmation.
	Insert(ctx context.Context, insert Insert) (written int64, err error)
	// Records returns what the server's system tables say about a send.
	Records(ctx context.Context, send Send) (Records, error)
	// BlocksSince returns at least as many blocks as the table has taken since then, from anyone.
	BlocksSince(ctx context.Context, table segment.Table, replicated bool, since time.Time) (int, error)
	// Exec runs a statement that has no result.
	Exec(ctx context.Context, sql string) error
}

// overHTTP is the real server behind an endpoint.
type overHTTP struct{ *Endpoint }

func (h overHTTP) Exec(ctx context.Context, sql string) error {
	_, err := h.Query(ctx, Query{SQL: sql})
	return err
}
