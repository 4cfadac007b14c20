package shipper

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strconv"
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
	// overloaded means that the server as a whole is short of memory or time. A smaller piece may pass.
	overloaded
	// tooLarge means that the piece is past a limit of the account or of a gateway.
	tooLarge
	// unexplained is an error that the piece may or may not have caused.
	unexplained
	// badData means that the server refuses something in the piece.
	badData
	// badSetting means that the server will never accept a setting that came with the piece's rows.
	badSetting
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
	// storedNothing is set where the error itself shows it.
	storedNothing bool
	// feature is the one that is missing.
	feature insert.Feature
}

var (
	inHeader   = regexp.MustCompile(`in format header|Type of .* must be`)
	inFunction = regexp.MustCompile(`while executing 'FUNCTION`)
	// serversDisk matches what the server says when its disk has failed.
	serversDisk = regexp.MustCompile(`(?i)/(store|data)/|No space left|Too many open files`)
	// outsideSource matches what it says when a function depends on something that can be down.
	outsideSource = regexp.MustCompile(`(?i)dictionary|FUNCTION (dict\w+|joinGet\w*|file|catboost\w+)\(|user.?defined|executable|\bUDF|child process`)
	noDictionary  = regexp.MustCompile(`^[^']*Dictionary \(\S+\) not found`)
	quorum        = regexp.MustCompile(`requested quorum \((\d+)/(\d+)\)`)
	// countedQuota matches the quotas that can run out in the middle of an insert.
	countedQuota = regexp.MustCompile(`written_bytes|execution_time|read_rows|read_bytes`)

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
	case insert.DeniesInput(e) && p.uses&insert.PlainStrings != 0:
		// The rows may not need input() otherwise, and then no guarantee is weaker.
		return failure{missingFeature, e.Code, true, insert.PlainStrings}
	case insert.DeniesInput(e) && p.uses&insert.InputFunction != 0:
		return failure{missingFeature, e.Code, true, insert.InputFunction}
	case insert.FoundOtherTypes(e):
		return failure{cause: otherColumns, code: e.Code, storedNothing: true}
	}
	c := causeOf(e, p)
	return failure{cause: c, code: e.Code, storedNothing: provesNothingStored(e, c, p, t)}
}

// classifyGateway takes a gateway's own 4xx as a request that was not passed on whole. Its 5xx, and
// its timeouts, may have come at any moment.
func classifyGateway(status int) failure {
	const clientClosedRequest = 499
	switch status {
	case http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong:
		return failure{cause: tooLarge, storedNothing: true}
	case http.StatusRequestTimeout, clientClosedRequest:
		return failure{}
	}
	return failure{storedNothing: http.StatusMultipleChoices <= status && status < http.StatusInternalServerError}
}

func inView(e *clickhouse.Exception) bool {
	return strings.Contains(e.Message, "while pushing to view")
}

func causeOf(e *clickhouse.Exception, p piece) cause {
	parsing, fromFunction := e.WhileParsing(), inFunction.MatchString(e.Message) && !outsideSource.MatchString(e.Message)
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
		// The server may fail on a body in format() that it takes under the caller's own statement.
		return unexplained
	case !p.verbatim && refusesCallersSetting(e, p.callersSettings):
		return badSetting
	case !parsing && noDictionary.MatchString(e.Message):
		return serverTrouble
	case clickhouse.Has(e.Code, clickhouse.BadData):
		return badData
	case fromFunction && !clickhouse.Has(e.Code, clickhouse.Transient|clickhouse.BeforeReading|clickhouse.BeforeWriting):
		// A function that throws on a value can give nearly any code: toInt32('') gives that of a body that ends early.
		return badData
	case fromFunction && (e.Code == proto.ErrLogicalError || e.Code == proto.ErrPocoException):
		// Elsewhere these mean the server's own trouble.
		return unexplained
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
		return overloaded
	case clickhouse.Has(e.Code, clickhouse.Transient) && (!p.verbatim || !parsing || clickhouse.Has(e.Code, clickhouse.Overload)):
		return serverTrouble
	case p.verbatim && e.RefusesBody():
		return badData
	case !parsing && (serversDisk.MatchString(e.Message) || outsideSource.MatchString(e.Message)), inView(e) && !inFunction.MatchString(e.Message):
		// A view may read or write another system, which an insert of no rows does not try.
		return serverTrouble
	}
	return unexplained
}

// refusesCallersSetting reports whether the account's profile forbids one of the named settings, or
// one of them asks for a quorum of more replicas than the table has.
func refusesCallersSetting(e *clickhouse.Exception, names []string) bool {
	if match := quorum.FindStringSubmatch(e.Message); match != nil && e.Code == proto.ErrTooFewLiveReplicas {
		wanted, _ := strconv.Atoi(match[1]) // both are digits
		replicas, _ := strconv.Atoi(match[2])
		return wanted > replicas && slices.Contains(names, "insert_quorum")
	}
	return e.Code == proto.ErrSettingConstraintViolation && slices.ContainsFunc(names, func(name string) bool { return strings.Contains(e.Message, " "+name+" ") })
}

// causeOfMemoryLimit tells a query's own limit from one that all queries share. One allocation of
// more than half the shared limit is the query's own fault too.
func causeOfMemoryLimit(message string) cause {
	match := allocation.FindStringSubmatch(message)
	if !sharedMemory.MatchString(message) {
		if strings.Contains(message, "uery memory limit") || strings.Contains(message, "(for query)") {
			return tooLarge
		}
		return unexplained
	} else if match == nil {
		return overloaded
	}
	wanted, _ := humanize.ParseBytes(match[1]) // 0 if it cannot be read
	if limit, err := humanize.ParseBytes(match[2]); err == nil && wanted > limit/2 {
		return tooLarge
	}
	return overloaded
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
		return p.atomic || e.Code != proto.ErrQuotaExceeded || !countedQuota.MatchString(e.Message)
	case c == serverTrouble && clickhouse.Has(e.Code, clickhouse.BeforeWriting):
		// A replica can lose Keeper between two partitions or blocks of one insert, and then calls itself read-only.
		return !t.replicated || p.atomic && !t.partitioned || e.Code == proto.ErrTooManyParts
	case !p.atomic:
		return false
	case parsing, e.Code == proto.ErrMemoryLimitExceeded:
		return true
	case c == unexplained:
		return p.verbatim || inFunction.MatchString(e.Message)
	}
	return c == badData || c == badSetting || c == tooLarge || c == otherColumns
}
