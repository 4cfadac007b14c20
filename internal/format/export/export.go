// Package export writes stored batches for people to read and mend. It keeps no state.
package export

import (
	"io"
	"sync"

	"github.com/chproxy-wal/chproxy-wal/internal/format/render"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Piece writes rows as JSON lines, and verbatim batches as they came. Each batch starts on a line
// of its own, so nothing is added to a single one.
func Piece(dst io.Writer, piece segment.Piece) error {
	out := &lastByte{Writer: dst, last: '\n'}
	return each(out, piece, out.endLine, func(_ int, _ segment.Meta, data io.Reader) error {
		_, err := io.Copy(out, data)
		return err
	})
}

// Each writes rows as JSON lines, and passes verbatim batches to a function.
func Each(dst io.Writer, piece segment.Piece, verbatim func(number int, batch segment.Meta, data io.Reader) error) error {
	return each(dst, piece, func() error { return nil }, verbatim)
}

func each(dst io.Writer, piece segment.Piece, before func() error, verbatim func(int, segment.Meta, io.Reader) error) error {
	renderer := sync.OnceValues(func() (*render.Renderer, error) { return render.New(piece.Header.Layout.Columns) })
	return piece.Each(func(number int, batch segment.Meta, data io.Reader) error {
		if err := before(); err != nil {
			return err
		} else if batch.Statement != nil {
			return verbatim(number, batch, data)
		}
		r, err := renderer()
		if err != nil {
			return err
		}
		return r.JSONLines(dst, data)
	})
}

type lastByte struct {
	io.Writer
	last byte
}

func (w *lastByte) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w.last = p[len(p)-1]
	}
	return w.Writer.Write(p)
}

func (w *lastByte) endLine() (err error) {
	if w.last != '\n' {
		_, err = io.WriteString(w, "\n")
	}
	return err
}
