package main

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
)

// randomText has rows of about so many bytes that hardly compress, which is the worst case for memory.
func randomText(width int) shape {
	return shape{"random text", "ts DateTime64(3), service String, text String", "JSONEachRow", func(body *strings.Builder, dice *rand.Rand, n int) {
		var noise []byte
		for len(noise) < (width-50)*3/4 {
			noise = binary.LittleEndian.AppendUint64(noise, dice.Uint64())
		}
		fmt.Fprintf(body, `{"ts":%d,"service":"s%d","text":"%s"}`+"\n", 1_780_000_000_000+n, dice.IntN(20), base64.StdEncoding.EncodeToString(noise))
	}}
}

// memory shows the peak under a usual load, and with ten times its body, its row width, its
// connections, and all three.
func (b *bench) memory(ctx context.Context) error {
	const body, width, connections = 1 << 20, 330, 32
	fmt.Printf("  limits.max_in_flight is %s\n  %8s %8s %12s %10s %8s %9s\n", config.Default().Limits.MaxInFlight,
		"body MiB", "row", "connections", "requests", "refused", "peak MiB")
	for _, times := range []struct{ body, width, connections int }{{1, 1, 1}, {10, 1, 1}, {1, 10, 1}, {1, 1, 10}, {10, 10, 10}} {
		if err := b.peakUnder(ctx, body*times.body, width*times.width, connections*times.connections); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) peakUnder(ctx context.Context, body, width, connections int) error {
	of, rows := randomText(width), body/width
	tables, err := b.server.createTables(ctx, of, 1)
	if err != nil {
		return err
	}
	proxy, err := b.startProxy(ctx, b.server.url, "")
	if err != nil {
		return err
	}
	defer proxy.kill()
	l, err := of.newLoad(ctx, proxy.endpoint, tables, synchronous, rows)
	if err != nil {
		return err
	}
	l.connections = connections
	got, err := l.run(ctx, b.Duration)
	if err != nil {
		return err
	}
	used, err := proxy.usage()
	if err != nil {
		return err
	}
	fmt.Printf("  %8d %8d %12d %10d %8d %9.0f\n", body>>20, width, connections, len(got.latencies), got.refused, used.peakMiB)
	return nil
}
