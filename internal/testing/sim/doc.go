// Package sim runs the real ingest, wal, catalog and shipper in virtual time, on a disk in memory and
// against a model cluster, while things go wrong. A judge then holds what happened against the promises.
//
//	deployment.go  what a seed makes of the cluster, its tables and the configuration
//	producer.go    who writes, and the operator who replays quarantine
//	reload.go      who truncates a table and loads it again under the same key
//	faults.go      what goes wrong; traps.go has a fault wait for its moment
//	proxy.go       the process, its crashes and its restarts
//	history.go     all that the judge may know
//	judge.go       the invariants
//
// A seed fixes the deployment, the kinds of fault and every die. It does not fix the order of
// goroutines or the jitter of backoff, so a failure may take several tries to repeat.
//
// # Running it
//
//	make sim                                                        # 100,000 crashes and faults, from a new seed
//	make sim SIM_FLAGS='-sim.faults 0 -sim.time 10m -sim.continue'  # for a time, and on past a failure
//	make sim SIM_FLAGS='-sim.seed 42 -sim.repeat -sim.runs 100'     # one seed again and again
//
// go test plays 25 fixed seeds (6 with -race), and CI adds 30 s. make sim takes about five minutes of one core.
//
// A failure prints its whole history: each request, ack, fault, stored part, answer of the server's
// logs and line of the proxy's log. Row 3 of batch 41 has the id 413, and a segment's id finds
// everything that happened to it.
//
// # A run
//
// For 90 virtual seconds, producers write to one or two tables while a third of the kinds of fault
// strike. Those with keys retry until they have an answer. Then the faults stop, the queues must
// empty, and the judge looks. The operator lifts constraints and limits and replays quarantine, keyed
// producers send everything again, and the judge looks once more. A fault that waits for a moment
// counts only if that moment came.
//
// These vary between runs:
//
//   - Servers: one; replicas; shards, with or without replicas; two that share nothing. They have the
//     typed format or lack it.
//   - The way there: one endpoint, several, or a balancer that is sticky or takes turns.
//   - Tables: plain, replicated, or Distributed by a column or by rand(); partitions; a view; windows
//     by count and by time, or none.
//   - The account: defaults that lose rows unless they are pinned; locked settings; no grant for the
//     logs, their flush, system.parts or system.replicas.
//   - The process: kills and power cuts, also at a chosen disk operation, in start-up and as an insert
//     commits; SIGTERM; lost acks.
//   - The disk: torn and failed writes; failed fsyncs, reads, renames and removals; slow; full; damage
//     to a pending log or marker.
//   - The link: lost requests and replies, late requests, timeouts, 413 and 429, failed and slow queries.
//   - The server: overload, memory limits, a read-only replica, an error after a commit (159, 319),
//     restarts that lose tokens and unflushed logs, other writers.
//   - Data and DDL: rows that a constraint, a sorting key or a view refuses; verbatim batches; columns
//     added and dropped node by node; constraints; EXCHANGE.
//
// # What the judge requires
//
//   - Every acknowledged row is in its table and its view's target, or in quarantine. Any other batch is
//     there whole or not at all. Rows that were damaged and reported are excused until a keyed producer
//     resends them, and a view may lack rows if the log says so.
//   - Every value is stored as it was sent, unless its column was dropped.
//   - No row is there twice, unless some process counted a possible duplicate that covers its batch. A
//     copy in another table is excused if it came by a balancer whose other server the process had not
//     heard of, or by an abandoned INSERT after an EXCHANGE.
//   - No row is twice in a table that the status has called exactly-once, counted or not. This is not
//     required of runs whose faults or windows can spoil a token, which are about half.
//   - The status never says exactly-once beside a counted duplicate.
//   - A batch acknowledged before another was sent comes first in each partition, except for replays,
//     second copies and batches that were reported as damaged.
//   - Rows go to quarantine only for poison, their size or a missing column, or when the table has them
//     and only its view may lack them. A good batch joins a bad one only if they may have landed.
//   - In runs without damage, a TRUNCATE comes after the rows before it, and their key loads them again,
//     also if the proxy crashed before the reply. A refused TRUNCATE forgets no key.
//   - The queues empty within ten minutes of the last fault, with no flush.
//
// judge_test.go breaks the proxy in several ways, such as by removing a pinned setting, and the judge
// must notice each.
//
// # The model
//
// Package model stands behind clickhouse.Server, and obeys the settings that it is sent. Its
// rules_test.go is one suite that runs against both the model and two real shards. docs/guarantees.md
// lists the rules that the test server cannot show.
//
// These are in the model but not in the suite: what a restart loses, the logs' timers, denied grants,
// locked settings, code 216, memory limits, and the early confirmation of an asynchronous or
// background insert.
//
// Not simulated: the front ends and the HTTP client, streams, types other than UInt64, a gateway that
// cuts a body yet completes the request, a server that loses rows it has confirmed, and damage to keys
// or to quarantine. A request is never on its way for more than half a second, nor running while other
// writers fill a whole window; no client could guard against that.
//
// # Extending it
//
// For a fault, add a line to faults.go. It acts at once, or sets a trap for a moment of the disk, the
// link or the server.
//
// For durable state or a new kind of call, wire it in proxy.go, have producer.go use it, record what the
// caller was told in history.go, and add its rule to judge.go and a broken proxy to judge_test.go.
// Crashes and disk faults reach any file under vfs.FS by themselves.
//
// For a behaviour of ClickHouse, add a rule to model/rules_test.go first, and see it pass on the real
// server. The model panics on a statement or a format that it does not know.
//
// When a run fails, mend the proxy or the model. The judge may excuse only what no client could
// prevent, and docs/guarantees.md must then name it.
package sim
