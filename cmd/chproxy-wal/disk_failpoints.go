//go:build failpoints

package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/faultfs"
	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
)

// newDisk, in a binary built for the crash tests, obeys FAILPOINT=action:point:n. The actions
// before and after kill the process around the point's nth use; skip leaves out every point that
// starts with the text.
func newDisk() vfs.FS {
	spec := strings.Split(os.Getenv("FAILPOINT"), ":")
	if len(spec) != 3 {
		return vfs.OS{}
	}
	action, target := spec[0], spec[1]
	nth, _ := strconv.ParseInt(spec[2], 10, 64)
	var uses atomic.Int64
	disk := faultfs.Wrap(vfs.OS{})
	disk.Set(func(point faultfs.Point, _ string, step func() error) error {
		if action == "skip" && strings.HasPrefix(string(point), target) {
			return nil
		}
		if string(point) != target || uses.Add(1) != nth {
			return step()
		}
		if action == "after" {
			_ = step() // the crash hides the outcome either way
		}
		fmt.Fprintf(os.Stderr, "failpoint: killed %s %s\n", action, point)
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // nothing runs after it
		select {}
	})
	return disk
}
