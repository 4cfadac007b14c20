package native_test

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// byHand ships only on a flush or a barrier, so that a test can tell a queued insert from a direct one.
const byHand = "[shipping]\ninterval = '1h'\nmax_backoff = '100ms'\n"

// rig is a proxy with a link to each of ClickHouse's ports.
type rig struct {
	*chtest.Proxy
	t    *testing.T
	db   *chtest.Database
	http *chtest.Link
	tcp  *chtest.TCPLink
}

func newRig(t *testing.T, config string) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{t: t, db: chtest.NewDatabase(t)}
	r.http, r.tcp = chtest.NewLink(t, r.db.URL), chtest.NewTCPLink(t, r.db.NativeAddress(), nil)
	r.Proxy = chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: r.http.URL, Native: r.tcp.Address, Config: byHand + config, Tags: []string{chtest.Race}})
	return r
}

func (r *rig) down() {
	r.http.Down()
	r.tcp.Down()
}

func (r *rig) up() {
	r.http.Up()
	r.tcp.Up()
}

// counts returns what the status says of the native protocol.
func (r *rig) counts() report.Protocol { return r.Status().Protocols[1] }

func (r *rig) options(address string) *clickhouse.Options {
	return &clickhouse.Options{
		Addr: []string{address}, Auth: clickhouse.Auth{Database: r.db.Name, Username: r.db.User, Password: r.db.Password},
		Compression: &clickhouse.Compression{Method: clickhouse.CompressionLZ4}, MaxOpenConns: 1, DialTimeout: time.Minute,
	}
}

func open(t *testing.T, options *clickhouse.Options) driver.Conn {
	t.Helper()
	conn, err := clickhouse.Open(options)
	chtest.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// pool returns clickhouse-go, which connects again after any error.
func (r *rig) pool() driver.Conn { return open(r.t, r.options(r.NativeAddress)) }

// session is ch-go, which keeps its one connection after an exception.
type session struct {
	*ch.Client
	t *testing.T
}

func (r *rig) dialAs(account chtest.Account, address string) (session, error) {
	client, err := ch.Dial(r.t.Context(), ch.Options{
		Address: address, Database: r.db.Name, User: account.User, Password: account.Password, Compression: ch.CompressionZSTD,
		ReadTimeout: time.Minute,
	})
	if err == nil {
		r.t.Cleanup(func() { _ = client.Close() })
	}
	return session{client, r.t}, err
}

func (r *rig) dial() session {
	r.t.Helper()
	s, err := r.dialAs(r.db.Account, r.NativeAddress)
	chtest.Must(r.t, err)
	return s
}

// exec drops any result.
func (s session) exec(text string, settings ...ch.Setting) error {
	return s.Do(s.t.Context(), ch.Query{Body: text, Settings: settings, Result: new(proto.Results).Auto()})
}

func (s session) run(texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		chtest.Must(s.t, s.exec(text))
	}
}

// text returns the one String that a query gives.
func (s session) text(query string) string {
	s.t.Helper()
	var value proto.ColStr
	chtest.Must(s.t, s.Do(s.t.Context(), ch.Query{Body: query, Result: proto.Results{{Data: &value}}}))
	return value.First()
}

// insert sends one block with the column id.
func (s session) insert(table string, id uint64, settings ...ch.Setting) error {
	return s.Do(s.t.Context(), ch.Query{
		Body: "INSERT INTO " + table + " (id) VALUES", Settings: settings, Input: proto.Input{{Name: "id", Data: proto.ColUInt64{id}}},
	})
}

func set(name, value string) ch.Setting { return ch.Setting{Key: name, Value: value, Important: true} }

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// refused checks for an exception of either client.
func refused(t *testing.T, err error, code proto.Error, phrase string) {
	t.Helper()
	other, ok := errors.AsType[*clickhouse.Exception](err)
	if !ch.IsErr(err, code) && (!ok || other.Code != int32(code)) || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v, want %v with %q", err, code, phrase)
	}
}

// rawClient sends whatever bytes a test gives it.
type rawClient struct {
	net.Conn
	t  *testing.T
	in *proto.Reader
}

func dialRaw(t *testing.T, address string) *rawClient {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	chtest.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	chtest.Must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return &rawClient{conn, t, proto.NewReader(conn)}
}

