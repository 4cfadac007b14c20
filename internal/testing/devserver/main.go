// Devserver runs a real ClickHouse on loopback without Docker, for `make run` and the tests.
//
//	devserver serve --dir DIR --port 8123 [--timezone Asia/Tokyo]
//	devserver demo bin/chproxy-wal
//
// It is a program of its own, so the product never links the engine. Tables in DIR survive a
// restart, also after SIGKILL. The accounts are in users.xml.
//
// The engine is $CLICKHOUSE_BINARY if set; else libchdb, which ClickHouse publishes on npm; else
// the `clickhouse` on PATH. libchdb serves the same HTTP handler as clickhouse-server, but there
// Replicated tables stay read-only, async_insert=1 inserts synchronously, CREATE USER fails,
// system logs start empty, and a malformed request head followed by a hang-up aborts it.
package main

import "github.com/alecthomas/kong"

func main() {
	var cli struct {
		Serve serveCommand `cmd:"" help:"Run ClickHouse in the foreground. It is ready when /ping answers."`
		Demo  demoCommand  `cmd:"" help:"Run the proxy with a sample table, beside a local ClickHouse unless one is configured."`
	}
	ctx := kong.Parse(&cli, kong.Name("devserver"))
	ctx.FatalIfErrorf(ctx.Run())
}
