package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
)

const nativeListen = "127.0.0.1:9001"

const sampleTable = `CREATE TABLE IF NOT EXISTS events (
	time DateTime64(3) DEFAULT now64(3),
	id UInt64,
	message String
) ENGINE = MergeTree ORDER BY (time, id) SETTINGS non_replicated_deduplication_window = 10000`

const instructions = `
The proxy is at %[1]s, in front of ClickHouse at %[2]s.

Insert a row:
  curl%[3]s '%[1]s/?query=INSERT+INTO+events+FORMAT+JSONEachRow' -d '{"id": 1, "message": "hello"}'

Read it back, a second later:
  curl%[3]s '%[1]s/' -d 'SELECT * FROM events'

Watch it at %[1]s/ui/ or with: %[4]s status --watch --url %[1]s
`

type demoCommand struct {
	Proxy  string `arg:"" help:"The chproxy-wal binary."`
	Config string `env:"CHPROXY_WAL_CONFIG" help:"The proxy's TOML file."`
	Dir    string `default:".dev" help:"Where the local ClickHouse keeps its tables."`
}

// Run ends both servers on Ctrl-C: the proxy first, so that it can ship what it holds.
func (c *demoCommand) Run() error {
	cfg, err := config.Load(config.Flags{File: c.Config}, os.Environ())
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	upstream := cfg.ClickHouse.URLs()[0]
	var local *child
	var again string
	// A server that already has the default address counts as configured.
	if cfg.ClickHouse.URL == config.Default().ClickHouse.URL && !listening("127.0.0.1:8123") {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		// Something else may have that port, and ClickHouse would then not start.
		nativePort := "9000"
		if listening("127.0.0.1:9000") {
			nativePort, again = "19000", " NATIVE_PORT=19000"
			if err := os.Setenv("CHPROXY_WAL_CLICKHOUSE_NATIVE_ADDRESS", "127.0.0.1:"+nativePort); err != nil {
				return err
			}
		}
		if local, err = start(ctx, "127.0.0.1:8123", self, "serve", "--dir", filepath.Join(c.Dir, "clickhouse"), "--tcp-port", nativePort); err != nil {
			return err
		}
		defer local.stop()
	}
	if err := createSample(ctx, cfg.ClickHouse); err != nil {
		return fmt.Errorf("creating the table events at %s: %w", upstream, err)
	}

	address, args := cfg.Server.Listen, []string{"serve"}
	if strings.HasPrefix(address, ":") {
		address = "127.0.0.1" + address
	}
	if address == "" || listening(address) {
		return fmt.Errorf("server.listen (%q) must be a free address; set CHPROXY_WAL_SERVER_LISTEN", address)
	}
	if c.Config != "" {
		args = append(args, "--config", c.Config)
	}
	native := cfg.Server.NativeListen
	if native == "" && !listening(nativeListen) {
		native = nativeListen
		if err := os.Setenv("CHPROXY_WAL_SERVER_NATIVE_LISTEN", native); err != nil {
			return err
		}
	}
	proxy, err := start(ctx, address, c.Proxy, args...)
	if err != nil {
		return err
	}
	defer proxy.stop()

	scheme, login := "http://", ""
	if cfg.Server.TLSCertFile != "" {
		scheme = "https://"
	}
	if cfg.ClickHouse.User != "default" || cfg.ClickHouse.Password != "" {
		login = " -u " + cfg.ClickHouse.User
	}
	fmt.Printf(instructions, scheme+address, upstream, login, c.Proxy)
	if native != "" {
		fmt.Printf("Clients of the native protocol connect to %s.\n", native)
	} else {
		fmt.Printf("The native protocol is off, since %s is taken; set CHPROXY_WAL_SERVER_NATIVE_LISTEN.\n", nativeListen)
	}
	if local != nil {
		fmt.Printf("Try an outage: `kill %d` stops ClickHouse, and `make clickhouse%s` brings it back.\n", local.cmd.Process.Pid, again)
	}
	fmt.Print("Ctrl-C stops what this command started.\n\n")

	select {
	case <-ctx.Done():
		return nil
	case <-proxy.exited:
		return fmt.Errorf("the proxy stopped: %s", proxy.cmd.ProcessState)
	}
}

func createSample(ctx context.Context, account config.ClickHouse) error {
	target := account.URLs()[0] + "/"
	if account.Database != "" {
		target += "?database=" + url.QueryEscape(account.Database)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target, strings.NewReader(sampleTable))
	if err != nil {
		return err
	}
	request.SetBasicAuth(account.User, account.Password.Reveal())
	trust, err := account.TLS()
	if err != nil {
		return err
	}
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		message, _ := io.ReadAll(io.LimitReader(reply.Body, 4096))
		return errors.New(strings.TrimSpace(string(message)))
	}
	return nil
}

type child struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// start returns once the program listens on address.
func start(ctx context.Context, address, program string, args ...string) (*child, error) {
	c := &child{cmd: exec.Command(program, args...), exited: make(chan struct{})}
	c.cmd.Stdout, c.cmd.Stderr = os.Stdout, os.Stderr
	// In the terminal's own group, both would get Ctrl-C at the same moment.
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = c.cmd.Wait() // ProcessState tells the same
		close(c.exited)
	}()
	for !listening(address) {
		select {
		case <-c.exited:
			return nil, fmt.Errorf("%s did not start: %s", program, c.cmd.ProcessState)
		case <-ctx.Done():
			c.stop()
			return nil, errors.New("interrupted")
		case <-time.After(50 * time.Millisecond):
		}
	}
	return c, nil
}

func (c *child) stop() {
	_ = c.cmd.Process.Signal(syscall.SIGTERM) // fails only if it has exited
	<-c.exited
}

func listening(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	return err == nil && conn.Close() == nil
}
