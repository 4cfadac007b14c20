package soak

import (
	"cmp"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// roundLength bounds what one round's ledger and link hold in memory.
const roundLength = 45 * time.Second

// hasty makes many segments and many attempts in a short run.
const hasty = `
[storage]
segment_size = "64KiB"
[shipping]
interval = "150ms"
max_backoff = "200ms"
log_flush_delay = "1s"
verdict_timeout = "500ms"
`

var allShapes = []shape{
	{name: "windowed", window: true},
	{name: "partitioned", window: true, partitioned: true, shrinks: true},
	{name: "viewed", window: true, view: true},
	{name: "plain", shrinks: true},
	{name: "plain_partitioned", partitioned: true},
}

func TestMixedFaultsLoseAndDoubleNothing(t *testing.T) {
	left := cmp.Or(*duration, 8*time.Second)
	if *long {
		left = cmp.Or(*duration, 10*time.Minute)
	}
	for seed := firstSeed(); left > 0; seed, left = seed+1, left-roundLength {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { mixFaults(t, seed, min(left, roundLength)) })
	}
}

// storm is one round's victims.
type storm struct {
	*ledger
	dice   *dice
	server *chtest.Server
	link   *chtest.Link
	proxy  *chtest.Proxy
	// weather is the link's hook between faults.
	weather func(chtest.Seen) chtest.Fate
}

func mixFaults(t *testing.T, seed uint64, length time.Duration) {
	s := &storm{dice: newDice(seed, 1), server: chtest.Private(t, ""), weather: faultyLink(newDice(seed, 2))}
	s.ledger = newLedger(s.server.NewDatabase(), allShapes...)
	s.link = chtest.NewLink(t, s.server.URL)
	s.proxy = chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: s.link.URL, Config: hasty, Tags: []string{chtest.Race}})
	s.introduce(t, s.proxy)

	var story []string
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the faults were %q", story)
		}
	})
	s.link.OnRequest(s.weather)
	stop := s.produce(t, s.proxy, seed, traffic{producers: 6, pause: 50 * time.Millisecond, verbatim: 6, poison: 3})
	// Faults are dealt from a shuffled deck, and at least one whole deck, so that a short run has them all.
	var deck []func() string
	for start, decks := time.Now(), 0; time.Since(start) < length || decks == 1 && len(deck) > 0; {
		if len(deck) == 0 {
			deck, decks = s.deck(), decks+1
		}
		time.Sleep(s.dice.upTo(700 * time.Millisecond))
		story = append(story, time.Now().Format("15:04:05.000 ")+deck[0]())
		deck = deck[1:]
		s.link.Release()
	}
	s.link.OnRequest(nil)
	s.link.Release()
	stop()

	drain(t, s.proxy)
	found := s.audit(t, s.proxy, rules{sends: sendsOf(t, s.proxy, s.link)}).mustBeClean(t)
	t.Logf("%d faults, %d inserts, %d rows acknowledged; %s", len(story), len(s.link.Inserts()), s.keptRows(), found)
	if found.stored == 0 || found.quarantined == 0 {
		t.Error("the run was too tame to prove anything")
	}

	// Only a replay shows that the rows in quarantine have the right values.
	for _, table := range s.tables {
		table.dropConstraint()
	}
	replayAll(t, s.proxy)
	drain(t, s.proxy)
	s.audit(t, s.proxy, rules{pardoned: true, sends: sendsOf(t, s.proxy, s.link)}).mustBeClean(t)
}

func (s *storm) deck() []func() string {
	alter := func(widen bool, tables ...*table) (change string) {
		table := pick(s.dice, tables)
		// An INSERT that runs through a DROP COLUMN leaves a part on which the server's next mutation fails.
		s.link.Between(func() { change = table.alter(widen) })
		return table.name + ": " + change
	}
	var growing, shrinking []*table
	for _, table := range s.tables {
		if table.shrinks {
			shrinking = append(shrinking, table)
		} else {
			growing = append(growing, table)
		}
	}
	killProxy := func() string {
		s.proxy.Restart()
		return "kill the proxy"
	}
	deck := []func() string{
		killProxy, killProxy, killProxy,
		func() string {
			s.server.Restart()
			return "kill ClickHouse"
		},
		func() string {
			s.proxy.Stop()
			s.proxy.Start()
			return "stop the proxy"
		},
		func() string { return alter(true, s.tables...) },
		func() string { return alter(false, growing...) },
		func() string { return alter(false, shrinking...) },
		func() string {
			s.link.Down()
			defer s.link.Up()
			time.Sleep(s.dice.upTo(time.Second))
			return "an outage with " + alter(true, s.tables...) + ", " + alter(false, s.tables...)
		},
		func() string {
			s.link.Down()
			defer s.link.Up()
			time.Sleep(s.dice.upTo(time.Second))
			return "an outage, and " + killProxy()
		},
		func() string {
			// Inserts land unheard, the server's records of them go, and then the table changes.
			s.link.OnInsert(func(chtest.Seen) chtest.Fate { return chtest.Fate{HangAfter: true} })
			time.Sleep(500 * time.Millisecond)
			s.link.Down()
			defer s.link.Up()
			s.link.OnRequest(s.weather)
			s.server.Restart()
			return "kill ClickHouse before it replies, then " + alter(true, growing...) + ", " + alter(false, shrinking...)
		},
	}
	for n := len(deck) - 1; n > 0; n-- {
		other := s.dice.roll(n + 1)
		deck[n], deck[other] = deck[other], deck[n]
	}
	return deck
}

// faultyLink spoils one insert in five, and now and then another request.
func faultyLink(d *dice) func(chtest.Seen) chtest.Fate {
	return func(seen chtest.Seen) chtest.Fate {
		if !seen.IsInsert() {
			return chtest.Fate{HangUp: d.percent(2)}
		}
		if !d.percent(20) {
			return chtest.Fate{}
		}
		badGateway := chtest.Reply{Status: http.StatusBadGateway, Body: []byte("<html>Bad Gateway</html>")}
		return pick(d, []chtest.Fate{
			{LoseReply: true},
			{LoseReply: true},
			{HangUp: true},
			{Hang: true},
			{HangAfter: true},
			{Delay: d.upTo(300 * time.Millisecond)},
			{CutAt: 1 + d.roll(len(seen.Body)+1)},
			{Reply: &badGateway},
			{Rewrite: func(r *chtest.Reply) { *r = badGateway }},
			{Reply: &chtest.Reply{Status: http.StatusOK}},
			{Reply: chtest.Exception(http.StatusOK, 209, "SOCKET_TIMEOUT")},
			{Reply: chtest.Exception(http.StatusInternalServerError, 202, "TOO_MANY_SIMULTANEOUS_QUERIES")},
			{Reply: chtest.Exception(http.StatusInternalServerError, 241, "MEMORY_LIMIT_EXCEEDED")},
			{Reply: chtest.Exception(http.StatusInternalServerError, 242, "TABLE_IS_READ_ONLY")},
			{Reply: chtest.Exception(http.StatusInternalServerError, 252, "TOO_MANY_PARTS")},
		})
	}
}
