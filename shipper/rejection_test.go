package shipper_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

const noSevens = "ALTER TABLE t ADD CONSTRAINT no_sevens CHECK id % 10 != 7"

func TestOnlyTheGuiltyAreQuarantinedAndReplayLandsOnce(t *testing.T) {
	onBothPaths(t, func(t *testing.T, newRig rigMaker) {
		for name, definition := range map[string]string{"window": dedup, "no window": plain} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, definition, "")
				for id := range 20 {
					r.postIDs(id)
				}
				r.db.SQL(noSevens)
				var mu sync.Mutex
				dice := rand.New(rand.NewPCG(1, 2))
				r.link.OnInsert(func(chtest.Seen) chtest.Fate {
					mu.Lock()
					defer mu.Unlock()
					return chtest.Fate{LoseReply: dice.IntN(3) == 0}
				})
				r.landInDoubtAfterSplit()
				r.proxy.Start()
				r.expectIDs("[0,1,2,3,4,5,6,8,9,10,11,12,13,14,15,16,18,19]")
				r.expectCounts(2, 0)
				r.expectSteadyTokens()
				// Parts are numbered in the order that they were inserted.
				r.expectQuery("SELECT groupArray(id) = arraySort(groupArray(id)) FROM (SELECT id FROM t ORDER BY _block_number, id)", "1")

				entries := r.quarantine()
				exported := r.proxy.Get("/v1/quarantine/" + entries[0].ID + "/export").Text()
				if entries[0].Code != 469 || !strings.Contains(entries[0].Reason, "no_sevens") || exported != `{"id":7}` {
					t.Fatalf("got %+v holding %s", entries[0], exported)
				}
				r.db.SQL("ALTER TABLE t DROP CONSTRAINT no_sevens")
				if first, again := r.replay(entries[0]), r.replay(entries[0]); first.Rows != 1 || again.Rows != 0 {
					t.Fatalf("replayed %+v, then %+v", first, again)
				}
				r.proxy.Do(chtest.Request{Method: http.MethodDelete, Path: "/v1/quarantine/" + entries[1].ID}).MustOK(t)
				r.proxy.Flush()
				r.expectQuery("SELECT groupArray(id) FROM t WHERE id % 10 = 7", "[7]")
				r.expectCounts(0, 0)
			})
		}
	})
}

// landInDoubtAfterSplit kills the proxy while the first good piece of 20 batches is in flight.
func (r *rig) landInDoubtAfterSplit() {
	r.link.Next(chtest.Fate{}, chtest.Fate{})
	r.landInDoubt(5)
}

func TestAConstraintAddedAfterALostReplyDoublesNothing(t *testing.T) {
	r := newRig(t, dedup, "")
	r.postIDs(6, 7, 8)
	r.landInDoubt(3)
	r.db.SQL(noSevens)
	r.proxy.Start()
	r.expectIDs("[6,7,8]")
	r.expectCounts(0, 0)
}

func TestValidBatchesOverTooManyPartitionsAreDelivered(t *testing.T) {
	r := newRig(t, columns+" ENGINE = MergeTree PARTITION BY id ORDER BY id "+chtest.Dedup, "")
	for batch := range 4 {
		r.post(r.db.SQL(fmt.Sprintf("SELECT number AS id FROM numbers(%d, 30) FORMAT JSONEachRow", batch*30)))
	}
	r.proxy.Flush()
	r.expectQuery("SELECT count(), uniqExact(id) FROM t", "120\t120")
	r.expectCounts(0, 0)
}

func TestAViewThatThrowsNeverDoublesTheTable(t *testing.T) {
	onBothPaths(t, func(t *testing.T, newRig rigMaker) {
		for name, settings := range map[string]string{"window": chtest.Dedup, "no window": ""} {
			t.Run(name, func(t *testing.T) {
				r := newRig(t, plain+" "+settings, "", "CREATE TABLE copy (id UInt64) ENGINE = MergeTree ORDER BY id "+settings,
					"CREATE MATERIALIZED VIEW v TO copy AS SELECT id + throwIf(id = 7) AS id FROM t")
				r.postIDs(6, 7, 8)
				r.proxy.Flush()
				r.postIDs(9)
				r.proxy.Flush()
				entries := r.quarantine()
				if len(entries) != 1 || !entries[0].MayHaveLanded || entries[0].Rows != 3 {
					t.Fatalf("got %+v", entries)
				}
				r.db.SQL("ALTER TABLE v MODIFY QUERY SELECT id FROM t")
				r.replay(entries[0])
				if r.expectIDs("[6,7,8,9]"); settings != "" {
					r.expectQuery("SELECT arraySort(groupArray(id)) FROM copy", "[6,7,8,9]")
				}
			})
		}
	})
}

