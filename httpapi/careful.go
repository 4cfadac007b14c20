package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/chproxy-wal/chproxy-wal/internal/format/careful"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/metrics"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

var (
	badData      = fault{http.StatusBadRequest, 117, "INCORRECT_DATA", metrics.BadData}
	wrongMethod  = fault{http.StatusMethodNotAllowed, 36, "BAD_ARGUMENTS", metrics.BadRequest}
	unknownMedia = fault{http.StatusUnsupportedMediaType, 73, "UNKNOWN_FORMAT", metrics.BadRequest}
)

// The parameters of the careful routes. Any other is refused: a mistyped dry_run must not store rows.
var (
	callerParams   = []string{"database", "user", "password", "role"}
	readingParams  = []string{"format", "skip_unknown", "date_order", "decimal_mark", "on_error", "dry_run"}
	insertParams   = slices.Concat(readingParams, []string{waitParam, tokenSetting}, callerParams)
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
		r.Post("/{table}", s.carefulRoute(insertParams, (*intake).insert))
		r.MethodNotAllowed(s.postOnly("POST"))
	})
	r.Route("/v1/stream", func(r chi.Router) {
		r.Post("/{table}", s.carefulRoute(streamParams, (*intake).stream))
		r.Get("/{table}", s.carefulRoute(positionParams, (*intake).position))
		r.MethodNotAllowed(s.postOnly("GET, POST"))
	})
}

func (s *Server) postOnly(allow string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := s.begin(w, r)
		defer c.end()
		w.Header().Set("Allow", allow)
		c.refuse(wrongMethod.because("rows are sent with POST; `curl -T` needs -X POST"), writeFailure)
	}
}

// carefulRoute admits a request, serves it, and replies to its error.
func (s *Server) carefulRoute(known []string, serve func(*intake) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		in := &intake{call: s.begin(w, r)}
		defer in.end()
		defer in.dropBad()
		err := in.prepare(known)
		if err == nil {
			err = serve(in)
		}
		if err == nil {
			return
		}
		in.refuse(err, func(w http.ResponseWriter, r *refusal) {
			if rows := badRowsOf(err); rows != nil {
				writeJSON(w, r.status, report.Failure{Error: r.text, BadRows: rows})
			} else {
				writeFailure(w, r)
			}
		})
	}
}

func (in *intake) prepare(known []string) (err error) {
	if carefulOrigins.Check(in.r) != nil {
		return denied.because("a request from another site's page is refused")
	}
	if in.params, err = parseParams(in.r.URL.RawQuery); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(in.params)) {
		if !slices.Contains(known, name) {
			return badArgument.because("there is no parameter %.40q; this route takes %s", name, strings.Join(known, ", "))
		}
	}
	if in.reading, err = parseReading(in.params, in.header("Content-Type")); err != nil {
		return err
	}
	in.options.Limits = in.st.formatLimits()
	// Which database is the caller's default is for admit to find out.
	const unnamed = "\x00"
	table, err := segment.ParseTable(pathParam(in.r, "table"), cmp.Or(in.header("X-Clickhouse-Database"), in.params.Get("database"), unnamed))
	if err != nil {
		return badArgument.because("%v", err)
	}
	if table.Database == unnamed {
		table.Database = ""
	}
	if err := in.admitTo(table); err != nil {
		return err
	}
	if in.known, err = in.lookUp(in.catalog.Lookup); err != nil {
		return err
	}
	in.queue, err = in.store.Queue(in.table)
	return err
}

// admitTo asks for all columns, since a body may name any.
func (in *intake) admitTo(table segment.Table) error {
	who, err := in.st.identify(in.r, in.params)
	if err != nil {
		return err
	}
	in.admission, err = in.admit(in.st, who, wish{table: table})
	return err
}

// reading is how a request wants its rows read.
type reading struct {
	options careful.Options
	// assumed means that nothing named a format.
	assumed            bool
	quarantine, dryRun bool
}

func parseReading(params url.Values, contentType string) (r reading, err error) {
	media, _, _ := mime.ParseMediaType(contentType) // one that cannot be parsed names nothing
	switch name := params.Get("format"); {
	case strings.HasPrefix(media, "multipart/"):
		return r, unknownMedia.because("the rows must be the body itself, not a form: use `curl --data-binary @FILE`")
	case name != "":
		if r.options.Format = formats[strings.ToLower(name)]; r.options.Format == "" {
			return r, badArgument.because("format must be json, csv or tsv, not %.40q", name)
		}
	case formats[media] != "":
		r.options.Format = formats[media]
	case strings.HasSuffix(media, "+json"):
		r.options.Format = "json"
	case slices.Contains(vagueMedia, media):
		r.options.Format, r.assumed = "json", true
	default:
		return r, unknownMedia.because("the Content-Type %.80q is not JSON, CSV or TSV; if the body is, add ?format=json, csv or tsv", media)
	}
	switch policy := params.Get("on_error"); policy {
	case "", "refuse":
	case "quarantine":
		r.quarantine = true
	default:
		return r, badArgument.because("on_error must be refuse or quarantine, not %.40q", policy)
	}
	r.options.DateOrder, r.options.DecimalMark = params.Get("date_order"), params.Get("decimal_mark")
	if r.options.SkipUnknown, err = parseSwitch(params, "skip_unknown"); err != nil {
		return r, err
	}
	r.dryRun, err = parseSwitch(params, "dry_run")
	return r, err
}

// parseSwitch takes a name without a value for on.
func parseSwitch(params url.Values, name string) (bool, error) {
	if !params.Has(name) {
		return false, nil
	}
	on, err := strconv.ParseBool(cmp.Or(params.Get(name), "1"))
	if err != nil {
		return false, badArgument.because("%s must be 0 or 1", name)
	}
	return on, nil
}

// statement says how to read the same text again.
func (r reading) statement() *segment.Statement {
	settings := map[string]string{"date_order": r.options.DateOrder, "decimal_mark": r.options.DecimalMark}
	if r.options.SkipUnknown {
		settings["skip_unknown"] = "1"
	}
	maps.DeleteFunc(settings, func(_, value string) bool { return value == "" })
	return &segment.Statement{Careful: true, Format: r.options.Format, Settings: settings}
}

// rowsRefusal is a refusal that names rows.
type rowsRefusal struct {
	*refusal
	rows []report.BadRow
}

func (r rowsRefusal) Unwrap() error { return r.refusal }

func badRowsOf(err error) []report.BadRow {
	r, _ := errors.AsType[rowsRefusal](err)
	return r.rows
}

// summarize words the first of count bad rows.
func summarize(first report.BadRow, count int) string {
	if count == 1 {
		return first.Describe()
	}
	return fmt.Sprintf("%s (the first of %d bad rows)", first.Describe(), count)
}
