package statement

import "strings"

// insert reads what follows INSERT.
func (p *parser) insert() (s Statement, ok bool) {
	if !p.keyword("INTO") {
		return s, false
	}
	if p.keyword("TABLE"); p.keyword("FUNCTION") {
		return s, false
	}
	s.Kind = Insert
	s.Database, s.Table, ok = p.table()
	if ok && p.sign('(') {
		ok = p.columns(&s)
	}
	if ok && p.keyword("SETTINGS") {
		s.Settings, ok = p.settings()
	}
	switch {
	case !ok:
		return s, false
	case p.keyword("VALUES"):
		s.Format = "Values"
		if ok = p.skipBlanks(); ok && p.at(0) == ';' {
			// The text has no rows. A native client sends them in blocks.
			ok = p.ends()
		}
	case p.keyword("FORMAT"):
		s.Format, ok = p.name()
		ok = ok && p.at(0) != ';'
		p.skipToData()
	default:
		return s, false
	}
	s.Data = p.pos
	return s, ok
}

// skipToData passes blanks and at most one line end: any further white space is data.
func (p *parser) skipToData() {
	for c := p.at(0); c == ' ' || c == '\t' || c == '\f'; c = p.at(0) {
		p.pos++
	}
	if p.at(0) == '\r' {
		p.pos++
	}
	if p.at(0) == '\n' {
		p.pos++
	}
}

// columns reads a column list after its opening bracket.
func (p *parser) columns(s *Statement) bool {
	for {
		name, ok := p.name()
		if ok && p.sign('.') {
			// Whether t.x is a Nested column or column x of table t depends on the schema.
			if name == s.Table || name == s.Database {
				return false
			}
			name, ok = p.dotted(name)
		}
		if !ok {
			return false
		}
		s.Columns = append(s.Columns, name)
		if comma := p.sign(','); p.sign(')') {
			return true
		} else if !comma {
			return false
		}
	}
}

// dotted reads the rest of a name whose first part and dot have been read.
func (p *parser) dotted(first string) (string, bool) {
	parts := []string{first}
	for {
		part, ok := p.name()
		if parts = append(parts, part); !ok || !p.sign('.') {
			return strings.Join(parts, "."), ok
		}
	}
}
