package main

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/listen"
)

// lookAtFilesEvery is how often the secret and certificate files are checked for a change.
const lookAtFilesEvery = time.Second

type serveCommand struct {
	configFlags
	// Trial is how a running proxy asks a binary whether it can take over. Later releases must keep it.
	Trial bool `hidden:""`
}

func (serveCommand) Help() string {
	return `Flags beat CHPROXY_WAL_<SECTION>_<KEY> variables, which beat the file.

SIGHUP reloads the configuration, and logs the changed keys that need a restart. Changed secret and certificate files are picked up without it.

SIGUSR2 restarts in place, with the binary and the configuration that are on disk then. Sockets and idle connections stay open. If either is bad, the proxy goes on as it is and logs why.

SIGTERM stops intake and ships for up to server.shutdown_timeout; a second one stops at once. What remains is shipped after the next start.

Example:

	chproxy-wal serve --clickhouse http://db.internal:8123 --data-dir /var/lib/chproxy-wal`
}

// signals each have a channel of their own, so that none can crowd out another.
type signals struct{ stop, reload, restart chan os.Signal }

func (s signals) listen() {
	signal.Notify(s.stop, syscall.SIGINT, syscall.SIGTERM)
	signal.Notify(s.reload, syscall.SIGHUP)
	signal.Notify(s.restart, syscall.SIGUSR2)
}

func (c *serveCommand) Run() error {
	received := signals{make(chan os.Signal, 2), make(chan os.Signal, 1), make(chan os.Signal, 1)}
	received.listen()
	sockets, err := listen.Inherit(func() string {
		cfg, err := c.load()
		if err != nil {
			return "" // the error comes again below
		}
		return cfg.Server.NativeListen
	})
	if err != nil {
		return err
	}
	flags := sockets.Configure(c.values())
	cfg, err := config.Load(flags, os.Environ())
	if err != nil {
		return err
	}
	if c.Trial {
		return answerTrial(cfg, sockets)
	}
	binary := findProgram()
	for {
		p, err := startProxy(cfg, sockets)
		if err != nil {
			return err
		}
		if restart, err := p.serve(flags, binary, received); !restart {
			return errors.Join(err, p.shutDown(received.stop))
		}
		if sockets, err = p.handOver(); err != nil {
			return err
		}
		if err = binary.replace(sockets, received); err == nil {
			return nil
		}
		p.log.Error().Err(err).Msg("the new binary could not be run; the old one goes on")
		cfg = p.cfg
		received.listen()
	}
}

// serve returns when the proxy is to stop, or is ready for a restart in place.
func (p *proxy) serve(flags config.Flags, binary program, received signals) (restart bool, err error) {
	files := time.NewTicker(lookAtFilesEvery)
	defer files.Stop()
	notify(daemon.SdNotifyReady)
	for {
		select {
		case err := <-p.server.Failed():
			return false, err
		case <-received.stop:
			return false, nil
		case <-files.C:
			p.reloadChangedFiles()
		case <-received.reload:
			notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
			p.reload(flags)
			notify(daemon.SdNotifyReady)
		case <-received.restart:
			notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
			if err := p.prepareRestart(binary); err != nil {
				p.log.Error().Err(err).Msg("not restarted; the old binary and configuration go on")
				notify(daemon.SdNotifyReady)
			} else if len(received.stop) == 0 {
				return true, nil
			}
		}
	}
}

// notify tells systemd of a new state, if that has asked for it.
func notify(state string) {
	_, _ = daemon.SdNotify(false, state) // systemd reports a service that it has not heard from
}
