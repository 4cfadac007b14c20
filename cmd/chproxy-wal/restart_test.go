package main_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// rig is a proxy that is started through a symbolic link, in front of a table t.
type rig struct {
	*chtest.Proxy
	t     *testing.T
	db    *chtest.Database
	link  *chtest.Link
	table string
}

func newRig(t *testing.T, config string) *rig {
	t.Parallel()
	db := chtest.NewDatabase(t)
	r := &rig{t: t, db: db, link: chtest.NewLink(t, db.URL), table: db.Create("t", "id UInt64")}
	r.Proxy = chtest.NewProxy(t, chtest.ProxyOptions{ClickHouse: r.link.URL, Config: config, Program: filepath.Join(t.TempDir(), "chproxy-wal")})
	r.install(chtest.Binary(t))
	return r
}

func (r *rig) install(binary string) {
	_ = os.Remove(r.Program) // missing the first time
	chtest.Must(r.t, os.Symlink(binary, r.Program))
}

// signal returns when the log has the words once more than it had.
func (r *rig) signal(signal os.Signal, words string) {
	r.t.Helper()
	before := strings.Count(r.Log(), words)
	r.Signal(signal)
	chtest.Eventually(r.t, "the log says "+words, func() bool { return strings.Count(r.Log(), words) > before })
}

func (r *rig) restartInPlace() { r.signal(syscall.SIGUSR2, `"message":"ready"`) }

func (r *rig) configure(text string) {
	chtest.Must(r.t, os.WriteFile(r.ConfigFile, []byte(text), 0o600))
}

func TestNoInsertFailsInARestartInPlace(t *testing.T) {
	r := newRig(t, "")
	r.Native = r.db.NativeAddress()
	r.Start()
	conn, err := clickhouse.Open(&clickhouse.Options{
		Addr: []string{r.NativeAddress}, Auth: clickhouse.Auth{Database: r.db.Name, Username: r.Account.User, Password: r.Account.Password},
	})
	chtest.Must(t, err)
	defer conn.Close()
	overHTTP := func(id int64) error {
		if reply := r.Insert(r.table, "TSV", fmt.Sprintln(id)); !reply.OK() {
			return fmt.Errorf("%s", reply)
		}
		return nil
	}
	natively := func(id int64) error {
		batch, err := conn.PrepareBatch(t.Context(), "INSERT INTO t")
		if err == nil {
			err = batch.Append(uint64(id))
		}
		if err != nil {
			return err
		}
		return batch.Send()
	}

	var sent atomic.Int64
	var stop atomic.Bool
	var producers sync.WaitGroup
	for _, insert := range []func(int64) error{overHTTP, overHTTP, overHTTP, natively, natively} {
		chtest.Must(t, insert(sent.Add(1)))
		producers.Go(func() {
			for ; !stop.Load(); time.Sleep(2 * time.Millisecond) {
				if err := insert(sent.Add(1)); err != nil {
					t.Errorf("an insert failed: %v", err)
				}
			}
		})
	}
	for _, outage := range []func(){func() {}, r.link.Down, func() {}, r.link.Up} {
		outage()
		r.restartInPlace()
		mark := sent.Load()
		chtest.Eventually(t, "inserts go on", func() bool { return sent.Load() > mark+50 })
	}
	stop.Store(true)
	producers.Wait()
	r.Flush()
	if got, want := r.db.SQL("SELECT count(), uniqExact(id) FROM t"), fmt.Sprintf("%d\t%[1]d", sent.Load()); got != want {
		t.Errorf("the table has %q rows and ids, want %q", got, want)
	}
}

