package shipper

import (
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
)

const (
	// transitGrace lets a request that was still on its way reach the server before we settle its doubt.
	transitGrace  = 500 * time.Millisecond
	askAgainAfter = 500 * time.Millisecond
	// maxRounds bounds how often a piece that the server keeps confirming in part gets a new token.
	maxRounds = 3
	// maxRejections bounds the splitting of one segment. Past it, what the server refuses goes to
	// quarantine unsplit, and a replay goes on from there.
	maxRejections = 1000

	// An unexplained error is blamed on a piece once it has come so often and for so long, while
	// INSERTs of no rows passed in between.
	failuresToBlame = 4
	timeToBlame     = 10 * time.Second
	// blamedQuickly is how many pieces of rows in a row are blamed after that time. A table that takes
	// none may have a fault of its own, so from then on the time doubles with each.
	blamedQuickly = 3

	nothingCanTell = "neither its token nor the server's records can tell whether it landed"
)

var (
	errViewsMayLack = clickhouse.NewException(proto.ErrUnknownStatusOfInsert, "the table has these rows, but their insert did not finish, so its views may lack them")
	errAlwaysShort  = clickhouse.NewException(proto.ErrIncorrectData, "the server keeps confirming fewer rows than it is sent")
)

// decide returns the next action for the piece at the front of a queue. It does no I/O and reads
// no clock. Its table test is the specification of exactly-once delivery.
func decide(s state, e evidence) action {
	if e.probe != nil && e.probe.failure != nil && e.probe.failure.cause == missingFeature {
		// A gateway may have stopped the piece itself before the server could say so.
		if s.stage == refused {
			return action{verb: avoidFeature, next: unsent}
		}
		return action{verb: avoidFeature, next: inDoubt}
	}
	switch s.stage {
	case unsent:
		return decideUnsent(s)
	case sent, repeated:
		act := decideReply(s, e)
		if act.verb == reject && s.stage == repeated && !e.reply.failure.storedNothing {
			return afterRepeat(s, e, act)
		}
		return act
	case refused:
		return decideRefusal(s, e, unsent)
	default:
		act := decideDoubt(s, e)
		if s.repeated && (act.verb == reject || act.verb == confirmPart) {
			return afterRepeat(s, e, act)
		}
		return act
	}
}

func decideUnsent(s state) action {
	switch p := s.piece; {
	case p.batches == 0:
		return action{verb: confirm}
	case p.obstacle != insert.NoObstacle:
		return decideObstacle(s)
	case s.attempts > 0:
	case p.markerLost:
		return action{verb: send, duplicate: "the record of whether it was delivered is lost"}
	case p.retained && (p.altered || !s.table.exactlyOnce):
		return action{verb: send, duplicate: "the table may not know its token"}
	}
	return action{verb: send}
}

// decideObstacle is for a piece that must not be sent. A doubt goes to quarantine with it, and a
// replay takes that up again.
func decideObstacle(s state) action {
	switch s.piece.obstacle {
	case insert.Blocked:
		return action{verb: retryLater, next: s.stage}
	case insert.ColumnMissing:
		return waitForColumn(s, s.stage)
	}
	return action{verb: reject}
}

func waitForColumn(s state, next stage) action {
	if s.columnWaitOver {
		return action{verb: reject}
	}
	return action{verb: awaitColumn, next: next}
}

// decideReply works out from the end of an INSERT what may have landed.
func decideReply(s state, e evidence) action {
	f := e.reply.failure
	switch {
	case f == nil && e.reply.written < s.piece.rows:
		return action{verb: retryLater, next: cutShort}
	case f == nil:
		return landed(s, e, s.stage == repeated)
	case (f.code == proto.ErrMemoryLimitExceeded || f.cause == unexplained) && s.stage == sent && e.records == nil:
		// These nearly always come before the commit. But if not, a split or a retry would double rows.
		return action{verb: askRecords}
	case f.storedNothing && e.records != nil && (e.records.Finished || e.records.Parts+e.records.ViewParts > 0):
		return action{verb: retryLater, next: inDoubt}
	case f.storedNothing && s.stage == sent:
		return action{verb: moveOn, next: refused}
	case f.storedNothing:
		// The repeat stored nothing, but the first attempt still may have.
		return decideRefusal(s, e, inDoubt)
	case f.code == 0:
		return action{verb: retryLater, next: inDoubt}
	case s.stage == sent && e.records == nil && s.table.logsAllParts:
		return action{verb: askRecords}
	case s.stage == sent && e.records != nil && leftNoPart(s, e, f.code):
		return action{verb: moveOn, next: refused}
	}

	// A view, a shard or a later block has failed, perhaps after others took their rows. Splitting
	// would give those rows new tokens, so the piece stays whole.
	switch f.cause {
	case badData, badSetting:
		return action{verb: reject}
	case otherColumns:
		return waitForColumn(s, inDoubt)
	case tooLarge, unexplained:
		return decideSuspect(s, e, inDoubt, action{verb: reject})
	}
	return action{verb: retryLater, next: inDoubt}
}

