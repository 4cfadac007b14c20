package wal

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	// These keep a segment within one ClickHouse block, which lands whole or not at all.
	maxSegmentRows = 1_000_000
	maxSegmentData = 128 << 20

	// manyLogs is how many open logs it takes to call Options.ManyLogs.
	manyLogs = 8
)

// pendingBatch is a batch on its way through a group commit.
type pendingBatch struct {
	layout *segment.Layout
	batch  *segment.Batch
	waiter *waiter
	// reserved is the quota that was taken for it.
	reserved int64
	// lead gets true when its caller is to write the next group, or false when another caller has
	// written it and filled in receipt and err.
	lead    chan bool
	receipt Receipt
	err     error
}

var encoders = sync.Pool{New: func() any { return new(segment.Encoder) }}

func (s *Store) newPending() *pendingBatch {
	if p, ok := s.idlePending.Get().(*pendingBatch); ok {
		return p
	}
	return &pendingBatch{lead: make(chan bool, 1)}
}

func (s *Store) releasePending(p *pendingBatch) {
	*p = pendingBatch{lead: p.lead}
	s.idlePending.Put(p)
}

// openSegment is the segment that batches are appended to.
type openSegment struct {
	*segmentDir
	*logWriter
	name   string
	layout *segment.Layout
	// data is the uncompressed size of the batches.
	data int64
	// batches is scratch space for writeRecord.
	batches []*segment.Batch
	// keyed is set once a batch has a key or a stream.
	keyed bool
}

// commit returns once the batch has its result. There is no timer and no goroutine: the first to
// arrive is the leader and writes for all who wait, and those who arrive meanwhile form the next group.
func (q *Queue) commit(p *pendingBatch) {
	q.mu.Lock()
	q.waiting = append(q.waiting, p)
	follow := q.leading
	q.leading = true
	q.mu.Unlock()
	if follow && !<-p.lead {
		return
	}
	// Requests that are ready to run join this group. With none, this costs nothing.
	runtime.Gosched()

	q.writing.Lock()
	q.mu.Lock()
	group := q.waiting
	q.waiting = q.spare[:0]
	q.mu.Unlock()
	for rest := group; len(rest) > 0; {
		rest = rest[q.write(rest):]
	}
	q.writing.Unlock()

	for _, other := range group[1:] {
		other.lead <- false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.spare = group
	if q.leading = len(q.waiting) > 0; q.leading {
		q.waiting[0].lead <- true
	}
}

// write stores as many of the batches as fit one record, fills in their results, and returns
// their number.
func (q *Queue) write(group []*pendingBatch) int {
	s := q.store
	var grown, reserved int64
	err := s.recoverPanic(func() (err error) {
		group = group[:q.makeRoom(group)]
		grown, err = q.writeRecord(group)
		return err
	})
	for _, p := range group {
		reserved += p.reserved
		p.err = err
	}
	s.space.add(&q.quota, grown-reserved)

	// The results stand, whatever happens here.
	_ = s.recoverPanic(func() error {
		switch {
		case errors.Is(err, ErrClosed):
		case err != nil:
			s.noteWrite(err)
			q.sealOpen(sealedByFault)
			s.evictRetained()
		case q.open.size >= s.options.SegmentBytes:
			q.sealOpen(sealedBySize)
		}
		q.growReserve()
		return nil
	})
	return len(group)
}

// recoverPanic logs a panic and returns it as an error. The HTTP server would otherwise recover it
// for the leader of a group alone, and leave the table locked and the others waiting.
func (s *Store) recoverPanic(step func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("bug: panic in a commit: %v", cause)
			s.log.Error().Err(err).Bytes("stack", debug.Stack()).Msg("please report this; acknowledged rows are safe")
		}
	}()
	return step()
}

// makeRoom seals the open segment unless it can take the first batch, and counts those that fit.
func (q *Queue) makeRoom(group []*pendingBatch) int {
	if q.open != nil && !q.open.layout.Equal(group[0].layout) {
		q.sealOpen(sealedByLayout)
	}
	if n := q.fitting(group); n > 0 {
		return n
	}
	q.sealOpen(sealedBySize)
	return q.fitting(group)
}

// fitting counts the batches that the open segment, or else a new one, has room for.
func (q *Queue) fitting(group []*pendingBatch) int {
	var rows, data, size int64
	batches := 0
	if q.open != nil {
		rows, data, size, batches = q.open.state.rows, q.open.data, q.open.size, q.open.state.End
	}
	for i, p := range group {
		rows, data = rows+int64(p.batch.Rows), data+int64(p.batch.Size)
		full := rows > maxSegmentRows || data > maxSegmentData || size >= q.store.options.SegmentBytes || batches+i >= maxSegmentBatches
		if (full || !p.layout.Equal(group[0].layout)) && (i > 0 || q.open != nil) {
			return i
		}
		size += p.reserved
	}
	return len(group)
}