func TestABadBinaryOrConfigurationLeavesTheOldOneServing(t *testing.T) {
	r := newRig(t, "")
	r.Start()
	started := r.Status().Started

	r.configure("storage.max_dsik = '1GiB'")
	r.signal(syscall.SIGUSR2, "max_dsik")
	r.configure("storage.max_disk = '1GiB'")
	stranger, err := exec.LookPath("true")
	chtest.Must(t, err)
	r.install(stranger)
	r.signal(syscall.SIGUSR2, "does not answer as chproxy-wal would")
	r.install("missing")
	r.signal(syscall.SIGUSR2, "no such file")
	r.Insert(r.table, "TSV", "1\n").MustOK(t)
	if now := r.Status().Started; !now.Equal(started) {
		t.Errorf("the proxy of %s was replaced at %s", started, now)
	}

	r.signal(syscall.SIGHUP, `"keys":["storage.max_disk"]`)
	r.install(chtest.Binary(t))
	r.restartInPlace()
	if got := r.Status().Disk.MaxBytes; got != 1<<30 {
		t.Errorf("the quota is %d after the restart", got)
	}
}

func TestSIGTERMDoesNotWaitForAPausedTable(t *testing.T) {
	r := newRig(t, "server.shutdown_timeout = '1h'")
	r.Start()
	r.Do(chtest.Request{Path: "/v1/tables/" + r.table + "/pause"}).MustOK(t)
	r.Insert(r.table, "TSV", "1\n").MustOK(t)
	if code := r.Stop(); code != 0 || !strings.Contains(r.Log(), "rows remain on disk") {
		t.Errorf("the exit code is %d, or the log does not tell of the row", code)
	}
}

func TestAChangedSecretFileIsPickedUp(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	chtest.Must(t, os.WriteFile(file, []byte("the-first-admin-token"), 0o600))
	r := newRig(t, fmt.Sprintf("server.admin_token_file = %q", file))
	r.Start()
	admits := func(token string) bool {
		return r.Do(chtest.Request{Method: http.MethodGet, Path: "/v1/status", Header: http.Header{"Authorization": {"Bearer " + token}}}).OK()
	}
	chtest.Must(t, os.WriteFile(file, []byte("the-second-admin-token"), 0o600))
	chtest.Eventually(t, "the new token works", func() bool { return admits("the-second-admin-token") })
	if admits("the-first-admin-token") {
		t.Error("the old token still works")
	}
}

func TestSystemdPassesTheSocketAndHearsOfReadiness(t *testing.T) {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	chtest.Must(t, err)
	defer listener.Close()
	socket, err := listener.File()
	chtest.Must(t, err)
	defer socket.Close()
	dir, err := os.MkdirTemp("", "notify") // a socket's path must be short
	chtest.Must(t, err)
	defer os.RemoveAll(dir)
	notices, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(dir, "socket")})
	chtest.Must(t, err)
	defer notices.Close()
	hear := func(state string) {
		t.Helper()
		text := make([]byte, 256)
		chtest.Must(t, notices.SetDeadline(time.Now().Add(time.Minute)))
		if n, err := notices.Read(text); !strings.HasPrefix(string(text[:n]), state) {
			t.Fatalf("want %s, got %q and %v", state, text[:n], err)
		}
	}

	cmd := exec.Command("sh", "-c", `LISTEN_PID=$$ exec "$@"`, "sh", chtest.Binary(t), "serve", "--data-dir", t.TempDir(), "--clickhouse", "http://"+chtest.FreeAddress(t))
	cmd.Env, cmd.ExtraFiles = []string{"LISTEN_FDS=1", "NOTIFY_SOCKET=" + notices.LocalAddr().String()}, []*os.File{socket}
	chtest.Must(t, cmd.Start())
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	ping := func() {
		chtest.Do("http://"+listener.Addr().String(), chtest.Request{Method: http.MethodGet, Path: "/ping"}).MustOK(t)
	}
	hear("READY=1")
	ping()
	chtest.Must(t, cmd.Process.Signal(syscall.SIGUSR2))
	hear("RELOADING=1")
	hear("READY=1")
	ping()
	chtest.Must(t, cmd.Process.Signal(syscall.SIGTERM))
	hear("STOPPING=1")
}
