// Bench measures the built proxy end to end, against a real ClickHouse. It needs Linux, since it
// reads /proc, curl for the backlog scenario and strace for restart.
//
//	go run ./internal/testing/bench                       throughput beside direct inserts
//	go run ./internal/testing/bench all --dir /mnt/ext4   every scenario, with the log on that disk
//	go run ./internal/testing/bench --peer 'other-proxy {listen} {clickhouse} {data}'
//	go run ./internal/testing/bench --clickhouse http://user:password@host:8123 --async
//
// The load, the proxy and by default ClickHouse share the machine, so only the ratios within one
// run mean anything. It works in a database of its own, which it drops at the end.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
)

type options struct {
	Scenarios []string `arg:"" default:"throughput" enum:"all,throughput,idle,latency,tables,restart,fleet,idle-tables,backlog,merging,reads,read-back,memory,native" help:"Any of ${enum}."`

	Duration      time.Duration `default:"5s" help:"How long each load, or each idle spell, lasts."`
	Rows          []int         `default:"1,100,10000" help:"Rows a request, for throughput."`
	Peer          string        `placeholder:"COMMAND" help:"Another proxy to measure for throughput. A shell runs it with {listen}, {clickhouse} and {data} filled in; it must stay in the foreground."`
	ClickHouse    string        `name:"clickhouse" placeholder:"URL" help:"A server to use in place of a local one, with any credentials in the URL. The account must be able to create a database."`
	NativeAddress string        `placeholder:"HOST:PORT" help:"Where that server speaks the native protocol, without TLS."`
	Async         bool          `help:"Also measure the server's async inserts, waiting for their flush. Needs --clickhouse."`
	Dir           string        `type:"existingdir" help:"Where the proxies' data directories go (default: the temporary directory)."`
	Binary        string        `type:"existingfile" help:"A chproxy-wal to measure in place of one built from this tree."`
	BacklogMB     int64         `name:"backlog-mb" default:"1000" help:"Size of the backlog on disk. The run needs three times that."`
	Tables        int           `default:"100" help:"Tables written at once."`
	IdleTables    int           `default:"1000" help:"Tables left idle."`
}

func (o *options) Validate() error {
	switch {
	case o.Async && o.ClickHouse == "":
		return errors.New("--async needs --clickhouse: the local server has no queue for async inserts")
	case o.Duration <= 0 || o.BacklogMB < 1 || o.Tables < 1 || o.IdleTables < 1:
		return errors.New("--duration, --backlog-mb, --tables and --idle-tables must be positive")
	case slices.ContainsFunc(o.Rows, func(rows int) bool { return rows < 1 || rows > 500_000 }):
		return errors.New("--rows must be from 1 to 500000")
	}
	return nil
}

// bench is what the scenarios share. They run one at a time.
type bench struct {
	options
	server *server
	// data holds the proxies' directories.
	data string
	// wrapper is a command that runs the proxy, if any.
	wrapper []string
}

var scenarios = []struct {
	name string
	run  func(*bench, context.Context) error
}{
	{"throughput", (*bench).throughput},
	{"idle", (*bench).idle},
	{"latency", (*bench).latency},
	{"tables", (*bench).manyTables},
	{"restart", (*bench).restart},
	{"fleet", (*bench).fleet},
	{"idle-tables", (*bench).idleTables},
	{"backlog", (*bench).backlog},
	{"merging", (*bench).merging},
	{"reads", (*bench).reads},
	{"read-back", (*bench).readBack},
	{"memory", (*bench).memory},
	{"native", (*bench).native},
}

func main() {
	var b bench
	command := kong.Parse(&b.options, kong.Name("bench"), kong.Description("Measure chproxy-wal end to end."))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.run(ctx)
	stop()
	command.FatalIfErrorf(err)
}

func (b *bench) run(ctx context.Context) (err error) {
	scratch, err := os.MkdirTemp("", "chproxy-wal-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if b.data, err = os.MkdirTemp(b.Dir, "chproxy-wal-bench-data-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.data)
	if b.Binary == "" {
		if b.Binary, err = build(ctx, "cmd/chproxy-wal", scratch); err != nil {
			return err
		}
	}
	if b.ClickHouse == "" {
		native, err := freeAddress()
		if err != nil {
			return err
		}
		local, err := startClickHouse(ctx, scratch, native.Port())
		if err != nil {
			return err
		}
		defer local.kill()
		b.ClickHouse, b.NativeAddress = local.url.String(), native.Host
	}
	if b.server, err = openServer(ctx, b.ClickHouse); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.server.close()) }()

	fmt.Printf("ClickHouse %s, %d CPUs, %s, data in %s\n", b.server.version, runtime.NumCPU(), runtime.Version(), b.data)
	for _, scenario := range scenarios {
		if slices.Contains(b.Scenarios, scenario.name) || slices.Contains(b.Scenarios, "all") {
			fmt.Printf("\n%s\n", scenario.name)
			if err := scenario.run(b, ctx); err != nil {
				return fmt.Errorf("%s: %w", scenario.name, err)
			}
		}
	}
	return nil
}
