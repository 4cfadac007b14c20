package catalog

import (
	"context"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// This file is for tables that are learnt before anybody writes to them. They are kept on disk
// only, so that they take neither memory nor the place of a table in use.

// Learn asks the server about a table, and keeps the answer for an outage.
func (c *Catalog) Learn(ctx context.Context, endpoint *clickhouse.Endpoint, name segment.Table) error {
	if c.tables.Contains(name) {
		_, err := c.Since(ctx, endpoint, name, time.Now())
		return err
	}
	facts, source, err := c.readFacts(ctx, endpoint, name)
	if err != nil {
		return err
	}
	c.files.Lock()
	defer c.files.Unlock()
	if !c.tables.Contains(name) {
		var earlier history
		if f := readFile[tableFile](c.disk, c.disk.path(name)); f != nil {
			earlier = f.History
		}
		history, _ := earlier.after(source)
		writeFile(c.disk, c.disk.path(name), &tableFile{facts, history})
	}
	return nil
}

// Unlearn forgets a table, unless it is in use.
func (c *Catalog) Unlearn(name segment.Table) {
	c.files.Lock()
	defer c.files.Unlock()
	if !c.tables.Contains(name) {
		c.disk.remove(name)
	}
}

// Holds reports whether a table's schema is on disk.
func (c *Catalog) Holds(name segment.Table) bool {
	_, err := c.disk.fs.Stat(c.disk.path(name))
	return err == nil
}

// Confirmed reports whether a server has described the table since it came into use in this
// process. A schema that is only from disk may be of any age.
func (c *Catalog) Confirmed(name segment.Table) bool {
	s, ok := c.tables.Peek(name)
	return ok && s.current.Load().endpoint != ""
}
