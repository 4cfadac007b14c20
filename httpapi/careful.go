package httpapi

import (
	"cmp"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// The parameters of the careful routes. Any other is refused: a mistyped dry_run must not store rows.
var (
	callerParams   = []string{"database", "user", "password", "role"}
	readingParams  = []string{"format", "skip_unknown", "date_order", "decimal_mark", "columns", "binary", "on_error", "dry_run"}
	insertParams   = slices.Concat(readingParams, []string{waitParam, ingest.TokenSetting}, callerParams)
	streamParams   = slices.Concat(readingParams, []string{"stream", "from", "acked"}, callerParams)
	positionParams = slices.Concat([]string{"stream"}, callerParams)
)

// formats holds the names and media types of what the careful reader reads, in lower case.
var formats = map[string]string{
	"json": "json", "jsonl": "json", "ndjson": "json", "jsonlines": "json", "jsoneachrow": "json",
	"application/json": "json", "text/json": "json", "application/x-ndjson": "json", "application/ndjson": "json",
	"application/jsonl": "json", "application/x-jsonl": "json", "application/jsonlines": "json", "application/x-jsonlines": "json",
	"csv": "csv", "csvwithnames": "csv", "text/csv": "csv", "application/csv": "csv", "text/x-csv": "csv", "text/comma-separated-values": "csv",
	"tsv": "tsv", "tsvwithnames": "tsv", "tabseparated": "tsv", "tabseparatedwithnames": "tsv", "text/tab-separated-values": "tsv", "text/tsv": "tsv",
}

// vagueMedia are what clients send when they were told nothing.
var vagueMedia = []string{"", "application/x-www-form-urlencoded", "text/plain", "application/octet-stream"}

var carefulOrigins = http.NewCrossOriginProtection()

func (s *Server) carefulRoutes(r chi.Router) {
	r.Route("/v1/insert", func(r chi.Router) {
		r.Post("/{table}", s.carefulRoute(insertParams, s.serveInsert))
		r.MethodNotAllowed(s.postOnly("POST"))
	})
	r.Route("/v1/stream", func(r chi.Router) {
		r.Post("/{table}", s.carefulRoute(streamParams, s.serveStream))
		r.Get("/{table}", s.carefulRoute(positionParams, servePosition))
		r.MethodNotAllowed(s.postOnly("GET, POST"))
	})
}

func (s *Server) postOnly(allow string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		req := s.newRequest(w, r)
		w.Header().Set("Allow", allow)
		s.refuse(&req, wrongMethod.errorf("rows are sent with POST; `curl -T` needs -X POST"), writeFailure)
	}
}

// carefulRoute prepares the insert that a request names, serves it, and replies to its error.
// known lists the route's parameters.
func (s *Server) carefulRoute(known []string, serve func(*request, url.Values, *ingest.CarefulInsert) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		req := s.newRequest(w, r)
		defer req.closeBody()
		params, insert, err := s.prepareCareful(r, known)
		if err == nil {
			req.trust()
			err = serve(&req, params, insert)
		}
		if err != nil {
			s.refuse(&req, err, writeFailure)
			return
		}
		s.metrics.HTTP.Queued()
	}
}

func (s *Server) prepareCareful(r *http.Request, known []string) (url.Values, *ingest.CarefulInsert, error) {
	if carefulOrigins.Check(r) != nil {
		return nil, nil, ingest.Denied.Errorf("a request from another site's page is refused")
	}
	params, err := parseParams(r.URL.RawQuery)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(params)) {
		if !slices.Contains(known, name) {
			return nil, nil, ingest.BadArgument.Errorf("there is no parameter %.40q; this route takes %s", name, strings.Join(known, ", "))
		}
	}
	options, err := parseCarefulOptions(params, header(r, "Content-Type"))
	if err != nil {
		return nil, nil, err
	}
	// ParseTable needs a default database, and only ingest can find out the caller's.
	const unnamed = "\x00"
	table, err := segment.ParseTable(pathParam(r, "table"), cmp.Or(namedDatabase(r, params), unnamed))
	if err != nil {
		return nil, nil, ingest.BadArgument.Errorf("%v", err)
	}
	if table.Database == unnamed {
		table.Database = ""
	}
	claim, err := readClaim(r, params)
	if err != nil {
		return nil, nil, err
	}
	caller, err := s.core.Identify(claim)
	if err != nil {
		return nil, nil, err
	}
	insert, err := s.core.PrepareCareful(r.Context(), caller, table, options)
	return params, insert, err
}

// serveInsert is POST /v1/insert/{table}.
func (s *Server) serveInsert(req *request, params url.Values, insert *ingest.CarefulInsert) error {
	options, err := req.writeOptions(params.Get(ingest.TokenSetting), params.Get(waitParam))
	if err != nil {
		return err
	}
	if req.body, err = s.core.OpenBody(req.r.Context(), req.source()); err != nil {
		return err
	}
	ack, err := insert.Write(req.r.Context(), req.body, options)
	if err != nil {
		return err
	}
	if options.Wait > 0 && !ack.Delivered && !ack.DryRun {
		return stillQueued(options.Wait)
	}
	writeJSON(req.w, http.StatusOK, ack)
	return nil
}

func parseCarefulOptions(params url.Values, contentType string) (o ingest.CarefulOptions, err error) {
	media, _, _ := mime.ParseMediaType(contentType) // one that cannot be parsed names nothing
	switch name := params.Get("format"); {
	case strings.HasPrefix(media, "multipart/"):
		return o, unknownMedia.errorf("the rows must be the body itself, not a form: use `curl --data-binary @FILE`")
	case name != "":
		if o.Reader.Format = formats[strings.ToLower(name)]; o.Reader.Format == "" {
			return o, ingest.BadArgument.Errorf("format must be json, csv or tsv, not %.40q", name)
		}
	case formats[media] != "":
		o.Reader.Format = formats[media]
	case strings.HasSuffix(media, "+json"):
		o.Reader.Format = "json"
	case slices.Contains(vagueMedia, media):
		o.Reader.Format, o.Hint = "json", "JSON was assumed, since neither the Content-Type nor ?format= names a format"
	default:
		return o, unknownMedia.errorf("the Content-Type %.80q is not JSON, CSV or TSV; if the body is, add ?format=json, csv or tsv", media)
	}
	switch policy := params.Get("on_error"); policy {
	case "", "refuse":
	case "quarantine":
		o.Quarantine = true
	default:
		return o, ingest.BadArgument.Errorf("on_error must be refuse or quarantine, not %.40q", policy)
	}
	o.Reader.DateOrder, o.Reader.DecimalMark = params.Get("date_order"), params.Get("decimal_mark")
	if o.Reader.SkipUnknown, err = parseSwitch(params, "skip_unknown"); err != nil {
		return o, err
	}
	o.Reader.Columns = params.Get("columns")
	if o.Reader.Binary, err = parseSwitch(params, "binary"); err != nil {
		return o, err
	}
	o.DryRun, err = parseSwitch(params, "dry_run")
	return o, err
}

// parseSwitch reads a parameter that is 0 or 1. Without a value it is 1.
func parseSwitch(params url.Values, name string) (bool, error) {
	if !params.Has(name) {
		return false, nil
	}
	on, err := strconv.ParseBool(cmp.Or(params.Get(name), "1"))
	if err != nil {
		return false, ingest.BadArgument.Errorf("%s must be 0 or 1", name)
	}
	return on, nil
}
