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
	withQuorum := piece{atomic: true, callersSettings: []string{"insert_quorum"}}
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
		{says(proto.ErrMemoryLimitExceeded, "Memory limit (total) exceeded: would use 8 GiB (attempt to allocate chunk of 4194304 bytes), maximum: 7.20 GiB"), rows, overloaded, true},
		{says(proto.ErrMemoryLimitExceeded, "(total) memory limit exceeded: (attempt to allocate chunk of 512.00 GiB), current RSS: 1 GiB, maximum: 7.20 GiB"), caller, tooLarge, true},
		{says(proto.ErrTimeoutExceeded, ""), rows, overloaded, false},

		{says(proto.ErrStdException, parsing), caller, badData, true},
		{says(proto.ErrFileDoesntExist, "/var/lib/clickhouse/format_schemas/x.proto"), caller, unexplained, true},
		{says(proto.ErrStdException, ""), rows, unexplained, false},
		{says(proto.ErrStdException, "cannot rename /var/lib/clickhouse/store/abc"), caller, serverTrouble, false},
		{says(proto.ErrStdException, "connection to the other database failed "+view), rows, serverTrouble, false},
		{says(proto.ErrStdException, "while executing 'FUNCTION f(x)' "+view), rows, badData, false},
		{says(proto.ErrAttemptToReadAfterEOF, "while executing 'FUNCTION toInt32(s)'"), rows, badData, true},
		{says(proto.ErrCannotCompileRegexp, "cannot compile /data/(: while executing 'FUNCTION match(a, s)'"), rows, badData, true},
		{says(proto.ErrLogicalError, "while executing 'FUNCTION f(x)'"), rows, unexplained, true},
		{says(proto.ErrQueryWasCancelled, "while executing 'FUNCTION f(x)'"), rows, serverTrouble, false},
		{says(proto.ErrStdException, "while executing 'FUNCTION dictHas(d, x)'"), rows, serverTrouble, false},
		{says(proto.ErrBadArguments, "Dictionary (`a.d`) not found: while executing 'FUNCTION dictHas(d, x)' "+view), rows, serverTrouble, false},

		{says(proto.ErrQuotaExceeded, "has been exceeded: queries = 11/10"), piece{}, serverTrouble, true},
		{says(proto.ErrQuotaExceeded, "has been exceeded: written_bytes = 11/10"), piece{}, serverTrouble, false},
		{says(proto.ErrQuotaExceeded, "has been exceeded: written_bytes = 11/10"), rows, serverTrouble, true},
		{says(proto.ErrTooFewLiveReplicas, "is less than requested quorum (5/2)"), withQuorum, badSetting, true},
		{says(proto.ErrTooFewLiveReplicas, "is less than requested quorum (2/2)"), withQuorum, serverTrouble, false},
		{says(proto.ErrTooFewLiveReplicas, "is less than requested quorum (5/2)"), rows, serverTrouble, false},
		{says(proto.ErrSettingConstraintViolation, "Setting insert_quorum_parallel should not be changed"), withQuorum, serverTrouble, true},
	} {
		if got := classify(c.err, c.piece, table{}); got.cause != c.cause || got.storedNothing != c.storedNothing {
			t.Errorf("%v %+v, for %+v: got %+v", c.err, c.err, c.piece, got)
		}
	}
	if classify(says(proto.ErrTableIsReadOnly, ""), rows, table{replicated: true, partitioned: true}).storedNothing {
		t.Error("a replica may turn read-only between two partitions")
	}
	if classify(says(proto.ErrTableIsReadOnly, ""), piece{}, table{replicated: true}).storedNothing {
		t.Error("or between two blocks")
	}
}
