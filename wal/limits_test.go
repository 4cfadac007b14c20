package wal

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

func TestTablesThatDoNotExistCrowdOutNoRealOne(t *testing.T) {
	r := fresh(t, Options{MaxTables: 3, TableExists: func(t segment.Table) bool { return strings.HasPrefix(t.Name, "real") }})
	admitted := map[string]int{}
	for _, kind := range []string{"made-up", "real", "made-up"} {
		for n := range 5 {
			q, err := r.Queue(segment.Table{Database: "db", Name: fmt.Sprint(kind, len(admitted), n)})
			if errors.Is(err, ErrTooManyTables) {
				continue
			}
			_, err = q.Append(t.Context(), nil, batchOf("row", ""), Durable)
			must(t, err)
			admitted[kind]++
		}
	}
	if admitted["made-up"] != 3 || admitted["real"] != 3 {
		t.Fatalf("admitted %v", admitted)
	}
}

// starved is a disk in a process that has run out of descriptors just after it made a log.
type starved struct {
	vfs.FS
	on atomic.Bool
}

func (s *starved) OpenFile(path string, flag int) (vfs.File, error) {
	if s.on.Load() {
		return nil, syscall.EMFILE
	}
	return s.FS.OpenFile(path, flag)
}

func (s *starved) RemoveAll(path string) error {
	if s.on.Load() {
		return syscall.EMFILE
	}
	return s.FS.RemoveAll(path)
}

func TestRunningOutOfDescriptorsLeavesNoStaleDirectories(t *testing.T) {
	disk := &starved{FS: vfs.OS{}}
	r := fresh(t, Options{FS: disk})
	segments := func() int {
		entries, err := os.ReadDir(r.path(queuesDir))
		must(t, err)
		return len(entries)
	}
	disk.on.Store(true)
	for range 20 {
		if _, err := r.try("refused", ""); err == nil {
			t.Fatal("acknowledged")
		}
	}
	if segments() != 1 {
		t.Fatalf("%d directories for refused batches", segments())
	}
	disk.on.Store(false)
	if must(t, r.Ready()); segments() != 0 {
		t.Fatal("the directory stays")
	}
	r.add("stored")
	r.expect("stored")
}
