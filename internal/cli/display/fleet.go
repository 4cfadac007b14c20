package display

import (
	"io"
	"strconv"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/client"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// Fleet prints a line for each proxy and their sum, and then what those that are not healthy say.
// With verbose, it adds each one's whole status.
func Fleet(w io.Writer, fleet client.Fleet, verbose bool) {
	rows := [][]string{{"PROXY", "STATE", "PENDING", "ON DISK", "OLDEST", "DELIVERED", "QUARANTINED", "VERSION"}}
	var all report.Table
	var notes [][]string
	var verdicts []string
	counts := map[string]int{}
	for _, proxy := range fleet.Proxies {
		if counts[proxy.Verdict]++; counts[proxy.Verdict] == 1 {
			verdicts = append(verdicts, proxy.Verdict)
		}
		if proxy.Status == nil {
			rows = append(rows, []string{proxy.URL, proxy.Verdict, "-", "-", "-", "-", "-", "-"})
			notes = append(notes, []string{proxy.URL, proxy.Error})
			continue
		}
		var sum report.Table
		for _, t := range proxy.Status.Tables {
			addTable(&sum, t)
		}
		addTable(&all, sum)
		rows = append(rows, sumCells(proxy.URL, proxy.Verdict, sum, proxy.Status.Version))
		if proxy.Verdict != report.Healthy {
			notes = append(notes, []string{proxy.URL, proxy.Status.Summary})
		}
	}
	for i, verdict := range verdicts {
		verdicts[i] = strconv.Itoa(counts[verdict]) + " " + verdict
	}
	Line(w, "%s: %s", Count(len(fleet.Proxies), "proxy", "proxies"), strings.Join(verdicts, ", "))
	Line(w, "")
	Grid(w, append(rows, sumCells("total", "", all, "")))
	if len(notes) > 0 {
		Line(w, "")
		Grid(w, notes)
	}
	for _, proxy := range fleet.Proxies {
		if verbose && proxy.Status != nil {
			Line(w, "")
			Line(w, "== %s", proxy.URL)
			Status(w, *proxy.Status, len(proxy.Status.Tables), true)
		}
	}
}

func addTable(sum *report.Table, t report.Table) {
	sum.PendingRows += t.PendingRows
	sum.PendingUncounted += t.PendingUncounted
	sum.PendingBytes += t.PendingBytes
	sum.OldestSeconds = max(sum.OldestSeconds, t.OldestSeconds)
	sum.DeliveredRows += t.DeliveredRows
	sum.DeliveredUncounted += t.DeliveredUncounted
	sum.QuarantinedRows += t.QuarantinedRows
	sum.QuarantinedUncounted += t.QuarantinedUncounted
}

func sumCells(name, verdict string, t report.Table, version string) []string {
	return []string{name, verdict, rowsCell(t.PendingRows, t.PendingUncounted), Bytes(t.PendingBytes), seconds(t.OldestSeconds),
		rowsCell(t.DeliveredRows, t.DeliveredUncounted), rowsCell(t.QuarantinedRows, t.QuarantinedUncounted), version}
}
