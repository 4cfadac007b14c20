package budget

const (
	// FreeHead is how much of a request's head, and of its statement, is part of a connection's
	// fixed cost.
	FreeHead = 8 << 10
	// HeadCopies is how many times its length a longer one takes, as it is read, unescaped, parsed
	// and passed on.
	HeadCopies = 8
	// LongestHead is a little over the 1 MiB that ClickHouse takes in a URL.
	LongestHead = 1<<20 + 64<<10
)

// Memory is limits.max_in_flight, divided by use. A request takes from the parts in this order,
// and so never waits for one that waits for it.
type Memory struct {
	// Heads is for long request heads. It is all that a caller can take before its credentials are checked.
	Heads *Budget
	// Statements is for long statements, the fields of forms, and answers that are kept for an outage.
	// It is as large as Heads.
	Statements *Budget
	// Bodies is for bodies as they were sent. Nobody waits for it: the rest of a body goes to disk.
	Bodies *Budget
	// Work is for decompressing and parsing, and for rows until they are on disk.
	Work *Budget
}

// NewMemory divides so many bytes.
func NewMemory(total int64) *Memory {
	part := total / 16
	return &Memory{Heads: New(part), Statements: New(part), Bodies: New(part), Work: New(total - 3*part)}
}

// HeadShare is the share for a head or a statement of this length. One too large for a small
// budget takes all of it, and so is the only one.
func (m *Memory) HeadShare(length int64) int64 {
	return min(HeadCopies*min(length, LongestHead), m.Heads.Largest())
}
