package native

import (
	"errors"
	"io"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

// This file reads the server's packets, only to find where a reply ends and how.

// errUnfollowable means that the end of a packet cannot be found, though nothing need be wrong with it.
var errUnfollowable = errors.New("a packet of unknown size")

// packetReader passes the packets of one reply.
type packetReader struct {
	*wire
	revision   int
	compressed bool
	memory     blockMemory
}

// next passes what follows a packet's code. After the reply's last packet it returns io.EOF, or
// the server's *clickhouse.Exception.
func (r packetReader) next(code proto.ServerCode) error {
	r.allow(maxReplyText)
	switch code {
	case proto.ServerCodeEndOfStream:
		return io.EOF
	case proto.ServerCodeException:
		return readException(r.wire)
	case proto.ServerCodeTablesStatus:
		for n := r.number(); n > 0 && r.err == nil; n-- {
			if r.skipTexts(2); r.byte() != 0 {
				r.number()
			}
		}
		if r.err == nil {
			return io.EOF
		}
	case proto.ServerCodeData, proto.ServerCodeTotals, proto.ServerCodeExtremes:
		return r.block(r.compressed)
	case proto.ServerCodeLog, proto.ServerProfileEvents:
		return r.block(false)
	case proto.ServerCodeProgress:
		r.skipNumbers(3 + 2*given(proto.FeatureClientWriteInfo, r.revision) + given(proto.FeatureServerQueryTimeInProgress, r.revision))
	case proto.ServerCodeProfile:
		r.skipNumbers(6) // two are flags, which read as numbers
	case proto.ServerCodeTableColumns:
		r.skipTexts(2)
	case proto.ServerPartUUIDs:
		skipUUIDs(r.wire)
	case proto.ServerCodePong:
	default:
		return errUnfollowable
	}
	return r.err
}

// maxReplyText bounds the strings of one packet of the server's.
const maxReplyText = 16 << 20

func (r packetReader) block(compressed bool) error {
	if r.skipTexts(1); r.err != nil {
		return r.err
	}
	if _, err := copyBlock(io.Discard, r.wire, r.revision, compressed, r.memory); err != nil {
		// If it is the connection that failed, the next read says so.
		return errUnfollowable
	}
	return nil
}

func readException(w *wire) error {
	var code proto.Error
	for i := range 4 {
		code |= proto.Error(w.byte()) << (8 * i)
	}
	class, text := w.text(), w.text()
	w.skipTexts(1) // the stack
	if w.skip(1); w.err != nil {
		return w.err
	}
	return clickhouse.NewException(code, strings.TrimPrefix(text, class+": "))
}

func skipUUIDs(w *wire) {
	for n := w.number(); n > 0 && w.err == nil; n-- {
		w.skip(16)
	}
}

// skipReply reads a whole reply that has no rows, and returns the exception if it is one.
func (c *conn) skipReply(w *wire, compressed bool) (err error) {
	r := packetReader{w, c.revision, compressed, c.blockMemory(nil)}
	for err == nil {
		if code := proto.ServerCode(w.byte()); w.err == nil {
			err = r.next(code)
		} else {
			return w.err
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func isOverload(outcome error) bool {
	return clickhouse.Has(clickhouse.Code(outcome), clickhouse.Overload)
}
