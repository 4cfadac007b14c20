package wal

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/faultfs"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// withoutFsync speeds up tests that open a directory hundreds of times and cut no power.
func withoutFsync() vfs.FS {
	return hooked(failingHook(nil, false, faultfs.SyncLog, faultfs.SyncFile, faultfs.SyncNewDir, faultfs.SyncMarker, faultfs.SyncMove, faultfs.SyncJournal))
}

func read(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func (r *rig) damagedBytes(id string) (kept []byte) {
	_, err := r.Read(id, nil, func(content io.Reader) (err error) {
		kept, err = io.ReadAll(content)
		return err
	})
	must(r, err)
	return kept
}

func TestALogCutAtEveryByteOfItsLastRecordKeepsAllEarlierOnes(t *testing.T) {
	for _, kind := range []string{report.Torn, report.Damaged} {
		r := fresh(t, Options{FS: withoutFsync()})
		r.add("first segment")
		r.q.seal(sealedByFlush)
		r.add("one", "two")
		start := len(read(t, logsIn(t, r.dir)[1]))
		r.add("the last record")
		whole := read(t, logsIn(t, r.dir)[1])
		if kind == report.Damaged {
			// Its marker then knows that the bytes were acknowledged.
			r.q.seal(sealedByFlush)
		}
		r.checkpoint()
		for size := start + 1; size < len(whole); size++ {
			dir := r.snapshot()
			must(t, os.Truncate(logsIn(t, dir)[1], int64(size)))
			cut := open(t, dir, r.options)
			cut.add("new")
			cut.expect("first segment", "one", "two", "new")
			entries := cut.Quarantine()
			if len(entries) != 1 || entries[0].Kind != kind || !bytes.Equal(cut.damagedBytes(entries[0].ID), whole[start:size]) {
				t.Fatalf("cut at %d: the %s bytes are not kept: %+v", size, kind, entries)
			}
			if lost := entries[0].Rows; (lost == 1) != (kind == report.Damaged) {
				t.Fatalf("cut at %d: %d rows are reported lost", size, lost)
			}
		}
	}
}

func TestACrashWhileASegmentIsCreatedLeavesNothingToShip(t *testing.T) {
	r := fresh(t, Options{FS: withoutFsync()})
	r.add("never acknowledged")
	r.checkpoint()
	for size := 0; size < len(read(t, logsIn(t, r.dir)[0])); size += 7 {
		dir := r.snapshot()
		must(t, os.Truncate(logsIn(t, dir)[0], int64(size)))
		cut := open(t, dir, r.options)
		if cut.expect(); len(logsIn(t, dir)) > 0 || cut.q.Report().DamagedBytes > 0 {
			t.Fatalf("cut at %d: %+v", size, cut.Quarantine())
		}
	}
}

func TestZerosAfterAPowerCutAreNoRecords(t *testing.T) {
	r := fresh(t, Options{})
	r.add("a")
	dir := r.snapshot()
	log := logsIn(t, dir)[0]
	must(t, os.WriteFile(log, append(read(t, log), make([]byte, 4096)...), 0o600))
	after := open(t, dir, Options{})
	if after.expect("a"); after.q.Report().DamagedBytes != 0 {
		t.Fatalf("reported as damage: %+v", after.Quarantine())
	}
}

func TestDamageCostsOnlyTheDamagedRecords(t *testing.T) {
	cases := map[string]struct {
		harm func(log []byte, ends []int) []byte
		want []string
		lost int64
	}{
		"a header":        {func(log []byte, _ []int) []byte { log[30] ^= 1; return log }, []string{"a", "b", "c", "next"}, 0},
		"a middle record": {func(log []byte, ends []int) []byte { log[ends[1]-1] ^= 1; return log }, []string{"a", "c", "next"}, 1},
		"the last record": {func(log []byte, ends []int) []byte { log[ends[2]-1] ^= 1; return log }, []string{"a", "b", "next"}, 1},
		"everything":      {func(log []byte, _ []int) []byte { return bytes.Repeat([]byte{7}, len(log)) }, []string{"next"}, 3},
		"an empty file":   {func([]byte, []int) []byte { return nil }, []string{"next"}, 3},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			r := fresh(t, Options{})
			var ends []int
			for _, text := range []string{"a", "b", "c"} {
				r.add(text)
				ends = append(ends, len(read(t, logsIn(t, r.dir)[0])))
			}
			r.q.seal(sealedByFlush)
			r.add("next")
			r.checkpoint()
			dir := r.snapshot()
			log := logsIn(t, dir)[0]
			must(t, os.WriteFile(log, c.harm(read(t, log), ends), 0o600))
			after := open(t, dir, Options{})
			after.expect(c.want...)
			for _, r := range []*rig{after, after.crash()} {
				if status := r.q.Report(); len(r.Quarantine()) != 1 || status.DamagedBytes == 0 || status.QuarantinedRows != c.lost {
					t.Fatalf("reported %+v", r.Quarantine())
				}
			}
			if _, err := after.Replay(after.Quarantine()[0].ID, nil); !errors.Is(err, ErrNotReplayable) {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestARestartKnowsWhatWasInFlightAndWhatHadLeft(t *testing.T) {
	r := fresh(t, Options{})
	r.add("a", "b", "c")
	head := r.take()
	must(t, head.Confirm(1, 0))
	flight := Flight{To: 2, Endpoint: "e1", Node: "0a", Tables: "1b", Digest: "d1", Window: "local", Since: time.UnixMilli(1234), Repeated: true}
	must(t, head.MarkSending(flight))

	after := r.crash()
	if p := after.take().Progress(); p.From != 1 || p.End != 3 || p.Flight == nil || !reflect.DeepEqual(*p.Flight, flight) {
		t.Fatalf("got %+v, flight %+v", p, p.Flight)
	}
	must(t, head.MarkUnsent())
	if p := r.crash().take().Progress(); p.Flight != nil {
		t.Fatalf("still in doubt: %+v", p.Flight)
	}
}

func TestNothingIsSentUnlessTheDiskKnows(t *testing.T) {
	for _, point := range []faultfs.Point{faultfs.RenameMarker, faultfs.SyncMarker} {
		r := fresh(t, Options{})
		r.add("a")
		head := r.take()
		mend := r.failing(os.ErrInvalid, false, point)
		if err := head.MarkSending(Flight{To: 1}); err == nil || head.Progress().Flight != nil {
			t.Fatalf("%s failed, yet the piece may leave", point)
		}
		mend()
	}
}

func TestARestoredCopyNeverGivesAnOldNameToNewRows(t *testing.T) {
	r := fresh(t, Options{})
	r.add("shared")
	restored := r.crash()
	original, err := r.try("only in the original", "")
	must(t, err)
	copied, err := restored.try("only in the copy", "")
	must(t, err)
	if original.Segment == copied.Segment {
		t.Fatal("both appended to one segment")
	}
	token := func(c *Head) string {
		piece := c.Piece(0, c.Progress().End)
		return piece.Token(piece.Digest(nil))
	}
	if token(r.take()) == token(restored.take()) {
		t.Fatal("two extents of a segment have one token")
	}
}

func TestALaterFormatStopsStartUpAndIsLeftAlone(t *testing.T) {
	r := fresh(t, Options{})
	r.add("a")
	dir := r.snapshot()
	must(t, os.WriteFile(filepath.Join(dir, formatFile), fmt.Appendln(nil, segment.Version+1), 0o600))
	if _, err := Open(dir, Options{}); !errors.Is(err, segment.ErrVersion) || !slices.Equal(read(t, logsIn(t, dir)[0]), read(t, logsIn(t, r.dir)[0])) {
		t.Fatalf("got %v", err)
	}
}

func TestTheLongestMarkerFitsAFileName(t *testing.T) {
	const hex, batches = "01234567", 1 << 24
	flight := &Flight{To: batches, Endpoint: hex, Node: hex, Tables: hex, Window: "shared", Digest: strings.Repeat("d", 32), Since: time.Now(), Repeated: true}
	s := state{Progress: Progress{SealedBy: sealedByInterval, From: batches, End: batches, Round: batches, Flight: flight}, size: 1 << 36, rows: 1 << 32, uncounted: batches, unsavedKeys: true}
	if _, ok := parseMarker(s.marker()); !ok || len(s.marker()) > 255 {
		t.Fatalf("%d bytes, parsed: %v", len(s.marker()), ok)
	}
}

func FuzzParseMarker(f *testing.F) {
	f.Add(state{Progress: Progress{SealedBy: "size", End: 3, Round: 1, Flight: &Flight{To: 2, Since: time.UnixMilli(5)}}, unsavedKeys: true}.marker())
	f.Add("sealed=x,size=-1")
	f.Fuzz(func(t *testing.T, name string) {
		if s, ok := parseMarker(name); ok && (s.marker() != name || s.size < 0 || s.From < 0) {
			t.Fatalf("%q reads as %+v", name, s)
		}
	})
}

func TestAnUnreadableLogWaitsAndStopsNothingElse(t *testing.T) {
	r := fresh(t, Options{})
	r.duplicate("a", "key")
	dir := r.snapshot()
	log := logsIn(t, dir)[0]
	// Reading a directory fails as a bad sector would.
	must(t, errors.Join(os.Rename(log, log+".away"), os.Mkdir(log, 0o700)))
	after := open(t, dir, Options{})
	after.add("b")
	if _, err := after.try("a", "key"); err == nil {
		t.Fatal("a repeat was stored again")
	}
	if _, err := after.q.Take(); err == nil {
		t.Fatal("the segment was passed over")
	}
	must(t, errors.Join(os.Remove(log), os.Rename(log+".away", log)))
	if after.expect("a", "b"); !after.duplicate("a", "key") || after.Disk().UsedBytes != 0 {
		t.Fatalf("its key or its size was missed: %+v", after.Disk())
	}
}
