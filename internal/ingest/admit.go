package ingest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/answers"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// insertScope is what a caller asks to insert into. An empty database is the caller's default.
type insertScope struct {
	table    segment.Table
	columns  []string
	settings map[string]string
}

// admission is a caller's permission for an insertScope.
type admission struct {
	// table has its database filled in.
	table segment.Table
	// kind is what the caller was admitted as.
	kind callerKind
	// profile holds the parse settings in which the caller's profile differs from our account's.
	profile map[string]string
	// until is when to ask the server again. It is zero if the server was not asked.
	until time.Time
	// cancellations is the count of auth.Logins from before the server's approval was looked up.
	cancellations uint64
}

func (c *Core) expired(a *admission) bool {
	return !a.until.IsZero() && (time.Now().After(a.until) || a.cancellations != c.logins.Cancellations())
}

// Authenticate returns nil if the caller is known to the configuration or to ClickHouse, which it
// asks only about credentials that it has not seen. It says nothing about rights: it is what must
// hold before a request may cost more than a little.
func (c *Core) Authenticate(who *Caller) error {
	who, err := c.current(who)
	if err != nil || who.kind != user || who.mayBeProducer(func(config.Producer) bool { return true }) {
		return err
	}
	return c.logins.Authenticate(who.claim.Credentials, func(ctx context.Context) (auth.Profile, error) {
		_, err := c.ask(ctx, who, "SELECT 1", url.Values{})
		if clickhouse.Code(err) == proto.ErrSyntaxError {
			err = nil // the server knows the caller, whose profile has another dialect
		}
		return auth.Profile{}, err
	})
}

// mayBeProducer reports whether a producer that has no token, and passes the test, stands in for the caller.
func (who *Caller) mayBeProducer(test func(config.Producer) bool) bool {
	return who.claim.Local && who.claim.Anonymous() && slices.ContainsFunc(who.state.Producers, func(p config.Producer) bool {
		return p.Token == "" && test(p)
	})
}

// NoteRefusal tells the core of the server's exception for a statement that ran under the
// caller's credentials, so that no older approval admits in an outage what it has just refused.
func (c *Core) NoteRefusal(who *Caller, head *statement.Statement, code proto.Error) {
	switch {
	case who.kind != user:
	case clickhouse.Has(code, clickhouse.WrongCredentials), code == proto.ErrUserExpired:
		c.logins.Revoke(who.claim.Credentials)
	case head.Kind == statement.Insert && deniesInsert(code):
		c.logins.CancelTable(who.claim.User, auth.Table{Database: cmp.Or(head.Database, who.claim.Database), Name: head.Table})
	}
}

// deniesInsert reports whether a code can mean that the caller may no longer write to a table at all.
func deniesInsert(code proto.Error) bool {
	return code == proto.ErrAccessDenied || code == proto.ErrDatabaseAccessDenied || code == proto.ErrReadonly
}

// admit decides whether a caller may insert.
func (c *Core) admit(who *Caller, scope insertScope) (admission, error) {
	table := scope.table
	if table.Database == "" {
		table.Database = c.catalog.Database()
	}
	switch {
	case who.kind == account:
		return admission{table: table, kind: account}, nil
	case who.kind == producer && who.producer.Allows(table.String()):
		return admission{table: table, kind: producer}, nil
	case who.kind == producer:
		return admission{}, Denied.Errorf("Producer %q may not insert into %s", who.producer.Name, table)
	case who.mayBeProducer(func(p config.Producer) bool { return p.Allows(table.String()) }):
		return admission{table: table, kind: producer}, nil
	}

	ttl, cancellations := who.state.Auth.CacheTTL.Std(), c.logins.Cancellations()
	profile, err := c.profileOf(who)
	if err != nil {
		return admission{}, err
	}
	scope.table.Database = cmp.Or(scope.table.Database, profile.Database)
	question := func(columns []string) auth.Scope {
		text := fmt.Sprintf("insert %q %q %q %q", who.claim.Roles, scope.table, columns, flatten(scope.settings))
		return auth.Scope{Text: text, Table: auth.Table(scope.table)}
	}
	grant, err := c.logins.Check(who.claim.Credentials, question(scope.columns), ttl, func(ctx context.Context) (auth.Profile, error) {
		return auth.Profile{}, c.insertNothing(ctx, who, scope, "Values")
	})
	if errors.Is(err, auth.ErrNoAnswer) && len(scope.columns) > 0 {
		// Whoever was admitted to all columns is admitted to some.
		grant, err = c.logins.Check(who.claim.Credentials, question(nil), ttl, func(context.Context) (auth.Profile, error) {
			return auth.Profile{}, auth.ErrNoAnswer
		})
	} else if err != nil && len(scope.columns) > 0 && clickhouse.Code(err) != proto.ErrNoSuchColumnInTable {
		// That approval would stand in for the refused one. A missing column is refused in an outage too.
		c.logins.Cancel(who.claim.Credentials, question(nil))
	}
	return admission{table: scope.table, kind: user, profile: profile.Settings, until: grant.Until, cancellations: cancellations}, err
}

