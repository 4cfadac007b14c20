package native

import (
	"bytes"
	"context"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

// readPackets reads each kind of packet as a connection does, until one fails.
func readPackets(w *wire, revision int, fromServer, compressed bool, memory blockMemory) (err error) {
	for err == nil {
		next, _ := w.Peek(1)
		if len(next) == 0 {
			return nil
		}
		switch code := proto.ClientCode(next[0]); {
		case fromServer:
			if err = (packetReader{w, revision, compressed, memory}).next(proto.ServerCode(w.byte())); err == io.EOF { //nolint:errorlint // only a bare EOF is the end
				err = w.err
			}
		case code == proto.ClientCodeHello:
			_, err = readHello(w)
		case code == proto.ClientCodeQuery:
			var q query
			if q.read(w, revision) == nil && q.textSize < budget.FreeHead {
				w.bytes(int(q.textSize))
			}
			for _, s := range slices.Concat(q.settings, readSettings(w, revision)) {
				q.plainValue(s)
			}
			err = w.err
		case code == proto.ClientTablesStatusRequest:
			readTableNames(w)
			err = w.err
		default:
			w.allow(budget.FreeHead)
			if w.skip(1); w.text() == "" && w.err == nil {
				_, err = copyBlock(io.Discard, w, revision, compressed, memory)
			}
			err = w.fail(err)
		}
	}
	return err
}

// FuzzPackets checks that no input panics or keeps memory, that how the bytes arrive makes no
// difference, and that a relay copies exactly the bytes that were read.
func FuzzPackets(f *testing.F) {
	columns := []chtype.Column{{Name: "id", Type: "Array(LowCardinality(String))", DefaultKind: chtype.Default, Expression: "[]"}}
	for _, compressed := range []bool{false, true} {
		var client, server proto.Buffer
		proto.ClientHello{Name: "fuzz", ProtocolVersion: newestRevision, User: "u"}.Encode(&client)
		proto.Query{
			Body: "INSERT INTO t VALUES", Settings: []proto.Setting{{Key: "a", Value: "UInt64_1", Custom: true}},
			Parameters: []proto.Parameter{{Key: "p", Value: `'v\x41'`}}, Info: proto.ClientInfo{Query: proto.ClientQueryInitial, Interface: proto.InterfaceTCP},
		}.EncodeAware(&client, newestRevision)
		proto.ClientCodeData.Encode(&client)
		putEmptyData(&client, newestRevision, compressed, nil)
		proto.ClientTablesStatusRequest.Encode(&client)
		putTableNames(&client, [][2]string{{"db", "t"}}, false)
		f.Add(client.Buf, uint8(0), false, compressed)

		putHeader(&server, newestRevision, headerForm{header: &ingest.Header{Sent: columns, Table: columns}, defaults: true, compressed: compressed})
		putEvents(&server, newestRevision, event{"InsertedRows", 1})
		putWarning(&server, newestRevision, "id", "text")
		putException(&server, ingest.Busy.Errorf("busy"))
		f.Add(server.Buf, uint8(0), true, compressed)
	}
	f.Fuzz(func(t *testing.T, data []byte, older uint8, fromServer, compressed bool) {
		revision, work := max(oldestRevision, newestRevision-int(older)), budget.New(8<<20)
		share := work.Share(nil)
		memory := blockMemory{ctx: context.Background(), share: &share}
		whole, trickled := newWire(bytes.NewReader(data)), newWire(iotest.OneByteReader(bytes.NewReader(data)))
		first, second := readPackets(whole, revision, fromServer, compressed, memory), readPackets(trickled, revision, fromServer, compressed, memory)
		if (first == nil) != (second == nil) || work.Used() != 0 {
			t.Fatalf("read whole: %v; byte by byte: %v; %d bytes of memory are kept", first, second, work.Used())
		}
		if fromServer {
			var copied bytes.Buffer
			w := newWire(iotest.HalfReader(bytes.NewReader(data)))
			w.startCopy(&copied)
			_ = readPackets(w, revision, true, compressed, memory)
			if _ = w.endCopy(); !bytes.Equal(copied.Bytes(), data[:w.offset()]) {
				t.Fatalf("read %d bytes and copied %x", w.offset(), copied.Bytes())
			}
		}
	})
}
