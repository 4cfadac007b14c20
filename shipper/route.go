package shipper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// The values of wal.Flight.Window. It is empty where the token cannot settle a doubt.
const (
	// localWindow means that only the server that got the token can recognise it.
	localWindow = "local"
	// sharedWindow means that any server can that leads to the same tables: a replica, or another
	// way to the same shards.
	sharedWindow = "shared"
)

// destination is an endpoint, the table as that has described it, and where its rows would land.
type destination struct {
	endpoint *clickhouse.Endpoint
	table    *catalog.Table
	site     site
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

// route chooses where the next piece goes. The table's description is from the given time or later.
func (w *worker) route(ctx context.Context, flight *wal.Flight, since time.Time) (destination, error) {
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
		case flight.Window != sharedWindow && down != nil:
			return destination{}, awaitsItsServer(down)
		case flight.Window != sharedWindow || down == nil && w.delivery.refusing == nil:
			endpoints = endpoints[sentTo : sentTo+1]
		}
	}

	var problems []error
	for _, endpoint := range endpoints {
		if err := endpoint.Err(); err != nil {
			problems = append(problems, err)
			continue
		}
		to, err := w.describe(ctx, endpoint, since)
		if err != nil || sentTo < 0 || endpoint.ID() == flight.Endpoint || to.site.tables == flight.Tables {
			return to, err
		}
	}
	if sentTo >= 0 {
		return destination{}, awaitsItsServer(errors.Join(problems...))
	}
	return destination{}, outage{errors.Join(problems...)}
}

func (w *worker) describe(ctx context.Context, endpoint *clickhouse.Endpoint, since time.Time) (to destination, err error) {
	to.endpoint = endpoint
	if to.table, err = w.catalog.Since(ctx, endpoint, w.queue.Table(), since); err != nil {
		return to, err
	}
	for range balancerSamples {
		if to.site, err = w.locate(ctx, endpoint, to.table); err != nil {
			return to, err
		}
		// Behind a balancer, another try may find a node that this table has not been seen on.
		if !to.site.portable || to.site.tables == "" || w.sharesTokens(endpoint, to.site) {
			break
		}
	}
	w.trouble.setUnshared(endpoint, to.site.tables != "" && !w.sharesTokens(endpoint, to.site))
	return to, nil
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
		if !sink.MergeTree() || sink.Window > 0 || sink.WindowUnread {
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
