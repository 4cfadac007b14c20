package segment

import (
	"errors"
	"io"

	"github.com/klauspost/compress/zstd"
)

// recordData reads one batch at a time out of a record's frames. It starts decoding at the first
// Read and only moves forward, so that visiting all batches decodes a record at most once.
type recordData struct {
	index  *Index
	record record
	// opened means that the first Read has handed the record to the decoder.
	opened  bool
	decoder *zstd.Decoder
	// at is the decoder's offset in the record's data; next and end bound what is left of the batch.
	at, next, end int64
}

func (d *recordData) Read(p []byte) (int, error) {
	if d.next == d.end {
		return 0, io.EOF
	}
	if err := d.seek(); err != nil {
		return 0, err
	}
	n, err := d.decoder.Read(p[:min(int64(len(p)), d.end-d.next)])
	d.at += int64(n)
	d.next = d.at
	if d.next == d.end {
		return n, nil
	}
	return n, unexpectedEOF(err)
}

func (d *recordData) seek() (err error) {
	if !d.opened {
		if err := d.index.checkFrames(d.record); err != nil {
			return err
		}
		if frames := d.index.section(d.record.frames); d.decoder == nil {
			d.decoder, err = newDecoder(frames)
		} else {
			err = d.decoder.Reset(frames)
		}
		d.opened = true
	}
	if err == nil && d.at < d.next {
		_, err = io.CopyN(io.Discard, d.decoder, d.next-d.at)
		d.at = d.next
	}
	return unexpectedEOF(err)
}

func unexpectedEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
