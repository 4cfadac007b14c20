package shipper_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// awaitStatus returns once the proxy has this verdict, and a summary with all these words.
func (r *rig) awaitStatus(verdict string, words ...string) (status report.Status) {
	r.Helper()
	chtest.Eventually(r, fmt.Sprintf("the status is %s, and says %q", verdict, words), func() bool {
		status = r.proxy.Status()
		for _, word := range words {
			if !strings.Contains(status.Summary, word) {
				return false
			}
		}
		return status.Verdict == verdict
	})
	return status
}

func TestTheStatusTellsIdleFromFlowing(t *testing.T) {
	r := newRig(t, dedup, "")
	r.awaitStatus(report.Healthy, "Idle")
	r.postIDs(1)
	r.expectIDs("[1]")
	r.awaitStatus(report.Healthy, "Rows are flowing")
}

func TestTheStatusNamesARefusedAccount(t *testing.T) {
	r := newRig(t, dedup, "")
	r.postIDs(1)
	r.link.OnRequest(func(chtest.Seen) chtest.Fate {
		return chtest.Fate{Reply: chtest.Exception(403, 516, "AUTHENTICATION_FAILED")}
	})
	r.ship()
	r.awaitStatus(report.Attention, "refuses the proxy's account")
	r.link.OnRequest(nil)
	r.expectIDs("[1]")
	r.awaitStatus(report.Healthy)
}

func TestTheStatusNamesAnInsertThatHangs(t *testing.T) {
	r := newRig(t, dedup, "")
	r.link.Next(chtest.Fate{Hang: true})
	r.postIDs(1)
	r.ship()
	r.awaitStatus(report.Waiting, r.table, "has not answered an INSERT")
}

// fillInAnOutage inserts until that is refused.
func (r *rig) fillInAnOutage() {
	r.link.Down()
	for accepted := true; accepted; {
		var rows strings.Builder
		for range 500 {
			fmt.Fprintf(&rows, "1\t%s\n", rand.Text())
		}
		accepted = r.proxy.Insert(r.table, "TSV", rows.String()).OK()
	}
}

func TestTheStatusNamesATableAtItsQuota(t *testing.T) {
	r := newRig(t, dedup, "[storage]\nmax_disk_per_table = '256KiB'\nsegment_size = '64KiB'")
	r.fillInAnOutage()
	r.awaitStatus(report.Attention, r.table+": Inserts are refused")
}

func TestAFullLogComesWithACommand(t *testing.T) {
	r := newRig(t, dedup, "[storage]\nmax_disk = '1MiB'\nsegment_size = '64KiB'")
	r.fillInAnOutage()
	if advice := r.awaitStatus(report.Attention, "(storage.max_disk)").Troubles[0].Text(); !strings.Contains(advice, "`kill -USR2 ") {
		t.Errorf("the advice is %q", advice)
	}
}

func TestQuarantineDoesNotHideAnOutage(t *testing.T) {
	r := newRig(t, "(id UInt64, CONSTRAINT small CHECK id < 10) ENGINE = MergeTree ORDER BY id", "")
	r.postIDs(10)
	r.expectIDs("[]")
	r.link.Down()
	r.postIDs(1)
	r.ship()
	r.awaitStatus(report.Attention, "Rows are in quarantine", "ClickHouse is unreachable")
}

func TestTheStatusGivesATimeToCatchUp(t *testing.T) {
	r := newRig(t, dedup, "[storage]\nsegment_size = 1")
	r.proxy.Env = []string{"CHPROXY_WAL_SHIPPING_INTERVAL=50ms"}
	r.proxy.Restart()
	r.link.Down()
	for id := range 20 {
		r.postIDs(id)
	}
	r.awaitStatus(report.Waiting, "ClickHouse is unreachable", "20 rows")
	r.link.OnInsert(func(chtest.Seen) chtest.Fate { return chtest.Fate{Delay: time.Second} })
	r.link.Up()
	if status := r.awaitStatus(report.Healthy, "Catching up", "to go"); status.Activity != report.CatchingUp || status.CatchUpSeconds <= 0 {
		t.Errorf("delivery is %+v", status.Delivery)
	}
}

func TestAdviceRunsAsPrinted(t *testing.T) {
	r := newRig(t, dedup, "")
	r.table = r.db.Create("`it's $odd`", "id UInt64")
	r.postIDs(1, 2)
	r.db.SQL("DROP TABLE " + r.table)
	r.ship()
	for _, trouble := range []string{"does not exist", "Rows are in quarantine"} {
		command := r.awaitStatus(report.Attention, trouble).Troubles[0].Steps[0].Command
		shell := exec.Command("sh", "-c", command)
		shell.Env = []string{"PATH=" + filepath.Dir(chtest.Binary(t)) + string(os.PathListSeparator) + os.Getenv("PATH"),
			"CHPROXY_WAL_CLICKHOUSE_USER=" + r.db.User, "CHPROXY_WAL_CLICKHOUSE_PASSWORD=" + r.db.Password}
		if out, err := shell.CombinedOutput(); err != nil || !strings.Contains(string(out), "it's $odd") {
			t.Fatalf("%s: %v\n%s", command, err, out)
		}
	}
}
