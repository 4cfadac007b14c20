package zframe

import (
	"encoding/binary"
	"math/bits"
)

const (
	// leastMatch is about twice what a sequence takes to write.
	leastMatch = 6
	tableBits  = 12
	word       = 8
	// shortCopy is the size of a copy that needs no call.
	shortCopy = 32
)

// sequence stands for so many literal bytes, and then a copy of length bytes from distance bytes back.
type sequence struct{ literals, length, distance uint16 }

// buffer can be read and written a little past any 16-bit position, which spares the bounds checks.
type buffer [1<<16 + shortCopy]byte

func (b *buffer) load(at int) uint64 { return binary.LittleEndian.Uint64(b[uint16(at):]) }

// matcher holds what one frame is made of.
type matcher struct {
	data, literals buffer
	sequences      [MaxBytes / leastMatch]sequence
	// seen has the latest position of each hash.
	seen [1 << tableBits]uint16
}

// prefix keeps the first leastMatch bytes of a word.
func prefix(v uint64) uint64 { return v << (64 - 8*leastMatch) }

func hash(v uint64) uint64 { return prefix(v) * 0x9E3779B97F4A7C15 >> (64 - tableBits) }

// split takes each match as it comes. The literals are all the bytes that no match covers.
func (m *matcher) split(source []byte) (sequences []sequence, literals []byte) {
	data, last := &m.data, copy(m.data[:], source)-word
	clear(m.seen[:])
	found, kept, covered := 0, 0, 0
	for at := 1; at <= last; {
		v := data.load(at)
		slot := &m.seen[hash(v)]
		from := int(*slot)
		*slot = uint16(at)
		differs := v ^ data.load(from)
		if prefix(differs) != 0 {
			// The steps grow in data that does not compress.
			at += 1 + (at-covered)>>5
			continue
		}
		distance, end := at-from, at
		for differs == 0 && end+word <= last {
			end += word
			differs = data.load(end) ^ data.load(end-distance)
		}
		end += bits.TrailingZeros64(differs) / 8
		for at > covered && at > distance && data[uint16(at-1)] == data[uint16(at-1-distance)] {
			at--
		}
		if at-covered <= shortCopy {
			*(*[shortCopy]byte)(m.literals[uint16(kept):]) = [shortCopy]byte(data[uint16(covered):])
		} else {
			copy(m.literals[kept:], data[covered:at])
		}
		m.sequences[found] = sequence{uint16(at - covered), uint16(end - at), uint16(distance)}
		found, kept, covered, at = found+1, kept+at-covered, end, end
	}
	return m.sequences[:found], append(m.literals[:kept], source[covered:]...)
}
