package display

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// Status prints the verdict, the first `most` tables, and what to do about those that need it.
// With errors, it adds each table's errors by code and its risks.
func Status(w io.Writer, s report.Status, most int, errors bool) {
	Line(w, "%s: %s", strings.ToUpper(s.Verdict), s.Summary)
	for _, trouble := range s.Troubles {
		if len(trouble.Tables) == 0 {
			Grid(w, stepNotes(trouble))
		}
	}
	Line(w, "")
	var facts [][]string
	for _, e := range s.Endpoints {
		switch {
		case !e.Up:
			facts = append(facts, []string{"ClickHouse", e.URL + " has been down for " + seconds(s.Time.Sub(e.Since).Seconds())}, []string{"", e.Error})
		case e.AccountError != "":
			facts = append(facts, []string{"ClickHouse", e.URL + " refuses the proxy's account"}, []string{"", e.AccountError})
		default:
			facts = append(facts, []string{"ClickHouse", e.URL + " is up"})
		}
	}
	facts = append(facts, protocolFacts(s.Protocols)...)
	disk := Bytes(s.Disk.UsedBytes) + " of " + Bytes(s.Disk.MaxBytes) + " used, " + Bytes(s.Disk.FreeBytes) + " free on the filesystem"
	if s.Disk.Error != "" {
		disk += ": " + s.Disk.Error
	}
	Grid(w, append(facts, []string{"Disk", disk}, []string{"Proxy", s.Version + ", started " + clock(s.Started)}))
	if len(s.Tables) == 0 {
		return
	}

	tables := s.Tables[:min(most, len(s.Tables))]
	rows := [][]string{{"TABLE", "STATE", "PENDING", "ON DISK", "OLDEST", "DELIVERED", "QUARANTINED", "GUARANTEE"}}
	for _, t := range tables {
		state := t.Verdict
		if t.Paused {
			state += ", paused"
		} else if t.Activity == report.CatchingUp {
			state += ", catching up"
		}
		rows = append(rows, []string{t.Table, state, rowsCell(t.PendingRows, t.PendingUncounted), Bytes(t.PendingBytes), seconds(t.OldestSeconds),
			rowsCell(t.DeliveredRows, t.DeliveredUncounted), rowsCell(t.QuarantinedRows, t.QuarantinedUncounted), t.Guarantee})
	}
	Line(w, "")
	Grid(w, rows)
	if rest := len(s.Tables) - len(tables); rest > 0 {
		Line(w, "and %d more, none worse; --verbose shows them", rest)
	}
	// In an outage every table has the same story, which is told once.
	for len(tables) > 0 {
		notes, names := tableNotes(tables[0], errors), []string(nil)
		for ; len(tables) > 0 && slices.EqualFunc(tableNotes(tables[0], errors), notes, slices.Equal); tables = tables[1:] {
			names = append(names, tables[0].Table)
		}
		if len(notes) > 0 {
			Line(w, "")
			Line(w, "%s", strings.Join(names, ", "))
			Grid(w, notes)
		}
	}
}

// protocolFacts is empty while there is only one protocol.
func protocolFacts(protocols []report.Protocol) (facts [][]string) {
	if len(protocols) < 2 {
		return nil
	}
	for _, p := range protocols {
		facts = append(facts, []string{"By " + p.Protocol, fmt.Sprintf("%s queued, %s, %s refused",
			Count(p.Queued, "insert", "inserts"), Count(p.Forwarded+p.Replayed, "other query", "other queries"), humanize.Comma(p.Refused))})
		for _, e := range p.Endpoints {
			if !e.Up {
				facts = append(facts, []string{"", e.URL + " was down when last tried: " + e.Error})
			}
		}
	}
	return facts
}

// RowsAnd words a count of rows in which some stand for a request whose rows nobody has counted.
func RowsAnd(rows, uncounted int64) string {
	requests := Count(uncounted, "uncounted request", "uncounted requests")
	switch uncounted {
	case 0:
		return Rows(rows)
	case rows:
		return requests
	}
	return Rows(rows-uncounted) + " and " + requests
}

func rowsCell(rows, uncounted int64) string {
	if uncounted == 0 {
		return humanize.Comma(rows)
	}
	return RowsAnd(rows, uncounted)
}

// stepNotes gives each command a line of its own, so that it can be copied whole.
func stepNotes(trouble report.Trouble) (notes [][]string) {
	for _, step := range trouble.Steps {
		notes = append(notes, []string{"  do", step.Text + ":"}, []string{"", "  " + step.Command})
	}
	return notes
}

