package config

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	// A segment must stay within one ClickHouse block, or its insert is not atomic.
	maxSegmentSize = 128 * MiB
	// Parsers recurse once per level.
	maxDepth = 1000
)

func (c *Config) validate() error {
	return cmp.Or(
		c.Server.validate(),
		c.ClickHouse.validateNative(),
		need(c.ClickHouse.User != "", "clickhouse.user", "must not be empty"),
		together("clickhouse.cert_file", c.ClickHouse.CertFile, "clickhouse.key_file", c.ClickHouse.KeyFile),
		need(c.Storage.Dir != "", "storage.dir", "must not be empty"),
		quota("storage.max_disk", c.Storage.MaxDisk),
		quota("storage.max_disk_per_table", cmp.Or(c.Storage.MaxDiskPerTable, GiB)),
		positive("storage.segment_size", c.Storage.SegmentSize),
		need(c.Storage.SegmentSize <= maxSegmentSize, "storage.segment_size", "must be at most "+maxSegmentSize.String()),
		positive("shipping.interval", c.Shipping.Interval),
		positive("shipping.max_backoff", c.Shipping.MaxBackoff),
		positive("shipping.timeout", c.Shipping.Timeout),
		positive("shipping.column_wait", c.Shipping.ColumnWait),
		positive("shipping.verdict_timeout", c.Shipping.VerdictTimeout),
		positive("shipping.deduplication_window", c.Shipping.DeduplicationWindow),
		positive("barriers.timeout", c.Barriers.Timeout),
		positive("barriers.change_timeout", c.Barriers.ChangeTimeout),
		positive("idempotency.max_keys", c.Idempotency.MaxKeys),
		positive("idempotency.max_age", c.Idempotency.MaxAge),
		positive("limits.max_body", c.Limits.MaxBody),
		positive("limits.max_expanded_body", c.Limits.MaxExpandedBody),
		positive("limits.max_row", c.Limits.MaxRow),
		positive("limits.max_depth", c.Limits.MaxDepth),
		need(c.Limits.MaxDepth <= maxDepth, "limits.max_depth", "must be at most "+strconv.Itoa(maxDepth)),
		positive("limits.max_in_flight", c.Limits.MaxInFlight),
		positive("limits.max_tables", c.Limits.MaxTables),
		positive("limits.max_connections", c.Limits.MaxConnections),
		positive("limits.header_timeout", c.Limits.HeaderTimeout),
		positive("limits.read_timeout", c.Limits.ReadTimeout),
		oneOf("log.level", c.Log.Level, "debug", "info", "warn", "error"),
		oneOf("log.format", c.Log.Format, "auto", "json", "text"),
		c.ClickHouse.validateLearnTables(),
		c.validateTables(),
		c.validateProducers(),
	)
}

func (s Server) validate() error {
	hasPort := func(address string) bool {
		_, port, _ := net.SplitHostPort(address)
		_, err := strconv.ParseUint(port, 10, 16)
		return err == nil
	}
	return cmp.Or(
		need(hasPort(s.NativeListen) || s.NativeListen == "", "server.native_listen", `want an address such as "127.0.0.1:9001" or ":9001"`),
		need(hasPort(s.Listen) || s.Listen == "" && s.UnixSocket != "", "server.listen",
			`want an address such as "127.0.0.1:8124" or ":8124"`),
		together("server.tls_cert_file", s.TLSCertFile, "server.tls_key_file", s.TLSKeyFile),
		token("server.admin_token", s.AdminToken),
	)
}

// Local reports whether only this host, or this pod, can reach the listeners.
func (s Server) Local() bool {
	host, _, _ := net.SplitHostPort(s.Listen)
	return s.Listen == "" || host == "localhost" || net.ParseIP(host).IsLoopback()
}

var settingName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// The guarantees rest on the shipper's own values for these.
var reservedSettings = []string{
	"query", "query_id", "database", "user", "password", "session_id", "compress", "decompress",
	"async_insert", "wait_for_async_insert", "wait_end_of_query",
	"insert_deduplicate", "insert_deduplication_token",
}

func (c *Config) validateTables() (err error) {
	for i, table := range c.Tables {
		key := fmt.Sprintf("tables[%d]", i+1)
		err = cmp.Or(err, pattern(key+".match", table.Match), quota(key+".max_disk", cmp.Or(table.MaxDisk, GiB)))
		for name := range table.Settings {
			err = cmp.Or(err,
				need(settingName.MatchString(name), key+".settings", strconv.Quote(name)+" is not a setting's name"),
				need(!slices.Contains(reservedSettings, name), key+".settings."+name, "the proxy sets this itself"))
		}
	}
	return err
}

func (c *Config) validateProducers() (err error) {
	for i, p := range c.Producers {
		key := fmt.Sprintf("producers[%d]", i+1)
		err = cmp.Or(err,
			need(p.Name != "", key+".name", "must not be empty"),
			token(key+".token", p.Token),
			need(p.Token != "" || c.Server.Local(), key+".token",
				"may be left out only when server.listen is a loopback address, or empty beside server.unix_socket"),
			need(p.Token == "" || p.Token != c.Server.AdminToken, key+".token", "must differ from server.admin_token"),
			need(len(p.Tables) > 0, key+".tables", `must list what it may insert into, such as ["logs.*"]`))
		for _, table := range p.Tables {
			err = cmp.Or(err, pattern(key+".tables", table))
		}
		for _, earlier := range c.Producers[:i] {
			err = cmp.Or(err,
				need(p.Name != earlier.Name, key+".name", "must differ from the other producers' names"),
				need(p.Token != earlier.Token, key+".token", "must differ from that of "+strconv.Quote(earlier.Name)))
		}
	}
	return err
}

func need(ok bool, key, otherwise string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("%s: %s", key, otherwise)
}

func positive[N int | Size | Duration](key string, n N) error {
	return need(n > 0, key, "must be above zero")
}

// quota catches a forgotten unit, which would make the proxy refuse every insert.
func quota(key string, size Size) error {
	return need(size >= KiB, key, `must be at least 1 KiB; give a unit, as in "10GiB"`)
}

func oneOf(key, value string, choices ...string) error {
	return need(slices.Contains(choices, value), key, fmt.Sprintf("want one of %s, not %q", strings.Join(choices, ", "), value))
}

func together(key, value, otherKey, otherValue string) error {
	return need((value == "") == (otherValue == ""), key, "give both this and "+otherKey+", or neither")
}

func token(key string, s Secret) error {
	unfit := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }
	return need(!strings.ContainsFunc(s.Reveal(), unfit), key, "must not hold spaces or line breaks")
}

func (c ClickHouse) validateLearnTables() (err error) {
	for _, text := range c.learnPatterns() {
		err = cmp.Or(err, pattern("clickhouse.learn_tables", text))
	}
	return err
}

// pattern refuses a bare table name, which would silently match nothing.
func pattern(key, text string) error {
	_, err := glob(text, "")
	return need(err == nil && (strings.Contains(text, ".") || strings.HasPrefix(text, "*")), key,
		fmt.Sprintf(`want a pattern over "database.table", such as "logs.*", not %q`, text))
}
