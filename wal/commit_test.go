package wal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	tidwall "github.com/tidwall/wal"

	"github.com/chproxy-wal/chproxy-wal/internal/failpoint"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

func TestNoAckWhileFsyncIsHeldAndWaitersShareTheNext(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := fresh(t, Options{})
		release := make(chan struct{})
		var syncs, acks atomic.Int32
		defer failpoint.Set(func(point failpoint.Point, _ string, step func() error) error {
			if point == failpoint.SyncLog {
				syncs.Add(1)
				<-release
			}
			return step()
		})()
		var want []string
		for i := range 20 {
			want = append(want, strconv.Itoa(i))
			go func() {
				if _, err := r.try(strconv.Itoa(i), ""); err == nil {
					acks.Add(1)
				}
			}()
			synctest.Wait()
		}
		early := acks.Load()
		close(release)
		synctest.Wait()
		if early != 0 || acks.Load() != 20 || syncs.Load() != 2 {
			t.Fatalf("%d acks before the fsync; %d acks from %d fsyncs after it, want 20 from 2", early, acks.Load(), syncs.Load())
		}
		r.crash().expect(want...)
	})
}

// A power cut cannot show this: on the filesystems that can be cut here, any fsync commits
// directory changes too.
func TestEveryDirectoryOnTheWayIsSyncedBeforeTheAck(t *testing.T) {
	// What a power cut would leave: each directory's entries and each file's size when last synced.
	entries, sizes := map[string]bool{}, map[string]int64{}
	defer failpoint.Set(func(point failpoint.Point, path string, step func() error) error {
		if strings.HasPrefix(string(point), "sync-") {
			info, err := os.Stat(path)
			must(t, err)
			sizes[path] = info.Size()
			children, _ := os.ReadDir(path)
			for _, child := range children {
				entries[filepath.Join(path, child.Name())] = true
			}
		}
		return step()
	})()
	root := t.TempDir()
	r := open(t, filepath.Join(root, "new", "data"), Options{SegmentBytes: 600})
	for i := range 20 {
		r.add(fmt.Sprint("batch ", i))
		for _, log := range logsIn(t, r.dir) {
			if info, _ := os.Stat(log); info.Size() != sizes[log] {
				t.Fatalf("acknowledged with %d of %d bytes synced", sizes[log], info.Size())
			}
			for path := log; path != root; path = filepath.Dir(path) {
				if !entries[path] {
					t.Fatalf("acknowledged before the entry of %s was synced", path)
				}
			}
		}
	}
	if len(logsIn(t, r.dir)) < 2 {
		t.Fatal("the test did not reach a second segment")
	}
}

func TestAFailedStepGivesNoAckAndHarmsNothing(t *testing.T) {
	for _, point := range []failpoint.Point{failpoint.WriteLog, failpoint.SyncLog} {
		t.Run(string(point), func(t *testing.T) {
			r := fresh(t, Options{})
			r.add("before")
			mend := failing(t, syscall.EIO, true, point)
			for range 2 {
				if _, err := r.try("refused", "key"); !errors.Is(err, syscall.EIO) {
					t.Fatalf("got %v", err)
				}
			}
			mend()
			if r.duplicate("after", "key") {
				t.Fatal("the key of a refused batch was kept")
			}
			if logs := logsIn(t, r.dir); len(logs) != 2 {
				t.Fatalf("%d logs: one that has failed must never be appended to", len(logs))
			}
			r.crash().expect("before", "after")
			r.expect("before", "after")
			if used := r.Disk().UsedBytes; used != 0 {
				t.Fatalf("%d bytes are still counted", used)
			}
		})
	}
	for _, point := range []failpoint.Point{failpoint.CreateSegment, failpoint.SyncNewDir} {
		t.Run(string(point), func(t *testing.T) {
			r := fresh(t, Options{})
			mend := failing(t, syscall.ENOSPC, false, point, failpoint.SyncLog)
			if _, err := r.try("refused", ""); !errors.Is(err, syscall.ENOSPC) || r.Ready() == nil {
				t.Fatalf("got %v, ready: %v", err, r.Ready())
			}
			mend()
			must(t, r.Ready())
			failing(t, syscall.ENOSPC, false, point)
			if _, err := r.try("refused", ""); err == nil {
				t.Fatal("acknowledged")
			}
			mend()
			r.add("after")
			r.crash().expect("after")
		})
	}
}

