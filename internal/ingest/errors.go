package ingest

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/metrics"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// Kind is why a request was refused, as far as that matters to the form of the reply.
type Kind uint8

// The kinds.
const (
	BadArgument     Kind = iota
	BadData              // the rows cannot be parsed, or do not fit the table
	CutOff               // the body ended early
	Corrupt              // the body cannot be decompressed
	UnknownEncoding      // the body is compressed in a way that we do not read
	TooSlow              // the sender stalled
	TooLarge             // past a limit, so that a retry is of no use
	Unauthenticated      // the credentials are wrong
	Denied               // they do not allow this
	UnknownTable         // the table does not exist
	Conflict             // a stream is not at the position that the sender expects
	Busy                 // the proxy has no memory to spare, or is shutting down
	Unreachable          // the answer needs ClickHouse, which is down
	Full                 // the log has no room
	DiskFault            // the log cannot be written
	ServerRefused        // ClickHouse refused the caller or the statement; nothing was stored
	Rejected             // the batch was stored, and then could not be delivered
)

// kinds gives each kind its usual code and its label in the metrics. The codes are chosen for what
// clients do with them: some retry only TooManySimultaneousQueries, SocketTimeout, NetworkError and
// TooManyParts.
var kinds = [...]struct {
	code   proto.Error
	reason metrics.Reason
}{
	BadArgument:     {proto.ErrBadArguments, metrics.BadRequest},
	BadData:         {proto.ErrIncorrectData, metrics.BadData},
	CutOff:          {proto.ErrCannotReadAllData, metrics.BadRequest},
	Corrupt:         {proto.ErrCannotDecompress, metrics.BadData},
	UnknownEncoding: {proto.ErrNotImplemented, metrics.BadRequest},
	TooSlow:         {proto.ErrSocketTimeout, metrics.BadRequest},
	TooLarge:        {proto.ErrTooManyBytes, metrics.TooLarge},
	Unauthenticated: {proto.ErrAuthenticationFailed, metrics.Unauthorized},
	Denied:          {proto.ErrAccessDenied, metrics.Unauthorized},
	UnknownTable:    {proto.ErrUnknownTable, metrics.BadRequest},
	Conflict:        {proto.ErrBadArguments, metrics.BadRequest},
	Busy:            {proto.ErrTooManySimultaneousQueries, metrics.Busy},
	Unreachable:     {proto.ErrNetworkError, metrics.Unavailable},
	Full:            {proto.ErrTooManyParts, metrics.Full},
	DiskFault:       {proto.ErrTooManyParts, metrics.DiskFault},
	ServerRefused:   {proto.ErrUnknownException, metrics.BadRequest},
	Rejected:        {proto.ErrIncorrectData, metrics.BadData},
}

// Error is a refusal as the caller should get it.
type Error struct {
	Kind Kind
	Code proto.Error
	// Name is the code's name. It is empty if Text is a whole exception already.
	Name string
	Text string
	// Reason is the refusal's label in the metrics.
	Reason metrics.Reason
	// Server is the exception behind the refusal, if ClickHouse gave one.
	Server *clickhouse.Exception
	// BadRows are the first rows that the careful reader refused.
	BadRows []report.BadRow
	// Quarantined means that the rows were kept.
	Quarantined bool
	// Shortage means that a limit which all callers share was reached. Text then holds nothing of the request.
	Shortage bool
}

func asShortage(e *Error) *Error {
	e.Shortage = true
	return e
}

func (e *Error) Error() string { return e.Text }

// Exception words the error as ClickHouse words its own.
func (e *Error) Exception() string {
	if e.Name == "" {
		return e.Text
	}
	return fmt.Sprintf("Code: %d. DB::Exception: %s. (%s)", e.Code, e.Text, e.Name)
}

// Errorf returns an error of this kind, with the kind's usual code.
func (k Kind) Errorf(text string, args ...any) *Error {
	code := kinds[k].code
	return &Error{Kind: k, Code: code, Name: code.String(), Text: fmt.Sprintf(text, args...), Reason: kinds[k].reason}
}

// ErrShuttingDown refuses work that comes too late.
var ErrShuttingDown error = Busy.Errorf("The proxy is shutting down")

