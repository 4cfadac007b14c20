package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/display"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/check"
)

type checkCommand struct {
	configFlags
	jsonFlag
	Tables []string `arg:"" optional:"" name:"table" help:"The default is the tables of the default database, and those that the configuration covers."`
	Prove  bool     `help:"Also try exactly-once delivery in a scratch table of the default database, which is then dropped."`
	Strict bool     `help:"Count warnings as failures."`
}

func (checkCommand) Help() string {
	return `Changes none of your tables, and may run beside the proxy. Exits 4 if a check fails.

Examples:

	chproxy-wal check --config /etc/chproxy-wal/config.toml
	chproxy-wal check --strict logs.web logs.api
	chproxy-wal check --prove`
}

func (c *checkCommand) Run() error {
	findings := c.findings()
	var rows [][]string
	failed := 0
	for _, f := range findings {
		rows = append(rows, []string{string(f.Level), f.Subject, f.Text})
		if f.Fix != "" {
			rows = append(rows, []string{"", "", "fix: " + f.Fix})
		}
		if f.Level == check.Fail || c.Strict && f.Level == check.Warn {
			failed++
		}
	}
	err := show(c.jsonFlag, map[string][]check.Finding{"findings": findings}, func() { display.Grid(os.Stdout, rows) })
	if err != nil || failed == 0 {
		return err
	}
	return found(exitAttention, "%s failed", display.Count(failed, "check", "checks"))
}

func (c *checkCommand) findings() []check.Finding {
	cfg, err := c.load()
	var upstream clickhouse.Options
	if err == nil {
		upstream, err = clusterOptions(cfg)
	}
	if err != nil {
		return []check.Finding{{Level: check.Fail, Subject: "config", Text: err.Error(), Fix: "correct it; config.example.toml has every key"}}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return check.Run(ctx, cfg, clickhouse.NewCluster(upstream, zerolog.Nop()), c.Tables, c.Prove)
}
