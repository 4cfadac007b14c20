package segment

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/zframe"
)

const (
	// The last byte never occurs in UTF-8, so text rarely looks like a record.
	magic = "cwR\xC1"

	checksumAt = 4
	kindAt     = 8
	metaLenAt  = 9
	dataLenAt  = 13
	prefixLen  = 17

	kindHeader  = 1
	kindBatches = 2

	hasKey       = 1 << 0
	hasStream    = 1 << 1
	hasStatement = 1 << 2
	hasToken     = 1 << 3

	// HeaderCopies is how often a segment starts with its header: without one, no record of the
	// segment could be read.
	HeaderCopies = 2

	// MaxBatchBytes is the most that a batch may hold, within a record's 32-bit lengths.
	MaxBatchBytes = 1 << 30
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errMeta    = errors.New("its list of batches is malformed")
)

// Encoder builds records in buffers that it reuses.
type Encoder struct {
	record []byte
	shared []byte
}

// Header returns the header record, valid until the next call.
func (e *Encoder) Header(id ID, h Header) []byte {
	h.Version = Version
	meta, _ := json.Marshal(h) // plain data always marshals
	e.begin(kindHeader)
	e.record = append(e.record, meta...)
	return e.end(id, len(e.record))
}

// Batches returns a record of batches numbered from first, valid until the next call.
func (e *Encoder) Batches(id ID, first int, accepted time.Time, batches []*Batch) []byte {
	e.begin(kindBatches)
	e.record = binary.AppendUvarint(e.record, uint64(first))
	e.record = binary.AppendUvarint(e.record, uint64(accepted.UnixMicro()))
	for _, b := range batches {
		e.record = appendMeta(e.record, &b.Meta)
	}
	metaEnd := len(e.record)
	for _, b := range batches {
		if len(b.frames) > 0 || len(e.shared) >= frameBytes {
			e.flushShared()
			e.record = append(e.record, b.frames...)
		}
		e.shared = append(e.shared, b.tail...)
	}
	e.flushShared()
	return e.end(id, metaEnd)
}

func (e *Encoder) flushShared() {
	e.record = zframe.Append(e.record, e.shared)
	e.shared = e.shared[:0]
}

func (e *Encoder) begin(kind byte) {
	e.record = append(append(e.record[:0], magic...), make([]byte, prefixLen-len(magic))...)
	e.record[kindAt] = kind
}

func (e *Encoder) end(id ID, metaEnd int) []byte {
	record := e.record
	binary.LittleEndian.PutUint32(record[metaLenAt:], uint32(metaEnd-prefixLen))
	binary.LittleEndian.PutUint32(record[dataLenAt:], uint32(len(record)-metaEnd))
	binary.LittleEndian.PutUint32(record[checksumAt:], crc32.Update(seed(id), castagnoli, record[kindAt:]))
	if cap(record) > pooledBytes {
		e.record = nil
	}
	return record
}

func seed(id ID) uint32 { return crc32.Checksum(id[:], castagnoli) }

// EntrySize returns the bytes that a record of n bytes takes in the log, with its length.
func EntrySize(n int) int64 {
	var length [binary.MaxVarintLen64]byte
	return int64(binary.PutUvarint(length[:], uint64(n)) + n)
}

func appendMeta(dst []byte, m *Meta) []byte {
	flagsAt := len(dst)
	dst = append(dst, 0)
	dst = binary.AppendUvarint(dst, uint64(m.Rows))
	dst = binary.AppendUvarint(dst, uint64(m.Size))
	if m.Key != (Key{}) {
		dst[flagsAt] |= hasKey
		dst = append(dst, m.Key[:]...)
	}
	if m.Stream != (Key{}) {
		dst[flagsAt] |= hasStream
		dst = binary.AppendUvarint(append(dst, m.Stream[:]...), uint64(m.Position))
		dst = binary.AppendUvarint(dst, uint64(m.Reach))
	}
	if m.Statement != nil {
		dst[flagsAt] |= hasStatement
		text, _ := json.Marshal(m.Statement) // plain data always marshals
		dst = append(binary.AppendUvarint(dst, uint64(len(text))), text...)
	}
	if m.Token != "" {
		dst[flagsAt] |= hasToken
		dst = append(binary.AppendUvarint(dst, uint64(len(m.Token))), m.Token...)
	}
	return dst
}

// parseMeta appends a record's batches to dst and returns the number of the first.
func parseMeta(dst []Meta, meta []byte) (first int, batches []Meta, err error) {
	c := cursor{rest: meta}
	first = c.number()
	accepted := time.UnixMicro(int64(c.number()))
	for len(c.rest) > 0 && !c.failed {
		flags := c.number()
		m := Meta{Rows: c.number(), Size: c.number(), Accepted: accepted}
		if flags&hasKey != 0 {
			copy(m.Key[:], c.take(len(Key{})))
		}
		if flags&hasStream != 0 {
			copy(m.Stream[:], c.take(len(Key{})))
			m.Position, m.Reach = int64(c.number()), int64(c.number())
		}
		if flags&hasStatement != 0 {
			statement := new(Statement)
			m.Statement = statement
			c.failed = json.Unmarshal(c.take(c.number()), statement) != nil || c.failed
		}
		if flags&hasToken != 0 {
			m.Token = string(c.take(c.number()))
		}
		dst = append(dst, m)
	}
	if c.failed {
		return 0, nil, errMeta
	}
	return first, dst, nil
}

// cursor reads fields and remembers a failure, so that one check at the end suffices.
type cursor struct {
	rest   []byte
	failed bool
}

func (c *cursor) number() int {
	value, n := binary.Uvarint(c.rest)
	if n <= 0 || value > 1<<60 {
		c.failed = true
		return 0
	}
	c.rest = c.rest[n:]
	return int(value)
}

func (c *cursor) take(n int) []byte {
	if n > len(c.rest) {
		c.failed = true
		return nil
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}
