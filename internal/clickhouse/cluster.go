// Package clickhouse is the client of the upstream servers: their health, small queries and inserts.
//
// Everything here is safe for concurrent use. Credentials travel only in a header, so that no
// URL, and no error that quotes one, holds a secret.
package clickhouse

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"
)

const (
	probeEvery = 500 * time.Millisecond
	// maxQueries bounds our own small queries in flight, and apart from those, the ones that check callers.
	maxQueries = 16
)

// Credentials are a ClickHouse account.
type Credentials struct{ User, Password string }

// Options say where the servers are and who we are to them.
type Options struct {
	// URLs are in order of preference and hold no credentials.
	URLs    []*url.URL
	Account Credentials
	TLS     *tls.Config
	// Connect returns what answers at a URL. If it is nil, that is the real server.
	Connect func(*url.URL) Server
}

// Cluster is the configured endpoints.
type Cluster struct {
	log   zerolog.Logger
	setup atomic.Pointer[setup]

	ownQueries, callersQueries *semaphore.Weighted

	inserted chan struct{}

	mu        sync.Mutex
	recovered chan struct{}
}

type setup struct {
	endpoints []*Endpoint
	account   Credentials
	transport *http.Transport
}

// NewCluster returns a cluster whose endpoints count as up until they are found down.
func NewCluster(options Options, log zerolog.Logger) *Cluster {
	c := &Cluster{log: log, recovered: make(chan struct{}), ownQueries: semaphore.NewWeighted(maxQueries), callersQueries: semaphore.NewWeighted(maxQueries)}
	c.inserted = make(chan struct{}, 1)
	c.Reconfigure(options)
	return c
}

// Reconfigure applies to the next request; those in flight end as they began.
func (c *Cluster) Reconfigure(options Options) {
	next := &setup{account: options.Account, transport: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: pingTimeout, KeepAlive: 15 * time.Second}).DialContext,
		TLSClientConfig:     options.TLS,
		TLSHandshakeTimeout: pingTimeout,
		MaxIdleConnsPerHost: 64,
		// Below the shortest keep-alive that ClickHouse has shipped with, so that we close first.
		IdleConnTimeout:    2 * time.Second,
		DisableCompression: true,
	}}
	old := c.setup.Load()
	for _, u := range options.URLs {
		endpoint := newEndpoint(c, u, options.Connect)
		if old != nil {
			if i := slices.IndexFunc(old.endpoints, func(e *Endpoint) bool { return e.id == endpoint.id }); i >= 0 {
				endpoint.health.Store(old.endpoints[i].health.Load())
			}
		}
		next.endpoints = append(next.endpoints, endpoint)
	}
	c.setup.Store(next)
	c.announceRecovery()
}

// Account returns the credentials that we ship with.
func (c *Cluster) Account() Credentials { return c.setup.Load().account }

// Endpoints returns all endpoints in order of preference. The caller must not change the slice.
func (c *Cluster) Endpoints() []*Endpoint { return c.setup.Load().endpoints }

// Pick returns the first endpoint that is up, or nil.
func (c *Cluster) Pick() *Endpoint {
	for _, e := range c.Endpoints() {
		if e.Err() == nil {
			return e
		}
	}
	return nil
}

// Reachable reports whether any endpoint is up.
func (c *Cluster) Reachable() bool { return c.Pick() != nil }

// Recovered returns a channel that closes when next an endpoint comes up or the setup changes.
func (c *Cluster) Recovered() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.recovered
}

// Inserted has a value if a server has confirmed an INSERT since the last one was taken. It serves one reader.
func (c *Cluster) Inserted() <-chan struct{} { return c.inserted }

func (c *Cluster) announceRecovery() {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.recovered)
	c.recovered = make(chan struct{})
}

// Probe pings the endpoints that are down, and returns when each has answered or failed.
func (c *Cluster) Probe(ctx context.Context) {
	var probes sync.WaitGroup
	for _, e := range c.Endpoints() {
		if e.Err() != nil {
			probes.Go(func() { _ = e.Ping(ctx) }) // the endpoint keeps the result
		}
	}
	probes.Wait()
}

// Run pings each endpoint once, and from then on those that are down, suspect or refuse our
// account, until ctx ends. One that is up is left alone, since a ping would keep an idle cloud service from sleeping.
func (c *Cluster) Run(ctx context.Context) {
	var probes sync.WaitGroup
	defer probes.Wait()
	ticker := time.NewTicker(probeEvery)
	defer ticker.Stop()
	for tick := time.Duration(0); ; tick += probeEvery {
		for _, e := range c.Endpoints() {
			if e.needsProbe() {
				probes.Go(func() { _ = e.Ping(ctx) }) // the endpoint keeps the result
			} else if tick%tryAccountEvery == 0 && e.accountError.Load() != nil {
				probes.Go(func() { e.tryAccount(ctx) })
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
