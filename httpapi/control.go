package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const defaultFlushTimeout = 30 * time.Second

func (s *Server) controlRoutes(r chi.Router) {
	r.Get("/v1/status", jsonRoute(s, func(*http.Request) (report.Status, error) { return s.shipper.Status(), nil }))
	r.Get("/v1/shipments", jsonRoute(s, s.shipments))
	r.Post("/v1/flush", jsonRoute(s, s.flush))
	r.Post("/v1/tables/{table}/pause", jsonRoute(s, s.setPaused(true)))
	r.Post("/v1/tables/{table}/resume", jsonRoute(s, s.setPaused(false)))
	r.Post("/v1/tables/{table}/set-aside", jsonRoute(s, s.setAside))
	r.Post("/v1/tables/{table}/resend", jsonRoute(s, s.resend))
	r.Get("/v1/quarantine", jsonRoute(s, s.quarantine))
	r.Get("/v1/quarantine/{id}", jsonRoute(s, func(r *http.Request) (report.EntryDetail, error) {
		return s.shipper.Entry(pathParam(r, "id"))
	}))
	r.Delete("/v1/quarantine/{id}", jsonRoute(s, func(r *http.Request) (report.Moved, error) {
		return s.shipper.Drop(pathParam(r, "id"))
	}))
	r.Get("/v1/quarantine/{id}/export", s.export)
	r.Post("/v1/quarantine/{id}/replay", jsonRoute(s, s.replay))
}

