package chtest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// workspace holds what must outlive single tests, but not the test binary.
type workspace struct {
	dir string
	// group is the process group of every server started here.
	group int
	// lifeline is closed by the kernel when the test binary dies. Two shells wait for that: one
	// kills the group, the other removes dir.
	lifeline *os.File
}

var openWorkspace = sync.OnceValues(func() (*workspace, error) {
	dir, err := os.MkdirTemp("", "chtest-")
	if err != nil {
		return nil, err
	}
	waiting, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer waiting.Close()
	killer := exec.Command("sh", "-c", `read _; kill -s KILL 0`)
	remover := exec.Command("sh", "-c", `read _; sleep 1; rm -rf "$0"`, dir)
	for _, shell := range []*exec.Cmd{killer, remover} {
		shell.Stdin, shell.SysProcAttr = waiting, &syscall.SysProcAttr{Setpgid: true}
		if err := shell.Start(); err != nil {
			return nil, err
		}
	}
	return &workspace{dir: dir, group: killer.Process.Pid, lifeline: lifeline}, nil
})

// The ports lie below the ephemeral range, so that no client takes one during a restart.
const firstPort, portCount = 10000, 8000

var ports = struct {
	sync.Mutex
	next  int
	locks *os.File
}{next: rand.IntN(portCount)}

// reservePort locks the port's byte in a file that all test binaries share, until this one ends.
func reservePort() (port int, err error) {
	ports.Lock()
	defer ports.Unlock()
	if ports.locks == nil {
		name := filepath.Join(os.TempDir(), fmt.Sprintf("chtest-ports-%d", os.Getuid()))
		if ports.locks, err = os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
			return 0, err
		}
	}
	for range portCount {
		ports.next++
		port = firstPort + ports.next%portCount
		lock := syscall.Flock_t{Type: syscall.F_WRLCK, Start: int64(port), Len: 1}
		if syscall.FcntlFlock(ports.locks.Fd(), syscall.F_SETLK, &lock) != nil {
			continue
		}
		// A child forked while the probe is open would keep the port until its exec.
		syscall.ForkLock.RLock()
		probe, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
		if err == nil {
			err = probe.Close()
		}
		syscall.ForkLock.RUnlock()
		if err == nil {
			return port, nil
		}
	}
	return 0, errors.New("no free port")
}

// FreeAddress returns a loopback "host:port" that nothing listens on and no other test will get.
func FreeAddress(t testing.TB) string {
	t.Helper()
	port, err := reservePort()
	Must(t, err)
	return "127.0.0.1:" + strconv.Itoa(port)
}

var builds sync.Map // a build's name → func() (string, error)

// Race is a tag for Binary and ProxyOptions. If the tests run under the race detector, the proxy
// then does too, and a race in it fails the test.
const Race = "racecheck"

// UnderRaceDetector reports whether the tests were built with -race, which makes them several times slower.
func UnderRaceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// build compiles one of this module's programs, once per test binary.
func build(program string, tags ...string) (string, error) {
	name := strings.Join(append([]string{filepath.Base(program)}, tags...), "-")
	once, _ := builds.LoadOrStore(name, sync.OnceValues(func() (string, error) {
		w, err := openWorkspace()
		if err != nil {
			return "", err
		}
		binary := filepath.Join(w.dir, name, filepath.Base(program))
		// CGO_ENABLED stays as it is, so that the packages which the tests and the linter have compiled serve here too.
		race := fmt.Sprint("-race=", slices.Contains(tags, Race) && UnderRaceDetector())
		cmd := exec.Command("go", "build", race, "-buildvcs=false", "-ldflags=-w", "-tags="+strings.Join(tags, ","),
			"-o", binary, "github.com/chproxy-wal/chproxy-wal/"+program)
		cmd.Dir = startDir
		if output, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("building %s: %w\n%s", program, err, output)
		}
		return binary, nil
	}))
	return once.(func() (string, error))()
}

// startDir is inside the module, wherever a test moves later.
var startDir, _ = os.Getwd()

// process is one run of a server.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// spawn appends the program's output to the file log.
func spawn(log string, environ []string, program string, args ...string) (*process, error) {
	w, err := openWorkspace()
	if err != nil {
		return nil, err
	}
	output, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	p := &process{cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.Env = output, output, environ
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: w.group}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // ProcessState tells the same
		close(p.exited)
	}()
	return p, nil
}

// await returns once the process answers HTTP at base.
func (p *process) await(base string, limit time.Duration) error {
	deadline := time.After(limit)
	for Do(base, Request{Method: http.MethodGet, Path: "/ping"}).Status == 0 {
		select {
		case <-p.exited:
			return fmt.Errorf("it ended with %s", p.cmd.ProcessState)
		case <-deadline:
			p.kill()
			return fmt.Errorf("it did not answer in %s", limit)
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

func (p *process) kill() {
	if p == nil {
		return
	}
	_ = p.cmd.Process.Kill() // fails only if it has exited
	<-p.exited
	client.CloseIdleConnections()
}

func tail(file string) string {
	text, _ := os.ReadFile(file)
	return string(text[max(0, len(text)-8000):])
}
