package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/listen"
)

// A restart in place has three steps. The new binary is tried as a child, which reads the new
// configuration and opens nothing. Then this program hands its sockets over and closes the data
// directory. Last, it replaces itself by exec.

const (
	// trialPassed starts what a binary prints when it can take over. Its data directory follows.
	trialPassed  = "can take over "
	trialTimeout = 30 * time.Second
	// settleTimeout is how long INSERTs that are under way get to end. One that takes longer is
	// settled by the next program, as after a crash.
	settleTimeout = time.Second
)

// program is the path by which this one was started. Links in it are followed only at the restart,
// since swapping one is a common way to upgrade.
type program string

func findProgram() program {
	path, err := exec.LookPath(os.Args[0])
	if err != nil {
		path, _ = os.Executable() // without one, the trial fails and says so
	}
	path, _ = filepath.Abs(path) // the same
	return program(path)
}

// answerTrial is the child's side.
func answerTrial(cfg *config.Config, held listen.Sockets) error {
	_, serverErr := cfg.Server.TLS()
	_, upstreamErr := clusterOptions(cfg)
	if err := cmp.Or(serverErr, upstreamErr, held.TryOthers(cfg.Server)); err != nil {
		return err
	}
	_, err := fmt.Print(trialPassed, cfg.Storage.Dir)
	return err
}

// try returns why the binary and the configuration on disk cannot take over the directory, or nil.
func (binary program) try(ctx context.Context, held listen.Sockets, dir string) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	var answer, complaint bytes.Buffer
	child := exec.CommandContext(ctx, string(binary), slices.Concat(os.Args[1:], []string{"--trial"})...)
	child.Env, child.Stdout, child.Stderr, child.WaitDelay = append(os.Environ(), held.Variable()), &answer, &complaint, time.Second
	err := child.Run()
	nextDir, passed := strings.CutPrefix(answer.String(), trialPassed)
	switch {
	case err != nil:
		return fmt.Errorf("trying %s: %w: %.1000s", binary, err, bytes.TrimSpace(complaint.Bytes()))
	case !passed:
		return fmt.Errorf("%s does not answer as chproxy-wal would", binary)
	case !isSameFile(dir, nextDir):
		return errors.New("storage.dir has changed, which would leave the pending rows behind; stop the proxy, and move or drain the directory")
	}
	return nil
}

func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// prepareRestart does all that can be done while requests are still served.
func (p *proxy) prepareRestart(binary program) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if err := binary.try(ctx, p.server.Sockets(), p.started.Storage.Dir); err != nil {
		return err
	}
	p.log.Info().Int64("pending_rows", p.pendingRows()).Msg("restarting in place")
	requests, cancel := context.WithTimeout(ctx, p.cfg.Server.ShutdownTimeout.Std())
	defer cancel()
	p.server.PrepareHandOver(requests)
	return nil
}

// handOver stops the proxy without shipping its backlog. Callers wait from now on.
func (p *proxy) handOver() (listen.Sockets, error) {
	requests, cancel := context.WithTimeout(context.Background(), max(time.Second, p.cfg.Server.ShutdownTimeout.Std()/2))
	defer cancel()
	p.api.EndStreams()
	sockets, err := p.server.HandOver(requests)
	inserts, cancel := context.WithTimeout(context.Background(), settleTimeout)
	defer cancel()
	p.shipper.Settle(inserts)
	if err := p.stop(); err != nil {
		p.log.Warn().Err(err).Msg("the data directory was not closed cleanly; the next program recovers it")
	}
	return sockets, err
}

// replace returns only if the exec fails, or with nil if the proxy was told to stop meanwhile.
func (binary program) replace(sockets listen.Sockets, received signals) error {
	// These stay ignored through the exec, and would else kill a program that does not listen for them yet.
	signal.Ignore(syscall.SIGHUP, syscall.SIGUSR2)
	if signal.Stop(received.stop); len(received.stop) > 0 {
		return nil
	}
	return syscall.Exec(string(binary), os.Args, append(os.Environ(), sockets.Variable()))
}
