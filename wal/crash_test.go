package wal

import (
	"flag"
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/memdisk"
)

var crashSeeds = flag.Int("crash.seeds", 0, "how many more times to run each crash, with a random choice of the unsynced changes surviving")

// history is steps to go wrong in, after some that go well.
type history struct {
	options      Options
	setup, steps []step
}

func start(w *world) error {
	if w.store != nil {
		w.crash(memdisk.Kill)
	}
	return w.start()
}

var histories = map[string]history{
	"first start":                    {steps: []step{start, post("row a"), pause}},
	"delivery":                       {setup: []step{start}, steps: []step{post("row a"), post("row b"), shipOne, shipOne}},
	"recovery":                       {setup: []step{start, post("row a")}, steps: []step{post("row b"), start, post("row b"), shipOne}},
	"large rows":                     {setup: []step{start}, steps: []step{post("large a"), post("row b"), post("large c"), start, post("large c")}},
	"small, then large":              {setup: []step{start, post("row a")}, steps: []step{post("large b"), checkpoint, shipOne}},
	"checkpoint":                     {setup: []step{start, post("row a")}, steps: []step{checkpoint, post("row b"), seal, checkpoint, shipOne}},
	"removal":                        {setup: []step{start, post("row a")}, steps: []step{shipOne, checkpoint, start, checkpoint}},
	"large removal":                  {setup: []step{start, post("large a")}, steps: []step{shipOne}},
	"lost segment":                   {setup: []step{start, post("row a")}, steps: []step{powerCut, shipOne, checkpoint}},
	"stream":                         {setup: []step{start}, steps: []step{streamUpTo(2), shipOne, shipOne}},
	"replay":                         {setup: []step{start, post("bad a"), post("row b"), seal}, steps: []step{shipOne, replay, shipOne, shipOne}},
	"replay into another table":      {setup: []step{start, post("bad a"), shipOne}, steps: []step{replayInto(renamed), checkpoint}},
	"a replay that changes its mind": {setup: []step{start, post("bad a"), shipOne}, steps: []step{replayInto(renamed), replayInto(table)}},
	"move of a queue": {
		setup: []step{start, post("row a"), seal, post("large b"), seal, post("row c")},
		steps: []step{setAsideOldest, replayInto(renamed), setAsideOldest, replayInto(renamed), setAsideOldest},
	},
	"drop":                      {setup: []step{start, post("bad a"), shipOne}, steps: []step{drop("bad a"), setAside}},
	"resend":                    {options: Options{Retain: time.Hour}, setup: []step{start, post("row a"), seal}, steps: []step{shipOne, seeDelivered, resend("row a"), shipOne}},
	"resend of a moved segment": {options: Options{Retain: time.Hour}, setup: []step{start, post("large a")}, steps: []step{shipOne, seeDelivered, resend("large a"), shipOne}},
	"damaged key": {
		setup: []step{start, post("row a"), post("row b"), seal, checkpoint, damage("row a")},
		steps: []step{shipOne, shipOne, post("row a")},
	},
	"damaged stream": {
		setup: []step{start, streamUpTo(2), seal, checkpoint, damage("stream 0")},
		steps: []step{shipOne, shipOne, streamUpTo(2)},
	},
}

// mishap is what goes wrong at an operation.
type mishap struct {
	name string
	// crash ends the process there. Otherwise the operation fails, and if lasting is set so does
	// the rest of its step; then the process is killed if kill is set.
	crash, lasting, kill bool
}

var mishaps = []mishap{
	{name: "a kill", crash: true},
	{name: "one error"},
	{name: "one error, then a kill", kill: true},
	{name: "lasting errors", lasting: true},
	{name: "lasting errors, then a kill", lasting: true, kill: true},
}

// Each operation of each history is cut short by a power cut. It also meets each mishap, after
// which the power is cut one or two steps later. The step that went wrong is repeated or left out.
func TestEveryPromiseOutlastsACrashAtEveryOperation(t *testing.T) {
	stride := 1
	if chtest.UnderRaceDetector() {
		stride = 7 // CI runs all of it without
	}
	for name, h := range histories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				runs := uint64(0)
				// The first run of a story keeps nothing unsynced, and the others a random part.
				run := func(story string, times int, play func(*world, memdisk.Crash)) {
					for i := range times + *crashSeeds {
						cut := memdisk.PowerCut
						if i == 0 {
							cut = memdisk.PowerCutKeepingNothing
						}
						runs++
						w := newWorld(t, runs, h.options)
						w.story = fmt.Sprintf("%s (seed %d)", story, runs)
						for _, s := range h.setup {
							w.must(s(w))
						}
						play(w, cut)
						w.crash(cut)
						w.judge()
					}
				}
				ops := 0
				run("no fault", 1, func(w *world, _ memdisk.Crash) {
					before := w.disk.Ops()
					for _, s := range h.steps {
						w.must(s(w))
					}
					ops = w.disk.Ops() - before
				})
				for op := 1; op <= ops; op += stride {
					run(fmt.Sprintf("a power cut at operation %d", op), 4, func(w *world, cut memdisk.Crash) { w.crashAt(op, cut, h.steps) })
					for _, m := range mishaps {
						for _, then := range [][2]int{{0, 1}, {0, 2}, {1, 1}} {
							run(fmt.Sprintf("%s at operation %d, then %d steps from step +%d", m.name, op, then[1], then[0]), 1, func(w *world, _ memdisk.Crash) {
								rest := w.suffer(m, op, h.steps)
								rest = rest[min(then[0], len(rest)):]
								for _, s := range rest[:min(then[1], len(rest))] {
									w.must(s(w))
								}
							})
						}
					}
				}
				t.Logf("%d operations, %d runs", ops, runs)
			})
		})
	}
}

func (w *world) crashAt(op int, how memdisk.Crash, steps []step) {
	at := w.disk.Ops() + op
	w.disk.CrashAt(op, how)
	for _, s := range steps {
		if s(w) != nil || w.disk.Ops() >= at {
			break
		}
	}
}

// suffer plays the steps up to the one with the mishap, and returns that one and the rest.
func (w *world) suffer(m mishap, op int, steps []step) (rest []step) {
	var hit atomic.Bool
	at := w.disk.Ops() + op
	w.disk.SetHook(func(o memdisk.Op) error {
		if o.Kind == memdisk.Read || w.disk.Ops()+1 != at && (!hit.Load() || !m.lasting) {
			return nil
		}
		if hit.Store(true); m.crash {
			w.disk.Crash(memdisk.Kill)
		}
		return syscall.EIO
	})
	w.syncsFail = !m.crash
	for rest = steps; len(rest) > 0; rest = rest[1:] {
		if err := rest[0](w); hit.Load() {
			break
		} else {
			w.must(err)
		}
	}
	w.disk.SetHook(nil)
	if m.crash || m.kill || w.store == nil {
		w.crash(memdisk.Kill)
		w.must(w.start())
	}
	return rest
}
