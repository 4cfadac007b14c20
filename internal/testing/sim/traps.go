package sim

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/memdisk"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/sim/model"
)

// moment is a kind of event that a fault can wait for.
type moment struct {
	name string
	// point and op narrow it down, for a server and for the disk.
	point model.Point
	op    memdisk.Kind
}

var (
	atInsert = moment{name: "insert"}
	atQuery  = moment{name: "query"}
	atAck    = moment{name: "ack"}
	atStart  = moment{name: "start"}
)

func atServer(point model.Point) moment  { return moment{name: "server", point: point} }
func atReplica(point model.Point) moment { return moment{name: "replica", point: point} }
func atDisk(op memdisk.Kind) moment      { return moment{name: "disk", op: op} }

// trap is a fault that waits for its moment. It counts as one fault, and only once it has sprung.
type trap struct {
	name string
	at   moment
	// skip is how many such moments it lets pass, and times how many it then takes.
	skip, times int
	sprung      bool

	// do runs first, and may sleep unless the moment is a server's. The others are what the moment then gets.
	do      func()
	fate    model.Fate
	trouble model.Trouble
	err     error
}

type traps struct {
	history *history
	// crashPending means that the disk is to crash at an operation to come.
	crashPending atomic.Bool

	mu  sync.Mutex
	set []*trap
}

// add keeps one trap of a name, so that those whose moment is rare do not pile up.
func (ts *traps) add(t trap) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if !slices.ContainsFunc(ts.set, func(other *trap) bool { return other.name == t.name }) {
		ts.set = append(ts.set, &t)
	}
}

func (ts *traps) clear() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.set = nil
}

// spring returns the trap that takes the moment, or a zero one.
func (ts *traps) spring(at moment, detail string) (taker trap) {
	ts.mu.Lock()
	for i, t := range ts.set {
		if t.at != at {
			continue
		}
		if t.skip--; t.skip >= 0 {
			continue
		}
		taker, t.sprung = *t, true
		if t.times--; t.times <= 0 {
			ts.set = slices.Delete(ts.set, i, i+1)
		}
		break
	}
	ts.mu.Unlock()

	if taker.sprung {
		ts.history.note("fault, again: %s %s", taker.name, detail)
	} else if taker.name != "" {
		ts.history.fault(taker.name, detail)
	}
	if taker.do != nil {
		taker.do()
	}
	return taker
}

func (ts *traps) link(isInsert bool) model.Fate {
	if isInsert {
		return ts.spring(atInsert, "").fate
	}
	return ts.spring(atQuery, "").fate
}

func (ts *traps) server(point model.Point, replicated bool) model.Trouble {
	t := ts.spring(atServer(point), "")
	if t.name == "" && replicated {
		t = ts.spring(atReplica(point), "")
	}
	return t.trouble
}

func (ts *traps) disk(op memdisk.Op) error {
	return ts.spring(atDisk(op.Kind), string(op.Kind)+" "+op.Path).err
}

func (ts *traps) loseAck() bool     { return ts.spring(atAck, "").name != "" }
func (ts *traps) betweenProcesses() { ts.spring(atStart, "") }
