package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/sim/model"
)

// rule names an invariant by its breach.
type rule string

const (
	lost           rule = "a row is lost"
	wrongValue     rule = "a value is wrong or left out"
	uncounted      rule = "a row is doubled, and no possible duplicate was counted"
	notExactlyOnce rule = "a row is doubled in an exactly-once table whose tokens were intact"
	falseStatus    rule = "the status claims too much"
	outOfOrder     rule = "batches are out of order"
	wronglyAside   rule = "good rows went to quarantine"
	notDrained     rule = "the proxy does not recover once the faults stop"
)

type violation struct {
	rule   rule
	detail string
}

func (h *history) violate(r rule, format string, args ...any) {
	h.record(func() { h.addViolation(r, format, args...) })
}

// addViolation needs the lock held.
func (h *history) addViolation(r rule, format string, args ...any) {
	h.violations = append(h.violations, violation{r, fmt.Sprintf(format, args...)})
}

// judge holds the history against the invariants. No producer may be running.
func (h *history) judge(o outcome) {
	aside := map[uint64]bool{}
	for _, e := range o.quarantine {
		h.sawQuarantined(e)
		for _, id := range e.rows {
			aside[id] = true
		}
	}
	// The idle proxy's status is still being recorded.
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, table := range h.deployment.tables {
		own := h.judgeStored(table, table.Local(), o.stored[table.Local()])
		h.judgeLosses(table, table.Local(), func(id uint64) bool { return len(own[id]) > 0 || aside[id] })
		if table.HasView {
			target := h.judgeStored(table, table.Target(), o.stored[table.Target()])
			h.judgeLosses(table, table.Target(), func(id uint64) bool {
				return len(target[id]) > 0 || aside[id] || covers(h.viewsWarned, own[id])
			})
		}
		for _, e := range h.entries {
			if e.Table == database+"."+table.Name && e.Kind == report.Rejected && !h.justifies(table, e, own) {
				h.addViolation(wronglyAside, "%+v", e)
			}
		}
	}
}

// judgeStored checks values, doubles and order, and returns the inserts that stored each row.
func (h *history) judgeStored(table model.Table, name string, copies []model.Copy) map[uint64][]piece {
	storedBy := map[uint64][]piece{}
	// latest has, for each place, the batch that was sent last of those that it has so far.
	latest := map[string]*batch{}
	firstPlace, undetectable := map[uint64]string{}, map[uint64]int{}
	for _, c := range copies {
		id := c.Row["id"]
		b := h.batchOf(id)
		for column, want := range b.row(int(id % idsPerBatch)) {
			if got, has := c.Row[column]; has && got != want || !has && !h.dropped[column] {
				h.addViolation(wrongValue, "%s has %v, where %s should be %d", name, c.Row, column, want)
			}
		}
		if firstPlace[id] = cmp.Or(firstPlace[id], c.Place); firstPlace[id] != c.Place && h.isUndetectable(c) {
			undetectable[id]++
		}
		// A later copy and a replay have no place in the order. Nor has a batch that was given up as
		// damaged: it comes by a resend, or by an INSERT that was still running then.
		if storedBy[id] = append(storedBy[id], parsePiece(c.QueryID)); len(storedBy[id]) > 1 || b.quarantined || h.mayBeDamaged(b) {
			continue
		}
		if other := latest[c.Place]; other == nil || other.sent < b.sent {
			latest[c.Place] = b
		} else if b.acked != 0 && b.acked < other.sent {
			h.addViolation(outOfOrder, "%s was acknowledged before %s was sent, but follows it in %s", b, other, c.Place)
		}
	}
	for id, pieces := range storedBy {
		switch {
		case len(pieces) == 1+undetectable[id]:
		case !covers(h.counted, pieces):
			h.addViolation(uncounted, "%s has row %d from %v", name, id, pieces)
		case h.deployment.tokensIntact && h.promised[table.Name] && !h.lacksToken(id) && !h.mayChangeToken(pieces[0]):
			h.addViolation(notExactlyOnce, "%s has row %d from %v", name, id, pieces)
		}
	}
	return storedBy
}

