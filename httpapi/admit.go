package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// role says on whose word a caller is admitted.
type role uint8

const (
	// user is whoever ClickHouse says may insert.
	user role = iota
	// account has the credentials that we ship with, so it gains nothing by our shipping for it.
	account
	// producer is an entry of the configuration.
	producer
)

// caller is who sent a request.
type caller struct {
	auth.Credentials
	role role
	// roles are the ClickHouse roles that the request asks to be limited to.
	roles []string
	// producer is set for the role of that name.
	producer *config.Producer
	// local is set where an anonymous producer may stand in for the caller.
	local bool
}

// identify tells who is calling, without asking ClickHouse.
func (st *state) identify(r *http.Request, params url.Values) (caller, error) {
	credentials, err := auth.Read(r, params)
	if err != nil {
		return caller{}, unauthenticated.because("Invalid authentication: %v", err)
	}
	who := caller{Credentials: credentials, roles: params["role"], local: st.isLocal(r)}
	if st.isAccount(credentials) {
		if len(who.roles) == 0 {
			who.role = account
		}
		return who, nil
	}
	// Few clients can send a bearer token, and all can send a password.
	secret := cmp.Or(credentials.Token, credentials.Password)
	for i, p := range st.Producers {
		if secret != "" && auth.Same(secret, p.Token.Reveal()) {
			who.role, who.producer = producer, &st.Producers[i]
			return who, nil
		}
	}
	if credentials.Token != "" {
		return caller{}, unauthenticated.because("Authentication failed: no producer has this token")
	}
	return who, nil
}

func (st *state) isAccount(c auth.Credentials) bool {
	return c.User == st.ClickHouse.User && auth.Same(c.Password, st.ClickHouse.Password.Reveal())
}

// isLocal reports whether there is an anonymous producer and r is entitled to it.
func (st *state) isLocal(r *http.Request) bool {
	if !st.anonymous {
		return false
	}
	if _, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); unix {
		return true
	}
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && peer.Addr().IsLoopback()
}

// wish is what a caller wants to insert into. An empty database stands for the caller's default.
type wish struct {
	table    segment.Table
	columns  []string
	settings map[string]string
}

// admission is the leave to insert.
type admission struct {
	table segment.Table
	role  role
	// profile holds the parse settings in which the caller's profile differs from our account's.
	profile map[string]string
	// until is when to ask again. It is zero where nobody was asked.
	until time.Time
}

// admit decides whether a caller may insert.
func (s *Server) admit(st *state, who caller, w wish) (admission, error) {
	table := w.table
	if table.Database == "" {
		table.Database = s.catalog.Database()
	}
	switch {
	case who.role == account:
		return admission{table: table, role: account}, nil
	case who.role == producer && who.producer.Allows(table.String()):
		return admission{table: table, role: producer}, nil
	case who.role == producer:
		return admission{}, denied.because("Producer %q may not insert into %s", who.producer.Name, table)
	case who.local && who.Anonymous() && slices.ContainsFunc(st.Producers, func(p config.Producer) bool {
		return p.Token == "" && p.Allows(table.String())
	}):
		return admission{table: table, role: producer}, nil
	}

	ttl := st.Auth.CacheTTL.Std()
	profile, err := s.logins.Check(who.Credentials, fmt.Sprintf("profile %q", who.roles), ttl, func(ctx context.Context) (auth.Facts, error) {
		return s.askProfile(ctx, who)
	})
	if err != nil {
		return admission{}, err
	}
	w.table.Database = cmp.Or(w.table.Database, profile.Database)
	scope := func(columns []string) string {
		return fmt.Sprintf("insert %q %q %q %q", who.roles, w.table, columns, flatten(w.settings))
	}
	grant, err := s.logins.Check(who.Credentials, scope(w.columns), ttl, func(ctx context.Context) (auth.Facts, error) {
		return auth.Facts{}, s.insertNothing(ctx, who, w, "Values")
	})
	if errors.Is(err, auth.ErrNoVerdict) && len(w.columns) > 0 {
		// Whoever was admitted to all columns is admitted to some.
		grant, err = s.logins.Check(who.Credentials, scope(nil), ttl, func(context.Context) (auth.Facts, error) {
			return auth.Facts{}, auth.ErrNoVerdict
		})
	}
	return admission{table: w.table, role: user, profile: profile.Settings, until: grant.Until}, err
}

