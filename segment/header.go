package segment

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// ID names a segment. It is random, so that no restart, wiped directory or restored copy can
// give an old name to new rows.
type ID [16]byte

// NewID returns an ID that has never been used.
func NewID() (id ID) {
	_, _ = rand.Read(id[:]) // documented never to fail
	return id
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// ParseID reads what String wrote.
func ParseID(text string) (ID, error) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != len(ID{}) {
		return ID{}, fmt.Errorf("%q is not a segment id", text)
	}
	return ID(raw), nil
}

// Key is the hash of an idempotency key or of a stream's name. The zero Key means none.
type Key [16]byte

// NewKey hashes parts so that different lists give different keys.
func NewKey(parts ...string) Key {
	text := make([]byte, 0, 128)
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return Key(sum[:len(Key{})])
}

// Layout is what the batches of one segment share.
type Layout struct {
	// Columns are all of the table's, since a DEFAULT may refer to one that rows do not hold.
	Columns []chtype.Column `json:"columns"`
	// Settings act at insert time, as insert_quorum does.
	Settings map[string]string `json:"settings,omitempty"`
	// Verbatim means that the batches are not rows. Columns then tell what an ALTER has changed since.
	Verbatim bool `json:"verbatim,omitempty"`
}

// HasRows reports whether the batches are stored rows, except for those that have a Statement.
// Verbatim batches for a table that has
// never been seen have the nil layout.
func (l *Layout) HasRows() bool { return l != nil && !l.Verbatim }

// NewLayout returns a Layout that keeps its arguments; the caller must not change them later.
func NewLayout(columns []chtype.Column, settings map[string]string) *Layout {
	return &Layout{Columns: columns, Settings: settings}
}

// Equal reports whether batches of the two layouts can share a segment.
func (l *Layout) Equal(other *Layout) bool {
	if l == other || l == nil || other == nil {
		return l == other
	}
	return l.Verbatim == other.Verbatim && slices.Equal(l.Columns, other.Columns) && maps.Equal(l.Settings, other.Settings)
}

// Header opens a segment.
type Header struct {
	Version int       `json:"version"`
	Table   Table     `json:"table"`
	Created time.Time `json:"created"`
	Layout  *Layout   `json:"layout,omitempty"`
}
