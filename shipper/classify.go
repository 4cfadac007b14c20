package shipper

import (
	"errors"
	"regexp"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

// verdict is what a failed attempt means.
type verdict uint8

const (
	// unknown may have landed. It is waited out, and is the verdict on all that we do not know better.
	unknown verdict = iota
	// untouched stored nothing, through no fault of the data. It is waited out.
	untouched
	// rejected stored nothing, because of the data. It is safe to split.
	rejected
	// rejectedLate is the data's fault too, but a view or a shard said so after others took the rows.
	rejectedLate
)

var whileParsing = regexp.MustCompile(`\(at row \d+\)|While executing \w+InputFormat`)

// classify reads a failure by its exception code; the HTTP status says nothing. awaited means
// that the piece is one verbatim batch whose caller has had no ack.
func classify(err error, l leg, awaited bool) verdict {
	if errors.Is(err, clickhouse.ErrNotSent) {
		return untouched
	}
	e, ok := errors.AsType[*clickhouse.Exception](err)
	if !ok {
		return unknown
	}
	source := l.table.Sinks[0]
	// A Distributed table writes to its shards one by one, once it has read the data itself.
	unread := whileParsing.MatchString(e.Message) || concernsColumns(e) && !strings.Contains(e.Message, "Received from")
	late := strings.Contains(e.Message, "while pushing to view") || source.Engine == "Distributed" && !unread
	switch {
	case blamesData(e, l, awaited) && late:
		return rejectedLate
	case blamesData(e, l, awaited):
		return rejected
	case e.Code == proto.ErrUnknownFormat:
		return untouched
	case late:
		return unknown
	case clickhouse.Has(e.Code, clickhouse.BeforeReading):
		return untouched
	// A replica can lose Keeper between two partitions of one insert.
	case clickhouse.Has(e.Code, clickhouse.BeforeWriting) && !source.Replicated():
		return untouched
	}
	return unknown
}

func blamesData(e *clickhouse.Exception, l leg, awaited bool) bool {
	switch {
	case e.Code == proto.ErrTooManyParts:
		// One code for two things: too many parts need waiting, too many partitions need splitting.
		return strings.Contains(e.Message, "Too many partitions")
	case clickhouse.Has(e.Code, clickhouse.BadData):
		return true
	case e.Code == proto.ErrNotImplemented && l.altered:
		// There is no cast from the old type to the new.
		return true
	case !l.verbatim:
		return false
	case e.Code == proto.ErrReadonly:
		return strings.Contains(e.Message, "Cannot modify") && awaited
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
	return awaited && !clickhouse.Has(e.Code, clickhouse.BeforeReading) && !clickhouse.Has(e.Code, clickhouse.BeforeWriting)
}

// concernsColumns reports whether the rejection is one that a changed table gives.
func concernsColumns(e *clickhouse.Exception) bool {
	return e.Code == proto.ErrIncorrectData || e.Code == proto.ErrNoSuchColumnInTable || e.Code == proto.ErrIllegalColumn
}

func mentionsTemporaryTables(e *clickhouse.Exception) bool {
	return strings.Contains(e.Message, "TEMPORARY TABLE")
}
