package insert

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"io"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/verbatim"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

var errEndOfRun = errors.New("end of run")

// buildUnchecked is for batches that were accepted with no schema, as at a cold start in an
// outage, or set aside by the careful route. It takes the longest run of them that we can transcode
// now. Failing that it leaves them to the server.
//
// The run is transcoded once to find its end and its digest, and again as it is sent, so that it
// needs neither memory nor free disk.
func (r *Request) buildUnchecked() error {
	t := verbatim.NewTranscoder(r.table.Schema, r.options.Limits)
	run := r.Piece.Piece(r.Piece.From, r.Piece.From)
	var first *segment.Statement
	var refusal error
	var size int64
	digest := sha256.New()
	err := r.Piece.Each(func(number int, batch segment.Meta, data io.Reader) error {
		first = cmp.Or(first, batch.Statement)
		digest.Reset()
		_, _ = digest.Write(r.variant)
		var rows int
		rows, refusal = t.Transcode(digest, batch, data)
		if size += int64(batch.Size); refusal != nil || run.To > run.From && !r.fits(r.Rows+int64(rows), size) {
			return errEndOfRun
		}
		r.variant, run.To = digest.Sum(r.variant[:0]), number+1
		r.Rows += int64(rows)
		return nil
	})
	switch {
	case err != nil && !errors.Is(err, errEndOfRun):
		return err
	case first == nil:
		return nil
	case run.To == run.From && errors.Is(refusal, format.ErrUnsure) && !first.Careful:
		return r.buildMixed(r.table.Columns)
	case run.To == run.From:
		// The server will refuse it too, and should say why in its own words.
		if first.Careful {
			r.obstruct(Unsendable, proto.ErrIncorrectData, refusal.Error())
		}
		return r.buildVerbatim(r.table.Columns)
	}

	r.Piece = run
	rows := storedRows{columns: r.table.Columns, each: func(visit batchVisitor) error {
		return run.Each(func(_ int, batch segment.Meta, data io.Reader) error {
			return visit(batch.Accepted, func(dst io.Writer) error {
				_, err := t.Transcode(dst, batch, data)
				return err
			})
		})
	}}
	rows.frames = compressed(rows.data)
	return r.buildRows(rows, nil)
}
