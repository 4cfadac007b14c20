package send_test

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// rig is the built proxy, a table t, and a directory in which the command runs.
type rig struct {
	*chtest.Proxy
	t          *testing.T
	db         *chtest.Database
	table, dir string
}

func newRig(t *testing.T, config string) *rig {
	t.Parallel()
	r := &rig{t: t, db: chtest.NewDatabase(t), dir: t.TempDir()}
	r.table = r.db.Create("t", "id UInt64, s String")
	r.Proxy = chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: r.db.URL, Config: config})
	return r
}

// run is `chproxy-wal send` as a process.
type run struct {
	t     *testing.T
	cmd   *exec.Cmd
	stdin io.WriteCloser
	log   string
}

func (r *rig) start(args ...string) *run {
	r.t.Helper()
	cmd := exec.CommandContext(r.t.Context(), chtest.Binary(r.t), append([]string{"send", "--table", r.table}, args...)...)
	cmd.Dir, cmd.Env = r.dir, []string{"CHPROXY_WAL_URL=" + r.URL, "CHPROXY_WAL_USER=" + r.db.User, "CHPROXY_WAL_PASSWORD=" + r.db.Password}
	log, err := os.CreateTemp(r.dir, "log")
	chtest.Must(r.t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	stdin, err := cmd.StdinPipe()
	chtest.Must(r.t, err)
	chtest.Must(r.t, cmd.Start())
	return &run{r.t, cmd, stdin, log.Name()}
}

func (c *run) output() string {
	text, err := os.ReadFile(c.log)
	chtest.Must(c.t, err)
	return string(text)
}

func (c *run) write(text string) *run {
	c.t.Helper()
	if _, err := io.WriteString(c.stdin, text); err != nil {
		c.t.Fatal(err, "\n", c.output())
	}
	return c
}

func (c *run) says(words string) {
	c.t.Helper()
	chtest.Eventually(c.t, "it says "+words, func() bool { return strings.Contains(c.output(), words) })
}

// exits ends the input, and wants an exit code and words.
func (c *run) exits(code int, words ...string) string {
	c.t.Helper()
	_ = c.stdin.Close()
	_ = c.cmd.Wait() // the code is compared
	ok, output := c.cmd.ProcessState.ExitCode() == code, c.output()
	for _, word := range words {
		ok = ok && strings.Contains(output, word)
	}
	if !ok {
		c.t.Fatalf("want exit code %d and %q, got %s and:\n%s", code, words, c.cmd.ProcessState, output)
	}
	return output
}

func (r *rig) save(name, content string) string {
	r.t.Helper()
	chtest.Must(r.t, os.WriteFile(filepath.Join(r.dir, name), []byte(content), 0o600))
	return name
}

func (r *rig) holds(query, want string) {
	r.t.Helper()
	r.Flush()
	if got := r.db.SQL(query + " FORMAT Values"); got != want {
		r.t.Errorf("%s\n got %s\nwant %s", query, got, want)
	}
}

func (r *rig) hasIDs(want string) {
	r.t.Helper()
	r.holds("SELECT arraySort(groupArray(id)) FROM t", "(["+want+"])")
}

func (r *rig) accepted(rows int64) {
	r.t.Helper()
	chtest.Eventually(r.t, fmt.Sprint(rows, " rows are accepted"), func() bool { return r.Table(r.table).AcceptedRows >= rows })
}

func TestAMillionRowsArriveOnceThroughThreeKills(t *testing.T) {
	r := newRig(t, "[shipping]\nlog_flush_delay = '100ms'")
	const rows = 1_000_000
	text := []byte("s,id\n")
	for id := range rows {
		text = fmt.Appendf(text, "\"row\n%d\",%[1]d\n", id)
	}
	c := r.start("--format", "csv")
	for quarter := range 4 {
		// The cuts fall anywhere, and the kill comes while the quarter is on its way.
		c.write(string(text[quarter*len(text)/4 : (quarter+1)*len(text)/4]))
		if quarter < 3 {
			r.accepted(1)
			r.Restart()
		}
	}
	c.exits(0, "1,000,000 rows acknowledged")
	r.holds("SELECT count(), uniqExact(id), max(id), countIf(s != concat('row\\n', toString(id))) FROM t", "(1000000,1000000,999999,0)")
}

// relay passes connections on, and can lose what the proxy replies.
type relay struct {
	net.Listener
	deaf  atomic.Bool
	heard atomic.Int64
}

func newRelay(t *testing.T, address string) *relay {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	chtest.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	r := &relay{Listener: listener}
	go func() {
		for down, err := listener.Accept(); err == nil; down, err = listener.Accept() {
			go r.serve(down, address)
		}
	}()
	return r
}

func (r *relay) serve(down net.Conn, address string) {
	var copying sync.WaitGroup
	defer copying.Wait()
	defer down.Close()
	up, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer up.Close()
	copying.Go(func() { _, _ = io.Copy(up, down) })
	buffer := make([]byte, 4096)
	for n, err := up.Read(buffer); err == nil; n, err = up.Read(buffer) {
		if !r.deaf.Load() {
			_, _ = down.Write(buffer[:n])
			r.heard.Add(int64(bytes.Count(buffer[:n], []byte(`"bytes"`))))
		}
	}
}

func TestAPipeResumesAfterALostAckWithItsHeaderAndLineNumbers(t *testing.T) {
	for format, parts := range map[string][]string{
		"csv":  {"\ufeffTitle\ns;id\na;1\n", "b;2\n\n", "c;3\nd;", "4\ne;x\n"},
		"json": {"[\n\n{\"id\":1},\n", "{\"id\":2}\n\n", ",{\"id\":3},\n{\"id\"", ":4},\n{\"id\":\"x\"}]"},
	} {
		t.Run(format, func(t *testing.T) {
			r := newRig(t, "")
			link := newRelay(t, r.Address)
			c := r.start("--format", format, "--url", "http://"+link.Addr().String())
			for i, part := range parts[:2] {
				c.write(part)
				chtest.Eventually(t, "the ack has passed", func() bool { return link.heard.Load() > int64(i) })
			}
			link.deaf.Store(true)
			c.write(parts[2])
			r.accepted(3)
			r.Kill()
			c.says("waiting")
			link.deaf.Store(false)
			r.Start()
			c.write(parts[3]).exits(1, `standard input: line 8, column "id", value "x"`, "4 rows")
			r.hasIDs("1,2,3,4")
		})
	}
}

func TestAnInterruptedFileIsLoadedOnceBySecondRun(t *testing.T) {
	r := newRig(t, "[storage]\nmax_disk = '512KiB'")
	const rows = 50_000
	text := []byte("id\ts\n")
	for id := range rows {
		text = fmt.Appendf(text, "%d\t%s\n", id, rand.Text())
	}
	name := r.save("big.tsv", string(text))
	// With shipping paused the log fills, which holds the command in the middle of the file.
	r.Do(chtest.Request{Path: "/v1/tables/" + r.table + "/pause"}).MustOK(t)
	c := r.start(name)
	c.says("log is full")
	chtest.Must(t, c.cmd.Process.Signal(os.Interrupt))
	c.exits(1, "interrupted", "Run again")

	c = r.start(name)
	c.says("log is full")
	r.Restart()
	r.Do(chtest.Request{Path: "/v1/tables/" + r.table + "/resume"}).MustOK(t)
	c.exits(0, "of an earlier run")
	r.start(filepath.Join(r.dir, name)).exits(0, "already loaded, 50,000 rows")
	r.holds("SELECT count(), uniqExact(id) FROM t", "(50000,50000)")
}

func TestNoFileIsTakenForAnother(t *testing.T) {
	r := newRig(t, "")
	r.start(r.save("a.csv", "id\n1\n")).exits(0, "a.csv: 1 row acknowledged")
	r.start(r.save("a.csv", "id\n2\n")).exits(0)
	r.start(r.save("copy.csv", "id\n2\n")).exits(0)
	r.start(r.save("a.csv", "id\n2\n3\n")).exits(0)
	r.hasIDs("1,2,2,2,3")

	r.start("--stream", "growing", r.save("log.csv", "id\n4\n")).exits(0)
	r.start("--stream", "growing", r.save("log.csv", "id\n4\n5\n")).exits(0, "1 row acknowledged, after 1 row")
	r.start("--stream", "growing", "a.csv", "log.csv").exits(1, "exactly one")
	r.start("--stream", "growing").exits(1, "exactly one")
	r.hasIDs("1,2,2,2,3,4,5")
}

func TestAFileThatChangesUnderTheCommandIsNotMixed(t *testing.T) {
	r := newRig(t, "")
	r.Kill()
	c := r.start("--retry-for", "1m", r.save("a.csv", "id\n1\n"))
	c.says("waiting")
	r.save("a.csv", "id\n2\n3\n")
	r.Start()
	c.exits(1, "the file changed")
	r.hasIDs("")
}

func packed(text string, packer func(io.Writer) io.WriteCloser) string {
	var out strings.Builder
	w := packer(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func gzipped(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }

func zstded(w io.Writer) io.WriteCloser {
	packer, _ := zstd.NewWriter(w) // fails only for a bad option
	return packer
}

func TestFormatsComeFromTheNameAndCompressionFromTheBytes(t *testing.T) {
	r := newRig(t, "")
	r.start(
		r.save("a.CSV.gz", packed("id,s\n1,a\n", gzipped)),
		r.save("b.tsv.zst", packed("id\ts\n2\tb", zstded)),
		r.save("c.json", "[\n {\"id\": 3},\n {\"id\": 4}\n]\n"),
		r.save("d.log", "{\"id\":5}\n"),
		r.save("empty.csv", ""),
		"-",
	).write(packed(`{"id":6}`, gzipped)).exits(0, "c.json: 2 rows", "empty.csv: 0 rows", "standard input: 1 row")
	r.hasIDs("1,2,3,4,5,6")
}

func TestAFailureIsNamedAndLeavesNothingToCleanUp(t *testing.T) {
	r := newRig(t, "")
	good := r.save("good.csv", "id\n9\n")
	bad := r.save("bad.csv", "id,s\n"+strings.Repeat("1,\"a\nb\"\n", 200_000)+"-2,\x1b[2J\n3,c\n\x1b[2J,d\n")
	output := r.start(bad, good).exits(1, `bad.csv: line 400002, column "id", value "-2"`, "bad.csv: line 400004", "none of it is stored", "1 more file")
	if strings.Contains(output, "\x1b") {
		t.Errorf("a row can drive the terminal: %q", output)
	}
	whole := packed("id\n"+strings.Repeat("9\n", 1000), gzipped)
	r.start(r.save("cut.csv.gz", whole[:len(whole)-4])).exits(1, "gzip data is cut off")
	r.start(good, "missing.csv").exits(1, "missing.csv")
	r.start(r.save("rows.txt", "id\n9\n")).exits(1, "--format")
	r.start(r.save("more.csv", "id,colour\n9,red\n")).exits(1, "--skip-unknown")
	r.start("--token", "wrong", good).exits(1, "Authentication failed")
	r.start("--url", "http://"+chtest.FreeAddress(t), "--retry-for", "1ms", good).exits(1, "gave up", "no answer")
	r.start("--dry-run", good).exits(0, "1 row checked")
	r.hasIDs("")

	r.start("--on-error=quarantine", r.save("some.csv", "id\n1\nx\n2\n")).exits(0, "some.csv: line 3", "1 bad row went to quarantine")
	r.start("--skip-unknown", "more.csv").exits(0)
	// Without the check the rows before the bad one stay, and the message says how to go on.
	output = r.start("--no-check", r.save("mend.csv", "id\n3\nx\n5\n")).exits(1, "--stream file-")
	r.start("--stream", strings.TrimSpace(output[strings.LastIndex(output, " "):]), r.save("mend.csv", "id\n3\n4\n5\n")).exits(0)
	r.hasIDs("1,2,3,4,5,9")
}

func TestHalfALineOfAGrowingFileIsNotStored(t *testing.T) {
	r := newRig(t, "")
	r.start("--stream", "g", "--no-check", r.save("a.csv", "id,s\n1,alpha\n2,be")).exits(1, "line break")
	r.start("--stream", "g", r.save("a.csv", "id,s\n1,alpha\n2,beta\n3,gamma\n")).exits(0)
	r.Flush()
	if got := r.db.SQL("SELECT * FROM t ORDER BY id FORMAT Values"); got != "(1,'alpha'),(2,'beta'),(3,'gamma')" {
		t.Fatal(got)
	}
}

func TestAPipeResumesInsideALaterArray(t *testing.T) {
	r := newRig(t, "")
	c := r.start()
	for i, text := range []string{`[{"id":1}]` + "\n", `[{"id":2},`, `{"id":3},`} {
		c.write(text)
		r.accepted(int64(i + 1))
	}
	r.Restart()
	c.write(`{"id":4}]` + "\n" + `[{"id":5}]`).exits(0)
	r.Flush()
	if got := r.db.SQL("SELECT arraySort(groupArray(id)) FROM t"); got != "[1,2,3,4,5]" {
		t.Fatal(got)
	}
}
