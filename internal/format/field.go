package format

import (
	"bytes"
	"errors"
)

// A Variant or a Dynamic is read in two steps, here as in the server: first the value's text is cut
// out, without regard to a type, and then that text is read as one type or another.

// spelling is a way to write a value as text.
type spelling uint8

const (
	inJSON spelling = iota
	inSQL           // Values, and what lies inside the arrays, maps and tuples of CSV and TabSeparated
	inCSV
	inTSV
)

// read reads a value of e's type.
func (d *decoder) read(how spelling, e *Encoder) error {
	switch how {
	case inJSON:
		return d.jsonValue(e)
	case inSQL:
		return d.quotedValue(e)
	case inCSV:
		return d.csvValue(e)
	default:
		return d.tsvValue(e)
	}
}

// within runs read on a text in place of the window, and reports whether it consumed all of it.
// The text must not lie in d.scratch.
func (d *decoder) within(text []byte, read func() error) (whole bool, err error) {
	in, pos, partial := d.In, d.Pos, d.partial
	d.In, d.Pos, d.partial = text, 0, false
	err = read()
	whole = d.AtEnd()
	d.In, d.Pos, d.partial = in, pos, partial
	return whole, err
}

// cutValue consumes a value of any type, and returns it as it is written, or nil for NULL.
func (d *decoder) cutValue(how spelling) (text []byte, err error) {
	start, sure, null := d.Pos, true, d.nullText
	switch how {
	case inJSON:
		err, null = d.SkipJSON(0), "null"
	case inSQL:
		if d.takeKeyword("null") {
			return nil, nil
		}
		null = "NULL"
		sure, err = d.skipLiteral(0)
	case inCSV:
		if d.Peek() == '"' {
			_, sure = d.CSVQuoted()
		} else {
			bare := d.CSVBare(d.delimiter)
			sure = len(bare) > 0 && len(bare) == d.Pos-start && bare[0] != '\'' && bytes.IndexByte(bare, '\r') < 0
		}
	default:
		_, err = d.tsvString()
		// The server undoes the escapes and then reads the result as if it had not.
		sure = string(d.In[start:d.Pos]) == null || !bytes.ContainsAny(d.In[start:d.Pos], "\\\r") && (d.Pos > start || !d.AtEnd())
	}
	text = d.In[start:d.Pos]
	switch {
	case err != nil && !errors.As(err, new(*Error)):
		return nil, err
	case err != nil || !sure || d.nearEnd():
		return nil, d.doubt("a value of no fixed type spelt", text)
	case string(text) == null:
		return nil, nil
	}
	return text, nil
}

// skipLiteral consumes a literal of SQL that lies inside depth others, if it is a plain one.
func (s *Scanner) skipLiteral(depth int) (sure bool, err error) {
	opening := s.Peek()
	switch opening {
	case '\'':
		start := s.Pos
		text, err := s.SQLString()
		// The server cuts the text out without knowing that a doubled quote is one.
		return len(text) == s.Pos-start-2 || err == nil && !bytes.Contains(s.In[start+1:s.Pos-1], []byte("''")), err
	case '[', '{', '(':
	default:
		word := s.Word()
		return isPlainNumber(word) || isBoolWord(word) || depth > 0 && string(word) == "NULL", nil
	}
	if depth >= s.maxDepth {
		return false, s.tooDeep()
	}
	closing := opening + 2
	if opening == '(' {
		closing = ')'
	}
	for s.Pos++; s.SkipSpace() != closing; {
		if sure, err := s.skipLiteral(depth + 1); !sure || err != nil {
			return false, err
		}
		if s.SkipSpace() != closing && !s.Take(',') && !s.Take(':') {
			return false, nil
		}
	}
	s.Pos++
	return true, nil
}

func isBoolWord(word []byte) bool { return string(word) == "true" || string(word) == "false" }

// isPlainInteger reports whether text is digits, perhaps after a minus, with no needless zero.
func isPlainInteger(text []byte) bool {
	digits := bytes.TrimPrefix(text, []byte("-"))
	return isDigits(digits) && (digits[0] != '0' || len(text) == 1)
}

// isPlainNumber reports whether text is a number that JSON allows, and not "-0".
func isPlainNumber(text []byte) bool {
	if isPlainInteger(text) {
		return true
	}
	n, outcome := SplitNumber(text)
	digits := bytes.TrimPrefix(text, []byte("-"))
	return outcome == Exact && isDigit(digits[0]) && len(n.Whole) < len(digits) && (digits[0] != '0' || len(n.Whole) == 1) &&
		(digits[len(n.Whole)] != '.' || len(n.Fraction) > 0)
}
