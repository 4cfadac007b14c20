package wal

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/faultfs"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/memdisk"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

func isSync(op memdisk.Op) bool { return op.Kind == memdisk.Sync || op.Kind == memdisk.SyncDir }

func (r *memRig) filesIn(area string) []string {
	return slices.DeleteFunc(r.mem.Files(), func(path string) bool { return !strings.HasPrefix(path, r.path(area)) })
}

// startUpkeep undoes what the rig has done to the timer. It must come before the first batch.
func (r *rig) startUpkeep() { r.upkeep.stopped, r.upkeep.timer = false, nil }

func TestStartUpCostsTheSameFewFsyncsForAnyNumberOfTables(t *testing.T) {
	for _, how := range []memdisk.Crash{memdisk.Kill, memdisk.PowerCutKeepingNothing} {
		synctest.Test(t, func(t *testing.T) {
			const tables = 100
			r := inMemory(t, 1)
			for n := range tables {
				// A disk that undoes every removal would cost an fsync for each, side by side.
				if r.table(n).duplicate("delivered", "old"); how == memdisk.Kill {
					r.table(n).drain()
				}
				r.table(n).duplicate("pending", "key")
			}
			var syncs atomic.Int32
			r.mem.SetHook(func(op memdisk.Op) error {
				if isSync(op) {
					syncs.Add(1)
					time.Sleep(time.Second)
				}
				return nil
			})
			start := time.Now()
			r.restart(how)
			if r.duplicate("new", "new"); time.Since(start) > 4*time.Second || syncs.Load() > 15 {
				t.Fatalf("the first ack came after %d fsyncs, %.0f of them in a row", syncs.Load(), time.Since(start).Seconds())
			}
			r.mem.SetHook(nil)
			for n := 1; n < tables; n++ {
				if other := r.table(n); !other.duplicate("again", "old") || !other.duplicate("again", "key") {
					t.Fatalf("table %d has forgotten a key", n)
				}
				if got := r.table(n).drain(); got[len(got)-1] != "pending" {
					t.Fatalf("table %d holds %q", n, got)
				}
			}
		})
	}
}

func TestAStuckTablePinsNothingAndAFlowingOneIsNeverSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, 1)
		r.startUpkeep()
		r.mem.SetHook(func(op memdisk.Op) error {
			if op.Kind == memdisk.Sync && strings.Contains(op.Path, ".db.t1.") {
				t.Errorf("%s was synced", op.Path)
			}
			return nil
		})
		var stuck []string
		for i := range 60 {
			stuck = append(stuck, fmt.Sprint("row ", i))
			r.add(stuck[i])
			r.table(1).add("flowing")
			time.Sleep(time.Second)
			r.table(1).expect("flowing")
			if files := r.filesIn(journalDir); len(files) > 4 {
				t.Fatalf("after %d seconds the journal is %q", i, files)
			}
		}
		time.Sleep(checkpointAge + time.Second)
		if synctest.Wait(); len(r.filesIn(journalDir)) > 0 || len(r.filesIn(queuesDir)) != 2 || r.upkeep.timer != nil {
			t.Fatalf("an idle store has a timer, or more than one segment: %q", r.mem.Files())
		}
		r.restart(memdisk.PowerCutKeepingNothing)
		r.expect(stuck...)
		r.table(1).expect()
	})
}

func TestTheJournalStaysWithinItsLimitWhenNoCheckpointGetsThrough(t *testing.T) {
	r := fresh(t, Options{MaxBytes: 4 << 20, FS: withoutFsync()})
	var want []string
	for i := range 60 {
		want = append(want, noise(16<<10))
		r.add(want[i])
	}
	if size := r.journal.size(); size < r.journal.limit || size > 2*r.journal.limit+20<<10 {
		t.Fatalf("the journal has %d bytes, and a limit of %d", size, r.journal.limit)
	}
	if !slices.Equal(r.crash().drain(), want) {
		t.Fatal("the batches differ")
	}
}

