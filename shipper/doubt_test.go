package shipper_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// landInDoubt has the queued rows land, and kills the proxy before it hears so.
func (r *rig) landInDoubt(rows int) {
	r.Helper()
	r.link.Next(chtest.Fate{HangAfter: true})
	r.ship()
	r.awaitRows(rows)
	r.proxy.Kill()
}

func TestALostReplyIsSettledFromTheServersRecords(t *testing.T) {
	onBothPaths(t, func(t *testing.T, newRig rigMaker) {
		r := newRig(t, plain, "")
		r.link.Next(chtest.Fate{LoseReply: true})
		r.postIDs(1)
		r.expectIDs("[1]")
		r.postIDs(2)
		r.landInDoubt(2)
		r.proxy.Start()
		r.expectIDs("[1,2]")
		r.expectCounts(0, 0)
		if s := r.status(); s.Guarantee != report.AtLeastOnce || !strings.Contains(s.Risks[0].Fix, "MODIFY SETTING non_replicated_deduplication_window") {
			t.Fatalf("got %+v", s)
		}
	})
}

func TestAnInsertThatIsStillRunningIsWaitedFor(t *testing.T) {
	onBothPaths(t, func(t *testing.T, newRig rigMaker) {
		r := newRig(t, "(id UInt64, slow UInt8 MATERIALIZED sleepEachRow(2)) ENGINE = MergeTree ORDER BY id", "")
		r.postIDs(1)
		r.ship()
		chtest.Eventually(t, "the insert runs", func() bool {
			return r.db.Int("SELECT count() FROM system.processes WHERE query LIKE 'INSERT INTO `"+r.db.Name+"%'") == 1
		})
		r.proxy.Restart()
		r.expectIDs("[1]")
		r.expectCounts(0, 0)
	})
}

func TestWithNoEvidenceADuplicateIsPreferredAndCounted(t *testing.T) {
	r := newRig(t, plain, "")
	r.link.OnRequest(closeRecords(relay))
	r.link.Next(chtest.Fate{LoseReply: true})
	r.postIDs(1)
	r.expectIDs("[1,1]")
	if r.expectCounts(0, 1); !strings.Contains(r.proxy.Log(), "possible duplicate") {
		t.Fatal("not logged")
	}
}

func TestATokenThatMayHaveAgedOutIsNotTrusted(t *testing.T) {
	for name, records := range map[string]bool{"records": true, "none": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, plain+" SETTINGS non_replicated_deduplication_window = 3", "")
			r.postIDs(1)
			r.landInDoubt(1)
			for id := 2; id <= 6; id++ {
				r.db.SQL(fmt.Sprintf("INSERT INTO t (id) VALUES (%d)", id))
			}
			want, counted := "[1,2,3,4,5,6]", int64(0)
			if !records {
				r.link.OnRequest(closeRecords(relay))
				want, counted = "[1,1,2,3,4,5,6]", 1
			}
			r.proxy.Start()
			r.expectIDs(want)
			r.expectCounts(0, counted)
		})
	}
}

func TestAWindowThatCameAfterTheSendIsNotTrusted(t *testing.T) {
	r := newRig(t, plain, "")
	r.postIDs(1)
	r.landInDoubt(1)
	r.db.SQL("ALTER TABLE t MODIFY SETTING non_replicated_deduplication_window = 1000")
	r.proxy.Start()
	r.expectIDs("[1]")
}

func TestATokenNeedsNoRecords(t *testing.T) {
	onBothPaths(t, func(t *testing.T, newRig rigMaker) {
		r := newRig(t, dedup, "")
		r.link.OnRequest(closeRecords(relay))
		r.postIDs(1)
		r.landInDoubt(1)
		r.proxy.Start()
		r.postIDs(2)
		r.expectIDs("[1,2]")
		r.expectCounts(0, 0)
	})
}

