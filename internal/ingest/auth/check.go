package auth

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"time"
)

// What a Question's error may be, by errors.Is. Any other error denies that one scope.
var (
	// ErrNoAnswer means that the server is down or too busy to say.
	ErrNoAnswer = errors.New("ClickHouse cannot be asked")
	// ErrWrongCredentials means that the server does not know the user and password.
	ErrWrongCredentials = errors.New("wrong credentials")
)

const (
	// How long the server gets to answer. It gets less if there is an old approval to fall back on,
	// because some producers give up after five seconds.
	timeoutKnown   = 2 * time.Second
	timeoutUnknown = 10 * time.Second
	// outageExtension is how long an outage prolongs an approval before the server is tried again.
	outageExtension = 5 * time.Second
	// maxApprovals bounds the scopes of one login.
	maxApprovals = 4096
)

// Profile is what the server told about a caller when it admitted them.
type Profile struct {
	// Database is the caller's default database.
	Database string `json:"database,omitempty"`
	// Settings are where the caller's profile differs from the proxy account's.
	Settings map[string]string `json:"settings,omitempty"`
}

// Approval says that the server admitted a caller, and when to ask again.
type Approval struct {
	Profile
	// Table is that of the Scope. Files from before it was kept lack it.
	Table Table     `json:"table,omitzero"`
	Until time.Time `json:"-"`
}

// Table is a table's name.
type Table struct {
	Database string `json:"database"`
	Name     string `json:"name"`
}

// Scope is what a caller wants to be admitted to.
type Scope struct {
	// Text names the question and holds no secret.
	Text string
	// Table is set for an insert.
	Table Table
}

func (s Scope) key() string {
	sum := sha256.Sum256([]byte(s.Text))
	return hex.EncodeToString(sum[:16])
}

// Question asks the server, under the caller's credentials, whether it admits them.
type Question func(ctx context.Context) (Profile, error)

// Check returns the server's approval of c. An approval is reused for ttl, and after that for as long as ask returns ErrNoAnswer. A refusal
// is never reused, so that a new grant works at once.
func (ls *Logins) Check(c Credentials, scope Scope, ttl time.Duration, ask Question) (Approval, error) {
	key, fp := scope.key(), ls.fingerprint(c)
	if a, ok := ls.approval(ls.claimed(fp), key); ok && time.Now().Before(a.Until) {
		return a, nil
	}
	a, err, _ := ls.flights.Do(string(fp[:])+key, func() (any, error) { return ls.renew(c, scope, ttl, ask) })
	approval, _ := a.(Approval)
	return approval, err
}

// Authenticate returns nil if the server has accepted c and not refused it since, and otherwise asks.
func (ls *Logins) Authenticate(c Credentials, ask Question) error {
	fp := ls.fingerprint(c)
	if ls.claimed(fp) != nil {
		return nil
	}
	_, err := ls.Check(c, Scope{Text: "login"}, 0, ask)
	if errors.Is(err, ErrNoAnswer) && ls.claimed(fp) != nil {
		return nil // it was accepted in an earlier run
	}
	return err
}

// Cancel ends the approval of one scope.
func (ls *Logins) Cancel(c Credentials, scope Scope) {
	if l, key := ls.recall(c), scope.key(); l != nil {
		ls.cancel(l, func(other string, _ Approval) bool { return other == key })
	}
}

// CancelTable ends all of a user's approvals for a table, whatever the password, columns, roles
// and settings. An empty database stands for any.
func (ls *Logins) CancelTable(user string, table Table) {
	ls.mu.Lock()
	logins := slices.DeleteFunc(slices.Clone(ls.all), func(l *login) bool { return l.User != user })
	ls.mu.Unlock()
	for _, l := range logins {
		ls.cancel(l, func(_ string, a Approval) bool {
			mayBeAny := a.Table == Table{} && a.Database == ""
			return mayBeAny || a.Table.Name == table.Name && (table.Database == "" || a.Table.Database == table.Database)
		})
	}
}

// Cancellations counts the times that approvals were ended early. Whoever keeps an approval
// should check it again when this changes.
func (ls *Logins) Cancellations() uint64 { return ls.cancellations.Load() }

func (ls *Logins) cancel(l *login, matches func(key string, a Approval) bool) {
	cancelled := false
	ls.change(l, func() bool {
		before := len(l.Approvals)
		maps.DeleteFunc(l.Approvals, matches)
		if cancelled = len(l.Approvals) < before; cancelled {
			l.cancelled = time.Now()
			ls.cancellations.Add(1)
		}
		return cancelled
	})
	if cancelled {
		ls.syncDir()
	}
}

// renew takes no caller's context, since one question serves all who wait for it.
func (ls *Logins) renew(c Credentials, scope Scope, ttl time.Duration, ask Question) (Approval, error) {
	key, timeout, asked := scope.key(), timeoutUnknown, time.Now()
	if _, ok := ls.approval(ls.claimed(ls.fingerprint(c)), key); ok || len(ls.unclaimed(c.User)) > 0 {
		timeout = timeoutKnown
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()

	profile, err := ask(ctx)
	switch {
	case err == nil:
		a := Approval{Profile: profile, Table: scope.Table, Until: time.Now().Add(ttl)}
		ls.keep(ls.confirm(c), key, a, asked)
		return a, nil
	case errors.Is(err, ErrNoAnswer):
		l := ls.recall(c)
		if a, ok := ls.approval(l, key); ok {
			a.Table, a.Until = scope.Table, time.Now().Add(min(outageExtension, ttl))
			ls.keep(l, key, a, asked)
			return a, nil
		}
	case errors.Is(err, ErrWrongCredentials):
		ls.Revoke(c)
	default:
		ls.Cancel(c, scope)
	}
	return Approval{}, err
}

func (ls *Logins) approval(l *login, scope string) (Approval, bool) {
	if l == nil {
		return Approval{}, false
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	a, ok := l.Approvals[scope]
	return a, ok
}

// keep drops an answer that may be older than a refusal.
func (ls *Logins) keep(l *login, scope string, a Approval, asked time.Time) {
	ls.change(l, func() bool {
		if asked.Before(l.cancelled) {
			return false
		}
		old, had := l.Approvals[scope]
		if !had && len(l.Approvals) >= maxApprovals {
			oldest, until := "", a.Until
			for other, kept := range l.Approvals {
				if oldest == "" || kept.Until.Before(until) {
					oldest, until = other, kept.Until
				}
			}
			delete(l.Approvals, oldest)
		}
		l.Approvals[scope] = a
		return !had || old.Table != a.Table || old.Database != a.Database || !maps.Equal(old.Settings, a.Settings)
	})
}
