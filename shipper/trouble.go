package shipper

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

const (
	maxErrorGroups = 16
	// logAgainAfter keeps a lasting fault to a few lines.
	logAgainAfter = 5 * time.Minute
	// duplicateShownFor is how long a possible duplicate keeps the status from saying exactly-once.
	duplicateShownFor = time.Hour
)

// trouble is what has gone wrong with a table, for its status.
type trouble struct {
	mu sync.Mutex
	// last is why shipping waits, or nil.
	last       error
	groups     []report.ErrorGroup
	duplicates int64
	// lastDuplicate is the query id of the latest, and duplicateTime when it was counted.
	lastDuplicate string
	duplicateTime time.Time
	// recounted is what delivered requests had beyond the one row that the queue took each for.
	// uncounted are the delivered requests for which that stays unknown.
	recounted, uncounted int64
	// unshared is an endpoint that leads to servers that share no tokens, or "".
	unshared string
	// async means that rows last went as an asynchronous insert, which has no token.
	async  bool
	logged map[string]time.Time
	// announced means that the log says that the table is stalled.
	announced bool
}

// waiting notes why shipping waits, where that is no failure of this table's.
func (t *trouble) waiting(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = err
}

// count adds a failure to its group.
func (t *trouble) count(err error) {
	group := report.ErrorGroup{LastTime: time.Now(), LastMessage: err.Error()}
	if exception, ok := errors.AsType[*clickhouse.Exception](err); ok {
		group.Code, group.Name = int(exception.Code), exception.Name()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.IndexFunc(t.groups, func(g report.ErrorGroup) bool { return g.Code == group.Code }); i >= 0 {
		group.Count = t.groups[i].Count
		t.groups = slices.Delete(t.groups, i, i+1)
	}
	group.Count++
	t.groups = slices.Insert(t.groups[:min(len(t.groups), maxErrorGroups-1)], 0, group)
}

func (t *trouble) duplicate(queryID string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.duplicates++
	t.lastDuplicate, t.duplicateTime = queryID, time.Now()
}

func (t *trouble) recount(moreRows, uncounted int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recounted, t.uncounted = t.recounted+max(0, moreRows), t.uncounted+uncounted
}

func (t *trouble) setUnshared(endpoint *clickhouse.Endpoint, unshared bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.unshared = ""; unshared {
		t.unshared = endpoint.String()
	}
}

func (t *trouble) setAsync(async bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.async = async
}

// worthLogging reports whether this kind of event has not been logged lately.
func (t *trouble) worthLogging(kind string, code proto.Error) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := fmt.Sprint(kind, code)
	if time.Since(t.logged[key]) < logAgainAfter {
		return false
	}
	if t.logged == nil || len(t.logged) > 4*maxErrorGroups {
		t.logged = map[string]time.Time{}
	}
	t.logged[key] = time.Now()
	return true
}

// fill adds to a table that has its guarantee from the catalog. It returns the last error.
func (t *trouble) fill(table *report.Table) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if table.PossibleDuplicates = t.duplicates; t.last != nil {
		table.LastError = t.last.Error()
	}
	table.AcceptedRows, table.DeliveredRows, table.DeliveredUncounted = table.AcceptedRows+t.recounted, table.DeliveredRows+t.recounted, t.uncounted
	table.Errors = append([]report.ErrorGroup{}, t.groups...)
	weaken := func(problem, fix string) {
		table.Guarantee, table.Risks = report.AtLeastOnce, append(slices.Clip(table.Risks), report.Risk{Problem: problem, Fix: fix})
	}
	if t.unshared != "" {
		weaken(t.unshared+" has lately led to several servers that are not known to share this table's tokens",
			"list each server in clickhouse.url; or use a replicated table, and GRANT SELECT ON system.replicas")
	}
	if t.async {
		weaken("its inserts are asynchronous and the account may not use input(), so they go without a token", "GRANT CREATE TEMPORARY TABLE ON *.*, and restart the proxy")
	}
	if table.Guarantee == report.ExactlyOnce && time.Since(t.duplicateTime) < duplicateShownFor {
		weaken("the insert "+t.lastDuplicate+" was sent again when its token could not be relied on, as after a restart of a plain server",
			"look for its rows twice in the table; a replicated table keeps its tokens through a restart")
	}
	return t.last
}

func (w *worker) failed(err error) {
	code := clickhouse.Code(err)
	w.trouble.waiting(err)
	w.trouble.count(err)
	w.metrics.Retries.WithLabelValues(strconv.Itoa(int(code))).Inc()
	if w.trouble.worthLogging("stall", code) {
		w.trouble.announced = true
		w.log.Warn().Err(err).Msg("shipping failed; the rows are safe on disk, and it is tried again until it works")
	}
}

func (w *worker) succeeded() {
	w.stalled = false
	w.backoff.Reset()
	w.queue.SetStalled(false)
	w.queue.SetStuck(nil)
	w.trouble.mu.Lock()
	w.trouble.last = nil
	w.trouble.mu.Unlock()
	if w.trouble.announced {
		w.trouble.announced = false
		w.log.Info().Msg("shipping works again")
	}
}
