package wal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

func checkFormat(disk vfs.FS, dir string) error {
	text, err := vfs.ReadFile(disk, filepath.Join(dir, formatFile))
	if err != nil {
		return err
	}
	// Each segment states its own version too, so a damaged FORMAT need not stop anything.
	if version, _ := strconv.Atoi(strings.TrimSpace(string(text))); version > segment.Version {
		return fmt.Errorf("data directory %s has format %d: %w", dir, version, segment.ErrVersion)
	}
	return nil
}

// prepare allocates nothing in a directory that has been opened before, so a full disk can start.
func (s *Store) prepare() error {
	err := checkFormat(s.disk, s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = s.syncParents()
	}
	if err != nil {
		return err
	}
	areas := []string{queuesDir, quarantineDir, retainedDir, scratchDir, keysDir, streamsDir}
	for _, name := range areas {
		if err := s.disk.Mkdir(s.path(name)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	steps := []func() error{func() error {
		// On a copy-on-write filesystem even this needs space. The backlog can be shipped without it.
		if err := s.writeFormat(); !isDiskFull(err) {
			return err
		}
		return nil
	}}
	// An earlier process may have died between making, moving or removing a directory and syncing its parents.
	for _, name := range []string{queuesDir, journalDir, quarantineDir, retainedDir, scratchDir} {
		steps = append(steps, func() error { return ignoreMissing(s.disk.SyncDir(s.path(name))) })
	}
	if err := s.together(steps...); err != nil {
		return err
	}
	leftovers, err := s.disk.ReadDir(s.path(scratchDir))
	for _, leftover := range leftovers {
		err = errors.Join(err, s.disk.RemoveAll(s.path(scratchDir, leftover.Name())))
	}
	return err
}

// syncParents makes the path to a new data directory durable. It cannot tell which parents are new,
// since a process may have died while creating them.
func (s *Store) syncParents() error {
	for dir := s.dir; dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
		// One that we may not read or write is not one that we made.
		err := s.disk.SyncDir(dir)
		if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.EROFS) && !errors.Is(err, syscall.EINVAL) {
			return err
		}
	}
	return nil
}

// writeFormat makes earlier releases refuse the directory, and adds the journal's. It writes in
// place, which needs no free space, and within one sector, which a crash leaves old or new.
func (s *Store) writeFormat() error {
	if s.formatWritten.Load() {
		return nil
	}
	file, err := s.disk.OpenFile(s.path(formatFile), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	n, err := fmt.Fprintln(file, segment.Version)
	if err == nil {
		err = file.Truncate(int64(n))
	}
	if made := s.disk.Mkdir(s.path(journalDir)); !errors.Is(made, fs.ErrExist) {
		err = errors.Join(err, made)
	}
	if err = errors.Join(err, s.together(file.Sync, s.dirSync(s.dir)), file.Close()); err == nil {
		s.formatWritten.Store(true)
	}
	return err
}

// Format 1 did not record where a key's batch is, nor which rows of a stream a segment holds.
// upgrade works both out for its pending segments, by reading each once. It changes no segment, and
// a crash in the middle only makes the next start do it again.
func (s *Store) upgrade(segments map[*segmentDir]*Queue) {
	if s.keys.isEmpty() && s.streams.positions.isEmpty() {
		return
	}
	var done []segment.Key
	var damagedSince []time.Time
	for seg, q := range segments {
		// The mark is the segment's id as a key of the spans.
		if _, upgraded := s.streams.spans.get(segment.Key(seg.id)); upgraded {
			continue
		}
		damaged, since, err := q.upgradeSegment(seg)
		if err != nil {
			s.log.Warn().Err(err).Str("segment", seg.dir).Msg("could not read the keys of a segment of format 1")
			continue
		}
		if done = append(done, segment.Key(seg.id)); damaged {
			damagedSince = append(damagedSince, since)
		}
	}
	if len(damagedSince) > 0 {
		// Any key that no intact batch has claimed may be a damaged one's. A duplicate is better than a loss.
		freed := s.keys.free(slices.MinFunc(damagedSince, time.Time.Compare), func(v keyValue) bool { return v == keyStored })
		if freed > 0 {
			s.log.Error().Int("keys", freed).Msg("a segment of format 1 is damaged, so all keys since its time whose rows are not pending are forgotten")
		}
	}
	if len(done) > 0 && s.saveKeys() == nil {
		for _, mark := range done {
			s.streams.spans.set(mark, 0)
		}
	}
}

// upgradeSegment reports whether the segment is damaged, and when it was created if that is known.
func (q *Queue) upgradeSegment(seg *segmentDir) (damaged bool, created time.Time, err error) {
	log, index, err := seg.scan(seg.state)
	if err != nil {
		return false, created, err
	}
	defer log.close()
	if index.Header != nil {
		created = index.Header.Created
	}
	if _, err := q.rememberAll(seg, index); err != nil || len(index.Damage) == 0 {
		return false, created, err
	}
	lost, err := lostBatches(index.Piece(0, seg.state.End))
	if err != nil {
		return false, created, err
	}
	if last := index.Damage[len(index.Damage)-1]; last.Offset+last.Length == seg.state.size {
		lost = append(lost, batchRange{index.End(), maxSegmentBatches})
	}
	if len(lost) == 0 {
		return false, created, nil
	}
	// A batch that is lost before a stream's first intact one, or after its last, may hold any of
	// its rows on that side.
	st, lastIntact := q.store.streams, map[segment.Key]int{}
	err = index.Piece(0, index.End()).Each(func(number int, b segment.Meta, _ io.Reader) error {
		if stream := q.scoped(b.Stream); b.Stream != (segment.Key{}) {
			if _, seen := lastIntact[stream]; !seen && lost[0].from < number {
				st.widen(stream, seg.id, 0, 0)
			}
			lastIntact[stream] = number
		}
		return nil
	})
	for stream, last := range lastIntact {
		if position, _ := st.positions.get(stream); last < lost[len(lost)-1].from {
			st.widen(stream, seg.id, position, position)
		}
	}
	return true, created, err
}
