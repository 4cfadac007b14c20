package format

import (
	"errors"
	"strconv"
	"strings"

	"github.com/ClickHouse/ch-go/proto"
)

var (
	// ErrUnsure means that only the server can say what the data stands for. ReasonOf tells why.
	ErrUnsure = errors.New("left for ClickHouse to parse")
	// ErrLimit means that the data is past one of the Limits.
	ErrLimit = errors.New("past a limit")

	// errShort asks the driver for a longer window. It never leaves the package.
	errShort = errors.New("the window ends inside a row")
)

// Reason says in one word why data is left to the server. The words are few and stay the same, so
// they can be a metric's labels.
type Reason string

// The reasons.
const (
	ReasonFormat     Reason = "format"     // the format is not transcoded
	ReasonSetting    Reason = "setting"    // a setting that is not implemented bears on the data
	ReasonColumns    Reason = "columns"    // the statement's or the data's choice of columns
	ReasonType       Reason = "type"       // a value of a type that is not transcoded, or that needs a cast
	ReasonExpression Reason = "expression" // SQL in Values
	ReasonValue      Reason = "value"      // a rare spelling of a value, or malformed data that the server may take
	ReasonSize       Reason = "size"       // a header, a block or a dictionary too large to transcode
)

// ReasonOf returns the reason of an error that wraps ErrUnsure, or "" if it has none.
func ReasonOf(err error) Reason {
	if e, ok := errors.AsType[*unsureError](err); ok {
		return e.reason
	}
	return ""
}

type unsureError struct {
	reason Reason
	detail string
}

func (e *unsureError) Error() string { return ErrUnsure.Error() + ": " + e.detail }
func (e *unsureError) Unwrap() error { return ErrUnsure }

// UnsureOfSetting is the ErrUnsure for a setting that is no parse setting, and that only the server can apply.
func UnsureOfSetting(name string) error { return unsure(ReasonSetting, "the setting "+name) }

func unsure(reason Reason, detail string) error { return &unsureError{reason, detail} }

// Error describes data that ClickHouse would surely refuse.
type Error struct {
	// Code is the server's for such a fault, and Phrase the words of its message that programs match on.
	Code   proto.Error
	Phrase string
	// Row counts from 1; it is 0 for a fault in the statement or a header.
	Row int
	// Column and Type are empty where no one column is at fault.
	Column, Type string
	Cause        string

	unenclosed bool // see exception.enclose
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
	text := e.Phrase + ": " + e.Cause
	if len(where) == 0 {
		return text
	}
	return text + " (at " + strings.Join(where, ", ") + ")"
}

// excerpt quotes the start of a piece of input for a message.
func excerpt(text []byte) string {
	const most = 40
	if len(text) > most {
		return strconv.Quote(string(text[:most])) + "…"
	}
	return strconv.Quote(string(text))
}
