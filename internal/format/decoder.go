package format

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
)

// windowSize is how much input is parsed, and about how much output is written, at a time.
const windowSize = 64 << 10

// decoder is the state of one Transcode: a window on the body, and the rows made from it.
type decoder struct {
	Scanner
	RowWriter
	*Plan

	src      io.Reader
	dst      io.Writer
	memory   Memory
	result   Result
	done     bool // set by a step that has met the end of the data
	inHeader bool // errors belong to no row

	fields   []int         // for formats that go by position: each field's cell, or unknownCell
	follower []int         // for JSONEachRow: the cell whose key came after each cell's last time
	inArray  bool          // for JSONEachRow: the rows are wrapped in [ ]
	matched  int           // for guessing a header: the fields that look the part
	wasCast  []literalKind // for Values, by cell: the literals that the server has had to cast
	name     []byte        // a name that must outlive the scanner's scratch space

	attempting   bool // a text is being tried as one of a Variant's types
	dynamicDepth int  // the Dynamic values around the binary one that is being read

	pathTypes      map[uint64]string // see isOnlyType
	pathsHeld      int
	parameterBytes int // read so far

	// The memory for the types that a binary header or block names: this one's, and the most so far.
	typeBytes, typesHeld int
}

var decoders = sync.Pool{New: func() any {
	return &decoder{Scanner: Scanner{In: make([]byte, 0, windowSize)}}
}}

// longWindows spares a run of large Native blocks the growing of a window, and the scans that fail
// on the way. Its windows are charged to whoever takes one, unlike a decoder's own.
var longWindows sync.Pool

const mostPooledWindow = 1 << 20

// Transcode reads src to its end and writes its rows to dst as stored rows, in chunks. After an
// error, what dst got is of no use. Limits bound one row; only dst can bound all of them together.
//
// The error is an *Error, or wraps ErrUnsure, ErrLimit or the error of src, dst or r.Reserve.
func (p *Plan) Transcode(dst io.Writer, src io.Reader, r Request) (Result, error) {
	d := decoders.Get().(*decoder)
	first := d.In
	result, err := d.run(p, dst, src, r)
	if cap(d.In) > cap(first) && cap(d.In) <= mostPooledWindow {
		long := d.In[:0]
		longWindows.Put(&long)
	}
	d.In, d.objects.scanner.In = first, nil
	d.src, d.dst, d.request, d.memory = nil, nil, Request{}, Memory{}
	d.pathTypes, d.pathsHeld = nil, 0
	if d.buffered() <= FreeMemory { // nobody would be charged for more
		decoders.Put(d)
	}
	return result, err
}

// buffered returns the size of the buffers that grow with the data and outlast a Transcode.
func (d *decoder) buffered() int {
	return cap(d.In) + cap(d.Out) + cap(d.spare) + cap(d.scratch) + cap(d.field) + cap(d.name) +
		8*cap(d.fields) + d.objects.buffered() + d.held.size
}

func (d *decoder) run(p *Plan, dst io.Writer, src io.Reader, r Request) (Result, error) {
	d.Plan, d.src, d.dst = p, src, dst
	d.result, d.done, d.inHeader = Result{}, false, false
	d.held.counted = d.held.size
	d.memory, d.outHeld, d.typesHeld = Memory{reserve: r.Reserve, held: d.buffered()}, cap(d.Out), 0
	d.Scanner.Reset(d.In[:0], p.limits, &d.memory)
	d.partial = true
	d.RowWriter.Reset(p.schema, d.Out[:0], r, p.limits, &d.memory)
	d.objects.objectRules, d.attempting, d.dynamicDepth, d.parameterBytes = p.rules, false, 0, 0
	d.objects.canDefer, d.defersIdentity = true, r.User != ""
	d.inStatement, d.zeroOmitted, d.absentIsNull = p.listed, !p.omittedDefaults, false

	err := d.more(p.limits.RowBytes)
	if err == nil {
		err = p.syntax.read(d)
	}
	if err == nil {
		err = d.flush()
	}
	if err == nil && d.partial {
		// Only the end of the body shows that it arrived whole.
		if _, err = io.Copy(io.Discard, src); err != nil {
			err = fmt.Errorf("read the data: %w", err)
		}
	}
	return d.result, p.checkOutcome(d.result, err)
}

