package wal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/memdisk"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	dataDir           = "/var/data"
	worldSegmentBytes = 4 << 10
)

// world is a store on a disk in memory, with its callers and its server. It notes what the store
// has promised, so that judge can hold it to that after a crash.
//
// A batch is one row of text, which is also its key. Rows that start with "bad" are refused until
// the table is mended. The rows "stream 0", "stream 1", … are a stream. Rows that start with
// "large" are padded, so that they skip the journal.
type world struct {
	t       testing.TB
	story   string
	disk    *memdisk.Disk
	options Options
	store   *Store
	q       *Queue
	// syncsFail is set if an fsync may have failed where the store does not report that.
	syncsFail bool

	// The server counts how often it has stored each row. Its records list the sends that landed.
	stored  map[string]int
	records map[int64]bool
	sends   int64
	mended  bool
	// plainReplay is set once a replay has named no columns.
	plainReplay bool

	sent, acked, confirmed map[string]bool
	// excused are the rows that an operator asked to drop or to resend, which may or may not have happened.
	excused    map[string]bool
	streamRows int
	damaged    int64
	// promises must hold from now on.
	promises map[string]func() bool
}

func newWorld(t testing.TB, seed uint64, options Options) *world {
	options.Random, options.SegmentBytes = rand.NewChaCha8([32]byte{byte(seed)}), worldSegmentBytes
	w := &world{
		t: t, disk: memdisk.New(seed), options: options, stored: map[string]int{}, records: map[int64]bool{},
		sent: map[string]bool{}, acked: map[string]bool{}, confirmed: map[string]bool{}, excused: map[string]bool{}, promises: map[string]func() bool{},
	}
	return w
}

func (w *world) failf(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("%s: %s\n%s", w.story, fmt.Sprintf(format, args...), strings.Join(w.disk.Files(), "\n"))
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.failf("%v", err)
	}
}

func (w *world) start() (err error) {
	w.options.FS = w.disk.Process()
	if w.store, err = Open(dataDir, w.options); err != nil {
		return err
	}
	w.store.upkeep.stopTimer()
	w.q, err = w.store.Queue(table)
	return err
}

// crash ends the process, and with it the store's timer.
func (w *world) crash(how memdisk.Crash) {
	if w.disk.Crash(how); w.store != nil {
		_ = w.store.Close()
	}
	w.store = nil
}

type step func(*world) error

func post(row string) step {
	return func(w *world) error {
		b := batchOf(row, row)
		if strings.HasPrefix(row, "large") {
			_, _ = b.Write(make([]byte, worldSegmentBytes/4))
		}
		defer b.Release()
		w.sent[row] = true
		_, err := w.q.Append(context.Background(), layout, b, Durable)
		w.acked[row] = w.acked[row] || err == nil
		return err
	}
}

var streamName = segment.NewKey("stream")

// streamUpTo sends whatever the log lacks of the stream's first rows.
func streamUpTo(rows int) step {
	return func(w *world) error {
		w.streamRows = max(w.streamRows, rows)
		for {
			start, _, err := w.q.Missing(streamName, 0)
			if err != nil || start >= int64(rows) {
				return err
			}
			row := fmt.Sprint("stream ", start)
			b := batchOf(row, "")
			b.Stream, b.Position, b.Reach = streamName, start, start+1
			if w.acked[row] {
				w.failf("the stream has forgotten %s", row)
			}
			if _, err := w.q.Append(context.Background(), layout, b, Durable); err != nil {
				return err
			}
			w.acked[row] = true
		}
	}
}

func seal(w *world) error {
	w.q.seal(sealedByFlush)
	return nil
}

func checkpoint(w *world) error { return w.store.upkeepRound(true) }

func powerCut(w *world) error {
	w.crash(memdisk.PowerCutKeepingNothing)
	return w.start()
}

// damage spoils the record of a row that is pending, if there is one.
func damage(row string) step {
	return func(w *world) error {
		for _, path := range w.disk.Files() {
			content, _ := vfs.ReadFile(w.disk.Process(), path)
			if at := strings.LastIndex(string(content), row); at >= 0 && strings.Contains(path, queuesDir) && w.acked[row] {
				w.must(w.disk.Damage(path, int64(at), int64(len(row))))
				w.acked[row] = false
				w.damaged++
			}
		}
		// Time passes, and with it the trust in what has been read.
		time.Sleep(time.Second)
		return nil
	}
}

// shipOne takes the first batch out of the queue, the way the shipper would.
func shipOne(w *world) error { return w.shipFrom(w.q) }

func (w *world) shipFrom(q *Queue) error {
	head, err := q.Take()
	if head == nil {
		return err
	}
	defer head.Close()
	p := head.Progress()
	piece := head.Piece(p.From, p.From+1)
	rows := texts(w.t, piece)
	if len(rows) == 0 {
		return head.Confirm(piece.To, 0)
	}
	row := strings.TrimRight(rows[0], "\x00")
	switch {
	case w.confirmed[row] && !w.excused[row] && !w.syncsFail:
		w.failf("%s is back after it was confirmed", row)
	case q.table != table && head.Rename["for"] != q.table.Name, q.table == table && head.Rename["for"] != "":
		w.failf("%s is queued for %s, with the columns %v", row, q.table, head.Rename)
	case head.Replayed && head.Rename["a"] != "b" && !w.plainReplay:
		w.failf("the replay of %s lost its columns", row)
	}
	if p.Flight == nil || !w.records[p.Flight.Since.Unix()] {
		if strings.HasPrefix(row, "bad") && !w.mended {
			_, err := head.Reject(piece.To, refusal)
			return err
		}
		w.sends++
		if err := head.MarkSending(Flight{To: piece.To, Since: time.Unix(w.sends, 0)}); err != nil {
			return err
		}
		w.records[w.sends] = true
		w.stored[row]++
	}
	err = head.Confirm(piece.To, 0)
	// A process that has been killed reports nothing to anyone.
	w.confirmed[row] = err == nil && w.alive()
	return err
}

