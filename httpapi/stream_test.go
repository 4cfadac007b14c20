package httpapi_test

import (
	"compress/gzip"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// openStream is a chunked request to /v1/stream whose reply is read while it is sent.
type openStream struct {
	*socket
	lines *json.Decoder
}

func (r *rig) stream(target string, lines ...string) *openStream {
	r.t.Helper()
	return &openStream{socket: r.openTarget("/v1/stream/"+target, append(lines, "Transfer-Encoding: chunked")...)}
}

// Write sends one chunk, of which the empty one ends the body.
func (s *openStream) Write(p []byte) (int, error) {
	_, err := fmt.Fprintf(s.TCPConn, "%x\r\n%s\r\n", len(p), p)
	return len(p), err
}

func (s *openStream) chunks(texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		if _, err := s.Write([]byte(text)); err != nil {
			s.t.Fatal(err)
		}
	}
}

// until returns the first line that passes, or else the last.
func (s *openStream) until(passes func(report.Progress) bool) report.Progress {
	s.t.Helper()
	if s.lines == nil {
		reply, err := http.ReadResponse(s.replies, nil) //nolint:bodyclose // the test closes the connection
		if err != nil {
			s.t.Fatal(err)
		}
		s.lines = json.NewDecoder(reply.Body)
	}
	for {
		var p report.Progress
		if err := s.lines.Decode(&p); err != nil {
			s.t.Fatal(err)
		}
		if passes(p) || p.Done || p.Error != "" {
			return p
		}
	}
}

func (s *openStream) acked(rows int64) report.Progress {
	s.t.Helper()
	p := s.until(func(p report.Progress) bool { return p.Rows >= rows })
	if p.Rows != rows || p.Error != "" {
		s.t.Fatalf("want an ack of %d rows, got %+v", rows, p)
	}
	return p
}

// ends reads the last line, which must have so many rows, and the status of an error or else 0.
func (s *openStream) ends(rows int64, status int) report.Progress {
	s.t.Helper()
	p := s.until(func(report.Progress) bool { return false })
	if p.Rows != rows || p.Status != status || p.Done != (status == 0) {
		s.t.Fatalf("want an end with %d rows and status %d, got %+v", rows, status, p)
	}
	return p
}

func TestTheRowsOfAnOpenIdleStreamAreAcknowledgedAndVisible(t *testing.T) {
	t.Parallel()
	db := chtest.NewDatabase(t)
	r := &rig{t: t, db: db, table: db.Create("t", "id UInt64, s String")}
	r.Proxy = chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: db.URL, Config: "[limits]\nread_timeout = '300ms'\nmax_body = '1KiB'"})
	s := r.stream(r.table+"?format=csv", "Expect: 100-continue")
	if reply := s.reply(); reply.Status != http.StatusContinue {
		t.Fatal(reply)
	}
	s.chunks(strings.Split("id,s\r\n1,\"é\r\n2,b\"\r\n2,x\r\n3,\"half\n", "")...)
	s.acked(2)
	chtest.Eventually(t, "the rows are visible", func() bool { return db.Int("SELECT count() FROM t") == 2 })

	time.Sleep(600 * time.Millisecond) // neither silence nor size ends a stream
	s.chunks("way\"\n" + strings.Repeat("\n", 2000))
	s.acked(3)
	s.chunks("4,no line break", "")
	s.ends(4, 0)
	r.holds("SELECT * FROM t ORDER BY id", `(1,'é\r\n2,b'),(2,'x'),(3,'half\nway'),(4,'no line break')`)
}

func TestAHalfRowAtAHangUpIsNeverStored(t *testing.T) {
	r := newRig(t, "")
	s := r.stream("t?format=csv")
	s.chunks("s,id\na,1\nb,2\nc,3")
	_ = s.CloseWrite()
	s.ends(2, 400)

	// A compressed body's end is its trailer, whatever HTTP says.
	s = r.stream("t?format=csv", "Content-Encoding: gzip")
	packer := gzip.NewWriter(s)
	_, _ = io.WriteString(packer, "s,id\nd,4\ne,5")
	_ = packer.Flush()
	s.acked(1)
	s.chunks("")
	s.ends(1, 400)
	r.hasIDs(1, 2, 4)
}

func TestANamedStreamResumesAcrossRestarts(t *testing.T) {
	r := newRig(t, "")
	s := r.stream("t?format=csv&stream=a")
	s.acked(0)
	s.chunks("id\n1\n2\n3")
	if p := s.acked(2); p.Bytes != 7 {
		t.Errorf("the rows end at byte 7, not %d", p.Bytes)
	}
	r.Restart()
	if got := r.Get("/v1/stream/t?stream=a").Text(); got != `{"rows":2}` {
		t.Errorf("after a kill it holds %s", got)
	}
	r.stream("t?format=csv&stream=a").ends(2, 409)
	r.stream("t?format=csv&stream=a&from=3").ends(2, 409)

	stale := r.stream("t?format=csv&stream=a&from=2")
	stale.acked(2)
	s = r.stream("t?format=csv&stream=a&from=2")
	s.chunks("id\n3\n")
	s.acked(3)
	stale.chunks("id\n3\n4\n")
	stale.ends(2, 409)

	// Now the segments are gone.
	r.Flush()
	r.Restart()
	s = r.stream("t?format=csv&stream=a&from=0")
	s.chunks("id\n1\n2\n3\n4\n", "")
	s.ends(4, 0)
	s = r.stream("t?format=csv&stream=another&from=0")
	s.chunks("id\n5\n", "")
	s.ends(1, 0)
	r.hasIDs(1, 2, 3, 4, 5)
}

