package clickhouse

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

const (
	pingTimeout     = 5 * time.Second
	tryAccountEvery = 5 * time.Second
)

// Endpoint is one server.
type Endpoint struct {
	cluster *Cluster
	url     url.URL
	id      string
	server  Server

	health atomic.Pointer[health]
	// trusted is set by a ping, and cleared by a request that got no proper reply.
	trusted atomic.Bool
	pings   singleflight.Group
	// accountError is set from a refusal of our account until that is admitted.
	accountError atomic.Pointer[error]
}

type health struct {
	since time.Time
	err   error
}

func newEndpoint(c *Cluster, u *url.URL, connect func(*url.URL) Server) *Endpoint {
	e := &Endpoint{cluster: c, url: url.URL{Scheme: u.Scheme, Host: u.Host, Path: strings.TrimSuffix(u.Path, "/")}}
	e.id = fmt.Sprintf("%.4x", sha256.Sum256([]byte(e.String())))
	e.health.Store(&health{since: time.Now()})
	e.server = overHTTP{e}
	if connect != nil {
		e.server = connect(u)
	}
	return e
}

// URL returns a copy of the base URL, whose path has no final slash.
func (e *Endpoint) URL() *url.URL {
	u := e.url
	return &u
}

func (e *Endpoint) String() string { return e.url.String() }

// ID is a short name for the URL that is the same in every process.
func (e *Endpoint) ID() string { return e.id }

// Server is what answers at the endpoint.
func (e *Endpoint) Server() Server { return e.server }

// Transport reaches the server. It adds no credentials.
func (e *Endpoint) Transport() http.RoundTripper { return e.cluster.setup.Load().transport }

// Err returns why the endpoint is down, or nil while it is up.
func (e *Endpoint) Err() error { return e.health.Load().err }

// Report describes the endpoint's health.
func (e *Endpoint) Report() report.Endpoint {
	h := e.health.Load()
	r := report.Endpoint{URL: e.String(), Up: h.err == nil, Since: h.since}
	if h.err != nil {
		r.Error = h.err.Error()
	}
	if err := e.accountError.Load(); err != nil {
		r.AccountError = (*err).Error()
	}
	return r
}

// noteAccount takes the outcome of a request under our own account.
func (e *Endpoint) noteAccount(err error) {
	switch {
	case Has(Code(err), WrongCredentials):
		if e.accountError.Swap(&err) == nil {
			e.cluster.log.Error().Err(err).Stringer("endpoint", e).Msg("ClickHouse refuses the proxy's account")
		}
	case err == nil && e.accountError.Load() != nil && e.accountError.Swap(nil) != nil:
		e.cluster.log.Info().Stringer("endpoint", e).Msg("ClickHouse admits the proxy's account again")
		e.cluster.announceRecovery()
	}
}

// tryAccount finds out whether a refused account has been mended on the server.
func (e *Endpoint) tryAccount(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, tryAccountEvery)
	defer cancel()
	_ = e.server.Exec(ctx, "SELECT 1") // the endpoint keeps the result
}

// Suspect has the endpoint probed soon. One broken connection does not make a server down; only
// a failed ping does.
func (e *Endpoint) Suspect() { e.trusted.Store(false) }

func (e *Endpoint) needsProbe() bool { return e.Err() != nil || !e.trusted.Load() }

// Ping asks the server whether it is there, and keeps the answer as its health. Callers who come
// while a ping is under way share it.
func (e *Endpoint) Ping(ctx context.Context) error {
	select {
	case result := <-e.pings.DoChan("", func() (any, error) { return nil, e.ping() }):
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (e *Endpoint) ping() error {
	ctx, cancel := context.WithTimeout(context.Background(), pingTimeout)
	defer cancel()
	e.trusted.Store(true)
	err := e.server.Reach(ctx)
	if err != nil {
		err = fmt.Errorf("ClickHouse at %s is unreachable: %w", e, err)
	}
	old := e.health.Load()
	if (old.err == nil) == (err == nil) || !e.health.CompareAndSwap(old, &health{time.Now(), err}) {
		return err
	}
	if err != nil {
		e.cluster.log.Warn().Err(err).Stringer("endpoint", e).Msg("endpoint is down; rows wait on disk")
		return err
	}
	e.cluster.log.Info().Stringer("endpoint", e).Stringer("down_for", time.Since(old.since).Round(time.Millisecond)).Msg("endpoint is up")
	e.cluster.announceRecovery()
	return nil
}

func (h overHTTP) Reach(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, h.String()+"/ping", nil)
	if err != nil {
		return err
	}
	response, err := h.Transport().RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, 4<<10))
	// A gateway that does not pass /ping on answers 4xx, and may well pass inserts on.
	if response.StatusCode >= http.StatusInternalServerError {
		return errors.New("/ping answered " + response.Status)
	}
	return err
}
