// Package verbatim turns batches that were stored as they came into stored rows, with the parsers
// that would have read them on arrival. It also decides how the careful reader's options are
// stored beside such a batch.
//
// A Transcoder belongs to one goroutine.
package verbatim

import (
	"fmt"
	"io"
	"maps"
	"reflect"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/careful"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// The names under which the careful reader's options are stored.
const (
	skipUnknown = "skip_unknown"
	dateOrder   = "date_order"
	decimalMark = "decimal_mark"
	binary      = "binary"
	// columns only tells requests apart. Bad rows are stored below a header.
	columns = "columns"
)

const (
	maxReadSize = 256 << 10
	// maxRowBytes bounds the memory of delivery, which no budget counts. A batch with a longer row
	// is left to the server.
	maxRowBytes = 1 << 20
)

// CarefulStatement returns the statement under which a Transcoder reads a text as these options do.
func CarefulStatement(o careful.Options) *segment.Statement {
	settings := map[string]string{dateOrder: o.DateOrder, decimalMark: o.DecimalMark, columns: o.Columns}
	if o.Binary {
		settings[binary] = "1"
	}
	if o.SkipUnknown {
		settings[skipUnknown] = "1"
	}
	maps.DeleteFunc(settings, func(_, value string) bool { return value == "" })
	return &segment.Statement{Careful: true, Format: o.Format, Settings: settings}
}

// Transcoder reads verbatim batches under one schema.
type Transcoder struct {
	schema *format.Schema
	limits format.Limits
	// Neighbouring batches mostly share a statement, so the last one is kept with its plan.
	statement *segment.Statement
	plan      *format.Plan
}

// NewTranscoder returns a transcoder for the table that schema describes.
func NewTranscoder(schema *format.Schema, limits format.Limits) *Transcoder {
	return &Transcoder{schema: schema, limits: limits}
}

// Transcode writes a verbatim batch's data to dst as stored rows, and counts them. After an error,
// what dst got is of no use. The error wraps format.ErrUnsure where only the server can read the batch.
func (t *Transcoder) Transcode(dst io.Writer, batch segment.Meta, data io.Reader) (rows int, err error) {
	s := batch.Statement
	if s.Careful {
		return t.transcodeCarefully(dst, batch, data)
	}
	if batch.Size > maxRowBytes && strings.EqualFold(s.Format, "Native") {
		return 0, format.ErrUnsure // a block is held whole
	}
	s, params := withoutParameters(s)
	if !reflect.DeepEqual(s, t.statement) {
		for name := range s.Settings {
			if !format.IsParseSetting(name) {
				return 0, format.ErrUnsure
			}
		}
		limits := t.limits.OrDefault()
		limits.RowBytes = min(limits.RowBytes, maxRowBytes)
		plan, err := format.NewPlan(t.schema, s.Format, s.Columns, s.Settings, limits)
		if err != nil {
			return 0, err
		}
		if plan.DeliverySettings(true) != nil { // its rows would share an INSERT that lacks them
			return 0, format.ErrUnsure
		}
		t.statement, t.plan = s, plan
	}
	result, err := t.plan.Transcode(dst, data, format.Request{Time: batch.Accepted, User: batch.Statement.User, QueryID: batch.Statement.QueryID, Params: params})
	return result.Rows, err
}

// withoutParameters returns what a plan depends on, and the parameters of Values, which are stored
// among the settings.
func withoutParameters(s *segment.Statement) (_ *segment.Statement, params map[string]string) {
	rest := *s
	rest.User, rest.QueryID = "", ""
	rest.Settings, params = map[string]string{}, map[string]string{}
	for name, value := range s.Settings {
		if parameter, ok := strings.CutPrefix(name, "param_"); ok {
			params[parameter] = value
		} else {
			rest.Settings[name] = value
		}
	}
	return &rest, params
}

// transcodeCarefully reads rows that the careful route set aside. One bad row fails the batch.
func (t *Transcoder) transcodeCarefully(dst io.Writer, batch segment.Meta, data io.Reader) (rows int, err error) {
	s := batch.Statement
	reader, err := careful.NewReader(t.schema, careful.Options{
		Format: s.Format, SkipUnknown: s.Settings[skipUnknown] == "1", DateOrder: s.Settings[dateOrder],
		DecimalMark: s.Settings[decimalMark], Binary: s.Settings[binary] == "1", StopAtBad: true, NonUTF8IsBad: true, Limits: t.limits,
	})
	if err != nil {
		return 0, err
	}
	for chunk, err := range careful.NewBuffer(reader).Chunks(data, min(batch.Size+1, maxReadSize), batch.Accepted) {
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
		rows += chunk.Rows
	}
	return rows, nil
}
