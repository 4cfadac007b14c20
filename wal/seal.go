package wal

import (
	"errors"
	"io/fs"
	"os"
)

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
	q.store.openLogs.Add(-1)
	next := open.state
	next.SealedBy, next.unsavedKeys = reason, open.keyed
	// Deferred, so that the segment can be shipped even after a panic below.
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		open.state = next
		signal(q.wake)
	}()
	err := open.log.Close(next.size)
	if err != nil && open.size > next.size {
		// The marker stays open, so that it and the log say the same after any crash.
		q.uncut = open
		return
	}
	if next.End == 0 {
		err = errors.Join(err, open.disk.RemoveAll(open.dir))
	} else {
		next.unsavedKeys = open.keyed && q.store.saveKeys() != nil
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
	file, err := seg.disk.OpenFile(seg.logPath(), os.O_WRONLY)
	if err == nil {
		err = errors.Join(file.Truncate(sealed.size), file.Sync(), file.Close())
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if q.uncut = nil; sealed.End == 0 {
		return seg.disk.RemoveAll(seg.dir)
	}
	return nil
}
