package model

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

// spoolDelay is how long rows stay in a server's memory or spool when it has confirmed them early.
const spoolDelay = 200 * time.Millisecond

// Point is a moment of an insert at which it can fail.
type Point uint8

// The points. The last two come once for each partition of each block, in every table that the rows reach.
const (
	BeforeStart Point = iota
	// BeforeWriting is where a table refuses the insert as a whole.
	BeforeWriting
	BeforeCommit
	// AfterCommit is before part_log has the part, if the table is replicated.
	AfterCommit
)

// Trouble is a failure at a Point: an exception, or the end of the server. The zero value is none.
type Trouble struct {
	Exception *clickhouse.Exception
	Outage    *Outage
}

// request is an insert at the node that its client talks to.
type request struct {
	clickhouse.Insert
	// abandoned and blind are for Copy.
	abandoned, blind bool
	rows             []Row
	settings         settings
	// restarts is the node's count when the connection was made.
	restarts int
	// written counts rows as the summary does, and confirmed is what the reply says.
	written, confirmed int64
	// begun has the tables that are past BeforeWriting.
	begun []*table
}

func (n *node) trouble(at Point, t *table) error {
	switch trouble := n.cluster.options.Trouble(at, t != nil && t.Replicated); {
	case trouble.Outage != nil:
		n.stop(*trouble.Outage)
		return ErrReset
	case trouble.Exception != nil:
		return trouble.Exception
	}
	return nil
}

// sleep gives up the cluster's lock meanwhile, and fails if the request's connection has gone.
func (n *node) sleep(r *request, length time.Duration) error {
	n.cluster.mu.Unlock()
	time.Sleep(length)
	n.cluster.mu.Lock()
	if n.restarts != r.restarts {
		return ErrReset
	}
	return nil
}

// serve runs an insert to its end, and sends one reply.
func (n *node) serve(r *request, work time.Duration, reply chan<- error) {
	t, err := n.begin(r)
	if err != nil {
		n.logQuery(r, exceptionBeforeStart, err)
		reply <- err
		return
	}
	early := r.settings.isOn("async_insert") && !r.settings.isOn("wait_for_async_insert") && r.Select == "" ||
		t.engine == "Distributed" && !r.settings.isOn("distributed_foreground_insert")
	if early {
		r.confirmed, work = int64(len(r.rows)), work+spoolDelay
		reply <- nil
	}
	n.running[r.QueryID] = r.QueryID != ""
	n.logQuery(r, queryStart, nil)
	if err = n.sleep(r, work+latency); err == nil {
		err = n.writeBlocks(r, t)
		err = cmp.Or(n.sleep(r, latency), err)
	}
	if n.restarts == r.restarts {
		n.logQuery(r, queryEnd, err)
		delete(n.running, r.QueryID)
	}
	if !early {
		r.confirmed = r.written
		reply <- err
	}
}

// begin makes the checks that come before any data is read.
func (n *node) begin(r *request) (*table, error) {
	c, t := n.cluster, n.tables[r.Table.Name]
	var refusal *clickhouse.Exception
	switch r.settings, refusal = c.apply(r.Settings); {
	case n.restarts != r.restarts:
		return nil, ErrReset
	case refusal != nil:
		return nil, refusal
	case n.running[r.QueryID]:
		return nil, clickhouse.NewException(proto.ErrQueryWithSameIDIsAlreadyRunning, "Query with id = "+r.QueryID+" is already running")
	case t == nil:
		return nil, unknownTable(r.Table.Name)
	case r.Select != "" && c.denies(UseInput):
		return nil, denied("CREATE TEMPORARY TABLE ON *.*")
	case r.Format == TypedFormat && c.options.Old:
		return nil, clickhouse.NewException(proto.ErrUnknownFormat, "Unknown format "+r.Format)
	}
	return t, cmp.Or(n.trouble(BeforeStart, t), t.mustHave(r.Columns))
}

func (t *table) mustHave(columns []string) error {
	for _, column := range columns {
		if !slices.Contains(t.columns, column) {
			return clickhouse.NewException(proto.ErrNoSuchColumnInTable, "No such column "+column+" in table "+t.name)
		}
	}
	return nil
}

