package statement

import (
	"io"
	"strings"
)

// ValuesRead reports whether an expression in Values data may read a table, so that the rows depend
// on when they are parsed. isReader says that of a function that a user may have defined.
func ValuesRead(src io.Reader, isReader func(function string) bool) (bool, error) {
	search := readSearch{isReader: isReader}
	var text []byte
	for final := false; !final; {
		// Reading as much again as is left over keeps a huge string linear.
		want := int64(max(len(text), 32<<10))
		more, err := io.ReadAll(io.LimitReader(src, want))
		if err != nil {
			return false, err
		}
		text, final = append(text, more...), int64(len(more)) < want
		l, done := lexer{text: text}, 0
		for t := l.next(); t.kind != tokenEnd && t.kind != tokenBroken && (final || !l.atEnd); t = l.next() {
			if done = l.pos; search.finds(t) {
				return true, nil
			}
		}
		if text = append(text[:0], text[done:]...); len(text) > longestToken {
			// Nobody counts this buffer, so it must not grow with the data.
			if text = append(text[:0], stubOfString(text)...); len(text) == 0 {
				return true, nil
			}
		}
	}
	return false, nil
}

type readSearch struct {
	isReader func(function string) bool
	// name is the previous token, if that was one.
	name string
	// selects is set after a SELECT, and afterIn from IN up to the first token that is no bracket.
	selects, afterIn bool
	// afterBracket is set after an opening bracket or a comma. startsTerm means that the last IN stood there.
	afterBracket, startsTerm bool
}

func (s *readSearch) finds(t token) (found bool) {
	isName := t.kind == tokenWord || t.kind == tokenQuotedName
	switch lower := strings.ToLower(s.name); {
	case t.is("FROM"):
		// It also stands in extract(x FROM y).
		found = s.selects || s.afterBracket
	case s.afterIn && (isName || t.isSign('{')):
		found = !t.is("SELECT") && !t.is("NULL")
	case t.isSign('(') && s.name != "" && !valueWords[lower] && lower != "select":
		// Whether in(x, y) is the operator or the function shows only in what comes before it.
		found = lookUp.MatchString(lower) || isIn.MatchString(lower) && (!s.afterIn || s.startsTerm) || s.isReader(s.name)
	}
	if t.is("IN") {
		s.startsTerm = s.afterBracket
	}
	s.selects, s.afterIn = s.selects || t.is("SELECT"), t.is("IN") || s.afterIn && t.isSign('(')
	s.afterBracket = t.isSign('(') || t.isSign(',')
	if s.name = ""; isName {
		s.name = strings.Trim(string(t.text), "`\"")
	}
	return found
}
