package wal

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// segmentDir is a segment's directory.
type segmentDir struct {
	disk vfs.FS
	// store is set for a segment in a queue.
	store    *Store
	dir      string
	sequence uint64
	id       segment.ID
	created  time.Time
	// unlisted are entries made from this segment that the marker does not account for yet.
	unlisted []*entry
	// unread means that start-up could not read the log, and Take must try again.
	unread bool
	// keyedBatches is one more than the last batch that a saved key or stream pointed to at start-up.
	keyedBatches int
	// journaledSize is where the last chunk ends that start-up found in the journal.
	journaledSize int64
	// gone closes when the segment has left its queue.
	gone chan struct{}

	// changing is held to sync or remove the log, and to change the marker once the segment is sealed.
	changing ioMutex
	// marker is the name on disk, which may lag behind state.
	marker string
	// unmade means that a power cut took the directory or its marker before they were ever synced.
	unmade bool
	// madeAs is the directory's number among those that this process has made, or 0.
	madeAs uint64
	// named means that the directory, its log's name and some marker are durable.
	named atomic.Bool
	// taken is set once the segment has been a Head. discarded is set once its log is not needed.
	taken, discarded atomic.Bool
	failedSyncs      atomic.Int64

	// heldBy are the journal's files that have some of its bytes. Guarded by journal.mu.
	heldBy []*journalFile

	// Guarded by Queue.verifying. The log is not read for a repeat before trustedUntil. resynced
	// overrides sealedUnsynced. forgotten are the lost batches whose keys are durably free.
	trustedUntil time.Time
	resynced     bool
	forgotten    []batchRange

	// Guarded by Queue.mu.
	state state
	// dueBecause is why the segment ships without waiting out the interval, or empty.
	dueBecause string
	// waiters are by the numbers of their batches.
	waiters map[int]*waiter
}

func newSegmentDir(disk vfs.FS, dir string, id segment.ID) *segmentDir {
	return &segmentDir{disk: disk, dir: dir, id: id, gone: make(chan struct{}), changing: newIOMutex()}
}

func (seg *segmentDir) name() string { return filepath.Base(seg.dir) }

// dirName sorts by age and shows the table to whoever runs ls. See segmentDir.table.
func dirName(sequence uint64, table segment.Table, id segment.ID) string {
	label := url.PathEscape(table.String())
	return fmt.Sprintf("%012d.%s.%s", sequence, label[:min(len(label), 200)], id)
}

// parseDirName reads the name of a segment's directory, or of a journal file's.
func parseDirName(name string) (sequence uint64, id segment.ID, ok bool) {
	number, _, _ := strings.Cut(name, ".")
	sequence, badNumber := strconv.ParseUint(number, 10, 64)
	id, badID := segment.ParseID(name[strings.LastIndexByte(name, '.')+1:])
	return sequence, id, badNumber == nil && badID == nil
}

// parseSegmentDir returns the segment at a path that dirName named, or nil for any other.
func parseSegmentDir(disk vfs.FS, dir string) *segmentDir {
	sequence, id, ok := parseDirName(filepath.Base(dir))
	if !ok {
		return nil
	}
	seg := newSegmentDir(disk, dir, id)
	seg.sequence = sequence
	return seg
}

func (seg *segmentDir) readMarker() error {
	files, err := seg.disk.ReadDir(seg.dir)
	for _, file := range files {
		if s, ok := parseMarker(file.Name()); ok {
			// Only a copy made while we ran can hold two; the one that has got further is the later.
			if seg.state.SealedBy == "" || s.From > seg.state.From || s.From == seg.state.From && s.Flight != nil {
				seg.marker, seg.state = file.Name(), s
			}
		} else if name := file.Name(); seg.state.SealedBy == "" && (isOpenMarker(name) && seg.marker == "" || strings.HasPrefix(name, sealedPrefix)) {
			// A damaged marker is kept to be renamed, which needs no space.
			seg.marker = name
		}
	}
	return err
}

var unknownTable = segment.Table{Database: "unknown", Name: "unknown"}

