package main

import (
	"context"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/client"
	"github.com/chproxy-wal/chproxy-wal/internal/cli/display"
)

type setAsideCommand struct {
	client.Options
	jsonFlag
	Table string `arg:"" help:"The table, as t or db.t."`
}

func (setAsideCommand) Help() string {
	return `The proxy waits out any error that it cannot blame on the rows. If you know that one will never pass, this lets the later rows go ahead. Nothing is deleted.

Example:

	chproxy-wal set-aside logs.web && chproxy-wal quarantine list --table logs.web`
}

func (c *setAsideCommand) Run() error {
	proxy, err := client.New(c.Options)
	if err != nil {
		return err
	}
	moved, err := proxy.SetAside(context.Background(), c.Table)
	if err != nil {
		return err
	}
	return show(c.jsonFlag, moved, func() { say("Moved %s of %s to quarantine.", display.RowsAnd(moved.Rows, moved.Uncounted), c.Table) })
}
