package native

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/format/result"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/answers"
)

// This file passes a reply to the client, and keeps the ones that must be given in an outage.

// replayAfter is how long a server may hang before something else stands in for it. Some producers
// give a whole insert five seconds.
const replayAfter = 1500 * time.Millisecond

func hurryIf(ctx context.Context, hasStandIn bool) (context.Context, context.CancelFunc) {
	if hasStandIn {
		return context.WithTimeout(ctx, replayAfter)
	}
	return context.WithCancel(ctx)
}

// answer is the place of a query's kept answer.
type answer struct {
	key  answers.Key
	kept []byte
}

// packets returns the kept answer, or nil. a may be nil.
func (a *answer) packets() []byte {
	if a == nil {
		return nil
	}
	return a.kept
}

// findAnswer returns nil if the answer to q is not to be kept.
func (c *conn) findAnswer(q *query) *answer {
	switch kind := q.head.Kind; {
	case kind != statement.Metadata && kind != statement.CreateIfNotExists,
		kind == statement.CreateIfNotExists && answers.MayHoldSecret(q.text),
		q.isPartial(), !q.alone, q.unclear, c.session.unclear, c.session.isBoundToServer():
		return nil
	}
	request := []string{"native", fmt.Sprintf("%d %d %t %q %q", c.revision, q.stage, q.compressed, c.session.database, c.session.roles), string(q.text)}
	for prefix, values := range map[string]map[string]string{"": q.allSettings, "param_": q.values} {
		for name, value := range values {
			switch name = prefix + name; {
			case name == "log_comment", name == "max_execution_time", name == waitSetting, name == ingest.TokenSetting:
				// max_execution_time is here since clickhouse-go sends what is left of its deadline.
			case answers.IsSecretName(name):
				return nil
			default:
				request = append(request, fmt.Sprintf("%q=%q", name, value))
			}
		}
	}
	slices.Sort(request[3:])
	login := c.core.Logins().Recall(q.who.Credentials())
	a := &answer{key: answers.NewKey(login, request...)}
	if kept, ok := c.core.Answers().Get(a.key); ok && login != "" {
		a.kept = kept.Body
	} else if a.kept = c.learntAnswer(q); a.kept == nil && login == "" {
		return nil
	}
	return a
}

// learntAnswer puts a reply together from what was learnt ahead of an outage, or returns nil.
func (c *conn) learntAnswer(q *query) []byte {
	table, _ := c.core.LearntAnswer(q.who, q.text, q.lookUp, q.allSettings)
	if table == nil || proto.Stage(q.stage) != proto.StageComplete {
		return nil
	}
	blocks := []*result.Table{{Names: table.Names, Types: table.Types}}
	if len(table.Rows) > 0 {
		blocks = append(blocks, table)
	}
	var b proto.Buffer
	for _, block := range blocks {
		proto.ServerCodeData.Encode(&b)
		putData(&b, q.compressed, func() { block.PutBlock(&b, c.revision) })
	}
	proto.ServerCodeEndOfStream.Encode(&b)
	return b.Buf
}

// reply takes the server's packets. If they may become a kept answer it holds them, so that the
// old one can still stand in should the server fail.
type reply struct {
	conn   *conn
	from   *wire
	answer *answer
	memory budget.Share
	// stopTimeout is called before the first byte goes to the client.
	stopTimeout func() bool
	started     bool
	// held are the packets so far, of which those from packetAt on are unfinished. lasting leaves
	// out those that differ each time.
	held, lasting []byte
	packetAt      int
	// unfollowed is set if the reply's end cannot be found.
	unfollowed *upstream
}

func (r *reply) Write(p []byte) (int, error) {
	if size := len(r.held) + len(p); r.answer != nil && size <= answers.MaxBody && r.covers(size) {
		r.held = append(r.held, p...)
		return len(p), nil
	}
	if err := r.release(); err != nil {
		return 0, err
	}
	return r.conn.send(p)
}

// covers reports whether there is memory to hold so many bytes, beside the kept answer.
func (r *reply) covers(held int) bool {
	const copies = 4 // held and lasting, as they grow
	size := int64(copies*held + len(r.answer.packets()))
	return size <= budget.FreeHead || r.memory.Grow(size)
}

// release ends the holding.
func (r *reply) release() (err error) {
	if !r.started {
		r.stopTimeout()
		if len(r.held) > 0 {
			_, err = r.conn.send(r.held)
		}
	}
	r.started, r.answer, r.held, r.lasting = true, nil, nil, nil
	r.memory.Shrink(0)
	return err
}

func (r *reply) endPacket(code proto.ServerCode) error {
	if r.answer == nil {
		return nil
	}
	if err := r.from.copyRead(); err != nil || r.answer == nil {
		return err
	}
	if code == proto.ServerCodeData {
		r.lasting = append(r.lasting, r.held[r.packetAt:]...)
	}
	r.packetAt = len(r.held)
	return nil
}

// keep stores a good answer, and forgets what the server now refuses.
func (r *reply) keep(st *ingest.Statement, outcome error) {
	switch {
	case r.answer == nil, isOverload(outcome):
	case outcome != nil:
		r.conn.core.Answers().Forget(r.answer.key)
	default:
		if err := st.Keep(r.answer.key, answers.Answer{Body: append(r.lasting, byte(proto.ServerCodeEndOfStream))}); err != nil {
			r.conn.log.Debug().Err(err).Msg("cannot keep an answer for an outage")
		}
	}
}

// finish sends the reply's last packet or, if its end cannot be found, all until the client's next request.
func (r *reply) finish() error {
	if err := r.release(); err != nil {
		return err
	}
	if up := r.unfollowed; up != nil {
		_, _ = io.Copy(io.Discard, up.in) // it always ends with an error
		if !up.interrupted.Swap(false) {
			return errGone
		}
	}
	return r.from.endCopy()
}

func pendingText(tables []string) string {
	return "This statement goes ahead of rows that the proxy still holds for: " + strings.Join(tables, ", ")
}
