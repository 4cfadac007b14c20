package catalog

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// This file reads the SQL in system.tables, which the server has formatted and so is regular.

const (
	identifier = "(\\w+|`(?:[^`\\\\]|\\\\.)*`)"
	literal    = `('(?:[^'\\]|\\.)*')`
	lookups    = `dict(Get|Has|IsIn)\w*|joinGet\w*`
)

var (
	engineSetting = regexp.MustCompile(`\b(\w+) = '?(\w+)`)
	createView    = regexp.MustCompile(`^CREATE MATERIALIZED VIEW ` + identifier + `\.` + identifier + ` TO ` + identifier + `\.` + identifier)
	// The arguments are the cluster, the database, the table, and perhaps a key and a storage policy.
	distributed = regexp.MustCompile(`^Distributed\(` + literal + `, ` + literal + `, ` + literal + `(?:, (.+?))??(?:, ` + literal + `)?\)(?: SETTINGS .*)?$`)
	word        = regexp.MustCompile(identifier)

	// random matches the functions that exist to spread rows, and volatile all that can give another
	// value for the same row the next time. Of those, lookup matches the ones that read it from elsewhere.
	random   = regexp.MustCompile(`(?i)\brand\w*\(`)
	volatile = regexp.MustCompile(`(?i)\b(rand\w*|generate\w+|now\w*|today|yesterday|curdate|current_?\w+|UTC_?Timestamp|` +
		`rowNumberIn\w+|block(Number|Size)|hostName|uptime|(initial_?)?query_?ID|fuzzBits|array(Partial)?Shuffle|arrayRandomSample|` + lookups + `)\(`)
	lookup = regexp.MustCompile(`(?i)\b(` + lookups + `)\(`)
	// filledByUs matches the defaults that the proxy computes when it accepts a row.
	filledByUs = regexp.MustCompile(`^(now|now64|today)\([^()]*\)$`)
)

// unquote takes a name or a literal that one of the patterns above has matched whole.
func unquote(text string) string {
	if text[0] == '`' || text[0] == '\'' {
		text, _, _ = chtype.Unquote(text)
	}
	return text
}

// describe returns the sink as one node has it.
func describe(sink Sink, row clickhouse.TableInfo, defaults map[string]int) Sink {
	s := Sink{Name: sink.Name, Cluster: sink.Cluster, FedTwice: sink.FedTwice, Engine: row.Engine, PartitionKey: strings.TrimPrefix(row.PartitionKey, "tuple()")}
	own := map[string]string{}
	if at := strings.LastIndex(row.EngineFull, " SETTINGS "); at >= 0 {
		for _, match := range engineSetting.FindAllStringSubmatch(row.EngineFull[at:], -1) {
			own[match[1]] = match[2]
		}
	}
	setting := func(name string) int {
		if text, ok := own[name]; ok {
			value, _ := strconv.Atoi(text) // past the range it gives the largest
			return value
		}
		value, known := defaults[name]
		s.WindowUnread = s.WindowUnread || !known
		return value
	}
	s.Async = own["async_insert"] == "1" || own["async_insert"] == "true"

	switch {
	case s.Replicated():
		s.Window, s.Seconds = setting(replicatedWindow), setting(replicatedSeconds)
	case s.MergeTree():
		// Few servers change this default from 0, so it is taken for 0 where it cannot be read.
		s.Window = setting(plainWindow)
		s.WindowUnread = false
	case s.Engine == "MaterializedView":
		s.Volatile = volatileAliases(row.Create)
	case s.Engine == "Distributed":
		s.Sharding = &Sharding{}
		if match := distributed.FindStringSubmatch(row.EngineFull); match != nil {
			s.Sharding = &Sharding{Cluster: unquote(match[1]), Target: segment.Table{Database: unquote(match[2]), Name: unquote(match[3])}, Key: match[4]}
		}
		for _, column := range volatileColumns(s.Sharding.Key, row.Columns) {
			s.Volatile = append(s.Volatile, column.Name)
		}
	}
	return s
}

// viewTarget returns the table that a view writes to. Only recent servers have a column for it.
func viewTarget(row clickhouse.TableInfo, view segment.Table) segment.Table {
	if match := createView.FindStringSubmatch(row.Create); match != nil {
		return segment.Table{Database: unquote(match[3]), Name: unquote(match[4])}
	}
	if strings.Trim(row.UUID, "0-") == "" {
		return segment.Table{Database: view.Database, Name: ".inner." + view.Name}
	}
	return segment.Table{Database: view.Database, Name: ".inner_id." + row.UUID}
}

// Names returns every word of an expression that could be a column.
func Names(expression string) []string {
	names := word.FindAllString(expression, -1)
	for i, name := range names {
		names[i] = unquote(name)
	}
	return names
}

// volatileColumns returns the columns that an expression depends on, also through other columns'
// defaults, and whose own default is volatile.
func volatileColumns(expression string, columns []chtype.Column) (found []chtype.Column) {
	unvisited := map[string]chtype.Column{}
	for _, column := range columns {
		unvisited[column.Name] = column
	}
	for names := Names(expression); len(names) > 0; names = names[1:] {
		column := unvisited[names[0]]
		delete(unvisited, column.Name)
		if volatile.MatchString(column.Expression) {
			found = append(found, column)
		}
		names = append(names, Names(column.Expression)...)
	}
	return found
}

// volatileAliases returns the names that the query of a CREATE … AS gives to what is volatile, or depends on such a name.
func volatileAliases(query string) (aliases []string) {
	// Each part starts with the alias of the expression that ends the part before it.
	parts := strings.Split(query, " AS ")[1:]
	for grown := true; grown; {
		grown = false
		for i := 1; i < len(parts); i++ {
			used, named := Names(parts[i-1]), Names(parts[i])
			if len(used) == 0 || len(named) == 0 || slices.Contains(aliases, named[0]) {
				continue
			}
			if volatile.MatchString(parts[i-1]) || slices.ContainsFunc(used[1:], func(name string) bool { return slices.Contains(aliases, name) }) {
				aliases, grown = append(aliases, named[0]), true
			}
		}
	}
	return aliases
}

func isFilledByUs(column chtype.Column) bool {
	return column.DefaultKind == chtype.Default && filledByUs.MatchString(column.Expression)
}

// IsVolatile reports whether an expression can give another value each time.
func IsVolatile(expression string) bool { return volatile.MatchString(expression) }

// IsRandom reports whether an expression draws a random number.
func IsRandom(expression string) bool { return random.MatchString(expression) }
