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
// area. It changes nothing.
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

	for _, area := range []string{Pending, Retained} {
		err := eachSegment(disk, filepath.Join(dir, area), func(seg *segmentDir) error { return inspect(area, seg, visit) })
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	err = eachEntry(disk, filepath.Join(dir, Quarantined), func(e *entry) error {
		if !e.replayable() {
			return nil
		}
		seg, err := e.segmentDir(disk, filepath.Join(dir, Quarantined, e.id))
		if err != nil {
			return err
		}
		return inspect(Quarantined, seg, visit)
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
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
	found := Found{Area: area, Path: seg.logPath(), Table: seg.labelledTable(), Piece: index.Piece(seg.state.From, index.End())}
	if index.Header != nil {
		found.Table = index.Header.Table
	}
	if last := len(index.Damage) - 1; last >= 0 && seg.state.SealedBy == "" && torn(log, index.Damage[last]) {
		found.Torn, index.Damage = index.Damage[last].Length, index.Damage[:last]
	}
	return visit(found)
}
