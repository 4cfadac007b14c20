// Package learn gets the proxy ready for an outage. It learns the tables that the account may write
// to and what drivers ask when they connect, and answers from that when ClickHouse cannot.
//
// It asks the server at start-up, after DDL, after an outage and along with shipping, and never by
// the clock alone, which would keep an idle cloud service awake. What it learns goes to the catalog
// and to the kept answers, so DDL outdates it like any other answer.
package learn

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/format/result"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/answers"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	// A pass is followed by a rest of so many times what its listing took, so that a server with
	// many tables is asked seldom. DDL waits out the short rest, and shipping the long one.
	shortRest, shortRestFactor = 200 * time.Millisecond, 10
	longRest, longRestFactor   = 5 * time.Second, 500
	longestRest                = 2 * time.Minute
	// accountTrust is how long a pass that follows shipping takes grants and settings for unchanged.
	accountTrust = 5 * time.Minute
	// maxRetries is how many passes in a row may start only because the one before has failed.
	maxRetries   = 3
	queryTimeout = 30 * time.Second
)

var errNoServer = errors.New("no server is up")

// Cluster is the servers. See clickhouse.Cluster.
type Cluster interface {
	Pick() *clickhouse.Endpoint
	Recovered() <-chan struct{}
	Inserted() <-chan struct{}
}

// Catalog keeps the schemas. See catalog.Catalog.
type Catalog interface {
	About() (catalog.About, bool)
	Database() string
	Learn(ctx context.Context, endpoint *clickhouse.Endpoint, name segment.Table) error
	Unlearn(name segment.Table)
	Holds(name segment.Table) bool
}

// Options are what a Learner works with.
type Options struct {
	// Config returns the current configuration.
	Config  func() *config.Config
	Cluster Cluster
	Catalog Catalog
	Answers *answers.Store
	Log     zerolog.Logger
}

// Learner is safe for concurrent use, with one call of Run.
type Learner struct {
	Options
	changed chan struct{}

	// These belong to Run.
	mayInsert    func(segment.Table) bool
	accountAsked time.Time
	listingTook  time.Duration
}

// New returns a learner that can answer at once, from what an earlier process has learnt.
func New(o Options) *Learner { return &Learner{Options: o, changed: make(chan struct{}, 1)} }

// Changed says that DDL has passed.
func (l *Learner) Changed() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// Run learns until ctx ends.
func (l *Learner) Run(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		recovered := l.Cluster.Recovered()
		if err := l.pass(ctx); err != nil {
			failures++
			l.Log.Debug().Err(err).Msg("could not learn the tables for an outage")
		} else {
			failures = 0
		}
		l.await(ctx, recovered, 0 < failures && failures <= maxRetries)
	}
}

// await returns when there is a reason for another pass.
func (l *Learner) await(ctx context.Context, recovered <-chan struct{}, retry bool) {
	long := time.After(min(max(longRest, longRestFactor*l.listingTook), longestRest))
	select {
	case <-time.After(min(max(shortRest, shortRestFactor*l.listingTook), longestRest)):
	case <-ctx.Done():
	}
	var shipped <-chan struct{}
	for {
		select {
		case <-long:
			if shipped = l.Cluster.Inserted(); !retry {
				continue
			}
		case <-l.changed:
			l.accountAsked = time.Time{}
		case <-recovered:
			l.accountAsked = time.Time{}
		case <-shipped:
		case <-ctx.Done():
		}
		return
	}
}

// learnt is a table that a pass has dealt with.
type learnt struct {
	clickhouse.Listed
	// Refused means that the server would not describe it.
	Refused bool `json:"refused,omitempty"`
}

func (l *Learner) pass(ctx context.Context) error {
	cfg, endpoint := l.Config(), l.Cluster.Pick()
	if cfg.ClickHouse.LearnTables == config.LearnNone {
		return nil
	} else if endpoint == nil {
		return errNoServer
	}
	askAccount := time.Since(l.accountAsked) > accountTrust
	listed, err := l.list(ctx, endpoint, askAccount)
	if err != nil {
		return err
	}
	listed = slices.DeleteFunc(listed, func(t clickhouse.Listed) bool { return !l.mayInsert(t.Table) || !cfg.ClickHouse.Learns(t.String()) })
	listed = listed[:min(len(listed), cfg.Limits.MaxTables)]

	before := l.readList()
	var after []learnt
	for _, t := range listed {
		old, had := before[t.Table]
		delete(before, t.Table)
		current := old.Listed == t && (old.Refused && !askAccount || l.Answers.Has(l.tableKey(t.Table)) && l.Catalog.Holds(t.Table))
		if !current && err == nil {
			var fresh learnt
			if fresh, err = l.learnTable(ctx, endpoint, t); err == nil {
				old, had = fresh, true
			}
		}
		if had {
			after = append(after, old)
		}
	}
	for name := range before {
		if l.Catalog.Unlearn(name); l.Answers.Has(l.tableKey(name)) {
			err = errors.Join(err, l.outdate(name, statement.Effects{Removes: true}))
		}
	}
	text, _ := json.Marshal(after) // plain data always marshals
	return errors.Join(err, l.Answers.Put(l.key(listPart), answers.Answer{Body: text, About: aboutAccount, Asked: time.Now()}))
}