func tableNotes(t report.Table, errors bool) (notes [][]string) {
	note := func(label, text string) {
		if text != "" {
			notes = append(notes, []string{"  " + label, text})
		}
	}
	note("why", t.LastError)
	for _, trouble := range t.Troubles {
		note("what", trouble.Problem)
		notes = append(notes, stepNotes(trouble)...)
	}
	if t.Troubles == nil { // from an older proxy
		note("do", t.Advice)
	}
	if t.PossibleDuplicates > 0 {
		note("note", Count(t.PossibleDuplicates, "shipment", "shipments")+" may have been stored twice")
	}
	for _, v := range t.Verbatim {
		note("slow", fmt.Sprintf("%s of %s left for ClickHouse to parse (%s): %s", humanize.Comma(v.Requests), Count(t.AcceptedRequests, "request", "requests"), v.Reason, v.Last))
	}
	note("slow", t.Unmerged)
	if !errors {
		return notes
	}
	for _, e := range t.Errors {
		note("error "+strconv.Itoa(e.Code), Count(e.Count, "time", "times")+", last at "+clock(e.LastTime)+": "+e.LastMessage)
	}
	for _, risk := range t.Risks {
		note("risk", risk.Problem)
		note("fix", risk.Fix)
	}
	return notes
}

// Shipments prints one line per INSERT and, with parts, what each created.
func Shipments(w io.Writer, history report.Shipments, parts bool) {
	shipments := history.Shipments
	if history.QueuedFor != "" {
		Line(w, "Still queued for %s.", history.QueuedFor)
	} else if len(shipments) == 0 {
		Line(w, "No shipment matches. The history begins at %s.", clock(history.Since))
	}
	if len(shipments) == 0 {
		return
	}
	rows := [][]string{{"TIME", "TABLE", "OUTCOME", "ROWS", "SIZE", "BATCHES", "GAP", "TOOK", "ATTEMPTS", "SEALED BY", "QUERY_ID"}}
	created := [][]string{{"QUERY_ID", "TABLE", "PARTITION", "ROWS", "SIZE", "PARTS"}}
	for _, s := range shipments {
		rows = append(rows, []string{clock(s.Time), s.Table, s.Outcome, rowsCell(s.Rows, s.Uncounted), Bytes(s.Bytes), strconv.Itoa(s.Batches),
			seconds(s.GapSeconds), seconds(s.Seconds), strconv.Itoa(s.Attempts), s.SealedBy, s.QueryID})
		for _, p := range s.Parts {
			created = append(created, []string{s.QueryID, p.Table, p.Partition, humanize.Comma(p.Rows), Bytes(p.Bytes), strings.Join(p.Parts, " ")})
		}
		if len(s.Parts) == 0 {
			created = append(created, []string{s.QueryID, s.Table, "-", "-", "-", cmp.Or(s.PartsError, "none in system.part_log yet")})
		}
	}
	Grid(w, rows)
	if parts {
		Line(w, "")
		Grid(w, created)
	}
}

// Quarantine prints one line per entry.
func Quarantine(w io.Writer, entries []report.Entry) {
	if len(entries) == 0 {
		Line(w, "Nothing is in quarantine.")
		return
	}
	rows := [][]string{{"ID", "TABLE", "SINCE", "KIND", "ROWS", "REASON"}}
	for _, e := range entries {
		kind := e.Kind
		if e.MayHaveLanded {
			kind += ", may have landed"
		}
		rows = append(rows, []string{e.ID, e.Table, clock(e.Time), kind, rowsCell(e.Rows, e.Uncounted), shorten(e.Reason, 100)})
	}
	Grid(w, rows)
}

// Entry prints an entry's whole reason and its first rows.
func Entry(w io.Writer, e report.EntryDetail) {
	facts := [][]string{
		{"Entry", e.ID}, {"Table", e.Table}, {"Since", clock(e.Time)}, {"Kind", e.Kind},
		{"Holds", RowsAnd(e.Rows, e.Uncounted) + " in " + Bytes(e.Bytes)}, {"Reason", e.Reason},
	}
	if e.MayHaveLanded {
		facts = append(facts, []string{"Warning", "The table may hold these rows already. Look before you replay them."})
	}
	Grid(w, facts)
	if len(e.Sample) > 0 {
		Line(w, "")
	}
	for _, row := range e.Sample {
		Line(w, "%s", row)
	}
}
