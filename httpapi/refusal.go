package httpapi

import (
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/metrics"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const plainText = "text/plain; charset=UTF-8"

// fault is a kind of refusal. The status and the code are chosen for what clients do with them:
// most retry a 5xx, some only if the code is 202, 209, 210 or 252, and drop the rows on a 4xx.
type fault struct {
	status int
	code   int
	// name is empty where the text is the server's own, in which it is included.
	name string
	// reason is empty where the reply refuses nothing.
	reason metrics.Reason
}

var (
	badArgument     = fault{http.StatusBadRequest, 36, "BAD_ARGUMENTS", metrics.BadRequest}
	badSyntax       = fault{http.StatusBadRequest, 62, "SYNTAX_ERROR", metrics.BadRequest}
	cutOff          = fault{http.StatusBadRequest, 33, "CANNOT_READ_ALL_DATA", metrics.BadRequest}
	corrupt         = fault{http.StatusBadRequest, 271, "CANNOT_DECOMPRESS", metrics.BadData}
	notOffered      = fault{http.StatusBadRequest, 344, "SUPPORT_IS_DISABLED", metrics.BadRequest}
	notAdmin        = fault{http.StatusUnauthorized, 194, "REQUIRED_PASSWORD", metrics.Unauthorized}
	unauthenticated = fault{http.StatusForbidden, 516, "AUTHENTICATION_FAILED", metrics.Unauthorized}
	denied          = fault{http.StatusForbidden, 497, "ACCESS_DENIED", metrics.Unauthorized}
	notFound        = fault{http.StatusNotFound, 36, "BAD_ARGUMENTS", metrics.BadRequest}
	unknownTable    = fault{http.StatusNotFound, 60, "UNKNOWN_TABLE", metrics.BadRequest}
	tooSlow         = fault{http.StatusRequestTimeout, 209, "SOCKET_TIMEOUT", metrics.BadRequest}
	conflict        = fault{http.StatusConflict, 36, "BAD_ARGUMENTS", metrics.BadRequest}
	noLength        = fault{http.StatusLengthRequired, 381, "HTTP_LENGTH_REQUIRED", metrics.BadRequest}
	tooLarge        = fault{http.StatusRequestEntityTooLarge, 307, "TOO_MANY_BYTES", metrics.TooLarge}
	readOnly        = fault{http.StatusInternalServerError, 164, "READONLY", metrics.BadRequest}
	failed          = fault{http.StatusInternalServerError, 1002, "UNKNOWN_EXCEPTION", metrics.DiskFault}
	unknownEncoding = fault{http.StatusNotImplemented, 48, "NOT_IMPLEMENTED", metrics.BadRequest}
	busy            = fault{http.StatusServiceUnavailable, 202, "TOO_MANY_SIMULTANEOUS_QUERIES", metrics.Busy}
	unreachable     = fault{http.StatusServiceUnavailable, 210, "NETWORK_ERROR", metrics.Unavailable}
	full            = fault{http.StatusServiceUnavailable, 252, "TOO_MANY_PARTS", metrics.Full}
	diskFault       = fault{http.StatusServiceUnavailable, 252, "TOO_MANY_PARTS", metrics.DiskFault}
	timedOut        = fault{http.StatusGatewayTimeout, 159, "TIMEOUT_EXCEEDED", ""}
)

// refusal is an error as the caller gets it.
type refusal struct {
	fault
	text string
}

func (r *refusal) Error() string { return r.text }

func (f fault) because(text string, args ...any) *refusal {
	return &refusal{f, fmt.Sprintf(text, args...)}
}

// refusalOf sorts any error that an insert can meet.
func refusalOf(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	if e, ok := errors.AsType[*format.Error](err); ok {
		return fault{http.StatusBadRequest, e.Code, e.Name, metrics.BadData}.because("%v", e)
	}
	if e, ok := errors.AsType[*wal.Rejection](err); ok {
		// The server reports much bad data as 500, which some clients would retry for ever.
		status := e.Status
		if status < http.StatusBadRequest || status >= http.StatusInternalServerError {
			status = http.StatusBadRequest
		}
		return &refusal{fault{status, e.Code, "", metrics.BadData}, e.Message}
	}
	if e, ok := errors.AsType[*clickhouse.Exception](err); ok {
		f := fault{max(e.Status, http.StatusBadRequest), int(e.Code), "", metrics.BadRequest}
		if e.Status == http.StatusUnauthorized || e.Status == http.StatusForbidden || e.Code == proto.ErrAccessDenied {
			f.reason = metrics.Unauthorized
		}
		return &refusal{f, e.Message}
	}
	switch {
	case errors.Is(err, auth.ErrNoVerdict):
		return unreachable.because("These credentials have not been checked for this insert yet, and %v", err)
	case errors.Is(err, catalog.ErrUnavailable):
		return unreachable.because("%v", err)
	case errors.Is(err, body.ErrTooLarge), errors.Is(err, format.ErrLimit):
		return tooLarge.because("%v; see [limits] in the proxy's configuration", err)
	case errors.Is(err, body.ErrCutOff):
		return cutOff.because("%v", err)
	case errors.Is(err, body.ErrCorrupt):
		return corrupt.because("%v", err)
	case errors.Is(err, body.ErrUnsupported):
		return unknownEncoding.because("%v", err)
	}
	return storeRefusal(err)
}

// storeRefusal sorts an error of the log.
func storeRefusal(err error) *refusal {
	switch {
	case errors.Is(err, wal.ErrFull), errors.Is(err, wal.ErrTooManyTables):
		return full.because("%v", err)
	case errors.Is(err, wal.ErrTooLarge):
		return tooLarge.because("%v", err)
	case errors.Is(err, wal.ErrClosed):
		return busy.because("The proxy is shutting down")
	case errors.Is(err, wal.ErrPosition):
		return conflict.because("%v", err)
	}
	if path, ok := errors.AsType[*os.PathError](err); ok {
		err = path.Err // where the files are is the operator's business
	}
	return diskFault.because("The proxy cannot write to its disk: %v", err)
}

// controlRefusal sorts an error of a control route.
func controlRefusal(err error) *refusal {
	r := refusalOf(err)
	switch {
	case errors.Is(err, wal.ErrNoEntry):
		return notFound.because("%v", err)
	case errors.Is(err, wal.ErrNotReplayable):
		return conflict.because("%v", err)
	case r.fault == diskFault:
		return failed.because("%v", err)
	}
	return r
}

// writeFailure replies in the form of the /v1 routes.
func writeFailure(w http.ResponseWriter, r *refusal) {
	if r.status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, r.status, report.Failure{Error: r.text})
}
