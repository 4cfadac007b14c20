package native

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

// relay is one request that runs on the server. The connection's goroutine copies the reply, while
// a helper copies what the client sends until its next request: blocks, or a Cancel.
//
// Both copy bytes as they came, and parse them only to find where packets end. Where one cannot,
// as with the states of some aggregate functions, it copies on until the other sees the query end.
type relay struct {
	up *upstream
	// unparsed is the helper's: the client's packets can no longer be told apart.
	unparsed bool
	// ended, succeeded and unfollowed are about the reply.
	ended, succeeded, unfollowed atomic.Bool
	// requested means that the helper has seen the next request, and failed that it never will.
	requested, failed atomic.Bool
}

// errHelperFailed is not sent to the client, which gets the helper's own error next.
var errHelperFailed = errors.New("the client's packets cannot be read")

// isRunning reports whether the reply is known to go on. r may be nil.
func (r *relay) isRunning() bool { return r != nil && !r.ended.Load() && !r.unfollowed.Load() }

// Write takes the client's packets. If the server is gone, reading its reply finds that out.
func (r *relay) Write(p []byte) (int, error) {
	_, _ = r.up.Write(p)
	return len(p), nil
}

// relayQuery passes a query on under the caller's own credentials, and the reply back.
func (c *conn) relayQuery(q *query) error {
	if err := q.peekText(statement.MaxHead); err != nil {
		return err
	}
	after, local, err := c.sessionAfter(q)
	if err != nil {
		return err
	}
	if local == onlyLocal || local == mayBeLocal && q.who.MayForward() != nil {
		c.session = after
		proto.ServerCodeEndOfStream.Encode(&c.out)
		return nil
	}
	if err := q.who.MayForward(); err != nil {
		return err
	}
	reply := &reply{conn: c, answer: c.findAnswer(q), memory: c.core.Memory().Statements.Share(nil)}
	defer reply.memory.Shrink(0)
	if !reply.covers(0) {
		reply.answer = nil
	}
	standIn := reply.answer.packets()
	if local == mayBeLocal && !c.session.isBoundToServer() {
		standIn = []byte{byte(proto.ServerCodeEndOfStream)}
	}

	outcome, err := c.runOnServer(q, reply, standIn != nil)
	unjudged := errors.Is(err, errNoReply) || isOverload(outcome) || local == mayBeLocal && c.insertsDespite(err)
	switch {
	case standIn != nil && !reply.started && unjudged:
		c.dropUpstream()
		c.metrics.Native.Replayed()
		c.session = after
		c.out.PutRaw(standIn)
		return nil
	case err != nil:
		return err
	case outcome == nil:
		c.session = after
	}
	c.metrics.Native.Forwarded()
	return reply.finish()
}

// runOnServer returns the outcome for ingest.Statement.End, and an error if there is no reply. The
// reply's last packet has not been sent yet. With hasStandIn, a server that is down or hangs is not waited for.
func (c *conn) runOnServer(q *query, reply *reply, hasStandIn bool) (outcome, err error) {
	stopWatch := c.watch(q.cancel)
	st, err := c.core.BeginStatement(q.ctx, q.who, ingest.Query{
		Text: q.text, Partial: q.isPartial(), Parameters: q.lookUp, Wait: q.wait,
		HasSession: len(c.session.temporary) > 0 || c.session.unclear, Repeated: hasStandIn,
	})
	if err != nil {
		stopWatch()
		return clickhouse.ErrNotSent, err
	}
	defer func() { st.End(outcome) }()

	// A server that is merely slow may be running a CREATE, so that is waited for.
	ctx, cancel := hurryIf(q.ctx, hasStandIn && q.head.Kind != statement.CreateIfNotExists)
	defer cancel()
	up, err := (*upstream)(nil), errNoReply
	if !hasStandIn || c.cluster.Reachable() {
		up, err = c.connect(ctx)
	}
	if stopWatch(); err == nil {
		err = context.Cause(q.ctx)
	}
	if err != nil {
		return clickhouse.ErrNotSent, err
	}
	if err := c.warnOfPending(q, st.Pending()); err != nil {
		return clickhouse.ErrNotSent, err
	}
	reply.stopTimeout = context.AfterFunc(ctx, up.close)
	defer reply.stopTimeout()
	if err := c.sendQuery(q, up); err != nil {
		c.dropUpstream()
		return errNoReply, err
	}
	if outcome, err = c.copyReply(up, reply); err == nil {
		c.core.NoteRefusal(q.who, &q.head, clickhouse.Code(outcome))
		reply.keep(st, outcome)
	}
	return outcome, err
}

