package wal

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/memdisk"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// memRig is a rig on a disk in memory.
type memRig struct {
	*rig
	mem *memdisk.Disk
}

func inMemory(t testing.TB, seed uint64) *memRig {
	mem := memdisk.New(seed)
	return &memRig{open(t, dataDir, Options{FS: mem.Process()}), mem}
}

func (r *memRig) restart(how memdisk.Crash) {
	r.mem.Crash(how)
	r.rig = open(r.TB, dataDir, Options{FS: r.mem.Process()})
}

// file returns the first file in an area whose name starts with the prefix.
func (r *memRig) file(area, prefix string) (path, content string) {
	r.Helper()
	for _, path := range r.mem.Files() {
		if strings.HasPrefix(path, r.path(area)) && strings.HasPrefix(filepath.Base(path), prefix) {
			content, err := vfs.ReadFile(r.mem.Process(), path)
			must(r, err)
			return path, string(content)
		}
	}
	r.Fatalf("no %s in %s", prefix, area)
	return "", ""
}

// spoil damages the records of these rows in the area's first log.
func (r *memRig) spoil(area string, rows ...string) {
	r.checkpoint()
	path, content := r.file(area, vfs.LogFile)
	for _, row := range rows {
		must(r, r.mem.Damage(path, int64(strings.Index(content, row)), int64(len(row))))
	}
}

func TestABadSectorCostsOnlyTheRecordsInIt(t *testing.T) {
	for _, columns := range []int{1, 12, 100, 300} {
		wide := segment.NewLayout(slices.Repeat([]chtype.Column{{Name: "a_column", Type: "String"}}, columns), nil)
		for _, place := range []string{"open", "sealed", "quarantine"} {
			// A sector that is not the first can hold the end of one header and the start of the next.
			for _, bad := range []segment.Range{{Length: 512}, {Offset: 512, Length: 512}, {Length: 4096}, {Offset: 4096, Length: 4096}, {Offset: 8192, Length: 4096}} {
				for _, batches := range []int{20, 100} {
					r, area := inMemory(t, 1), queuesDir
					var rows []string
					for i := range batches {
						rows = append(rows, fmt.Sprintf("row %03d", i))
						_, err := r.q.Append(context.Background(), wide, batchOf(rows[i], ""), Durable)
						must(t, err)
					}
					if place != "open" {
						r.q.seal(sealedByFlush)
					}
					if place == "quarantine" {
						r.reject(r.take(), batches)
						area = quarantineDir
					}
					r.checkpoint()
					path, content := r.file(area, vfs.LogFile)
					must(t, r.mem.Damage(path, bad.Offset, bad.Length))
					if r.restart(memdisk.Kill); place == "quarantine" {
						_, err := r.Replay(r.Quarantine()[0].ID, nil)
						must(t, err)
					}
					want := slices.DeleteFunc(rows, func(row string) bool {
						at := strings.Index(content, row)
						start := strings.LastIndex(content[:at], "cwR")
						return int64(start) < bad.Offset+bad.Length && int64(at+len(row)) > bad.Offset
					})
					got := r.drain()
					if missing := slices.DeleteFunc(want, func(row string) bool { return slices.Contains(got, row) }); len(missing) > 0 {
						t.Fatalf("%d columns, %d batches, %s, bytes %+v: also lost %q", columns, batches, place, bad, missing)
					}
				}
			}
		}
	}
}

func TestAResendOfDamagedRowsIsStoredOnce(t *testing.T) {
	stages := map[string]func(*memRig){
		"while the segment is open":     func(*memRig) {},
		"before the shipper gets there": func(r *memRig) { r.q.seal(sealedByFlush) },
		"after a restart":               func(r *memRig) { r.restart(memdisk.PowerCut) },
		"after the shipper found it":    func(r *memRig) { r.take() },
	}
	for name, reach := range stages {
		for _, shipped := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", shipped: ", shipped), func(t *testing.T) {
				r, rows := inMemory(t, 1), []string{"row a", "row b", "row c", "row d"}
				for _, row := range rows {
					r.duplicate(row, row)
				}
				// Sealing any table's segment saves all keys.
				must(t, r.saveKeys())
				r.spoil(queuesDir, "row b", "row d")
				var got []string
				if reach(r); shipped {
					got = r.drain()
					r.restart(memdisk.PowerCut)
				}
				for range 2 {
					for _, row := range rows {
						r.duplicate(row, row)
					}
					r.restart(memdisk.PowerCut)
				}
				if got = append(got, r.drain()...); !slices.Equal(got, []string{"row a", "row c", "row b", "row d"}) {
					t.Fatalf("shipped %q", got)
				}
			})
		}
	}
}

