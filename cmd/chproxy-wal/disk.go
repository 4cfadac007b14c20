//go:build !failpoints

package main

import "github.com/chproxy-wal/chproxy-wal/internal/vfs"

func newDisk() vfs.FS { return vfs.OS{} }
