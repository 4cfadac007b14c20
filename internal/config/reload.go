package config

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"syscall"
)

// readAtStart are the keys, or whole sections, that a reload does not apply in full.
var readAtStart = []string{
	"clickhouse.database", "storage", "idempotency", "log",
	"shipping.interval", "shipping.max_interval", "shipping.max_backoff", "shipping.timeout", "shipping.log_flush_delay",
	"shipping.column_wait", "shipping.enable_deduplication", "shipping.deduplication_window",
	"limits.max_row", "limits.max_depth", "limits.max_in_flight", "limits.max_tables", "limits.max_connections", "limits.header_timeout",
}

// NeedRestart returns the keys in which next differs from c, the configuration at start-up, and
// which a reload does not apply.
func (c *Config) NeedRestart(next *Config) (keys []string) {
	before, after := reflect.ValueOf(*c), reflect.ValueOf(*next)
	for i, section := range keysOf(before) {
		if before.Field(i).Kind() != reflect.Struct {
			continue
		}
		for j, name := range keysOf(before.Field(i)) {
			key := section + "." + name
			if (slices.Contains(readAtStart, section) || slices.Contains(readAtStart, key)) && !before.Field(i).Field(j).Equal(after.Field(i).Field(j)) {
				keys = append(keys, key)
			}
		}
	}
	if !reflect.DeepEqual(tablesAtStart(c.Tables), tablesAtStart(next.Tables)) {
		keys = append(keys, "tables.settings", "tables.max_disk")
	}
	return keys
}

// tablesAtStart leaves of the entries what the log and the shipper read once. An earlier entry
// counts too, since it hides later ones.
func tablesAtStart(tables []Table) (kept []Table) {
	for _, t := range slices.Backward(tables) {
		if len(kept) > 0 || t.MaxDisk != 0 || len(t.Settings) > 0 {
			kept = append(kept, Table{Match: t.Match, MaxDisk: t.MaxDisk, Settings: t.Settings})
		}
	}
	return kept
}

// FileVersions returns a text that changes when one of the secret or certificate files does.
func (c *Config) FileVersions() string {
	files := []string{
		c.Server.TLSCertFile, c.Server.TLSKeyFile, c.Server.AdminTokenFile,
		c.ClickHouse.PasswordFile, c.ClickHouse.CAFile, c.ClickHouse.CertFile, c.ClickHouse.KeyFile,
	}
	for _, p := range c.Producers {
		files = append(files, p.TokenFile)
	}
	var versions strings.Builder
	for _, file := range files {
		// Stat follows links, which is how Kubernetes swaps a secret.
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			fmt.Fprintln(&versions, file, info.Size(), info.Mode(), info.ModTime().UnixNano(), info.Sys().(*syscall.Stat_t).Ino)
		}
	}
	return versions.String()
}

// WithNewSecrets returns c with its secret files read again. The TOML file is not, since someone
// may be in the middle of editing it.
func (c *Config) WithNewSecrets() (*Config, error) {
	next := *c
	next.Producers = slices.Clone(c.Producers)
	for _, s := range next.secrets() {
		if s.file != "" {
			*s.value = ""
		}
	}
	if err := next.readSecrets(); err != nil {
		return nil, err
	}
	return &next, next.validate()
}
