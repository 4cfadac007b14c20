package shipper

import (
	"testing"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
)

// A rule is one line of the specification: in this stage, given these facts, do this. Without
// facts, the piece is ten batches of ten rows, the table is a plain MergeTree without a window,
// partitions or views, and the server has not been asked anything.
type rule struct {
	name  string
	stage stage
	given []fact
	want  action
}

type fact func(*state, *evidence)

func given(facts ...fact) []fact { return facts }

// The piece and the table.
var (
	empty         fact = func(s *state, _ *evidence) { s.piece.batches = 0 }
	lone          fact = func(s *state, _ *evidence) { s.piece.batches = 1 }
	awaited       fact = func(s *state, _ *evidence) { s.piece.batches, s.piece.awaited = 1, true }
	verbatim      fact = func(s *state, _ *evidence) { s.piece.batches, s.piece.rows, s.piece.verbatim = 1, 0, true }
	merged        fact = func(s *state, _ *evidence) { s.piece.verbatim, s.piece.merged = true, true }
	altered       fact = func(s *state, _ *evidence) { s.piece.altered = true }
	withSettings  fact = func(s *state, _ *evidence) { s.piece.hasSettings = true }
	small         fact = func(s *state, _ *evidence) { s.piece.small = true }
	replayed      fact = func(s *state, _ *evidence) { s.piece.replayed = true }
	retained      fact = func(s *state, _ *evidence) { s.piece.retained = true }
	markerLost    fact = func(s *state, _ *evidence) { s.piece.markerLost = true }
	manyBlocks    fact = func(s *state, _ *evidence) { s.piece.atomic = false }
	canBeGradual  fact = func(s *state, _ *evidence) { s.piece.canBeGradual = true }
	moreShards    fact = func(s *state, _ *evidence) { s.piece.moreShards = true }
	earlierShards fact = func(s *state, _ *evidence) { s.piece.earlierShards = true }
	shardsChanged fact = func(s *state, _ *evidence) { s.piece.shardsChanged = true }
	otherRows     fact = func(s *state, _ *evidence) { s.piece.otherRows = true }
	hasGaps       fact = func(s *state, _ *evidence) { s.piece.hasGaps = true }
	keepsToken    fact = func(s *state, _ *evidence) { s.piece.keepsToken = true }
	wasCounted    fact = func(s *state, _ *evidence) { s.counted = true }
	wasRepeated   fact = func(s *state, _ *evidence) { s.repeated = true }
	waitedEnough  fact = func(s *state, _ *evidence) { s.columnWaitOver = true }
	views         fact = func(s *state, _ *evidence) { s.table.passesOn = true }
	shards        fact = func(s *state, _ *evidence) { s.table.passesOn, s.table.logsAllParts = true, false }
	window        fact = func(s *state, _ *evidence) { s.table.hasWindow, s.table.exactlyOnce = true, true }
	replicated    fact = func(s *state, _ *evidence) { s.table.replicated = true }
	partitioned   fact = func(s *state, _ *evidence) { s.table.partitioned = true }
)

func obstacle(o insert.Obstacle) fact { return func(s *state, _ *evidence) { s.piece.obstacle = o } }
func attempts(n int) fact             { return func(s *state, _ *evidence) { s.attempts = n } }
func rejections(n int) fact           { return func(s *state, _ *evidence) { s.rejections = n } }
func round(n int) fact                { return func(s *state, _ *evidence) { s.round = n } }
func blamed(n int) fact               { return func(s *state, _ *evidence) { s.blamed = n } }
func failedBefore(n int, d time.Duration) fact {
	return func(s *state, _ *evidence) { s.failures, s.failingFor = n, d }
}

