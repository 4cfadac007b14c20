package wal

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// A commit has no timer and no goroutine: one of the callers writes for all who wait, and those who
// arrive meanwhile form the next commit.
//
// The first caller of a queue takes its writing lock, and puts the queue on the journal's list. One
// caller then leads the commit for all listed queues, and releases their locks. It never waits for
// a queue's lock, so a table that is busy holds up no other. A queue with much data waiting skips
// the journal: its first caller syncs the segment's own log.
const (
	// directBytes is the data from which writing it twice would cost more than an fsync of its own.
	// With small segments it is a quarter of one.
	directBytes = 64 << 10
	// commitBytes bounds the memory of a commit. Queues past it wait for the next.
	commitBytes = 1 << 20
)

// turn is what a caller who waits in a commit is told to do.
type turn uint8

const (
	takeResult turn = iota
	leadQueue
	leadJournal
)

// pendingBatch is a batch on its way through a commit.
type pendingBatch struct {
	layout *segment.Layout
	batch  *segment.Batch
	waiter *waiter
	// reserved is the quota that was taken for it.
	reserved int64
	// turn gets takeResult once receipt and err are filled in.
	turn    chan turn
	receipt Receipt
	err     error
}

func (s *Store) newPending() *pendingBatch {
	if p, ok := s.idlePending.Get().(*pendingBatch); ok {
		return p
	}
	return &pendingBatch{turn: make(chan turn, 1)}
}

func (s *Store) releasePending(p *pendingBatch) {
	*p = pendingBatch{turn: p.turn}
	s.idlePending.Put(p)
}

// commit returns once the batch has its result.
func (q *Queue) commit(p *pendingBatch) {
	q.mu.Lock()
	if q.waiting = append(q.waiting, p); len(q.waiting) == 1 {
		p.turn <- leadQueue
	}
	q.mu.Unlock()
	for {
		switch <-p.turn {
		case takeResult:
			return
		case leadQueue:
			q.writing.Lock()
			if q.goesDirect() {
				// Requests that are ready to run join this commit. With none, this costs nothing.
				runtime.Gosched()
				q.commitDirect()
			} else {
				q.store.journal.join(q)
			}
		case leadJournal:
			runtime.Gosched()
			q.store.journal.commit()
		}
	}
}

func (q *Queue) goesDirect() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	held := 0
	for _, p := range q.waiting {
		held += p.batch.Held()
	}
	s := q.store
	return int64(held) >= min(directBytes, s.options.SegmentBytes/4) || s.journal.size() > 2*s.journal.limit
}

// tellFirst gives a turn to the caller who has waited longest.
func (q *Queue) tellFirst(t turn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting[0].turn <- t
}

// join lists a queue for the next commit, which releases its writing lock.
func (j *journal) join(q *Queue) {
	j.mu.Lock()
	j.ready = append(j.ready, q)
	lead := !j.leading
	j.leading = true
	j.mu.Unlock()
	if lead {
		q.tellFirst(leadJournal)
	}
}

// listed returns the ith queue on the list, or nil.
func (j *journal) listed(i int) *Queue {
	j.mu.Lock()
	defer j.mu.Unlock()
	if i == len(j.ready) {
		return nil
	}
	return j.ready[i]
}

// commit stores a group of each listed queue, with one write and one fsync.
func (j *journal) commit() {
	s := j.store
	j.writing.Lock()
	var groups []group
	var fed []*segmentDir
	commit := beginCommit(j.buffer)
	for q := j.listed(0); q != nil && len(commit) < commitBytes; q = j.listed(len(groups)) {
		g := q.prepareGroup(journaledMarker, func(prefix, record []byte) error {
			commit = appendChunk(commit, q.open.name(), q.open.state.size, prefix, record)
			return nil
		})
		if g.err == nil {
			g.inCommit = len(commit) - int(q.open.size-q.open.state.size)
			fed = append(fed, q.open.segmentDir)
		}
		groups = append(groups, g)
	}
	var err error
	if len(fed) > 0 {
		err = s.recoverPanic(func() error { return j.write(commit, fed) })
	}
	for i := range groups {
		if g := &groups[i]; g.err == nil && err != nil {
			g.err = fmt.Errorf("writing to the journal: %w", err)
		} else if g.err == nil {
			// Only now, so that no log ever has a batch that the journal refused.
			open := g.queue.open
			g.copyErr = s.recoverPanic(func() error {
				_, err := open.file.WriteAt(commit[g.inCommit:][:open.size-open.state.size], open.state.size)
				return err
			})
		}
	}
	j.buffer = commit
	j.writing.Unlock()

	for _, g := range groups {
		g.finish()
	}
	j.mu.Lock()
	j.ready = slices.Delete(j.ready, 0, len(groups))
	var next *Queue
	if j.leading = len(j.ready) > 0; j.leading {
		next = j.ready[0]
	}
	j.mu.Unlock()
	if next != nil {
		next.tellFirst(leadJournal)
	}
}

