package ingest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/answers"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/keyscope"
)

// Query is a statement that a front end is about to pass on to ClickHouse.
type Query struct {
	// Text is the whole statement, or with Partial its first statement.MaxHead bytes or fewer.
	Text       []byte
	Partial    bool
	Parameters statement.Parameters
	// Wait replaces the configured time to wait for queued rows. It may be nil.
	Wait *time.Duration
	// HasSession means that a name in it may stand for a temporary table.
	HasSession bool
	// Repeated means that the front end has a kept answer to it.
	Repeated bool
}

// maxWait bounds a request's own wait, which holds a connection.
const maxWait = time.Hour

// ParseWait reads the value of chproxy_wait. It is nil for an empty one.
func ParseWait(text string) (*time.Duration, error) {
	if text == "" {
		return nil, nil
	}
	wait, err := time.ParseDuration(text)
	switch {
	case err != nil || wait < 0:
		return nil, BadArgument.Errorf("X-Chproxy-Wait or chproxy_wait must be a duration such as 30s, not %.40q", text)
	case wait > maxWait:
		return nil, BadArgument.Errorf("A request can wait for delivery for at most %s", maxWait)
	}
	return &wait, nil
}

// Statement is a Query that may now be sent. Its front end must call End.
type Statement struct {
	core    *Core
	who     *Caller
	query   Query
	kind    statement.Kind
	effects statement.Effects
	began   time.Time

	// checked means that the caller's credentials are good. database is then the statement's
	// default one, unless the server would not tell.
	checked  bool
	database string

	// pending are the tables whose rows it overtakes.
	pending []overtaken
	// keys is set if it may make the server forget tokens.
	keys  *keyscope.Change
	ended bool
}

// BeginStatement is called before any statement is passed on, also an insert that is not queued. It
// returns once the rows that were acknowledged before the call have left the queues of the tables
// that the statement may read or change. If they cannot leave, it refuses a statement that would
// change or copy them, and lets any other go ahead.
func (c *Core) BeginStatement(ctx context.Context, who *Caller, q Query) (*Statement, error) {
	who, err := c.current(who)
	if err == nil {
		err = who.MayForward()
	}
	if err != nil {
		return nil, err
	}
	head, _ := statement.Parse(q.Text, true, q.Parameters)
	s := &Statement{core: c, who: who, query: q, kind: head.Kind, effects: statement.Survey(q.Text, !q.Partial, q.Parameters), began: time.Now()}
	for name := range who.claim.Settings {
		s.effects.UnknownSources = s.effects.UnknownSources || statement.HoldsQuery(name)
	}
	s.checked, s.database = who.kind == account, cmp.Or(who.claim.Database, who.ImpliedDatabase())
	if err := s.awaitRows(ctx); err != nil {
		return nil, err
	}
	if err := s.doubtKeys(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// checkCaller has the server judge the credentials, unless it has lately. It fails only if they are wrong.
func (s *Statement) checkCaller() error {
	c, who := s.core, s.who
	if who.kind == account {
		s.database = cmp.Or(s.database, c.catalog.Database())
	}
	if s.checked {
		return nil
	}
	profile, err := c.profileOf(who)
	if errors.Is(err, auth.ErrWrongCredentials) {
		return err
	}
	// Any other exception comes after the server has accepted the password.
	s.checked, s.database = !errors.Is(err, auth.ErrNoAnswer), cmp.Or(s.database, profile.Database)
	return nil
}

// Keep stores the server's answer to a Metadata or CreateIfNotExists statement, until DDL outdates it.
func (s *Statement) Keep(key answers.Key, answer answers.Answer) error {
	answer.About, answer.Asked = answers.NewSubject(statement.SubjectOf(s.query.Text, s.query.Parameters), s.database), s.began
	return s.core.answers.Put(key, answer)
}

// End is called before the caller learns the outcome. That is nil for a success, a
// *clickhouse.Exception for the server's refusal, clickhouse.ErrNotSent if the statement never
// reached the server, and any other error if nobody knows.
//
// A statement can outlast the start of its reply, so End may be called again after the reply's end.
func (s *Statement) End(outcome error) {
	c, e := s.core, &s.effects
	code := clickhouse.Code(outcome)
	unseen := errors.Is(outcome, clickhouse.ErrNotSent) || clickhouse.Has(code, clickhouse.WrongCredentials)
	if !unseen && outcome != nil && code == 0 && !s.checked && e.Order != statement.Reads {
		// A stranger must not be able to drop keys and answers by sending DDL into an outage.
		unseen = s.checkCaller() != nil || !s.checked
	}
	ran := !unseen && !s.refusedWhole(code)
	if !s.ended {
		s.ended = true
		s.settleKeys(ran, outcome == nil)
	}
	// Even DDL that is refused may show that a table has changed.
	isDDL := s.kind == statement.DDL || s.kind == statement.CreateIfNotExists
	if !unseen && isDDL || ran && (e.Creates || e.Alters || e.Removes) {
		c.catalog.Invalidate()
		c.graph.Invalidate(e.DefinesFunction || e.Revokes)
	}
	if ran && c.answers != nil {
		if err := c.answers.Outdate(answers.Change{Effects: e, Database: s.database}); err != nil {
			c.log.Warn().Err(err).Msg("outdated answers were dropped, but may be back after a power cut")
		}
	}
	if ran && (isDDL || e.Order == statement.Mends) {
		c.learner.Changed()
		// It may have mended a table, and the next read should then wait for that table's rows.
		for _, b := range c.store.Barriers() {
			b.Retry()
		}
	}
}

// ddlChecks are thrown before DDL touches its table.
var ddlChecks = []proto.Error{
	proto.ErrTableAlreadyExists, proto.ErrTableSizeExceedsMaxDropSizeLimit, proto.ErrHaveDependentObjects, proto.ErrTableNotEmpty,
	proto.ErrInvalidPartitionValue, proto.ErrNoSuchDataPart, proto.ErrUnknownType, proto.ErrUnknownStorage,
}

// refusedWhole reports whether an exception shows that no part of the statement has run.
func (s *Statement) refusedWhole(code proto.Error) bool {
	switch e := &s.effects; {
	case slices.Contains([]proto.Error{proto.ErrSyntaxError, proto.ErrReadonly, proto.ErrQueryIsProhibited, proto.ErrUnknownSetting}, code):
		return true
	case e.UnknownTargets || len(e.Targets) > 1 && len(e.Moves) != 1:
		// The server may have dealt with the first table before it refused the second.
		return false
	case code == proto.ErrAllConnectionTriesFailed:
		return false
	}
	return clickhouse.Has(code, clickhouse.BeforeReading) || slices.Contains(ddlChecks, code)
}
