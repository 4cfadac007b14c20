package insert

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// An INSERT is one block, and the server commits no partition of it before it has written all. So
// it lands whole or not at all, and a refused one can be split. Both cost memory on the server,
// which this file bounds.
const (
	// MaxCost is the most that a piece of several batches may cost.
	MaxCost = 128 << 20
	// maxRows is ClickHouse's own size of a block.
	maxRows = 1_048_449
	// maxStreams bounds columns times partitions, each of which holds a write buffer until the commit.
	maxStreams = 10_000

	// verbatimBlockRows is for a large verbatim batch, whose rows only the server can count.
	verbatimBlockRows = 65_536

	unlimited = "1000000000000"
)

// cost follows rows times columns, since a cell that is left out takes one byte in a segment and
// its full width in a block.
func (r *Request) cost(rows, size int64) int64 { return max(size, rows*r.table.RowWidth) }

// nearest is the number that a setting will have if we ask for wanted. The server reads 0 as no limit.
func (r *Request) nearest(name, wanted string) int64 {
	value, _ := r.table.Server.Nearest(name, wanted)
	if n, _ := strconv.ParseInt(value, 10, 64); n > 0 {
		return n
	}
	return math.MaxInt64
}

// blockLimits returns the rows and the cost up to which an INSERT is one block under the account's profile.
func (r *Request) blockLimits() (rows, cost int64) {
	rows = min(r.nearest("max_insert_block_size", strconv.Itoa(maxRows)), r.nearest("min_insert_block_size_rows", unlimited), maxRows)
	// A block can take twice its cost, if some of its columns are long and the others left out.
	return rows, min(r.nearest("min_insert_block_size_bytes", unlimited), r.nearest("max_insert_block_size_bytes", "0")) / 2
}

// mayExceedBlock reports whether so many bytes of rows that only the server can count may be more
// than one block, where the account's profile makes blocks small. A row can be a single byte.
func (r *Request) mayExceedBlock(size int64) bool {
	rows, _ := r.blockLimits()
	return rows < maxRows && size > rows
}

// fits reports whether so much may share an INSERT.
func (r *Request) fits(rows, size int64) bool {
	if r.options.Earlier != "" {
		// A piece that may have landed never changes.
		return true
	}
	mostRows, mostCost := r.blockLimits()
	if r.options.MaxCost > 0 {
		mostCost = min(mostCost, r.options.MaxCost)
	}
	return rows <= mostRows && r.cost(rows, size) <= min(mostCost, MaxCost)
}

// cutToCost shortens a piece of rows to the batches that fit, but at least one, and counts their rows.
func (r *Request) cutToCost(totals segment.Totals) error {
	if r.Rows = totals.Rows; r.fits(totals.Rows, totals.Size) {
		return nil
	}
	var size int64
	r.Rows = 0
	err := r.Piece.Each(func(number int, batch segment.Meta, _ io.Reader) error {
		if size > 0 && !r.fits(r.Rows+int64(batch.Rows), size+int64(batch.Size)) {
			r.Piece.To = number
			return errEndOfRun
		}
		r.Rows, size = r.Rows+int64(batch.Rows), size+int64(batch.Size)
		return nil
	})
	if errors.Is(err, errEndOfRun) {
		return nil
	}
	return err
}

// chooseBlocks pins the settings that decide blocks and partitions.
func (r *Request) chooseBlocks() {
	r.Cost = r.cost(r.Rows, r.Totals.Size)
	partitioned := r.destination().PartitionKey != ""
	gradualRows := max(1, min(maxRows, r.Rows*(MaxCost/4)/max(r.Cost, 1)))
	manyBlocks := r.Rows > gradualRows
	if r.Verbatim {
		gradualRows, manyBlocks = verbatimBlockRows, r.Totals.Size > MaxBodyBytes
	}
	if r.Totals.Batches == 1 && (manyBlocks || partitioned) {
		tooLarge := manyBlocks && !r.Verbatim && (r.Cost > MaxCost || r.Rows > maxRows)
		r.gradual = tooLarge || r.options.Gradual || parseDigest(r.options.Earlier).gradual
		r.CanBeGradual = !r.gradual
	}

	blockRows, blockCost := r.blockLimits()
	oneBlock := r.Rows <= blockRows && r.Cost <= blockCost
	if r.gradual && manyBlocks {
		blockRows, oneBlock = min(blockRows, gradualRows), false
		// Only stored rows are sure to fall into the same blocks each time. The server may read
		// a file's parts in any order.
		r.Deduplicated = r.Deduplicated && !r.Verbatim
		r.pins["max_insert_block_size"], r.pins["min_insert_block_size_rows"] = strconv.FormatInt(blockRows, 10), strconv.FormatInt(blockRows, 10)
	}
	if !oneBlock {
		// A token covers each block by its number, so other blocks need another token.
		r.variant = fmt.Appendf(r.variant, "blocks of %d rows or %d bytes", blockRows, blockCost)
		r.token = ""
	}
	r.Atomic = oneBlock && (!partitioned || !r.gradual && r.delayCommits())
	if r.Verbatim && r.Totals.Uncounted > 0 && r.mayExceedBlock(r.Totals.Size) {
		r.Atomic = false
	}
}

// delayCommits has the server write all partitions before it commits one, and reports whether it
// will. Otherwise a key or an index that throws in a later one would leave the earlier ones stored.
func (r *Request) delayCommits() bool {
	const streamsSetting, partitionsSetting = "max_insert_delayed_streams_for_parallel_write", "max_partitions_per_insert_block"
	columns := int64(max(1, len(r.table.Columns)))
	partitions := max(1, maxStreams/columns)
	if theirs, _ := strconv.ParseInt(r.effective(partitionsSetting), 10, 64); theirs > 0 {
		partitions = min(partitions, theirs)
	}
	r.pins[partitionsSetting], r.pins[streamsSetting] = strconv.FormatInt(partitions, 10), strconv.FormatInt((partitions+1)*columns, 10)
	return !r.table.Server.Forbids(partitionsSetting, r.pins[partitionsSetting]) && !r.table.Server.Forbids(streamsSetting, r.pins[streamsSetting])
}
