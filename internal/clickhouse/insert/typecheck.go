package insert

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

// An INSERT ... SELECT casts to whatever types the table has, and a cast can cut a number short. But
// the server that gets it may be a replica that lags, or its table may have changed since it was
// described. So the SELECT checks the types, as the server does by itself for a typed header.

const otherTypes = "a column has another type than when the table was described"

// typeCheck returns a condition that holds for every row, or fails the INSERT before its first row.
func (r *Request) typeCheck() string {
	var names, types []string
	for _, column := range r.table.Columns {
		if slices.Contains(r.insert.Columns, column.Name) {
			names, types = append(names, column.Name), append(types, clickhouse.RestoreBytes(column.Type))
		}
	}
	// A profile can make the subquery return no row, and a NULL here would drop all of ours.
	return fmt.Sprintf("throwIf(ifNull((SELECT max(transform(name, [%s], [%s], type) != type) FROM system.columns WHERE database = %s AND table = %s), 0), '%s') = 0",
		clickhouse.QuoteStrings(names), clickhouse.QuoteStrings(types), clickhouse.QuoteString(r.table.Name.Database), clickhouse.QuoteString(r.table.Name.Name), otherTypes)
}

// FoundOtherTypes reports whether an INSERT has failed its check of the table's types.
func FoundOtherTypes(e *clickhouse.Exception) bool {
	return e.Code == proto.ErrFunctionThrowIfValueIsNonZero && strings.Contains(e.Message, "DB::Exception: "+otherTypes)
}
