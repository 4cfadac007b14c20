// Package careful reads JSON, CSV and TSV as people save them, and makes stored rows of them.
//
// It is forgiving about form and strict about values: a row is stored only if each of its values
// has one reading and fits its column unchanged. Any other row is reported with its line, column,
// value and cause. What comes out does not depend on where the chunks of input fall.
//
// A Reader serves one body and belongs to one goroutine.
package careful

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

// Options say how to read a body.
type Options struct {
	// Format is "json" (an array of objects, one object, or lines of them), "csv" or "tsv".
	Format string
	// SkipUnknown passes over fields that the table lacks, instead of refusing them.
	SkipUnknown bool
	// DateOrder, "dmy" or "mdy", settles dates such as 03/04/2024.
	DateOrder string
	// DecimalMark, "point" or "comma", settles numbers such as 1,234 in CSV and TSV.
	DecimalMark string
	// Columns names the fields of CSV or TSV that has no header, with commas between them.
	Columns string
	// Binary lets JSON carry the values of a binary format. A string that is \x and then hexadecimal
	// digits stands for those bytes. 16 or 32 of them are an IPv6, a UUID or a little-endian integer of
	// that size, and a number is an IPv4, or the days of a Date.
	Binary bool
	// StopAtBad makes Decode return after a bad row, so that Data holds just the rows before it.
	StopAtBad bool
	// NonUTF8IsBad makes a data row that is not UTF-8 a bad row, where it would end the body. In a
	// file such a row shows that the whole is in another encoding; in an endless log it does not.
	NonUTF8IsBad bool
	Limits       format.Limits
	// User and QueryID are as in format.Request.
	User, QueryID string
	// Reserve, if set, is told before the Reader's buffers, or Decode's dst, grow past
	// format.FreeMemory. Its error ends the body. What it granted is held until the Reader is dropped.
	Reserve func(bytes int) error
}

// Chunk is what one Decode made.
type Chunk struct {
	// Data is dst with the good rows appended.
	Data []byte
	// Used counts the bytes of src that were consumed, and Rows the rows appended to Data.
	Used, Rows int
	Bad        []Bad
	// Unknown is set if a field or a header name was seen that the schema lacks.
	Unknown bool
}

// Bad is a row that was left out.
type Bad struct {
	report.BadRow
	// Raw is a copy of the row as it came, ending in a line break.
	Raw []byte
}

// Error is a fault past which a body cannot be read. It wraps format.ErrLimit if that is why.
type Error struct {
	Line  int64
	Cause string
	// Column is the header's name that is at fault, if one is.
	Column string

	limit bool
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Cause) }

// Is reports whether the fault is target.
func (e *Error) Is(target error) bool { return e.limit && target == format.ErrLimit }

// enough is how many bytes of rows, good or bad, make Decode return early.
const enough = 256 << 10

// Reader decodes one body, a chunk at a time.
type Reader struct {
	options Options
	columns columns
	given   []string // Options.Columns
	place
	before place // where the last Decode began
	most   int64 // see LimitChunks

	memory *format.Memory
	held   struct{ header, bad int } // the most memory that a header, and one Decode's bad rows, have needed

	rows          format.RowWriter
	scanner       format.Scanner
	unknown       bool     // for Chunk.Unknown
	fields        []field  // of the current line
	dynamicDepth  int      // the Dynamic values around the one that is being read
	allQuoted     bool     // see quotesEverything
	arena         []byte   // their texts, where those are not slices of the input
	local, digits []byte   // a number being rewritten
	objects       uint64   // counts JSON rows
	keyed         []uint64 // by cell: the last JSON row that had its key
}

// place is all that a Reader knows from the input so far.
type place struct {
	line    int64 // of the first byte not consumed
	skip    int64
	frame   frame
	inArray bool    // JSON: between [ and ]
	header  *header // CSV and TSV: nil until it is found
	marks   marks   // CSV and TSV: the decimal marks seen
}

