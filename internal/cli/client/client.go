// Package client calls the /v1 routes of a running proxy. No error of its own holds a secret.
//
// A Client is safe for concurrent use.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// Client is a connection to one proxy.
type Client struct {
	options Options
	// address is the URL without its credentials, and base what requests start with.
	address string
	base    string
	http    *http.Client
}

// New checks the options, which must name one proxy. It does not connect.
func New(o Options) (*Client, error) {
	fleet, err := NewFleet(o)
	if err != nil {
		return nil, err
	} else if len(fleet) > 1 {
		return nil, errors.New("--url: only `status` takes several proxies")
	}
	return fleet[0], nil
}

// NewFleet returns a client for each proxy that the options name, and at least one.
func NewFleet(o Options) (fleet []*Client, err error) {
	if err := o.complete(); err != nil {
		return nil, err
	}
	for _, address := range o.URL {
		c, err := newClient(o, address)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(fleet, func(earlier *Client) bool { return earlier.address == c.address }) {
			fleet = append(fleet, c)
		}
	}
	return fleet, nil
}

func newClient(o Options, address string) (*Client, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "unix" && (u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.Contains(u.Path, "@")) {
		return nil, errors.New("--url: want http://host:port, https://host:port or unix:///path")
	}
	if u.User != nil {
		o.User = u.User.Username()
		o.Password, _ = u.User.Password()
	}
	address = u.Scheme + "://" + u.Host + strings.TrimRight(u.EscapedPath(), "/")
	base := address

	dialer := &net.Dialer{Timeout: 10 * time.Second}
	transport := &http.Transport{DialContext: dialer.DialContext, TLSHandshakeTimeout: 10 * time.Second, TLSClientConfig: o.trust}
	if u.Scheme == "unix" {
		base = "http://localhost"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", u.Host+u.Path)
		}
	}
	// Following a redirect would turn a POST into a GET, whose 200 would pass for success.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{options: o, address: address, base: base, http: &http.Client{Transport: transport, CheckRedirect: stay}}, nil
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
		return nil, fmt.Errorf("no answer from the proxy at %s: %w", c.address, cmp.Or(errors.Unwrap(err), err))
	}
	if reply.StatusCode == http.StatusOK {
		return reply, nil
	}
	defer reply.Body.Close()
	var failure report.Failure
	if json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(&failure) != nil || failure.Error == "" {
		failure.Error = fmt.Sprintf("%s answered %s, and not as chproxy-wal would; is --url right?", c.address, reply.Status)
	}
	return nil, &Error{Status: reply.StatusCode, Message: failure.Error, BadRows: failure.BadRows}
}
