package shipper

import (
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

// rule is one line of the specification. Unless it says otherwise, the piece is ten batches of ten
// rows, and the table is a plain MergeTree without a window, partitions or views.
type rule struct {
	name  string
	stage stage
	given func(*state)
	seen  evidence
	want  action
}

const counted = "counted"

func failed(c cause, storedNothing bool) reply {
	return reply{failure: &failure{cause: c, storedNothing: storedNothing}}
}

// logs are records that were flushed and read, some time ago.
func logs(r clickhouse.Records) evidence {
	r.Flushed, r.Readable, r.PartsKnown = true, true, true
	return evidence{records: &r, quiet: time.Minute}
}

func (e evidence) with(change func(*evidence)) evidence {
	change(&e)
	return e
}

var (
	noLogs = evidence{records: &clickhouse.Records{}, quiet: time.Minute}
	lone   = func(s *state) { s.piece.batches = 1 }
	views  = func(s *state) { s.table.hasViews = true }
)

var specification = []rule{
	{"an unsent piece is sent", unsent, nil, evidence{}, action{verb: send}},
	{"one with no intact batch just leaves", unsent, func(s *state) { s.piece.batches = 0 }, evidence{}, action{verb: confirm}},
	{"one that no longer fits its table is rejected", unsent, func(s *state) { s.piece.unsendable = true }, evidence{}, action{verb: reject}},
	{"a retained piece is counted where no token protects it", unsent, func(s *state) { s.piece.retained = true }, evidence{}, action{verb: send, duplicate: counted}},

	{"a confirmation of all rows removes the piece", sent, nil, evidence{reply: reply{written: 100}}, action{verb: confirm}},
	{"a confirmation of fewer does not", sent, nil, evidence{reply: reply{written: 99}}, action{verb: retryLater, next: cutShort}},
	{"a lost reply leaves it in doubt", sent, nil, evidence{reply: failed(serverTrouble, false)}, action{verb: retryLater, next: inDoubt}},
	{"an error that proves that nothing landed does not", sent, nil, evidence{reply: failed(serverTrouble, true)}, action{verb: moveOn, next: refused}},
	{"but after a repeat the first may still have landed", repeated, nil, evidence{reply: failed(serverTrouble, true)}, action{verb: retryLater, next: inDoubt}},
	{"after a view's refusal the records are asked", sent, views, evidence{reply: failed(badData, false)}, action{verb: askRecords}},
	{"and the piece may be split if they show no part", sent, views,
		logs(clickhouse.Records{Failed: true}).with(func(e *evidence) { e.reply = failed(badData, false) }), action{verb: moveOn, next: refused}},
	{"and else is rejected whole", sent, views,
		logs(clickhouse.Records{Failed: true, Parts: 1}).with(func(e *evidence) { e.reply = failed(badData, false) }), action{verb: reject}},

	{"the server's trouble is waited out", refused, nil, evidence{reply: failed(serverTrouble, true)}, action{verb: retryLater, next: unsent}},
	{"a missing feature is done without", refused, nil, evidence{reply: failed(missingFeature, true)}, action{verb: avoidFeature, next: unsent}},
	{"bad data is split", refused, nil, evidence{reply: failed(badData, true)}, action{verb: split}},
	{"down to one batch", refused, lone, evidence{reply: failed(badData, true)}, action{verb: reject}},
	{"unless settings could be to blame", refused, func(s *state) { s.piece.hasSettings = true }, evidence{reply: failed(badData, true)}, action{verb: sendProbe}},
	{"what fails without rows too is waited out", refused, nil,
		evidence{reply: failed(badData, true), probe: new(failed(badData, true))}, action{verb: retryLater, next: unsent}},
	{"an error about columns has the table described", refused, nil, evidence{reply: failed(changedColumns, true)}, action{verb: askTable}},
	{"and the piece made anew if it has changed", refused, nil, evidence{reply: failed(changedColumns, true), tableChanged: yes}, action{verb: startOver, next: unsent}},
	{"a piece in doubt is never split", repeated, nil, evidence{reply: failed(badData, true)}, action{verb: startOver, next: repeatRefused}},

	{"a doubt is put to the token first", inDoubt, nil, evidence{sameBytes: true}, action{verb: askToken}},
	{"a token that is remembered makes a repeat harmless", inDoubt, nil, evidence{sameBytes: true, token: yes}, action{verb: repeat}},
	{"otherwise the records are asked", inDoubt, nil, evidence{sameBytes: true, token: no}, action{verb: askRecords}},
	{"an INSERT that still runs is waited for", inDoubt, nil, logs(clickhouse.Records{Running: true}), action{verb: awaitRecords, next: inDoubt}},
	{"one that finished is confirmed", inDoubt, nil, logs(clickhouse.Records{Finished: true, Written: 100}), action{verb: confirm}},
	{"so is one whose part is there", inDoubt, nil, logs(clickhouse.Records{Parts: 1, PartRows: 100}), action{verb: confirm}},
	{"one that finished short is confirmed as far as it got", cutShort, nil, logs(clickhouse.Records{Finished: true, Written: 50}), action{verb: confirmPart}},
	{"one that failed without a part is unsent", inDoubt, nil, logs(clickhouse.Records{Failed: true}), action{verb: moveOn, next: unsent}},
	{"logs that we cannot flush get their time", inDoubt, nil, evidence{records: &clickhouse.Records{Readable: true}, quiet: time.Second}, action{verb: awaitRecords, next: inDoubt}},
	{"rows that only the views may lack are kept", inDoubt, views, logs(clickhouse.Records{Parts: 1, PartRows: 100}), action{verb: reject, reason: errViewsMayLack}},
	{"with no evidence a duplicate is preferred to a loss", inDoubt, nil, noLogs.with(func(e *evidence) { e.token = no }), action{verb: moveOn, next: unsent, duplicate: counted}},
}

func TestTheSpecificationOfExactlyOnce(t *testing.T) {
	for _, r := range specification {
		s := state{stage: r.stage, piece: piece{batches: 10, rows: 100}, table: table{logsAllParts: true}, logDelay: 8 * time.Second}
		if r.given != nil {
			r.given(&s)
		}
		got := decide(s, r.seen)
		if got.wait, got.warning = 0, ""; got.duplicate != "" {
			got.duplicate = counted
		}
		if got != r.want {
			t.Errorf("%s:\n got %+v\nwant %+v", r.name, got, r.want)
		}
	}
}
