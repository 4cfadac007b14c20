package shipper

import (
	"errors"
	"net/http"
	"regexp"
	"strings"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/dustin/go-humanize"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
)

// cause is what a failed INSERT is due to, as far as its error tells.
type cause uint8

const (
	// serverTrouble is an outage, an overload or a lack of rights. The piece has no part in it.
	serverTrouble cause = iota
	// strained means that the server as a whole is short of memory or time. A smaller piece may pass.
	strained
	// tooLarge means that the piece is past a limit of the account or of a gateway.
	tooLarge
	// unexplained is an error that the piece may or may not have caused.
	unexplained
	// badData means that the server refuses something in the piece.
	badData
	// otherColumns means that the table, or one of its shards or replicas, does not have the columns that we named.
	otherColumns
	// missingFeature means that the server refuses something that we can do without.
	missingFeature
)

// failure is what the error of an INSERT tells.
type failure struct {
	cause cause
	// code is 0 unless ClickHouse itself has answered.
	code proto.Error
	// storedNothing is set only where the error itself proves it.
	storedNothing bool
	// feature is the one that is missing.
	feature insert.Feature
}

var (
	inHeader   = regexp.MustCompile(`in format header|Type of .* must be`)
	inFunction = regexp.MustCompile(`while executing 'FUNCTION`)
	// environment matches what the server says when its disk or a dictionary's source has failed.
	environment = regexp.MustCompile(`(?i)/(store|data)/|No space left|Too many open files|dictionary|dictGet`)

	sharedMemory = regexp.MustCompile(`(?i)\(total\)|\(for user\)|user memory limit`)
	allocation   = regexp.MustCompile(`allocate chunk of ([\d.]+(?: [KMGTPE]iB)?).*maximum: ([\d.]+(?: [KMGTPE]iB)?)`)
)

// classify reads an error by its exception code and its text; ClickHouse's HTTP status says nothing.
func classify(err error, p piece, t table) failure {
	if gateway, ok := errors.AsType[*clickhouse.GatewayError](err); ok {
		return classifyGateway(gateway.Status)
	}
	e, ok := errors.AsType[*clickhouse.Exception](err)
	if !ok {
		return failure{storedNothing: errors.Is(err, clickhouse.ErrNotSent)}
	}
	switch {
	case e.Code == proto.ErrUnknownFormat && p.uses&insert.TypedFormat != 0:
		return failure{missingFeature, e.Code, true, insert.TypedFormat}
	case insert.DeniesInput(e) && p.uses&insert.InputFunction != 0:
		return failure{missingFeature, e.Code, true, insert.InputFunction}
	}
	c := causeOf(e, p)
	return failure{cause: c, code: e.Code, storedNothing: provesNothingStored(e, c, p, t)}
}

// classifyGateway takes a gateway's own 4xx as a request that was not passed on whole. Its 5xx, and
// its timeouts, may have come at any moment.
func classifyGateway(status int) failure {
	const clientClosedRequest = 499
	switch {
	case status == http.StatusRequestEntityTooLarge || status == http.StatusRequestURITooLong:
		return failure{cause: tooLarge, storedNothing: true}
	case status == http.StatusRequestTimeout || status == clientClosedRequest:
		return failure{}
	}
	return failure{storedNothing: http.StatusMultipleChoices <= status && status < http.StatusInternalServerError}
}

func inView(e *clickhouse.Exception) bool {
	return strings.Contains(e.Message, "while pushing to view")
}

