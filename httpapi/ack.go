package httpapi

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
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
	ackType        = []string{plainText}
	yes            = []string{"1"}
)

// ack answers an insert that is on disk. It returns the refusal for a wait that ran out.
func (q *query) ack(receipt ingest.Receipt, wait time.Duration) error {
	h := q.w.Header()
	switch {
	case receipt.Empty:
		h[pathHeader], wait = pathEmpty, 0
	case receipt.Verbatim:
		h[pathHeader] = pathVerbatim
	default:
		h[pathHeader] = pathTranscoded
	}
	if receipt.Duplicate {
		h["X-Chproxy-Duplicate"] = yes
	}
	if receipt.Delivered {
		h["X-Chproxy-Delivered"] = yes
	}

	// The three values share one string and one array, which saves four allocations.
	text := appendSummary(q.scratch[:0], receipt.Rows, receipt.Bytes)
	split := len(text)
	all := string(strconv.AppendInt(append(append(text, receipt.Segment...), '/'), int64(receipt.Batch), 10))
	values := &[...]string{all[split:], all[:split], cmp.Or(receipt.QueryID, printable(q.labels.queryID), all[split:])}
	batch, summary, queryID := values[0:1:1], values[1:2:2], values[2:3:3]
	if receipt.Segment != "" {
		h["X-Chproxy-Batch"] = batch
	} else if printable(q.labels.queryID) == "" {
		queryID[0] = rand.Text()
	}
	if wait > 0 && !receipt.Delivered {
		return stillQueued(wait)
	}
	h["X-ClickHouse-Summary"], h["X-ClickHouse-Query-Id"], h["Content-Type"] = summary, queryID, ackType
	h["Date"] = nil // no client reads it, and net/http would format it for each reply
	q.w.WriteHeader(http.StatusOK)
	return nil
}

// stillQueued answers a wait for delivery that ran out.
func stillQueued(wait time.Duration) error {
	return &refusal{*ingest.StillQueued(wait), http.StatusGatewayTimeout}
}

// appendSummary writes the fields that clients read.
func appendSummary(dst []byte, rows int64, size int) []byte {
	dst = strconv.AppendInt(append(dst, `{"read_rows":"`...), rows, 10)
	dst = strconv.AppendInt(append(dst, `","read_bytes":"`...), int64(size), 10)
	dst = strconv.AppendInt(append(dst, `","written_rows":"`...), rows, 10)
	dst = strconv.AppendInt(append(dst, `","written_bytes":"`...), int64(size), 10)
	dst = strconv.AppendInt(append(dst, `","total_rows_to_read":"0","result_rows":"`...), rows, 10)
	dst = strconv.AppendInt(append(dst, `","result_bytes":"`...), int64(size), 10)
	return append(dst, `"}`...)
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