// insertNothing has the server judge the caller, the table, the columns and the settings. Unlike
// CHECK GRANT, an insert of no rows does so on every version.
func (s *Server) insertNothing(ctx context.Context, who caller, w wish, formatName string) error {
	sql := "INSERT INTO " + clickhouse.QuoteTable(w.table.Database, w.table.Name)
	if len(w.columns) > 0 {
		sql += " (" + clickhouse.QuoteNames(w.columns) + ")"
	}
	params := url.Values{}
	for name, value := range w.settings {
		params.Set(name, value)
	}
	_, err := s.ask(ctx, &who, sql+" FORMAT "+clickhouse.QuoteName(formatName)+"\n", params)
	return err
}

// askProfile learns what a direct insert by the caller would take for granted.
func (s *Server) askProfile(ctx context.Context, who caller) (auth.Facts, error) {
	theirs, err := s.readProfile(ctx, &who)
	if err != nil {
		return auth.Facts{}, err
	}
	ours, err := s.readProfile(ctx, nil)
	if err != nil {
		return auth.Facts{}, fmt.Errorf("%w under the proxy's own account", auth.ErrNoVerdict)
	}
	facts := auth.Facts{Database: theirs[""], Settings: map[string]string{}}
	for name, value := range theirs {
		// A level of compatibility already shows in the settings that it changes.
		if value != ours[name] && format.IsParseSetting(name) && name != "compatibility" && !reachesOut(name) && !secretName.MatchString(name) {
			facts.Settings[name] = value
		}
	}
	return facts, nil
}

// readProfile returns all settings, and the default database under the empty name.
func (s *Server) readProfile(ctx context.Context, who *caller) (map[string]string, error) {
	const sql = "SELECT name, value FROM system.settings UNION ALL SELECT '', currentDatabase() FORMAT JSONCompactEachRow"
	reply, err := s.ask(ctx, who, sql, url.Values{})
	if err != nil {
		return nil, err
	}
	profile := map[string]string{}
	for decoder := json.NewDecoder(bytes.NewReader(reply)); decoder.More(); {
		var row [2]string
		if err := decoder.Decode(&row); err != nil {
			return nil, fmt.Errorf("%w: reading its settings: %w", auth.ErrNoVerdict, err)
		}
		profile[row[0]] = row[1]
	}
	return profile, nil
}

// ask runs a statement under the caller's credentials, or for nil under ours, and sorts its
// failure as auth.Question requires.
func (s *Server) ask(ctx context.Context, who *caller, sql string, params url.Values) ([]byte, error) {
	endpoint := s.cluster.Pick()
	if endpoint == nil {
		return nil, auth.ErrNoVerdict
	}
	query := clickhouse.Query{SQL: sql, Params: params}
	if who != nil {
		query.As, params["role"] = &clickhouse.Credentials{User: who.User, Password: who.Password}, who.roles
	}
	reply, err := endpoint.Query(ctx, query)
	exception, answered := errors.AsType[*clickhouse.Exception](err)
	switch {
	case err == nil:
		return reply, nil
	case !answered:
		return nil, auth.ErrNoVerdict
	case isOverload(int(exception.Code)):
		return nil, fmt.Errorf("%w: it answers with code %d", auth.ErrNoVerdict, exception.Code)
	case isWrongCredentials(int(exception.Code)):
		return nil, errors.Join(auth.ErrWrongCredentials, err)
	}
	return nil, err
}

func isOverload(code int) bool { return clickhouse.Has(proto.Error(code), clickhouse.Overload) }

func isWrongCredentials(code int) bool {
	return clickhouse.Has(proto.Error(code), clickhouse.WrongCredentials)
}
