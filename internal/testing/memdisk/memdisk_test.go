package memdisk

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t testing.TB, disk vfs.FS, path, content string) vfs.File {
	t.Helper()
	file, err := disk.OpenFile(path, os.O_RDWR|os.O_CREATE)
	must(t, err)
	_, err = file.Write([]byte(content))
	must(t, err)
	return file
}

func read(t testing.TB, disk vfs.FS, path string) string {
	t.Helper()
	content, err := vfs.ReadFile(disk, path)
	must(t, err)
	return string(content)
}

// outcomes returns the different results of a history over many seeds, sorted.
func outcomes(history func(*Disk) string) []string {
	seen := map[string]bool{}
	for seed := range uint64(200) {
		seen[history(New(seed))] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestItAnswersAsTheRealDiskDoes(t *testing.T) {
	script := func(disk vfs.FS, root string) (results []string) {
		at := func(path string) string { return filepath.Join(root, path) }
		note := func(err error) {
			results = append(results, fmt.Sprint(err == nil, errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrExist), errors.Is(err, vfs.ErrLocked)))
		}
		note(disk.Mkdir(at("a/b")))
		note(vfs.MkdirAll(disk, at("a/b")))
		note(disk.Mkdir(at("a")))
		log, err := disk.CreateLog(at("a/b"))
		must(t, err)
		for _, size := range []int{1, 127, 128, 20_000, 5} {
			note(log.Append(bytes.Repeat([]byte{byte(size)}, size)))
		}
		note(log.Close())
		note(disk.Mkdir(at("c")))
		note(disk.Rename(at("c"), at("a")))
		note(disk.Rename(at("a/b"), at("c/b")))
		note(disk.Rename(at("a/b"), at("c/b")))
		note(disk.Remove(at("c")))
		results = append(results, read(t, disk, at("c/b/"+vfs.LogFile)))
		note(vfs.WriteFile(disk, at("f"), []byte("first")))
		note(vfs.WriteFile(disk, at("f"), []byte("2nd")))
		file := create(t, disk, at("f"), "X")
		_, err = file.WriteAt([]byte("far"), 6)
		note(errors.Join(err, file.Close()))
		results = append(results, read(t, disk, at("f")))
		lock, err := disk.Lock(at("lock"))
		must(t, err)
		_, err = disk.Lock(at("lock"))
		note(err)
		note(lock.Close())
		note(disk.RemoveAll(at("c")))
		note(disk.RemoveAll(at("c")))
		note(disk.SyncDir(at("c")))
		entries, err := disk.ReadDir(root)
		return append(results, fmt.Sprint(entries, err))
	}
	got, want := script(New(1).Process(), "/"), script(vfs.OS{}, t.TempDir())
	for i := range want {
		if got[i] != want[i] {
			t.Errorf("result %d is %.80q, want %.80q", i, got[i], want[i])
		}
	}
}

func TestAPowerCutKeepsOnlyTheSyncedBytesForSure(t *testing.T) {
	unsynced := strings.Repeat("u", 4*sectorBytes)
	after := func(crashes ...Crash) []string {
		return outcomes(func(d *Disk) string {
			must(t, vfs.WriteFile(d.Process(), "/f", []byte("synced")))
			create(t, d.Process(), "/f", "synced"+unsynced)
			for _, how := range crashes {
				d.Crash(how)
			}
			switch rest, ok := strings.CutPrefix(read(t, d.Process(), "/f"), "synced"); {
			case !ok:
				return "synced bytes lost"
			case rest == "":
				return "none"
			case rest == unsynced:
				return "all"
			case strings.Contains(rest, "\x00"):
				return "holes"
			}
			return "torn"
		})
	}
	if got := after(Kill); !slices.Equal(got, []string{"all"}) {
		t.Errorf("a kill leaves %q", got)
	}
	if got := after(PowerCutKeepingNothing); !slices.Equal(got, []string{"none"}) {
		t.Errorf("the worst power cut leaves %q", got)
	}
	if got := after(Kill, PowerCut); !slices.Equal(got, []string{"all", "holes", "none", "torn"}) {
		t.Errorf("a power cut leaves %q", got)
	}
}

func TestANameIsSureOnlyOnceItsDirectoriesAreSynced(t *testing.T) {
	for synced, want := range map[string][]string{
		"":      {"", "/a/new", "/a/new /a/old", "/a/new /b/moved", "/a/old", "/b/moved"},
		"/a":    {"/a/new /a/old", "/a/new /b/moved"},
		"/a /b": {"/a/new /b/moved"},
	} {
		got := outcomes(func(d *Disk) string {
			p := d.Process()
			must(t, errors.Join(p.Mkdir("/a"), p.Mkdir("/b"), p.SyncDir("/"), create(t, p, "/a/old", "x").Sync(), create(t, p, "/a/new", "x").Sync(), p.Rename("/a/old", "/b/moved")))
			for dir := range strings.FieldsSeq(synced) {
				must(t, p.SyncDir(dir))
			}
			d.Crash(PowerCut)
			return strings.Join(d.Files(), " ")
		})
		if !slices.Equal(got, want) {
			t.Errorf("with %q synced a power cut leaves %q, want %q", synced, got, want)
		}
	}
}

func TestASecondFsyncDoesNotMendAFailedOneButWritingAgainDoes(t *testing.T) {
	for rewrite, want := range map[bool][]string{false: {"lost", "rows"}, true: {"rows"}} {
		got := outcomes(func(d *Disk) string {
			p := d.Process()
			file := create(t, p, "/f", "rows")
			d.SetHook(func(Op) error { return syscall.EIO })
			if err := file.Sync(); !errors.Is(err, syscall.EIO) {
				t.Fatalf("got %v", err)
			}
			d.SetHook(nil)
			if text := read(t, p, "/f"); text != "rows" {
				t.Fatalf("the page cache has %q", text)
			} else if rewrite {
				create(t, p, "/f", text)
			}
			must(t, errors.Join(file.Sync(), p.SyncDir("/")))
			d.Crash(PowerCut)
			if read(t, d.Process(), "/f") != "rows" {
				return "lost"
			}
			return "rows"
		})
		if !slices.Equal(got, want) {
			t.Errorf("written again: %v; a power cut leaves %q", rewrite, got)
		}
	}
}

func TestAFullDiskWritesAPartAndFreesWhatIsRemovedAndClosed(t *testing.T) {
	d := New(1)
	p := d.Process()
	d.SetFree(2 * blockBytes)
	file := create(t, p, "/f", "")
	if n, err := file.Write(make([]byte, 3*blockBytes)); n != 2*blockBytes || !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("wrote %d, %v", n, err)
	}
	_, err := file.WriteAt([]byte("in place"), 0)
	must(t, errors.Join(err, p.Rename("/f", "/g"), p.Remove("/g")))
	if err := p.Mkdir("/d"); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	must(t, errors.Join(file.Close(), p.Mkdir("/d")))
}

