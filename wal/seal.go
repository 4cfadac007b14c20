package wal

import "errors"

func (q *Queue) seal(reason string) {
	q.writing.Lock()
	defer q.writing.Unlock()
	q.sealOpen(reason)
}

// sealOpen ends the open segment at its last acknowledged record. It cannot fail: whatever it
// leaves undone on disk is done before the first send, or by the scan of an open segment at start-up.
func (q *Queue) sealOpen(reason string) {
	open := q.open
	if open == nil {
		return
	}
	q.open = nil
	next := open.state
	next.SealedBy, next.unsavedKeys = reason, open.keyed
	// Deferred, so that the segment can be shipped even after a panic below.
	defer func() {
		q.mu.Lock()
		open.state = next
		signal(q.wake)
		q.mu.Unlock()
		if open.keyed && q.uncut != open {
			q.saveKeysLater(open.segmentDir)
		}
	}()
	err := open.file.Close()
	if open.refused {
		// If the cut fails the marker stays open, so that it and the log say the same after any crash.
		if q.uncut = open; open.cut(next.size) != nil {
			return
		}
		q.uncut = nil
	}
	if next.End == 0 {
		err = errors.Join(err, open.removeUnused())
	} else {
		err = errors.Join(err, open.mark(next))
	}
	if err != nil && reason != sealedByFault {
		q.store.log.Warn().Err(err).Str("segment", open.dir).Msg("sealed a segment in memory only; its acknowledged rows are safe")
	}
}

// cutRefused finishes what sealOpen could not. It must succeed before the refused batches are
// stored again, or start-up might find them twice.
func (q *Queue) cutRefused() error {
	if q.uncut == nil {
		return nil
	}
	seg, sealed := q.uncut.segmentDir, q.stateOf(q.uncut.segmentDir)
	if err := seg.cut(sealed.size); err != nil {
		return err
	}
	if q.uncut = nil; sealed.End == 0 {
		return seg.removeUnused()
	}
	return nil
}
