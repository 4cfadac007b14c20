package listen

import (
	"context"
	"net"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
)

// Native is the server of the native protocol. See native.Server.
type Native interface {
	Start(listener net.Listener)
	Reload(cfg *config.Config) error
	Shutdown(ctx context.Context)
}

// opensNative reports whether a connection's first bytes are a native client's Hello.
func opensNative(first []byte) bool { return len(first) > 0 && first[0] == byte(proto.ClientCodeHello) }

// wrongPort returns the packet for a native client that has connected to the HTTP port.
func wrongPort(cfg config.Server) []byte {
	advice := "Have the client use HTTP, or set server.native_listen to give the native protocol a port"
	if _, port, err := net.SplitHostPort(cfg.NativeListen); err == nil {
		advice = "For the native protocol use port " + port
	}
	var b proto.Buffer
	proto.ServerCodeException.Encode(&b)
	e := proto.Exception{Code: proto.ErrClientHasConnectedToWrongPort, Name: "DB::Exception", Message: "DB::Exception: This port of chproxy-wal speaks HTTP. " + advice}
	e.EncodeAware(&b, 0)
	return b.Buf
}
