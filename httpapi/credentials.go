package httpapi

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
)

// readCredentials takes the credentials from a request and its URL parameters, by ClickHouse's rules of
// precedence. No error repeats a secret.
func readCredentials(r *http.Request, params url.Values) (auth.Credentials, error) {
	user, key := r.Header.Get("X-Clickhouse-User"), r.Header.Get("X-Clickhouse-Key")
	authorization := r.Header.Get("Authorization")
	// ClickHouse's own web page sends "never" to keep a browser from adding credentials.
	inAuthorization := authorization != "" && authorization != "never"
	inParams := params.Has("user") || params.Has("password")

	c := auth.Credentials{User: auth.DefaultUser}
	switch {
	case r.Header.Get("X-Clickhouse-Ssl-Certificate-Auth") == "on":
		// Passed on, this header would have the server take our certificate for the caller's.
		return c, errors.New("a client certificate cannot be passed on to ClickHouse: send a password")
	case user != "" || key != "":
		if inAuthorization || inParams {
			return c, errors.New("the X-ClickHouse-User and X-ClickHouse-Key headers cannot be combined with other credentials")
		}
		c = auth.Credentials{User: user, Password: key}
	case inParams:
		if params.Has("user") {
			c.User = params.Get("user")
		}
		c.Password = params.Get("password")
	case inAuthorization:
		scheme, token, _ := strings.Cut(authorization, " ")
		if token = strings.TrimSpace(token); strings.EqualFold(scheme, "Bearer") && token != "" {
			return auth.Credentials{Token: token}, nil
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

// readClaim returns what a request says about its sender.
func readClaim(r *http.Request, params url.Values) (ingest.Claim, error) {
	credentials, err := readCredentials(r, params)
	if err != nil {
		return ingest.Claim{}, ingest.Unauthenticated.Errorf("Invalid authentication: %v", err)
	}
	return ingest.Claim{
		Credentials: credentials, Roles: params["role"], Local: isLocal(r),
		Database: namedDatabase(r, params),
	}, nil
}

// namedDatabase returns the database that a request gives for tables without one, or "".
func namedDatabase(r *http.Request, params url.Values) string {
	return cmp.Or(header(r, "X-Clickhouse-Database"), params.Get("database"))
}

// isLocal reports whether r came over a loopback or Unix socket.
func isLocal(r *http.Request) bool {
	if _, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); unix {
		return true
	}
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && peer.Addr().IsLoopback()
}
