package sim

import (
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/memdisk"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/sim/model"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
)

// fault is a kind of thing that goes wrong. inject either does it and tells the history, or sets a trap.
type fault struct {
	name string
	// spoilsTokens means that after it a repeat may be stored again, or can no longer be sent as it was.
	spoilsTokens bool
	inject       func(r *run, name string)
}

var faults = slices.Concat(processFaults, diskFaults, linkFaults, serverFaults, tableFaults)

var processFaults = []fault{
	{name: "crash", inject: func(r *run, name string) { r.history.fault(name, r.crash()) }},
	{name: "crash at a disk operation", inject: func(r *run, name string) {
		ops := []memdisk.Kind{memdisk.Create, memdisk.Write, memdisk.Sync, memdisk.SyncDir, memdisk.Rename, memdisk.Remove}
		r.traps.add(trap{name: name, at: atDisk(pick(r.dice, ops...)), do: func() { r.crashSoon(4) }})
	}},
	{name: "crash in start-up", inject: func(r *run, name string) {
		r.traps.add(trap{name: name, at: atStart, do: func() { r.crashSoon(20) }})
		r.crash()
	}},
	{name: "crash as an insert commits", inject: func(r *run, name string) {
		r.traps.add(trap{name: name, at: atServer(model.AfterCommit), do: func() { r.crash() }})
	}},
	{name: "SIGTERM", inject: func(r *run, name string) {
		r.withProxy(func(p *proxy) {
			r.history.fault(name, "")
			p.terminated.Store(true)
		})
	}},
	{name: "lost ack", inject: func(r *run, name string) { r.traps.add(trap{name: name, at: atAck}) }},
	{name: "replay of quarantine", inject: func(r *run, _ string) { r.replayQuarantine() }},
}

var crashes = map[string]memdisk.Crash{"kill": memdisk.Kill, "power cut": memdisk.PowerCut}

func (r *run) crash() (how string) {
	how = pick(r.dice, "kill", "power cut")
	r.history.note("the proxy crashes: %s", how)
	r.disk.Crash(crashes[how])
	return how
}

// crashSoon crashes at one of the next operations that change the disk, and tears it if it is a write.
func (r *run) crashSoon(within int) {
	n, how := 1+r.dice.below(within), pick(r.dice, "kill", "power cut")
	r.history.note("the proxy will crash in %d disk operations: %s", n, how)
	r.traps.crashPending.Store(true)
	r.disk.CrashAt(n, crashes[how])
}

var diskFaults = []fault{
	{name: "failed write", inject: failDisk(memdisk.Write, memdisk.Create)},
	{name: "failed fsync", inject: failDisk(memdisk.Sync, memdisk.SyncDir)},
	{name: "failed read, rename or removal", inject: failDisk(memdisk.Read, memdisk.Rename, memdisk.Remove)},
	{name: "slow disk", inject: func(r *run, name string) {
		r.traps.add(trap{name: name, at: atDisk(pick(r.dice, memdisk.Sync, memdisk.SyncDir)), times: 1 + r.dice.below(3),
			do: func() { time.Sleep(r.dice.duration(3 * time.Second)) }})
	}},
	{name: "full disk", inject: func(r *run, name string) {
		r.history.fault(name, "")
		r.disk.SetFree(int64(r.dice.below(3)) << 12)
		r.after(r.dice.duration(5*time.Second), func() { r.disk.SetFree(-1) })
	}},
	{name: "damaged log", spoilsTokens: true, inject: (*run).damageLog},
	{name: "damaged journal", spoilsTokens: true, inject: (*run).damageJournal},
	{name: "damaged marker", spoilsTokens: true, inject: func(r *run, name string) {
		r.traps.add(trap{name: name, at: atStart, do: func() {
			if marker := r.fileIn("queues", func(name string) bool { return strings.HasPrefix(name, "sealed=") }); marker != "" {
				r.history.note("%s is damaged: %v", marker, r.disk.Process().Rename(marker, path.Dir(marker)+"/sealed=?"))
			}
		}})
	}},
}

func failDisk(ops ...memdisk.Kind) func(*run, string) {
	return func(r *run, name string) {
		r.traps.add(trap{name: name, at: atDisk(pick(r.dice, ops...)), skip: r.dice.below(4), times: pick(r.dice, 1, 1, 3), err: syscall.EIO})
	}
}

// fileIn returns some file under a directory of the store, or "".
func (r *run) fileIn(dir string, wanted func(name string) bool) string {
	files := slices.DeleteFunc(r.disk.Files(), func(file string) bool { return !strings.Contains(file, "/"+dir+"/") || !wanted(path.Base(file)) })
	if len(files) == 0 {
		return ""
	}
	return pick(r.dice, files...)
}

func (r *run) damageLog(name string) {
	if id, _ := r.damageIn("queues", name); id != "" {
		r.history.record(func() { r.history.damaged[id] = true })
	}
}

