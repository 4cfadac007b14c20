package wal

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// backlogAge is the age of an open segment that shows that shipping is not keeping up.
const backlogAge = 5 * time.Second

// reserve is a file that is deleted when the disk is full and rows must go to quarantine, or keys
// must be saved, before draining can go on. It exists only beside a backlog.
type reserve struct {
	mu sync.Mutex
	// made is set once this process has tried to make the file.
	made atomic.Bool
	// inUse keeps intake from taking the space that was just freed.
	inUse atomic.Bool
}

func (s *Store) makeReserve() {
	if s.reserve.made.Load() || !s.reserve.mu.TryLock() {
		return
	}
	defer s.reserve.mu.Unlock()
	s.reserve.made.Store(true)
	s.fillReserve(min(s.options.SegmentBytes, s.options.MaxBytes/32, s.freeBytes()/8))
}

// fillReserve keeps a file that is there, and as much of a new one as there is room for. The
// bytes are random, since some filesystems would not store zeros.
func (s *Store) fillReserve(size int64) {
	if file, err := os.OpenFile(s.path(reserveFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, filePerm); err == nil {
		_, _ = io.CopyN(file, rand.Reader, size)
		_ = file.Close()
	}
}

func (s *Store) dropReserveIfEmpty() {
	if s.space.total() > s.retention.bytes() {
		return
	}
	s.reserve.mu.Lock()
	defer s.reserve.mu.Unlock()
	s.reserve.made.Store(false)
	_ = os.Remove(s.path(reserveFile)) // mostly there is none
}

// withReserve runs a write that draining depends on, and if the disk is full makes room for it.
func (s *Store) withReserve(write func() error) error {
	full := func(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
	err := write()
	for full(err) && s.evictRetained() {
		err = write()
	}
	if !full(err) {
		return err
	}
	s.reserve.mu.Lock()
	defer s.reserve.mu.Unlock()
	s.reserve.inUse.Store(true)
	defer s.reserve.inUse.Store(false)
	info, missing := os.Stat(s.path(reserveFile))
	if missing != nil || os.Remove(s.path(reserveFile)) != nil {
		return err
	}
	defer s.fillReserve(info.Size())
	return write()
}
