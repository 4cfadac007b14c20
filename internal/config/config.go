// Package config turns a TOML file, the environment and three flags into a checked Config.
//
// Every refusal names its key and none repeats a secret. A loaded Config is never changed, so any
// number of goroutines may read it; a reload is another Load.
package config

import (
	"strings"
	"time"
)

// Config is the whole configuration. docs/configuration.md describes each key.
type Config struct {
	Server      Server      `toml:"server"`
	ClickHouse  ClickHouse  `toml:"clickhouse"`
	Storage     Storage     `toml:"storage"`
	Shipping    Shipping    `toml:"shipping"`
	Barriers    Barriers    `toml:"barriers"`
	Idempotency Idempotency `toml:"idempotency"`
	Auth        Auth        `toml:"auth"`
	Limits      Limits      `toml:"limits"`
	Log         Log         `toml:"log"`
	Tables      []Table     `toml:"tables"`
	Producers   []Producer  `toml:"producers"`

	// flags are those that it was loaded with.
	flags Flags
}

// Server is how producers and operators reach the proxy.
type Server struct {
	// Listen may be empty when UnixSocket is set.
	Listen     string `toml:"listen"`
	UnixSocket string `toml:"unix_socket"`
	// NativeListen is empty if the native protocol is not served.
	NativeListen string `toml:"native_listen"`
	TLSCertFile  string `toml:"tls_cert_file"`
	TLSKeyFile   string `toml:"tls_key_file"`
	// AdminToken holds the content of AdminTokenFile after Load.
	AdminToken      Secret   `toml:"admin_token"`
	AdminTokenFile  string   `toml:"admin_token_file"`
	Pprof           bool     `toml:"pprof"`
	ShutdownTimeout Duration `toml:"shutdown_timeout"`
}

// ClickHouse is where rows go, and the account that ships them.
type ClickHouse struct {
	// URL holds no credentials, query or trailing slash after Load. See URLs.
	URL string `toml:"url"`
	// NativeAddress is as it was given. See NativeAddresses.
	NativeAddress string `toml:"native_address"`
	User          string `toml:"user"`
	// Password holds the content of PasswordFile after Load.
	Password     Secret `toml:"password"`
	PasswordFile string `toml:"password_file"`
	// Database is empty for the account's default.
	Database string `toml:"database"`
	// LearnTables holds patterns with commas between them, or LearnNone.
	LearnTables string `toml:"learn_tables"`
	CAFile      string `toml:"ca_file"`
	CertFile    string `toml:"cert_file"`
	KeyFile     string `toml:"key_file"`
}

// URLs returns the endpoints in order of preference.
func (c ClickHouse) URLs() []string { return strings.Split(c.URL, ",") }

// LearnNone is the value of LearnTables with which nothing is learnt ahead of its use.
const LearnNone = "none"

func (c ClickHouse) learnPatterns() []string {
	if c.LearnTables == LearnNone {
		return nil
	}
	patterns := strings.Split(c.LearnTables, ",")
	for i, text := range patterns {
		patterns[i] = strings.TrimSpace(text)
	}
	return patterns
}

// Learns reports whether the table "db.t" is to be learnt ahead of its use.
func (c ClickHouse) Learns(table string) bool { return matchesAny(c.learnPatterns(), table) }

// Storage bounds the log on disk.
type Storage struct {
	Dir     string `toml:"dir"`
	MaxDisk Size   `toml:"max_disk"`
	// MaxDiskPerTable is 0 for no bound but MaxDisk.
	MaxDiskPerTable Size     `toml:"max_disk_per_table"`
	SegmentSize     Size     `toml:"segment_size"`
	Retain          Duration `toml:"retain"`
}

// Shipping paces delivery.
type Shipping struct {
	Interval            Duration `toml:"interval"`
	MaxInterval         Duration `toml:"max_interval"`
	MaxBackoff          Duration `toml:"max_backoff"`
	Timeout             Duration `toml:"timeout"`
	LogFlushDelay       Duration `toml:"log_flush_delay"`
	ColumnWait          Duration `toml:"column_wait"`
	VerdictTimeout      Duration `toml:"verdict_timeout"`
	EnableDeduplication bool     `toml:"enable_deduplication"`
	DeduplicationWindow int      `toml:"deduplication_window"`
}

