package body

import "io"

// maxOpening is how much of a compressed body's text is kept. That spares a second decoding to
// whoever reads a statement and then goes back to where its data starts.
const maxOpening = 16 << 10

// Text is a body's decoded text, which can be read more than once. It keeps the body as it was sent
// and decodes it again, so that a small body cannot fill a disk however far it expands.
type Text struct {
	prefix  string
	options Options
	sent    Reader
	spool   Spool

	compressed bool
	// decoded is not open after DropDecoder. opening is the start of what it has given.
	decoded Reader
	open    bool
	opening []byte
	// at is the offset of the next Read.
	at int64
}

// Reset makes a zero or closed Text the prefix followed by what src decodes to. It reads nothing
// yet, and fails only with ErrUnsupported. The Text must not be copied afterwards.
func (t *Text) Reset(prefix string, src io.Reader, options Options, storage Storage) error {
	t.prefix, t.options, t.at = prefix, options, 0
	t.spool.Reset(&t.sent, storage)
	if err := t.openDecoder(); err != nil {
		return err
	}
	limits := Options{MaxSent: options.MaxSent}
	if t.compressed = t.decoded.decodes(); !t.compressed {
		limits.MaxExpanded = options.MaxExpanded
	}
	return t.sent.Reset(src, limits)
}

func (t *Text) openDecoder() error {
	t.spool.pos, t.opening = 0, t.opening[:0]
	err := t.decoded.Reset(&t.spool, t.options)
	t.open = err == nil
	return err
}

// Compressed reports whether reading takes a decoder.
func (t *Text) Compressed() bool { return t.compressed }

// Receive takes the rest of the body from its source without decoding it. No later Read waits for the source.
func (t *Text) Receive() error { return t.spool.Receive() }

// Ended reports whether the source has been read to its end or to an error.
func (t *Text) Ended() bool { return t.spool.err != nil }

// Sent is the number of bytes taken from the source so far.
func (t *Text) Sent() int64 { return t.sent.Sent() }

// Offset is where the next Read starts.
func (t *Text) Offset() int64 { return t.at }

func (t *Text) Read(p []byte) (n int, err error) {
	switch at := t.at - int64(len(t.prefix)); {
	case at < 0:
		n = copy(p, t.prefix[t.at:])
	case t.compressed:
		n, err = t.decode(p, at)
	default:
		n, err = t.spool.Read(p)
	}
	t.at += int64(n)
	return n, err
}

func (t *Text) decode(p []byte, at int64) (int, error) {
	if !t.open {
		if err := t.openDecoder(); err != nil {
			return 0, err
		}
	}
	if behind := at - t.decoded.Expanded(); behind < 0 {
		return copy(p, t.opening[at:]), nil
	} else if behind > 0 {
		if _, err := io.CopyN(io.Discard, &t.decoded, behind); err != nil {
			return 0, err
		}
	}
	n, err := t.decoded.Read(p)
	if at == int64(len(t.opening)) && len(t.opening)+n <= maxOpening {
		t.opening = append(t.opening, p[:n]...)
	}
	return n, err
}

// KeepsDecoder reports whether Rewind would go on with the decoder that is open.
func (t *Text) KeepsDecoder() bool { return t.open && t.decoded.Expanded() == int64(len(t.opening)) }

// Rewind makes Read go on from an offset, which must lie within what has been read.
func (t *Text) Rewind(offset int64) {
	if t.at = offset; !t.compressed {
		t.spool.Rewind(max(offset-int64(len(t.prefix)), 0))
	} else if !t.KeepsDecoder() {
		t.DropDecoder()
	}
}

// DropDecoder frees what Options.Reserve has granted. The next Read decodes from the start.
func (t *Text) DropDecoder() {
	_ = t.decoded.Close() // never fails
	t.open = false
}

// Forget stops the keeping, for a body that is passed on. Neither Rewind nor DropDecoder may follow.
func (t *Text) Forget() { t.spool.Forget() }

// Close frees the memory and the scratch file. It leaves the source open, and may be called again.
func (t *Text) Close() error {
	t.DropDecoder()
	t.prefix, t.options, t.sent.sent.src = "", Options{}, nil
	return t.spool.Close()
}
