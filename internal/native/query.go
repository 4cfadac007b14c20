package native

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
)

// waitSetting is ours, and means what the URL parameter of that name does.
const waitSetting = "chproxy_wait"

// query is a Query packet, and what follows from it and the session.
type query struct {
	queryStart
	// text is all of the query or, if that is longer than textSize says, its beginning.
	text []byte
	// body holds all of a long text, and later an insert's data.
	body       *ingest.Body
	parameters []setting
	// alone means that no external table follows, and that the packet which says so has been read.
	alone bool

	// ctx ends when the client cancels or leaves, as far as a watch has seen that.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	arrived time.Time
	head    statement.Statement
	// values are the parameters, and allSettings the settings, with those of the session.
	values, allSettings map[string]string
	// unclear means that one of those is of a type that only the server reads.
	unclear bool
	wait    *time.Duration
	who     *ingest.Caller
	// stored means that an insert's rows are on disk.
	stored bool
}

func (q *query) isPartial() bool { return uint64(len(q.text)) < q.textSize }

// lookUp is a statement.Parameters.
func (q *query) lookUp(name string) (string, bool) {
	value, ok := q.values[name]
	return value, ok
}

func (q *query) closeBody() {
	if q.body != nil {
		q.body.Close()
		q.body = nil
	}
}

func (c *conn) serveQuery() {
	q := &query{arrived: time.Now()}
	q.ctx, q.cancel = context.WithCancelCause(c.ctx)
	defer q.cancel(nil)
	defer q.closeBody()
	// Long settings and parameters are charged as a long URL is.
	fields := c.core.Memory().Heads.Share(&c.sender)
	defer fields.Shrink(0)
	c.in.onLong = func() error { return ingest.Reserve(q.ctx, &fields, c.core.Memory().HeadShare(maxFields)) }
	err := c.in.fail(c.readQuery(q))
	c.in.onLong = nil
	size := int64(maxFields - c.in.room)
	fields.Shrink(c.core.Memory().HeadShare(size))
	if size > budget.FreeHead {
		// The kept caller would hold the settings after their charge has ended.
		defer func() { c.claim, c.caller = ingest.Claim{}, nil }()
	}
	if err == nil {
		err = c.in.fail(c.readEndOfTables(q))
	}
	if err == nil {
		err = c.runQuery(q)
	}
	if err != nil && q.ctx.Err() != nil && !q.stored {
		err = context.Cause(q.ctx)
	}
	if err != nil {
		c.refuse(err, q.body)
	}
}

func (c *conn) readQuery(q *query) (err error) {
	if err := q.read(c.in, c.revision); err != nil {
		return err
	}
	if c.compressed = q.compressed; q.textSize < budget.FreeHead {
		q.text = slices.Clone(c.in.bytes(int(q.textSize)))
	} else {
		size := int64(min(q.textSize, 1<<62))
		src := ingest.Source{Reader: io.LimitReader(c.in, size), Interrupter: c, Size: size, Arrived: q.arrived}
		if q.body, err = c.core.OpenBody(q.ctx, src); err != nil {
			return err
		}
		// The parameters come after the text, and nothing can be parsed without them.
		if err := q.body.Receive(); err != nil {
			return err
		}
	}
	if proto.FeatureParameters.In(c.revision) {
		q.parameters = readSettings(c.in, c.revision)
	}
	return c.in.err
}

// readEndOfTables reads the empty block that follows a query, unless an external table comes first.
func (c *conn) readEndOfTables(q *query) error {
	// The next packet has a code and, unless it is a Cancel, the name of a table.
	next, err := c.in.Peek(1)
	if err == nil && proto.ClientCode(next[0]) == proto.ClientCodeData {
		if next, err = c.in.Peek(2); err == nil && next[1] == 0 {
			var block format.Block
			if block, err = c.readData(io.Discard); err == nil && block.Columns > 0 {
				err = ingest.BadArgument.Errorf("An external table must have a name")
			}
			q.alone = true
		}
	}
	return blockError(err)
}

