package httpapi

import (
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"net/url"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/careful"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const (
	maxBadRows = 10
	readSize   = 32 << 10
)

// intake is a call on a careful route. It sorts the body's rows into the call's batch and a batch
// for quarantine.
type intake struct {
	*call
	params url.Values
	reading
	admission
	known *catalog.Table
	queue *wal.Queue

	reader *careful.Reader
	// unread is the text that the reader has not consumed, and out its buffer.
	unread, out []byte
	// counted is how much of the call's share of the memory is for those and for bad.
	counted int64

	// badCount counts all bad rows, and firstBad names some. bad and its digest are for quarantine.
	badCount  int
	firstBad  []report.BadRow
	bad       *segment.Batch
	badDigest hash.Hash
}

// lookUp asks the catalog by its Lookup or its Refresh.
func (in *intake) lookUp(ask func(context.Context, segment.Table) (*catalog.Table, error)) (*catalog.Table, error) {
	known, err := ask(in.r.Context(), in.table)
	switch {
	case errors.Is(err, catalog.ErrUnavailable):
		return nil, unreachable.because("the rows for %s cannot be checked: %v", in.table, err)
	case err != nil:
		return nil, lookupRefusal(err, in.admission)
	}
	return known, nil
}

// startReading begins at a body's first byte.
func (in *intake) startReading() (err error) {
	in.dropBad()
	in.unread = in.unread[:0]
	if in.reader, err = careful.NewReader(in.known.Schema, in.options); err != nil {
		return badArgument.because("%v", err)
	}
	return nil
}

// decode reads the rows at the start of text. misfit says that a newer schema might read them better.
func (in *intake) decode(text []byte, final bool, now time.Time) (chunk careful.Chunk, misfit bool, err error) {
	chunk, err = in.reader.Decode(in.out[:0], text, final, now)
	in.out = chunk.Data
	return chunk, chunk.Unknown || len(chunk.Bad) > 0 || err != nil, err
}

// keepUnread moves the end of in.unread to its start.
func (in *intake) keepUnread(rest []byte) {
	if len(rest) < len(in.unread) {
		in.unread = append(in.unread[:0], rest...)
	}
}

// take adds a chunk's rows to the batches.
func (in *intake) take(chunk careful.Chunk) error {
	for _, row := range chunk.Bad {
		if in.badCount++; len(in.firstBad) < maxBadRows {
			in.firstBad = append(in.firstBad, row.BadRow)
		}
		if !in.quarantine || in.dryRun {
			continue
		}
		if in.bad == nil {
			in.bad, in.badDigest = segment.NewBatch(), sha256.New()
			in.keepBad(in.reader.Header())
		}
		in.keepBad(row.Raw)
	}
	if chunk.Rows > 0 {
		if in.batch.Rows += chunk.Rows; !in.dryRun {
			_, _ = in.batch.Write(chunk.Data) // never fails
		}
	}
	return in.count()
}

func (in *intake) keepBad(text []byte) {
	_, _ = in.bad.Write(text) // never fails
	in.badDigest.Write(text)
}

// count makes the call's share of the memory cover the intake's too.
func (in *intake) count() error {
	held := int64(len(in.unread) + len(in.out))
	if in.bad != nil {
		held += int64(in.bad.Held())
	}
	more := held - in.counted
	in.counted = held
	return in.reserveDecoder(more)
}

func (in *intake) dropBad() {
	if in.bad != nil {
		in.bad.Release()
	}
	in.bad, in.badCount, in.firstBad = nil, 0, nil
}

// seenEnough reports whether a refusal has all the rows that it will name.
func (in *intake) seenEnough() bool { return !in.quarantine && in.badCount >= maxBadRows }

// verdict returns the refusal for the bad rows so far and for the reader's error, or nil.
func (in *intake) verdict(err error) error {
	kind, rows := badData, in.firstBad
	if in.quarantine {
		rows = nil
	}
	if e, ok := errors.AsType[*careful.Error](err); ok {
		if len(rows) == 0 && errors.Is(err, format.ErrLimit) {
			kind = tooLarge
		}
		if len(rows) < maxBadRows {
			rows = append(rows, report.BadRow{Line: e.Line, Column: e.Column, Cause: e.Cause})
		}
	} else if err != nil || len(rows) == 0 {
		return err
	}
	text := rows[0].Describe()
	if len(rows) > 1 {
		text += " (bad_rows has more)"
	}
	if in.assumed {
		text += "; JSON was assumed, since neither the Content-Type nor ?format= names a format"
	}
	return rowsRefusal{kind.because("%s", text), rows}
}

// setAside puts the bad rows in quarantine. It comes before the good rows are stored, because
// those carry the key or position that turns a repeat away. A repeat with the same origin and the
// same bad rows makes no second entry; the empty origin has no repeats.
func (in *intake) setAside(origin string) (id string, err error) {
	if in.bad == nil {
		return "", nil
	}
	in.bad.Rows, in.bad.Statement = in.badCount, in.statement()
	if origin != "" {
		in.bad.Key = segment.NewKey("bad rows", origin, string(in.badDigest.Sum(nil)))
	}
	return in.queue.SetAside(in.r.Context(), in.bad, summarize(in.firstBad[0], in.badCount))
}

func (in *intake) layout() *segment.Layout { return segment.NewLayout(in.known.Schema.Columns, nil) }
