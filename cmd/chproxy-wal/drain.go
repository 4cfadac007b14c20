package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/display"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const progressEvery = 2 * time.Second

type drainCommand struct {
	directoryFlags
	jsonFlag
	ClickHouse string        `name:"clickhouse" placeholder:"URL" help:"Overrides clickhouse.url."`
	Timeout    time.Duration `placeholder:"10m" help:"Give up after this long. The default is never."`
	Resume     bool          `help:"Also resume the tables that are paused."`
}

func (drainCommand) Help() string {
	return `Ships as "serve" would, with its account and settings, but takes no inserts. Exits 0 only when the directory can be deleted: 3 if rows are still pending, 4 if some are in quarantine.

Example:

	chproxy-wal drain --data-dir /mnt/old-volume --clickhouse http://db.internal:8123 --timeout 10m`
}

type drainage struct {
	DeliveredRows   int64 `json:"delivered_rows"`
	PendingRows     int64 `json:"pending_rows"`
	PendingSegments int   `json:"pending_segments"`
	QuarantinedRows int64 `json:"quarantined_rows"`
	DamagedBytes    int64 `json:"damaged_bytes"`
	// Cause is why the pending rows wait.
	Cause string `json:"cause"`

	// unpaused counts the tables that may still move.
	unpaused int
	// uncounted are the requests that stand for one pending row each.
	uncounted int64
}

func tally(status report.Status) (d drainage) {
	for _, t := range status.Tables {
		d.DeliveredRows += t.DeliveredRows
		d.PendingRows += t.PendingRows
		d.uncounted += t.PendingUncounted
		d.PendingSegments += t.PendingSegments
		d.QuarantinedRows += t.QuarantinedRows
		d.DamagedBytes += t.DamagedBytes
		switch {
		case t.PendingSegments == 0:
		case t.Paused:
			d.Cause = cmp.Or(d.Cause, t.Table+" is paused, and needs --resume")
		default:
			d.unpaused++
			if t.LastError != "" {
				d.Cause = cmp.Or(d.Cause, t.Table+": "+t.LastError)
			}
		}
	}
	return d
}

func (d drainage) remainder() string {
	text := display.RowsAnd(d.PendingRows, d.uncounted) + " pending"
	if d.Cause != "" {
		text += "; " + d.Cause
	}
	return text
}

func (c *drainCommand) Run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cfg, err := configFlags{Config: c.Config, DataDir: c.DataDir, ClickHouse: c.ClickHouse}.load()
	if err != nil {
		return err
	}
	// Opening would create a mistyped directory, and then find it empty.
	exists := errors.New("it is a data directory")
	if err := wal.Inspect(cfg.Storage.Dir, func(wal.Found) error { return exists }); errors.Is(err, wal.ErrNoStore) {
		return err
	}
	b, err := startBackend(cfg, newLogger(cfg.Log))
	if err != nil {
		return err
	}
	if err := errors.Join(c.ship(ctx, b), b.stop()); err != nil {
		return err
	}

	result := tally(b.shipper.Status())
	switch err := show(c.jsonFlag, result, func() { say("Delivered %s.", display.Rows(result.DeliveredRows)) }); {
	case err != nil:
		return err
	case result.PendingSegments > 0:
		return found(exitWaiting, "not empty: %s", result.remainder())
	case result.QuarantinedRows > 0 || result.DamagedBytes > 0:
		return found(exitAttention, "not empty: quarantine holds %s and %d damaged bytes; run `serve` on the directory to read, replay or drop them",
			display.Rows(result.QuarantinedRows), result.DamagedBytes)
	}
	return nil
}

// ship returns when nothing more can move, or time is up.
func (c *drainCommand) ship(ctx context.Context, b *backend) error {
	for _, q := range b.store.Queues() {
		if c.Resume && q.Report().Paused {
			if err := b.shipper.SetPaused(q.Table(), false); err != nil {
				return fmt.Errorf("resuming %s: %w", q.Table(), err)
			}
		}
	}
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Timeout)
		defer cancel()
	}
	for ctx.Err() == nil {
		progress := tally(b.shipper.Status())
		if progress.unpaused == 0 {
			break
		}
		display.Line(os.Stderr, "%s delivered, %s", display.Rows(progress.DeliveredRows), progress.remainder())
		step, cancel := context.WithTimeout(ctx, progressEvery)
		_ = b.shipper.Flush(step) // the next tally shows what is left
		cancel()
	}
	return nil
}
