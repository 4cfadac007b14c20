package send

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/send/parquet"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

var (
	errChanged  = errors.New("the file changed while it was being read; pipe a growing file through `tail -F`")
	errHalfLine = errors.New("the last line has no line break, so it may still be growing; with --stream it must have one")
)

// File is a regular file. Each attempt presents it from its first byte, so the proxy's line numbers
// are the file's.
type File struct {
	file   *os.File
	opened os.FileInfo
	stream string
	format string
	// mayGrow is set when a later run may go on under the same stream.
	mayGrow bool
	// percent is how far the latest attempt has read.
	percent atomic.Int64
}

// NewFile takes an open file, which the caller closes. An empty format comes from the extension,
// or for Parquet from the first bytes.
// An empty stream comes from the file's path and content: neither alone would do, since a path is
// reused for new rows, and two files may hold the same rows by right.
func NewFile(ctx context.Context, file *os.File, format, stream string) (*File, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	f := &File{file: file, opened: info, stream: stream, format: cmp.Or(format, formatOf(file.Name()))}
	isParquet := startsWith(bufio.NewReader(io.NewSectionReader(file, 0, int64(len(parquet.Magic)))), parquet.Magic)
	if isParquet && f.format == "" {
		f.format = Parquet
	} else if !isParquet && f.format == Parquet {
		return nil, errors.New("the file does not start as Parquet does; if it is compressed as a whole, unpack it first")
	}
	if f.mayGrow = stream != ""; f.mayGrow {
		return f, nil
	}
	path, err := filepath.Abs(file.Name())
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, err
	}
	content := &fileBody{text: f.bytes()}
	if f.format != Parquet {
		if content.text, err = unpack(content.text, f.format); err != nil {
			return nil, err
		}
	}
	defer context.AfterFunc(ctx, func() { _ = content.Close() })()
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", path)
	if _, err := io.Copy(hash, content); err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	f.stream = fmt.Sprintf("file-%x", hash.Sum(nil)[:16])
	return f, nil
}

// Stream returns the name under which the proxy counts the file's rows.
func (f *File) Stream() string { return f.stream }

// Format is empty if it was neither given nor clear from the extension.
func (f *File) Format() string { return f.format }

// Percent returns how much of the file the latest attempt has read. Any goroutine may call it.
func (f *File) Percent() int64 { return f.percent.Load() }

func (f *File) open() (presentation, error) {
	if f.format == Parquet {
		rows, err := parquet.NewReader(unchanged{f}, f.opened.Size())
		if err != nil {
			return nil, err
		}
		return &fileBody{text: measured{rows, rows.Progress, f}}, nil
	}
	text, err := unpack(f.bytes(), f.format)
	// Half a JSON row shows itself, but half a line of CSV would be stored as a row.
	return &fileBody{text: text, wholeLines: f.mayGrow && (f.format == "csv" || f.format == "tsv")}, err
}

// unchanged reads a file for as long as it is the one that was named.
type unchanged struct{ *File }

func (u unchanged) ReadAt(p []byte, at int64) (int, error) {
	n, err := u.file.ReadAt(p, at)
	// After the read, so that no byte of another version gets out.
	switch now, statErr := u.file.Stat(); {
	case statErr != nil:
		return 0, statErr
	case now.Size() != u.opened.Size() || !now.ModTime().Equal(u.opened.ModTime()):
		return 0, errChanged
	}
	return n, err
}

// bytes reads the file from its start. It has no end of its own, so that the last read sees growth too.
func (f *File) bytes() io.Reader {
	all := io.NewSectionReader(unchanged{f}, 0, math.MaxInt64)
	return measured{all, func() (int64, int64) {
		at, _ := all.Seek(0, io.SeekCurrent) // cannot fail
		return at, f.opened.Size()
	}, f}
}

// measured keeps a file's percent up to date.
type measured struct {
	io.Reader
	progress func() (done, total int64)
	file     *File
}

func (m measured) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	done, total := m.progress()
	m.file.percent.Store(100 * done / max(total, 1))
	return n, err
}

type fileBody struct {
	text                io.Reader
	wholeLines, midLine bool
	closed              atomic.Bool
	failed              atomic.Pointer[error]
}

func (b *fileBody) Read(p []byte) (int, error) {
	if b.closed.Load() {
		return 0, os.ErrClosed
	}
	n, err := b.text.Read(p)
	if n > 0 {
		b.midLine = p[n-1] != '\n' && p[n-1] != '\r'
	}
	if errors.Is(err, io.EOF) && b.wholeLines && b.midLine {
		err = errHalfLine
	}
	if err != nil && !errors.Is(err, io.EOF) {
		b.failed.Store(&err)
	}
	return n, err
}

func (b *fileBody) Close() error {
	b.closed.Store(true)
	return nil
}

func (b *fileBody) from() int64                  { return 0 }
func (b *fileBody) acknowledged(report.Progress) {}
func (b *fileBody) line(n int64) int64           { return n }

func (b *fileBody) fault() error {
	if err := b.failed.Load(); err != nil {
		return *err
	}
	return nil
}
