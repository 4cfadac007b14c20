package wal

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// moveAll sets the rig's oldest segment aside and replays it into the other rig's table.
func (r *rig) moveAll(into *rig) {
	r.Helper()
	head := r.take()
	r.reject(head, head.Progress().End)
	_, err := r.ReplayInto(r.Quarantine()[0].ID, into.q.table, nil)
	must(r, err)
}

func TestRowsThatWereMovedStayWithTheirNewTable(t *testing.T) {
	r := fresh(t, Options{Retain: time.Hour})
	r.add("a", "bad", "c")
	r.moveAll(r.table(1))
	if r.q.Report().QuarantinedRows != 0 || r.space.usedBy(&r.q.quota) != 0 {
		t.Fatalf("the old table still counts them: %+v", r.q.Report())
	}
	must(t, Inspect(r.snapshot(), func(found Found) error {
		if found.Table != r.table(1).q.table {
			t.Errorf("%s is shown for %s", found.Path, found.Table)
		}
		return nil
	}))

	moved := r.crash().table(1)
	head := moved.take()
	must(t, head.Confirm(1, 0))
	moved.reject(head, 2)
	must(t, head.Confirm(3, 0))

	moved = moved.crash().table(1)
	entry := moved.Quarantine()[0]
	_, err := moved.Replay(entry.ID, nil)
	must(t, err)
	_, err = moved.Resend(moved.q.table, 0)
	must(t, err)
	after := moved.crash()
	after.expect()
	after.table(1).expect("bad", "a", "c")
}

func TestTheKeysOfMovedRowsStayWithTheirOldTable(t *testing.T) {
	r := fresh(t, Options{})
	r.duplicate("moved", "key")
	r.moveAll(r.table(1))
	r = r.crash()
	r.table(1).expect("moved")
	if r.table(1).duplicate("the other table's own", "key") {
		t.Error("the other table dropped its own rows as a repeat")
	}
	if key, _ := r.keyOf(r.q.scoped(segment.NewKey("key"))); key.state() != keyStored {
		t.Errorf("the old table's key has the state %d", key.state())
	}
}

func TestMovedRowsWithADamagedNoteGoByTheirDirectorysName(t *testing.T) {
	r := fresh(t, Options{})
	r.add("a")
	r.moveAll(r.table(1))
	dir := r.snapshot()
	notes, _ := filepath.Glob(filepath.Join(dir, queuesDir, "*", noteFile))
	must(t, os.WriteFile(notes[0], []byte("{"), 0o600))
	open(t, dir, Options{}).table(1).expect("a")
}
