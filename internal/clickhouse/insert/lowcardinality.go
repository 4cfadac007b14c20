package insert

import (
	"regexp"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// RowBinary spells a LowCardinality(String) as a String, but the server takes about ten times as
// long to read it, since it makes a column for each value. Reading Strings through input() and
// casting the whole column afterwards can halve the server's work for an insert.

// leastPlainStrings is the number of such values that repays the planning of a SELECT.
const leastPlainStrings = 10_000

var (
	dropLowCardinality = strings.NewReplacer("LowCardinality(String)", "String", "LowCardinality(Nullable(String))", "Nullable(String)")
	// onlyContainers leaves out the types in which a name is more than a name: a Variant numbers
	// its alternatives by theirs, and an Enum's are text.
	onlyContainers = regexp.MustCompile(`^(?:Array\(|Map\(|Nullable\(|\w+|, |\))+$`)
)

// withPlainStrings returns a type that has the same RowBinary and is quicker to read, or else name.
func withPlainStrings(name string) string {
	if plain := dropLowCardinality.Replace(name); onlyContainers.MatchString(plain) {
		return plain
	}
	return name
}

// wantsPlainStrings reports whether to use the feature PlainStrings.
func (r *Request) wantsPlainStrings(layout []chtype.Column) bool {
	var values int64
	for _, column := range layout {
		if withPlainStrings(column.Type) != column.Type {
			values += r.Rows
		}
	}
	if values < leastPlainStrings || r.options.Avoid&(PlainStrings|InputFunction) != 0 {
		return false
	}
	// Some locked settings harm only a SELECT: under one, the server ignores its token.
	if r.forbidsAny(pinned) || r.forbidsAny(pinnedForSelect) {
		return false
	}
	// A lone batch may go in several blocks, which a retry without input() might cut elsewhere.
	totals, err := r.Piece.Totals()
	return err == nil && totals.Batches > 1
}
