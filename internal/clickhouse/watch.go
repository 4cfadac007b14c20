package clickhouse

import (
	"context"
	"io"
	"sync/atomic"
	"time"
)

const (
	// watchEvery is how long an exchange is silent before the server is pinged.
	watchEvery = 2 * time.Second
	// frozenAfter is how long both must then go unanswered.
	frozenAfter = 2*pingTimeout - time.Second
)

// Watch ends an exchange with a server that has frozen. No timeout can do that, since a query may
// rightly be silent for hours; but its server then still answers a ping.
type Watch struct {
	moved  atomic.Bool
	cancel context.CancelFunc
	timer  *time.Timer
}

// Watch returns a context that ends when the server has frozen. The caller must stop the watch.
func (e *Endpoint) Watch(ctx context.Context) (context.Context, *Watch) {
	w := new(Watch)
	ctx, w.cancel = context.WithCancel(ctx)
	w.timer = time.AfterFunc(watchEvery, func() { w.run(ctx, e) })
	return ctx, w
}

func (w *Watch) run(ctx context.Context, e *Endpoint) {
	defer w.cancel()
	for alive := time.Now(); ; {
		if w.moved.Swap(false) || e.Ping(ctx) == nil || w.moved.Swap(false) {
			alive = time.Now()
		} else if time.Since(alive) >= frozenAfter {
			return
		}
		// All watches wake at the same moments, and so share their pings.
		select {
		case <-time.After(time.Until(time.Now().Truncate(watchEvery).Add(watchEvery))):
		case <-ctx.Done():
			return
		}
	}
}

// Progress says that the server has sent or taken something.
func (w *Watch) Progress() { w.moved.Store(true) }

// Reader counts each read of src as progress.
func (w *Watch) Reader(src io.Reader) io.Reader { return watchedReader{src, w} }

type watchedReader struct {
	src   io.Reader
	watch *Watch
}

func (r watchedReader) Read(p []byte) (int, error) {
	defer r.watch.Progress()
	return r.src.Read(p)
}

// Stop ends the watch and its context.
func (w *Watch) Stop() {
	w.timer.Stop()
	w.cancel()
}
