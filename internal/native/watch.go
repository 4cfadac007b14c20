package native

import (
	"context"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

// watchAfter spares a quick query the goroutine of a watch.
const watchAfter = 20 * time.Millisecond

var errCancelled error = &ingest.Error{Code: proto.ErrQueryWasCancelled, Name: proto.ErrQueryWasCancelled.String(), Text: "Query was cancelled"}

// watch calls cancel if the client cancels its query or leaves, while we wait for something else.
// Nothing may be read from the client until the result has been called.
func (c *conn) watch(cancel context.CancelCauseFunc) (stop func()) {
	look := func() {
		// ch-go sends a zero before its Cancel.
		if code, err := c.peekCode(); err == nil && (code == proto.ClientCodeCancel || code == proto.ClientCodeHello) {
			cancel(errCancelled)
		} else if err != nil && !isKind(err, ingest.TooSlow) {
			cancel(errGone)
		}
	}
	if c.in.Buffered() > 0 {
		look()
		return func() {}
	}
	c.setReadDeadline(time.Time{})
	done := make(chan struct{})
	timer := time.AfterFunc(watchAfter, func() {
		defer close(done)
		look()
	})
	return func() {
		if !timer.Stop() {
			c.setReadDeadline(time.Now())
			<-done
		}
	}
}
