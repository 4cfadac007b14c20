// Package auth finds out who is calling, and remembers what ClickHouse said about them.
//
// It grants nothing by itself: every verdict comes from the server, is trusted for a time, and
// beyond that only while the server cannot be asked. A password reaches disk only as a salted
// slow hash, and no caller can make the process compute those faster than a fixed rate.
//
// Everything here is safe for concurrent use.
package auth

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/url"
	"strings"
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

// Read takes the credentials from a request and its URL parameters, by ClickHouse's rules of
// precedence. No error repeats a secret.
func Read(r *http.Request, params url.Values) (Credentials, error) {
	user, key := r.Header.Get("X-Clickhouse-User"), r.Header.Get("X-Clickhouse-Key")
	authorization := r.Header.Get("Authorization")
	// ClickHouse's own web page sends "never" to keep a browser from adding credentials.
	inAuthorization := authorization != "" && authorization != "never"
	inParams := params.Has("user") || params.Has("password")

	c := Credentials{User: DefaultUser}
	switch {
	case r.Header.Get("X-Clickhouse-Ssl-Certificate-Auth") == "on":
		// Passed on, this header would have the server take our certificate for the caller's.
		return c, errors.New("a client certificate cannot be passed on to ClickHouse: send a password")
	case user != "" || key != "":
		if inAuthorization || inParams {
			return c, errors.New("the X-ClickHouse-User and X-ClickHouse-Key headers cannot be combined with other credentials")
		}
		c = Credentials{User: user, Password: key}
	case inParams:
		if params.Has("user") {
			c.User = params.Get("user")
		}
		c.Password = params.Get("password")
	case inAuthorization:
		scheme, token, _ := strings.Cut(authorization, " ")
		if token = strings.TrimSpace(token); strings.EqualFold(scheme, "Bearer") && token != "" {
			return Credentials{Token: token}, nil
		}
		var ok bool
		if c.User, c.Password, ok = r.BasicAuth(); !ok {
			return c, errors.New("the Authorization header is neither Basic nor Bearer")
		}
	}
	if c.User == "" {
		return c, errors.New("the user name is empty")
	}
	return c, nil
}
