package statement

import (
	"bytes"
	"regexp"
	"unicode/utf8"
)

// declineToWait is for clients that can send neither a header nor a parameter of their own.
var declineToWait = regexp.MustCompile(`^\W+chproxy_wait\s*=\s*0s?\s*(\*/)?$`)

type tokenKind uint8

const (
	tokenEnd tokenKind = iota
	tokenWord
	// tokenNumber is any run of word characters and dots that opens with a digit.
	tokenNumber
	tokenQuotedName
	tokenString
	// tokenSign is any other single byte.
	tokenSign
	tokenBroken
)

type token struct {
	kind tokenKind
	text []byte
}

// lexer cuts tokens one at a time, so it never looks into data that the parser does not ask for.
type lexer struct {
	text []byte
	pos  int
	// atEnd records that some decision rested on where the text ends.
	atEnd bool
	// declined records a comment that matches declineToWait.
	declined bool
}

// at returns the byte at offset i from the position, or 0 past the end.
func (l *lexer) at(i int) byte {
	if l.pos+i >= len(l.text) {
		l.atEnd = true
		return 0
	}
	return l.text[l.pos+i]
}

func (l *lexer) done() bool {
	return l.at(0) == 0 && l.pos >= len(l.text)
}

func (l *lexer) next() token {
	if !l.skipBlanks() {
		return token{kind: tokenBroken}
	}
	if l.done() {
		return token{kind: tokenEnd}
	}
	start, kind := l.pos, tokenSign
	switch c := l.at(0); {
	case c == '\'':
		kind = l.quoted(tokenString)
	case c == '"', c == '`':
		kind = l.quoted(tokenQuotedName)
	case isDigit(c):
		kind = l.number()
	case isLetter(c):
		kind = tokenWord
		l.skipWord()
	default:
		l.pos++
	}
	return token{kind, l.text[start:l.pos]}
}

func (l *lexer) skipWord() {
	for c := l.at(0); isLetter(c) || isDigit(c) || c == '$'; c = l.at(0) {
		l.pos++
	}
}

// number also finds names such as 2024_logs, unless they could be read as a number.
func (l *lexer) number() tokenKind {
	for isDigit(l.at(0)) || l.at(0) == '_' {
		l.pos++
	}
	c := l.at(0)
	l.skipWord()
	if lower := c | 0x20; isLetter(c) && lower != 'e' && lower != 'x' && lower != 'b' {
		return tokenWord
	}
	if l.at(0) == '.' {
		l.pos++
		l.skipWord()
	}
	return tokenNumber
}

func (l *lexer) quoted(kind tokenKind) tokenKind {
	quote := l.at(0)
	for l.pos++; !l.done(); l.pos++ {
		if c := l.at(0); c == '\\' || c == quote && l.at(1) == quote {
			l.pos++
		} else if c == quote {
			l.pos++
			return kind
		}
	}
	l.pos = len(l.text)
	return tokenBroken
}

// stubOfString returns a short text that lexes as this one does whatever follows, if this one is a
// string that may go on. Otherwise it returns "".
func stubOfString(text []byte) string {
	l := lexer{text: text}
	if !l.skipBlanks() || l.at(0) != '\'' {
		return ""
	}
	switch kind, backslashes := l.quoted(tokenString), len(text)-len(bytes.TrimRight(text, `\`)); {
	case l.pos < len(text):
		return ""
	case kind == tokenString:
		return "''"
	case backslashes%2 == 1:
		return `'\`
	}
	return "'"
}

// skipBlanks passes white space and comments. It is false inside a comment that never closes.
func (l *lexer) skipBlanks() bool {
	for {
		switch c := l.at(0); {
		case isSpace(c):
			l.pos++
		case (c == '-' || c == '/') && l.at(1) == c, c == '#' && (l.at(1) == ' ' || l.at(1) == '!'):
			line, _, _ := bytes.Cut(l.text[l.pos:], []byte{'\n'})
			l.pos += len(line)
			l.declined = l.declined || declineToWait.Match(line)
		case c == '/' && l.at(1) == '*':
			start := l.pos
			if !l.skipComment() {
				return false
			}
			l.declined = l.declined || declineToWait.Match(l.text[start:l.pos])
		case c >= utf8.RuneSelf:
			l.atEnd = l.atEnd || !utf8.FullRune(l.text[l.pos:])
			r, size := utf8.DecodeRune(l.text[l.pos:])
			if !isWideSpace(r) {
				return true
			}
			l.pos += size
		default:
			return true
		}
	}
}

// skipComment passes a /* comment */, which may hold others.
func (l *lexer) skipComment() bool {
	for open := 0; !l.done(); {
		switch {
		case l.at(0) == '/' && l.at(1) == '*':
			l.pos += 2
			open++
		case l.at(0) == '*' && l.at(1) == '/':
			l.pos += 2
			if open--; open == 0 {
				return true
			}
		default:
			l.pos++
		}
	}
	return false
}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' || c == '_' }
func isSpace(c byte) bool  { return c == ' ' || '\t' <= c && c <= '\r' }

// isWideSpace is ClickHouse's list, which unlike Unicode's has the zero-width spaces and the BOM.
func isWideSpace(r rune) bool {
	switch r {
	case 0x85, 0xA0, 0x180E, 0x2028, 0x2029, 0x202F, 0x205F, 0x2060, 0x3000, 0xFEFF:
		return true
	}
	return 0x2000 <= r && r <= 0x200D
}
