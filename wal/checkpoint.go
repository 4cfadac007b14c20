package wal

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	upkeepEvery = 250 * time.Millisecond
	upkeepRetry = time.Second
	// A journal file takes commits for at most journalFileAge. At checkpointAge its segments that are
	// still pending are synced. Most are confirmed sooner, and then never cost the disk a write.
	journalFileAge = 5 * time.Second
	checkpointAge  = 15 * time.Second
)

// upkeep is the work that no ack should wait for. It runs on a timer, and only while there is any.
type upkeep struct {
	// running is held across a round, and guards the next two fields.
	running ioMutex
	failing bool
	// keysOwed means that a segment has left whose keys are not saved.
	keysOwed bool

	mu sync.Mutex
	// timer is set from when a round is scheduled until it ends with no work left.
	timer   *time.Timer
	stopped bool
	// keyed are sealed segments whose markers say that start-up must read them for their keys.
	keyed map[*segmentDir]*Queue
}

func (s *Store) wakeUpkeep() {
	u := &s.upkeep
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.timer == nil && !u.stopped {
		u.timer = time.AfterFunc(upkeepEvery, s.upkeepOnTimer)
	}
}

// stopTimer leaves a round that has begun running.
func (u *upkeep) stopTimer() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.stopped = true; u.timer != nil {
		u.timer.Stop()
	}
}

func (s *Store) upkeepOnTimer() {
	u, next := &s.upkeep, upkeepEvery
	u.running.Lock()
	defer u.running.Unlock()
	if s.closed.Load() {
		return
	}
	// After a failed write the disk may be full, and the journal's copies are space to be had.
	err := s.recoverPanic(func() error { return s.upkeepRound(s.fault.Load() != nil || s.journal.size() > s.journal.limit) })
	if err != nil {
		next = upkeepRetry
		if !u.failing {
			s.log.Warn().Err(err).Msg("could not empty the journal or save keys; acknowledged rows are safe, and this is tried again")
		}
	}
	u.failing = err != nil

	u.mu.Lock()
	defer u.mu.Unlock()
	if u.timer = nil; !u.stopped && (len(u.keyed) > 0 || u.keysOwed || !s.journal.isEmpty()) {
		u.timer = time.AfterFunc(next, s.upkeepOnTimer)
	}
}

// upkeepRound does what is due, or with all set empties the journal. The caller holds upkeep.running.
func (s *Store) upkeepRound(all bool) error {
	return errors.Join(s.journal.checkpoint(all), s.journal.removeFinished(), s.saveSealedKeys())
}

func (j *journal) size() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.bytes
}

func (j *journal) isEmpty() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.files) == 0 && len(j.finished) == 0
}

// checkpoint drops the files whose segments are all finished, and those that are due once it has
// synced their segments. A segment that cannot be synced keeps only the files that hold it.
func (j *journal) checkpoint(all bool) error {
	s := j.store
	due, pending := j.dueFiles(all)
	// An fsync alone would not do: after one that has failed, or a failed write-back, the pages count
	// as clean. So the bytes are written again, and no other fsync may fail between that and ours.
	type work struct {
		failedSyncs int64
		err         error
	}
	segments := map[*segmentDir]*work{}
	for _, f := range due {
		var content journalContent
		var unread error
		if len(pending[f]) > 0 {
			content, unread = j.read(f, false)
		}
		for _, seg := range pending[f] {
			if segments[seg] == nil {
				segments[seg] = &work{failedSyncs: seg.failedSyncs.Load()}
			}
			if err := errors.Join(unread, seg.restore(content.chunks[seg.name()])); err != nil {
				segments[seg].err = err
			}
		}
	}
	var syncs []func() error
	for seg, w := range segments {
		syncs = append(syncs, func() error {
			if w.err == nil {
				w.err = s.recoverPanic(func() error { return seg.syncRestored(w.failedSyncs) })
			}
			return w.err
		})
	}
	err := s.together(syncs...)
	for _, f := range due {
		err = errors.Join(err, f.reportDamage())
	}
	return errors.Join(err, j.drop(slices.DeleteFunc(due, func(f *journalFile) bool {
		return len(f.unreported) > 0 || slices.ContainsFunc(pending[f], func(seg *segmentDir) bool { return segments[seg].err != nil })
	})))
}

// dueFiles returns the files to drop, and for each its segments that are not finished.
func (j *journal) dueFiles(all bool) (due []*journalFile, pending map[*journalFile][]*segmentDir) {
	j.mu.Lock()
	current := j.current
	j.mu.Unlock()
	if current != nil && (all || time.Since(current.created) >= journalFileAge) {
		j.writing.Lock()
		closeLog := j.retire()
		j.writing.Unlock()
		_ = closeLog() // never fails
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	pending = map[*journalFile][]*segmentDir{}
	for _, f := range j.files {
		if f == j.current {
			continue
		}
		pending[f] = slices.DeleteFunc(slices.Collect(maps.Values(f.fed)), func(seg *segmentDir) bool { return seg.discarded.Load() })
		if all || len(pending[f]) == 0 || time.Since(f.created) >= checkpointAge {
			due = append(due, f)
		}
	}
	return due, pending
}

// drop removes files. Their segments count as held until a power cut can no longer bring them back.
func (j *journal) drop(files []*journalFile) error {
	if len(files) == 0 {
		return nil
	}
	s := j.store
	for _, f := range files {
		if err := s.disk.RemoveAll(f.dir); err != nil {
			return err
		}
	}
	if err := s.disk.SyncDir(s.path(journalDir)); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	dropped := func(f *journalFile) bool { return slices.Contains(files, f) }
	j.files = slices.DeleteFunc(j.files, dropped)
	for _, f := range files {
		j.bytes -= f.size
		for _, seg := range f.fed {
			seg.heldBy = slices.DeleteFunc(seg.heldBy, dropped)
		}
	}
	return nil
}

// removeLater takes a finished segment whose log is gone.
func (j *journal) removeLater(seg *segmentDir) {
	j.mu.Lock()
	seg.discarded.Store(true)
	j.finished = append(j.finished, seg)
	j.bytes += directoryBytes
	j.mu.Unlock()
	j.store.wakeUpkeep()
}

// removeFinished removes the directories of the finished segments that are no longer held.
func (j *journal) removeFinished() error {
	j.mu.Lock()
	free := slices.DeleteFunc(slices.Clone(j.finished), func(seg *segmentDir) bool { return len(seg.heldBy) > 0 })
	j.finished = slices.DeleteFunc(j.finished, func(seg *segmentDir) bool { return len(seg.heldBy) == 0 })
	j.bytes -= int64(len(free)) * directoryBytes
	j.mu.Unlock()
	return j.store.forEach(free, func(seg *segmentDir) error {
		err := seg.remove()
		if err != nil {
			j.removeLater(seg)
		}
		return err
	})
}
