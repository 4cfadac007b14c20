package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Where a segment is.
const (
	Pending     = queuesDir
	Quarantined = quarantineDir
	Retained    = retainedDir
)

// Found is a segment as Inspect finds it.
type Found struct {
	// Area is Pending, Quarantined or Retained.
	Area  string
	Path  string
	Table segment.Table
	// Piece is the batches that have not left the segment; its Damage covers the whole file. It can
	// be read only during the visit.
	Piece segment.Piece
	// Torn is the length of an unfinished last write, which start-up repairs. It is not in Damage.
	Torn int64
}

// Inspect verifies and visits each segment of a stopped proxy's directory, oldest first within an
// area. It changes nothing: what only the journal has of a segment is read from there. A file of the
// journal with bad bytes is visited too, as a pending segment with no header.
func Inspect(dir string, visit func(Found) error) (err error) {
	disk := vfs.OS{}
	if err := checkFormat(disk, dir); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is %w: it has no %s file", dir, ErrNoStore, formatFile)
	} else if err != nil {
		return err
	}
	lock, err := lockDir(disk, dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()

	s := &Store{disk: disk, dir: dir}
	s.journal = newJournal(s)
	var badFiles []Found
	segments, err := s.pendingSegments(func(f *journalFile, content journalContent, newest bool) {
		if len(content.damage) > 0 {
			index := &segment.Index{ID: f.id, Damage: content.damage}
			found := Found{Area: Pending, Path: f.logPath(), Table: unknownTable, Piece: index.Piece(0, 0)}
			if newest {
				found.separateTorn(content.reader())
			}
			badFiles = append(badFiles, found)
		}
	})
	if err != nil {
		return err
	}
	for _, seg := range segments {
		if err := inspect(Pending, seg, visit); err != nil {
			return err
		}
	}
	for _, found := range badFiles {
		if err := visit(found); err != nil {
			return err
		}
	}
	err = eachSegment(disk, s.path(Retained), func(seg *segmentDir) error { return inspect(Retained, seg, visit) })
	if err := ignoreMissing(err); err != nil {
		return err
	}
	err = eachEntry(disk, filepath.Join(dir, Quarantined), func(e *entry) error {
		if !e.replayable() {
			return nil
		}
		seg, err := e.segmentDir(disk, filepath.Join(dir, Quarantined, e.id))
		if err != nil {
			return err
		}
		return inspect(Quarantined, seg, func(found Found) error {
			found.Table = e.Table
			return visit(found)
		})
	})
	return ignoreMissing(err)
}

func inspect(area string, seg *segmentDir, visit func(Found) error) error {
	if seg.state.finished() {
		return nil
	}
	log, index, err := seg.scan(seg.state)
	if err != nil {
		return err
	}
	defer log.close()
	table, err := seg.table(index.Header)
	if err != nil {
		return err
	}
	found := Found{Area: area, Path: seg.logPath(), Table: table, Piece: index.Piece(seg.state.From, index.End())}
	if seg.state.SealedBy == "" {
		found.separateTorn(log)
	}
	return visit(found)
}

func (f *Found) separateTorn(log *logReader) {
	index := f.Piece.Index
	if last := len(index.Damage) - 1; last >= 0 && torn(log, index.Damage[last]) {
		f.Torn, index.Damage = index.Damage[last].Length, index.Damage[:last]
	}
}
