package chtest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"
)

// Request is an HTTP request. Its zero value is an empty POST to "/".
type Request struct {
	Method string
	Path   string
	Params url.Values
	Header http.Header
	Body   string
}

// Reply is an HTTP reply, read to its end and not decompressed.
type Reply struct {
	// Status is 0 when no whole reply came; Body then says why.
	Status int
	Header http.Header
	Body   []byte
}

// Idle connections are dropped before ClickHouse drops them, so that no request races its timeout.
var client = &http.Client{
	Timeout:       2 * waitLimit,
	Transport:     &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 256, IdleConnTimeout: 2 * time.Second},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Do sends r to the server at base.
func Do(base string, r Request) Reply {
	target := base + cmp.Or(r.Path, "/")
	if len(r.Params) > 0 {
		target += "?" + strings.ReplaceAll(r.Params.Encode(), "+", "%20")
	}
	request, err := http.NewRequest(cmp.Or(r.Method, http.MethodPost), target, strings.NewReader(r.Body))
	if err != nil {
		return Reply{Body: []byte(err.Error())}
	}
	for name, values := range r.Header {
		request.Header[http.CanonicalHeaderKey(name)] = values
	}
	reply, err := client.Do(request)
	if err != nil {
		return Reply{Body: []byte(err.Error())}
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return Reply{Body: fmt.Appendf(nil, "%v after %d and %q", err, reply.StatusCode, body)}
	}
	return Reply{Status: reply.StatusCode, Header: reply.Header, Body: body}
}

// Params builds parameters from names and values in turn.
func Params(pairs ...string) url.Values {
	params := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		params.Add(pairs[i], pairs[i+1])
	}
	return params
}

func insertRequest(table, format, body string, params []string) Request {
	r := Request{Params: Params(params...), Body: body}
	r.Params.Set("query", "INSERT INTO "+table+" FORMAT "+format)
	return r
}

// OK reports whether the reply is a 200 without an exception.
func (r Reply) OK() bool { return r.Status == http.StatusOK && r.Code() == 0 }

// Code returns ClickHouse's exception code, or 0.
func (r Reply) Code() int {
	code, _ := strconv.Atoi(r.Header.Get("X-ClickHouse-Exception-Code"))
	return code
}

// Text returns the body without its last line break.
func (r Reply) Text() string { return strings.TrimSuffix(string(r.Body), "\n") }

func (r Reply) String() string { return fmt.Sprintf("%d %.2000s", r.Status, r.Text()) }

// MustOK fails the test unless the reply is OK.
func (r Reply) MustOK(t testing.TB) Reply {
	t.Helper()
	if !r.OK() {
		t.Fatalf("want 200, got %s", r)
	}
	return r
}

// Decode fails the test unless the reply is OK and holds JSON that fits T.
func Decode[T any](t testing.TB, r Reply) (value T) {
	t.Helper()
	Must(t, json.Unmarshal(r.MustOK(t).Body, &value))
	return value
}

// Exception builds the reply with which ClickHouse reports an error.
func Exception(status, code int, name string) *Reply {
	header := http.Header{}
	header.Set("X-ClickHouse-Exception-Code", strconv.Itoa(code))
	return &Reply{Status: status, Header: header,
		Body: fmt.Appendf(nil, "Code: %d. DB::Exception: injected. (%s) (version 26.7.2.1)\n", code, name)}
}