func (r *rig) hello() []byte {
	var b proto.Buffer
	proto.ClientHello{Name: "raw", ProtocolVersion: proto.Version, Database: r.db.Name, User: r.db.User, Password: r.db.Password}.Encode(&b)
	return b.Buf
}

// login returns a client that has shaken hands.
func (r *rig) login(address string) *rawClient {
	r.t.Helper()
	c := dialRaw(r.t, address)
	c.send(r.hello())
	c.expect(proto.ServerCodeHello)
	chtest.Must(r.t, new(proto.ServerHello).DecodeAware(c.in, proto.Version))
	c.send([]byte{0})
	return c
}

func (c *rawClient) send(packets ...[]byte) {
	c.t.Helper()
	for _, p := range packets {
		_, err := c.Write(p)
		chtest.Must(c.t, err)
	}
}

func (c *rawClient) expect(want proto.ServerCode) {
	c.t.Helper()
	code, err := c.in.UVarInt()
	if chtest.Must(c.t, err); proto.ServerCode(code) != want {
		c.t.Fatalf("got packet %d, want %v", code, want)
	}
}

func (c *rawClient) block() (block proto.Block, results proto.Results) {
	c.t.Helper()
	_, err := c.in.Str()
	chtest.Must(c.t, err)
	chtest.Must(c.t, block.DecodeBlock(c.in, proto.Version, results.Auto()))
	return block, results
}

// header reads the opening of an insert, as text.
func (c *rawClient) header() string {
	c.t.Helper()
	c.expect(proto.ServerCodeTableColumns)
	var table proto.TableColumns
	chtest.Must(c.t, table.DecodeAware(c.in, proto.Version))
	c.expect(proto.ServerCodeData)
	_, err := c.in.Str()
	chtest.Must(c.t, err)
	var columns proto.ColInfoInput
	chtest.Must(c.t, new(proto.Block).DecodeBlock(c.in, proto.Version, &columns))
	for _, column := range columns {
		table.Second += column.Name + " " + string(column.Type) + "\n"
	}
	return table.Second
}

// outcome reads to the end of a reply, and returns its exception if it has one.
func (c *rawClient) outcome() error {
	c.t.Helper()
	for {
		code, err := c.in.UVarInt()
		switch {
		case err != nil:
			return err
		case proto.ServerCode(code) == proto.ServerCodeEndOfStream:
			return nil
		case proto.ServerCode(code) == proto.ServerCodeException:
			var e proto.Exception
			chtest.Must(c.t, e.DecodeAware(c.in, proto.Version))
			return &ch.Exception{Code: e.Code, Name: e.Name, Message: e.Message}
		case proto.ServerCode(code) == proto.ServerCodeProgress:
			chtest.Must(c.t, new(proto.Progress).DecodeAware(c.in, proto.Version))
		case proto.ServerCode(code) == proto.ServerCodeProfile:
			chtest.Must(c.t, new(proto.Profile).DecodeAware(c.in, proto.Version))
		default:
			c.block()
		}
	}
}

// queryPackets returns a Query and the empty block after it.
func queryPackets(text string, settings ...proto.Setting) []byte {
	var b proto.Buffer
	proto.Query{Body: text, Stage: proto.StageComplete, Settings: settings, Info: proto.ClientInfo{
		Query: proto.ClientQueryInitial, Interface: proto.InterfaceTCP, InitialAddress: "127.0.0.1:0", ProtocolVersion: proto.Version,
	}}.EncodeAware(&b, proto.Version)
	return append(b.Buf, dataPacket()...)
}

// dataPacket without columns ends the data.
func dataPacket(columns ...proto.InputColumn) []byte {
	var b proto.Buffer
	proto.ClientCodeData.Encode(&b)
	b.PutString("")
	block := proto.Block{Columns: len(columns), Info: proto.BlockInfo{BucketNum: -1}}
	if len(columns) > 0 {
		block.Rows = columns[0].Data.Rows()
	}
	if err := block.EncodeBlock(&b, proto.Version, columns); err != nil {
		panic(err)
	}
	return b.Buf
}

func ids(values ...uint64) []byte {
	return dataPacket(proto.InputColumn{Name: "id", Data: proto.ColUInt64(values)})
}
