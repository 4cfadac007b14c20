// Package parquet reads a Parquet file as JSON lines, a line for each row, so that a file of any
// size can be checked, streamed and resumed like a text file.
//
// Each value is written in a form that has one reading. Bytes that are not text take the form that
// the careful reader's option Binary describes.
//
// A Reader belongs to one goroutine.
package parquet

import (
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

// Magic starts and ends every Parquet file.
const Magic = "PAR1"

// rowsAtOnce is few, since a row may be large.
const rowsAtOnce = 32

// Reader holds one page of each column at a time, however large the file's row groups are.
type Reader struct {
	root   *field
	groups []parquet.RowGroup
	// rows reads the current group, of which left rows remain.
	rows parquet.Rows
	left int64

	batch       []parquet.Row
	line        line
	unread      []byte
	read, total int64
	err         error
}

// NewReader reads the file's footer.
func NewReader(file io.ReaderAt, size int64) (r *Reader, err error) {
	defer explain(&err)
	opened, err := parquet.OpenFile(file, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return nil, err
	}
	r = &Reader{groups: opened.RowGroups(), total: opened.NumRows(), batch: make([]parquet.Row, rowsAtOnce)}
	r.line.columns = make([][]parquet.Value, len(opened.Schema().Columns()))
	var leaves []format.SchemaElement
	for _, element := range opened.Metadata().Schema[1:] {
		if element.NumChildren.V == 0 {
			leaves = append(leaves, element)
		}
	}
	r.root, err = newField(opened.Root(), leaves)
	return r, err
}

// explain words an error for a file. The library panics on some damage.
func explain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v", cause)
	}
	if *err != nil {
		// Not %w: the library's io.EOF must not pass for the end of the rows.
		*err = fmt.Errorf("it cannot be read as Parquet, and may be cut off or damaged (%s)", (*err).Error())
	}
}

// Progress returns how many rows have been read, and how many the file has.
func (r *Reader) Progress() (read, total int64) { return r.read, r.total }

func (r *Reader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 && r.err == nil {
		if r.left == 0 && len(r.groups) == 0 {
			return 0, io.EOF
		}
		r.err = r.fill()
	}
	if r.err != nil {
		return 0, r.err
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// fill makes the next rows unread.
func (r *Reader) fill() (err error) {
	defer explain(&err)
	if r.left == 0 {
		r.rows, r.left, r.groups = r.groups[0].Rows(), r.groups[0].NumRows(), r.groups[1:]
	}
	if r.left > 0 {
		n, err := r.rows.ReadRows(r.batch[:min(rowsAtOnce, r.left)])
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		} else if n == 0 {
			return errors.New("a row group has fewer rows than it says")
		}
		r.line.text = r.line.text[:0]
		for _, row := range r.batch[:n] {
			r.line.appendRow(r.root, row)
		}
		r.unread, r.left, r.read = r.line.text, r.left-int64(n), r.read+int64(n)
	}
	if r.left <= 0 {
		r.left = 0
		return r.rows.Close()
	}
	return nil
}
