package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/client"
)

type flushCommand struct {
	client.Options
	Table   string        `placeholder:"[DB.]TABLE" help:"Only this table. The others are neither hurried nor waited for."`
	Timeout time.Duration `default:"30s" help:"How long to wait."`
}

func (flushCommand) Help() string {
	return `Exits 0 once every row acknowledged before the call is confirmed or in quarantine, and 3 if some are still pending at the timeout.

Examples:

	chproxy-wal flush --timeout 5m
	chproxy-wal flush --table logs.web && ./nightly-report`
}

func (c *flushCommand) Run() error {
	proxy, err := client.New(c.Options)
	if err != nil {
		return err
	}
	err = proxy.Flush(context.Background(), c.Table, c.Timeout)
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Status == http.StatusGatewayTimeout {
		return found(exitWaiting, "%v", err)
	} else if err != nil {
		return err
	}
	scope := ""
	if c.Table != "" {
		scope = " for " + c.Table
	}
	say("Every row acknowledged so far%s is confirmed or in quarantine.", scope)
	return nil
}
