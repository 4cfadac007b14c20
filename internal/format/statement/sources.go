package statement

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// This file finds the tables that a statement reads. It follows brackets and a few keywords, and
// knows no more of the grammar than where a table's name can stand.

// maxNesting is ClickHouse's default max_parser_depth.
const maxNesting = 1000

// maxNames bounds each list of names, since an entry takes twenty times the memory of its text.
const maxNames = 1000

var (
	// tableless are the table functions that read no table by themselves. Any other that is not
	// handled by name counts as a table, and so as one that nobody knows.
	tableless = regexp.MustCompile(`(?i)^(numbers(_mt)?|zeros(_mt)?|primes|values|format|input|null|generate_?(Random|Series)|` +
		`view(IfPermitted)?|(file|s3|gcs|hdfs|azureBlobStorage|iceberg\w*|deltaLake\w*|hudi)(Cluster)?)$`)
	// lookUp matches the functions whose first argument names a table.
	lookUp = regexp.MustCompile(`^(dict(get|has|isin)\w*|joinget\w*|dictionary)$`)
	// isIn matches the functions behind the operator IN.
	isIn = regexp.MustCompile(`^(global)?(not)?(null)?in(ignoreset)?$`)
	// sizeColumn matches the columns of system.tables and its like that change with a table's rows.
	sizeColumn = regexp.MustCompile(`(?i)rows|bytes|parts|marks|length|serialization`)

	// endsFrom are the keywords after which a comma no longer comes before a table.
	endsFrom = []string{"SELECT", "WHERE", "PREWHERE", "GROUP", "ORDER", "HAVING", "LIMIT", "SETTINGS", "WINDOW", "QUALIFY"}
)

// HoldsQuery reports whether a setting can make a statement read tables that its text does not name.
func HoldsQuery(setting string) bool {
	return setting == "dialect" || setting == "implicit_table_at_top_level" || strings.HasPrefix(setting, "additional_")
}

// expectation is what the next name would be.
type expectation uint8

const (
	noTable expectation = iota
	aTable
	// aSet follows IN, where a name is a table but a call is a function.
	aSet
	// aModel follows the AS of CREATE TABLE.
	aModel
)

// frame is the inside of a pair of brackets, or of the whole statement.
type frame struct {
	// function is the name before the bracket, in lower case.
	function string
	// query is set once the frame has had a SELECT, and inFrom while it lists tables.
	query, inFrom bool
	// commands is set where commas part the commands of an ALTER.
	commands bool
	// first are the first arguments, and last is the one being read.
	first []argument
	last  argument
}

// argument is plain if it has one term, and that is a name or a string.
type argument struct {
	terms int
	// path is the parts of a name, or the value of a string.
	path     []string
	isString bool
}

func (a argument) plain() bool { return a.terms == 1 && a.path != nil }

// name reads a plain argument as a table, which a string gives as "db.table".
func (a argument) name() Name {
	if a.isString {
		return nameOf(strings.SplitN(a.path[0], ".", 2))
	}
	return nameOf(a.path)
}

func nameOf(path []string) Name {
	if len(path) == 1 {
		return Name{Table: path[0]}
	}
	return Name{Database: path[0], Table: path[1]}
}

type surveyor struct {
	parser
	Effects
	// verb is the statement's first keyword, or empty if we do not know it.
	verb string

	frame
	outer  []frame
	expect expectation
	// previous is the token before the one being read, and earlier the one before that.
	previous, earlier token
	// previousName is the text of previous, if that was a name.
	previousName string
	// subqueries are the names that WITH defines.
	subqueries []string
	// aliases are the words that have come after an AS.
	aliases map[string]bool

	// copiesRows means that a SELECT or CLONE would fill the table that is being created.
	copiesRows bool
	// intoFunction is set until the table function after INSERT INTO FUNCTION has been read.
	intoFunction bool
	// atData means that the rest of the text is rows for input().
	atData bool
}

func (t token) isSign(c byte) bool { return t.kind == tokenSign && t.text[0] == c }

