package wal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// A journal file is a tidwall log with one entry for each commit:
//
//	+-----------+---------+--------+-------+-------+---
//	| "cwJ\xC1" | CRC-32C | length | chunk | chunk | …
//	| 4         | 4       | 4      |
//	+-----------+---------+--------+-------+-------+---
//
//	chunk:  name length (1) | name | offset (8) | data length (4) | data
//
// The checksum covers the file's id and everything after itself, so a commit that a producer embeds
// in its rows, or that is left over from another file, never passes.
const (
	commitMagic      = "cwJ\xC1"
	commitChecksumAt = 4
	commitLengthAt   = 8
	commitPrefixLen  = 12
	chunkNumbersLen  = 12
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// chunk is bytes of a segment's log, and where they go.
type chunk struct {
	offset int64
	data   []byte
}

func (c chunk) end() int64 { return c.offset + int64(len(c.data)) }

func beginCommit(buffer []byte) []byte {
	return append(append(buffer[:0], commitMagic...), make([]byte, commitPrefixLen-len(commitMagic))...)
}

// appendChunk adds a chunk of the segment whose directory has this name. Its data comes in two parts.
func appendChunk(commit []byte, name string, offset int64, prefix, record []byte) []byte {
	commit = append(append(commit, byte(len(name))), name...)
	commit = binary.LittleEndian.AppendUint64(commit, uint64(offset))
	commit = binary.LittleEndian.AppendUint32(commit, uint32(len(prefix)+len(record)))
	return append(append(commit, prefix...), record...)
}

func endCommit(commit []byte, id segment.ID) {
	binary.LittleEndian.PutUint32(commit[commitLengthAt:], uint32(len(commit)-commitPrefixLen))
	binary.LittleEndian.PutUint32(commit[commitChecksumAt:], commitChecksum(commit, id))
}

func commitChecksum(commit []byte, id segment.ID) uint32 {
	return crc32.Update(crc32.Checksum(id[:], castagnoli), castagnoli, commit[commitLengthAt:])
}

// journalContent is what a journal file holds.
type journalContent struct {
	text []byte
	// chunks are by the name of their segment's directory, in the order written.
	chunks map[string][]chunk
	// last is where the last intact commit is.
	last segment.Range
	// damage lists the ranges that hold no intact commit.
	damage []segment.Range
}

func (c journalContent) end() int64 { return c.last.Offset + c.last.Length }

// parseJournal steps over damage to the next intact commit. The result refers to text.
func parseJournal(text []byte, id segment.ID) journalContent {
	c := journalContent{text: text, chunks: map[string][]chunk{}}
	skipTo := func(offset int64) {
		if offset > c.end() {
			c.damage = append(c.damage, segment.Range{Offset: c.end(), Length: offset - c.end()})
		}
	}
	for at := 0; ; {
		skip := bytes.Index(text[at:], []byte(commitMagic))
		if skip < 0 {
			skipTo(int64(len(text)))
			return c
		}
		at += skip
		commit := intactCommit(text[at:], id)
		if commit == nil {
			at++
			continue
		}
		at += len(commit)
		entry := min(segment.EntrySize(len(commit)), int64(at))
		skipTo(int64(at) - entry)
		c.last = segment.Range{Offset: int64(at) - entry, Length: entry}
		c.addChunks(commit[commitPrefixLen:])
	}
}

// intactCommit returns the commit that text starts with, or nil.
func intactCommit(text []byte, id segment.ID) []byte {
	if len(text) < commitPrefixLen {
		return nil
	}
	size := commitPrefixLen + int64(binary.LittleEndian.Uint32(text[commitLengthAt:]))
	if size > int64(len(text)) || commitChecksum(text[:size], id) != binary.LittleEndian.Uint32(text[commitChecksumAt:]) {
		return nil
	}
	return text[:size]
}

func (c journalContent) addChunks(rest []byte) {
	for len(rest) > 0 && len(rest) > int(rest[0])+chunkNumbersLen {
		name, numbers := string(rest[1:][:rest[0]]), rest[1:][rest[0]:]
		offset, size := int64(binary.LittleEndian.Uint64(numbers)), int64(binary.LittleEndian.Uint32(numbers[8:]))
		if rest = numbers[chunkNumbersLen:]; offset < 0 || size > int64(len(rest)) {
			return
		}
		c.chunks[name], rest = append(c.chunks[name], chunk{offset, rest[:size:size]}), rest[size:]
	}
}
