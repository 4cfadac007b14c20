package wal

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// trustFactor bounds the cost of verifying: what took some time to read is trusted for so many
// times as long.
const trustFactor = 50

// verifyKey reads the batch that a key stands for, if it is still on this disk, and frees the key
// if the batch is damaged. A repeat must not be dropped for the sake of rows that are gone.
func (q *Queue) verifyKey(v keyValue) error {
	holds := func(seg *segmentDir) bool {
		return tagOf(seg.id) == v.tag() && seg.state.From <= v.number() && v.number() < seg.state.End
	}
	if v.state() == keyQuarantined {
		if err := q.verifyEntry(v); err != nil {
			return err
		}
	}
	return q.verify(holds)
}

func (q *Queue) verifyEntry(v keyValue) (err error) {
	s := q.store
	s.quarantine.moving.Lock()
	defer s.quarantine.moving.Unlock()
	e := s.quarantine.holding(v)
	if e == nil {
		return nil
	}
	if e.verified == nil {
		if e.verified, err = e.segmentDir(s.disk, s.path(quarantineDir, e.id)); err != nil {
			return err
		}
	}
	return q.verifyAll([]*segmentDir{e.verified})
}

// verify reads the chosen segments of the queue, and forgets what they have lost.
func (q *Queue) verify(choose func(*segmentDir) bool) error {
	var chosen []*segmentDir
	q.mu.Lock()
	for _, seg := range q.segments {
		if choose(seg) {
			chosen = append(chosen, seg)
		}
	}
	q.mu.Unlock()
	if len(chosen) == 0 {
		return nil
	}
	return q.verifyAll(chosen)
}

func (q *Queue) verifyAll(segments []*segmentDir) error {
	q.verifying.Lock()
	defer q.verifying.Unlock()
	start := time.Now()
	segments = slices.DeleteFunc(segments, func(seg *segmentDir) bool { return start.Before(seg.trustedUntil) })
	for _, seg := range segments {
		// A segment that has left meanwhile may fail in any way.
		if err := q.verifySegment(seg); err != nil && !q.stateOf(seg).finished() {
			return fmt.Errorf("checking that the rows which this request repeats are still on disk: %w", err)
		}
	}
	until := time.Now().Add(trustFactor * time.Since(start))
	for _, seg := range segments {
		seg.trustedUntil = until
	}
	return nil
}

func (q *Queue) stateOf(seg *segmentDir) state {
	q.mu.Lock()
	defer q.mu.Unlock()
	return seg.state
}

func (q *Queue) verifySegment(seg *segmentDir) error {
	before := q.stateOf(seg)
	if err := q.store.journal.settle(); err != nil {
		return err
	}
	if before.SealedBy == sealedUnsynced && !seg.resynced {
		if err := seg.resync(before.size); err != nil {
			return err
		}
	}
	log, index, err := seg.scanTo(before.size)
	if err != nil {
		return err
	}
	defer log.close()
	// From is read after the scan, since a log that was delivered and removed meanwhile reads as lost.
	return q.forgetLost(seg, index.Piece(q.stateOf(seg).From, before.End))
}

// batchRange is the batch numbers from from up to, but not including, to.
type batchRange struct{ from, to int }

// lostBatches returns the numbers in a piece that no intact record holds.
func lostBatches(piece segment.Piece) (lost []batchRange, err error) {
	if totals, err := piece.Totals(); err != nil || totals.Batches >= piece.To-piece.From {
		return nil, err
	}
	next := piece.From
	err = piece.Each(func(number int, _ segment.Meta, _ io.Reader) error {
		if next < number {
			lost = append(lost, batchRange{next, number})
		}
		next = number + 1
		return nil
	})
	if next < piece.To {
		lost = append(lost, batchRange{next, piece.To})
	}
	return lost, err
}

// forgetLost frees the keys and the streams' rows of the batches that a piece lacks, durably, so
// that a resend of them is stored. The caller holds q.verifying.
func (q *Queue) forgetLost(seg *segmentDir, piece segment.Piece) error {
	lost, err := lostBatches(piece)
	if err != nil || len(lost) == 0 || slices.Equal(lost, seg.forgotten) {
		return err
	}
	isLost := func(number int) bool {
		return slices.ContainsFunc(lost, func(r batchRange) bool { return r.from <= number && number < r.to })
	}
	q.answerLost(seg, isLost)

	intact, keeper := map[segment.Key][]segment.Meta{}, q.keeperOfKeys(piece.Index)
	err = piece.Piece(0, piece.End()).Each(func(_ int, b segment.Meta, _ io.Reader) error {
		if stream := keeper.scoped(b.Stream); b.Stream != (segment.Key{}) {
			intact[stream] = append(intact[stream], b)
		}
		return nil
	})
	if err != nil {
		return err
	}
	// A power cut must not keep the freed keys and undo a marker that says why: the shipper reads
	// from it that the rows may have landed, and counts their resend.
	if err := ignoreMissing(seg.disk.SyncDir(seg.dir)); err != nil {
		return err
	}
	s, tag := q.store, tagOf(seg.id)
	// Keys that are free already are saved again: the process that freed them may have died before its fsync.
	freed := s.keys.free(time.Time{}, func(v keyValue) bool { return v.tag() == tag && isLost(v.number()) })
	if gaps := s.streams.addGaps(seg.id, intact); gaps || freed > 0 {
		if err := s.withReserve(s.saveKeys); err != nil {
			return fmt.Errorf("forgetting the keys of damaged rows: %w", err)
		}
		s.log.Error().Stringer("table", q.table).Str("segment", seg.dir).Int("keys", freed).Bool("streams", gaps).
			Msg("acknowledged rows are damaged; a resend under their keys or stream names will be stored")
	}
	seg.forgotten = lost
	return nil
}

// answerLost keeps those who wait for a damaged batch from being told that it was delivered.
func (q *Queue) answerLost(seg *segmentDir, isLost func(number int) bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for number, w := range seg.waiters {
		if isLost(number) {
			q.removeWaiter(w)
			w.done <- outcome{rejection: ownRejection(ErrDamaged)}
		}
	}
}
