package send

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/send/parquet"
	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
)

var packings = []struct{ magic, encoding string }{
	{"\x1f\x8b", "gzip"},
	{"\x28\xb5\x2f\xfd", "zstd"},
	{"\x50\x2a\x4d\x18", "zstd"}, // pzstd starts with a skippable frame
	{"\xfd7zXZ\x00", "xz"},
	{"\x04\x22\x4d\x18", "lz4"},
}

// Parquet is the format that the sender reads itself. The proxy gets its rows as JSON.
const Parquet = "parquet"

var errParquetNeedsFile = errors.New("the data is Parquet, which is read from its end; save it as a plain file, and give its name")

// unpack returns the text in src, which is of the given format.
func unpack(src io.Reader, format string) (io.Reader, error) {
	if format == Parquet {
		return nil, errParquetNeedsFile
	}
	text, err := decompress(src)
	if err != nil || format != "" {
		return text, err
	}
	in := bufio.NewReader(text)
	if startsWith(in, parquet.Magic) {
		return nil, errParquetNeedsFile
	}
	return in, nil
}

// decompress goes by src's first bytes, since a pipe has no extension.
func decompress(src io.Reader) (io.Reader, error) {
	in := bufio.NewReader(src)
	for _, p := range packings {
		if startsWith(in, p.magic) {
			unpacked, err := body.NewReader(in, body.Options{Encoding: p.encoding})
			return packed{unpacked, p.encoding}, err
		}
	}
	return in, nil
}

// startsWith waits for no byte that it does not need: a pipe's first line may be short.
func startsWith(in *bufio.Reader, magic string) bool {
	for n := 1; n <= len(magic); n++ {
		if start, _ := in.Peek(n); string(start) != magic[:n] { // an error comes again with the next read
			return false
		}
	}
	return true
}

// packed words a decoder's errors for a file.
type packed struct {
	io.Reader
	encoding string
}

func (p packed) Read(b []byte) (int, error) {
	n, err := p.Reader.Read(b)
	switch {
	case errors.Is(err, body.ErrCutOff):
		err = fmt.Errorf("the %s data is cut off", p.encoding)
	case errors.Is(err, body.ErrCorrupt):
		err = fmt.Errorf("the %s data is damaged (%v)", p.encoding, err)
	}
	return n, err
}

// formatOf returns the format that a file's name stands for, or "".
func formatOf(path string) string {
	path = strings.ToLower(path)
	switch extension := filepath.Ext(path); extension {
	case ".gz", ".gzip", ".zst", ".zstd", ".xz", ".lz4":
		return formatOf(strings.TrimSuffix(path, extension))
	case ".json", ".jsonl", ".ndjson":
		return "json"
	case ".csv":
		return "csv"
	case ".tsv", ".tab":
		return "tsv"
	case ".parquet", ".parq", ".pq":
		return Parquet
	}
	return ""
}
