package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// Watch adds the metrics that are read from the status at each scrape, so that the two cannot disagree.
func (m *Metrics) Watch(status func() report.Status) {
	m.registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		collect(out, status())
	}))
}

type series struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func newSeries(name, help string, labels ...string) series {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	return series{prometheus.NewDesc(namespace+"_"+name, help, labels, nil), kind}
}

var (
	buildInfo     = newSeries("build_info", "Always 1.", "version")
	diskUsed      = newSeries("disk_used_bytes", "Bytes counted against storage.max_disk.")
	diskMax       = newSeries("disk_max_bytes", "storage.max_disk.")
	diskRetained  = newSeries("disk_retained_bytes", "The part of the used bytes that is confirmed and gives way first.")
	diskFree      = newSeries("disk_free_bytes", "Bytes that the filesystem has left.")
	ready         = newSeries("ready", "1 while batches can be stored.")
	endpointUp    = newSeries("endpoint_up", "1 while the ClickHouse endpoint answers.", "endpoint")
	byProtocol    = newSeries("protocol_requests_total", "Requests, by protocol and by what became of them.", "protocol", "outcome")
	guarantee     = newSeries("guarantee", "1 for the table's current guarantee.", "table", "guarantee")
	acceptedRows  = newSeries("accepted_rows_total", "Rows acknowledged.", "table")
	acceptedBytes = newSeries("accepted_bytes_total", "Uncompressed bytes acknowledged.", "table")
	requests      = newSeries("accepted_requests_total", "Requests stored.", "table")
	verbatim      = newSeries("verbatim_requests_total", "Requests stored for ClickHouse to parse.", "table", "reason")
	uncounted     = newSeries("pending_uncounted_requests", "Pending requests that stand for one row each, since nobody has counted their rows.", "table")
	deliveredRows = newSeries("delivered_rows_total", "Rows that ClickHouse confirmed.", "table")
	deliveredSize = newSeries("delivered_bytes_total", "Uncompressed bytes that ClickHouse confirmed.", "table")
	setAsideRows  = newSeries("set_aside_rows_total", "Rows moved to quarantine.", "table")
	setAsideBytes = newSeries("set_aside_bytes_total", "Stored bytes moved to quarantine.", "table")
	duplicates    = newSeries("possible_duplicates_total", "Pieces sent again although they may have landed.", "table")
	pendingRows   = newSeries("pending_rows", "Rows that wait for ClickHouse.", "table")
	pendingBytes  = newSeries("pending_bytes", "Stored bytes that wait for ClickHouse.", "table")
	oldest        = newSeries("oldest_pending_seconds", "Age of the oldest pending segment.", "table")
	heldRows      = newSeries("quarantined_rows", "Rows in quarantine now.", "table")
	heldBytes     = newSeries("quarantined_bytes", "Stored bytes in quarantine now.", "table")
	damagedBytes  = newSeries("damaged_bytes", "Bytes in quarantine that failed their checksum.", "table")
	paused        = newSeries("paused", "1 while an operator has paused the table's shipping.", "table")
	stalled       = newSeries("stalled", "1 while the table's shipping waits out an error.", "table")
)

func collect(out chan<- prometheus.Metric, status report.Status) {
	put := func(s series, value float64, labels ...string) {
		for i, label := range labels {
			labels[i] = strings.ToValidUTF8(label, "?")
		}
		out <- prometheus.MustNewConstMetric(s.desc, s.kind, value, labels...)
	}
	put(buildInfo, 1, status.Version)
	put(diskUsed, float64(status.Disk.UsedBytes))
	put(diskMax, float64(status.Disk.MaxBytes))
	put(diskRetained, float64(status.Disk.RetainedBytes))
	put(diskFree, float64(status.Disk.FreeBytes))
	put(ready, oneIf(status.Disk.Error == ""))
	for _, e := range status.Endpoints {
		put(endpointUp, oneIf(e.Up), e.URL)
	}
	for _, p := range status.Protocols {
		put(byProtocol, float64(p.Queued), p.Protocol, "queued")
		put(byProtocol, float64(p.Forwarded), p.Protocol, "forwarded")
		put(byProtocol, float64(p.Replayed), p.Protocol, "replayed")
		put(byProtocol, float64(p.Refused), p.Protocol, "refused")
	}
	for _, t := range status.Tables {
		put(guarantee, 1, t.Table, t.Guarantee)
		put(acceptedRows, float64(t.AcceptedRows), t.Table)
		put(acceptedBytes, float64(t.AcceptedBytes), t.Table)
		put(requests, float64(t.AcceptedRequests), t.Table)
		for _, v := range t.Verbatim {
			put(verbatim, float64(v.Requests), t.Table, v.Reason)
		}
		put(uncounted, float64(t.PendingUncounted), t.Table)
		put(deliveredRows, float64(t.DeliveredRows), t.Table)
		put(deliveredSize, float64(t.DeliveredBytes), t.Table)
		put(setAsideRows, float64(t.SetAsideRows), t.Table)
		put(setAsideBytes, float64(t.SetAsideBytes), t.Table)
		put(duplicates, float64(t.PossibleDuplicates), t.Table)
		put(pendingRows, float64(t.PendingRows), t.Table)
		put(pendingBytes, float64(t.PendingBytes), t.Table)
		put(oldest, t.OldestSeconds, t.Table)
		put(heldRows, float64(t.QuarantinedRows), t.Table)
		put(heldBytes, float64(t.QuarantinedBytes), t.Table)
		put(damagedBytes, float64(t.DamagedBytes), t.Table)
		put(paused, oneIf(t.Paused), t.Table)
		put(stalled, oneIf(t.LastError != ""), t.Table)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
