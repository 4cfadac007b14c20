package shipper_test

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func queuedFiles(t *testing.T, dir string) []string {
	files, err := fs.Glob(os.DirFS(dir), "queues/*/0*")
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestARealDataSetSurvivesAnOutageAndAKill(t *testing.T) {
	r := newRig(t, "ENGINE = MergeTree ORDER BY name EMPTY AS SELECT * FROM system.settings", "",
		"CREATE TABLE source ENGINE = MergeTree ORDER BY name AS SELECT * FROM system.settings")
	r.link.Down()
	lines := strings.Split(r.db.SQL("SELECT * FROM source FORMAT JSONEachRow"), "\n")
	for i, rows := range slices.Collect(slices.Chunk(lines, 5)) {
		if r.post(strings.Join(rows, "\n")); i == 100 {
			r.proxy.Restart()
		}
	}
	r.proxy.Restart()
	r.link.Up()
	r.proxy.Flush()
	const all = "SELECT * FROM %s ORDER BY name FORMAT JSONEachRow"
	if r.db.SQL(fmt.Sprintf(all, "t")) != r.db.SQL(fmt.Sprintf(all, "source")) || len(lines) < 1000 {
		t.Fatalf("the table differs from its source of %d rows", len(lines))
	}
	inserts := r.link.Inserts()
	if len(inserts) > 3 || slices.ContainsFunc(inserts, func(s chtest.Seen) bool { return !strings.Contains(s.Query, "FORMAT RowBinary") }) {
		t.Fatalf("%d inserts, the first %s", len(inserts), inserts[0].Query)
	}
	if files := queuedFiles(t, r.proxy.DataDir); len(files) > 0 || r.proxy.Status().Disk.UsedBytes != 0 {
		t.Fatalf("left on disk: %v", files)
	}
	t.Logf("%d rows in %d inserts", len(lines), len(inserts))
}

func TestOnlyAConfirmationRemovesASegment(t *testing.T) {
	onBothPaths(t, func(t *testing.T, newRig rigMaker) {
		r := newRig(t, dedup, "")
		ok := func(header http.Header, body string) chtest.Fate {
			return chtest.Fate{Reply: &chtest.Reply{Status: http.StatusOK, Header: header, Body: []byte(body)}}
		}
		fates := []chtest.Fate{
			ok(http.Header{"X-Clickhouse-Exception-Code": {"209"}, "X-Clickhouse-Summary": {`{"written_rows":"2"}`}}, ""),
			ok(http.Header{"X-Clickhouse-Summary": {`{"written_rows":"2"}`}}, "Code: 241. DB::Exception: late. (MEMORY_LIMIT_EXCEEDED)"),
			ok(nil, ""),
			ok(http.Header{"X-Clickhouse-Summary": {`{"written_rows":"1"}`}}, ""),
			{Reply: &chtest.Reply{Status: http.StatusBadGateway, Body: []byte("<html>")}},
			{CutAt: 40},
			{LoseReply: true},
		}
		r.link.Next(fates...)
		r.postIDs(1, 2)
		r.expectIDs("[1,2]")
		if tokens, sent := r.expectSteadyTokens(), len(r.link.Inserts()); tokens != 1 || sent != len(fates) {
			t.Fatalf("%d attempts under %d tokens", sent, tokens)
		}
	})
}

func TestErrorsOfTheServerAreWaitedOutWhileOtherTablesShip(t *testing.T) {
	r := newRig(t, dedup, "", "CREATE TABLE u "+dedup)
	var fault atomic.Pointer[chtest.Reply]
	r.link.OnInsert(func(s chtest.Seen) chtest.Fate {
		if strings.Contains(s.Query, "`u`") {
			return chtest.Fate{}
		}
		return chtest.Fate{Reply: fault.Load()}
	})
	r.postIDs(1)
	codes := map[int]string{242: "TABLE_IS_READ_ONLY", 252: "TOO_MANY_PARTS", 516: "AUTHENTICATION_FAILED", 33: "CANNOT_READ_ALL_DATA", 9999: "NEVER_SEEN"}
	for code, name := range codes {
		fault.Store(chtest.Exception(http.StatusBadRequest, code, name))
		r.ship()
		r.awaitError(name)
		r.proxy.Insert(r.db.Name+".u", "JSONEachRow", `{"id":1}`, "chproxy_wait", "30s").MustOK(t)
	}
	if s := r.status(); len(s.Errors) != len(codes) || s.Verdict == report.Healthy {
		t.Fatalf("got %+v", s)
	}
	fault.Store(nil)
	r.awaitRows(1)
	r.expectIDs("[1]")

	r.postIDs(2)
	r.db.SQL("DROP TABLE t SYNC")
	r.ship()
	r.awaitError("UNKNOWN_TABLE")
	r.db.SQL("CREATE TABLE t " + dedup)
	r.awaitRows(1)
	r.expectIDs("[2]")
	r.expectCounts(0, 0)
}

func TestABadSettingInTheConfigurationIsNoFaultOfTheRows(t *testing.T) {
	r := newRig(t, dedup, "[[tables]]\nmatch = '*'\nsettings = { max_partitions_per_insert_block = 'many' }\n")
	r.postIDs(1, 2)
	r.ship()
	r.awaitError("'many'")
	r.proxy.Config = onFlush + "[[tables]]\nmatch = '*'\nsettings = { insert_quorum = '0' }\n"
	r.proxy.Restart()
	r.expectIDs("[1,2]")
	r.expectCounts(0, 0)
	last := r.link.Inserts()[len(r.link.Inserts())-1]
	if last.Setting("insert_quorum") != "0" || last.Setting("async_insert") != "0" || last.Setting("distributed_foreground_insert") != "1" {
		t.Fatalf("sent with %v", last.Query)
	}
}

func TestAFullLogRefusesAndLosesNothing(t *testing.T) {
	r := newRig(t, dedup, "[storage]\nmax_disk = '1MiB'\nsegment_size = '256KiB'\n")
	noise := strings.Split(r.db.SQL("SELECT base64Encode(randomString(7500)) FROM numbers(200)"), "\n")
	r.link.Down()
	var acked []string
	for id, text := range noise {
		reply := r.proxy.Insert(r.table, "JSONEachRow", fmt.Sprintf(`{"id":%d,"s":%q}`, id, text))
		if reply.OK() {
			acked = append(acked, fmt.Sprint(id))
		} else if reply.Status != http.StatusServiceUnavailable || reply.Code() != 252 || reply.Header.Get("Retry-After") == "" {
			t.Fatal(reply)
		}
	}
	if len(acked) < 80 || len(acked) == len(noise) || r.proxy.Get("/readyz").OK() {
		t.Fatalf("%d of %d were acknowledged", len(acked), len(noise))
	}
	r.link.Up()
	r.expectIDs("[" + strings.Join(acked, ",") + "]")
	r.proxy.Get("/readyz").MustOK(t)
}

func TestSIGTERMShipsWhatItCanAndSaysWhatRemains(t *testing.T) {
	for name, fate := range map[string]chtest.Fate{"up": {}, "hanging": {HangAfter: true}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, dedup, "[server]\nshutdown_timeout = '4s'\n")
			r.link.OnInsert(func(chtest.Seen) chtest.Fate { return fate })
			var next, acks atomic.Int64
			var producers sync.WaitGroup
			for range 20 {
				producers.Go(func() {
					for range 1000 {
						if !r.proxy.Insert(r.table, "JSONEachRow", fmt.Sprintf(`{"id":%d}`, next.Add(1))).OK() {
							return
						}
						acks.Add(1)
					}
				})
			}
			chtest.Eventually(t, "rows are acknowledged", func() bool { return acks.Load() > 200 })
			code := r.proxy.Stop()
			producers.Wait()
			if remains := strings.Contains(r.proxy.Log(), "rows remain on disk"); code != 0 || remains != fate.HangAfter {
				t.Fatalf("exit code %d", code)
			}
			if fate.HangAfter {
				r.link.OnInsert(nil)
				r.proxy.Start()
				r.proxy.Flush()
			}
			r.expectQuery("SELECT count(), uniqExact(id) FROM t", fmt.Sprintf("%d\t%[1]d", acks.Load()))
		})
	}
}

