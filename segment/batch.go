package segment

import (
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/zframe"
)

const (
	// frameBytes is how much data goes into a frame. Larger frames would compress hardly better.
	frameBytes = zframe.MaxBytes
	// sharedBytes is the size up to which a batch is compressed together with others of its record.
	sharedBytes = 8 << 10
	// pooledBytes keeps one huge request from pinning its buffer for ever.
	pooledBytes = 4 << 20
)

// Statement says how to read a verbatim batch.
type Statement struct {
	Columns  []string          `json:"columns,omitempty"`
	Format   string            `json:"format"`
	Settings map[string]string `json:"settings,omitempty"`
	// Careful marks rows that the careful route set aside. They are never given to the server's
	// parser, which would store them changed; Format and Settings are that route's options.
	Careful bool `json:"careful,omitempty"`
	// User and QueryID are the request's, for the defaults that ask for them.
	User    string `json:"user,omitempty"`
	QueryID string `json:"query_id,omitempty"`
	// Counted means that the server has parsed the data, so that Meta.Rows is exact.
	Counted bool `json:"counted,omitempty"`
	// Reason is one of a few words for why the batch is verbatim, and Detail says more. They are for
	// the status, and are not stored.
	Reason, Detail string `json:"-"`
}

// Meta is what a record says about one batch.
type Meta struct {
	// Rows is 1 for a verbatim batch whose rows nobody has counted.
	Rows int
	// Size is the length of the uncompressed data.
	Size int
	Key  Key
	// Token is the caller's own, for a batch that is to be shipped alone and under it.
	Token string
	// Stream names the batch's stream, which had Position rows before it and has Reach rows after it.
	// The difference is more than Rows where bad rows were set aside.
	Stream          Key
	Position, Reach int64
	// Statement is set for a verbatim batch.
	Statement *Statement
	// Accepted is set in what a segment gives back, and ignored when writing.
	Accepted time.Time
}

// Uncounted reports whether the batch is verbatim, and nobody knows how many rows it has.
func (m Meta) Uncounted() bool {
	return m.Statement != nil && !m.Statement.Counted && !m.Statement.Careful
}

// Batch collects one request's data, compressing it as it grows.
type Batch struct {
	Meta
	// OnStored, if set, is called when the batch, or an earlier one with its key, is on disk and a
	// wait for delivery begins. It may drop all of the batch but its Meta.
	OnStored func()
	// frames is the data compressed so far, and tail the rest.
	frames, tail []byte
}

var batches = sync.Pool{New: func() any { return new(Batch) }}

// NewBatch returns an empty batch, which the caller releases.
func NewBatch() *Batch { return batches.Get().(*Batch) }

// Release gives the batch's buffers back. The batch must not be used afterwards.
func (b *Batch) Release() {
	if cap(b.frames) <= pooledBytes {
		*b = Batch{frames: b.frames[:0], tail: b.tail[:0]}
		batches.Put(b)
	}
}

// Write adds data. It never fails.
func (b *Batch) Write(p []byte) (int, error) {
	n := len(p)
	b.Size += n
	for len(b.tail)+len(p) >= frameBytes {
		room := frameBytes - len(b.tail)
		b.frames = zframe.Append(b.frames, append(b.tail, p[:room]...))
		b.tail, p = b.tail[:0], p[room:]
	}
	b.tail = append(b.tail, p...)
	return n, nil
}

// Held returns the bytes that the batch holds, which is also about the most it takes on disk.
func (b *Batch) Held() int { return len(b.frames) + len(b.tail) }

// Finish compresses what is left of a large batch, so that the work falls to its own request
// and not to the group that it is committed with.
func (b *Batch) Finish() {
	if b.Size > sharedBytes && len(b.tail) > 0 {
		b.frames = zframe.Append(b.frames, b.tail)
		b.tail = b.tail[:0]
	}
}
