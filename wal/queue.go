package wal

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Queue is one table's segments, in order.
type Queue struct {
	store *Store
	table segment.Table
	// scope is the hash of the table, which is mixed into its keys.
	scope segment.Key
	quota tableQuota
	wake  chan struct{}

	// writing is held to append to, seal or add a segment after the open one.
	writing ioMutex
	open    *openSegment
	// uncut is a sealed segment whose log may still end with batches that were refused.
	uncut *openSegment

	verifying ioMutex

	mu sync.Mutex
	// segments end with the open one, if there is one.
	segments []*segmentDir
	// waiting are the batches that have no result yet. While there are any, a caller is writing the
	// first of them or has been told to, or the queue is on the journal's list.
	waiting []*pendingBatch
	// keyLocks are the keys whose batches are being written.
	keyLocks map[segment.Key]chan struct{}
	// awaited are the keyed batches whose callers have no ack yet.
	awaited map[segment.Key]*waiter
	// halted is closed while shipping is stalled or paused.
	halted          chan struct{}
	stalled, paused bool
	barriers        barrierState
	// unread counts the segments whose keys start-up could not read.
	unread atomic.Int32
	// pins counts the callers that keep the queue from retiring.
	pins    int
	retired bool
	// totals holds the counts since the start, and those of quarantine.
	totals report.Table
}

func newQueue(s *Store, table segment.Table) *Queue {
	q := &Queue{
		store: s, table: table, scope: segment.NewKey(table.Database, table.Name),
		writing: newIOMutex(), verifying: newIOMutex(), wake: make(chan struct{}, 1), halted: make(chan struct{}),
		keyLocks: map[segment.Key]chan struct{}{}, awaited: map[segment.Key]*waiter{}, barriers: newBarrierState(),
	}
	if s.options.MaxTableBytes != nil {
		q.quota.max = s.options.MaxTableBytes(table)
	}
	return q
}

// Table returns the queue's table.
func (q *Queue) Table() segment.Table { return q.table }

// scoped makes the same key in two tables two keys.
func (q *Queue) scoped(key segment.Key) segment.Key {
	subtle.XORBytes(key[:], key[:], q.scope[:])
	return key
}

// pin returns the table's queue, which is a new one if q has retired. It does not retire until unpin.
func (q *Queue) pin() (*Queue, error) {
	for {
		q.mu.Lock()
		if !q.retired {
			q.pins++
			q.mu.Unlock()
			return q, nil
		}
		q.mu.Unlock()
		var err error
		if q, err = q.store.Queue(q.table); err != nil {
			return nil, err
		}
	}
}

func (q *Queue) unpin() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pins--
}

// pinQueue is Store.queue and pin in one step, for rows that are already stored.
func (s *Store) pinQueue(table segment.Table) *Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queueLocked(table)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pins++
	return q
}

func (q *Queue) retire() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.retired = q.pins == 0 && len(q.segments) == 0 && !q.paused && q.store.space.usedBy(&q.quota) == 0
	if q.retired {
		signal(q.wake)
	}
	return q.retired
}

// Retired reports whether the store has forgotten this idle queue. Append then finds its successor.
func (q *Queue) Retired() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.retired
}

// Wake signals one receiver that the answer of Due or Retired may have changed.
func (q *Queue) Wake() <-chan struct{} { return q.wake }

// Due returns how long the oldest segment should still collect batches. It reports false while
// the queue is empty or paused.
func (q *Queue) Due(interval time.Duration) (time.Duration, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.segments) == 0 || q.paused {
		return 0, false
	}
	if head := q.segments[0]; head.state.SealedBy == "" && head.dueBecause == "" && !head.unread {
		return max(0, interval-time.Since(head.created)), true
	}
	return 0, true
}

// makeDue makes everything in the queue due, and returns a channel that closes when it has all
// left, or nil if the queue is empty.
func (q *Queue) makeDue(reason string) <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.segments) == 0 {
		return nil
	}
	last := q.segments[len(q.segments)-1]
	if last.dueBecause == "" {
		last.dueBecause = reason
		signal(q.wake)
	}
	return last.gone
}

