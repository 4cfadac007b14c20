package wal

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/memdisk"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// released returns a disk with the directory that the first release wrote.
func released(t *testing.T, seed uint64) *memdisk.Disk {
	mem, golden := memdisk.New(seed), os.DirFS("../shipper/testdata/format-1")
	disk := mem.Process()
	// Version control drops empty directories.
	for _, dir := range []string{dataDir, dataDir + "/" + scratchDir, dataDir + "/" + streamsDir} {
		must(t, vfs.MkdirAll(disk, dir))
	}
	must(t, errors.Join(disk.SyncDir("/"), disk.SyncDir(filepath.Dir(dataDir))))
	must(t, fs.WalkDir(golden, ".", func(name string, entry fs.DirEntry, err error) error {
		path := filepath.Join(dataDir, name)
		if err != nil || entry.IsDir() {
			return errors.Join(err, vfs.MkdirAll(disk, path), disk.SyncDir(filepath.Dir(path)))
		}
		content, err := fs.ReadFile(golden, name)
		return errors.Join(err, vfs.WriteFile(disk, path, content))
	}))
	return mem
}

func TestFormat1OpensWholeAfterACrashAtEveryOperationAndOnAFullDisk(t *testing.T) {
	// ship returns all that the store holds.
	ship := func(mem *memdisk.Disk) (all []string) {
		r := open(t, dataDir, Options{FS: mem.Process()})
		if text, _ := vfs.ReadFile(r.disk, r.path(formatFile)); string(text) != "2\n" {
			t.Fatalf("FORMAT is %q", text)
		}
		r.keys.each(func(key segment.Key, value int64) { all = append(all, string(key[:])) })
		for _, e := range r.Quarantine() {
			all = append(all, e.ID+e.Kind)
		}
		for _, r.q = range r.Queues() {
			all = append(all, r.drain()...)
		}
		slices.Sort(all)
		return all
	}
	mem := released(t, 0)
	before := mem.Ops()
	open(t, dataDir, Options{FS: mem.Process()})
	ops := mem.Ops() - before
	want := ship(released(t, 0))
	if len(want) != 9 {
		t.Fatalf("want 5 batches, 2 entries and 2 keys; got %q", want)
	}
	for op := 1; op <= ops; op++ {
		for _, how := range []memdisk.Crash{memdisk.Kill, memdisk.PowerCut} {
			mem := released(t, uint64(op))
			mem.CrashAt(op, how)
			if store, err := Open(dataDir, Options{FS: mem.Process()}); err == nil {
				_ = store.Close()
			}
			if got := ship(mem); !slices.Equal(got, want) {
				t.Fatalf("after a crash at operation %d: %q", op, got)
			}
		}
	}
	full := released(t, 0)
	if full.SetFree(0); !slices.Equal(ship(full), want) {
		t.Fatal("a full disk ships something else")
	}
}

func TestNoSegmentIsWrittenWhileFORMATStillSays1(t *testing.T) {
	mem := released(t, 0)
	mem.SetHook(func(op memdisk.Op) error {
		if op.Kind == memdisk.Create && filepath.Base(op.Path) == formatFile {
			return syscall.ENOSPC
		}
		return nil
	})
	r := open(t, dataDir, Options{FS: mem.Process()})
	if _, err := r.try("refused", ""); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	mem.SetHook(nil)
	r.add("stored")
	if text, _ := vfs.ReadFile(r.disk, r.path(formatFile)); string(text) != "2\n" {
		t.Fatalf("FORMAT is %q", text)
	}
}

// downgrade rewrites a stopped store as format 1: headers of that version, bare keys and no spans.
func (r *memRig) downgrade() {
	disk := r.mem.Process()
	for _, path := range r.mem.Files() {
		content, err := vfs.ReadFile(disk, path)
		must(r, err)
		switch name, dir := filepath.Base(path), filepath.Dir(path); {
		case strings.HasPrefix(name, spansPrefix):
			must(r, errors.Join(disk.Remove(path), disk.SyncDir(dir)))
			continue
		case filepath.Base(dir) == keysDir:
			for entry := range slices.Chunk(content, savedKeyBytes) {
				binary.LittleEndian.PutUint64(entry[16:], keyStored)
				binary.LittleEndian.PutUint32(entry[24:], crc32.ChecksumIEEE(entry[:24]))
			}
		case name == vfs.LogFile:
			id, _ := segment.ParseID(dir[len(dir)-32:])
			for rest := content; len(rest) > 0; {
				length, width := binary.Uvarint(rest)
				record := rest[width:][:length]
				copy(record, strings.Replace(string(record), `"version":2`, `"version":1`, 1))
				binary.LittleEndian.PutUint32(record[4:], crc32.Checksum(slices.Concat(id[:], record[8:]), crc32.MakeTable(crc32.Castagnoli)))
				rest = rest[width+len(record):]
			}
		}
		must(r, vfs.WriteFile(disk, path, content))
	}
}

func TestDamageToASegmentOfFormat1IsMendedByAResend(t *testing.T) {
	for _, upgradedFirst := range []bool{false, true} {
		r := inMemory(t, 1)
		r.duplicate("row a", "a")
		r.duplicate("row b", "b")
		r.sendTens(0, 20)
		r.q.seal(sealedByFlush)
		r.duplicate("row c", "c")
		must(t, r.Close())
		if r.downgrade(); upgradedFirst {
			r.restart(memdisk.Kill)
		}
		r.spoil(queuesDir, "row b", "rows 10")
		r.restart(memdisk.PowerCut)
		for _, key := range []string{"a", "b", "c"} {
			r.duplicate("row "+key, key)
		}
		r.sendTens(0, 20)
		r.expect("row a", "rows 00", "row c", "row b", "rows 10")
	}
}
