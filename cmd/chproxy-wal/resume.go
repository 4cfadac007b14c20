package main

import (
	"context"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/client"
)

type resumeCommand struct {
	client.Options
	Table string `arg:"" help:"The table, as t or db.t."`
}

func (resumeCommand) Help() string {
	return `Example:

	chproxy-wal resume logs.web && chproxy-wal flush`
}

func (c *resumeCommand) Run() error {
	proxy, err := client.New(c.Options)
	if err != nil {
		return err
	}
	if err := proxy.Resume(context.Background(), c.Table); err != nil {
		return err
	}
	say("Shipping to %s has resumed.", c.Table)
	return nil
}
