package zframe

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// Each number of a sequence is a code and some extra bits. The codes go through three state
// machines, which a decoder runs from the end of the bits to their start. The numbers below are
// those of RFC 8878, sections 3.1.1.3.2.1.1 and 3.1.1.3.2.2.
var (
	literalCodes = newLengthCodes(16, 1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
	matchCodes   = newLengthCodes(32, 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15)

	literalStates = newMachine(literalStateBits, 4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1)
	matchStates   = newMachine(matchStateBits, slices.Concat([]int{1, 4, 3, 2, 2, 2, 2, 2, 2}, slices.Repeat([]int{1}, 37), slices.Repeat([]int{-1}, 7))...)
	offsetStates  = newMachine(offsetStateBits, 1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1)
)

const (
	literalStateBits, matchStateBits, offsetStateBits = 6, 6, 5
	// matchBase is what a decoder adds to a match's length.
	matchBase = 3
	// offsetBase is added to a distance, since smaller offsets stand for earlier distances.
	offsetBase = 3
)

// lengthCode is a length as its code and the extra bits that follow.
type lengthCode struct {
	code, bits uint8
	value      uint16
}

// newLengthCodes takes the number of codes that have no extra bits, and the extra bits of the others.
func newLengthCodes(exact int, extras ...uint8) *[1 << 16]lengthCode {
	codes := make([]lengthCode, 0, 1<<16)
	for code, extra := range append(make([]uint8, exact), extras...) {
		for value := range 1 << extra {
			codes = append(codes, lengthCode{uint8(code), extra, uint16(value)})
		}
	}
	return (*[1 << 16]lengthCode)(codes)
}

// step is a decoder's state, and the bits that it reads there to reach the next one.
type step struct{ state, bits, value, _ uint8 }

// machine has a step for each code and each next state.
type machine [64][64]step

func (m *machine) before(code uint8, next step) step { return m[code%64][next.state%64] }

// newMachine builds a decoder's table as in section 4.1.1, and turns it round. shares has each
// code's number of states, where -1 means one at the table's end.
func newMachine(stateBits int, shares ...int) *machine {
	size := 1 << stateBits
	codeOf, free := make([]int, size), size
	for code, share := range shares {
		if share < 0 {
			free--
			codeOf[free] = code
		}
	}
	at := 0
	for code, share := range shares {
		for range share {
			codeOf[at] = code
			for again := true; again; again = at >= free {
				at = (at + size/2 + size/8 + 3) % size
			}
		}
	}
	m, uses := new(machine), make([]int, len(shares))
	for state, code := range codeOf {
		rank := max(shares[code], 1) + uses[code]
		uses[code]++
		read := stateBits + 1 - bits.Len(uint(rank))
		for low := range 1 << read {
			m[code][rank<<read-size+low] = step{state: uint8(state), bits: uint8(read), value: uint8(low)}
		}
	}
	return m
}

// pending is bits that have yet to be written, lowest first. It is passed by value to stay in registers.
type pending struct {
	bits  uint64
	count uint8
}

// add appends v, which has at most n bits.
func (p pending) add(v uint64, n uint8) pending {
	return pending{p.bits | v<<(p.count%64), p.count + n}
}

// flush appends the whole bytes to dst.
func (p pending) flush(dst []byte) (pending, []byte) {
	return pending{p.bits >> (p.count &^ 7 % 64), p.count % 8}, binary.LittleEndian.AppendUint64(dst, p.bits)[:len(dst)+int(p.count/8)]
}

// appendSequences appends a block's section of at least one sequence.
func appendSequences(dst []byte, sequences []sequence) []byte {
	if len(sequences) >= 128 {
		dst = append(dst, byte(128+len(sequences)>>8))
	}
	const predefinedTables = 0
	dst = append(dst, byte(len(sequences)), predefinedTables)

	var out pending
	var l, m, o step
	for i := len(sequences) - 1; i >= 0; i-- {
		s := sequences[i]
		offset := uint64(s.distance) + offsetBase
		literal, match, offsetCode := literalCodes[s.literals], matchCodes[s.length-matchBase], uint8(bits.Len64(offset)-1)
		l, m, o = literalStates.before(literal.code, l), matchStates.before(match.code, m), offsetStates.before(offsetCode, o)
		// After the last sequence a decoder moves to no other state.
		if i < len(sequences)-1 {
			out = out.add(uint64(o.value), o.bits).add(uint64(m.value), m.bits).add(uint64(l.value), l.bits)
		}
		out = out.add(uint64(literal.value), literal.bits).add(uint64(match.value), match.bits)
		if out.count >= 64-16 {
			out, dst = out.flush(dst)
		}
		out, dst = out.add(offset^1<<(offsetCode%64), offsetCode).flush(dst)
	}
	out = out.add(uint64(m.state), matchStateBits).add(uint64(o.state), offsetStateBits).add(uint64(l.state), literalStateBits)
	// A set bit marks the end, and zeros fill its byte.
	_, dst = out.add(1, 8).flush(dst)
	return dst
}
