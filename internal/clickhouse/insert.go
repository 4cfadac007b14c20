package clickhouse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
)

// ErrNotSent marks a failure that came before there was a connection, so nothing can have landed.
var ErrNotSent = errors.New("nothing was sent")

// Insert is one INSERT.
type Insert struct {
	Statement string
	Params    url.Values
	// Frames writes the body as zstd frames.
	Frames func(io.Writer) error
}

// Insert streams the body. A confirmation is a whole 200 with a summary and no exception.
func (h overHTTP) Insert(ctx context.Context, insert Insert) (written int64, err error) {
	e := h.Endpoint
	params := url.Values{}
	maps.Copy(params, insert.Params)
	params.Set("query", insert.Statement)
	params.Set("wait_end_of_query", "1")

	// The body is chunked, and a failure to produce it aborts the request without its last chunk:
	// the server can then never take a part of it for the whole.
	body, sink := io.Pipe()
	produced := make(chan struct{})
	go func() {
		defer close(produced)
		sink.CloseWithError(insert.Frames(sink))
	}()
	defer func() {
		_ = body.Close()
		<-produced
	}()

	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := e.newRequest(ctx, params, body, nil)
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	request.Header.Set("Content-Encoding", "zstd")
	header, reply, err := e.do(request)
	if err != nil && !connected.Load() {
		return 0, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	if err != nil {
		return 0, err
	}
	var summary struct {
		Written *int64 `json:"written_rows,string"`
	}
	if json.Unmarshal([]byte(header.Get("X-ClickHouse-Summary")), &summary) != nil || summary.Written == nil || len(reply) > 0 {
		return 0, fmt.Errorf("%s answered 200, but not as ClickHouse confirms an insert: %q", e, excerpt(reply, 200))
	}
	return *summary.Written, nil
}
