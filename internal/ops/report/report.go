// Package report holds the JSON shapes of the /v1 routes, which the shipper fills in and the
// routes, the commands and the metrics read. Their field names are a promise: add, never rename.
package report

import "time"

// The delivery guarantees of a table.
const (
	ExactlyOnce = "exactly-once"
	AtLeastOnce = "at-least-once"
	Unknown     = "unknown"
)

// The verdicts on a table or on the whole proxy, best first.
const (
	// Healthy means that nothing was seen to keep rows from being accepted and delivered.
	Healthy = "healthy"
	// Waiting means that rows are safe on disk and will ship when an outage or a pause ends.
	Waiting = "waiting"
	// Attention means that an operator must act.
	Attention = "attention"
)

// What delivery is doing, in a table or in the whole proxy.
const (
	// Idle means that nothing is pending, and nothing was confirmed lately.
	Idle = "idle"
	// Flowing means that rows leave about as they come.
	Flowing = "flowing"
	// CatchingUp means that a backlog is being delivered.
	CatchingUp = "catching-up"
	// Held means that rows are pending and do not leave.
	Held = "held"
)

// Status is the reply of GET /v1/status.
type Status struct {
	Version string    `json:"version"`
	Time    time.Time `json:"time"`
	Started time.Time `json:"started"`
	Verdict string    `json:"verdict"`
	// Summary says what delivery is doing, or else names every trouble.
	Summary string `json:"summary"`
	Delivery
	// Troubles come worst first.
	Troubles []Trouble `json:"troubles"`

	Disk      Disk       `json:"disk"`
	Endpoints []Endpoint `json:"endpoints"`
	Protocols []Protocol `json:"protocols"`
	// Tables come worst first.
	Tables []Table `json:"tables"`
}

// Delivery says how rows are leaving.
type Delivery struct {
	Activity string `json:"activity"`
	// CatchUpSeconds is how long a backlog will last at the rate at which it has shrunk so far, or 0 if that is not known.
	CatchUpSeconds float64 `json:"catch_up_seconds"`
}

// Protocol counts the requests that came by "http" or "native" since the process started.
type Protocol struct {
	Protocol string `json:"protocol"`
	// Queued are acknowledged inserts. Forwarded and Replayed are other queries, which ClickHouse
	// answered or the proxy in its place.
	Queued    int64 `json:"queued"`
	Forwarded int64 `json:"forwarded"`
	Replayed  int64 `json:"replayed"`
	Refused   int64 `json:"refused"`
	// Endpoints are ClickHouse's native addresses, as they were when last tried.
	Endpoints []Endpoint `json:"endpoints"`
}

// Disk is the data directory's use of its quota and of its filesystem.
type Disk struct {
	UsedBytes     int64 `json:"used_bytes"`
	MaxBytes      int64 `json:"max_bytes"`
	RetainedBytes int64 `json:"retained_bytes"`
	// FreeBytes is what the filesystem has left, whatever the quota.
	FreeBytes int64 `json:"free_bytes"`
	// Error says why nothing can be stored now.
	Error string `json:"error"`
}

// Endpoint is one ClickHouse server.
type Endpoint struct {
	URL   string    `json:"url"`
	Up    bool      `json:"up"`
	Since time.Time `json:"since"`
	Error string    `json:"error"`
	// AccountError is set while the server refuses the proxy's own account.
	AccountError string `json:"account_error"`
}

// Table is one queue. Totals count from the start of the process; accepted and delivered bytes
// are uncompressed, all others are bytes on disk.
type Table struct {
	Table   string `json:"table"`
	Verdict string `json:"verdict"`
	// Advice is the Troubles as one text.
	Advice   string    `json:"advice"`
	Troubles []Trouble `json:"troubles"`
	Delivery
	Paused bool `json:"paused"`
	// Full means that the table's own quota refuses inserts.
	Full bool `json:"full"`

	// A verbatim request that the server has not parsed yet stands for one row in each count of rows.
	// These say how many such requests those include.
	PendingUncounted     int64 `json:"pending_uncounted"`
	QuarantinedUncounted int64 `json:"quarantined_uncounted"`
	DeliveredUncounted   int64 `json:"delivered_uncounted"`

	PendingRows      int64   `json:"pending_rows"`
	PendingBytes     int64   `json:"pending_bytes"`
	PendingSegments  int     `json:"pending_segments"`
	OldestSeconds    float64 `json:"oldest_pending_seconds"`
	QuarantinedRows  int64   `json:"quarantined_rows"`
	QuarantinedBytes int64   `json:"quarantined_bytes"`
	DamagedBytes     int64   `json:"damaged_bytes"`

	AcceptedRows   int64 `json:"accepted_rows"`
	AcceptedBytes  int64 `json:"accepted_bytes"`
	DeliveredRows  int64 `json:"delivered_rows"`
	DeliveredBytes int64 `json:"delivered_bytes"`
	// SetAsideRows and SetAsideBytes are all that went to quarantine, replayed or dropped since or not.
	SetAsideRows       int64 `json:"set_aside_rows"`
	SetAsideBytes      int64 `json:"set_aside_bytes"`
	PossibleDuplicates int64 `json:"possible_duplicates"`

	// Verbatim says how many of the AcceptedRequests were left for the server to parse, and why.
	AcceptedRequests int64      `json:"accepted_requests"`
	Verbatim         []Verbatim `json:"verbatim"`
	// Unmerged is set if each of those needs an INSERT of its own, and says what would mend that.
	Unmerged string `json:"unmerged"`

	Guarantee string `json:"guarantee"`
	// Risks say why the guarantee is not ExactlyOnce, or what else could lose or double rows.
	Risks []Risk `json:"risks"`

	// LastError is why shipping waits; it is empty while shipping works.
	LastError string       `json:"last_error"`
	Errors    []ErrorGroup `json:"errors"`
}

