package shipper

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	historyLength    = 4096
	defaultShipments = 100
)

// history is a ring of the latest shipments of all tables.
type history struct {
	mu        sync.Mutex
	shipments []report.Shipment
	added     int
}

func (h *history) add(shipment report.Shipment) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.shipments) < historyLength {
		h.shipments = append(h.shipments, shipment)
	}
	h.shipments[h.added%historyLength] = shipment
	h.added++
}

// batches are those of a segment that are numbered from from up to, but not including, to.
type batches struct {
	segment  string
	from, to int
}

// ackPattern finds a segment's id, and any batch's number after it, in whatever was pasted: the
// header's value or its whole line, a query id, or a quarantine entry's id.
var ackPattern = regexp.MustCompile(`([0-9a-f]{32})(?:[-:/](\d{1,9}))?`)

func parseAck(text string) batches {
	match := ackPattern.FindStringSubmatch(strings.ToLower(text))
	if match == nil {
		return batches{text, 0, math.MaxInt}
	}
	if number, err := strconv.Atoi(match[2]); err == nil {
		return batches{match[1], number, number + 1}
	}
	return batches{match[1], 0, math.MaxInt}
}

func (b batches) overlap(s report.Shipment) bool {
	return s.Segment == b.segment && s.FirstBatch < b.to && b.from < s.FirstBatch+s.Batches
}

// newest also returns the time of the oldest shipment, once older ones have been forgotten.
func (h *history) newest(filter report.ShipmentFilter) (found []report.Shipment, since time.Time) {
	wanted, search := parseAck(filter.Segment), strings.ToLower(filter.Search)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.added > historyLength {
		since = h.shipments[h.added%historyLength].Time
	}
	found = []report.Shipment{}
	for i := h.added - 1; i >= h.added-len(h.shipments) && len(found) < cmp.Or(filter.Limit, defaultShipments); i-- {
		s := h.shipments[i%historyLength]
		if cmp.Or(filter.Table, s.Table) == s.Table && (filter.Segment == "" || wanted.overlap(s)) && strings.Contains(strings.ToLower(s.Table), search) {
			found = append(found, s)
		}
	}
	return found, since
}

func (a *attempt) shipment() report.Shipment {
	piece, r := a.piece(), a.request
	return report.Shipment{
		Table: a.table.Name.String(), Segment: piece.ID.String(), FirstBatch: piece.From, Batches: piece.To - piece.From,
		Seconds: a.took.Seconds(), Rows: max(r.Rows, r.Totals.Rows), Uncounted: a.uncounted(), Bytes: r.Totals.Stored, Attempts: a.delivery.attempts,
		SealedBy: a.head.Progress().SealedBy, QueryID: a.queryID(), Endpoint: a.endpoint.String(),
	}
}

func (w *worker) record(shipment report.Shipment, outcome string) {
	now := time.Now()
	shipment.Time, shipment.Outcome = now, outcome
	if !w.lastShipped.IsZero() {
		shipment.GapSeconds = now.Sub(w.lastShipped).Seconds()
	}
	w.lastShipped = now
	w.history.add(shipment)
}

// Shipments returns the latest INSERTs, newest first.
func (s *Shipper) Shipments(ctx context.Context, filter report.ShipmentFilter) report.Shipments {
	// The queue comes first: a batch that leaves it meanwhile is then in the history.
	var queuedFor string
	wanted := parseAck(filter.Segment)
	if id, err := segment.ParseID(wanted.segment); err == nil {
		if q := s.store.QueueOf(id, wanted.from, wanted.to); q != nil {
			queuedFor = q.Table().String()
		}
	}
	shipments, since := s.history.newest(filter)
	if filter.Parts {
		for _, endpoint := range s.cluster.Endpoints() {
			addParts(ctx, endpoint, shipments)
		}
	}
	return report.Shipments{Shipments: shipments, Since: cmp.Or(since, s.started), QueuedFor: queuedFor}
}

// addParts fills in what the part log of an endpoint says about the shipments that went there.
func addParts(ctx context.Context, endpoint *clickhouse.Endpoint, shipments []report.Shipment) {
	var ids []string
	var oldest time.Time
	for _, s := range shipments {
		if s.Endpoint == endpoint.String() {
			ids, oldest = append(ids, clickhouse.QuoteString(s.QueryID)), s.Time
		}
	}
	if len(ids) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	// Without the grant for this, the latest parts show a few seconds later.
	_, _ = endpoint.Query(ctx, clickhouse.Query{SQL: "SYSTEM FLUSH LOGS"})
	type row struct {
		report.Partition
		QueryID string `json:"query_id"`
	}
	var rows []row
	var err error
	// In chunks that stay below the server's max_query_size.
	for chunk := range slices.Chunk(ids, 1000) {
		var more []row
		more, err = clickhouse.Select[row](ctx, endpoint, fmt.Sprintf(`SELECT query_id, name AS table, partition_id AS partition, parts, total AS rows, bytes FROM (
			SELECT query_id, concat(database, '.', table) AS name, partition_id, arraySort(groupArray(part_name)) AS parts, sum(rows) AS total, sum(size_in_bytes) AS bytes
			FROM system.part_log WHERE event_date >= toDate(%s) - 1 AND event_type = 'NewPart' AND error = 0 AND query_id IN (%s)
			GROUP BY query_id, name, partition_id) ORDER BY name, partition_id`, clickhouse.ServerTime(oldest), strings.Join(chunk, ", ")))
		if rows = append(rows, more...); err != nil {
			break
		}
	}
	parts := map[string][]report.Partition{}
	for _, r := range rows {
		parts[r.QueryID] = append(parts[r.QueryID], r.Partition)
	}
	for i, s := range shipments {
		if s.Endpoint != endpoint.String() {
			continue
		}
		if shipments[i].Parts = parts[s.QueryID]; err != nil {
			shipments[i].PartsError = err.Error()
		}
	}
}