// commitDirect stores a group in its segment alone. A crash before its end leaves the record whole,
// torn or absent, and unacknowledged in each case.
func (q *Queue) commitDirect() {
	s := q.store
	q.prepareGroup(openMarker, func(prefix, record []byte) error {
		open := q.open
		if err := s.journal.settle(); err != nil {
			return err
		}
		open.changing.Lock()
		defer open.changing.Unlock()
		// If the process is killed in the write, the next one must know to sync this log.
		if err := open.setMarker(openMarker); err != nil {
			return err
		}
		open.refused = true
		log := io.NewOffsetWriter(open.file, open.state.size)
		for _, part := range [][]byte{prefix, record} {
			if _, err := log.Write(part); err != nil {
				return fmt.Errorf("writing to the log: %w", err)
			}
		}
		if err := s.timed(func() error { return open.syncLog(open.file) }); err != nil {
			return fmt.Errorf("syncing the log: %w", err)
		}
		open.refused = false
		return nil
	}).finish()
}

// group is the batches of one queue that make one record.
type group struct {
	queue *Queue
	// batches are the first of those that wait.
	batches []*pendingBatch
	// inCommit is where its bytes start in the journal's commit.
	inCommit int
	// err refuses the batches. copyErr does not: the journal has them, but their segment's log may not.
	err, copyErr error
}

// prepareGroup makes a record of as many waiting batches as fit, and passes its bytes to write.
// marker is that of a new segment, and says whether the group goes through the journal.
func (q *Queue) prepareGroup(marker string, write recordWriter) group {
	q.mu.Lock()
	g := group{queue: q, batches: q.waiting}
	q.mu.Unlock()
	if marker == journaledMarker {
		// Large batches may have come since the queue was listed.
		held := 0
		if at := slices.IndexFunc(g.batches, func(p *pendingBatch) bool { held += p.batch.Held(); return held > 4*directBytes }); at > 0 {
			g.batches = g.batches[:at]
		}
	}
	g.err = q.store.recoverPanic(func() error {
		g.batches = g.batches[:q.makeRoom(g.batches)]
		return q.encode(g.batches, marker, write)
	})
	return g
}

// finish answers the group's callers, releases the queue's writing lock, and starts its next group.
func (g group) finish() {
	q, s := g.queue, g.queue.store
	var grown, reserved int64
	if g.err == nil {
		g.err = s.recoverPanic(func() error {
			grown = q.publish(g.batches)
			return nil
		})
	}
	for _, p := range g.batches {
		reserved += p.reserved
		p.err = g.err
	}
	s.space.add(&q.quota, grown-reserved)

	// The results stand, whatever happens here.
	_ = s.recoverPanic(func() error {
		err := errors.Join(g.err, g.copyErr)
		if errors.Is(err, ErrClosed) {
			return nil
		}
		if s.noteWrite(err); err != nil {
			q.sealOpen(sealedByFault)
			s.evictRetained()
		} else if q.open.size >= s.options.SegmentBytes {
			q.sealOpen(sealedBySize)
		}
		if grow := q.reserveGrowth(); grow != nil {
			go grow()
		}
		return nil
	})
	q.writing.Unlock()

	q.mu.Lock()
	for _, p := range g.batches {
		p.turn <- takeResult
	}
	q.waiting = slices.Delete(q.waiting, 0, len(g.batches))
	more := len(q.waiting) > 0
	q.mu.Unlock()
	switch {
	case !more:
	case !q.goesDirect() && q.writing.TryLock():
		// Listed at once, since its own caller might wake too late for the next commit.
		s.journal.join(q)
	default:
		q.tellFirst(leadQueue)
	}
}

// timed runs an fsync that acks wait for.
func (s *Store) timed(sync func() error) error {
	start := time.Now()
	err := sync()
	if observer := s.options.FsyncSeconds; observer != nil && err == nil {
		observer.Observe(time.Since(start).Seconds())
	}
	return err
}

// recoverPanic logs a panic and returns it as an error. The HTTP server would otherwise recover it
// for the leader of a commit alone, and leave the tables locked and the others waiting.
func (s *Store) recoverPanic(step func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("bug: panic in a commit: %v", cause)
			s.log.Error().Err(err).Bytes("stack", debug.Stack()).Msg("please report this; acknowledged rows are safe")
		}
	}()
	return step()
}