func TestAKeyIsForgottenIfAnOpenLogLosesWholeRecords(t *testing.T) {
	r := inMemory(t, 1)
	r.duplicate("row a", "a")
	path, content := r.file(queuesDir, vfs.LogFile)
	r.duplicate("row b", "b")
	must(t, r.saveKeys())
	r.checkpoint()
	file, err := r.disk.OpenFile(path, os.O_WRONLY)
	must(t, errors.Join(err, file.Truncate(int64(len(content)))))
	if r.restart(memdisk.Kill); !r.duplicate("row a", "a") || r.duplicate("row b", "b") {
		t.Fatal("the keys do not follow the rows")
	}
}

func TestDamageInQuarantineFreesItsKeysAndADamagedNoteCostsNoRow(t *testing.T) {
	r := inMemory(t, 1)
	r.duplicate("row a", "a")
	r.duplicate("row b", "b")
	r.reject(r.take(), 2)
	r.spoil(quarantineDir, "row a")
	path, _ := r.file(quarantineDir, noteFile)
	must(t, r.mem.Damage(path, 0, 512))
	if r.restart(memdisk.Kill); r.duplicate("row a", "a") || !r.duplicate("row b", "b") {
		t.Fatal("the keys do not follow the rows")
	}
	_, err := r.Replay(r.Quarantine()[0].ID, nil)
	must(t, err)
	r.expect("row a", "row b")
}

func TestARepeatThatWaitsForADamagedBatchIsNotToldThatItWasDelivered(t *testing.T) {
	for _, resentMeanwhile := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := inMemory(t, 1)
			first, repeat := r.submit(t.Context(), "key", Delivered), r.submit(t.Context(), "key", Delivered)
			r.spoil(queuesDir, "rows")
			head := r.take()
			if got := <-first; !errors.Is(got.err, ErrDamaged) {
				t.Fatalf("the first caller got %+v", got)
			}
			if resentMeanwhile {
				r.duplicate("rows", "key")
			}
			must(t, head.Confirm(1, 0))
			if synctest.Wait(); len(repeat) > 0 {
				t.Fatalf("with nothing delivered, the repeat got %+v", <-repeat)
			}
			r.expect("rows")
			if got := <-repeat; !got.Delivered || got.Duplicate != resentMeanwhile {
				t.Fatalf("got %+v", got)
			}
		})
	}
}

// sendTens sends ten rows at a time until the stream has so many, as a sender who has them from from.
func (r *memRig) sendTens(from, rows int64) {
	r.Helper()
	for {
		start, end, err := r.q.Missing(streamName, from)
		if must(r, err); start >= rows {
			return
		}
		b := batchOf(fmt.Sprintf("rows %02d", start), "")
		b.Stream, b.Position, b.Reach = streamName, start, min(start+10, end)
		_, err = r.q.Append(context.Background(), layout, b, Durable)
		must(r, err)
		from = b.Reach
	}
}