func TestNoAckWaitsForKeysTheReserveOrAnotherTablesOwnFsync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inMemory(t, 1)
		r.startUpkeep()
		r.add("first")
		release := make(chan struct{})
		var held atomic.Int32
		r.mem.SetHook(func(op memdisk.Op) error {
			if isSync(op) && !strings.Contains(op.Path, journalDir) || filepath.Base(op.Path) == reserveFile {
				held.Add(1)
				<-release
			}
			return nil
		})
		go r.table(1).add(noise(directBytes))
		for i := range 10 {
			// Each layout seals the segment of the one before.
			_, err := r.q.Append(t.Context(), []*segment.Layout{nil, layout}[i%2], batchOf("row", fmt.Sprint(i)), Durable)
			must(t, err)
			time.Sleep(upkeepEvery)
		}
		if close(release); held.Load() < 3 {
			t.Fatalf("only %d steps were held", held.Load())
		}
		// Start-up reads no more of a backlog than it must.
		time.Sleep(time.Second)
		if files := strings.Join(r.filesIn(queuesDir), " "); strings.Contains(files, "keys=1") || len(r.filesIn(keysDir)) == 0 {
			t.Fatalf("the keys are not saved: %s", files)
		}
	})
}

// withoutSegments copies the directory as a power cut would leave it at worst, and returns its journal's log.
func (r *rig) withoutSegments() (dir, journal string) {
	dir = r.snapshot()
	logs, _ := filepath.Glob(filepath.Join(dir, journalDir, "*", vfs.LogFile))
	must(r, errors.Join(os.RemoveAll(filepath.Join(dir, queuesDir)), os.Mkdir(filepath.Join(dir, queuesDir), 0o700)))
	return dir, logs[0]
}

func TestAJournalCutAtEveryByteOfItsLastCommitKeepsAllEarlierOnes(t *testing.T) {
	r := inMemory(t, 1)
	r.add("one")
	r.table(1).add("other")
	_, before := r.file(journalDir, vfs.LogFile)
	r.add("torn")
	_, whole := r.file(journalDir, vfs.LogFile)
	for size := len(before) + 1; size < len(whole); size++ {
		r := inMemory(t, 1)
		r.add("one")
		r.table(1).add("other")
		r.add("torn")
		path, written := r.file(journalDir, vfs.LogFile)
		file, err := r.disk.OpenFile(path, os.O_WRONLY)
		must(t, errors.Join(err, file.Truncate(int64(len(written)-len(whole)+size)), file.Sync()))
		r.restart(memdisk.PowerCutKeepingNothing)
		r.add("new")
		r.restart(memdisk.PowerCut)
		r.expect("one", "new")
		r.table(1).expect("other")
		if entries := r.Quarantine(); len(entries) != 1 || entries[0].Kind != report.Torn || entries[0].Bytes != int64(size-len(before)) {
			t.Fatalf("cut at %d: %+v", size, entries)
		}
	}
}

func TestTheJournalMendsASegmentThatItStillHolds(t *testing.T) {
	for _, then := range []string{"shipped", "checkpoint", "restart"} {
		r := inMemory(t, 1)
		r.duplicate("row a", "a")
		r.duplicate("row b", "b")
		path, content := r.file(queuesDir, vfs.LogFile)
		must(t, r.mem.Damage(path, 0, int64(len(content)-3)))
		if then == "checkpoint" {
			r.checkpoint()
		}
		if then != "shipped" {
			r.restart(memdisk.PowerCut)
		}
		if !r.duplicate("row a", "a") {
			t.Fatalf("%s: stored again", then)
		}
		if r.expect("row a", "row b"); len(r.Quarantine()) > 0 {
			t.Fatalf("%s: %+v", then, r.Quarantine())
		}
	}
}

func TestDamageToTheJournalIsReportedAndFreesTheKeysOfWhatWasLost(t *testing.T) {
	for _, saved := range []bool{false, true} {
		r := inMemory(t, 1)
		r.duplicate("row a", "a")
		r.table(1).duplicate("row b", "b")
		r.duplicate("row c", "c")
		if r.duplicate("row d", "d"); saved {
			must(t, r.saveKeys())
		}
		path, content := r.file(journalDir, vfs.LogFile)
		for _, row := range []string{"row b", "row c"} {
			must(t, r.mem.Damage(path, int64(strings.Index(content, row)), int64(len(row))))
		}
		r.restart(memdisk.PowerCutKeepingNothing)
		if !slices.ContainsFunc(r.Quarantine(), func(e report.Entry) bool { return e.Kind == report.Damaged && strings.Contains(e.Reason, journalDir) }) {
			t.Fatalf("reported %+v", r.Quarantine())
		}
		for _, key := range []string{"a", "c", "d"} {
			r.duplicate("row "+key, key)
		}
		r.table(1).duplicate("row b", "b")
		r.expect("row a", "row d", "row c")
		r.table(1).expect("row b")
	}
}