func causeOf(e *clickhouse.Exception, p piece) cause {
	parsing := e.WhileParsing()
	switch {
	case e.Code == proto.ErrTooManyParts && strings.Contains(e.Message, "Too many partitions"):
		// The same code is for too many parts, which need waiting.
		return tooLarge
	case e.Code == proto.ErrMemoryLimitExceeded:
		return causeOfMemoryLimit(e.Message)
	case !p.verbatim && !inView(e) && (e.Code == proto.ErrNoSuchColumnInTable || e.Code == proto.ErrIncorrectData && inHeader.MatchString(e.Message)):
		return otherColumns
	case e.Code == proto.ErrAttemptToReadAfterEOF && !parsing && strings.Contains(e.Message, "while receiving packet from"):
		// It is not the data that has ended early, but the connection to a shard.
		return serverTrouble
	case p.merged && !inView(e) && !parsing && e.Code == proto.ErrNoSuchColumnInTable:
		return otherColumns
	case p.merged && e.Code == proto.ErrLogicalError:
		// The server may trip over a body in format() that it takes under the caller's own statement.
		return unexplained
	case clickhouse.Has(e.Code, clickhouse.BadData):
		return badData
	case e.Code == proto.ErrNotImplemented && p.altered:
		// There is no cast from the old type to the new.
		return badData
	case e.Code == proto.ErrReadonly && !strings.Contains(e.Message, "Cannot modify"):
		return serverTrouble
	case clickhouse.Has(e.Code, clickhouse.BadRequest) && p.verbatim:
		return badData
	case clickhouse.Has(e.Code, clickhouse.BadRequest|clickhouse.BeforeReading|clickhouse.BeforeWriting):
		// For rows we wrote the statement and the framing ourselves.
		return serverTrouble
	case e.Code == proto.ErrTimeoutExceeded:
		return strained
	case clickhouse.Has(e.Code, clickhouse.Transient) && (!p.verbatim || !parsing || clickhouse.Has(e.Code, clickhouse.Overload)):
		return serverTrouble
	case p.verbatim && e.RefusesBody():
		return badData
	case environment.MatchString(e.Message) && !parsing, inView(e) && !inFunction.MatchString(e.Message):
		// A view may read or write another system, which an insert of no rows does not try.
		return serverTrouble
	}
	return unexplained
}

// causeOfMemoryLimit tells a query's own limit from one that all queries share. One allocation that
// is larger than the shared limit is the query's own fault too.
func causeOfMemoryLimit(message string) cause {
	match := allocation.FindStringSubmatch(message)
	if !sharedMemory.MatchString(message) {
		if strings.Contains(message, "uery memory limit") || strings.Contains(message, "(for query)") {
			return tooLarge
		}
		return unexplained
	} else if match == nil {
		return strained
	}
	wanted, _ := humanize.ParseBytes(match[1]) // 0 if it cannot be read
	if limit, err := humanize.ParseBytes(match[2]); err == nil && wanted > limit {
		return tooLarge
	}
	return strained
}

// provesNothingStored reports whether the exception must have come before the first commit.
func provesNothingStored(e *clickhouse.Exception, c cause, p piece, t table) bool {
	fromShard, parsing := strings.Contains(e.Message, "Received from"), e.WhileParsing()
	beforeReading := clickhouse.Has(e.Code, clickhouse.BeforeReading)
	switch {
	case inView(e):
		// Its table may have taken the rows first.
		return false
	case p.manyShards:
		// One shard may refuse its rows while the others store theirs. A shard on the server that we
		// talk to is not named in its error.
		ofOurServer := clickhouse.Has(e.Code, clickhouse.WrongCredentials) || beforeReading && clickhouse.Has(e.Code, clickhouse.BadRequest|clickhouse.Overload)
		return !fromShard && e.Code != proto.ErrAllConnectionTriesFailed && (ofOurServer || parsing && p.atomic)
	case beforeReading:
		return true
	case c == serverTrouble && clickhouse.Has(e.Code, clickhouse.BeforeWriting):
		// A replica can lose Keeper between two partitions of one insert, and then calls itself read-only.
		return !t.replicated || !t.partitioned || e.Code == proto.ErrTooManyParts
	case !p.atomic:
		return false
	case parsing, e.Code == proto.ErrMemoryLimitExceeded:
		return true
	case c == unexplained:
		return p.verbatim || inFunction.MatchString(e.Message)
	}
	return c == badData || c == tooLarge || c == otherColumns
}
