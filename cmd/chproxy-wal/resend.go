package main

import (
	"context"
	"errors"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/client"
	"github.com/chproxy-wal/chproxy-wal/internal/cli/display"
)

type resendCommand struct {
	client.Options
	jsonFlag
	Table string        `arg:"" help:"The table, as t or db.t."`
	Since time.Duration `placeholder:"15m" help:"Only segments confirmed this recently. The default is all."`
}

func (resendCommand) Help() string {
	return `Needs storage.retain. Segments go under their first tokens, so an exactly-once table keeps only what it lacks, as far as its deduplication window reaches. Any other table stores them all again. Exits 1 if there was nothing to resend.

Example:

	chproxy-wal resend logs.web --since 15m`
}

func (c *resendCommand) Run() error {
	proxy, err := client.New(c.Options)
	if err != nil {
		return err
	}
	moved, err := proxy.Resend(context.Background(), c.Table, c.Since)
	if err != nil {
		return err
	}
	if moved.Entries == 0 {
		return errors.New("no retained segment matches; confirmed segments are kept only for storage.retain, which is off by default")
	}
	return show(c.jsonFlag, moved, func() {
		say("Queued %s again, in %s.", display.RowsAnd(moved.Rows, moved.Uncounted), display.Count(moved.Entries, "segment", "segments"))
	})
}
