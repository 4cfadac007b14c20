package httpapi

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// maxWait bounds a wait for delivery, which holds a connection.
const maxWait = time.Hour

// insert queues a query's rows, or passes the query on if they cannot be queued.
func (c *call) insert(q *query) error {
	wait, err := c.wantedWait(q.wait)
	if err != nil {
		return err
	}
	rt, err := c.findRoute(q, false)
	if err != nil {
		return err
	}
	result, err := c.transcode(q, rt)
	if rt.known != nil && suggestsChange(q, result, err) {
		if fresh, stale := c.catalog.Refresh(c.r.Context(), rt.table); stale == nil && fresh != rt.known {
			if rt, err = c.findRoute(q, true); err != nil {
				return err
			}
			result, err = c.transcode(q, rt)
		}
	}
	switch {
	case rt.direct != "":
		return c.insertDirectly(q, rt.direct)
	case errors.Is(err, format.ErrUnsure):
		return c.insertVerbatim(q, rt, wait)
	case err != nil:
		return err
	case result.Rows == 0:
		c.ackNothing(q)
		return nil
	}
	if err := c.keyBatch(q, rt); err != nil {
		return err
	}
	receipt, err := c.append(rt.queue, rt.layout, wait)
	if err != nil {
		return err
	}
	if result.SkippedFields > 0 {
		c.metrics.SkippedFields.Add(float64(result.SkippedFields))
	}
	return c.ack(q, receipt, wait)
}

// suggestsChange reports whether the outcome of a parse could be due to a column that was added or
// changed a moment ago. A verbatim batch is stored beside the columns that we believe it to have.
func suggestsChange(q *query, result format.Result, err error) bool {
	if err == nil {
		return result.SkippedFields > 0 || result.Lossy
	}
	_, refused := errors.AsType[*format.Error](err)
	return refused || errors.Is(err, format.ErrUnsure) && len(q.Columns) == 0
}

// transcode fills a new batch with the query's rows.
func (c *call) transcode(q *query, rt *route) (format.Result, error) {
	if rt.plan == nil {
		return format.Result{}, rt.noPlan
	}
	c.rewind(q.dataAt)
	result, err := rt.plan.Transcode(c, c, c.start)
	c.batch.Rows = result.Rows
	return result, err
}

// insertVerbatim queues the query's data for the server to parse.
func (c *call) insertVerbatim(q *query, rt *route, wait time.Duration) error {
	values := strings.EqualFold(q.Format, "Values")
	c.rewind(q.dataAt)
	if values && rt.role != account {
		if harmless, err := statement.HarmlessValues(io.TeeReader(c, c)); err != nil {
			return err
		} else if !harmless {
			return c.insertDirectly(q, "an expression that could read with the proxy's rights")
		}
	}
	if _, err := io.Copy(c, c); err != nil {
		return err
	}
	if c.batch.Size == 0 {
		return c.insertEmpty(q, rt)
	}
	own := *rt.verbatim
	c.batch.Rows, c.batch.Statement = 1, &own
	if values {
		own.Settings = withParameters(own.Settings, q.params)
	}
	if err := c.keyBatch(q, rt); err != nil {
		return err
	}
	// With that setting, the data has other columns than the shipper would take it to have.
	var layout *segment.Layout
	if rt.known != nil && !isOn(own.Settings["insert_allow_materialized_columns"]) {
		layout = rt.known.Verbatim
	}
	queue, err := c.store.Queue(rt.table)
	if err != nil {
		return err
	}
	receipt, err := c.append(queue, layout, wait)
	if err != nil {
		return err
	}
	return c.ack(q, receipt, wait)
}

// withParameters adds the values that {name:Type} in the data may stand for.
func withParameters(settings map[string]string, params url.Values) map[string]string {
	settings = maps.Clone(settings)
	for name := range params {
		if strings.HasPrefix(name, "param_") {
			settings[name] = params.Get(name)
		}
	}
	return settings
}

