// Command chproxy-wal is a durable insert proxy for ClickHouse, and the tools to operate it.
package main

import "github.com/alecthomas/kong"

// version is stamped by the Makefile.
var version = "dev"

type commands struct {
	Serve serveCommand `cmd:"" help:"Run the proxy."`
	Send  sendCommand  `cmd:"" help:"Load files or standard input through a running proxy, each row once."`
	operatorCommands
}

func main() {
	run := kong.Parse(&commands{}, kong.Name("chproxy-wal"), kong.ShortUsageOnError(), kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Description("Takes ClickHouse inserts, fsyncs them to a write-ahead log, and ships them once."))
	conclude(run.Run())
}
