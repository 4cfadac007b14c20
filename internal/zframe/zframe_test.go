package zframe

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
)

var decoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))

// roundTrip returns the size of the frames.
func roundTrip(t *testing.T, data []byte) int {
	t.Helper()
	const before = "kept"
	frames, kept := bytes.CutPrefix(Append([]byte(before), data), []byte(before))
	got, err := decoder.DecodeAll(frames, nil)
	if most := len(data) + 12*(len(data)/MaxBytes+1); err != nil || !kept || !bytes.Equal(got, data) || len(frames) > most {
		t.Fatalf("%d bytes became %d, and then %d: %v", len(data), len(frames), len(got), err)
	}
	return len(frames)
}

func noise(dice *rand.Rand, n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(dice.Uint32())
	}
	return data
}

// mixed returns noise and copies of earlier bytes, whose lengths have up to so many bits.
func mixed(dice *rand.Rand, size, lengthBits int) (data []byte) {
	length := func() int { return 1 + dice.IntN(1<<dice.IntN(lengthBits+1)) }
	for len(data) < size {
		data = append(data, noise(dice, length())...)
		if len(data) > 0 {
			distance := 1 + dice.IntN(min(len(data), 1<<dice.IntN(17)))
			for range length() {
				data = append(data, data[len(data)-distance])
			}
		}
	}
	return data[:size]
}

func TestAnyDataComesBack(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 1))
	for size := range 300 {
		roundTrip(t, mixed(dice, size, 5))
		roundTrip(t, make([]byte, size))
	}
	for lengthBits := range 17 {
		for _, size := range []int{MaxBytes - 1, MaxBytes, MaxBytes + 1} {
			roundTrip(t, mixed(dice, size, lengthBits))
		}
	}
}

func TestEveryCodeOfALengthComesBack(t *testing.T) {
	dice := rand.New(rand.NewPCG(2, 2))
	random, zeros := noise(dice, MaxBytes), make([]byte, MaxBytes)
	for length := 1; length < MaxBytes-6000; length += 1 + length/12 {
		// The first has a run of literals of about this length, and the second a match.
		for _, data := range [][]byte{slices.Concat(random[:length], zeros[:5900], random[:9]), slices.Concat(zeros[:length+30], random[:9])} {
			if size := roundTrip(t, data); size >= len(data) {
				t.Fatalf("%d bytes became %d", len(data), size)
			}
		}
	}
	// The most extra bits that one sequence can have, after another's.
	roundTrip(t, slices.Concat(zeros[:20], random[:32770], random[:32000], zeros[:20]))
}

func TestEqualDataGivesEqualFrames(t *testing.T) {
	dice := rand.New(rand.NewPCG(3, 3))
	data := mixed(dice, 5000, 6)
	first := Append(nil, data)
	Append(nil, slices.Concat(data, data))
	if !bytes.Equal(Append(nil, data), first) {
		t.Fatal("an earlier call shows in the frames")
	}
}

func FuzzAppend(f *testing.F) {
	f.Add([]byte("one row, one row, and one row more"), uint16(1))
	f.Add([]byte{0, 0, 0, 1}, uint16(20000))
	f.Fuzz(func(t *testing.T, data []byte, times uint16) {
		roundTrip(t, bytes.Repeat(data, min(int(times), 1+2*MaxBytes/(len(data)+1))))
	})
}

// BenchmarkAppend compares with the library's fastest level, on a request of 100 short rows.
func BenchmarkAppend(b *testing.B) {
	dice := rand.New(rand.NewPCG(4, 4))
	requests := make([][]byte, 200)
	for i := range requests {
		for range 100 {
			requests[i] = fmt.Appendf(requests[i], "%s service-%d GET /api/v2/orders/%d %s Mozilla/5.0 (X11; Linux x86_64) Firefox/%d.0",
				noise(dice, 16), dice.IntN(20), dice.IntN(1e6), noise(dice, 12), 120+dice.IntN(20))
		}
	}
	library, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithNoEntropyCompression(true), zstd.WithEncoderCRC(false))
	for name, compress := range map[string]func(dst, data []byte) []byte{
		"own": Append, "library": func(dst, data []byte) []byte { return library.EncodeAll(data, dst) },
	} {
		b.Run(name, func(b *testing.B) {
			var frames []byte
			for i := 0; b.Loop(); i++ {
				frames = compress(frames[:0], requests[i%len(requests)])
			}
			b.ReportMetric(float64(len(frames)), "bytes")
		})
	}
}
