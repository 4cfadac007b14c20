// Package check tries a configuration against its disk and its servers, and gives a fix for each
// fault that it finds. It touches none of the user's tables and takes no lock, so it may run beside
// a proxy. Run is safe for concurrent use.
package check

import (
	"context"
	"fmt"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
)

// Level says how bad a finding is.
type Level string

// The levels.
const (
	OK Level = "ok"
	// Warn means that the proxy works, with a weaker promise than it could give.
	Warn Level = "warn"
	// Fail means that rows would be refused, or would not ship.
	Fail Level = "fail"
)

// Finding is the result of one check. Its field names are a promise.
type Finding struct {
	Level   Level  `json:"level"`
	Subject string `json:"subject"`
	Text    string `json:"text"`
	// Fix is a statement to run or a step to take.
	Fix string `json:"fix,omitempty"`
}

type checker struct {
	cfg      *config.Config
	findings []Finding
}

func (c *checker) add(level Level, subject, fix, format string, args ...any) {
	c.findings = append(c.findings, Finding{level, subject, fmt.Sprintf(format, args...), fix})
}

// Run checks the named tables or, with none, those of the default database and those that the
// configuration's patterns cover. With prove it also tries the guarantee in a scratch table.
func Run(ctx context.Context, cfg *config.Config, cluster *clickhouse.Cluster, tables []string, prove bool) []Finding {
	c := &checker{cfg: cfg}
	c.listener()
	c.disk()
	for _, endpoint := range cluster.Endpoints() {
		if c.connection(ctx, endpoint) {
			c.records(ctx, endpoint)
			c.tables(ctx, cluster, endpoint, tables, prove)
		}
	}
	return c.findings
}

func (c *checker) listener() {
	server := c.cfg.Server
	switch _, err := server.TLS(); {
	case err != nil:
		c.add(Fail, "config", "name a readable PEM certificate and its key", "%v", err)
	case !server.Local() && c.cfg.ClickHouse.Password == "":
		c.add(Warn, "config", "give the ClickHouse account a password, or listen on 127.0.0.1",
			"the account has no password, so whoever reaches %s can insert, query and drop quarantined rows", server.Listen)
	default:
		c.add(OK, "config", "", "valid")
	}
}