func TestAStreamAsksAgainForExactlyItsDamagedRows(t *testing.T) {
	for _, lost := range [][]string{{"rows 00"}, {"rows 10", "rows 30"}, {"rows 40"}} {
		for _, stage := range []string{"running", "restarted", "restarted with nothing saved", "shipped"} {
			t.Run(fmt.Sprint(lost, stage), func(t *testing.T) {
				r := inMemory(t, 1)
				if r.sendTens(0, 50); stage != "restarted with nothing saved" {
					must(t, r.saveKeys())
				}
				r.spoil(queuesDir, lost...)
				var got []string
				if stage == "shipped" {
					got = r.drain()
				}
				if stage != "running" {
					r.restart(memdisk.PowerCut)
				}
				if position := r.q.Position(streamName); fmt.Sprintf("rows %02d", position) != lost[0] {
					t.Fatalf("the position is %d", position)
				}
				// A sender that no longer has the lost rows goes on, and leaves the gaps open.
				r.sendTens(50, 60)
				for range 2 {
					r.sendTens(0, 70)
					r.restart(memdisk.PowerCut)
				}
				got = append(got, r.drain()...)
				if slices.Sort(got); strings.Join(got, ",") != "rows 00,rows 10,rows 20,rows 30,rows 40,rows 50,rows 60" {
					t.Fatalf("shipped %q", got)
				}
				if start, end, _ := r.q.Missing(streamName, 0); start != 70 || end != math.MaxInt64 {
					t.Fatalf("rows %d to %d are missing", start, end)
				}
			})
		}
	}
}

func TestALostMarkerIsAnnouncedAndSkipsWhatIsInQuarantine(t *testing.T) {
	for _, name := range []string{"", "sealed=flush,size=4\x01", "sealed=flush,size=500,rows=1,from=9,end=4", "xealed"} {
		r := inMemory(t, 1)
		r.add("a", "bad", "c", "d")
		head := r.take()
		must(t, head.Confirm(1, 0))
		r.reject(head, 2)
		must(t, head.ConfirmPart(3))
		round := head.Progress().Round
		r.checkpoint()
		if marker, _ := r.file(queuesDir, sealedPrefix); name == "" {
			must(t, r.disk.Remove(marker))
		} else {
			must(t, r.disk.Rename(marker, filepath.Join(filepath.Dir(marker), name)))
		}
		for range 2 {
			r.restart(memdisk.Kill)
			if p := r.take().Progress(); p.SealedBy != SealedByLostMarker || p.Round <= round || r.q.Report().PendingRows != 2 {
				t.Fatalf("marker %q: got %+v", name, p)
			}
		}
		r.expect("c", "d")

		marker, _ := r.file(quarantineDir, sealedPrefix)
		must(t, r.disk.Remove(marker))
		r.replay(r.Quarantine()[0].ID)
		if r.restart(memdisk.Kill); r.take().Progress().From != 1 {
			t.Fatalf("the replay starts at %+v", r.take().Progress())
		}
		r.expect("bad")
	}
}

func TestALostMarkerLeavesTheDamageAtTheEndOfItsLogForTheShipperToCount(t *testing.T) {
	for _, rows := range [][]string{{"last"}, {"first", "last"}} {
		r := inMemory(t, 1)
		r.add(rows...)
		r.take()
		r.checkpoint()
		// In an open segment this would be a torn write.
		path, content := r.file(queuesDir, vfs.LogFile)
		file, err := r.disk.OpenFile(path, os.O_WRONLY)
		must(t, errors.Join(err, file.Truncate(int64(len(content)-1))))
		marker, _ := r.file(queuesDir, sealedPrefix)
		must(t, r.disk.Rename(marker, filepath.Join(filepath.Dir(marker), sealedPrefix+"?")))
		r.restart(memdisk.Kill)
		if head := r.take(); head.Progress().SealedBy != SealedByLostMarker || len(head.Damage) != 1 {
			t.Fatalf("%q: got %+v with the damage %v", rows, head.Progress(), head.Damage)
		}
	}
}

func (r *memRig) restartWithoutMarker() {
	r.Helper()
	marker, _ := r.file(queuesDir, sealedPrefix)
	must(r, r.disk.Remove(marker))
	r.restart(memdisk.Kill)
}

func TestAReplayedPieceThatLosesItsMarkerIsNotSkippedForALaterOneInQuarantine(t *testing.T) {
	r := inMemory(t, 1)
	r.duplicate("first", "a")
	r.duplicate("second", "b")
	head := r.take()
	r.reject(head, 1)
	r.reject(head, 2)
	r.checkpoint()
	r.replay(head.Piece(0, 1).Name())
	r.restartWithoutMarker()
	if r.expect("first"); !r.duplicate("second", "b") {
		t.Fatal("the later piece's key is forgotten")
	}
}

