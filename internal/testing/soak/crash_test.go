package soak

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/faultfs"
)

// firstUses is how many uses of each point must be reached. With -soak, all later ones follow.
var firstUses = func() int {
	if chtest.UnderRaceDetector() {
		return 1
	}
	return 3
}()

// sendPoint is the one point that is not on the disk. A link kills the proxy there.
const sendPoint faultfs.Point = "send"

// byHand ships only on a flush, so that the workload decides what a segment holds.
const byHand = `
[storage]
retain = "1h"
[shipping]
interval = "1h"
max_backoff = "100ms"
`

func TestCrashAtEveryPointLosesAndDoublesNothing(t *testing.T) {
	for _, point := range append([]faultfs.Point{sendPoint}, faultfs.Points...) {
		for _, action := range []string{"before", "after"} {
			t.Run(action+":"+string(point), func(t *testing.T) {
				t.Parallel()
				for use, more := 1, true; more && (use <= firstUses || *long); use++ {
					more = false
					t.Run(fmt.Sprint(use), func(t *testing.T) {
						more = crashAt(t, action, point, use)
						if !more && use <= firstUses {
							t.Error("the workload never got there")
						}
					})
				}
			})
		}
	}
}

// phoenix is a proxy that dies at a failpoint. It then starts without one, and repeats the request.
type phoenix struct {
	*chtest.Proxy
	t            *testing.T
	killedAtSend *atomic.Bool
}

func (p phoenix) crashed() bool {
	return p.killedAtSend.Load() || strings.Contains(p.Log(), "failpoint: killed")
}

// dieAtSend kills the process before its nth INSERT reaches the server, or after the server has answered it.
func (p phoenix) dieAtSend(link *chtest.Link, action string, nth int) {
	pid := p.PID()
	kill := func() {
		p.killedAtSend.Store(true)
		_ = syscall.Kill(pid, syscall.SIGKILL) // the test fails if it lives on
	}
	var sends atomic.Int64
	link.OnInsert(func(s chtest.Seen) chtest.Fate {
		switch {
		case s.Token() == "" || sends.Add(1) != int64(nth):
			return chtest.Fate{}
		case action == "after":
			return chtest.Fate{Rewrite: func(*chtest.Reply) { kill() }}
		}
		kill()
		return chtest.Fate{HangUp: true}
	})
}

func (p phoenix) Do(r chtest.Request) chtest.Reply {
	p.t.Helper()
	reply := p.Proxy.Do(r)
	if reply.Status != 0 {
		return reply
	}
	if p.Env == nil || !p.crashed() {
		p.t.Fatalf("the proxy failed away from its failpoint: %s", reply)
	}
	p.rise()
	return p.Proxy.Do(r)
}

func (p phoenix) rise() {
	p.Env = nil
	p.Restart()
}

func (p phoenix) flush() {
	p.t.Helper()
	p.Do(chtest.Request{Path: "/v1/flush", Params: chtest.Params("timeout", "90s")}).MustOK(p.t)
}

// crashAt takes batches through keys, splitting, quarantine, replay, retention and removal, and
// reports whether the failpoint was hit on the way. Even the table without a window gets no
// duplicate, since the server keeps its records.
func crashAt(t *testing.T, action string, point faultfs.Point, use int) (hit bool) {
	db := chtest.NewDatabase(t)
	l := newLedger(db, shape{name: "windowed", window: true}, shape{name: "plain"})
	windowed, plain := l.tables[0], l.tables[1]
	link := chtest.NewLink(t, db.URL)
	p := phoenix{chtest.NewProxy(t, chtest.ProxyOptions{
		ClickHouse: link.URL, Config: byHand, Tags: []string{"failpoints"}, Env: []string{fmt.Sprintf("FAILPOINT=%s:%s:%d", action, point, use)},
	}), t, new(atomic.Bool)}
	p.Spawn()
	if point == sendPoint {
		p.dieAtSend(link, action, use)
	}
	chtest.Eventually(t, "the proxy answers or dies", func() bool { return !p.Running() || p.Get("/ping").Status == http.StatusOK })

	post := func(table *table, poison bool) {
		b := l.add(table, pick(newDice(1, uint64(len(l.batches))), transcodedEncodings), 3, poison, "v")
		b.note(p.Do(b.request()).MustOK(t))
	}
	for _, poison := range []bool{false, true} {
		post(windowed, poison)
		post(plain, !poison)
	}
	p.flush()
	// These go straight back to quarantine.
	replayAll(t, p)
	post(windowed, false)
	p.flush()
	if found := l.audit(t, p, rules{}).mustBeClean(t); found.quarantined != 2 {
		t.Fatalf("want the two poisoned batches in quarantine; %s", found)
	}

	windowed.dropConstraint()
	plain.dropConstraint()
	replayAll(t, p)
	p.flush()
	// Emptying a table also empties its window, as if the server had lost all that it confirmed.
	db.SQL("TRUNCATE TABLE " + windowed.name)
	p.Do(chtest.Request{Path: "/v1/tables/" + windowed.String() + "/resend"}).MustOK(t)
	p.flush()

	p.rise()
	for _, b := range l.batches {
		if reply := p.Do(b.request()).MustOK(t); reply.Header.Get("X-Chproxy-Duplicate") == "" {
			t.Errorf("the key of %s was forgotten", b)
		}
	}
	p.flush()
	l.audit(t, p, rules{pardoned: true}).mustBeClean(t)
	return p.crashed()
}