func (l *Learner) readList() map[segment.Table]learnt {
	var list []learnt
	kept, _ := l.Answers.Get(l.key(listPart))
	_ = json.Unmarshal(kept.Body, &list) // without it, each table is learnt again
	byName := map[segment.Table]learnt{}
	for _, t := range list {
		byName[t.Table] = t
	}
	return byName
}

// list returns the server's tables. With askAccount it first learns what does not depend on a table.
func (l *Learner) list(ctx context.Context, endpoint *clickhouse.Endpoint, askAccount bool) ([]clickhouse.Listed, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if asked := time.Now(); askAccount {
		mayInsert, err := endpoint.MayInsert(ctx)
		if err == nil {
			err = l.learnAccount(ctx, endpoint)
		}
		if err != nil {
			return nil, err
		}
		l.mayInsert, l.accountAsked = mayInsert, asked
	}
	first, began := l.Catalog.Database(), time.Now()
	listed, err := endpoint.Tables(ctx, first)
	if err == nil {
		l.listingTook = time.Since(began)
	}
	return listed, err
}

func (l *Learner) learnAccount(ctx context.Context, endpoint *clickhouse.Endpoint) error {
	// The native protocol's greeting is made from this.
	l.Catalog.About()
	for part, sql := range map[string]string{handshakePart: handshakeSQL, settingsPart: settingsSQL} {
		asked := time.Now()
		table, err := ask(ctx, endpoint, sql)
		if isRefusal(err) {
			continue
		} else if err != nil {
			return err
		}
		if part == settingsPart {
			table.Rows = slices.DeleteFunc(table.Rows, func(row []string) bool { return answers.IsSecretSetting(row[0], row[1]) })
		}
		if err := l.keep(l.key(part), table, aboutAccount, asked); err != nil {
			return err
		}
	}
	return nil
}

func (l *Learner) learnTable(ctx context.Context, endpoint *clickhouse.Endpoint, t clickhouse.Listed) (learnt, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	key, name, asked := l.tableKey(t.Table), statement.Name{Database: t.Database, Table: t.Name}, time.Now()
	description, err := ask(ctx, endpoint, "DESCRIBE TABLE "+clickhouse.QuoteTable(t.Database, t.Name))
	if err == nil {
		err = l.Catalog.Learn(ctx, endpoint, t.Table)
	}
	if isRefusal(err) {
		l.Answers.Forget(key)
		return learnt{t, true}, nil
	} else if err != nil {
		return learnt{}, err
	}
	if old := l.read(key); old != nil && !slices.EqualFunc(old.Rows, description.Rows, slices.Equal) {
		if err := l.outdate(t.Table, statement.Effects{Alters: true}); err != nil {
			return learnt{}, err
		}
		// The store would not take an answer from before that.
		return l.learnTable(ctx, endpoint, t)
	}
	err = l.keep(key, description, answers.NewSubject(statement.Subject{Question: statement.Structure, Name: name}, ""), asked)
	if l.Answers.Has(key) {
		l.Log.Debug().Stringer("learnt", t.Table).Msg("a table is ready for an outage")
	}
	return learnt{Listed: t}, err
}

// outdate drops the answers about a table that DDL has changed without passing the proxy.
func (l *Learner) outdate(table segment.Table, effects statement.Effects) error {
	effects.Targets = []statement.Name{{Database: table.Database, Table: table.Name}}
	return l.Answers.Outdate(answers.Change{Effects: &effects})
}

func ask(ctx context.Context, endpoint *clickhouse.Endpoint, sql string) (*result.Table, error) {
	reply, err := endpoint.Query(ctx, clickhouse.Query{SQL: sql + " FORMAT " + result.Stored})
	if err != nil {
		return nil, err
	}
	return result.Parse(reply)
}

// isRefusal reports whether asking again would give the same error.
func isRefusal(err error) bool {
	code := clickhouse.Code(err)
	return errors.Is(err, result.ErrUnreadable) || code != 0 && !clickhouse.Has(code, clickhouse.Overload|clickhouse.WrongCredentials)
}
