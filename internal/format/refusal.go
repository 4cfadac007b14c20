package format

import (
	"bytes"
	"errors"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// exception is one of the ways in which ClickHouse refuses data: a code, and the words of its
// message that stay the same.
type exception struct {
	code   proto.Error
	phrase string
}

// The statement.
var (
	duplicateColumn = exception{proto.ErrDuplicateColumn, "specified more than once"}
	noSuchColumn    = exception{proto.ErrNoSuchColumnInTable, "No such column"}
	illegalColumn   = exception{proto.ErrIllegalColumn, "Cannot insert column"}
	unknownFormat   = exception{proto.ErrUnknownFormat, "Unknown format"}
	needsOneValue   = exception{proto.ErrBadArguments, "This input format is only suitable for tables with a single column"}
	needsOneString  = exception{proto.ErrIncorrectQuery, needsOneValue.phrase}
)

// The shape of a text.
var (
	badInput          = exception{proto.ErrCannotParseInputAssertionFailed, "Cannot parse input"}
	badEscape         = exception{proto.ErrCannotParseEscapeSequence, "Cannot parse escape sequence"}
	badSQLString      = exception{proto.ErrCannotParseQuotedString, "Cannot parse quoted string"}
	badJSONString     = exception{proto.ErrCannotParseQuotedString, "Cannot parse JSON string"}
	badJSONValue      = exception{proto.ErrIncorrectData, "Cannot read JSON field"}
	unclosedObject    = exception{proto.ErrIncorrectData, "Unexpected EOF while reading JSON object"}
	notAnObject       = exception{proto.ErrIncorrectData, "JSON object"}
	notAnArray        = exception{proto.ErrCannotReadArrayFromText, "Array does not start with '['"}
	badArray          = exception{proto.ErrCannotReadArrayFromText, "Cannot read array from text"}
	badMap            = exception{proto.ErrCannotReadMapFromText, "Cannot read Map from text"}
	badLineEnd        = exception{proto.ErrIncorrectData, "Expected end of line"}
	windowsLineEnd    = exception{proto.ErrIncorrectData, "You have carriage return"}
	endsInRow         = exception{proto.ErrCannotReadAllData, "Unexpected end of stream"}
	duplicateField    = exception{proto.ErrIncorrectData, "Duplicate field"}
	unknownField      = exception{proto.ErrIncorrectData, "Unknown field found"}
	fieldWithoutValue = exception{proto.ErrIncorrectData, "Found field without value"}
	garbageAfterField = exception{proto.ErrCannotParseInputAssertionFailed, "Found garbage after field"}
	wrongHeaderType   = exception{proto.ErrIncorrectData, "Type of"}
	wrongHeaderWidth  = exception{proto.ErrIncorrectData, "The number of data types differs from the number of column names"}
	syntaxError       = exception{proto.ErrSyntaxError, "Cannot parse expression"}
	unknownIdentifier = exception{proto.ErrUnknownIdentifier, "Unknown expression"}
	unknownParameter  = exception{proto.ErrUnknownQueryParameter, "Substitution"}
	unequalArrays     = exception{proto.ErrSizesOfArraysDontMatch, "different array sizes"}
)

// Values.
var (
	badInteger      = exception{proto.ErrCannotParseNumber, "Cannot parse number"}
	negativeInteger = exception{proto.ErrCannotParseNumber, "Unsigned type must not contain '-' symbol"}
	badFloat        = exception{proto.ErrCannotParseNumber, "Cannot read floating point value"}
	outOfBound      = exception{proto.ErrArgumentOutOfBound, "Decimal value is too big"}
	decimalOverflow = exception{proto.ErrDecimalOverflow, "overflow"}
	stringTooLarge  = exception{proto.ErrTooLargeStringSize, "Too large"}
	badBool         = exception{proto.ErrCannotParseBool, "Cannot parse boolean value"}
	badJSONBool     = exception{proto.ErrCannotParseBool, "Invalid boolean value"}
	badDate         = exception{proto.ErrCannotParseDate, "Cannot parse date"}
	badDateTime     = exception{proto.ErrCannotParseDatetime, "Cannot read DateTime"}
	badTime         = exception{proto.ErrCannotParseDatetime, "Cannot parse"}
	badUUID         = exception{proto.ErrCannotParseUUID, "Cannot parse UUID"}
	badIPv4         = exception{proto.ErrCannotParseIpv4, "Cannot parse IPv4"}
	badIPv6         = exception{proto.ErrCannotParseIpv6, "Cannot parse IPv6"}
	unknownMember   = exception{proto.ErrUnknownElementOfEnum, "Unknown element"}
	unknownNumber   = exception{proto.ErrUnknownElementOfEnum, "Unexpected value"}
	badCast         = exception{proto.ErrCannotParseText, "Cannot parse string"}
	noAlternative   = exception{proto.ErrIncorrectData, "Cannot parse"}
)

// The binary formats.
var (
	readAfterEnd     = exception{proto.ErrAttemptToReadAfterEOF, "Attempt to read after eof"}
	cannotReadAll    = exception{proto.ErrCannotReadAllData, "Cannot read all data"}
	incorrectData    = exception{proto.ErrIncorrectData, "Incorrect data"}
	arrayTooLarge    = exception{proto.ErrTooLargeArraySize, "Too large array size"}
	cannotSkip       = exception{proto.ErrCannotSkipUnknownField, "Cannot skip unknown field"}
	badDiscriminator = exception{proto.ErrIncorrectData, "unexpected discriminator"}
)

func (x exception) because(cause string) *Error {
	return &Error{Code: x.code, Phrase: x.phrase, Cause: cause}
}

func (x exception) about(column, cause string) *Error {
	return &Error{Code: x.code, Phrase: x.phrase, Column: column, Cause: cause}
}

// isRefusal reports whether err is an Error with x's code.
func (x exception) isRefusal(err error) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Code == x.code
}

