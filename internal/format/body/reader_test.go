package body

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/andybalholm/brotli"
	"github.com/go-faster/city"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type encoding struct {
	name    string
	options Options
	encode  func(data []byte) []byte
}

func written(name string, open func(io.Writer) io.WriteCloser) encoding {
	return encoding{name, Options{Encoding: strings.Fields(name)[0]}, func(data []byte) []byte {
		var out bytes.Buffer
		w := open(&out)
		for part := range slices.Chunk(data, max(len(data)/2, 1)) {
			must(w.Write(part))
			if f, ok := w.(interface{ Flush() error }); ok {
				must(0, f.Flush())
			}
		}
		must(0, w.Close())
		return out.Bytes()
	}}
}

func block(method byte, expanded int, data []byte) []byte {
	b := binary.LittleEndian.AppendUint32([]byte{method}, uint32(len(data)+9))
	b = append(binary.LittleEndian.AppendUint32(b, uint32(expanded)), data...)
	sum := city.CH128(b)
	return append(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, sum.Low), sum.High), b...)
}

func lz4Block(data []byte) []byte {
	out := make([]byte, lz4.CompressBlockBound(len(data)))
	return block(methodLZ4, len(data), out[:must(lz4.CompressBlock(data, out, nil))])
}

var (
	gzipped = written("gzip", func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) })
	zstded  = written("zstd", func(w io.Writer) io.WriteCloser { return must(zstd.NewWriter(w, zstd.WithWindowSize(1<<17))) })
	xzed    = written("xz", func(w io.Writer) io.WriteCloser { return must(xz.WriterConfig{DictCap: 1 << 16}.NewWriter(w)) })

	encodings = []encoding{
		gzipped, zstded, xzed,
		written("deflate", func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }),
		written("br", func(w io.Writer) io.WriteCloser { return brotli.NewWriterLevel(w, 1) }),
		written("lz4", func(w io.Writer) io.WriteCloser { return lz4Writer(w, lz4.ChecksumOption(false)) }),
		written("lz4 with checksums", func(w io.Writer) io.WriteCloser { return lz4Writer(w, lz4.BlockChecksumOption(true)) }),
		written("xz in blocks", func(w io.Writer) io.WriteCloser {
			return must(xz.WriterConfig{DictCap: 1 << 12, BlockSize: 201, CheckSum: xz.SHA256}.NewWriter(w))
		}),
		{"plain blocks", Options{Blocks: true}, func(data []byte) []byte { return block(methodNone, len(data), data) }},
		{"LZ4 blocks", Options{Blocks: true}, lz4Block},
		{"ZSTD blocks", Options{Blocks: true}, func(data []byte) []byte { return block(methodZSTD, len(data), zstded.encode(data)) }},
		{"blocks in gzip", Options{Blocks: true, Encoding: "GZIP"}, func(data []byte) []byte { return gzipped.encode(lz4Block(data)) }},
	}
)

func lz4Writer(w io.Writer, option lz4.Option) io.WriteCloser {
	z := lz4.NewWriter(w)
	must(0, z.Apply(option, lz4.BlockSizeOption(lz4.Block64Kb)))
	return z
}

// sample is half text and half noise, so that encoders both compress and store.
func sample(size int) []byte {
	data := bytes.Repeat([]byte("a line of text\n"), size/15+1)[:size]
	must(rand.NewChaCha8([32]byte{}).Read(data[size/2:]))
	return data
}

