package config

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"
)

// NativeAddress is where a server speaks the native protocol.
type NativeAddress struct {
	// Host has a port.
	Host   string
	Secure bool
}

func (a NativeAddress) String() string {
	if a.Secure {
		return "tls://" + a.Host
	}
	return "tcp://" + a.Host
}

// This error does not quote the value, which may hold a password by mistake.
var errNativeAddress = errors.New("clickhouse.native_address: want host:port, tcp://host:port or tls://host:port, several separated by commas")

// NativeAddresses returns the servers in order of preference. What clickhouse.native_address leaves
// out follows clickhouse.url: the hosts, and whether to use TLS. The ports are ClickHouse's usual ones.
func (c ClickHouse) NativeAddresses() (all []NativeAddress, err error) {
	list := c.URLs()
	if c.NativeAddress != "" {
		list = strings.Split(c.NativeAddress, ",")
	}
	for _, text := range list {
		if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
			text = "//" + text
		}
		u, err := url.Parse(text)
		if err != nil || u.Hostname() == "" {
			return nil, errNativeAddress
		}
		secure, port := u.Scheme == "tls" || u.Scheme == "" && strings.HasPrefix(c.URL, "https:"), u.Port()
		switch {
		case c.NativeAddress == "":
			secure, port = u.Scheme == "https", ""
		case u.Scheme != "" && u.Scheme != "tcp" && u.Scheme != "tls", u.User != nil, strings.Trim(u.Path, "/")+u.RawQuery != "":
			return nil, errNativeAddress
		}
		if secure {
			port = cmp.Or(port, "9440")
		}
		all = append(all, NativeAddress{net.JoinHostPort(u.Hostname(), cmp.Or(port, "9000")), secure})
	}
	return all, nil
}

func (c ClickHouse) validateNative() error {
	_, err := c.NativeAddresses()
	return err
}
