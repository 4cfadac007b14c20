package wal

import (
	"context"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// roomPatience is how long a batch waits for the shipper to make room. Most clients do not retry,
// so a short wait beats a refusal.
const roomPatience = 500 * time.Millisecond

// directoryBytes is about what a segment's or an entry's directory and last block take on disk.
// Counting it also bounds how many tiny ones there can be, on disk and in memory.
const directoryBytes = 8 << 10

// charge returns what a directory with so many bytes of content counts toward the quota.
func charge(size int64) int64 { return size + directoryBytes }

// space is the quota.
type space struct {
	mu        sync.Mutex
	used, max int64
	// full is set from a refusal until space is freed.
	full bool
	// freed closes when space is freed.
	freed chan struct{}
}

// share is one table's part of the quota, guarded by the mutex of space.
type share struct {
	used, max int64
	// waitedOut is the freed channel that a batch last waited on in vain.
	waitedOut chan struct{}
}

// shortage says why space could not be taken.
type shortage struct {
	// ofTable is set when the table's share is what ran out.
	ofTable bool
	// freed is nil when waiting has been tried since space was last freed.
	freed chan struct{}
}

func (s *space) take(table *share, n int64) (shortage, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	short := shortage{ofTable: table.max > 0 && table.used+n > table.max}
	if short.ofTable || s.used+n > s.max {
		if table.waitedOut != s.freed {
			short.freed = s.freed
		}
		return short, false
	}
	s.used += n
	table.used += n
	s.full = false
	return short, true
}

func (s *space) refuse(table *share, short shortage, waited bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Space freed since the shortage may have been the last that ever will be, and nothing would clear the flag.
	s.full = s.full || !short.ofTable && (short.freed == nil || short.freed == s.freed)
	if waited {
		table.waitedOut = short.freed
	}
}

// settle corrects the count whatever the quota, for bytes that are on disk already. A nil table
// stands for retained segments.
func (s *space) settle(table *share, n int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.used += n
	if table != nil {
		table.used += n
	}
}

func (s *space) free(table *share, n int64) {
	s.settle(table, -n)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.full = false
	close(s.freed)
	s.freed = make(chan struct{})
}

func (s *space) usedBy(table *share) int64 {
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

// reserve takes n bytes of the quota. Retained segments give way; pending ones never do.
func (q *Queue) reserve(ctx context.Context, n int64) error {
	s := q.store
	if n > s.space.max || q.share.max > 0 && n > q.share.max || n > segment.MaxBatchBytes {
		return ErrTooLarge
	}
	var timeout <-chan time.Time
	for {
		short, ok := s.space.take(&q.share, n)
		if ok {
			return nil
		}
		if !short.ofTable && s.evictRetained() {
			continue
		}
		if timeout == nil {
			timeout = time.After(roomPatience)
			s.hurryForRoom(q, short)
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
		s.space.refuse(&q.share, short, waited)
		if short.ofTable {
			return fmt.Errorf("%w for table %s (its max_disk)", ErrFull, q.table)
		}
		return fmt.Errorf("%w (storage.max_disk)", ErrFull)
	}
}

func (s *Store) hurryForRoom(q *Queue, short shortage) {
	if short.ofTable {
		q.hurry(sealedByQuota)
		return
	}
	for _, other := range s.Queues() {
		other.hurry(sealedByQuota)
	}
}

func (s *Store) freeBytes() int64 {
	var fs syscall.Statfs_t
	if syscall.Statfs(s.dir, &fs) != nil {
		return 0
	}
	return int64(fs.Bavail * uint64(fs.Bsize))
}

func (s *space) total() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used
}

// Disk reports the use of the quota and of the filesystem.
func (s *Store) Disk() report.Disk {
	disk := report.Disk{UsedBytes: s.space.total(), MaxBytes: s.space.max, RetainedBytes: s.retention.bytes(), FreeBytes: s.freeBytes()}
	if err := s.Ready(); err != nil {
		disk.Error = err.Error()
	}
	return disk
}
