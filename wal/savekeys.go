package wal

import (
	"fmt"
	"maps"
	"slices"
)

// syncHeldNames comes before keys are saved. A saved key must lead to a marker, or a power cut and
// a damaged journal together could take its rows unnoticed.
func (j *journal) syncHeldNames() error {
	unnamed := map[*segmentDir]bool{}
	j.mu.Lock()
	for _, f := range j.files {
		for _, seg := range f.fed {
			if !seg.named.Load() && !seg.discarded.Load() {
				unnamed[seg] = true
			}
		}
	}
	j.mu.Unlock()
	return j.store.forEach(slices.Collect(maps.Keys(unnamed)), func(seg *segmentDir) error {
		seg.changing.Lock()
		defer seg.changing.Unlock()
		if err := seg.remake(); err != nil {
			return err
		}
		return ignoreMissing(seg.syncNames())
	})
}

// saveKeysLater has a sealed segment's keys saved, so that start-up need not read the whole backlog.
func (q *Queue) saveKeysLater(seg *segmentDir) {
	u := &q.store.upkeep
	u.mu.Lock()
	u.keyed[seg] = q
	u.mu.Unlock()
	q.store.wakeUpkeep()
}

// saveOwedKeys empties the journal to make room for keys that have no other copy left.
func (s *Store) saveOwedKeys() {
	u := &s.upkeep
	u.running.Lock()
	defer u.running.Unlock()
	u.keysOwed = true
	if err := s.upkeepRound(true); err != nil {
		s.log.Warn().Err(err).Msg("idempotency keys may be held in memory only until the disk has room")
		s.wakeUpkeep()
	}
}

func (s *Store) saveSealedKeys() error {
	u := &s.upkeep
	u.mu.Lock()
	// The holder of a Head saves its keys itself.
	maps.DeleteFunc(u.keyed, func(seg *segmentDir, _ *Queue) bool { return seg.taken.Load() })
	keyed := maps.Clone(u.keyed)
	u.mu.Unlock()
	if len(keyed) == 0 && !u.keysOwed {
		return nil
	}
	if err := s.saveKeys(); err != nil {
		return fmt.Errorf("saving keys: %w", err)
	}
	u.keysOwed = false
	for seg, q := range keyed {
		q.markKeysSaved(seg)
		u.mu.Lock()
		delete(u.keyed, seg)
		u.mu.Unlock()
	}
	return nil
}

func (q *Queue) markKeysSaved(seg *segmentDir) {
	seg.changing.Lock()
	defer seg.changing.Unlock()
	if seg.taken.Load() {
		return
	}
	q.mu.Lock()
	seg.state.unsavedKeys = false
	saved := seg.state
	q.mu.Unlock()
	_ = seg.mark(saved) // with the old marker, start-up only reads the segment once more
}