// landed ends an INSERT that the server has stored.
func landed(s state, e evidence, wasRepeated bool) action {
	act := action{verb: confirm}
	if s.piece.moreShards {
		act = action{verb: nextShard, next: unsent}
	}
	if wasRepeated {
		return afterRepeat(s, e, act)
	}
	return act
}

// afterRepeat goes before the action that ends a repeat which may have stored rows. The token must
// have held until now: between our question and the repeat, the server may have restarted or the
// table been exchanged.
func afterRepeat(s state, e evidence, act action) action {
	switch {
	case s.counted:
	case e.token == notAsked:
		return action{verb: askToken}
	case e.token == no:
		act.duplicate = "the table may have forgotten its token by the time of the repeat"
	}
	return act
}

// decideRefusal follows an INSERT that stored nothing, and leaves the piece in the stage before.
func decideRefusal(s state, e evidence, before stage) action {
	f, p := e.reply.failure, s.piece
	switch {
	case f.cause == missingFeature:
		return action{verb: avoidFeature, next: before}
	case f.cause == serverTrouble:
		return action{verb: retryLater, next: before}
	case f.cause == badSetting:
		// All its batches have that setting.
		return action{verb: reject}
	case f.cause == otherColumns && e.tableChanged == notAsked:
		return action{verb: askTable}
	case f.cause == otherColumns && e.tableChanged == yes:
		return action{verb: startOver, next: before}
	case f.cause == otherColumns:
		// The node that refused is not the one that described the table.
		return waitForColumn(s, before)
	case p.merged && p.batches == 1:
		return action{verb: sendUnmerged, next: before}
	case f.cause == badData && before == inDoubt:
		return action{verb: startOver, next: repeatRefused}
	case f.cause == badData:
		return decideBadData(s, e)
	case before == inDoubt:
		return decideSuspect(s, e, before, action{verb: startOver, next: repeatRefused})
	case !probePassed(e) || p.earlierShards:
		// The piece must stay as it is.
	case p.batches > 1:
		return action{verb: split}
	case p.canBeGradual && (f.cause == tooLarge && f.code != 0 || f.code == proto.ErrMemoryLimitExceeded && keepsFailing(s, timeToBlame)):
		return action{verb: sendGradually}
	}
	return decideSuspect(s, e, before, action{verb: reject})
}

// decideBadData narrows a refusal of the data down to the guilty batch.
func decideBadData(s state, e evidence) action {
	switch p := s.piece; {
	case e.probe == nil && (p.verbatim || s.rejections == 0 && (p.altered || p.hasSettings)):
		// If the statement fails without rows too, no one batch is to blame.
		return action{verb: sendProbe}
	case e.probe != nil && e.probe.failure != nil:
		if p.altered && !p.verbatim && e.probe.failure.cause == badData {
			return action{verb: reject}
		}
		return action{verb: retryLater, next: unsent}
	case p.batches == 1 || p.earlierShards || s.rejections >= maxRejections:
		return action{verb: reject}
	}
	return action{verb: split}
}

// decideSuspect is for a failure that may be the piece's own, or the server's. It returns guilty
// only once the piece keeps failing while the table takes an INSERT of no rows.
func decideSuspect(s state, e evidence, next stage, guilty action) action {
	f, wait := e.reply.failure, timeToBlame
	if !s.piece.verbatim {
		wait <<= min(max(0, s.blamed-blamedQuickly+1), 20)
	}
	switch {
	case e.probe == nil:
		return action{verb: sendProbe}
	case !probePassed(e):
		return action{verb: retryLater, next: next}
	case f.cause == overloaded:
		// An overload never costs a batch.
	case s.piece.awaited:
		// Its caller has had no ack, and gets the error as it would without us.
		return guilty
	case f.cause == tooLarge && s.failures > 0 && (f.code != proto.ErrMemoryLimitExceeded || !s.piece.small):
		// A memory limit that even a small piece exceeds may be too low for any row.
		return guilty
	case keepsFailing(s, wait):
		return guilty
	}
	return action{verb: retrySuspect, next: next}
}

