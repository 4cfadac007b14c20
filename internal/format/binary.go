package format

import (
	"encoding/binary"
	"regexp"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// This file holds what the RowBinary and Native readers share.

func (d *decoder) binaryBytes(n uint64) ([]byte, error) {
	rest := d.In[d.Pos:]
	if n > uint64(len(rest)) {
		return nil, d.binaryShort(cannotReadAll)
	}
	d.Pos += int(n)
	return rest[:n], nil
}

// binaryFlag reads a NULL or default marker, for which the server takes any byte but 0.
func (d *decoder) binaryFlag() (bool, error) {
	if d.AtEnd() {
		return false, d.binaryShort(readAfterEnd)
	}
	d.Pos++
	return d.In[d.Pos-1] != 0, nil
}

func (d *decoder) binaryNumber() (uint64, error) {
	rest := d.In[d.Pos:]
	value, n := binary.Uvarint(rest)
	switch {
	case n > 0:
		d.Pos += n
		return value, nil
	case len(rest) < binary.MaxVarintLen64:
		return 0, d.binaryShort(readAfterEnd)
	}
	return 0, unsure("a size of more than 64 bits")
}

func (d *decoder) binaryString() ([]byte, error) {
	size, err := d.binaryNumber()
	if err != nil {
		return nil, err
	}
	return d.binaryBytes(size)
}

func (d *decoder) binaryShort(x exception) error {
	if d.partial {
		return errShort
	}
	return x.because("the data ends too soon: it is cut off, or was written for other column types")
}

// binaryObject appends the text of a JSON column.
func (d *decoder) binaryObject(e *Encoder, text []byte) error {
	if d.ownSettings || d.AppendObject(e, text, d.limits) != Exact {
		return unsure("a value of type " + e.Name + " spelt " + excerpt(text))
	}
	return nil
}

var typeIndent = regexp.MustCompile(`[(,]\n *`)

// oneLineType undoes DESCRIBE's indenting of named tuples. A quoted name has no raw line break.
func oneLineType(name string) string {
	if !strings.Contains(name, "\n") {
		return name
	}
	return typeIndent.ReplaceAllStringFunc(name, func(indent string) string {
		if indent[0] == ',' {
			return ", "
		}
		return "("
	})
}

// parseSentType returns nil unless the type is wholly known and the text of all types so far is modest.
func parseSentType(name []byte, textSoFar int) *chtype.Type {
	if textSoFar > mostTypeText {
		return nil
	}
	t, err := chtype.Parse(string(name))
	if err != nil || !t.Known() {
		return nil
	}
	return t
}