func TestAnOperatorCanSetAsideTheRowsOfATableThatIsGone(t *testing.T) {
	r := newRig(t, dedup, "")
	r.postIDs(1, 2)
	r.db.SQL("DROP TABLE t SYNC")
	r.ship()
	r.awaitError("UNKNOWN_TABLE")
	r.control("/v1/tables/" + r.table + "/set-aside").MustOK(t)
	r.proxy.Flush()
	r.expectCounts(2, 0)
	r.db.SQL("CREATE TABLE t " + dedup)
	r.replay(r.quarantine()[0])
	r.expectIDs("[1,2]")
}

func TestAKeyThatThrowsInOnePartitionDoublesNoOther(t *testing.T) {
	onBothPaths(t, func(t *testing.T, newRig rigMaker) {
		r := newRig(t, columns+" ENGINE = MergeTree PARTITION BY id ORDER BY toIPv4(s) "+chtest.Dedup, "")
		for id, address := range []string{"10.0.0.0", "10.0.0.1", "10.0.0.2", "none", "10.0.0.4"} {
			r.post(fmt.Sprintf(`{"id":%d,"s":%q}`, id, address))
		}
		r.expectIDs("[0,1,2,4]")
		r.expectCounts(1, 0)
	})
}

func TestAViewThatThrowsBeforeAnythingLandsIsSplit(t *testing.T) {
	r := newRig(t, columns+" ENGINE = Null", "", "CREATE MATERIALIZED VIEW v ENGINE = MergeTree ORDER BY id AS SELECT id + throwIf(id = 7) AS id FROM t")
	r.postIDs(6, 7, 8, 9)
	r.proxy.Flush()
	r.expectQuery("SELECT arraySort(groupArray(id)) FROM v", "[6,8,9]")
	r.expectCounts(1, 0)
}

func TestRowsThatOnlyTheViewsLackAreKept(t *testing.T) {
	r := newRig(t, plain, "", "CREATE MATERIALIZED VIEW v ENGINE = MergeTree ORDER BY id AS SELECT id + throwIf(id = 7) AS id FROM t")
	r.link.Next(chtest.Fate{LoseReply: true})
	r.postIDs(6, 7)
	r.expectIDs("[6,7]")
	r.expectCounts(2, 0)
}

func TestQuarantineStaysNearTheQuota(t *testing.T) {
	r := newRig(t, dedup, "[storage]\nmax_disk = '128KiB'\n", "ALTER TABLE t ADD CONSTRAINT even CHECK id % 2 = 0")
	r.control("/v1/tables/" + r.table + "/pause").MustOK(t)
	noise, acked := strings.Split(r.db.SQL("SELECT base64Encode(randomString(450)) FROM numbers(400)"), "\n"), int64(0)
	for r.proxy.Insert(r.table, "JSONEachRow", fmt.Sprintf(`{"id":%d,"s":%q}`, acked, noise[acked])).OK() {
		acked++
	}
	r.control("/v1/tables/" + r.table + "/resume").MustOK(t)
	r.proxy.Flush()
	if disk, s := r.proxy.Status().Disk, r.status(); disk.UsedBytes > 2*disk.MaxBytes || s.QuarantinedRows+s.DeliveredRows != acked {
		t.Fatalf("%d rows became %+v on %+v", acked, s, disk)
	}
	r.db.SQL("ALTER TABLE t DROP CONSTRAINT even")
	for _, entry := range r.quarantine() {
		r.replay(entry)
	}
	r.proxy.Flush()
	r.expectQuery("SELECT count(), uniqExact(id) FROM t", fmt.Sprintf("%d\t%[1]d", acked))
}

func TestValuesOnWhichAFunctionThrowsStopNoTable(t *testing.T) {
	r := newRig(t, "(id UInt64, s String, n Int32 MATERIALIZED toInt32(s)) ENGINE = MergeTree ORDER BY id", "")
	for id, value := range []string{"1", "", "", "", "", "", "2"} {
		r.post(fmt.Sprintf(`{"id":%d,"s":%q}`, id, value))
	}
	r.expectIDs("[0,6]")
	r.expectCounts(5, 0)
}
