package wal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	lockFile    = "LOCK"
	formatFile  = "FORMAT"
	reserveFile = "RESERVE"
	pausedFile  = "paused.json"

	queuesDir     = "queues"
	journalDir    = "journal"
	quarantineDir = "quarantine"
	retainedDir   = "retained"
	keysDir       = "keys"
	streamsDir    = "streams"
	scratchDir    = "tmp"
)

// Options bound a Store. A zero limit takes the default of the configuration.
type Options struct {
	MaxBytes int64
	// MaxTableBytes returns a table's part of MaxBytes, or 0 for all of it.
	MaxTableBytes func(segment.Table) int64
	SegmentBytes  int64
	MaxTables     int
	// TableExists reports whether a table is known to exist, and must not block. It may be nil.
	TableExists func(segment.Table) bool
	// Retain is how long confirmed segments are kept.
	Retain time.Duration

	MaxKeys   int
	MaxKeyAge time.Duration

	// ManyLogs is never called.
	//
	// Deprecated: All tables share one journal, so their fsyncs no longer overlap.
	ManyLogs func()

	Log          zerolog.Logger
	FsyncSeconds prometheus.Observer

	// FS is the disk. Nil means the real one.
	FS vfs.FS
	// Random is the source of segment ids. Nil means crypto/rand. It must not repeat itself after a
	// restart, since ClickHouse would drop new rows under an old id as duplicates.
	Random io.Reader
}

// Store is a data directory.
type Store struct {
	disk    vfs.FS
	dir     string
	options Options
	log     zerolog.Logger
	lock    io.Closer

	space        space
	keys         *keyWindow
	streams      *streams
	scopes       savedScopes
	sequence     atomic.Uint64
	scratchNames atomic.Uint64
	// dirsMade counts the directories made in queues/, and dirsSynced those of them that are durable.
	dirsMade, dirsSynced atomic.Uint64
	// idlePending is the store's and not the package's, since a channel must stay in the
	// testing/synctest bubble that made it.
	idlePending sync.Pool
	randomMu    sync.Mutex
	pausing     ioMutex
	// fault is why the last write failed, until one succeeds.
	fault         atomic.Pointer[error]
	closed        atomic.Bool
	formatWritten atomic.Bool

	mu     sync.Mutex
	queues map[segment.Table]*Queue
	added  chan struct{}

	journal    *journal
	upkeep     upkeep
	quarantine quarantine
	retention  retention
	reserve    reserve
}

// Open locks a data directory, creating it if need be, and recovers what it holds.
func Open(dir string, options Options) (*Store, error) {
	options.MaxBytes = cmp.Or(options.MaxBytes, 10<<30)
	options.SegmentBytes = cmp.Or(options.SegmentBytes, 16<<20)
	options.MaxTables = cmp.Or(options.MaxTables, 2000)
	options.MaxKeys = cmp.Or(options.MaxKeys, 1_000_000)
	options.MaxKeyAge = cmp.Or(options.MaxKeyAge, 24*time.Hour)
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	disk := &tidyDisk{FS: vfs.OrOS(options.FS)}
	if err := vfs.MkdirAll(disk, dir); err != nil {
		return nil, err
	}
	lock, err := lockDir(disk, dir)
	if err != nil {
		return nil, err
	}
	s := &Store{
		disk: disk, dir: dir, options: options, log: options.Log, lock: lock,
		space:      space{max: options.MaxBytes, freed: make(chan struct{})},
		queues:     map[segment.Table]*Queue{},
		added:      make(chan struct{}, 1),
		pausing:    newIOMutex(),
		quarantine: quarantine{moving: newIOMutex(), entries: map[string]*entry{}},
		retention:  retention{resending: newIOMutex(), mu: newIOMutex()},
		reserve:    reserve{mu: newIOMutex()},
	}
	s.journal, s.upkeep = newJournal(s), upkeep{running: newIOMutex(), keyed: map[*segmentDir]*Queue{}}
	s.upkeep.running.Lock()
	defer s.upkeep.running.Unlock()
	if err = s.prepare(); err == nil {
		err = s.recover()
	}
	if err != nil {
		s.closed.Store(true)
		return nil, errors.Join(err, lock.Close())
	}
	s.wakeUpkeep()
	return s, nil
}

func lockDir(disk vfs.FS, dir string) (io.Closer, error) {
	lock, err := disk.Lock(filepath.Join(dir, lockFile))
	if errors.Is(err, vfs.ErrLocked) {
		err = fmt.Errorf("data directory %s is locked: another chproxy-wal process uses it", dir)
	}
	return lock, err
}

