// Package failpoint lets tests watch, hold, fail or crash each step on which durability rests.
// With no hook set, a step costs one atomic load more. It is safe for concurrent use.
package failpoint

import "sync/atomic"

// Point names a step.
type Point string

// The steps. A path is the file or directory acted on, or for Send the token.
const (
	CreateSegment Point = "create-segment"
	SyncNewDir    Point = "sync-new-dir"
	WriteLog      Point = "write-log"
	SyncLog       Point = "sync-log"
	SaveKeys      Point = "save-keys"
	RenameMarker  Point = "rename-marker"
	SyncMarker    Point = "sync-marker"
	Send          Point = "send"
	WriteAside    Point = "write-aside"
	MoveEntry     Point = "move-entry"
	SyncMove      Point = "sync-move"
	RemoveLog     Point = "remove-log"
	SyncRemoval   Point = "sync-removal"
)

// Points lists every step.
var Points = []Point{
	CreateSegment, SyncNewDir, WriteLog, SyncLog, SaveKeys, RenameMarker, SyncMarker, Send,
	WriteAside, MoveEntry, SyncMove, RemoveLog, SyncRemoval,
}

// Hook runs in place of a step, and decides whether and when to call it.
type Hook func(point Point, path string, step func() error) error

var hook atomic.Pointer[Hook]

// Set installs a hook for the whole process and returns the function that removes it.
func Set(h Hook) (remove func()) {
	hook.Store(&h)
	return func() { hook.Store(nil) }
}

// Do runs a step.
func Do(point Point, path string, step func() error) error {
	if h := hook.Load(); h != nil {
		return (*h)(point, path, step)
	}
	return step()
}
