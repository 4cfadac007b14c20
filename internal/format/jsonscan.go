package format

import (
	"unicode/utf16"
	"unicode/utf8"
)

// JSONString consumes a JSON string and returns what it stands for.
func (s *Scanner) JSONString() ([]byte, error) {
	if s.Peek() != '"' {
		return nil, badJSONString.reword(s.expected("a string in double quotes"))
	}
	start := s.Pos + 1
	end := indexAny(s.In, start, '"', '\\', '"')
	if end < len(s.In) && s.In[end] == '"' {
		s.Pos = end + 1
		return s.In[start:end], nil
	}
	s.scratch = s.scratch[:0]
	for s.Pos = start; ; end = indexAny(s.In, s.Pos, '"', '\\', '"') {
		if !s.collect(&s.scratch, s.In[s.Pos:end]) {
			return nil, s.budget.err
		}
		if s.Pos = end; s.Take('"') {
			return s.scratch, nil
		}
		if end+1 >= len(s.In) {
			return nil, s.unclosed(badJSONString, start-1)
		}
		s.Pos += 2
		switch c := s.In[end+1]; c {
		case 'u':
			text, err := s.unicodeEscape(s.scratch)
			if err != nil {
				return nil, err
			}
			s.scratch = text
		case 'b', 'f', 'n', 'r', 't':
			s.scratch = append(s.scratch, controlEscapes[c])
		default:
			s.scratch = append(s.scratch, c)
		}
	}
}

var controlEscapes = [256]byte{'a': '\a', 'b': '\b', 'e': 0x1b, 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v'}

// unicodeEscape reads what follows \u.
func (s *Scanner) unicodeEscape(text []byte) ([]byte, error) {
	first, err := s.codeUnit()
	switch {
	case err != nil:
		return nil, err
	case !utf16.IsSurrogate(first):
		return utf8.AppendRune(text, first), nil
	case first >= 0xdc00: // a lone low surrogate is stored, though it is not UTF-8
		return append(text, 0xed, 0x80|byte(first>>6)&0x3f, 0x80|byte(first)&0x3f), nil
	}
	if s.TakeText(`\u`) {
		second, err := s.codeUnit()
		if err != nil {
			return nil, err
		}
		if r := utf16.DecodeRune(first, second); r != utf8.RuneError {
			return utf8.AppendRune(text, r), nil
		}
	}
	return nil, s.refuse(badEscape, "half of a surrogate pair before", s.ahead())
}

func (s *Scanner) codeUnit() (rune, error) {
	rest := s.In[s.Pos:]
	if len(rest) >= 4 {
		if unit := hex4(rest); unit >= 0 {
			s.Pos += 4
			return rune(unit), nil
		}
	}
	// The server takes any four bytes for the digits, so all depends on a quote coming later.
	if rest = s.ahead(); len(rest) < 4 || !s.partial && indexAny(s.In, s.Pos+4, '"', '"', '"') == len(s.In) {
		return 0, s.refuse(badEscape, `expected four hexadecimal digits after \u, found`, rest)
	}
	if !s.partial || indexAny(s.In, s.Pos+4, '"', '"', '"') < len(s.In) {
		return 0, s.doubt(`a \u escape before`, rest)
	}
	return 0, errShort
}

// SkipJSON consumes one JSON value that lies inside depth others.
func (s *Scanner) SkipJSON(depth int) error {
	switch c := s.Peek(); c {
	case '"':
		_, err := s.unstoredString()
		return err
	case '[', '{':
		if depth >= s.maxDepth {
			return s.tooDeep()
		}
		return s.skipMembers(c+2, depth+1) // each closing bracket is two past its opening one
	}
	word := s.Word()
	if string(word) == "null" || string(word) == "true" || string(word) == "false" {
		return nil
	}
	return s.checkNumber(word)
}

func (s *Scanner) skipMembers(closing byte, depth int) error {
	s.Pos++
	if s.SkipSpace() == closing {
		s.Pos++
		return nil
	}
	for {
		if closing == '}' {
			if _, err := s.JSONKey(); err != nil {
				return err
			}
		}
		if err := s.SkipJSON(depth); err != nil {
			return err
		}
		s.SkipSpace()
		if s.Take(closing) {
			return nil
		}
		comma := s.Take(',')
		if next := s.SkipSpace(); closing == '}' && (comma && next == '}' || !comma && next == '"') {
			return s.doubt("a misplaced comma before", s.ahead())
		}
		if !comma {
			return s.expected("',' or '" + string(rune(closing)) + "'")
		}
	}
}

// unstoredString is JSONString for a key or a skipped value, where the server is not always as
// strict about escapes.
func (s *Scanner) unstoredString() ([]byte, error) {
	text, err := s.JSONString()
	if err != nil && badEscape.isRefusal(err) {
		return nil, s.doubt("a broken escape before", s.ahead())
	}
	return text, err
}

// JSONKey consumes an object's key, its colon and the white space around that.
func (s *Scanner) JSONKey() ([]byte, error) {
	key, err := s.unstoredString()
	if err == nil {
		err = s.expect(':')
		s.SkipSpace()
	}
	return key, err
}

// checkNumber checks a word that is skipped or kept as text, and so must be a number.
func (s *Scanner) checkNumber(word []byte) error {
	_, outcome := SplitNumber(word)
	switch {
	case outcome == Exact:
		return nil
	case len(word) == 0:
		return badJSONValue.reword(s.expected("a JSON value"))
	case isLetter(word[0]), outcome == Invalid && isDigit(word[0]):
		return s.refuse(badJSONValue, "not a JSON value:", word)
	}
	return s.doubt("a JSON number spelt", word)
}

// balanced consumes an array or an object, of which the server checks only that it closes.
func (s *Scanner) balanced() ([]byte, error) {
	start, opening := s.Pos, s.Peek()
	own, all := 0, 0
	for ; s.Pos < len(s.In); s.Pos++ {
		switch c := s.In[s.Pos]; c {
		case '"':
			for s.Pos = indexAny(s.In, s.Pos+1, '"', '\\', '"'); s.Peek() == '\\'; {
				s.Pos = indexAny(s.In, min(s.Pos+2, len(s.In)), '"', '\\', '"')
			}
		case '\\':
			return nil, s.doubt("a backslash outside a string:", s.ahead())
		case '[', '{':
			if all++; all > s.maxDepth {
				return nil, s.tooDeep()
			}
			if c == opening {
				own++
			}
		case ']', '}':
			if all--; c == opening+2 {
				own--
			}
			if own == 0 && all == 0 {
				s.Pos++
				return s.In[start:s.Pos], nil
			}
			if own == 0 || all == 0 {
				return nil, s.doubt("brackets that do not match before", s.ahead())
			}
		}
	}
	return nil, s.unclosed(unclosedObject, start)
}
