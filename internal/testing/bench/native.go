package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/google/uuid"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
)

// native is throughput over the native protocol, with uncompressed blocks as clickhouse-go sends them by default.
func (b *bench) native(ctx context.Context) error {
	if b.NativeAddress == "" {
		fmt.Println("skipped: with --clickhouse, it needs --native-address")
		return nil
	}
	listen, err := freeAddress()
	if err != nil {
		return err
	}
	direct, proxy := directContender, b.proxyContender()
	direct.native, proxy.native = b.NativeAddress, listen.Host
	proxy.start = func(ctx context.Context) (*process, error) {
		return b.startProxy(ctx, b.server.url, "", "CHPROXY_WAL_SERVER_NATIVE_LISTEN="+listen.Host, "CHPROXY_WAL_CLICKHOUSE_NATIVE_ADDRESS=tcp://"+b.NativeAddress)
	}
	printHeading("rows/insert")
	for _, rows := range b.Rows {
		if err := b.compare(ctx, []contender{direct, proxy}, webLogs, rows); err != nil {
			return err
		}
	}
	return nil
}

// newNativeLoad sends webLogs. As a driver does, it waits for the table's columns before each block.
func newNativeLoad(address string, account *url.Userinfo, table string, rows int) (*load, error) {
	l := &load{target: endpoint{url: &url.URL{Scheme: "tcp", Host: address}}, rows: rows, connections: connectionsFor(rows)}
	var hello, query proto.Buffer
	password, _ := account.Password()
	proto.ClientHello{Name: "bench", ProtocolVersion: format.BlockRevision, User: cmp.Or(account.Username(), "default"), Password: password}.Encode(&hello)
	proto.Query{
		Body: "INSERT INTO " + table + " VALUES", Stage: proto.StageComplete, Settings: []proto.Setting{{Key: "async_insert", Value: "0", Important: true}},
		Info: proto.ClientInfo{Query: proto.ClientQueryInitial, Interface: proto.InterfaceTCP, InitialAddress: "127.0.0.1:0", ProtocolVersion: format.BlockRevision},
	}.EncodeAware(&query, format.BlockRevision)
	if err := putData(&query, 0, nil); err != nil {
		return nil, err
	}
	for _, body := range webLogs.bodies(rows, 1) {
		var blocks proto.Buffer
		columns, err := webLogColumns(body)
		if err = errors.Join(err, putData(&blocks, rows, columns), putData(&blocks, 0, nil)); err != nil {
			return nil, err
		}
		l.requests = append(l.requests, blocks.Buf)
	}
	l.greet = func(conn net.Conn, replies *bufio.Reader) error {
		_, err := exchangePackets(conn, replies, hello.Buf, proto.ServerCodeHello)
		if err == nil {
			_, err = conn.Write([]byte{0}) // no quota key
		}
		return err
	}
	l.exchange = func(conn net.Conn, replies *bufio.Reader, blocks []byte) (ok, closing bool, err error) {
		if ok, err = exchangePackets(conn, replies, query.Buf, proto.ServerCodeData); ok {
			ok, err = exchangePackets(conn, replies, blocks, proto.ServerCodeEndOfStream)
		}
		return ok, !ok, err
	}
	return l, nil
}

func putData(b *proto.Buffer, rows int, columns proto.Input) error {
	proto.ClientCodeData.Encode(b)
	b.PutString("")
	return proto.Block{Info: proto.BlockInfo{BucketNum: -1}, Columns: len(columns), Rows: rows}.EncodeBlock(b, format.BlockRevision, columns)
}

func webLogColumns(body string) (proto.Input, error) {
	var (
		ts              = new(proto.ColDateTime64).WithPrecision(proto.PrecisionMilli)
		service, method = new(proto.ColStr).LowCardinality(), new(proto.ColStr).LowCardinality()
		tags            = new(proto.ColStr).Array()
		ids             proto.ColUUID
		path, agent     proto.ColStr
		status          proto.ColUInt16
		size            proto.ColUInt64
		latency         proto.ColFloat64
		ip              proto.ColIPv4
	)
	for line := range strings.Lines(body) {
		var row struct {
			TS, Service, Method, Path, Agent string
			ID                               uuid.UUID `json:"request_id"`
			Status                           uint16
			Bytes                            uint64
			Latency                          float64
			IP                               netip.Addr
			Tags                             []string
		}
		unreadable := json.Unmarshal([]byte(line), &row)
		at, err := time.Parse(time.DateTime, row.TS)
		if err = errors.Join(unreadable, err); err != nil {
			return nil, err
		}
		ts.Append(at)
		service.Append(row.Service)
		method.Append(row.Method)
		path.Append(row.Path)
		agent.Append(row.Agent)
		tags.Append(row.Tags)
		ids, status, size, latency, ip = append(ids, row.ID), append(status, row.Status), append(size, row.Bytes), append(latency, row.Latency), append(ip, proto.ToIPv4(row.IP))
	}
	return proto.Input{
		{Name: "ts", Data: ts}, {Name: "request_id", Data: ids}, {Name: "service", Data: service}, {Name: "method", Data: method},
		{Name: "path", Data: path}, {Name: "status", Data: status}, {Name: "bytes", Data: size}, {Name: "latency", Data: latency},
		{Name: "ip", Data: ip}, {Name: "agent", Data: agent}, {Name: "tags", Data: tags},
	}, nil
}

// layouts give the fields of packets, a letter for each: a number, a string or a block.
var layouts = map[proto.ServerCode]string{
	proto.ServerCodeHello: "snnnssn", proto.ServerCodeData: "sb", proto.ServerProfileEvents: "sb", proto.ServerCodeLog: "sb",
	proto.ServerCodeProgress: "nnnnnn", proto.ServerCodeTableColumns: "ss", proto.ServerCodeEndOfStream: "",
}

// exchangePackets sends a request, and skips packets up to and with the awaited one. It reports
// false for an exception, after which the connection must be closed.
func exchangePackets(conn net.Conn, r *bufio.Reader, request []byte, awaited proto.ServerCode) (bool, error) {
	_, err := conn.Write(request)
	for err == nil {
		var code byte
		if code, err = r.ReadByte(); err != nil || proto.ServerCode(code) == proto.ServerCodeException {
			break
		}
		layout, known := layouts[proto.ServerCode(code)]
		if !known {
			return false, fmt.Errorf("unexpected packet %d", code)
		}
		if err = skipFields(r, layout); proto.ServerCode(code) == awaited {
			return err == nil, err
		}
	}
	return false, err
}

func skipFields(r *bufio.Reader, layout string) (err error) {
	for i := 0; i < len(layout) && err == nil; i++ {
		var n uint64
		if layout[i] == 'b' {
			_, err = format.CopyBlock(io.Discard, r, format.BlockRevision, nil)
		} else if n, err = binary.ReadUvarint(r); err == nil && layout[i] == 's' {
			_, err = r.Discard(int(n))
		}
	}
	return err
}
