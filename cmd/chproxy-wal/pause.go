package main

import (
	"context"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/client"
)

type pauseCommand struct {
	client.Options
	Table string `arg:"" help:"The table, as t or db.t."`
}

func (pauseCommand) Help() string {
	return `Rows gather on disk until "resume", also across restarts. The command returns once no INSERT is under way.

Example:

	chproxy-wal pause logs.web && ./migrate && chproxy-wal resume logs.web`
}

func (c *pauseCommand) Run() error {
	proxy, err := client.New(c.Options)
	if err != nil {
		return err
	}
	if err := proxy.Pause(context.Background(), c.Table); err != nil {
		return err
	}
	say("Shipping to %s is paused. Inserts are still accepted.", c.Table)
	return nil
}
