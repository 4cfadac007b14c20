package insert

import (
	"errors"
	"io"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// cutAtToken makes a batch that brings its own token a piece by itself, and counts what is left.
// The server can then recognise the same request when it comes by another way.
func (r *Request) cutAtToken() (segment.Totals, error) {
	totals, err := r.Piece.Totals()
	if err != nil || totals.Tokens == 0 {
		return totals, err
	}
	first := true
	err = r.Piece.Each(func(number int, batch segment.Meta, _ io.Reader) error {
		if batch.Token == "" {
			first = false
			return nil
		}
		if r.Piece.To = number; first {
			r.Piece.To++
		}
		// In a later round the server may have used the token up on a part of the rows.
		if first && r.options.Round == 0 {
			r.token = batch.Token
		}
		return errEndOfRun
	})
	if err != nil && !errors.Is(err, errEndOfRun) {
		return totals, err
	}
	return r.Piece.Totals()
}