func keepsFailing(s state, period time.Duration) bool {
	return s.failures >= failuresToBlame && s.failingFor >= period
}

func probePassed(e evidence) bool { return e.probe != nil && e.probe.failure == nil }

// decideDoubt settles an INSERT that may have landed: by the server's records if they show it, else
// by its token, and failing both by a resend that is counted. The records come first because a
// token also hides an INSERT that landed only in part.
func decideDoubt(s state, e evidence) action {
	p, t := s.piece, s.table
	if p.shardsChanged {
		return action{verb: moveOn, next: unsent, duplicate: "some shards have their rows already, and the table has changed since"}
	}
	if e.records == nil {
		return action{verb: askRecords}
	}
	r := *e.records
	// One block into one partition is there whole or not at all. The part log cannot tell two sends
	// of a piece apart, so it may count rows that damage has since taken out.
	tableHasAll := r.Parts > 0 && !p.otherRows && !p.hasGaps && (p.rows > 0 && r.PartRows >= p.rows || p.atomic && !t.partitioned && s.stage != cutShort && !r.Finished)
	mayRepeat := s.stage == inDoubt && p.obstacle == insert.NoObstacle
	switch {
	case r.Running:
		return action{verb: awaitRecords, next: s.stage, wait: askAgainAfter}
	case e.quiet < transitGrace:
		// The records may be of one attempt while another is on its way. Its token is no guard
		// either: the pieces that follow can push that out of the window before it arrives.
		return action{verb: awaitRecords, next: s.stage, wait: transitGrace - e.quiet}
	case r.Finished && r.Written >= p.rows, tableHasAll && !t.passesOn:
		return landed(s, e, r.Repeated || s.repeated && (!e.fromSameNode || !r.Flushed))
	case r.Finished:
		return confirmWritten(s)
	case r.Unstarted && e.fromSameNode, r.FailedWith != 0 && leftNoPart(s, e, r.FailedWith):
		return action{verb: moveOn, next: unsent}
	case mayRepeat && e.token == notAsked:
		return action{verb: askToken}
	case mayRepeat && e.token == yes:
		return action{verb: repeat}
	case e.recordsFailed:
		return action{verb: retryLater, next: s.stage}
	case r.Readable && !r.Flushed && e.quiet < s.logDelay:
		return action{verb: awaitRecords, next: s.stage, wait: min(s.logDelay-e.quiet, 2*askAgainAfter)}
	case tableHasAll && !t.hasWindow && !p.replayed:
		// Sending it again would feed the views, but double the table's own rows. They are kept
		// for an operator, who can export them for the views.
		return action{verb: reject, reason: errViewsMayLack}
	case tableHasAll && !t.hasWindow:
		return action{verb: confirm, warning: "an insert landed in the table but did not finish, so its views may lack the rows"}
	case s.stage == cutShort && !r.Readable:
		return confirmWritten(s)
	case p.obstacle != insert.NoObstacle:
		return decideObstacle(s)
	case mayRepeat && p.keepsToken && s.counted:
		return action{verb: repeat}
	case mayRepeat && p.keepsToken:
		// The token may work all the same. So the piece stays in doubt: unsent, it could be split,
		// lengthened or sent to another server, and would then be doubled for certain.
		return action{verb: repeat, duplicate: nothingCanTell}
	case mayRepeat && s.attempts > 1 && e.probe == nil:
		return action{verb: sendProbe}
	case e.probe != nil && e.probe.failure != nil && e.probe.failure.code == 0:
		// No confirmation comes back, as behind a gateway that hides them. Each resend would store the rows once more.
		return action{verb: retryLater, next: s.stage}
	}
	return action{verb: moveOn, next: unsent, duplicate: nothingCanTell}
}

// confirmWritten is for an INSERT that finished with only its first rows, as it does when something
// on the way cuts the body between two frames. Under the same token the rest would be dropped as a repeat.
func confirmWritten(s state) action {
	if s.round >= maxRounds {
		return action{verb: reject, reason: errAlwaysShort}
	}
	return action{verb: confirmPart}
}

// leftNoPart reports whether the records prove that an INSERT which ended with the code stored nothing.
func leftNoPart(s state, e evidence, code proto.Error) bool {
	r := e.records
	// A replica can commit a part in Keeper and fail before it has logged it.
	mayHidePart := s.table.replicated && (clickhouse.Has(code, clickhouse.Transient) || r.Repeated)
	return e.fromSameNode && s.table.logsAllParts && r.PartsKnown && !r.Running && !r.Finished && r.Parts+r.ViewParts == 0 && !mayHidePart
}
