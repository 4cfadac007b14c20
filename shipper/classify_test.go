package shipper

import (
	"errors"
	"testing"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

func TestWhatAnErrorTells(t *testing.T) {
	says := func(code proto.Error, text string) error { return clickhouse.NewException(code, text) }
	const (
		parsing = "While executing ORCBlockInputFormat"
		view    = "while pushing to view v"
		shard   = "Received from 127.0.0.1:9000. "
	)
	rows, caller, toShards := piece{atomic: true}, piece{atomic: true, verbatim: true}, piece{atomic: true, manyShards: true}
	for _, c := range []struct {
		err           error
		piece         piece
		cause         cause
		storedNothing bool
	}{
		{errors.New("EOF"), rows, serverTrouble, false},
		{clickhouse.ErrNotSent, rows, serverTrouble, true},
		{&clickhouse.GatewayError{Status: 413}, rows, tooLarge, true},
		{&clickhouse.GatewayError{Status: 429}, rows, serverTrouble, true},
		{&clickhouse.GatewayError{Status: 408}, rows, serverTrouble, false},
		{&clickhouse.GatewayError{Status: 503}, rows, serverTrouble, false},

		{says(proto.ErrTooManyParts, "Too many parts"), rows, serverTrouble, true},
		{says(proto.ErrTooManyParts, "Too many parts "+view), rows, serverTrouble, false},
		{says(proto.ErrTooManyParts, shard+"Too many parts"), rows, serverTrouble, true},
		{says(proto.ErrTooManyParts, shard+"Too many parts"), toShards, serverTrouble, false},
		{says(proto.ErrTooManyParts, "Too many partitions"), rows, tooLarge, true},
		{says(proto.ErrUnknownTable, "a shard on the same server"), toShards, serverTrouble, false},
		{says(proto.ErrAllConnectionTriesFailed, ""), toShards, serverTrouble, false},
		{says(proto.ErrAuthenticationFailed, ""), toShards, serverTrouble, true},
		{says(proto.ErrAuthenticationFailed, shard), toShards, serverTrouble, false},
		{says(proto.ErrAttemptToReadAfterEOF, "while receiving packet from shard:9000"), caller, serverTrouble, false},
		{says(proto.ErrAttemptToReadAfterEOF, "while receiving packet from: "+parsing), caller, badData, true},
		{says(proto.ErrUnknownStatusOfInsert, ""), rows, serverTrouble, false},
		{says(proto.ErrSettingConstraintViolation, ""), rows, serverTrouble, true},
		{says(proto.ErrSettingConstraintViolation, ""), caller, badData, true},

		{says(proto.ErrViolatedConstraint, ""), rows, badData, true},
		{says(proto.ErrViolatedConstraint, ""), piece{}, badData, false},
		{says(proto.ErrViolatedConstraint, ""), toShards, badData, false},
		{says(proto.ErrCannotParseText, parsing), toShards, badData, true},
		{says(proto.ErrIncorrectData, "Type of 'n' must be Float64, not UInt64"), rows, otherColumns, true},

		{says(proto.ErrMemoryLimitExceeded, "Query memory limit exceeded: would use 1.1 GiB"), rows, tooLarge, true},
		{says(proto.ErrMemoryLimitExceeded, "Memory limit (for query) exceeded "+view), rows, tooLarge, false},
		{says(proto.ErrMemoryLimitExceeded, "Memory limit (total) exceeded: would use 8 GiB (attempt to allocate chunk of 4194304 bytes), maximum: 7.20 GiB"), rows, strained, true},
		{says(proto.ErrMemoryLimitExceeded, "(total) memory limit exceeded: (attempt to allocate chunk of 512.00 GiB), current RSS: 1 GiB, maximum: 7.20 GiB"), caller, tooLarge, true},
		{says(proto.ErrTimeoutExceeded, ""), rows, strained, false},

		{says(proto.ErrStdException, parsing), caller, badData, true},
		{says(proto.ErrFileDoesntExist, "/var/lib/clickhouse/format_schemas/x.proto"), caller, unexplained, true},
		{says(proto.ErrStdException, ""), rows, unexplained, false},
		{says(proto.ErrStdException, "cannot rename /var/lib/clickhouse/store/abc"), caller, serverTrouble, false},
		{says(proto.ErrStdException, "connection to the other database failed "+view), rows, serverTrouble, false},
		{says(proto.ErrStdException, "while executing 'FUNCTION f(x)' "+view), rows, unexplained, false},
	} {
		if got := classify(c.err, c.piece, table{}); got.cause != c.cause || got.storedNothing != c.storedNothing {
			t.Errorf("%v %+v, for %+v: got %+v", c.err, c.err, c.piece, got)
		}
	}
	if classify(says(proto.ErrTableIsReadOnly, ""), rows, table{replicated: true, partitioned: true}).storedNothing {
		t.Error("a replica may turn read-only between two partitions")
	}
}
