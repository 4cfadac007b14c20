package sim

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/sim/model"
)

const (
	maxRows = 5
	// idsPerBatch makes an id easy to read: row 3 of batch 41 is 413.
	idsPerBatch = 10
)

// batch is one request of a producer, and what came of it.
type batch struct {
	number int
	table  string
	rows   int
	// poison is the row that has model.Poison, or -1.
	poison int
	// extra is an added column that it has values for, or "".
	extra                  string
	keyed, verbatim, waits bool

	// sent and acked are places in the history: of the first attempt and of the first ack, or 0.
	sent, acked int
	// segment is where an ack said that it is. The ack of a repeat does not say.
	segment string
	// unchecked means that it was stored as it came, though the proxy can parse it.
	unchecked bool
	// quarantined means that it was seen there, and resent that it was acknowledged again after the faults.
	quarantined, resent bool
}

func (b *batch) String() string { return fmt.Sprint("batch ", b.number) }

func (b *batch) id(i int) uint64 { return uint64(b.number*idsPerBatch + i) }

func (b *batch) row(i int) model.Row {
	// Rows differ by their id alone, which no window may take for a repeat.
	row := model.Row{"id": b.id(i), "p": uint64(b.number+i*i) % 4, "v": 1}
	if i == b.poison {
		row["v"] = model.Poison
	}
	if b.extra != "" {
		row[b.extra] = b.id(i) + 1
	}
	return row
}

// piece is the batches of a segment that a query id names.
type piece struct {
	segment  string
	from, to int
}

func parsePiece(queryID string) (p piece) {
	parts := strings.Split(strings.TrimPrefix(queryID, "chproxy-wal-"), "-")
	if len(parts) < 3 {
		panic("sim: cannot read the query id " + strconv.Quote(queryID))
	}
	p.segment = parts[0]
	p.from, _ = strconv.Atoi(parts[1]) // a piece that cannot be read covers nothing
	p.to, _ = strconv.Atoi(parts[2])
	return p
}

func (p piece) overlaps(other piece) bool {
	return p.segment == other.segment && p.from < other.to && other.from < p.to
}

// entry is an item of quarantine, with the ids of its rows.
type entry struct {
	report.Entry
	rows []uint64
}

// outcome is where the rows are once the queues are empty.
type outcome struct {
	// stored is by the name of the table that stores them.
	stored     map[string][]model.Copy
	quarantine []entry
}

// history is what producers, operators and the faults know. It holds nothing from inside the proxy.
type history struct {
	deployment deployment
	start      time.Time

	mu     sync.Mutex
	events []event
	// batches are by number, from 1.
	batches []*batch
	faults  map[string]int
	// counted are the possible duplicates in the log, and viewsWarned the pieces that views may lack.
	counted, viewsWarned []piece
	// promised has the tables that the status has called exactly-once.
	promised map[string]bool
	// entries are all that were seen in quarantine.
	entries []entry
	// damaged has the ids of segments, damagedJournal those of journal files, and dropped column names.
	damaged, damagedJournal, dropped map[string]bool
	// lowestLimit is the fewest rows that an insert has ever been limited to.
	lowestLimit int
	violations  []violation
}

// event is formatted only if the run fails.
type event struct {
	at     time.Duration
	format string
	args   []any
}

func newHistory(d deployment) *history {
	return &history{
		deployment: d, start: time.Now(), lowestLimit: math.MaxInt,
		faults: map[string]int{}, promised: map[string]bool{}, damaged: map[string]bool{}, damagedJournal: map[string]bool{}, dropped: map[string]bool{},
	}
}

// record makes a change under the lock.
func (h *history) record(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *history) note(format string, args ...any) {
	h.record(func() { h.events = append(h.events, event{time.Since(h.start), format, args}) })
}

func (h *history) fault(name, detail string) {
	h.note("FAULT: %s %s", name, detail)
	h.record(func() { h.faults[name]++ })
}

func (h *history) begin(b *batch) {
	h.record(func() {
		h.batches = append(h.batches, b)
		b.number, b.sent = len(h.batches), len(h.events)
	})
	h.note("%s is sent: %+v", b, *b)
}

func (h *history) ack(b *batch, receipt ingest.Receipt) {
	h.record(func() {
		if receipt.Segment != "" && receipt.Segment != b.segment && h.damaged[b.segment] {
			// It was given up as damaged, and its resend has a new place in the order.
			b.acked = 0
		}
		b.acked, b.segment = cmp.Or(b.acked, len(h.events)+1), cmp.Or(receipt.Segment, b.segment)
		b.unchecked = b.unchecked || receipt.Verbatim && !b.verbatim
	})
	h.note("%s is acknowledged: %+v", b, receipt)
}

func (h *history) batchOf(id uint64) *batch { return h.batches[id/idsPerBatch-1] }

func (h *history) sawQuarantined(e entry) {
	h.note("quarantine has %+v", e)
	h.record(func() {
		h.entries = append(h.entries, e)
		for _, id := range e.rows {
			h.batchOf(id).quarantined = true
		}
	})
}

// String is the whole story of a run, and then what the judge has found.
func (h *history) String() string {
	var text strings.Builder
	fmt.Fprintln(&text, &h.deployment)
	for _, e := range h.events {
		fmt.Fprintf(&text, "%8.3f %s\n", e.at.Seconds(), fmt.Sprintf(e.format, e.args...))
	}
	for _, v := range h.violations[:min(len(h.violations), 10)] {
		fmt.Fprintf(&text, "VIOLATION: %s: %s\n", v.rule, v.detail)
	}
	return text.String()
}
