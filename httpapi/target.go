package httpapi

import (
	"cmp"
	"crypto/sha256"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

// maxCachedTarget keeps URLs that carry data out of the cache.
const maxCachedTarget = 2 << 10

// target is what a URL and the credentials say. Producers repeat both, so it is cached.
type target struct {
	params     url.Values
	parameters parameters
	caller     *ingest.Caller
	// prefix is the part of the query's text that precedes the body.
	prefix string
	// head is set if the URL holds an insert's whole statement and none of its data. Its Data
	// offset is then 0, the start of the body.
	head *statement.Statement
	wait string
	// blocks and skipChecksums are those of ingest.Source.
	blocks, skipChecksums bool
}

// labels are the URL parameters that may differ in each of a producer's requests, and so are kept
// out of a target.
type labels struct{ queryID, session, token string }

// findTarget sets the query's target and labels, from encoded URL parameters and the headers.
func (s *Server) findTarget(q *query, rawParams string) error {
	var l labels
	key := q.scratch[:0]
	for pair := range strings.SplitSeq(rawParams, "&") {
		name, value, _ := strings.Cut(pair, "=")
		var label *string
		switch name {
		case "query_id":
			label = &l.queryID
		case "session_id":
			label = &l.session
		case ingest.TokenSetting:
			label = &l.token
		default:
			key = append(append(key, pair...), '&')
			continue
		}
		var err error
		if *label, err = url.QueryUnescape(value); err != nil {
			return errBadURL
		}
	}
	paramsEnd := len(key)
	key = strconv.AppendBool(append(key, '\n'), isLocal(q.r))
	for _, name := range targetHeaders {
		key = ingest.AppendField(key, header(q.r, name))
	}
	q.scratch = key

	sum := sha256.Sum256(key)
	t, ok := q.state.targets.Get(sum)
	if !ok {
		var err error
		if t, err = s.newTarget(q.r, string(key[:paramsEnd])); err != nil {
			return err
		}
		if len(key) <= maxCachedTarget {
			q.state.targets.Add(sum, t, 1<<10+budget.HeadCopies*len(key)+192*len(t.params))
		}
	}
	// A name that was spelled with escapes is among the cached parameters.
	l.session = cmp.Or(l.session, t.params.Get("session_id"))
	l.token = cmp.Or(l.token, t.params.Get(ingest.TokenSetting))
	l.queryID = cmp.Or(l.queryID, header(q.r, "X-Clickhouse-Query-Id"))
	q.rawParams, q.target, q.labels = rawParams, t, l
	return nil
}

// targetHeaders are all the headers that newTarget reads.
var targetHeaders = [...]string{
	"Authorization", "X-Clickhouse-User", "X-Clickhouse-Key", "X-Clickhouse-Ssl-Certificate-Auth", "X-Clickhouse-Database",
}

// errBadURL does not quote the URL, which may hold a password.
var errBadURL = ingest.BadArgument.Errorf("The URL has a %% that starts no escape, or too many parameters")

// parseParams differs from url.ParseQuery in taking a semicolon for text, as ClickHouse does.
func parseParams(query string) (url.Values, error) {
	params, err := url.ParseQuery(strings.ReplaceAll(query, ";", "%3B"))
	if err != nil {
		return nil, errBadURL
	}
	return params, nil
}

func (s *Server) newTarget(r *http.Request, rawParams string) (*target, error) {
	params, err := parseParams(rawParams)
	if err != nil {
		return nil, err
	}
	claim, err := readClaim(r, params)
	if err != nil {
		return nil, err
	}
	claim.Settings = map[string]string{}
	for name, values := range params {
		// Of a setting that is given twice the last counts, and of anything else the first.
		claim.Settings[name] = values[len(values)-1]
	}
	t := &target{
		params: params, parameters: parametersOf(params), wait: params.Get(waitParam),
		blocks:        ingest.IsOn(params.Get("decompress")),
		skipChecksums: ingest.IsOn(params.Get("http_native_compression_disable_checksumming_on_decompress")),
	}
	if t.caller, err = s.core.Identify(claim); err != nil {
		return nil, err
	}
	if text := params.Get("query"); text != "" {
		t.prefix = text + "\n"
		if head, ok := statement.Parse([]byte(t.prefix), false, t.parameters.lookUp); ok && head.Kind == statement.Insert && head.Data == len(t.prefix) {
			head.Data = 0
			t.head = &head
		}
	}
	return t, nil
}

// parameters are what {name:Type} stands for in a query, by name.
type parameters map[string]string

func parametersOf(params url.Values) parameters {
	p := parameters{}
	for param := range params {
		if name, ok := strings.CutPrefix(param, "param_"); ok {
			p[name] = params.Get(param)
		}
	}
	return p
}

// lookUp is a statement.Parameters.
func (p parameters) lookUp(name string) (string, bool) {
	value, ok := p[name]
	return value, ok
}