func TestDamageToAJournalThatCouldNotBeReplayedIsReportedForItsSegment(t *testing.T) {
	r := inMemory(t, 1)
	rows := []string{"row a", "row b", "row c"}
	for _, row := range rows {
		r.duplicate(row, row)
	}
	r.mem.Crash(memdisk.PowerCutKeepingNothing)
	r.mem.SetHook(func(op memdisk.Op) error {
		if op.Kind == memdisk.Write && strings.HasPrefix(op.Path, r.path(queuesDir)) {
			return syscall.EIO
		}
		return nil
	})
	r.rig = open(t, dataDir, Options{FS: r.mem.Process()})
	r.mem.SetHook(nil)
	path, content := r.file(journalDir, vfs.LogFile)
	must(t, r.mem.Damage(path, int64(strings.Index(content, "row b")), int64(len("row b"))))

	r.expect("row a", "row c")
	if got := r.Quarantine(); len(got) != 1 || got[0].Kind != report.Damaged || got[0].Rows != 1 || !strings.Contains(got[0].Reason, queuesDir) {
		t.Fatalf("reported %+v", got)
	}
	for _, row := range rows {
		r.duplicate(row, row)
	}
	r.expect("row b")
}

func TestASegmentThatADamagedJournalNoLongerNamesIsStillSynced(t *testing.T) {
	for _, then := range []string{"a checkpoint", "another kill", "saved keys"} {
		r := inMemory(t, 1)
		r.duplicate("row a", "a")
		path, content := r.file(journalDir, vfs.LogFile)
		must(t, r.mem.Damage(path, int64(strings.Index(content, "row a")), 5))
		if r.restart(memdisk.Kill); then == "another kill" {
			r.restart(memdisk.Kill)
		}
		if must(t, r.saveKeys()); then != "saved keys" {
			r.checkpoint()
		}
		r.restart(memdisk.PowerCutKeepingNothing)
		// Without a checkpoint the row is lost, and its key must go with it.
		if kept := r.duplicate("row a", "a"); kept != (then != "saved keys") {
			t.Fatalf("after %s, the repeat is dropped: %t", then, kept)
		}
		r.expect("row a")
	}
}

func TestDamageToTheJournalIsReportedOnceTheDiskHasRoom(t *testing.T) {
	r := inMemory(t, 1)
	r.add("row a", "row b")
	path, content := r.file(journalDir, vfs.LogFile)
	must(t, r.mem.Damage(path, int64(strings.Index(content, "row a")), 5))
	r.mem.Crash(memdisk.PowerCutKeepingNothing)
	r.mem.SetHook(func(op memdisk.Op) error {
		if op.Kind == memdisk.Create && strings.HasSuffix(op.Path, damagedFile) {
			return syscall.ENOSPC
		}
		return nil
	})
	r.rig = open(t, dataDir, Options{FS: r.mem.Process()})
	if err := r.upkeepRound(true); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the checkpoint got %v", err)
	}
	r.mem.SetHook(nil)
	r.checkpoint()
	if got := r.Quarantine(); len(got) != 1 || got[0].Kind != report.Damaged || !r.journal.isEmpty() {
		t.Fatalf("reported %+v", got)
	}
}

func TestNoKeyIsSavedForASegmentWhoseMarkerCouldNotBeMade(t *testing.T) {
	r := inMemory(t, 1)
	r.duplicate("row a", "a")
	r.mem.Crash(memdisk.PowerCutKeepingNothing)
	r.mem.SetHook(func(op memdisk.Op) error {
		if op.Kind == memdisk.Create && strings.HasPrefix(op.Path, r.path(queuesDir)+"/") {
			return syscall.ENOSPC
		}
		return nil
	})
	r.rig = open(t, dataDir, Options{FS: r.mem.Process()})
	_ = r.saveKeys() // the repeat below judges it
	path, content := r.file(journalDir, vfs.LogFile)
	must(t, r.mem.Damage(path, int64(strings.Index(content, "row a")), 5))
	r.mem.Crash(memdisk.PowerCutKeepingNothing)
	r.mem.SetHook(nil)
	r.rig = open(t, dataDir, Options{FS: r.mem.Process()})

	if r.duplicate("row a", "a") {
		t.Fatal("the row is lost, and its repeat is dropped")
	}
	r.expect("row a")
}

