package wal

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// quarantine lists the entries.
type quarantine struct {
	// moving is held while an entry is replayed or dropped, and while one with a caller's key is made.
	moving ioMutex

	mu      sync.Mutex
	entries map[string]*entry
}

func (q *quarantine) get(id string) *entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.entries[id]
}

func (q *quarantine) has(id string) bool { return q.get(id) != nil }

// holding returns the entry that has a key's batch, or nil.
func (q *quarantine) holding(v keyValue) *entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, e := range q.entries {
		if e.Kind == report.Rejected && e.From <= v.number() && v.number() < e.To {
			if id, _ := segment.ParseID(e.Segment); tagOf(id) == v.tag() {
				return e
			}
		}
	}
	return nil
}

// list shows an entry and counts it toward the quota, even past it: it is already on disk.
// fresh is false for one that start-up found.
func (s *Store) list(e *entry, fresh bool) {
	q := s.pinQueue(e.Table)
	defer q.unpin()
	s.space.add(&q.quota, quotaCost(e.Bytes))
	q.countEntry(e, 1)
	if fresh && e.Kind != report.Torn {
		q.mu.Lock()
		q.totals.SetAsideRows += e.Rows
		q.totals.SetAsideBytes += e.Bytes
		q.mu.Unlock()
	}
	s.quarantine.mu.Lock()
	defer s.quarantine.mu.Unlock()
	s.quarantine.entries[e.id] = e
}

func (s *Store) unlist(q *Queue, e *entry) {
	s.quarantine.mu.Lock()
	delete(s.quarantine.entries, e.id)
	s.quarantine.mu.Unlock()
	q.countEntry(e, -1)
	s.space.free(&q.quota, quotaCost(e.Bytes))
}

func (q *Queue) countEntry(e *entry, sign int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.totals.QuarantinedRows += sign * e.Rows
	q.totals.QuarantinedUncounted += sign * e.Uncounted
	q.totals.QuarantinedBytes += sign * e.Bytes
	if e.Kind == report.Damaged {
		q.totals.DamagedBytes += sign * max(e.Bytes, 1)
	}
}

func (s *Store) quarantinePiece(table segment.Table, piece segment.Piece, from state, rejection Rejection) (*entry, error) {
	held, err := pieceState(piece, from.Round)
	if err != nil {
		return nil, err
	}
	// A replay starts in the same doubt, and so under the same token.
	held.Flight = from.Flight
	if from.queuedAgain() {
		held.SealedBy = from.SealedBy
	}
	e := &entry{id: piece.Name(), note: note{
		Table: table, Kind: report.Rejected, Rows: held.rows, Uncounted: held.uncounted, Code: rejection.Code, Reason: rejection.Message,
		Segment: piece.ID.String(), From: piece.From, To: piece.To, MayHaveLanded: from.MayHaveLanded(),
	}}
	return e, s.writeEntry(e, func(dir string) (int64, error) { return writeSegment(s.disk, dir, held, piece.Copy) })
}

// SetAside stores a verbatim batch of rows that failed our own check straight in quarantine, and
// returns the entry's id. Batches with one Key make one entry, so the Key must cover their data.
func (q *Queue) SetAside(ctx context.Context, b *segment.Batch, reason string) (string, error) {
	q, err := q.pin()
	if err != nil {
		return "", err
	}
	defer q.unpin()
	s := q.store
	id, err := s.newID()
	if err != nil {
		return "", err
	}
	e := &entry{id: id.String(), note: note{Table: q.table, Kind: report.Invalid, Rows: int64(b.Rows), Reason: reason, Segment: id.String(), To: 1}}
	if b.Key != (segment.Key{}) {
		key := q.scoped(b.Key)
		e.id, b.Key = hex.EncodeToString(key[:]), segment.Key{}
		s.quarantine.moving.Lock()
		defer s.quarantine.moving.Unlock()
		if s.quarantine.has(e.id) {
			return e.id, nil
		}
	}
	b.Finish()
	reserved := int64(b.Held() + batchOverhead)
	if err := q.takeQuota(ctx, reserved); err != nil {
		return "", err
	}
	defer s.space.add(&q.quota, -reserved)
	held := state{Progress: Progress{SealedBy: sealedByReplay, End: 1}, rows: e.Rows}
	err = s.writeEntry(e, func(dir string) (int64, error) {
		return writeSegment(s.disk, dir, held, func(write func([]byte) error) error {
			var encoder segment.Encoder
			var err error
			for range segment.HeaderCopies {
				err = cmp.Or(err, write(encoder.Header(id, segment.Header{Table: q.table, Created: time.Now()})))
			}
			return cmp.Or(err, write(encoder.Batches(id, 0, time.Now(), []*segment.Batch{b})))
		})
	})
	if err != nil {
		return "", err
	}
	s.list(e, true)
	return e.id, nil
}