func TestANamedStreamsFirstLineIsWhatWasHeldHoweverSoonTheNextComes(t *testing.T) {
	r := newRig(t, "")
	for range 100 {
		reply := r.Do(v1Request("/v1/stream/", "t?stream=a&dry_run=1", `{"id":1}`))
		if !strings.HasPrefix(reply.Text(), `{"rows":0,`) {
			t.Fatal(reply)
		}
	}
}

func TestRowsThatTheSenderSawAcknowledgedCountWhereTheNameIsForgotten(t *testing.T) {
	r := newRig(t, "")
	s := r.stream("t?stream=a&from=1&acked=2")
	s.chunks("{\"id\":2}\n{\"id\":3}\n", "")
	s.ends(3, 0)
	if got := r.Get("/v1/stream/t?stream=a").Text(); got != `{"rows":3}` {
		t.Errorf("it holds %s", got)
	}
	r.hasIDs(3)
}

func TestABadRowEndsAStreamOrIsSetAside(t *testing.T) {
	r := newRig(t, "")
	s := r.stream("t")
	s.chunks("{\"id\":1}\n")
	s.acked(1)
	s.chunks("{\"id\":2}\n{\"id\":\"x\"}\n{\"id\":9}\n")
	if p := s.ends(2, 400); len(p.BadRows) != 1 || p.BadRows[0].Line != 3 || p.BadRows[0].Value != "x" {
		t.Errorf("%+v", p)
	}

	const rows = "{\"id\":3}\n{\"s\":\"\xeb\"}\n{\"id\":4}\n{\"id\":-5}\n"
	s = r.stream("t?dry_run=1")
	s.chunks(rows, "")
	if p := s.ends(2, 400); len(p.BadRows) != 2 || !p.DryRun {
		t.Errorf("a dry run: %+v", p)
	}
	for _, want := range []int64{2, 0} {
		s = r.stream("t?on_error=quarantine&stream=a&from=0")
		s.chunks(rows, "")
		if p := s.ends(4, 0); p.Quarantined != want {
			t.Errorf("want %d set aside, got %+v", want, p)
		}
	}
	r.hasIDs(1, 2, 3, 4)
	if got := r.Table(r.table).QuarantinedRows; got != 2 {
		t.Errorf("quarantine has %d rows", got)
	}
}

func TestAStreamFollowsAnAlter(t *testing.T) {
	r := newRig(t, "")
	s := r.stream("t")
	s.chunks("{\"id\":1}\n")
	s.acked(1)
	r.db.SQL("ALTER TABLE t ADD COLUMN n UInt8 FIRST")
	s.chunks("{\"id\":2}\n", "{\"id\":3}\n{\"id\":4,\"n\":7}\n", "")
	s.ends(4, 0)
	r.holds("SELECT id, n FROM t ORDER BY id", "(1,0),(2,0),(3,0),(4,7)")
}

func TestAFullLogSlowsAStreamThatIsLargerThanAllMemory(t *testing.T) {
	r := newRig(t, "[storage]\nmax_disk = '1MiB'\n[limits]\nmax_in_flight = '1MiB'\nmax_body = '256KiB'\nmax_row = '64KiB'")
	r.careful("t", "").MustOK(t)
	r.link.Down()
	const rows = 3000
	s, sent := r.stream("t"), make(chan struct{})
	go func() {
		defer close(sent)
		for id := range rows {
			var noise strings.Builder
			for range 40 {
				noise.WriteString(rand.Text())
			}
			fmt.Fprintf(s, "{\"id\":%d,\"s\":%q}\n", id, noise.String())
		}
		_, _ = s.Write(nil) // a failure shows in the reply
	}()
	if p := s.until(func(p report.Progress) bool { return p.Waiting != "" }); !strings.Contains(p.Waiting, "full") || p.Rows == 0 {
		t.Fatalf("%+v", p)
	}
	r.up()
	s.ends(rows, 0)
	<-sent
	r.holds("SELECT count(), uniqExact(id) FROM t", fmt.Sprintf("(%d,%[1]d)", rows))
}

func TestShutdownEndsStreamsAfterTheirAck(t *testing.T) {
	r := newRig(t, "[server]\nshutdown_timeout = '1h'")
	s := r.stream("t?format=csv")
	s.chunks("id\n1\n2\n3")
	s.acked(2)
	r.Signal(syscall.SIGTERM)
	s.ends(2, 503)
	if code := r.Wait(); code != 0 || r.db.SQL("SELECT arraySort(groupArray(id)) FROM t") != "[1,2]" {
		t.Errorf("exit code %d with the ids %s", code, r.db.SQL("SELECT groupArray(id) FROM t"))
	}
}

func TestAStreamDoesNotOutliveItsCallersRights(t *testing.T) {
	r := newRig(t, "[[producers]]\nname = 'app'\ntoken = 'token-of-the-app'\ntables = ['$db.t']")
	s := r.stream("t", "Authorization: Bearer token-of-the-app")
	s.chunks("{\"id\":1}\n")
	s.acked(1)
	if err := os.WriteFile(r.ConfigFile, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	r.Signal(syscall.SIGHUP)
	chtest.Eventually(t, "the token is gone", func() bool { return r.careful("t", "", "Authorization", "Bearer token-of-the-app").Status == 403 })
	s.chunks("{\"id\":2}\n")
	s.ends(1, 403)
	r.hasIDs(1)
}
