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
	// ErrNoVerdict means that the server is down or too busy to say.
	ErrNoVerdict = errors.New("ClickHouse cannot be asked")
	// ErrWrongCredentials means that the server does not know the user and password.
	ErrWrongCredentials = errors.New("wrong credentials")
)

const (
	// A caller that we can fall back on an old verdict for is not kept waiting by a server that
	// hangs: some producers give up after five seconds.
	patienceKnown   = 2 * time.Second
	patienceUnknown = 10 * time.Second
	// extension is how long an outage prolongs a verdict before the server is tried again.
	extension = 5 * time.Second
	// maxVerdicts bounds the scopes of one login.
	maxVerdicts = 4096
)

// Facts are what the server told about a caller when it admitted them.
type Facts struct {
	// Database is the caller's default database.
	Database string `json:"database,omitempty"`
	// Settings are where the caller's profile differs from the proxy account's.
	Settings map[string]string `json:"settings,omitempty"`
}

// Verdict is the server's yes, and the time at which to ask again.
type Verdict struct {
	Facts
	Until time.Time `json:"-"`
}

// Question asks the server, under the caller's credentials, whether it admits them.
type Question func(ctx context.Context) (Facts, error)

// Check returns the server's verdict on c for a scope, which names what ask asks and holds no
// secret. A yes is reused for ttl, and after that for as long as ask returns ErrNoVerdict. A no
// is never reused, so that a new grant works at once.
func (k *Keeper) Check(c Credentials, scope string, ttl time.Duration, ask Question) (Verdict, error) {
	sum := sha256.Sum256([]byte(scope))
	scope = hex.EncodeToString(sum[:16])
	mark := k.fingerprint(c)
	if v, ok := k.verdict(k.claimed(mark), scope); ok && time.Now().Before(v.Until) {
		return v, nil
	}
	v, err, _ := k.flights.Do(string(mark[:])+scope, func() (any, error) { return k.renew(c, scope, ttl, ask) })
	verdict, _ := v.(Verdict)
	return verdict, err
}

// renew takes no caller's context, since one question serves all who wait for it.
func (k *Keeper) renew(c Credentials, scope string, ttl time.Duration, ask Question) (Verdict, error) {
	patience := patienceUnknown
	if _, ok := k.verdict(k.claimed(k.fingerprint(c)), scope); ok || len(k.unclaimed(c.User)) > 0 {
		patience = patienceKnown
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()

	facts, err := ask(ctx)
	switch {
	case err == nil:
		v := Verdict{Facts: facts, Until: time.Now().Add(ttl)}
		k.keep(k.confirm(c), scope, v)
		return v, nil
	case errors.Is(err, ErrNoVerdict):
		l := k.recall(c)
		if v, ok := k.verdict(l, scope); ok {
			v.Until = time.Now().Add(min(extension, ttl))
			k.keep(l, scope, v)
			return v, nil
		}
	case errors.Is(err, ErrWrongCredentials):
		k.Revoke(c)
	default:
		if l := k.recall(c); l != nil {
			k.change(l, func() bool {
				_, had := l.Verdicts[scope]
				delete(l.Verdicts, scope)
				return had
			})
		}
	}
	return Verdict{}, err
}

func (k *Keeper) verdict(l *login, scope string) (Verdict, bool) {
	if l == nil {
		return Verdict{}, false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	v, ok := l.Verdicts[scope]
	return v, ok
}

func (k *Keeper) keep(l *login, scope string, v Verdict) {
	k.change(l, func() bool {
		old, had := l.Verdicts[scope]
		if !had && len(l.Verdicts) >= maxVerdicts {
			oldest, until := "", v.Until
			for other, kept := range l.Verdicts {
				if oldest == "" || kept.Until.Before(until) {
					oldest, until = other, kept.Until
				}
			}
			delete(l.Verdicts, oldest)
		}
		l.Verdicts[scope] = v
		return !had || old.Database != v.Database || !maps.Equal(old.Settings, v.Settings)
	})
}