// Barriers say how long statements wait for the rows that were queued before them.
type Barriers struct {
	Reads         bool     `toml:"reads"`
	Timeout       Duration `toml:"timeout"`
	ChangeTimeout Duration `toml:"change_timeout"`
}

// Idempotency bounds the memory of producers' keys.
type Idempotency struct {
	MaxKeys int      `toml:"max_keys"`
	MaxAge  Duration `toml:"max_age"`
}

// Auth governs how callers' credentials are checked.
type Auth struct {
	CacheTTL Duration `toml:"cache_ttl"`
}

// Limits bound what callers can make the proxy hold.
type Limits struct {
	MaxBody         Size     `toml:"max_body"`
	MaxExpandedBody Size     `toml:"max_expanded_body"`
	MaxRow          Size     `toml:"max_row"`
	MaxDepth        int      `toml:"max_depth"`
	MaxInFlight     Size     `toml:"max_in_flight"`
	MaxTables       int      `toml:"max_tables"`
	MaxConnections  int      `toml:"max_connections"`
	HeaderTimeout   Duration `toml:"header_timeout"`
	ReadTimeout     Duration `toml:"read_timeout"`
}

// Log shapes the proxy's own messages.
type Log struct {
	Level  string `toml:"level"`
	Format string `toml:"format"`
}

// Table holds the options of the tables that Match covers.
type Table struct {
	Match           string            `toml:"match"`
	KeyByContent    bool              `toml:"key_by_content"`
	PassTokens      bool              `toml:"pass_tokens"`
	WaitForDelivery Duration          `toml:"wait_for_delivery"`
	MaxDisk         Size              `toml:"max_disk"`
	Settings        map[string]string `toml:"settings"`
}

// Producer is a caller that has no ClickHouse account and may only insert.
type Producer struct {
	Name string `toml:"name"`
	// Token holds the content of TokenFile after Load. When empty, the producer stands for
	// callers that bring no credentials.
	Token     Secret   `toml:"token"`
	TokenFile string   `toml:"token_file"`
	Tables    []string `toml:"tables"`
}

// Allows reports whether the producer may insert into the table "db.t".
func (p Producer) Allows(table string) bool { return matchesAny(p.Tables, table) }

func matchesAny(patterns []string, table string) bool {
	for _, pattern := range patterns {
		if matched, _ := glob(pattern, table); matched {
			return true
		}
	}
	return false
}

// Table returns the first entry that covers the table "db.t", or the zero Table.
func (c *Config) Table(name string) Table {
	for _, table := range c.Tables {
		if matched, _ := glob(table.Match, name); matched {
			return table
		}
	}
	return Table{}
}

// Default returns the configuration of a proxy that was told nothing.
func Default() *Config {
	return &Config{
		Server:     Server{Listen: "127.0.0.1:8124", ShutdownTimeout: Duration(10 * time.Second)},
		ClickHouse: ClickHouse{URL: "http://127.0.0.1:8123", User: "default", LearnTables: "*"},
		Storage:    Storage{Dir: "chproxy-wal-data", MaxDisk: 10 * GiB, SegmentSize: 32 * MiB},
		Shipping: Shipping{
			Interval:            Duration(time.Second),
			MaxInterval:         Duration(30 * time.Second),
			MaxBackoff:          Duration(10 * time.Second),
			Timeout:             Duration(5 * time.Minute),
			LogFlushDelay:       Duration(8 * time.Second),
			ColumnWait:          Duration(time.Minute),
			VerdictTimeout:      Duration(20 * time.Second),
			DeduplicationWindow: 10000,
		},
		Barriers:    Barriers{Reads: true, Timeout: Duration(5 * time.Second), ChangeTimeout: Duration(30 * time.Second)},
		Idempotency: Idempotency{MaxKeys: 1000000, MaxAge: Duration(24 * time.Hour)},
		Auth:        Auth{CacheTTL: Duration(5 * time.Minute)},
		Limits: Limits{
			MaxBody:         256 * MiB,
			MaxExpandedBody: GiB,
			MaxRow:          64 * MiB,
			MaxDepth:        64,
			MaxInFlight:     512 * MiB,
			MaxTables:       2000,
			MaxConnections:  4096,
			HeaderTimeout:   Duration(10 * time.Second),
			ReadTimeout:     Duration(30 * time.Second),
		},
		Log: Log{Level: "info", Format: "auto"},
	}
}