// writeRecord makes the group durable and returns what that adds to the quota. A crash before
// its end leaves the record whole, torn or absent, and unacknowledged in each case.
func (q *Queue) writeRecord(group []*pendingBatch) (grown int64, err error) {
	if q.store.closed.Load() {
		return 0, ErrClosed
	}
	if q.store.reserve.inUse.Load() {
		return 0, syscall.ENOSPC
	}
	encoder := encoders.Get().(*segment.Encoder)
	defer encoders.Put(encoder)
	if q.open == nil {
		if err := q.create(encoder, group[0].layout); err != nil {
			return 0, fmt.Errorf("creating a segment: %w", err)
		}
	}
	open := q.open
	for _, p := range group {
		open.batches = append(open.batches, p.batch)
	}
	record := encoder.Batches(open.id, open.state.End, time.Now(), open.batches)
	clear(open.batches)
	open.batches = open.batches[:0]
	if err := open.write(record); err != nil {
		return 0, fmt.Errorf("writing to the log: %w", err)
	}
	start := time.Now()
	if err := open.log.Sync(); err != nil {
		return 0, fmt.Errorf("syncing the log: %w", err)
	}
	if observer := q.store.options.FsyncSeconds; observer != nil {
		observer.Observe(time.Since(start).Seconds())
	}
	if open.state.End == 0 {
		// After the file's own fsync a journalling filesystem has little left to do for these.
		if err := errors.Join(open.disk.SyncDir(open.dir), open.disk.SyncDir(q.store.path(queuesDir))); err != nil {
			return 0, fmt.Errorf("syncing a new segment's directory: %w", err)
		}
	}
	q.store.noteWrite(nil)
	return q.publish(group), nil
}

func (q *Queue) create(encoder *segment.Encoder, layout *segment.Layout) error {
	if err := errors.Join(q.store.writeFormat(), q.cutRefused()); err != nil {
		return err
	}
	id, err := q.store.newID()
	if err != nil {
		return err
	}
	disk, seg := q.store.disk, q.newSegmentDir(id)
	seg.created, seg.marker = time.Now(), openMarker
	var w *logWriter
	if err = disk.Mkdir(seg.dir); err == nil {
		w, err = newLogWriter(disk, seg.dir)
	}
	if err != nil {
		return errors.Join(err, disk.RemoveAll(seg.dir))
	}
	q.open = &openSegment{segmentDir: seg, logWriter: w, name: seg.id.String(), layout: layout}
	if q.store.openLogs.Add(1) == manyLogs && q.store.options.ManyLogs != nil {
		q.store.options.ManyLogs()
	}
	err = setMarker(disk, seg.dir, "", openMarker)
	header := encoder.Header(seg.id, segment.Header{Table: q.table, Created: seg.created, Layout: layout})
	for i := 0; i < segment.HeaderCopies && err == nil; i++ {
		err = w.write(header)
	}
	return err
}

func (q *Queue) newSegmentDir(id segment.ID) *segmentDir {
	sequence := q.store.sequence.Add(1)
	return &segmentDir{disk: q.store.disk, dir: q.store.path(queuesDir, dirName(sequence, q.table, id)), sequence: sequence, id: id, gone: make(chan struct{})}
}

// publish makes a durable group known: to the shipper, to repeats of its keys, and to its callers.
func (q *Queue) publish(group []*pendingBatch) (grown int64) {
	open := q.open
	q.mu.Lock()
	defer q.mu.Unlock()
	grown, open.state.size = open.size-open.state.size, open.size
	if open.state.End == 0 {
		grown = quotaCost(grown)
		q.segments = append(q.segments, open.segmentDir)
		signal(q.wake)
	}
	for _, p := range group {
		b := p.batch
		p.receipt = Receipt{Segment: open.name, Batch: open.state.End}
		if p.waiter != nil {
			q.addWaiter(p.waiter, open.segmentDir, open.state.End, b.Key)
		}
		open.keyed = q.remember(open.id, open.state.End, b.Meta) || open.keyed
		open.data += int64(b.Size)
		open.state.End++
		open.state.rows += int64(b.Rows)
		if b.Uncounted() {
			open.state.uncounted++
		}
		q.countRequest(b.Statement)
		q.totals.AcceptedRows += int64(b.Rows)
		q.totals.AcceptedBytes += int64(b.Size)
	}
	return grown
}
