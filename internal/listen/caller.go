package listen

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"
)

// callerContext ends when its caller leaves. It watches the connection only once somebody waits for that.
type callerContext struct {
	context.Context
	cancel context.CancelFunc
	conn   *httpConn

	start sync.Once
	// watched gets what the watching has read: nothing, or the first byte of another request.
	watched chan []byte
}

func newCallerContext(c *httpConn) *callerContext {
	ctx := &callerContext{conn: c}
	ctx.Context, ctx.cancel = context.WithCancel(c.ctx)
	return ctx
}

func (c *callerContext) Done() <-chan struct{} {
	c.start.Do(func() {
		c.watched = make(chan []byte, 1)
		c.conn.setDeadline(time.Time{})
		go c.watch()
	})
	return c.Context.Done()
}

func (c *callerContext) watch() {
	next := make([]byte, 1)
	n, err := c.conn.Conn.Read(next)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.cancel()
	}
	c.watched <- next[:n]
}

// end stops the watching, and returns what it has read.
func (c *callerContext) end() (next []byte) {
	c.cancel()
	if c.start.Do(func() {}); c.watched == nil {
		return nil
	}
	c.conn.setDeadline(time.Now())
	return <-c.watched
}