// Verbatim counts the requests that were not transcoded for one reason.
type Verbatim struct {
	Reason   string `json:"reason"`
	Requests int64  `json:"requests"`
	// Last says more about the latest.
	Last string `json:"last"`
}

// Risk is a property of a table that weakens the guarantee.
type Risk struct {
	Problem string `json:"problem"`
	// Fix is a statement to run or a step to take.
	Fix string `json:"fix"`
}

// ErrorGroup counts a table's failed attempts with one exception code; 0 stands for no code.
type ErrorGroup struct {
	Code        int       `json:"code"`
	Name        string    `json:"name"`
	Count       int64     `json:"count"`
	LastTime    time.Time `json:"last_time"`
	LastMessage string    `json:"last_message"`
}

// Shipments is the reply of GET /v1/shipments, newest first.
type Shipments struct {
	Shipments []Shipment `json:"shipments"`
	// Since is how far back the history reaches.
	Since time.Time `json:"since"`
	// QueuedFor is the table whose queue still holds the segment or batch that was asked for.
	QueuedFor string `json:"queued_for"`
}

// The outcomes of a shipment.
const (
	Confirmed   = "confirmed"
	Quarantined = "quarantined"
	// Refused means that the server's rejection went to a caller who had no ack yet.
	Refused = "refused"
)

// Shipment is one INSERT that has ended: batches FirstBatch to FirstBatch+Batches-1 of a segment.
type Shipment struct {
	Table      string    `json:"table"`
	Segment    string    `json:"segment"`
	FirstBatch int       `json:"first_batch"`
	Batches    int       `json:"batches"`
	Time       time.Time `json:"time"`
	GapSeconds float64   `json:"gap_seconds"`
	Seconds    float64   `json:"seconds"`
	Rows       int64     `json:"rows"`
	Uncounted  int64     `json:"uncounted"`
	Bytes      int64     `json:"bytes"`
	Attempts   int       `json:"attempts"`
	SealedBy   string    `json:"sealed_by"`
	QueryID    string    `json:"query_id"`
	Endpoint   string    `json:"endpoint"`
	Outcome    string    `json:"outcome"`
	// Parts and PartsError are filled in on request.
	Parts      []Partition `json:"parts,omitempty"`
	PartsError string      `json:"parts_error,omitempty"`
}

// ShipmentFilter selects shipments. Zero values select everything.
type ShipmentFilter struct {
	Table string
	// Search is a part of the table's name, in any case.
	Search string
	// Segment is a segment's id. With a batch's number, as in X-Chproxy-Batch, it selects that batch.
	Segment string
	Limit   int
	// Parts asks the server's system.part_log what each shipment created.
	Parts bool
}

// Partition sums the parts that a shipment created in one partition.
type Partition struct {
	Table     string   `json:"table"`
	Partition string   `json:"partition"`
	Parts     []string `json:"parts"`
	Rows      int64    `json:"rows"`
	Bytes     int64    `json:"bytes"`
}

// Quarantine is the reply of GET /v1/quarantine, oldest first.
type Quarantine struct {
	Entries []Entry `json:"entries"`
}

// The kinds of quarantine entry.
const (
	// Rejected rows were refused by the server, or no longer fit the table.
	Rejected = "rejected"
	// Invalid rows failed our own check under on_error=quarantine.
	Invalid = "invalid"
	// Damaged bytes failed their checksum. They can be exported and dropped, not replayed.
	Damaged = "damaged"
	// Torn bytes are the unfinished last write before a crash, which was never acknowledged.
	Torn = "torn"
)

// Entry is one item in quarantine.
type Entry struct {
	ID    string    `json:"id"`
	Table string    `json:"table"`
	Kind  string    `json:"kind"`
	Time  time.Time `json:"time"`
	Rows  int64     `json:"rows"`
	// Uncounted is how many of the rows stand for a request with any number of them.
	Uncounted int64  `json:"uncounted"`
	Bytes     int64  `json:"bytes"`
	Code      int    `json:"code"`
	Reason    string `json:"reason"`
	// MayHaveLanded is set when the table may hold these rows already, as after a view's failure.
	MayHaveLanded bool `json:"may_have_landed"`
}

// EntryDetail is the reply of GET /v1/quarantine/{id}.
type EntryDetail struct {
	Entry
	// Sample holds the first rows as text, one per element. One that is too long ends in a mark.
	Sample []string `json:"sample"`
}

// Moved is the reply of the routes that replay, drop or resend: what this call changed.
type Moved struct {
	Entries   int   `json:"entries"`
	Rows      int64 `json:"rows"`
	Uncounted int64 `json:"uncounted,omitempty"`
}

// Ack is the reply of POST /v1/insert/{table}.
type Ack struct {
	Rows        int64  `json:"rows"`
	Duplicate   bool   `json:"duplicate"`
	Quarantined int64  `json:"quarantined"`
	Segment     string `json:"segment"`
	Batch       int    `json:"batch"`
	Guarantee   string `json:"guarantee"`
	// Delivered is true when the caller waited and ClickHouse has confirmed the rows.
	Delivered bool `json:"delivered"`
	DryRun    bool `json:"dry_run,omitempty"`
	// BadRows are the first of the quarantined rows.
	BadRows []BadRow `json:"bad_rows,omitempty"`
}

// Failure is the body of every /v1 reply that is not a 200.
type Failure struct {
	Error   string   `json:"error"`
	BadRows []BadRow `json:"bad_rows,omitempty"`
}

// BadRow is one refused row of a careful insert.
type BadRow struct {
	Line   int64  `json:"line"`
	Column string `json:"column"`
	Value  string `json:"value"`
	Cause  string `json:"cause"`
}
