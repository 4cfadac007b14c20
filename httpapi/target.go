package httpapi

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
)

// maxCachedTarget keeps URLs that carry data out of the cache.
const maxCachedTarget = 2 << 10

// target is what a URL and the credentials say. Producers repeat both, so it is cached.
type target struct {
	params   url.Values
	who      caller
	database string
	// prefix is the part of the query's text that precedes the body.
	prefix   string
	settings map[string]string
	decoding body.Options
	wait     string
	// scope stands for all in here that a route depends on.
	scope digest

	// head is set if the URL holds an insert's whole statement and none of its data. Then route
	// spares such requests the second lookup.
	head  *statement.Statement
	route atomic.Pointer[route]
}

// labels are the parameters that may differ in each of a producer's requests.
type labels struct{ queryID, session, token string }

// findTarget reads the request's URL and credentials.
func (c *call) findTarget() (*target, labels, error) {
	var l labels
	key := c.scratch[:0]
	for pair := range strings.SplitSeq(c.r.URL.RawQuery, "&") {
		name, value, _ := strings.Cut(pair, "=")
		var label *string
		switch name {
		case "query_id":
			label = &l.queryID
		case "session_id":
			label = &l.session
		case tokenSetting:
			label = &l.token
		default:
			key = append(append(key, pair...), '&')
			continue
		}
		var err error
		if *label, err = url.QueryUnescape(value); err != nil {
			return nil, l, errBadURL
		}
	}
	stable := len(key)
	key = strconv.AppendBool(append(key, '\n'), c.st.isLocal(c.r))
	for _, name := range targetHeaders {
		key = appendField(key, c.header(name))
	}
	c.scratch = key

	sum := sha256.Sum256(key)
	t, ok := c.st.targets.Get(sum)
	if !ok {
		var err error
		if t, err = c.newTarget(string(key[:stable])); err != nil {
			return nil, l, err
		}
		if len(key) <= maxCachedTarget {
			c.st.targets.Add(sum, t)
		}
	}
	// A name that was spelled with escapes is among the cached parameters.
	l.session = cmp.Or(l.session, t.params.Get("session_id"))
	l.token = cmp.Or(l.token, t.params.Get(tokenSetting))
	return t, l, nil
}

// targetHeaders are all the headers that newTarget reads.
var targetHeaders = [...]string{
	"Authorization", "X-Clickhouse-User", "X-Clickhouse-Key", "X-Clickhouse-Ssl-Certificate-Auth", "X-Clickhouse-Database",
}

// errBadURL does not quote the URL, which may hold a password.
var errBadURL = badArgument.because("The URL has a %% that starts no escape, or too many parameters")

// parseParams differs from url.ParseQuery in taking a semicolon for text, as ClickHouse does.
func parseParams(query string) (url.Values, error) {
	params, err := url.ParseQuery(strings.ReplaceAll(query, ";", "%3B"))
	if err != nil {
		return nil, errBadURL
	}
	return params, nil
}

func (c *call) newTarget(query string) (*target, error) {
	params, err := parseParams(query)
	if err != nil {
		return nil, err
	}
	t := &target{
		params:   params,
		database: cmp.Or(c.header("X-Clickhouse-Database"), params.Get("database")),
		wait:     params.Get(waitParam),
		settings: map[string]string{},
		decoding: body.Options{
			Blocks:        isOn(params.Get("decompress")),
			SkipChecksums: isOn(params.Get("http_native_compression_disable_checksumming_on_decompress")),
		},
	}
	if t.who, err = c.st.identify(c.r, params); err != nil {
		return nil, err
	}
	for name, values := range params {
		// Of a setting that is given twice the last counts, and of anything else the first.
		if name != tokenSetting && !urlOnly.MatchString(name) && !isIgnored(name) {
			t.settings[name] = values[len(values)-1]
		}
	}
	t.scope = sha256.Sum256(fmt.Appendf(nil, "%q %q %t %q %q", t.who.Credentials, t.who.roles, t.who.local, t.database, flatten(t.settings)))

	if text := params.Get("query"); text != "" {
		t.prefix = text + "\n"
		if head, ok := statement.Parse([]byte(t.prefix), false, t.parameter); ok && head.Kind == statement.Insert && head.Data == len(t.prefix) {
			t.head = &head
		}
	}
	return t, nil
}

// parameter is a statement.Parameters.
func (t *target) parameter(name string) (string, bool) {
	return t.params.Get("param_" + name), t.params.Has("param_" + name)
}

func isOn(value string) bool {
	return value != "" && value != "0" && !strings.EqualFold(value, "false")
}
