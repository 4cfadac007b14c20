package wal

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const noteFile = "note.json"

// entry is a directory in quarantine: a note, and a segment or damaged bytes.
type entry struct {
	id string
	note
}

// note says why an entry is there. It stays with a segment that is replayed.
type note struct {
	Table  segment.Table `json:"table"`
	Kind   string        `json:"kind"`
	Time   time.Time     `json:"time"`
	Rows   int64         `json:"rows"`
	Bytes  int64         `json:"bytes"`
	Code   int           `json:"code,omitempty"`
	Reason string        `json:"reason"`
	// Segment, From and To are the batches that the entry took out of a queue.
	Segment       string            `json:"segment"`
	From          int               `json:"from"`
	To            int               `json:"to"`
	MayHaveLanded bool              `json:"may_have_landed,omitempty"`
	Rename        map[string]string `json:"rename,omitempty"`
}

func (n note) replayable() bool { return n.Kind == report.Rejected || n.Kind == report.Invalid }

func (n note) text() []byte {
	text, _ := json.MarshalIndent(n, "", "  ") // plain data always marshals
	return text
}

// readNote returns nil if there is no note. One that is damaged reads as the note of damaged
// bytes, so that its entry is still listed and counted.
func readNote(disk vfs.FS, dir string) (*note, error) {
	text, err := vfs.ReadFile(disk, filepath.Join(dir, noteFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var n note
	if json.Unmarshal(text, &n) != nil || n.Table.Name == "" {
		n = note{Table: unknownTable, Kind: report.Damaged, Reason: noteFile + " of this entry is damaged"}
	}
	return &n, nil
}

func (e *entry) report() report.Entry {
	return report.Entry{
		ID: e.id, Table: e.Table.String(), Kind: e.Kind, Time: e.Time, Rows: e.Rows, Bytes: e.Bytes,
		Code: e.Code, Reason: e.Reason, MayHaveLanded: e.MayHaveLanded,
	}
}

// buildDir fills a scratch directory and moves it into place, so a crash leaves all of it or nothing.
func (s *Store) buildDir(target string, fill func(dir string) error) error {
	dir := s.scratchPath("entry")
	if err := s.disk.Mkdir(dir); err != nil {
		return err
	}
	defer func() { _ = s.disk.RemoveAll(dir) }() // start-up clears what stays
	if err := fill(dir); err != nil {
		return err
	}
	if err := s.disk.SyncDir(dir); err != nil {
		return err
	}
	moved, err := moveDir(s.disk, dir, target)
	if moved && err != nil {
		// The caller keeps the rows where they were, so they must not be here as well.
		return errors.Join(err, s.disk.Rename(target, dir))
	}
	return err
}

// writeEntry puts an entry on disk, not yet listed. content fills its directory and returns its size.
func (s *Store) writeEntry(e *entry, content func(dir string) (int64, error)) error {
	fill := func(dir string) (err error) {
		if e.Bytes, err = content(dir); err != nil {
			return err
		}
		e.Time = time.Now()
		return writeSynced(s.disk, filepath.Join(dir, noteFile), bytes.NewReader(e.text()))
	}
	build := func() error { return s.buildDir(s.path(quarantineDir, e.id), fill) }
	if e.Kind == report.Invalid {
		// These rows have no ack yet, so they can be refused and need not use the reserve.
		return build()
	}
	return s.withReserve(build)
}

// writeSegment makes dir a sealed segment of the records, and returns its size.
func writeSegment(disk vfs.FS, dir string, s state, records func(write func([]byte) error) error) (int64, error) {
	w, err := newLogWriter(disk, dir)
	if err != nil {
		return 0, err
	}
	// Closing syncs the file.
	if err := errors.Join(records(w.write), w.log.Close(w.size)); err != nil {
		return 0, err
	}
	s.size = w.size
	return w.size, setMarker(disk, dir, "", s.marker())
}

// pieceState is the state of a segment that holds a piece alone.
func pieceState(piece segment.Piece, round int) (state, error) {
	totals, err := piece.Totals()
	return state{Progress: Progress{SealedBy: sealedByReplay, From: piece.From, End: piece.To, Round: round}, rows: totals.Rows}, err
}
