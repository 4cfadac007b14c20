// Package metrics names everything that /metrics shows. The names are a promise.
//
// Labels are bounded: a table label comes only from the current status, which limits.max_tables
// bounds, and every other label from a fixed list. All of it is safe for concurrent use.
package metrics

import (
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const namespace = "chproxy_wal"

// Reason is why a request was refused.
type Reason string

// The reasons.
const (
	BadRequest   Reason = "bad_request"
	BadData      Reason = "bad_data"
	Unauthorized Reason = "unauthorized"
	TooLarge     Reason = "too_large"
	Busy         Reason = "busy"
	Full         Reason = "full"
	DiskFault    Reason = "disk_fault"
	Unavailable  Reason = "unavailable"
)

// Metrics holds the handles, resolved once so that no request looks up a label.
type Metrics struct {
	// Transcoded, Verbatim and Duplicate count acknowledged batches by the way they went.
	Transcoded, Verbatim, Duplicate prometheus.Counter
	SkippedFields                   prometheus.Counter
	// HTTP and Native count requests by how they came.
	HTTP, Native Protocol
	shortage     atomic.Pointer[shortage]

	AckSeconds, FsyncSeconds, DeliverySeconds prometheus.Observer
	// Retries has the label code: an exception code, or 0.
	Retries *prometheus.CounterVec

	forwarded, replayed                        prometheus.Counter
	refusedRequests, refusedRows, refusedBytes *prometheus.CounterVec
	registry                                   *prometheus.Registry
}

// New returns metrics with a registry of their own.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, labels)
	}
	seconds := func(name, help string, least, most float64) prometheus.Observer {
		buckets := prometheus.ExponentialBucketsRange(least, most, 16)
		return factory.NewHistogram(prometheus.HistogramOpts{Namespace: namespace, Name: name, Help: help, Buckets: buckets})
	}
	batches := counters("batches_total", "Acknowledged batches, by the way they went.", "path")
	queries := counters("queries_total", "Queries other than inserts, by who answered.", "answer")
	m := &Metrics{
		Transcoded:    batches.WithLabelValues("transcoded"),
		Verbatim:      batches.WithLabelValues("verbatim"),
		Duplicate:     batches.WithLabelValues("duplicate"),
		forwarded:     queries.WithLabelValues("forwarded"),
		replayed:      queries.WithLabelValues("replayed"),
		SkippedFields: counters("skipped_fields_total", "Fields that were skipped since the table has no such column.").WithLabelValues(),

		AckSeconds:      seconds("ack_seconds", "Time from an insert's arrival to its ack.", 0.0002, 20),
		FsyncSeconds:    seconds("fsync_seconds", "Time that one fsync of a log took.", 0.0001, 10),
		DeliverySeconds: seconds("delivery_seconds", "Time from a segment's first ack to the confirmation of a piece of it.", 0.05, 86400),
		Retries:         counters("retries_total", "Failed attempts to ship, by exception code; 0 is none.", "code"),

		refusedRequests: counters("refused_requests_total", "Requests refused.", "reason"),
		refusedRows:     counters("refused_rows_total", "Rows that had been read when their request was refused.", "reason"),
		refusedBytes:    counters("refused_bytes_total", "Body bytes of refused requests, where known.", "reason"),
		registry:        registry,
	}
	m.HTTP.name, m.HTTP.metrics = "http", m
	m.Native.name, m.Native.metrics = "native", m
	// A series that starts at zero lets rate() see its first step.
	m.Retries.WithLabelValues("0")
	for _, reason := range []Reason{BadRequest, BadData, Unauthorized, TooLarge, Busy, Full, DiskFault, Unavailable} {
		for _, vec := range []*prometheus.CounterVec{m.refusedRequests, m.refusedRows, m.refusedBytes} {
			vec.WithLabelValues(string(reason))
		}
	}
	return m
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}
