package native

import (
	"crypto/tls"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// probeEvery is how often an address that is down is tried, while queries go to another.
const probeEvery = time.Second

// address is the native port of one server.
type address struct {
	config.NativeAddress
	tls *tls.Config

	mu sync.Mutex
	// err is why the last attempt to connect failed. tried is zero before the first.
	err          error
	since, tried time.Time
}

func newAddresses(cfg config.ClickHouse) (all []*address, err error) {
	secure, err := cfg.TLS()
	if err != nil {
		return nil, err
	}
	listed, err := cfg.NativeAddresses()
	for _, a := range listed {
		all = append(all, &address{NativeAddress: a, tls: secure})
	}
	return all, err
}

// endpoints describes the addresses that have been tried.
func (s *Server) endpoints() (all []report.Endpoint) {
	for _, a := range s.state.Load().addresses {
		a.mu.Lock()
		if e := (report.Endpoint{URL: a.String(), Up: a.err == nil, Since: a.since}); !a.since.IsZero() {
			if a.err != nil {
				e.Error = a.err.Error()
			}
			all = append(all, e)
		}
		a.mu.Unlock()
	}
	return all
}

func (s *Server) noteHealth(a *address, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if changed := (a.err == nil) != (err == nil); changed || a.since.IsZero() {
		if a.since = time.Now(); changed {
			s.log.Warn().Err(err).Stringer("address", a).Bool("up", err == nil).Msg("a native address of ClickHouse went down or came back")
		}
	}
	a.err, a.tried = err, time.Now()
}

// byPreference returns the addresses that are up and then the others, and has those probed that
// would come first if they were up. Nothing is probed without queries, so an idle server can sleep.
func (c *conn) byPreference() []*address {
	var up, down []*address
	passed := 0
	for _, a := range c.state.Load().addresses {
		a.mu.Lock()
		if a.err != nil {
			down = append(down, a)
		} else if up = append(up, a); len(up) == 1 {
			passed = len(down)
		}
		a.mu.Unlock()
	}
	for _, a := range down[:passed] {
		a.mu.Lock()
		if time.Since(a.tried) > probeEvery {
			a.tried = time.Now().Add(connectTimeout)
			login := c.login()
			c.running.Go(func() { c.probe(a, login) })
		}
		a.mu.Unlock()
	}
	return slices.Concat(up, down)
}

// probe reports whether a server answers at all.
func (s *Server) probe(a *address, login proto.ClientHello) bool {
	up, err := s.dial(s.ctx, a, login)
	if err == nil {
		up.close()
	}
	return !errors.Is(err, errNoReply)
}
