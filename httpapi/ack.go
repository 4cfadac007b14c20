package httpapi

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/chproxy-wal/chproxy-wal/wal"
)

// pathHeader says which way a request went.
const pathHeader = "X-Chproxy-Path"

// Values of reply headers, shared so that a reply need not allocate them.
var (
	pathTranscoded = []string{"transcoded"}
	pathVerbatim   = []string{"verbatim"}
	pathEmpty      = []string{"empty"}
	pathDirect     = []string{"direct"}
	pathReplayed   = []string{"replayed"}
	yes            = []string{"1"}
)

// ack answers an insert whose batch is on disk. It returns the refusal for a wait that ran out.
func (c *call) ack(q *query, receipt wal.Receipt, wait time.Duration) error {
	h, rows := c.w.Header(), int64(c.batch.Rows)
	h[pathHeader] = pathTranscoded
	if c.batch.Statement != nil {
		h[pathHeader], rows = pathVerbatim, receipt.Written
	}
	if receipt.Duplicate {
		h["X-Chproxy-Duplicate"] = yes
	}
	if receipt.Delivered {
		h["X-Chproxy-Delivered"] = yes
	}

	// One string and one array hold all the values.
	text := appendSummary(c.scratch[:0], rows, c.batch.Size)
	summary := len(text)
	text = strconv.AppendInt(append(append(text, receipt.Segment...), '/'), int64(receipt.Batch), 10)
	all := string(text)
	values := &[...]string{all[summary:], all[:summary], cmp.Or(printable(q.queryID), all[summary:])}
	if receipt.Segment != "" {
		h["X-Chproxy-Batch"] = values[0:1:1]
	} else if q.queryID == "" {
		values[2] = rand.Text()
	}
	if wait > 0 && !receipt.Delivered {
		return stillQueued(wait)
	}
	c.writeAck(values[1:2:2], values[2:3:3])
	return nil
}

// stillQueued answers a wait for delivery that ran out.
func stillQueued(wait time.Duration) error {
	return timedOut.because("ClickHouse has not confirmed the rows within %s. They are still queued and will be delivered; "+
		"a repeat of this request stores them twice unless it has the same idempotency key", wait)
}

// ackNothing answers an insert of no rows.
func (c *call) ackNothing(q *query) {
	c.w.Header()[pathHeader] = pathEmpty
	c.writeAck([]string{string(appendSummary(nil, 0, 0))}, []string{cmp.Or(printable(q.queryID), rand.Text())})
}

func (c *call) writeAck(summary, queryID []string) {
	h := c.w.Header()
	h["X-ClickHouse-Summary"], h["X-ClickHouse-Query-Id"] = summary, queryID
	h["Date"] = nil // no client reads it, and net/http would format it for each reply
	c.w.WriteHeader(http.StatusOK)
}

// appendSummary writes the fields that every version of ClickHouse sends.
func appendSummary(dst []byte, rows int64, size int) []byte {
	dst = strconv.AppendInt(append(dst, `{"read_rows":"`...), rows, 10)
	dst = strconv.AppendInt(append(dst, `","read_bytes":"`...), int64(size), 10)
	dst = strconv.AppendInt(append(dst, `","written_rows":"`...), rows, 10)
	dst = strconv.AppendInt(append(dst, `","written_bytes":"`...), int64(size), 10)
	return append(dst, `","total_rows_to_read":"0"}`...)
}

// printable drops what a header cannot hold, as ClickHouse does from a query_id.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return -1
		}
		return r
	}, text)
}
