package main

import (
	"context"
	"fmt"
	"os"
	"time"
)

const (
	restartTables = 200
	slowFsync     = 50 * time.Millisecond
)

// restart kills a proxy that has rows waiting for many tables, and times its first ack on a slow disk.
func (b *bench) restart(ctx context.Context) error {
	tables, err := b.server.createTables(ctx, webLogs, restartTables)
	if err != nil {
		return err
	}
	dir, err := b.newDataDir()
	if err != nil {
		return err
	}
	proxy, err := b.startProxy(ctx, b.server.url, dir, "CHPROXY_WAL_SHIPPING_INTERVAL=1h")
	if err != nil {
		return err
	}
	defer proxy.kill()
	row := webLogs.bodies(1, 0)[0]
	for _, table := range tables {
		if err := proxy.post(ctx, webLogs.insertPath(table, synchronous), row); err != nil {
			return err
		}
	}
	proxy.kill()

	slow := *b
	// With -D the proxy stays our child, and strace ends with it.
	slow.wrapper = []string{"strace", "-D", "-f", "--seccomp-bpf", "-o", os.DevNull, "-e", "trace=fsync,fdatasync",
		"-e", fmt.Sprint("inject=fsync,fdatasync:delay_exit=", slowFsync.Microseconds())}
	began := time.Now()
	again, err := slow.startProxy(ctx, b.server.url, dir)
	if err != nil {
		return err
	}
	defer again.kill()
	if err := again.post(ctx, webLogs.insertPath(tables[0], synchronous), row); err != nil {
		return err
	}
	fmt.Printf("  first ack %.2f s after a restart from SIGKILL, with %d tables waiting and fsyncs of %s\n", time.Since(began).Seconds(), len(tables), slowFsync)
	if err := again.flush(ctx); err != nil {
		return err
	}
	return b.server.awaitRows(ctx, restartTables+1)
}
