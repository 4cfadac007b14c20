package soak

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestFullDiskRefusesRestartsDrainsAndResumes(t *testing.T) {
	for name, mount := range map[string]func(*testing.T) *disk{
		"tmpfs": func(t *testing.T) *disk { return newTmpfs(t, 2<<20) },
		"ext4":  func(t *testing.T) *disk { return newExt4(t, 8<<20) },
	} {
		t.Run(name, func(t *testing.T) { fillDisk(t, mount(t), false) })
		// Quarantine is a copy, so a rejected batch at the front needs the room that only shipping can make.
		t.Run(name+" with poison in front", func(t *testing.T) { fillDisk(t, mount(t), true) })
	}
}

func fillDisk(t *testing.T, disk *disk, poison bool) {
	db := chtest.NewDatabase(t)
	l, link := newLedger(db, shape{name: "windowed", window: true}, shape{name: "plain"}), chtest.NewLink(t, db.URL)
	proxy := chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: link.URL, DataDir: filepath.Join(disk.dir, "data"), Config: hasty})
	l.introduce(t, proxy)
	link.Down()

	var waiting []*batch
	post := func(rows int, poison bool) {
		b := l.add(l.tables[len(l.batches)%len(l.tables)], csvRows, rows, poison, "v", "d")
		reply := proxy.Do(b.request())
		if b.note(reply); b.kept {
			return
		}
		if reply.Status != http.StatusServiceUnavailable || reply.Header.Get("Retry-After") == "" {
			t.Fatalf("want a refusal that asks for a retry, got %s", reply)
		}
		waiting = append(waiting, b)
	}
	for range l.tables {
		post(500, poison)
	}
	for len(waiting) < 10 {
		post(500, false)
	}
	proxy.Kill()
	disk.takeTheRest()

	proxy.Start()
	disk.takeTheRest()
	refused := len(waiting)
	if post(5000, false); len(waiting) == refused {
		t.Fatal("the disk is not full")
	}
	if reply := proxy.Get("/readyz"); reply.Status == http.StatusOK {
		t.Errorf("the proxy says that it is ready on a full disk: %s", reply)
	}
	t.Logf("%d rows wait, with %d bytes free", l.keptRows(), disk.freeBytes())

	link.Up()
	proxy.Flush()
	l.audit(t, proxy, rules{}).mustBeClean(t)
	chtest.Eventually(t, "the proxy is ready again", func() bool { return proxy.Get("/readyz").OK() })

	// The refusals used up no key, and the keys that were taken have outlived their segments.
	proxy.Restart()
	for _, b := range l.batches {
		reply := proxy.Do(b.request()).MustOK(t)
		if duplicate := reply.Header.Get("X-Chproxy-Duplicate") != ""; duplicate != b.kept {
			t.Errorf("%s: acknowledged before %t, a duplicate now %t", b, b.kept, duplicate)
		}
		b.note(reply)
	}
	proxy.Flush()
	l.audit(t, proxy, rules{}).mustBeClean(t)
}

// takeTheRest fills the crumbs of space that the proxy's failed writes gave back.
func (d *disk) takeTheRest() {
	for wrote := true; wrote; {
		file, err := os.CreateTemp(d.dir, "filler-")
		for wrote = false; err == nil; wrote = wrote || err == nil {
			_, err = fmt.Fprintf(file, "%4096s", "")
		}
		if !errors.Is(err, syscall.ENOSPC) {
			d.t.Fatal(err)
		}
		// ext4 holds some room back for delayed writes until they are synced.
		_, _ = file.Sync(), file.Close() // there may be no file
	}
}
