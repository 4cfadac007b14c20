package auth

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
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
	Until time.Time `json:"-"`
}

// Question asks the server, under the caller's credentials, whether it admits them.
type Question func(ctx context.Context) (Profile, error)

// Check returns the server's approval of c. scope names the question and holds no secret. An
// approval is reused for ttl, and after that for as long as ask returns ErrNoAnswer. A refusal
// is never reused, so that a new grant works at once.
func (ls *Logins) Check(c Credentials, scope string, ttl time.Duration, ask Question) (Approval, error) {
	sum := sha256.Sum256([]byte(scope))
	scope = hex.EncodeToString(sum[:16])
	fp := ls.fingerprint(c)
	if a, ok := ls.approval(ls.claimed(fp), scope); ok && time.Now().Before(a.Until) {
		return a, nil
	}
	a, err, _ := ls.flights.Do(string(fp[:])+scope, func() (any, error) { return ls.renew(c, scope, ttl, ask) })
	approval, _ := a.(Approval)
	return approval, err
}

// renew takes no caller's context, since one question serves all who wait for it.
func (ls *Logins) renew(c Credentials, scope string, ttl time.Duration, ask Question) (Approval, error) {
	timeout := timeoutUnknown
	if _, ok := ls.approval(ls.claimed(ls.fingerprint(c)), scope); ok || len(ls.unclaimed(c.User)) > 0 {
		timeout = timeoutKnown
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()

	profile, err := ask(ctx)
	switch {
	case err == nil:
		a := Approval{Profile: profile, Until: time.Now().Add(ttl)}
		ls.keep(ls.confirm(c), scope, a)
		return a, nil
	case errors.Is(err, ErrNoAnswer):
		l := ls.recall(c)
		if a, ok := ls.approval(l, scope); ok {
			a.Until = time.Now().Add(min(outageExtension, ttl))
			ls.keep(l, scope, a)
			return a, nil
		}
	case errors.Is(err, ErrWrongCredentials):
		ls.Revoke(c)
	default:
		if l := ls.recall(c); l != nil {
			ls.change(l, func() bool {
				_, had := l.Approvals[scope]
				delete(l.Approvals, scope)
				return had
			})
		}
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

func (ls *Logins) keep(l *login, scope string, a Approval) {
	ls.change(l, func() bool {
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
		return !had || old.Database != a.Database || !maps.Equal(old.Settings, a.Settings)
	})
}
