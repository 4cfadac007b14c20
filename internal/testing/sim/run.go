package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/memdisk"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/sim/model"
)

const (
	faultsLast = 90 * time.Second
	// drainLimit is how long the queues may take to empty once the faults have stopped.
	drainLimit = 10 * time.Minute
)

// run is one seed's world.
type run struct {
	deployment
	dice      dice
	disk      *memdisk.Disk
	cluster   *model.Cluster
	endpoints []*model.Endpoint
	history   *history
	traps     traps
	// ids makes segment ids. It outlives the processes, so that none repeats.
	ids *rand.ChaCha8

	// reloads is not set in every run, since its barriers keep all tables' segments small.
	reloads bool

	// proxy is nil between two processes.
	proxy atomic.Pointer[proxy]
	// extra has, for each table, the added column that producers now give a value, if there is one.
	extra sync.Map
	// altering has the tables whose last ALTER has not reached every node.
	altering sync.Map
	// changes are faults that take time, such as an ALTER on its way through the replicas.
	changes sync.WaitGroup
}

// simulate plays one seed. It must run in a synctest bubble. tamper may be nil; it lets a test
// break the deployment in a way that the judge must notice.
func simulate(seed uint64, tamper func(*deployment)) *history {
	r := &run{dice: newDice(seed), disk: memdisk.New(seed), ids: rand.NewChaCha8([32]byte{})}
	if r.deployment = newDeployment(r.dice); tamper != nil {
		tamper(&r.deployment)
	}
	r.reloads = tamper == nil && seed%3 == 0
	r.history = newHistory(r.deployment)
	r.traps.history = r.history
	r.build(seed)

	ctx, shutDown := context.WithCancel(context.Background())
	var supervisor sync.WaitGroup
	supervisor.Go(func() { r.supervise(ctx) })

	r.workUnderFaults()
	r.recover()

	shutDown()
	supervisor.Wait()
	r.cluster.Wait()
	// The catalog's loads and the pings end by their own deadlines.
	time.Sleep(time.Minute)
	return r.history
}

func (r *run) build(seed uint64) {
	options := r.servers
	options.Seed, options.Link, options.Trouble, options.Log = seed, r.traps.link, r.traps.server, r.history.note
	r.cluster = model.New(options)
	for _, table := range r.tables {
		r.cluster.Create(table)
	}
	for _, nodes := range r.addresses {
		r.endpoints = append(r.endpoints, r.cluster.Endpoint(r.sticky, nodes...))
	}
	r.disk.SetHook(r.traps.disk)
}

func (r *run) workUnderFaults() {
	ctx, cancel := context.WithTimeout(context.Background(), faultsLast)
	defer cancel()
	var actors sync.WaitGroup
	for _, table := range r.tables {
		for i := range producersPerTable {
			actors.Go(func() { r.produce(ctx, table, i > 0) })
		}
	}
	if r.reloads {
		actors.Go(func() { r.reload(ctx) })
	}
	for sleep(ctx, r.dice.duration(2*r.faultEvery)) {
		f := pick(r.dice, r.faults...)
		f.inject(r, f.name)
	}
	r.changes.Wait()
	r.traps.clear()
	r.disk.SetFree(-1)
	// Rows from before an ALTER can go only through input(), so they wait for this grant.
	if len(r.history.dropped) > 0 {
		r.cluster.Allow(model.UseInput)
	}
	// A crash at an operation to come is cancelled only by another.
	if r.traps.crashPending.Load() {
		r.disk.Crash(memdisk.Kill)
	}
	actors.Wait()
	r.history.note("the faults stop")
}

// recover judges twice. The first time poison is still refused and the limits stand, and nobody has
// helped. Then the operator mends the causes and replays quarantine, and keyed producers send all again.
func (r *run) recover() {
	if !r.drainAndJudge() {
		return
	}
	r.history.note("the operator mends the causes, and producers resend")
	r.cluster.SetLimits(model.Limits{})
	for _, table := range r.tables {
		r.cluster.SetRefusal(table, model.NoRefusal)
	}
	r.replayQuarantine()
	r.resendKeyed()
	r.drainAndJudge()
}

// drainAndJudge waits for empty queues without a flush, which would hide a worker that sleeps for ever.
func (r *run) drainAndJudge() (passed bool) {
	var state string
	for deadline := time.Now().Add(drainLimit); time.Now().Before(deadline); time.Sleep(time.Second) {
		drained := false
		state = "the proxy does not start"
		r.withProxy(func(p *proxy) {
			if time.Until(deadline) < drainLimit/2 && p.blamesEverSlower() {
				r.cluster.SetLimits(model.Limits{})
			}
			if state = p.backlog(); state == "" {
				r.cluster.Wait()
				r.history.judge(r.observe(p))
				drained = true
			}
		})
		if drained {
			return len(r.history.violations) == 0
		}
	}
	r.history.violate(notDrained, "%s", state)
	return false
}

func (r *run) observe(p *proxy) outcome {
	o := outcome{stored: map[string][]model.Copy{}, quarantine: p.quarantine()}
	for _, table := range r.tables {
		o.stored[table.Local()], o.stored[table.Target()] = r.cluster.Stored(table.Local()), r.cluster.Stored(table.Target())
	}
	return o
}

// sleep reports whether ctx has outlasted it.
func sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// dice may be thrown from any goroutine.
type dice struct {
	mu     *sync.Mutex
	source *rand.Rand
}

func newDice(seed uint64) dice { return dice{new(sync.Mutex), rand.New(rand.NewPCG(seed, 2))} }

func (d dice) below(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.source.IntN(n)
}

func (d dice) oneIn(n int) bool { return d.below(n) == 0 }

// duration is from a millisecond up to most.
func (d dice) duration(most time.Duration) time.Duration {
	return time.Duration(1+d.below(int(most.Milliseconds()))) * time.Millisecond
}

func pick[T any](d dice, choices ...T) T { return choices[d.below(len(choices))] }

func must(err error) {
	if err != nil {
		panic(fmt.Sprint("sim: ", err))
	}
}
