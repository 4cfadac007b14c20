package native_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

var kills = flag.Int("kills", 4, "how often the crash drill kills the proxy")

const (
	producers = 6
	// batchRows come in two blocks, so that half a batch would show.
	batchRows = 10
)

// sendBatch inserts the rows (batch, 0) to (batch, batchRows-1).
func sendBatch(ctx context.Context, client *ch.Client, batch uint64, settings []ch.Setting) error {
	var batches, rows proto.ColUInt64
	next := uint64(0)
	return client.Do(ctx, ch.Query{
		Body: "INSERT INTO t VALUES", Settings: settings, Input: proto.Input{{Name: "batch", Data: &batches}, {Name: "row", Data: &rows}},
		OnInput: func(context.Context) error {
			if batches, rows = nil, nil; next == batchRows {
				return io.EOF
			}
			for range batchRows / 2 {
				batches, rows, next = append(batches, batch), append(rows, next), next+1
			}
			return nil
		},
	})
}

func TestKillsAndOutagesLoseAndDoubleNothing(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("t", "batch UInt64, row UInt64")
	r.Config = "[shipping]\ninterval = '100ms'\nmax_backoff = '100ms'"
	r.Restart()

	// Even producers repeat a batch under its token until it is acknowledged. Odd ones have no
	// token and never repeat, so a batch of theirs that has no ack may be there or not.
	var lastBatch, ackCount atomic.Uint64
	var stop atomic.Bool
	acked := make([][]uint64, producers)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop.Store(true)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for n := range producers {
		running.Go(func() {
			for batch := uint64(0); ctx.Err() == nil && (!stop.Load() || batch != 0); time.Sleep(5 * time.Millisecond) {
				client, err := ch.Dial(ctx, ch.Options{
					Address: r.NativeAddress, Database: r.db.Name, User: r.db.User, Password: r.db.Password, Compression: ch.Compression(n % 3),
				})
				for err == nil && (!stop.Load() || batch != 0) {
					if batch == 0 {
						batch = lastBatch.Add(1)
					}
					var settings []ch.Setting
					if n%2 == 0 {
						settings = append(settings, set("insert_deduplication_token", fmt.Sprint(batch)))
					}
					if err = sendBatch(ctx, client, batch, settings); err == nil {
						acked[n] = append(acked[n], batch)
						ackCount.Add(1)
					}
					if err == nil || n%2 == 1 {
						batch = 0
					}
				}
				if client != nil {
					_ = client.Close()
				}
			}
		})
	}

	dice := rand.New(rand.NewPCG(1, 2))
	for n := range *kills {
		goal := ackCount.Load() + 20 + dice.Uint64N(200)
		chtest.Eventually(t, "batches are acknowledged", func() bool { return ackCount.Load() >= goal })
		switch n % 4 {
		case 0:
			r.down()
		case 1:
			r.up()
		case 2:
			r.http.Next(chtest.Fate{LoseReply: true})
		}
		r.Restart()
	}
	r.up()
	stop.Store(true)
	running.Wait()
	r.Flush()

	equal(t, "batches that are doubled or partial", r.db.Int(fmt.Sprintf(
		"SELECT count() FROM (SELECT batch FROM t GROUP BY batch HAVING count() != %[1]d OR uniqExact(row) != %[1]d)", batchRows)), 0)
	stored := map[string]bool{}
	for _, batch := range strings.Fields(r.db.SQL("SELECT DISTINCT batch FROM t")) {
		stored[batch] = true
	}
	for _, batch := range slices.Concat(acked...) {
		if !stored[fmt.Sprint(batch)] {
			t.Errorf("batch %d was acknowledged and is lost", batch)
		}
	}
	t.Logf("%d kills; %d batches sent, %d acknowledged, %d stored", *kills, lastBatch.Load(), ackCount.Load(), len(stored))
}
