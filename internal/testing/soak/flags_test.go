package soak

import (
	"flag"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
)

var (
	long     = flag.Bool("soak", false, "run the long fault tests")
	seed     = flag.Uint64("seed", 0, "the first seed (default 1, or a random one with -soak)")
	duration = flag.Duration("duration", 0, "how long to mix faults (default 8s, or 10m with -soak)")
)

func firstSeed() uint64 {
	switch {
	case *seed != 0:
		return *seed
	case *long:
		return 1 + rand.Uint64N(1e9)
	}
	return 1
}

func onlyWhenLong(t *testing.T) {
	t.Helper()
	if !*long {
		t.Skip("needs -soak")
	}
}

// dice are seeded, and safe for concurrent use.
type dice struct {
	mu     sync.Mutex
	source *rand.Rand
}

func newDice(seed, stream uint64) *dice { return &dice{source: rand.New(rand.NewPCG(seed, stream))} }

// roll returns a number below n.
func (d *dice) roll(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.source.IntN(n)
}

func (d *dice) percent(p int) bool { return d.roll(100) < p }

func (d *dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.roll(int(limit))) }

func pick[T any](d *dice, from []T) T { return from[d.roll(len(from))] }