func (n *node) writeBlocks(r *request, t *table) error {
	blocks := slices.Collect(slices.Chunk(r.rows, r.settings.blockRows()))
	if t.engine == "Distributed" {
		return n.distribute(r, t, blocks)
	}
	return n.write(r, t, blocks)
}

// distribute gives each shard its share. One shard's failure does not stop the others.
func (n *node) distribute(r *request, t *table, blocks [][]Row) (first error) {
	c := n.cluster
	var slots []int
	for i, shard := range c.options.Shards {
		slots = append(slots, slices.Repeat([]int{i}, shard.Weight)...)
	}
	only := number(r.settings["insert_shard_id"])
	shares := make([][][]Row, len(c.shards))
	for _, block := range blocks {
		if err := c.checkMemory(block); err != nil {
			first = err
			break
		}
		split := make([][]Row, len(c.shards))
		for _, row := range block {
			shard := slots[row["id"]%uint64(len(slots))]
			if only > 0 {
				shard = only - 1
			} else if t.ShardKey == AtRandom {
				shard = slots[c.dice.IntN(len(slots))]
			}
			split[shard] = append(split[shard], row)
		}
		for shard, rows := range split {
			if len(rows) > 0 {
				shares[shard] = append(shares[shard], rows)
			}
		}
		r.written += int64(len(block))
	}
	for _, shard := range c.dice.Perm(len(shares)) {
		if len(shares[shard]) > 0 && n.restarts == r.restarts {
			first = cmp.Or(first, n.sendToShard(r, t, shard, shares[shard]))
		}
	}
	return first
}

func (n *node) sendToShard(r *request, t *table, shard int, blocks [][]Row) error {
	replica := n.replicaOf(shard)
	if replica == nil && r.settings.isOn("skip_unavailable_shards") {
		return nil
	} else if replica == nil {
		return errShardDown
	}
	local, own := replica.tables[t.Local()], &request{Insert: r.Insert, settings: r.settings, abandoned: r.abandoned}
	// The shard is sent all the columns of the Distributed table, whichever the statement names.
	err := local.mustHave(t.columns)
	if err == nil {
		err = replica.write(own, local, blocks)
	}
	switch {
	case replica == n:
		r.written += own.written
		return err
	case err == nil:
		return nil
	case errors.Is(err, ErrReset):
		return clickhouse.NewException(proto.ErrAttemptToReadAfterEOF, "Attempt to read after eof: while receiving packet from "+replica.name+":9000")
	}
	return reword(err, "Received from "+replica.name+":9000. DB::Exception: ", "")
}

