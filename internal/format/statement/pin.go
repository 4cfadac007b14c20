package statement

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Request holds the values that belong to a request, and that a server would get wrong if it
// computed them when the rows are delivered.
type Request struct {
	Time time.Time
	// TimeColumn, if set, names a DateTime64(9) that holds each row's time, in place of Time.
	TimeColumn string
	// An empty User or QueryID is left to the server.
	User, QueryID string
	// Parameters are what {name:Type} stands for in Values.
	Parameters map[string]string
}

const (
	// longestToken bounds what PinValues and ValuesRead hold. Both pass over a longer string. From a
	// longer comment or name on, the one only copies and the other assumes the worst.
	longestToken = 1 << 20
	// Values of more than shortValue bytes are written in up to mostInlined bytes in all, so that a
	// short text cannot grow without end by naming a long parameter often.
	shortValue, mostInlined = 64, 64 << 10
)

// Asks says which of a request's values an expression calls for.
type Asks struct{ Time, User, QueryID bool }

// AsksOf looks at a column's default.
func AsksOf(expression string) Asks {
	var p pinner
	p.rewrite(nil, []byte(expression), true)
	return p.asks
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
	// stub stands at the start of text for the part of a long string that has been written.
	var stub string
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
		if done > 0 {
			if _, err := dst.Write(out[len(stub):]); err != nil {
				return nil, nil, err
			}
			stub = ""
		}
		if text = append(text[:0], text[done:]...); len(text) <= longestToken {
			continue
		}
		if _, err := dst.Write(text[len(stub):]); err != nil {
			return nil, nil, err
		}
		if stub = stubOfString(text); stub == "" {
			_, err := io.Copy(dst, src)
			return p.used, p.left, err
		}
		text = append(text[:0], stub...)
	}
	return p.used, p.left, nil
}

