package statement

import "strings"

// SessionChange is what a statement does to the session that runs it, as far as that bears on
// later inserts. The zero value is nothing.
type SessionChange struct {
	// Database is set by USE.
	Database string
	// Settings are spelled as in Statement, a parameter with param_ before its name. Defaults are
	// those that go back to their default.
	Settings map[string]string
	Defaults []string
	// SetsRoles marks SET ROLE. Roles is then empty for the default ones.
	SetsRoles bool
	Roles     []string
	// Creates is a temporary table, and Drops a table that may be one.
	Creates, Drops string
	// Begins and Ends are about a transaction.
	Begins, Ends bool
	// Unclear means that the session changes in a way that only the server understands.
	Unclear bool
}

// SessionChangeOf reads the whole text of a statement.
func SessionChangeOf(text []byte, parameters Parameters) (c SessionChange) {
	p := parser{lexer: lexer{text: text}, parameters: parameters}
	ok := true
	switch {
	case p.keyword("USE"):
		if c.Database, ok = p.nameOrParameter(); ok && !p.ends() && strings.EqualFold(c.Database, "DATABASE") {
			c.Database, ok = p.nameOrParameter()
		}
		ok = ok && p.ends()
	case p.keyword("SET"):
		switch {
		case p.keyword("DEFAULT"), p.keyword("TRANSACTION"): // an account's default roles; a snapshot
			return c
		case p.keyword("ROLE"):
			ok = p.roles(&c)
		case p.keyword("TIME"):
			ok = p.timeZone(&c)
		default:
			ok = p.assignments(&c)
		}
		ok = ok && p.ends()
	case p.keyword("CREATE"), p.keyword("REPLACE"):
		if p.keyword("OR") {
			p.keyword("REPLACE")
		}
		if p.keyword("TEMPORARY") {
			c.Creates, ok = p.ownTable()
		}
	case p.keyword("DROP"):
		p.keyword("TEMPORARY")
		c.Drops, _ = p.ownTable()
	case p.keyword("BEGIN"), p.keyword("START"):
		c.Begins = true
	case p.keyword("COMMIT"), p.keyword("ROLLBACK"):
		c.Ends = true
	case p.keyword("EXECUTE"):
		ok = false // AS another user
	}
	if !ok {
		return SessionChange{Unclear: true}
	}
	return c
}

func (p *parser) ends() bool {
	for p.sign(';') {
	}
	return p.peek().kind == tokenEnd
}

// ownTable reads TABLE and a name without a database, as a temporary table has.
func (p *parser) ownTable() (string, bool) {
	if !p.keyword("TABLE") && !p.keyword("VIEW") {
		return "", false
	}
	if p.keyword("IF") {
		p.keyword("NOT")
		p.keyword("EXISTS")
	}
	if database, table, ok := p.table(); ok && database == "" {
		return table, true
	}
	return "", false
}

func (p *parser) roles(c *SessionChange) bool {
	if c.SetsRoles = true; p.keyword("DEFAULT") {
		return true
	}
	for more := true; more; more = p.sign(',') {
		if p.keyword("ALL") || p.keyword("NONE") {
			return false
		}
		role, ok := p.name()
		if !ok {
			return false
		}
		c.Roles = append(c.Roles, role)
	}
	return true
}

// timeZone reads the rest of SET TIME ZONE, which is another spelling of a setting.
func (p *parser) timeZone(c *SessionChange) bool {
	if !p.keyword("ZONE") {
		return false
	}
	p.sign('=')
	zone, ok := p.settingValue()
	c.Settings = map[string]string{"session_timezone": zone}
	return ok
}

func (p *parser) assignments(c *SessionChange) bool {
	c.Settings = map[string]string{}
	for more := true; more; more = p.sign(',') {
		name, ok := p.name()
		value := "1"
		switch {
		case !ok, !p.sign('='):
		case p.keyword("DEFAULT"):
			c.Defaults = append(c.Defaults, name)
			continue
		case strings.HasPrefix(name, "param_") && (p.peek().is("TRUE") || p.peek().is("FALSE")):
			ok = false // a parameter would keep the word
		default:
			value, ok = p.settingValue()
		}
		if !ok {
			return false
		}
		c.Settings[name] = value
	}
	return true
}
