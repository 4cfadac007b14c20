package clickhouse

import (
	"context"
	"errors"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
)

// pinged counts pings, each of which takes a moment.
type pinged struct {
	Server
	count atomic.Int32
	down  atomic.Bool
}

func (p *pinged) Reach(context.Context) error {
	p.count.Add(1)
	if time.Sleep(time.Millisecond); p.down.Load() {
		return errors.New("down")
	}
	return nil
}

func TestAnIdleServerIsLeftAloneAndOneProbeServesAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := new(pinged)
		cluster := NewCluster(Options{URLs: []*url.URL{{Host: "a"}}, Connect: func(*url.URL) Server { return server }}, zerolog.Nop())
		go cluster.Run(t.Context())
		if time.Sleep(time.Hour); server.count.Load() != 1 {
			t.Fatalf("%d pings in an idle hour", server.count.Load())
		}

		server.down.Store(true)
		var tables sync.WaitGroup
		for range 100 {
			tables.Go(func() { _ = cluster.Endpoints()[0].Ping(t.Context()) })
		}
		if tables.Wait(); server.count.Load() != 2 || cluster.Reachable() {
			t.Fatalf("%d pings for 100 tables", server.count.Load()-1)
		}
		server.down.Store(false)
		if time.Sleep(2 * probeEvery); !cluster.Reachable() {
			t.Fatal("the recovery was not noticed")
		}
	})
}
