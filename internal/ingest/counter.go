package ingest

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// countTimeout is how long a server that hangs can delay an ack.
const countTimeout = 2 * time.Second

// counter has the server parse one route's bodies. A query costs the server about as much as an
// INSERT, so the bodies that arrive while one runs share the next.
type counter struct {
	cluster Cluster
	table   *catalog.Table
	// settings are the operator's for the table.
	settings map[string]string

	mu      sync.Mutex
	waiting []*countJob
	busy    bool
}

type countJob struct {
	body *insert.Body
	// wake gets true when the job is to ask for all that wait, and false when another has asked for it.
	wake chan bool
	// rows is 0 without an answer. failed means that the query that it was in has failed.
	rows   int
	failed *clickhouse.Exception
	alone  bool
}

// count returns the body's rows, or the server's refusal of its data, or else 0 and nil.
func (c *counter) count(body *insert.Body) (int, error) {
	job := &countJob{body: body, wake: make(chan bool, 1)}
	c.mu.Lock()
	c.waiting = append(c.waiting, job)
	follows := c.busy
	c.busy = true
	c.mu.Unlock()
	if !follows || <-job.wake {
		c.lead()
	}
	if job.failed != nil && !job.alone {
		// Any body in the query may have been the cause.
		c.ask([]*countJob{job})
	}
	if e := job.failed; e != nil && e.RefusesBody() {
		return 0, &wal.Rejection{Code: int(e.Code), Message: e.Message, Cause: e}
	}
	return job.rows, nil
}

// lead asks for the first of the waiting jobs, which is the caller's, and for as many others as fit.
func (c *counter) lead() {
	c.mu.Lock()
	jobs := c.waiting
	c.mu.Unlock()
	n := len(jobs)
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, job := range jobs[1:n] {
			job.wake <- false
		}
		if c.waiting = append([]*countJob(nil), c.waiting[n:]...); len(c.waiting) > 0 {
			c.waiting[0].wake <- true
		} else {
			c.busy = false
		}
	}()
	n = c.ask(jobs)
}

// ask fills in the first n jobs. If the server does not answer, that is all of them.
func (c *counter) ask(jobs []*countJob) (n int) {
	endpoint := c.cluster.Pick()
	if endpoint == nil {
		return len(jobs)
	}
	bodies := make([]*insert.Body, len(jobs))
	for i, job := range jobs {
		bodies[i] = job.body
	}
	query, n := insert.CountQuery(c.table, c.settings, bodies)
	ctx, cancel := context.WithTimeout(context.Background(), countTimeout)
	defer cancel()
	reply, err := endpoint.Query(ctx, query)
	exception, answered := errors.AsType[*clickhouse.Exception](err)
	if err != nil && !answered {
		return len(jobs)
	}
	for _, job := range jobs[:n] {
		job.failed, job.alone = exception, n == 1
	}
	for ; len(reply) >= 16; reply = reply[16:] {
		if i := binary.LittleEndian.Uint64(reply); i < uint64(n) {
			jobs[i].rows = int(binary.LittleEndian.Uint64(reply[8:]))
		}
	}
	return n
}
