package wal

import (
	"cmp"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	maxStreams   = 100_000
	maxStreamAge = 30 * 24 * time.Hour

	spansPrefix = "spans-"
	gapsFile    = "gaps.json"
)

// streams knows which rows of each named stream are stored: all before its position, except its gaps.
type streams struct {
	positions *keyWindow
	// spans says which rows of a stream went into which segment, so that damage to the segment
	// can be turned into gaps. Its keys are made by spanKey.
	spans *keyWindow

	// saving is held while gapsFile is written.
	saving ioMutex

	mu          sync.Mutex
	gaps        []gap
	gapsUnsaved bool
}

// gap is a run of a stream's rows that were lost to damage. It is kept once it has been filled, so
// that finding the same damage again does not reopen it.
type gap struct {
	Stream  segment.Key `json:"stream"`
	Segment segmentTag  `json:"segment"`
	From    int64       `json:"from"`
	To      int64       `json:"to"`
	// Next is the first of its rows that has not been stored again.
	Next  int64     `json:"next"`
	Found time.Time `json:"found"`
}

// The entries of spans for one stream and segment.
const (
	spanFrom = iota
	spanTo
	// spanLastBatch is a keyValue, which the other two are too small to be mistaken for.
	spanLastBatch
	spanFields
)

// spanKey is its own inverse: given a key of spans, it returns the stream.
func spanKey(stream segment.Key, id segment.ID, field byte) segment.Key {
	subtle.XORBytes(stream[:], stream[:], id[:])
	stream[0] ^= field
	return stream
}

