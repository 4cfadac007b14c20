package shipper

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// tablesNamed is how many of a trouble's tables the summary names.
const tablesNamed = 3

// Status reports on every table, the disk and the endpoints, without asking a server.
func (s *Shipper) Status() report.Status {
	status := report.Status{Version: s.version, Time: time.Now(), Started: s.started, Disk: s.store.Disk(), Tables: []report.Table{}}
	for _, endpoint := range s.cluster.Endpoints() {
		status.Endpoints = append(status.Endpoints, endpoint.Report())
	}
	status.Protocols = s.metrics.Protocols()
	advise := adviser{s.config.ClientFlags(), s.config.ServeFlags(), s.cluster.Reachable()}
	for _, q := range s.store.Queues() {
		w, table, known := s.worker(q), q.Report(), s.catalog.Known(q.Table())
		table.Guarantee, table.Risks = known.Guarantee(), known.Risks()
		if len(table.Verbatim) > 0 && known != nil && !known.Server.ParsesBodies {
			table.Unmerged = "Each of them is an INSERT of its own, since the account may not use format(): GRANT CREATE TEMPORARY TABLE ON *.*"
		}
		seen := w.progress.observe(w.trouble.fill(&table), table, w.longestWait())
		if table.PendingSegments == 0 {
			table.LastError, seen.err = "", nil
		}
		table.Delivery, table.Troubles = deliveryOf(table, seen, advise.reachable), advise.onTable(table, seen)
		table.Verdict = worst(table.Troubles)
		var texts []string
		for _, trouble := range table.Troubles {
			texts = append(texts, trouble.Text())
		}
		table.Advice = strings.Join(texts, " ")
		status.Tables = append(status.Tables, table)
	}
	slices.SortFunc(status.Tables, func(a, b report.Table) int {
		return cmp.Or(report.Severity(b.Verdict)-report.Severity(a.Verdict), cmp.Compare(a.Table, b.Table))
	})
	status.Troubles = gather(advise.onProxy(status, s.metrics.Shortage(refusalShownFor)), status.Tables)
	status.Verdict, status.Delivery = worst(status.Troubles), totalDelivery(status.Tables)
	status.Summary = summarise(status)
	return status
}

// worst sorts the troubles, and returns the first one's verdict.
func worst(troubles []report.Trouble) string {
	slices.SortStableFunc(troubles, func(a, b report.Trouble) int { return report.Severity(b.Verdict) - report.Severity(a.Verdict) })
	if len(troubles) == 0 {
		return report.Healthy
	}
	return troubles[0].Verdict
}

// gather adds the tables' troubles to the proxy's, each once. One that several tables share keeps
// no steps, which name a table.
func gather(troubles []report.Trouble, tables []report.Table) []report.Trouble {
	for _, table := range tables {
		for _, trouble := range table.Troubles {
			switch i := slices.IndexFunc(troubles, func(t report.Trouble) bool { return strings.HasPrefix(t.Problem, trouble.Problem) }); {
			case i < 0:
				troubles = append(troubles, trouble)
			case len(troubles[i].Tables) > 0:
				troubles[i].Tables, troubles[i].Steps = append(troubles[i].Tables, table.Table), []report.Step{}
			}
		}
	}
	return troubles
}

func totalDelivery(tables []report.Table) report.Delivery {
	order := []string{report.Idle, report.Held, report.Flowing, report.CatchingUp}
	total := report.Delivery{Activity: report.Idle}
	for _, t := range tables {
		if slices.Index(order, t.Activity) > slices.Index(order, total.Activity) {
			total.Activity = t.Activity
		}
		total.CatchUpSeconds = max(total.CatchUpSeconds, t.CatchUpSeconds)
	}
	return total
}

func pendingRows(tables []report.Table) (rows int64) {
	for _, t := range tables {
		rows += t.PendingRows
	}
	return rows
}

func rowsText(rows int64) string {
	return humanize.Comma(rows) + " " + english.PluralWord(int(min(rows, 2)), "row", "")
}

func summarise(status report.Status) string {
	var sentences []string
	for _, t := range status.Troubles {
		names := strings.Join(t.Tables[:min(len(t.Tables), tablesNamed)], ", ")
		if rest := len(t.Tables) - tablesNamed; rest > 0 {
			names += fmt.Sprintf(" and %d more", rest)
		}
		sentences = append(sentences, strings.TrimPrefix(names+": "+t.Problem, ": "))
	}
	switch left := time.Duration(status.CatchUpSeconds * float64(time.Second)); {
	case status.Activity == report.CatchingUp && left > 0:
		sentences = append(sentences, fmt.Sprintf("Catching up: %s pending, about %s to go.", rowsText(pendingRows(status.Tables)), left.Truncate(time.Second)+time.Second))
	case status.Activity == report.CatchingUp:
		sentences = append(sentences, fmt.Sprintf("Catching up: %s pending.", rowsText(pendingRows(status.Tables))))
	case status.Verdict != report.Healthy:
	case status.Activity == report.Idle:
		sentences = append(sentences, "Idle: nothing is pending, and no rows have come lately.")
	case slices.ContainsFunc(status.Tables, func(t report.Table) bool { return t.DeliveredRows > 0 }):
		sentences = append(sentences, "Rows are flowing.")
	default:
		sentences = append(sentences, "Rows are accepted, and the first INSERT is about to go.")
	}
	return strings.Join(sentences, " ")
}
