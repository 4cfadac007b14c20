package catalog

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
)

// serverTrustFor lets the tables that load at about the same time share one look at the server.
const serverTrustFor = 10 * time.Second

// Server is what a server says of itself to our account.
type Server struct {
	Version  string `json:"version"`
	Zone     string `json:"zone"`
	Database string `json:"database"`
	// Profile holds the account's parse settings.
	Profile map[string]string `json:"profile"`
	// Formats are those that it reads.
	Formats []string `json:"formats"`
	// Settings are the names of those that steer inserts; which exist depends on the version.
	Settings []string `json:"settings"`
	// Windows are its defaults for the deduplication settings of MergeTree tables.
	Windows map[string]int `json:"windows"`
}

// Reads reports whether the server has an input format.
func (s *Server) Reads(name string) bool { return slices.Contains(s.Formats, name) }

type serverSlot struct {
	*Server
	endpoint *clickhouse.Endpoint
	time     time.Time
}

// home is the default database of an account.
type home struct {
	User     string `json:"user"`
	Database string `json:"database"`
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
		server, err := askServer(ctx, endpoint)
		if err != nil {
			return nil, err
		}
		c.server.Store(&serverSlot{server, endpoint, asked})
		h := &home{user, server.Database}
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

type setting struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Changed uint8  `json:"changed"`
}

func askServer(ctx context.Context, endpoint *clickhouse.Endpoint) (*Server, error) {
	server, err := clickhouse.SelectOne[Server](ctx, endpoint,
		"SELECT version() AS version, timezone() AS zone, currentDatabase() AS database,"+
			" (SELECT arraySort(groupArray(name)) FROM system.formats WHERE is_input) AS formats")
	if err != nil {
		return nil, err
	}
	parse := format.ProfileSettings()
	quoted := make([]string, len(parse))
	for i, name := range parse {
		quoted[i] = clickhouse.QuoteString(name)
	}
	const steersInserts = "match(name, 'insert|dedup|^input_format_(binary|max_block)')"
	settings, err := clickhouse.Select[setting](ctx, endpoint, "SELECT name, value, changed FROM system.settings WHERE changed OR "+
		steersInserts+" OR has(["+strings.Join(quoted, ", ")+"], name) ORDER BY name")
	if err != nil {
		return nil, err
	}
	server.Profile = map[string]string{}
	for _, s := range settings {
		server.Settings = append(server.Settings, s.Name)
		// Only these are kept: another setting could hold a secret, and all of this goes to disk.
		if slices.Contains(parse, s.Name) || s.Changed != 0 && format.IsParseSetting(s.Name) {
			server.Profile[s.Name] = s.Value
		}
	}

	// An account that may not read the defaults gets the lowest that ClickHouse has shipped with.
	server.Windows = map[string]int{replicatedWindow: 100, replicatedSeconds: 3600}
	windows, err := clickhouse.Select[setting](ctx, endpoint, "SELECT name, value FROM system.merge_tree_settings WHERE name LIKE '%deduplication_window%'")
	if err != nil && clickhouse.Code(err) != proto.ErrAccessDenied {
		return nil, err
	}
	for _, s := range windows {
		server.Windows[s.Name], _ = strconv.Atoi(s.Value) // anything else counts as no window
	}
	return &server, nil
}
