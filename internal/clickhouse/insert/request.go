// Package insert turns a piece of a segment into the INSERT that delivers it: its statement, its
// settings, its body and its token. It follows what has changed in the table since the rows were
// accepted.
//
// It asks no server and keeps no state. Given the same piece and the same table, Build makes the
// same request every time, which is what lets a retry keep its token.
package insert

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Feature is a set of things that a server may refuse, and that we can do without.
type Feature uint8

// The features.
const (
	// TypedFormat starts the data with its names and types.
	TypedFormat Feature = 1 << iota
	// InputFunction is input(), which some servers allow only with a grant.
	InputFunction
)

// Options are what a request depends on, apart from its piece and its table.
type Options struct {
	// Settings are the operator's for the table.
	Settings map[string]string
	Limits   format.Limits
	// Avoid are the features that the server has refused.
	Avoid Feature
	// Rename maps stored columns to the table's, or to "" to leave one out.
	Rename map[string]string
	// Round is how many earlier tokens the server has used up on a part of these batches.
	Round int
	// JustArrived means that the piece's caller sent it a moment ago and still waits.
	JustArrived bool
}

// Request is a piece made ready to be one INSERT.
type Request struct {
	// Piece is the front of the piece that was asked for, and usually all of it.
	Piece  segment.Piece
	Totals segment.Totals
	// Digest ends the token. It changes whenever the bytes of the rows do.
	Digest string
	// Rows is what a confirmation must account for; 0 where only the server can count.
	Rows int64
	// Verbatim means that the server parses a caller's own data.
	Verbatim bool
	Uses     Feature
	// Altered means that the table has changed since the rows were accepted.
	Altered bool
	// Dropped are the columns whose values are left out.
	Dropped []string
	// Unsendable says why the piece can no longer be stored as its callers meant it. Such a request
	// has no statement.
	Unsendable *clickhouse.Exception

	table   *catalog.Table
	options Options
	// flags ends the digest if flags were added to the rows: see fromInput.
	flags     string
	statement string
	// callers are the settings that came with the rows.
	callers map[string]string
	// header comes before the frames, in the typed format.
	header []byte
	frames func(io.Writer) error
}

// Build makes a request of the piece, or of as much of its front as can be one INSERT.
func Build(piece segment.Piece, table *catalog.Table, options Options) (*Request, error) {
	r := &Request{Piece: piece, table: table, options: options}
	layout := piece.Header.Layout
	var variant []byte
	var err error
	switch {
	case layout.HasRows():
		r.callers = layout.Settings
		err = r.buildRows(storedRows{layout.Columns, piece.WriteData, piece.WriteFrames}, options.Rename)
	case layout != nil:
		err = r.buildVerbatim()
	default:
		variant, err = r.buildUnchecked()
	}
	if err != nil {
		return nil, fmt.Errorf("reading segment %s: %w", piece.ID, err)
	}
	if r.Totals, err = r.Piece.Totals(); err != nil {
		return nil, err
	}
	if layout.HasRows() {
		r.Rows = r.Totals.Rows
	}
	if options.Round > 0 {
		variant = fmt.Appendf(variant, "round %d", options.Round)
	}
	r.Digest = r.Piece.Digest(variant) + r.flags
	return r, nil
}

// flagsMark starts the part of a digest that tells two encodings of the same rows apart.
const flagsMark = "x"

// SameRows reports whether two digests of a piece differ at most in their flags.
func SameRows(a, b string) bool {
	a, _, _ = strings.Cut(a, flagsMark)
	b, _, _ = strings.Cut(b, flagsMark)
	return a == b
}

// Insert returns the INSERT under the token that ends in digest.
func (r *Request) Insert(digest, queryID, logComment string) clickhouse.Insert {
	params := r.params()
	params.Set("insert_deduplication_token", r.Piece.Token(digest))
	params.Set("query_id", queryID)
	params.Set("log_comment", logComment)
	return clickhouse.Insert{Statement: r.statement, Params: params, Frames: func(dst io.Writer) error {
		if err := r.writeHeader(dst); err != nil {
			return err
		}
		return r.frames(dst)
	}}
}

// Probe returns the same statement with no rows.
func (r *Request) Probe() clickhouse.Insert {
	return clickhouse.Insert{Statement: r.statement, Params: r.params(), Frames: r.writeHeader}
}

func (r *Request) writeHeader(dst io.Writer) error {
	return compressed(func(w io.Writer) error {
		_, err := w.Write(r.header)
		return err
	})(dst)
}

// compressed turns a writer of data into a writer of frames.
func compressed(data func(io.Writer) error) func(io.Writer) error {
	return func(dst io.Writer) error {
		c := segment.NewCompressor(dst)
		return cmp.Or(data(c), c.Close())
	}
}
