package clickhouse

import (
	"strconv"
	"strings"
)

var (
	nameEscapes   = strings.NewReplacer(`\`, `\\`, "`", "\\`", "\x00", `\0`)
	stringEscapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\x00", `\0`, "\n", `\n`)
)

// EscapedBytes are those that take two in a string literal.
const EscapedBytes = "\\'\x00\n"

// QuoteName returns name as an SQL identifier.
func QuoteName(name string) string { return "`" + nameEscapes.Replace(name) + "`" }

// QuoteNames returns names as a list of SQL identifiers.
func QuoteNames(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = QuoteName(name)
	}
	return strings.Join(quoted, ", ")
}

// QuoteTable returns a table's qualified name.
func QuoteTable(database, name string) string { return QuoteName(database) + "." + QuoteName(name) }

// QuoteString returns text as an SQL string literal.
func QuoteString(text string) string { return "'" + stringEscapes.Replace(text) + "'" }

// QuoteStrings returns texts as a list of SQL string literals.
func QuoteStrings(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = QuoteString(text)
	}
	return strings.Join(quoted, ", ")
}

// Setting is one entry of a SETTINGS clause.
type Setting struct{ Name, Value string }

// SettingsClause returns " SETTINGS …", or "" for none.
func SettingsClause(settings []Setting) string {
	if len(settings) == 0 {
		return ""
	}
	entries := make([]string, len(settings))
	for i, s := range settings {
		value := QuoteString(s.Value)
		// The server reads any setting from a string, as it does in a URL, except these two in a SELECT.
		if _, err := strconv.ParseUint(s.Value, 10, 64); err == nil && (s.Name == "limit" || s.Name == "offset") {
			value = s.Value
		}
		entries[i] = QuoteName(s.Name) + " = " + value
	}
	return " SETTINGS " + strings.Join(entries, ", ")
}
