package metrics

import (
	"sync/atomic"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// Protocol counts what comes in by one protocol. Its methods add to the totals of all protocols too.
type Protocol struct {
	name    string
	metrics *Metrics

	queued, forwarded, replayed, refused atomic.Int64
	endpoints                            atomic.Pointer[func() []report.Endpoint]
}

// Queued counts an acknowledged insert, or a stream that has ended well.
func (p *Protocol) Queued() { p.queued.Add(1) }

// Forwarded counts a query that the server answered.
func (p *Protocol) Forwarded() {
	p.forwarded.Add(1)
	p.metrics.forwarded.Inc()
}

// Replayed counts a query that was answered in the server's place.
func (p *Protocol) Replayed() {
	p.replayed.Add(1)
	p.metrics.replayed.Inc()
}

// Refused counts a refused request. A negative size stands for an unknown one.
func (p *Protocol) Refused(reason Reason, rows int, bytes int64) {
	p.refused.Add(1)
	p.metrics.refusedRequests.WithLabelValues(string(reason)).Inc()
	p.metrics.refusedRows.WithLabelValues(string(reason)).Add(float64(rows))
	p.metrics.refusedBytes.WithLabelValues(string(reason)).Add(float64(max(bytes, 0)))
}

// LackedRoom notes that a request was refused for one of the limits that all callers share. The text
// names the limit, and holds nothing of the request.
func (m *Metrics) LackedRoom(text string) { m.shortage.Store(&shortage{text, time.Now()}) }

type shortage struct {
	text string
	time time.Time
}

// Shortage returns the text of the latest LackedRoom if that came within the period, or else "".
func (m *Metrics) Shortage(period time.Duration) string {
	if s := m.shortage.Load(); s != nil && time.Since(s.time) < period {
		return s.text
	}
	return ""
}

// WatchEndpoints says that the protocol is served, and where its queries go.
func (p *Protocol) WatchEndpoints(endpoints func() []report.Endpoint) { p.endpoints.Store(&endpoints) }

func (p *Protocol) report() report.Protocol {
	return report.Protocol{
		Protocol: p.name, Queued: p.queued.Load(), Forwarded: p.forwarded.Load(), Replayed: p.replayed.Load(), Refused: p.refused.Load(),
		Endpoints: []report.Endpoint{},
	}
}

// Protocols reports on HTTP, and on the native protocol if that is served.
func (m *Metrics) Protocols() []report.Protocol {
	all := []report.Protocol{m.HTTP.report()}
	if endpoints := m.Native.endpoints.Load(); endpoints != nil {
		native := m.Native.report()
		native.Endpoints = append(native.Endpoints, (*endpoints)()...)
		all = append(all, native)
	}
	return all
}