// reword makes err one of x's, if it is an Error.
func (x exception) reword(err error) error {
	if refusal, ok := errors.AsType[*Error](err); ok {
		refusal.Code, refusal.Phrase, refusal.unenclosed = x.code, x.phrase, false
	}
	return err
}

// enclose makes err one of x's if it is about text after a value, which the server blames on what
// should have come next: a quote, a comma, or the end of a line.
func (x exception) enclose(err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.unenclosed {
		return x.reword(err)
	}
	return err
}

// refusal names the exception for a text that the encoder found Invalid or TooLarge. It reports
// false if the server reads a value from the start of the text, and stumbles over the rest.
func (e *Encoder) refusal(text []byte, outcome Outcome, times timeSyntax) (x exception, own bool) {
	digits, negative := cutSign(text)
	_, startsWithDate := StandardMoment(text[:min(len(text), len("2024-05-17"))])
	switch e.Kind {
	case chtype.Int, chtype.UInt:
		if negative && e.Kind == chtype.UInt {
			return negativeInteger, true
		}
		return badInteger, len(digits) < len(text) && countDigits(digits) == 0
	case chtype.Float:
		_, start := SplitNumber(text[:len(text)-len(bytes.TrimLeft(text, "0123456789.eE+-"))])
		return badFloat, start != Exact
	case chtype.Decimal:
		return outOfBound, outcome == TooLarge
	case chtype.FixedString:
		return stringTooLarge, true
	case chtype.Bool:
		return badBool, true
	case chtype.UUID:
		_, start := appendUUID(nil, text[:min(len(text), 36)])
		return badUUID, start != Exact
	case chtype.IPv4:
		return badIPv4, bytes.Count(text, []byte(".")) <= 3
	case chtype.IPv6:
		return badIPv6, true
	case chtype.Enum:
		return unknownMember, true
	case chtype.Date, chtype.Date32:
		return badDate, !startsWithDate
	case chtype.DateTime, chtype.DateTime64:
		if outcome == TooLarge {
			return decimalOverflow, true
		}
		return badDateTime, times != basicTimes || !startsWithDate && countDigits(text) < 5
	case chtype.Time, chtype.Time64:
		return badTime, countDigits(digits) == 0
	default:
		return badInput, true
	}
}

// misquoted refuses a value that lacks its quotes, or has some that it must not have.
func (d *decoder) misquoted(x exception, e *Encoder, text []byte) error {
	return d.refuse(x, "not how this format writes a value of type "+e.Name+":", text)
}

// stumble refuses a text whose start the server reads as a value.
func (d *decoder) stumble(e *Encoder, text []byte) error {
	if d.nearEnd() {
		return errShort
	}
	refusal := badInput.because("not a value of type " + e.Name + ": " + excerpt(text))
	refusal.unenclosed = true
	return refusal
}

// castRefusal rewords an error of e's parser as the server words that of a cast to e's type.
func (e *Encoder) castRefusal(err error) error {
	if err == nil {
		return nil
	}
	switch e.Kind {
	case chtype.Int, chtype.UInt, chtype.Float, chtype.Decimal:
		return badCast.reword(err)
	case chtype.IPv4:
		return exception{badIPv4.code, "IPv4"}.reword(err)
	case chtype.IPv6:
		return exception{badIPv6.code, "IPv6"}.reword(err)
	default:
		return badCast.enclose(err)
	}
}
