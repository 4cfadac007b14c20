package clickhouse

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// maxListed keeps the list of tables within maxReply.
const maxListed = 50000

// Listed is a table that can take inserts.
type Listed struct {
	segment.Table
	// Definition is a hash, which changes with the table's CREATE statement.
	Definition string `json:"definition"`
}

// Tables lists the tables that our account can see: those of one database first, and within that
// order the newest first.
func (e *Endpoint) Tables(ctx context.Context, first string) ([]Listed, error) {
	return Select[Listed](ctx, e, fmt.Sprintf(
		"SELECT database, name, hex(cityHash64(create_table_query)) AS definition FROM system.tables WHERE "+inOwnDatabases+
			" AND engine NOT IN ('View', 'Dictionary', 'Merge') AND NOT startsWith(name, '.inner')"+
			" ORDER BY database != %s, metadata_modification_time DESC, name LIMIT %d", QuoteString(first), maxListed))
}

// insertGrant matches a line of SHOW GRANTS. Its groups are the database and the table, each
// followed by the star that makes it a prefix.
var insertGrant = regexp.MustCompile(`(?m)^GRANT (?:.*, )?(?:INSERT|ALL)\b.* ON ` + grantName + `\.` + grantName + ` TO `)

const grantName = "(\\w*|`(?:[^`\\\\]|\\\\.)*`)(\\*?)"

// MayInsert returns a test for the tables that our account has been granted INSERT on. It errs on
// the side of yes, so it must not be used to admit anyone.
func (e *Endpoint) MayInsert(ctx context.Context) (func(segment.Table) bool, error) {
	reply, err := e.Query(ctx, Query{SQL: "SHOW GRANTS FINAL FORMAT TabSeparatedRaw"})
	if code := Code(err); code != 0 && !Has(code, Overload|WrongCredentials) {
		// Older servers do not know FINAL, and without it the grants of roles are missing.
		return func(segment.Table) bool { return true }, nil
	}
	grants := insertGrant.FindAllStringSubmatch(string(reply), -1)
	covers := func(granted, star, name string) bool {
		if strings.HasPrefix(granted, "`") {
			granted, _, _ = chtype.Unquote(granted)
		}
		return granted == name || star != "" && strings.HasPrefix(name, granted)
	}
	return func(t segment.Table) bool {
		return slices.ContainsFunc(grants, func(g []string) bool { return covers(g[1], g[2], t.Database) && covers(g[3], g[4], t.Name) })
	}, err
}
