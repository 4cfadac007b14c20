package careful

import (
	"errors"
	"fmt"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// valueError is why a row is bad.
type valueError struct{ column, value, cause string }

func (e *valueError) Error() string { return e.cause }

func refuse(value []byte, cause string, args ...any) error {
	return &valueError{value: shorten(value), cause: fmt.Sprintf(cause, args...)}
}

// shorten returns the start of a piece of input, for a message.
func shorten(text []byte) string {
	const most = 100
	if len(text) > most {
		return strings.ToValidUTF8(string(text[:most]), "") + "…"
	}
	return strings.ToValidUTF8(string(text), "\ufffd")
}

// inColumn blames a column for an error.
func inColumn(name string, err error) error {
	if errors.Is(err, format.ErrLimit) {
		return err
	}
	row := describe(err)
	return &valueError{column: shorten([]byte(name)), value: row.Value, cause: row.Cause}
}

// describe words an error of this package or of package format for the sender.
func describe(err error) report.BadRow {
	if e, ok := errors.AsType[*valueError](err); ok {
		return report.BadRow{Column: e.column, Value: e.value, Cause: e.cause}
	}
	if e, ok := errors.AsType[*format.Error](err); ok {
		return report.BadRow{Column: e.Column, Cause: e.Cause}
	}
	return report.BadRow{Cause: "cannot read " + strings.TrimPrefix(err.Error(), format.ErrUnsure.Error()+": ")}
}
