package segment

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"time"
)

// Piece is the intact batches of a segment that are numbered from From up to, but not including, To.
type Piece struct {
	*Index
	From, To int
}

// Piece selects batches by number.
func (x *Index) Piece(from, to int) Piece { return Piece{x, from, to} }

// overlapping returns the records that hold some of the piece.
func (p Piece) overlapping() []record {
	byEnd := func(r record, n int) int { return cmp.Compare(r.end(), n) }
	byFirst := func(r record, n int) int { return cmp.Compare(r.first, n) }
	start, _ := slices.BinarySearchFunc(p.records, p.From+1, byEnd)
	stop, _ := slices.BinarySearchFunc(p.records, p.To, byFirst)
	return p.records[start:max(start, stop)]
}

func (p Piece) covers(r record) bool { return p.From <= r.first && r.end() <= p.To }

func (x *Index) section(r Range) *io.SectionReader {
	return io.NewSectionReader(x.src, r.Offset, r.Length)
}

func (x *Index) batches(r record) ([]Meta, error) {
	meta := make([]byte, r.meta.Length)
	if _, err := io.ReadFull(x.section(r.meta), meta); err != nil {
		return nil, err
	}
	if crc32.Update(r.beforeMeta, castagnoli, meta) != r.beforeFrames {
		return nil, errChanged
	}
	_, batches, err := parseMeta(make([]Meta, 0, r.totals.Batches), meta)
	return batches, err
}

var errChanged = errors.New("a record has been damaged since the segment was opened")

// copyFrames writes a record's frames, and then fails if they were not intact.
func (s *scanner) copyFrames(dst io.Writer, r record) (err error) {
	sum := r.beforeFrames
	whole := s.each(r.frames, func(chunk []byte) {
		sum = crc32.Update(sum, castagnoli, chunk)
		_, err = dst.Write(chunk)
	})
	switch err = cmp.Or(s.err, err); {
	case err == nil && !whole:
		return io.ErrUnexpectedEOF
	case err == nil && sum != r.checksum:
		return errChanged
	}
	return err
}

// checkFrames is for those who decompress, and so may read only a part of them.
func (x *Index) checkFrames(r record) error {
	window := windows.Get().(*[windowBytes]byte)
	defer windows.Put(window)
	s := scanner{Index: x, size: r.frames.Offset + r.frames.Length, window: window[:0]}
	return s.copyFrames(io.Discard, r)
}

// Each visits the piece's batches in order. A batch's data is decompressed only if it is read,
// and cannot be read after the visit.
func (p Piece) Each(visit func(number int, batch Meta, data io.Reader) error) error {
	data := recordData{index: p.Index}
	for _, r := range p.overlapping() {
		batches, err := p.batches(r)
		if err != nil {
			return err
		}
		data.record, data.opened, data.at = r, false, 0
		var offset int64
		for i, batch := range batches {
			data.next, data.end = offset, offset+int64(batch.Size)
			offset = data.end
			if number := r.first + i; p.From <= number && number < p.To {
				if err := visit(number, batch, &data); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// Totals sums a piece.
type Totals struct {
	Batches int
	Rows    int64
	// Size is the length of the uncompressed data, Stored its share of the file.
	Size, Stored int64
	// Verbatim counts the verbatim batches, and Uncounted those of them that stand for one row each in Rows.
	Verbatim, Uncounted int64
	// Tokens counts the batches that have a Token.
	Tokens int
}

func (t *Totals) add(b Meta) {
	t.Batches++
	t.Rows += int64(b.Rows)
	t.Size += int64(b.Size)
	if b.Statement != nil {
		t.Verbatim++
	}
	if b.Uncounted() {
		t.Uncounted++
	}
	if b.Token != "" {
		t.Tokens++
	}
}

// Totals counts the piece.
func (p Piece) Totals() (Totals, error) {
	var t Totals
	for _, r := range p.overlapping() {
		part := r.totals
		if !p.covers(r) {
			part = Totals{}
			err := p.within(r).Each(func(_ int, b Meta, _ io.Reader) error {
				part.add(b)
				return nil
			})
			if err != nil {
				return Totals{}, err
			}
		}
		t.Batches += part.Batches
		t.Rows += part.Rows
		t.Size += part.Size
		t.Verbatim += part.Verbatim
		t.Uncounted += part.Uncounted
		t.Tokens += part.Tokens
		t.Stored += int64(float64(r.frames.Length) * float64(part.Size) / float64(max(r.totals.Size, 1)))
	}
	return t, nil
}

func (p Piece) within(r record) Piece {
	return p.Piece(max(p.From, r.first), min(p.To, r.end()))
}

// WriteData writes the piece's uncompressed data.
func (p Piece) WriteData(dst io.Writer) error {
	buffer := make([]byte, 32<<10)
	return p.Each(func(_ int, _ Meta, data io.Reader) error {
		_, err := io.CopyBuffer(dst, data, buffer)
		return err
	})
}

// WriteFrames writes the piece's data as zstd frames: the stored ones as they are, except where
// the piece starts or ends inside a record. After an error, what it wrote must not be used.
func (p Piece) WriteFrames(dst io.Writer) error {
	window := windows.Get().(*[windowBytes]byte)
	defer windows.Put(window)
	s := scanner{Index: p.Index, size: 1 << 62, window: window[:0]}
	out := bufio.NewWriterSize(dst, windowBytes)
	for _, r := range p.overlapping() {
		if !p.covers(r) {
			c := NewCompressor(out)
			if err := cmp.Or(p.within(r).WriteData(c), c.Close()); err != nil {
				return err
			}
			continue
		}
		if err := s.copyFrames(out, r); err != nil {
			return err
		}
	}
	return out.Flush()
}

// Copy passes to write the records of a segment that holds the piece alone. The batches keep
// their numbers, so the copy has the piece's name and token.
func (p Piece) Copy(write func(record []byte) error) error {
	var e Encoder
	for range HeaderCopies {
		if err := write(e.Header(p.ID, *p.Header)); err != nil {
			return err
		}
	}
	for _, r := range p.overlapping() {
		var batches []*Batch
		var accepted time.Time
		part := p.within(r)
		err := part.Each(func(_ int, meta Meta, data io.Reader) error {
			b := &Batch{Meta: meta}
			b.Size, accepted = 0, meta.Accepted
			batches = append(batches, b)
			_, err := io.Copy(b, data)
			return err
		})
		if err != nil {
			return err
		}
		if err := write(e.Batches(p.ID, part.From, accepted, batches)); err != nil {
			return err
		}
	}
	return nil
}

// Name identifies the piece, whatever damage it suffers and however it is encoded.
func (p Piece) Name() string { return fmt.Sprintf("%s-%d-%d", p.ID, p.From, p.To) }

// Digest identifies the bytes sent for the piece. An ID and a number fix a batch's data for ever,
// so the digest needs to cover only which batches are intact, and variant: whatever else decides
// the bytes, when they are not the stored ones.
func (p Piece) Digest(variant []byte) string {
	var gaps []byte
	next := p.From
	gap := func(until int) {
		if until > next {
			gaps = binary.AppendUvarint(binary.AppendUvarint(gaps, uint64(next)), uint64(until))
		}
	}
	for _, r := range p.overlapping() {
		gap(r.first)
		next = r.end()
	}
	gap(p.To)
	sum := sha256.Sum256(slices.Concat(binary.AppendUvarint(nil, uint64(len(gaps))), gaps, variant))
	return fmt.Sprintf("%x", sum[:8])
}

// Token returns the deduplication token for the bytes that have this digest.
func (p Piece) Token(digest string) string { return p.Name() + "-" + digest }