// StillQueued answers a wait for delivery that ran out. It refuses no rows, and so has no Reason.
func StillQueued(wait time.Duration) *Error {
	return &Error{Code: proto.ErrTimeoutExceeded, Name: proto.ErrTimeoutExceeded.String(), Text: fmt.Sprintf(
		"ClickHouse has not confirmed the rows within %s. They are still queued and will be delivered; "+
			"a repeat of this request stores them twice unless it has the same idempotency key", wait)}
}

// DirectError is not a refusal. It says that an insert cannot be queued, and that the front end
// should pass it on to ClickHouse under the caller's own credentials.
type DirectError struct {
	// Cause completes "an insert with".
	Cause string
}

func (e *DirectError) Error() string { return "an insert with " + e.Cause + " cannot be queued" }

// AsError classifies any error of this package but a *DirectError. It takes one that it does not
// know for the disk's, so a Source should fail with an *Error.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if parse, ok := errors.AsType[*format.Error](err); ok {
		e := BadData.Errorf("%v", parse)
		e.Code, e.Name = parse.Code, parse.Code.String()
		return e
	}
	if rejection, ok := errors.AsType[*wal.Rejection](err); ok {
		return rejectionError(rejection)
	}
	if server, ok := errors.AsType[*clickhouse.Exception](err); ok {
		e := &Error{Kind: ServerRefused, Code: server.Code, Text: server.Message, Reason: kinds[ServerRefused].reason, Server: server}
		if server.Code == proto.ErrAccessDenied {
			e.Reason = metrics.Unauthorized
		}
		return e
	}
	switch {
	case errors.Is(err, auth.ErrNoAnswer):
		return Unreachable.Errorf("These credentials have not been checked for this request yet, and %v", err)
	case errors.Is(err, catalog.ErrUnavailable):
		return Unreachable.Errorf("%v", err)
	case errors.Is(err, body.ErrTooLarge), errors.Is(err, format.ErrLimit):
		return TooLarge.Errorf("%v; see [limits] in the proxy's configuration", err)
	case errors.Is(err, budget.ErrTooLarge):
		return TooLarge.Errorf("The request needs more memory than limits.max_in_flight allows one; send fewer rows at a time, or compress with a smaller window")
	case errors.Is(err, budget.ErrBusy):
		return asShortage(Busy.Errorf("Other requests hold all the memory that limits.max_in_flight allows"))
	case errors.Is(err, budget.ErrSlowSender):
		return Busy.Errorf("The body came slowly while other requests needed the memory or disk space that it held")
	case errors.Is(err, body.ErrCutOff):
		return CutOff.Errorf("%v", err)
	case errors.Is(err, body.ErrCorrupt):
		return Corrupt.Errorf("%v", err)
	case errors.Is(err, body.ErrUnsupported):
		return UnknownEncoding.Errorf("%v", err)
	case errors.Is(err, wal.ErrTooManyTables):
		return asShortage(Full.Errorf("%v", err))
	case isLogFull(err):
		return Full.Errorf("%v", err)
	case errors.Is(err, wal.ErrTooLarge):
		return TooLarge.Errorf("%v", err)
	case errors.Is(err, wal.ErrClosed):
		return AsError(ErrShuttingDown)
	case errors.Is(err, wal.ErrPosition):
		return Conflict.Errorf("%v", err)
	}
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		err = path.Err // the caller need not learn where the files are
	}
	return DiskFault.Errorf("The proxy cannot write to its disk: %v", err)
}

func isLogFull(err error) bool {
	return errors.Is(err, wal.ErrFull) || errors.Is(err, wal.ErrTooManyTables)
}

// rejectionError gives the server's exception as it is, and words the log's own refusals like one.
func rejectionError(r *wal.Rejection) *Error {
	e := &Error{Kind: Rejected, Code: proto.Error(r.Code), Text: r.Message, Reason: kinds[Rejected].reason, Quarantined: r.Quarantined}
	own := func(code proto.Error, text string) {
		e.Code, e.Text = code, (&Error{Code: code, Name: code.String(), Text: text}).Exception()
	}
	switch {
	case errors.Is(r, wal.ErrDamaged):
		own(proto.ErrCorruptedData, "the batch was damaged on the proxy's disk")
	case errors.Is(r, wal.ErrOriginalQuarantined):
		own(proto.ErrIncorrectData, "the first request with this key was acknowledged, then refused by the server, and went to quarantine")
	default:
		e.Server, _ = errors.AsType[*clickhouse.Exception](r)
	}
	return e
}