// write stores blocks in a MergeTree table, and passes each on to its view.
func (n *node) write(r *request, t *table, blocks [][]Row) error {
	parsed, size := 0, number(r.settings["max_insert_block_size"])
	for _, rows := range blocks {
		// A block's id names the parsed blocks that were joined to make it.
		id, first := "", parsed
		parsed += (len(rows) + size - 1) / size
		if token := r.settings["insert_deduplication_token"]; r.settings.deduplicates(r.Select != "") {
			if id = fmt.Sprint(token, "_", first, "_", parsed); token == "" {
				id = fmt.Sprint(rows)
			}
		}
		if err := n.cluster.checkMemory(rows); err != nil {
			return err
		}
		if t.Refuses == ByConstraint && hasPoison(rows) {
			return clickhouse.NewException(proto.ErrViolatedConstraint, "Constraint `c` for table "+t.name+" is violated")
		}
		isNew, err := n.writeBlock(r, t, rows, id)
		if err == nil && t.HasView {
			err = reword(n.pushToView(r, t, rows, id, isNew), "", ": while pushing to view "+t.View())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *node) pushToView(r *request, t *table, rows []Row, id string, isNew bool) error {
	if !r.settings.isOn("deduplicate_blocks_in_dependent_materialized_views") {
		// The view then goes by what its table did, and has no tokens of its own.
		if id = ""; !isNew {
			return nil
		}
	}
	if t.Refuses == ByView && hasPoison(rows) {
		return clickhouse.NewException(proto.ErrFunctionThrowIfValueIsNonZero, "Value passed to 'throwIf' function is non-zero: while executing 'FUNCTION throwIf'")
	}
	_, err := n.writeBlock(r, n.tables[t.Target()], rows, id)
	return err
}

// writeBlock makes a part of each partition's rows. It reports whether any was new to the table.
func (n *node) writeBlock(r *request, t *table, rows []Row, id string) (isNew bool, err error) {
	if !slices.Contains(r.begun, t) {
		r.begun = append(r.begun, t)
		if err := n.trouble(BeforeWriting, t); err != nil {
			return false, err
		}
	}
	parts := t.partition(rows)
	if limit := number(r.settings["max_partitions_per_insert_block"]); limit > 0 && len(parts) > limit {
		return false, clickhouse.NewException(proto.ErrTooManyParts, "Too many partitions for single INSERT block")
	}
	if bad := slices.IndexFunc(parts, hasPoison); bad >= 0 && t.Refuses == BySortingKey {
		err = clickhouse.NewException(proto.ErrIllegalDivision, "Division by zero: while executing 'FUNCTION intDiv'")
		// The server commits the parts that it has written whenever they hold more streams than this.
		delayed := max(1, number(r.settings["max_insert_delayed_streams_for_parallel_write"])/len(t.columns))
		parts = parts[:max(0, bad-delayed)]
	}
	for _, part := range parts {
		stored, err := n.commit(r, t, part, id)
		if isNew = isNew || stored; err != nil {
			return isNew, err
		}
	}
	r.written += int64(len(rows))
	return isNew, err
}

// partition returns the rows by partition, in the order of each one's first row.
func (t *table) partition(rows []Row) (parts [][]Row) {
	for _, row := range rows {
		i := slices.IndexFunc(parts, func(part []Row) bool { return t.partitionOf(part[0]) == t.partitionOf(row) })
		if i < 0 {
			i, parts = len(parts), append(parts, nil)
		}
		parts[i] = append(parts[i], row)
	}
	return parts
}

func (t *table) partitionOf(row Row) string {
	if t.Partitioned {
		return fmt.Sprint(row["p"])
	}
	return "all"
}

func (n *node) commit(r *request, t *table, rows []Row, id string) (stored bool, err error) {
	if err := n.trouble(BeforeCommit, t); err != nil {
		return false, err
	}
	c, partition := n.cluster, t.partitionOf(rows[0])
	if id != "" {
		id = partition + "_" + id
	}
	entry := partEntry{time: time.Now(), queryID: r.QueryID, table: t.name, partition: partition}
	var ids []uint64
	if stored = id == "" || !t.knows(id); stored {
		t.remember(id)
		entry.rows = int64(len(rows))
		for _, row := range rows {
			c.stored[t.name] = append(c.stored[t.name], Copy{Row: row, Place: t.storage.path + "/" + partition, QueryID: r.QueryID, Abandoned: r.abandoned, Blind: r.blind})
			ids = append(ids, row["id"])
		}
	}
	c.options.Log("%s: %s stores %v of %d rows, as block %q", n.name, t.storage.path, ids, len(rows), id)
	if !t.Replicated {
		n.parts = append(n.parts, entry)
	}
	if err = n.trouble(AfterCommit, t); err == nil && t.Replicated {
		n.parts = append(n.parts, entry)
	}
	return stored, err
}

func (c *Cluster) checkMemory(block []Row) error {
	if limit := c.limits.Memory; limit > 0 && len(block) > limit {
		return clickhouse.NewException(proto.ErrMemoryLimitExceeded, "Query memory limit exceeded: would use 1.10 GiB, maximum: 1.00 GiB")
	}
	return nil
}

func hasPoison(rows []Row) bool {
	return slices.ContainsFunc(rows, func(row Row) bool { return row["v"] == Poison })
}

// reword adds to an exception where it arose. It leaves any other error as it is.
func reword(err error, before, after string) error {
	e, ok := errors.AsType[*clickhouse.Exception](err)
	if !ok {
		return err
	}
	_, text, _ := strings.Cut(e.Message, "DB::Exception: ")
	return clickhouse.NewException(e.Code, before+text[:strings.LastIndex(text, ". (")]+after)
}