// rest reads from the position to the end of the statement.
func (s *surveyor) rest() {
	for !s.atData && len(s.outer) <= maxNesting {
		t, expect := s.peek(), s.expect
		s.expect = noTable
		switch {
		case t.kind == tokenEnd:
			s.markSubqueries()
			return
		case t.kind == tokenBroken, t.kind == tokenSign && (t.text[0] == '$' || t.text[0] >= utf8.RuneSelf):
			// ClickHouse has quotes that our lexer lacks: $tag$ and the typographic ones.
			s.cutShort()
			return
		case t.kind == tokenWord && s.clause(t, expect):
		case t.kind == tokenWord, t.kind == tokenQuotedName, t.isSign('{'):
			s.nameOrCall(expect)
		case t.kind == tokenString:
			s.literal(expect)
		default:
			s.punctuation(s.take(), expect)
		}
		s.previous, s.earlier = t, s.previous
		if max(len(s.Sources), len(s.Calls), len(s.subqueries), len(s.aliases)) > maxNames {
			s.UnknownSources, s.Sources, s.Calls, s.subqueries, s.aliases = true, nil, nil, nil, nil
		}
	}
	s.UnknownSources = s.UnknownSources || !s.atData
}

func (s *surveyor) markSubqueries() {
	slices.Sort(s.subqueries)
	for i, name := range s.Sources {
		if _, found := slices.BinarySearch(s.subqueries, name.Table); found && name.Database == "" {
			s.Sources[i].Optional = true
		}
	}
}

// clause takes a word that is a keyword here, and reports whether it was one.
func (s *surveyor) clause(t token, expect expectation) bool {
	opensQuery := t.is("SELECT") || t.is("WITH") || t.is("FROM") || t.is("EXPLAIN")
	isTable := expect == aTable || expect == aSet
	if isTable && !s.previous.isSign('(') && (t.is("FROM") || t.is("JOIN") || t.is("IN")) {
		// No word is reserved. The one before may have been a column, and then the table is yet to come.
		s.UnknownSources = true
	}
	if isTable && (!opensQuery || !s.previous.isSign('(')) || s.previous.is("AS") && !opensQuery {
		return false
	}
	switch {
	case t.is("FROM"):
		// It also stands in extract(x FROM y), IS DISTINCT FROM and WITH FILL FROM.
		inPhrase := s.previous.is("DISTINCT") && (s.earlier.is("IS") || s.earlier.is("NOT")) || s.previous.is("FILL") && s.earlier.is("WITH")
		if (s.query || s.function == "" || s.last.terms == 0) && !inPhrase {
			s.expect, s.inFrom = aTable, !s.commands && (s.verb != "ALTER" || len(s.outer) > 0)
		}
	case t.is("JOIN") && (s.query || s.inFrom):
		if !s.previous.is("ARRAY") {
			s.expect, s.inFrom = aTable, true
		}
	case t.is("IN"):
		s.take()
		if s.last.terms++; !s.keyword("PARTITION") {
			s.expect = aSet
		}
		return true
	case slices.ContainsFunc(endsFrom, t.is):
		s.inFrom, s.query = false, s.query || t.is("SELECT")
		if t.is("SELECT") && s.copiesRows {
			s.Order = Changes
		}
	case t.is("AS"):
		name := s.previousName
		if s.take(); s.peek().isSign('(') {
			s.subqueries = append(s.subqueries, name)
		} else if s.copiesRows && !s.query && len(s.outer) == 0 {
			s.expect = aModel
		}
		s.last.terms++
		return true
	case len(s.outer) > 0 && !s.commands:
		return false
	default:
		return s.outerClause(t)
	}
	s.take()
	s.last.terms++
	return true
}

// outerClause is clause for the keywords that count only outside brackets.
func (s *surveyor) outerClause(t token) bool {
	switch {
	case t.is("WITH") && s.previous.is("PARALLEL"):
		s.anything()
	case t.is("INTO") && s.previous.is("INSERT") && s.verb != "EXPLAIN":
		s.take()
		s.insertInto()
		return true
	case t.is("TABLE") && s.previous.is("TO") && s.verb == "ALTER", t.is("TO") && s.Creates && s.verb == "CREATE" && !s.query && !s.copiesRows:
		s.take()
		s.target()
		return true
	case t.is("CLONE") && s.copiesRows, t.is("DEDUPLICATE") && s.verb == "OPTIMIZE":
		s.Order = Changes
	case t.is("FORMAT") && s.Inserts && s.Calls["input"]:
		s.take()
		// After a finished term the word cannot be a column.
		s.atData = s.previous.isSign(')') || s.previous.kind == tokenNumber || s.previous.kind == tokenString
		return true
	}
	return false
}

