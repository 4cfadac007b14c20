package native_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func port(address string) string { return address[strings.LastIndex(address, ":")+1:] }

func TestAClientOnTheWrongPortIsToldTheRightOne(t *testing.T) {
	r := newRig(t, "")
	_, err := r.dialAs(r.db.Account, r.Address)
	refused(t, err, proto.ErrClientHasConnectedToWrongPort, "use port "+port(r.NativeAddress))
	if reply := chtest.Do("http://"+r.NativeAddress, chtest.Request{Body: "SELECT 1"}); reply.Status != 400 || !strings.Contains(reply.Text(), "use port "+port(r.Address)) {
		t.Errorf("HTTP on the native port got %s", reply)
	}
	r.Native = ""
	r.Restart()
	refused(t, open(t, r.options(r.Address)).Ping(t.Context()), proto.ErrClientHasConnectedToWrongPort, "set server.native_listen")
}

func TestTLSOnBothSides(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("t", "id UInt64")
	// The one certificate is its own authority, and serves both sides.
	holder, dir := httptest.NewTLSServer(nil), t.TempDir()
	holder.Close()
	key, _ := x509.MarshalPKCS8PrivateKey(holder.TLS.Certificates[0].PrivateKey)
	for name, block := range map[string]*pem.Block{"cert": {Type: "CERTIFICATE", Bytes: holder.Certificate().Raw}, "key": {Type: "PRIVATE KEY", Bytes: key}} {
		chtest.Must(t, os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(block), 0o600))
	}
	r.Native = "tls://" + chtest.NewTCPLink(t, r.db.NativeAddress(), &tls.Config{Certificates: holder.TLS.Certificates}).Address
	r.Restart()
	refused(t, r.dial().exec("SELECT 1"), proto.ErrNetworkError, "no reply")
	if got := r.counts().Endpoints[0].Error; !strings.Contains(got, "certificate") {
		t.Errorf("without the authority, the status says %q", got)
	}

	r.Kill()
	r.Config += fmt.Sprintf("[server]\ntls_cert_file = '%[1]s/cert'\ntls_key_file = '%[1]s/key'\n[clickhouse]\nca_file = '%[1]s/cert'", dir)
	r.Spawn()
	options := r.options(r.NativeAddress)
	options.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
	options.TLS.RootCAs.AddCert(holder.Certificate())
	conn := open(t, options)
	chtest.Eventually(t, "the proxy answers", func() bool { return conn.Ping(t.Context()) == nil })
	chtest.Must(t, conn.Exec(t.Context(), "INSERT INTO t VALUES (7)"))
	var id uint64
	chtest.Must(t, conn.QueryRow(t.Context(), "SELECT id FROM t").Scan(&id))
	equal(t, "the row", id, 7)

	refused(t, r.pool().Ping(t.Context()), proto.ErrClientHasConnectedToWrongPort, "only TLS")
	options.Addr = []string{r.Address}
	refused(t, open(t, options).Ping(t.Context()), proto.ErrClientHasConnectedToWrongPort, "speaks HTTP")
	refused(t, open(t, r.options(r.Address)).Ping(t.Context()), proto.ErrClientHasConnectedToWrongPort, "speaks HTTP")
}

