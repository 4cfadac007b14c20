package wal

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// A damaged record cannot say which keys it held, so each key remembers where its batch is.
//
//	63         26 25           2 1     0
//	+------------+--------------+-------+
//	| segmentTag | batch number | state |
//	+------------+--------------+-------+
type keyValue int64

// The states of a key. An absent key reads as keyFree.
const (
	keyFree = iota
	keyStored
	keyQuarantined
)

const (
	stateBits  = 2
	numberBits = 24
	// maxSegmentBatches keeps batch numbers within numberBits.
	maxSegmentBatches = 1 << numberBits
)

// segmentTag is the start of a segment's id, with the first bit set. It is zero in a key of
// format 1. If two segments share one, damage to either frees some keys of the other too.
type segmentTag uint64

func tagOf(id segment.ID) segmentTag {
	return segmentTag(binary.BigEndian.Uint64(id[:])|1<<63) >> (numberBits + stateBits)
}

func newKeyValue(id segment.ID, number, state int) keyValue {
	return keyValue(tagOf(id))<<(numberBits+stateBits) | keyValue(number)<<stateBits | keyValue(state)
}

func (v keyValue) state() int      { return int(v & (1<<stateBits - 1)) }
func (v keyValue) number() int     { return int(v>>stateBits) & (maxSegmentBatches - 1) }
func (v keyValue) tag() segmentTag { return segmentTag(v) >> (numberBits + stateBits) }

// freed keeps the location, so that equal results mean the same batch.
func (v keyValue) freed() keyValue { return v >> stateBits << stateBits }

// keyOf returns what is known of a scoped key.
func (s *Store) keyOf(key segment.Key) (v keyValue, known bool) {
	value, known := s.keys.get(key)
	return keyValue(value), known
}

// keeperOfKeys returns a queue that serves only to scope a segment's keys and streams. They stay
// with the table that the rows were accepted for: the one that a replay has moved them into may
// use the same keys for other rows, which would then be dropped as repeats.
func (q *Queue) keeperOfKeys(index *segment.Index) *Queue {
	if index.Header == nil || index.Header.Table == q.table {
		return q
	}
	return newQueue(q.store, index.Header.Table)
}

func (q *Queue) setKey(key segment.Key, id segment.ID, number, state int) {
	q.store.keys.set(q.scoped(key), int64(newKeyValue(id, number, state)))
}

// remember notes a durable batch's key and stream position, and reports whether it had either.
func (q *Queue) remember(id segment.ID, number int, b segment.Meta) bool {
	if b.Key != (segment.Key{}) {
		q.setKey(b.Key, id, number, keyStored)
	}
	if b.Stream != (segment.Key{}) {
		q.store.streams.remember(q.scoped(b.Stream), id, number, b)
	}
	return b.Key != (segment.Key{}) || b.Stream != (segment.Key{})
}

// setKeys gives the keys of a piece a new state, and reports whether it has any.
func (q *Queue) setKeys(piece segment.Piece, state int) (keyed bool, err error) {
	q = q.keeperOfKeys(piece.Index)
	err = piece.Each(func(number int, b segment.Meta, _ io.Reader) error {
		if b.Key != (segment.Key{}) {
			q.setKey(b.Key, piece.ID, number, state)
			keyed = true
		}
		return nil
	})
	return keyed, err
}

func (s *Store) saveKeys() error { return errors.Join(s.keys.save(), s.streams.save()) }