// insertEmpty answers an insert of no data whose statement only the server can judge.
func (c *call) insertEmpty(q *query, rt *route) error {
	if rt.role != producer && rt.known != nil {
		ctx, cancel := context.WithTimeout(c.r.Context(), c.st.Shipping.VerdictTimeout.Std())
		defer cancel()
		err := c.insertNothing(ctx, q.who, wish{rt.table, q.Columns, rt.verbatim.Settings}, q.Format)
		if err != nil && !errors.Is(err, auth.ErrNoVerdict) {
			return err
		}
	}
	c.ackNothing(q)
	return nil
}

// insertDirectly has the server run an insert that we must not queue, under the caller's own
// credentials.
func (c *call) insertDirectly(q *query, cause string) error {
	if q.who.role == producer {
		return denied.because("A producer's token does not allow an insert with %s", cause)
	}
	err := c.forward(q)
	if r, ok := errors.AsType[*refusal](err); ok && r.fault == unreachable {
		return unreachable.because("%s, and an insert with %s cannot be queued", r.text, cause)
	}
	return err
}

// keyBatch gives the batch the key under which a repeat of it is recognised, if there is one.
func (c *call) keyBatch(q *query, rt *route) error {
	c.batch.Key = c.givenKey(cmp.Or(q.Settings[tokenSetting], q.token))
	if !rt.byContent || c.batch.Key != (segment.Key{}) {
		return nil
	}
	// The data as sent, since stored rows differ by the time that fills a DEFAULT now().
	s, hash := cmp.Or(c.batch.Statement, rt.verbatim), sha256.New()
	c.spool.Rewind(int64(q.dataAt))
	if _, err := io.CopyBuffer(hash, &c.spool, c.scratch[:cap(c.scratch)]); err != nil {
		return err
	}
	c.batch.Key = segment.NewKey("content", fmt.Sprintf("%q %q %q", s.Format, s.Columns, flatten(s.Settings)), string(hash.Sum(nil)))
	return nil
}

// givenKey returns the key that the caller chose, as a token or else as a header, or none.
func (c *call) givenKey(token string) segment.Key {
	if token = cmp.Or(token, c.header("Idempotency-Key")); token == "" {
		return segment.Key{}
	}
	return segment.NewKey("given", token)
}

// wantedWait returns how long the caller will wait for delivery, by the parameter or the header.
func (c *call) wantedWait(param string) (time.Duration, error) {
	text := cmp.Or(param, c.header("X-Chproxy-Wait"))
	if text == "" {
		return 0, nil
	}
	wait, err := parseDuration("X-Chproxy-Wait or "+waitParam, text)
	if wait > maxWait {
		return 0, badArgument.because("A request can wait for delivery for at most %s", maxWait)
	}
	return wait, err
}

// append stores the call's batch and counts it. A nil error means that it is on disk, whether or
// not the wait for its delivery ran out.
func (c *call) append(queue *wal.Queue, layout *segment.Layout, wait time.Duration) (wal.Receipt, error) {
	c.closeBody()
	ctx, until := c.r.Context(), wal.Durable
	switch {
	case wait > 0:
		until = wal.Delivered
	case !layout.HasRows() && c.cluster.Reachable():
		until, wait = wal.Verdict, c.st.Shipping.VerdictTimeout.Std()
	}
	if until != wal.Durable {
		c.release(int64(c.batch.Held())) // the wait may be long
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, wait)
		defer cancel()
	}
	receipt, err := queue.Append(ctx, layout, c.batch, until)
	switch {
	case err != nil:
		if rejection, ok := errors.AsType[*wal.Rejection](err); ok && rejection.Quarantined {
			c.w.Header()["X-Chproxy-Quarantined"] = yes
		}
		return receipt, err
	case receipt.Duplicate:
		c.metrics.Duplicate.Inc()
	case !layout.HasRows():
		c.metrics.Verbatim.Inc()
	default:
		c.metrics.Transcoded.Inc()
	}
	if until != wal.Delivered {
		c.metrics.AckSeconds.Observe(time.Since(c.start).Seconds())
	}
	return receipt, nil
}
