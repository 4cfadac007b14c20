package body

import (
	"bytes"
	"errors"
	"io"
	"os"
	"runtime"
	"testing"
	"testing/iotest"
)

// diskOnly is a Storage that grants no memory.
type diskOnly struct{ files }

func (diskOnly) Memory(int64) bool { return false }

func TestATextReadsTheSameFromAnyOffsetAndKeepsOnlyWhatWasSent(t *testing.T) {
	const prefix = "INSERT\n"
	var text Text
	storage := diskOnly{func() (File, error) { return os.CreateTemp(t.TempDir(), "") }}
	for _, e := range append(encodings, encoding{"plain", Options{}, bytes.Clone}) {
		for _, size := range []int{0, 300, 3 * maxOpening} {
			sent, want := e.encode(sample(size)), append([]byte(prefix), sample(size)...)
			must(0, text.Reset(prefix, iotest.HalfReader(bytes.NewReader(sent)), e.options, storage))
			must(io.CopyN(io.Discard, &text, int64(min(len(want), 200))))
			must(0, text.Receive())
			for i, offset := range []int{3, len(want) - 1, len(prefix), len(want) / 2} {
				if text.Rewind(int64(offset)); i == 3 {
					text.Forget()
				}
				if got, err := io.ReadAll(&text); err != nil || !bytes.Equal(got, want[offset:]) {
					t.Errorf("%s, %d bytes from %d: got %d bytes and %v", e.name, size, offset, len(got), err)
				}
			}
			if text.spool.Size() != int64(len(sent)) {
				t.Errorf("%s: %d bytes were sent and %d kept", e.name, len(sent), text.spool.Size())
			}
			must(0, text.Close())
		}
	}
}

func TestATextGoesOnAfterItsDecoderWasRefusedMemory(t *testing.T) {
	busy, data := errors.New("too much in flight"), sample(5000)
	for _, e := range encodings {
		var text Text
		refusal := busy
		e.options.Reserve = func(int64) error { return refusal }
		must(0, text.Reset("", bytes.NewReader(e.encode(data)), e.options, nil))
		if _, err := io.ReadAll(&text); !errors.Is(err, busy) {
			t.Errorf("%s: %v", e.name, err)
		}
		refusal = nil
		text.DropDecoder()
		if got, err := io.ReadAll(&text); err != nil || !bytes.Equal(got, data) {
			t.Errorf("%s: got %d bytes and %v", e.name, len(got), err)
		}
	}
}

func TestADecoderHoldsNoMoreThanItAskedFor(t *testing.T) {
	live := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	data := sample(300_000)
	for _, e := range encodings {
		sent, granted := e.encode(data), int64(0)
		e.options.Reserve = func(n int64) error { granted += n; return nil }
		must(decode(bytes.NewReader(sent), e.options)) // for what all decoders share
		before := live()
		granted = 0
		r := must(NewReader(bytes.NewReader(sent), e.options))
		must(io.CopyN(io.Discard, r, int64(len(data)-1)))
		if held := live() - before; held > granted+granted/4 {
			t.Errorf("%s holds %d bytes and asked for %d", e.name, held, granted)
		}
		must(0, r.Close())
		runtime.KeepAlive(sent)
	}
}
