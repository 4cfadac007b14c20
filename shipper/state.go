package shipper

import (
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
)

// stage is where the piece at the front of a queue stands. In every stage but unsent and refused,
// the segment's marker on disk has a wal.Flight, so a restart begins in the stage inDoubt.
type stage uint8

const (
	// unsent: nothing of the piece can have landed.
	unsent stage = iota
	// sent: an INSERT of an unsent piece has just ended.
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
	// logDelay is how long the server may take to write its logs by itself.
	logDelay time.Duration
}

// piece is what decisions need to know of the batches in hand.
type piece struct {
	// batches is 0 if all were damaged.
	batches int
	// rows is 0 where only the server can count them.
	rows     int64
	verbatim bool
	// awaited means that it is one verbatim batch whose caller has had no ack.
	awaited bool
	// altered means that the table has changed since the rows were accepted; unsendable that they no longer fit it.
	altered, unsendable bool
	// hasSettings means that a caller or the operator has added settings to ours.
	hasSettings bool
	// replayed means that it came back from quarantine; retained that ClickHouse has confirmed it before.
	replayed, retained bool
	// uses are the features in its statement that we have not tried to do without.
	uses insert.Feature
}

// table is what decisions need to know of the destination.
type table struct {
	distributed, replicated, partitioned, hasViews bool
	// hasWindow is about the table itself, exactlyOnce also about its views' tables.
	hasWindow, exactlyOnce bool
	// logsAllParts means that the part log would show all that an insert stores.
	logsAllParts bool
}

// evidence is what the server has said since the piece was last made ready or sent.
type evidence struct {
	// reply is set in the stages sent, refused and repeated.
	reply reply
	// records is nil until they have been asked for.
	records *clickhouse.Records
	// quiet is for how long the records have shown no INSERT of the piece running.
	quiet time.Duration
	// token says whether a repeat would be recognised, if the INSERT in doubt has landed.
	token answer
	// sameBytes means that a repeat would have the very bytes of the INSERT in doubt.
	sameBytes bool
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

	// moveOn only changes the stage. If that becomes unsent or refused, the marker on disk says so.
	moveOn
	// These end the work on the piece as it was made ready, and it is made ready anew.
	startOver
	avoidFeature
	split
	retryLater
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
	// next is the stage that follows moveOn, startOver, avoidFeature, retryLater and awaitRecords.
	next stage
	// duplicate says why the action may store rows twice. It is then counted and logged.
	duplicate string
	// reason is why a piece is rejected, unless the server's error or the request says so itself.
	reason *clickhouse.Exception
	// warning is logged.
	warning string
	// wait is for awaitRecords.
	wait time.Duration
}