// Flush makes every queue due, and waits until all that was in them has left.
func (s *Store) Flush(ctx context.Context) error { return s.FlushQueues(ctx, s.Queues()) }

// FlushQueues is Flush for some of the queues.
func (s *Store) FlushQueues(ctx context.Context, queues []*Queue) error {
	var pending []<-chan struct{}
	for _, q := range queues {
		if gone := q.makeDue(sealedByFlush); gone != nil {
			pending = append(pending, gone)
		}
	}
	for _, gone := range pending {
		select {
		case <-gone:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// SetStalled says whether shipping is waiting out an error. Callers who wait in mode Answered
// then get their ack.
func (q *Queue) SetStalled(stalled bool) {
	q.mu.Lock()
	q.setHalted(stalled, q.paused)
	q.mu.Unlock()
	if !stalled {
		return
	}
	if grow := q.reserveGrowth(); grow != nil {
		grow()
	}
}

func (q *Queue) setHalted(stalled, paused bool) {
	switch was, is := q.stalled || q.paused, stalled || paused; {
	case is && !was:
		close(q.halted)
	case was && !is:
		q.halted = make(chan struct{})
	}
	q.stalled, q.paused = stalled, paused
}

func (q *Queue) whenHalted() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.halted
}

// SetPaused stops or resumes a table's shipping, also across restarts. Intake goes on.
func (s *Store) SetPaused(table segment.Table, paused bool) error {
	q, err := s.Queue(table)
	if err == nil {
		q, err = q.pin()
	}
	if err != nil {
		return err
	}
	defer q.unpin()
	s.pausing.Lock()
	defer s.pausing.Unlock()
	// In memory first: resuming must work on a full disk, since it is what frees space.
	q.setPaused(paused)
	tables := []segment.Table{}
	for _, other := range s.Queues() {
		if other.Report().Paused {
			tables = append(tables, other.table)
		}
	}
	text, _ := json.Marshal(tables) // plain data always marshals
	return vfs.WriteFile(s.disk, s.path(pausedFile), text)
}

func (q *Queue) setPaused(paused bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.setHalted(q.stalled, paused)
	q.barriers.announce()
	signal(q.wake)
}

// Report fills in what the queue knows of a table's status.
func (q *Queue) Report() report.Table {
	full := q.store.space.isTableFull(&q.quota)
	q.mu.Lock()
	defer q.mu.Unlock()
	r := q.totals
	r.Verbatim = append([]report.Verbatim{}, r.Verbatim...)
	r.Table, r.Paused, r.Full, r.PendingSegments = q.table.String(), q.paused, full, len(q.segments)
	for _, seg := range q.segments {
		r.PendingRows += seg.state.rows
		r.PendingUncounted += seg.state.uncounted
		r.PendingBytes += seg.state.size
		r.OldestSeconds = max(r.OldestSeconds, time.Since(seg.created).Seconds())
	}
	return r
}

// countRequest adds an accepted batch to the totals. The caller holds mu.
func (q *Queue) countRequest(s *segment.Statement) {
	t := &q.totals
	if t.AcceptedRequests++; s == nil || s.Reason == "" {
		return
	}
	at := slices.IndexFunc(t.Verbatim, func(v report.Verbatim) bool { return v.Reason == s.Reason })
	if at < 0 {
		at, t.Verbatim = len(t.Verbatim), append(t.Verbatim, report.Verbatim{Reason: s.Reason})
	}
	t.Verbatim[at].Requests++
	t.Verbatim[at].Last = s.Detail
}

// QueueOf returns the queue in which a segment still has batches numbered from from up to to, or nil.
func (s *Store) QueueOf(id segment.ID, from, to int) *Queue {
	for _, q := range s.Queues() {
		q.mu.Lock()
		holds := slices.ContainsFunc(q.segments, func(seg *segmentDir) bool {
			return seg.id == id && seg.state.From < to && (seg.state.SealedBy == "" || from < seg.state.End)
		})
		q.mu.Unlock()
		if holds {
			return q
		}
	}
	return nil
}
