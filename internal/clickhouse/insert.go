package clickhouse

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"sync/atomic"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// ErrNotSent marks a failure that came before there was a connection, so nothing can have landed.
var ErrNotSent = errors.New("nothing was sent")

// defaultMaxQuerySize is the longest statement that a server takes unless it is told otherwise.
const defaultMaxQuerySize = 256 << 10

// Insert is one INSERT.
type Insert struct {
	Table segment.Table
	// Columns is empty for all of them.
	Columns []string
	// Settings apply in their order.
	Settings []Setting
	// Select is set if the rows go through input(), or are in the statement.
	Select string
	// Format is empty if no data follows the statement.
	Format string
	// Header and then what Frames writes, as zstd frames, are the data. Frames may be nil.
	Header []byte
	Frames func(io.Writer) error

	QueryID string
	// Params hold what a statement cannot: the values of {name:Type}, and settings of the parser.
	Params url.Values
}

// Statement returns all that precedes the data.
func (i Insert) Statement() string {
	text := "INSERT INTO " + QuoteTable(i.Table.Database, i.Table.Name)
	if len(i.Columns) > 0 {
		text += " (" + QuoteNames(i.Columns) + ")"
	}
	text += SettingsClause(i.Settings)
	if i.Select != "" {
		text += " " + i.Select
	}
	if i.Format != "" {
		text += " FORMAT " + i.Format
	}
	return text + "\n"
}

// Confirmation is a server's word that it has taken an INSERT.
type Confirmation struct {
	// Written includes the rows of views, and deduplicated ones.
	Written int64
	// DisplayName names the node, unless a gateway hides it.
	DisplayName string
}

// Insert puts the statement and its settings in the body, since gateways strip and bound URLs: if
// the rows arrive, so do they. A confirmation is a whole 200 with a summary and no exception.
func (h overHTTP) Insert(ctx context.Context, insert Insert) (Confirmation, error) {
	statement := insert.Statement()
	params := url.Values{"wait_end_of_query": {"1"}}
	maps.Copy(params, insert.Params)
	if len(statement) >= defaultMaxQuerySize {
		params.Set("max_query_size", strconv.Itoa(2*len(statement)))
	}
	if insert.QueryID != "" {
		params.Set("query_id", insert.QueryID)
	}

	// The body is chunked, and a failure to produce it aborts the request without its last chunk:
	// the server can then never take a part of it for the whole.
	body, sink := io.Pipe()
	produced := make(chan struct{})
	go func() {
		defer close(produced)
		c := segment.NewCompressor(sink)
		_, err := c.Write(append([]byte(statement), insert.Header...))
		if err = cmp.Or(err, c.Close()); err == nil && insert.Frames != nil {
			err = insert.Frames(sink)
		}
		sink.CloseWithError(err)
	}()
	defer func() {
		_ = body.Close()
		<-produced
	}()

	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := h.newRequest(ctx, params, body, nil)
	if err != nil {
		return Confirmation{}, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	request.Header.Set("Content-Encoding", "zstd")
	header, reply, err := h.do(request)
	h.noteAccount(err)
	if err != nil && !connected.Load() {
		return Confirmation{}, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	if err != nil {
		return Confirmation{}, err
	}
	var summary struct {
		Written *int64 `json:"written_rows,string"`
	}
	if json.Unmarshal([]byte(header.Get("X-ClickHouse-Summary")), &summary) != nil || summary.Written == nil || len(reply) > 0 {
		return Confirmation{}, fmt.Errorf("%s answered 200, but %w: %q", h.Endpoint, ErrNoSummary, excerpt(reply, 200))
	}
	select {
	case h.cluster.inserted <- struct{}{}:
	default:
	}
	return Confirmation{Written: *summary.Written, DisplayName: header.Get(displayNameHeader)}, nil
}

// ErrNoSummary means that something between us and the server hides its confirmations, or answers for it.
var ErrNoSummary = errors.New("not as ClickHouse confirms an insert")
