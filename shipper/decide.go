package shipper

import (
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

const (
	// transitGrace lets a request that was still on its way reach the server before we conclude
	// that it never did.
	transitGrace  = 500 * time.Millisecond
	askAgainAfter = 500 * time.Millisecond
	// maxRounds bounds how often a piece that the server keeps confirming in part gets a new token.
	maxRounds = 3
	// maxRejections bounds the splitting of one segment. Past it, what the server refuses goes to
	// quarantine unsplit, and a replay goes on from there.
	maxRejections = 1000
)

var (
	errViewsMayLack = clickhouse.NewException(proto.ErrUnknownStatusOfInsert, "the table has these rows, but their insert did not finish, so its views may lack them")
	errAlwaysShort  = clickhouse.NewException(proto.ErrIncorrectData, "the server keeps confirming fewer rows than it is sent")
)

// decide returns the next action for the piece at the front of a queue. It does no I/O and reads
// no clock. Its table test is the specification of exactly-once delivery.
func decide(s state, e evidence) action {
	switch s.stage {
	case unsent:
		return decideUnsent(s)
	case sent, repeated:
		return decideReply(s, e)
	case refused:
		return decideRefusal(s, e)
	default:
		return decideDoubt(s, e)
	}
}

func decideUnsent(s state) action {
	switch p := s.piece; {
	case p.batches == 0:
		return action{verb: confirm}
	case p.unsendable:
		return action{verb: reject}
	case p.retained && s.attempts == 0 && (p.altered || !s.table.exactlyOnce):
		return action{verb: send, duplicate: "the table may not know its token"}
	}
	return action{verb: send}
}

// decideReply works out from the end of an INSERT what may have landed.
func decideReply(s state, e evidence) action {
	f := e.reply.failure
	switch {
	case f == nil && e.reply.written < s.piece.rows:
		return action{verb: retryLater, next: cutShort}
	case f == nil:
		return action{verb: confirm}
	case f.storedNothing && s.stage == sent:
		return action{verb: moveOn, next: refused}
	case f.storedNothing:
		return decideRefusal(s, e)
	case f.cause == serverTrouble:
		return action{verb: retryLater, next: inDoubt}
	}
	// A view or a shard has refused the data, perhaps after others took it. Splitting would give
	// those rows new tokens, so it needs proof that nothing landed.
	switch {
	case s.stage == repeated || !s.table.logsAllParts:
		return action{verb: reject}
	case e.records == nil:
		return action{verb: askRecords}
	case failedWithoutParts(*e.records):
		return action{verb: moveOn, next: refused}
	}
	return action{verb: reject}
}

// decideRefusal follows an INSERT that stored nothing. After a repeat, the first may still have landed.
func decideRefusal(s state, e evidence) action {
	f, p, unchanged := e.reply.failure, s.piece, unsent
	if s.stage == repeated {
		unchanged = inDoubt
	}
	switch {
	case f.cause == missingFeature:
		return action{verb: avoidFeature, next: unchanged}
	case f.cause == serverTrouble:
		return action{verb: retryLater, next: unchanged}
	case f.cause == changedColumns && e.tableChanged == notAsked:
		return action{verb: askTable}
	case f.cause == changedColumns && e.tableChanged == yes:
		return action{verb: startOver, next: unchanged}
	case s.stage == repeated:
		return action{verb: startOver, next: repeatRefused}
	case e.probe == nil && s.rejections == 0 && !p.verbatim && (p.altered || p.hasSettings):
		// If the statement fails without rows too, no one batch is to blame.
		return action{verb: sendProbe}
	case e.probe != nil && e.probe.failure != nil:
		if f := e.probe.failure; p.altered && f.storedNothing && (f.cause == badData || f.cause == changedColumns) {
			return action{verb: reject}
		}
		return action{verb: retryLater, next: unsent}
	case p.batches == 1 || s.rejections >= maxRejections:
		return action{verb: reject}
	}
	return action{verb: split}
}

// decideDoubt settles an INSERT that may have landed: by its token if it can, else by the server's
// records, and failing both by a resend that is counted.
func decideDoubt(s state, e evidence) action {
	mayRepeat := s.stage == inDoubt && !s.piece.unsendable
	switch {
	case mayRepeat && e.sameBytes && e.token == notAsked:
		return action{verb: askToken}
	case mayRepeat && e.sameBytes && e.token == yes:
		return action{verb: repeat}
	case e.records == nil:
		return action{verb: askRecords}
	}

	r, t := *e.records, s.table
	// An insert is one block, so a table without partitions has all of it or nothing.
	tableHasAll := r.Parts > 0 && (s.piece.rows > 0 && r.PartRows >= s.piece.rows || !t.partitioned && s.stage != cutShort && !r.Finished)
	logDelay := transitGrace
	if r.Readable && !r.Flushed {
		logDelay = s.logDelay
	}
	switch {
	case r.Running:
		return action{verb: awaitRecords, next: s.stage, wait: askAgainAfter}
	case r.Finished && r.Written >= s.piece.rows, tableHasAll && !t.hasViews:
		return action{verb: confirm}
	case r.Finished:
		return confirmWritten(s)
	case r.Unstarted, failedWithoutParts(r) && t.logsAllParts:
		return action{verb: moveOn, next: unsent}
	case e.quiet < logDelay:
		return action{verb: awaitRecords, next: s.stage, wait: min(logDelay-e.quiet, 2*askAgainAfter)}
	case tableHasAll && !t.hasWindow && !s.piece.replayed:
		// Sending it again would feed the views, but double the table's own rows. They are kept
		// for an operator, who can export them for the views.
		return action{verb: reject, reason: errViewsMayLack}
	case tableHasAll && !t.hasWindow:
		return action{verb: confirm, warning: "an insert landed in the table but did not finish, so its views may lack the rows"}
	case s.stage == cutShort && !r.Readable:
		return confirmWritten(s)
	case s.piece.unsendable:
		// The doubt goes to quarantine with it, and a replay takes it up again.
		return action{verb: reject}
	case mayRepeat && e.token == notAsked:
		return action{verb: askToken}
	case mayRepeat && e.token == yes:
		// An ALTER has made us add flags to the rows. Other bytes would get another token, but
		// here that would double them, and the rows are the same.
		return action{verb: repeat}
	}
	return action{verb: moveOn, next: unsent, duplicate: "neither its token nor the server's records can tell whether it landed"}
}

// confirmWritten is for an INSERT that finished with only its first rows, as it does when something
// on the way cuts the body between two frames. Under the same token the rest would be dropped as a repeat.
func confirmWritten(s state) action {
	if s.round >= maxRounds {
		return action{verb: reject, reason: errAlwaysShort}
	}
	return action{verb: confirmPart}
}

func failedWithoutParts(r clickhouse.Records) bool {
	return r.Failed && r.PartsKnown && r.Parts == 0 && r.ViewParts == 0
}
