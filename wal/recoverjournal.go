package wal

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// pendingSegments returns the segments of all queues, oldest first, with those that only the
// journal knows. It changes nothing on disk, and passes each file of the journal to visit once the
// file's segments are known.
func (s *Store) pendingSegments(visit func(f *journalFile, content journalContent, newest bool)) ([]*segmentDir, error) {
	var segments []*segmentDir
	byName := map[string]*segmentDir{}
	add := func(seg *segmentDir) error {
		s.sequence.Store(max(s.sequence.Load(), seg.sequence))
		seg.store, segments, byName[seg.name()] = s, append(segments, seg), seg
		return nil
	}
	if err := ignoreMissing(eachSegment(s.disk, s.path(queuesDir), add)); err != nil {
		return nil, err
	}
	files, err := s.journalFiles()
	if err != nil {
		return nil, err
	}
	for i, f := range files {
		content, err := s.journal.read(f, true)
		if err != nil {
			return nil, fmt.Errorf("the journal cannot be read, and may have the only copy of acknowledged rows of any table; to start without them, move %s away: %w", f.dir, err)
		}
		// Bad bytes at the end are not cut off, since the next start must see them too: see holdAllIfDamaged.
		f.size, f.unsyncedFrom, f.damaged = int64(len(content.text)), content.last.Offset, len(content.damage) > 0
		s.journal.files, s.journal.bytes = append(s.journal.files, f), s.journal.bytes+f.size
		for name, chunks := range content.chunks {
			seg := byName[name]
			if seg == nil {
				if seg = parseSegmentDir(s.disk, s.path(queuesDir, filepath.Base(name))); seg == nil || seg.name() != name {
					continue
				}
				seg.unmade = true
				_ = add(seg) // never fails
			}
			// A marker is durable before anything is sent, and before the segment's first chunk is dropped.
			seg.unmade = seg.unmade || seg.marker == "" && chunks[0].offset == 0
			seg.journaledSize = chunks[len(chunks)-1].end()
			s.journal.feed(f, seg)
		}
		visit(f, content, i == len(files)-1)
	}
	slices.SortFunc(segments, func(a, b *segmentDir) int { return cmp.Compare(a.sequence, b.sequence) })
	return segments, nil
}

// holdAllIfDamaged has each damaged file hold every pending segment. The file no longer says which
// segments it fed, and after a kill one of them may be in the page cache only. Unheld, it would
// never be synced, and a power cut would take its rows unnoticed and leave their keys.
func (j *journal) holdAllIfDamaged(segments []*segmentDir) {
	pending := slices.DeleteFunc(slices.Clone(segments), func(seg *segmentDir) bool { return seg.state.finished() })
	for _, f := range j.files {
		if f.damaged {
			j.feed(f, pending...)
		}
	}
}

func (s *Store) journalFiles() (files []*journalFile, err error) {
	names, err := s.disk.ReadDir(s.path(journalDir))
	for _, name := range names {
		if sequence, id, ok := parseDirName(name.Name()); ok {
			s.sequence.Store(max(s.sequence.Load(), sequence))
			files = append(files, &journalFile{dir: s.path(journalDir, name.Name()), id: id, created: time.Now(), fed: map[string]*segmentDir{}})
		}
	}
	return files, ignoreMissing(err)
}

// replayJournalFile writes a file's chunks to their segments, unsynced: the file stays until a
// checkpoint has synced them, so start-up costs the same few fsyncs for any number of tables.
func (s *Store) replayJournalFile(f *journalFile, content journalContent, newest bool) {
	for name, seg := range f.fed {
		if !seg.state.finished() {
			_ = seg.restore(content.chunks[name]) // what the log lacks is read from the journal
		}
	}
	// Each earlier file was settled before the next was made.
	if newest {
		s.journal.unsettled.Store(f)
	}
	for _, r := range content.damage {
		kind, reason := report.Damaged, "fail their checksum; the rows in them, of any table, are lost unless their segments reached the disk"
		if newest && content.torn(r) {
			kind, reason = report.Torn, tornReason
		}
		where := fmt.Sprintf("%d bytes at offset %d of %s", r.Length, r.Offset, filepath.Join(journalDir, filepath.Base(f.dir), vfs.LogFile))
		n := note{Table: unknownTable, Kind: kind, Reason: where + " " + reason, Segment: f.id.String()}
		// A full disk must be able to start, so the copy may fail, which is logged.
		keep := func() error { return s.quarantineBytes(n, content.reader(), r) }
		if keep() != nil && kind == report.Damaged {
			f.unreported = append(f.unreported, keep)
		}
	}
}

// reportDamage copies to quarantine the damage that start-up could not. The caller holds upkeep.running.
func (f *journalFile) reportDamage() error {
	for ; len(f.unreported) > 0; f.unreported = f.unreported[1:] {
		if err := f.unreported[0](); err != nil {
			return err
		}
	}
	return nil
}

func (c journalContent) reader() *logReader {
	return &logReader{file: bytes.NewReader(c.text), size: int64(len(c.text))}
}

func (c journalContent) torn(r segment.Range) bool { return torn(c.reader(), r) }