// labelledTable guesses the table of a segment whose header is lost.
func (seg *segmentDir) labelledTable() segment.Table {
	_, label, _ := strings.Cut(strings.TrimSuffix(filepath.Base(seg.dir), "."+seg.id.String()), ".")
	if text, err := url.PathUnescape(label); err == nil {
		if table, err := segment.ParseTable(text, ""); err == nil {
			return table
		}
	}
	return unknownTable
}

// table returns where the segment's rows go. The header names the table that they were accepted for,
// and a replay's note may name another. The directory's name stands in for whichever is lost.
func (seg *segmentDir) table(header *segment.Header) (segment.Table, error) {
	n, intact, err := readNote(seg.disk, seg.dir)
	switch {
	case intact:
		return cmp.Or(n.Into, n.Table), nil
	case header != nil && (n == nil && err == nil || seg.name() == dirName(seg.sequence, header.Table, seg.id)):
		return header.Table, err
	}
	return seg.labelledTable(), err
}

// makeDir creates the directory and its marker, unsynced.
func (seg *segmentDir) makeDir(marker string) error {
	if err := seg.disk.Mkdir(seg.dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	seg.named.Store(false)
	seg.madeAs = seg.store.dirsMade.Add(1)
	err := seg.setMarker(marker)
	seg.unmade = seg.unmade && err != nil
	return err
}

// remake gives an unmade segment its directory and an open marker, unsynced.
func (seg *segmentDir) remake() error {
	if !seg.unmade {
		return nil
	}
	return seg.makeDir(journaledMarker)
}

// mark brings the marker up to date, not yet durably.
func (seg *segmentDir) mark(s state) error {
	if seg.unmade {
		return seg.makeDir(s.marker())
	}
	return seg.setMarker(s.marker())
}

func (seg *segmentDir) setMarker(name string) error {
	if name == seg.marker {
		return nil
	}
	if err := setMarker(seg.disk, seg.dir, seg.marker, name); err != nil {
		return err
	}
	seg.marker = name
	return nil
}

// syncNames makes the marker, the log's name and the directory's own name durable.
func (seg *segmentDir) syncNames() error {
	if err := seg.disk.SyncDir(seg.dir); err != nil {
		return err
	}
	if err := seg.store.syncQueueNames(seg.madeAs); err != nil {
		return err
	}
	seg.named.Store(true)
	return nil
}

// markDurably makes the state in memory the state on disk.
func (seg *segmentDir) markDurably() error {
	seg.changing.Lock()
	defer seg.changing.Unlock()
	if err := seg.mark(seg.state); err != nil {
		return err
	}
	return seg.syncNames()
}

// discard gives back the space of a finished segment. While the journal holds it, its directory
// stays with the finished marker, or start-up would make it anew.
func (seg *segmentDir) discard() error {
	if !seg.store.journal.holds(seg) {
		return seg.remove()
	}
	// Some filesystems need space even for a rename. A crash then leaves the piece in flight.
	if err := seg.markDurably(); err != nil && !isDiskFull(err) {
		return err
	}
	seg.changing.Lock()
	defer seg.changing.Unlock()
	if err := ignoreMissing(seg.disk.Remove(seg.logPath())); err != nil {
		return err
	}
	seg.store.journal.removeLater(seg)
	return nil
}

// remove deletes the directory of a finished segment that the journal does not hold. Its log must
// never be found without a marker, which would ship it again, nor its marker unfinished without a
// log, which is damage. So the log is renamed over the finished marker, and a crash leaves what
// start-up clears away.
func (seg *segmentDir) remove() error {
	seg.changing.Lock()
	defer seg.changing.Unlock()
	err := seg.mark(seg.state)
	if err == nil {
		err = seg.disk.Rename(seg.logPath(), filepath.Join(seg.dir, seg.marker))
	}
	if isDiskFull(err) {
		// Some filesystems need space even for a rename.
		err = seg.disk.Remove(seg.logPath())
	}
	if err := ignoreMissing(err); err != nil {
		return err
	}
	if err := ignoreMissing(seg.disk.SyncDir(seg.dir)); err != nil {
		return err
	}
	return seg.disk.RemoveAll(seg.dir)
}

// removeUnused deletes the directory of a segment whose first batches were refused.
func (seg *segmentDir) removeUnused() error {
	seg.changing.Lock()
	defer seg.changing.Unlock()
	seg.discarded.Store(true)
	return seg.disk.RemoveAll(seg.dir)
}
