package wal

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// A queue keeps keys under its table's name. Whoever must forget them when the table is emptied or
// dropped mixes a salt into each, and keeps the salts in this file. The store does not read them.
const scopesFile = "scopes.json"

// savedScopes is what start-up found.
type savedScopes struct {
	text    []byte
	hasKeys bool
}

// loadScopes comes after the queues' recovery, which finds the last keys.
func (s *Store) loadScopes() (err error) {
	s.scopes.hasKeys = !s.keys.isEmpty() || !s.streams.positions.isEmpty()
	if s.scopes.text, err = vfs.ReadFile(s.disk, s.path(scopesFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// KeyScopes returns what SaveKeyScopes had saved when the store was opened, and whether the store
// had any key or stream then.
func (s *Store) KeyScopes() (text []byte, hasKeys bool) { return s.scopes.text, s.scopes.hasKeys }

// SaveKeyScopes is atomic and durable. Calls must not overlap.
func (s *Store) SaveKeyScopes(text []byte) error {
	if s.closed.Load() {
		return ErrClosed
	}
	return s.withReserve(func() error {
		if err := s.writeFormat(); err != nil {
			return err
		}
		return vfs.WriteFile(s.disk, s.path(scopesFile), text)
	})
}

// KeyHasLeft reports whether a batch has had this key or stream, and has left the queue. delivered
// adds that it surely went to the table.
func (q *Queue) KeyHasLeft(key segment.Key) (left, delivered bool) {
	st, key := q.store.streams, q.scoped(key)
	value, _ := q.store.keyOf(key)
	position, _ := st.positions.get(key)
	if value.state() == keyFree && position == 0 {
		return false, false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	queued := slices.ContainsFunc(q.segments, func(seg *segmentDir) bool {
		if position > 0 {
			// Some of a stream's rows may have left while others are queued, so its first row decides.
			from, known := st.spans.get(spanKey(key, seg.id, spanFrom))
			return known && from == 0 && seg.state.From == 0
		}
		// A key of format 1 does not say where its batch is.
		return value.tag() == 0 || tagOf(seg.id) == value.tag() && seg.state.From <= value.number()
	})
	return !queued, !queued && q.totals.QuarantinedRows == 0
}