// seeDelivered is an operator who takes an empty queue to mean that what was sent is done with.
func seeDelivered(w *world) error {
	for row := range w.stored {
		w.confirmed[row] = w.q.Report().PendingSegments == 0
	}
	return nil
}

func (w *world) alive() bool {
	_, err := w.options.FS.Stat("/")
	return err == nil
}

func (w *world) listed(id string) bool { return w.store.quarantine.has(id) }

// replay mends the table and replays what it refused.
func replay(w *world) error {
	for _, e := range w.store.Quarantine() {
		if e.Kind != report.Rejected {
			continue
		}
		w.mended = true
		if _, err := w.store.Replay(e.ID, map[string]string{"a": "b"}); err != nil {
			return err
		}
		w.promises["a replayed entry stays out of quarantine"] = func() bool { return !w.listed(e.ID) }
	}
	return nil
}

var renamed = segment.Table{Database: "db", Name: "renamed"}

// replayInto marks the rows with the table that they are meant for, unless that is their own.
func replayInto(into segment.Table) step {
	return func(w *world) error {
		rename := map[string]string{"a": "b", "for": into.Name}
		if into == table {
			into, rename, w.plainReplay = segment.Table{}, nil, true
		}
		for _, e := range w.store.Quarantine() {
			w.mended = true
			if _, err := w.store.ReplayInto(e.ID, into, rename); err != nil {
				return err
			}
			w.promises["a replayed entry stays out of quarantine"] = func() bool { return !w.listed(e.ID) }
		}
		return nil
	}
}

func setAsideOldest(w *world) error {
	head, err := w.q.Take()
	if head == nil {
		return err
	}
	defer head.Close()
	_, err = head.Reject(head.Progress().End, refusal)
	return err
}

func drop(row string) step {
	return func(w *world) error {
		for _, e := range w.store.Quarantine() {
			w.excused[row] = true
			if _, err := w.store.Drop(e.ID); err != nil {
				return err
			}
			w.promises["a dropped entry stays away"] = func() bool { return !w.listed(e.ID) }
		}
		return nil
	}
}

func setAside(w *world) error {
	id, err := w.q.SetAside(context.Background(), batchOf("invalid", "invalid"), "why")
	if err == nil {
		w.promises["rows that were set aside stay"] = func() bool { return w.listed(id) }
	}
	return err
}

func pause(w *world) error {
	err := w.store.SetPaused(table, true)
	if err == nil {
		w.promises["a pause stays"] = func() bool { return w.q.Report().Paused }
	}
	return err
}

func resend(row string) step {
	return func(w *world) error {
		w.excused[row] = true
		before := w.stored[row]
		moved, err := w.store.Resend(table, 0)
		if err == nil && moved.Entries > 0 {
			w.promises["a resend is sent"] = func() bool { w.drain(); return w.stored[row] > before }
		}
		return err
	}
}

func (w *world) drain() {
	for _, q := range []*Queue{w.q, w.store.queue(renamed)} {
		for q.Report().PendingSegments > 0 {
			w.must(w.shipFrom(q))
		}
	}
}

// judge starts the store, lets every caller who has no ack try again, and ships everything.
func (w *world) judge() {
	w.t.Helper()
	if text, _ := vfs.ReadFile(w.disk.Process(), dataDir+"/"+formatFile); len(w.acked) > 0 && string(text) != strconv.Itoa(segment.Version)+"\n" {
		w.failf("FORMAT is %q", text)
	}
	w.must(w.start())
	defer w.crash(memdisk.Kill)
	for promise, holds := range w.promises {
		if !holds() {
			w.failf("broken: %s", promise)
		}
	}
	for _, row := range slices.Sorted(maps.Keys(w.sent)) {
		if !w.acked[row] {
			w.must(post(row)(w))
		} else if !w.q.Holds(segment.NewKey(row)) {
			w.failf("the key of %s is forgotten", row)
		}
	}
	w.must(streamUpTo(w.streamRows)(w))
	w.drain()
	w.checkEntries()
	w.must(replay(w))
	w.drain()
	for row, acked := range w.acked {
		if acked && w.stored[row] != 1 && !w.excused[row] {
			w.failf("%s is stored %d times", row, w.stored[row])
		}
	}
}

// checkEntries requires every entry in quarantine to be whole, and to blame no delivered row.
func (w *world) checkEntries() {
	lost := int64(0)
	for _, e := range w.store.Quarantine() {
		_, err := w.store.Read(e.ID, func(piece segment.Piece) error {
			if len(texts(w.t, piece)) != 1 {
				return errors.New("no batch")
			}
			return nil
		}, func(content io.Reader) error {
			if kept, _ := io.ReadAll(content); int64(len(kept)) != e.Bytes {
				return errors.New("bytes are missing")
			}
			lost += e.Rows
			return nil
		})
		if err != nil || strings.Contains(e.Reason, noteFile) {
			w.failf("entry %+v: %v", e, err)
		}
	}
	if lost > w.damaged {
		w.failf("%d rows are reported as damaged", lost)
	}
}
