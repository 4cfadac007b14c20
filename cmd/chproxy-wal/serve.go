package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/httpapi"
	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/listen"
	"github.com/chproxy-wal/chproxy-wal/internal/native"
)

type serveCommand struct{ configFlags }

func (serveCommand) Help() string {
	return `Flags beat CHPROXY_WAL_<SECTION>_<KEY> variables, which beat the file. SIGHUP reloads credentials, certificates and endpoints. SIGTERM stops intake and ships for up to server.shutdown_timeout; a second one stops at once. What remains is shipped after the next start.

Example:

	chproxy-wal serve --clickhouse http://db.internal:8123 --data-dir /var/lib/chproxy-wal`
}

func (c *serveCommand) Run() error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM)
	cfg, err := c.load()
	if err != nil {
		return err
	}
	log := newLogger(cfg.Log)
	b, err := startBackend(cfg, log)
	if err != nil {
		return err
	}
	memory := budget.NewMemory(int64(cfg.Limits.MaxInFlight))
	limiter := listen.NewLimiter(cfg.Limits.MaxConnections, limitRuntimeMemory(cfg.Limits.MaxInFlight))
	api, err := httpapi.New(httpapi.Options{
		Config: cfg, Store: b.store, Catalog: b.catalog, Cluster: b.cluster, Shipper: b.shipper, Metrics: b.metrics, Log: log, Memory: memory,
	})
	if err != nil {
		return errors.Join(err, b.stop())
	}
	b.run(api.Core().Learn)
	var nativeServer listen.Native
	if cfg.Server.NativeListen != "" {
		nativeServer, err = native.New(native.Options{
			Config: cfg, Core: api.Core(), Catalog: b.catalog, Cluster: b.cluster, Limiter: limiter, Metrics: b.metrics, Log: log,
		})
		if err != nil {
			return errors.Join(err, b.stop())
		}
	}
	server, err := listen.Serve(cfg, api, nativeServer, limiter, memory, log)
	if err != nil {
		return errors.Join(err, b.stop())
	}
	log.Info().Str("version", version).Strs("listen", server.Addresses()).Str("clickhouse", cfg.ClickHouse.URL).
		Str("data_dir", cfg.Storage.Dir).Int64("pending_rows", pendingRows(b)).Msg("ready")

	for {
		select {
		case err := <-server.Failed():
			return errors.Join(err, shutDown(cfg, server, api, b, signals, log))
		case received := <-signals:
			if received != syscall.SIGHUP {
				return shutDown(cfg, server, api, b, signals, log)
			}
			if err := c.reload(server, api, b); err != nil {
				log.Error().Err(err).Msg("the configuration was not reloaded; the old one stays")
			} else {
				log.Info().Msg("reloaded credentials, certificates and endpoints")
			}
		}
	}
}

// reload changes nothing unless all of the new configuration can be read.
func (c *serveCommand) reload(server *listen.Server, api *httpapi.Server, b *backend) error {
	cfg, err := c.load()
	if err != nil {
		return err
	}
	upstream, err := clusterOptions(cfg)
	if err != nil {
		return err
	}
	if err := server.Reload(cfg); err != nil {
		return err
	}
	b.cluster.Reconfigure(upstream)
	b.catalog.Invalidate()
	api.Reload(cfg)
	return nil
}

// shutDown stops intake, then ships what is left. Requests in flight get half of the time at
// most, so that a slow sender cannot use up the shipper's.
func shutDown(cfg *config.Config, server *listen.Server, api *httpapi.Server, b *backend, signals <-chan os.Signal, log zerolog.Logger) error {
	timeout := cfg.Server.ShutdownTimeout.Std()
	log.Info().Stringer("timeout", timeout).Int64("pending_rows", pendingRows(b)).Msg("stopping: intake ends, and what is pending is shipped")
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	go func() {
		for ctx.Err() == nil {
			select {
			case received := <-signals:
				if received != syscall.SIGHUP {
					cancel()
				}
			case <-ctx.Done():
			}
		}
	}()
	intake, stop := context.WithDeadline(ctx, time.Now().Add(timeout/2))
	defer stop()
	api.EndStreams()
	server.Shutdown(intake)
	_ = b.shipper.Flush(ctx) // what is left is logged below
	err := b.stop()

	for _, table := range b.shipper.Status().Tables {
		if table.PendingSegments > 0 {
			log.Warn().Str("table", table.Table).Int64("pending_rows", table.PendingRows).Str("last_error", table.LastError).
				Msg("rows remain on disk; they ship after the next start, or with `drain`")
		}
	}
	log.Info().Int64("pending_rows", pendingRows(b)).Msg("stopped")
	return err
}

func pendingRows(b *backend) (rows int64) {
	for _, q := range b.store.Queues() {
		rows += q.Report().PendingRows
	}
	return rows
}
