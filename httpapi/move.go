package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// mover is what *shipper.Shipper has beyond Shipper, which was released without these.
type mover interface {
	ReplayInto(ctx context.Context, id string, into segment.Table, rename map[string]string) (report.Moved, error)
	SetAsideQueue(ctx context.Context, table segment.Table) (report.Moved, error)
	MoveQueue(ctx context.Context, table, into segment.Table, rename map[string]string) (report.Moved, error)
}

var errCannotMove = notSupported.errorf("this program's shipper takes neither all nor into")

// destination reads where rows are to go. into is zero if they keep their table.
func (s *Server) destination(r *http.Request) (into segment.Table, rename map[string]string, err error) {
	params := r.URL.Query()
	rename = map[string]string{}
	for _, pair := range params["rename"] {
		from, to, ok := strings.Cut(pair, ":")
		if !ok || from == "" {
			return into, nil, ingest.BadArgument.Errorf("rename must be old:new, or old: to leave a column out, not %.80q", pair)
		}
		rename[from] = to
	}
	if text := params.Get("into"); text != "" {
		into, err = s.parseTable(text)
	}
	return into, rename, err
}

func (s *Server) replay(r *http.Request) (none report.Moved, err error) {
	into, rename, err := s.destination(r)
	m, moves := s.shipper.(mover)
	switch {
	case err != nil:
		return none, err
	case into == segment.Table{}:
		return s.shipper.Replay(pathParam(r, "id"), rename)
	case !moves:
		return none, errCannotMove
	}
	return m.ReplayInto(r.Context(), pathParam(r, "id"), into, rename)
}

func (s *Server) setAside(r *http.Request) (none report.Moved, err error) {
	table, err := s.parseTable(pathParam(r, "table"))
	if err != nil {
		return none, err
	}
	all, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("all"), "0"))
	if err != nil {
		return none, ingest.BadArgument.Errorf("all must be 0 or 1")
	}
	into, rename, err := s.destination(r)
	m, moves := s.shipper.(mover)
	switch stays := (into == segment.Table{}); {
	case err != nil:
		return none, err
	case into == table:
		return none, ingest.BadArgument.Errorf("the rows are queued for %s already", table)
	case stays && len(rename) > 0:
		return none, ingest.BadArgument.Errorf("rename needs into; in quarantine, columns are renamed on replay")
	case stays && !all:
		return s.shipper.SetAside(r.Context(), table)
	case !moves:
		return none, errCannotMove
	case stays:
		return m.SetAsideQueue(r.Context(), table)
	}
	return m.MoveQueue(r.Context(), table, into, rename)
}