var segmentID = regexp.MustCompile(`[0-9a-f]{32}`)

// damageJournal often cuts the power as well, since otherwise the segments still have the rows.
func (r *run) damageJournal(name string) {
	id, intact := r.damageIn("journal", name)
	if id == "" {
		return
	}
	r.history.record(func() {
		r.history.damagedJournal[id] = true
		// A segment whose log could not be written is read from the journal, and reports the damage as its own.
		for _, fed := range segmentID.FindAllString(intact, -1) {
			r.history.damaged[fed] = true
		}
	})
	if r.dice.oneIn(2) {
		r.crash()
	}
}

// damageIn spoils some log under a directory of the store. It returns the log's id, or "" if there
// is none, and what the log held before.
func (r *run) damageIn(dir, name string) (id, intact string) {
	file := r.fileIn(dir, func(name string) bool { return name == vfs.LogFile })
	content, err := vfs.ReadFile(r.disk.Process(), file)
	if file == "" || err != nil || len(content) == 0 {
		return "", ""
	}
	offset, length := r.dice.below(len(content)), pick(r.dice, 1, 40, 512)
	r.history.fault(name, fmt.Sprintf("%d bytes at %d of %s", length, offset, file))
	_ = r.disk.Damage(file, int64(offset), int64(length)) // it may have been removed meanwhile
	return path.Ext(path.Dir(file))[1:], string(content)
}

var linkFaults = []fault{
	{name: "lost request", inject: func(r *run, name string) { r.onLink(name, atInsert, model.Fate{Err: r.cutOff()}) }},
	{name: "lost reply", inject: func(r *run, name string) { r.onLink(name, atInsert, model.Fate{Err: r.cutOff(), Arrives: true}) }},
	{name: "late request", inject: func(r *run, name string) {
		r.onLink(name, atInsert, model.Fate{Err: r.cutOff(), Arrives: true, Late: r.dice.duration(450 * time.Millisecond)})
	}},
	{name: "slow insert", inject: func(r *run, name string) {
		r.onLink(name, atInsert, model.Fate{Work: r.dice.duration(7 * time.Second)})
	}},
	{name: "gateway refuses", inject: func(r *run, name string) {
		r.onLink(name, atInsert, model.Fate{Err: &clickhouse.GatewayError{Status: http.StatusTooManyRequests, Message: "429: too many requests"}})
	}},
	{name: "failed queries", inject: func(r *run, name string) {
		err := pick(r.dice, r.cutOff(), error(clickhouse.NewException(proto.ErrTooManySimultaneousQueries, "Too many simultaneous queries")))
		r.traps.add(trap{name: name, at: atQuery, skip: r.dice.below(8), times: 1 + r.dice.below(4), fate: model.Fate{Err: err}})
	}},
	{name: "slow query", inject: func(r *run, name string) {
		r.traps.add(trap{name: name, at: atQuery, skip: r.dice.below(8), fate: model.Fate{Work: r.dice.duration(12 * time.Second)}})
	}},
	{name: "balancer moves", inject: func(r *run, name string) {
		if len(r.addresses[0]) > 1 {
			r.traps.add(trap{name: name, at: pick(r.dice, atInsert, atQuery), do: r.endpoints[0].Move})
		}
	}},
}

func (r *run) onLink(name string, at moment, fate model.Fate) {
	r.traps.add(trap{name: name, at: at, times: pick(r.dice, 1, 1, 2, 3), fate: fate})
}

func (r *run) cutOff() error {
	return pick[error](r.dice, model.ErrReset, &clickhouse.GatewayError{Status: http.StatusGatewayTimeout, Message: "504: gateway timeout"})
}

