package shipper

import (
	"errors"
	"regexp"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
)

// cause is what a failed INSERT is due to, as far as its error tells.
type cause uint8

const (
	// serverTrouble is an outage, an overload or a lack of rights, and all that we do not know better.
	serverTrouble cause = iota
	// badData means that the server refuses something in the piece.
	badData
	// changedColumns is bad data too, unless the table has changed since it was described.
	changedColumns
	// missingFeature means that the server refuses something that we can do without.
	missingFeature
)

// failure is what the error of an INSERT tells.
type failure struct {
	cause cause
	// storedNothing is set only where the error itself proves it.
	storedNothing bool
	// feature is the one that is missing.
	feature insert.Feature
}

var whileParsing = regexp.MustCompile(`\(at row \d+\)|While executing \w+InputFormat`)

// classify reads an error by its exception code; the HTTP status says nothing.
func classify(err error, p piece, t table) failure {
	e, ok := errors.AsType[*clickhouse.Exception](err)
	if !ok {
		return failure{storedNothing: errors.Is(err, clickhouse.ErrNotSent)}
	}
	aboutColumns := e.Code == proto.ErrIncorrectData || e.Code == proto.ErrNoSuchColumnInTable || e.Code == proto.ErrIllegalColumn
	// A view fails after its table has taken the rows. A Distributed table writes to its shards
	// one by one, once it has read the data itself.
	whileReading := whileParsing.MatchString(e.Message) || aboutColumns && !strings.Contains(e.Message, "Received from")
	early := !strings.Contains(e.Message, "while pushing to view") && (!t.distributed || whileReading)

	switch {
	case blamesData(e, p) && aboutColumns && !p.verbatim:
		return failure{cause: changedColumns, storedNothing: early}
	case blamesData(e, p):
		return failure{cause: badData, storedNothing: early}
	case e.Code == proto.ErrUnknownFormat && p.uses&insert.TypedFormat != 0:
		return failure{cause: missingFeature, storedNothing: true, feature: insert.TypedFormat}
	case e.Code == proto.ErrUnknownFormat:
		return failure{storedNothing: true}
	case early && e.Code == proto.ErrAccessDenied && p.uses&insert.InputFunction != 0 && strings.Contains(e.Message, "TEMPORARY TABLE"):
		return failure{cause: missingFeature, storedNothing: true, feature: insert.InputFunction}
	}
	// A replica can lose Keeper between two partitions of one insert, and then calls itself read-only.
	beforeWriting := clickhouse.Has(e.Code, clickhouse.BeforeWriting) && !t.replicated
	return failure{storedNothing: early && (clickhouse.Has(e.Code, clickhouse.BeforeReading) || beforeWriting)}
}

func blamesData(e *clickhouse.Exception, p piece) bool {
	switch {
	case e.Code == proto.ErrTooManyParts:
		// One code for two things: too many parts need waiting, too many partitions need splitting.
		return strings.Contains(e.Message, "Too many partitions")
	case clickhouse.Has(e.Code, clickhouse.BadData):
		return true
	case e.Code == proto.ErrNotImplemented && p.altered:
		// There is no cast from the old type to the new.
		return true
	case !p.verbatim:
		// We wrote the statement and the framing, so an error in those is not the caller's.
		return false
	case e.Code == proto.ErrReadonly:
		return strings.Contains(e.Message, "Cannot modify") && p.awaited
	case clickhouse.Has(e.Code, clickhouse.BadRequest):
		return true
	case clickhouse.Has(e.Code, clickhouse.Transient):
		return false
	case whileParsing.MatchString(e.Message):
		// Formats and expressions have more codes than can be listed, but the message says where they arose.
		return true
	}
	// A code that we do not know goes to a caller who has no ack yet, as it would without us.
	// Otherwise one odd request could hold up its table for ever.
	return p.awaited && !clickhouse.Has(e.Code, clickhouse.BeforeReading|clickhouse.BeforeWriting)
}
