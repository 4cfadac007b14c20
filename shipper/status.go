package shipper

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/dustin/go-humanize"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// Status reports on every table, the disk and the endpoints, without asking a server.
func (s *Shipper) Status() report.Status {
	status := report.Status{Version: s.version, Time: time.Now(), Started: s.started, Disk: s.store.Disk(), Tables: []report.Table{}}
	for _, endpoint := range s.cluster.Endpoints() {
		status.Endpoints = append(status.Endpoints, endpoint.Report())
	}
	reachable := s.cluster.Reachable()
	for _, q := range s.store.Queues() {
		table, known := q.Report(), s.catalog.Known(q.Table())
		s.worker(q).trouble.fill(&table)
		if table.PendingSegments == 0 {
			table.LastError = ""
		}
		table.Guarantee, table.Risks = known.Guarantee(), known.Risks()
		table.Verdict, table.Advice = tableHealth(table, reachable)
		status.Tables = append(status.Tables, table)
	}
	badness := []string{report.Healthy, report.Waiting, report.Attention}
	slices.SortFunc(status.Tables, func(a, b report.Table) int {
		return cmp.Or(slices.Index(badness, b.Verdict)-slices.Index(badness, a.Verdict), cmp.Compare(a.Table, b.Table))
	})
	status.Verdict, status.Summary = sumUp(status, reachable)
	return status
}

// remedies are for the errors that do not pass by themselves.
var remedies = map[proto.Error]string{
	proto.ErrUnknownTable:         "The table does not exist. Create it, or move its rows to quarantine with `set-aside`.",
	proto.ErrUnknownDatabase:      "The database does not exist. Create it and the table, or move the rows to quarantine with `set-aside`.",
	proto.ErrAccessDenied:         "The proxy's account lacks a grant. Give it the one that the error names.",
	proto.ErrRequiredPassword:     wrongCredentials,
	proto.ErrAuthenticationFailed: wrongCredentials,
	proto.ErrUnknownSetting:       "ClickHouse does not know a setting. Correct it under [[tables]] and restart.",
}

const wrongCredentials = "ClickHouse refuses the proxy's account. Correct clickhouse.user or its password, and send SIGHUP."

func tableHealth(t report.Table, reachable bool) (health, advice string) {
	remedy := ""
	if len(t.Errors) > 0 && t.Errors[0].LastMessage == t.LastError {
		remedy = remedies[proto.Error(t.Errors[0].Code)]
	}
	switch {
	case remedy != "":
		return report.Attention, remedy
	case t.DamagedBytes > 0:
		return report.Attention, "Bytes were damaged on disk. See `quarantine list`, and check the disk."
	case t.QuarantinedRows > 0:
		return report.Attention, "Rows are in quarantine. Read why with `quarantine list`, mend the cause, then `quarantine replay` or `drop`."
	case t.Paused:
		return report.Waiting, "Shipping is paused. Run `resume` when the table is ready."
	case !reachable && t.PendingSegments > 0:
		return report.Waiting, "ClickHouse is unreachable. The rows are safe on disk and ship when it is back."
	case t.LastError != "":
		return report.Waiting, "Shipping is retried until it works, and the rows are safe on disk. The last error gives the cause."
	}
	return report.Healthy, ""
}

func sumUp(status report.Status, reachable bool) (health, summary string) {
	var pending int64
	troubled := 0
	for _, t := range status.Tables {
		pending += t.PendingRows
		if t.Verdict != report.Healthy {
			troubled++
		}
	}
	switch {
	case status.Disk.Error != "":
		return report.Attention, fmt.Sprintf("Inserts are refused: %s. Let the backlog drain, drop quarantine, or give the proxy more disk.", status.Disk.Error)
	case !reachable && (troubled == 0 || status.Tables[0].Verdict != report.Attention):
		return report.Waiting, fmt.Sprintf("ClickHouse is unreachable. Inserts are accepted, and %s rows wait safely on disk until it is back.", humanize.Comma(pending))
	case troubled == 0:
		return report.Healthy, "Rows are flowing."
	}
	worst := status.Tables[0]
	summary = worst.Table + ": " + worst.Advice
	if troubled > 1 {
		summary += fmt.Sprintf(" (%d tables are affected.)", troubled)
	}
	return worst.Verdict, summary
}
