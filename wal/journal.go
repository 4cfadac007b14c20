package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	// journalFileBytes is small because tidwall/wal keeps a copy of an open log in memory.
	journalFileBytes = 2 << 20
	// The journal's limit is a sixteenth of the quota, within these bounds.
	leastJournalLimit = 256 << 10
	mostJournalLimit  = 32 << 20
)

// journal is the one log that the acks of all tables wait for. It holds copies of bytes that also
// go to the segments' logs, unsynced. A segment is held while a journal file has some of its bytes.
type journal struct {
	store *Store
	// Past limit the journal is emptied without delay, and past twice that it takes no batches.
	limit int64

	// writing is held across a commit. It guards buffer, log, and each file's size while it is current.
	writing ioMutex
	buffer  []byte
	log     vfs.Log
	// unsettled is the newest file, while a power cut could leave it other than it reads now.
	unsettled atomic.Pointer[journalFile]

	mu sync.Mutex
	// files are oldest first. current is the last of them while log is open, and otherwise nil.
	files   []*journalFile
	current *journalFile
	// bytes is the space of the files, and of the directories in finished.
	bytes int64
	// finished are the segments with no batch left whose directories still exist. While such a
	// segment is held, its marker is what keeps start-up from making it anew.
	finished []*segmentDir
	// ready are the queues whose batches the next commit takes. leading is set while a caller is
	// writing a commit, or has been told to.
	ready   []*Queue
	leading bool
}

// journalFile is a directory with one tidwall log.
type journalFile struct {
	dir     string
	id      segment.ID
	created time.Time
	// size is its extent: bytes beyond it were never acknowledged.
	size int64
	// unsyncedFrom is where the bytes start that an earlier process may not have synced.
	unsyncedFrom int64
	// damaged means that start-up found bytes in it that are no intact commit.
	damaged bool
	// unreported holds a retry for each damaged range that start-up could not copy to quarantine.
	// The file is not dropped until all have succeeded.
	unreported []func() error
	// fed are the segments that it holds, by name. Guarded by journal.mu.
	fed map[string]*segmentDir
}

func newJournal(s *Store) *journal {
	return &journal{store: s, writing: newIOMutex(), limit: min(max(s.options.MaxBytes/16, leastJournalLimit), mostJournalLimit)}
}

func (f *journalFile) logPath() string { return filepath.Join(f.dir, vfs.LogFile) }

