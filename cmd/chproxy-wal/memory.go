package main

import (
	"os"
	"runtime/debug"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
)

// What the process may hold beside limits.max_in_flight, as docs/configuration.md states it.
const (
	fixedMemory      = 160 * config.MiB
	connectionMemory = 96 * config.KiB
	// outsideRuntime is the part of fixedMemory that Go's limit does not see: the program's own
	// text, and what is allocated while a collection runs.
	outsideRuntime = 48 * config.MiB
)

// limitRuntimeMemory has the garbage collector keep the process within what the configuration
// promises; left alone, it lets the heap grow to twice what is in use. The result raises the limit
// for a number of open connections. GOMEMLIMIT overrides both.
func limitRuntimeMemory(maxInFlight config.Size) func(connections int) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	limit := func(connections int) {
		debug.SetMemoryLimit(int64(maxInFlight + fixedMemory - outsideRuntime + config.Size(connections)*connectionMemory))
	}
	limit(0)
	return limit
}