// more drops the input before Pos and fills the window, doubling it if it is over half full. So
// a row that keeps outgrowing the window is parsed at most twice over in all, however small the
// reads. It fails if the input from Pos on is already longer than limit. d.partial must be set.
func (d *decoder) more(limit int) error {
	kept := d.In[d.Pos:]
	if len(kept)-lookahead > limit {
		return tooLong(limit)
	}
	window := d.In[:cap(d.In)]
	if len(kept) > len(window)/2 {
		size := len(window) + min(len(window), limit-len(window)+2*lookahead+windowSize)
		if window = d.longerWindow(size); window == nil {
			return d.memory.err
		}
	}
	n := copy(window, kept)
	for n < len(window) && d.partial {
		got, err := d.src.Read(window[n:])
		n += got
		if err == io.EOF { // not errors.Is: a wrapped EOF is a body that was cut off
			d.partial = false
		} else if err != nil {
			return fmt.Errorf("read the data: %w", err)
		}
	}
	d.In, d.Pos = window[:n], 0
	return d.checkWindow(d.In)
}

// longerWindow returns a window of at least the given size to replace In, or nil.
func (d *decoder) longerWindow(size int) []byte {
	var window []byte
	if size > windowSize && size <= mostPooledWindow {
		if long, _ := longWindows.Get().(*[]byte); long != nil && cap(*long) >= size {
			window, size = (*long)[:cap(*long)], cap(*long)
		}
	}
	if counted := cap(d.In); !d.memory.Hold(&counted, size) {
		return nil
	}
	if window == nil {
		window = make([]byte, size)
	}
	return window
}

func tooLong(limit int) error {
	return fmt.Errorf("%w: a row is longer than %d bytes", ErrLimit, limit)
}

// once runs a step that reads a header or one row. A step takes the window for the whole body. If
// it returns errShort or stops near the window's end, it is undone and run on a longer window.
func (d *decoder) once(step func(*decoder) error) error {
	for {
		pos, written, result := d.Pos, len(d.Out), d.result
		d.current = unknownCell
		err := step(d)
		if d.memory.err != nil {
			return d.memory.err
		}
		if err == nil && !d.nearEnd() {
			if d.Pos-pos > d.limits.RowBytes {
				return tooLong(d.limits.RowBytes)
			}
			return nil
		}
		if !d.nearEnd() && (!d.partial || !errors.Is(err, errShort)) {
			return d.locate(err)
		}
		d.Pos, d.Out, d.result, d.done = pos, d.Out[:written], result, false
		if err := d.more(d.limits.RowBytes); err != nil {
			return err
		}
	}
}

// header is once for a step that reads no data row.
func (d *decoder) header(step func(*decoder) error) error {
	d.inHeader = true
	err := d.once(step)
	d.inHeader = false
	return err
}

// each runs a step, as once does, until the step sets d.done.
func (d *decoder) each(step func(*decoder) error) error {
	for !d.done {
		if err := d.once(step); err != nil {
			return err
		}
		if err := d.spill(); err != nil {
			return err
		}
	}
	return nil
}

// finishRow ends the row that BeginRow began, and counts it.
func (d *decoder) finishRow() error {
	if d.onEvent[onOmission] != "" && slices.ContainsFunc(d.order, func(cell int) bool { return !d.Has(cell) }) {
		return d.met(onOmission)
	}
	if err := d.EndRow(); err != nil {
		return err
	}
	d.result.Rows++
	return nil
}

// spill writes the finished rows once they are worth a write. It must not be called by a step.
func (d *decoder) spill() error {
	if len(d.Out) < windowSize {
		return nil
	}
	return d.flush()
}

func (d *decoder) flush() error {
	if len(d.Out) == 0 {
		return nil
	}
	if _, err := d.dst.Write(d.Out); err != nil {
		return fmt.Errorf("write the rows: %w", err)
	}
	d.Out = d.Out[:0]
	return nil
}

// locate adds the current row and column to a refusal.
func (d *decoder) locate(err error) error {
	if errors.Is(err, errShort) {
		err = badInput.because("the data ends inside a row")
	}
	var refusal *Error
	if !errors.As(err, &refusal) {
		return err
	}
	if refusal.unenclosed = false; !d.inHeader {
		refusal.Row = d.result.Rows + 1
	}
	if refusal.Column == "" && d.current >= 0 {
		refusal.Column, refusal.Type = d.cells[d.current].Name, d.cells[d.current].Type
	}
	return refusal
}

// put appends bytes to the open cell.
func (d *decoder) put(b []byte) error {
	if !d.Room(len(b)) {
		return d.memory.err
	}
	d.Out = append(d.Out, b...)
	return nil
}

// putString appends a String to the open cell.
func (d *decoder) putString(text []byte) error {
	if !d.Room(len(text)) {
		return d.memory.err
	}
	d.Out = appendString(d.Out, text)
	return nil
}

// skipName passes over a name in the data for which Plan.find had no cell.
func (d *decoder) skipName(name []byte, found int) error {
	if found == ambiguousCell {
		return d.doubtAs(ReasonColumns, "a name that matches several columns", name)
	}
	if !d.skipUnknown {
		return d.refuse(unknownField, "unknown field", name)
	}
	d.result.SkippedFields++
	return nil
}
