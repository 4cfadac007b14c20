package segment

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"
)

const windowBytes = 64 << 10

// ErrVersion means that a later release wrote the segment. It is not damage.
var ErrVersion = errors.New("written in a format that this release does not know")

// Index locates the intact records of a segment.
type Index struct {
	ID ID
	// Header is nil when no copy of it is intact; then the whole file is Damage.
	Header *Header
	// Damage lists the ranges that hold no intact record, in order.
	Damage []Range

	src     io.ReaderAt
	records []record
}

// Range is a run of a file's bytes.
type Range struct{ Offset, Length int64 }

type record struct {
	first        int
	totals       Totals
	meta, frames Range
	// The checksum as it stands before the meta, before the frames, and at the end. Whoever reads
	// the record later checks it again, since the disk may not give the same bytes twice.
	beforeMeta, beforeFrames, checksum uint32
}

func (r record) end() int { return r.first + r.totals.Batches }

var windows = sync.Pool{New: func() any { return new([windowBytes]byte) }}

// Scan verifies the first size bytes of a segment in constant memory, apart from the index. It
// steps over damage to the next intact record. An error means that src could not be read, and
// says nothing about the bytes.
func Scan(src io.ReaderAt, size int64, id ID) (*Index, error) {
	window := windows.Get().(*[windowBytes]byte)
	defer windows.Put(window)
	s := scanner{Index: &Index{ID: id, src: src}, size: size, window: window[:0]}

	var intact int64
	for at := s.find(0); at < size && s.err == nil; {
		length := s.read(at)
		if length == 0 {
			at = s.find(at + 1)
			continue
		}
		// The log's length prefix only repeats what the record says, so it is not checked.
		if start := at + length - EntrySize(int(length)); start > intact {
			s.Damage = append(s.Damage, Range{intact, start - intact})
		}
		intact = at + length
		at = s.find(intact)
	}
	if s.err != nil {
		return nil, s.err
	}
	if s.Header == nil {
		s.records, s.Damage, intact = nil, nil, 0
	}
	if intact < size {
		s.Damage = append(s.Damage, Range{intact, size - intact})
	}
	return s.Index, nil
}

type scanner struct {
	*Index
	size     int64
	window   []byte
	windowAt int64
	meta     []byte
	batches  []Meta
	err      error
}

// peek returns the bytes from offset at: at least want of them, unless the file ends first.
func (s *scanner) peek(at int64, want int) []byte {
	if at < s.windowAt || at+int64(want) > s.windowAt+int64(len(s.window)) {
		n, err := s.src.ReadAt(s.window[:min(windowBytes, s.size-at)], at)
		if err != nil && !errors.Is(err, io.EOF) {
			s.err = fmt.Errorf("reading at offset %d: %w", at, err)
		}
		s.window, s.windowAt = s.window[:n], at
	}
	return s.window[at-s.windowAt:]
}

// find returns the offset of the next magic, or the size.
func (s *scanner) find(at int64) int64 {
	for s.err == nil {
		chunk := s.peek(at, prefixLen)
		if len(chunk) < prefixLen {
			break
		}
		if i := bytes.Index(chunk, []byte(magic)); i >= 0 {
			return at + int64(i)
		}
		at += int64(len(chunk) - len(magic) + 1)
	}
	return s.size
}

// each passes a range to visit in chunks, and reports whether all of it was there.
func (s *scanner) each(r Range, visit func([]byte)) bool {
	for r.Length > 0 {
		chunk := s.peek(r.Offset, 1)
		if len(chunk) == 0 {
			return false
		}
		n := min(int64(len(chunk)), r.Length)
		visit(chunk[:n])
		r = Range{r.Offset + n, r.Length - n}
	}
	return true
}

// read indexes the record at an offset and returns its length, or 0 if it is not intact.
func (s *scanner) read(at int64) int64 {
	prefix := s.peek(at, prefixLen)
	if len(prefix) < prefixLen {
		return 0
	}
	kind, want := prefix[kindAt], binary.LittleEndian.Uint32(prefix[checksumAt:])
	meta := Range{at + prefixLen, int64(binary.LittleEndian.Uint32(prefix[metaLenAt:]))}
	frames := Range{meta.Offset + meta.Length, int64(binary.LittleEndian.Uint32(prefix[dataLenAt:]))}
	length := prefixLen + meta.Length + frames.Length
	if at+length > s.size {
		return 0
	}
	sum := seed(s.ID)
	add := func(p []byte) { sum = crc32.Update(sum, castagnoli, p) }
	add(prefix[kindAt:prefixLen])
	beforeMeta := sum
	whole := s.each(meta, add)
	beforeFrames := sum
	if !whole || !s.each(frames, add) || sum != want {
		return 0
	}
	s.meta = s.meta[:0]
	s.each(meta, func(p []byte) { s.meta = append(s.meta, p...) })

	switch kind {
	case kindHeader:
		var header Header
		if err := json.Unmarshal(s.meta, &header); err != nil || header.Version < 1 || header.Version > Version {
			s.err = ErrVersion
		}
		s.Header = &header
	case kindBatches:
		first, batches, err := parseMeta(s.batches[:0], s.meta)
		if err != nil || first < s.End() {
			return 0
		}
		r := record{first: first, meta: meta, frames: frames, beforeMeta: beforeMeta, beforeFrames: beforeFrames, checksum: sum}
		for _, b := range batches {
			r.totals.add(b)
		}
		s.records, s.batches = append(s.records, r), batches
	default:
		s.err = ErrVersion
	}
	return length
}

// End returns the number after the last intact batch's.
func (x *Index) End() int {
	if len(x.records) == 0 {
		return 0
	}
	return x.records[len(x.records)-1].end()
}

// LastCommit returns where the last intact record of batches starts, counting any headers just
// before it. A log is synced after each such record, so only the bytes from here on can be unsynced.
func (x *Index) LastCommit() int64 {
	if len(x.records) < 2 {
		return 0
	}
	before := x.records[len(x.records)-2].frames
	return before.Offset + before.Length
}