func (c *conn) warnOfPending(q *query, tables []string) error {
	if len(tables) > 0 {
		putWarning(&c.out, c.revision, q.id, pendingText(tables))
	}
	return c.flush()
}

func (c *conn) sendQuery(q *query, up *upstream) error {
	defer q.closeBody()
	if !q.isPartial() {
		_, err := up.Write(q.packets(c.revision))
		return err
	}
	var start, end proto.Buffer
	q.put(&start, c.revision)
	q.putEnd(&end, c.revision)
	text, err := q.body.PassOn(0)
	if err == nil {
		_, err = io.Copy(up, io.MultiReader(&start, text, &end))
	}
	return err
}

// copyReply lends the client's side to a helper, and copies the reply but for its last packet.
func (c *conn) copyReply(up *upstream, reply *reply) (outcome, err error) {
	r := &relay{up: up}
	c.nextRequest = make(chan error, 1)
	go func(done chan<- error) {
		err := c.awaitRequest(r)
		if r.requested.Store(true); err != nil {
			r.failed.Store(true)
			up.close() // which cancels the query
		} else if r.unfollowed.Load() {
			up.interrupt()
		}
		done <- err
	}(c.nextRequest)

	packets := packetReader{up.in, c.revision, c.compressed, c.blockMemory(&c.receiver)}
	reply.from = up.in
	up.in.startCopy(reply)
	betweenPackets := true
	for outcome == nil {
		code := proto.ServerCode(up.in.byte())
		if outcome, betweenPackets = up.in.err, up.in.err != nil; outcome == nil {
			outcome = packets.next(code)
		}
		if outcome == nil {
			outcome = reply.endPacket(code)
		}
	}
	switch {
	case errors.Is(outcome, io.EOF) || clickhouse.Code(outcome) != 0:
		r.succeeded.Store(errors.Is(outcome, io.EOF))
		if r.ended.Store(true); r.succeeded.Load() {
			return nil, nil
		}
		return outcome, nil
	case errors.Is(outcome, errUnfollowable) && !up.broken:
		if r.unfollowed.Store(true); !r.requested.Load() {
			reply.unfollowed = up
			return outcome, nil
		}
	}
	r.ended.Store(true)
	c.dropUpstream()
	if reply.started && !betweenPackets {
		// An exception would be taken for the rest of a packet.
		return errNoReply, errGone
	} else if r.failed.Load() {
		return errNoReply, errHelperFailed
	}
	return errNoReply, errNoReply
}

// serveTablesStatus answers a server that is about to use us as a shard or through remote().
func (c *conn) serveTablesStatus() error {
	names := readTableNames(c.in)
	if c.in.err != nil {
		return c.in.err
	}
	who, err := c.identify(nil)
	if err == nil && who.MayForward() == nil && c.cluster.Reachable() {
		ctx, cancel := hurryIf(c.ctx, !c.session.isBoundToServer())
		defer cancel()
		var request, reply proto.Buffer
		proto.ClientTablesStatusRequest.Encode(&request)
		putTableNames(&request, names, false)
		up, err := c.connect(ctx)
		if err == nil {
			up.in.startCopy(writerFunc(func(p []byte) (int, error) { reply.PutRaw(p); return len(p), nil }))
			err = up.exchange(ctx, request.Buf, func() error { return c.skipReply(up.in, false) })
			if up.in.endCopy() == nil && (err == nil || clickhouse.Code(err) != 0) {
				c.out.PutRaw(reply.Buf)
				return nil
			}
			c.dropUpstream()
		} else if !errors.Is(err, errNoReply) {
			return err
		}
	}
	// An insert may follow, and that can be queued.
	proto.ServerCodeTablesStatus.Encode(&c.out)
	putTableNames(&c.out, names, true)
	return nil
}