// peekText makes q.text the first so many bytes of a long text.
func (q *query) peekText(size int) error {
	if !q.isPartial() || len(q.text) >= size {
		return nil
	}
	return q.body.Peek(func(src io.Reader) (err error) {
		q.text, err = io.ReadAll(io.LimitReader(src, int64(size)))
		return err
	})
}

func (c *conn) runQuery(q *query) (err error) {
	if err := c.resolve(q); err != nil {
		return err
	}
	for _, size := range [...]int{budget.FreeHead - 1, statement.MaxHead} {
		if err := q.peekText(size); err != nil {
			return err
		}
		var ok bool
		if q.head, ok = statement.Parse(q.text, !q.isPartial(), q.lookUp); ok {
			break
		}
	}
	if q.head.Kind != statement.Insert || !q.alone || q.unclear || c.session.mustRunOnServer(&q.head) {
		return c.relayQuery(q)
	}
	err = c.insert(q)
	if direct, ok := errors.AsType[*ingest.DirectError](err); ok {
		if err = c.relayQuery(q); errors.Is(err, errNoReply) {
			return ingest.Unreachable.Errorf("There is no reply from ClickHouse, and %v", direct)
		}
	}
	return err
}

// resolve joins the query's settings and parameters to the session's, and finds the caller.
func (c *conn) resolve(q *query) (err error) {
	q.values, q.allSettings = map[string]string{}, map[string]string{}
	for name, value := range c.session.settings {
		if parameter, ok := strings.CutPrefix(name, "param_"); ok {
			q.values[parameter] = value
		} else {
			q.allSettings[name] = value
		}
	}
	for _, p := range q.parameters {
		q.values[p.name] = q.plainValue(p)
	}
	for _, s := range q.settings {
		if s.flags&(flagImportant|flagCustom) != 0 || s.name == waitSetting || !c.catalog.LacksSetting(s.name) {
			q.allSettings[s.name] = q.plainValue(s)
		}
	}
	q.settings = slices.DeleteFunc(q.settings, func(s setting) bool { return s.name == waitSetting })
	if q.wait, err = ingest.ParseWait(q.allSettings[waitSetting]); err != nil {
		return err
	}
	q.who, err = c.identify(q.allSettings)
	return err
}

// plainValue spells a value as a URL would.
func (q *query) plainValue(s setting) string {
	if s.flags&flagCustom == 0 {
		return s.value
	}
	if text, n, ok := chtype.Unquote(s.value); ok && n == len(s.value) && s.value[0] == '\'' {
		return text
	}
	typ, number, _ := strings.Cut(s.value, "_")
	q.unclear = q.unclear || typ != "UInt64" && typ != "Int64"
	return number
}

// identify returns the caller that the connection's session makes with these settings.
func (c *conn) identify(settings map[string]string) (*ingest.Caller, error) {
	settings = maps.Clone(settings)
	delete(settings, ingest.TokenSetting) // it differs each time, and is no part of a caller
	address, _ := c.raw.LocalAddr().(*net.TCPAddr)
	claim := ingest.Claim{
		Credentials: auth.Credentials{User: c.hello.User, Password: c.hello.Password},
		Roles:       c.session.roles, Database: c.session.database, Settings: settings,
		Local: address != nil && address.IP.IsLoopback(),
	}
	if c.caller == nil || !reflect.DeepEqual(claim, c.claim) {
		who, err := c.core.Identify(claim)
		if err != nil {
			return nil, err
		}
		c.claim, c.caller = claim, who
	}
	return c.caller, nil
}

// putEnd writes what follows a query's text.
func (q *query) putEnd(b *proto.Buffer, revision int) {
	if proto.FeatureParameters.In(revision) {
		putSettings(b, q.parameters)
	}
	if q.alone {
		proto.ClientCodeData.Encode(b)
		putEmptyData(b, revision, q.compressed, nil)
	}
}

// packets returns a query that is not partial as it is sent to the server.
func (q *query) packets(revision int) []byte {
	var b proto.Buffer
	q.put(&b, revision)
	b.PutRaw(q.text)
	q.putEnd(&b, revision)
	return b.Buf
}
