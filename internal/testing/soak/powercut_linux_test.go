package soak

import (
	"flag"
	"path/filepath"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

var cuts = flag.Int("cuts", 60, "how often to cut the power")

func TestPowerCutsLoseAndDoubleNothing(t *testing.T) {
	found := cutPowerUnderLoad(t, *cuts).mustBeClean(t)
	if found.doubled > 0 {
		t.Errorf("the server kept its records, yet rows were doubled; %s", found)
	}
}

// If this finds no loss, the test above proves nothing.
func TestPowerCutsLoseRowsWithoutFsync(t *testing.T) {
	if found := cutPowerUnderLoad(t, min(*cuts, 10), "FAILPOINT=skip:sync:0"); found.lost == 0 {
		t.Errorf("no loss was seen; %s", found)
	}
}

func cutPowerUnderLoad(t *testing.T, cuts int, env ...string) *findings {
	disk, seed := newExt4(t, 512<<20), firstSeed()
	db, d := chtest.NewDatabase(t), newDice(seed, 1)
	l, link := newLedger(db, allShapes...), chtest.NewLink(t, db.URL)
	proxy := chtest.StartProxy(t, chtest.ProxyOptions{
		ClickHouse: link.URL, DataDir: filepath.Join(disk.dir, "data"), Config: hasty, Tags: []string{"failpoints"}, Env: env,
	})
	l.introduce(t, proxy)
	stop := l.produce(t, proxy, seed, traffic{producers: 8, pause: 30 * time.Millisecond, verbatim: 1, poison: 1})

	amidShipping := 0
	for cut := range cuts {
		// In an outage the log is the rows' only copy. Otherwise the cut also hits markers and removals.
		shipping, inserts := cut%3 != 0, len(link.Inserts())
		if shipping {
			link.Up()
			amidShipping++
		} else {
			link.Down()
		}
		// However slow the machine is, the cut comes under load.
		chtest.Eventually(t, "rows flow", func() bool { return acceptedRows(proxy) > 0 && (!shipping || len(link.Inserts()) > inserts) })
		time.Sleep(d.upTo(500 * time.Millisecond))
		if d.percent(20) {
			// What a crashed process left unsynced must be synced before a repeat of it gets an ack.
			proxy.Restart()
			time.Sleep(d.upTo(100 * time.Millisecond))
		}
		proxy.Kill()
		disk.cutPower()
		proxy.Start()
	}
	link.Up()
	stop()
	drain(t, proxy)

	found := l.audit(t, proxy, rules{sends: sendsOf(t, proxy, link)})
	t.Logf("seed %d: %d cuts, %d of them amid shipping, %d rows acknowledged; %s", seed, cuts, amidShipping, l.keptRows(), found)
	return found
}

func acceptedRows(proxy *chtest.Proxy) (rows int64) {
	for _, table := range proxy.Status().Tables {
		rows += table.AcceptedRows
	}
	return rows
}
