package ingest

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"sync/atomic"
	"weak"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
)

// Claim is what a request or a connection says about itself.
type Claim struct {
	auth.Credentials
	// Roles are the ClickHouse roles that the caller asks to be limited to.
	Roles []string
	// Local means a loopback or Unix socket, where a producer that has no token may stand in for
	// a caller without credentials.
	Local bool
	// Database is for statements that name none. If it is empty, the caller's default applies.
	Database string
	// Settings apply to every insert. Names that cannot bear on one are dropped. So is
	// TokenSetting, which differs between inserts and goes in WriteOptions.
	Settings map[string]string
}

// callerKind says who decides on a caller's rights.
type callerKind uint8

const (
	// user may do what ClickHouse allows it.
	user callerKind = iota
	// account has the credentials that we ship with, so it gains nothing by our shipping for it.
	account
	// producer may do what its entry in the configuration allows.
	producer
)

// Caller is a Claim that has been matched against the configuration. It can be kept for any number
// of inserts, also across a Reload. After a change of database or settings, identify a new one.
type Caller struct {
	claim Claim
	state *state
	kind  callerKind
	// producer is set for the kind of that name.
	producer *config.Producer

	// claimDigest stands for the claim in the keys of routes. claimSize is the length of its text.
	claimDigest digest
	claimSize   int
	// lastRoute spares a caller who repeats a statement the hash and the lock of the shared cache.
	lastRoute atomic.Pointer[weak.Pointer[route]]
}

// Identify tells who is calling, without asking ClickHouse. A password is checked by Prepare.
func (c *Core) Identify(claim Claim) (*Caller, error) {
	claim.Settings = maps.Clone(claim.Settings)
	maps.DeleteFunc(claim.Settings, func(name, _ string) bool { return urlOnly.MatchString(name) || isIgnored(name) })
	text := fmt.Appendf(nil, "%q %q %t %q %q", claim.Credentials, claim.Roles, claim.Local, claim.Database, flatten(claim.Settings))
	who := &Caller{claim: claim, state: c.state.Load(), claimDigest: sha256.Sum256(text), claimSize: len(text)}

	if who.state.isAccount(claim.Credentials) {
		if len(claim.Roles) == 0 {
			who.kind = account
		}
		return who, nil
	}
	// Few clients can send a bearer token, and all can send a password.
	secret := cmp.Or(claim.Token, claim.Password)
	for i, p := range who.state.Producers {
		if secret != "" && auth.Same(secret, p.Token.Reveal()) {
			who.kind, who.producer = producer, &who.state.Producers[i]
			return who, nil
		}
	}
	if claim.Token != "" {
		return nil, Unauthenticated.Errorf("Authentication failed: no producer has this token")
	}
	return who, nil
}

// current returns the caller as the present configuration sees it.
func (c *Core) current(who *Caller) (*Caller, error) {
	if who.state == c.state.Load() {
		return who, nil
	}
	return c.Identify(who.claim)
}

// IsAccount reports whether these are the credentials that the proxy ships with.
func (c *Core) IsAccount(credentials auth.Credentials) bool {
	return c.state.Load().isAccount(credentials)
}

func (st *state) isAccount(c auth.Credentials) bool {
	return c.User == st.ClickHouse.User && auth.Same(c.Password, st.ClickHouse.Password.Reveal())
}

// Credentials returns those that the caller gave.
func (who *Caller) Credentials() auth.Credentials { return who.claim.Credentials }

// MayForward returns an error if the caller's statements must not be passed on to ClickHouse.
func (who *Caller) MayForward() error {
	if who.kind == producer {
		return Denied.Errorf("A producer's token allows only INSERT ... FORMAT and INSERT ... VALUES")
	}
	return nil
}

// ImpliedDatabase returns the database that a front end must add to a statement that it passes on,
// so that a DESCRIBE means the same table as the insert after it. It is empty if none is needed.
func (who *Caller) ImpliedDatabase() string {
	if who.kind == account && who.claim.Database == "" {
		return who.state.ClickHouse.Database
	}
	return ""
}
