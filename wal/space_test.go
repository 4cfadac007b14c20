package wal

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/faultfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

var dice = rand.NewChaCha8([32]byte{})

func noise(size int) string {
	text := make([]byte, size)
	_, _ = dice.Read(text)
	return string(text)
}

// fill adds batches until the first refusal.
func (r *rig) fill() (stored []string) {
	for len(stored) < 1000 {
		text := noise(10 << 10)
		if _, err := r.try(text, ""); errors.Is(err, ErrFull) {
			return stored
		} else if err != nil {
			r.Fatal(err)
		}
		stored = append(stored, text)
	}
	r.Fatal("the quota never ran out")
	return nil
}

func TestAFullQuotaRefusesNewRowsAndKeepsOldOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, Options{MaxBytes: 100 << 10})
		stored := r.fill()
		if len(stored) != 9 || !errors.Is(r.Ready(), ErrFull) || len(r.crash().fill()) != 0 {
			t.Fatalf("%d batches of 10 KiB fitted; ready: %v", len(stored), r.Ready())
		}
		if _, err := r.try(noise(200<<10), ""); !errors.Is(err, ErrTooLarge) {
			t.Fatalf("got %v", err)
		}
		if !slices.Equal(r.drain(), stored) || r.Ready() != nil || len(r.fill()) != 9 {
			t.Fatal("draining did not give back the same batches and all the room")
		}
	})
}

func TestABatchWaitsBrieflyForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, Options{MaxBytes: 25 << 10})
		r.add(noise(10 << 10))
		done := make(chan error)
		go func() {
			_, err := r.try(noise(10<<10), "")
			done <- err
		}()
		synctest.Wait()
		if wait, _ := r.q.Due(time.Hour); wait != 0 {
			t.Fatal("a full log waits out the interval")
		}
		must(t, r.take().Confirm(1, 0))
		must(t, <-done)
	})
}

func TestOneTableCannotTakeTheWholeQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, Options{MaxBytes: 100 << 10, MaxTableBytes: func(segment.Table) int64 { return 35 << 10 }})
		if stored := r.fill(); len(stored) != 2 || r.Ready() != nil {
			t.Fatalf("%d batches fitted; ready: %v", len(stored), r.Ready())
		}
		other, err := r.Queue(segment.Table{Database: "db", Name: "other"})
		must(t, err)
		_, err = other.Append(context.Background(), layout, batchOf(noise(10<<10), ""), Durable)
		must(t, err)
	})
}

func TestAFullDiskStartsAndDrainsWithoutFreeSpace(t *testing.T) {
	r := fresh(t, Options{})
	r.duplicate("a", "key")
	dir := r.snapshot()
	var freed atomic.Bool
	defer r.faults.Set(func(point faultfs.Point, _ string, step func() error) error {
		allocates := []faultfs.Point{faultfs.CreateSegment, faultfs.WriteLog, faultfs.SaveKeys, faultfs.WriteAside}
		if !freed.Load() && slices.Contains(allocates, point) {
			return syscall.ENOSPC
		}
		if point == faultfs.RemoveLog {
			freed.Store(true)
		}
		return step()
	})()
	r = open(t, dir, Options{Retain: time.Hour, FS: r.faults})
	if _, err := r.try("refused", ""); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	r.expect("a")
	r.add("b")
	if !r.crash().duplicate("a", "key") {
		t.Fatal("the key was not saved once there was room")
	}
}

func TestRetainedPiecesKeepTheirTokensAndGiveWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, Options{MaxBytes: 100 << 10, Retain: time.Hour})
		r.add("a", "b", "c")
		head := r.take()
		names := []string{head.Piece(0, 1).Name(), head.Piece(1, 3).Name()}
		must(t, head.Confirm(1, 0))
		must(t, head.Confirm(3, 0))
		r.add(noise(50 << 10))
		whole := r.take()
		names = append(names, whole.Piece(0, 1).Name())
		must(t, whole.MarkSending(Flight{To: 1, Since: time.Now()}))
		must(t, whole.Confirm(1, 0))

		after := r.crash()
		if moved, err := after.Resend(table, 0); err != nil || moved.Entries != 3 || moved.Rows != 4 {
			t.Fatalf("resent %+v, %v", moved, err)
		}
		for _, name := range names {
			head := after.take()
			p := head.Progress()
			if head.Piece(p.From, p.End).Name() != name || p.Flight != nil {
				t.Fatalf("%s came back as %+v", name, p)
			}
			must(t, head.Confirm(p.End, 0))
		}
		time.Sleep(time.Hour + time.Second)
		if synctest.Wait(); after.Disk().UsedBytes != 0 {
			t.Fatalf("past its time: %+v", after.Disk())
		}

		r.add(noise(50 << 10))
		r.drain()
		if before, stored := r.Disk().RetainedBytes, r.fill(); before == 0 || len(stored) != 9 || r.Disk().RetainedBytes != 0 {
			t.Fatalf("%d batches fitted beside %+v", len(stored), r.Disk())
		}
	})
}

func TestAFullDiskHasRoomToQuarantineWhatBlocksItsDraining(t *testing.T) {
	r := fresh(t, Options{})
	r.add("bad", "good")
	r.q.SetStalled(true)
	defer r.faults.Set(func(point faultfs.Point, _ string, step func() error) error {
		if _, err := os.Stat(r.path(reserveFile)); err == nil && point == faultfs.WriteAside {
			return syscall.ENOSPC
		}
		return step()
	})()
	r.reject(r.take(), 1)
	if info, err := os.Stat(r.path(reserveFile)); err != nil || info.Size() < leastReserve {
		t.Fatalf("the reserve was not made again: %v", err)
	}
	_, err := r.Replay(r.Quarantine()[0].ID, nil)
	must(t, err)
	r.expect("good", "bad")
	if _, err := os.Stat(r.path(reserveFile)); err == nil {
		t.Fatal("the reserve outlived the backlog")
	}
}
