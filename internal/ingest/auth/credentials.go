// Package auth remembers which callers ClickHouse has admitted, and to what.
//
// It grants nothing by itself: every approval comes from the server, is trusted for a time, and
// beyond that only while the server cannot be asked. A password reaches disk only as a salted
// slow hash, and no caller can make the process compute those faster than a fixed rate.
//
// Everything here is safe for concurrent use.
package auth

import (
	"crypto/sha256"
	"crypto/subtle"
)

// DefaultUser is whom ClickHouse takes a request without credentials for.
const DefaultUser = "default"

// Credentials are a user and password, or else a bearer token.
type Credentials struct {
	User     string
	Password string
	Token    string
}

// Anonymous reports whether c is what a client sends when it was given no credentials. Most
// clients then send the default user with an empty password.
func (c Credentials) Anonymous() bool { return c == Credentials{User: DefaultUser} }

// Same compares two secrets in a time that tells nothing about either.
func Same(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}
