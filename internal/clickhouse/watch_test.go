package clickhouse

import (
	"context"
	"net/url"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
)

// freezing answers pings until it is frozen.
type freezing struct {
	Server
	frozen atomic.Bool
}

func (f *freezing) Reach(ctx context.Context) error {
	if f.frozen.Load() {
		<-ctx.Done()
	}
	return ctx.Err()
}

func TestAWatchEndsOnlyASilentExchangeWithAServerThatAnswersNoPing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := new(freezing)
		cluster := NewCluster(Options{URLs: []*url.URL{{Host: "a"}}, Connect: func(*url.URL) Server { return server }}, zerolog.Nop())
		ctx, watch := cluster.Endpoints()[0].Watch(t.Context())
		defer watch.Stop()
		if time.Sleep(time.Hour); ctx.Err() != nil {
			t.Fatal("a long query was ended")
		}
		server.frozen.Store(true)
		for range 60 {
			time.Sleep(time.Second)
			watch.Progress()
		}
		if ctx.Err() != nil {
			t.Fatal("a reply that keeps coming was ended")
		}
		if time.Sleep(20 * time.Second); ctx.Err() == nil {
			t.Error("the exchange goes on")
		}
	})
}
