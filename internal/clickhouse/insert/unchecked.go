package insert

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"reflect"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/careful"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// These keep a run of transcoded batches near the size of a segment of rows.
const (
	maxRunRows = 1_000_000
	maxRunData = 128 << 20
)

var errEndOfRun = errors.New("end of run")

// buildUnchecked is for batches that were accepted with no schema, as at a cold start in an
// outage, or set aside by the careful route. It takes the longest run of them that we can transcode
// now. Failing that it takes the first batch, for the server to parse.
//
// The run is transcoded once to find its end and its digest, and again as it is sent, so that it
// needs neither memory nor free disk.
func (r *Request) buildUnchecked() (variant []byte, err error) {
	t := &transcoder{table: r.table, limits: r.options.Limits}
	run := r.Piece.Piece(r.Piece.From, r.Piece.From)
	var first *segment.Statement
	var refusal error
	var size int
	digest := sha256.New()
	err = r.Piece.Each(func(number int, batch segment.Meta, data io.Reader) error {
		if first == nil {
			first, r.Piece.To = batch.Statement, number+1
		}
		digest.Reset()
		_, _ = digest.Write(variant)
		var rows int
		if rows, refusal = t.transcode(digest, batch, data); refusal != nil {
			return errEndOfRun
		}
		variant, run.To = digest.Sum(variant[:0]), number+1
		r.Rows += int64(rows)
		if size += batch.Size; r.Rows >= maxRunRows || size >= maxRunData {
			return errEndOfRun
		}
		return nil
	})
	switch {
	case err != nil && !errors.Is(err, errEndOfRun):
		return nil, err
	case first == nil:
		return nil, nil
	case run.To == run.From:
		if r.asItCame(first); first.Careful {
			r.Unsendable = clickhouse.NewException(proto.ErrIncorrectData, refusal.Error())
		}
		return nil, nil
	}

	r.Piece = run
	data := func(dst io.Writer) error {
		return run.Each(func(_ int, batch segment.Meta, data io.Reader) error {
			_, err := t.transcode(dst, batch, data)
			return err
		})
	}
	return variant, r.buildRows(storedRows{r.table.Columns, data, compressed(data)}, nil)
}

// transcoder turns verbatim batches into stored rows. Neighbours mostly share a statement, so it
// keeps the last plan.
type transcoder struct {
	table     *catalog.Table
	limits    format.Limits
	statement *segment.Statement
	plan      *format.Plan
}

func (t *transcoder) transcode(dst io.Writer, batch segment.Meta, data io.Reader) (rows int, err error) {
	s := batch.Statement
	if s.Careful {
		return t.transcodeCarefully(dst, batch, data)
	}
	if !reflect.DeepEqual(s, t.statement) {
		for name := range s.Settings {
			if !format.IsParseSetting(name) {
				return 0, format.ErrUnsure
			}
		}
		plan, err := format.NewPlan(t.table.Schema, s.Format, s.Columns, s.Settings, t.limits)
		if err != nil {
			return 0, err
		}
		t.statement, t.plan = s, plan
	}
	result, err := t.plan.Transcode(dst, data, batch.Accepted)
	return result.Rows, err
}

// transcodeCarefully gives rows that the careful route set aside another try, under the table as
// it is now. One bad row sends them all back, with its cause.
func (t *transcoder) transcodeCarefully(dst io.Writer, batch segment.Meta, data io.Reader) (rows int, err error) {
	s := batch.Statement
	reader, err := careful.NewReader(t.table.Schema, careful.Options{
		Format: s.Format, SkipUnknown: s.Settings["skip_unknown"] == "1", DateOrder: s.Settings["date_order"],
		DecimalMark: s.Settings["decimal_mark"], StopAtBad: true, NonUTF8IsBad: true, Limits: t.limits,
	})
	if err != nil {
		return 0, err
	}
	var text, out []byte
	for final := false; !final; {
		// Reading as much again as is left over keeps a huge row linear.
		more, err := io.ReadAll(io.LimitReader(data, int64(max(len(text), 256<<10))))
		if err != nil {
			return 0, err
		}
		text, final = append(text, more...), len(more) == 0
		for used := 1; used > 0; text = text[used:] {
			chunk, err := reader.Decode(out[:0], text, final, batch.Accepted)
			if err != nil {
				return 0, err
			}
			if len(chunk.Bad) > 0 {
				bad := chunk.Bad[0]
				return 0, fmt.Errorf("line %d of the export, column %q, value %q: %s", bad.Line, bad.Column, bad.Value, bad.Cause)
			}
			if _, err := dst.Write(chunk.Data); err != nil {
				return 0, err
			}
			out, used, rows = chunk.Data, chunk.Used, rows+chunk.Rows
		}
	}
	return rows, nil
}
