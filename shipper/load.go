package shipper

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// load is a piece made ready to be one INSERT.
type load struct {
	piece  segment.Piece
	totals segment.Totals
	// digest ends the token. It changes whenever the bytes of the rows do.
	digest string
	// flags ends the digest if flags were added to the rows: see fromInput.
	flags     string
	statement string
	// settings are the caller's.
	settings map[string]string
	// header comes before the frames, in the typed format.
	header []byte
	frames func(io.Writer) error
	// rows is what a confirmation must account for; 0 where only the server can count.
	rows int64

	// verbatim means that the server parses a caller's own data.
	verbatim bool
	typed    bool
	viaInput bool
	// altered means that the table has changed since the rows were accepted.
	altered bool
	// dropped are the columns whose values are left out.
	dropped []string
	// unfit is set in place of a statement when the piece can no longer be stored as it was meant.
	unfit *wal.Rejection
}

// prepare makes a load of the piece, or of as much of its front as can be one INSERT. Given the
// same table, it makes the same load every time.
func (w *worker) prepare(cargo *wal.Cargo, table *catalog.Table, piece segment.Piece) (*load, error) {
	l := &load{piece: piece}
	var variant []byte
	var err error
	if layout := cargo.Header.Layout; layout.HasRows() {
		l.settings = layout.Settings
		err = w.prepareRows(l, table, storedRows{layout.Columns, piece.WriteData, piece.WriteFrames}, cargo.Rename)
	} else if layout != nil {
		err = prepareVerbatim(l, table, cargo)
	} else {
		variant, err = w.prepareUnchecked(l, table)
	}
	if err != nil {
		return nil, fmt.Errorf("reading segment %s: %w", piece.ID, err)
	}
	if l.totals, err = l.piece.Totals(); err != nil {
		return nil, err
	}
	if cargo.Header.Layout.HasRows() {
		l.rows = l.totals.Rows
	}
	if round := cargo.Progress().Round; round > 0 {
		variant = fmt.Appendf(variant, "round %d", round)
	}
	l.digest = l.piece.Digest(variant) + l.flags
	return l, nil
}

// flagsMark starts the part of a digest that tells two encodings of the same rows apart.
const flagsMark = "x"

// sameRows reports whether two digests of a piece differ at most in their flags.
func sameRows(a, b string) bool {
	a, _, _ = strings.Cut(a, flagsMark)
	b, _, _ = strings.Cut(b, flagsMark)
	return a == b
}

func (l *load) writeHeader(dst io.Writer) error {
	return compressed(func(w io.Writer) error {
		_, err := w.Write(l.header)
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

// unfit words a refusal of ours as the server would.
func unfit(code proto.Error, name, text string) *wal.Rejection {
	return &wal.Rejection{Code: int(code), Status: http.StatusBadRequest, Message: fmt.Sprintf("Code: %d. DB::Exception: %s. (%s)", code, text, name)}
}
