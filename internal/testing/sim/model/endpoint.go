package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

// latency is the way to a server. It lets other goroutines run between any two requests.
const latency = time.Millisecond

var (
	// ErrReset is a connection that has ended without a reply.
	ErrReset   = errors.New("connection reset by peer")
	errRefused = fmt.Errorf("%w: connection refused", clickhouse.ErrNotSent)
)

// Fate is what happens to one request. The zero value is a quick round trip.
type Fate struct {
	// Err is what the client gets in place of the reply.
	Err error
	// Arrives means that an insert reaches the server in spite of Err.
	Arrives bool
	// Late has it arrive so long after the client has got Err.
	Late time.Duration
	// Work is how long the server takes before it writes or answers.
	Work time.Duration
}

// Endpoint is an address: of one node, or of a balancer over several.
type Endpoint struct {
	cluster *Cluster
	nodes   []*node
	sticky  bool
	// turn is the node that is tried next. The cluster's lock guards it.
	turn int
}

// Endpoint returns an address of the nodes. A balancer skips those that are down. A sticky one
// stays with a node, and any other takes them in turn.
func (c *Cluster) Endpoint(sticky bool, nodes ...int) *Endpoint {
	e := &Endpoint{cluster: c, sticky: sticky}
	for _, i := range nodes {
		e.nodes = append(e.nodes, c.nodes[i])
	}
	return e
}

// Move has a balancer go on to its next node.
func (e *Endpoint) Move() {
	e.cluster.mu.Lock()
	defer e.cluster.mu.Unlock()
	e.turn++
}

func (e *Endpoint) pick() (*node, error) {
	for range e.nodes {
		n := e.nodes[e.turn%len(e.nodes)]
		if !n.isUp() || !e.sticky {
			e.turn++
		}
		if n.isUp() {
			return n, nil
		}
	}
	if len(e.nodes) > 1 {
		return nil, &clickhouse.GatewayError{Status: http.StatusServiceUnavailable, Message: "503: no server is available"}
	}
	return nil, errRefused
}

// Connect returns the endpoint as one process sees it. Once alive reports false, nothing more is sent.
func (e *Endpoint) Connect(alive func() bool) clickhouse.Server {
	return &client{e, alive, map[*node]bool{}}
}

type client struct {
	*Endpoint
	alive func() bool
	// named has the nodes whose name a reply has given. The cluster's lock guards it.
	named map[*node]bool
}

// dial takes a request as far as the choice of its node.
func (c *client) dial(ctx context.Context, isInsert bool) (*node, Fate, error) {
	time.Sleep(latency)
	if !c.alive() {
		return nil, Fate{}, errRefused
	}
	fate := c.cluster.options.Link(isInsert)
	if ctx.Err() != nil || !c.alive() {
		return nil, Fate{}, errRefused
	}
	c.cluster.mu.Lock()
	defer c.cluster.mu.Unlock()
	n, err := c.pick()
	return n, fate, err
}

// query runs answer on one node, under the cluster's lock.
func (c *client) query(ctx context.Context, answer func(*node) error) error {
	n, fate, err := c.dial(ctx, false)
	if err != nil {
		return err
	}
	if fate.Work > 0 {
		select {
		case <-time.After(fate.Work):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	c.cluster.mu.Lock()
	defer c.cluster.mu.Unlock()
	if fate.Err != nil || !n.isUp() {
		return cmp.Or(fate.Err, ErrReset)
	}
	return answer(n)
}

func (c *client) Reach(ctx context.Context) error {
	err := c.query(ctx, func(*node) error { return nil })
	if clickhouse.Code(err) != 0 {
		// A server answers /ping whatever it does with queries.
		return nil
	}
	return err
}

func (c *client) Exec(_ context.Context, sql string) error { panic("the model cannot run " + sql) }

func (c *client) Insert(ctx context.Context, in clickhouse.Insert) (clickhouse.Confirmation, error) {
	data, unread := c.cluster.readBody(in)
	n, fate, err := c.dial(ctx, true)
	if err = cmp.Or(err, unread); err == nil {
		var written int64
		r := &request{Insert: in, rows: decode(in, data)}
		written, err = c.send(ctx, n, r, fate)
		refusal, refused := errors.AsType[*clickhouse.Exception](err)
		// An exception that the link has made up comes from no node.
		refused = refused && fate.Err == nil
		c.cluster.mu.Lock()
		r.abandoned, c.named[n] = true, c.named[n] || err == nil || refused
		c.cluster.mu.Unlock()
		if err == nil {
			return clickhouse.Confirmation{Written: written, DisplayName: n.name}, nil
		} else if refused {
			named := *refusal
			named.DisplayName, err = n.name, &named
		}
	}
	c.cluster.options.Log("the client of %s gets: %v", cmp.Or(in.QueryID, "a probe"), err)
	return clickhouse.Confirmation{}, err
}

// send leaves the server at work if the client goes away, since it has the whole body by then.
func (c *client) send(ctx context.Context, n *node, r *request, fate Fate) (int64, error) {
	cluster := c.cluster
	if fate.Err != nil && !fate.Arrives {
		return 0, fate.Err
	}
	cluster.mu.Lock()
	if limit := cluster.limits.Body; limit > 0 && len(r.rows) > limit {
		cluster.mu.Unlock()
		return 0, &clickhouse.GatewayError{Status: http.StatusRequestEntityTooLarge, Message: "413: request entity too large"}
	}
	cluster.underWay++
	r.restarts = n.restarts
	r.blind = slices.ContainsFunc(c.nodes, func(n *node) bool { return !c.named[n] })
	cluster.mu.Unlock()

	done := make(chan error, 1)
	cluster.requests.Go(func() {
		time.Sleep(fate.Late)
		cluster.mu.Lock()
		defer cluster.mu.Unlock()
		n.serve(r, fate.Work, done)
		cluster.underWay--
	})
	if fate.Late > 0 {
		return 0, fate.Err
	}
	select {
	case err := <-done:
		return r.confirmed, cmp.Or(fate.Err, err)
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}
