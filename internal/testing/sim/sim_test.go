package sim

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"runtime/pprof"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

var (
	firstSeed = flag.Uint64("sim.seed", 1, "the first seed")
	runs      = flag.Int("sim.runs", 0, "stop after so many runs")
	wanted    = flag.Int("sim.faults", 0, "stop after so many crashes and faults")
	timeLimit = flag.Duration("sim.time", 0, "stop after so long")
	sameSeed  = flag.Bool("sim.repeat", false, "run the first seed again and again")
	keepGoing = flag.Bool("sim.continue", false, "go on after a failure")
)

// quickRuns is what a plain go test does, and racedRuns what it does under the race detector.
const quickRuns, racedRuns = 25, 6

func play(t *testing.T, seed uint64, tamper func(*deployment)) (h *history) {
	// The label gives the seed in the traceback of a panic, under GODEBUG=tracebacklabels=1.
	pprof.Do(t.Context(), pprof.Labels("seed", fmt.Sprint(seed)), func(context.Context) {
		synctest.Test(t, func(*testing.T) { h = simulate(seed, tamper) })
	})
	return h
}

func TestSimulation(t *testing.T) {
	long := *runs > 0 || *wanted > 0 || *timeLimit > 0
	if !long {
		if *runs = quickRuns; chtest.UnderRaceDetector() {
			*runs = racedRuns
		}
	}
	start, kinds := time.Now(), map[string]int{}
	var done, faults, acked, counted int
	for (*runs == 0 || done < *runs) && (*wanted == 0 || faults < *wanted) && (*timeLimit == 0 || time.Since(start) < *timeLimit) {
		seed := *firstSeed
		if !*sameSeed {
			seed += uint64(done)
		}
		passed := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			h := play(t, seed, nil)
			if len(h.violations) > 0 {
				t.Errorf("seed %d:\n%sTo try it again: make sim SIM_FLAGS='-sim.seed %[1]d -sim.repeat -sim.runs 100'", seed, h)
			}
			for name, n := range h.faults {
				kinds[name], faults = kinds[name]+n, faults+n
			}
			for _, b := range h.batches {
				acked += min(b.acked, 1)
			}
			counted += len(h.counted)
		})
		if done++; !passed && !*keepGoing {
			return
		}
	}
	if acked < done {
		t.Errorf("only %d batches were acknowledged in %d runs", acked, done)
	}
	if long && !t.Failed() {
		for _, name := range slices.Sorted(maps.Keys(kinds)) {
			fmt.Printf("%7d %s\n", kinds[name], name)
		}
		fmt.Printf("survived %d crashes and faults in %d runs from seed %d, in %s: %d batches acknowledged, %d possible duplicates counted\n",
			faults, done, *firstSeed, time.Since(start).Round(time.Second), acked, counted)
	}
}
