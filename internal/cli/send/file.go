package send

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"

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
	// offset is how far the latest attempt has read.
	offset atomic.Int64
}

// NewFile takes an open file, which the caller closes. An empty format comes from the extension.
// An empty stream comes from the file's path and content: neither alone would do, since a path is
// reused for new rows, and two files may hold the same rows by right.
func NewFile(ctx context.Context, file *os.File, format, stream string) (*File, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	f := &File{file: file, opened: info, stream: stream, format: cmp.Or(format, formatOf(file.Name()))}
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
	content, err := f.open()
	if err != nil {
		return nil, err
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
func (f *File) Percent() int64 { return 100 * f.offset.Load() / max(f.opened.Size(), 1) }

func (f *File) open() (presentation, error) {
	text, err := unpack(&unchanged{File: f})
	// Half a JSON row shows itself, but half a line of CSV would be stored as a row.
	return &fileBody{text: text, wholeLines: f.mayGrow && (f.format == "csv" || f.format == "tsv")}, err
}

// unchanged reads a file for as long as it is the one that was named.
type unchanged struct {
	*File
	at int64
}

func (u *unchanged) Read(p []byte) (int, error) {
	n, err := u.file.ReadAt(p, u.at)
	// After the read, so that no byte of another version gets out.
	switch now, statErr := u.file.Stat(); {
	case statErr != nil:
		return 0, statErr
	case now.Size() != u.opened.Size() || !now.ModTime().Equal(u.opened.ModTime()):
		return 0, errChanged
	}
	u.at += int64(n)
	u.offset.Store(u.at)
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
