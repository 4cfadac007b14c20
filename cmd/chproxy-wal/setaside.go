package main

import (
	"cmp"
	"context"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/client"
	"github.com/chproxy-wal/chproxy-wal/internal/cli/display"
)

type setAsideCommand struct {
	client.Options
	jsonFlag
	Table string `arg:"" help:"The table, as t or db.t."`
	All   bool   `help:"Take the whole queue, not only its oldest segment."`
	client.Destination
}

func (setAsideCommand) Help() string {
	return `The proxy waits out any error that it cannot blame on the rows. If you know that one will never pass, this lets the later rows go ahead. Nothing is deleted.

With --into, the whole queue goes to the end of that table's. If that is interrupted, one segment may be left in quarantine: replay it with --into, then run the command again.

Examples:

	chproxy-wal set-aside logs.web && chproxy-wal quarantine list --table logs.web
	chproxy-wal set-aside logs.dropped --all
	chproxy-wal set-aside logs.old_name --into logs.new_name`
}

func (c *setAsideCommand) Run() error {
	proxy, err := client.New(c.Options)
	if err != nil {
		return err
	}
	moved, err := proxy.SetAside(context.Background(), c.Table, c.All, c.Destination)
	if err != nil {
		return err
	}
	return show(c.jsonFlag, moved, func() {
		say("Moved %s of %s to %s.", display.RowsAnd(moved.Rows, moved.Uncounted), c.Table, cmp.Or(c.Into, "quarantine"))
	})
}