var serverFaults = []fault{
	{name: "too many queries", inject: throw(atServer(model.BeforeStart), proto.ErrTooManySimultaneousQueries, "Too many simultaneous queries")},
	{name: "too many parts", inject: throw(atServer(model.BeforeWriting), proto.ErrTooManyParts, "Too many parts (3000)")},
	{name: "server short of memory", inject: throw(atServer(model.BeforeWriting), proto.ErrMemoryLimitExceeded,
		"(total) memory limit exceeded: would use 8.00 GiB (attempt to allocate chunk of 4.00 MiB bytes), maximum: 7.20 GiB")},
	{name: "server's disk is full", inject: throw(atServer(model.BeforeCommit), proto.ErrNotEnoughSpace, "Cannot reserve 1.00 MiB, not enough space")},
	{name: "timeout after a commit", inject: throw(atServer(model.AfterCommit), proto.ErrTimeoutExceeded, "Timeout exceeded: elapsed 30 seconds")},
	{name: "read-only replica", inject: throw(atReplica(model.BeforeCommit), proto.ErrTableIsReadOnly, "Table is in readonly mode")},
	{name: "unknown status after a commit", inject: throw(atReplica(model.AfterCommit), proto.ErrUnknownStatusOfInsert, "Unknown status, client must retry")},

	{name: "server restarts", inject: func(r *run, name string) {
		r.history.fault(name, "")
		r.cluster.Stop(r.dice.below(r.cluster.Nodes()), r.outage())
	}},
	{name: "server dies in an insert", inject: func(r *run, name string) {
		at := atServer(pick(r.dice, model.BeforeCommit, model.AfterCommit))
		r.traps.add(trap{name: name, at: at, skip: r.dice.below(3), trouble: model.Trouble{Outage: new(r.outage())}})
	}},
	{name: "server restarts just before an insert", inject: func(r *run, name string) {
		r.traps.add(trap{name: name, at: atInsert, do: func() {
			r.cluster.Stop(r.dice.below(r.cluster.Nodes()), model.Outage{Length: time.Second, LosesTokens: !r.tokensIntact})
			time.Sleep(time.Second)
		}})
	}},
	{name: "limit on an insert's size", spoilsTokens: true, inject: func(r *run, name string) {
		rows := pick(r.dice, maxRows-1, 2*maxRows)
		limits := pick(r.dice, model.Limits{Memory: rows}, model.Limits{Body: rows}, model.Limits{})
		r.history.fault(name, fmt.Sprintf("%+v", limits))
		r.history.record(func() { r.history.lowestLimit = min(r.history.lowestLimit, rows) })
		r.cluster.SetLimits(limits)
	}},
}

// throw has the server throw once, or for long enough that a piece could be blamed.
func throw(at moment, code proto.Error, text string) func(*run, string) {
	return func(r *run, name string) {
		r.traps.add(trap{name: name, at: at, skip: r.dice.below(3), times: pick(r.dice, 1, 1, 1, 2, 3, 16),
			trouble: model.Trouble{Exception: clickhouse.NewException(code, text)}})
	}
}

func (r *run) outage() model.Outage {
	length := pick(r.dice, 2*time.Second, 2*time.Second, 2*time.Second, 5*time.Second, 40*time.Second)
	return model.Outage{Length: 500*time.Millisecond + r.dice.duration(length), LosesTokens: !r.tokensIntact && r.dice.oneIn(2)}
}

const (
	columnFault   = "column added or dropped"
	exchangeFault = "table exchanged"
)

var tableFaults = []fault{
	{name: columnFault, inject: (*run).alterColumn},
	{name: "constraint added or dropped", spoilsTokens: true, inject: func(r *run, name string) {
		table := pick(r.dice, r.tables...)
		refusal := pick(r.dice, model.NoRefusal, model.ByConstraint, table.Refuses)
		r.history.fault(name, fmt.Sprint(table.Name, " has the refusal ", refusal))
		r.cluster.SetRefusal(table, refusal)
	}},
	{name: exchangeFault, spoilsTokens: true, inject: func(r *run, name string) {
		table := pick(r.dice, r.tables...)
		r.traps.add(trap{name: name, at: pick(r.dice, atInsert, atQuery), do: func() { r.cluster.Exchange(table) }})
	}},
	{name: "other writers fill the window", spoilsTokens: true, inject: func(r *run, name string) {
		table := pick(r.dice, r.tables...)
		r.traps.add(trap{name: name, at: pick(r.dice, atInsert, atQuery), do: func() {
			flooded := pick(r.dice, table.Local(), table.Target())
			if !table.HasView {
				flooded = table.Local()
			}
			r.history.note("other writers fill %s: %t", flooded, r.cluster.Flood(flooded, pick(r.dice, table.Window/2, table.Window)))
		}})
	}},
}

// alterColumn adds a new column or drops the last one. Each node, and each Distributed table, follows in its own time.
func (r *run) alterColumn(name string) {
	table := pick(r.dice, r.tables...)
	if _, busy := r.altering.LoadOrStore(table.Name, true); busy {
		return
	}
	last, drop := r.extra.LoadAndDelete(table.Name)
	column, _ := last.(string)
	if drop {
		r.history.record(func() { r.history.dropped[column] = true })
	} else {
		column = "x" + strings.Map(func(digit rune) rune { return digit - '0' + 'a' }, fmt.Sprint(r.dice.below(1e9)))
		r.extra.Store(table.Name, column)
	}
	r.history.fault(name, fmt.Sprintf("%s of %s, dropped=%t", column, table.Name, drop))
	lag := pick(r.dice, time.Millisecond, 3*time.Second, 10*time.Second)
	for node := range r.cluster.Nodes() {
		for _, name := range slices.Compact([]string{table.Local(), table.Name}) {
			r.after(r.dice.duration(lag), func() { r.cluster.SetColumn(node, name, column, !drop) })
		}
	}
	r.after(lag+time.Second, func() { r.altering.Delete(table.Name) })
}

func (r *run) after(delay time.Duration, do func()) {
	r.changes.Go(func() {
		time.Sleep(delay)
		do()
	})
}
