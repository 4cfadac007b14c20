package chtest

import (
	"cmp"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// Binary returns the path of chproxy-wal, built once per test binary and set of build tags.
func Binary(t testing.TB, tags ...string) string {
	t.Helper()
	binary, err := build("cmd/chproxy-wal", tags...)
	Must(t, err)
	return binary
}

// ProxyOptions say how to run `chproxy-wal serve`. A test may change them before the next Start.
type ProxyOptions struct {
	// ClickHouse is the --clickhouse flag, left out if empty.
	ClickHouse string
	// Native is clickhouse.native_address. With it, the proxy serves that protocol at NativeAddress.
	Native string
	// DataDir defaults to a fresh directory.
	DataDir string
	// Config is the text of a TOML file.
	Config string
	// Env holds "NAME=value" pairs. The caller's own CHPROXY_WAL_ variables are not passed on.
	Env []string
	// Tags are build tags.
	Tags []string
	// Program is a path to run in place of Binary's.
	Program string
}

// Proxy is the real binary as a process. It is killed when the test ends, and a failed test
// shows its log.
type Proxy struct {
	ProxyOptions
	// URL and the addresses stay the same across restarts.
	URL, Address, NativeAddress string
	// ConfigFile is where Start writes Config.
	ConfigFile string
	// Account signs the helpers' requests that name no other.
	Account Account

	t   testing.TB
	log string
	run *process
}

// NewProxy prepares a proxy without starting it.
func NewProxy(t testing.TB, options ProxyOptions) *Proxy {
	t.Helper()
	dir, address := t.TempDir(), FreeAddress(t)
	options.DataDir = cmp.Or(options.DataDir, filepath.Join(dir, "data"))
	p := &Proxy{ProxyOptions: options, URL: "http://" + address, Address: address, Account: admin(),
		ConfigFile: filepath.Join(dir, "config.toml"), t: t, log: filepath.Join(dir, "proxy.log")}
	t.Cleanup(func() {
		p.Kill()
		if _, race, found := strings.Cut(p.Log(), "WARNING: DATA RACE"); found {
			t.Errorf("the proxy has a data race:%.6000s", race)
		}
		if t.Failed() {
			t.Logf("the log of the proxy at %s ends:\n%s", address, tail(p.log))
		}
	})
	return p
}

// StartProxy returns a proxy that answers.
func StartProxy(t testing.TB, options ProxyOptions) *Proxy {
	t.Helper()
	p := NewProxy(t, options)
	p.Start()
	return p
}

// Spawn starts the process without waiting for it to answer, for a run that should end by itself.
func (p *Proxy) Spawn() {
	p.t.Helper()
	if p.Running() {
		p.t.Fatal("the proxy is still running")
	}
	Must(p.t, os.WriteFile(p.ConfigFile, []byte(p.Config), 0o600))
	args := []string{"serve", "--config", p.ConfigFile, "--listen", p.Address, "--data-dir", p.DataDir}
	if p.ClickHouse != "" {
		args = append(args, "--clickhouse", p.ClickHouse)
	}
	environ := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "CHPROXY_WAL_") })
	// The shared server has the tables of all tests. A later value in Env wins.
	environ = append(environ, "CHPROXY_WAL_CLICKHOUSE_LEARN_TABLES=none")
	if a := admin(); a != (Account{User: "default"}) {
		environ = append(environ, "CHPROXY_WAL_CLICKHOUSE_USER="+a.User, "CHPROXY_WAL_CLICKHOUSE_PASSWORD="+a.Password)
	}
	if p.Native != "" {
		if p.NativeAddress == "" {
			p.NativeAddress = FreeAddress(p.t)
		}
		environ = append(environ, "CHPROXY_WAL_SERVER_NATIVE_LISTEN="+p.NativeAddress, "CHPROXY_WAL_CLICKHOUSE_NATIVE_ADDRESS="+p.Native)
	}
	run, err := spawn(p.log, append(environ, p.Env...), cmp.Or(p.Program, Binary(p.t, p.Tags...)), args...)
	Must(p.t, err)
	p.run = run
}

// Start starts the process and waits until it answers.
func (p *Proxy) Start() {
	p.t.Helper()
	p.Spawn()
	if err := p.run.await(p.URL, waitLimit); err != nil {
		p.t.Fatalf("starting the proxy: %v", err)
	}
}

// Kill ends the process with SIGKILL, if it runs.
func (p *Proxy) Kill() { p.run.kill() }

// Restart is Kill, then Start.
func (p *Proxy) Restart() {
	p.t.Helper()
	p.Kill()
	p.Start()
}

// Signal sends the process a signal.
func (p *Proxy) Signal(signal os.Signal) {
	p.t.Helper()
	Must(p.t, p.run.cmd.Process.Signal(signal))
}

// Stop sends SIGTERM and returns the exit code.
func (p *Proxy) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait returns the exit code once the process has ended, or -1 if a signal ended it.
func (p *Proxy) Wait() int {
	p.t.Helper()
	select {
	case <-p.run.exited:
	case <-time.After(waitLimit):
		p.t.Fatal("the proxy did not exit")
	}
	client.CloseIdleConnections()
	return p.run.cmd.ProcessState.ExitCode()
}

// Running reports whether the process has started and not ended.
func (p *Proxy) Running() bool {
	if p.run == nil {
		return false
	}
	select {
	case <-p.run.exited:
		return false
	default:
		return true
	}
}

// PID returns the id of the latest process.
func (p *Proxy) PID() int { return p.run.cmd.Process.Pid }

// Log returns the output of all runs so far.
func (p *Proxy) Log() string {
	text, _ := os.ReadFile(p.log) // missing before the first run
	return string(text)
}

// Do sends the proxy a request.
func (p *Proxy) Do(r Request) Reply { return Do(p.URL, p.Account.sign(r)) }

// Get sends a GET for a path, which may have a query.
func (p *Proxy) Get(path string) Reply { return p.Do(Request{Method: http.MethodGet, Path: path}) }

// Insert posts rows on the ClickHouse-compatible route. params are names and values in turn.
func (p *Proxy) Insert(table, format, body string, params ...string) Reply {
	return p.Do(insertRequest(table, format, body, params))
}

// Flush fails the test unless all that was acknowledged gets confirmed or quarantined.
func (p *Proxy) Flush() {
	p.t.Helper()
	p.Do(Request{Path: "/v1/flush", Params: Params("timeout", waitLimit.String())}).MustOK(p.t)
}

// Status returns /v1/status.
func (p *Proxy) Status() report.Status {
	p.t.Helper()
	return Decode[report.Status](p.t, p.Get("/v1/status"))
}

// Table returns the status of the table "db.t", or the zero Table if it has no queue.
func (p *Proxy) Table(name string) report.Table {
	p.t.Helper()
	for _, table := range p.Status().Tables {
		if table.Table == name {
			return table
		}
	}
	return report.Table{}
}

// AwaitLearnt returns once the proxy has learnt the table "db.t" so many times, or once. It needs the log level debug.
func (p *Proxy) AwaitLearnt(table string, times ...int) {
	p.t.Helper()
	Eventually(p.t, table+" is learnt", func() bool {
		return strings.Count(p.Log(), `"learnt":"`+table+`"`) >= cmp.Or(append(times, 1)...)
	})
}
