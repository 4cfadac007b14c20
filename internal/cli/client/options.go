package client

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
)

// Options say where the proxy is and who calls. The tags make them a command's flags. The
// variables include the proxy's own, so that inside its container a command needs no flags.
type Options struct {
	Config       string   `env:"CHPROXY_WAL_CONFIG" placeholder:"FILE" help:"The proxy's TOML file, for the address and the account that are not given."`
	URL          []string `sep:"none" env:"CHPROXY_WAL_URL" placeholder:"http://127.0.0.1:8124" help:"The proxy: http://host:port, https://host:port or unix:///path."`
	User         string   `env:"CHPROXY_WAL_USER,CHPROXY_WAL_CLICKHOUSE_USER" help:"ClickHouse user."`
	Password     string   `env:"CHPROXY_WAL_PASSWORD,CHPROXY_WAL_CLICKHOUSE_PASSWORD" help:"Its password. Prefer the variable: other users can see flags."`
	PasswordFile string   `env:"CHPROXY_WAL_CLICKHOUSE_PASSWORD_FILE" placeholder:"FILE" help:"A file that holds it."`
	Token        string   `env:"CHPROXY_WAL_TOKEN" help:"A token, in place of user and password."`
	CAFile       string   `name:"ca-file" env:"CHPROXY_WAL_CA_FILE" placeholder:"FILE" help:"PEM authorities to trust for https."`

	// trust is nil for the system's authorities.
	trust *tls.Config
}

// complete reads the files that the options name, and fills in what is not given.
func (o *Options) complete() (err error) {
	var addresses []string
	for _, list := range o.URL {
		if list != "" {
			addresses = append(addresses, config.SplitURLs(list)...)
		}
	}
	o.URL = addresses
	if o.PasswordFile != "" && o.Password == "" && o.Token == "" {
		password, err := config.ReadSecret(o.PasswordFile)
		if err != nil {
			return fmt.Errorf("--password-file: %w", err)
		}
		o.Password = password.Reveal()
	}
	if o.CAFile != "" {
		if o.trust, err = trustAuthorities(o.CAFile); err != nil {
			return fmt.Errorf("--ca-file: %w", err)
		}
	}
	// A caller who has said everything may have no right to read the proxy's file.
	if o.Config != "" && (len(o.URL) == 0 || o.Token == "" && (o.User == "" || o.Password == "")) {
		return o.readConfig()
	}
	if len(o.URL) == 0 {
		o.URL = []string{config.Default().Server.URL()}
	}
	return nil
}

func (o *Options) readConfig() error {
	cfg, err := config.Load(config.Flags{File: o.Config}, os.Environ())
	if err != nil {
		return err
	}
	if o.User = cmp.Or(o.User, cfg.ClickHouse.User); o.User == cfg.ClickHouse.User {
		o.Password = cmp.Or(o.Password, cfg.ClickHouse.Password.Reveal())
	}
	if len(o.URL) == 0 {
		o.URL = []string{cfg.Server.URL()}
	}
	if cfg.Server.TLSCertFile != "" && o.trust == nil && slices.Equal(o.URL, []string{cfg.Server.URL()}) {
		o.trust, err = trustOnly(cfg.Server.TLSCertFile)
	}
	return err
}

// Flags returns those that give another command the same proxy and caller. Secrets are left to the environment.
func (c *Client) Flags() (flags []string) {
	add := func(flag, value, variable string) {
		if value != "" && value != os.Getenv(variable) {
			flags = append(flags, flag, value)
		}
	}
	o := c.options
	add("--config", o.Config, "CHPROXY_WAL_CONFIG")
	if o.Config != "" || os.Getenv("CHPROXY_WAL_URL") != "" || c.address != config.Default().Server.URL() {
		add("--url", c.address, "CHPROXY_WAL_URL")
	}
	if o.User != "default" {
		add("--user", o.User, "CHPROXY_WAL_CLICKHOUSE_USER")
	}
	add("--password-file", o.PasswordFile, "CHPROXY_WAL_CLICKHOUSE_PASSWORD_FILE")
	add("--ca-file", o.CAFile, "CHPROXY_WAL_CA_FILE")
	return flags
}

func trustAuthorities(file string) (*tls.Config, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", file)
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: authorities}, nil
}

// trustOnly accepts just the first certificate of a file, whatever names it has. The proxy's own
// rarely names the address that it listens on.
func trustOnly(file string) (*tls.Config, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("server.tls_cert_file: %w", err)
	}
	own, rest := pem.Decode(text)
	for own != nil && own.Type != "CERTIFICATE" {
		own, rest = pem.Decode(rest)
	}
	if own == nil {
		return nil, fmt.Errorf("server.tls_cert_file: %s holds no PEM certificate", file)
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
		if !bytes.Equal(state.PeerCertificates[0].Raw, own.Bytes) {
			return errors.New("its certificate is not the one in server.tls_cert_file")
		}
		return nil
	}}, nil
}