// write makes a commit durable. A crash before its end leaves the commit whole, torn or absent,
// and unacknowledged in each case. The caller holds writing.
func (j *journal) write(commit []byte, fed []*segmentDir) (err error) {
	s := j.store
	if err := j.settleLocked(); err != nil {
		return err
	}
	// All the fsyncs that a new file brings run beside its first, so that no ack waits much longer for them.
	var syncs []func() error
	if j.log == nil || j.current.size >= min(journalFileBytes, j.limit/4) {
		closeFull := j.retire()
		if err := j.createFile(); err != nil {
			return errors.Join(err, closeFull())
		}
		syncs = []func() error{closeFull, s.dirSync(j.current.dir), s.dirSync(s.path(journalDir))}
	}
	f := j.current
	j.feed(f, fed...)
	endCommit(commit, f.id)
	appended := s.recoverPanic(func() error { return j.log.Append(commit) })
	if err := errors.Join(appended, s.together(append(syncs, func() error { return s.timed(j.log.Sync) })...)); err != nil {
		// After an error the library's index and its file may disagree, and a second fsync proves nothing.
		j.unsettled.Store(f)
		f.unsyncedFrom = f.size
		_ = s.recoverPanic(j.retire())
		_ = s.recoverPanic(j.settleLocked) // every later commit tries again first
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	f.size += segment.EntrySize(len(commit))
	j.bytes += segment.EntrySize(len(commit))
	return nil
}

func (j *journal) createFile() error {
	s := j.store
	id, err := s.newID()
	if err != nil {
		return err
	}
	f := &journalFile{dir: s.path(journalDir, fmt.Sprintf("%012d.%s", s.sequence.Add(1), id)), id: id, created: time.Now(), fed: map[string]*segmentDir{}}
	if err = s.disk.Mkdir(f.dir); err == nil {
		j.log, err = s.disk.CreateLog(f.dir)
	}
	if err != nil {
		return errors.Join(err, s.disk.RemoveAll(f.dir))
	}
	j.mu.Lock()
	j.files, j.current = append(j.files, f), f
	j.mu.Unlock()
	s.wakeUpkeep()
	return nil
}

// retire ends the current file, if there is one, and returns the function that closes it. The
// caller holds writing.
func (j *journal) retire() (closeLog func() error) {
	log := j.log
	j.mu.Lock()
	defer j.mu.Unlock()
	j.log, j.current = nil, nil
	return func() error {
		if log != nil {
			_ = log.Close() // each commit that got an ack has been synced
		}
		return nil
	}
}

// settle makes the disk agree with what has been read or answered. It must succeed before any ack:
// a refused batch must not come back beside its resend, and one that start-up found must not vanish
// once a repeat of it has been dropped.
func (j *journal) settle() error {
	if j.unsettled.Load() == nil {
		return nil
	}
	j.writing.Lock()
	defer j.writing.Unlock()
	return j.settleLocked()
}

func (j *journal) settleLocked() error {
	s, f := j.store, j.unsettled.Load()
	if f == nil {
		return nil
	}
	file, err := s.disk.OpenFile(f.logPath(), os.O_RDWR)
	steps := []func() error{func() error { return j.syncNames(f) }}
	if err == nil {
		steps = append(steps, func() error {
			return errors.Join(file.Truncate(f.size), rewrite(file, f.unsyncedFrom, f.size), file.Sync(), file.Close())
		})
	}
	if err := errors.Join(ignoreMissing(err), s.together(steps...)); err != nil {
		return fmt.Errorf("syncing the end of the journal: %w", err)
	}
	j.unsettled.Store(nil)
	return nil
}

func (j *journal) feed(f *journalFile, segments ...*segmentDir) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, seg := range segments {
		if f.fed[seg.name()] == nil {
			f.fed[seg.name()] = seg
			seg.heldBy = append(seg.heldBy, f)
		}
	}
}

// holders returns the files that hold a segment, oldest first.
func (j *journal) holders(seg *segmentDir) []*journalFile {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(seg.heldBy)
}

func (j *journal) holds(seg *segmentDir) bool { return len(j.holders(seg)) > 0 }

// read returns a file's content up to its extent, or all of it if that is not known yet.
func (j *journal) read(f *journalFile, whole bool) (journalContent, error) {
	j.mu.Lock()
	size := f.size
	j.mu.Unlock()
	text, err := vfs.ReadFile(j.store.disk, f.logPath())
	if errors.Is(err, fs.ErrNotExist) {
		// It is being dropped. Nothing may be concluded from its absence while a power cut could bring it back.
		err = j.syncNames(f)
	}
	if !whole {
		text = text[:min(size, int64(len(text)))]
	}
	return parseJournal(text, f.id), err
}

// syncNames makes a file's presence or absence durable.
func (j *journal) syncNames(f *journalFile) error {
	disk := j.store.disk
	return errors.Join(ignoreMissing(disk.SyncDir(f.dir)), disk.SyncDir(filepath.Dir(f.dir)))
}

// chunksOf reads what some files have of a segment.
func (j *journal) chunksOf(seg *segmentDir, files []*journalFile) (chunks []chunk, err error) {
	for _, f := range files {
		content, err := j.read(f, false)
		if err != nil {
			return nil, err
		}
		for _, c := range content.chunks[seg.name()] {
			chunks = append(chunks, chunk{c.offset, slices.Clone(c.data)})
		}
	}
	return chunks, nil
}
