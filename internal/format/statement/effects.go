package statement

import (
	"slices"
	"strings"
)

// Order says how a statement relates to inserts that were acknowledged before it and have not
// reached their tables yet.
type Order uint8

const (
	// Independent gives the same result with or without their rows.
	Independent Order = iota
	// Reads should see the rows, and does no harm without them.
	Reads
	// Mends should come after the rows, but may be what they are waiting for.
	Mends
	// Changes removes, moves, rewrites or copies rows, and must not overtake any.
	Changes
)

// Name stands for the tables that a statement may mean by a name.
type Name struct {
	// Database is empty for the statement's default one. Table is empty for all of a database.
	Database, Table string
	// AnyDatabase means that the statement does not show which it is.
	AnyDatabase bool
	// Pattern means that Table is a regular expression.
	Pattern bool
	// Optional means that the statement can succeed although the server has no such table.
	Optional bool
	// Called means that it is a view with parameters, or else a table function that could read anything.
	Called bool
}

// Move is a table that gets another name. With Swap, the table of that name gets the first one.
type Move struct {
	From, To Name
	Swap     bool
}

// Effects is what a statement may do to tables. It errs towards more.
type Effects struct {
	Order Order
	// Targets are the objects that the statement is about, and Sources those that it reads besides.
	// A name is listed each time that it occurs.
	Targets, Sources []Name
	// Calls are the functions that it calls, since one that a user has defined may read a table.
	Calls map[string]bool
	// UnknownSources means that it may read any table, and UnknownTargets that it may be about any.
	UnknownSources, UnknownTargets bool
	// Sizes means that it may ask system.tables or system.columns how much a table holds.
	Sizes bool

	// Inserts means that it adds rows to the targets, and so runs their views.
	Inserts bool
	// Creates, Alters and Removes say that targets may appear, get other columns, or lose their names.
	Creates, Alters, Removes bool
	// ForgetsTokens means that the server may forget the deduplication tokens of the targets.
	ForgetsTokens bool
	// Deletes means that it may delete rows of the targets, and leaves their tokens.
	Deletes bool
	// Moves are set, in order, if they are all that the statement does.
	Moves []Move
	// Revokes means that it may take rights from an account, or change its settings.
	Revokes bool
	// DefinesFunction means that it creates or drops a function.
	DefinesFunction bool
	// DefinesView means that it creates a plain view, which does not read its sources yet.
	DefinesView bool

	// NoWait means that a comment in it says chproxy_wait=0.
	NoWait bool
}

// Survey reads a whole statement, of which it is given the beginning unless complete is set. It
// reads at most MaxHead bytes.
func Survey(text []byte, complete bool, parameters Parameters) Effects {
	if len(text) > MaxHead {
		text, complete = text[:MaxHead], false
	}
	head := parser{lexer: lexer{text: text}, parameters: parameters}
	switch parsed := head.statement(); {
	case parsed.Kind == Insert && !strings.EqualFold(parsed.Format, "Values"):
		// What follows is data, which unlike Values holds no expression.
		text, complete = text[:parsed.Data], true
	case parsed.Kind == Metadata && complete && !head.probesRows:
		return Effects{}
	}
	s := surveyor{parser: parser{lexer: lexer{text: text}, parameters: parameters}}
	s.head()
	if s.rest(); !complete && !s.atData {
		s.cutShort()
	}
	s.NoWait = s.declined
	return s.Effects
}

// cutShort accounts for the part of the statement that was not seen.
func (s *surveyor) cutShort() {
	s.UnknownSources = true
	switch s.verb {
	case "WITH", "CREATE", "ATTACH", "OPTIMIZE":
		s.Order = Changes
	case "ALTER":
		s.Order, s.Alters, s.ForgetsTokens = Changes, true, true
	case "", "DROP", "DETACH", "TRUNCATE", "RENAME", "EXCHANGE":
		s.anything()
	}
}

// anything is for a statement that may do all that DDL can.
func (s *surveyor) anything() {
	s.Order, s.Moves, s.DefinesView = Changes, nil, false
	s.UnknownSources, s.UnknownTargets, s.Creates, s.Alters, s.Removes, s.ForgetsTokens = true, true, true, true, true, true
}

var verbs = []string{
	"SELECT", "WITH", "FROM", "EXPLAIN", "WATCH", "CHECK", "DESCRIBE", "DESC", "EXISTS", "SHOW", "SET", "USE", "KILL", "GRANT",
	"BEGIN", "START", "ROLLBACK", "COMMIT", "MOVE", "REVOKE", "SYSTEM", "INSERT", "DELETE", "UPDATE", "OPTIMIZE", "TRUNCATE",
	"DROP", "DETACH", "RENAME", "EXCHANGE", "ALTER", "CREATE", "ATTACH", "REPLACE", "UNDROP", "BACKUP", "RESTORE",
}

