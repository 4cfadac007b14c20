package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/display"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
)

type operatorCommands struct {
	Status     statusCommand     `cmd:"" group:"On a running proxy:" help:"Show what is pending, what is stuck, why, and what to do."`
	Shipments  shipmentsCommand  `cmd:"" group:"On a running proxy:" help:"List recent INSERTs, and the parts they created."`
	Flush      flushCommand      `cmd:"" group:"On a running proxy:" help:"Ship everything now, and wait for it."`
	Pause      pauseCommand      `cmd:"" group:"On a running proxy:" help:"Stop shipping to a table. Inserts are still accepted."`
	Resume     resumeCommand     `cmd:"" group:"On a running proxy:" help:"Ship to a paused table again."`
	SetAside   setAsideCommand   `cmd:"" group:"On a running proxy:" help:"Move a stuck table's rows to quarantine, or into another table."`
	Quarantine quarantineCommand `cmd:"" group:"On a running proxy:" help:"Read, replay or drop rows that ClickHouse would not take."`
	Resend     resendCommand     `cmd:"" group:"On a running proxy:" help:"Send retained segments again, after ClickHouse lost them."`

	Verify verifyCommand `cmd:"" group:"On a stopped proxy's directory:" help:"Check every checksum."`
	Dump   dumpCommand   `cmd:"" group:"On a stopped proxy's directory:" help:"Print a table's pending rows as JSON lines."`
	Drain  drainCommand  `cmd:"" group:"On a stopped proxy's directory:" help:"Ship everything, and exit."`

	Check   checkCommand   `cmd:"" help:"Try the configuration, disk, connection, grants and tables."`
	Version versionCommand `cmd:"" help:"Print the version."`
}

// An exit code of 1 means that the command itself failed. These mean that it worked, and say what
// it found. 2 is left to the Go runtime's crashes.
const (
	exitWaiting   = 3
	exitAttention = 4
)

// finding is a command's outcome that has an exit code of its own.
type finding struct {
	code    int
	message string
}

func found(code int, format string, args ...any) error {
	return finding{code, fmt.Sprintf(format, args...)}
}

func (f finding) Error() string { return f.message }

// conclude ends the process after a command's error, which may quote a server.
func conclude(err error) {
	if err == nil {
		return
	}
	outcome, ok := errors.AsType[finding](err)
	if !ok {
		outcome.code = 1
	}
	if err.Error() != "" {
		display.Line(os.Stderr, "chproxy-wal: %s", strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	os.Exit(outcome.code)
}

type configFlags struct {
	Config     string `env:"CHPROXY_WAL_CONFIG" placeholder:"FILE" help:"TOML file; see config.example.toml."`
	Listen     string `placeholder:"127.0.0.1:8124" help:"Overrides server.listen."`
	ClickHouse string `name:"clickhouse" placeholder:"http://127.0.0.1:8123" help:"Overrides clickhouse.url."`
	DataDir    string `placeholder:"DIR" help:"Overrides storage.dir."`
}

func (f configFlags) values() config.Flags {
	return config.Flags{File: f.Config, Listen: f.Listen, ClickHouse: f.ClickHouse, DataDir: f.DataDir}
}

func (f configFlags) load() (*config.Config, error) { return config.Load(f.values(), os.Environ()) }

// directoryFlags are those of configFlags that find a data directory.
type directoryFlags struct {
	Config  string `env:"CHPROXY_WAL_CONFIG" placeholder:"FILE" help:"The proxy's TOML file."`
	DataDir string `placeholder:"DIR" help:"Overrides storage.dir."`
}

func (f directoryFlags) load() (*config.Config, error) {
	return configFlags{Config: f.Config, DataDir: f.DataDir}.load()
}

type jsonFlag struct {
	JSON bool `name:"json" help:"Print JSON."`
}

// show prints a report as JSON if that was asked for, and otherwise in words.
func show[Report any](f jsonFlag, report Report, words func()) error {
	if f.JSON {
		return display.JSON(os.Stdout, report)
	}
	words()
	return nil
}

func say(format string, args ...any) { display.Line(os.Stdout, format, args...) }
