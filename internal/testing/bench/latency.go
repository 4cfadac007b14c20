package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"
)

// latency compares one client's single-row acks with the least that a durable ack can cost here.
func (b *bench) latency(ctx context.Context) error {
	tables, err := b.server.createTables(ctx, webLogs, 1)
	if err != nil {
		return err
	}
	disk, err := b.timeFsyncs(ctx, webLogs.bodies(1, 0)[0])
	if err != nil {
		return err
	}
	proxy, err := b.startProxy(ctx, b.server.url, "")
	if err != nil {
		return err
	}
	defer proxy.kill()
	load, err := webLogs.newLoad(ctx, proxy.endpoint, tables, synchronous, 1)
	if err != nil {
		return err
	}
	load.connections = 1
	acks, err := load.run(ctx, b.Duration)
	if err != nil {
		return err
	}
	show := func(what string, sorted []time.Duration) {
		fmt.Printf("  %-17s median %s, p99 %s, of %d\n", what, milliseconds(quantile(sorted, 0.5)), milliseconds(quantile(sorted, 0.99)), len(sorted))
	}
	show("append and fsync", disk)
	show("ack of one row", acks.latencies)
	fmt.Printf("  the proxy adds %s at the median\n", milliseconds(quantile(acks.latencies, 0.5)-quantile(disk, 0.5)))
	return nil
}

// timeFsyncs appends to a file beside the data directories, and returns the sorted times.
func (b *bench) timeFsyncs(ctx context.Context, record string) (times []time.Duration, err error) {
	file, err := os.CreateTemp(b.data, "fsync-")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for deadline := time.Now().Add(b.Duration); len(times) == 0 || time.Now().Before(deadline) && ctx.Err() == nil; {
		began := time.Now()
		if _, err := file.WriteString(record); err != nil {
			return nil, err
		}
		if err := file.Sync(); err != nil {
			return nil, err
		}
		times = append(times, time.Since(began))
	}
	slices.Sort(times)
	return times, ctx.Err()
}
