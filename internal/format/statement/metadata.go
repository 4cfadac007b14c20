package statement

import (
	"maps"
	"slices"
)

// maxCallDepth bounds the calls within calls of a Metadata query.
const maxCallDepth = 4

// handshakeFunctions answer the same for as long as the server and the account stay the same.
var handshakeFunctions = []string{
	"version", "revision", "displayName", "hostName", "timezone", "serverTimezone", "currentUser",
	"currentDatabase", "getSetting", "toUInt8", "toString",
}

// Question is what a Metadata or CreateIfNotExists statement asks, which says what can outdate its answer.
type Question uint8

// The questions.
const (
	// Handshake is about the server and the account.
	Handshake Question = iota
	// Creation is answered with "it is there".
	Creation
	// Existence may also be answered with "it is not there".
	Existence
	// Structure is about the columns of a table that is there.
	Structure
	// Listing looks in system.columns, where a table may be missing.
	Listing
)

// Subject is what the answer to such a statement is about.
type Subject struct {
	Question
	// Name has no Table for the Creation of a database, and for a Listing of any table.
	Name
}

// SubjectOf reads the whole text of a statement of one of those kinds.
func SubjectOf(text []byte, parameters Parameters) Subject {
	p := parser{lexer: lexer{text: text}, parameters: parameters}
	first := lexer{text: text}
	switch kind := p.statement().Kind; {
	case kind == CreateIfNotExists:
		if effects := Survey(text, true, parameters); len(effects.Targets) > 0 && !effects.UnknownTargets {
			return Subject{Creation, effects.Targets[0]}
		}
		return Subject{Listing, Name{AnyDatabase: true}}
	case p.lastTable == Name{}, p.lastTable == Name{Database: "system", Table: "settings"}:
		return Subject{}
	case first.next().is("EXISTS"):
		return Subject{Existence, p.lastTable}
	case p.lastTable == Name{Database: "system", Table: "columns"}:
		return Subject{Listing, Name{Table: listedTable(text, parameters), AnyDatabase: true}}
	}
	return Subject{Structure, p.lastTable}
}

// listedTable returns the one table that a look-up in system.columns is limited to, or "".
func listedTable(text []byte, parameters Parameters) (table string) {
	p := parser{lexer: lexer{text: text}, parameters: parameters}
	for t := p.take(); t.kind != tokenEnd && t.kind != tokenBroken; t = p.take() {
		if t.is("OR") {
			return ""
		} else if t.is("table") && p.sign('=') {
			if value, ok := p.settingValue(); ok {
				table = value
			}
		}
	}
	return table
}

// metadataOfTable reads what follows DESCRIBE or EXISTS. A subquery or table function is no match.
func (p *parser) metadataOfTable() bool {
	p.keyword("TABLE")
	_, _, ok := p.table()
	return ok && p.tail()
}

// selection is what the terms of a SELECT were seen to hold.
type selection struct{ columns, calls bool }

// metadataSelect reads what follows SELECT. It matches constants and handshake functions, a plain
// look-up in system.settings or system.columns, and the probes that learn a table's structure or
// existence without reading a value from it.
func (p *parser) metadataSelect() bool {
	var seen selection
	for more := true; more; more = p.sign(',') {
		if !p.term(&seen, 0) {
			return false
		}
		if p.keyword("AS") {
			if _, ok := p.name(); !ok {
				return false
			}
		}
	}
	if !p.keyword("FROM") {
		return !seen.columns && p.limit() && p.tail()
	}
	database, table, ok := p.table()
	switch {
	case !ok:
		return false
	case database == "system" && (table == "settings" || table == "columns"):
		return p.lookup() && p.limit() && p.tail()
	case p.keyword("WHERE"):
		return p.never() && p.limit() && p.tail()
	case p.keyword("LIMIT"):
		p.probesRows = !p.digits("0")
		return (!p.probesRows || seen == selection{} && p.digits("1")) && p.tail()
	default:
		return false
	}
}

func (p *parser) term(seen *selection, depth int) bool {
	t := p.peek()
	switch {
	case t.kind == tokenNumber, t.kind == tokenString:
		p.take()
		return true
	case p.sign('{'):
		_, typ, ok := p.parameter()
		return ok && !typ.is("Identifier")
	case p.sign('*'):
		seen.columns = true
		return true
	}
	name, ok := p.name()
	if ok && p.sign('(') {
		seen.calls = true
		return depth < maxCallDepth && slices.ContainsFunc(handshakeFunctions, t.is) && p.arguments(seen, depth+1)
	}
	if seen.columns = true; ok && p.sign('.') {
		_, ok = p.dotted(name)
	}
	return ok
}

// arguments reads a list of terms after its opening bracket.
func (p *parser) arguments(seen *selection, depth int) bool {
	for first := true; !p.sign(')'); first = false {
		if !first && !p.sign(',') || !p.term(seen, depth) {
			return false
		}
	}
	return true
}

// lookup reads optional WHERE and ORDER BY clauses made of plain comparisons and columns.
func (p *parser) lookup() bool {
	var seen selection
	for more := p.keyword("WHERE"); more; more = p.keyword("AND") || p.keyword("OR") {
		if !p.term(&seen, 0) || !p.comparison() {
			return false
		}
	}
	for more := p.keyword("ORDER") && p.keyword("BY"); more; more = p.sign(',') {
		if !p.term(&seen, 0) {
			return false
		}
		_ = p.keyword("ASC") || p.keyword("DESC")
	}
	return true
}

// comparison reads an operator and its right side.
func (p *parser) comparison() bool {
	var seen selection
	if p.keyword("NOT"); p.keyword("IN") {
		// A name after IN would be a table.
		return p.sign('(') && p.arguments(&seen, 0) && seen == selection{}
	}
	p.sign('!')
	return (p.sign('=') || p.keyword("LIKE")) && p.term(&seen, 0)
}

// never reads a condition that no row meets.
func (p *parser) never() bool {
	return p.digits("0") && (!p.sign('=') || p.digits("1")) || p.digits("1") && p.sign('=') && p.digits("0")
}

func (p *parser) digits(text string) bool {
	t := p.peek()
	p.peeked = t.kind != tokenNumber || string(t.text) != text
	return !p.peeked
}

func (p *parser) limit() bool {
	return !p.keyword("LIMIT") || p.take().kind == tokenNumber
}

func (p *parser) tail() bool {
	_, _, ok := p.tailClauses()
	return ok
}

// tailClauses reads FORMAT and SETTINGS clauses up to the end of the text.
func (p *parser) tailClauses() (format string, settings map[string]string, ok bool) {
	settings = map[string]string{}
	for ok = true; ok; {
		switch {
		case p.keyword("FORMAT"):
			format, ok = p.name()
		case p.keyword("SETTINGS"):
			var more map[string]string
			more, ok = p.settings()
			maps.Copy(settings, more)
		default:
			p.sign(';')
			return format, settings, p.peek().kind == tokenEnd
		}
	}
	return "", nil, false
}