func (s *Store) loadStreams() (err error) {
	st, dir := &streams{saving: newIOMutex()}, s.path(streamsDir)
	s.streams = st
	if st.positions, err = loadKeyWindow(s.disk, dir, "", maxStreams, maxStreamAge); err != nil {
		return err
	}
	if st.spans, err = loadKeyWindow(s.disk, dir, spansPrefix, spanFields*maxStreams, maxStreamAge); err != nil {
		return err
	}
	text, err := vfs.ReadFile(s.disk, filepath.Join(dir, gapsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && json.Unmarshal(text, &st.gaps) != nil {
		s.log.Error().Str("file", filepath.Join(dir, gapsFile)).Msg("the list of rows that streams lost is damaged; resend those streams under new names")
	}
	st.gaps = slices.DeleteFunc(st.gaps, func(g gap) bool { return time.Since(g.Found) > maxStreamAge })
	return err
}

func (st *streams) remember(stream segment.Key, id segment.ID, number int, b segment.Meta) {
	position, _ := st.positions.get(stream)
	// A position short of the batch's own means that start-up found earlier batches damaged.
	st.widen(stream, id, min(position, b.Position), b.Reach)
	last := spanKey(stream, id, spanLastBatch)
	known, _ := st.spans.get(last)
	st.spans.set(last, int64(newKeyValue(id, max(number, keyValue(known).number()), keyStored)))
	st.positions.set(stream, max(position, b.Reach))

	st.mu.Lock()
	defer st.mu.Unlock()
	for i := range st.gaps {
		// The segment's own older batches lie outside its gaps.
		if g := &st.gaps[i]; g.Stream == stream && g.Next < g.To && b.Position <= g.Next && g.Next < b.Reach {
			g.Next, st.gapsUnsaved = b.Reach, true
		}
	}
}

// widen makes the stream's span in a segment include these rows.
func (st *streams) widen(stream segment.Key, id segment.ID, from, to int64) {
	fromKey, toKey := spanKey(stream, id, spanFrom), spanKey(stream, id, spanTo)
	if known, ok := st.spans.get(fromKey); ok {
		from = min(from, known)
	}
	known, _ := st.spans.get(toKey)
	st.spans.set(fromKey, from)
	st.spans.set(toKey, max(to, known))
}

func (st *streams) inSegment(stream segment.Key, id segment.ID) bool {
	_, known := st.spans.get(spanKey(stream, id, spanLastBatch))
	return known
}

// addGaps records the rows that a segment should hold and does not, given each stream's intact
// batches in it. It reports whether there are any.
func (st *streams) addGaps(id segment.ID, intact map[segment.Key][]segment.Meta) (found bool) {
	var inSegment []segment.Key
	st.spans.each(func(key segment.Key, value int64) {
		if keyValue(value).tag() == tagOf(id) {
			inSegment = append(inSegment, spanKey(key, id, spanLastBatch))
		}
	})
	for _, stream := range inSegment {
		next, _ := st.spans.get(spanKey(stream, id, spanFrom))
		to, _ := st.spans.get(spanKey(stream, id, spanTo))
		batches := intact[stream]
		slices.SortFunc(batches, func(a, b segment.Meta) int { return cmp.Compare(a.Position, b.Position) })
		for _, b := range append(batches, segment.Meta{Position: to}) {
			if next < b.Position {
				st.addGap(gap{Stream: stream, Segment: tagOf(id), From: next, To: b.Position, Next: next, Found: time.Now()})
				found = true
			}
			next = max(next, b.Reach)
		}
	}
	return found
}

func (st *streams) addGap(g gap) {
	st.mu.Lock()
	defer st.mu.Unlock()
	// Even a known gap is saved again, since the process that found it may have died before its fsync.
	st.gapsUnsaved = true
	if !slices.ContainsFunc(st.gaps, func(old gap) bool {
		return old.Stream == g.Stream && old.Segment == g.Segment && old.From <= g.From && g.To <= old.To
	}) {
		st.gaps = append(st.gaps, g)
	}
}

// missing is Queue.Missing from what is known, without reading the disk.
func (st *streams) missing(stream segment.Key, from int64) (start, end int64) {
	start, _ = st.positions.get(stream)
	end = math.MaxInt64
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, g := range st.gaps {
		if g.Stream == stream && from <= g.Next && g.Next < min(g.To, start) {
			start, end = g.Next, g.To
		}
	}
	return start, end
}

// save writes the spans first: a position must not be on disk without the means to take it back.
func (st *streams) save() error {
	if err := st.spans.save(); err != nil {
		return err
	}
	return errors.Join(st.positions.save(), st.saveGaps())
}

func (st *streams) saveGaps() error {
	st.saving.Lock()
	defer st.saving.Unlock()
	st.mu.Lock()
	gaps, unsaved := slices.Clone(st.gaps), st.gapsUnsaved
	st.mu.Unlock()
	if !unsaved {
		return nil
	}
	text, _ := json.Marshal(gaps) // plain data always marshals
	err := vfs.WriteFile(st.spans.disk, filepath.Join(st.spans.dir, gapsFile), text)
	st.mu.Lock()
	defer st.mu.Unlock()
	st.gapsUnsaved = err != nil || !slices.Equal(gaps, st.gaps)
	return err
}

// Missing returns the next run of a stream's rows that are not stored, for a sender who has the
// rows from the number from on. That is a run that was lost to damage, or else all from the stream's
// end up to math.MaxInt64. Only the second kind can start before from.
//
// The stream's next batch must have start as its Position, and should not reach beyond end, since
// the rows there would be stored twice.
func (q *Queue) Missing(stream segment.Key, from int64) (start, end int64, err error) {
	st := q.store.streams
	stream = q.scoped(stream)
	if position, _ := st.positions.get(stream); from < position {
		// The answer tells the sender not to send some rows.
		err = q.verify(func(seg *segmentDir) bool { return st.inSegment(stream, seg.id) })
	}
	start, end = st.missing(stream, from)
	return start, end, err
}

// Position returns how many rows from the start of a stream are stored without a gap. It is 0
// while the disk cannot show that they are.
func (q *Queue) Position(stream segment.Key) int64 {
	start, _, err := q.Missing(stream, 0)
	if err != nil {
		return 0
	}
	return start
}
