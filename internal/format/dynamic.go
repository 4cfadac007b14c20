package format

import (
	"bytes"
	"errors"
	"io"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// MaxDynamicDepth is how many Dynamic values may lie in each other. Stored rows with more than
// chtype.MaxDepth could not be measured.
const MaxDynamicDepth = chtype.MaxDepth / 2

// heldTypes remembers the encoders of the last few types that Dynamic values had.
type heldTypes struct {
	zone   string
	recent [16]heldType
	next   int
	// size is the memory that they take, and counted the most that it has been in this request.
	size, counted int
}

type heldType struct {
	encoded []byte
	*Encoder
}

// bytesPerEncodedByte is the most memory that an Encoder takes for each byte of its encoded type.
const bytesPerEncodedByte = 512

func (t *heldType) cost() int {
	return min(len(t.encoded), chtype.MaxEncodedParts)*bytesPerEncodedByte + 64*len(t.encoded)
}

// heldType returns the encoder for the encoded type at the start of b, and that type's length. The
// error is as chtype.Decode's, which here also stands for a type that a Dynamic cannot hold.
func (w *RowWriter) heldType(b []byte) (*Encoder, int, error) {
	h := &w.held
	for _, t := range h.recent {
		if t.Encoder != nil && bytes.HasPrefix(b, t.encoded) {
			return t.Encoder, len(t.encoded), nil
		}
	}
	t, n, err := chtype.Decode(b)
	if err != nil {
		return nil, 0, err
	}
	if !isHoldable(t) {
		return nil, 0, chtype.ErrNotDecoded
	}
	slot := &h.recent[h.next]
	h.size -= slot.cost()
	*slot, h.next = heldType{encoded: bytes.Clone(b[:n])}, (h.next+1)%len(h.recent)
	if h.size += slot.cost(); !w.account.Hold(&h.counted, h.size) {
		return nil, 0, chtype.ErrNotDecoded
	}
	slot.Encoder = newEncoder(t, h.zone)
	return slot.Encoder, n, nil
}

// isHoldable reports whether the server surely takes t as the type of a Dynamic value. A wrong one
// would be refused only at delivery.
func isHoldable(t *chtype.Type) bool { return !mayBeNull(t) && isWellFormed(t) }

func mayBeNull(t *chtype.Type) bool {
	return t.Kind == chtype.Nullable || t.Kind == chtype.Dynamic || t.Kind == chtype.LowCardinality && mayBeNull(t.Elems[0])
}

func isWellFormed(t *chtype.Type) bool {
	for _, elem := range t.Elems {
		if !isWellFormed(elem) {
			return false
		}
	}
	switch t.Kind {
	case chtype.Nullable:
		return len(t.Elems[0].Elems) == 0 && t.Elems[0].Kind != chtype.Dynamic
	case chtype.LowCardinality:
		name := t.Elems[0].Name
		return name == "String" || name == "Nullable(String)" || t.Elems[0].Kind == chtype.FixedString
	case chtype.Map:
		return !mayBeNull(t.Elems[0])
	case chtype.Tuple:
		names := map[string]bool{"": true, "null": true}
		for _, name := range t.Fields {
			names[string(appendLower(nil, []byte(name)))] = true
		}
		return len(names) == len(t.Fields)+2
	case chtype.Enum:
		names, values := map[string]bool{}, map[int16]bool{}
		for _, m := range t.Members {
			names[m.Name], values[m.Value] = true, true
		}
		return len(names) == len(t.Members) && len(values) == len(t.Members)
	default:
		return t.Zone == "" || loadZone(t.Zone) != nil
	}
}

// BeginDynamic starts a Dynamic value of type t, and returns the encoder for the rest. It returns
// nil for a type that cannot be held.
func (w *RowWriter) BeginDynamic(t *chtype.Type) *Encoder {
	start := len(w.Out)
	var room [64]byte
	encoded, ok := t.Encode(room[:0])
	if !ok || !w.Room(len(encoded)) {
		return nil
	}
	w.Out = append(w.Out, encoded...)
	e, _, _ := w.heldType(w.Out[start:])
	return e
}

// dynamic reads a Dynamic as the type that the server would infer for its text.
func (d *decoder) dynamic(how spelling) error {
	text, err := d.cutValue(how)
	if err != nil {
		return err
	}
	if how == inTSV && d.Peek() == '\r' {
		return d.doubtAs(ReasonSetting, "a Dynamic, which may keep the carriage return, before", d.ahead())
	}
	if text == nil && !d.nullAsDefault {
		return d.doubtAs(ReasonSetting, "a NULL in a Dynamic, without "+nullsSetting+", before", d.ahead())
	} else if text == nil {
		d.Out = append(d.Out, chtype.NullCode)
		return nil
	}
	var t *chtype.Type
	whole, _ := d.within(text, func() error { t = d.inferField(how); return nil })
	if t != nil && whole {
		if e := d.BeginDynamic(t); e != nil {
			was := d.attempting
			d.attempting = false
			whole, err = d.within(text, func() error { return d.read(how, e) })
			if d.attempting = was; err == nil && whole {
				return nil
			}
		}
	}
	return d.doubt("a Dynamic value spelt", text)
}

// binaryDynamic copies a Dynamic in RowBinary: its type, then its value.
func (d *decoder) binaryDynamic() error {
	if d.Peek() == chtype.NullCode && !d.AtEnd() {
		return d.copyBinary(1)
	}
	e, n, err := d.heldType(d.In[d.Pos:])
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return d.binaryShort(readAfterEnd)
	case err != nil:
		return unsure(ReasonType, "the type of a Dynamic value")
	case d.dynamicDepth >= MaxDynamicDepth:
		return unsure(ReasonSize, "Dynamic values that are nested deeply")
	}
	if err := d.copyBinary(uint64(n)); err != nil {
		return err
	}
	d.dynamicDepth++
	err = d.rowBinaryValue(e)
	d.dynamicDepth--
	return err
}
