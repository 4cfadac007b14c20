package config

import (
	"net"
	"path/filepath"
)

// URL returns where a command on the same host reaches the proxy.
func (s Server) URL() string {
	if s.Listen == "" {
		return "unix://" + absolute(s.UnixSocket)
	}
	host, port, _ := net.SplitHostPort(s.Listen) // Load has checked it
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	if s.TLSCertFile != "" {
		return "https://" + net.JoinHostPort(host, port)
	}
	return "http://" + net.JoinHostPort(host, port)
}

// absolute leaves the path as it is if the working directory is gone.
func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil {
		return whole
	}
	return path
}

func (c *Config) fileFlag() []string {
	if c.flags.File == "" {
		return nil
	}
	return []string{"--config", absolute(c.flags.File)}
}

// ClientFlags returns those with which a command on the same host finds this proxy. They hold no secret.
func (c *Config) ClientFlags() []string {
	if url := c.Server.URL(); c.flags.Listen != "" || c.flags.File == "" && url != Default().Server.URL() {
		return append(c.fileFlag(), "--url", url)
	}
	return c.fileFlag()
}

// ServeFlags returns those with which `check` tries what this proxy uses. They hold no secret.
func (c *Config) ServeFlags() []string {
	flags := c.fileFlag()
	if c.flags.ClickHouse != "" {
		flags = append(flags, "--clickhouse", c.ClickHouse.URL)
	}
	if c.flags.DataDir != "" {
		flags = append(flags, "--data-dir", absolute(c.Storage.Dir))
	}
	return flags
}
