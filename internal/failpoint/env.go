//go:build failpoints

package failpoint

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
)

// A binary built with this tag obeys FAILPOINT=action:point:n. The actions before and after kill
// the process around the point's nth use; skip leaves out every point that starts with the text.
func init() {
	spec := strings.Split(os.Getenv("FAILPOINT"), ":")
	if len(spec) != 3 {
		return
	}
	action, target := spec[0], spec[1]
	nth, _ := strconv.ParseInt(spec[2], 10, 64)
	var uses atomic.Int64
	Set(func(point Point, _ string, step func() error) error {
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
}
