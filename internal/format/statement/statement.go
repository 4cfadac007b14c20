// Package statement reads the head of a query and says what kind of query it is.
//
// A query's text is the URL's query parameter, a newline if that is not empty, and the decoded
// body. Parse reads only the head, so keywords inside data stay data. Survey reads a statement that
// is passed on, for the tables that it may read or change.
//
// The package never refuses a text: whatever it is unsure of is Other, for the server to judge. It
// keeps no state and is safe for concurrent use.
package statement

import "slices"

// MaxHead is how many bytes Parse reads at most; it is ClickHouse's default max_query_size. An
// INSERT whose data starts later is Other.
const MaxHead = 256 << 10

// Kind says what a query does, as far as the proxy cares.
type Kind uint8

const (
	// Other may do anything: INSERT ... SELECT, INTO FUNCTION, SYSTEM, a syntax error.
	Other Kind = iota
	// Insert is an INSERT into a named table, followed by plain rows.
	Insert
	// Read changes nothing.
	Read
	// Metadata is a Read of the kind that clients send before they insert. Its answer depends on
	// the server, the account and a table's structure, and holds no value from a user's table.
	Metadata
	// DDL may change a table's structure or an account's rights.
	DDL
	// CreateIfNotExists is DDL that does nothing when it is repeated.
	CreateIfNotExists
	// Use changes a session's database.
	Use
	// Set changes a session's settings or roles.
	Set
)

// Statement is a parsed head. It shares no memory with the text. Kind and Temporary aside, its
// fields are set for an Insert only.
type Statement struct {
	Kind Kind
	// Temporary marks DDL that creates a session's own table.
	Temporary bool
	// Database is empty if the statement names none.
	Database, Table string
	// Columns is nil without a column list.
	Columns []string
	// Settings is the SETTINGS clause, each value spelled as a URL parameter would give it.
	Settings map[string]string
	// Format is spelled as written; VALUES gives "Values".
	Format string
	// Data is the offset in the text at which the rows start.
	Data int
}

// Parameters gives the value of the URL's param_<name>. A nil Parameters has none.
type Parameters func(name string) (value string, ok bool)

// Parse reads the head of text, which is the whole query if complete is set and otherwise its
// beginning. ok is false if the answer depends on what follows: call again with more. It is always
// true for a complete text and for one of MaxHead bytes or more.
func Parse(text []byte, complete bool, parameters Parameters) (s Statement, ok bool) {
	p := parser{lexer: lexer{text: text[:min(len(text), MaxHead)]}, parameters: parameters}
	s = p.statement()
	switch {
	case !p.atEnd:
		return s, true
	case len(text) >= MaxHead && (s.Kind == Read || s.Kind == Metadata):
		return Statement{Kind: Read}, true
	case len(text) >= MaxHead:
		return Statement{}, true
	case complete:
		return s, true
	default:
		return Statement{}, false
	}
}

var ddlWords = []string{
	"ALTER", "DROP", "RENAME", "EXCHANGE", "ATTACH", "DETACH", "UNDROP", "TRUNCATE", "REPLACE",
	"RESTORE", "GRANT", "REVOKE",
}

func (p *parser) statement() Statement {
	switch {
	case p.keyword("INSERT"):
		if s, ok := p.insert(); ok {
			return s
		}
	case p.keyword("SELECT"):
		return read(p.metadataSelect())
	case p.keyword("DESCRIBE"), p.keyword("DESC"), p.keyword("EXISTS"):
		return read(p.metadataOfTable())
	case p.keyword("SHOW"), p.keyword("EXPLAIN"), p.sign('('):
		return Statement{Kind: Read}
	case p.keyword("CREATE"):
		return p.create()
	case slices.ContainsFunc(ddlWords, p.keyword):
		return Statement{Kind: DDL}
	case p.keyword("USE"):
		return Statement{Kind: Use}
	case p.keyword("SET"):
		return Statement{Kind: Set}
	}
	// WITH is among these: it can open an INSERT as well as a SELECT.
	return Statement{}
}

func read(metadata bool) Statement {
	if metadata {
		return Statement{Kind: Metadata}
	}
	return Statement{Kind: Read}
}

func (p *parser) create() Statement {
	replace := p.keyword("OR") && p.keyword("REPLACE")
	if p.keyword("TEMPORARY") {
		return Statement{Kind: DDL, Temporary: true}
	}
	p.keyword("MATERIALIZED")
	object := p.keyword("TABLE") || p.keyword("DATABASE") || p.keyword("VIEW") || p.keyword("DICTIONARY")
	if object && !replace && p.keyword("IF") && p.keyword("NOT") && p.keyword("EXISTS") {
		return Statement{Kind: CreateIfNotExists}
	}
	return Statement{Kind: DDL}
}