func TestAConnectionClosedWhileIdleIsNoOutage(t *testing.T) {
	r := newRig(t, plain, "")
	r.link.CloseIdleAfter(100 * time.Millisecond)
	for id := range 20 {
		r.post(fmt.Sprintf(`{"id":%d}`, id), "chproxy_wait", "30s")
		time.Sleep(time.Duration(90+id) * time.Millisecond)
	}
	r.expectQuery("SELECT count(), uniqExact(id) FROM t", "20\t20")
	if strings.Contains(r.proxy.Log(), "endpoint is down") {
		t.Fatal("the endpoint was marked down")
	}
}

func TestDamageIsReportedAndTheRestShips(t *testing.T) {
	r := newRig(t, dedup, "")
	r.link.Down()
	for id := 1; id < 7; id += 2 {
		r.postIDs(id, id+1)
		r.proxy.Kill()
		if id < 5 {
			r.proxy.Start()
		}
	}
	// The journal's copies would mend the damage.
	if err := os.RemoveAll(filepath.Join(r.proxy.DataDir, "journal")); err != nil {
		t.Fatal(err)
	}
	files := queuedFiles(t, r.proxy.DataDir)
	for i, harm := range map[int]func([]byte) []byte{
		0: func(log []byte) []byte { log[len(log)-2] ^= 1; return log },
		2: func(log []byte) []byte { return log[:len(log)-9] },
	} {
		path := filepath.Join(r.proxy.DataDir, files[i])
		log, err := os.ReadFile(path)
		if err != nil || os.WriteFile(path, harm(log), 0o600) != nil {
			t.Fatal("cannot change ", path)
		}
	}
	r.link.Up()
	r.proxy.Start()
	r.expectIDs("[1,3,4,5]")
	if entries := r.quarantine(); len(entries) != 2 || r.status().DamagedBytes == 0 || r.proxy.Stop() != 0 {
		t.Fatalf("got %+v", entries)
	}
}

