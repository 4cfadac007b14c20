package ingest

import (
	"errors"
	"io"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
)

// errLongStatement makes Peek start again, with room for the longest statement.
var errLongStatement = errors.New("the statement is long")

// Peek has read look at the text from its start, for a statement or a form's fields. read may be
// called more than once, must pass on its reader's error, and may keep about 1 MiB of the text
// until the body is closed. Call Authenticate first, unless the body is small and plain.
func (b *Body) Peek(read func(io.Reader) error) error {
	if b.text.Compressed() {
		if err := b.text.Receive(); err != nil {
			return err
		}
	}
	attempt := func() error {
		b.rewind(0)
		return read(peeker{b})
	}
	err := b.withMemory(attempt)
	if !errors.Is(err, errLongStatement) {
		return err
	}
	b.dropWork()
	memory := b.core.memory
	if err := b.statement.Wait(b.ctx, memory.HeadShare(budget.LongestHead), turnTimeout); err != nil {
		return err
	}
	err = b.withMemory(attempt)
	b.statement.Shrink(memory.HeadShare(b.text.Offset()))
	return err
}

// peeker reads a body's text, past budget.FreeHead only if the body has a share for that.
type peeker struct{ *Body }

func (p peeker) Read(dst []byte) (int, error) {
	if p.statement.Size() == 0 {
		room := budget.FreeHead - p.text.Offset()
		if room <= 0 {
			return 0, errLongStatement
		}
		dst = dst[:min(int64(len(dst)), room)]
	}
	return p.text.Read(dst)
}

// PassOn returns the text from an offset that has been read, for a request that is not queued.
// The body keeps nothing more, and can only be closed afterwards. Call Authenticate first, unless
// the body is small and plain.
func (b *Body) PassOn(offset int) (io.Reader, error) {
	if b.text.Compressed() {
		if err := b.text.Receive(); err != nil {
			return nil, err
		}
	}
	b.dropBatch()
	b.rewind(offset)
	b.work.parser, b.work.once = 0, true
	b.work.share.Shrink(b.work.decoder)
	b.text.Forget()
	return &passer{body: b}, nil
}

// passer frees a body's text at its end, since the reply may be long in coming.
type passer struct {
	body *Body
	err  error
}

func (p *passer) Read(dst []byte) (n int, _ error) {
	if p.err == nil {
		if n, p.err = p.body.text.Read(dst); p.err != nil {
			p.body.closeText()
			p.body.work.share.Shrink(0)
		}
	}
	return n, p.err
}

// Split is PassOn for a front end that holds the first bytes of the text until the body is closed.
// It returns as many as there are, up to most, and a reader of the rest.
func (b *Body) Split(offset int, most int64) (start []byte, rest io.Reader, err error) {
	const copies = 3 // as it grows, and as it is surveyed
	length, before := most, b.statement.Size()
	if !b.text.Compressed() && b.size > 0 {
		length = min(most, b.size)
	} else if !b.text.Compressed() && b.text.Ended() {
		length = min(most, b.text.Sent())
	}
	if length > budget.FreeHead {
		b.dropWork()
		size := min(copies*length, b.core.memory.Statements.Largest())
		if err := b.statement.Wait(b.ctx, size, timeoutFor(&b.statement)); err != nil {
			return nil, nil, err
		}
	}
	if rest, err = b.PassOn(offset); err == nil {
		start, err = io.ReadAll(io.LimitReader(rest, most))
	}
	b.statement.Shrink(max(before, copies*int64(len(start))))
	return start, rest, err
}
