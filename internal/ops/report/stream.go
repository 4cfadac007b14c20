package report

import (
	"fmt"
	"strconv"
)

// Progress is one line of the reply of POST /v1/stream/{table}. The last has Done or Error.
type Progress struct {
	// Rows says that the stream's first so many rows are fsynced, in a queue or in quarantine. For
	// a named stream it counts across connections.
	Rows int64 `json:"rows"`
	// Bytes is where those rows end in this request's decoded body. Only a named stream has it,
	// and only once this request has moved Rows.
	Bytes int64 `json:"bytes,omitempty"`
	// InArray means that Bytes lies between the brackets of a JSON array.
	InArray bool `json:"in_array,omitempty"`
	// Quarantined counts the rows that this request has set aside.
	Quarantined int64 `json:"quarantined,omitempty"`
	// BadRows are the first that were set aside since the line before, or those that ended the stream.
	BadRows []BadRow `json:"bad_rows,omitempty"`
	// Waiting says why the sender is being slowed.
	Waiting string `json:"waiting,omitempty"`
	// DryRun means that Rows counts rows that were only checked.
	DryRun bool `json:"dry_run,omitempty"`
	// Done means that the body ended and Rows covers all of it.
	Done  bool   `json:"done,omitempty"`
	Error string `json:"error,omitempty"`
	// Status is the HTTP status that goes with Error, which may come long after the 200.
	Status int `json:"status,omitempty"`
}

// Describe words the row's fault on one line.
func (b BadRow) Describe() string {
	text := fmt.Sprintf("line %d", b.Line)
	if b.Column != "" {
		text += ", column " + strconv.Quote(b.Column)
	}
	if b.Value != "" {
		text += ", value " + strconv.Quote(b.Value)
	}
	return text + ": " + b.Cause
}
