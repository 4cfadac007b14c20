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
	// Heads is for long heads and statements. It is all that a caller can take before its
	// credentials are checked.
	Heads *Budget
	// Bodies is for bodies as they were sent. Nobody waits for it: the rest goes to disk.
	Bodies *Budget
	// Work is for decompressing and parsing, and for rows until they are on disk.
	Work *Budget
}

// NewMemory divides so many bytes.
func NewMemory(total int64) *Memory {
	heads, bodies := total/8, total/16
	return &Memory{Heads: New(heads), Bodies: New(bodies), Work: New(total - heads - bodies)}
}

// HeadShare is the share of Heads for a head of this length. One too large for a small budget
// takes all of it, and so is the only one.
func (m *Memory) HeadShare(length int64) int64 {
	return min(HeadCopies*min(length, LongestHead), m.Heads.Largest())
}
