package main

import (
	"context"
	"errors"
	"os"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/httpapi"
	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/listen"
	"github.com/chproxy-wal/chproxy-wal/internal/native"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// proxy is a backend with its front ends. It belongs to the goroutine that takes the signals.
type proxy struct {
	*backend
	api    *httpapi.Server
	server *listen.Server
	log    zerolog.Logger
	// started is the configuration at start-up, and cfg the latest that was applied.
	started, cfg *config.Config
	// fileVersions are those of the secret and certificate files when they were last tried.
	fileVersions string
}

func startProxy(cfg *config.Config, inherited listen.Sockets) (p *proxy, err error) {
	p = &proxy{log: newLogger(cfg.Log), started: cfg, cfg: cfg, fileVersions: cfg.FileVersions()}
	if p.backend, err = startBackend(cfg, p.log); err != nil {
		return nil, err
	}
	if err := p.startFrontEnds(inherited); err != nil {
		return nil, errors.Join(err, p.stop())
	}
	p.log.Info().Str("version", version).Strs("listen", p.server.Addresses()).Str("clickhouse", cfg.ClickHouse.URL).
		Str("data_dir", cfg.Storage.Dir).Int64("pending_rows", p.pendingRows()).Msg("ready")
	return p, nil
}

func (p *proxy) startFrontEnds(inherited listen.Sockets) (err error) {
	cfg := p.cfg
	o := listen.Options{
		Config: cfg, Inherited: inherited, Memory: budget.NewMemory(int64(cfg.Limits.MaxInFlight)), LackedRoom: p.metrics.LackedRoom, Log: p.log,
		Limiter: listen.NewLimiter(cfg.Limits.MaxConnections, limitRuntimeMemory(cfg.Limits.MaxInFlight)),
	}
	p.api, err = httpapi.New(httpapi.Options{
		Config: cfg, Store: p.store, Catalog: p.catalog, Cluster: p.cluster, Shipper: p.shipper, Metrics: p.metrics, Log: p.log, Memory: o.Memory,
	})
	if err != nil {
		return err
	}
	p.run(p.api.Core().Learn)
	if o.Handler = p.api; cfg.Server.NativeListen != "" {
		o.Native, err = native.New(native.Options{
			Config: cfg, Core: p.api.Core(), Catalog: p.catalog, Cluster: p.cluster, Limiter: o.Limiter, Metrics: p.metrics, Log: p.log,
		})
	}
	if err == nil {
		p.server, err = listen.Serve(o)
	}
	return err
}

func (p *proxy) reload(flags config.Flags) {
	cfg, err := config.Load(flags, os.Environ())
	if err == nil {
		err = p.apply(cfg)
	}
	if err != nil {
		p.log.Error().Err(err).Msg("the configuration was not reloaded; the old one stays")
		return
	}
	p.log.Info().Msg("reloaded the configuration")
	if keys := p.started.NeedRestart(cfg); keys != nil {
		p.log.Warn().Strs("keys", keys).Msg("these changes need a restart; SIGUSR2 makes one in place")
	}
}

// reloadChangedFiles tries each version of the files once. A certificate whose key has not been
// replaced yet fails, and is tried again when that has.
func (p *proxy) reloadChangedFiles() {
	versions := p.cfg.FileVersions()
	if versions == p.fileVersions {
		return
	}
	cfg, err := p.cfg.WithNewSecrets()
	if err == nil {
		err = p.apply(cfg)
	}
	if p.fileVersions = versions; err != nil {
		p.log.Error().Err(err).Msg("a secret or certificate file has changed and cannot be used; the old ones stay")
	} else {
		p.log.Info().Msg("picked up changed secret or certificate files")
	}
}

// apply changes nothing unless all that cfg names can be read.
func (p *proxy) apply(cfg *config.Config) error {
	upstream, err := clusterOptions(cfg)
	if err != nil {
		return err
	}
	if err := p.server.Reload(cfg); err != nil {
		return err
	}
	p.cluster.Reconfigure(upstream)
	p.catalog.Invalidate()
	p.api.Reload(cfg)
	p.cfg, p.fileVersions = cfg, cfg.FileVersions()
	return nil
}

// shutDown stops intake, then ships what is left. Requests in flight get half of the time at
// most, so that a slow sender cannot use up the shipper's. Another signal ends both.
func (p *proxy) shutDown(again <-chan os.Signal) error {
	notify(daemon.SdNotifyStopping)
	timeout := p.cfg.Server.ShutdownTimeout.Std()
	p.log.Info().Stringer("timeout", timeout).Int64("pending_rows", p.pendingRows()).Msg("stopping: intake ends, and what is pending is shipped")
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	go func() {
		select {
		case <-again:
			cancel()
		case <-ctx.Done():
		}
	}()
	intake, stop := context.WithTimeout(ctx, timeout/2)
	defer stop()
	p.api.EndStreams()
	p.server.Shutdown(intake)
	_ = p.shipper.FlushSome(ctx, func(q *wal.Queue) bool { return !q.Report().Paused }) // what is left is logged below
	err := p.stop()

	for _, table := range p.shipper.Status().Tables {
		if table.PendingSegments > 0 {
			p.log.Warn().Str("table", table.Table).Int64("pending_rows", table.PendingRows).Bool("paused", table.Paused).Str("last_error", table.LastError).
				Msg("rows remain on disk; they ship after the next start, or with `drain`")
		}
	}
	p.log.Info().Int64("pending_rows", p.pendingRows()).Msg("stopped")
	return err
}

func (p *proxy) pendingRows() (rows int64) {
	for _, q := range p.store.Queues() {
		rows += q.Report().PendingRows
	}
	return rows
}