// NewReader returns a reader of rows for the table that s describes. It fails for a bad option.
func NewReader(s *format.Schema, o Options) (*Reader, error) {
	switch {
	case !slices.Contains([]string{"json", "csv", "tsv"}, o.Format):
		return nil, fmt.Errorf("the format is %q; it must be json, csv or tsv", o.Format)
	case !slices.Contains([]string{"", "dmy", "mdy"}, o.DateOrder):
		return nil, fmt.Errorf("the date order is %q; it must be dmy or mdy", o.DateOrder)
	case !slices.Contains([]string{"", "point", "comma"}, o.DecimalMark):
		return nil, fmt.Errorf("the decimal mark is %q; it must be point or comma", o.DecimalMark)
	}
	o.Limits = o.Limits.OrDefault()
	r := &Reader{options: o, memory: format.NewMemory(o.Reserve), place: place{line: 1}}
	r.before = r.place
	r.SetSchema(s)
	var err error
	if o.Columns != "" {
		r.given, err = r.givenNames()
	}
	return r, err
}

// SetSchema makes r go on under a newer schema of its table.
func (r *Reader) SetSchema(s *format.Schema) {
	r.columns, r.keyed = newColumns(s), make([]uint64, len(s.Cells()))
	for _, h := range []*header{r.header, r.before.header} {
		if h != nil {
			h.resolve(&r.columns)
		}
	}
}

// Skip makes r pass over the next n data rows, good or bad. They appear in no Chunk.
func (r *Reader) Skip(n int64) { r.skip = n }

// LimitChunks makes Decode return once its Chunk has n rows, good or bad. 0 means no limit.
func (r *Reader) LimitChunks(n int64) { r.most = n }

// Rewind undoes the last Decode, so that its input can be decoded again after SetSchema.
func (r *Reader) Rewind() { r.place = r.before }

// Header returns what must precede Bad.Raw values for a new Reader to read them as r would.
func (r *Reader) Header() []byte {
	if r.header == nil {
		return nil
	}
	return append([]byte(markLines[r.marks]), r.header.raw...)
}

// Decode consumes the whole rows at the start of src and appends the good ones to dst as stored
// rows. The caller presents src[Used:] again, with more bytes if it has any, and goes on while
// Used is positive. final says that src ends the body. now fills columns that default to the time.
//
// The error is an *Error, or wraps that of Options.Reserve. The Chunk beside it holds the rows before the fault, which is not consumed.
func (r *Reader) Decode(dst, src []byte, final bool, now time.Time) (Chunk, error) {
	r.before, r.unknown = r.place, false
	r.rows.Reset(r.columns.schema, dst, format.Request{Time: now, User: r.options.User, QueryID: r.options.QueryID}, r.options.Limits, r.memory)
	var chunk Chunk
	var err error
	for badBytes := 0; err == nil && len(r.rows.Out)-len(dst)+badBytes < enough; {
		var p piece
		if p, err = r.next(src[chunk.Used:], final); err != nil || p.size == 0 {
			break
		}
		if p.row != nil {
			var bad *Bad
			if bad, err = r.take(p, &chunk); err != nil {
				break
			} else if bad != nil {
				chunk.Bad = append(chunk.Bad, *bad)
				badBytes += len(bad.Raw) + len(bad.Cause) + 128
			}
		}
		r.line += r.countLines(src[chunk.Used : chunk.Used+p.size])
		if chunk.Used += p.size; r.options.StopAtBad && len(chunk.Bad) > 0 || r.most > 0 && int64(chunk.Rows+len(chunk.Bad)) >= r.most {
			break
		}
	}
	chunk.Data, chunk.Unknown = r.rows.Out, r.unknown
	return chunk, err
}

// piece is the next stretch of input: a row, or what lies between rows. Its size is 0 if it is not
// yet whole.
type piece struct {
	size int
	row  []byte // starts where the piece does
}

const byteOrderMark = "\ufeff"

