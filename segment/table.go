package segment

import (
	"fmt"
	"strings"
)

// Table names a ClickHouse table.
type Table struct {
	Database string `json:"database"`
	Name     string `json:"name"`
}

// String returns "db.t", with backquotes where ParseTable could not otherwise read it back.
func (t Table) String() string {
	return quotePart(t.Database, ".`") + "." + quotePart(t.Name, "`")
}

func quotePart(name, special string) string {
	if !strings.ContainsAny(name, special) {
		return name
	}
	return "`" + strings.ReplaceAll(name, "`", "``") + "`"
}

// ParseTable reads "t" or "db.t". The first dot outside backquotes ends the database.
func ParseTable(text, defaultDatabase string) (Table, error) {
	var parts [2]strings.Builder
	part, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && strings.HasPrefix(text[i:], "``"):
			parts[part].WriteByte(c)
			i++
		case c == '`':
			quoted = !quoted
		case c == '.' && !quoted && part == 0:
			part = 1
		default:
			parts[part].WriteByte(c)
		}
	}
	table := Table{Database: defaultDatabase, Name: parts[part].String()}
	if part == 1 {
		table.Database = parts[0].String()
	}
	if quoted || table.Database == "" || table.Name == "" {
		return Table{}, fmt.Errorf("%q is not a table name: write table or database.table", text)
	}
	return table, nil
}
