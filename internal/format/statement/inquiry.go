package statement

import "strconv"

// Inquiry is a Metadata query so plain that its answer can be put together from what the server has
// said before: DESCRIBE, EXISTS, or a choice of columns from at most one table.
type Inquiry struct {
	// Question is Structure for DESCRIBE, Existence for EXISTS, and Handshake for a SELECT.
	Question
	// Name is the table, if there is one.
	Name
	// Terms are those of a SELECT.
	Terms []Term
	// Limit is the most rows that it asks for, or -1.
	Limit    int
	Format   string
	Settings map[string]string
}

// Term is a column, a number or a call.
type Term struct {
	// Text is what the server calls the term, and Alias the name of its column in the result.
	Text, Alias string
}

// ParseInquiry reads the whole text of a query. It reports whether that is an Inquiry.
func ParseInquiry(text []byte, parameters Parameters) (q Inquiry, ok bool) {
	p := parser{lexer: lexer{text: text}, parameters: parameters}
	q.Limit = -1
	switch {
	case p.keyword("SELECT"):
		ok = p.plainSelect(&q)
	case p.keyword("DESCRIBE"), p.keyword("DESC"):
		q.Question = Structure
	case p.keyword("EXISTS"):
		q.Question = Existence
	}
	if q.Question != Handshake {
		p.keyword("TABLE")
		_, _, ok = p.table()
	}
	if q.Name = p.lastTable; ok {
		q.Format, q.Settings, ok = p.tailClauses()
	}
	return q, ok
}

func (p *parser) plainSelect(q *Inquiry) bool {
	for more := true; more; more = p.sign(',') {
		text, ok := p.plainTerm(0)
		term := Term{text, text}
		if ok && p.keyword("AS") {
			term.Alias, ok = p.name()
		}
		if q.Terms = append(q.Terms, term); !ok {
			return false
		}
	}
	if p.keyword("FROM") {
		if _, _, ok := p.table(); !ok {
			return false
		}
		if p.keyword("WHERE") {
			q.Limit = 0
			return p.never()
		}
	}
	if p.keyword("LIMIT") {
		limit, err := strconv.ParseUint(string(p.take().text), 10, 31)
		q.Limit = int(limit)
		return err == nil
	}
	return true
}

// plainTerm reads a name, a literal, or a call with at most one argument.
func (p *parser) plainTerm(depth int) (text string, ok bool) {
	if t := p.peek(); t.kind == tokenNumber || t.kind == tokenString && depth > 0 {
		return string(p.take().text), true
	}
	if text, ok = p.name(); !ok || !p.sign('(') {
		return text, ok
	}
	if p.sign(')') {
		return text + "()", true
	} else if depth == maxCallDepth {
		return "", false
	}
	argument, ok := p.plainTerm(depth + 1)
	return text + "(" + argument + ")", ok && p.sign(')')
}
