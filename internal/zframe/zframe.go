// Package zframe writes zstd frames (RFC 8878) that any decoder reads.
//
// It exists for speed: on the few kilobytes of a request, the zstd library's fastest level costs
// more than parsing the rows, since it fits new entropy tables to each block and looks for matches
// in a table larger than the processor's cache. This writer uses the format's predefined tables,
// leaves literals as they are, and makes each frame one block. Decoding is left to the library.
//
// Equal data gives equal frames. Append is safe for concurrent use.
package zframe

import (
	"encoding/binary"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// MaxBytes is the most data in one frame, so that each position and length fits 16 bits.
const MaxBytes = 1<<16 - 1

const (
	magic = 0xFD2FB528
	// descriptor says that the frame is its own window, and has a size of four bytes and no checksum.
	descriptor = 2<<6 | 1<<5

	lastBlock       = 1
	compressedBlock = 2 << 1
	// rawLiterals says that they are not coded, and that their size has 20 bits.
	rawLiterals = 3 << 2
	// headerBytes is the size of a block's header, and of that of its literals.
	headerBytes = 3
)

// lockedMatcher serves one goroutine at a time.
type lockedMatcher struct {
	sync.Mutex
	*matcher
}

// There is one matcher for each processor, which bounds their memory as a sync.Pool would not. A
// channel of them could not be used from more than one testing/synctest bubble.
var (
	matchers    = make([]lockedMatcher, runtime.GOMAXPROCS(0))
	nextMatcher atomic.Uint32
)

func lockMatcher() *lockedMatcher {
	for i := range matchers {
		if matchers[i].TryLock() {
			return &matchers[i]
		}
	}
	m := &matchers[nextMatcher.Add(1)%uint32(len(matchers))]
	m.Lock()
	return m
}

// Append appends data to dst as frames. Each takes at most 12 bytes more than its data.
func Append(dst, data []byte) []byte {
	if len(data) == 0 {
		return dst
	}
	m := lockMatcher()
	defer m.Unlock()
	if m.matcher == nil {
		m.matcher = new(matcher)
	}
	for part := range slices.Chunk(data, MaxBytes) {
		dst = append(binary.LittleEndian.AppendUint32(dst, magic), descriptor)
		dst = m.appendBlock(binary.LittleEndian.AppendUint32(dst, uint32(len(part))), part)
	}
	return dst
}

func (m *matcher) appendBlock(dst, data []byte) []byte {
	start := len(dst)
	if sequences, literals := m.split(data); len(sequences) > 0 {
		dst = appendHeader(appendHeader(dst, 0), len(literals)<<4|rawLiterals)
		dst = appendSequences(append(dst, literals...), sequences)
		if size := len(dst) - start - headerBytes; size < len(data) {
			appendHeader(dst[:start], size<<3|compressedBlock|lastBlock)
			return dst
		}
	}
	return append(appendHeader(dst[:start], len(data)<<3|lastBlock), data...)
}

func appendHeader(dst []byte, v int) []byte { return append(dst, byte(v), byte(v>>8), byte(v>>16)) }