// What the server has said.
var (
	replyLost    fact = func(_ *state, e *evidence) { e.reply.failure = &failure{} }
	gateway413   fact = func(_ *state, e *evidence) { e.reply.failure = &failure{cause: tooLarge, storedNothing: true} }
	probePasses  fact = func(_ *state, e *evidence) { e.probe = &reply{} }
	probeRefused fact = func(_ *state, e *evidence) { e.probe = &reply{failure: &failure{code: proto.ErrTypeMismatch}} }
	noLogs       fact = func(_ *state, e *evidence) { e.records, e.quiet = &clickhouse.Records{}, time.Minute }
	logsFailed   fact = func(_ *state, e *evidence) {
		e.records, e.quiet, e.recordsFailed = &clickhouse.Records{}, time.Minute, true
	}
	unflushed    fact = func(_ *state, e *evidence) { e.records.Flushed, e.records.PartsKnown = false, false }
	ofAnother    fact = func(_ *state, e *evidence) { e.fromSameNode = false }
	tokenHolds   fact = func(_ *state, e *evidence) { e.token = yes }
	tokenIsGone  fact = func(_ *state, e *evidence) { e.token = no }
	tableChanged fact = func(_ *state, e *evidence) { e.tableChanged = yes }
	tableIsSame  fact = func(_ *state, e *evidence) { e.tableChanged = no }
)

type records = clickhouse.Records

func wrote(n int64) fact         { return func(_ *state, e *evidence) { e.reply.written = n } }
func quiet(d time.Duration) fact { return func(_ *state, e *evidence) { e.quiet = d } }
func probeFails(c cause) fact {
	return func(_ *state, e *evidence) { e.probe = &reply{failure: &failure{cause: c}} }
}
func refusal(c cause) fact     { return exception(c, proto.ErrStdException, true) }
func lateError(c cause) fact   { return exception(c, proto.ErrStdException, false) }
func outOfMemory(c cause) fact { return exception(c, proto.ErrMemoryLimitExceeded, true) }
func exception(c cause, code proto.Error, storedNothing bool) fact {
	return func(_ *state, e *evidence) {
		e.reply.failure = &failure{cause: c, code: code, storedNothing: storedNothing}
	}
}

// logs are flushed records of the node that took the INSERT, which it has not been running for a minute.
func logs(r records) fact {
	return func(_ *state, e *evidence) {
		r.Flushed, r.Readable, r.PartsKnown = true, true, true
		e.records, e.fromSameNode, e.quiet = &r, true, time.Minute
	}
}

const counted = "counted"

var (
	failedEarly  = records{FailedWith: proto.ErrViolatedConstraint}
	failedKeeper = records{FailedWith: proto.ErrUnknownStatusOfInsert}
	onePart      = records{Parts: 1, PartRows: 100}
	longEnough   = failedBefore(failuresToBlame, timeToBlame)

	countedResend = action{verb: moveOn, next: unsent, duplicate: counted}
)

func do(v verb) action               { return action{verb: v} }
func then(v verb, next stage) action { return action{verb: v, next: next} }

var specification = []rule{
	// Before anything can have landed.
	{"an unsent piece is sent", unsent, nil, do(send)},
	{"one with no intact batch just leaves", unsent, given(empty), do(confirm)},
	{"one that no longer fits its table is rejected", unsent, given(obstacle(insert.Unsendable)), do(reject)},
	{"a missing shard is waited for without limit", unsent, given(obstacle(insert.Blocked), waitedEnough), then(retryLater, unsent)},
	{"a missing column is waited for", unsent, given(obstacle(insert.ColumnMissing)), then(awaitColumn, unsent)},
	{"for the stated time", unsent, given(obstacle(insert.ColumnMissing), waitedEnough), do(reject)},
	{"a retained piece goes again under its token", unsent, given(retained, window), do(send)},
	{"it is counted where there is no window", unsent, given(retained), action{verb: send, duplicate: counted}},
	{"or the table has changed", unsent, given(retained, window, altered), action{verb: send, duplicate: counted}},
	{"a piece whose marker was lost is always counted", unsent, given(markerLost, window), action{verb: send, duplicate: counted}},
	{"but only once", unsent, given(markerLost, attempts(1)), do(send)},

	// An INSERT has ended.
	{"a confirmation of all rows removes the piece", sent, given(wrote(100)), do(confirm)},
	{"a confirmation of fewer does not", sent, given(wrote(99)), then(retryLater, cutShort)},
	{"nor does that of one shard of several", sent, given(wrote(100), moreShards), then(nextShard, unsent)},
	{"after a repeat the token is checked once more", repeated, given(wrote(100)), do(askToken)},
	{"if it has held, the rows are there once", repeated, given(wrote(100), tokenHolds), do(confirm)},
	{"if not, they are counted", repeated, given(wrote(100), tokenIsGone), action{verb: confirm, duplicate: counted}},
	{"a lost reply leaves the piece in doubt", sent, given(replyLost), then(retryLater, inDoubt)},
	{"an error that proves that nothing landed does not", sent, given(refusal(serverTrouble)), then(moveOn, refused)},
	{"a lack of memory is checked against the records", sent, given(outOfMemory(tooLarge)), do(askRecords)},
	{"as is an error that we do not know", sent, given(verbatim, refusal(unexplained)), do(askRecords)},
	{"and taken to have stored nothing", sent, given(outOfMemory(tooLarge), noLogs), then(moveOn, refused)},
	{"unless they show a part", sent, given(outOfMemory(tooLarge), logs(onePart)), then(retryLater, inDoubt)},
	{"or an insert that finished", sent, given(outOfMemory(tooLarge), logs(records{Finished: true})), then(retryLater, inDoubt)},
	{"a repeat that lacks memory is in doubt whatever they show", repeated, given(outOfMemory(tooLarge)), do(sendProbe)},
	{"but after a repeat the first may still have landed", repeated, given(refusal(serverTrouble)), then(retryLater, inDoubt)},
	{"after any other exception the records are asked", sent, given(lateError(serverTrouble)), do(askRecords)},
	{"if they show no part, nothing landed", sent, given(lateError(serverTrouble), logs(records{})), then(moveOn, refused)},
	{"unless they are another node's", sent, given(lateError(serverTrouble), logs(records{}), ofAnother), then(retryLater, inDoubt)},
	{"or were not flushed", sent, given(lateError(serverTrouble), logs(records{}), unflushed), then(retryLater, inDoubt)},
	{"or an earlier attempt still runs", sent, given(lateError(serverTrouble), logs(records{Running: true})), then(retryLater, inDoubt)},
	{"or one has finished", sent, given(lateError(serverTrouble), logs(records{Finished: true})), then(retryLater, inDoubt)},
	{"or a replica has lost Keeper", sent, given(replicated, exception(serverTrouble, proto.ErrUnknownStatusOfInsert, false), logs(records{})), then(retryLater, inDoubt)},
	{"one node's records say nothing of other shards", sent, given(shards, lateError(serverTrouble)), then(retryLater, inDoubt)},
	{"whether or not those are replicated", sent, given(shards, replicated, lateError(serverTrouble)), then(retryLater, inDoubt)},
	{"nor does a repeat's exception say anything of the first", repeated, given(lateError(serverTrouble)), then(retryLater, inDoubt)},
	{"not even with records", repeated, given(lateError(serverTrouble), logs(records{})), then(retryLater, inDoubt)},
	{"a view's refusal after the table took the rows rejects them whole", sent, given(views, lateError(badData), logs(onePart)), do(reject)},
	{"also after another view took them", sent, given(views, lateError(badData), logs(records{ViewParts: 1})), do(reject)},
	{"so does a shard that refuses their caller's setting", sent, given(shards, lateError(badSetting)), do(reject)},
	{"a shard that lacks a column is waited for, in doubt", sent, given(shards, lateError(otherColumns)), then(awaitColumn, inDoubt)},
	{"a shard's memory limit is tried again", sent, given(shards, lateError(tooLarge), probePasses), then(retrySuspect, inDoubt)},
	{"and then rejects the piece whole, since halves would double rows", repeated, given(shards, lateError(tooLarge), probePasses, failedBefore(1, 0), tokenHolds), do(reject)},
	{"so does an unexplained error that lasts", repeated, given(shards, lateError(unexplained), probePasses, longEnough, tokenHolds), do(reject)},
	{"a repeat that a view refuses has reached the table, so its token is checked", repeated, given(views, lateError(badData)), do(askToken)},
	{"and it is counted if that has gone", repeated, given(views, lateError(badData), tokenIsGone), action{verb: reject, duplicate: counted}},

	// An INSERT has stored nothing.
	{"the server's trouble is waited out", refused, given(refusal(serverTrouble)), then(retryLater, unsent)},
	{"a missing feature is done without", refused, given(refusal(missingFeature)), then(avoidFeature, unsent)},
	{"also if only the probe gets far enough to show it", refused, given(gateway413, probeFails(missingFeature)), then(avoidFeature, unsent)},
	{"which leaves a doubt as it was", repeated, given(gateway413, probeFails(missingFeature)), then(avoidFeature, inDoubt)},
	{"a caller's setting that can never work rejects the piece", refused, given(refusal(badSetting)), do(reject)},
	{"an error about columns has the table described", refused, given(refusal(otherColumns)), do(askTable)},
	{"and the piece made anew if it has changed", refused, given(refusal(otherColumns), tableChanged), then(startOver, unsent)},
	{"or else it waits for a lagging node", refused, given(refusal(otherColumns), tableIsSame), then(awaitColumn, unsent)},
	{"a changed table excuses no other error", refused, given(refusal(badData), tableChanged), do(split)},
	{"a merged INSERT is split like any other", refused, given(merged, refusal(badData), probePasses), do(split)},
	{"but its last batch is judged under its caller's own statement", refused, given(merged, lone, refusal(badData)), then(sendUnmerged, unsent)},
	{"bad data is split", refused, given(refusal(badData)), do(split)},
	{"down to one batch", refused, given(lone, refusal(badData)), do(reject)},
	{"but not for ever", refused, given(refusal(badData), rejections(maxRejections)), do(reject)},
	{"nor once a shard has its rows", refused, given(earlierShards, refusal(badData)), do(reject)},
	{"nor while it is in doubt", repeated, given(refusal(badData)), then(startOver, repeatRefused)},
	{"where settings could be to blame, a probe goes first", refused, given(withSettings, refusal(badData)), do(sendProbe)},
	{"also where a cast could", refused, given(altered, refusal(badData)), do(sendProbe)},
	{"once for a segment", refused, given(altered, refusal(badData), rejections(1)), do(split)},
	{"but for each verbatim batch", refused, given(verbatim, refusal(badData), rejections(1)), do(sendProbe)},
	{"if it passes, the data is to blame", refused, given(altered, refusal(badData), probePasses), do(split)},
	{"what fails without rows too is waited out", refused, given(lone, refusal(badData), probeFails(badData)), then(retryLater, unsent)},
	{"unless it is a cast that no row can pass", refused, given(altered, refusal(badData), probeFails(badData)), do(reject)},
	{"an outage in the probe is no such cast", refused, given(altered, refusal(badData), probeFails(serverTrouble)), then(retryLater, unsent)},
	{"nor is a verbatim batch's probe", refused, given(verbatim, altered, refusal(badData), probeFails(badData)), then(retryLater, unsent)},

	{"a piece that is too large is probed", refused, given(refusal(tooLarge)), do(sendProbe)},
	{"and waits if the table takes nothing", refused, given(refusal(tooLarge), probeFails(tooLarge), longEnough), then(retryLater, unsent)},
	{"and is split otherwise", refused, given(refusal(tooLarge), probePasses), do(split)},
	{"unless a shard has its rows", refused, given(earlierShards, canBeGradual, refusal(tooLarge), probePasses), then(retrySuspect, unsent)},
	{"or it is in doubt", repeated, given(refusal(tooLarge), probePasses), then(retrySuspect, inDoubt)},
	{"which the records must then settle", repeated, given(refusal(tooLarge), probePasses, failedBefore(1, 0)), then(startOver, repeatRefused)},
	{"a lone batch is probed too", refused, given(lone, canBeGradual, refusal(tooLarge)), do(sendProbe)},
	{"and may then be stored bit by bit", refused, given(lone, canBeGradual, refusal(tooLarge), probePasses), do(sendGradually)},
	{"which does not help with a gateway", refused, given(lone, canBeGradual, gateway413, probePasses), then(retrySuspect, unsent)},
	{"it is rejected when it is too large twice", refused, given(lone, gateway413, probePasses, failedBefore(1, 0)), do(reject)},
	{"for a memory limit too", refused, given(lone, outOfMemory(tooLarge), probePasses, failedBefore(1, 0)), do(reject)},
	{"but not so soon if it is small", refused, given(lone, small, outOfMemory(tooLarge), probePasses, failedBefore(1, 0)), then(retrySuspect, unsent)},
	{"which excuses no other limit", refused, given(lone, small, refusal(tooLarge), probePasses, failedBefore(1, 0)), do(reject)},
	{"an overloaded server gets smaller pieces", refused, given(refusal(overloaded), probePasses), do(split)},
	{"but never costs a batch", refused, given(awaited, canBeGradual, refusal(overloaded), probePasses, longEnough), then(retrySuspect, unsent)},
	{"a batch for which it lacks memory is tried again whole", refused, given(lone, canBeGradual, outOfMemory(overloaded), probePasses), then(retrySuspect, unsent)},
	{"and bit by bit if that lasts", refused, given(lone, canBeGradual, outOfMemory(overloaded), probePasses, longEnough), do(sendGradually)},
	{"an unexplained error goes to a caller who waits", refused, given(awaited, refusal(unexplained), probePasses), do(reject)},
	{"otherwise it must come often", refused, given(lone, refusal(unexplained), probePasses, failedBefore(failuresToBlame-1, time.Hour)), then(retrySuspect, unsent)},
	{"and for long", refused, given(lone, refusal(unexplained), probePasses, failedBefore(100, time.Second)), then(retrySuspect, unsent)},
	{"before the batch is blamed", refused, given(lone, refusal(unexplained), probePasses, longEnough), do(reject)},
	{"a table that refuses batch after batch may have a fault of its own", refused, given(lone, refusal(unexplained), probePasses, longEnough, blamed(blamedQuickly)), then(retrySuspect, unsent)},
	{"so each takes twice as long, but none stops it for ever", refused, given(lone, refusal(unexplained), probePasses, failedBefore(failuresToBlame, 4*timeToBlame), blamed(blamedQuickly+1)), do(reject)},
	{"batches that bring their own statements take no longer", refused, given(verbatim, refusal(unexplained), probePasses, longEnough, blamed(blamedQuickly)), do(reject)},

	// An INSERT may have landed.
	{"a doubt is put to the records first", inDoubt, given(tokenHolds), do(askRecords)},
	{"an INSERT that still runs is waited for", inDoubt, given(logs(records{Running: true}), tokenHolds), then(awaitRecords, inDoubt)},
	{"so is a request that may still be on its way", inDoubt, given(noLogs, tokenIsGone, quiet(0)), then(awaitRecords, inDoubt)},
	{"whose token may be forgotten by the time it arrives", inDoubt, given(noLogs, tokenHolds, quiet(0)), then(awaitRecords, inDoubt)},
	{"even if the records show an attempt, which may be an earlier one", inDoubt, given(logs(records{Finished: true, Written: 100}), quiet(0)), then(awaitRecords, inDoubt)},
	{"one that finished is confirmed", inDoubt, given(views, logs(records{Finished: true, Written: 100})), do(confirm)},
	{"on any node's word", inDoubt, given(logs(records{Finished: true, Written: 100}), ofAnother, attempts(1)), do(confirm)},
	{"or the next shard is due", inDoubt, given(moreShards, logs(records{Finished: true, Written: 100})), then(nextShard, unsent)},
	{"if a repeat ran, the token must have held", inDoubt, given(logs(records{Finished: true, Written: 100, Repeated: true}), tokenIsGone), action{verb: confirm, duplicate: counted}},
	{"also if one may have run unseen", inDoubt, given(logs(records{Finished: true, Written: 100}), ofAnother, wasRepeated), do(askToken)},
	{"which the node that took it would know", inDoubt, given(logs(records{Finished: true, Written: 100}), wasRepeated), do(confirm)},
	{"once it has flushed its logs", inDoubt, given(logs(onePart), unflushed, wasRepeated), do(askToken)},
	{"parts that have all the rows confirm it too", inDoubt, given(partitioned, logs(onePart)), do(confirm)},
	{"and so does the one part of one block", inDoubt, given(logs(records{Parts: 1, PartRows: 7})), do(confirm)},
	{"but not one of several partitions", inDoubt, given(partitioned, logs(records{Parts: 1, PartRows: 7})), do(askToken)},
	{"whose rows nobody has counted", inDoubt, given(verbatim, partitioned, logs(onePart)), do(askToken)},
	{"nor parts of other rows than the piece has now", inDoubt, given(otherRows, logs(onePart)), do(askToken)},
	{"which an earlier send may have left, before damage took some", inDoubt, given(hasGaps, partitioned, logs(onePart)), do(askToken)},
	{"nor one of several blocks", inDoubt, given(manyBlocks, logs(records{Parts: 1, PartRows: 7})), do(askToken)},
	{"nor a part of a body that was cut", cutShort, given(logs(records{Parts: 1, PartRows: 7})), countedResend},
	{"nor a part that the views may lack", inDoubt, given(views, logs(onePart)), do(askToken)},
	{"one that finished short is confirmed as far as it got", inDoubt, given(logs(records{Finished: true, Written: 50, Parts: 1, PartRows: 50}), tokenHolds), do(confirmPart)},
	{"a few times", cutShort, given(logs(records{Finished: true, Written: 50}), round(maxRounds)), action{verb: reject, reason: errAlwaysShort}},
	{"without records the rest needs a new token all the same", cutShort, given(noLogs, tokenHolds), do(confirmPart)},
	{"one that never started is unsent", inDoubt, given(shards, logs(records{Unstarted: true})), then(moveOn, unsent)},
	{"so is one that failed without a part", inDoubt, given(logs(failedEarly)), then(moveOn, unsent)},
	{"but not while its repeat may be on its way", inDoubt, given(attempts(2), logs(failedEarly), quiet(0)), then(awaitRecords, inDoubt)},
	{"also on a replica", inDoubt, given(replicated, logs(failedEarly)), then(moveOn, unsent)},
	{"and with any code on a plain table", inDoubt, given(logs(failedKeeper)), then(moveOn, unsent)},
	{"but a replica can hide a part behind code 319", inDoubt, given(replicated, logs(failedKeeper)), do(askToken)},
	{"also in a repeat", inDoubt, given(replicated, logs(records{FailedWith: proto.ErrViolatedConstraint, Repeated: true})), do(askToken)},
	{"another node's records do not show what is missing", inDoubt, given(logs(records{Unstarted: true, FailedWith: 1}), ofAnother), do(askToken)},
	{"nor does one node's part log show the shards", inDoubt, given(shards, logs(failedEarly)), do(askToken)},
	{"records that show nothing prove nothing", inDoubt, given(logs(records{})), do(askToken)},
	{"a token that holds makes a repeat harmless", inDoubt, given(noLogs, tokenHolds), do(repeat)},
	{"even while the records fail", inDoubt, given(logsFailed, tokenHolds), do(repeat)},
	{"without it they are asked again", inDoubt, given(logsFailed, tokenIsGone), then(retryLater, inDoubt)},
	{"data that is refused is not repeated", repeatRefused, given(noLogs, tokenHolds), countedResend},
	{"nor is a piece that must not be sent", inDoubt, given(obstacle(insert.Blocked), noLogs, tokenHolds), then(retryLater, inDoubt)},
	{"one that no longer fits goes to quarantine with its doubt", inDoubt, given(obstacle(insert.Unsendable), noLogs), do(reject)},
	{"if it was repeated, its token is checked first", inDoubt, given(obstacle(insert.Unsendable), wasRepeated, noLogs, tokenIsGone), action{verb: reject, duplicate: counted}},
	{"as it is before a part is confirmed", cutShort, given(wasRepeated, noLogs), do(askToken)},
	{"logs that we cannot flush get their time", inDoubt, given(logs(records{}), unflushed, tokenIsGone, quiet(time.Second)), then(awaitRecords, inDoubt)},
	{"flushed ones need none", inDoubt, given(logs(records{}), tokenIsGone, quiet(time.Second)), countedResend},
	{"nor do those that we cannot read", inDoubt, given(noLogs, tokenIsGone, quiet(time.Second)), countedResend},
	{"rows that only the views may lack are kept for an operator", inDoubt, given(views, logs(onePart), tokenIsGone), action{verb: reject, reason: errViewsMayLack}},
	{"and their replay does not double the table", inDoubt, given(views, replayed, logs(onePart), tokenIsGone), do(confirm)},
	{"with a window they go again, for the views", inDoubt, given(views, window, logs(onePart), tokenIsGone), countedResend},
	{"one shard's records do not confirm rows that are divided anew", inDoubt, given(shardsChanged, logs(records{Finished: true, Written: 100})), countedResend},
	{"a token that may work is tried, with the piece still in doubt", inDoubt, given(keepsToken, noLogs, tokenIsGone), action{verb: repeat, duplicate: counted}},
	{"which is counted once", inDoubt, given(keepsToken, wasCounted, noLogs, tokenIsGone), do(repeat)},
	{"a piece without its token is counted each time", inDoubt, given(wasCounted, noLogs, tokenIsGone), countedResend},
	{"a counted repeat is not counted again when it has landed", repeated, given(wrote(100), wasCounted), do(confirm)},
	{"no token is tried with data that is refused", repeatRefused, given(keepsToken, wasCounted, noLogs), countedResend},
	{"nor under a token that is used up", cutShort, given(keepsToken, logs(records{})), countedResend},
	{"with no evidence a duplicate is preferred to a loss", inDoubt, given(noLogs, tokenIsGone), countedResend},
	{"a second time, a probe goes first", inDoubt, given(noLogs, tokenIsGone, attempts(2)), do(sendProbe)},
	{"and the rows follow if it is confirmed", inDoubt, given(noLogs, tokenIsGone, attempts(2), probePasses), countedResend},
	{"or refused by the server itself", inDoubt, given(noLogs, tokenIsGone, attempts(2), probeRefused), countedResend},
	{"an INSERT that was answered needs no such probe", repeatRefused, given(noLogs, attempts(2)), countedResend},
	{"nothing is resent while no answer comes through", inDoubt, given(noLogs, tokenIsGone, attempts(2), probeFails(serverTrouble)), then(retryLater, inDoubt)},
}

func TestTheSpecificationOfExactlyOnce(t *testing.T) {
	for _, r := range specification {
		s := state{stage: r.stage, piece: piece{batches: 10, rows: 100, atomic: true}, table: table{logsAllParts: true}, logDelay: 8 * time.Second}
		var e evidence
		for _, fact := range r.given {
			fact(&s, &e)
		}
		got := decide(s, e)
		if got.wait, got.warning = 0, ""; got.duplicate != "" {
			got.duplicate = counted
		}
		if got != r.want {
			t.Errorf("%s:\n got %+v\nwant %+v", r.name, got, r.want)
		}
	}
}