// head reads the verb and the objects that follow it.
func (s *surveyor) head() {
	if at := slices.IndexFunc(verbs, s.peek().is); at >= 0 {
		s.verb = verbs[at]
	} else if s.peek().isSign('(') {
		s.verb = "SELECT"
	}
	if s.verb == "SELECT" || s.verb == "WITH" || s.verb == "FROM" {
		s.Order = Reads
		return
	}
	switch s.take(); s.verb {
	case "EXPLAIN":
		s.Order = Reads
	case "EXISTS":
		// Before a bracket it is the operator, in a SELECT that leaves out its keyword.
		if s.peek().isSign('(') {
			s.Order = Reads
		}
	case "WATCH", "CHECK":
		if !s.keyword("GRANT") {
			s.Order = Reads
			s.keyword("TABLE")
			s.UnknownSources = s.peek().is("ALL") || s.peek().is("DATABASE")
			s.expect = aTable
		}
	case "REVOKE":
		s.changeOfRights()
	case "SYSTEM", "COMMIT":
		s.Order, s.UnknownSources = Mends, true
	case "INSERT":
		s.keyword("INTO")
		s.insertInto()
	case "DELETE", "UPDATE":
		s.Order, s.Deletes = Changes, s.verb == "DELETE"
		s.keyword("FROM")
		s.target()
	case "OPTIMIZE":
		// Merging is the cure for too many parts.
		s.Order = Mends
		s.keyword("TABLE")
		s.target()
	case "TRUNCATE":
		s.truncate()
	case "DROP", "DETACH":
		s.drop()
	case "RENAME", "EXCHANGE":
		s.rename()
	case "ALTER":
		s.alter()
	case "CREATE", "ATTACH", "REPLACE", "UNDROP":
		s.create()
	case "BACKUP", "RESTORE":
		s.backup()
	case "":
		s.anything()
	}
}

func (s *surveyor) anyKeyword(words ...string) bool { return slices.ContainsFunc(words, s.keyword) }

// conditions passes IF EXISTS and its like, and reports whether there was one.
func (s *surveyor) conditions() (found bool) {
	for s.keyword("IF") {
		s.keyword("NOT")
		found = s.anyKeyword("EXISTS", "EMPTY")
	}
	return found
}

// target reads the name of a table that the statement is about.
func (s *surveyor) target() Name {
	s.conditions()
	database, table, ok := s.table()
	name := Name{Database: database, Table: table}
	s.addTarget(name, ok)
	return name
}

func (s *surveyor) addTarget(name Name, known bool) {
	if len(s.Targets) < maxNames {
		s.Targets = append(s.Targets, name)
	} else {
		known = false
	}
	s.UnknownTargets = s.UnknownTargets || !known
}

func (s *surveyor) targetDatabase() {
	s.conditions()
	database, ok := s.nameOrParameter()
	s.addTarget(Name{Database: database}, ok)
}

func (s *surveyor) onCluster() {
	if s.keyword("ON") && s.keyword("CLUSTER") {
		s.take()
	}
}

// changeOfRights is for a statement that could keep the proxy's own account from delivering.
func (s *surveyor) changeOfRights() { s.Order, s.UnknownSources, s.Revokes = Mends, true, true }

// other is for DDL on what is no table: accounts, functions, indexes, named collections.
// ends means that it may drop or replace the object.
func (s *surveyor) other(ends bool) {
	switch {
	case s.keyword("FUNCTION"):
		if s.DefinesFunction = true; ends {
			// Queued Values of any table may call it, and are evaluated only at delivery.
			s.Order, s.UnknownSources = Mends, true
		}
	case s.verb != "CREATE" && s.anyKeyword("USER", "ROLE", "SETTINGS", "PROFILE"):
		s.changeOfRights()
	}
}

func (s *surveyor) insertInto() {
	s.Order, s.Inserts = Changes, true
	if s.keyword("TABLE"); s.keyword("FUNCTION") {
		s.expect, s.intoFunction = aTable, true
	} else {
		s.target()
	}
}

func (s *surveyor) truncate() {
	s.Order, s.ForgetsTokens = Changes, true
	if s.keyword("TEMPORARY") {
		s.Effects = Effects{}
		return
	}
	// A table may be called all, tables or database, so the name is tried both ways.
	if t := s.peek(); t.is("ALL") || t.is("TABLES") || t.is("DATABASE") {
		if s.target(); s.peek().kind == tokenWord || !t.is("ALL") && s.peek().kind != tokenEnd {
			s.keyword("TABLES")
			s.keyword("FROM")
			s.targetDatabase()
		}
		return
	}
	s.keyword("TABLE")
	for more := true; more; more = s.sign(',') {
		s.target()
	}
}

func (s *surveyor) drop() {
	switch {
	case s.keyword("TEMPORARY"):
		return
	case s.keyword("DATABASE"):
		s.targetDatabase()
	case s.anyKeyword("TABLE", "VIEW", "DICTIONARY"):
		for more := true; more; more = s.sign(',') {
			s.target()
		}
	default:
		s.other(true)
		return
	}
	s.Order, s.Removes, s.ForgetsTokens = Changes, true, s.verb == "DROP"
}

