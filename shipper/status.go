package shipper

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/dustin/go-humanize"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// Status reports on every table, the disk and the endpoints, without asking a server.
func (s *Shipper) Status() report.Status {
	status := report.Status{Version: s.version, Time: time.Now(), Started: s.started, Disk: s.store.Disk(), Tables: []report.Table{}}
	for _, endpoint := range s.cluster.Endpoints() {
		status.Endpoints = append(status.Endpoints, endpoint.Report())
	}
	status.Protocols = s.metrics.Protocols()
	reachable := s.cluster.Reachable()
	for _, q := range s.store.Queues() {
		table, known := q.Report(), s.catalog.Known(q.Table())
		table.Guarantee, table.Risks = known.Guarantee(), known.Risks()
		if len(table.Verbatim) > 0 && known != nil && !known.Server.ParsesBodies {
			table.Unmerged = "Each of them is an INSERT of its own, since the account may not use format(): GRANT CREATE TEMPORARY TABLE ON *.*"
		}
		s.worker(q).trouble.fill(&table)
		if table.PendingSegments == 0 {
			table.LastError, table.Advice = "", ""
		}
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

// remedy returns what an operator can do about an error that does not pass by itself, or "".
func remedy(err error) string {
	gateway, _ := errors.AsType[*clickhouse.GatewayError](err)
	switch code := clickhouse.Code(err); {
	case code == proto.ErrUnknownTable:
		return "The table does not exist. Create it, or move its rows to quarantine with `set-aside`."
	case code == proto.ErrUnknownDatabase:
		return "The database does not exist. Create it and the table, or move the rows to quarantine with `set-aside`."
	case code == proto.ErrAccessDenied:
		return "The proxy's account lacks a grant. Give it the one that the error names."
	case clickhouse.Has(code, clickhouse.WrongCredentials):
		return "ClickHouse refuses the proxy's account. Correct clickhouse.user or its password, and send SIGHUP."
	case code == proto.ErrUnknownSetting:
		return "ClickHouse does not know a setting. Correct it under [[tables]] and restart."
	case code == proto.ErrSettingConstraintViolation || code == proto.ErrReadonly:
		return "The profile of the proxy's account forbids what shipping needs. Allow the setting that the error names."
	case code == proto.ErrSyntaxError || errors.Is(err, clickhouse.ErrNoSummary),
		gateway != nil && gateway.Status < http.StatusInternalServerError && gateway.Status != http.StatusTooManyRequests:
		return "Something between the proxy and ClickHouse refuses or changes its inserts. " +
			"It must pass a chunked POST with Content-Encoding: zstd, and the reply's X-ClickHouse headers. Try it with `check --prove`."
	}
	return ""
}

func tableHealth(t report.Table, reachable bool) (health, advice string) {
	switch {
	case t.Advice != "":
		return report.Attention, t.Advice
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
