package main

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/term"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/metrics"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/shipper"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// backend is everything behind the HTTP front end: a data directory that is being shipped.
type backend struct {
	metrics *metrics.Metrics
	store   *wal.Store
	cluster *clickhouse.Cluster
	catalog *catalog.Catalog
	shipper *shipper.Shipper

	stopped context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func startBackend(cfg *config.Config, log zerolog.Logger) (*backend, error) {
	upstream, err := clusterOptions(cfg)
	if err != nil {
		return nil, err
	}
	b := &backend{metrics: metrics.New(), cluster: clickhouse.NewCluster(upstream, log)}
	b.store, err = wal.Open(cfg.Storage.Dir, wal.Options{
		MaxBytes: int64(cfg.Storage.MaxDisk),
		MaxTableBytes: func(table segment.Table) int64 {
			return int64(cmp.Or(cfg.Table(table.String()).MaxDisk, cfg.Storage.MaxDiskPerTable))
		},
		SegmentBytes: int64(cfg.Storage.SegmentSize),
		MaxTables:    cfg.Limits.MaxTables,
		TableExists:  func(table segment.Table) bool { return b.catalog != nil && b.catalog.Exists(table) },
		Retain:       cfg.Storage.Retain.Std(),
		MaxKeys:      cfg.Idempotency.MaxKeys,
		MaxKeyAge:    cfg.Idempotency.MaxAge.Std(),
		Log:          log,
		FsyncSeconds: b.metrics.FsyncSeconds,
		FS:           newDisk(),
	})
	if err != nil {
		return nil, err
	}
	b.catalog, err = catalog.New(b.cluster, catalog.Options{
		Dir: filepath.Join(cfg.Storage.Dir, "schemas"), Database: cfg.ClickHouse.Database, MaxTables: cfg.Limits.MaxTables, Log: log,
	})
	if err != nil {
		return nil, cmp.Or(err, b.store.Close())
	}
	b.shipper = shipper.New(shipper.Options{
		Config: cfg, Store: b.store, Catalog: b.catalog, Cluster: b.cluster, Metrics: b.metrics, Log: log, Version: version,
	})
	b.metrics.Watch(b.shipper.Status)

	b.stopped, b.cancel = context.WithCancel(context.Background())
	b.run(b.cluster.Run)
	b.run(b.shipper.Run)
	return b, nil
}

// run starts work that lasts until stop.
func (b *backend) run(work func(context.Context)) { b.running.Go(func() { work(b.stopped) }) }

// stop ends shipping where it is and closes the directory.
func (b *backend) stop() error {
	b.cancel()
	b.running.Wait()
	return b.store.Close()
}

func clusterOptions(cfg *config.Config) (clickhouse.Options, error) {
	options := clickhouse.Options{Account: clickhouse.Credentials{User: cfg.ClickHouse.User, Password: cfg.ClickHouse.Password.Reveal()}}
	for _, text := range cfg.ClickHouse.URLs() {
		endpoint, err := url.Parse(text)
		if err != nil {
			return options, err
		}
		options.URLs = append(options.URLs, endpoint)
	}
	var err error
	options.TLS, err = cfg.ClickHouse.TLS()
	return options, err
}

func newLogger(cfg config.Log) zerolog.Logger {
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	log := zerolog.New(os.Stderr)
	if terminal := term.IsTerminal(int(os.Stderr.Fd())); cfg.Format == "text" || cfg.Format == "auto" && terminal {
		log = log.Output(zerolog.ConsoleWriter{Out: os.Stderr, TimeFormat: time.TimeOnly, NoColor: !terminal})
	}
	level, _ := zerolog.ParseLevel(cfg.Level) // the configuration has checked it
	return log.Level(level).With().Timestamp().Logger()
}
