package statement

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// Request holds the values that belong to a request, and that a server would get wrong if it
// computed them when the rows are delivered.
type Request struct {
	Time time.Time
	// An empty User or QueryID is left to the server.
	User, QueryID string
	// Parameters are what {name:Type} stands for in Values.
	Parameters map[string]string
}

// PinExpression writes the request's values into a column's default.
func (r Request) PinExpression(expression string) string {
	p := pinner{Request: r}
	out, _ := p.rewrite(nil, []byte(expression), true)
	return string(out)
}

// PinValues copies data in the Values format, with the request's values written in. It returns the
// parameters that the data uses, and of those the ones that the server must still be given.
func (r Request) PinValues(dst io.Writer, src io.Reader) (used, left map[string]string, err error) {
	p := pinner{Request: r, values: true, used: map[string]string{}, left: map[string]string{}}
	var text, out []byte
	for final := false; !final; {
		// Reading as much again as is left over keeps a huge string linear.
		want := int64(max(len(text), 32<<10))
		more, err := io.ReadAll(io.LimitReader(src, want))
		if err != nil {
			return nil, nil, err
		}
		text, final = append(text, more...), int64(len(more)) < want
		var done int
		out, done = p.rewrite(out[:0], text, final)
		if _, err := dst.Write(out); err != nil {
			return nil, nil, err
		}
		text = append(text[:0], text[done:]...)
	}
	return p.used, p.left, nil
}

type pinner struct {
	Request
	// values is set for Values, which has no column names, so that a bare word can only be a function.
	values     bool
	used, left map[string]string
}

// rewrite appends the pinned form of text[:done] to dst. Unless the text is final, it stops before
// anything that more text could change.
func (p *pinner) rewrite(dst, text []byte, final bool) (_ []byte, done int) {
	l := lexer{text: text}
	for {
		t := l.next()
		start, replacement := l.pos-len(t.text), ""
		switch {
		case t.kind == tokenWord:
			replacement = p.function(&l, strings.ToLower(string(t.text)))
		case p.values && t.isSign('{'):
			replacement = p.parameter(&l)
		}
		switch {
		case l.atEnd && !final:
			return dst, done
		case t.kind == tokenEnd || t.kind == tokenBroken:
			return append(dst, text[done:]...), len(text)
		case replacement != "":
			dst = append(append(dst, text[done:start]...), replacement...)
		default:
			dst = append(dst, text[done:l.pos]...)
		}
		done = l.pos
	}
}

// acceptSign consumes the next token if it is that sign.
func (l *lexer) acceptSign(c byte) bool {
	before := l.pos
	if l.next().isSign(c) {
		return true
	}
	l.pos = before
	return false
}

// function returns what replaces a word and the brackets that it has consumed after it, or "".
func (p *pinner) function(l *lexer, name string) string {
	moment := fmt.Sprintf("toDateTime(%d", p.Time.Unix())
	// whole stands for a call without arguments, and start precedes the arguments of one that has some.
	var whole, start string
	bare := false
	switch name {
	case "now", "current_timestamp", "localtimestamp", "nowinblock":
		whole, start, bare = moment+")", moment+", ", name != "nowinblock"
	case "now64", "nowinblock64":
		start = fmt.Sprintf("toDateTime64('%d.%09d', ", p.Time.Unix(), p.Time.Nanosecond())
		whole = start + "3)"
	case "utctimestamp", "utc_timestamp":
		whole = moment + ", 'UTC')"
	case "today", "current_date", "curdate":
		whole, bare = "toDate("+moment+"))", name != "curdate"
	case "yesterday":
		whole = "subtractDays(toDate(" + moment + ")), 1)"
	case "currentuser", "current_user", "user":
		whole = literalUnlessEmpty(p.User)
	case "queryid", "query_id", "initialqueryid", "initial_query_id":
		whole = literalUnlessEmpty(p.QueryID)
	}
	before := l.pos
	switch {
	case whole == "":
	case !l.acceptSign('('):
		if bare && p.values {
			return whole
		}
	case l.acceptSign(')'):
		return whole
	case start != "":
		return start
	}
	l.pos = before
	return ""
}

var literalEscapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

func literalUnlessEmpty(text string) string {
	if text == "" {
		return ""
	}
	return "'" + literalEscapes.Replace(text) + "'"
}

// parameter returns what replaces the {name:Type} whose brace has been read, or "".
func (p *pinner) parameter(l *lexer) string {
	before := l.pos
	name := l.next()
	value, given := p.Parameters[string(name.text)]
	if !given || name.kind != tokenWord || !l.acceptSign(':') {
		l.pos = before
		return ""
	}
	from := l.pos
	t := l.next()
	for t.kind != tokenEnd && t.kind != tokenBroken && !t.isSign('}') && !t.isSign('{') {
		t = l.next()
	}
	p.used[string(name.text)] = value
	if t.isSign('}') {
		typeName := strings.TrimSpace(string(l.text[from : l.pos-1]))
		// The server reads a parameter as a field of TabSeparated. A cast from a string reads the
		// same, unless there are escapes, or a NULL could stand in for an error.
		if typeName != "" && !strings.ContainsAny(value, "\\\t\n\r") && !containsAny(typeName, "Nullable", "Identifier", "Variant", "Dynamic") {
			return fmt.Sprintf("CAST('%s', %s)", literalEscapes.Replace(value), literalUnlessEmpty(typeName))
		}
	}
	if t.isSign('}') {
		p.left[string(name.text)] = value
	}
	l.pos = before
	return ""
}

func containsAny(text string, parts ...string) bool {
	for _, part := range parts {
		if strings.Contains(text, part) {
			return true
		}
	}
	return false
}