func TestAColdStartInAnOutageIsMergedLater(t *testing.T) {
	t.Parallel()
	r := coldRig(t, chtest.NewDatabase(t), "(id UInt64, at DateTime64(3) DEFAULT now64(3)) ENGINE = MergeTree ORDER BY id "+chtest.Dedup, "")
	r.link.Down()
	var producers sync.WaitGroup
	for p := range 8 {
		producers.Go(func() {
			for id := p; id <= 2000; id += 8 {
				format, row := "JSONEachRow", fmt.Sprintf(`{"id":%d}`, id)
				switch {
				case id == 1000:
					row = `{"id":"seven"}`
				case id%3 == 0:
					format, row = "CSVWithNames", fmt.Sprintf("id\n%d\n", id)
				}
				if reply := r.proxy.Insert(r.table, format, row); !reply.OK() {
					t.Error(reply)
				}
			}
		})
	}
	producers.Wait()
	accepted := time.Now()
	r.link.Next(chtest.Fate{LoseReply: true})
	r.link.Up()
	r.proxy.Flush()
	r.expectQuery(fmt.Sprintf("SELECT count(), uniqExact(id), max(toUnixTimestamp64Milli(at)) <= %d FROM t", accepted.UnixMilli()), "2000\t2000\t1")
	r.expectCounts(1, 0)
	exported := r.proxy.Get("/v1/quarantine/" + r.quarantine()[0].ID + "/export").Text()
	if tokens := r.expectSteadyTokens(); tokens > 10 || exported != `{"id":"seven"}` {
		t.Fatalf("%d inserts; quarantined %q", tokens, exported)
	}
}

func TestRetainedSegmentsAreResentUnderTheirTokens(t *testing.T) {
	r := newRig(t, dedup, "[storage]\nretain = '1h'\n")
	r.postIDs(1, 2)
	r.expectIDs("[1,2]")
	resend := func() { r.control("/v1/tables/" + r.table + "/resend").MustOK(t) }
	resend()
	r.expectIDs("[1,2]")
	r.db.SQL("DROP TABLE t SYNC")
	r.db.SQL("CREATE TABLE t " + dedup)
	r.proxy.Restart()
	resend()
	r.expectIDs("[1,2]")
	if tokens, sent := r.expectSteadyTokens(), len(r.link.Inserts()); tokens != 1 || sent != 3 {
		t.Fatalf("%d inserts under %d tokens", sent, tokens)
	}
}

func TestAnAckCanBeTracedToItsParts(t *testing.T) {
	r := newRig(t, columns+" ENGINE = MergeTree PARTITION BY id % 2 ORDER BY id", "")
	r.postIDs(1, 2)
	segment, _, _ := strings.Cut(r.proxy.Insert(r.table, "JSONEachRow", `{"id":3}`).MustOK(t).Header.Get("X-Chproxy-Batch"), "/")
	r.link.Next(chtest.Fate{Reply: chtest.Exception(500, 202, "TOO_MANY_SIMULTANEOUS_QUERIES")})
	r.proxy.Flush()
	got := chtest.Decode[report.Shipments](t, r.proxy.Get("/v1/shipments?parts=1&segment="+segment)).Shipments
	if len(got) != 1 || got[0].Segment != segment || got[0].Batches != 3 || got[0].Attempts != 2 || got[0].SealedBy != "flush" ||
		len(got[0].Parts) != 2 || got[0].Parts[1].Partition != "1" || got[0].Parts[1].Rows != 2 || got[0].Parts[1].Table != r.table {
		t.Fatalf("got %+v", got)
	}
}

func TestTheServerDecodesOurFramesWhateverTheDataIs(t *testing.T) {
	r := newRig(t, dedup, "", "CREATE TABLE direct "+dedup)
	// Runs of noise and of repeats, from one byte to more than a frame.
	r.db.SQL("INSERT INTO direct SELECT number, concat(randomString(toUInt32(pow(1.2, number))), repeat('abc', toUInt32(pow(1.2, number * 7 % 64)))) FROM numbers(64)")
	for first := 0; first < 64; first += 8 {
		rows := r.db.Do(chtest.Request{Body: fmt.Sprintf("SELECT * FROM direct WHERE id - %d BETWEEN 0 AND 7 FORMAT RowBinary", first)})
		r.proxy.Insert(r.table, "RowBinary", string(rows.Body)).MustOK(t)
	}
	r.proxy.Flush()
	const digest = "SELECT count(), sum(cityHash64(id, s)) FROM "
	r.expectQuery(digest+"t", r.db.SQL(digest+"direct"))
}
