package wal

import (
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// recover rebuilds the store from its directory. It reads whole only the segments that were open;
// of the others it reads the marker and the header.
func (s *Store) recover() (err error) {
	if s.keys, err = loadKeyWindow(s.disk, s.path(keysDir), "", s.options.MaxKeys, s.options.MaxKeyAge); err != nil {
		return err
	}
	if err := s.loadStreams(); err != nil {
		return err
	}
	for _, window := range []*keyWindow{s.keys, s.streams.positions, s.streams.spans} {
		window.beforeSave = s.journal.syncHeldNames
	}
	if err := s.recoverQueues(); err != nil {
		return err
	}
	if err := eachSegment(s.disk, s.path(retainedDir), s.recoverRetained); err != nil {
		return err
	}
	if err := s.loadScopes(); err != nil {
		return err
	}
	s.dropReserveIfEmpty()
	return s.recoverPaused()
}

func (s *Store) recoverQueues() error {
	// rejected lists the entries by the id of the segment that they came from.
	rejected := map[string][]*entry{}
	err := eachEntry(s.disk, s.path(quarantineDir), func(e *entry) error {
		if s.list(e, false); e.Kind == report.Rejected {
			rejected[e.Segment] = append(rejected[e.Segment], e)
		}
		return nil
	})
	if err != nil {
		return err
	}
	segments, err := s.pendingSegments(s.replayJournalFile)
	if err != nil {
		return err
	}
	s.journal.holdAllIfDamaged(segments)
	if err := s.syncRecovered(segments); err != nil {
		return err
	}
	s.countKeyedBatches(segments)
	ofFormat1 := map[*segmentDir]*Queue{}
	var finished []*segmentDir
	for _, seg := range segments {
		q, version, err := s.recoverSegment(seg, rejected[seg.id.String()])
		switch {
		case err != nil:
			return err
		case q == nil:
			finished = append(finished, seg)
		case version <= 1 && !seg.unread:
			ofFormat1[seg] = q
		}
	}
	s.upgrade(ofFormat1)
	return s.forEach(finished, s.discardRecovered)
}

func (s *Store) discardRecovered(seg *segmentDir) error {
	if _, err := s.disk.Stat(seg.logPath()); !errors.Is(err, fs.ErrNotExist) || !s.journal.holds(seg) {
		return seg.discard()
	}
	// Its marker was synced before its log was removed. There may be hundreds of these.
	s.journal.removeLater(seg)
	return nil
}

// syncRecovered makes durable what start-up is about to rely on, and a killed process may have left
// in the page cache only.
func (s *Store) syncRecovered(segments []*segmentDir) error {
	steps := []func() error{func() error {
		if err := s.journal.settle(); err != nil {
			s.log.Warn().Err(err).Msg("could not sync the recovered journal; its rows ship, and inserts are refused until it is synced")
		}
		return nil
	}}
	for _, seg := range segments {
		switch sealed := seg.state.SealedBy != ""; {
		case !sealed && seg.marker != journaledMarker && !seg.unmade:
			steps = append(steps, func() error {
				_ = seg.resync(toEnd) // sealRecovered tries again, and reports it
				return nil
			})
		case sealed && seg.journaledSize > seg.state.size:
			// Only the marker says that the journal's last chunk was refused.
			steps = append(steps, seg.syncNames)
		}
	}
	return s.together(steps...)
}

// countKeyedBatches sets keyedBatches in the segments that are not sealed. Their markers do not say
// how many batches they had, and the log's end may be lost.
func (s *Store) countKeyedBatches(segments []*segmentDir) {
	unsealed := map[segmentTag]*segmentDir{}
	for _, seg := range segments {
		if seg.state.SealedBy == "" {
			unsealed[tagOf(seg.id)] = seg
		}
	}
	count := func(_ segment.Key, value int64) {
		if seg := unsealed[keyValue(value).tag()]; seg != nil {
			seg.keyedBatches = max(seg.keyedBatches, keyValue(value).number()+1)
		}
	}
	s.keys.each(count)
	s.streams.spans.each(count)
}

// eachSegment visits the segments in a directory, oldest first.
func eachSegment(disk vfs.FS, dir string, visit func(*segmentDir) error) error {
	names, err := disk.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		seg := parseSegmentDir(disk, filepath.Join(dir, name.Name()))
		if seg == nil {
			continue
		}
		if err := seg.readMarker(); err != nil {
			return err
		}
		if err := visit(seg); err != nil {
			return err
		}
	}
	return nil
}

func eachEntry(disk vfs.FS, dir string, visit func(*entry) error) error {
	names, err := disk.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !name.IsDir() {
			continue
		}
		e, err := readEntry(disk, filepath.Join(dir, name.Name()))
		if e != nil {
			err = visit(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) recoverRetained(seg *segmentDir) error {
	s.sequence.Store(max(s.sequence.Load(), seg.sequence))
	header, err := seg.header()
	if errors.Is(err, segment.ErrVersion) {
		return err
	}
	info, err := s.disk.Stat(seg.dir)
	if err != nil {
		return err
	}
	if header == nil || seg.state.SealedBy == "" {
		return s.disk.RemoveAll(seg.dir)
	}
	table, _ := seg.table(header) // a resend reports a note that cannot be read
	// Its marker last changed just before it was confirmed.
	s.addRetained(retained{seg, table, time.Now().Add(-max(0, time.Since(info.ModTime())))})
	return nil
}

func (s *Store) recoverPaused() error {
	text, err := vfs.ReadFile(s.disk, s.path(pausedFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	var tables []segment.Table
	if err := json.Unmarshal(text, &tables); err != nil {
		s.log.Error().Err(err).Str("file", s.path(pausedFile)).Msg("the list of paused tables is damaged; all tables ship")
	}
	for _, table := range tables {
		s.queue(table).setPaused(true)
	}
	return nil
}