func TestBadInputGetsAnException(t *testing.T) {
	r := newRig(t, "[limits]\nread_timeout = '1s'\nheader_timeout = '1s'\nmax_in_flight = '32MiB'")
	r.db.Create("t", "id UInt64")
	huge := binary.AppendUvarint(nil, 1<<60)
	for _, c := range []struct {
		name string
		sent []byte
		code proto.Error
	}{
		{"no Hello", []byte{4}, proto.ErrUnexpectedPacketFromClient},
		{"a huge name", append([]byte{0}, huge...), proto.ErrTooManyBytes},
		{"an endless number", append([]byte{0, 0}, slices.Repeat([]byte{0xff}, 20)...), proto.ErrIncorrectData},
		{"an old client", []byte{0, 0, 1, 1, 9, 0, 0, 0}, proto.ErrSupportIsDisabled},
		{"half a Hello", r.hello()[:5], proto.ErrSocketTimeout},
	} {
		client := dialRaw(t, r.NativeAddress)
		client.send(c.sent)
		t.Log(c.name)
		refused(t, client.outcome(), c.code, "")
	}

	insert, blockStart := queryPackets("INSERT INTO t VALUES"), []byte{2, 0, 0}
	beforeText := insert[:strings.Index(string(insert), "INSERT")-1]
	compressed := slices.Concat(beforeText[:len(beforeText)-1], []byte{1, 8}, []byte("SELECT 1"), []byte{0})
	frame := func(size, expanded uint32) []byte {
		return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(append(make([]byte, 16), 0x90), size), expanded)
	}
	for _, c := range []struct {
		name string
		sent []byte
		code proto.Error
	}{
		{"an unknown packet", []byte{99}, proto.ErrUnknownPacketFromClient},
		{"a huge query", slices.Concat(beforeText, huge), proto.ErrTooManyBytes},
		{"endless settings", queryPackets("SELECT 1", slices.Repeat([]proto.Setting{{Key: "a"}}, 10000)...), proto.ErrTooManyBytes},
		{"half a query", insert[:20], proto.ErrSocketTimeout},
		{"a huge block", slices.Concat(insert, blockStart, []byte{1}, huge), proto.ErrIncorrectData},
		{"no such type", slices.Concat(insert, blockStart, []byte("\x01\x01\x02id\x02A(\x00")), proto.ErrIncorrectData},
		{"a query in an insert", slices.Concat(insert, insert), proto.ErrUnknownPacketFromClient},
		{"a bad block for the server", slices.Concat(beforeText, []byte("\x08SELECT 1\x00\x02\x01x\x09")), proto.ErrIncorrectData},
		{"a wrong checksum", slices.Concat(compressed, []byte{2, 0}, frame(10, 10), []byte{0}), proto.ErrCannotDecompress},
		{"a frame past the budget", slices.Concat(compressed, []byte{2, 1, 'x'}, frame(1<<20, 100<<20)), proto.ErrTooManyBytes},
	} {
		client := r.login(r.NativeAddress)
		client.send(c.sent)
		if strings.HasPrefix(string(c.sent), string(insert)) {
			client.header()
		}
		t.Log(c.name)
		refused(t, client.outcome(), c.code, "")
	}
	chtest.Must(t, r.dial().insert("t", 1))
}

func TestIdleConnectionsGiveWayAndBusyOnesDoNot(t *testing.T) {
	r := newRig(t, "[limits]\nmax_connections = 2")
	r.db.Create("t", "id UInt64")
	var busy []*rawClient
	for range 2 {
		// The connection by which the rig saw the proxy start must first count as idle.
		var c *rawClient
		chtest.Eventually(t, "there is room", func() bool {
			c = dialRaw(t, r.NativeAddress)
			c.send(r.hello())
			code, _ := c.in.UVarInt()
			return proto.ServerCode(code) == proto.ServerCodeHello || c.Close() != nil
		})
		chtest.Must(t, new(proto.ServerHello).DecodeAware(c.in, proto.Version))
		c.send([]byte{0}, queryPackets("INSERT INTO t VALUES"))
		c.header()
		busy = append(busy, c)
	}
	_, err := r.dialAs(r.db.Account, r.NativeAddress)
	refused(t, err, proto.ErrTooManySimultaneousQueries, "max_connections")
	busy[0].send(ids(1), dataPacket())
	chtest.Must(t, busy[0].outcome())
	chtest.Eventually(t, "the idle one gives way", func() bool {
		s, err := r.dialAs(r.db.Account, r.NativeAddress)
		return err == nil && s.insert("t", 2) == nil
	})
	busy[1].send(ids(3), dataPacket())
	chtest.Must(t, busy[1].outcome())
}
