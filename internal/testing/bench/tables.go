package main

import (
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// manyTables spreads one load over one table and over many.
func (b *bench) manyTables(ctx context.Context) error {
	for _, rows := range []int{1, 100} {
		fmt.Printf("  rows a request: %d\n", rows)
		printHeading("tables")
		var one result
		for n, tables := range []int{1, b.Tables} {
			c := b.proxyContender()
			r, err := b.measure(ctx, c, webLogs, rows, tables)
			if err != nil {
				return err
			}
			if n == 0 {
				one = r
			}
			r.print(tables, c.name, one)
			if r.deviceWrites > 0 {
				fmt.Printf("%14s%.2f device writes an ack\n", "", float64(r.deviceWrites)/float64(len(r.latencies)))
			}
		}
	}
	return nil
}

// deviceWrites returns the write operations so far of the device that --dir is on. It is 0 without
// --dir, since ClickHouse's would be among them, and on a filesystem that has no device.
func (b *bench) deviceWrites() (writes int64) {
	var stat unix.Stat_t
	if b.Dir == "" || unix.Stat(b.Dir, &stat) != nil {
		return 0
	}
	device := uint64(stat.Dev) //nolint:unconvert // its type differs between systems
	text, _ := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(device), unix.Minor(device)))
	var ofReads int64
	_, _ = fmt.Sscan(string(text), &ofReads, &ofReads, &ofReads, &ofReads, &writes)
	return writes
}
