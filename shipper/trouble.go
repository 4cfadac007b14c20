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
)

// trouble is what has gone wrong with a table, for its status.
type trouble struct {
	mu         sync.Mutex
	last       string
	groups     []report.ErrorGroup
	duplicates int64
	logged     map[string]time.Time
	// announced means that the log says that the table is stalled.
	announced bool
}

// waiting notes why shipping waits, where that is no failure of this table's.
func (t *trouble) waiting(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = err.Error()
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

func (t *trouble) duplicate() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.duplicates++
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

func (t *trouble) fill(table *report.Table) {
	t.mu.Lock()
	defer t.mu.Unlock()
	table.LastError, table.PossibleDuplicates = t.last, t.duplicates
	table.Errors = append([]report.ErrorGroup{}, t.groups...)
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
	w.trouble.mu.Lock()
	w.trouble.last = ""
	w.trouble.mu.Unlock()
	if w.trouble.announced {
		w.trouble.announced = false
		w.log.Info().Msg("shipping works again")
	}
}