func TestRowsThatFitOnlyTheJournalShipFromThere(t *testing.T) {
	for _, restart := range []bool{false, true} {
		r := fresh(t, Options{})
		r.add("a")
		r.failing(syscall.ENOSPC, false, faultfs.WriteLog)
		r.duplicate("b", "key")
		if err := r.upkeepRound(true); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("the checkpoint got %v", err)
		}
		if restart {
			dir, _ := r.withoutSegments()
			r = open(t, dir, r.options)
		}
		if !r.duplicate("b", "key") {
			t.Fatal("stored twice")
		}
		r.expect("a", "b")
		if r.checkpoint(); !r.journal.isEmpty() || len(r.Quarantine()) > 0 {
			t.Fatalf("the journal stays, or rows were set aside: %+v", r.Quarantine())
		}
	}
}

func TestAnFsyncThatFailsInACheckpointIsNotMadeGoodByTheNext(t *testing.T) {
	for _, failing := range []string{"the checkpoint's", "a large batch's"} {
		for seed := range uint64(10) {
			synctest.Test(t, func(t *testing.T) {
				r := inMemory(t, seed)
				r.add("row a")
				must(t, r.journal.retire()())
				r.table(1).add("row b")
				var fail atomic.Bool
				fail.Store(true)
				r.mem.SetHook(func(op memdisk.Op) error {
					if op.Kind == memdisk.Write && strings.Contains(op.Path, ".db.t1.") && failing == "a large batch's" {
						// The first table's log has been written again by now, and is not synced yet.
						if _, err := r.try(noise(directBytes), ""); err == nil {
							t.Error("acknowledged")
						}
					}
					if op.Kind == memdisk.Sync && strings.Contains(op.Path, ".db.t.") && fail.Swap(false) {
						return syscall.EIO
					}
					return nil
				})
				if r.upkeepRound(true) == nil {
					t.Fatalf("the checkpoint passed over %s fsync", failing)
				}
				r.mem.SetHook(nil)
				r.checkpoint()
				r.restart(memdisk.PowerCutKeepingNothing)
				r.expect("row a")
			})
		}
	}
}

func TestInspectReadsTheJournalAndChangesNothing(t *testing.T) {
	r := fresh(t, Options{})
	r.add("delivered")
	r.drain()
	r.add("a", "b")
	inspected := func(dir string) (rows []string, torn int64) {
		must(t, Inspect(dir, func(f Found) error {
			if len(f.Piece.Damage) > 0 {
				t.Errorf("damage in %s", f.Path)
			}
			rows, torn = append(rows, texts(t, f.Piece)...), torn+f.Torn
			return nil
		}))
		return rows, torn
	}
	dir := r.snapshot()
	must(t, os.RemoveAll(filepath.Dir(logsIn(t, dir)[0])))
	if rows, torn := inspected(dir); !slices.Equal(rows, []string{"a", "b"}) || torn > 0 || len(logsIn(t, dir)) > 0 {
		t.Fatalf("found %q, and left %q", rows, logsIn(t, dir))
	}
	dir, journal := r.withoutSegments()
	must(t, os.Truncate(journal, int64(len(read(t, journal))-1)))
	if rows, torn := inspected(dir); !slices.Equal(rows, []string{"delivered", "a"}) || torn == 0 {
		t.Fatalf("found %q and %d torn bytes", rows, torn)
	}
}

func FuzzParseJournal(f *testing.F) {
	f.Add([]byte("noise"+commitMagic), appendChunk(nil, "name", 7, []byte("da"), []byte("ta")))
	f.Fuzz(func(t *testing.T, before, chunks []byte) {
		commit := append(beginCommit(nil), chunks...)
		endCommit(commit, segment.ID{1})
		text := append(new(logFramer).appendLength(bytes.Clone(before), commit), commit...)
		c := parseJournal(text, segment.ID{1})
		for _, r := range append(c.damage, c.last) {
			if r.Offset < 0 || r.Length < 0 || r.Offset+r.Length > int64(len(text)) {
				t.Fatalf("%+v of %d bytes", r, len(text))
			}
		}
		if !bytes.Contains(before, []byte(commitMagic)) && c.end() != int64(len(text)) {
			t.Fatal("the commit was not found")
		}
	})
}

