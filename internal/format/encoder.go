package format

import (
	"encoding/binary"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// Outcome says how a text relates to the value that was made of it.
type Outcome uint8

// The outcomes. After Exact and Lossy a value has been appended.
const (
	Exact    Outcome = iota
	Lossy            // ClickHouse takes the text, but wraps, clamps or cuts the value
	Invalid          // ClickHouse refuses the text
	TooLarge         // ClickHouse refuses the value for its size
	Unsure           // only ClickHouse can say
)

func lossyIf(condition bool) Outcome {
	if condition {
		return Lossy
	}
	return Exact
}

func unsureIf(condition bool) Outcome {
	if condition {
		return Unsure
	}
	return Exact
}

// Encoder appends values of one type as RowBinary.
type Encoder struct {
	// Type is the type without LowCardinality, which does not show in RowBinary.
	chtype.Type
	// Elems are the encoders of the inner types.
	Elems []*Encoder

	// Alternatives are a Variant's Elems in the order in which ClickHouse tries them on a text.
	Alternatives []Alternative

	zone        *zone               // nil if it is unknown here
	members     map[string]int16    // of an Enum
	values      map[int16]bool      // of an Enum
	paths       map[string]*Encoder // the typed ones of a JSON
	known       bool                // no type inside is Other
	kinds       kindSet             // of all that a value can hold
	blanks      blank               // those that matter to this type
	hasEnumPath bool                // a blank holds a JSON with a typed path that is an Enum
	zeroSize    int
	setting     string // names the setting for which the type counts as Other, if any
}

// kindSet is a set of chtype.Kind.
type kindSet uint32

func kindsOf(kinds ...chtype.Kind) (set kindSet) {
	for _, kind := range kinds {
		set |= 1 << kind
	}
	return set
}

// flexibleKinds are those whose values have types of their own.
var flexibleKinds = kindsOf(chtype.Variant, chtype.Dynamic, chtype.JSON)

// unsure is the error for a value of a type that is left to the server.
func (e *Encoder) unsure() error {
	if e.setting != "" {
		return unsureOfSetting(e.setting)
	}
	return unsure(ReasonType, "type "+e.Name)
}

func newEncoder(t *chtype.Type, serverZone string) *Encoder {
	if t.Kind == chtype.LowCardinality {
		return newEncoder(t.Elems[0], serverZone)
	}
	e := &Encoder{Type: *t, known: t.Known(), kinds: kindsOf(t.Kind), zeroSize: max(t.Width, len("\x02{}"))}
	for _, elem := range t.Elems {
		inner := newEncoder(elem, serverZone)
		e.Elems, e.kinds = append(e.Elems, inner), e.kinds|inner.kinds
		if t.Kind == chtype.Tuple && e.known {
			e.blanks, e.hasEnumPath = e.blanks|inner.blanks, e.hasEnumPath || inner.hasEnumPath
			e.zeroSize += inner.zeroSize
		}
	}
	switch t.Kind {
	case chtype.Enum:
		e.blanks, e.members, e.values = lowestMember, map[string]int16{}, map[int16]bool{}
		for _, m := range t.Members {
			e.members[m.Name], e.values[m.Value] = m.Value, true
		}
	case chtype.Date32:
		e.blanks = lowestDay
	case chtype.DateTime, chtype.DateTime64:
		if t.Zone != "" {
			serverZone = t.Zone
		}
		e.zone = loadZone(serverZone)
	case chtype.JSON:
		e.paths = map[string]*Encoder{}
		for _, path := range t.Paths {
			inner := newEncoder(path.Type, serverZone)
			e.paths[path.Name], e.kinds = inner, e.kinds|inner.kinds
			e.blanks |= inner.blanks & lowestMember
			e.hasEnumPath = e.blanks != 0
		}
	case chtype.QBit:
		e.zeroSize += t.Length * t.Elems[0].Width
	case chtype.Variant:
		e.rankAlternatives()
	case chtype.Dynamic:
		e.kinds |= kindsOf(chtype.Bool, chtype.Nullable, chtype.Array, chtype.Map, chtype.Tuple)
	default:
	}
	return e
}

// Append appends the value that a whole text, free of quotes and escapes, stands for under
// ClickHouse's default settings. For a type that holds other types the outcome is Unsure.
func (e *Encoder) Append(dst, text []byte) ([]byte, Outcome) {
	return e.append(dst, text, &standardOptions)
}

// sizeOf returns the room that Append needs for a text, give or take a few bytes.
func (e *Encoder) sizeOf(text []byte) int {
	if e.Kind == chtype.String {
		return len(text)
	}
	return e.Width
}

var standardOptions = options{times: bestEffortTimes, preciseFloats: true}

func (e *Encoder) append(dst, text []byte, o *options) ([]byte, Outcome) {
	switch e.Kind {
	case chtype.String:
		return appendString(dst, text), Exact
	case chtype.Int, chtype.UInt:
		return appendInteger(dst, text, e.Width, e.Kind == chtype.Int)
	case chtype.Float:
		return appendFloat(dst, text, e.Width, o.preciseFloats)
	case chtype.Decimal:
		return e.appendDecimal(dst, text)
	case chtype.Bool:
		return appendBool(dst, text)
	case chtype.FixedString:
		if len(text) > e.Width {
			return dst, TooLarge
		}
		return appendZeros(append(dst, text...), e.Width-len(text)), Exact
	case chtype.UUID:
		return appendUUID(dst, text)
	case chtype.IPv4:
		return appendIPv4(dst, text)
	case chtype.IPv6:
		return appendIPv6(dst, text)
	case chtype.Enum:
		return e.appendMember(dst, text)
	case chtype.Date, chtype.Date32:
		return e.appendDate(dst, text)
	case chtype.DateTime, chtype.DateTime64:
		return e.appendDateTime(dst, text, o.times)
	case chtype.Time, chtype.Time64:
		return e.appendTime(dst, text)
	default:
		return dst, Unsure
	}
}

// blank is a set of the ways in which the server's "no value" departs from all zeros. Which of
// them applies depends on how the value came to be missing.
type blank uint8

const (
	lowestMember blank = 1 << iota // an Enum's lowest member: a field that a row omits
	lowestDay                      // 1900-01-01 for a Date32: also a column that the statement omits
)

// appendBlank appends zero, an empty value or NULL, except where b says otherwise. The type must be Known.
func (e *Encoder) appendBlank(dst []byte, b blank) []byte {
	switch e.Kind {
	case chtype.Nullable:
		return append(dst, 1)
	case chtype.JSON:
		return appendString(dst, []byte("{}"))
	case chtype.String, chtype.Array, chtype.Map, chtype.Dynamic:
		return append(dst, 0)
	case chtype.Variant:
		return append(dst, chtype.NullVariant)
	case chtype.QBit:
		return appendZeros(binary.AppendUvarint(dst, uint64(e.Length)), e.Length*e.Elems[0].Width)
	case chtype.Tuple:
		for _, elem := range e.Elems {
			dst = elem.appendBlank(dst, b)
		}
		return dst
	default:
	}
	switch e.blanks & b {
	case lowestMember:
		return appendFixed(dst, uint64(e.Members[0].Value), e.Width)
	case lowestDay:
		dst, _ = e.appendDay(dst, firstDay)
		return dst
	}
	return appendZeros(dst, e.Width)
}

// scalar appends the value of a whole text to the open cell.
func (d *decoder) scalar(e *Encoder, text []byte) error {
	if !d.Room(e.sizeOf(text)) {
		return d.memory.err
	}
	var outcome Outcome
	if d.Out, outcome = e.append(d.Out, text, &d.options); outcome == Exact && !d.attempting {
		return nil
	}
	return d.judge(e, text, outcome)
}

// judge turns an outcome into Transcode's kind of error.
func (d *decoder) judge(e *Encoder, text []byte, outcome Outcome) error {
	if d.attempting {
		outcome = d.asAttempted(e, text, outcome)
	}
	switch {
	case outcome <= Lossy:
		d.result.Lossy = d.result.Lossy || outcome == Lossy
		return nil
	case d.nearEnd():
		return errShort
	case outcome == Unsure:
		return d.doubt("a value of type "+e.Name+" spelt", text)
	}
	switch x, own := e.refusal(text, outcome, d.times); {
	case !own:
		return d.stumble(e, text)
	case outcome == TooLarge:
		return d.refuse(x, e.Name+" cannot hold", text)
	default:
		return d.refuse(x, "not a value of type "+e.Name+":", text)
	}
}

func appendString(dst, text []byte) []byte {
	if len(text) < 0x80 {
		return append(append(dst, byte(len(text))), text...)
	}
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

func appendZeros(dst []byte, n int) []byte {
	return append(dst, make([]byte, n)...)
}

// appendFixed appends the low bytes of v; width is at most 8.
func appendFixed(dst []byte, v uint64, width int) []byte {
	return binary.LittleEndian.AppendUint64(dst, v)[:len(dst)+width]
}

func appendBool(dst, text []byte) ([]byte, Outcome) {
	var room [8]byte
	if len(text) > len(room) {
		return dst, Invalid
	}
	switch string(appendLower(room[:0], text)) {
	case "1", "true", "t", "yes", "y", "on", "enable", "enabled":
		return append(dst, 1), Exact
	case "0", "false", "f", "no", "n", "off", "disable", "disabled":
		return append(dst, 0), Exact
	}
	return dst, Invalid
}

// appendMember reads an Enum's member by name or, failing that, by number.
func (e *Encoder) appendMember(dst, text []byte) ([]byte, Outcome) {
	if value, ok := e.members[string(text)]; ok {
		return appendFixed(dst, uint64(value), e.Width), Exact
	}
	if len(text) == 0 {
		return dst, Invalid
	}
	out, outcome := e.appendMemberNumber(dst, text)
	if outcome == Lossy {
		return dst, Unsure
	}
	return out, outcome
}

func (e *Encoder) appendMemberNumber(dst, text []byte) ([]byte, Outcome) {
	out, outcome := appendInteger(dst, text, e.Width, true)
	if outcome > Lossy {
		return dst, outcome
	}
	value := int16(int8(out[len(dst)]))
	if e.Width == 2 {
		value = int16(binary.LittleEndian.Uint16(out[len(dst):]))
	}
	if !e.values[value] {
		return dst, Invalid
	}
	return out, outcome
}
