package main

import (
	"context"
	"os"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/client"
	"github.com/chproxy-wal/chproxy-wal/internal/cli/display"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

type shipmentsCommand struct {
	client.Options
	jsonFlag
	Table   string `placeholder:"DB.T" help:"Only this table's."`
	Segment string `placeholder:"ID" help:"Only those of an ack: its X-Chproxy-Batch header, or its whole segment."`
	Limit   int    `default:"20" help:"How many, newest first."`
	Parts   bool   `help:"Ask system.part_log which parts each one created."`
}

func (shipmentsCommand) Help() string {
	return `The history is bounded, and starts empty with the process.

Examples:

	chproxy-wal shipments --table logs.web --parts
	chproxy-wal shipments --segment "$(jq -r .segment ack.json)"`
}

func (c *shipmentsCommand) Run() error {
	proxy, err := client.New(c.Options)
	if err != nil {
		return err
	}
	history, err := proxy.Shipments(context.Background(), report.ShipmentFilter{Table: c.Table, Segment: c.Segment, Limit: c.Limit, Parts: c.Parts})
	if err != nil {
		return err
	}
	return show(c.jsonFlag, history, func() { display.Shipments(os.Stdout, history, c.Parts) })
}
