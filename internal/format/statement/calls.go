package statement

import (
	"slices"
	"strings"
)

// maxArguments is how many of a call's first arguments can name a table.
const maxArguments = 3

// tableArguments has the table functions and engines that are given a table, each with the number
// of arguments that come before it.
var tableArguments = map[string]int{
	"remote": 1, "remotesecure": 1, "cluster": 1, "clusterallreplicas": 1, "distributed": 1,
	"buffer": 0, "alias": 0, "merge": 0, "loop": 0,
}

// endCall takes the tables that a call's arguments name.
func (s *surveyor) endCall(call frame) {
	arguments := append(call.first, call.last)
	found := len(s.Sources)
	switch skip, takesTable := tableArguments[call.function]; {
	case call.query:
	case takesTable && slices.ContainsFunc(arguments, s.isAlias), lookUp.MatchString(call.function) && s.isAlias(arguments[0]):
		s.UnknownSources = true
	case call.function == "format" && arguments[0].plain() && strings.EqualFold(arguments[0].path[0], "Values"):
		// Its data may hold a subquery.
		s.UnknownSources = true
	case call.function == "merge":
		s.merge(arguments)
	case takesTable:
		s.databaseAndTable(arguments[min(skip, len(arguments)):])
	case lookUp.MatchString(call.function) && arguments[0].plain():
		s.Sources = append(s.Sources, arguments[0].name())
	case lookUp.MatchString(call.function):
		s.UnknownSources = true
	case isIn.MatchString(call.function) && call.last.plain() && !call.last.isString:
		if !slices.ContainsFunc([]string{"NULL", "TRUE", "FALSE"}, func(word string) bool { return strings.EqualFold(word, call.last.path[0]) }) {
			s.Sources = append(s.Sources, call.last.name())
		}
	}
	if s.intoFunction && len(s.outer) == 0 {
		s.Targets, s.intoFunction = append(s.Targets, s.Sources[found:]...), false
	}
}

// isAlias reports whether an argument that looks like a table's name may stand for an expression.
func (s *surveyor) isAlias(a argument) bool {
	return a.plain() && !a.isString && len(a.path) == 1 && s.aliases[a.path[0]]
}

// merge reads ([database,] pattern).
func (s *surveyor) merge(arguments []argument) {
	pattern := arguments[len(arguments)-1]
	if !pattern.plain() || !pattern.isString {
		s.UnknownSources = true
		return
	}
	name := Name{Table: "(?:" + pattern.path[0] + ")", Pattern: true, Optional: true}
	if database := arguments[0]; len(arguments) > 1 && database.plain() {
		name.Database = database.path[0]
	} else {
		name.AnyDatabase = len(arguments) > 1
	}
	s.Sources = append(s.Sources, name)
}

// databaseAndTable reads (database, table, …) or (database.table, …). The table may be on another
// server only, whose default database we do not know.
func (s *surveyor) databaseAndTable(arguments []argument) {
	if len(arguments) == 0 || !arguments[0].plain() {
		s.UnknownSources = true
		return
	}
	name := arguments[0].name()
	if name.Database == "" && len(arguments) > 1 {
		if !arguments[1].plain() {
			s.UnknownSources = true
			return
		}
		name = Name{Database: name.Table, Table: arguments[1].path[0]}
	}
	name.AnyDatabase, name.Optional = name.Database == "", true
	s.Sources = append(s.Sources, name)
}
