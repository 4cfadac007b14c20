package wal

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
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
	// verified is its segment, once a repeat has had it read. It is guarded by quarantine.moving.
	verified *segmentDir
}

// note says why an entry is there. It stays with a segment that is replayed.
type note struct {
	Table     segment.Table `json:"table"`
	Kind      string        `json:"kind"`
	Time      time.Time     `json:"time"`
	Rows      int64         `json:"rows"`
	Uncounted int64         `json:"uncounted,omitempty"`
	Bytes     int64         `json:"bytes"`
	Code      int           `json:"code,omitempty"`
	Reason    string        `json:"reason"`
	// Segment, From and To are the batches that the entry took out of a queue.
	Segment       string            `json:"segment"`
	From          int               `json:"from"`
	To            int               `json:"to"`
	MayHaveLanded bool              `json:"may_have_landed,omitempty"`
	Rename        map[string]string `json:"rename,omitempty"`
	// Into is the table that a replay sends the rows to, if that is not Table. Like Rename, it counts
	// only once the directory has left quarantine.
	Into segment.Table `json:"into,omitzero"`
}

func (n note) replayable() bool { return n.Kind == report.Rejected || n.Kind == report.Invalid }

func (n note) redirects() bool { return n.Into != segment.Table{} || len(n.Rename) > 0 }

func (n note) text() []byte {
	text, _ := json.MarshalIndent(n, "", "  ") // plain data always marshals
	return text
}

// readNote returns nil if there is no note. One that is damaged reads as the note of damaged
// bytes, so that its entry is still listed and counted.
func readNote(disk vfs.FS, dir string) (n *note, intact bool, err error) {
	text, err := vfs.ReadFile(disk, filepath.Join(dir, noteFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	if json.Unmarshal(text, &n) != nil || n == nil || n.Table.Name == "" {
		return &note{Table: unknownTable, Kind: report.Damaged, Reason: noteFile + " of this entry is damaged"}, false, nil
	}
	return n, true, nil
}

// readEntry returns nil for a directory that is no entry. If the note is damaged but the segment
// can be read, the note is made anew from that, without the reason.
func readEntry(disk vfs.FS, dir string) (*entry, error) {
	n, intact, err := readNote(disk, dir)
	if n == nil {
		return nil, err
	}
	e := &entry{id: filepath.Base(dir), note: *n}
	if intact {
		return e, nil
	}
	id, numbers, _ := strings.Cut(e.id, "-")
	seg, err := note{Segment: id}.segmentDir(disk, dir)
	if err != nil {
		return e, nil
	}
	if header, _ := seg.header(); header != nil {
		s := seg.state
		e.note = note{
			Table: header.Table, Kind: report.Rejected, Time: header.Created, Rows: s.rows, Uncounted: s.uncounted, Bytes: s.size, Reason: n.Reason,
			Segment: id, From: s.From, To: s.End, MayHaveLanded: s.MayHaveLanded(),
		}
		if numbers == "" {
			e.Kind = report.Invalid
		}
	}
	return e, nil
}

// segmentDir returns the segment in an entry. The note stands in for a lost marker.
func (n note) segmentDir(disk vfs.FS, dir string) (*segmentDir, error) {
	id, err := segment.ParseID(n.Segment)
	if err != nil {
		return nil, err
	}
	seg := newSegmentDir(disk, dir, id)
	if err := seg.readMarker(); err != nil {
		return nil, err
	}
	if seg.state.SealedBy == "" {
		seg.state = state{Progress: Progress{SealedBy: SealedByLostMarker, From: n.From, End: n.To, Round: roundAfterLostMarker}, size: n.Bytes, rows: n.Rows, uncounted: n.Uncounted}
	}
	return seg, nil
}

func (e *entry) report() report.Entry {
	return report.Entry{
		ID: e.id, Table: e.Table.String(), Kind: e.Kind, Time: e.Time, Rows: e.Rows, Uncounted: e.Uncounted, Bytes: e.Bytes,
		Code: e.Code, Reason: e.Reason, MayHaveLanded: e.MayHaveLanded,
	}
}

// buildDir fills a scratch directory and moves it into place, so a crash leaves all of it or nothing.
func (s *Store) buildDir(target string, fill func(dir string) error) error {
	dir := s.scratchPath("entry")
	if err := s.disk.Mkdir(dir); err != nil {
		return err
	}
	moved, err := false, fill(dir)
	if err == nil {
		err = s.disk.SyncDir(dir)
	}
	if err == nil {
		moved, err = moveDir(s.disk, dir, target)
	}
	switch {
	case !moved:
		_ = s.disk.RemoveAll(dir) // start-up clears what stays
	case err != nil:
		// The caller keeps the rows where they were, so they must not be here as well. The files stay
		// until start-up, since a power cut could undo this rename and not their removal.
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
	target := s.path(quarantineDir, e.id)
	if _, err := s.disk.Stat(target); err == nil && !s.quarantine.has(e.id) {
		// An earlier attempt failed and could not take it back.
		if err := s.disk.Rename(target, s.scratchPath("entry")); err != nil {
			return err
		}
	}
	build := func() error { return s.buildDir(target, fill) }
	if e.Kind == report.Invalid {
		// These rows have no ack yet, so they can be refused and need not use the reserve.
		return build()
	}
	return s.withReserve(build)
}

// writeSegment makes dir a sealed segment of the records, and returns its size.
func writeSegment(disk vfs.FS, dir string, s state, records func(write func([]byte) error) error) (int64, error) {
	file, err := disk.OpenFile(filepath.Join(dir, vfs.LogFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return 0, err
	}
	var framer logFramer
	var entries []byte
	err = records(func(record []byte) error {
		entries = append(framer.prefix(entries[:0], record), record...)
		_, err := file.Write(entries)
		return err
	})
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return 0, err
	}
	s.size = framer.size
	return s.size, setMarker(disk, dir, "", s.marker())
}

// pieceState is the state of a segment that holds a piece alone.
func pieceState(piece segment.Piece, round int) (state, error) {
	totals, err := piece.Totals()
	return state{Progress: Progress{SealedBy: sealedByReplay, From: piece.From, End: piece.To, Round: round}, rows: totals.Rows, uncounted: totals.Uncounted}, err
}
