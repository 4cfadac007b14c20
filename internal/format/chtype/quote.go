package chtype

import (
	"strconv"
	"strings"
)

// Unquote reads the SQL string or quoted name that opens s; s[0] is taken for its quote. It returns
// the text and the length of the quoted form. ok is false if the quote does not close within s
// or an escape is broken.
func Unquote(s string) (text string, n int, ok bool) {
	if s == "" {
		return "", 0, false
	}
	quote, escaped := s[0], false
	for i := 1; i < len(s); i++ {
		switch {
		case s[i] == '\\', s[i] == quote && i+1 < len(s) && s[i+1] == quote:
			escaped = true
			i++
		case s[i] == quote && escaped:
			text, ok = unescape(s[1:i], quote)
			return text, i + 1, ok
		case s[i] == quote:
			return s[1:i], i + 1, true
		}
	}
	return "", 0, false
}

// unescape relies on Unquote's scan: a byte follows each backslash and each quote.
func unescape(s string, quote byte) (string, bool) {
	const letters, controls = "abefnrtv0", "\a\b\x1b\f\n\r\t\v\x00"
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c != quote && c != '\\' {
			out = append(out, c)
			continue
		}
		i++
		c = s[i]
		switch at := strings.IndexByte(letters, c); {
		case at >= 0:
			out = append(out, controls[at])
		case c == 'x':
			if i+3 > len(s) {
				return "", false
			}
			value, err := strconv.ParseUint(s[i+1:i+3], 16, 8)
			if err != nil {
				return "", false
			}
			out = append(out, byte(value))
			i += 2
		case c == 'N':
		case c < ' ' || strings.IndexByte("\\'\"`/=", c) >= 0:
			out = append(out, c)
		default:
			// ClickHouse keeps an unknown escape whole, for the sake of LIKE patterns.
			out = append(out, '\\', c)
		}
	}
	return string(out), true
}

// quote is the reverse of Unquote.
func quote(text string, mark byte) string {
	m := string(rune(mark))
	return m + strings.NewReplacer(`\`, `\\`, m, `\`+m).Replace(text) + m
}