func TestAViewCountsARetryOnce(t *testing.T) {
	onBothPaths(t, func(t *testing.T, newRig rigMaker) {
		for settings, guarantee := range map[string]string{chtest.Dedup: report.ExactlyOnce, "": report.AtLeastOnce} {
			t.Run(guarantee, func(t *testing.T) {
				r := newRig(t, dedup, "", "CREATE TABLE `the sum` (n UInt64) ENGINE = MergeTree ORDER BY n "+settings,
					"CREATE MATERIALIZED VIEW v TO `the sum` AS SELECT sum(id) AS n FROM t")
				r.postIDs(1, 2, 3, 4)
				if s := r.status(); s.Guarantee != guarantee || settings == "" && !strings.Contains(s.Risks[0].Fix, "`the sum`") {
					t.Fatalf("got %+v", s)
				}
				r.link.Next(chtest.Fate{LoseReply: true})
				r.expectIDs("[1,2,3,4]")
				r.expectQuery("SELECT sum(n) FROM `the sum`", "10")
			})
		}
	})
}

func TestAMergedInsertIsRecognisedHoweverOftenItIsRepeated(t *testing.T) {
	r := newRig(t, dedup, "")
	// One more than the streams that the server would deal them to.
	for id := range 9 {
		r.proxy.Insert(r.table, "JSONColumns", fmt.Sprintf(`{"id":[%d]}`, id)).MustOK(t)
	}
	r.proxy.Flush()
	sent := r.link.Inserts()[0]
	for range 15 {
		r.db.Do(chtest.Request{Header: http.Header{"Content-Encoding": {"zstd"}}, Body: string(sent.Body)}).MustOK(t)
	}
	r.expectIDs("[0,1,2,3,4,5,6,7,8]")
}

func TestTheOptInTurnsDeduplicationOnInViewsToo(t *testing.T) {
	r := newRig(t, plain, "enable_deduplication = true\n", "CREATE MATERIALIZED VIEW v ENGINE = MergeTree ORDER BY id AS SELECT id FROM t")
	r.link.OnRequest(closeRecords(relay))
	r.link.Next(chtest.Fate{LoseReply: true})
	r.postIDs(1)
	r.expectIDs("[1]")
	r.expectQuery("SELECT count() FROM v", "1")
	if s := r.status(); s.Guarantee != report.ExactlyOnce {
		t.Fatalf("got %+v", s)
	}
}

func TestABodyCutBetweenTwoFramesLosesNothing(t *testing.T) {
	onBothPaths(t, func(t *testing.T, newRig rigMaker) {
		for _, name := range []string{"the connection breaks", "the request looks whole"} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, dedup, "")
				for batch := range 10 {
					r.post(r.db.SQL(fmt.Sprintf("SELECT number AS id FROM numbers(%d, 1000) FORMAT JSONEachRow", batch*1000)))
				}
				first := true
				r.link.OnInsert(func(s chtest.Seen) chtest.Fate {
					if !first {
						return chtest.Fate{}
					}
					first = false
					half := len(s.Body) / 2
					half += bytes.Index(s.Body[half:], []byte("\x28\xb5\x2f\xfd"))
					if name == "the connection breaks" {
						return chtest.Fate{CutAt: half}
					}
					reply := r.db.Do(chtest.Request{Params: s.Params, Header: http.Header{"Content-Encoding": {"zstd"}}, Body: string(s.Body[:half])})
					return chtest.Fate{Reply: &reply}
				})
				r.proxy.Flush()
				r.expectQuery("SELECT count(), uniqExact(id) FROM t", "10000\t10000")
				r.expectCounts(0, 0)
			})
		}
	})
}

