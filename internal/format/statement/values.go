package statement

import (
	"bufio"
	"io"
	"strings"
)

// maxWord is longer than any allowed word and any number that ClickHouse can hold.
const maxWord = 400

// valueWords holds the words that harmless Values may use, in lower case, and whether a bracket
// may follow. No word here can read a table, a file, a dictionary or the server's state, and none
// makes a result much larger than its arguments.
var valueWords = func() map[string]bool {
	words := map[string]bool{}
	for word := range strings.FieldsSeq(`null true false default nan inf infinity x b as interval timestamp
		nanosecond microsecond millisecond second minute hour day week month quarter year`) {
		words[word] = false
	}
	for word := range strings.FieldsSeq(`and or not cast if ifnull nullif coalesce array map tuple nullable
		lowcardinality enum enum8 enum16 json now now64 today yesterday generateuuidv4 generateuuidv7
		concat lower upper length substring hex unhex base64decode abs round floor ceil plus minus
		multiply divide negate least greatest fromunixtimestamp fromunixtimestamp64milli
		fromunixtimestamp64micro fromunixtimestamp64nano tounixtimestamp totimezone tonullable
		parsedatetimebesteffort parsedatetime64besteffort tostartofday tostartofhour tostartofminute`) {
		words[word] = true
	}
	for name := range strings.FieldsSeq(`int8 int16 int32 int64 int128 int256 uint8 uint16 uint32 uint64 uint128
		uint256 float32 float64 bool decimal decimal32 decimal64 decimal128 decimal256 string
		fixedstring uuid ipv4 ipv6 date date32 datetime datetime64`) {
		words[name], words["to"+name] = true, true
	}
	return words
}()

// HarmlessValues reports whether data in the Values format holds nothing but literals, operators,
// {name:Type} value parameters and calls of a few pure functions, so that it gives the same rows
// under any account. It is no syntax check. ClickHouse reads Values with two parsers, so anything
// on which they might differ, such as a quote inside a comment, is not harmless. The error is r's.
func HarmlessValues(r io.Reader) (bool, error) {
	v := valuesLexer{src: bufio.NewReader(r)}
	v.advance()
	harmless := v.scan()
	if v.err != nil && v.err != io.EOF { //nolint:errorlint // a wrapped EOF is data that was cut off
		return false, v.err
	}
	return harmless, nil
}

// valuesLexer looks at one byte, c, which is 0 once err is set.
type valuesLexer struct {
	src  *bufio.Reader
	c    byte
	err  error
	word []byte
}

func (v *valuesLexer) advance() {
	if v.err == nil {
		v.c, v.err = v.src.ReadByte()
	}
}

func (v *valuesLexer) accept(c byte) bool {
	if v.c != c {
		return false
	}
	v.advance()
	return true
}

func (v *valuesLexer) scan() bool {
	// previous is the last sign, 'w' after a word that must not be called, or else 0.
	var previous byte
	for v.err == nil {
		c, ok := v.c, true
		switch {
		case isSpace(c):
			v.advance()
		case isLetter(c):
			v.readWord()
			callable, known := valueWords[string(v.word)]
			ok = known || previous == '{' && v.parameterFollows()
			if previous = 0; !callable {
				previous = 'w'
			}
		case isDigit(c):
			v.readWord()
			// To the server 1_e is a name, so numbers must not be called either.
			ok, previous = isNumber(v.word), 'w'
		case v.accept('\''):
			ok, previous = v.skipString(), 0
		case c == '-' || c == '/':
			v.advance()
			if c == '/' && v.accept('*') {
				v.skipPlainText()
				ok = v.accept('*') && v.accept('/')
			} else if v.accept(c) {
				v.skipPlainText()
				v.accept('\r')
				ok = v.err != nil || v.accept('\n')
			} else {
				previous = c
			}
		default:
			ok = strings.IndexByte("()[]{},.:;+*%=<>!?|", c) >= 0 && (c != '(' || previous != 'w')
			previous = c
			v.advance()
		}
		if !ok {
			return false
		}
	}
	return true
}

func (v *valuesLexer) readWord() {
	for v.word = v.word[:0]; isLetter(v.c) || isDigit(v.c); v.advance() {
		if len(v.word) == maxWord {
			v.word[0] = '?'
		} else if v.c == '_' {
			v.word = append(v.word, v.c)
		} else {
			v.word = append(v.word, v.c|0x20)
		}
	}
}

// parameterFollows passes the colon of {name:Type}. Identifier is no allowed word.
func (v *valuesLexer) parameterFollows() bool {
	for isSpace(v.c) {
		v.advance()
	}
	return v.accept(':') && v.c != ':'
}

// isNumber judges a run of digits and letters; a dot or an exponent's sign ends the run.
func isNumber(word []byte) bool {
	allowed := "0123456789_e"
	if len(word) > 2 && word[0] == '0' && (word[1] == 'x' || word[1] == 'b') {
		word, allowed = word[2:], "0123456789_abcdef"
	}
	for _, c := range word {
		if strings.IndexByte(allowed, c) < 0 {
			return false
		}
	}
	return true
}

// skipString passes a string after its opening quote. A doubled quote reads as two strings.
func (v *valuesLexer) skipString() bool {
	for v.err == nil {
		switch {
		case v.accept('\''):
			return true
		case !v.accept('\\'), !v.accept('x'):
			v.advance()
		default:
			// One of the server's parsers takes any two bytes after \x, even a quote.
			for range 2 {
				if lower := v.c | 0x20; !isDigit(v.c) && (lower < 'a' || lower > 'f') {
					return false
				}
				v.advance()
			}
		}
	}
	return false
}

// skipPlainText passes the text of a comment, up to the first byte that could mean something.
func (v *valuesLexer) skipPlainText() {
	for isLetter(v.c) || isDigit(v.c) || strings.IndexByte(" \t.,:-", v.c) >= 0 {
		v.advance()
	}
}
