package main

import (
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/config"
)

func TestTheKubernetesLimitCoversWhatTheRuntimeIsAllowedByDefault(t *testing.T) {
	manifest, err := os.ReadFile("../../deploy/kubernetes/sidecar.yaml")
	match := regexp.MustCompile(`limits: \{memory: (\d+)Mi}`).FindSubmatch(manifest)
	if match == nil {
		t.Fatal("no memory limit: ", err)
	}
	mib, _ := strconv.Atoi(string(match[1]))

	t.Setenv("GOMEMLIMIT", "")
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	limits := config.Default().Limits
	limitRuntimeMemory(limits.MaxInFlight)(limits.MaxConnections)
	if allowed := config.Size(debug.SetMemoryLimit(-1)); allowed <= limits.MaxInFlight || allowed > config.Size(mib)*config.MiB-outsideRuntime {
		t.Errorf("the runtime may use %s of the pod's %d MiB", allowed, mib)
	}
}
