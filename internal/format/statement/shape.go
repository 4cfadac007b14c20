package statement

import (
	"bytes"
	"regexp"
	"strings"
)

// longestShaped bounds the data that gets a shape. Longer data is worth a parser of its own.
const longestShaped = 4 << 10

var (
	// startsExpression matches values that ClickHouse's fast parser refuses whatever their literals.
	startsExpression = regexp.MustCompile(`^\s*([A-Za-z]\w*\s*\(|-?[\d.]+\s*[-+*/%])`)
	// Integers of more than 18 digits are left as they are, since their type depends on their value.
	blankable = regexp.MustCompile(`(?s)'(?:[^'\\]|\\.)*'|\b\d{1,18}\b`)
	// For the types of the second pattern, the fast parser treats all literals of the first alike.
	bareNumber, numberType = regexp.MustCompile(`^\s*-?\d+(\.\d+)?\s*$`), regexp.MustCompile(`^(Nullable\()?(U?Int|Float)\d+\)?$`)
	bareString, stringType = regexp.MustCompile(`^\s*'`), regexp.MustCompile(`^(LowCardinality\()?(Nullable\()?String\)*$`)
)

// ValuesShape returns Values data with its literals blanked, and its number of rows. types are
// those of its columns.
//
// ClickHouse chooses one of several parsers for each column, and keeps it for the rows that follow.
// Data of one shape leads to the same choices, so it can be joined without one part changing how
// another is read. The shape is "" where that is not sure.
func ValuesShape(data []byte, types []string) (shape string, rows int) {
	if len(data) > longestShaped {
		return "", 0
	}
	if harmless, _ := HarmlessValues(bytes.NewReader(data)); !harmless { // a bytes.Reader has no errors
		return "", 0
	}
	var out strings.Builder
	// open has the brackets that are still to be closed.
	var open []byte
	var column, valueStart int
	var rowEnded bool
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case isSpace(c):
		case len(open) == 0 && c == '(':
			open, column, valueStart = append(open, ')'), 0, i+1
		case len(open) == 0 && c == ',' && rowEnded:
			rowEnded = false
		case len(open) == 0, c == ';', isCommentAt(data, i):
			return "", 0
		case c == '\'':
			l := lexer{text: data, pos: i}
			l.quoted(tokenString)
			i = l.pos - 1
		case len(open) == 1 && (c == ',' || c == ')'):
			if column == len(types) {
				return "", 0
			}
			out.Write(blankValue(data[valueStart:i], types[column]))
			out.WriteByte(c)
			if column, valueStart = column+1, i+1; c == ')' {
				open, rowEnded, rows = open[:0], true, rows+1
			}
		case strings.IndexByte("([{", c) >= 0:
			open = append(open, ")]}"[strings.IndexByte("([{", c)])
		case c == open[len(open)-1]:
			open = open[:len(open)-1]
		case strings.IndexByte(")]}", c) >= 0:
			return "", 0
		}
	}
	if len(open) > 0 || !rowEnded {
		return "", 0
	}
	return out.String(), rows
}

func isCommentAt(data []byte, i int) bool {
	next := string(data[i:min(i+2, len(data))])
	return next == "--" || next == "/*" || next == "//"
}

// blankValue blanks the literals of a value, unless they could bear on the choice of a parser.
func blankValue(value []byte, typeName string) []byte {
	isBare := bareNumber.Match(value) && numberType.MatchString(typeName) || bareString.Match(value) && stringType.MatchString(typeName)
	if !isBare && !startsExpression.Match(value) {
		return value
	}
	return blankable.ReplaceAllFunc(value, func(text []byte) []byte {
		if text[0] == '\'' {
			return []byte("''")
		}
		return []byte("0")
	})
}
