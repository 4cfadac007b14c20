package wal

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/faultfs"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

var (
	table  = segment.Table{Database: "db", Name: "t"}
	layout = segment.NewLayout([]chtype.Column{{Name: "s", Type: "String"}}, nil)
)

// rig is a store with one queue. Its batches are plain text, which the log never looks into.
type rig struct {
	testing.TB
	*Store
	q *Queue
	// faults is the disk, which a rig shares with those that come of its crashes.
	faults *faultfs.FS
}

func open(t testing.TB, dir string, options Options) *rig {
	t.Helper()
	options.Log = zerolog.Nop()
	faults, wrapped := options.FS.(*faultfs.FS)
	if !wrapped {
		faults = faultfs.Wrap(vfs.OrOS(options.FS))
		options.FS = faults
	}
	store, err := Open(dir, options)
	must(t, err)
	// Tests run the upkeep by hand, so that a slow machine changes nothing.
	store.upkeep.stopTimer()
	t.Cleanup(func() { _ = store.Close() })
	q, err := store.Queue(table)
	must(t, err)
	return &rig{t, store, q, faults}
}

// table returns the rig of another table in the same store, or for 0 of the same.
func (r *rig) table(n int) *rig {
	other := *r
	if n > 0 {
		other.q = r.queue(segment.Table{Database: "db", Name: fmt.Sprint("t", n)})
	}
	return &other
}

func fresh(t testing.TB, options Options) *rig { return open(t, t.TempDir(), options) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// snapshot copies the directory as a killed process would leave it.
func (r *rig) snapshot() string {
	dir := r.TempDir()
	must(r, os.CopyFS(dir, os.DirFS(r.dir)))
	return dir
}

// checkpoint leaves the segments with the only copy of their rows.
func (r *rig) checkpoint() { must(r, r.upkeepRound(true)) }

func (r *rig) crash() *rig { return open(r.TB, r.snapshot(), r.options) }

func batchOf(text, key string) *segment.Batch {
	b := segment.NewBatch()
	b.Rows = 1
	if key != "" {
		b.Key = segment.NewKey(key)
	}
	_, _ = io.WriteString(b, text)
	return b
}

func (r *rig) try(text, key string) (Receipt, error) {
	b := batchOf(text, key)
	defer b.Release()
	return r.q.Append(context.Background(), layout, b, Durable)
}

func (r *rig) add(texts ...string) {
	r.Helper()
	for _, text := range texts {
		_, err := r.try(text, "")
		must(r, err)
	}
}

func (r *rig) duplicate(text, key string) bool {
	r.Helper()
	receipt, err := r.try(text, key)
	must(r, err)
	return receipt.Duplicate
}

func (r *rig) take() *Head {
	r.Helper()
	head, err := r.q.Take()
	must(r, err)
	if head == nil {
		r.Fatal("the queue is empty")
	}
	r.Cleanup(head.Close)
	return head
}

func texts(t testing.TB, piece segment.Piece) (all []string) {
	t.Helper()
	must(t, piece.Each(func(_ int, _ segment.Meta, data io.Reader) error {
		text, err := io.ReadAll(data)
		all = append(all, string(text))
		return err
	}))
	return all
}

// drain delivers the queue to nobody and returns its batches.
func (r *rig) drain() (all []string) {
	r.Helper()
	for r.q.Report().PendingSegments > 0 {
		head, err := r.q.Take()
		if must(r, err); head == nil {
			continue
		}
		p := head.Progress()
		all = append(all, texts(r, head.Piece(p.From, p.End))...)
		must(r, head.MarkSending(Flight{To: p.End}))
		must(r, head.Confirm(p.End, 0))
		head.Close()
	}
	return all
}

func (r *rig) expect(want ...string) {
	r.Helper()
	if got := r.drain(); !slices.Equal(got, want) {
		r.Fatalf("the queue holds %q, want %q", got, want)
	}
}

func logsIn(t testing.TB, dir string) []string {
	paths, err := fs.Glob(os.DirFS(dir), queuesDir+"/*/"+vfs.LogFile)
	must(t, err)
	for i, path := range paths {
		paths[i] = filepath.Join(dir, path)
	}
	return paths
}

// failing makes the points fail until the returned function is called. The step runs first if ran is set.
func (r *rig) failing(err error, ran bool, points ...faultfs.Point) (mend func()) {
	mend = r.faults.Set(failingHook(err, ran, points...))
	r.Cleanup(mend)
	return mend
}

func failingHook(err error, ran bool, points ...faultfs.Point) faultfs.Hook {
	return func(point faultfs.Point, _ string, step func() error) error {
		if !slices.Contains(points, point) {
			return step()
		}
		if ran {
			_ = step()
		}
		return err
	}
}

// hooked returns the real disk with a hook.
func hooked(hook faultfs.Hook) *faultfs.FS {
	disk := faultfs.Wrap(vfs.OS{})
	disk.Set(hook)
	return disk
}
