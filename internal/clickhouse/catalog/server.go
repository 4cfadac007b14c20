package catalog

import (
	"context"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
)

// serverTrustFor lets the tables that load at about the same time share one look at the server.
const serverTrustFor = 10 * time.Second

// Server is what a server says of itself to our account.
type Server struct {
	clickhouse.Account
	// Profile holds the account's parse settings.
	Profile map[string]string `json:"profile"`
	// Steering holds the settings that steer inserts. Which exist depends on the version.
	Steering map[string]clickhouse.ProfileSetting `json:"steering"`
	// Values are those of all settings. They are many, and are not kept on disk.
	Values map[string]string `json:"-"`
	// Windows are its defaults for the deduplication settings of tables, as far as we may read them.
	Windows map[string]int `json:"window_defaults"`
}

// Reads reports whether the server has an input format.
func (s *Server) Reads(name string) bool { return slices.Contains(s.Formats, name) }

// KnowsPlainWindow reports whether the account may read the default window of a table that is not replicated.
func (s *Server) KnowsPlainWindow() bool {
	_, known := s.Windows[plainWindow]
	return known
}

// Nearest returns the value nearest to the wanted one that the account's profile allows for a
// setting, and whether a statement may name the setting at all.
func (s *Server) Nearest(name, wanted string) (value string, settable bool) {
	setting, exists := s.Steering[name]
	if !exists {
		return wanted, false
	} else if setting.Fixed {
		return setting.Value, false
	}
	number, _ := strconv.ParseFloat(wanted, 64) // only numbers have bounds
	if least, err := strconv.ParseFloat(setting.Min, 64); err == nil && number < least {
		return setting.Min, true
	}
	if most, err := strconv.ParseFloat(setting.Max, 64); err == nil && number > most {
		return setting.Max, true
	}
	return wanted, true
}

// Forbids reports whether the account's profile keeps a setting from having the wanted value.
func (s *Server) Forbids(name, wanted string) bool {
	value, _ := s.Nearest(name, wanted)
	return value != wanted
}

type serverSlot struct {
	*Server
	endpoint *clickhouse.Endpoint
	time     time.Time
}

// home is what must be known without a table: the default database of an account, and its server.
type home struct {
	User     string `json:"user"`
	Database string `json:"database"`
	About
}

// Database returns the database of a request that names none. If the server has never been
// reached, that is "default".
func (c *Catalog) Database() string {
	if c.options.Database != "" {
		return c.options.Database
	}
	user := c.cluster.Account().User
	if h := c.home.Load(); h != nil && h.User == user {
		return h.Database
	}
	if endpoint := c.cluster.Pick(); endpoint != nil {
		ctx, cancel := context.WithTimeout(context.Background(), recheckTimeout)
		defer cancel()
		if server, err := c.readServer(ctx, endpoint); err == nil {
			return server.Database
		}
	}
	return "default"
}

func (c *Catalog) readServer(ctx context.Context, endpoint *clickhouse.Endpoint) (*Server, error) {
	s := c.server.Load()
	if s != nil && s.endpoint == endpoint && time.Since(s.time) < serverTrustFor && s.time.UnixNano() >= c.invalidated.Load() {
		return s.Server, nil
	}
	load := c.loads.DoChan(endpoint.ID(), func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
		defer cancel()
		asked, user := time.Now(), c.cluster.Account().User
		server, err := askServer(ctx, endpoint.Server())
		if err != nil {
			return nil, err
		}
		if s != nil && reflect.DeepEqual(s.Server, server) {
			// All tables share one copy.
			server = s.Server
		}
		c.server.Store(&serverSlot{server, endpoint, asked})
		h := &home{user, server.Database, aboutOf(server)}
		if old := c.home.Swap(h); old == nil || *old != *h {
			c.disk.writeHome(h)
		}
		return server, nil
	})
	select {
	case result := <-load:
		server, _ := result.Val.(*Server)
		return server, result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

var steersInserts = regexp.MustCompile(clickhouse.SteersInserts)

func askServer(ctx context.Context, describer clickhouse.Describer) (*Server, error) {
	parse := format.ProfileSettings()
	account, err := describer.Account(ctx)
	if err != nil {
		return nil, err
	}
	server := &Server{Account: account, Profile: map[string]string{}, Steering: map[string]clickhouse.ProfileSetting{}, Values: map[string]string{}}
	server.Settings = nil
	for _, s := range account.Settings {
		server.Values[s.Name] = s.Value
		// Only these go to disk, since another setting could hold a secret.
		if slices.Contains(parse, s.Name) || s.Changed && format.IsParseSetting(s.Name) {
			server.Profile[s.Name] = s.Value
		}
		if steersInserts.MatchString(s.Name) {
			server.Steering[s.Name] = s
		}
	}
	server.Windows, err = readWindows(ctx, describer, "")
	return server, err
}

// readWindows leaves out the defaults that the account may not read.
func readWindows(ctx context.Context, describer clickhouse.Describer, cluster string) (map[string]int, error) {
	windows := map[string]int{}
	for _, names := range [][]string{{plainWindow}, {replicatedWindow, replicatedSeconds}} {
		defaults, err := describer.WindowDefaults(ctx, cluster, names[0] == replicatedWindow)
		if err != nil && !clickhouse.ClosedToUs(err) {
			return nil, err
		}
		for _, name := range names {
			if value, ok := defaults[name]; ok {
				windows[name] = value
			}
		}
	}
	return windows, nil
}
