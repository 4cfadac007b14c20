package clickhouse

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go/proto"
)

// maxReply bounds the reply to a query of ours; the widest tables describe themselves in far less.
const maxReply = 16 << 20

// Query is a statement with a small reply.
type Query struct {
	SQL string
	// Params are settings, the database and param_ values.
	Params url.Values
	// As replaces the configured account.
	As *Credentials
	// ForCaller marks a query of our account that a caller has caused.
	ForCaller bool
}

// Query returns the whole reply. The error is an *Exception if the server gave one.
func (e *Endpoint) Query(ctx context.Context, q Query) ([]byte, error) {
	// Callers' questions have their own bound, so that a flood of logins cannot hold up delivery.
	slots := e.cluster.ownQueries
	if q.As != nil || q.ForCaller {
		slots = e.cluster.callersQueries
	}
	if err := slots.Acquire(ctx, 1); err != nil {
		return nil, fmt.Errorf("waiting to ask %s: %w", e, err)
	}
	defer slots.Release(1)
	request, err := e.newRequest(ctx, q.Params, strings.NewReader(q.SQL), q.As)
	if err != nil {
		return nil, err
	}
	// This lets net/http repeat the request when a kept connection turns out to be closed. The
	// header is not sent, and our own queries are harmless to repeat.
	request.Header["Idempotency-Key"] = nil
	_, body, err := e.do(request)
	if q.As == nil {
		e.noteAccount(err)
	}
	return body, err
}

// forOwnQueries keep a profile from changing the form of a result, cutting it short, or taking it from a cache.
var forOwnQueries = []Setting{
	{"output_format_json_quote_64bit_integers", "0"}, {"output_format_json_array_of_rows", "0"}, {"http_write_exception_in_output_format", "0"},
	{"limit", "0"}, {"offset", "0"}, {"max_result_rows", "0"}, {"max_result_bytes", "0"},
	{"timeout_overflow_mode", "throw"}, {"read_overflow_mode", "throw"}, {"use_query_cache", "0"},
}

// Select runs a query and decodes its rows by their column names. Its settings are in the
// statement, where no gateway strips them. One that the account's profile forbids is left out.
func Select[Row any](ctx context.Context, e *Endpoint, sql string, settings ...Setting) ([]Row, error) {
	settings = slices.Concat(settings, forOwnQueries)
	var body []byte
	for {
		var err error
		body, err = e.Query(ctx, Query{SQL: sql + " FORMAT JSONEachRow" + SettingsClause(settings), Params: url.Values{"wait_end_of_query": {"1"}}})
		if err == nil {
			break
		}
		forbidden := slices.IndexFunc(settings, func(s Setting) bool { return strings.Contains(err.Error(), " "+s.Name+" ") })
		if Code(err) != proto.ErrSettingConstraintViolation || forbidden < 0 {
			return nil, err
		}
		settings = slices.Delete(settings, forbidden, forbidden+1)
	}
	var rows []Row
	for decoder := json.NewDecoder(bytes.NewReader(escapeBytes(body))); decoder.More(); {
		var row Row
		if err := decoder.Decode(&row); err != nil {
			return nil, fmt.Errorf("reading the reply of %s: %w", e, err)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// SelectOne is Select for a query that gives exactly one row.
func SelectOne[Row any](ctx context.Context, e *Endpoint, sql string) (row Row, err error) {
	rows, err := Select[Row](ctx, e, sql)
	if err != nil {
		return row, err
	}
	if len(rows) != 1 {
		return row, fmt.Errorf("%s answered with %d rows where one was expected", e, len(rows))
	}
	return rows[0], nil
}

func (e *Endpoint) newRequest(ctx context.Context, params url.Values, body io.Reader, as *Credentials) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.String()+"/?"+params.Encode(), body)
	if err != nil {
		return nil, err
	}
	account := e.cluster.Account()
	if as != nil {
		account = *as
	}
	if strings.Contains(account.User, ":") {
		// In Basic authentication the rest of the name would pass for a part of the password.
		request.Header.Set("X-ClickHouse-User", account.User)
		request.Header.Set("X-ClickHouse-Key", account.Password)
	} else {
		request.SetBasicAuth(account.User, account.Password)
	}
	request.Header.Set("User-Agent", "chproxy-wal")
	return request, nil
}

// do reads the reply to its end, since a failure can follow a 200.
func (e *Endpoint) do(request *http.Request) (http.Header, []byte, error) {
	response, err := e.Transport().RoundTrip(request)
	if err != nil {
		e.Suspect()
		return nil, nil, fmt.Errorf("no reply from %s: %w", e, err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	if exception := exceptionOf(response, body); exception != nil {
		return nil, nil, exception
	}
	switch {
	case err != nil:
		return nil, nil, fmt.Errorf("the reply of %s broke off: %w", e, err)
	case response.StatusCode != http.StatusOK:
		e.Suspect()
		return nil, nil, &GatewayError{response.StatusCode, fmt.Sprintf("%s answered %s: %s", e, response.Status, excerpt(body, 200))}
	case len(body) > maxReply:
		return nil, nil, fmt.Errorf("the reply of %s is longer than %d bytes", e, maxReply)
	}
	return response.Header, body, nil
}
