// Package client calls the /v1 routes of a running proxy. No error of its own holds a secret.
//
// A Client is safe for concurrent use.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// Options say where the proxy is and who calls. The tags make them a command's flags. The
// variables include the proxy's own, so that inside its container a command needs no flags.
type Options struct {
	URL          string `default:"http://127.0.0.1:8124" env:"CHPROXY_WAL_URL" help:"The proxy: http://host:port, https://host:port or unix:///path."`
	User         string `env:"CHPROXY_WAL_USER,CHPROXY_WAL_CLICKHOUSE_USER" help:"ClickHouse user."`
	Password     string `env:"CHPROXY_WAL_PASSWORD,CHPROXY_WAL_CLICKHOUSE_PASSWORD" help:"Its password. Prefer the variable: other users can see flags."`
	PasswordFile string `env:"CHPROXY_WAL_CLICKHOUSE_PASSWORD_FILE" placeholder:"FILE" help:"A file that holds it."`
	Token        string `env:"CHPROXY_WAL_TOKEN" help:"A token, in place of user and password."`
	CAFile       string `name:"ca-file" env:"CHPROXY_WAL_CA_FILE" placeholder:"FILE" help:"PEM authorities to trust for https."`
}

// Client is a connection to one proxy.
type Client struct {
	options Options
	base    string
	http    *http.Client
}

// New checks the options. It does not connect.
func New(o Options) (*Client, error) {
	u, err := url.Parse(o.URL)
	if err != nil || u.Scheme != "unix" && (u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.Contains(u.Path, "@")) {
		return nil, errors.New("--url: want http://host:port, https://host:port or unix:///path")
	}
	if o.PasswordFile != "" && o.Password == "" && o.Token == "" {
		password, err := config.ReadSecret(o.PasswordFile)
		if err != nil {
			return nil, fmt.Errorf("--password-file: %w", err)
		}
		o.Password = password.Reveal()
	}
	if u.User != nil {
		o.User = u.User.Username()
		o.Password, _ = u.User.Password()
	}
	o.URL = u.Scheme + "://" + u.Host + strings.TrimRight(u.EscapedPath(), "/")
	base := o.URL

	dialer := &net.Dialer{Timeout: 10 * time.Second}
	transport := &http.Transport{DialContext: dialer.DialContext, TLSHandshakeTimeout: 10 * time.Second}
	if u.Scheme == "unix" {
		base = "http://localhost"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", u.Host+u.Path)
		}
	}
	if o.CAFile != "" {
		pem, err := os.ReadFile(o.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--ca-file: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--ca-file: %s holds no PEM certificate", o.CAFile)
		}
	}
	// Following a redirect would turn a POST into a GET, whose 200 would pass for success.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{options: o, base: base, http: &http.Client{Transport: transport, CheckRedirect: stay}}, nil
}

// Error is a reply other than 200.
type Error struct {
	Status int
	// Message is the server's text, as it came.
	Message string
	BadRows []report.BadRow
}

func (e *Error) Error() string {
	if e.Status == http.StatusUnauthorized {
		return e.Message + "; give --user and --password, or --token"
	}
	return e.Message
}

// Do sends a request to an escaped path. Any reply but a 200 comes back as an *Error. The caller
// closes the body.
func (c *Client) Do(ctx context.Context, method, path string, params url.Values, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	if err != nil {
		return nil, err
	}
	request.URL.RawQuery = params.Encode()
	switch o := c.options; {
	case o.Token != "":
		request.Header.Set("Authorization", "Bearer "+o.Token)
	case o.User != "" || o.Password != "":
		request.SetBasicAuth(cmp.Or(o.User, "default"), o.Password)
	}
	reply, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("no answer from the proxy at %s: %w", c.options.URL, cmp.Or(errors.Unwrap(err), err))
	}
	if reply.StatusCode == http.StatusOK {
		return reply, nil
	}
	defer reply.Body.Close()
	var failure report.Failure
	if json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(&failure) != nil || failure.Error == "" {
		failure.Error = fmt.Sprintf("%s answered %s, and not as chproxy-wal would; is --url right?", c.options.URL, reply.Status)
	}
	return nil, &Error{Status: reply.StatusCode, Message: failure.Error, BadRows: failure.BadRows}
}
