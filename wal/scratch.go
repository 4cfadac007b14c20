package wal

import (
	"context"
	"fmt"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
)

// scratchStep is the unit in which a scratch file takes quota.
const scratchStep = 64 << 10

// ScratchInQuota is Scratch for a file that grows with what a caller sends. It counts toward the
// quota until it is closed, and its WriteAt fails with ErrFull. ctx ends a wait for room.
func (s *Store) ScratchInQuota(ctx context.Context) (vfs.File, error) {
	file, err := s.Scratch()
	if err != nil {
		return nil, err
	}
	return &scratchFile{File: file, store: s, cancelled: ctx.Done()}, nil
}

type scratchFile struct {
	vfs.File
	store     *Store
	cancelled <-chan struct{}
	// quota has no limit of its own.
	quota tableQuota
	taken int64
}

func (f *scratchFile) WriteAt(p []byte, offset int64) (int, error) {
	if more := offset + int64(len(p)) - f.taken; more > 0 {
		if err := f.take(max(more, min(scratchStep, f.store.space.max/16))); err != nil {
			return 0, err
		}
	}
	return f.File.WriteAt(p, offset)
}

// take makes room as a batch does: retained segments go, and the queues are shipped.
func (f *scratchFile) take(n int64) error {
	s := f.store
	var timeout <-chan time.Time
	for {
		short, ok := s.space.take(&f.quota, n)
		if ok {
			f.taken += n
			return nil
		}
		if s.evictRetained() {
			continue
		}
		if timeout == nil {
			timeout = time.After(roomTimeout)
			s.shipForRoom(nil, short)
		}
		select {
		case <-short.freed:
			continue
		case <-timeout:
		case <-f.cancelled:
		}
		return fmt.Errorf("%w (storage.max_disk)", ErrFull)
	}
}

func (f *scratchFile) Close() error {
	err := f.File.Close()
	if f.taken > 0 {
		f.store.space.free(&f.quota, f.taken)
		f.taken = 0
	}
	return err
}
