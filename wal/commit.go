package wal

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/failpoint"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	// These keep a segment within one ClickHouse block, which lands whole or not at all.
	maxSegmentRows = 1_000_000
	maxSegmentData = 128 << 20

	manyLogs = 8
)

// ticket is a batch on its way through a group commit.
type ticket struct {
	layout   *segment.Layout
	batch    *segment.Batch
	waiter   *waiter
	reserved int64
	// turn gets true when the ticket is to lead the next group, false when a leader has settled it.
	turn    chan bool
	receipt Receipt
	err     error
}

var (
	tickets  = sync.Pool{New: func() any { return &ticket{turn: make(chan bool, 1)} }}
	encoders = sync.Pool{New: func() any { return new(segment.Encoder) }}
)

func (t *ticket) release() {
	*t = ticket{turn: t.turn}
	tickets.Put(t)
}

// openSegment is the segment that batches are appended to.
type openSegment struct {
	*stored
	*writer
	name   string
	layout *segment.Layout
	// data is the uncompressed size of the batches.
	data    int64
	batches []*segment.Batch
	keyed   bool
}

// commit returns once the ticket is settled. There is no timer and no goroutine: the first to
// arrive writes for all who wait, and those who arrive meanwhile form the next group.
func (q *Queue) commit(t *ticket) {
	q.mu.Lock()
	q.waiting = append(q.waiting, t)
	follow := q.leading
	q.leading = true
	q.mu.Unlock()
	if follow && !<-t.turn {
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
		other.turn <- false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.spare = group
	if q.leading = len(q.waiting) > 0; q.leading {
		q.waiting[0].turn <- true
	}
}

// write settles as many of the tickets as fit one record, and returns their number.
func (q *Queue) write(group []*ticket) int {
	if q.open != nil && !q.open.layout.Equal(group[0].layout) {
		q.sealOpen(sealedByLayout)
	}
	n := q.fitting(group)
	if n == 0 {
		q.sealOpen(sealedBySize)
		n = q.fitting(group)
	}
	group = group[:n]

	grown, err := q.writeRecord(group)
	var reserved int64
	for _, t := range group {
		reserved += t.reserved
		t.err = err
	}
	q.store.space.settle(&q.share, grown-reserved)
	q.growReserve()
	switch s := q.store; {
	case errors.Is(err, ErrClosed):
	case err != nil:
		s.noteWrite(err)
		q.sealOpen(sealedByFault)
		s.evictRetained()
	case q.open.size >= s.options.SegmentBytes:
		q.sealOpen(sealedBySize)
	}
	return n
}

// fitting counts the tickets that the open segment, or else a new one, has room for.
func (q *Queue) fitting(group []*ticket) int {
	var rows, data, size int64
	if q.open != nil {
		rows, data, size = q.open.state.rows, q.open.data, q.open.size
	}
	for i, t := range group {
		rows, data = rows+int64(t.batch.Rows), data+int64(t.batch.Size)
		full := rows > maxSegmentRows || data > maxSegmentData || size >= q.store.options.SegmentBytes
		if (full || !t.layout.Equal(group[0].layout)) && (i > 0 || q.open != nil) {
			return i
		}
		size += t.reserved
	}
	return len(group)
}

// writeRecord makes the group durable and returns what that adds to the quota. A crash before
// its end leaves the record whole, torn or absent, and unacknowledged in each case.
func (q *Queue) writeRecord(group []*ticket) (grown int64, err error) {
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
	for _, t := range group {
		open.batches = append(open.batches, t.batch)
	}
	record := encoder.Batches(open.id, open.state.End, time.Now(), open.batches)
	clear(open.batches)
	open.batches = open.batches[:0]
	if err := open.write(record); err != nil {
		return 0, fmt.Errorf("writing to the log: %w", err)
	}
	start := time.Now()
	if err := open.sync(); err != nil {
		return 0, fmt.Errorf("syncing the log: %w", err)
	}
	if observer := q.store.options.FsyncSeconds; observer != nil {
		observer.Observe(time.Since(start).Seconds())
	}
	if open.state.End == 0 {
		// After the file's own fsync a journalling filesystem has little left to do for these.
		if err := errors.Join(syncNewDir(open.dir), syncNewDir(q.store.path(queuesDir))); err != nil {
			return 0, fmt.Errorf("syncing a new segment's directory: %w", err)
		}
	}
	q.store.noteWrite(nil)
	return q.publish(group), nil
}

func (q *Queue) create(encoder *segment.Encoder, layout *segment.Layout) error {
	seg := q.newStored(segment.NewID())
	seg.created, seg.marker = time.Now(), openMarker
	var w *writer
	err := failpoint.Do(failpoint.CreateSegment, seg.dir, func() (err error) {
		w, err = newWriter(seg.dir)
		return err
	})
	if err != nil {
		return errors.Join(err, os.RemoveAll(seg.dir))
	}
	q.open = &openSegment{stored: seg, writer: w, name: seg.id.String(), layout: layout}
	if q.store.openLogs.Add(1) == manyLogs && q.store.options.ManyLogs != nil {
		q.store.options.ManyLogs()
	}
	err = setMarker(seg.dir, "", openMarker)
	header := encoder.Header(seg.id, segment.Header{Table: q.table, Created: seg.created, Layout: layout})
	for i := 0; i < segment.HeaderCopies && err == nil; i++ {
		err = w.write(header)
	}
	return err
}

func (q *Queue) newStored(id segment.ID) *stored {
	sequence := q.store.sequence.Add(1)
	return &stored{dir: q.store.path(queuesDir, dirName(sequence, q.table, id)), sequence: sequence, id: id, gone: make(chan struct{})}
}

// publish makes a durable group known: to the shipper, to repeats of its keys, and to its callers.
func (q *Queue) publish(group []*ticket) (grown int64) {
	open := q.open
	q.mu.Lock()
	defer q.mu.Unlock()
	if open.state.End == 0 {
		q.segments = append(q.segments, open.stored)
		signal(q.wake)
	}
	for _, t := range group {
		b := t.batch
		t.receipt = Receipt{Segment: open.name, Batch: open.state.End}
		if t.waiter != nil {
			q.enlist(t.waiter, open.stored, open.state.End, b.Key)
		}
		open.keyed = q.remember(b.Meta) || open.keyed
		open.data += int64(b.Size)
		open.state.End++
		open.state.rows += int64(b.Rows)
		q.totals.AcceptedRows += int64(b.Rows)
		q.totals.AcceptedBytes += int64(b.Size)
	}
	grown = open.size - open.state.size
	open.state.size = open.size
	if open.state.End == len(group) {
		return charge(grown)
	}
	return grown
}

func (q *Queue) seal(reason string) {
	q.writing.Lock()
	defer q.writing.Unlock()
	q.sealOpen(reason)
}

// sealOpen ends the open segment at its last acknowledged record. It cannot fail: whatever it
// leaves undone on disk is done before the first send, or by the scan of an open segment at start-up.
func (q *Queue) sealOpen(reason string) {
	open := q.open
	if open == nil {
		return
	}
	q.open = nil
	next := open.state
	q.store.openLogs.Add(-1)
	err := open.close(next.size)
	if next.End == 0 {
		err = errors.Join(err, os.RemoveAll(open.dir))
	} else {
		next.SealedBy = reason
		next.unsavedKeys = open.keyed && q.store.saveKeys() != nil
		err = errors.Join(err, open.mark(next))
		q.mu.Lock()
		open.state = next
		q.mu.Unlock()
		signal(q.wake)
	}
	if err != nil && reason != sealedByFault {
		q.store.log.Warn().Err(err).Str("segment", open.dir).Msg("sealed a segment in memory only; its acknowledged rows are safe")
	}
}