// isUndetectable is for a second copy that is in another table than the first. It reports whether
// that is one of the two cases which docs/guarantees.md says no client can notice.
func (h *history) isUndetectable(c model.Copy) bool {
	return c.Blind && h.deployment.strangers || c.Abandoned && h.faults[exchangeFault] > 0
}

// lacksToken reports whether the account's inserts are all asynchronous, and a row cannot go through
// input(). Only the server's logs can then settle a doubt, which the status gives as a risk.
func (h *history) lacksToken(id uint64) bool {
	servers := h.deployment.servers
	return (h.batchOf(id).verbatim || servers.Denied&model.UseInput != 0) &&
		slices.ContainsFunc(servers.Profile, func(s clickhouse.ProfileSetting) bool { return s.Name == "async_insert" && s.Fixed })
}

// mayChangeToken reports whether a piece was stored unchecked, with no schema, and a column has changed.
// docs/guarantees.md says that its resend is then only counted.
func (h *history) mayChangeToken(p piece) bool {
	return h.faults[columnFault] > 0 && slices.ContainsFunc(h.batches, func(b *batch) bool { return b.unchecked && b.segment == p.segment })
}

// covers reports whether a piece in the log can be about a row that these inserts stored: it
// overlaps each of them that is from its segment.
func covers(logged, inserts []piece) bool {
	return slices.ContainsFunc(logged, func(l piece) bool {
		return slices.ContainsFunc(inserts, l.overlaps) &&
			!slices.ContainsFunc(inserts, func(p piece) bool { return p.segment == l.segment && !p.overlaps(l) })
	})
}

// judgeLosses wants all of a batch that was acknowledged, and all or nothing of any other.
func (h *history) judgeLosses(table model.Table, name string, isKept func(id uint64) bool) {
	for _, b := range h.batches {
		if b.table != table.Name || !b.resent && h.mayBeDamaged(b) {
			continue
		}
		var missing []uint64
		for i := range b.rows {
			if !isKept(b.id(i)) {
				missing = append(missing, b.id(i))
			}
		}
		if len(missing) > 0 && (b.acked != 0 || len(missing) < b.rows) {
			h.addViolation(lost, "%s lacks %v of %s", name, missing, b)
		}
	}
}

// mayBeDamaged reports whether a fault has damaged the batch's segment or the journal, and the proxy has said so.
func (h *history) mayBeDamaged(b *batch) bool {
	return slices.ContainsFunc(h.entries, func(e entry) bool {
		segment, _, _ := strings.Cut(e.ID, "-")
		return (e.Kind == report.Damaged || e.Kind == report.Torn) &&
			(h.damaged[segment] && (b.segment == segment || b.segment == "") || h.damagedJournal[segment])
	})
}

// justifies reports whether an entry's own rows are the reason for it. No outage or overload is one.
func (h *history) justifies(table model.Table, e entry, stored map[uint64][]piece) bool {
	has := func(is func(*batch) bool) bool {
		return slices.ContainsFunc(e.rows, func(id uint64) bool { return is(h.batchOf(id)) })
	}
	// Good batches may share the fate of a bad one only where halves could double what has landed.
	narrowed := e.MayHaveLanded || !has(func(b *batch) bool { return b != h.batchOf(e.rows[0]) })
	switch proto.Error(e.Code) {
	case proto.ErrViolatedConstraint, proto.ErrIllegalDivision, proto.ErrFunctionThrowIfValueIsNonZero:
		return narrowed && has(func(b *batch) bool { return b.poison >= 0 })
	case proto.ErrMemoryLimitExceeded, proto.ErrTooManyBytes:
		return narrowed && len(e.rows) > h.lowestLimit && !strings.Contains(e.Reason, "(total)")
	case proto.ErrNoSuchColumnInTable:
		// A column is waited for only as long as configured, and what may be a rename not at all.
		return h.faults[columnFault] > 0
	case proto.ErrUnknownStatusOfInsert:
		// The table has every row, and they are kept for its view.
		return table.HasView && (table.Window == 0 || slices.ContainsFunc(e.rows, h.lacksToken)) &&
			!slices.ContainsFunc(e.rows, func(id uint64) bool { return len(stored[id]) == 0 })
	}
	return false
}