func decode(src io.Reader, options Options) ([]byte, error) {
	r, err := NewReader(src, options)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func TestBodiesDecodeAsOnTheServer(t *testing.T) {
	db := chtest.NewDatabase(t)
	db.SQL("CREATE TABLE t (s String) ENGINE = Memory")
	for _, e := range encodings {
		first, second := sample(150_000), sample(300)
		if e.name == "xz in blocks" {
			first = first[:2000]
		}
		for _, sent := range [][]byte{nil, e.encode(first), append(e.encode(first), e.encode(second)...)} {
			got, err := decode(iotest.HalfReader(bytes.NewReader(sent)), e.options)
			if e.name == "br" && len(sent) > len(e.encode(first)) {
				if !errors.Is(err, ErrCorrupt) {
					t.Errorf("two brotli streams: %v", err)
				}
				continue
			}
			db.SQL("TRUNCATE TABLE t")
			db.Do(chtest.Request{
				Params: chtest.Params("query", "INSERT INTO t FORMAT RawBLOB", "async_insert", "0", "decompress", fmt.Sprint(e.options.Blocks)),
				Header: map[string][]string{"Content-Encoding": {e.options.Encoding}}, Body: string(sent),
			}).MustOK(t)
			if want := db.Do(chtest.Request{Body: "SELECT s FROM t FORMAT RawBLOB"}).Body; err != nil || !bytes.Equal(got, want) {
				t.Errorf("%s: got %d bytes and %v, the server got %d", e.name, len(got), err, len(want))
			}
		}
	}
}

func TestEveryCutIsAnError(t *testing.T) {
	broken := errors.New("connection reset")
	for _, e := range encodings {
		one := e.encode(sample(500))
		sent := slices.Concat(one, one)
		if e.name == "br" {
			sent = one
		}
		for n := 1; n <= len(sent); n++ {
			if _, err := decode(bytes.NewReader(sent[:n]), e.options); n%len(one) != 0 && !errors.Is(err, ErrCutOff) {
				t.Fatalf("%s cut at %d of %d: %v", e.name, n, len(sent), err)
			}
			for cause, want := range map[error]error{io.ErrUnexpectedEOF: ErrCutOff, fmt.Errorf("read: %w", io.EOF): ErrCutOff, broken: broken} {
				if _, err := decode(io.MultiReader(bytes.NewReader(sent[:n]), iotest.ErrReader(cause)), e.options); !errors.Is(err, want) {
					t.Fatalf("%s with %v at %d of %d: %v", e.name, cause, n, len(sent), err)
				}
			}
		}
	}
}

func TestDamageIsCorrupt(t *testing.T) {
	for _, e := range encodings {
		sent := e.encode(sample(500))
		if _, err := decode(bytes.NewReader(slices.Concat(sent, sample(100))), e.options); !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrUnsupported) {
			t.Errorf("%s with bytes after it: %v", e.name, err)
		}
		sent[len(sent)*2/3]++
		if _, err := decode(bytes.NewReader(sent), e.options); err == nil && e.name != "br" && e.name != "lz4" {
			t.Errorf("%s with a changed byte passed its checksum", e.name)
		}
	}
	sent := lz4Block(sample(50))
	sent[0]++
	if got, err := decode(bytes.NewReader(sent), Options{Blocks: true, SkipChecksums: true}); err != nil || !bytes.Equal(got, sample(50)) {
		t.Errorf("with checksums off: %v", err)
	}
}

func TestSkippableFramesAndPaddingArePassedOver(t *testing.T) {
	const skippable = "\x53\x2a\x4d\x18\x03\x00\x00\x00abc"
	for _, e := range encodings {
		if filler, ok := map[string]string{"zstd": skippable, "lz4": skippable, "xz": "\x00\x00\x00\x00"}[e.name]; ok {
			sent := strings.Repeat(string(e.encode([]byte("row")))+filler, 2)
			if got, err := decode(strings.NewReader(sent), e.options); err != nil || string(got) != "rowrow" {
				t.Errorf("%s: got %q, %v", e.name, got, err)
			}
		}
	}
}

func TestLimitsAreExact(t *testing.T) {
	data := make([]byte, 5000)
	for _, e := range append(encodings, encoding{"plain", Options{}, bytes.Clone}) {
		sent := e.encode(data)
		for _, c := range []struct {
			sent, expanded int
			want           error
		}{{len(sent), len(data), nil}, {len(sent) - 1, len(data), ErrTooLarge}, {len(sent), len(data) - 1, ErrTooLarge}} {
			e.options.MaxSent, e.options.MaxExpanded = int64(c.sent), int64(c.expanded)
			if got, err := decode(bytes.NewReader(sent), e.options); !errors.Is(err, c.want) || len(got) > c.expanded {
				t.Errorf("%s within %d and %d: %d bytes and %v", e.name, c.sent, c.expanded, len(got), err)
			}
		}
	}
}

