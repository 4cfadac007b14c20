package format

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"unicode/utf8"
	"unsafe"
)

// lookahead is how far past Pos any reader looks before it succeeds or fails. A reader that
// searches further must leave Pos where the search ended.
const lookahead = 64

// Scanner reads the tokens of ClickHouse's text formats. The texts that it returns are good
// until its next call. Its errors are those of Plan.Transcode.
type Scanner struct {
	In  []byte
	Pos int

	partial  bool // In is a window, and more may follow
	maxDepth int
	budget   *Memory
	scratch  []byte
	field    []byte // a CSV field, which may hold strings that need scratch
}

// Reset makes s read in, which is all of the input.
func (s *Scanner) Reset(in []byte, limits Limits, m *Memory) {
	s.In, s.Pos, s.partial, s.maxDepth, s.budget = in, 0, false, limits.Depth, m
}

// collect appends a piece of input to one of the scanner's buffers, and leaves room for an escape.
func (s *Scanner) collect(buffer *[]byte, piece []byte) (ok bool) {
	if *buffer, ok = Grow(s.budget, *buffer, len(piece)+utf8.UTFMax); ok {
		*buffer = append(*buffer, piece...)
	}
	return ok
}

// nearEnd reports whether what was just read might read otherwise in a longer window.
func (s *Scanner) nearEnd() bool { return s.partial && len(s.In)-s.Pos < lookahead }

// AtEnd reports whether all input is consumed.
func (s *Scanner) AtEnd() bool { return s.Pos >= len(s.In) }

// Peek returns the next byte, or 0 at the end.
func (s *Scanner) Peek() byte {
	if uint(s.Pos) < uint(len(s.In)) {
		return s.In[s.Pos]
	}
	return 0
}

// Take consumes c, which must not be 0, if it comes next.
func (s *Scanner) Take(c byte) bool {
	if s.Peek() != c {
		return false
	}
	s.Pos++
	return true
}

// TakeText consumes text if it comes next.
func (s *Scanner) TakeText(text string) bool {
	if rest := s.In[s.Pos:]; len(rest) < len(text) || string(rest[:len(text)]) != text {
		return false
	}
	s.Pos += len(text)
	return true
}

// SkipSpace consumes white space, and returns the byte after it as Peek does.
func (s *Scanner) SkipSpace() byte {
	for ; uint(s.Pos) < uint(len(s.In)); s.Pos++ {
		if c := s.In[s.Pos]; c > ' ' || c != ' ' && c-'\t' > '\r'-'\t' {
			return c
		}
	}
	return 0
}

var wordBytes = func() (set [256]bool) {
	for c := range set {
		set[c] = isDigit(byte(c)) || isLetter(byte(c)) || c == '+' || c == '-' || c == '.' || c == '_'
	}
	return set
}()

// Word consumes an unquoted value, such as a number or true. It may be empty.
func (s *Scanner) Word() []byte {
	rest := s.In[s.Pos:]
	n := 0
	for n < len(rest) && wordBytes[rest[n]] {
		n++
	}
	s.Pos += n
	return rest[:n]
}

const byteOrderMark = "\xef\xbb\xbf"

// expect consumes white space and then c.
func (s *Scanner) expect(c byte) error {
	if s.SkipSpace() != c {
		return s.expected("'" + string(rune(c)) + "'")
	}
	s.Pos++
	return nil
}

func (s *Scanner) expected(what string) error {
	switch {
	case s.nearEnd():
		return errShort
	case s.AtEnd():
		return badInput.because("expected " + what + " at the end of the data")
	}
	return s.refuse(badInput, "expected "+what+" before", s.ahead())
}

// ahead returns a little of the input from Pos on, for a message.
func (s *Scanner) ahead() []byte { return s.In[s.Pos:min(s.Pos+24, len(s.In))] }

// refuse and doubt build an error about a piece of input, unless a longer window may mend it.
func (s *Scanner) refuse(x exception, cause string, text []byte) error {
	if s.nearEnd() {
		return errShort
	}
	return x.because(cause + " " + excerpt(text))
}

func (s *Scanner) doubt(what string, text []byte) error { return s.doubtAs(ReasonValue, what, text) }

func (s *Scanner) doubtAs(reason Reason, what string, text []byte) error {
	if s.nearEnd() {
		return errShort
	}
	return unsure(reason, what+" "+excerpt(text))
}

// unclosed reports that the input ends inside the quotes or brackets opened at start.
func (s *Scanner) unclosed(x exception, start int) error {
	s.Pos = len(s.In)
	return s.refuse(x, "the data ends inside", s.In[start:])
}

func (s *Scanner) tooDeep() error {
	return fmt.Errorf("%w: a value is nested more than %d deep", ErrLimit, s.maxDepth)
}

// borrowString lends text to a parser of the standard library, which must not keep it. A copy
// would cost an allocation for each value.
func borrowString(text []byte) string {
	return unsafe.String(unsafe.SliceData(text), len(text)) //nolint:gosec // see above
}

const everyByte = 0x0101010101010101

// matches sets the high bit of the first byte of word that equals c, and perhaps of later ones.
func matches(word uint64, c byte) uint64 {
	x := word ^ everyByte*uint64(c)
	return (x - everyByte) &^ x & (everyByte << 7)
}

// indexAny returns the place of the first a, b or c in text from start on, or len(text). Fields
// are short, so eight bytes at a time beats one call of bytes.IndexByte for each byte sought.
func indexAny(text []byte, start int, a, b, c byte) int {
	i := start
	for ; i+8 <= len(text); i += 8 {
		word := binary.LittleEndian.Uint64(text[i:])
		if found := matches(word, a) | matches(word, b) | matches(word, c); found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(text) && text[i] != a && text[i] != b && text[i] != c {
		i++
	}
	return i
}
