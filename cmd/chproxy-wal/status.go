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
	return `Exits 0 when healthy, 3 when rows wait for an outage or a pause to end, 4 when an operator must act, and 1 when the proxy cannot be asked.

Examples:

	chproxy-wal status --watch
	chproxy-wal status --json | jq '.tables[] | {table, pending_rows}'`
}

func (c *statusCommand) Run() error {
	proxy, err := client.New(c.Options)
	if err != nil {
		return err
	}
	if c.Watch {
		return c.watch(proxy)
	}
	status, err := proxy.Status(context.Background())
	if err != nil {
		return err
	}
	if err := c.print(status, ""); err != nil {
		return err
	}
	switch status.Verdict {
	case report.Healthy:
		return nil
	case report.Waiting:
		return finding{code: exitWaiting}
	}
	return finding{code: exitAttention}
}

// print writes once, so that a refresh does not flicker.
func (c *statusCommand) print(status report.Status, prefix string) error {
	if c.JSON {
		return display.JSON(os.Stdout, status)
	}
	most := statusTables
	if c.Verbose {
		most = len(status.Tables)
	}
	page := bytes.NewBufferString(prefix)
	display.Status(page, status, most, c.Verbose)
	_, err := page.WriteTo(os.Stdout)
	return err
}

// watch rides out the proxy's restarts, but not a refusal, which would never end.
func (c *statusCommand) watch(proxy *client.Client) error {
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
		status, err := proxy.Status(ctx)
		refusal, answered := errors.AsType[*client.Error](err)
		switch {
		case ctx.Err() != nil:
			return nil
		case answered && refusal.Status < 500:
			return err
		case err != nil:
			display.Line(os.Stderr, "%s %v", time.Now().Format(time.TimeOnly), err)
		default:
			if err := c.print(status, prefix); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(c.Interval):
		}
	}
}
