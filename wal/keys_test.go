package wal

import (
	"context"
	"errors"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/faultfs"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

func TestAKeyIsStoredOnceAtEveryStageOfItsSegment(t *testing.T) {
	r := fresh(t, Options{})
	var stored atomic.Int32
	var repeats sync.WaitGroup
	for range 16 {
		repeats.Go(func() {
			if receipt, err := r.try("rows", "key"); err == nil && !receipt.Duplicate {
				stored.Add(1)
			}
		})
	}
	if repeats.Wait(); stored.Load() != 1 {
		t.Fatalf("%d of 16 concurrent repeats were stored", stored.Load())
	}
	check := func(stage string) {
		if !r.crash().duplicate("again", "key") || !r.duplicate("again", "key") {
			t.Fatalf("the key of a segment that is %s was forgotten", stage)
		}
	}
	check("open")
	r.q.seal(sealedByFlush)
	check("sealed")
	r.expect("rows")
	check("gone")

	other, err := r.Queue(segment.Table{Database: "db", Name: "other"})
	if must(t, err); other.Holds(segment.NewKey("key")) {
		t.Fatal("one table's key counts in another")
	}
}

func TestKeysOutliveASealThatCouldNotSaveThem(t *testing.T) {
	r := fresh(t, Options{})
	r.duplicate("rows", "key")
	mend := r.failing(syscall.ENOSPC, false, faultfs.SaveKeys)
	r.q.seal(sealedByFlush)
	after := r.crash()
	if !after.duplicate("again", "key") {
		t.Fatal("forgotten while its segment was there")
	}
	mend()
	if after.expect("rows"); !after.crash().duplicate("again", "key") {
		t.Fatal("forgotten with its segment")
	}
}

func TestTheWindowHoldsItsNumberOfKeysAndNotManyMore(t *testing.T) {
	r := fresh(t, Options{MaxKeys: 80, FS: withoutFsync()})
	for i := range 400 {
		if r.duplicate("rows", strconv.Itoa(i)); i%50 == 49 {
			r.drain()
		}
	}
	for _, r := range []*rig{r, r.crash()} {
		for i := range 400 {
			if held := r.q.Holds(segment.NewKey(strconv.Itoa(i))); i >= 320 && !held || i < 300 && held {
				t.Fatalf("key %d of 400 held: %v", i, held)
			}
		}
	}
	must(t, r.saveKeys())
	if files, _ := os.ReadDir(r.path(keysDir)); len(files) > generationsPerWindow+2 {
		t.Fatalf("%d files of keys", len(files))
	}
}

func TestTheWindowHoldsItsAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, Options{MaxKeyAge: 8 * time.Hour})
		r.duplicate("rows", "key")
		r.drain()
		if time.Sleep(8 * time.Hour); !r.crash().duplicate("again", "key") {
			t.Fatal("forgotten early")
		}
		if time.Sleep(time.Hour + time.Second); r.duplicate("again", "key") {
			t.Fatal("never forgotten")
		}
	})
}

func TestAStreamOnlyMovesOnFromWhereItIs(t *testing.T) {
	r := fresh(t, Options{})
	stream := segment.NewKey("stream")
	send := func(r *rig, from, to int64) error {
		b := batchOf(strconv.Itoa(int(to)), "")
		b.Stream, b.Position, b.Reach = stream, from, to
		_, err := r.q.Append(context.Background(), layout, b, Durable)
		return err
	}
	must(t, send(r, 0, 10))
	r.expect("10")
	must(t, send(r, 10, 25))
	after := r.crash()
	if err := send(after, 10, 20); !errors.Is(err, ErrPosition) || after.q.Position(stream) != 25 {
		t.Fatalf("got %v at position %d", err, after.q.Position(stream))
	}
	if after.expect("25"); after.crash().q.Position(stream) != 25 {
		t.Fatal("the position went with its segment")
	}
}

// BenchmarkKeys reports the memory of the default window.
func BenchmarkKeys(b *testing.B) {
	for b.Loop() {
		before := heapBytes()
		k, err := loadKeyWindow(vfs.OS{}, b.TempDir(), "", 1_000_000, time.Hour)
		must(b, err)
		for i := range 1_100_000 {
			k.set(segment.NewKey(strconv.Itoa(i)), keyStored)
		}
		must(b, k.save())
		b.ReportMetric(float64(heapBytes()-before)/(1<<20), "MiB")
		runtime.KeepAlive(k)
	}
}

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestBusyStreamsDoNotPushOutAFinishedOne(t *testing.T) {
	k, err := loadKeyWindow(withoutFsync(), t.TempDir(), "", 1000, time.Hour)
	must(t, err)
	for round := range 3 * maxGenerations {
		k.set(segment.NewKey("file", strconv.Itoa(round)), 1)
		for stream := range 101 {
			k.set(segment.NewKey("live", strconv.Itoa(stream)), int64(round))
		}
		must(t, k.save())
	}
	k, err = loadKeyWindow(vfs.OS{}, k.dir, "", 1000, time.Hour)
	must(t, err)
	if _, known := k.get(segment.NewKey("file", "0")); !known || len(k.generations) > maxGenerations+1 {
		t.Fatalf("known: %v, in %d generations", known, len(k.generations))
	}
}
