package wal

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/faultfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

var refusal = Rejection{Code: 469, Message: "constraint"}

func (r *rig) reject(head *Head, to int) bool {
	r.Helper()
	quarantined, err := head.Reject(to, refusal)
	must(r, err)
	return quarantined
}

func (r *rig) replay(id string) {
	r.Helper()
	_, err := r.Replay(id, nil)
	must(r, err)
}

func TestQuarantineIsKeptCountedAndReplayedOnce(t *testing.T) {
	r := fresh(t, Options{})
	r.add("bad", "good")
	r.reject(r.take(), 1)
	r = r.crash()
	r.expect("good")
	entries := r.Quarantine()
	if len(entries) != 1 || entries[0].Reason != "constraint" || r.Disk().UsedBytes != quotaCost(entries[0].Bytes) || r.q.Report().QuarantinedRows != 1 {
		t.Fatalf("got %+v, disk %+v", entries, r.Disk())
	}
	_, err := r.Read(entries[0].ID, func(piece segment.Piece) error {
		if got := texts(t, piece); !slices.Equal(got, []string{"bad"}) {
			t.Errorf("the entry holds %q", got)
		}
		return nil
	}, nil)
	must(t, err)

	dropped := r.crash()
	_, err = dropped.Drop(entries[0].ID)
	if must(t, err); len(dropped.crash().Quarantine()) != 0 || dropped.Disk().UsedBytes != 0 {
		t.Fatal("the entry was not dropped")
	}

	r.add("older")
	for _, want := range []int{1, 0} {
		if moved, err := r.Replay(entries[0].ID, map[string]string{"a": "b"}); err != nil || moved.Entries != want {
			t.Fatalf("moved %+v, %v", moved, err)
		}
	}
	r.add("newer")
	after := r.crash()
	must(t, after.take().Confirm(1, 0))
	if head := after.take(); head.Rename["a"] != "b" || len(after.Quarantine()) != 0 {
		t.Fatalf("rename %v, quarantine %v", head.Rename, after.Quarantine())
	}
	if r.expect("older", "bad", "newer"); r.Disk().UsedBytes != 0 {
		t.Fatalf("%+v", r.Disk())
	}
}

func TestACrashAtAnyStepOfAQuarantineLeavesTheBatchInOnePlace(t *testing.T) {
	r := fresh(t, Options{})
	r.add("bad", "good")
	head := r.take()
	var snapshots []string
	remove := r.faults.Set(func(_ faultfs.Point, _ string, step func() error) error {
		defer func() { snapshots = append(snapshots, r.snapshot()) }()
		return step()
	})
	r.reject(head, 1)
	remove()
	var held int
	for i, dir := range snapshots {
		after := open(t, dir, Options{})
		for _, e := range after.Quarantine() {
			held++
			_, err := after.Replay(e.ID, nil)
			must(t, err)
		}
		got := after.crash().drain()
		if slices.Sort(got); !slices.Equal(got, []string{"bad", "good"}) {
			t.Fatalf("step %d: %q", i, got)
		}
	}
	if held == 0 || held == len(snapshots) {
		t.Fatal("the steps did not span the move")
	}
}

func TestAnEntryIsNotShownWhileItsSegmentOnDiskStillHasIt(t *testing.T) {
	r := fresh(t, Options{})
	r.add("bad", "good")
	head := r.take()
	mend := r.failing(os.ErrInvalid, false, faultfs.RenameMarker)
	if _, err := head.Reject(1, refusal); err == nil || len(r.Quarantine()) != 0 {
		t.Fatalf("got %v, %v", err, r.Quarantine())
	}
	mend()
	if r.expect("good"); len(r.Quarantine()) != 1 {
		t.Fatal("the entry never showed")
	}
}

type answer struct {
	Receipt
	err error
}

func (r *rig) submit(ctx context.Context, key string, mode Mode) <-chan answer {
	done := make(chan answer, 1)
	go func() {
		receipt, err := r.q.Append(ctx, nil, batchOf("rows", key), mode)
		done <- answer{receipt, err}
	}()
	synctest.Wait()
	return done
}

func TestARejectionIsQuarantinedExactlyIfSomeoneHasAnAck(t *testing.T) {
	cases := map[string]struct {
		meanwhile   func(r *rig, leave func())
		acked, kept bool
	}{
		"the caller waits":   {func(*rig, func()) {}, false, false},
		"the caller gave up": {func(_ *rig, leave func()) { leave() }, true, true},
		"shipping stalled":   {func(r *rig, _ func()) { r.q.SetStalled(true) }, true, true},
		"a repeat got one":   {func(r *rig, _ func()) { r.duplicate("rows", "key") }, false, true},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := fresh(t, Options{})
				ctx, leave := context.WithCancel(context.Background())
				defer leave()
				done := r.submit(ctx, "key", Answered)
				c.meanwhile(r, leave)
				synctest.Wait()
				kept := r.reject(r.take(), 1)
				got := <-done
				if _, rejected := errors.AsType[*Rejection](got.err); rejected == c.acked || kept != c.kept || len(r.Quarantine()) == 1 != c.kept {
					t.Fatalf("the caller got %v; quarantined: %v", got.err, kept)
				}
				if r.crash().duplicate("mended", "key") != c.kept {
					t.Fatal("the key must stay exactly if the rows do")
				}
			})
		})
	}
}

func TestWaitingForDeliveryOutlastsAStallAndCoversRepeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fresh(t, Options{})
		first, repeat := r.submit(t.Context(), "key", Delivered), r.submit(t.Context(), "key", Delivered)
		r.q.SetStalled(true)
		if synctest.Wait(); len(first)+len(repeat) > 0 {
			t.Fatal("answered before delivery")
		}
		must(t, r.take().Confirm(1, 0))
		if a, b := <-first, <-repeat; !a.Delivered || !b.Delivered || a.Duplicate || !b.Duplicate {
			t.Fatalf("got %+v and %+v", a, b)
		}

		r.duplicate("bad", "other")
		r.reject(r.take(), 1)
		if got := <-r.submit(t.Context(), "other", Delivered); got.err == nil {
			t.Fatalf("a repeat of quarantined rows got %+v", got)
		}
	})
}

func TestAPauseOutlivesARestart(t *testing.T) {
	r := fresh(t, Options{})
	r.add("a")
	for _, paused := range []bool{true, false} {
		must(t, r.SetPaused(table, paused))
		if _, due := r.crash().q.Due(0); due == paused {
			t.Fatalf("paused: %v, due: %v", paused, due)
		}
	}
}
