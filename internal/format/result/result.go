// Package result writes a small result of strings and unsigned numbers in ClickHouse's output
// formats, for the answers that the proxy gives in the server's place.
package result

import (
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
)

// Table is a result. A number is held as its decimal text.
type Table struct {
	Names, Types []string
	Rows         [][]string
}

// widths are the sizes of the numbers that a Table can hold. Its only other type is String.
var widths = map[string]int{"UInt8": 1, "UInt16": 2, "UInt32": 4}

// Stored is the format that Parse reads. Unlike JSON it keeps any byte of a comment.
const Stored = "RowBinaryWithNamesAndTypes"

// ErrUnreadable is the error of Parse.
var ErrUnreadable = errors.New("the result is cut off, or has a type other than String and small numbers")

// Parse reads a result in the format Stored.
func Parse(data []byte) (*Table, error) {
	r := reader{data: data}
	count := r.length()
	row := func(types []string) (values []string) {
		for i := 0; i < count && !r.failed; i++ {
			if types == nil || types[i] == "String" {
				values = append(values, string(r.take(r.length())))
				continue
			}
			var number [8]byte
			r.failed = copy(number[:], r.take(widths[types[i]])) == 0
			values = append(values, strconv.FormatUint(binary.LittleEndian.Uint64(number[:]), 10))
		}
		return values
	}
	t := &Table{Names: row(nil), Types: row(nil)}
	for count > 0 && len(r.data) > 0 && !r.failed {
		t.Rows = append(t.Rows, row(t.Types))
	}
	if r.failed || count == 0 {
		return nil, ErrUnreadable
	}
	return t, nil
}

type reader struct {
	data   []byte
	failed bool
}

func (r *reader) take(n int) (taken []byte) {
	if r.failed = r.failed || n > len(r.data); !r.failed {
		taken, r.data = r.data[:n], r.data[n:]
	}
	return taken
}

// length reads a count of things that each take at least a byte.
func (r *reader) length() int {
	n, size := binary.Uvarint(r.data)
	if r.failed = r.failed || size <= 0 || n > uint64(len(r.data)); r.failed {
		return 0
	}
	r.take(size)
	return int(n)
}

// Column returns the position of a column, or -1.
func (t *Table) Column(name string) int { return slices.Index(t.Names, name) }
