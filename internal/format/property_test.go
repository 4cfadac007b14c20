package format

import (
	"flag"
	"math/rand/v2"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

var (
	textSeed   = flag.Uint64("text.seed", 1, "seed of the random text inserts")
	textTables = flag.Int("text.tables", 25, "how many random tables each test makes")
	logUnsure  = flag.Bool("text.unsure", false, "log what is left to the server")
)

func TestRandomRowsLeaveTheServersRows(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	d := &dice{Rand: rand.New(rand.NewPCG(*textSeed, 1))}
	for range *textTables {
		types, definition := d.table(8)
		inserts := make([]insert, 10)
		for i := range inserts {
			inserts[i] = d.insert(types, 6)
		}
		c.try(definition, inserts...)
	}
	c.require(0.95, 0)
}

func TestOddAndDamagedRowsGetTheServersVerdict(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	d := &dice{Rand: rand.New(rand.NewPCG(*textSeed, 2))}
	for range *textTables {
		types, definition := d.table(3)
		inserts := make([]insert, 30)
		for i := range inserts {
			d.odd = !d.oneIn(4)
			if inserts[i] = d.insert(types, 2); !d.odd || d.oneIn(3) {
				inserts[i].body = d.damage(inserts[i].body)
			}
		}
		c.try(definition, inserts...)
	}
	c.require(0.8, 0.7)
}
