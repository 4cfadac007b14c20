package shipper

import (
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Each INSERT makes a part, and a fleet of proxies can make them faster than the server merges them.
// The proxies cannot see each other, but all see the table's parts, so each derives its interval
// from their number and the fleet settles where the merges keep up.
const (
	// Between these shares of the server's limit on parts, the interval grows from shipping.interval
	// to shipping.max_interval.
	fewParts  = 0.25
	manyParts = 0.9
	// countEvery is the time between two counts of parts, which one query makes for all tables.
	countEvery = 5 * time.Second
	// halfLife is how fast a lengthened interval shrinks. It is slower than the counts, so that a
	// fleet does not swing between the two ends.
	halfLife = 15 * time.Second
	// A small INSERT counts as slowed when it takes so much more than twice the table's quickest.
	slowedBy = 300 * time.Millisecond
)

// interval is how long a table's segments gather rows.
type interval struct {
	least, most time.Duration

	mu sync.Mutex
	// length was set at since, and shrinks from then on.
	length time.Duration
	since  time.Time
	// jitter is the share of the lengthening that the present segment waits.
	jitter   float64
	quickest time.Duration
	// shipped means that a segment has shipped by its age since the last count of parts.
	shipped bool
}

func newInterval(c config.Shipping) *interval {
	i := &interval{least: c.Interval.Std(), most: max(c.Interval, c.MaxInterval).Std(), quickest: time.Hour}
	i.nextSegment(false)
	return i
}

func (i *interval) lengthNow() time.Duration {
	return max(i.least, time.Duration(float64(i.length)*math.Exp2(-float64(time.Since(i.since))/float64(halfLife))))
}

// get returns the interval of the present segment.
func (i *interval) get() time.Duration {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.least + time.Duration(i.jitter*float64(i.lengthNow()-i.least))
}

func (i *interval) nextSegment(shippedByAge bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.jitter, i.shipped = 1-rand.Float64()/3, i.shipped || shippedByAge
}

func (i *interval) lengthen(to float64) {
	i.length, i.since = max(i.lengthNow(), time.Duration(min(to, float64(i.most)))), time.Now()
}

// noteParts takes the share of the server's limit that the table's parts have reached.
func (i *interval) noteParts(share float64) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.lengthen(float64(i.least) * math.Pow(float64(i.most)/float64(i.least), (share-fewParts)/(manyParts-fewParts)))
}

// noteInsert doubles the interval if the server has slowed or refused an INSERT. That needs no
// grant, but comes later than a count of parts.
func (i *interval) noteInsert(small bool, took time.Duration, err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	code, slowed := clickhouse.Code(err), false
	if small && err == nil {
		slowed, i.quickest = took > 2*i.quickest+slowedBy, min(i.quickest, took)
	}
	if slowed || code == proto.ErrTooManyParts || code == proto.ErrTooManySimultaneousQueries || code == proto.ErrServerOverloaded {
		i.lengthen(2 * float64(i.lengthNow()))
	}
}

// needsCount reports whether the table's parts should be counted now. An idle table's never are.
func (i *interval) needsCount(pending bool) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	shipped := i.shipped
	i.shipped = false
	return i.most > i.least && (shipped || pending && i.lengthNow() > i.least)
}

func (w *worker) noteShipment(byAge bool) {
	if w.interval.nextSegment(byAge); byAge {
		select {
		case w.shippedByAge <- struct{}{}:
		default:
		}
	}
}

// watchParts counts parts for as long as segments ship by their age or wait out a lengthened interval.
func (s *Shipper) watchParts(ctx context.Context) {
	for {
		select {
		case <-s.shippedByAge:
		case <-ctx.Done():
			return
		}
		for counted := true; counted; {
			select {
			case <-time.After(countEvery):
				counted = s.countParts(ctx)
			case <-ctx.Done():
				return
			}
		}
	}
}

// countParts reports whether any table needed it.
func (s *Shipper) countParts(ctx context.Context) bool {
	s.mu.Lock()
	workers := slices.Collect(maps.Values(s.workers))
	s.mu.Unlock()
	// feeders has, by cluster, the tables that store parts and the workers whose rows reach them.
	feeders := map[string]map[segment.Table][]*worker{}
	for _, w := range workers {
		_, pending := w.queue.Due(0)
		table := s.catalog.Known(w.queue.Table())
		if !w.interval.needsCount(pending) || table == nil {
			continue
		}
		for _, sink := range table.Sinks {
			if sink.MergeTree() {
				if feeders[sink.Cluster] == nil {
					feeders[sink.Cluster] = map[segment.Table][]*worker{}
				}
				feeders[sink.Cluster][sink.Name] = append(feeders[sink.Cluster][sink.Name], w)
			}
		}
	}

	endpoints := s.cluster.Endpoints()
	up := slices.IndexFunc(endpoints, func(e *clickhouse.Endpoint) bool { return e.Err() == nil })
	if up < 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	for cluster, tables := range feeders {
		counts, err := endpoints[up].Server().PartCounts(ctx, cluster, slices.Collect(maps.Keys(tables)))
		if err != nil {
			s.log.Debug().Err(err).Msg("could not count parts; only slowed and refused inserts lengthen the interval")
		}
		for _, count := range counts {
			for _, w := range tables[count.Table] {
				w.noteParts(count)
			}
		}
	}
	return len(feeders) > 0
}

func (w *worker) noteParts(count clickhouse.PartCount) {
	if count.Limit == 0 {
		return
	}
	share := float64(count.Parts) / float64(count.Limit)
	if w.interval.noteParts(share); share > fewParts && w.trouble.worthLogging("parts", 0) {
		w.log.Info().Stringer("crowded", count.Table).Int("parts", count.Parts).Int("limit", count.Limit).Stringer("interval", w.interval.get().Round(time.Millisecond)).
			Msg("parts are piling up, so rows ship less often")
	}
}
