package shipper

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// The values of wal.Flight.Window, apart from "".
const (
	// localWindow means that only the server that got the token remembers it.
	localWindow = "local"
	// replicatedWindow is followed by a hash of the shard's place in Keeper.
	replicatedWindow = "r"
)

// windowOf says who will remember a token that is sent to the table now.
func windowOf(table *catalog.Table) string {
	switch source := table.Sinks[0]; {
	case table.Guarantee() != report.ExactlyOnce:
		return ""
	case slices.ContainsFunc(table.Sinks, func(s catalog.Sink) bool { return s.MergeTree() && !s.Replicated() }) || !source.Replicated():
		return localWindow
	default:
		return fmt.Sprintf("%s%.4x", replicatedWindow, sha256.Sum256([]byte(source.KeeperPath)))
	}
}

// anyEndpoint returns the first endpoint that answers a ping now.
func (w *worker) anyEndpoint(ctx context.Context) (*clickhouse.Endpoint, error) {
	var problems []error
	for _, endpoint := range w.cluster.Endpoints() {
		err := endpoint.Err()
		if err == nil {
			err = endpoint.Ping(ctx)
		}
		if err == nil {
			return endpoint, nil
		}
		problems = append(problems, err)
	}
	return nil, outage{errors.Join(problems...)}
}

// route chooses where the next piece goes, and returns the table as that endpoint described it at
// the given time or later.
func (w *worker) route(ctx context.Context, flight *wal.Flight, since time.Time) (*clickhouse.Endpoint, *catalog.Table, error) {
	// A server may answer pings and yet be unable to write, so the others get their turn.
	endpoints := w.cluster.Endpoints()
	next := slices.Index(endpoints, w.delivery.refusing) + 1
	endpoints = slices.Concat(endpoints[next:], endpoints[:next])

	// An endpoint that is no longer configured is taken to have moved to a new address.
	sentTo := slices.IndexFunc(endpoints, func(e *clickhouse.Endpoint) bool { return flight != nil && e.ID() == flight.Endpoint })
	if sentTo >= 0 {
		down := endpoints[sentTo].Err()
		if down == nil {
			down = endpoints[sentTo].Ping(ctx)
		}
		switch {
		case !strings.HasPrefix(flight.Window, replicatedWindow) && down != nil:
			return nil, nil, awaitsItsServer(down)
		case !strings.HasPrefix(flight.Window, replicatedWindow) || down == nil && w.delivery.refusing == nil:
			endpoints = endpoints[sentTo : sentTo+1]
		}
	}

	var problems []error
	for _, endpoint := range endpoints {
		if err := endpoint.Err(); err != nil {
			problems = append(problems, err)
			continue
		}
		table, err := w.catalog.Since(ctx, endpoint, w.queue.Table(), since)
		if err != nil || sentTo < 0 || endpoint.ID() == flight.Endpoint || windowOf(table) == flight.Window {
			return endpoint, table, err
		}
	}
	if sentTo >= 0 {
		return nil, nil, awaitsItsServer(errors.Join(problems...))
	}
	return nil, nil, outage{errors.Join(problems...)}
}

func awaitsItsServer(down error) error {
	return outage{fmt.Errorf("an insert may have landed on a server that is down, and no replica of the table is up: %w", down)}
}

// enableDeduplication gives a window to each table without one, if the operator has opted in. It
// reports whether it changed anything.
func (w *worker) enableDeduplication(ctx context.Context, endpoint *clickhouse.Endpoint, table *catalog.Table) (changed bool) {
	if !w.config.Shipping.EnableDeduplication || table.Guarantee() == report.ExactlyOnce || time.Since(w.windowsAdded) < 10*time.Minute {
		return false
	}
	w.windowsAdded = time.Now()
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	for _, sink := range table.Sinks {
		if !sink.MergeTree() || sink.Window > 0 {
			continue
		}
		statement := sink.SetWindow(w.config.Shipping.DeduplicationWindow)
		if err := endpoint.Server().Exec(ctx, statement); err != nil {
			w.log.Warn().Err(err).Str("statement", statement).Msg("could not turn deduplication on; shipping goes on without it")
			continue
		}
		w.log.Info().Str("statement", statement).Msg("turned deduplication on")
		changed = true
	}
	return changed
}
