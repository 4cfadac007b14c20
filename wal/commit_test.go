package wal

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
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
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/faultfs"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

func TestNoAckWhileFsyncIsHeldAndAllTablesShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, Options{})
		r.add("before")
		release := make(chan struct{})
		var writes, syncs, acks atomic.Int32
		mend := r.faults.Set(func(point faultfs.Point, _ string, step func() error) error {
			if point == faultfs.WriteJournal {
				writes.Add(1)
			} else if strings.HasPrefix(string(point), "sync-") {
				syncs.Add(1)
				<-release
			}
			return step()
		})
		want := map[int][]string{0: {"before"}}
		for i := range 30 {
			want[i%10] = append(want[i%10], strconv.Itoa(i))
			go func() {
				if _, err := r.table(i%10).try(strconv.Itoa(i), strconv.Itoa(i)); err == nil {
					acks.Add(1)
				}
			}()
			synctest.Wait()
		}
		early := acks.Load()
		close(release)
		synctest.Wait()
		if mend(); early != 0 || acks.Load() != 30 || syncs.Load() != 2 || writes.Load() != 2 {
			t.Fatalf("%d acks before the fsync; %d acks from %d writes and %d fsyncs after it, want 30 from 2", early, acks.Load(), writes.Load(), syncs.Load())
		}
		after := r.crash()
		for n, texts := range want {
			after.table(n).expect(texts...)
		}
	})
}

// A power cut cannot show this: on the filesystems that can be cut here, any fsync commits
// directory changes too.
func TestEveryDirectoryOnTheWayIsSyncedBeforeTheAck(t *testing.T) {
	for area, size := range map[string]int{journalDir: directBytes / 4, queuesDir: directBytes} {
		// What a power cut would leave: each directory's entries and each file's size when last synced.
		var mu sync.Mutex
		entries, sizes := map[string]bool{}, map[string]int64{}
		disk := hooked(func(point faultfs.Point, path string, step func() error) error {
			if info, err := os.Stat(path); err == nil && strings.HasPrefix(string(point), "sync-") {
				mu.Lock()
				defer mu.Unlock()
				sizes[path] = info.Size()
				children, _ := os.ReadDir(path)
				for _, child := range children {
					entries[filepath.Join(path, child.Name())] = true
				}
			}
			return step()
		})
		root := t.TempDir()
		r := open(t, filepath.Join(root, "new", "data"), Options{MaxBytes: 4 << 20, SegmentBytes: 4 * directBytes, FS: disk})
		var logs []string
		for range 10 {
			r.add(noise(size))
			logs, _ = filepath.Glob(r.path(area, "*", vfs.LogFile))
			for _, log := range logs {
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
		if len(logs) < 2 {
			t.Fatalf("the test did not reach a second log in %s", area)
		}
	}
}

// through returns a batch's text that is small enough for the journal, or too large, as the point needs.
func through(point faultfs.Point, text string) string {
	if point == faultfs.WriteLog || point == faultfs.SyncLog {
		return text + noise(directBytes)
	}
	return text
}

func TestAFailedStepGivesNoAckAndHarmsNothing(t *testing.T) {
	for _, point := range []faultfs.Point{faultfs.WriteJournal, faultfs.SyncJournal, faultfs.WriteLog, faultfs.SyncLog} {
		t.Run(string(point), func(t *testing.T) {
			r := fresh(t, Options{})
			r.add("before")
			mend := r.failing(syscall.EIO, true, point)
			for range 2 {
				if _, err := r.try(through(point, "refused"), "key"); !errors.Is(err, syscall.EIO) {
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
	for _, point := range []faultfs.Point{faultfs.CreateSegment, faultfs.SyncNewDir} {
		t.Run(string(point), func(t *testing.T) {
			r := fresh(t, Options{})
			mend := r.failing(syscall.ENOSPC, false, point, faultfs.SyncLog)
			if _, err := r.try("refused", ""); !errors.Is(err, syscall.ENOSPC) || r.Ready() == nil {
				t.Fatalf("got %v, ready: %v", err, r.Ready())
			}
			mend()
			must(t, r.Ready())
			r.failing(syscall.ENOSPC, false, point)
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
	for _, cut := range []faultfs.Point{faultfs.WriteJournal, faultfs.WriteLog} {
		r := fresh(t, Options{})
		r.add("before")
		mend := r.faults.Set(func(point faultfs.Point, path string, step func() error) error {
			if err := step(); point != cut {
				return err
			}
			info, _ := os.Stat(path)
			return errors.Join(syscall.ENOSPC, os.Truncate(path, info.Size()-5))
		})
		_, err := r.try(through(cut, "half written"), "")
		mend()
		if !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("got %v", err)
		}
		r.add("after")
		for _, r := range []*rig{r.crash(), r} {
			if r.expect("before", "after"); len(r.Quarantine()) > 0 {
				t.Fatalf("bytes that were never acknowledged are reported: %+v", r.Quarantine())
			}
		}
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

func TestAPanicInACommitFailsItsGroupAndLeavesTheTableWorking(t *testing.T) {
	for _, point := range []faultfs.Point{faultfs.WriteJournal, faultfs.SyncJournal, faultfs.CreateSegment, faultfs.RenameMarker} {
		t.Run(string(point), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := fresh(t, Options{})
				r.duplicate("before", "kept")
				release := make(chan struct{})
				mend := r.faults.Set(func(p faultfs.Point, _ string, step func() error) error {
					if <-release; p == point {
						panic("injected")
					}
					return step()
				})
				// Their layout differs, so the first also seals a segment. The others follow it.
				answers := []<-chan answer{r.submit(t.Context(), "a", Durable), r.submit(t.Context(), "b", Durable), r.submit(t.Context(), "c", Durable)}
				close(release)
				want := []string{"before"}
				for i, done := range answers {
					if got := <-done; got.err == nil && i == 0 {
						t.Fatal("acknowledged despite the panic")
					} else if got.err == nil {
						want = append(want, "rows")
					}
				}
				mend()
				if must(t, r.Ready()); r.duplicate("after", "a") {
					t.Fatal("the key of a refused batch was kept")
				}
				r.expect(append(want, "after")...)
				if !r.crash().duplicate("again", "kept") || r.Disk().UsedBytes != 0 {
					t.Fatalf("a key was lost, or quota was: %+v", r.Disk())
				}
			})
		})
	}
}

// A channel that crosses from one bubble to another is fatal, and a sync.Mutex held across a slow
// disk stops the clock.
func TestStoresWithSlowDisksRunInParallelBubbles(t *testing.T) {
	text := noise(200 << 10)
	for i := range 4 {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				r := fresh(t, Options{SegmentBytes: 300 << 10, Random: rand.NewChaCha8([32]byte{}), FS: hooked(func(_ faultfs.Point, _ string, step func() error) error {
					time.Sleep(time.Millisecond)
					return step()
				})})
				var first segment.ID
				_, _ = rand.NewChaCha8([32]byte{}).Read(first[:])
				if receipt, err := r.try(text, ""); err != nil || receipt.Segment != first.String() {
					t.Fatalf("got %+v, %v", receipt, err)
				}
				for key := range 4 {
					go func() { _, _ = r.try(text, strconv.Itoa(key)) }()
				}
				for shipped := 0; shipped < 5; time.Sleep(time.Millisecond) {
					shipped += len(r.drain())
				}
				time.Sleep(time.Second)
			})
		})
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
