// Package export writes stored batches for people to read and mend. It keeps no state.
package export

import (
	"io"

	"github.com/chproxy-wal/chproxy-wal/internal/format/render"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Piece writes rows as JSON lines, and verbatim batches as they came.
func Piece(dst io.Writer, piece segment.Piece) error {
	if piece.Header == nil {
		return nil
	}
	if !piece.Header.Layout.HasRows() {
		return verbatim(dst, piece)
	}
	renderer, err := render.New(piece.Header.Layout.Columns)
	if err != nil {
		return err
	}
	return piece.Each(func(_ int, _ segment.Meta, data io.Reader) error { return renderer.JSONLines(dst, data) })
}

// verbatim starts each batch on a line of its own, and so adds nothing to a single one.
func verbatim(dst io.Writer, piece segment.Piece) error {
	out := &lastByte{Writer: dst, last: '\n'}
	return piece.Each(func(_ int, _ segment.Meta, data io.Reader) error {
		if out.last != '\n' {
			if _, err := io.WriteString(out, "\n"); err != nil {
				return err
			}
		}
		_, err := io.Copy(out, data)
		return err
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
