package body

import (
	"bytes"
	"errors"
	"io"
	"os"
	"syscall"
	"testing"
	"testing/iotest"
)

// files is a Storage that grants all memory.
type files func() (File, error)

func (files) Memory(int64) bool          { return true }
func (f files) File(int64) (File, error) { return f() }

func newSpool(src io.Reader, scratch files) *Spool {
	s := new(Spool)
	s.Reset(src, scratch)
	return s
}

func TestSpoolRereadsFromAnyOffset(t *testing.T) {
	for _, size := range []int{0, 300, pageSize, SpoolMemory, SpoolMemory + 1, SpoolMemory + 100_000} {
		data := sample(size)
		var file *os.File
		s := newSpool(iotest.DataErrReader(bytes.NewReader(data)), func() (_ File, err error) {
			file, err = os.CreateTemp(t.TempDir(), "")
			return file, err
		})
		must(io.CopyN(io.Discard, s, int64(size/2)))
		for _, offset := range []int{size / 3, 0, max(size-1, 0), size} {
			s.Rewind(int64(offset))
			if got, err := io.ReadAll(s); err != nil || !bytes.Equal(got, data[offset:]) {
				t.Errorf("%d bytes from %d: got %d bytes and %v", size, offset, len(got), err)
			}
		}
		if s.Size() != int64(size) || s.inMemory() > SpoolMemory || (file != nil) != (size > SpoolMemory) {
			t.Errorf("%d bytes: kept %d, holds %d, file %v", size, s.Size(), s.inMemory(), file)
		}
		if must(0, s.Close()); file != nil && file.Close() == nil {
			t.Error("Close left the scratch file open")
		}
	}
}

func TestSpoolRepeatsItsSourcesError(t *testing.T) {
	s := newSpool(iotest.TimeoutReader(bytes.NewReader([]byte("half"))), nil)
	for range 2 {
		s.Rewind(0)
		if got, err := io.ReadAll(s); string(got) != "half" || !errors.Is(err, iotest.ErrTimeout) {
			t.Errorf("got %q, %v", got, err)
		}
	}
}

func TestSpoolWithoutScratchSpaceFailsUnlessItForgets(t *testing.T) {
	data := sample(SpoolMemory + 1)
	full := func() (File, error) { return nil, syscall.ENOSPC }
	if _, err := io.ReadAll(newSpool(bytes.NewReader(data), full)); !errors.Is(err, ErrScratch) || !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
	s := newSpool(bytes.NewReader(data), full)
	must(io.CopyN(io.Discard, s, 100))
	s.Rewind(0)
	s.Forget()
	if got, err := io.ReadAll(s); err != nil || !bytes.Equal(got, data) || s.inMemory() != pageSize {
		t.Errorf("got %d bytes and %v, holding %d", len(got), err, s.inMemory())
	}
}

func BenchmarkSpoolSmallBody(b *testing.B) {
	data, src := sample(300), new(bytes.Reader)
	b.ReportAllocs()
	for b.Loop() {
		src.Reset(data)
		s := newSpool(src, nil)
		must(io.Copy(io.Discard, s))
		must(0, s.Close())
	}
}

func TestAResetReaderAndSpoolKeepNothingOfAnAbandonedBody(t *testing.T) {
	var (
		r Reader
		s Spool
	)
	for _, e := range encodings {
		for _, data := range [][]byte{sample(3000), []byte("the next body")} {
			must(0, errors.Join(r.Close(), s.Close()))
			must(0, r.Reset(bytes.NewReader(e.encode(data)), e.options))
			s.Reset(&r, nil)
			if got, err := io.ReadAll(io.LimitReader(&s, 100)); err != nil || !bytes.Equal(got, data[:min(len(data), 100)]) {
				t.Errorf("%s: got %q, %v", e.name, got, err)
			}
		}
	}
}