// Quarantine lists the entries, oldest first.
func (s *Store) Quarantine() []report.Entry {
	s.quarantine.mu.Lock()
	entries := make([]report.Entry, 0, len(s.quarantine.entries))
	for _, e := range s.quarantine.entries {
		entries = append(entries, e.report())
	}
	s.quarantine.mu.Unlock()
	slices.SortFunc(entries, func(a, b report.Entry) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.ID, b.ID)) })
	return entries
}

// Read passes an entry's content to one of two functions: its batches, or its damaged bytes.
func (s *Store) Read(id string, batches func(segment.Piece) error, damaged func(io.Reader) error) (report.Entry, error) {
	e := s.quarantine.get(id)
	if e == nil {
		return report.Entry{}, ErrNoEntry
	}
	if !e.replayable() {
		file, err := s.disk.OpenFile(s.path(quarantineDir, id, damagedFile), os.O_RDONLY)
		if err != nil {
			return e.report(), err
		}
		return e.report(), errors.Join(damaged(io.NewSectionReader(file, 0, math.MaxInt64)), file.Close())
	}
	seg, err := e.segmentDir(s.disk, s.path(quarantineDir, id))
	if err != nil {
		return e.report(), err
	}
	log, index, err := seg.scan(seg.state)
	if err != nil {
		return e.report(), err
	}
	defer log.close()
	return e.report(), batches(index.Piece(seg.state.From, seg.state.End))
}

// Replay moves an entry to the end of its queue. That is one rename, so it happens once however
// often it is asked for: an entry that is gone moves nothing.
func (s *Store) Replay(id string, rename map[string]string) (report.Moved, error) {
	return s.ReplayInto(id, segment.Table{}, rename)
}

// ReplayInto is Replay into another table's queue, or with the zero Table into the entry's own.
// The rows keep their segment's id, and so their token and any doubt about them.
func (s *Store) ReplayInto(id string, into segment.Table, rename map[string]string) (report.Moved, error) {
	s.quarantine.moving.Lock()
	defer s.quarantine.moving.Unlock()
	e := s.quarantine.get(id)
	if e == nil {
		return report.Moved{}, nil
	}
	if !e.replayable() {
		return report.Moved{}, ErrNotReplayable
	}
	seg, err := e.segmentDir(s.disk, s.path(quarantineDir, id))
	if err != nil {
		return report.Moved{}, err
	}
	// The note comes first: a crash after it leaves the entry where it was, and the next replay writes
	// it anew. An earlier try may have left another on disk, or one that was never synced.
	next := e.note
	next.Into, next.Rename = into, rename
	if onDisk, intact, _ := readNote(s.disk, seg.dir); !intact || onDisk.redirects() || next.redirects() {
		err = vfs.WriteFile(s.disk, filepath.Join(seg.dir, noteFile), next.text())
	} else {
		err = s.disk.SyncDir(seg.dir)
	}
	if err != nil {
		return report.Moved{}, err
	}
	from, to := s.pinQueue(e.Table), s.pinQueue(cmp.Or(into, e.Table))
	defer from.unpin()
	defer to.unpin()
	// It is unlisted before the shipper can see it, which may send it straight back.
	if err := to.moveToEnd(seg, func() { s.unlist(from, e) }); err != nil {
		return report.Moved{}, err
	}
	return report.Moved{Entries: 1, Rows: e.Rows, Uncounted: e.Uncounted}, nil
}

// moveToEnd moves a sealed segment to the end of the queue, and calls moved once it has left its old place.
func (q *Queue) moveToEnd(from *segmentDir, moved func()) error {
	q.writing.Lock()
	defer q.writing.Unlock()
	q.sealOpen(sealedByReplay)
	seg := q.newSegmentDir(from.id)
	seg.marker, seg.state, seg.created = from.marker, from.state, time.Now()
	done, err := moveDir(seg.disk, from.dir, seg.dir)
	if done {
		moved()
		q.push(seg)
	}
	return err
}

func (q *Queue) push(seg *segmentDir) {
	q.store.space.add(&q.quota, quotaCost(seg.state.size))
	q.mu.Lock()
	defer q.mu.Unlock()
	q.segments = append(q.segments, seg)
	signal(q.wake)
}

// Drop deletes an entry for good.
func (s *Store) Drop(id string) (report.Moved, error) {
	s.quarantine.moving.Lock()
	defer s.quarantine.moving.Unlock()
	e := s.quarantine.get(id)
	if e == nil {
		return report.Moved{}, ErrNoEntry
	}
	// Out of quarantine first, so that a crash cannot leave half an entry there.
	scratch := s.scratchPath("entry")
	moved, err := moveDir(s.disk, s.path(quarantineDir, id), scratch)
	if !moved {
		return report.Moved{}, err
	}
	q := s.pinQueue(e.Table)
	defer q.unpin()
	s.unlist(q, e)
	if err == nil {
		err = s.disk.RemoveAll(scratch)
	}
	return report.Moved{Entries: 1, Rows: e.Rows, Uncounted: e.Uncounted}, err
}
