package soak

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestTwoGiBBacklogStartsAndDrainsInBoundedMemory(t *testing.T) {
	onlyWhenLong(t)
	const backlog, memory = 2 << 30, 256 << 20
	const rowsABatch, textBytes = 1000, 1000
	db := chtest.NewDatabase(t)
	table := db.Create("t", "id UInt64, s String")
	// The link only makes the outage. It remembers every body, so the backlog goes round it.
	link := chtest.NewLink(t, db.URL)
	proxy := chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: link.URL})
	proxy.Insert(table, "RowBinary", "").MustOK(t)
	link.Down()

	noise, text, rows := rand.NewChaCha8([32]byte{}), make([]byte, textBytes), 0
	post := func(n int) {
		var body []byte
		for range n {
			_, _ = noise.Read(text) // never fails
			body = append(binary.AppendUvarint(binary.LittleEndian.AppendUint64(body, uint64(rows)), textBytes), text...)
			rows++
		}
		proxy.Insert(table, "RowBinary", string(body)).MustOK(t)
	}
	checkMemory := func(when string) {
		process, err := procfs.NewProc(proxy.PID())
		chtest.Must(t, err)
		status, err := process.NewStatus()
		chtest.Must(t, err)
		t.Logf("peak RSS %s: %d MiB", when, status.VmHWM>>20)
		if status.VmHWM > memory {
			t.Errorf("that is more than %d MiB", memory>>20)
		}
	}
	for proxy.Table(table).PendingBytes < backlog {
		post(rowsABatch)
	}
	checkMemory("while filling")

	proxy.ClickHouse = db.URL
	proxy.Restart()
	post(1)
	if pending := proxy.Table(table).PendingBytes; pending < backlog/2 {
		t.Errorf("the first ack came with only %d bytes left to replay", pending)
	}
	drain(t, proxy)
	checkMemory("while draining")
	want := fmt.Sprintf("%d\t%[1]d\t%d\t%d", rows, rows-1, rows*textBytes)
	if got := db.SQL("SELECT count(), uniqExact(id), max(id), sum(length(s)) FROM t"); got != want {
		t.Errorf("rows, distinct ids, last id and bytes are %q, want %q", got, want)
	}
}