func TestClaimedSizesAreNotAllocated(t *testing.T) {
	xzWith := func(dictionary byte) []byte {
		sent := xzed.encode([]byte("row"))
		sent[16] = dictionary
		binary.LittleEndian.PutUint32(sent[20:], crc32.ChecksumIEEE(sent[12:20]))
		return slices.Concat(xzed.encode([]byte("first")), sent)
	}
	claim := func(size uint32) []byte {
		sent := lz4Block([]byte("row"))
		binary.LittleEndian.PutUint32(sent[sizeAt:], size)
		return sent
	}
	busy := errors.New("too much in flight")
	for _, c := range []struct {
		encoding string
		sent     []byte
		want     error
	}{
		{"xz", xzWith(38), ErrTooLarge},
		{"xz", xzWith(28), busy},
		{"zstd", []byte("\x28\xb5\x2f\xfd\x00\xa0\x09\x00\x00a"), ErrTooLarge},
		{"zstd", []byte("\x28\xb5\x2f\xfd\xa0\x00\x00\x00\x40\x09\x00\x00a"), ErrTooLarge},
		{"zstd", []byte("\x28\xb5\x2f\xfd\x00\x80\x09\x00\x00a"), busy},
		{"br", []byte("\x0f\x00\x00"), busy},
		{"", claim(1 << 30), ErrTooLarge},
		{"", claim(100 << 20), ErrCutOff},
		{"", block(methodLZ4, 100<<20, []byte("row")), ErrCorrupt},
		{"", block(methodZSTD, 3, zstded.encode(make([]byte, 20<<20))), ErrCorrupt},
		{"", block(0x91, 3, []byte("row")), ErrUnsupported},
		{"identity", nil, ErrUnsupported},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := decode(bytes.NewReader(c.sent), Options{Encoding: c.encoding, Blocks: c.encoding == "", Reserve: func(n int64) error {
			if n > 1<<20 {
				return busy
			}
			return nil
		}})
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, c.want) || used > 4<<20 {
			t.Errorf("%s %.30q: got %v after allocating %d bytes, want %v", c.encoding, c.sent, err, used, c.want)
		}
	}
}

func fuzzEncodings(f *testing.F, blocks bool) {
	for i, e := range encodings {
		if e.options.Blocks == blocks {
			f.Add(uint8(i), e.encode(sample(100)))
		}
	}
	busy := errors.New("too much in flight")
	f.Fuzz(func(t *testing.T, i uint8, sent []byte) {
		options := encodings[int(i)%len(encodings)].options
		options.Blocks, options.SkipChecksums, options.MaxExpanded = blocks, true, 1<<20
		options.Reserve = func(n int64) error {
			if n > 4<<20 {
				return busy
			}
			return nil
		}
		got, err := decode(bytes.NewReader(sent), options)
		known := slices.ContainsFunc([]error{nil, busy, ErrCorrupt, ErrCutOff, ErrTooLarge, ErrUnsupported}, func(e error) bool { return errors.Is(err, e) })
		if !known || len(got) > 1<<20 {
			t.Fatalf("%d bytes and %v", len(got), err)
		}
		if again, other := decode(iotest.OneByteReader(bytes.NewReader(sent)), options); err == nil && (other != nil || !bytes.Equal(got, again)) {
			t.Fatalf("read a byte at a time, it gives other bytes or %v", other)
		}
	})
}

func FuzzBlocks(f *testing.F)  { fuzzEncodings(f, true) }
func FuzzStreams(f *testing.F) { fuzzEncodings(f, false) }

func BenchmarkReader(b *testing.B) {
	data := sample(10_000)
	for _, e := range append(encodings, encoding{"plain", Options{}, bytes.Clone}) {
		sent := e.encode(data)
		b.Run(e.name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				r := must(NewReader(bytes.NewReader(sent), e.options))
				must(io.Copy(io.Discard, r))
				must(0, r.Close())
			}
		})
	}
}
