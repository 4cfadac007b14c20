package wal

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// roomTimeout is how long a batch waits for the shipper to make room. Most clients do not retry,
// so a short wait beats a refusal.
const roomTimeout = 500 * time.Millisecond

// directoryBytes is about what a segment's or an entry's directory and last block take on disk.
// Counting it also bounds how many tiny ones there can be, on disk and in memory.
const directoryBytes = 8 << 10

// quotaCost returns what a directory with so many bytes of content counts toward the quota.
func quotaCost(size int64) int64 { return size + directoryBytes }

// space is the quota.
type space struct {
	mu        sync.Mutex
	used, max int64
	// full is set from a refusal until space is freed.
	full bool
	// freed closes when space is freed.
	freed chan struct{}
}

// tableQuota is one table's part of the quota, guarded by the mutex of space.
type tableQuota struct {
	used, max int64
	// refused is the size of the last batch that this quota refused, until there is room for it.
	refused int64
	// timedOutOn is the freed channel on which a batch last timed out. Later ones do not wait on it.
	timedOutOn chan struct{}
}

// shortage says why space could not be taken.
type shortage struct {
	// ofTable is set when the table's quota is what ran out.
	ofTable bool
	// freed is nil when waiting has been tried since space was last freed.
	freed chan struct{}
}

func (s *space) take(table *tableQuota, n int64) (shortage, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	short := shortage{ofTable: table.max > 0 && table.used+n > table.max}
	if short.ofTable || s.used+n > s.max {
		if table.timedOutOn != s.freed {
			short.freed = s.freed
		}
		return short, false
	}
	s.used += n
	table.used += n
	s.full = false
	return short, true
}

func (s *space) refuse(table *tableQuota, n int64, short shortage, waited bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Space freed since the shortage may have been the last that ever will be, and nothing would clear the flag.
	s.full = s.full || !short.ofTable && (short.freed == nil || short.freed == s.freed)
	if short.ofTable {
		table.refused = n
	}
	if waited {
		table.timedOutOn = short.freed
	}
}

// add corrects the count whatever the quota, for bytes that are on disk already. A nil table
// stands for retained segments.
func (s *space) add(table *tableQuota, n int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.used += n
	if table != nil {
		table.used += n
	}
}

func (s *space) free(table *tableQuota, n int64) {
	s.add(table, -n)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.full = false; table != nil && table.used+table.refused <= table.max {
		table.refused = 0
	}
	close(s.freed)
	s.freed = make(chan struct{})
}

func (s *space) usedBy(table *tableQuota) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return table.used
}

// isFull does not count one large batch that was refused while small ones still fit: without
// traffic nothing would ever make the proxy ready again.
func (s *space) isFull() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.full && s.used > s.max/2
}

// isTableFull reports whether the table's own quota has no room for the last batch that it refused, or for any.
func (s *space) isTableFull(table *tableQuota) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return table.max > 0 && table.used+max(table.refused, batchOverhead) > table.max
}

// takeQuota takes n bytes of the quota. Retained segments are removed to make room.
func (q *Queue) takeQuota(ctx context.Context, n int64) error {
	s := q.store
	if n > s.space.max || q.quota.max > 0 && n > q.quota.max || n > segment.MaxBatchBytes {
		return ErrTooLarge
	}
	var timeout <-chan time.Time
	for {
		short, ok := s.space.take(&q.quota, n)
		if ok {
			return nil
		}
		if !short.ofTable && s.evictRetained() {
			continue
		}
		if timeout == nil {
			timeout = time.After(roomTimeout)
			s.shipForRoom(q, short)
		}
		waited := false
		if short.freed != nil {
			select {
			case <-short.freed:
				continue
			case <-timeout:
				waited = true
			case <-q.whenHalted():
			case <-ctx.Done():
			}
		}
		s.space.refuse(&q.quota, n, short, waited)
		if short.ofTable {
			return fmt.Errorf("%w for table %s (its max_disk)", ErrFull, q.table)
		}
		return fmt.Errorf("%w (storage.max_disk)", ErrFull)
	}
}

func (s *Store) shipForRoom(q *Queue, short shortage) {
	if short.ofTable {
		q.makeDue(sealedByQuota)
		return
	}
	for _, other := range s.Queues() {
		other.makeDue(sealedByQuota)
	}
}

func (s *space) total() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used
}

// Disk reports the use of the quota and of the filesystem.
func (s *Store) Disk() report.Disk {
	disk := report.Disk{UsedBytes: s.space.total(), MaxBytes: s.space.max, RetainedBytes: s.retention.bytes(), FreeBytes: s.disk.FreeBytes(s.dir)}
	if err := s.Ready(); err != nil {
		disk.Error = err.Error()
	}
	return disk
}

// maxOverdraft bounds how far rows that move to quarantine may take the store past its quota.
const maxOverdraft = 64 << 20

// Overdrawn reports whether the store or the table is so far past its quota that no further small
// entries should be made. Each entry costs a directory, so quarantine can outgrow the rows that it came from.
func (h *Head) Overdrawn() bool {
	s, table := &h.queue.store.space, &h.queue.quota
	past := func(used, quota int64) bool { return quota > 0 && used > quota+min(quota/2, maxOverdraft) }
	s.mu.Lock()
	defer s.mu.Unlock()
	return past(s.used, s.max) || past(table.used, table.max)
}
