package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

const (
	// callTimeout bounds a control call, so that a hung proxy does not hang a script.
	callTimeout = time.Minute
	// moveTimeout leaves time to copy a queue that fills the disk.
	moveTimeout = 6 * time.Hour
	maxReply    = 256 << 20
)

func call[Reply any](ctx context.Context, c *Client, wait time.Duration, method, path string, params url.Values) (result Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	reply, err := c.Do(ctx, method, path, params, nil)
	if err != nil {
		return result, err
	}
	defer reply.Body.Close()
	if err := json.NewDecoder(io.LimitReader(reply.Body, maxReply)).Decode(&result); err != nil {
		return result, fmt.Errorf("reading the reply of %s: %w", c.address, err)
	}
	return result, nil
}

func tablePath(table, action string) string {
	return "/v1/tables/" + url.PathEscape(table) + "/" + action
}

func entryPath(id string) string { return "/v1/quarantine/" + url.PathEscape(id) }

// Status returns the state of the proxy and of its tables.
func (c *Client) Status(ctx context.Context) (report.Status, error) {
	return call[report.Status](ctx, c, 10*time.Second, http.MethodGet, "/v1/status", nil)
}

// Shipments returns recent INSERTs, newest first.
func (c *Client) Shipments(ctx context.Context, f report.ShipmentFilter) (report.Shipments, error) {
	return call[report.Shipments](ctx, c, callTimeout, http.MethodGet, "/v1/shipments", url.Values{
		"table": {f.Table}, "segment": {f.Segment}, "limit": {strconv.Itoa(f.Limit)}, "parts": {strconv.FormatBool(f.Parts)},
	})
}

// Flush waits until all that was acknowledged for a table, or with "" for any, is confirmed or
// quarantined. Past the timeout it returns an *Error with the status 504.
func (c *Client) Flush(ctx context.Context, table string, timeout time.Duration) error {
	_, err := call[struct{}](ctx, c, timeout+callTimeout, http.MethodPost, "/v1/flush", url.Values{"table": {table}, "timeout": {timeout.String()}})
	return err
}

// Pause stops a table's shipping.
func (c *Client) Pause(ctx context.Context, table string) error {
	_, err := call[struct{}](ctx, c, callTimeout, http.MethodPost, tablePath(table, "pause"), nil)
	return err
}

// Resume undoes Pause.
func (c *Client) Resume(ctx context.Context, table string) error {
	_, err := call[struct{}](ctx, c, callTimeout, http.MethodPost, tablePath(table, "resume"), nil)
	return err
}

// Destination says where rows go that are replayed or moved. The zero value changes nothing.
type Destination struct {
	Into   string   `placeholder:"DB.T" help:"Send the rows to this table, as after a RENAME."`
	Rename []string `placeholder:"OLD:NEW" sep:"none" help:"Store a column under another name, or with OLD: leave it out. Repeatable."`
}

func (d Destination) params() url.Values { return url.Values{"into": {d.Into}, "rename": d.Rename} }

// SetAside moves a table's oldest segment, or all, to quarantine; or all to another table's queue.
func (c *Client) SetAside(ctx context.Context, table string, all bool, to Destination) (report.Moved, error) {
	params := to.params()
	params.Set("all", strconv.FormatBool(all))
	return call[report.Moved](ctx, c, moveTimeout, http.MethodPost, tablePath(table, "set-aside"), params)
}

// Resend queues a table's retained segments again: all, or those confirmed within since.
func (c *Client) Resend(ctx context.Context, table string, since time.Duration) (report.Moved, error) {
	return call[report.Moved](ctx, c, callTimeout, http.MethodPost, tablePath(table, "resend"), url.Values{"since": {since.String()}})
}

// Quarantine lists a table's entries, or all for "".
func (c *Client) Quarantine(ctx context.Context, table string) (report.Quarantine, error) {
	return call[report.Quarantine](ctx, c, callTimeout, http.MethodGet, "/v1/quarantine", url.Values{"table": {table}})
}

// Entry returns an entry with its first rows.
func (c *Client) Entry(ctx context.Context, id string) (report.EntryDetail, error) {
	return call[report.EntryDetail](ctx, c, callTimeout, http.MethodGet, entryPath(id), nil)
}

// Export copies an entry's rows to w.
func (c *Client) Export(ctx context.Context, w io.Writer, id string) error {
	reply, err := c.Do(ctx, http.MethodGet, entryPath(id)+"/export", nil, nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if _, err := io.Copy(w, reply.Body); err != nil {
		return fmt.Errorf("the export is incomplete: %w", err)
	}
	return nil
}

// Replay queues an entry again.
func (c *Client) Replay(ctx context.Context, id string, to Destination) (report.Moved, error) {
	return call[report.Moved](ctx, c, callTimeout, http.MethodPost, entryPath(id)+"/replay", to.params())
}

// Drop deletes an entry for good.
func (c *Client) Drop(ctx context.Context, id string) (report.Moved, error) {
	return call[report.Moved](ctx, c, callTimeout, http.MethodDelete, entryPath(id), nil)
}
