package careful

import (
	"io"
	"iter"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
)

// Buffer gives a Reader a text that arrives in parts, and keeps what is not yet a whole row.
type Buffer struct {
	reader *Reader
	// text[at:] is not consumed. The last call of Next began at text[before:].
	text       []byte
	at, before int
	out        []byte
}

// NewBuffer returns an empty buffer in front of r.
func NewBuffer(r *Reader) *Buffer { return &Buffer{reader: r} }

// Add appends a copy of the text's next part.
func (b *Buffer) Add(part []byte) {
	b.compact()
	b.text = append(b.text, part...)
}

// Next is Reader.Decode on the text that is not consumed. The chunk's Data is valid until the next call.
func (b *Buffer) Next(final bool, now time.Time) (Chunk, error) {
	chunk, err := b.reader.Decode(b.out[:0], b.text[b.at:], final, now)
	b.out, b.before, b.at = chunk.Data, b.at, b.at+chunk.Used
	return chunk, err
}

// Undo takes back the call of Next just made, so that its text can be read under another schema.
func (b *Buffer) Undo() {
	b.reader.Rewind()
	b.at = b.before
}

// Chunks reads src to its end, step bytes at a time, and yields what Next makes of it. It ends
// after the first error, which is an *Error or src's own.
func (b *Buffer) Chunks(src io.Reader, step int, now time.Time) iter.Seq2[Chunk, error] {
	return func(yield func(Chunk, error) bool) {
		for final := false; !final; {
			b.compact()
			text := slices.Grow(b.text, step)
			n, ended, err := body.Fill(src, text[len(text):len(text)+step])
			if err != nil {
				yield(Chunk{}, err)
				return
			}
			b.text, final = text[:len(text)+n], ended
			for used := 1; used > 0; {
				chunk, err := b.Next(final, now)
				if !yield(chunk, err) || err != nil {
					return
				}
				used = chunk.Used
			}
		}
	}
}

// Held is the memory that b holds and that its Reader does not tell Options.Reserve of.
func (b *Buffer) Held() int { return cap(b.text) + min(cap(b.out), format.FreeMemory) }

// Shrink frees all memory but that of the text that is not consumed.
func (b *Buffer) Shrink() { *b = Buffer{reader: b.reader, text: slices.Clone(b.text[b.at:])} }

func (b *Buffer) compact() {
	if b.at > 0 {
		b.text, b.at, b.before = append(b.text[:0], b.text[b.at:]...), 0, 0
	}
}
