package httpapi

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/metrics"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const plainText = "text/plain; charset=UTF-8"

// statuses are chosen for what clients do with them: most retry a 5xx, and drop the rows on a 4xx.
// The kinds that are not listed get 400.
var statuses = map[ingest.Kind]int{
	ingest.Unauthenticated: http.StatusForbidden,
	ingest.Denied:          http.StatusForbidden,
	ingest.UnknownTable:    http.StatusNotFound,
	ingest.TooSlow:         http.StatusRequestTimeout,
	ingest.Conflict:        http.StatusConflict,
	ingest.TooLarge:        http.StatusRequestEntityTooLarge,
	ingest.UnknownEncoding: http.StatusNotImplemented,
	ingest.Busy:            http.StatusServiceUnavailable,
	ingest.Unreachable:     http.StatusServiceUnavailable,
	ingest.Full:            http.StatusServiceUnavailable,
	ingest.DiskFault:       http.StatusServiceUnavailable,
}

// httpKind is a kind of refusal that only this front end makes.
type httpKind struct {
	status int
	code   proto.Error
	// reason is empty where the reply refuses no rows.
	reason metrics.Reason
}

var (
	badSyntax    = httpKind{http.StatusBadRequest, proto.ErrSyntaxError, metrics.BadRequest}
	notSupported = httpKind{http.StatusBadRequest, proto.ErrSupportIsDisabled, metrics.BadRequest}
	notAdmin     = httpKind{http.StatusUnauthorized, proto.ErrRequiredPassword, metrics.Unauthorized}
	notFound     = httpKind{http.StatusNotFound, proto.ErrBadArguments, metrics.BadRequest}
	wrongMethod  = httpKind{http.StatusMethodNotAllowed, proto.ErrBadArguments, metrics.BadRequest}
	noLength     = httpKind{http.StatusLengthRequired, proto.ErrHTTPLengthRequired, metrics.BadRequest}
	unknownMedia = httpKind{http.StatusUnsupportedMediaType, proto.ErrUnknownFormat, metrics.BadRequest}
	readOnly     = httpKind{http.StatusInternalServerError, proto.ErrReadonly, metrics.BadRequest}
	failed       = httpKind{http.StatusInternalServerError, proto.ErrUnknownException, metrics.DiskFault}
	timedOut     = httpKind{http.StatusGatewayTimeout, proto.ErrTimeoutExceeded, ""}
)

func (k httpKind) errorf(text string, args ...any) *refusal {
	return &refusal{ingestError{Code: k.code, Name: k.code.String(), Text: fmt.Sprintf(text, args...), Reason: k.reason}, k.status}
}

// ingestError lets refusal embed the type without a field that would hide its Error method.
type ingestError = ingest.Error

// refusal is an error with its HTTP status.
type refusal struct {
	ingestError
	status int
}

// refusalOf gives a status to any error that a request can meet.
func refusalOf(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	e := ingest.AsError(err)
	r := &refusal{*e, max(statuses[e.Kind], http.StatusBadRequest)}
	switch {
	case e.Server == nil:
	case e.Kind == ingest.ServerRefused:
		r.status = max(e.Server.Status, http.StatusBadRequest)
		if r.status == http.StatusUnauthorized || r.status == http.StatusForbidden {
			r.Reason = metrics.Unauthorized
		}
	case e.Server.Status < http.StatusInternalServerError:
		// Not a 5xx: the server reports much bad data as 500, which some clients would retry for ever.
		r.status = max(e.Server.Status, http.StatusBadRequest)
	}
	return r
}

// controlRefusal is refusalOf for a control route.
func controlRefusal(err error) *refusal {
	r := refusalOf(err)
	switch {
	case errors.Is(err, wal.ErrNoEntry):
		return notFound.errorf("%v", err)
	case errors.Is(err, wal.ErrNotReplayable):
		return refusalOf(ingest.Conflict.Errorf("%v", err))
	case r.Kind == ingest.DiskFault:
		return failed.errorf("%v", err)
	}
	return r
}

// writeFailure replies in the form of the /v1 routes.
func writeFailure(w http.ResponseWriter, r *refusal) {
	if r.status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, r.status, report.Failure{Error: r.Text, BadRows: r.BadRows})
}
