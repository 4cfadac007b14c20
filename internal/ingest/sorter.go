package ingest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/careful"
	"github.com/chproxy-wal/chproxy-wal/internal/format/verbatim"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// MaxBadRows is how many bad rows one reply names.
const MaxBadRows = 10

// sorter runs the careful reader. It adds good rows to the batch that it is given, and keeps bad
// rows for a refusal or for quarantine.
type sorter struct {
	options CarefulOptions
	reader  *careful.Reader
	text    *careful.Buffer
	// reserve makes the owner's share cover held. granted is what the reader has asked for.
	reserve func() error
	granted int64

	// badCount counts all bad rows, and firstBad describes the first MaxBadRows.
	badCount int
	firstBad []report.BadRow
	// bad holds their text, if they go to quarantine.
	bad       *segment.Batch
	badDigest hash.Hash
}

// start begins at a body's first byte.
func (s *sorter) start(table *catalog.Table) (err error) {
	s.dropBad()
	s.granted, s.options.Reader.Reserve = 0, func(bytes int) error {
		s.granted += int64(bytes)
		return s.reserve()
	}
	s.options.Reader.QueryID = queryIDFor(table.Schema, s.options.Reader.QueryID)
	if s.reader, err = careful.NewReader(table.Schema, s.options.Reader); err != nil {
		return BadArgument.Errorf("%v", err)
	}
	s.text = careful.NewBuffer(s.reader)
	return nil
}

// misfits reports whether the reader met something that a newer schema might accept.
func misfits(chunk careful.Chunk, err error) bool {
	_, unreadable := errors.AsType[*careful.Error](err)
	return chunk.Unknown || len(chunk.Bad) > 0 || unreadable
}

// take sorts a chunk's rows. good may be nil if the chunk has none.
func (s *sorter) take(chunk careful.Chunk, good *segment.Batch) {
	for _, row := range chunk.Bad {
		if s.badCount++; len(s.firstBad) < MaxBadRows {
			s.firstBad = append(s.firstBad, row.BadRow)
		}
		if !s.options.Quarantine || s.options.DryRun {
			continue
		}
		if s.bad == nil {
			s.bad, s.badDigest = segment.NewBatch(), sha256.New()
			s.keepBad(s.reader.Header())
		}
		s.keepBad(row.Raw)
	}
	if chunk.Rows > 0 {
		if good.Rows += chunk.Rows; !s.options.DryRun {
			_, _ = good.Write(chunk.Data) // never fails
		}
	}
}

func (s *sorter) keepBad(text []byte) {
	_, _ = s.bad.Write(text) // never fails
	s.badDigest.Write(text)
}

// held is the memory in use, without the batch of good rows.
func (s *sorter) held() int64 { return s.granted + int64(s.text.Held()) + batchMemory(s.bad) }

// release frees the memory, and keeps what is known about the bad rows.
func (s *sorter) release() {
	if s.bad != nil {
		s.bad.Release()
	}
	s.reader, s.text, s.bad = nil, nil, nil
}

func (s *sorter) dropBad() {
	if s.bad != nil {
		s.bad.Release()
	}
	s.bad, s.badCount, s.firstBad = nil, 0, nil
}

// seenEnough reports whether a refusal has all the rows that it will name.
func (s *sorter) seenEnough() bool { return !s.options.Quarantine && s.badCount >= MaxBadRows }

// refusal returns the error for the bad rows so far and for the reader's own error, or nil.
func (s *sorter) refusal(err error) error {
	kind, rows := BadData, s.firstBad
	if s.options.Quarantine {
		rows = nil
	}
	if e, ok := errors.AsType[*careful.Error](err); ok {
		if len(rows) == 0 && errors.Is(err, format.ErrLimit) {
			kind = TooLarge
		}
		if len(rows) < MaxBadRows {
			rows = append(rows, report.BadRow{Line: e.Line, Column: e.Column, Cause: e.Cause})
		}
	} else if err != nil || len(rows) == 0 {
		return err
	}
	refusal := kind.Errorf("%s", rows[0].Describe())
	if refusal.BadRows = rows; len(rows) > 1 {
		refusal.Text += " (bad_rows has more)"
	}
	if s.options.Hint != "" {
		refusal.Text += "; " + s.options.Hint
	}
	return refusal
}

// setAside puts the bad rows in quarantine, and returns the entry's id. Call it before the good
// rows are stored: once they are, their key or position would turn away the retry after a crash.
//
// origin names the request, so that its repeat makes no second entry. It is empty for a request
// whose repeats cannot be recognised.
func (s *sorter) setAside(ctx context.Context, queue *wal.Queue, origin string) (id string, err error) {
	if s.bad == nil {
		return "", nil
	}
	s.bad.Rows, s.bad.Statement = s.badCount, verbatim.CarefulStatement(s.options.Reader)
	if origin != "" {
		s.bad.Key = segment.NewKey("bad rows", origin, string(s.badDigest.Sum(nil)))
	}
	reason := s.firstBad[0].Describe()
	if s.badCount > 1 {
		reason = fmt.Sprintf("%s (the first of %d bad rows)", reason, s.badCount)
	}
	return queue.SetAside(ctx, s.bad, reason)
}