// path reads a dotted name. It returns nil for anything else that starts with a brace.
func (s *surveyor) path() (path []string) {
	for {
		var part string
		var ok bool
		switch t := s.peek(); {
		case s.sign('{'):
			var typ token
			if part, typ, ok = s.parameter(); !typ.is("Identifier") {
				s.note(argument{path: []string{part}, isString: true}, ok)
				return nil
			}
		case t.kind == tokenWord, t.kind == tokenQuotedName:
			part, ok = s.name()
		default:
			// A tuple's element, t.*, or a name that looks like a number.
			return append(path, string(t.text))
		}
		s.UnknownSources = s.UnknownSources || !ok
		if path = append(path, part); !s.sign('.') {
			return path
		}
	}
}

// note adds a term to the argument that is being read.
func (s *surveyor) note(term argument, plain bool) {
	if term.terms = s.last.terms + 1; !plain {
		term.path = nil
	}
	s.last = term
}

func (s *surveyor) nameOrCall(expect expectation) {
	path := s.path()
	if path == nil {
		s.UnknownSources = s.UnknownSources || expect == aTable
		return
	}
	last := path[len(path)-1]
	if s.previousName = last; s.previous.is("AS") {
		if s.aliases == nil {
			s.aliases = map[string]bool{}
		}
		s.aliases[last] = true
	}
	s.UnknownSources = s.UnknownSources || HoldsQuery(last)
	s.Sizes = s.Sizes || sizeColumn.MatchString(last)
	if !s.sign('(') {
		s.note(argument{path: path}, true)
		if expect != noTable {
			s.Sources = append(s.Sources, nameOf(path))
		}
		s.dictionarySource()
		return
	}

	function := strings.ToLower(last)
	if function == "currentdatabase" && s.sign(')') {
		s.note(argument{path: []string{""}}, true)
		return
	}
	if s.Calls == nil {
		s.Calls = map[string]bool{}
	}
	s.Calls[last], s.Sizes = true, s.Sizes || function == "columns"
	if _, known := tableArguments[function]; expect == aTable && (len(path) > 1 || !known && !tableless.MatchString(last) && !lookUp.MatchString(function)) {
		name := nameOf(path)
		name.Called = true
		s.Sources = append(s.Sources, name)
	}
	s.open(frame{function: function})
}

func (s *surveyor) literal(expect expectation) {
	value, _, ok := chtype.Unquote(string(s.take().text))
	s.note(argument{path: []string{value}, isString: true}, ok)
	switch {
	case expect == aTable:
		s.UnknownSources = true
	case s.function == "clickhouse" && (s.previous.is("QUERY") || s.previous.is("WHERE")):
		// The source of a dictionary.
		inner := surveyor{parser: parser{lexer: lexer{text: []byte(value)}}, verb: "SELECT"}
		inner.rest()
		s.Sources, s.UnknownSources = append(s.Sources, inner.Sources...), s.UnknownSources || inner.UnknownSources || !ok
	}
	s.dictionarySource()
}

// dictionarySource takes the table of SOURCE(CLICKHOUSE(… TABLE 't' …)), which has just been read.
func (s *surveyor) dictionarySource() {
	if s.function == "clickhouse" && s.last.path != nil && s.previous.is("TABLE") {
		s.Sources = append(s.Sources, Name{Table: s.last.path[len(s.last.path)-1], AnyDatabase: true})
	}
}

func (s *surveyor) open(f frame) {
	s.note(argument{}, false)
	s.outer, s.frame = append(s.outer, s.frame), f
}

func (s *surveyor) punctuation(t token, expect expectation) {
	switch {
	case t.isSign('(') && (expect == aSet || s.function == "in" && s.last.terms == 0):
		s.open(frame{function: "in"})
	case t.isSign('('):
		s.open(frame{inFrom: expect == aTable})
		if expect == aTable {
			s.expect = aTable
		}
	case t.isSign('['):
		s.open(frame{function: "array"})
	case (t.isSign(')') || t.isSign(']')) && len(s.outer) > 0:
		call := s.frame
		s.frame, s.outer = s.outer[len(s.outer)-1], s.outer[:len(s.outer)-1]
		s.endCall(call)
	case t.isSign(','):
		if len(s.first) < maxArguments {
			s.first = append(s.first, s.last)
		}
		if s.last = (argument{}); s.inFrom {
			s.expect = aTable
		} else if s.verb == "ALTER" && len(s.outer) == 0 {
			s.alterCommand()
		}
	default:
		s.note(argument{}, false)
		s.Sizes = s.Sizes || t.isSign('*') && !s.previous.isSign('(')
		// Some names of tables look like numbers.
		s.UnknownSources = s.UnknownSources || t.kind == tokenNumber && (expect == aTable || expect == aSet && !isDecimal(string(t.text)))
	}
}