func (s *surveyor) rename() {
	s.Order, s.Creates, s.Removes, s.ForgetsTokens = Changes, true, true, true
	if s.keyword("DATABASE") {
		s.targetDatabase()
		s.keyword("TO")
		s.targetDatabase()
		return
	}
	s.anyKeyword("TABLE", "TABLES", "DICTIONARY", "DICTIONARIES")
	conditional := false
	for more := true; more; more = s.sign(',') {
		conditional = s.conditions() || conditional
		from := s.target()
		s.UnknownTargets = !s.anyKeyword("TO", "AND") || s.UnknownTargets
		s.Moves = append(s.Moves, Move{From: from, To: s.target(), Swap: s.verb == "EXCHANGE"})
	}
	if conditional || s.UnknownTargets {
		s.Moves = nil
	}
}

func (s *surveyor) alter() {
	if !s.keyword("TABLE") {
		s.other(true)
		return
	}
	s.Order = Mends
	s.target()
	s.onCluster()
	s.alterCommand()
}

// alterCommand reads the first words of one of an ALTER's commands. It is called after every comma
// outside brackets, so it may also meet the next item of a list.
func (s *surveyor) alterCommand() {
	for s.sign('(') {
		s.open(frame{commands: true})
	}
	verb := s.peek()
	if !s.anyKeyword("ADD", "MODIFY", "ALTER", "RESET", "REMOVE", "COMMENT", "DROP", "DETACH", "REPLACE", "MOVE", "RENAME",
		"DELETE", "UPDATE", "ATTACH", "FETCH", "FREEZE", "CLEAR", "MATERIALIZE", "APPLY", "REWRITE") {
		return
	}
	column := s.keyword("COLUMN")
	s.Alters = s.Alters || column || s.peek().is("QUERY")
	switch {
	case verb.is("ADD"), verb.is("RESET"), verb.is("REMOVE"), verb.is("COMMENT"):
	case verb.is("DROP") && s.anyKeyword("CONSTRAINT", "INDEX", "PROJECTION", "STATISTICS", "DETACHED"):
	case verb.is("MODIFY"), verb.is("ALTER"):
		if !column {
			return
		}
		// A new type rewrites the rows. A new default does not, and may mend the table.
		s.conditions()
		if _, _, ok := s.table(); !ok || !s.anyKeyword("DEFAULT", "MATERIALIZED", "REMOVE", "COMMENT", "CODEC", "MODIFY", "RESET") {
			s.Order = Changes
		}
	default:
		s.Order, s.Deletes = Changes, s.Deletes || verb.is("DELETE")
		s.ForgetsTokens = s.ForgetsTokens || !column && slices.ContainsFunc([]string{"DROP", "DETACH", "REPLACE", "MOVE"}, verb.is)
	}
}

func (s *surveyor) create() {
	replaces := s.verb == "REPLACE" || s.keyword("OR") && s.keyword("REPLACE")
	if s.anyKeyword("DEFINER", "SQL") {
		// These clauses may stand before VIEW, and are rare enough not to be read.
		s.Order, s.UnknownTargets, s.Creates, s.Alters = Changes, true, true, replaces
		return
	}
	if s.keyword("TEMPORARY") {
		s.copiesRows = true
		return
	}
	feeds := s.anyKeyword("MATERIALIZED", "WINDOW", "LIVE")
	switch {
	case s.keyword("DATABASE"):
		s.targetDatabase()
	case s.keyword("TABLE"):
		s.target()
		s.copiesRows = true
	case s.keyword("DICTIONARY"):
		// A server may load it at once.
		s.Order = Mends
		s.target()
	case s.keyword("VIEW"):
		s.target()
		s.DefinesView = !feeds
	default:
		s.other(replaces)
		return
	}
	s.Creates = true
	if replaces || feeds {
		// A materialized view would get rows that were inserted before it existed.
		s.Order = Changes
	}
	s.Removes, s.ForgetsTokens = replaces, replaces
	if s.verb == "ATTACH" || s.verb == "UNDROP" {
		// What comes back may be a materialized view, and the statement does not say of which table.
		s.Order, s.UnknownSources = max(s.Order, Mends), true
	}
}

func (s *surveyor) backup() {
	s.Order, s.Creates, s.Inserts = Changes, s.verb == "RESTORE", s.verb == "RESTORE"
	for more := true; more; more = s.sign(',') {
		read := s.targetDatabase
		if s.anyKeyword("TABLE", "VIEW", "DICTIONARY") {
			read = func() { s.target() }
		} else if !s.keyword("DATABASE") {
			s.UnknownTargets = true
			return
		}
		if read(); s.keyword("AS") {
			read()
		}
	}
	// The list goes on after a clause that we do not read.
	s.onCluster()
	s.UnknownTargets = !s.anyKeyword("TO", "FROM") || s.UnknownTargets
	s.take()
}