type pinner struct {
	Request
	// values is set for Values, which has no column names, so that a bare word can only be a function.
	values     bool
	used, left map[string]string
	inlined    int
	asks       Asks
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
		case t.kind == tokenSign:
			l.skipRareQuotes(start)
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

// rareQuote matches what opens a $tag$ string $tag$, or a string or a name in typographic quotes.
var rareQuote = regexp.MustCompile(`^(?:\$\w*\$|‘|“)`)

// skipRareQuotes passes such a text if one opens at start.
func (l *lexer) skipRareQuotes(start int) {
	if c := l.text[start]; c != '$' && c != "‘"[0] {
		return
	}
	opening := string(rareQuote.Find(l.text[start:]))
	if opening == "" {
		l.skipWord() // the quote may be cut off, which this and the next line note
		l.at(1)
		return
	}
	closing := cmp.Or(map[string]string{"‘": "’", "“": "”"}[opening], opening)
	_, rest, closed := bytes.Cut(l.text[start+len(opening):], []byte(closing))
	l.pos, l.atEnd = len(l.text)-len(rest), l.atEnd || !closed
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

// clock returns the first argument of toDateTime and that of toDateTime64.
func (r Request) clock() (seconds, nanoseconds string) {
	if r.TimeColumn != "" {
		return r.TimeColumn, r.TimeColumn
	}
	return strconv.FormatInt(r.Time.Unix(), 10), fmt.Sprintf("'%d.%09d'", r.Time.Unix(), r.Time.Nanosecond())
}

// function returns what replaces a word and the brackets that it has consumed after it, or "".
func (p *pinner) function(l *lexer, name string) string {
	seconds, nanoseconds := p.clock()
	moment := "toDateTime(" + seconds
	// whole stands for a call without arguments, and start precedes the arguments of one that has some.
	var whole, start string
	bare, asked := false, &p.asks.Time
	switch name {
	case "now", "current_timestamp", "localtimestamp", "nowinblock":
		whole, start, bare = moment+")", moment+", ", name != "nowinblock"
	case "now64", "nowinblock64":
		start = "toDateTime64(" + nanoseconds + ", "
		whole = start + "3)"
	case "utctimestamp", "utc_timestamp":
		whole = moment + ", 'UTC')"
	case "today", "current_date", "curdate":
		whole, bare = "toDate("+moment+"))", name != "curdate"
	case "yesterday":
		whole = "subtractDays(toDate(" + moment + ")), 1)"
	case "currentuser", "current_user", "user", "session_user", "authenticateduser", "authuser":
		whole, bare, asked = p.literal(p.User), name == "current_user", &p.asks.User
	case "queryid", "query_id", "initialqueryid", "initial_query_id", "currentqueryid", "current_query_id":
		whole, asked = p.literal(p.QueryID), &p.asks.QueryID
	default:
		return ""
	}
	before, replacement := l.pos, ""
	switch called := l.acceptSign('('); {
	case !called && bare && p.values, called && l.acceptSign(')'):
		*asked, replacement = true, whole
	case called && start != "":
		*asked, replacement = true, start
	}
	if replacement == "" {
		l.pos = before
	}
	return replacement
}

// mayInline reports whether there is room to write a value in, and takes it.
func (p *pinner) mayInline(value string) bool {
	if len(value) > shortValue {
		p.inlined += len(value)
		return p.inlined <= mostInlined
	}
	return true
}

var literalEscapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

// literal returns "" for a text that is left to the server.
func (p *pinner) literal(text string) string {
	if text == "" || !p.mayInline(text) {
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
		if p.mayInline(value) {
			if cast := castOf(value, strings.TrimSpace(string(l.text[from:l.pos-1]))); cast != "" {
				return cast
			}
		}
		p.left[string(name.text)] = value
	}
	l.pos = before
	return ""
}

var (
	nullableType = regexp.MustCompile(`^Nullable\((.+)\)$`)
	// castsOtherwise matches types for which a cast guesses, or gives NULL in place of an error.
	castsOtherwise = regexp.MustCompile(`^$|Nullable|Identifier|Variant|Dynamic`)
	// plainTime matches what the parameters' basic parser and a cast's best-effort one read alike.
	plainTime    = regexp.MustCompile(`^(?:\d{9,10}|[12]\d{3}-\d\d-\d\d(?:[ T]\d\d:\d\d:\d\d)?)$`)
	withFraction = regexp.MustCompile(`^(.*:\d\d|\d{9,10})\.\d{1,9}$`)
	// plainEscapes matches a text whose escapes mean the same in TabSeparated and in SQL.
	plainEscapes = regexp.MustCompile(`^(?:[^\\]|\\[\\'nrt0bf])*$`)
	bareQuotes   = strings.NewReplacer(`\\`, `\\`, `\'`, `\'`, `'`, `\'`)
)

// castOf returns an expression for the value that the server gives a parameter, which it reads as a
// field of TabSeparated. It returns "" where a cast from a string might give another.
func castOf(value, typeName string) string {
	cast := func(expression string) string {
		return "CAST(" + expression + ", '" + literalEscapes.Replace(typeName) + "')"
	}
	if inner := nullableType.FindStringSubmatch(typeName); inner != nil && !castsOtherwise.MatchString(inner[1]) {
		if value == `\N` {
			return cast("NULL")
		} else if expression := castOf(value, inner[1]); expression != "" {
			return cast(expression)
		}
	}
	if strings.HasPrefix(typeName, "DateTime64") && plainTime.MatchString(withFraction.ReplaceAllString(value, "$1")) {
		return cast("'" + value + "'")
	}
	switch {
	case castsOtherwise.MatchString(typeName), strings.ContainsAny(value, "\t\n\r"),
		strings.HasPrefix(typeName, "DateTime") && !plainTime.MatchString(value),
		strings.Contains(value, `\`) && (typeName != "String" || !plainEscapes.MatchString(value)):
		return ""
	}
	return cast("'" + bareQuotes.Replace(value) + "'")
}
