package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

const queryTimeout = 15 * time.Second

var oldestVersion = []int{24, 8}

func ask(ctx context.Context, endpoint *clickhouse.Endpoint, sql string) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	_, err := endpoint.Query(ctx, clickhouse.Query{SQL: sql})
	return err
}

func (c *checker) grant(privilege, object string) string {
	return fmt.Sprintf("GRANT %s ON %s TO %s", privilege, object, clickhouse.QuoteName(c.cfg.ClickHouse.User))
}

// connection reports whether the endpoint can be asked further.
func (c *checker) connection(ctx context.Context, endpoint *clickhouse.Endpoint) bool {
	const subject = "connection"
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if err := endpoint.Ping(ctx); err != nil {
		c.add(Fail, subject, "start ClickHouse, or set clickhouse.url to its HTTP port (8123, or 8443 for https)", "%v", err)
		return false
	}
	server, err := clickhouse.SelectOne[struct{ Version string }](ctx, endpoint, "SELECT version() AS Version")
	if err != nil {
		c.add(Fail, subject, "check clickhouse.user and clickhouse.password, and that the account is not read-only", "%s: %v", endpoint, err)
		return false
	}
	var year, month int
	if _, err := fmt.Sscanf(server.Version, "%d.%d", &year, &month); err != nil || slices.Compare([]int{year, month}, oldestVersion) < 0 {
		c.add(Warn, subject, "upgrade ClickHouse", "%s runs %s, and %d.%d is the oldest supported", endpoint, server.Version, oldestVersion[0], oldestVersion[1])
		return true
	}
	c.add(OK, subject, "", "%s runs ClickHouse %s and admits %s", endpoint, server.Version, c.cfg.ClickHouse.User)
	return true
}

// records checks the system tables from which a lost reply is settled.
func (c *checker) records(ctx context.Context, endpoint *clickhouse.Endpoint) {
	const subject, cost = "grants", "a lost reply that no deduplication window covers can then double rows"
	before := len(c.findings)
	if clickhouse.Code(ask(ctx, endpoint, "SYSTEM FLUSH LOGS")) == proto.ErrAccessDenied {
		c.add(Warn, subject, c.grant("SYSTEM FLUSH LOGS", "*.*"), "the account may not flush the logs, so they cannot show that an insert stored nothing")
	}
	for _, name := range []string{"processes", "parts", "query_log", "part_log"} {
		switch err := ask(ctx, endpoint, "SELECT * FROM system."+name+" LIMIT 0"); {
		case err == nil:
		case clickhouse.Code(err) == proto.ErrAccessDenied:
			c.add(Warn, subject, c.grant("SELECT", "system."+name), "system.%s is closed to the account; %s", name, cost)
		case clickhouse.Code(err) == proto.ErrUnknownTable:
			c.add(Warn, subject, "add <"+name+"> to the server's configuration",
				"system.%s is off or not yet created; %s", name, cost)
		default:
			c.add(Warn, subject, "see the server's log", "system.%s cannot be read: %v", name, err)
		}
	}
	if len(c.findings) == before {
		c.add(OK, subject, "", "system.processes, parts, query_log and part_log are readable, and the logs can be flushed")
	}
}
