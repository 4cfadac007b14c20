package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// process is a server that this run started on loopback.
type process struct {
	endpoint
	cmd    *exec.Cmd
	exited chan struct{}
	log    string
}

func build(ctx context.Context, program, dir string) (string, error) {
	binary := filepath.Join(dir, filepath.Base(program))
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", binary, "github.com/chproxy-wal/chproxy-wal/"+program)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", program, err, output)
	}
	return binary, nil
}

func freeAddress() (*url.URL, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return &url.URL{Scheme: "http", Host: listener.Addr().String()}, listener.Close()
}

// start runs a command until it answers HTTP at the endpoint.
func start(ctx context.Context, cmd *exec.Cmd, at endpoint, log string) (*process, error) {
	output, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{endpoint: at, cmd: cmd, exited: make(chan struct{}), log: log}
	go func() {
		_ = cmd.Wait() // ProcessState tells the same
		close(p.exited)
	}()
	// The first start of ClickHouse downloads it.
	deadline := time.After(8 * time.Minute)
	for {
		// A peer may not know the route, but any status shows that it listens.
		if status, _, _ := at.exchange(ctx, http.MethodGet, "/ping", ""); status != 0 {
			return p, nil
		}
		select {
		case <-time.After(2 * time.Millisecond):
			continue
		case <-p.exited:
		case <-deadline:
		case <-ctx.Done():
		}
		p.kill()
		text, _ := os.ReadFile(log)
		return nil, fmt.Errorf("%s did not start (%s):\n%s", cmd, cmd.ProcessState, text[max(0, len(text)-2000):])
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it has exited
	<-p.exited
}

func startClickHouse(ctx context.Context, dir, nativePort string) (*process, error) {
	binary, err := build(ctx, "internal/testing/devserver", dir)
	if err != nil {
		return nil, err
	}
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(binary, "serve", "--dir", filepath.Join(dir, "clickhouse"), "--port", address.Port(), "--tcp-port", nativePort)
	return start(ctx, cmd, endpoint{url: address}, filepath.Join(dir, "clickhouse.log"))
}

func (b *bench) newDataDir() (string, error) { return os.MkdirTemp(b.data, "run-") }

// startProxy runs chproxy-wal with its defaults, in a fresh directory if dir is empty.
func (b *bench) startProxy(ctx context.Context, upstream *url.URL, dir string, env ...string) (p *process, err error) {
	if dir == "" {
		if dir, err = b.newDataDir(); err != nil {
			return nil, err
		}
	}
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	args := slices.Concat(b.wrapper, []string{b.Binary, "serve", "--listen", address.Host, "--clickhouse", upstream.String(), "--data-dir", dir})
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), env...)
	if account := b.server.account; account != nil {
		password, _ := account.Password()
		cmd.Env = append(cmd.Env, "CHPROXY_WAL_CLICKHOUSE_USER="+account.Username(), "CHPROXY_WAL_CLICKHOUSE_PASSWORD="+password)
	}
	return start(ctx, cmd, endpoint{address, b.server.account}, dir+".log")
}

func (b *bench) startPeer(ctx context.Context) (*process, error) {
	dir, err := b.newDataDir()
	if err != nil {
		return nil, err
	}
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	// The values go in as arguments, so that they stay text. exec keeps the id that is measured and killed.
	script := "exec " + strings.NewReplacer("{listen}", `"$1"`, "{clickhouse}", `"$2"`, "{data}", `"$3"`).Replace(b.Peer)
	cmd := exec.Command("sh", "-c", script, "peer", address.Host, b.server.url.String(), dir)
	return start(ctx, cmd, endpoint{address, b.server.account}, dir+".log")
}

// usage is what a process has used since it started.
type usage struct {
	cpu             time.Duration
	rssMiB, peakMiB float64
	files           int
}

func (p *process) usage() (usage, error) {
	proc, err := procfs.NewProc(p.cmd.Process.Pid)
	if err != nil {
		return usage{}, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return usage{}, err
	}
	status, err := proc.NewStatus()
	if err != nil {
		return usage{}, err
	}
	files, err := proc.FileDescriptorsLen()
	return usage{
		cpu:    time.Duration(stat.CPUTime() * float64(time.Second)),
		rssMiB: float64(status.VmRSS) / (1 << 20), peakMiB: float64(status.VmHWM) / (1 << 20), files: files,
	}, err
}
