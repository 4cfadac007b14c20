package shipper

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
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

func (h *history) newest(filter report.ShipmentFilter) []report.Shipment {
	h.mu.Lock()
	defer h.mu.Unlock()
	found := []report.Shipment{}
	for i := h.added - 1; i >= h.added-len(h.shipments) && len(found) < cmp.Or(filter.Limit, defaultShipments); i-- {
		s := h.shipments[i%historyLength]
		if cmp.Or(filter.Table, s.Table) == s.Table && cmp.Or(filter.Segment, s.Segment) == s.Segment {
			found = append(found, s)
		}
	}
	return found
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
	shipments := s.history.newest(filter)
	if filter.Parts {
		for _, endpoint := range s.cluster.Endpoints() {
			addParts(ctx, endpoint, shipments)
		}
	}
	return report.Shipments{Shipments: shipments}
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