func (s *Store) path(names ...string) string {
	return filepath.Join(s.dir, filepath.Join(names...))
}

// Queue returns a table's queue. The result may be kept.
func (s *Store) Queue(table segment.Table) (*Queue, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queues[table] == nil && len(s.queues) >= s.options.MaxTables && !s.retireOne() && !s.hasRoomForReal(table) {
		return nil, ErrTooManyTables
	}
	return s.queueLocked(table), nil
}

// hasRoomForReal lets a table that exists pass the limit for as long as others that do not exist
// are what fills it. In an outage anyone who may insert can name those.
func (s *Store) hasRoomForReal(table segment.Table) bool {
	exists := s.options.TableExists
	if exists == nil || len(s.queues) >= 2*s.options.MaxTables || !exists(table) {
		return false
	}
	real := 0
	for other := range s.queues {
		if exists(other) {
			real++
		}
	}
	return real < s.options.MaxTables
}

// queue ignores the limit on tables, which must not hide rows that are already stored.
func (s *Store) queue(table segment.Table) *Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queueLocked(table)
}

func (s *Store) queueLocked(table segment.Table) *Queue {
	q := s.queues[table]
	if q == nil {
		q = newQueue(s, table)
		s.queues[table] = q
		signal(s.added)
	}
	return q
}

// retireOne forgets an idle queue, so that tables long gone do not use up the limit.
func (s *Store) retireOne() bool {
	for table, q := range s.queues {
		if q.retire() {
			delete(s.queues, table)
			return true
		}
	}
	return false
}

// Queues returns every queue, in no order.
func (s *Store) Queues() []*Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.queues))
}

// Added signals one receiver that Queues has a new member.
func (s *Store) Added() <-chan struct{} { return s.added }

// Scratch returns a file on the store's disk, which vanishes when it is closed.
func (s *Store) Scratch() (vfs.File, error) {
	path := s.scratchPath("spool")
	file, err := s.disk.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	if err := s.disk.Remove(path); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// scratchPath returns an unused name in the directory that start-up empties.
func (s *Store) scratchPath(prefix string) string {
	return s.path(scratchDir, fmt.Sprint(prefix, s.scratchNames.Add(1)))
}

func (s *Store) newID() (id segment.ID, err error) {
	if s.options.Random == nil {
		return segment.NewID(), nil
	}
	s.randomMu.Lock()
	defer s.randomMu.Unlock()
	_, err = io.ReadFull(s.options.Random, id[:])
	return id, err
}

// Ready returns why batches cannot be stored now, or nil.
func (s *Store) Ready() error {
	if s.closed.Load() {
		return ErrClosed
	}
	// A proxy that is not ready gets no traffic, so it must find out by itself that its disk is back.
	if fault := s.fault.Load(); fault != nil {
		if err := s.probe(); err != nil {
			return *fault
		}
		s.noteWrite(nil)
	}
	if s.space.isFull() {
		return fmt.Errorf("%w (storage.max_disk)", ErrFull)
	}
	return nil
}

func (s *Store) probe() error {
	file, err := s.Scratch()
	if err != nil {
		return err
	}
	_, err = file.Write(make([]byte, 64<<10))
	return errors.Join(err, file.Sync(), file.Close(), s.journal.settle())
}

// noteWrite records whether the last write worked, and logs when that changes.
func (s *Store) noteWrite(err error) {
	switch {
	case err != nil:
		if s.fault.Swap(&err) == nil {
			s.log.Error().Err(err).Msg("cannot write to the data directory; inserts are refused until it works again")
		}
	case s.fault.Load() != nil && s.fault.Swap(nil) != nil:
		s.log.Info().Msg("the data directory can be written again")
	}
}

// Close refuses further batches, seals what is open, empties the journal and unlocks the directory.
// No Head may be out.
func (s *Store) Close() error {
	s.closed.Store(true)
	for _, q := range s.Queues() {
		q.seal(sealedByShutdown)
	}
	s.retention.stop()
	s.upkeep.stopTimer()
	s.upkeep.running.Lock()
	defer s.upkeep.running.Unlock()
	if err := s.upkeepRound(true); err != nil {
		s.log.Warn().Err(err).Msg("could not empty the journal; the next start replays it")
	}
	// It waits for a reserve that is still growing.
	s.reserve.mu.Lock()
	defer s.reserve.mu.Unlock()
	return errors.Join(s.saveKeys(), s.lock.Close())
}
