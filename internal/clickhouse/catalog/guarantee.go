package catalog

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

const (
	// advisedWindow is what replicated tables have by default.
	advisedWindow = 10000
	// smallWindow is the most partitions, and so blocks, that one insert has by default.
	smallWindow = 100
)

// Guarantee returns report.ExactlyOnce if every table that the rows reach drops a repeated
// insert. A nil table has report.Unknown.
func (t *Table) Guarantee() string {
	if t == nil {
		return report.Unknown
	}
	return t.guarantee
}

// Risks returns what weakens the guarantee, each with its fix.
func (t *Table) Risks() []report.Risk {
	if t == nil {
		return []report.Risk{}
	}
	return t.risks
}

func (t *Table) judge() {
	t.guarantee, t.risks = report.ExactlyOnce, []report.Risk{}
	for i, sink := range t.Sinks {
		subject := sink.Name.String()
		if i > 0 {
			subject += ", which a view writes to,"
		}
		switch {
		case sink.PassesOn():
		case sink.Engine == "":
			t.risk(report.Unknown, subject+" is not visible to the proxy's account", "GRANT SHOW TABLES on it and on its views")
		case sink.Engine == "Distributed":
			t.risk(report.Unknown, subject+" is a Distributed table, so its shards decide",
				"give each shard's table a deduplication window, and shard by a value of the row, not by rand()")
		case sink.Engine == "Buffer":
			t.risk(report.AtLeastOnce, subject+" is a Buffer table: it confirms rows that are only in the server's memory, and ignores tokens",
				"insert into its destination table instead")
		case !sink.MergeTree():
			t.risk(report.AtLeastOnce, fmt.Sprintf("%s has the engine %s, which does not deduplicate", subject, sink.Engine),
				"use a MergeTree engine with a deduplication window")
		case sink.Window == 0:
			t.risk(report.AtLeastOnce, subject+" has no deduplication window", sink.SetWindow(advisedWindow))
		case sink.Window < smallWindow && sink.PartitionKey != "":
			t.risk(report.AtLeastOnce, fmt.Sprintf("%s remembers %d blocks, fewer than one insert can have partitions", subject, sink.Window), sink.SetWindow(advisedWindow))
		case sink.Window < smallWindow:
			t.risk(report.ExactlyOnce, fmt.Sprintf("%s remembers only %d blocks, so a late retry rests on the server's logs", subject, sink.Window), sink.SetWindow(advisedWindow))
		}
	}
	if column := t.clockedPartition(); column != "" {
		t.risk(report.AtLeastOnce, fmt.Sprintf("%s is partitioned by %s, which the server computes anew for a retry, so that it can fall into another partition", t.Name, column),
			"send the value with each row, or make it a plain DEFAULT now(), now64() or today(), which the proxy fills in")
	}
}

// risk notes a problem that allows no better guarantee than the given one.
func (t *Table) risk(atBest, problem, fix string) {
	t.risks = append(t.risks, report.Risk{Problem: problem, Fix: fix})
	if atBest == report.AtLeastOnce || t.guarantee == report.ExactlyOnce {
		t.guarantee = atBest
	}
}

var (
	unrepeatable = regexp.MustCompile(`(?i)\b(now|now64|nowInBlock|today|yesterday|UTCTimestamp|rand\w*|generateUUID\w*)\(`)
	filledByUs   = regexp.MustCompile(`^(now|now64|today)\([^()]*\)$`)
	word         = regexp.MustCompile(identifier)
)

// clockedPartition returns a column that the partition key depends on and whose value the server
// may compute differently each time, or "".
func (t *Table) clockedPartition() string {
	if len(t.Sinks) == 0 {
		return ""
	}
	columns := map[string]chtype.Column{}
	for _, column := range t.Columns {
		columns[column.Name] = column
	}
	for names := word.FindAllString(t.Sinks[0].PartitionKey, -1); len(names) > 0; names = names[1:] {
		column := columns[strings.Trim(names[0], "`")]
		delete(columns, column.Name)
		if unrepeatable.MatchString(column.Expression) && (column.DefaultKind != chtype.Default || !filledByUs.MatchString(column.Expression)) {
			return column.Name
		}
		names = append(names, word.FindAllString(column.Expression, -1)...)
	}
	return ""
}