// profileOf returns a user's profile, which also shows that the credentials are good.
func (c *Core) profileOf(who *Caller) (auth.Approval, error) {
	scope := auth.Scope{Text: fmt.Sprintf("profile %q", who.claim.Roles)}
	return c.logins.Check(who.claim.Credentials, scope, who.state.Auth.CacheTTL.Std(), func(ctx context.Context) (auth.Profile, error) {
		return c.askProfile(ctx, who)
	})
}

// insertNothing has the server judge the caller, the table, the columns and the settings. Unlike
// CHECK GRANT, an insert of no rows does so on every version.
func (c *Core) insertNothing(ctx context.Context, who *Caller, scope insertScope, formatName string) error {
	sql := "INSERT INTO " + clickhouse.QuoteTable(scope.table.Database, scope.table.Name)
	if len(scope.columns) > 0 {
		sql += " (" + clickhouse.QuoteNames(scope.columns) + ")"
	}
	params := url.Values{}
	for name, value := range scope.settings {
		params.Set(name, value)
	}
	_, err := c.ask(ctx, who, sql+" FORMAT "+clickhouse.QuoteName(formatName)+"\n", params)
	c.NoteRefusal(who, &statement.Statement{Kind: statement.Insert, Database: scope.table.Database, Table: scope.table.Name}, clickhouse.Code(err))
	return err
}

// askProfile learns the default database and the parse settings that a direct insert by the
// caller would run with.
func (c *Core) askProfile(ctx context.Context, who *Caller) (auth.Profile, error) {
	theirs, err := c.readProfile(ctx, who)
	if err != nil {
		return auth.Profile{}, err
	}
	ours, err := c.readProfile(ctx, nil)
	if err != nil {
		return auth.Profile{}, fmt.Errorf("%w under the proxy's own account", auth.ErrNoAnswer)
	}
	profile := auth.Profile{Database: theirs[""], Settings: map[string]string{}}
	for name, value := range theirs {
		// A level of compatibility already shows in the settings that it changes.
		if value != ours[name] && format.IsParseSetting(name) && name != "compatibility" && isSafeToParse(name, value) && !answers.IsSecretName(name) {
			profile.Settings[name] = value
		}
	}
	return profile, nil
}

// readProfile returns all settings, and the default database under the empty name.
func (c *Core) readProfile(ctx context.Context, who *Caller) (map[string]string, error) {
	const sql = "SELECT name, value FROM system.settings UNION ALL SELECT '', currentDatabase() FORMAT JSONCompactEachRow"
	reply, err := c.ask(ctx, who, sql, url.Values{})
	if err != nil {
		return nil, err
	}
	profile := map[string]string{}
	for decoder := json.NewDecoder(bytes.NewReader(reply)); decoder.More(); {
		var row [2]string
		if err := decoder.Decode(&row); err != nil {
			return nil, fmt.Errorf("%w: reading its settings: %w", auth.ErrNoAnswer, err)
		}
		profile[row[0]] = row[1]
	}
	return profile, nil
}

// ask runs a statement under the caller's credentials, or under ours if who is nil. It classifies
// a failure as auth.Question requires.
func (c *Core) ask(ctx context.Context, who *Caller, sql string, params url.Values) ([]byte, error) {
	endpoint := c.cluster.Pick()
	if endpoint == nil {
		return nil, auth.ErrNoAnswer
	}
	query := clickhouse.Query{SQL: sql, Params: params}
	if who != nil {
		query.As, params["role"] = &clickhouse.Credentials{User: who.claim.User, Password: who.claim.Password}, who.claim.Roles
	}
	reply, err := endpoint.Query(ctx, query)
	exception, answered := errors.AsType[*clickhouse.Exception](err)
	switch {
	case err == nil:
		return reply, nil
	case !answered:
		return nil, auth.ErrNoAnswer
	case clickhouse.Has(exception.Code, clickhouse.Overload):
		return nil, fmt.Errorf("%w: it answers with code %d", auth.ErrNoAnswer, exception.Code)
	case clickhouse.Has(exception.Code, clickhouse.WrongCredentials), exception.Code == proto.ErrUserExpired:
		return nil, errors.Join(auth.ErrWrongCredentials, err)
	}
	return nil, err
}