func TestAPieceInDoubtDoesNotMoveToAnotherShard(t *testing.T) {
	r := newRig(t, dedup, "")
	other := chtest.Private(t, "")
	other.SQL("CREATE DATABASE " + r.db.Name)
	other.SQL("CREATE TABLE " + r.table + " " + dedup)
	r.proxy.ClickHouse += "," + other.URL
	r.proxy.Restart()
	r.postIDs(1)
	r.landInDoubt(1)
	r.link.Down()
	r.proxy.Start()
	r.awaitError("may have landed")
	r.link.Up()
	r.expectIDs("[1]")

	// What has not been sent fails over.
	r.link.Down()
	r.postIDs(2)
	r.proxy.Flush()
	if got := other.SQL("SELECT groupArray(id) FROM " + r.table); got != "[2]" {
		t.Fatalf("the second server has %s", got)
	}
}

// playReplica has a link report its server's tables as replicated, under a Keeper path that may be unknown.
func playReplica(path string) func(chtest.Seen) chtest.Fate {
	replacer := strings.NewReplacer(`"engine":"MergeTree"`, `"engine":"ReplicatedMergeTree"`, `"keeper_path":""`, `"keeper_path":"`+path+`"`)
	return closeRecords(func(chtest.Seen) chtest.Fate {
		return chtest.Fate{Rewrite: func(r *chtest.Reply) { r.Body = []byte(replacer.Replace(string(r.Body))) }}
	})
}

// The test server cannot run replicated tables, so two links to it play two replicas.
func TestAPieceInDoubtMovesOnlyToAKnownReplica(t *testing.T) {
	for name, paths := range map[string][2]string{"same path": {"/a", "/a"}, "other path": {"/a", "/b"}, "unknown paths": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := coldRig(t, chtest.NewDatabase(t), dedup, "")
			second := chtest.NewLink(t, r.db.URL)
			r.link.OnRequest(playReplica(paths[0]))
			second.OnRequest(playReplica(paths[1]))
			r.proxy.ClickHouse += "," + second.URL
			r.proxy.Restart()
			r.postIDs(1)
			r.landInDoubt(1)
			r.link.Down()
			r.proxy.Start()
			moves := 1
			if name != "same path" {
				r.awaitError("may have landed")
				r.link.Up()
				moves = 0
			}
			r.expectIDs("[1]")
			if moved := second.Inserts(); len(moved) != moves || moves == 1 && moved[0].Token() != r.link.Inserts()[0].Token() {
				t.Fatalf("the second server got %d inserts", len(moved))
			}
		})
	}
}

func TestAPieceInDoubtStaysWithAServerThatMayStillRunIt(t *testing.T) {
	for code, name := range map[int]string{216: "QUERY_WITH_SAME_ID_IS_ALREADY_RUNNING", 202: "TOO_MANY_SIMULTANEOUS_QUERIES"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := coldRig(t, chtest.NewDatabase(t), dedup, "")
			second := chtest.NewLink(t, r.db.URL)
			r.link.OnRequest(closeRecords(playReplica("/a")))
			second.OnRequest(closeRecords(playReplica("/a")))
			r.proxy.ClickHouse += "," + second.URL
			r.proxy.Restart()
			r.postIDs(1)
			refusal := chtest.Fate{Reply: chtest.Exception(500, code, name)}
			r.link.Next(chtest.Fate{LoseReply: true}, refusal, refusal)
			if r.expectIDs("[1]"); len(second.Inserts()) > 0 || len(r.link.Inserts()) != 4 {
				t.Fatalf("the server got %d inserts, and its replica %d", len(r.link.Inserts()), len(second.Inserts()))
			}
		})
	}
}

func TestAnEndpointThatAnswersButCannotWriteIsPassedOver(t *testing.T) {
	r := newRig(t, dedup, "")
	r.link.OnInsert(func(chtest.Seen) chtest.Fate {
		return chtest.Fate{Reply: chtest.Exception(500, 242, "TABLE_IS_READ_ONLY")}
	})
	r.proxy.ClickHouse += "," + chtest.NewLink(t, r.db.URL).URL
	r.proxy.Restart()
	r.postIDs(1)
	r.expectIDs("[1]")
}
