package listen

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/activation"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
)

// handOverVariable holds Sockets as JSON. Other releases read it, so fields may be added but not changed.
const handOverVariable = "CHPROXY_WAL_HANDOVER"

// The keys of [server] that name a socket.
const (
	httpKey   = "listen"
	unixKey   = "unix_socket"
	nativeKey = "native_listen"
)

// Sockets are those that a program was started with, by their key in [server].
type Sockets map[string]Socket

// Socket is a listening socket and its idle connections, as file descriptors.
type Socket struct {
	Address string
	// Activated means that it came from systemd. Its address then replaces the configured one.
	Activated bool
	FD        int
	Conns     []int
	// States has a pipe with the state of each connection, or 0 if that has none.
	States []int
}

// Inherit returns what the last program handed over, or else what systemd passed. A socket of
// systemd's is for the native protocol if it is named "native", or has the port of nativeListen.
func Inherit(nativeListen func() string) (Sockets, error) {
	sockets := Sockets{}
	if text := os.Getenv(handOverVariable); text != "" {
		return sockets, errors.Join(json.Unmarshal([]byte(text), &sockets), os.Unsetenv(handOverVariable))
	}
	for _, file := range activation.Files(true) {
		listener, err := net.FileListener(file)
		if err = errors.Join(err, file.Close()); err != nil {
			return nil, fmt.Errorf("the socket %q from systemd is not a listening stream socket: %w", file.Name(), err)
		}
		key, address := httpKey, listener.Addr().String()
		if listener.Addr().Network() == "unix" {
			key = unixKey
		} else if file.Name() == "native" || port(address) == port(nativeListen()) {
			key = nativeKey
		}
		if other, taken := sockets[key]; taken {
			return nil, fmt.Errorf("systemd passed both %s and %s for server.%s, which takes one; if one is for the native protocol, set server.native_listen to it", other.Address, address, key)
		}
		fd, err := duplicate(listener)
		if err = errors.Join(err, listener.Close()); err != nil {
			return nil, err
		}
		sockets[key] = Socket{Address: address, Activated: true, FD: fd}
	}
	return sockets, nil
}

func port(address string) string { return address[strings.LastIndex(address, ":")+1:] }

// Configure returns the flags with the addresses of systemd's sockets, so that those are what is checked.
func (s Sockets) Configure(flags config.Flags) config.Flags {
	for key, field := range map[string]*string{httpKey: &flags.Listen, unixKey: &flags.UnixSocket, nativeKey: &flags.NativeListen} {
		if s[key].Activated {
			*field = s[key].Address
		}
	}
	return flags
}

// Variable returns the entry of the environment from which Inherit reads the sockets.
func (s Sockets) Variable() string {
	text, _ := json.Marshal(s) // plain data always marshals
	return handOverVariable + "=" + string(text)
}

func addresses(cfg config.Server) map[string]string {
	all := map[string]string{httpKey: cfg.Listen, unixKey: cfg.UnixSocket, nativeKey: cfg.NativeListen}
	maps.DeleteFunc(all, func(_, address string) bool { return address == "" })
	return all
}

// TryOthers opens and closes each configured socket that is not among s, while those are still in use.
func (s Sockets) TryOthers(cfg config.Server) error {
	for key, address := range addresses(cfg) {
		if s[key].Address == address {
			continue
		}
		samePort := func(held Socket) bool { return port(held.Address) == port(address) }
		if key != unixKey && slices.ContainsFunc(slices.Collect(maps.Values(s)), samePort) {
			address = strings.TrimSuffix(address, port(address)) + "0"
		}
		listener, err := listenOn(key, address)
		if err != nil {
			return err
		}
		_ = listener.Close() // it has served its purpose
	}
	return nil
}

func listenOn(key, address string) (net.Listener, error) {
	network := "tcp"
	if key == unixKey {
		network = "unix"
		removeDeadSocket(address)
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		return nil, fmt.Errorf("server.%s: %w", key, err)
	}
	return listener, nil
}

// removeDeadSocket clears what a killed process left, and leaves any other file for Listen to report.
func removeDeadSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	if conn, err := net.DialTimeout("unix", path, time.Second); err == nil {
		_ = conn.Close()
		return
	}
	_ = os.Remove(path)
}

// duplicate returns a descriptor of the socket that stays open through an exec.
func duplicate(socket io.Closer) (fd int, err error) {
	conn, ok := socket.(syscall.Conn)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(own uintptr) { fd, err = syscall.Dup(int(own)) })
	return fd, errors.Join(controlErr, err)
}
