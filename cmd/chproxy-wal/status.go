package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/client"
	"github.com/chproxy-wal/chproxy-wal/internal/cli/display"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

const (
	statusTables = 20
	clearScreen  = "\x1b[H\x1b[2J"
)

type statusCommand struct {
	client.Options
	jsonFlag
	Watch    bool          `short:"w" help:"Refresh until interrupted."`
	Interval time.Duration `default:"1s" help:"Time between refreshes."`
	Verbose  bool          `short:"v" help:"Show every table, with its errors by code and its risks."`
}

func (statusCommand) Help() string {
	return `Exits 0 when healthy, 3 when rows wait for an outage or a pause to end, 4 when an operator must act, and 1 when the proxy cannot be asked. With several --url it prints a line for each proxy, and exits as the worst one would.

Examples:

	chproxy-wal status --watch
	chproxy-wal status --url http://web-1:8124 --url http://web-2:8124
	chproxy-wal status --json | jq '.tables[] | {table, pending_rows}'`
}

func (c *statusCommand) Run() error {
	proxies, err := client.NewFleet(c.Options)
	if err != nil {
		return err
	}
	if c.Watch {
		return c.watch(proxies)
	}
	fleet, err := c.show(context.Background(), proxies, "")
	if err != nil {
		return err
	}
	switch fleet.Verdict() {
	case report.Healthy:
		return nil
	case report.Waiting:
		return finding{code: exitWaiting}
	case client.Unreachable:
		return finding{code: 1}
	}
	return finding{code: exitAttention}
}

// show asks the proxies and prints what they say, with one write, so that a refresh does not
// flicker. A lone proxy that cannot be asked is an error, while in a fleet it is a line.
func (c *statusCommand) show(ctx context.Context, proxies []*client.Client, prefix string) (client.Fleet, error) {
	fleet := client.Survey(ctx, proxies)
	page := bytes.NewBufferString(prefix)
	switch first, alone := fleet.Proxies[0], len(proxies) == 1; {
	case ctx.Err() != nil:
		return fleet, ctx.Err()
	case alone && first.Err != nil:
		return fleet, first.Err
	case alone && c.JSON:
		return fleet, display.JSON(os.Stdout, first.Status)
	case c.JSON:
		return fleet, display.JSON(os.Stdout, fleet)
	case alone && c.Verbose:
		display.Status(page, *first.Status, len(first.Status.Tables), true)
	case alone:
		display.Status(page, *first.Status, statusTables, false)
	default:
		display.Fleet(page, fleet, c.Verbose)
	}
	_, err := page.WriteTo(os.Stdout)
	return fleet, err
}

// watch rides out the proxy's restarts, but not a refusal, which would never end.
func (c *statusCommand) watch(proxies []*client.Client) error {
	if c.Interval <= 0 {
		return errors.New("--interval must be above zero")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	prefix := "\n"
	if display.IsTerminal(os.Stdout) {
		prefix = clearScreen
	}
	for {
		_, err := c.show(ctx, proxies, prefix)
		refusal, answered := errors.AsType[*client.Error](err)
		switch {
		case ctx.Err() != nil:
			return nil
		case answered && refusal.Status < 500:
			return err
		case err != nil:
			display.Line(os.Stderr, "%s %v", time.Now().Format(time.TimeOnly), err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(c.Interval):
		}
	}
}
