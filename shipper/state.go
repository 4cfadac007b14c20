package shipper

import (
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
)

// stage is where the INSERT of the piece at the front of a queue stands. In every stage but unsent
// and refused, the segment's marker on disk has a wal.Flight, so a restart begins in the stage inDoubt.
type stage uint8

const (
	// unsent: nothing of the INSERT can have landed.
	unsent stage = iota
	// sent: an INSERT that was unsent has just ended.
	sent
	// refused: that INSERT failed and stored nothing.
	refused
	// inDoubt: an INSERT may have landed.
	inDoubt
	// repeated: a repeat of that INSERT, under its token, has just ended.
	repeated
	// repeatRefused: in doubt, and the server now refuses the data, so no repeat can settle it.
	repeatRefused
	// cutShort: the server confirmed fewer rows than were sent, and may have used up the token on those.
	cutShort
)

// state is what is known before anything is asked of the server.
type state struct {
	stage stage
	piece piece
	table table
	// attempts counts the INSERTs of this piece, rejections those of its segment that were refused for their data.
	attempts, rejections int
	// round counts the tokens that the server has used up on a part of their piece.
	round int
	// failures counts how often in a row the piece has failed while an INSERT of no rows passed,
	// and failingFor is the time since the first.
	failures   int
	failingFor time.Duration
	// blamed counts the pieces of rows that went to quarantine on such evidence since the table last took one.
	blamed int
	// repeated means that a repeat of the INSERT in doubt may have been sent, also before a restart.
	repeated bool
	// counted means that a repeat of the INSERT in doubt has been counted as a possible duplicate.
	counted bool
	// columnWaitOver means that a missing column has been waited for as long as configured.
	columnWaitOver bool
	// logDelay is how long the server may take to write its logs by itself.
	logDelay time.Duration
}

// piece is what decisions need to know of the batches in hand. insert.Request explains most of it.
type piece struct {
	// batches is 0 if all were damaged.
	batches int
	// rows is 0 where only the server can count them.
	rows             int64
	verbatim, merged bool
	// awaited means that it is one batch whose caller has had no ack.
	awaited  bool
	altered  bool
	obstacle insert.Obstacle
	// otherRows means that it is no longer what the INSERT in doubt held, as after damage. keepsToken
	// means that it is, and would go under the same token to a table with a window.
	otherRows, keepsToken bool
	// hasGaps means that some of its batches are damaged.
	hasGaps bool
	// hasSettings means that a caller or the operator has added settings to ours.
	hasSettings     bool
	callersSettings []string
	// small means that it takes too little memory to explain a memory limit by its size.
	small bool
	// replayed means that it came back from quarantine; retained that ClickHouse has confirmed it
	// before; markerLost that the record of whether it was delivered is lost.
	replayed, retained, markerLost bool
	// uses are the features in its statement that we have not tried to do without.
	uses                             insert.Feature
	atomic, canBeGradual, manyShards bool

	// Where a piece goes to one shard after the other, earlierShards have stored their rows, and
	// moreShards follow. shardsChanged means that the INSERT in doubt was for one shard, and that
	// the rows can no longer be divided as they were.
	earlierShards, moreShards, shardsChanged bool
}

// table is what decisions need to know of the destination.
type table struct {
	// replicated is about any table that the rows reach; passesOn means that they reach more than one.
	replicated, partitioned, passesOn bool
	// hasWindow is about the table itself, exactlyOnce also about its views' tables and its shards.
	// Neither is set for a piece that goes without a token.
	hasWindow, exactlyOnce bool
	// logsAllParts means that one node's part log would show all that an insert stores.
	logsAllParts bool
}

// evidence is what the server has said since the piece was last made ready or sent.
type evidence struct {
	// reply is set in the stages sent, refused and repeated.
	reply reply
	// records is nil until they have been asked for.
	records *clickhouse.Records
	// recordsFailed means that they could not be read for a reason that may pass.
	recordsFailed bool
	// fromSameNode means that they come from the one node that every attempt went to, and that it has
	// run ever since. Only then does it mean anything that they lack something.
	fromSameNode bool
	// quiet is for how long the records have shown no INSERT of the piece running.
	quiet time.Duration
	// token says whether every table that the rows reach would recognise a repeat, if the INSERT in doubt has landed.
	token answer
	// tableChanged says whether a new description of the table differs.
	tableChanged answer
	// probe is the reply to the same statement with no rows, or nil until that has been sent.
	probe *reply
}

type answer uint8

const (
	notAsked answer = iota
	yes
	no
)

// reply is how an INSERT ended.
type reply struct {
	written int64
	// failure is nil for a confirmation.
	failure *failure
}

// verb is a kind of action.
type verb uint8

const (
	// These add to the evidence.
	askRecords verb = iota + 1
	askToken
	askTable
	sendProbe
	// send sends an unsent piece, and repeat one in doubt under its token.
	send
	repeat

	// moveOn only changes the stage, to one in which nothing can have landed. The marker on disk then says so.
	moveOn
	// These end the work on the piece as it was made ready, and it is made ready anew.
	startOver
	avoidFeature
	nextShard
	split
	sendGradually
	// sendUnmerged sends a verbatim batch under its caller's own statement, which is the judge of it.
	sendUnmerged
	retryLater
	// retrySuspect is retryLater, and counts the failure against the piece.
	retrySuspect
	// awaitColumn is retryLater, and counts the time toward the limit of that wait.
	awaitColumn
	awaitRecords

	// These take batches out of the queue.
	confirm
	// confirmPart takes out only those that the server has written, and gives the rest a new token.
	confirmPart
	// reject gives the server's error to a caller who waits, or else moves the piece to quarantine.
	reject
)

// action is the one thing to do next.
type action struct {
	verb verb
	// next is the stage that follows, for the verbs from moveOn to awaitRecords.
	next stage
	// duplicate says why rows may be stored twice. It is then counted and logged.
	duplicate string
	// reason is why a piece is rejected, unless the server's error or the request says so itself.
	reason *clickhouse.Exception
	// warning is logged.
	warning string
	// wait is for awaitRecords.
	wait time.Duration
}