func TestKeysThatAFullDiskHasNoRoomForTakeTheJournals(t *testing.T) {
	r := inMemory(t, 1)
	r.add("first")
	r.drain()
	mend := r.failing(syscall.ENOSPC, false, faultfs.WriteLog)
	r.duplicate("row", "key")
	mend()
	r.mem.SetFree(0)
	r.expect("row")
	r.mem.SetFree(-1)
	if r.restart(memdisk.PowerCutKeepingNothing); len(r.filesIn(keysDir)) == 0 || !r.duplicate("row", "key") {
		t.Fatalf("the key is not saved: %q", r.mem.Files())
	}
}

func TestADeliveredSegmentStaysWhileItsKeysCannotBeSynced(t *testing.T) {
	for _, restart := range []bool{false, true} {
		r := inMemory(t, 1)
		r.duplicate("row", "key")
		r.mem.SetHook(func(op memdisk.Op) error {
			if op.Kind == memdisk.Sync && strings.HasPrefix(op.Path, r.path(keysDir)) {
				return syscall.EIO
			}
			return nil
		})
		head := r.take()
		must(t, head.MarkSending(Flight{To: 1}))
		if err := head.Confirm(1, 0); !errors.Is(err, syscall.EIO) {
			t.Errorf("got %v", err)
		}
		if r.mem.SetHook(nil); restart {
			r.restart(memdisk.PowerCutKeepingNothing)
		}
		r.expect()
		if r.restart(memdisk.PowerCutKeepingNothing); !r.duplicate("row", "key") {
			t.Fatal("stored twice")
		}
	}
}

// failJournal makes these operations fail within the journal's directory.
func (r *memRig) failJournal(kinds ...memdisk.Kind) {
	r.mem.SetHook(func(op memdisk.Op) error {
		if slices.Contains(kinds, op.Kind) && strings.HasPrefix(op.Path, r.path(journalDir)) {
			return syscall.EIO
		}
		return nil
	})
}

// refuse has a batch fail in the journal, and then mends the disk.
func (r *memRig) refuse(row string, failing ...memdisk.Kind) {
	r.Helper()
	r.failJournal(failing...)
	if _, err := r.try(row, ""); err == nil {
		r.Fatal("acknowledged")
	}
	r.mem.SetHook(nil)
}

func TestARefusedCommitIsCutOffAtOnce(t *testing.T) {
	r := inMemory(t, 1)
	r.refuse("row", memdisk.Sync)
	r.restart(memdisk.Kill)
	r.expect()
}

func TestARefusedCommitIsCutOffBeforeALargeBatchIsAcknowledged(t *testing.T) {
	r := inMemory(t, 1)
	r.refuse("row", memdisk.Sync, memdisk.Truncate)
	large := noise(directBytes)
	r.add(large)
	r.restart(memdisk.Kill)
	if got := r.drain(); len(got) != 1 || got[0] != large {
		t.Fatalf("the queue holds %d batches", len(got))
	}
}

func TestARefusedCommitThatStaysInTheJournalDoesNotComeBackBesideItsResend(t *testing.T) {
	r := inMemory(t, 1)
	r.add("a")
	r.refuse("b", memdisk.Sync, memdisk.Truncate)
	r.restart(memdisk.Kill)
	r.add("b")
	r.restart(memdisk.PowerCutKeepingNothing)
	r.expect("a", "b")
}

func TestNoRowCountsAsLostWhileAPowerCutCouldBringItsJournalBack(t *testing.T) {
	r := inMemory(t, 1)
	r.duplicate("row a", "a")
	r.failJournal(memdisk.SyncDir)
	if r.upkeepRound(true) == nil {
		t.Fatal("the journal's removal was not synced, and yet the checkpoint passed")
	}
	path, content := r.file(queuesDir, vfs.LogFile)
	must(t, r.mem.Damage(path, int64(strings.Index(content, "row a")), 5))
	r.mem.SetHook(func(op memdisk.Op) error {
		if op.Kind == memdisk.SyncDir && op.Path == r.path(journalDir) {
			return syscall.EIO
		}
		return nil
	})
	if _, err := r.q.Take(); !errors.Is(err, syscall.EIO) {
		t.Fatalf("got %v", err)
	}
}