func TestAReplayedPieceWithAGapThatLosesItsMarkerShipsFromItsFirstBatch(t *testing.T) {
	r := inMemory(t, 1)
	r.add("first", "damaged", "last")
	r.checkpoint()
	path, content := r.file(queuesDir, vfs.LogFile)
	must(t, r.mem.Damage(path, int64(strings.Index(content, "damaged")), 5))
	head := r.take()
	r.reject(head, 3)
	r.checkpoint()
	r.replay(head.Piece(0, 3).Name())
	r.restartWithoutMarker()
	r.expect("first", "last")
}

func TestALostMarkerThatHasFreedKeysIsStillLostAfterAPowerCut(t *testing.T) {
	r := inMemory(t, 1)
	r.duplicate("row", "key")
	r.take()
	r.checkpoint()
	must(t, r.saveKeys())
	log, _ := r.file(queuesDir, vfs.LogFile)
	marker, _ := r.file(queuesDir, sealedPrefix)
	must(t, errors.Join(r.disk.Remove(log), r.disk.Rename(marker, filepath.Join(filepath.Dir(marker), sealedPrefix+"?"))))
	r.restart(memdisk.Kill)
	r.take()

	r.restart(memdisk.PowerCutKeepingNothing)
	if p := r.take().Progress(); p.SealedBy != SealedByLostMarker {
		t.Fatalf("the key is free, and nothing says that its row may have landed: %+v", p)
	}
}

func TestQuarantineRemembersThatAPiecesMarkerWasLost(t *testing.T) {
	r := inMemory(t, 1)
	r.add("bad")
	r.take()
	r.checkpoint()
	r.restartWithoutMarker()
	r.reject(r.take(), 1)
	entry := r.Quarantine()[0]
	if r.replay(entry.ID); !entry.MayHaveLanded || r.take().Progress().SealedBy != SealedByLostMarker {
		t.Fatalf("%+v is replayed as %+v", entry, r.take().Progress())
	}
}

func TestAPieceThatALostMarkerHasDoubledGoesToQuarantineOnce(t *testing.T) {
	r := inMemory(t, 1)
	r.add("bad", "good")
	r.reject(r.take(), 1)
	r.checkpoint()
	marker, _ := r.file(queuesDir, sealedPrefix)
	r.replay(r.Quarantine()[0].ID)
	must(t, r.disk.Remove(marker))
	r.restart(memdisk.Kill)

	head := r.take()
	r.reject(head, 1)
	must(t, head.Confirm(2, 0))
	r.reject(r.take(), 1)
	if got := r.q.Report(); got.PendingRows != 0 || got.QuarantinedRows != 1 {
		t.Fatalf("got %+v", got)
	}
	r.replay(r.Quarantine()[0].ID)
	r.expect("bad")
}

func TestARecoveredLogThatCannotBeSyncedVouchesForNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(20) {
			r := inMemory(t, seed)
			r.sendTens(0, 10)
			// The process dies between the write of a batch and its fsync.
			r.mem.CrashAt(2, memdisk.Kill)
			if _, err := r.try("row", "key"); err == nil {
				t.Fatal("acknowledged")
			}
			r.mem.SetHook(func(op memdisk.Op) error {
				if op.Kind == memdisk.Sync && filepath.Base(op.Path) == vfs.LogFile {
					return syscall.EIO
				}
				return nil
			})
			for range 2 {
				r.restart(memdisk.Kill)
				if _, err := r.try("row", "key"); !errors.Is(err, syscall.EIO) || r.q.Holds(segment.NewKey("key")) || r.q.Position(streamName) != 0 {
					t.Fatalf("a repeat got %v", err)
				}
			}
			if r.mem.SetHook(nil); seed%2 == 0 && !r.duplicate("row", "key") {
				t.Fatal("stored twice once the disk worked")
			}
			// With an ack the row must survive. Without one, a repeat must be stored if it did not.
			time.Sleep(time.Second)
			if r.restart(memdisk.PowerCut); seed%2 == 1 {
				r.duplicate("row", "key")
			}
			r.expect("rows 00", "row")
		}
	})
}
