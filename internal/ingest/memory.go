package ingest

import (
	"context"
	"errors"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	// memoryStep is the unit in which a request reserves memory. Most take one.
	memoryStep = 32 << 10
	// writeStep is how far a batch grows before that is counted.
	writeStep = 128 << 10

	// turnTimeout is how long a request that holds nothing waits for its turn. It is long because
	// many clients do not retry a refusal.
	turnTimeout = time.Minute
	// growTimeout is the same for one that cannot give back what it holds, and so may be in another's way.
	growTimeout = 5 * time.Second
)

// errNoMemory ends an attempt that withMemory will repeat.
var errNoMemory = errors.New("no memory to spare")

// workMemory is what a body holds to decompress and parse its text, and to keep the rows.
type workMemory struct {
	share budget.Share
	// decoder is the decompressors' windows, and parser all else but the batch.
	decoder, parser int64
	// lacks is the size that the share was refused in this attempt, or 0.
	lacks int64
	// once means that the work cannot be started again.
	once bool
}

// withMemory runs attempt until it does not fail for want of memory. Between attempts the body
// holds none, so bodies that each fit take turns. attempt must store nothing before its last reserve.
func (b *Body) withMemory(attempt func() error) error {
	for {
		err := attempt()
		lacks := b.work.lacks
		if err == nil || lacks == 0 {
			return err
		}
		b.dropWork()
		// Doubling bounds the work that is thrown away by that of the last attempt.
		size := max(lacks, min(2*lacks, b.core.memory.Work.Largest()))
		if err := b.work.share.Wait(b.ctx, size, turnTimeout); err != nil {
			return err
		}
	}
}

func (b *Body) dropWork() {
	b.text.DropDecoder()
	b.dropBatch()
	b.work.decoder, b.work.parser, b.work.lacks = 0, 0, 0
	b.work.share.Shrink(0)
}

// reserve makes the body's share cover what it holds. After one failure, all fail until the next attempt.
func (b *Body) reserve() error {
	w := &b.work
	need := w.decoder + w.parser + batchMemory(b.batch)
	// A small body's parser is done in a moment, so only as many exist as there are processors.
	if b.batch != nil && (b.text.Compressed() || b.text.Sent() > budget.FreeHead) {
		need += format.FreeMemory
	}
	switch need = roundUp(need); {
	case w.once:
		return w.share.Wait(b.ctx, need, timeoutFor(&w.share))
	case w.lacks == 0 && w.share.Grow(need):
		return nil
	}
	w.lacks = max(w.lacks, need)
	return errNoMemory
}

// keepOnlyBatch frees all else, before the batch is stored.
func (b *Body) keepOnlyBatch() {
	b.closeText()
	b.work.parser = 0
	b.work.share.Shrink(roundUp(batchMemory(b.batch)))
}

// keepNothing frees the batch's data once it is on disk, since the wait for its delivery may be
// long. A few rows are part of a connection's fixed cost.
func (b *Body) keepNothing() {
	if b.batch.Held() > budget.FreeHead {
		*b.batch = segment.Batch{Meta: b.batch.Meta}
	}
	b.work.share.Shrink(0)
}

// batchMemory counts a batch's buffer, the room that it has to grow, and the copy that a commit makes.
func batchMemory(batch *segment.Batch) int64 {
	if batch == nil {
		return 0
	}
	return int64(batch.Held()) * 9 / 4
}

func roundUp(bytes int64) int64 { return (bytes/memoryStep + 1) * memoryStep }

// Reserve grows a share that a front end holds for its own buffers, waiting for its turn.
func Reserve(ctx context.Context, share *budget.Share, bytes int64) error {
	return share.Wait(ctx, bytes, timeoutFor(share))
}

func timeoutFor(share *budget.Share) time.Duration {
	if share.Size() == 0 {
		return turnTimeout
	}
	return growTimeout
}
