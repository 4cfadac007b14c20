package format

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

var (
	// ErrUnsure means that only the server can say what the data stands for.
	ErrUnsure = errors.New("left for ClickHouse to parse")
	// ErrLimit means that the data is past one of the Limits.
	ErrLimit = errors.New("past a limit")

	// errShort asks the driver for a longer window. It never leaves the package.
	errShort = errors.New("the window ends inside a row")
)

// Error describes data that ClickHouse would surely refuse.
type Error struct {
	// Code and Name are the ClickHouse exception that fits the fault.
	Code int
	Name string
	// Row counts from 1; it is 0 for a fault in the statement or a header.
	Row int
	// Column and Type are empty where no one column is at fault.
	Column, Type string
	Cause        string
}

func (e *Error) Error() string {
	var where []string
	if e.Row > 0 {
		where = append(where, "row "+strconv.Itoa(e.Row))
	}
	if e.Column != "" {
		where = append(where, "column "+strconv.Quote(e.Column))
	}
	if e.Type != "" {
		where = append(where, "type "+e.Type)
	}
	if len(where) == 0 {
		return e.Cause
	}
	return e.Cause + " (at " + strings.Join(where, ", ") + ")"
}

// exception is one of ClickHouse's error codes.
type exception struct {
	code int
	name string
}

var (
	duplicateColumn   = exception{15, "DUPLICATE_COLUMN"}
	noSuchColumn      = exception{16, "NO_SUCH_COLUMN_IN_TABLE"}
	badEscape         = exception{25, "CANNOT_PARSE_ESCAPE_SEQUENCE"}
	badQuoting        = exception{26, "CANNOT_PARSE_QUOTED_STRING"}
	badInput          = exception{27, "CANNOT_PARSE_INPUT_ASSERTION_FAILED"}
	badDate           = exception{38, "CANNOT_PARSE_DATE"}
	badDateTime       = exception{41, "CANNOT_PARSE_DATETIME"}
	illegalColumn     = exception{44, "ILLEGAL_COLUMN"}
	unknownIdentifier = exception{47, "UNKNOWN_IDENTIFIER"}
	syntaxError       = exception{62, "SYNTAX_ERROR"}
	outOfBound        = exception{69, "ARGUMENT_OUT_OF_BOUND"}
	badNumber         = exception{72, "CANNOT_PARSE_NUMBER"}
	unknownFormat     = exception{73, "UNKNOWN_FORMAT"}
	incorrectData     = exception{117, "INCORRECT_DATA"}
	stringTooLarge    = exception{131, "TOO_LARGE_STRING_SIZE"}
	unequalArrays     = exception{190, "SIZES_OF_ARRAYS_DONT_MATCH"}
	badUUID           = exception{376, "CANNOT_PARSE_UUID"}
	decimalOverflow   = exception{407, "DECIMAL_OVERFLOW"}
	badBool           = exception{467, "CANNOT_PARSE_BOOL"}
	badIPv4           = exception{675, "CANNOT_PARSE_IPV4"}
	badIPv6           = exception{676, "CANNOT_PARSE_IPV6"}
	unknownMember     = exception{691, "UNKNOWN_ELEMENT_OF_ENUM"}
)

func (x exception) because(cause string) *Error {
	return &Error{Code: x.code, Name: x.name, Cause: cause}
}

func (x exception) about(column, cause string) *Error {
	return &Error{Code: x.code, Name: x.name, Column: column, Cause: cause}
}

func unsure(reason string) error {
	return fmt.Errorf("%w: %s", ErrUnsure, reason)
}

// excerpt quotes the start of a piece of input for a message.
func excerpt(text []byte) string {
	const most = 40
	if len(text) > most {
		return strconv.Quote(string(text[:most])) + "…"
	}
	return strconv.Quote(string(text))
}
