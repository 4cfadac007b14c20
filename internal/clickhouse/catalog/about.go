package catalog

import (
	"context"
	"maps"
	"slices"
	"strings"
)

// About is what the server last said of itself. It is kept on disk.
type About struct {
	Version string `json:"version"`
	Zone    string `json:"zone"`
	// Settings are the names of all its settings, each between two spaces.
	Settings string `json:"settings"`
}

func aboutOf(s *Server) About {
	return About{s.Version, s.Zone, " " + strings.Join(slices.Sorted(maps.Keys(s.Values)), " ") + " "}
}

// About asks the server only if it has never answered. It reports whether there is an answer.
func (c *Catalog) About() (About, bool) {
	if h := c.home.Load(); h != nil && h.Version != "" {
		return h.About, true
	}
	if endpoint := c.cluster.Pick(); endpoint != nil {
		// With nothing to fall back on, a slow server is worth waiting for.
		ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
		defer cancel()
		if server, err := c.readServer(ctx, endpoint); err == nil {
			return aboutOf(server), true
		}
	}
	return About{}, false
}

// LacksSetting reports whether the server is known to have no setting of this name.
func (c *Catalog) LacksSetting(name string) bool {
	if s := c.server.Load(); s != nil {
		_, has := s.Values[name]
		return !has
	}
	h := c.home.Load()
	return h != nil && h.Settings != "" && !strings.Contains(h.Settings, " "+name+" ")
}