func (r *Reader) next(src []byte, final bool) (p piece, err error) {
	switch {
	case !final && len(src) < len(byteOrderMark) && strings.HasPrefix(byteOrderMark, string(src)):
		return piece{}, nil
	case bytes.HasPrefix(src, []byte(byteOrderMark)): // also in the middle, where files were joined
		r.frame = frame{}
		return piece{size: len(byteOrderMark)}, nil
	case r.options.Format == "json":
		p, err = r.nextJSON(src, final)
	case r.header == nil && r.given != nil:
		p, err = r.makeHeader(src, final)
	case r.header == nil:
		p, err = r.findHeader(src, final)
	default:
		p, err = r.nextLine(src, final)
	}
	if r.memory.Err() != nil {
		return piece{}, r.fatal(r.memory.Err())
	}
	if p.size > 0 || err != nil {
		r.frame = frame{}
	}
	if most := r.options.Limits.RowBytes; err == nil && (len(p.row) > most || p.size == 0 && len(src) > most+len("\r\n")) {
		return piece{}, &Error{Line: r.line, limit: true,
			Cause: fmt.Sprintf("the row is longer than the limit of %d bytes, or a quote in it is never closed", most)}
	}
	return p, err
}

// take encodes one row, or returns why not.
func (r *Reader) take(p piece, chunk *Chunk) (*Bad, error) {
	isJSON := r.options.Format == "json"
	fault := r.checkText(p.row)
	if whole, ok := errors.AsType[*Error](fault); ok {
		if !r.options.NonUTF8IsBad || bytes.IndexByte(p.row, 0) >= 0 && r.line == 1 {
			return nil, whole
		}
		r.scanner.Reset(p.row, r.options.Limits, r.memory)
		fault = refuse(p.row, "%s", whole.Cause)
	} else if !isJSON {
		if fault = r.split(p.row, r.header); fault == nil && r.memory.Err() == nil && !r.header.isData(r.fields) {
			return nil, nil
		}
	}
	start, unknown := len(r.rows.Out), r.unknown
	switch {
	case fault != nil:
	case !isJSON:
		// Even if it is skipped, for what it tells about the file's decimal mark.
		fault = r.encodeFields()
	case r.skip == 0:
		fault = r.encodeObject(p.row)
	}
	if fault != nil && r.skip == 0 {
		r.memory.Hold(&r.held.bad, len(p.row))
	}
	if err := r.memory.Err(); err != nil {
		r.rows.Out = r.rows.Out[:start]
		return nil, r.fatal(err)
	}
	if fault != nil || r.skip > 0 {
		r.rows.Out = r.rows.Out[:start]
	}
	switch {
	case r.skip > 0:
		r.skip, r.unknown = r.skip-1, unknown
		return nil, nil
	case fault == nil:
		chunk.Rows++
		return nil, nil
	case errors.Is(fault, format.ErrLimit):
		return nil, r.fatal(fault)
	}
	bad := &Bad{BadRow: describe(fault), Raw: slices.Concat(p.row, []byte("\n"))}
	if bad.Line = r.line; isJSON {
		bad.Line += r.countLines(p.row[:min(r.scanner.Pos, len(p.row))])
	}
	return bad, nil
}

// fatal adds the line to a passed limit.
func (r *Reader) fatal(err error) error {
	if errors.Is(err, format.ErrLimit) {
		return &Error{Line: r.line, Cause: err.Error(), limit: true}
	}
	return err
}

// checkText refuses a row that is not UTF-8. In UTF-16, every other byte of a delimiter is zero.
func (r *Reader) checkText(row []byte) error {
	valid := utf8.Valid(row)
	if valid && (r.header != nil || bytes.IndexByte(row, 0) < 0 || r.line > 1) {
		return nil
	}
	n := 0
	for !valid {
		c, size := utf8.DecodeRune(row[n:])
		if c == utf8.RuneError && size == 1 {
			break
		}
		n += size
	}
	if valid {
		n = bytes.IndexByte(row, 0)
	}
	return &Error{Line: r.line + r.countLines(row[:n]),
		Cause: fmt.Sprintf("the text is not UTF-8 (it has the byte 0x%02x); save or convert it as plain UTF-8 text", row[n])}
}

func (r *Reader) countLines(text []byte) int64 {
	if r.header != nil && r.header.lineEnd == '\r' {
		return int64(bytes.Count(text, []byte{'\r'}))
	}
	return int64(bytes.Count(text, []byte{'\n'}))
}

// InArray reports whether what has been consumed ends between the brackets of a JSON array.
func (r *Reader) InArray() bool { return r.inArray }
