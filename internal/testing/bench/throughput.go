package main

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// contender is one way to get rows into ClickHouse.
type contender struct {
	name, settings string
	// start is nil for inserts that go straight to the server.
	start func(context.Context) (*process, error)
	// ours is set for chproxy-wal, which can be asked to load schemas and to flush.
	ours bool
	// native is where it takes the native protocol, if it is measured by that.
	native string
}

var directContender = contender{name: "direct", settings: synchronous}

func (b *bench) proxyContender() contender {
	start := func(ctx context.Context) (*process, error) { return b.startProxy(ctx, b.server.url, "") }
	return contender{name: "chproxy-wal", settings: synchronous, start: start, ours: true}
}

// result is one contender's run.
type result struct {
	outcome
	perSecond    float64
	deviceWrites int64
	// used is nil without a proxy.
	used *usage
}

func (b *bench) throughput(ctx context.Context) error {
	contenders := []contender{directContender, b.proxyContender()}
	if b.Peer != "" {
		contenders = append(contenders, contender{name: "peer", settings: synchronous, start: b.startPeer})
	}
	if b.Async {
		contenders = append(contenders, contender{name: "async", settings: asynchronous})
	}
	printHeading("rows/request")
	for _, rows := range b.Rows {
		if err := b.compare(ctx, contenders, webLogs, rows); err != nil {
			return err
		}
	}
	return nil
}

// compare prints each contender's result beside the first's.
func (b *bench) compare(ctx context.Context, contenders []contender, of shape, rows int) error {
	var first result
	for n, c := range contenders {
		r, err := b.measure(ctx, c, of, rows, 1)
		if err != nil {
			return fmt.Errorf("%s at %d rows a request: %w", c.name, rows, err)
		}
		if n == 0 {
			first = r
		}
		r.print(rows, c.name, first)
	}
	return nil
}

// measure runs the clock from the first request until the tables hold every acknowledged row.
func (b *bench) measure(ctx context.Context, c contender, of shape, rows, tableCount int) (r result, err error) {
	tables, err := b.server.createTables(ctx, of, tableCount)
	if err != nil {
		return r, err
	}
	target := b.server.endpoint
	var proxy *process
	if c.start != nil {
		if proxy, err = c.start(ctx); err != nil {
			return r, err
		}
		defer proxy.kill()
		target = proxy.endpoint
	}
	var load *load
	if c.native != "" {
		load, err = newNativeLoad(c.native, target.account, tables[0], rows)
	} else {
		load, err = of.newLoad(ctx, target, tables, c.settings, rows)
	}
	if err != nil {
		return r, err
	}

	// A schema is loaded once in a process's life, which a run of seconds would overweigh.
	for n := 0; c.ours && n < len(tables); n++ {
		if err := target.post(ctx, of.insertPath(tables[n], c.settings), ""); err != nil {
			return r, err
		}
	}
	var before usage
	if proxy != nil {
		if before, err = proxy.usage(); err != nil {
			return r, err
		}
	}

	began, writes := time.Now(), b.deviceWrites()
	if r.outcome, err = load.run(ctx, b.Duration); err != nil {
		return r, err
	}
	if c.ours {
		if err := target.flush(ctx); err != nil {
			return r, err
		}
	}
	if err := b.server.awaitRows(ctx, r.rows); err != nil {
		return r, err
	}
	r.deviceWrites = b.deviceWrites() - writes
	r.perSecond = float64(r.rows) / time.Since(began).Seconds()
	if proxy == nil {
		return r, nil
	}
	used, err := proxy.usage()
	used.cpu -= before.cpu
	r.used = &used
	return r, err
}

const resultLine = "%12v  %-12s %12s %8s %10s %10s %8v %12s %9s\n"

func printHeading(first string) {
	fmt.Printf(resultLine, first, "through", "rows/s", "ratio", "median ack", "p99 ack", "refused", "CPU µs/row", "peak MiB")
}

func (r result) print(first int, name string, baseline result) {
	cpu, peak := "", ""
	if r.used != nil {
		cpu, peak = fmt.Sprintf("%.2f", float64(r.used.cpu.Microseconds())/float64(r.rows)), fmt.Sprintf("%.0f", r.used.peakMiB)
	}
	fmt.Printf(resultLine, first, name, humanize.Comma(int64(r.perSecond)), fmt.Sprintf("%.2f×", r.perSecond/baseline.perSecond),
		milliseconds(quantile(r.latencies, 0.5)), milliseconds(quantile(r.latencies, 0.99)), r.refused, cpu, peak)
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }
