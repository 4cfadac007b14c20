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
	Timeout time.Duration `default:"30s" help:"How long to wait."`
}

func (flushCommand) Help() string {
	return `Exits 0 once every row acknowledged before the call is confirmed or in quarantine, and 3 if some are still pending at the timeout.

Example:

	chproxy-wal flush --timeout 5m && ./nightly-report`
}

func (c *flushCommand) Run() error {
	proxy, err := client.New(c.Options)
	if err != nil {
		return err
	}
	err = proxy.Flush(context.Background(), c.Timeout)
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Status == http.StatusGatewayTimeout {
		return found(exitWaiting, "%v", err)
	} else if err != nil {
		return err
	}
	say("Every row acknowledged so far is confirmed or in quarantine.")
	return nil
}