func TestAShortWriteIsNeverShipped(t *testing.T) {
	r := fresh(t, Options{})
	r.add("before")
	mend := failpoint.Set(func(point failpoint.Point, path string, step func() error) error {
		if err := step(); point != failpoint.WriteLog {
			return err
		}
		info, _ := os.Stat(path)
		return errors.Join(syscall.ENOSPC, os.Truncate(path, info.Size()-5))
	})
	_, err := r.try("half written", "")
	mend()
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	r.add("after")
	r.expect("before", "after")
	if entries := r.Quarantine(); len(entries) > 0 {
		t.Fatalf("bytes that were never acknowledged are reported: %+v", entries)
	}
}

func TestConcurrentBatchesKeepEachSendersOrder(t *testing.T) {
	r := fresh(t, Options{SegmentBytes: 4 << 10})
	var senders sync.WaitGroup
	for sender := range 8 {
		senders.Go(func() {
			for i := range 60 {
				b := batchOf(fmt.Sprintf("%d %03d", sender, i), "")
				// Verbatim batches in between force new segments.
				if _, err := r.q.Append(context.Background(), []*segment.Layout{layout, layout, nil}[i/10%3], b, Durable); err != nil {
					t.Error(err)
				}
			}
		})
	}
	var got []string
	for len(got) < 8*60 && !t.Failed() {
		got = append(got, r.drain()...)
	}
	senders.Wait()
	slices.SortStableFunc(got, func(a, b string) int { return int(a[0]) - int(b[0]) })
	if !slices.IsSorted(got) || len(slices.Compact(got)) != 8*60 || r.Disk().UsedBytes != 0 {
		t.Fatalf("%d bytes left, batches %q", r.Disk().UsedBytes, got)
	}
}

func TestASegmentStaysWithinOneBlock(t *testing.T) {
	r := fresh(t, Options{})
	for range 3 {
		b := batchOf("rows", "")
		b.Rows = 400_000
		_, err := r.q.Append(context.Background(), layout, b, Durable)
		must(t, err)
	}
	if end := r.take().Progress().End; end != 2 {
		t.Fatalf("the first segment has %d batches of 400,000 rows", end)
	}
}

func TestAnOpenLogHoldsNoMemory(t *testing.T) {
	r := fresh(t, Options{})
	first, second := noise(1<<20), noise(100)
	r.add(first, second)
	if held := cap(*r.q.open.cache); held > 0 {
		t.Fatalf("%d bytes are held", held)
	}
	// The library must still read what it wrote.
	log, err := tidwall.Open(filepath.Dir(logsIn(t, r.snapshot())[0]), nil)
	must(t, err)
	if last, _ := log.LastIndex(); last != segment.HeaderCopies+2 || log.Close() != nil {
		t.Fatalf("it finds %d entries", last)
	}
	if !slices.Equal(r.drain(), []string{first, second}) {
		t.Fatal("the batches differ")
	}
}

func TestOneProcessPerDirectory(t *testing.T) {
	r := fresh(t, Options{})
	if _, err := Open(r.dir, Options{}); err == nil || !strings.Contains(err.Error(), "locked") {
		t.Fatalf("got %v", err)
	}
	must(t, r.Close())
	if _, err := r.try("late", ""); !errors.Is(err, ErrClosed) {
		t.Fatalf("got %v", err)
	}
	open(t, r.dir, Options{}).expect()
}

func TestAnIdleTableMakesRoomForANewOne(t *testing.T) {
	r := fresh(t, Options{MaxTables: 1})
	r.add("a")
	other := segment.Table{Database: "db", Name: "other"}
	if _, err := r.Queue(other); !errors.Is(err, ErrTooManyTables) {
		t.Fatalf("got %v", err)
	}
	r.expect("a")
	_, err := r.Queue(other)
	must(t, err)
	r.add("through the old handle")
	r.crash().expect("through the old handle")
}

// BenchmarkAppend shows what group commit buys: compare the numbers of senders within one run.
func BenchmarkAppend(b *testing.B) {
	for _, size := range []int{150, 15_000} {
		for _, senders := range []int{1, 16, 256} {
			b.Run(fmt.Sprintf("bytes=%d/senders=%d", size, senders), func(b *testing.B) {
				r := fresh(b, Options{})
				text := strings.Repeat("GET /api/v2/orders/123456 200 ", size/30)
				b.SetBytes(int64(size))
				b.ReportAllocs()
				var left atomic.Int64
				left.Store(int64(b.N))
				b.ResetTimer()
				var running sync.WaitGroup
				for range senders {
					running.Go(func() {
						for left.Add(-1) >= 0 {
							if _, err := r.try(text, ""); err != nil {
								b.Error(err)
							}
						}
					})
				}
				running.Wait()
			})
		}
	}
}
