package listen

import (
	"context"
	"maps"
	"math"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// spareConnections may be open beyond the limit, to be told of it or to have a probe answered.
	spareConnections = 64
	// minIdle keeps a connection whose next request is probably on its way from being closed.
	minIdle = 500 * time.Millisecond
	// growthStep is how many more connections it takes to call Limiter.grown.
	growthStep = 64
)

// Limiter bounds the open connections of any number of listeners. It never leaves one waiting to
// be accepted: at the limit the longest idle one is closed, and if none is idle the newcomer is
// a spare, whose Begin fails.
type Limiter struct {
	max   int
	grown func(connections int)

	mu sync.Mutex
	// Spares become regular when there is room.
	regular, spare map[*Conn]struct{}
	reported       int
	// requests numbers the calls of Begin.
	requests uint64
}

// NewLimiter allows so many connections. grown, if set, is told now and then that there are more than ever before.
func NewLimiter(connections int, grown func(connections int)) *Limiter {
	return &Limiter{max: connections, grown: grown, regular: map[*Conn]struct{}{}, spare: map[*Conn]struct{}{}}
}

// Listener returns a listener whose connections are of the type *Conn.
func (l *Limiter) Listener(inner net.Listener) net.Listener { return limitedListener{inner, l} }

type limitedListener struct {
	net.Listener
	limiter *Limiter
}

func (l limitedListener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c, ok := inner.(*Conn)
	if !ok {
		c = &Conn{Conn: inner}
	}
	c.limiter, c.idleSince, c.isSpare = l.limiter, time.Now(), true
	l.limiter.add(c)
	return c, nil
}

func (l *Limiter) add(c *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.makeRegular(c) {
		return
	}
	if len(l.spare) >= spareConnections && !l.closeLongestIdle(l.spare, 0) {
		for other := range l.spare {
			l.drop(other)
			break
		}
	}
	l.spare[c] = struct{}{}
}

// makeRegular reports whether there was room for c, or room could be made.
func (l *Limiter) makeRegular(c *Conn) bool {
	if len(l.regular) >= l.max && !l.closeLongestIdle(l.regular, minIdle) {
		return false
	}
	delete(l.spare, c)
	l.regular[c], c.isSpare = struct{}{}, false
	if l.grown != nil && len(l.regular) >= l.reported+growthStep {
		l.reported = len(l.regular)
		l.grown(l.reported)
	}
	return true
}

func (l *Limiter) closeLongestIdle(among map[*Conn]struct{}, least time.Duration) bool {
	var longest *Conn
	for c := range among {
		if !c.idleSince.IsZero() && (longest == nil || c.idleSince.Before(longest.idleSince)) {
			longest = c
		}
	}
	if longest == nil || time.Since(longest.idleSince) < least {
		return false
	}
	l.drop(longest)
	return true
}

func (l *Limiter) drop(c *Conn) {
	l.forget(c)
	_ = c.Conn.Close() // its owner sees its next read fail
}

func (l *Limiter) forget(c *Conn) {
	delete(l.regular, c)
	delete(l.spare, c)
	c.closed = true
}

// Conn is a connection that a Limiter counts. It is idle, and may be closed to make room, except
// between Begin and End.
type Conn struct {
	net.Conn
	limiter *Limiter
	// socket is where it came in, if that can hand it over.
	socket *socket
	// inherited means that the last program handed it over, with state.
	inherited bool
	state     []byte

	// The Limiter's mutex guards these. idleSince is zero during a request.
	idleSince       time.Time
	request         uint64
	isSpare, closed bool
}

// Begin marks the start of a request. If it returns false, the connection is over the limit or
// has been closed: refuse the request, unless it is a probe, and close the connection.
func (c *Conn) Begin() bool {
	l := c.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests++
	c.idleSince, c.request = time.Time{}, l.requests
	return !c.closed && (!c.isSpare || l.makeRegular(c))
}

// markEndless keeps awaitRequests from waiting for the current request.
func (c *Conn) markEndless() {
	c.limiter.mu.Lock()
	defer c.limiter.mu.Unlock()
	c.request = math.MaxUint64
}

// awaitRequests returns when the requests that are under way have ended, or ctx has.
func (l *Limiter) awaitRequests(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.requests
	isEarlier := func(c *Conn) bool { return c.idleSince.IsZero() && c.request <= last }
	for ctx.Err() == nil && slices.ContainsFunc(slices.Collect(maps.Keys(l.regular)), isEarlier) {
		l.mu.Unlock()
		time.Sleep(10 * time.Millisecond)
		l.mu.Lock()
	}
}

// End marks the end of a request.
func (c *Conn) End() {
	now := time.Now()
	c.limiter.mu.Lock()
	defer c.limiter.mu.Unlock()
	c.idleSince = now
}

// Close makes room for another connection.
func (c *Conn) Close() error {
	c.limiter.mu.Lock()
	c.limiter.forget(c)
	c.limiter.mu.Unlock()
	return c.Conn.Close()
}
