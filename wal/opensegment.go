package wal

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	// These keep a segment within one ClickHouse block, which lands whole or not at all.
	maxSegmentRows = 1_000_000
	maxSegmentData = 128 << 20
)

// openSegment is the segment that batches are appended to.
type openSegment struct {
	*segmentDir
	logFramer
	file   vfs.File
	idText string
	layout *segment.Layout
	// data is the uncompressed size of the batches.
	data int64
	// keyed is set once a batch has a key or a stream.
	keyed bool
	// refused means that the log may end with batches that got no ack.
	refused bool
}

// recordBuffers are lent to a queue for one record, so that an open segment holds no memory.
type recordBuffers struct {
	segment.Encoder
	batches []*segment.Batch
	prefix  []byte
}

var idleBuffers = sync.Pool{New: func() any { return new(recordBuffers) }}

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

// recordWriter takes the bytes that a record adds to the open segment's log, in two parts.
type recordWriter func(prefix, record []byte) error

// encode passes to write what a group adds to the open segment's log. It creates the segment, with
// this marker, if there is none.
func (q *Queue) encode(group []*pendingBatch, marker string, write recordWriter) error {
	if q.store.closed.Load() {
		return ErrClosed
	}
	if q.store.reserve.inUse.Load() {
		return syscall.ENOSPC
	}
	b := idleBuffers.Get().(*recordBuffers)
	defer idleBuffers.Put(b)
	b.prefix = b.prefix[:0]
	if q.open == nil {
		if err := q.create(group[0].layout, marker); err != nil {
			return fmt.Errorf("creating a segment: %w", err)
		}
		header := b.Header(q.open.id, segment.Header{Table: q.table, Created: q.open.created, Layout: q.open.layout})
		for range segment.HeaderCopies {
			b.prefix = append(q.open.prefix(b.prefix, header), header...)
		}
	}
	open, batches := q.open, b.batches[:0]
	for _, p := range group {
		batches = append(batches, p.batch)
	}
	record := b.Batches(open.id, open.state.End, time.Now(), batches)
	clear(batches)
	b.batches, b.prefix = batches, open.prefix(b.prefix, record)
	return write(b.prefix, record)
}

// create makes a segment's directory, unsynced.
func (q *Queue) create(layout *segment.Layout, marker string) error {
	if err := errors.Join(q.store.writeFormat(), q.cutRefused()); err != nil {
		return err
	}
	id, err := q.store.newID()
	if err != nil {
		return err
	}
	seg := q.newSegmentDir(id)
	seg.created = time.Now()
	var file vfs.File
	if err = seg.makeDir(marker); err == nil {
		file, err = seg.disk.OpenFile(seg.logPath(), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	}
	if err != nil {
		return errors.Join(err, seg.disk.RemoveAll(seg.dir))
	}
	q.open = &openSegment{segmentDir: seg, file: file, idText: id.String(), layout: layout}
	return nil
}

func (q *Queue) newSegmentDir(id segment.ID) *segmentDir {
	s := q.store
	seg := parseSegmentDir(s.disk, s.path(queuesDir, dirName(s.sequence.Add(1), q.table, id)))
	seg.store = s
	return seg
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
		p.receipt = Receipt{Segment: open.idText, Batch: open.state.End}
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
