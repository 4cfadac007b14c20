package httpapi

import (
	"encoding/binary"
	"net/http"
	"strconv"

	"github.com/go-faster/city"
	"github.com/pierrec/lz4/v4"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

// writeException replies in ClickHouse's form.
func (q *query) writeException(w http.ResponseWriter, r *refusal) {
	text := []byte(r.Exception() + "\n")
	// Under compress=1 the server sends errors in blocks too, once it knows the caller. clickhouse-go
	// loses the message of one that comes as plain text.
	if t := q.target; t != nil && ingest.IsOn(t.params.Get("compress")) && !clickhouse.Has(r.Code, clickhouse.WrongCredentials) {
		text = asBlock(text)
	}
	h := w.Header()
	h.Set("Content-Type", plainText)
	h.Set("Content-Length", strconv.Itoa(len(text)))
	h.Set("X-Content-Type-Options", "nosniff")
	h["X-ClickHouse-Exception-Code"] = []string{strconv.Itoa(int(r.Code))}
	switch r.status {
	case http.StatusServiceUnavailable:
		h.Set("Retry-After", "1")
	case http.StatusUnauthorized:
		h.Set("WWW-Authenticate", `Basic realm="ClickHouse server HTTP API"`)
	}
	w.WriteHeader(r.status)
	_, _ = w.Write(text) // fails only if the caller has left
}

// asBlock returns text as a compressed block, as package body describes them. LZ4 is the one
// method that every client reads.
func asBlock(text []byte) []byte {
	const headerSize, methodLZ4 = 9, 0x82
	packed := make([]byte, lz4.CompressBlockBound(len(text)))
	n, _ := lz4.CompressBlock(text, packed, nil) // it cannot fail with that much room

	order := binary.LittleEndian
	block := order.AppendUint32([]byte{methodLZ4}, uint32(headerSize+n))
	block = append(order.AppendUint32(block, uint32(len(text))), packed[:n]...)
	sum := city.CH128(block)
	return append(order.AppendUint64(order.AppendUint64(nil, sum.Low), sum.High), block...)
}
