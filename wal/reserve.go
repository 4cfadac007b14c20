package wal

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"
)

const (
	// A queue has a backlog when its oldest segment is this old, or it has more than so many.
	backlogAge      = 5 * time.Second
	backlogSegments = 4
	// leastReserve has room for a small entry's directory, log and note.
	leastReserve = 32 << 10
)

// reserve is a file that is deleted when the disk is full and rows must go to quarantine, or keys
// must be saved, before draining can go on. It exists only beside a backlog, and grows with it.
type reserve struct {
	mu ioMutex
	// target is the size that the file was last meant to have.
	target atomic.Int64
	// inUse keeps intake from taking the space that was just freed.
	inUse atomic.Bool
}

// reserveGrowth returns nil unless the backlog has doubled. Otherwise the caller must run the result, on
// any goroutine.
func (q *Queue) reserveGrowth() (grow func()) {
	q.mu.Lock()
	backlog := len(q.segments) > backlogSegments || len(q.segments) > 0 && (q.stalled || q.paused || time.Since(q.segments[0].created) > backlogAge)
	q.mu.Unlock()
	if !backlog {
		return nil
	}
	s := q.store
	target := leastReserve + s.space.total()/8
	most := max(leastReserve, s.options.SegmentBytes)
	if last := s.reserve.target.Load(); last >= most || target < 2*last || !s.reserve.mu.TryLock() {
		return nil
	}
	s.reserve.target.Store(target)
	return func() {
		defer s.reserve.mu.Unlock()
		s.fillReserve(min(target, most))
	}
}

// fillReserve grows the file to that size, or as far as there is room. The bytes are noise,
// since some filesystems would not store zeros.
func (s *Store) fillReserve(size int64) {
	file, err := s.disk.OpenFile(s.path(reserveFile), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil {
		noise := rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, s.dir, info.Size())))
		_, _ = io.CopyN(io.NewOffsetWriter(file, info.Size()), noise, max(0, size-info.Size()))
	}
}

func (s *Store) dropReserveIfEmpty() {
	if s.space.total() > s.retention.bytes() {
		return
	}
	s.reserve.mu.Lock()
	defer s.reserve.mu.Unlock()
	s.reserve.target.Store(0)
	_ = s.disk.Remove(s.path(reserveFile)) // mostly there is none
}

// withReserve runs a write that draining depends on, and if the disk is full makes room for it.
func (s *Store) withReserve(write func() error) error {
	err := write()
	for isDiskFull(err) && s.evictRetained() {
		err = write()
	}
	if !isDiskFull(err) {
		return err
	}
	s.reserve.mu.Lock()
	defer s.reserve.mu.Unlock()
	s.reserve.inUse.Store(true)
	defer s.reserve.inUse.Store(false)
	info, missing := s.disk.Stat(s.path(reserveFile))
	if missing != nil || s.disk.Remove(s.path(reserveFile)) != nil {
		return err
	}
	defer s.fillReserve(info.Size())
	return write()
}