func TestACrashedProcessChangesNothingAndHoldsNoLock(t *testing.T) {
	got := outcomes(func(d *Disk) string {
		p := d.Process()
		_, err := p.Lock("/lock")
		must(t, err)
		file := create(t, p, "/f", "")
		d.CrashAt(2, Kill)
		for _, text := range []string{"a", "bc", "d"} {
			_, err = file.Write([]byte(text))
		}
		if !errors.Is(err, ErrCrashed) || !errors.Is(p.Remove("/f"), ErrCrashed) || d.Crashes() != 1 {
			t.Fatalf("got %v", err)
		}
		_, err = d.Process().Lock("/lock")
		must(t, err)
		return read(t, d.Process(), "/f")
	})
	if !slices.Equal(got, []string{"a", "ab", "abc"}) {
		t.Fatalf("the file holds %q", got)
	}
}

func TestDamageOutlastsAPowerCut(t *testing.T) {
	d := New(1)
	must(t, errors.Join(vfs.WriteFile(d.Process(), "/f", []byte("keep lose")), d.Damage("/f", 5, sectorBytes)))
	d.Crash(PowerCut)
	if got := read(t, d.Process(), "/f"); len(got) != 9 || got[:5] != "keep " || got[5:] == "lose" {
		t.Fatalf("got %q", got)
	}
}
