package main

import (
	"runtime"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

type versionCommand struct{ jsonFlag }

func (versionCommand) Help() string {
	return `Example:

	chproxy-wal version --json | jq -r .version`
}

func (c *versionCommand) Run() error {
	build := struct {
		Version  string `json:"version"`
		Format   int    `json:"format"`
		Go       string `json:"go"`
		Platform string `json:"platform"`
	}{version, segment.Version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	return show(c.jsonFlag, build, func() {
		say("chproxy-wal %s (stored format %d, %s, %s)", build.Version, build.Format, build.Go, build.Platform)
	})
}
