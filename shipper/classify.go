package shipper

import (
	"errors"
	"regexp"
	"slices"
	"strings"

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

// atTheDoor are refusals that come before the server reads any data.
var atTheDoor = []int{
	192, 193, 194, 195, 516, 720, // the credentials
	201, 202, 700, 745, // quotas and overload
	60, 81, 164, 291, 497, // no such table, or no right to write to it
}

// beforeWriting are refusals of a table that come before it writes anything.
var beforeWriting = []int{
	242, 774, // read-only
	252, 286, // too many parts; the last quorum is not reached
}

// transient are the other failures that say nothing about the data.
var transient = []int{
	3, 49, 159, 198, 203, 209, 210, 216, 225, 236, 241, 243, 244, 279, 285, 289, 319, 364, 394, 425,
	439, 473, 499, 519, 565, 574, 722, 735, 776, 904, 999, 1000,
}

// ofTheData are the codes with which the server refuses values.
var ofTheData = []int{
	6, 19, 25, 26, 27, 38, 41, 72, 117, 130, 376, 441, 467, 546, 632, 636, 675, 676, 691, // it does not parse
	7, 8, 9, 10, 13, 15, 16, 20, 44, 50, 53, 70, 122, 190, 366, 386, // it does not fit the columns
	12, 36, 43, 69, 128, 131, 153, 248, 321, 349, 395, 407, 469, 490, // it breaks a constraint or an expression
}

// ofTheRequest are the fault of a verbatim batch, which brings its own statement and framing. For
// rows that we encoded they mean a broken link or a server that we have misjudged.
var ofTheRequest = []int{
	32, 33, 89, 108, 271, // the data ends early or is badly framed
	1, 42, 46, 47, 48, 62, 73, 167, 168, 306, 456, 457, // the statement or an expression
	115, 164, 180, 392, 452, 471, 472, // a setting
}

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
	case e.Code == clickhouse.UnknownFormat:
		return untouched
	case late:
		return unknown
	case slices.Contains(atTheDoor, e.Code):
		return untouched
	// A replica can lose Keeper between two partitions of one insert.
	case slices.Contains(beforeWriting, e.Code) && !source.Replicated():
		return untouched
	}
	return unknown
}

func blamesData(e *clickhouse.Exception, l leg, awaited bool) bool {
	switch {
	case e.Code == clickhouse.TooManyParts:
		// One code for two things: too many parts need waiting, too many partitions need splitting.
		return strings.Contains(e.Message, "Too many partitions")
	case slices.Contains(ofTheData, e.Code):
		return true
	case e.Code == 48 && l.altered:
		// There is no cast from the old type to the new.
		return true
	case !l.verbatim:
		return false
	case e.Code == 164:
		return strings.Contains(e.Message, "Cannot modify") && awaited
	case slices.Contains(ofTheRequest, e.Code):
		return true
	case slices.Contains(transient, e.Code):
		return false
	case whileParsing.MatchString(e.Message):
		// Formats and expressions have more codes than can be listed, but the message says where they arose.
		return true
	}
	// A code that we do not know goes to a caller who has no ack yet, as it would without us.
	// Otherwise one odd request could hold up its table for ever.
	return awaited && !slices.Contains(atTheDoor, e.Code) && !slices.Contains(beforeWriting, e.Code)
}

// concernsColumns reports whether the rejection is one that a changed table gives.
func concernsColumns(e *clickhouse.Exception) bool {
	return e.Code == clickhouse.IncorrectData || e.Code == clickhouse.NoSuchColumn || e.Code == clickhouse.IllegalColumn
}

func mentionsTemporaryTables(e *clickhouse.Exception) bool {
	return strings.Contains(e.Message, "TEMPORARY TABLE")
}