// adminOnly admits the configured account and the admin token, and no other site's web page.
func (s *Server) adminOnly(next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		st := s.state.Load()
		c, err := readCredentials(r, r.URL.Query())
		switch {
		case origins.Check(r) != nil:
			writeFailure(w, refusalOf(ingest.Denied.Errorf("a request from another site's page is refused")))
		case err == nil && c.Token != "" && auth.Same(c.Token, st.Server.AdminToken.Reveal()):
			next.ServeHTTP(w, r)
		case err != nil || !s.core.IsAccount(c):
			// Not Basic: a browser would remember the password and add it to any page's requests.
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeFailure(w, notAdmin.errorf("this route needs the proxy's ClickHouse user and password, or its admin token"))
		case c.Password == "" && isRebound(r):
			writeFailure(w, refusalOf(ingest.Denied.Errorf("without a password, a browser must call the proxy by its IP address or as localhost")))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isRebound reports whether a browser calls us by a DNS name. Another site can point its own name
// at this host, and its page then counts as ours.
func isRebound(r *http.Request) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	browser := strings.HasPrefix(r.UserAgent(), "Mozilla/") || r.Header.Get("Origin") != ""
	return browser && r.TLS == nil && host != "localhost" && net.ParseIP(host) == nil
}

// jsonRoute serves a function's result or its error as JSON.
func jsonRoute[Reply any](s *Server, route func(*http.Request) (Reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		reply, err := route(r)
		if err != nil {
			writeFailure(w, controlRefusal(err))
			return
		}
		if r.Method != http.MethodGet && r.URL.Path != "/v1/flush" {
			s.log.Info().Str("method", r.Method).Str("path", r.URL.Path).Msg("an operator's command was carried out")
		}
		writeJSON(w, http.StatusOK, reply)
	}
}

func writeJSON[Reply any](w http.ResponseWriter, status int, reply Reply) {
	// With its length, a refusal is whole while the rest of the request is still being read.
	var text bytes.Buffer
	_ = json.NewEncoder(&text).Encode(reply) // the replies hold nothing that JSON cannot
	w.Header().Set("Content-Length", strconv.Itoa(text.Len()))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = text.WriteTo(w) // fails only if the caller has left
}

// pathParam returns a part of the path. The router matches the escaped form if there is one, so
// that a name may hold a slash.
func pathParam(r *http.Request, name string) string {
	value := chi.URLParam(r, name)
	if unescaped, err := url.PathUnescape(value); err == nil && r.URL.RawPath != "" {
		return unescaped
	}
	return value
}

func (s *Server) parseTable(text string) (segment.Table, error) {
	table, err := segment.ParseTable(text, s.core.DefaultDatabase())
	if err != nil {
		return table, ingest.BadArgument.Errorf("%v", err)
	}
	return table, nil
}

// tableFilter returns the table parameter as "db.t", or "" for all tables.
func (s *Server) tableFilter(r *http.Request) (string, error) {
	text := r.URL.Query().Get("table")
	if text == "" {
		return "", nil
	}
	table, err := s.parseTable(text)
	return table.String(), err
}

// parseDuration reads a parameter or header. The empty text gives 0.
func parseDuration(name, text string) (time.Duration, error) {
	d, err := time.ParseDuration(cmp.Or(text, "0"))
	if err != nil || d < 0 {
		return 0, ingest.BadArgument.Errorf("%s must be a duration such as 30s, not %.40q", name, text)
	}
	return d, nil
}

func (s *Server) shipments(r *http.Request) (none report.Shipments, err error) {
	params := r.URL.Query()
	filter := report.ShipmentFilter{Segment: params.Get("segment"), Search: params.Get("search")}
	if filter.Table, err = s.tableFilter(r); err != nil {
		return none, err
	}
	if filter.Limit, err = strconv.Atoi(cmp.Or(params.Get("limit"), "0")); err != nil || filter.Limit < 0 {
		return none, ingest.BadArgument.Errorf("limit must be a whole number")
	}
	if filter.Parts, err = strconv.ParseBool(cmp.Or(params.Get("parts"), "0")); err != nil {
		return none, ingest.BadArgument.Errorf("parts must be 0 or 1")
	}
	return s.shipper.Shipments(r.Context(), filter), nil
}

// partFlusher is no part of Shipper, which other programs implement. Without it, all tables are flushed.
type partFlusher interface {
	FlushSome(ctx context.Context, wanted func(*wal.Queue) bool) error
}

func (s *Server) flush(r *http.Request) (struct{}, error) {
	timeout, err := parseDuration("timeout", r.URL.Query().Get("timeout"))
	if err != nil {
		return struct{}{}, err
	}
	timeout = cmp.Or(timeout, defaultFlushTimeout)
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	if some, ok := s.shipper.(partFlusher); ok && r.URL.Query().Get("table") != "" {
		err = s.flushTable(ctx, some, r.URL.Query().Get("table"))
	} else {
		err = s.shipper.Flush(ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = timedOut.errorf("rows are still queued after %s; they stay on disk, and the status says why", timeout)
	}
	return struct{}{}, err
}

func (s *Server) flushTable(ctx context.Context, shipper partFlusher, name string) error {
	table, err := s.parseTable(name)
	if err != nil {
		return err
	}
	hasQueue := false
	err = shipper.FlushSome(ctx, func(q *wal.Queue) bool {
		hasQueue = hasQueue || q.Table() == table
		return q.Table() == table
	})
	if err != nil || hasQueue {
		return err
	}
	// A mistyped name has nothing pending either, and a script must not take that for success.
	if _, err := s.catalog.Lookup(ctx, table); clickhouse.Has(clickhouse.Code(err), clickhouse.MissingTable) {
		return notFound.errorf("there is no table %s", table)
	}
	return nil
}

func (s *Server) setPaused(paused bool) func(*http.Request) (struct{}, error) {
	return func(r *http.Request) (struct{}, error) {
		table, err := s.parseTable(pathParam(r, "table"))
		if err != nil {
			return struct{}{}, err
		}
		return struct{}{}, s.shipper.SetPaused(table, paused)
	}
}

func (s *Server) resend(r *http.Request) (report.Moved, error) {
	table, err := s.parseTable(pathParam(r, "table"))
	if err != nil {
		return report.Moved{}, err
	}
	since, err := parseDuration("since", r.URL.Query().Get("since"))
	if err != nil {
		return report.Moved{}, err
	}
	return s.shipper.Resend(table, since)
}

func (s *Server) quarantine(r *http.Request) (report.Quarantine, error) {
	table, err := s.tableFilter(r)
	if err != nil {
		return report.Quarantine{}, err
	}
	return s.shipper.Quarantine(table), nil
}

func (s *Server) export(w http.ResponseWriter, r *http.Request) {
	// Rows are their sender's text, which a browser must never take for a page of ours.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	out := &replyWriter{ResponseWriter: w, timeout: s.state.Load().Limits.ReadTimeout.Std()}
	switch err := s.shipper.Export(out, pathParam(r, "id")); {
	case err == nil:
	case out.started:
		// Only a broken connection keeps half an export from passing for a whole one.
		s.log.Warn().Err(err).Msg("an export broke off")
		panic(http.ErrAbortHandler)
	default:
		writeFailure(w, controlRefusal(err))
	}
}
